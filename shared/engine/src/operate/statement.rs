//! The records behind an account's invoice lines. Their quantities add up to what was delivered.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::ops::Range;

use futures::TryStreamExt;
use jiff::Timestamp;
use jiff::civil::Date;
use meterpost_core::{Sum, Take, write_json_text};
use serde::{Deserialize, Serialize};

use super::accruals::{Accrual, Moves, PERIOD_MAX, moved_to, usage_of};
use super::history::History;
use super::sheet::Sheet;
use crate::aggregates::EvidenceReader;
use crate::logs::Log;
use crate::logs::read::Part;
use crate::setup::Route;
use crate::spool::{InOrder, SortedSpool};
use crate::stored::aggregate::{AggregateId, StreamAggregates};
use crate::stored::correction::Withdrawn;
use crate::stored::run::{Phase, Run};
use crate::vendor::{FUTURE_MAX, Usage};
use crate::{Engine, Error, Key, Markers, Result, RunId};

const HEADER: [&str; 11] = [
    "key",
    "start",
    "unit",
    "quantity",
    "source",
    "line",
    "run",
    "vendor_id",
    "charge",
    "measured",
    "note",
];

pub struct Statement {
    /// By start.
    pub entries: InOrder<Entry>,
    /// By unit.
    pub totals: BTreeMap<String, Sum>,
    /// They may still add to it.
    pub unfinished_runs: Vec<RunId>,
    /// They delivered records that their Success logs no longer hold.
    pub runs_without_logs: Vec<RunId>,
}

/// A source record, or what an aggregate adds to the sum of its records.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    pub key: String,
    pub start: Timestamp,
    pub unit: String,
    /// A record of a peak or a count has none, as only their aggregate is billed.
    pub quantity: Option<Sum>,
    pub source: Option<String>,
    pub line: Option<u64>,
    pub run: Option<RunId>,
    /// Of an aggregate's record: its first difference's. The aggregate's own entry has them all.
    pub vendor_id: Option<String>,
    pub charge: Option<String>,
    /// What a record of a peak or a count brought to it.
    pub measured: Option<String>,
    pub note: Option<String>,
}

/// What was delivered for an aggregate on these days, and how much of it its records explain.
#[derive(Default)]
struct Flushes {
    delivered: Sum,
    vendor_ids: BTreeMap<u32, String>,
    listed: Sum,
}

struct Itemiser<'a> {
    engine: &'a Engine,
    account: &'a str,
    /// The account as JSON spells it, without quotes.
    needle: String,
    entries: SortedSpool<Entry>,
    totals: BTreeMap<String, Sum>,
    unfinished_runs: Vec<RunId>,
    runs_without_logs: Vec<RunId>,
}

/// One stream's part, while its logs are read.
struct Delivered {
    days: Range<Timestamp>,
    flushes: BTreeMap<AggregateId, Flushes>,
    /// Under `overwrite`, by marker, each with the time of its request.
    versions: SortedSpool<(Timestamp, Entry)>,
    withdrawn: BTreeMap<RunId, Withdrawn>,
}

impl Engine {
    /// `from` and `to` are days in the tenant's time zone, both included.
    pub async fn statement(
        &self,
        account: &str,
        stream: Option<&str>,
        from: Date,
        to: Date,
    ) -> Result<Statement> {
        let mut needle = Vec::new();
        write_json_text(account, &mut needle);
        let mut itemiser = Itemiser {
            engine: self,
            account,
            needle: String::from_utf8_lossy(&needle[1..needle.len() - 1]).into(),
            entries: SortedSpool::default(),
            totals: BTreeMap::new(),
            unfinished_runs: Vec::new(),
            runs_without_logs: Vec::new(),
        };
        for route in self.billing_routes(stream)? {
            let days = self.setup.endpoints[&route.stream.connection].days(from, to)?;
            itemiser.add_stream(route, days).await?;
        }
        Ok(Statement {
            entries: itemiser.entries.sorted()?,
            totals: itemiser.totals,
            unfinished_runs: itemiser.unfinished_runs,
            runs_without_logs: itemiser.runs_without_logs,
        })
    }
}

