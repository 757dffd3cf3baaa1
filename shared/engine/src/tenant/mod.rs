//! What belongs to a tenant and to no one run: its lease, its connections and its limits.

pub mod billed_rows;
mod breaker;
pub mod connections;
pub mod gathering;
mod index;
mod known_until;
pub mod lease;
mod leased;
pub mod limiter;
pub mod state;
pub mod stream_change;

pub use leased::LeasedTenant;
