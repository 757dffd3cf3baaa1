//! Leads from an accrued record to its aggregate and that aggregate's flushes, and back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jiff::Timestamp;
use meterpost_core::{Decimal, Sum, Take};
use serde::Serialize;
use serde_json::value::RawValue;

use super::search::Found;
use super::{Hits, RECORDS_MAX, Step, Traced, ends_well};
use crate::aggregates::{Accrued, EvidenceReader};
use crate::keys::Kind;
use crate::logs::Log;
use crate::logs::read::Logged;
use crate::operate::accruals::{Accrual, moved_to};
use crate::operate::history::History;
use crate::stored::aggregate::{AggregateId, StreamAggregates};
use crate::stored::part::PiecePlace;
use crate::stored::run::{Origin, Phase, Run};
use crate::vendor::FUTURE_MAX;
use crate::{Engine, Error, Key, Markers, Outcome, Result, RunId};

/// The latest of an aggregate's differences are followed, as one without `wait` can have thousands.
const DIFFERENCES_MAX: u32 = 50;

/// What a record brought to its aggregate.
#[derive(Debug, Clone, Serialize)]
pub struct AccruedStep {
    pub key: String,
    pub start: Timestamp,
    /// Before rounding.
    pub quantity: Option<Decimal>,
    /// Under `take: distinct`.
    pub counted: Option<String>,
    /// The [`TracedAggregate::name`].
    pub aggregate: String,
    /// The object that lists it.
    pub evidence: String,
    #[serde(skip)]
    id: AggregateId,
}

#[derive(Debug, Serialize)]
pub struct TracedAggregate {
    /// What its differences' markers begin with.
    pub name: String,
    pub charge: Option<String>,
    pub take: Take,
    pub period: Range<Timestamp>,
    pub fields: Box<RawValue>,
    pub records: u64,
    pub waiting_records: u64,
    /// Rounded.
    pub value: Sum,
    /// The part of `value` that waits for a flush.
    pub unsent: Sum,
    /// The aggregates to which replays have given its records.
    pub moved_to: Vec<String>,
    /// Differences before those shown.
    pub differences_left_out: u32,
    pub differences: Vec<TracedDifference>,
}

#[derive(Debug, Serialize)]
pub struct TracedDifference {
    pub marker: String,
    /// Its records have moved, so it is not to be billed.
    pub is_moved: bool,
    /// Its flush, and any replays.
    pub steps: Vec<Step>,
}

/// Aggregates, each with a run that has accrued to it or flushed it.
pub type Touched = BTreeSet<(AggregateId, RunId)>;

impl TracedAggregate {
    pub fn is_billed(&self) -> bool {
        let is_settled = |one: &TracedDifference| one.is_moved || ends_well(&one.steps);
        self.unsent.is_zero() && self.differences.iter().all(is_settled)
    }
}

impl Traced {
    /// Those that it has accrued to.
    pub(super) fn aggregates(&self) -> impl Iterator<Item = (AggregateId, RunId)> {
        (self.steps.iter()).filter_map(|step| Some((step.accrued.as_ref()?.id, step.run)))
    }

    /// For a record of a flush: the aggregate whose difference it is.
    pub(super) fn flushed_aggregate(&self, flush: &Run) -> Option<AggregateId> {
        let logged = self.steps.iter().find_map(|step| step.logged.as_ref())?;
        let key = Markers::new(&flush.plan.first_name).read(&logged.key)?;
        Some(AggregateId::of_key(key))
    }

    pub(super) fn accrue(
        &mut self,
        run: &Run,
        record: &Accrued<'_>,
        evidence: &str,
    ) -> AccruedStep {
        self.line = Some(record.line);
        self.member = record.member.map(String::from);
        self.charge = record
            .charge_name()
            .map(String::from)
            .or(self.charge.take());
        if let Some(periods) = &run.plan.split {
            let piece = PiecePlace {
                period: periods.around(record.start).start,
                is_first: false,
                is_last: false,
            };
            self.piece.get_or_insert_with(|| piece.name(Some(periods)));
        }
        let id = record.aggregate();
        AccruedStep {
            key: record.key.into(),
            start: record.start,
            quantity: record.quantity(),
            counted: (record.counted).map(|value| String::from_utf8_lossy(value).into()),
            aggregate: id.name(&run.plan.first_name),
            evidence: evidence.into(),
            id,
        }
    }
}

