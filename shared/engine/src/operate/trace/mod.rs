//! Follows a record through every run that it has been in.
//!
//! A record keeps its ordinal along `then` and through replays. So once [`search`] has found it in
//! one run, the rest is in the logs of that run's relatives, under the same ordinal. The
//! exception is in [`parts`].

mod aggregates;
mod offsets;
mod parts;
mod search;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use futures::TryStreamExt;
use jiff::Timestamp;
use meterpost_core::Decimal;
use serde::Serialize;
use serde_json::value::RawValue;

pub use self::aggregates::TracedAggregate;
use self::aggregates::{AccruedStep, Touched};
use self::offsets::TracedOffset;
use super::replay::{Change, changes_folder};
use crate::logs::Log;
use crate::logs::read::{Part, fetch};
use crate::stored::damaged_work_file;
use crate::stored::journal::EventKind;
use crate::stored::run::{Origin, Phase, Run};
use crate::vendor::Shape;
use crate::{Engine, Key, Outcome, Release, Result, RunId, WriteOff};

/// A marker or a vendor id can stand for an aggregate of any number of records.
const RECORDS_MAX: usize = 20;

#[derive(Debug, Clone, Copy)]
pub enum Sought<'a> {
    /// A key's values, a marker or a vendor id.
    Name {
        parts: &'a [String],
        stream: Option<&'a str>,
        /// Searches the logs of every run since this day (in UTC), and not only of the latest.
        since: Option<jiff::civil::Date>,
    },
    Line {
        run: RunId,
        line: u64,
    },
}