impl Itemiser<'_> {
    async fn add_stream(&mut self, route: &Route, days: Range<Timestamp>) -> Result<()> {
        let mut delivered = Delivered {
            days: days.clone(),
            flushes: BTreeMap::new(),
            versions: SortedSpool::default(),
            withdrawn: self.engine.withdrawals(days.start - FUTURE_MAX).await?,
        };
        let mut history = History::since(self.engine, days.start - FUTURE_MAX);
        while let Some(page) = history.next_page().await? {
            // An update may have moved a record out of these days.
            let matters = |run: &&Run| {
                self.engine.is_routes(route, &run.plan, run.tenant)
                    && (run.plan.overwrite || run.may_have_usage_in(&days))
            };
            let runs: Vec<&Run> = page.iter().filter(matters).collect();
            self.read_logs(&runs, &mut delivered).await?;
        }
        let mut versions = delivered.versions.sorted()?;
        while let Some(group) = versions.next_group()? {
            let latest = group
                .into_iter()
                .max_by_key(|(time, entry)| (*time, entry.run));
            if let Some((_, entry)) = latest.filter(|(_, entry)| days.contains(&entry.start)) {
                self.push(&entry)?;
            }
        }
        for stored in self.engine.aggregates_of_stream(route).await? {
            self.add_aggregates(&stored, &days, &mut delivered.flushes)
                .await?;
        }
        match delivered.flushes.is_empty() {
            true => Ok(()),
            false => Err(Error::Unreadable(format!(
                "stream `{}` has sent totals whose aggregates this ledger does not hold",
                route.stream.name
            ))),
        }
    }

    async fn read_logs(&mut self, runs: &[&Run], delivered: &mut Delivered) -> Result<()> {
        let mut delivering = runs.to_vec();
        delivering.retain(|run| run.tally.records.delivered > 0);
        let mut logged = BTreeMap::<RunId, u64>::new();
        let mut parts = self.engine.read_log(&delivering, Log::Success).await?;
        while let Some(part) = parts.try_next().await? {
            *logged.entry(part.run.id).or_default() += part.records_at_most();
            self.read_part(&part, delivered)?;
        }
        for run in runs {
            if run.phase != Phase::Closed {
                self.unfinished_runs.push(run.id);
            } else if logged.get(&run.id).copied().unwrap_or(0) < run.tally.records.delivered {
                self.runs_without_logs.push(run.id);
            }
        }
        Ok(())
    }

    fn read_part(&mut self, part: &Part<'_>, delivered: &mut Delivered) -> Result<()> {
        let run = part.run;
        let encoder = self.engine.encoder(&run.plan)?;
        let markers = Markers::new(&run.plan.first_name);
        let needles = [self.needle.clone()];
        for line in part.lines_with(&needles) {
            let line = line?;
            let sent = line.usage(&*encoder)?;
            for records in line.records.chunk_by(|one, next| one.item == next.item) {
                let first = &records[0];
                let usage = first.item.and_then(|item| sent.get(item));
                let usage = usage.ok_or_else(|| part.mismatch())?;
                if !self.is_accounts(usage)
                    || (delivered.withdrawn.get(&run.id))
                        .is_some_and(|withdrawn| withdrawn.rows.contains(first.ordinal))
                    || !(run.plan.overwrite || delivered.days.contains(&usage.start))
                {
                    continue;
                }
                if run.plan.is_flush {
                    let key = markers.read(&first.key).ok_or_else(|| part.mismatch())?;
                    let flushes = delivered
                        .flushes
                        .entry(AggregateId::of_key(key))
                        .or_default();
                    flushes.delivered += usage.quantity;
                    (flushes.vendor_ids)
                        .extend(first.vendor_id.clone().map(|id| (key.number(), id)));
                    continue;
                }
                let whole = Entry {
                    key: first.marker().into(),
                    start: usage.start,
                    unit: usage.unit.clone(),
                    vendor_id: first.vendor_id.clone(),
                    charge: first.charge.clone(),
                    run: Some(run.id),
                    ..Entry::default()
                };
                // A sum that was logged with its records may go on in further lines.
                let mut unlisted = if line.continued {
                    Sum::ZERO
                } else {
                    usage.quantity.into()
                };
                for record in records {
                    let quantity = record.quantity.unwrap_or(usage.quantity);
                    unlisted -= quantity;
                    let entry = Entry {
                        key: record.key.to_string(),
                        quantity: Some(quantity.into()),
                        source: Some(source_name(run, record.member.as_deref())),
                        line: Some(record.line),
                        ..whole.clone()
                    };
                    if run.plan.overwrite {
                        let marker = Key::of_users_marker(record.marker()).value();
                        delivered.versions.push(marker, &(line.time, entry))?;
                    } else {
                        self.push(&entry)?;
                    }
                }
                if run.plan.sums && !unlisted.is_zero() {
                    self.push(&whole.adding(unlisted, "the rest of their sum".into()))?;
                }
            }
        }
        Ok(())
    }

    /// Lists all records of each aggregate that is dated on these days, and takes it out of `flushes`.
    async fn add_aggregates(
        &mut self,
        stored: &StreamAggregates,
        days: &Range<Timestamp>,
        flushes: &mut BTreeMap<AggregateId, Flushes>,
    ) -> Result<()> {
        let engine = self.engine;
        let encoder = engine.encoder(&stored.plan)?;
        let mut chosen = BTreeMap::new();
        let mut choose = |accrual: Accrual| {
            if accrual.aggregate.group.members.contains(&self.needle)
                && accrual.counts_on(days)
                && self.is_accounts(&usage_of(&*encoder, &accrual)?)
            {
                chosen.insert(accrual.id, accrual);
            }
            Ok(())
        };
        let ids = AggregateId::of_periods_starting(days.start - PERIOD_MAX, days.end);
        engine.each_aggregate(stored, ids, &mut choose).await?;
        // A late record, or a fix, may have dated a difference apart from its aggregate.
        let others = flushes.keys().filter(|id| !chosen.contains_key(id));
        for id in others.copied().collect::<Vec<_>>() {
            chosen.extend(
                engine
                    .accrual(stored, id)
                    .await?
                    .map(|accrual| (id, accrual)),
            );
        }
        self.add_records(stored, &chosen, flushes).await?;

        for (id, accrual) in chosen {
            let flushes = flushes.remove(&id).unwrap_or_default();
            let group = &accrual.aggregate.group;
            let whole = Entry {
                key: id.name(&stored.plan.first_name),
                start: accrual.start(),
                unit: group.unit.clone(),
                vendor_id: Some(Vec::from_iter(flushes.vendor_ids.into_values()).join(" ")),
                charge: group.charge.clone(),
                ..Entry::default()
            };
            let value = accrual.value();
            let how = match group.take {
                Take::Sum => "rounding of its records' sum".into(),
                take => format!("{} of {} record(s)", take.name(), accrual.aggregate.records),
            };
            let unbilled = "it waits for a flush, is an error of one, was dated on other days, or is for a credit memo";
            for (quantity, note) in [
                (value - flushes.listed, how),
                (flushes.delivered - value, unbilled.into()),
            ] {
                if !quantity.is_zero() {
                    self.push(&whole.adding(quantity, note))?;
                }
            }
        }
        Ok(())
    }

    async fn add_records(
        &mut self,
        stored: &StreamAggregates,
        chosen: &BTreeMap<AggregateId, Accrual>,
        flushes: &mut BTreeMap<AggregateId, Flushes>,
    ) -> Result<()> {
        let groups = || chosen.values().map(|accrual| &accrual.aggregate.group);
        let first = groups().map(|group| group.period.start).min();
        let Some((first, end)) = first.zip(groups().map(|group| group.period.end).max()) else {
            return Ok(());
        };
        let moves: Moves = self.engine.moves(stored, first, end).await?;
        let mut members: BTreeSet<String> = groups().map(|group| group.members.clone()).collect();
        for id in moves.keys() {
            let left = self.engine.accrual(stored, *id).await?;
            members.extend(left.map(|accrual| accrual.aggregate.group.members));
        }
        let mut history = History::since(self.engine, first - FUTURE_MAX);
        while let Some(page) = history.next_page().await? {
            for run in page
                .iter()
                .filter(|run| stored.has_records_of(run, &(first..end)))
            {
                let withdrawn = self.engine.withdrawn_from(run.id).await?.rows;
                let mut evidence = EvidenceReader::new(self.engine, run);
                while let Some(batch) = evidence.next_batch().await? {
                    for record in batch.records_with(|its| members.contains(its)) {
                        let record = record?;
                        let id = moved_to(&moves, record.aggregate(), run);
                        let stands = !withdrawn.contains(record.ordinal);
                        let Some(accrual) = chosen.get(&id).filter(|_| stands) else {
                            continue;
                        };
                        let flushes = flushes.entry(id).or_default();
                        let is_summed = record.settings.take == Take::Sum;
                        let quantity = record.quantity().filter(|_| is_summed).map(Sum::from);
                        let counted = record
                            .counted
                            .map(|value| String::from_utf8_lossy(value).into());
                        let measured = counted.or_else(|| Some(record.quantity()?.to_string()));
                        flushes.listed += quantity.unwrap_or(Sum::ZERO);
                        self.push(&Entry {
                            key: record.key.into(),
                            start: record.start,
                            unit: accrual.aggregate.group.unit.clone(),
                            quantity,
                            source: Some(source_name(run, record.member)),
                            line: Some(record.line),
                            run: Some(run.id),
                            vendor_id: flushes.vendor_ids.values().next().cloned(),
                            charge: record.charge_name().map(String::from),
                            measured: measured.filter(|_| !is_summed),
                            note: None,
                        })?;
                    }
                }
            }
        }
        Ok(())
    }

    fn is_accounts(&self, usage: &Usage) -> bool {
        (usage.account.iter().chain(&usage.account_id)).any(|name| name == self.account)
    }

    fn push(&mut self, entry: &Entry) -> Result<()> {
        *self.totals.entry(entry.unit.clone()).or_default() += entry.quantity.unwrap_or(Sum::ZERO);
        (self.entries).push(entry.start.as_millisecond().max(0) as u128, entry)
    }
}

