//! The figures of a report. Totals come from the runs' documents and are exact. Logs are read
//! newest first and only so far, and the figures say how far.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::{Offset, TimeZone};
use meterpost_core::Sum;
use serde::Serialize;

use super::accruals::Accrual;
use super::causes::{Cause, Causes};
use super::decisions::Decisions;
use super::differences::Differences;
use super::history::History;
use super::loose_ends::LooseEnds;
use super::months::{Billed, Month, Months};
use super::unsent::Waiting;
use crate::logs::Log;
use crate::logs::read::fetch;
use crate::stored::correction::Withdrawn;
use crate::stored::run::{Origin, Phase, Run};
use crate::vendor::Shape;
use crate::{Engine, Outcome, Records, Result, Route, RunId};

/// Each holds for one stream.
const RUNS_SPLIT_BY_DAY_MAX: usize = 2_000;
const RUNS_FOR_ACCOUNTS_MAX: usize = 2_000;
const RUNS_FOR_CAUSES_MAX: usize = 300;
const PARTS_FOR_LATENCY_MAX: usize = 200;
const SAMPLED_BYTES_MAX: usize = 128 << 20;
const CAUSES_SHOWN: usize = 10;
/// The upper ends of the latency histogram's bars. One more bar takes the rest.
const LATENCY_BOUNDS_MS: [u32; 11] = [
    10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 30_000,
];

#[derive(Debug, Serialize)]
pub struct Figures {
    pub made: Timestamp,
    /// It covers the runs that started on this day (in UTC) or later, and all that are open.
    pub since: Date,
    pub streams: Vec<StreamFigures>,
    pub loose_ends: LooseEnds,
    /// Accrued records that no flush has taken.
    pub waiting: Vec<Waiting>,
    pub decisions: Decisions,
    /// Runs that went to another address than their stream has now, such as a sandbox's.
    pub runs_left_out: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct StreamFigures {
    pub stream: String,
    pub vendor: String,
    pub is_query: bool,
    /// Of the days in `usage`.
    pub timezone: String,
    pub runs: u64,
    pub unfinished_runs: u64,
    pub refused_runs: u64,
    /// Without replays, whose records are counted here already.
    pub records: Records,
    /// Or accrued by one.
    pub delivered_by_replay: u64,
    /// What flushes sent for the accrued records. Those are counted in `records` alone.
    pub differences: Records,
    pub differences_delivered_by_replay: u64,
    /// What was delivered and has not been withdrawn, by unit.
    pub usage: BTreeMap<String, UnitUsage>,
    /// The same by month, newest first.
    pub months: Vec<Month>,
    pub causes: Vec<Cause>,
    /// The errors that `causes` was made from.
    pub errors_read: u64,
    pub latency: Option<Latency>,
}

#[derive(Debug, Default, Serialize)]
pub struct UnitUsage {
    pub total: Sum,
    /// By the day on which the usage starts.
    pub days: BTreeMap<Date, Sum>,
    /// The part of `total` whose logs were not read, or are gone.
    pub undated: Sum,
}

/// Of the latest requests that delivered something.
#[derive(Debug, Serialize)]
pub struct Latency {
    pub requests: usize,
    pub median_ms: u32,
    pub p95_ms: u32,
    pub max_ms: u32,
    pub histogram: Vec<Bar>,
}

#[derive(Debug, Serialize)]
pub struct Bar {
    pub up_to_ms: Option<u32>,
    pub requests: usize,
}

/// A stream's figures while the runs go by.
struct Gathering {
    figures: StreamFigures,
    zone: TimeZone,
    months: Months,
    differences: Differences<Billed>,
    causes: Causes,
    latencies_ms: Vec<u32>,
    runs_to_split: usize,
    runs_for_accounts: usize,
    runs_for_causes: usize,
    parts_for_latency: usize,
    error_bytes: usize,
    latency_bytes: usize,
}

impl Engine {
    pub async fn figures(&self, since: Date, stream: Option<&str>) -> Result<Figures> {
        let only = stream.map(|name| self.setup.route(name)).transpose()?;
        let start = Offset::UTC
            .to_timestamp(since.into())
            .unwrap_or(Timestamp::MIN);
        let mut decisions = Decisions::default();
        let (mut streams, mut runs_left_out) = (BTreeMap::<String, Gathering>::new(), 0);
        let withdrawn = self.withdrawals(start).await?;
        let (mut history, mut loose_ends) = (History::since(self, start), LooseEnds::default());
        while let Some(page) = history.next_page().await? {
            let mut by_stream = BTreeMap::<&str, Vec<&Run>>::new();
            for run in &page {
                let first_name = run.plan.first_name.as_str();
                if only.is_some_and(|route| route.first_name() != first_name) {
                    continue;
                }
                let route = self.setup.route_by_first_name(first_name);
                if route.is_some_and(|route| !self.is_routes(route, &run.plan, run.tenant)) {
                    runs_left_out += 1;
                    continue;
                }
                loose_ends.note_correction(self, run).await?;
                let mut left = loose_ends.left_of(run);
                let mut count = |_, _| {
                    left.uncredited += 1;
                    Ok(())
                };
                self.open_memo(run, &mut count).await?;
                // No move, write-off or correction shows in the totals of a replay.
                if run.plan.is_flush
                    || !run.write_offs.is_empty()
                    || withdrawn.contains_key(&run.id)
                {
                    left.errors = self.unsettled_of(run, left.errors).await?;
                }
                loose_ends.list(run, left, self.now());
                decisions.add(run);
                by_stream.entry(first_name).or_default().push(run);
            }
            for (first_name, runs) in by_stream {
                let gathering = (streams.entry(first_name.into()))
                    .or_insert_with(|| self.begin_figures(runs[0]));
                for run in &runs {
                    gathering.count(run);
                    (gathering.months.covered).extend(run.days_within_months(&gathering.zone));
                }
                gathering.add_days(self, &runs, &withdrawn).await?;
                gathering.add_causes(self, &runs).await?;
                gathering.add_latencies(self, &runs).await?;
            }
        }
        loose_ends.silences = self.silences(only).await?;
        let mut waiting = Vec::new();
        for route in only.map_or_else(|| self.setup.routes.values().collect(), |route| vec![route])
        {
            for one in self.unsent_of(route, &self.zone_of(route)).await? {
                if let Some(gathering) = streams.get_mut(route.first_name()) {
                    gathering.months.covered.extend(&one.days);
                }
                waiting.push(one);
            }
        }
        let whole_from = if history.has_earlier {
            since
        } else {
            Date::MIN
        };
        let gathered = streams;
        let mut streams = Vec::new();
        for gathering in gathered.into_values() {
            streams.push(gathering.finish(self, since, whole_from).await?);
        }
        streams.sort_by(|one, other| one.stream.cmp(&other.stream));
        Ok(Figures {
            made: self.now(),
            since,
            streams,
            loose_ends,
            waiting,
            decisions,
            runs_left_out,
        })
    }

