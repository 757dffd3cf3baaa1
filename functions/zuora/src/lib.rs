//! Posts usage to Zuora, through its Usage API or through Active Rating.

mod catalog;
mod client;
mod dialect;
mod fault;
mod login;
mod rating;
mod record;
mod settings;
mod units;
mod usage;
mod zoql;

use std::sync::Arc;

use meterpost_core::{Connection, Mistakes};
use meterpost_engine::vendor::{Destination, Vendor};

/// The connection type `zuora`.
pub struct Zuora;

impl Vendor for Zuora {
    fn name(&self) -> &'static str {
        "zuora"
    }

    fn destination(
        &self,
        connection: &Connection,
        mistakes: &mut Mistakes,
    ) -> Arc<dyn Destination> {
        Arc::new(settings::Tenant::compile(connection, mistakes))
    }
}
