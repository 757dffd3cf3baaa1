//! Closing: a run's keys enter the index, and then it leaves the open work.

mod aggregates;
mod copies;
mod error_keys;
mod finish;
mod history;
mod keys;
mod sweep;

pub use finish::finish;
pub use keys::close_all;
pub use sweep::sweep;
