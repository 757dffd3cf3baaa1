//! The source's side of a reconciliation: what aggregates are worth, and what has not been billed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures::TryStreamExt;
use jiff::Timestamp;
use meterpost_core::{Sum, Take};
use meterpost_formats::JsonRecords;

use super::gaps::DaysWithUsage;
use super::totals::{BillLine, Total, Totals};
use crate::keys::KEYS_PER_LOOK_UP;
use crate::logs::Log;
use crate::logs::read::Logged;
use crate::operate::accruals::{Accrual, PERIOD_MAX, usage_of};
use crate::operate::decisions::Decisions;
use crate::operate::differences::Differences;
use crate::operate::history::History;
use crate::operate::loose_ends::{Left, LooseEnds};
use crate::setup::Route;
use crate::spool::{InOrder, SortedSpool};
use crate::stored::aggregate::AggregateId;
use crate::stored::correction::{MemoLine, Subject};
use crate::stored::open::Open;
use crate::stored::run::{Origin, Plan, Run};
use crate::vendor::FUTURE_MAX;
use crate::{Engine, Key, Result, RunId};

pub struct SourceSide<'a> {
    pub engine: &'a Engine,
    pub routes: &'a [&'a Route],
    pub tenant: Key,
    pub days: Range<Timestamp>,
    /// Also cover the files that belong to no stream, and the streams that have left the configuration.
    pub covers_strays: bool,
}

pub struct Aggregates {
    /// By stream: those with records on these days that wait for a flush.
    pub unsent: BTreeMap<String, u64>,
    /// The streams in which some of those are not due yet.
    pub early: BTreeSet<String>,
    /// These days, and the periods of the aggregates that count on them.
    pub reach: Range<Timestamp>,
}

#[derive(Default)]
pub struct Runs {
    pub loose_ends: LooseEnds,
    pub decisions: Decisions,
    /// Records that `then` has passed on, and that are no run yet.
    pub handovers: Vec<RunId>,
    /// They billed usage of these days to another tenant, such as a sandbox.
    pub elsewhere: Vec<RunId>,
}

/// Errors and memo lines, while the runs go by.
struct Errors<'a> {
    totals: &'a mut Totals,
    of_aggregates: Differences<(BillLine, Total)>,
    /// By key, the newest first, and each with its run.
    of_records: SortedSpool<(RunId, BillLine, Total)>,
    /// By their file's hash, the runs whose replays have gone by.
    replayed: BTreeMap<Key, BTreeSet<RunId>>,
}

/// What an error would have billed, as far as that can be read.
#[derive(Default)]
struct Lost {
    line: BillLine,
    start: Option<Timestamp>,
    quantity: Sum,
}