    fn zone_of(&self, route: &Route) -> TimeZone {
        let connection = &self.setup.endpoints[&route.stream.connection].connection;
        connection.timezone.clone().unwrap_or(TimeZone::UTC)
    }

    fn begin_figures(&self, newest: &Run) -> Gathering {
        let route = self.setup.route_by_first_name(&newest.plan.first_name);
        let zone = route.map_or(TimeZone::UTC, |route| self.zone_of(route));
        let encoder = self.encoder(&newest.plan).ok();
        Gathering {
            figures: StreamFigures {
                stream: route
                    .map_or(&newest.stream, |route| &route.stream.name)
                    .clone(),
                vendor: newest.plan.vendor.clone(),
                is_query: encoder
                    .as_ref()
                    .is_some_and(|encoder| encoder.rules().shape == Shape::Queries),
                timezone: (zone.iana_name().map(String::from))
                    .unwrap_or_else(|| zone.to_offset(self.now()).to_string()),
                ..StreamFigures::default()
            },
            zone,
            months: Months::default(),
            differences: Differences::default(),
            causes: Causes::default(),
            latencies_ms: Vec::new(),
            // Without a connection to its vendor, a stream's requests cannot be read.
            runs_to_split: encoder.as_ref().map_or(0, |_| RUNS_SPLIT_BY_DAY_MAX),
            runs_for_accounts: encoder.map_or(0, |_| RUNS_FOR_ACCOUNTS_MAX),
            runs_for_causes: RUNS_FOR_CAUSES_MAX,
            parts_for_latency: PARTS_FOR_LATENCY_MAX,
            error_bytes: SAMPLED_BYTES_MAX,
            latency_bytes: SAMPLED_BYTES_MAX,
        }
    }
}

impl Gathering {
    fn count(&mut self, run: &Run) {
        let (figures, mut records) = (&mut self.figures, run.tally.records);
        figures.runs += 1;
        figures.unfinished_runs += u64::from(run.phase != Phase::Closed);
        figures.refused_runs += u64::from(run.refusal.is_some());
        figures.records.updated += records.updated;
        let (totals, by_replay) = match run.plan.is_flush {
            true => (
                &mut figures.differences,
                &mut figures.differences_delivered_by_replay,
            ),
            false => (&mut figures.records, &mut figures.delivered_by_replay),
        };
        if run.is_replay() {
            *by_replay += records.delivered + records.accrued;
        } else {
            totals.read += records.read;
            for term in Outcome::ALL.map(Some).into_iter().chain([None]) {
                *totals.term(term) += *records.term(term);
            }
        }
        for (unit, quantities) in run
            .tally
            .units
            .iter()
            .filter(|(_, unit)| !unit.delivered.is_zero())
        {
            figures.usage.entry(unit.clone()).or_default().total += quantities.delivered;
        }
    }

