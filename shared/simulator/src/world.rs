//! All state, behind one lock that is never held across a wait.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::alternatives::{AccountSpelling, ShownQuantity, UninvoicedStatus};
use crate::books::{Books, Draft, Entry, Origin, State};
use crate::credentials::Credentials;
use crate::decimal::Decimal;
use crate::routes::{Endpoint, Kind};
use crate::time::Clock;
use crate::wire::{self, Answer, Call, Reply};
use crate::{Api, Edit, Fault, NewRecord, Options, Rule, Stats, Vendor, Violation, zuora};

/// Keeps a client that breaks a rule on every row from filling the memory.
const MOST_VIOLATIONS: usize = 10_000;

/// A request that a vendor has accepted and not yet answered.
pub(crate) struct Running {
    pub endpoint: &'static Endpoint,
    pub lane: String,
    pub lands: Instant,
}

/// Counts calls in fixed windows of wall time.
#[derive(Default)]
pub(crate) struct Windows(BTreeMap<(Vendor, bool, i64), (i64, u64)>);

impl Windows {
    /// Adds `calls` to the current window and gives its count. Token calls are counted apart.
    pub(crate) fn count(
        &mut self,
        endpoint: &Endpoint,
        length_s: i64,
        now: Timestamp,
        calls: u64,
    ) -> u64 {
        let current = now.as_second() / length_s;
        let (window, count) = self
            .0
            .entry((endpoint.vendor, endpoint.kind == Kind::Token, length_s))
            .or_default();
        *count = calls + if *window == current { *count } else { 0 };
        *window = current;
        *count
    }
}

pub(crate) struct World {
    pub options: Options,
    pub clock: Clock,
    pub rng: fastrand::Rng,
    pub credentials: Credentials,
    pub books: Books,
    pub stats: Stats,
    pub violations: Vec<Violation>,
    pub unknown: BTreeSet<String>,
    pub outage: bool,
    pub scripts: BTreeMap<(Vendor, Kind), VecDeque<Fault>>,
    pub serial: u64,
    pub running: BTreeMap<u64, Running>,
    pub windows: Windows,
    pub quota_spent_until: BTreeMap<Vendor, Timestamp>,
    /// When each throttled write, by fingerprint, may come again.
    pub retry_times: BTreeMap<u64, Timestamp>,
    pub zuora: zuora::Memory,
    pub catalog: zuora::catalog::Catalog,
}

impl World {
    pub(crate) fn new(options: Options) -> Self {
        Self {
            clock: Clock::starting_at(options.epoch.unwrap_or(Options::DEFAULT_EPOCH)),
            rng: fastrand::Rng::with_seed(options.seed),
            options,
            credentials: Credentials::default(),
            books: Books::default(),
            stats: Stats::default(),
            violations: Vec::new(),
            unknown: BTreeSet::new(),
            outage: false,
            scripts: BTreeMap::new(),
            serial: 0,
            running: BTreeMap::new(),
            windows: Windows::default(),
            quota_spent_until: BTreeMap::new(),
            retry_times: BTreeMap::new(),
            zuora: zuora::Memory::default(),
            catalog: zuora::catalog::Catalog::default(),
        }
    }