fn marker(first_name: &str, key: Key) -> String {
    let mut marker = String::new();
    Markers::new(first_name).write(key, &mut marker);
    marker
}

impl Engine {
    /// Adds the run's accrued records that `is_it` picks, until there are more than can be shown.
    pub(super) async fn search_evidence(
        &self,
        run: &Run,
        is_it: &(dyn Fn(&Accrued<'_>) -> bool + Sync),
        hits: &mut Hits,
    ) -> Result<()> {
        let mut evidence = EvidenceReader::new(self, run);
        while hits.len() <= RECORDS_MAX
            && let Some(batch) = evidence.next_batch().await?
        {
            for record in batch.records() {
                let record = record?;
                hits.extend(is_it(&record).then_some((run.id, record.ordinal)));
            }
        }
        Ok(())
    }

    /// Adds records of an aggregate that `flush` has sent a difference for, the latest runs' first.
    pub(super) async fn search_aggregate(
        &self,
        flush: &Run,
        id: AggregateId,
        hits: &mut Hits,
    ) -> Result<()> {
        let Some(stored) = self.aggregates_of(flush).await? else {
            return Ok(());
        };
        let Some(Accrual { aggregate, .. }) = self.accrual(&stored, id).await? else {
            return Ok(());
        };
        let period = aggregate.group.period;
        let moves = self.moves(&stored, period.start, period.start).await?;
        let mut history = History::since(self, period.start - FUTURE_MAX);
        while hits.len() <= RECORDS_MAX
            && let Some(page) = history.next_page().await?
        {
            for run in page
                .iter()
                .filter(|run| stored.has_records_of(run, &period))
            {
                let is_it = |record: &Accrued<'_>| {
                    period.contains(&record.start)
                        && (!moves.is_empty() || record.members == aggregate.group.members)
                        && [
                            record.aggregate(),
                            moved_to(&moves, record.aggregate(), run),
                        ]
                        .contains(&id)
                };
                self.search_evidence(run, &is_it, hits).await?;
            }
        }
        Ok(())
    }

    /// With those to which their records have moved.
    pub(super) async fn trace_aggregates(&self, mut left: Touched) -> Result<Vec<TracedAggregate>> {
        let mut seen = BTreeSet::new();
        let mut traced = Vec::new();
        while let Some((id, run)) = left.pop_first() {
            let run = self.named_run(run).await?;
            if seen.insert((id, run.tenant))
                && let Some(stored) = self.aggregates_of(&run).await?
                && let Some(accrual) = self.accrual(&stored, id).await?
            {
                let moves = accrual.aggregate.flushed.moves.iter();
                left.extend(moves.map(|made| (made.to, run.id)));
                traced.push(self.trace_aggregate(&stored, accrual).await?);
            }
        }
        Ok(traced)
    }

    async fn trace_aggregate(
        &self,
        stored: &StreamAggregates,
        accrual: Accrual,
    ) -> Result<TracedAggregate> {
        let first_name = &stored.plan.first_name;
        let group = &accrual.aggregate.group;
        let flushed = &accrual.aggregate.flushed;
        let left_out = flushed.differences.saturating_sub(DIFFERENCES_MAX);
        let keys: Vec<Key> = (left_out + 1..=flushed.differences)
            .map(|number| accrual.id.key(number))
            .collect();
        let mut places = self.find_differences(stored, &keys, &group.period).await?;
        let mut differences = Vec::new();
        for key in keys {
            let mut steps = Vec::new();
            if let Some((found, (run, ordinal))) = places.remove(&key) {
                let run = self.named_run(run).await?;
                let (flush, ordinal) = self.first_run_of(run, ordinal).await?;
                let traced = self.follow(flush, &[ordinal].into(), &found).await?;
                steps.extend(traced.into_iter().flat_map(|traced| traced.steps));
            }
            differences.push(TracedDifference {
                marker: marker(first_name, key),
                is_moved: flushed.has_moved(key.number()),
                steps,
            });
        }
        let moves = flushed.moves.iter();
        Ok(TracedAggregate {
            name: accrual.id.name(first_name),
            charge: group.charge.clone(),
            take: group.take,
            period: group.period.clone(),
            fields: RawValue::from_string(format!("{{{}}}", group.members))
                .map_err(|cause| Error::Unreadable(format!("an aggregate is damaged: {cause}")))?,
            records: accrual.aggregate.records,
            waiting_records: accrual.waiting_records,
            value: accrual.value(),
            unsent: accrual.unsent(),
            moved_to: moves.map(|made| made.to.name(first_name)).collect(),
            differences_left_out: left_out,
            differences,
        })
    }

    /// The index names those that are billed or in doubt. The others are errors, or on their way.
    async fn find_differences(
        &self,
        stored: &StreamAggregates,
        keys: &[Key],
        period: &Range<Timestamp>,
    ) -> Result<BTreeMap<Key, (Found, (RunId, u32))>> {
        let plan = &stored.plan;
        let mut places = BTreeMap::new();
        let entries = self.find_keys(&plan.vendor, stored.tenant, keys).await?;
        for entry in entries.into_iter().flatten() {
            if let Some(run) = entry.run.filter(|_| entry.kind != Kind::Freed) {
                let mut found = Found::default();
                found.indexed.insert((run, entry.ordinal));
                places.insert(entry.key, (found, (run, entry.ordinal)));
            }
        }
        let mut history = History::since(self, period.start - FUTURE_MAX);
        while places.len() < keys.len()
            && let Some(page) = history.next_page().await?
        {
            for flush in page.iter().filter(|run| {
                run.origin == Origin::Flush
                    && run.plan.first_name == plan.first_name
                    && run.tenant == Some(stored.tenant)
            }) {
                for key in keys {
                    if !places.contains_key(key) {
                        let found = self.search_flush(flush, *key).await?;
                        let place = found.hits.first().copied();
                        places.extend(place.map(|place| (*key, (found, place))));
                    }
                }
            }
        }
        Ok(places)
    }

    async fn search_flush(&self, flush: &Run, key: Key) -> Result<Found> {
        let mut found = Found::default();
        if matches!(flush.phase, Phase::Queued | Phase::Active) {
            self.search_claims(flush.clone(), &[key], &mut found)
                .await?;
        }
        let needles = [marker(&flush.plan.first_name, key)];
        let is_it = |record: &Logged<'_>| record.key == needles[0];
        for log in [Log::Error, Log::Skipped] {
            let mut bytes = usize::MAX;
            if flush.has_lines_in(log) {
                self.search_log(&[flush], log, &needles, &is_it, &mut bytes, &mut found)
                    .await?;
            }
        }
        Ok(found)
    }

    /// The steps of those records that the run has accrued, each with its ordinal.
    pub(super) async fn accrued_steps(
        &self,
        run: &Run,
        records: &mut BTreeMap<u32, Traced>,
    ) -> Result<Vec<(u32, Step)>> {
        let mut steps = Vec::new();
        let mut evidence = EvidenceReader::new(self, run);
        while steps.len() < records.len()
            && let Some(batch) = evidence.next_batch().await?
        {
            for record in batch.records() {
                let record = record?;
                if let Some(traced) = records.get_mut(&record.ordinal) {
                    let step = Step {
                        time: run.finished.unwrap_or(run.id.time()),
                        outcome: Some(Outcome::Accrued),
                        accrued: Some(traced.accrue(run, &record, &batch.object_key)),
                        ..Step::pending(run, false)
                    };
                    steps.push((record.ordinal, step));
                }
            }
        }
        Ok(steps)
    }
}
