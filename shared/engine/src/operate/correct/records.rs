//! Records in one form, whether they come from a log, from evidence or from a restated file.

use std::collections::BTreeSet;
use std::ops::Range;

use futures::TryStreamExt;
use jiff::Timestamp;
use meterpost_core::{Decimal, Exact, Rounding, Take};
use meterpost_formats::members_of;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use super::refuse;
use super::scope::{Scope, check_run};
use crate::aggregates::EvidenceReader;
use crate::logs::Log;
use crate::logs::read::Part;
use crate::stored::aggregate::{AggregateId, Group};
use crate::stored::run::{Plan, Run};
use crate::vendor::{Encode, Item, Usage};
use crate::{Engine, Error, Key, Markers, Outcome, Result, RunId};

/// It has the form of a marker, and no record carries it.
pub const NO_MARKER: &str = "mp00000000-00000000000000000000000000000000";

/// A record's run and ordinal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    run: u64,
    pub ordinal: u32,
}

impl Place {
    pub fn new(run: RunId, ordinal: u32) -> Self {
        Self {
            run: run.0,
            ordinal,
        }
    }

    pub fn run(self) -> RunId {
        RunId(self.run)
    }

    pub fn rank(self) -> u128 {
        u128::from(self.run) << 32 | u128::from(self.ordinal)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub place: Place,
    pub account: String,
    pub unit: String,
    start_ms: i64,
    /// Equal for records that bill the same, whatever their keys and markers.
    pub content: u128,
    /// Of its key and charge, as logs name them.
    pub name: u128,
    pub form: Form,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Form {
    Single(Single),
    Accrued(Share),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Single {
    pub quantity: Decimal,
    pub marker: String,
    pub vendor_id: Option<String>,
    /// The vendor held it before this ledger sent it.
    pub was_held: bool,
    /// For a flush's difference.
    pub aggregate: Option<AggregateId>,
}

/// What a record gives to its aggregate.
#[derive(Clone, Serialize, Deserialize)]
pub struct Share {
    pub id: AggregateId,
    pub charge: usize,
    pub take: Take,
    pub rounding: Rounding,
    pub quantity: Exact,
    pub end_ms: Option<i64>,
    /// As a table of aggregates names the value.
    pub counted: u128,
}

impl Record {
    pub fn start(&self) -> Timestamp {
        Timestamp::from_millisecond(self.start_ms).expect("it was a timestamp")
    }

    /// `json` is the record as the vendor gets it, with the marker of `usage`.
    pub fn single(
        place: Place,
        name: u128,
        usage: Usage,
        json: &str,
        single: Single,
    ) -> Result<Self> {
        let members = members_of(json)
            .map_err(|cause| Error::Unreadable(format!("a record cannot be read: {cause}")))?;
        let marker = format!("\"{}\"", single.marker);
        let unmarked = members.iter().filter(|(_, value)| *value != marker);
        let hashes = unmarked
            .map(|(name, value)| xxh3_128_with_seed(value.as_bytes(), xxh3_64(name.as_bytes())));
        Ok(Self {
            place,
            start_ms: usage.start.as_millisecond(),
            content: hashes.fold(0, u128::wrapping_add),
            name,
            account: usage.account.or(usage.account_id).unwrap_or_default(),
            unit: usage.unit,
            form: Form::Single(single),
        })
    }
}

pub fn name_of(key: &str, charge: Option<&str>) -> u128 {
    xxh3_128_with_seed(
        key.as_bytes(),
        xxh3_64(charge.unwrap_or_default().as_bytes()),
    )
}

pub fn usage_of(encoder: &dyn Encode, item: Item<'_>) -> Result<Usage> {
    let request = encoder.request(&[item], "marker");
    let usage = encoder
        .read_request(&String::from_utf8_lossy(&request))
        .map_err(Error::Unreadable)?;
    (usage.into_iter().next()).ok_or_else(|| Error::Unreadable("a record cannot be read".into()))
}

/// A row that accrues, from evidence or from a staged file.
pub struct AccruedRecord<'a> {
    pub ordinal: u32,
    pub key: &'a str,
    pub charge: usize,
    pub members: &'a str,
    pub start: Timestamp,
    pub end_ms: Option<i64>,
    pub raw_quantity: Option<Decimal>,
    pub counted: &'a [u8],
}

/// Makes records of one run's accrued rows.
pub struct Accruer<'a> {
    run: &'a Run,
    encoder: &'a dyn Encode,
    /// By charge: the last period, and a hash of the scaling.
    charges: Vec<(Range<Timestamp>, u128)>,
}

impl<'a> Accruer<'a> {
    pub fn new(run: &'a Run, encoder: &'a dyn Encode) -> Self {
        let charges = run.plan.charges.iter().map(|charge| {
            let scaling = serde_json::to_vec(&charge.scaling).expect("a scaling has text keys");
            (Range::default(), xxh3_128(&scaling))
        });
        Self {
            run,
            encoder,
            charges: charges.collect(),
        }
    }

