//! Reads a stream's tenant for a person who is waiting: a few requests at a time, with a few retries.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use meterpost_core::Retry;
use serde::Serialize;

use crate::lock::lock;
use crate::setup::{Endpoint, Route};
use crate::stored::Revised;
use crate::stored::journal::Failures;
use crate::stored::run::Span;
use crate::stored::tenant::Tenant;
use crate::vendor::{
    Call, Delivered, Finding, Item, Listing, Parcel, Presence, ReadBack, Trouble, Usage, Withdraw,
};
use crate::{Engine, Error, Key, Result};

/// About a minute, with the default first wait.
const RETRIES: u32 = 6;
const READS_AT_ONCE_MAX: usize = 4;

/// How much of the books was listed.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "checked", rename_all = "snake_case")]
pub enum Coverage {
    All,
    Accounts {
        accounts: Vec<String>,
    },
    /// The periods in which a service holds a record that was sent.
    BesideSent,
    None {
        reason: String,
    },
}

pub struct Books<'a> {
    pub route: &'a Route,
    pub endpoint: &'a Endpoint,
    pub tenant: Key,
    pub tenant_name: String,
    /// Also learn which records are on an invoice, where that takes more reads.
    pub with_billing: bool,
    engine: &'a Engine,
    vendor: &'a dyn ReadBack,
    /// The vendor asked for no requests until then.
    quiet_until: Mutex<Timestamp>,
}

impl Endpoint {
    /// When a day starts in the tenant's time zone.
    pub(super) fn start_of(&self, day: Date) -> Result<Timestamp> {
        let connection = &self.connection;
        let zone = connection.timezone.as_ref().ok_or_else(|| {
            Error::WrongCall(format!(
                "a date needs the tenant's time zone; add `timezone` to the connection `{}`",
                connection.name
            ))
        })?;
        (zone.to_timestamp(day.into()).ok())
            .filter(|_| (1970..9000).contains(&day.year()))
            .ok_or_else(|| Error::WrongCall(format!("no usage is from {day}")))
    }

    /// Both days are included.
    pub(super) fn days(&self, from: Date, to: Date) -> Result<Range<Timestamp>> {
        if to < from {
            return Err(Error::WrongCall(format!(
                "the period ends on {to}, before it starts on {from}"
            )));
        }
        Ok(self.start_of(from)?..self.start_of(to.tomorrow().unwrap_or(to))?)
    }
}

impl Engine {
    /// The stream that is named, or else all that bill.
    pub(super) fn billing_routes(&self, stream: Option<&str>) -> Result<Vec<&Route>> {
        let bills = |route: &&Route| !route.is_query();
        match stream.map(|name| self.setup.route(name)).transpose()? {
            Some(route) if bills(&route) => Ok(vec![route]),
            Some(route) => Err(only_queries(&route.stream.name)),
            None => Ok(self.setup.routes.values().filter(bills).collect()),
        }
    }
}

fn only_queries(stream: &str) -> Error {
    Error::WrongCall(format!(
        "the stream `{stream}` only runs queries; name the stream that bills its records"
    ))
}

impl<'a> Books<'a> {
    pub async fn open(engine: &'a Engine, route: &'a Route) -> Result<Self> {
        let (name, connection) = (&route.stream.name, &route.stream.connection);
        let call = &engine.clients[connection];
        let vendor = call.read_back().ok_or_else(|| only_queries(name))?;
        let mut books = Self {
            route,
            endpoint: &engine.setup.endpoints[connection],
            tenant: Key::default(),
            tenant_name: String::new(),
            with_billing: false,
            engine,
            vendor,
            quiet_until: Mutex::default(),
        };
        let identified = books.patiently(|| engine.identify(connection)).await;
        books.tenant_name = identified.map_err(|trouble| books.error(trouble))?;
        books.tenant = Tenant::id(&books.tenant_name);
        if let Some(stored) = books.stored_tenant().await? {
            books.quiet_until = stored.data.quiet_until.into();
        }
        Ok(books)
    }

