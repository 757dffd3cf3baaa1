//! The transport, and the vendors' clients that are built on it: one suite over all of them, and
//! then what is particular to each.

mod alternatives;
mod audit;
mod billers;
mod credentials;
mod gotransverse;
mod rating;
mod rig;
mod sap;
mod transport;
mod zuora;
