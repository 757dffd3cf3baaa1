//! Zuora's client against the simulator.

mod rating;
mod reading;
mod usage;