    pub async fn stored_tenant(&self) -> Result<Option<Revised<Tenant>>> {
        let document_id = Tenant::document(self.route.vendor(), self.tenant);
        document_id.get(self.engine.ledger()).await
    }

    /// Leaves most of the tenant's slots to a delivery that may be under way.
    pub fn reads_at_once(&self) -> usize {
        (self.endpoint.destination.concurrency() / 2).clamp(1, READS_AT_ONCE_MAX)
    }

    /// Lists all usage that starts within `span`, or where the vendor cannot, that of `accounts`.
    /// A record may come more than once.
    pub async fn list(
        &self,
        span: Span,
        accounts: &[String],
        each: &mut (impl FnMut(Usage) -> Result<()> + Send),
    ) -> Result<Coverage> {
        let Some(reason) = self.list_pages(span, None, None, each).await? else {
            return Ok(Coverage::All);
        };
        if accounts.is_empty() {
            return Ok(Coverage::None { reason });
        }
        for account in accounts {
            if let Some(reason) = self.list_pages(span, Some(account), None, each).await? {
                return Err(self.error(Trouble::Impossible(format!("account {account}: {reason}"))));
            }
        }
        Ok(Coverage::Accounts {
            accounts: accounts.to_vec(),
        })
    }

    /// See [`ReadBack::list_beside`]. `false`: the vendor offers no such list.
    pub async fn list_beside(
        &self,
        span: Span,
        item: &Item<'_>,
        each: &mut (impl FnMut(Usage) -> Result<()> + Send),
    ) -> Result<bool> {
        Ok(self
            .list_pages(span, None, Some(item), each)
            .await?
            .is_none())
    }

    /// Returns why the vendor offers no such list, if it does not.
    async fn list_pages(
        &self,
        span: Span,
        account: Option<&str>,
        beside: Option<&Item<'_>>,
        each: &mut (impl FnMut(Usage) -> Result<()> + Send),
    ) -> Result<Option<String>> {
        let listing = Listing {
            dialect: self.route.dialect(),
            marker_field: self.endpoint.destination.marker_field(),
            from: span.first,
            to: span.last,
            created_from: None,
            account,
        };
        let (mut cursor, mut may_restart) = (None::<String>, true);
        loop {
            let page = self.patiently(|| match beside {
                Some(item) => self.vendor.list_beside(item, &listing, cursor.as_deref()),
                None => self.vendor.list(&listing, cursor.as_deref()),
            });
            match page.await {
                Ok(mut page) => {
                    self.learn_billing(page.usage.iter_mut()).await?;
                    page.usage.into_iter().try_for_each(&mut *each)?;
                    cursor = page.next;
                    if cursor.is_none() {
                        return Ok(None);
                    }
                }
                Err(Trouble::Impossible(reason)) if cursor.is_none() => return Ok(Some(reason)),
                // The cursor may have expired.
                Err(Trouble::Passing { .. }) if cursor.is_some() && may_restart => {
                    (cursor, may_restart) = (None, false)
                }
                Err(trouble) => return Err(self.error(trouble)),
            }
        }
    }

    /// The inner error says why the tenant offers no way to know.
    pub async fn find(&self, items: &[Item<'_>]) -> Result<Result<Vec<Finding>, String>> {
        let parcel = Parcel {
            dialect: self.route.dialect(),
            marker_field: self.endpoint.destination.marker_field(),
            items,
        };
        match self.patiently(|| self.vendor.find(parcel)).await {
            Ok(mut findings) if findings.len() == items.len() => {
                let found = findings.iter_mut().filter_map(usage_of);
                self.learn_billing(found).await?;
                Ok(Ok(findings))
            }
            Ok(_) => Ok(Err("the look-up gave the wrong number of results".into())),
            Err(Trouble::Impossible(reason)) => Ok(Err(reason)),
            Err(trouble) => Err(self.error(trouble)),
        }
    }

    pub fn call(&self) -> &'a dyn Call {
        &*self.engine.clients[&self.route.stream.connection]
    }

