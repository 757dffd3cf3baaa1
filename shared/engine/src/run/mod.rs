//! A staged run and its windows, as delivery, preview and the commands all read them.

pub mod files;
mod staged;
mod window;

pub use staged::{RunFacts, RunKind, StagedRun};
pub use window::Window;
