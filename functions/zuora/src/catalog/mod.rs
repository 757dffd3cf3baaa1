//! Zuora stores some usage that it never invoices. The accounts' charges show which.

mod account;
mod calendar;
mod read;
mod target;

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use jiff::{Timestamp, tz::TimeZone};
use meterpost_engine::hashed::ByHash;
use meterpost_engine::vendor::{AccountName, Catalog, Item, Occasion, Outlook, Prospect, Trouble};

use xxhash_rust::xxh3::xxh3_128_with_seed;

use self::{account::Account, read::Reader, target::Target};
use crate::{client::Client, dialect::Dialect};

/// How long a read lets records go. A cancellation can go unnoticed for so long.
const KEPT: Duration = Duration::from_secs(15 * 60);
const ACCOUNTS_MAX: usize = 100_000;
const UNKNOWN: Outlook = (Prospect::Unknown, Timestamp::MAX);

/// What a connection has read.
pub struct Cache {
    /// The connection's `timezone`.
    zone: Option<TimeZone>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tenant: String,
    /// By [`hash`]. With names as keys, each look-up would wait for memory once more.
    accounts: ByHash<Entry>,
    refused_at: Option<Timestamp>,
}

struct Entry {
    read_ms: i64,
    /// `None` without usage charges. Small entries keep more of them in the processor's cache.
    account: Option<Box<Account>>,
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

fn hash(name: &str, is_id: bool) -> u128 {
    xxh3_128_with_seed(name.as_bytes(), is_id.into())
}

impl Entry {
    /// `None`: the account must be read again.
    fn outlook(
        &self,
        target: &Target<'_>,
        start: Timestamp,
        arrived: Timestamp,
    ) -> Option<Outlook> {
        let Some(account) = &self.account else {
            return Some(UNKNOWN);
        };
        let prospect = account.prospect(target, start);
        // A bill run changes no `UpdatedDate`, so only a new read shows it.
        let may_be_stale = match prospect {
            Prospect::Billable => start < account.bill_run_may_cover,
            Prospect::Unknown => false,
            _ => true,
        };
        (!may_be_stale || self.read_ms >= arrived.as_millisecond())
            .then(|| (prospect, account.next_change(start)))
    }
}

impl State {
    fn make_room(&mut self, more: usize, oldest: Timestamp) {
        let accounts = &mut self.accounts;
        if accounts.len() + more > ACCOUNTS_MAX {
            accounts.retain(|_, entry| entry.read_ms >= oldest.as_millisecond());
        }
        if accounts.len() + more > ACCOUNTS_MAX {
            accounts.clear();
        }
    }
}

#[async_trait]
impl Catalog for Client {
    async fn probe(&self) -> Result<(), Trouble> {
        Reader::new(self).probe().await
    }

    fn outlooks(&self, dialect: &str, items: &[Item<'_>], when: Occasion) -> Vec<Outlook> {
        let state = self.catalog.lock();
        let oldest = when.now - KEPT;
        let is_refused = state.refused_at.is_some_and(|at| at >= oldest);
        let Some(dialect) = dialect.parse::<Dialect>().ok().filter(|_| !is_refused) else {
            return vec![UNKNOWN; items.len()];
        };
        let mut json = Vec::new();
        let targets = Target::read_all(dialect, items, &mut json);
        // In a loop of their own, look-ups wait for memory together.
        let entries = Vec::from_iter(targets.iter().map(|target| {
            let (name, is_id) = target.as_ref()?.account();
            (state.accounts.get(&hash(name, is_id)))
                .filter(|entry| entry.read_ms >= oldest.as_millisecond())
        }));
        let outlook =
            |((item, target), entry): ((&Item<'_>, &Option<Target<'_>>), Option<&Entry>)| {
                let target = target.as_ref()?;
                let (name, is_id) = target.account();
                let known = entry.and_then(|entry| entry.outlook(target, item.start, when.arrived));
                let name = || match is_id {
                    true => AccountName::Id(name.into()),
                    false => AccountName::Number(name.into()),
                };
                Some(known.unwrap_or_else(|| (Prospect::Unread(name()), Timestamp::MAX)))
            };
        let all = items.iter().zip(&targets).zip(entries);
        all.map(|one| outlook(one).unwrap_or(UNKNOWN)).collect()
    }

    async fn read(&self, names: &[AccountName], when: Occasion) -> Result<(), Trouble> {
        if !self.read_accounts(names, when).await? {
            self.catalog.lock().refused_at = Some(when.now.max(when.arrived));
        }
        Ok(())
    }

    async fn read_ahead(&self, names: &[AccountName], when: Occasion) -> Result<(), Trouble> {
        self.read_accounts(names, when).await.map(drop)
    }
}

impl Client {
    /// `false`: the tenant refuses the read, or gives rows that cannot be understood.
    async fn read_accounts(&self, names: &[AccountName], when: Occasion) -> Result<bool, Trouble> {
        let read_at = when.now.max(when.arrived);
        let reader = Reader::new(self);
        let accounts = reader.accounts(names, self.catalog.zone.as_ref(), read_at + KEPT);
        let accounts = match accounts.await {
            Err(Trouble::Impossible(_)) => return Ok(false),
            other => other?,
        };
        let mut state = self.catalog.lock();
        state.make_room(names.len(), when.now - KEPT);
        for (name, account) in names.iter().zip(accounts) {
            let hash = match name {
                AccountName::Number(number) => hash(number, false),
                AccountName::Id(id) => hash(id, true),
            };
            let entry = Entry {
                read_ms: read_at.as_millisecond(),
                account: (!account.segments.is_empty()).then(|| account.into()),
            };
            state.accounts.insert(hash, entry);
        }
        Ok(true)
    }
}
