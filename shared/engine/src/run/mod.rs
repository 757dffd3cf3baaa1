//! A staged run and its windows, as delivery, preview and the commands all read them.

pub mod files;
mod staged;
mod window;

pub use staged::StagedRun;
pub use window::Window;