    fn withdrawals(&self) -> Result<&'a dyn Withdraw> {
        (self.call().withdrawals())
            .ok_or_else(|| Error::WrongCall("this vendor takes nothing back".into()))
    }

    pub async fn inspect(&self, records: &[Delivered<'_>]) -> Result<Vec<Presence>> {
        let vendor = self.withdrawals()?;
        self.ask(|| vendor.inspect(self.route.dialect(), records, true))
            .await
    }

    /// Why the vendor would refuse one of these new records, if it says.
    pub async fn objection(&self, items: &[Item<'_>]) -> Result<Option<String>> {
        let vendor = self.withdrawals()?;
        let parcel = Parcel {
            dialect: self.route.dialect(),
            marker_field: self.endpoint.destination.marker_field(),
            items,
        };
        self.ask(|| vendor.objection(parcel)).await
    }

    pub async fn ask<T, Read>(&self, read: impl Fn() -> Read) -> Result<T>
    where
        Read: Future<Output = Result<T, Trouble>>,
    {
        self.patiently(read)
            .await
            .map_err(|trouble| self.error(trouble))
    }

    async fn learn_billing(&self, usage: impl Iterator<Item = &mut Usage>) -> Result<()> {
        let mut unknown = Vec::from_iter(usage);
        unknown.retain(|usage| self.with_billing && usage.billed.is_none());
        let ids: Vec<&str> = unknown
            .iter()
            .filter_map(|usage| usage.id.as_deref())
            .collect();
        if ids.is_empty() {
            return Ok(());
        }
        let read = || self.vendor.invoiced(self.route.dialect(), &ids);
        let invoiced = match self.patiently(read).await {
            Err(Trouble::Impossible(_)) => return Ok(()),
            other => other.map_err(|trouble| self.error(trouble))?,
        };
        for usage in unknown {
            usage.billed = usage.id.as_ref().map(|id| invoiced.contains(id));
        }
        Ok(())
    }

    async fn patiently<T, Read>(&self, read: impl Fn() -> Read) -> Result<T, Trouble>
    where
        Read: Future<Output = Result<T, Trouble>>,
    {
        let retry = Retry {
            times: RETRIES,
            ..self.route.stream.retry
        };
        let mut failures = Failures::default();
        loop {
            let quiet = lock(&self.quiet_until).duration_since(self.engine.now());
            match Duration::try_from(quiet) {
                Ok(quiet) if quiet > Retry::WINDOW => {
                    let reason = format!("it takes no requests until {}", lock(&self.quiet_until));
                    return Err(Trouble::Passing { reason, wait: None });
                }
                Ok(quiet) if !quiet.is_zero() => {
                    tokio::time::sleep(quiet).await;
                    // Another read may have been told to wait longer meanwhile.
                    continue;
                }
                _ => {}
            }
            let (reason, wait) = match read().await {
                Err(Trouble::Passing { reason, wait }) => (reason, wait),
                result => return result,
            };
            let Some(due) = failures.add(retry, wait, &*self.engine.ports.clock) else {
                return Err(Trouble::Passing { reason, wait });
            };
            tracing::warn!(
                reason,
                "cannot read the vendor's books; trying again at {due:.0}"
            );
            let mut quiet_until = lock(&self.quiet_until);
            *quiet_until = due.max(*quiet_until);
        }
    }

    fn error(&self, trouble: Trouble) -> Error {
        let connection = &self.endpoint.connection.name;
        let text = format!("cannot read the books of connection `{connection}`: {trouble}");
        match trouble {
            Trouble::Blocked(_) => Error::WrongCall(text),
            _ => Error::Store(text),
        }
    }
}

fn usage_of(finding: &mut Finding) -> Option<&mut Usage> {
    match finding {
        Finding::Found { usage, .. } => Some(usage),
        Finding::Absent | Finding::Unclear(_) => None,
    }
}
