//! Zuora, Gotransverse and SAP stand-ins with their own books.
//!
//! A [`Simulator`] answers on a loopback socket ([`Simulator::serve`]) or with none
//! ([`Simulator::exchange`]). Without a socket, on tokio's paused clock and one thread, a seed
//! decides everything that it does. It shares no code with the clients that it checks.

pub mod alternatives;
mod books;
mod control;
mod credentials;
mod decimal;
mod faults;
mod gateway;
mod gotransverse;
mod options;
mod report;
mod routes;
mod sap;
mod search;
mod server;
mod syntax;
mod time;
mod wire;
mod world;
mod zuora;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use serde_json::json;

pub use crate::alternatives::Alternatives;
use crate::books::{Entry, State};
pub use crate::faults::{Fault, Faults, Stored};
pub use crate::options::{Entity, Latency, Limits, Options, Vendor, ZuoraApis};
pub use crate::report::{
    Api, Booked, Edit, NewRecord, Rule, Stats, Total, Totals, VendorStats, Violation,
};
use crate::routes::Kind;
pub use crate::server::Server;
use crate::world::World;
pub use crate::zuora::catalog::{Account, Charge, Subscription};

/// An exchange that got no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dropped {
    /// The vendor never saw the request.
    BeforeSend,
    /// The vendor may have acted on it.
    AfterSend,
}

impl fmt::Display for Dropped {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::BeforeSend => "connection refused",
            Self::AfterSend => "connection closed before a reply",
        })
    }
}

impl std::error::Error for Dropped {}

/// The three vendors. Clones share one state.
#[derive(Clone)]
pub struct Simulator(Arc<Mutex<World>>);

impl Default for Simulator {
    fn default() -> Self {
        Self::new(Options::default())
    }
}

impl Simulator {
    pub fn new(options: Options) -> Self {
        Self(Arc::new(Mutex::new(World::new(options))))
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.0
            .lock()
            .expect("the simulator panicked, so its books cannot be trusted")
    }

    /// One request with no socket. The URL's host is ignored. The work goes on even if this
    /// future is dropped.
    pub async fn exchange(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, Dropped> {
        match request.uri().path().strip_prefix(control::PREFIX) {
            Some(name) => Ok(control::handle(self, name, &request)),
            None => gateway::exchange(self, request).await,
        }
    }

    /// The vendors' wall time.
    pub fn now(&self) -> jiff::Timestamp {
        self.world().now()
    }

    pub fn options(&self) -> Options {
        self.world().options.clone()
    }

    pub fn set_faults(&self, faults: Faults) {
        self.world().options.faults = faults;
    }

    /// While true, every vendor refuses every connection.
    pub fn set_outage(&self, outage: bool) {
        self.world().outage = outage;
    }

    /// Applies these faults to the vendor's next writes, one each, in place of random ones.
    pub fn script(&self, vendor: Vendor, faults: impl IntoIterator<Item = Fault>) {
        self.add_script(vendor, Kind::Write, faults);
    }

    pub fn script_reads(&self, vendor: Vendor, faults: impl IntoIterator<Item = Fault>) {
        self.add_script(vendor, Kind::Read, faults);
    }

    pub fn script_tokens(&self, vendor: Vendor, faults: impl IntoIterator<Item = Fault>) {
        self.add_script(vendor, Kind::Token, faults);
    }

    fn add_script(&self, vendor: Vendor, kind: Kind, faults: impl IntoIterator<Item = Fault>) {
        self.world()
            .scripts
            .entry((vendor, kind))
            .or_default()
            .extend(faults);
    }

    /// The JSON for a Zuora connection's secret.
    pub fn zuora_secret(&self) -> String {
        let secret = self.world().credentials.secret(Vendor::Zuora);
        json!({"client_id": credentials::ZUORA_CLIENT_ID, "client_secret": secret}).to_string()
    }

    pub fn gotransverse_secret(&self) -> String {
        json!({"api_key": self.world().credentials.secret(Vendor::Gotransverse)}).to_string()
    }

    /// A service key whose API is at `{base_url}/api` and whose token service at `{base_url}/uaa`.
    pub fn sap_secret(&self, base_url: &str) -> String {
        let base_url = base_url.trim_end_matches('/');
        let uaa = json!({
            "clientid": credentials::SAP_CLIENT_ID,
            "clientsecret": self.world().credentials.secret(Vendor::Sap),
            "url": format!("{base_url}/uaa"),
            "identityzone": "simulator",
            "credential-type": "binding-secret",
        });
        json!({"url": format!("{base_url}/api"), "vendor": "SAP", "uaa": uaa}).to_string()
    }

    /// Replaces all three secrets and revokes every token.
    pub fn rotate_secrets(&self) {
        self.world().credentials.rotate();
    }

    pub fn issued_tokens(&self) -> Vec<String> {
        self.world().credentials.issued.clone()
    }

    /// Every record in order of arrival, voided ones and those that look-ups do not show yet included.
    pub fn books(&self) -> Vec<Booked> {
        self.world()
            .books
            .entries
            .iter()
            .filter(|entry| entry.state != State::Deleted)
            .map(Entry::booked)
            .collect()
    }

    pub fn totals(&self) -> Totals {
        self.world().books.totals()
    }

    pub fn violations(&self) -> Vec<Violation> {
        self.world().violations.clone()
    }

    pub fn stats(&self) -> Stats {
        self.world().stats.clone()
    }

    /// Gives the id of an added record, or says why the edit cannot be made.
    pub fn edit(&self, edit: Edit) -> Result<Option<String>, String> {
        self.world().edit(edit)
    }

    pub fn delete(&self, id: &str) -> Result<(), String> {
        self.edit(Edit::Delete { id: id.into() }).map(drop)
    }

    pub fn change_quantity(&self, id: &str, quantity: &str) -> Result<(), String> {
        self.edit(Edit::ChangeQuantity {
            id: id.into(),
            quantity: quantity.into(),
        })
        .map(drop)
    }

    /// Gives the new record's id.
    pub fn add(&self, record: NewRecord) -> Result<String, String> {
        self.edit(Edit::Add(record)).map(Option::unwrap_or_default)
    }

    /// Marks one record, or with `None` all of them.
    pub fn mark_billed(&self, id: Option<&str>) -> Result<(), String> {
        self.edit(Edit::MarkBilled {
            id: id.map(Into::into),
        })
        .map(drop)
    }

    /// Adds to Zuora's catalog. An account replaces the one that has its number.
    pub fn set_accounts(&self, accounts: impl IntoIterator<Item = Account>) {
        self.world().catalog.set(accounts.into_iter().collect());
    }

    /// Invoices Zuora's usage before a day in the tenant's zone, and closes those days.
    pub fn bill_run(&self, until: jiff::civil::Date) {
        zuora::catalog::bill_run(&mut self.world(), until);
    }

    /// Replaces the accounts, SRIDs and units that the tenants do not know.
    pub fn set_unknown(&self, names: impl IntoIterator<Item = impl Into<String>>) {
        let names = names.into_iter().map(Into::into).collect();
        self.world().unknown = names;
    }

    /// Empties the books, catalog, counts, scripts and idempotency keys. Options and tokens stay.
    pub fn reset(&self) {
        let options = self.options();
        self.world().reset(options);
    }
}