impl SourceSide<'_> {
    pub async fn add_aggregates(
        &self,
        totals: &mut Totals,
        with_usage: &mut DaysWithUsage,
    ) -> Result<Aggregates> {
        let days = &self.days;
        let now = self.engine.now();
        let mut found = Aggregates {
            unsent: BTreeMap::new(),
            early: BTreeSet::new(),
            reach: days.clone(),
        };
        let open = Open::read_head(self.engine.ledger(), self.routes[0].vendor()).await?;
        for stored in open.aggregates.values() {
            let first_name = &stored.plan.first_name;
            let route = (self.routes.iter()).find(|route| route.first_name() == first_name);
            if stored.tenant != self.tenant || route.is_none() && !self.is_stray(&stored.plan) {
                continue;
            }
            let stream = route.map_or(&stored.stream, |route| &route.stream.name);
            let encoder = self.engine.encoder(&stored.plan)?;
            let mut add = |accrual: Accrual| {
                let group = &accrual.aggregate.group;
                let waiting = accrual.unsent();
                let overlaps = accrual.start() < days.end && days.start < group.period.end;
                if overlaps && !waiting.is_zero() {
                    *found.unsent.entry(stream.clone()).or_default() += 1;
                    if accrual.aggregate.due.on_command > now {
                        found.early.insert(stream.clone());
                    }
                }
                if route.is_none() || !accrual.counts_on(days) {
                    return Ok(());
                }
                if accrual.aggregate.records > 0 {
                    with_usage.add(first_name, accrual.start());
                }
                found.reach.start = found.reach.start.min(group.period.start);
                found.reach.end = found.reach.end.max(group.period.end);
                let total = Total {
                    source: accrual.value(),
                    waiting,
                    ..Total::default()
                };
                let line = BillLine::of(&usage_of(&*encoder, &accrual)?, accrual.charge());
                totals.add(line, &total)
            };
            let ids = AggregateId::of_periods_starting(days.start - PERIOD_MAX, days.end);
            self.engine.each_aggregate(stored, ids, &mut add).await?;
        }
        Ok(found)
    }

    /// Of these streams, and of those that hand records to them.
    pub async fn add_runs(
        &self,
        totals: &mut Totals,
        with_usage: &mut DaysWithUsage,
    ) -> Result<Runs> {
        let engine = self.engine;
        let mut routes = self.routes.to_vec();
        while let Some(earlier) = engine.setup.routes.values().find(|route| {
            let has = |name: &String| routes.iter().any(|known| known.stream.name == *name);
            route.stream.then.as_ref().is_some_and(has) && !has(&route.stream.name)
        }) {
            routes.push(earlier);
        }
        let mut runs = Runs::default();
        for route in &routes {
            let silences = engine.silences(Some(route)).await?.into_iter();
            (runs.loose_ends.silences).extend(silences.filter(|one| one.since < self.days.end));
            let open = Open::read_head(engine.ledger(), route.vendor()).await?;
            let handovers = open.handovers.iter().map(|stored| &stored.data);
            let names = [&*route.stream.name, route.first_name()];
            let own = handovers.filter(|handover| names.contains(&&*handover.stream));
            runs.handovers.extend(own.map(|handover| handover.run));
        }
        let mut errors = Errors {
            totals,
            of_aggregates: Differences::default(),
            of_records: SortedSpool::default(),
            replayed: BTreeMap::new(),
        };
        let mut history = History::since(engine, self.days.start - FUTURE_MAX);
        while let Some(page) = history.next_page().await? {
            for run in &page {
                let route = (routes.iter()).find(|route| route.first_name() == run.plan.first_name);
                match route {
                    Some(route) if self.went_here(route, run) => {
                        with_usage.add_run(run);
                        self.add_run(route, run, &mut errors, &mut runs).await?;
                    }
                    Some(_) => {
                        let billed = run.tally.records.delivered;
                        let is_within = run.span.is_some() && run.may_have_usage_in(&self.days);
                        runs.elsewhere
                            .extend((billed > 0 && is_within).then_some(run.id));
                    }
                    None => self.add_stray(run, &mut runs.loose_ends).await?,
                }
            }
        }
        self.add_record_errors(errors.of_records.sorted()?, errors.totals)
            .await?;
        let mut add = |(mut line, total): (BillLine, Total), accrual: Option<&Accrual>| {
            line.charge = accrual.and_then(Accrual::charge).map(String::from);
            errors.totals.add(line, &total)
        };
        errors.of_aggregates.join(engine, &mut add).await?;
        Ok(runs)
    }

    /// Files that overlap have the same errors. Each counts once, and not at all if a later run has billed it.
    async fn add_record_errors(
        &self,
        mut errors: InOrder<(RunId, BillLine, Total)>,
        totals: &mut Totals,
    ) -> Result<()> {
        let vendor = self.routes[0].vendor();
        while errors.next_key().is_some() {
            let (keys, copies) = errors.next_groups(KEYS_PER_LOOK_UP, |copies| {
                copies.collect::<Result<Vec<_>>>()
            })?;
            let entries = self.engine.find_keys(vendor, self.tenant, &keys).await?;
            for (copies, entry) in copies.into_iter().zip(entries) {
                let biller = entry
                    .filter(|entry| !entry.kind.is_free())
                    .and_then(|entry| entry.run);
                let mut counted = BTreeSet::new();
                for (run, line, total) in copies {
                    if biller <= Some(run) && counted.insert(total.source) {
                        totals.add(line, &total)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn went_here(&self, route: &Route, run: &Run) -> bool {
        match run.tenant.filter(|_| !route.is_query()) {
            Some(tenant) => tenant == self.tenant,
            None => self.engine.is_routes(route, &run.plan, run.tenant),
        }
    }

    fn is_stray(&self, plan: &Plan) -> bool {
        self.covers_strays
            && plan.vendor == self.routes[0].vendor()
            && (self.engine.setup.route_by_first_name(&plan.first_name)).is_none()
    }

    async fn add_stray(&self, run: &Run, loose_ends: &mut LooseEnds) -> Result<()> {
        let is_here = run.tenant.is_none_or(|tenant| tenant == self.tenant);
        if self.is_stray(&run.plan) && is_here {
            let mut left = loose_ends.left_of(run);
            if run.may_have_usage_in(&self.days) {
                left.errors = self.engine.unsettled_of(run, left.errors).await?;
                loose_ends.list(run, left, self.engine.now());
            }
        }
        Ok(())
    }

    async fn add_run(
        &self,
        route: &Route,
        run: &Run,
        errors: &mut Errors<'_>,
        runs: &mut Runs,
    ) -> Result<()> {
        if let Origin::Replay(parent) = run.origin {
            let parents = errors.replayed.entry(run.source.hash).or_default();
            parents.insert(parent);
        }
        // A query does not read its records' times.
        let may_be_within = route.is_query() || run.may_have_usage_in(&self.days);
        runs.loose_ends.note_correction(self.engine, run).await?;
        let all = runs.loose_ends.left_of(run);
        let mut left = if may_be_within { all } else { Left::default() };
        if run.logs_every_row() && all.errors > 0 {
            left.errors = self.add_errors(route, run, may_be_within, errors).await?;
        }
        let mut add = |_, line: MemoLine| match self.days.contains(&line.start) {
            true => {
                left.uncredited += 1;
                errors.add_memo(run, line)
            }
            false => Ok(()),
        };
        self.engine.open_memo(run, &mut add).await?;
        runs.loose_ends.list(run, left, self.engine.now());
        if may_be_within {
            runs.decisions.add(run);
        }
        Ok(())
    }

    /// Returns how many are left on these days. One whose start is not known counts if `may_be_within`.
    async fn add_errors(
        &self,
        route: &Route,
        run: &Run,
        may_be_within: bool,
        errors: &mut Errors<'_>,
    ) -> Result<u64> {
        let engine = self.engine;
        let encoder = engine.encoder(&run.plan)?;
        let mut replayed = engine.replayed_since(run).await?;
        // A file that came twice has the same errors twice, and either run may have been replayed.
        let twins = (errors.replayed.get(&run.source.hash)).filter(|_| !run.cannot_come_again());
        for twin in twins.into_iter().flatten().filter(|twin| **twin != run.id) {
            let twin = engine.named_run(*twin).await?;
            let (plan, its) = (&run.plan, &twin.plan);
            if (&plan.first_name, &plan.charges, &plan.split)
                == (&its.first_name, &its.charges, &its.split)
            {
                replayed |= engine.replayed_since(&twin).await?;
            }
        }
        let mut unlogged = run.tally.records.rejected + run.tally.records.failed;
        let mut left = 0;
        let mut parts = engine.read_log(&[run], Log::Error).await?;
        while let Some(part) = parts.try_next().await? {
            let mut remap = remapper(route, engine.now());
            for line in part.lines() {
                let line = line?;
                let sent = line.usage(&*encoder)?;
                for error in line.records.iter().filter(|one| one.outcome.is_unbilled()) {
                    unlogged = unlogged.saturating_sub(1);
                    if replayed.contains(error.ordinal) {
                        continue;
                    }
                    let usage = error.item.and_then(|item| sent.get(item).cloned());
                    let lost = match usage.or_else(|| error.unsent_difference(&*encoder, run)) {
                        Some(usage) => Lost {
                            line: BillLine::of(&usage, error.charge.as_deref()),
                            start: Some(usage.start),
                            quantity: error.quantity.unwrap_or(usage.quantity).into(),
                        },
                        None => remap(error).unwrap_or_default(),
                    };
                    if (lost.start).map_or(may_be_within, |start| self.days.contains(&start)) {
                        let is_written_off = run.write_off_of(error.ordinal).is_some();
                        left += u64::from(!is_written_off);
                        errors.add(run, error, lost, is_written_off)?;
                    }
                }
            }
        }
        // An error whose log is gone is still not billed.
        let counts_unlogged = may_be_within && !run.is_written_off();
        Ok(left + if counts_unlogged { unlogged } else { 0 })
    }
}

impl Errors<'_> {
    fn add_memo(&mut self, correction: &Run, memo: MemoLine) -> Result<()> {
        let total = Total {
            memo: memo.difference(),
            ..Total::default()
        };
        let line = BillLine {
            account: memo.account,
            charge: None,
            unit: memo.unit,
        };
        match memo.subject {
            Subject::Aggregate(id) => self.of_aggregates.push_for(correction, id, &(line, total)),
            Subject::Run(_) | Subject::New => self.totals.add(line, &total),
        }
    }

    fn add(
        &mut self,
        run: &Run,
        error: &Logged<'_>,
        lost: Lost,
        is_written_off: bool,
    ) -> Result<()> {
        let mut total = Total::of_source(lost.quantity, run.plan.is_flush);
        match is_written_off {
            true => (total.written_off, total.written_off_records) = (lost.quantity, 1),
            false => (total.unsettled, total.unsettled_records) = (lost.quantity, 1),
        }
        match error.identity {
            _ if run.plan.is_flush => self.of_aggregates.push(run, error, &(lost.line, total)),
            Some(key) => self
                .of_records
                .push(key.value(), &(run.id, lost.line, total)),
            None => self.totals.add(lost.line, &total),
        }
    }
}

/// Reads errors that were never sent as today's mapping does.
fn remapper(route: &Route, now: Timestamp) -> impl FnMut(&Logged<'_>) -> Option<Lost> {
    let charges = route.mapping.charges();
    let mut parser = JsonRecords::new(route.mapping.wanted());
    let mut mapper = route.mapping.mapper(now);
    move |error| {
        let record = parser.parse(error.record?.get().as_bytes(), error.line);
        let charge = charges.iter().position(|known| known.name == error.charge);
        let period = error.piece().map(|piece| piece.period);
        mapper.begin(record);
        mapper.narrow(
            charge,
            period.unwrap_or(Timestamp::MIN)..=period.unwrap_or(Timestamp::MAX),
        );
        mapper.next(record)?;
        let mapped = mapper.mapped();
        // What one record would have added to a peak or a count is not its own quantity.
        let quantity = charge.and_then(|charge| match &charges[charge].aggregate {
            Some(aggregate) if aggregate.take != Take::Sum => None,
            _ => {
                (mapped.quantity()).or_else(|| charges[charge].scaling.read(mapped.raw_quantity()?))
            }
        });
        Some(Lost {
            line: BillLine {
                account: mapped.account().unwrap_or_default().into(),
                charge: error.charge.clone(),
                unit: charge.and(mapped.unit()).unwrap_or_default().into(),
            },
            start: mapped.start().max(period),
            quantity: quantity.map_or(Sum::ZERO, Sum::from),
        })
    }
}