fn source_name(run: &Run, member: Option<&str>) -> String {
    let name = &run.source.name;
    member.map_or_else(|| name.clone(), |member| format!("{name}, {member}"))
}

impl Entry {
    fn adding(&self, quantity: Sum, note: String) -> Self {
        Self {
            quantity: Some(quantity),
            note: Some(note),
            ..self.clone()
        }
    }

    fn write(&self, sheet: &mut Sheet<impl Write>) -> io::Result<()> {
        fn shown(value: Option<impl ToString>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        sheet.text(&self.key)?;
        sheet.time(self.start)?;
        sheet.text(&self.unit)?;
        sheet.number(shown(self.quantity))?;
        sheet.text(self.source.as_deref().unwrap_or_default())?;
        sheet.number(shown(self.line))?;
        sheet.text(&shown(self.run))?;
        for text in [&self.vendor_id, &self.charge, &self.measured, &self.note] {
            sheet.text(text.as_deref().unwrap_or_default())?;
        }
        sheet.end_row()
    }
}

impl Statement {
    pub fn write_csv(&mut self, out: impl Write, delimiter: u8) -> Result<()> {
        let unwritable = |cause: io::Error| Error::store("write the CSV", cause);
        let mut sheet = Sheet::new(out, delimiter).map_err(unwritable)?;
        sheet.header(&HEADER).map_err(unwritable)?;
        for entry in &mut self.entries {
            entry?.write(&mut sheet).map_err(unwritable)?;
        }
        sheet.finish().map_err(unwritable)
    }
}
