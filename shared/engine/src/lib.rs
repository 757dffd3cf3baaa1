//! Stage, deliver and operate, over ports. Knows no vendor and no AWS.
//!
//! A host loads a [`Setup`], gives it [`ports::Ports`], and then calls [`Engine::stage_file`] or
//! [`Engine::stage_messages`] for what arrives and [`Engine::deliver`] for what is due.

mod aggregates;
mod configuration;
mod conflicts;
mod deliver;
mod dropped;
mod engine;
mod error;
pub mod hashed;
mod identity;
mod keys;
mod lock;
mod logs;
pub mod operate;
mod ordinals;
pub mod ports;
mod receipt;
mod run;
pub mod safeguard;
mod setup;
mod sorter;
mod spool;
mod stage;
mod stored;
mod tenant;
#[cfg(test)]
mod testing;
pub mod vendor;

pub use deliver::{Delivery, DeliveryTerms};
pub use engine::Engine;
pub use error::{Error, Result};
pub use identity::{Key, Markers, RunId};
pub use receipt::{Corrected, Outcome, Quantities, Receipt, Records, Release, Status, WriteOff};
pub use setup::{Endpoint, Route, Scope, Setup};
pub use stage::{Arrival, Message, RECORDS_MAX, UNROUTED, Unfinished};
pub use stored::open::{Pause, Stop};
pub use stored::run::{Decision, Resolution};

/// Of log lines and responses.
pub const LOG_VERSION: u32 = 1;
