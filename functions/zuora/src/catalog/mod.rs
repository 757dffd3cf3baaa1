//! Zuora stores some usage that it never invoices. The accounts' charges show which.

mod account;
mod calendar;
mod read;
mod target;

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use jiff::{Timestamp, tz::TimeZone};
use meterpost_engine::vendor::{AccountName, Catalog, Item, Occasion, Prospect, Trouble};

use self::{account::Account, read::Reader, target::Target};
use crate::{client::Client, dialect::Dialect};

/// How long a read lets records go. A cancellation can go unnoticed for so long.
const KEPT: Duration = Duration::from_secs(15 * 60);
const ACCOUNTS_MAX: usize = 100_000;

/// What a connection has read.
pub struct Cache {
    /// The connection's `timezone`.
    zone: Option<TimeZone>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tenant: String,
    by_number: HashMap<String, Entry>,
    by_id: HashMap<String, Entry>,
    refused_at: Option<Timestamp>,
}

struct Entry {
    read_at: Timestamp,
    account: Account,
}

impl Cache {
    pub fn new(zone: Option<TimeZone>) -> Self {
        Self {
            zone,
            state: Mutex::default(),
        }
    }

    /// New credentials may lead to another tenant.
    pub fn keep_only(&self, tenant: &str) {
        let mut state = self.lock();
        if state.tenant != tenant {
            *state = State {
                tenant: tenant.into(),
                ..State::default()
            };
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn prospect(
        &self,
        target: &Target<'_>,
        start: Timestamp,
        arrived: Timestamp,
        oldest: Timestamp,
    ) -> Prospect {
        let (entry, name): (_, &dyn Fn() -> AccountName) =
            match (&target.account_number, &target.account_id) {
                (Some(number), _) => (self.by_number.get(&**number), &|| {
                    AccountName::Number(number.to_string())
                }),
                (_, Some(id)) => (self.by_id.get(&**id), &|| AccountName::Id(id.to_string())),
                (None, None) => return Prospect::Unknown,
            };
        let Some(Entry { read_at, account }) = entry.filter(|entry| entry.read_at >= oldest) else {
            return Prospect::Unread(name());
        };
        let prospect = account.prospect(target, start);
        // A bill run changes no `UpdatedDate`, so only a new read shows it.
        let may_be_stale = match prospect {
            Prospect::Billable => start < account.bill_run_may_cover,
            Prospect::Unknown => false,
            _ => true,
        };
        if may_be_stale && *read_at < arrived {
            return Prospect::Unread(name());
        }
        prospect
    }

    fn make_room(&mut self, more: usize, oldest: Timestamp) {
        for accounts in [&mut self.by_number, &mut self.by_id] {
            if accounts.len() + more > ACCOUNTS_MAX {
                accounts.retain(|_, entry| entry.read_at >= oldest);
            }
            if accounts.len() + more > ACCOUNTS_MAX {
                accounts.clear();
            }
        }
    }
}

#[async_trait]
impl Catalog for Client {
    async fn probe(&self) -> Result<(), Trouble> {
        Reader::new(self).probe().await
    }

    fn prospects(&self, dialect: &str, items: &[Item<'_>], when: Occasion) -> Vec<Prospect> {
        let state = self.catalog.lock();
        let oldest = when.now - KEPT;
        let is_refused = state.refused_at.is_some_and(|at| at >= oldest);
        let Some(dialect) = dialect.parse::<Dialect>().ok().filter(|_| !is_refused) else {
            return vec![Prospect::Unknown; items.len()];
        };
        let mut json = Vec::new();
        let prospect = |item: &Item<'_>| match Target::read(dialect, item, &mut json) {
            Some(target) => state.prospect(&target, item.start, when.arrived, oldest),
            None => Prospect::Unknown,
        };
        items.iter().map(prospect).collect()
    }

    async fn read(&self, names: &[AccountName], when: Occasion) -> Result<(), Trouble> {
        let read_at = when.now.max(when.arrived);
        let reader = Reader::new(self);
        let accounts = reader.accounts(names, self.catalog.zone.as_ref(), read_at + KEPT);
        let accounts = match accounts.await {
            Err(Trouble::Impossible(_)) => {
                self.catalog.lock().refused_at = Some(read_at);
                return Ok(());
            }
            other => other?,
        };
        let mut state = self.catalog.lock();
        state.make_room(names.len(), when.now - KEPT);
        for (name, account) in names.iter().zip(accounts) {
            let entry = Entry { read_at, account };
            match name {
                AccountName::Number(number) => state.by_number.insert(number.clone(), entry),
                AccountName::Id(id) => state.by_id.insert(id.clone(), entry),
            };
        }
        Ok(())
    }
}
