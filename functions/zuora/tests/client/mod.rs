//! Zuora's client against the simulator.

mod catalog;
mod rating;
mod reading;
mod usage;