    fn add_usage(&mut self, unit: &str, time: Timestamp, quantity: Sum) {
        // A unit that the receipts count among "(other)" stays there, undated.
        if let Some(usage) = self.figures.usage.get_mut(unit) {
            *usage
                .days
                .entry(self.zone.to_datetime(time).date())
                .or_default() += quantity;
        }
    }

    /// The start of a run's usage, if it all lies within one day.
    fn only_day(&self, run: &Run) -> Option<Timestamp> {
        let day = |time| self.zone.to_datetime(time).date();
        let span = run.span.filter(|span| day(span.first) == day(span.last))?;
        Some(span.first)
    }

    /// A run whose usage lies within one day needs its log only for its accounts, and for what
    /// has been withdrawn.
    async fn add_days(
        &mut self,
        engine: &Engine,
        runs: &[&Run],
        withdrawn: &BTreeMap<RunId, Withdrawn>,
    ) -> Result<()> {
        let mut to_read = Vec::new();
        for run in runs.iter().filter(|run| run.tally.records.delivered > 0) {
            if run.span.is_none() || self.figures.is_query {
                continue;
            }
            let runs_left = match self.only_day(run) {
                Some(start) => {
                    for (unit, quantities) in &run.tally.units {
                        self.add_usage(unit, start, quantities.delivered);
                    }
                    &mut self.runs_for_accounts
                }
                None => &mut self.runs_to_split,
            };
            if *runs_left > 0 {
                *runs_left -= 1;
                to_read.push(*run);
            } else if withdrawn.contains_key(&run.id) {
                to_read.push(*run);
            }
        }
        let mut parts = engine.read_log(&to_read, Log::Success).await?;
        while let Some(part) = parts.try_next().await? {
            let encoder = engine.encoder(&part.run.plan)?;
            for line in part.lines() {
                let line = line?;
                // Only a sum that fills its window goes on in another line.
                if line.continued {
                    continue;
                }
                let usage = line.usage(&*encoder)?;
                for records in line.records.chunk_by(|one, next| one.item == next.item) {
                    let usage = records[0].item.and_then(|item| usage.get(item));
                    let usage = usage.ok_or_else(|| part.mismatch())?;
                    if self.only_day(part.run).is_none() {
                        self.add_usage(&usage.unit, usage.start, usage.quantity.into());
                    }
                    if (withdrawn.get(&part.run.id))
                        .is_some_and(|withdrawn| withdrawn.rows.contains(records[0].ordinal))
                    {
                        let less = Sum::ZERO - Sum::from(usage.quantity);
                        self.add_usage(&usage.unit, usage.start, less);
                        if let Some(unit) = self.figures.usage.get_mut(&usage.unit) {
                            unit.total += less;
                        }
                        continue;
                    }
                    let billed = Billed {
                        day: self.zone.to_datetime(usage.start).date(),
                        account: (usage.account.clone().or(usage.account_id.clone()))
                            .unwrap_or_default(),
                        charge: records[0].charge.clone(),
                        unit: usage.unit.clone(),
                        quantity: usage.quantity.into(),
                        is_monthly: false,
                    };
                    match part.run.plan.is_flush || records[0].offset_aggregate(part.run).is_some()
                    {
                        true => self.differences.push(part.run, &records[0], &billed)?,
                        false => self.months.add(billed),
                    }
                }
            }
        }
        Ok(())
    }

