//! What people do with runs: watch them, fix them and prove them.

mod accruals;
mod adopt;
mod aggregates;
mod books;
mod cancel;
mod causes;
mod control;
mod correct;
mod decisions;
mod differences;
mod doubts;
mod errors;
mod figures;
mod fixes;
mod held;
mod history;
mod lease;
mod loose_ends;
mod lost_files;
mod members;
mod months;
mod preview;
mod reconcile;
mod replay;
mod settled;
mod sheet;
mod silence;
mod statement;
mod status;
mod trace;
mod unsent;
mod withdrawn;
mod write_off;

pub use crate::spool::InOrder;
pub use adopt::Adoption;
pub use aggregates::WaitingAggregates;
pub use books::Coverage;
pub use causes::{Cause, Causes, without_values};
pub use correct::{AccountChange, CorrectionPlan, PlanSummary, RestatedFile, Restatement};
pub use decisions::{Decision, DecisionKind, Decisions};
pub use doubts::Doubt;
pub use errors::{Errors, Unbilled};
pub use figures::{Figures, Latency, StreamFigures, UnitUsage};
pub use fixes::Fixed;
pub use held::Decided;
pub use loose_ends::{LooseEnd, LooseEnds};
pub use months::{AccountUsage, Month, MonthlyCharge};
pub use preview::{Bill, Change, Preview, Previewed, Sent, Show};
pub use reconcile::{
    AccountTotal, Difference, DifferenceKind, Gap, Period, Reconciliation, Summary, Total,
    write_totals,
};
pub use replay::Replay;
pub use silence::Silence;
pub use statement::Statement;
pub use status::{Obstacle, Overview, Standing, Standings, WaitingHandover};
pub use trace::{Sought, Step, Trace, Traced, TracedAggregate};
pub use unsent::{Unsent, Waiting};
