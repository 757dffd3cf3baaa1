//! Carries out an approved correction. It has its stream to itself: first the vendor's records go,
//! and only then does the ledger change.

mod apply;
mod log;
mod withdraw;

pub use apply::apply;
pub use withdraw::withdraw;
