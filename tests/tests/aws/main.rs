//! The template and the functions on an emulated AWS. Each test starts its own.

mod aggregates;
mod close;
mod command;
mod corrections;
mod deploys;
mod files;
mod guards;
mod holds;
mod interruptions;
mod limits;
mod messages;
mod parameters;
mod places;
mod ports;
mod tables;
mod usage;
mod vendors;
