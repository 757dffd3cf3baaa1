//! The source's side of a reconciliation: what aggregates are worth, and what has not been billed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures::TryStreamExt;
use jiff::Timestamp;
use meterpost_core::Sum;
use meterpost_formats::JsonRecords;

use super::totals::{Total, Totals};
use crate::logs::Log;
use crate::logs::read::Logged;
use crate::operate::accruals::{Accrual, PERIOD_MAX, usage_of};
use crate::operate::history::History;
use crate::operate::loose_ends::{Left, LooseEnds};
use crate::setup::Route;
use crate::stored::aggregate::AggregateId;
use crate::stored::run::{Origin, Run};
use crate::vendor::{Encode, FUTURE_MAX, Shape, Usage};
use crate::{Engine, Key, Result, RunId};

pub struct SourceSide<'a> {
    pub engine: &'a Engine,
    pub routes: &'a [&'a Route],
    pub days: Range<Timestamp>,
    pub totals: &'a mut Totals,
    /// By their file's hash, the runs whose replays have gone by.
    pub replayed: BTreeMap<Key, BTreeSet<RunId>>,
}

impl SourceSide<'_> {
    /// Returns how many of each stream's aggregates with records on these days wait for a flush.
    pub async fn add_aggregates(&mut self) -> Result<BTreeMap<String, u64>> {
        let days = &self.days;
        let mut unsent = BTreeMap::new();
        for route in self.routes {
            for stored in self.engine.aggregates_of_stream(route).await? {
                let encoder = self.engine.encoder(&stored.plan)?;
                let mut add = |accrual: Accrual| {
                    let group = &accrual.aggregate.group;
                    let waiting = accrual.unsent();
                    let overlaps = accrual.start() < days.end && days.start < group.period.end;
                    if overlaps && !waiting.is_zero() {
                        *unsent.entry(route.stream.name.clone()).or_default() += 1;
                    }
                    if accrual.has_moved() || !days.contains(&accrual.start()) {
                        return Ok(());
                    }
                    let total = Total {
                        source: accrual.value(),
                        waiting,
                        ..Total::of_charge(group.charge.as_deref())
                    };
                    self.totals.add(&usage_of(&*encoder, &accrual)?, &total)
                };
                let ids = AggregateId::of_periods_starting(days.start - PERIOD_MAX, days.end);
                self.engine.each_aggregate(&stored, ids, &mut add).await?;
            }
        }
        Ok(unsent)
    }

    /// Of these streams, and of those that hand records to them.
    pub async fn loose_ends(&mut self) -> Result<LooseEnds> {
        let engine = self.engine;
        let mut routes = self.routes.to_vec();
        while let Some(earlier) = engine.setup.routes.values().find(|route| {
            let has = |name: &String| routes.iter().any(|known| known.stream.name == *name);
            route.stream.then.as_ref().is_some_and(has) && !has(&route.stream.name)
        }) {
            routes.push(earlier);
        }
        let mut loose_ends = LooseEnds::default();
        for route in &routes {
            let silences = engine.silences(Some(route)).await?.into_iter();
            (loose_ends.silences).extend(silences.filter(|silence| silence.since < self.days.end));
        }
        let mut history = History::since(engine, self.days.start - FUTURE_MAX);
        while let Some(page) = history.next_page().await? {
            for run in &page {
                let Some(route) = routes.iter().find(|route| route.sent(&run.plan)) else {
                    continue;
                };
                if let Origin::Replay(parent) = run.origin {
                    self.replayed
                        .entry(run.source.hash)
                        .or_default()
                        .insert(parent);
                }
                // A query does not read its records' times.
                let is_query = route.encoder.rules().shape == Shape::Queries;
                let may_be_within = is_query || run.may_have_usage_in(&self.days);
                let all = loose_ends.left_of(run);
                let mut left = if may_be_within { all } else { Left::default() };
                if run.logs_every_row() && all.errors > 0 {
                    left.errors = self.add_errors(route, run, may_be_within).await?;
                }
                loose_ends.list(run, left, engine.now());
            }
        }
        Ok(loose_ends)
    }

    /// Returns how many are left on these days. One whose start is not known counts if `may_be_within`.
    async fn add_errors(&mut self, route: &Route, run: &Run, may_be_within: bool) -> Result<u64> {
        let engine = self.engine;
        let encoder = engine.encoder(&run.plan)?;
        let mut replayed = engine.replayed_since(run).await?;
        // A file that came twice has the same errors twice, and either run may have been replayed.
        let twins = self
            .replayed
            .get(&run.source.hash)
            .filter(|_| !run.cannot_come_again());
        for twin in twins.into_iter().flatten().filter(|twin| **twin != run.id) {
            let twin = engine.named_run(*twin).await?;
            let (plan, its) = (&run.plan, &twin.plan);
            if route.sent(its) && plan.charges == its.charges && plan.split == its.split {
                replayed |= engine.replayed_since(&twin).await?;
            }
        }
        let mut unlogged = run.tally.records.rejected + run.tally.records.failed;
        let mut left = 0;
        let mut parts = engine.read_log(&[run], Log::Error).await?;
        while let Some(part) = parts.try_next().await? {
            for line in part.lines() {
                let line = line?;
                let sent = line.usage(&*encoder)?;
                for error in line.records.iter().filter(|one| one.outcome.is_unbilled()) {
                    unlogged = unlogged.saturating_sub(1);
                    if replayed.contains(error.ordinal) {
                        continue;
                    }
                    let usage = error.item.and_then(|item| sent.get(item).cloned());
                    let usage = usage.or_else(|| unsent_difference(&*encoder, run, error));
                    let start = (usage.as_ref().map(|usage| usage.start))
                        .or_else(|| mapped_start(route, error, engine.now()));
                    if !start.map_or(may_be_within, |start| self.days.contains(&start)) {
                        continue;
                    }
                    let is_written_off = run.write_off_of(error.ordinal).is_some();
                    left += u64::from(!is_written_off);
                    if let Some(usage) = usage {
                        let quantity = error.quantity.unwrap_or(usage.quantity).into();
                        let mut total =
                            Total::of_source(error.charge.as_deref(), quantity, run.plan.is_flush);
                        *match is_written_off {
                            true => &mut total.written_off,
                            false => &mut total.unsettled,
                        } = quantity;
                        self.totals.add(&usage, &total)?;
                    }
                }
            }
        }
        // An error whose log is gone is still not billed.
        Ok(left
            + if may_be_within && !run.is_written_off() {
                unlogged
            } else {
                0
            })
    }
}

