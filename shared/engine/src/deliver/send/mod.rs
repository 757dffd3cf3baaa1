//! Sending goes window by window, in passes. `rules` says what becomes of each batch.

mod pass;
mod publish;
mod read_back;
mod requests;
mod rules;
mod shared;
mod witness;

pub use pass::{PassKind, SMALL_WINDOW_BYTES, give_up_pass, run_pass};
