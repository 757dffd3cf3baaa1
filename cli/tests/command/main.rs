//! The real binary against a simulator on loopback.

mod bench;
mod corrections;
mod crashes;
mod delivery;
mod destination;
mod output;
mod queries;
mod repeats;
mod retries;
mod start;
mod status;
mod sums;
mod volume;
