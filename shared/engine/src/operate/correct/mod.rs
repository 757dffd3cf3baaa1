//! Plans `undo` and `restate`. A plan is worked out from logs, evidence and the vendor's books, and
//! is written to work files. Nothing changes until it is committed as a run.

mod accounts;
mod aggregates;
mod closed;
mod keys;
mod memo;
mod offsets;
mod old_errors;
mod pairing;
mod plan;
mod planner;
mod reader;
mod records;
mod rehearsal;
mod repeats;
mod restate;
mod scope;
mod sent;
mod undo;

pub use accounts::AccountChange;
pub use plan::{CorrectionPlan, PlanSummary};
pub use restate::{RestatedFile, Restatement};

use crate::{Error, Result};

fn refuse<T>(why: impl std::fmt::Display) -> Result<T> {
    Err(Error::WrongCall(format!("{why}. Nothing was changed")))
}