/// A flush's source record is what it would have sent.
fn unsent_difference(encoder: &dyn Encode, run: &Run, error: &Logged<'_>) -> Option<Usage> {
    let record = error.record.filter(|_| run.plan.is_flush)?;
    let (head, tail) = encoder.frame();
    let request = format!("{head}{}{tail}", record.get());
    encoder.read_request(&request).ok()?.pop()
}

/// As today's mapping reads it, if that gets so far.
fn mapped_start(route: &Route, error: &Logged<'_>, now: Timestamp) -> Option<Timestamp> {
    if let Some(piece) = error.piece() {
        return Some(piece.period);
    }
    let mut parser = JsonRecords::new(route.mapping.wanted());
    let record = parser.parse(error.record?.get().as_bytes(), error.line);
    let mut mapper = route.mapping.mapper(now);
    mapper.begin(record);
    mapper.next(record)?;
    mapper.mapped().start()
}

impl Total {
    pub(super) fn of_charge(charge: Option<&str>) -> Self {
        Self {
            charges: charge.map(String::from).into_iter().collect(),
            ..Self::default()
        }
    }

    /// A difference is part of its aggregate's value, which is counted already.
    pub(super) fn of_source(charge: Option<&str>, quantity: Sum, is_difference: bool) -> Self {
        Self {
            source: if is_difference { Sum::ZERO } else { quantity },
            ..Self::of_charge(charge)
        }
    }
}
