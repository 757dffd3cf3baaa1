//! The engine's ports on AWS, and the Lambda entry point.
//!
//! [`Aws`] reaches an account, and [`Stack`] finds one deployment in it. Adapters hold no rules.
//! [`run`] is all of a function but its vendor.

#[cfg(panic = "abort")]
compile_error!("a damaged Parquet file would kill a function, where it should be refused");

mod account;
mod bucket;
mod digest;
mod failure;
mod function;
mod inbox;
mod inspection;
mod layer;
mod ledger;
mod log_places;
mod outbox;
mod secrets;
mod stack;
mod tables;
mod upload;

pub use account::Aws;
pub use function::run;
pub use inspection::{DeadLetters, Inspection};
pub use layer::write_layer;
pub use stack::Stack;
