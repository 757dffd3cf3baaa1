//! The real binary against a simulator on loopback.

mod bench;
mod delivery;
mod destination;
