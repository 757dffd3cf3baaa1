//! The template and the functions on an emulated AWS. Each test starts its own.

mod close;
mod command;
mod files;
mod guards;
mod interruptions;
mod messages;
mod parameters;
mod places;
mod ports;
mod usage;
mod vendors;
