//! What people do with runs: watch them, fix them and prove them.

mod control;
mod preview;
mod status;

pub use preview::{Preview, Previewed};
pub use status::{Obstacle, Overview, Standing, Standings, WaitingHandover};