#[derive(Debug, Default, Serialize)]
pub struct Trace {
    /// Oldest first. A record that came in two files is here twice.
    pub records: Vec<Traced>,
    /// Those in which the records count.
    pub aggregates: Vec<TracedAggregate>,
    /// `adopt` took its key from the vendor's books, so no run here sent it.
    pub is_adopted: bool,
    /// More records match than are shown.
    pub is_cut_short: bool,
    /// The logs of runs before this were not all searched.
    pub searched_back_to: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Traced {
    pub source: String,
    pub member: Option<String>,
    /// Not known while the record is pending.
    pub line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charge: Option<String>,
    /// The start of its period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub piece: Option<String>,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Step {
    pub run: RunId,
    pub stream: String,
    pub time: Timestamp,
    /// `None`: pending.
    pub outcome: Option<Outcome>,
    /// The stream runs queries, and bills nothing.
    pub is_query: bool,
    pub replays: Option<RunId>,
    /// Whose command made the run, and under which configuration.
    pub by: Option<String>,
    pub configuration: Option<Key>,
    pub source_hash: Option<Key>,
    pub released: Option<Release>,
    pub written_off: Option<WriteOff>,
    /// If it has been taken back: the corrections that have changed its run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withdrawn_by: Vec<RunId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub offsets: Vec<TracedOffset>,
    pub fix: Option<Fixing>,
    #[serde(flatten)]
    pub logged: Option<LoggedStep>,
    #[serde(flatten)]
    pub accrued: Option<AccruedStep>,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Fixing {
    pub before: Box<RawValue>,
    pub after: Box<RawValue>,
}

#[derive(Debug, Clone, Serialize)]
pub struct LoggedStep {
    pub kind: EventKind,
    pub key: String,
    pub marker: Option<String>,
    pub vendor_id: Option<String>,
    pub http_status: Option<u16>,
    pub idempotency_key: Option<String>,
    /// The record, the sum or the query, as it was sent.
    pub request: Option<Box<RawValue>>,
    /// Its quantity in that sum.
    pub share: Option<Decimal>,
    /// The source record of an error.
    pub record: Option<Box<RawValue>>,
    /// The object that has the whole request and the reply.
    pub log: String,
}

/// Records by run and ordinal.
type Hits = BTreeSet<(RunId, u32)>;

impl Trace {
    /// For each of its charges and pieces, some run has it, and it is billed or needs no billing.
    pub fn is_settled(&self) -> bool {
        // A row that could not be split is settled by the pieces that it has had since.
        let covers = |one: &Traced, other: &Traced| {
            (other.charge.is_none() || one.charge == other.charge)
                && (other.piece.is_none() || one.piece == other.piece)
        };
        let is_covered =
            |record| (self.records.iter()).any(|one| covers(one, record) && ends_well(&one.steps));
        let is_found = !self.records.is_empty();
        let is_billed = self.aggregates.iter().all(TracedAggregate::is_billed);
        self.is_adopted || is_found && is_billed && self.records.iter().all(is_covered)
    }
}

/// In some run, the last step leaves nothing to do.
fn ends_well(steps: &[Step]) -> bool {
    let is_last_in_its_run = |(index, step): &(usize, &Step)| {
        steps[index + 1..].iter().all(|later| later.run != step.run)
    };
    let mut ends = steps.iter().enumerate().filter(is_last_in_its_run);
    ends.any(|(_, step)| match step.outcome {
        // A query passes its record on.
        Some(Outcome::Delivered) => !step.is_query || steps.len() == 1,
        Some(Outcome::Accrued | Outcome::Duplicate | Outcome::Filtered) => true,
        _ => step.written_off.is_some(),
    })
}

impl Step {
    fn pending(run: &Run, is_query: bool) -> Self {
        let receipt = run.receipt(run.id.time());
        Self {
            run: run.id,
            stream: run.stream.clone(),
            time: run.id.time(),
            outcome: None,
            is_query,
            replays: match run.origin {
                Origin::Replay(parent) => Some(parent),
                _ => None,
            },
            by: run.by.clone(),
            configuration: run.plan.configuration,
            source_hash: receipt.source_hash,
            released: receipt.released,
            written_off: None,
            withdrawn_by: Vec::new(),
            offsets: Vec::new(),
            fix: None,
            logged: None,
            accrued: None,
            reason: None,
        }
    }
}

impl Fixing {
    /// Each member that differs, with its text before and after.
    pub fn changes(&self) -> Result<Vec<(String, String, String)>> {
        let before = super::members::Members::parse(self.before.get())?;
        let after = super::members::Members::parse(self.after.get())?;
        let changed = after
            .texts()
            .filter(|(name, text)| before.text(name) != *text);
        Ok(changed
            .map(|(name, text)| (name.into(), before.text(name), text))
            .collect())
    }
}

impl Engine {
    pub async fn trace(&self, sought: Sought<'_>) -> Result<Trace> {
        let found = self.search(sought).await?;
        let mut trace = Trace {
            is_adopted: found.is_adopted,
            searched_back_to: found.searched_back_to,
            ..Trace::default()
        };
        let mut touched = Touched::new();
        let mut members = search::Found::default();
        for (first, ordinals) in self.families(&found, &mut trace).await? {
            for traced in self.follow(first.clone(), &ordinals, &found).await? {
                let flushed = traced.flushed_aggregate(&first);
                match flushed.filter(|_| first.plan.is_flush) {
                    Some(id) if touched.insert((id, first.id)) => {
                        self.search_aggregate(&first, id, &mut members.hits).await?
                    }
                    Some(_) => {}
                    None => trace.records.push(traced),
                }
            }
        }
        for (first, ordinals) in self.families(&members, &mut trace).await? {
            let records = self.follow(first, &ordinals, &members).await?;
            trace.records.extend(records);
        }
        touched.extend(trace.records.iter().flat_map(Traced::aggregates));
        trace.aggregates = self.trace_aggregates(touched).await?;
        Ok(trace)
    }

    /// The runs that first read what was found, each with those records' ordinals.
    async fn families(
        &self,
        found: &search::Found,
        trace: &mut Trace,
    ) -> Result<Vec<(Run, BTreeSet<u32>)>> {
        let mut families = BTreeMap::<RunId, (Run, BTreeSet<u32>)>::new();
        let mut count = 0;
        for &(id, ordinal) in found.indexed.iter().chain(&found.hits) {
            if count == RECORDS_MAX {
                trace.is_cut_short = true;
                break;
            }
            let run = self.named_run(id).await?;
            let (first, ordinal) = self.first_run_of(run, ordinal).await?;
            let (_, ordinals) = families.entry(first.id).or_insert((first, BTreeSet::new()));
            count += usize::from(ordinals.insert(ordinal));
        }
        Ok(families.into_values().collect())
    }

    /// Goes down from the run that read the records, through hand-overs and replays.
    async fn follow(
        &self,
        first: Run,
        ordinals: &BTreeSet<u32>,
        found: &search::Found,
    ) -> Result<Vec<Traced>> {
        let untraced = || Traced {
            source: first.source.name.clone(),
            member: None,
            line: None,
            charge: None,
            piece: None,
            steps: Vec::new(),
        };
        let records: BTreeMap<u32, Traced> = ordinals
            .iter()
            .map(|ordinal| (*ordinal, untraced()))
            .collect();
        let mut all = Vec::new();
        let mut families = VecDeque::from([(first, records)]);
        while let Some((first, mut records)) = families.pop_front() {
            let mut runs = VecDeque::from([first]);
            let mut with_own_ordinals = Vec::new();
            while let Some(run) = runs.pop_front() {
                self.add_steps(&run, &mut records, found).await?;
                for id in run.children.iter().chain(&self.replays_of(run.id).await?) {
                    match self.find_run(*id).await?.map(|(_, run)| run.data) {
                        Some(run) if parts::has_own_ordinals(&run) => with_own_ordinals.push(run),
                        run => runs.extend(run),
                    }
                }
            }
            for child in with_own_ordinals {
                let crossed = self.cross_to(&child, &mut records).await?;
                families.extend((!crossed.is_empty()).then_some((child, crossed)));
            }
            all.extend(records.into_values());
        }
        Ok(all)
    }

    async fn add_steps(
        &self,
        run: &Run,
        records: &mut BTreeMap<u32, Traced>,
        found: &search::Found,
    ) -> Result<()> {
        let encoder = self.encoder(&run.plan)?;
        let is_query = encoder.rules().shape == Shape::Queries;
        let needles: Vec<_> = (records.keys())
            .map(|ordinal| format!(r#""ordinal":{ordinal}"#))
            .collect();
        let fixes = self.fixings(run, records).await?;
        let step = |ordinal: u32| Step {
            fix: fixes.get(&ordinal).cloned(),
            ..Step::pending(run, is_query)
        };

        let (mut steps, mut unlogged) = (Vec::new(), BTreeSet::from_iter(records.keys().copied()));
        for (ordinal, accrued) in self.accrued_steps(run, records).await? {
            unlogged.remove(&ordinal);
            let fix = fixes.get(&ordinal).cloned();
            steps.push((ordinal, Step { fix, ..accrued }));
        }
        let mut read = |part: &Part<'_>, unlogged: &mut BTreeSet<u32>| -> Result<()> {
            for line in part.lines_with(&needles) {
                let line = line?;
                let items = line.items(&*encoder)?;
                for logged in &line.records {
                    let Some(traced) = records.get_mut(&logged.ordinal) else {
                        continue;
                    };
                    unlogged.remove(&logged.ordinal);
                    (traced.line, traced.member) = (Some(logged.line), logged.member.clone());
                    let piece = logged
                        .piece()
                        .map(|piece| piece.name(run.plan.split.as_ref()));
                    traced.piece = piece.or(traced.piece.take());
                    traced.charge = logged.charge.clone().or(traced.charge.take());
                    let step = Step {
                        time: line.time,
                        outcome: Some(logged.outcome),
                        reason: logged.reason.clone(),
                        logged: Some(LoggedStep {
                            kind: line.kind,
                            key: logged.key.to_string(),
                            marker: (logged.item.filter(|_| !is_query))
                                .map(|_| logged.marker().into()),
                            vendor_id: logged.vendor_id.clone(),
                            http_status: line.status,
                            idempotency_key: line.idempotency_key.clone(),
                            request: (logged.item.and_then(|item| items.get(item)))
                                .map(|item| (*item).to_owned()),
                            share: logged.quantity,
                            record: logged.record.map(ToOwned::to_owned),
                            log: part.object_key.clone(),
                        }),
                        ..step(logged.ordinal)
                    };
                    steps.push((logged.ordinal, step));
                }
            }
            Ok(())
        };
        for log in [Log::Error, Log::Success, Log::Skipped] {
            let mut names = self.log_parts(&[run], log).await?;
            // Rows mostly keep their order, so a large log is searched from where they should be.
            let ordinal = unlogged.first().copied().unwrap_or_default();
            let likeliest = names.len() as u64 * u64::from(ordinal)
                / run.source.records.max(run.tally.records.read).max(1);
            let skipped = (likeliest as usize).saturating_sub(2).min(names.len());
            names.rotate_left(skipped);
            let mut parts = fetch(names);
            // Only `resolve` gives a record a second line.
            while (!unlogged.is_empty() || run.reopenings > 0)
                && let Some(part) = parts.try_next().await?
            {
                read(&part, &mut unlogged)?;
            }
        }
        for ordinal in unlogged {
            let is_handed_over = matches!(run.origin, Origin::Handover(_))
                && (records[&ordinal].steps.iter()).any(|step| {
                    Some(step.run) == run.origin.parent()
                        && step.outcome == Some(Outcome::Delivered)
                });
            let holds_it = is_handed_over
                || run.origin == Origin::Upload
                || found.hits.contains(&(run.id, ordinal));
            let mut step = step(ordinal);
            match &run.refusal {
                Some(refusal) if holds_it => {
                    (step.outcome, step.reason) = (Some(Outcome::Rejected), Some(refusal.clone()))
                }
                None if holds_it && run.phase != Phase::Closed => {
                    step.reason = self
                        .receipt(run.id)
                        .await?
                        .and_then(|receipt| receipt.reason)
                }
                None if found.indexed.contains(&(run.id, ordinal)) => {
                    let reason = "the ledger holds its key as sent, and its log is gone";
                    (step.outcome, step.reason) = (Some(Outcome::Delivered), Some(reason.into()))
                }
                _ => continue,
            }
            steps.push((ordinal, step));
        }
        steps.sort_by_key(|(_, step)| step.time);
        let withdrawn = self.withdrawn_from(run.id).await?;
        for (ordinal, mut step) in steps {
            if withdrawn.rows.contains(ordinal) || withdrawn.errors.contains(ordinal) {
                step.withdrawn_by.clone_from(&withdrawn.corrections);
            }
            if let Some(sent) = (step.logged.as_ref()).and_then(|logged| logged.request.as_ref()) {
                step.offsets = self.offsets_of(run, sent, &withdrawn.corrections).await?;
            }
            if step.outcome.is_some_and(Outcome::is_unbilled) {
                step.written_off = run.write_off_of(ordinal).cloned();
            }
            records
                .get_mut(&ordinal)
                .expect("it is sought")
                .steps
                .push(step);
        }
        Ok(())
    }

    async fn fixings(
        &self,
        run: &Run,
        records: &BTreeMap<u32, Traced>,
    ) -> Result<BTreeMap<u32, Fixing>> {
        let mut fixes = BTreeMap::new();
        if !matches!(run.origin, Origin::Replay(_)) {
            return Ok(fixes);
        }
        let folder = self.folder(&changes_folder(run));
        for name in folder.names("").await? {
            let part = folder.get(&name).await?;
            for change in serde_json::Deserializer::from_slice(&part).into_iter::<Change>() {
                let change = change.map_err(damaged_work_file)?;
                if records.contains_key(&change.ordinal) {
                    let (before, after) = (change.before.to_owned(), change.after.to_owned());
                    fixes.insert(change.ordinal, Fixing { before, after });
                }
            }
        }
        Ok(fixes)
    }
}
