//! Posts usage events to Gotransverse, through its REST API 2.0.

mod bulk;
mod client;
mod encode;
mod event;
mod key;
mod lookup;
mod numbers;
mod overwrite;
mod period;
mod rehearsal;
mod settings;
mod void;

use std::sync::Arc;

use meterpost_core::{Connection, Mistakes};
use meterpost_engine::vendor::{Destination, Vendor};

/// The connection type `gotransverse`.
pub struct Gotransverse;

impl Vendor for Gotransverse {
    fn name(&self) -> &'static str {
        "gotransverse"
    }

    fn destination(
        &self,
        connection: &Connection,
        mistakes: &mut Mistakes,
    ) -> Arc<dyn Destination> {
        Arc::new(settings::Tenant::compile(connection, mistakes))
    }
}
