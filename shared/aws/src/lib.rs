//! The engine's ports on AWS, and the Lambda entry point.
//!
//! [`Aws`] reaches an account, and [`Stack`] finds one deployment in it. Adapters hold no rules.

mod account;
mod bucket;
mod failure;
mod inbox;
mod ledger;
mod log_places;
mod outbox;
mod secrets;
mod stack;
mod upload;

pub use account::Aws;
pub use stack::Stack;
