//! Reads aggregates as they stand, with what waits added to what is flushed.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;
use meterpost_core::{Measure, Sum};

use crate::aggregates::Older;
use crate::stored::aggregate::{Aggregate, AggregateId, Move, Position, StreamAggregates};
use crate::stored::open::Open;
use crate::stored::run::Run;
use crate::{Engine, Result};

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

    /// What the next flush would send.
    pub fn unsent(&self) -> Sum {
        self.value() - (self.aggregate.flushed.accounted.to_sum()).unwrap_or(Sum::ZERO)
    }
}

impl Engine {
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
