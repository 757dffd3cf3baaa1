//! A staged run and its windows, as delivery, preview and the commands all read them.

mod daily_totals;
pub mod files;
mod screening;
mod staged;
mod window;

pub use screening::Screening;
pub use staged::{RunFacts, RunKind, StagedRun};
pub use window::Window;