    pub fn record(&mut self, accrued: &AccruedRecord<'_>) -> Result<Record> {
        let plan: &Plan = &self.run.plan;
        let charge = &plan.charges[accrued.charge];
        let settings = (charge.aggregate.as_ref())
            .ok_or_else(|| Error::Unreadable("an accrued record has no aggregate".into()))?;
        let (period, scaling) = &mut self.charges[accrued.charge];
        if !period.contains(&accrued.start) {
            *period = settings.periods.around(accrued.start);
        }
        let group = Group {
            charge: charge.name.clone(),
            take: settings.take,
            period: period.clone(),
            members: accrued.members.into(),
            lane: 0,
            unit: String::new(),
        };
        let raw = accrued.raw_quantity.unwrap_or(Decimal::ZERO);
        let share = Share {
            id: AggregateId::new(plan, &group),
            charge: accrued.charge,
            take: settings.take,
            rounding: charge.scaling.rounding(),
            quantity: charge.scaling.scale(raw.into()),
            end_ms: accrued.end_ms,
            counted: xxh3_128(accrued.counted).max(1),
        };
        let start_ms = accrued.start.as_millisecond();
        let mut content = Vec::new();
        crate::stored::append(
            &(
                share.id,
                start_ms,
                share.end_ms,
                raw.parts(),
                share.counted,
                *scaling,
            ),
            &mut content,
        );
        let item = Item {
            members: accrued.members.as_bytes(),
            quantity: Decimal::ZERO,
            start: accrued.start,
            end: None,
            marker: NO_MARKER,
            update: false,
        };
        let usage = usage_of(self.encoder, item)?;
        Ok(Record {
            place: Place::new(self.run.id, accrued.ordinal),
            account: usage.account.or(usage.account_id).unwrap_or_default(),
            unit: usage.unit,
            start_ms,
            content: xxh3_128(&content),
            name: name_of(accrued.key, charge.name.as_deref()),
            form: Form::Accrued(share),
        })
    }
}

impl Engine {
    /// Each record that a run has billed or accrued, unless a correction has taken it.
    pub(super) async fn live_records(
        &self,
        scope: &Scope,
        run: &Run,
        dialect: &str,
        each: &mut (impl FnMut(Record) -> Result<()> + Send),
    ) -> Result<()> {
        check_run(run, dialect)?;
        let encoder = self.encoder(&run.plan)?;
        let records = &run.tally.records;
        let mut live = |record: Record| match scope.is_live(run.id, record.place.ordinal) {
            true => each(record),
            false => Ok(()),
        };
        let mut delivered = roaring::RoaringBitmap::new();
        for (log, count) in [
            (Log::Success, records.delivered),
            (Log::Skipped, records.duplicate),
        ] {
            if count == 0 {
                continue;
            }
            let mut parts = self.read_log(&[run], log).await?;
            while let Some(part) = parts.try_next().await? {
                read_part(&part, &*encoder, &mut |record| {
                    // A copy of a log file must not count twice.
                    match log == Log::Skipped || delivered.insert(record.place.ordinal) {
                        true => live(record),
                        false => Ok(()),
                    }
                })?;
            }
        }
        if delivered.len() < records.delivered {
            return refuse(format_args!(
                "run {} delivered {} record(s), and its Success log holds {}; restore that log",
                run.id,
                records.delivered,
                delivered.len()
            ));
        }
        let mut accruer = Accruer::new(run, &*encoder);
        let mut evidence = EvidenceReader::new(self, run);
        while let Some(batch) = evidence.next_batch().await? {
            for accrued in batch.records() {
                let accrued = accrued?;
                live(accruer.record(&AccruedRecord {
                    ordinal: accrued.ordinal,
                    key: accrued.key,
                    charge: accrued.charge,
                    members: accrued.members,
                    start: accrued.start,
                    end_ms: accrued.end.map(Timestamp::as_millisecond),
                    raw_quantity: accrued.raw_quantity,
                    counted: accrued.counted.unwrap_or_default(),
                })?)?;
            }
        }
        Ok(())
    }

    /// Those of these runs that counted a record with one of these names as a duplicate.
    pub(super) async fn runs_that_repeat(
        &self,
        runs: &[&Run],
        names: crate::spool::SortedSpool<()>,
    ) -> Result<BTreeSet<RunId>> {
        let mut repeats = crate::spool::SortedSpool::default();
        let mut parts = self.read_log(runs, Log::Skipped).await?;
        while let Some(part) = parts.try_next().await? {
            for line in part.lines() {
                for logged in line?
                    .records
                    .iter()
                    .filter(|logged| logged.outcome == Outcome::Duplicate)
                {
                    repeats.push(
                        name_of(&logged.key, logged.charge.as_deref()),
                        &part.run.id.0,
                    )?;
                }
            }
        }
        let (mut names, mut repeats) = (names.sorted()?, repeats.sorted()?);
        let mut found = BTreeSet::new();
        while let Some(name) = repeats.next_key() {
            let runs = repeats.next_group()?.into_iter().flatten().map(RunId);
            if names.skip_to(name)?.is_some() {
                found.extend(runs);
            }
        }
        Ok(found)
    }
}

fn read_part(
    part: &Part<'_>,
    encoder: &dyn Encode,
    each: &mut impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let run = part.run;
    let markers = Markers::new(&run.plan.first_name);
    // Only a record that stood in a request has an item.
    for line in part.lines_with(&[r#""item":"#.into()]) {
        let line = line?;
        let (usage, items) = (line.usage(encoder)?, line.items(encoder)?);
        for logged in &line.records {
            let Some(item) = logged.item else { continue };
            let (usage, json) = usage
                .get(item)
                .zip(items.get(item))
                .ok_or_else(|| part.mismatch())?;
            let difference: Option<Key> =
                markers.read(logged.marker()).filter(|_| run.plan.is_flush);
            let single = Single {
                quantity: usage.quantity,
                marker: logged.marker().into(),
                vendor_id: logged.vendor_id.clone(),
                was_held: logged.outcome != Outcome::Delivered,
                aggregate: difference.map(AggregateId::of_key),
            };
            let name = name_of(&logged.key, logged.charge.as_deref());
            each(Record::single(
                Place::new(run.id, logged.ordinal),
                name,
                usage.clone(),
                json.get(),
                single,
            )?)?;
        }
    }
    Ok(())
}
