//! Reads aggregates as they stand, with what waits added to what is flushed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use meterpost_core::{Decimal, Measure, Sum};

use crate::aggregates::Older;
use crate::setup::Route;
use crate::stored::aggregate::{Aggregate, AggregateId, Move, Position, StreamAggregates};
use crate::stored::open::Open;
use crate::stored::row::staged_time;
use crate::stored::run::Run;
use crate::vendor::{Encode, Item, Usage};
use crate::{Engine, Error, Result};

/// No aggregate's period is longer.
pub const PERIOD_MAX: Duration = Duration::from_secs(32 * 24 * 3600);

pub struct Accrual {
    pub id: AggregateId,
    pub aggregate: Aggregate,
    /// Those of its records that no flush has taken.
    pub waiting_records: u64,
}

/// By the aggregate that records left, oldest first.
pub type Moves = BTreeMap<AggregateId, Vec<Move>>;

impl Accrual {
    /// Rounded, as the vendor is to hold it.
    pub fn value(&self) -> Sum {
        let Aggregate {
            rounding, measure, ..
        } = &self.aggregate;
        (rounding.round(&measure.value()).0.to_sum()).unwrap_or(Sum::ZERO)
    }

    /// Of its earliest record, which dates its differences.
    pub fn start(&self) -> Timestamp {
        staged_time(self.aggregate.first_start_ms)
    }

    /// All its records now count in other aggregates.
    pub fn has_moved(&self) -> bool {
        let flushed = &self.aggregate.flushed;
        flushed.has_moved(flushed.differences) && self.waiting_records == 0
    }

    /// Its value is part of these days' source.
    pub fn counts_on(&self, days: &Range<Timestamp>) -> bool {
        !self.has_moved() && days.contains(&self.start())
    }

    pub fn is_monthly(&self) -> bool {
        let period = &self.aggregate.group.period;
        period.start + PERIOD_MAX / 2 < period.end
    }

    pub fn charge(&self) -> Option<&str> {
        self.aggregate.group.charge.as_deref()
    }

    /// What the next flush would send.
    pub fn unsent(&self) -> Sum {
        self.value() - (self.aggregate.flushed.accounted.to_sum()).unwrap_or(Sum::ZERO)
    }
}

impl StreamAggregates {
    pub(super) fn has_records_of(&self, run: &Run, times: &Range<Timestamp>) -> bool {
        run.evidence.is_some()
            && run.tenant == Some(self.tenant)
            && Self::id_of(self.tenant, &run.plan) == self.id()
            && run.may_have_usage_in(times)
    }
}

/// Names its account and its unit.
pub fn usage_of(encoder: &dyn Encode, accrual: &Accrual) -> Result<Usage> {
    let item = Item {
        members: accrual.aggregate.group.members.as_bytes(),
        quantity: Decimal::ZERO,
        start: accrual.start(),
        end: None,
        marker: "",
        update: false,
    };
    let request = encoder.request(&[item], "");
    let usage = encoder.read_request(&String::from_utf8_lossy(&request));
    let usage = usage.and_then(|mut usage| usage.pop().ok_or("an aggregate is no usage".into()));
    usage.map_err(Error::Unreadable)
}

impl Engine {
    pub(super) async fn aggregates_of_stream(
        &self,
        route: &Route,
    ) -> Result<Vec<StreamAggregates>> {
        let all = Open::read_head(self.ledger(), route.vendor())
            .await?
            .aggregates;
        Ok(all
            .into_values()
            .filter(|stored| self.is_routes(route, &stored.plan, Some(stored.tenant)))
            .collect())
    }

    /// Those that a run has accrued to, or has flushed.
    pub(super) async fn aggregates_of(&self, run: &Run) -> Result<Option<StreamAggregates>> {
        let mut open = Open::read_head(self.ledger(), &run.plan.vendor).await?;
        let id = (run.tenant).map(|tenant| StreamAggregates::id_of(tenant, &run.plan));
        Ok(id.and_then(|id| open.aggregates.remove(&id)))
    }

    /// In the order of their ids.
    pub(crate) async fn each_aggregate(
        &self,
        stored: &StreamAggregates,
        ids: Range<AggregateId>,
        each: &mut (dyn FnMut(Accrual) -> Result<()> + Send),
    ) -> Result<()> {
        let store = self.aggregate_store(stored.tenant);
        let mut flushed = store.reader(&stored.flushed, Older::Replaced);
        let mut counted = store.reader(&stored.flushed, Older::Replaced);
        let mut waiting = store.reader(&stored.waiting, Older::Combined);
        let mut next_flushed = flushed.next_from(ids.start.into()).await?;
        let mut next_waiting = waiting.next_from(ids.start.into()).await?;
        loop {
            let heads = next_flushed.iter().chain(&next_waiting);
            let first = heads.map(|entry| entry.position.id).min();
            let Some(id) = first.filter(|id| ids.contains(id)) else {
                return Ok(());
            };
            let mut whole = None;
            if let Some(entry) = next_flushed.take_if(|entry| entry.position.id == id) {
                whole = entry.aggregate;
                next_flushed = flushed.next_from(Position::from(id.only().end)).await?;
            }
            let mut waiting_records = 0;
            while let Some(entry) = next_waiting.take_if(|entry| entry.position.id == id) {
                whole = match (whole, entry.aggregate) {
                    (before, Some(part)) => {
                        waiting_records = part.records;
                        before.into_iter().chain([part]).reduce(Aggregate::combine)
                    }
                    (Some(mut whole), None) => {
                        if counted.find(entry.position).await?.is_none() {
                            whole.measure = whole.measure.combine(Measure::Distinct(1));
                        }
                        Some(whole)
                    }
                    (None, None) => None,
                };
                next_waiting = waiting.next().await?;
            }
            if let Some(aggregate) = whole {
                each(Accrual {
                    id,
                    aggregate,
                    waiting_records,
                })?;
            }
        }
    }

    pub(super) async fn accrual(
        &self,
        stored: &StreamAggregates,
        id: AggregateId,
    ) -> Result<Option<Accrual>> {
        let mut found = None;
        let mut keep = |accrual| {
            found = Some(accrual);
            Ok(())
        };
        self.each_aggregate(stored, id.only(), &mut keep).await?;
        Ok(found)
    }

    /// Of the aggregates whose periods start from `first` to `last`.
    pub(super) async fn moves(
        &self,
        stored: &StreamAggregates,
        first: Timestamp,
        last: Timestamp,
    ) -> Result<Moves> {
        let mut moves = Moves::new();
        let mut keep = |Accrual { id, aggregate, .. }| {
            let made = aggregate.flushed.moves;
            moves.extend((!made.is_empty()).then_some((id, made)));
            Ok(())
        };
        let ids = AggregateId::of_periods_starting(first, last);
        self.each_aggregate(stored, ids, &mut keep).await?;
        Ok(moves)
    }
}

/// Where a record of this run now counts, if it joined the aggregate `id`.
pub fn moved_to(moves: &Moves, mut id: AggregateId, run: &Run) -> AggregateId {
    let mut since = run.id;
    while let Some(next) = (moves.get(&id).into_iter().flatten()).find(|made| made.replay > since) {
        (id, since) = (next.to, next.replay);
    }
    id
}
