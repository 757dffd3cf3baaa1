//! The ledger's runs, newest first and a page at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use meterpost_core::{Charge, Every};

use crate::stored::open::Open;
use crate::stored::run::{HISTORY, Plan, Run};
use crate::stored::tenant::Tenant;
use crate::stored::{DocumentId, PAGE_DOCUMENTS, newest, read_all};
use crate::{Engine, Error, Key, Result, Route, RunId};

pub struct History<'a> {
    engine: &'a Engine,
    since: Timestamp,
    /// `None` until the first page, which holds them.
    open: Option<BTreeSet<RunId>>,
    after: Option<String>,
    is_done: bool,
    /// A run from before `since` has been met.
    pub has_earlier: bool,
}

impl<'a> History<'a> {
    /// Every open run, and then the closed ones that started at or after `since`.
    pub fn since(engine: &'a Engine, since: Timestamp) -> Self {
        Self {
            engine,
            since,
            open: None,
            after: None,
            is_done: false,
            has_earlier: false,
        }
    }

    pub async fn next_page(&mut self) -> Result<Option<Vec<Run>>> {
        // Open first: a run that closes in between is then found among the closed.
        let Some(open) = &self.open else {
            let mut runs = Vec::new();
            for vendor in &self.engine.setup.vendors {
                let open = Open::read(self.engine.ledger(), vendor).await?;
                runs.extend(open.runs.into_values().map(|run| run.data));
            }
            runs.sort_by_key(|run| std::cmp::Reverse(run.id));
            self.open = Some(runs.iter().map(|run| run.id).collect());
            return Ok(Some(runs));
        };
        if self.is_done {
            return Ok(None);
        }
        let ledger = self.engine.ledger();
        let mut runs: Vec<Run> =
            newest(ledger, HISTORY, self.after.as_deref(), PAGE_DOCUMENTS).await?;
        self.after = runs.last().map(|last| last.id.to_string());
        self.has_earlier = runs.last().is_some_and(|last| last.id.time() < self.since);
        self.is_done = self.has_earlier || runs.len() < PAGE_DOCUMENTS;
        runs.retain(|run| run.id.time() >= self.since && !open.contains(&run.id));
        Ok(Some(runs))
    }
}

impl Run {
    /// A run that could send none of its rows does not know their times.
    pub(super) fn may_have_usage_in(&self, times: &Range<Timestamp>) -> bool {
        (self.span).is_none_or(|span| span.first < times.end && span.last >= times.start)
    }

    /// A month's aggregate is dated on one day, so its records' runs say which days had usage.
    pub(super) fn days_within_months(&self, zone: &TimeZone) -> Vec<Date> {
        let is_monthly = |charge: &Charge| {
            (charge.aggregate.as_ref())
                .is_some_and(|one| matches!(one.periods.every, Every::Month { .. }))
        };
        let accrues_monthly =
            self.tally.records.accrued > 0 && self.plan.charges.iter().all(is_monthly);
        let Some(span) = self.span.filter(|_| accrues_monthly) else {
            return Vec::new();
        };
        let [first, last] = [span.first, span.last].map(|time| zone.to_datetime(time).date());
        first
            .series(1.day())
            .take_while(|day| *day <= last)
            .collect()
    }
}

/// Says that `replay` replays the errors of `parent`.
pub fn replay_document(parent: RunId, replay: RunId) -> DocumentId {
    DocumentId::new(replays_partition(parent), replay)
}

fn replays_partition(parent: RunId) -> String {
    format!("replays/{parent}")
}

impl Engine {
    /// Whether a run of this plan is the stream's, and went to where the stream points now.
    pub(super) fn is_routes(&self, route: &Route, plan: &Plan, tenant: Option<Key>) -> bool {
        let endpoint = &self.setup.endpoints[&route.stream.connection];
        let before_move = endpoint.connection.same_as.as_deref().map(Tenant::id);
        plan.first_name == route.first_name()
            && (plan.address == endpoint.destination.address()
                || tenant.is_some() && tenant == before_move)
    }

    /// Narrows an estimate of a run's open errors, which knows only the totals of its replays.
    pub(super) async fn unsettled_of(&self, run: &Run, at_most: u64) -> Result<u64> {
        if at_most == 0 || !run.logs_every_row() {
            return Ok(at_most);
        }
        let errors = run.tally.records.rejected + run.tally.records.failed;
        Ok(at_most.min(errors.saturating_sub(self.settled_since(run).await?.len())))
    }

    /// A run that a person has named.
    pub(super) async fn named_run(&self, id: RunId) -> Result<Run> {
        self.stored_run(id).await?.ok_or_else(|| no_run(id))
    }

    /// The runs that replay this one's errors, oldest first.
    pub(super) async fn replays_of(&self, parent: RunId) -> Result<Vec<RunId>> {
        read_all(self.ledger(), &replays_partition(parent), None).await
    }
}

pub fn no_run(id: RunId) -> Error {
    Error::WrongCall(format!(
        "there is no run {id}; `meterpost status` lists the latest"
    ))
}
