//! The simulator, through its own requests.

mod client;
mod control;
mod faults;
mod gotransverse;
mod rating;
mod sap;
mod zuora;
