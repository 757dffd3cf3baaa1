//! What belongs to a tenant and to no one run: its lease, its connections and its limits.

pub mod connections;
pub mod lease;
pub mod limiter;
pub mod stream_change;
