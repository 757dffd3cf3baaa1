//! Enriches records with the results of queries to SAP Subscription Billing.

mod client;
mod conditions;
mod filter;
mod links;
mod login;
mod output;
mod paging;
mod query;
mod settings;

use std::sync::Arc;

use meterpost_core::{Connection, Mistakes};
use meterpost_engine::vendor::{Destination, Vendor};

/// The connection type `sap`.
pub struct Sap;

impl Vendor for Sap {
    fn name(&self) -> &'static str {
        "sap"
    }

    fn destination(
        &self,
        connection: &Connection,
        mistakes: &mut Mistakes,
    ) -> Arc<dyn Destination> {
        Arc::new(settings::Tenant::compile(connection, mistakes))
    }
}
