//! The transport, and the vendors' clients that are built on it: one suite over all of them, and
//! then what is particular to each.

mod alternatives;
mod audit;
mod billers;
mod credentials;
mod rig;
mod transport;

// These lie beside their vendors and are built here. A test target in a vendor's own package
// would make Cargo link that vendor's Lambda function first.
#[path = "../../../../functions/gotransverse/tests/client/mod.rs"]
mod gotransverse;
#[path = "../../../../functions/sap/tests/client/mod.rs"]
mod sap;
#[path = "../../../../functions/zuora/tests/client/mod.rs"]
mod zuora;