    async fn add_causes(&mut self, engine: &Engine, runs: &[&Run]) -> Result<()> {
        let mut chosen = Vec::new();
        for run in runs
            .iter()
            .filter(|run| !matches!(run.origin, Origin::Replay(_)))
        {
            let records = &run.tally.records;
            if records.rejected + records.failed > 0
                && self.runs_for_causes > 0
                && self.error_bytes > 0
            {
                self.runs_for_causes -= 1;
                chosen.push(*run);
            }
        }
        let mut parts = engine.read_log(&chosen, Log::Error).await?;
        while self.error_bytes > 0
            && let Some(part) = parts.try_next().await?
        {
            self.error_bytes = self.error_bytes.saturating_sub(part.size());
            for line in part.lines() {
                for record in line?
                    .records
                    .iter()
                    .filter(|record| record.outcome.is_unbilled())
                {
                    self.causes
                        .add(record.reason.as_deref().unwrap_or_default());
                    self.figures.errors_read += 1;
                }
            }
        }
        Ok(())
    }

    async fn add_latencies(&mut self, engine: &Engine, runs: &[&Run]) -> Result<()> {
        if self.latency_bytes == 0 {
            return Ok(());
        }
        let delivering = runs.iter().filter(|run| run.tally.records.delivered > 0);
        let chosen: Vec<&Run> = delivering.take(self.parts_for_latency).copied().collect();
        let mut names = engine.log_parts(&chosen, Log::Success).await?;
        names.truncate(self.parts_for_latency);
        self.parts_for_latency -= names.len().max(chosen.len());
        let mut parts = fetch(names);
        while self.latency_bytes > 0
            && let Some(part) = parts.try_next().await?
        {
            self.latency_bytes = self.latency_bytes.saturating_sub(part.size());
            for line in part.lines() {
                let line = line?;
                self.latencies_ms
                    .extend(line.latency_ms.filter(|_| !line.continued));
            }
        }
        Ok(())
    }

    async fn finish(
        mut self,
        engine: &Engine,
        since: Date,
        whole_from: Date,
    ) -> Result<StreamFigures> {
        let mut add = |mut billed: Billed, accrual: Option<&Accrual>| {
            billed.charge = accrual.and_then(Accrual::charge).map(String::from);
            billed.is_monthly = accrual.is_some_and(Accrual::is_monthly);
            self.months.add(billed);
            Ok(())
        };
        self.differences.join(engine, &mut add).await?;
        for usage in self.figures.usage.values_mut() {
            usage.days.retain(|_, quantity| !quantity.is_zero());
            usage.undated = usage.total - usage.days.values().copied().sum::<Sum>();
        }
        let mut causes = self.causes.commonest();
        causes.truncate(CAUSES_SHOWN);
        let today = self.zone.to_datetime(engine.now()).date();
        Ok(StreamFigures {
            months: (self.months).finish(&self.figures.usage, since, whole_from, today),
            causes,
            latency: Latency::of(self.latencies_ms),
            ..self.figures
        })
    }
}

impl Latency {
    fn of(mut times_ms: Vec<u32>) -> Option<Self> {
        times_ms.sort_unstable();
        let max_ms = *times_ms.last()?;
        let percentile = |percent: usize| times_ms[(times_ms.len() * percent).div_ceil(100) - 1];
        let mut counted = 0;
        let bar = |up_to_ms: Option<u32>| {
            let within =
                times_ms.partition_point(|time| up_to_ms.is_none_or(|bound| *time <= bound));
            Bar {
                up_to_ms,
                requests: within - std::mem::replace(&mut counted, within),
            }
        };
        Some(Self {
            requests: times_ms.len(),
            median_ms: percentile(50),
            p95_ms: percentile(95),
            max_ms,
            histogram: LATENCY_BOUNDS_MS
                .map(Some)
                .into_iter()
                .chain([None])
                .map(bar)
                .collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank_and_each_request_is_in_one_bar() {
        let latency = Latency::of((1..=99).rev().chain([60_000]).collect()).unwrap();
        assert_eq!(
            (latency.median_ms, latency.p95_ms, latency.max_ms),
            (50, 95, 60_000)
        );
        let bars: Vec<_> = latency.histogram.iter().map(|bar| bar.requests).collect();
        assert_eq!(bars, [10, 10, 30, 49, 0, 0, 0, 0, 0, 0, 0, 1]);
        assert!(Latency::of(Vec::new()).is_none());
    }
}