    /// Keeps the clock, the credentials and the requests in flight.
    pub(crate) fn reset(&mut self, options: Options) {
        let old = std::mem::replace(self, Self::new(options));
        (self.clock, self.credentials, self.serial, self.running) =
            (old.clock, old.credentials, old.serial, old.running);
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(crate) fn violation(&mut self, vendor: Vendor, rule: Rule, detail: impl Into<String>) {
        if self.violations.len() < MOST_VIOLATIONS {
            self.violations.push(Violation {
                vendor,
                rule,
                time: self.now(),
                detail: detail.into(),
            });
        }
    }

    pub(crate) fn running_at(&self, vendor: Vendor) -> impl Iterator<Item = &Running> {
        self.running
            .values()
            .filter(move |running| running.endpoint.vendor == vendor)
    }

    /// Seconds until a spent quota resets.
    pub(crate) fn quota_wait_s(&self, vendor: Vendor) -> Option<u64> {
        let left_ms =
            self.quota_spent_until.get(&vendor)?.as_millisecond() - self.now().as_millisecond();
        u64::try_from(left_ms)
            .ok()
            .filter(|left_ms| *left_ms > 0)
            .map(|left_ms| left_ms.div_ceil(1000))
    }

    /// Refuses a call that a fault, a spent quota or a limit per second throttles.
    pub(crate) fn throttle(
        &mut self,
        call: &Call,
        per_second: Option<u64>,
        says_when: bool,
        refusal: impl Fn() -> Reply,
    ) -> Answer<()> {
        let now = self.now();
        let over =
            per_second.is_some_and(|most| self.windows.count(call.endpoint, 1, now, 1) > most);
        let retry_after_s = match (
            &call.fault,
            self.quota_wait_s(call.endpoint.vendor)
                .or(over.then_some(1)),
        ) {
            (Fault::Throttled { retry_after_s }, _) => *retry_after_s,
            (_, Some(wait_s)) => says_when.then_some(wait_s),
            (_, None) => return Ok(()),
        };
        let mut reply = refusal();
        if let Some(wait_s) = retry_after_s {
            wire::set_header(&mut reply, "retry-after", wait_s);
        }
        Err(reply.into())
    }

    pub(crate) fn grant_token(&mut self, call: &Call, life_s: u64, scope: &str) -> Reply {
        let token = self
            .credentials
            .issue(call.endpoint.vendor, self.clock.now(), life_s);
        let id = format!("{:032x}", call.serial);
        wire::json(
            200,
            serde_json::json!({
                "access_token": token, "token_type": "bearer", "expires_in": life_s,
                "scope": scope, "jti": id,
            }),
        )
    }

    /// Whether the tenants have this account, subscription, charge or SRID.
    pub(crate) fn knows(&self, name: &str) -> bool {
        !name
            .get(..7)
            .is_some_and(|start| start.eq_ignore_ascii_case("unknown"))
            && !self.unknown.contains(name)
    }

    pub(crate) fn knows_unit(&self, unit: &str, case_blind: bool) -> bool {
        let same =
            |known: &String| known == unit || (case_blind && known.eq_ignore_ascii_case(unit));
        self.knows(unit)
            && self
                .options
                .units
                .as_ref()
                .is_none_or(|units| units.iter().any(same))
    }

    pub(crate) fn is_closed(&self, start: Timestamp) -> bool {
        self.options
            .closed_before
            .is_some_and(|open_from| start < open_from)
    }

    /// A record's account as look-ups show and compare it.
    pub(crate) fn shown_account<'a>(&self, entry: &'a Entry) -> Cow<'a, str> {
        match self.options.alternatives.zuora.account_spelling {
            AccountSpelling::LowerCase if entry.api.vendor() == Vendor::Zuora => {
                entry.account.to_lowercase().into()
            }
            _ => Cow::Borrowed(&entry.account),
        }
    }

    pub(crate) fn shown_quantity(&self, entry: &Entry) -> Decimal {
        let places = self.options.unit_places.min(9);
        match self.options.alternatives.zuora.shown_quantity {
            _ if entry.api.vendor() != Vendor::Zuora => entry.quantity,
            ShownQuantity::AsSent => entry.quantity,
            ShownQuantity::RoundedUp => entry.quantity.round_up(places),
            ShownQuantity::RoundedDown => entry.quantity.round_down(places),
        }
    }

    pub(crate) fn shown_status(&self, entry: &Entry) -> &'static str {
        let uninvoiced = self.options.alternatives.zuora.uninvoiced_status;
        match (entry.api, uninvoiced) {
            _ if entry.billed => "Processed",
            (Api::Usage, UninvoicedStatus::Processed) => "Processed",
            (Api::Usage, UninvoicedStatus::Starred) => "Processed*",
            (Api::ActiveRating, _) if entry.origin.billable => "Rated",
            _ => "Pending",
        }
    }

    pub(crate) fn origin(&mut self, call: &Call, draft: &Draft) -> Origin {
        let now = self.now();
        Origin {
            entity: if draft.api.vendor() == Vendor::Zuora {
                call.lane.clone()
            } else {
                String::new()
            },
            request: call.serial,
            stored_at: now,
            visible_at: now
                + Duration::from_millis(self.options.alternatives.backlog_ms)
                + Duration::from_millis(self.rng.u64(..=self.options.alternatives.lag_ms)),
            gone_at: None,
            billable: zuora::bills_from(self, draft.api)
                && zuora::catalog::would_invoice(self, draft),
        }
    }

    /// Puts a record in the books and gives its number.
    pub(crate) fn store(&mut self, call: &Call, draft: &Draft) -> usize {
        if !self.options.keep_books {
            return self.books.count(draft);
        }
        let origin = self.origin(call, draft);
        self.books.add(draft, origin)
    }

    /// Deletes or voids a record for a client. Look-ups lag behind this as behind any write.
    pub(crate) fn take_out(&mut self, number: usize, state: State) {
        let lag = Duration::from_millis(self.rng.u64(..=self.options.alternatives.lag_ms));
        self.books.entries[number].origin.gone_at = Some(self.now() + lag);
        self.books.withdraw(number, state);
    }

    /// Gives the id of an added record.
    pub(crate) fn edit(&mut self, edit: Edit) -> Result<Option<String>, String> {
        let number = |books: &Books, id: &str| {
            books
                .with_id(id)
                .map(|entry| entry.number)
                .ok_or_else(|| format!("no record has the id `{id}`"))
        };
        match edit {
            Edit::Delete { id } => self
                .books
                .withdraw(number(&self.books, &id)?, State::Deleted),
            Edit::ChangeQuantity { id, quantity } => self
                .books
                .change_quantity(number(&self.books, &id)?, decimal(&quantity)?),
            Edit::MarkBilled { id: Some(id) } => {
                let number = number(&self.books, &id)?;
                self.books.entries[number].billed = true;
            }
            Edit::MarkBilled { id: None } => {
                for entry in &mut self.books.entries {
                    entry.billed |= entry.origin.billable && entry.state == State::Posted;
                }
            }
            Edit::SetUnknown { names } => self.unknown = names.into_iter().collect(),
            Edit::SetAccounts { accounts } => self.catalog.set(accounts),
            Edit::BillRun { until } => zuora::catalog::bill_run(self, until),
            Edit::Add(record) => return self.add(record).map(Some),
        }
        Ok(None)
    }

    fn add(&mut self, record: NewRecord) -> Result<String, String> {
        let entity = match record.api.vendor() {
            Vendor::Zuora => {
                let mut names = self.options.entities.iter().map(|entity| &entity.name);
                names
                    .find(|name| record.entity.as_ref().is_none_or(|wanted| wanted == *name))
                    .cloned()
                    .ok_or("the tenant has no such entity")?
            }
            _ => String::new(),
        };
        let json = RawValue::from_string("{}".into()).expect("an empty object is JSON");
        let draft = Draft {
            api: record.api,
            account: record.account.into(),
            unit: record.unit.into(),
            quantity: decimal(&record.quantity)?,
            start: record.start,
            end: (record.api == Api::UsageEvents).then_some(record.start),
            marker: record.marker.map(Into::into),
            sequence: record.sequence_id.map(Into::into),
            json: &json,
        };
        let origin = Origin {
            entity,
            request: 0,
            stored_at: self.now(),
            visible_at: self.now(),
            billable: true,
            gone_at: None,
        };
        let number = if self.options.keep_books {
            self.books.add(&draft, origin)
        } else {
            self.books.count(&draft)
        };
        Ok(crate::books::id(record.api, number))
    }
}

fn decimal(text: &str) -> Result<Decimal, String> {
    Decimal::parse(text).ok_or_else(|| format!("`{text}` is not a decimal number"))
}
