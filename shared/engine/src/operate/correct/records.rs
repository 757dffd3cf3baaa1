//! Records in one form, whether they come from a log, from evidence or from a restated file.

use std::ops::Range;

use futures::StreamExt;
use jiff::Timestamp;
use meterpost_core::{Decimal, Exact, Rounding, Sum, Take};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use super::memo::hash_of;
use super::reader::RecordReader;
use super::refuse;
use super::scope::{Scope, check_run};
use crate::aggregates::EvidenceReader;
use crate::logs::Log;
use crate::logs::read::{Part, fetch};
use crate::operate::accruals::moved_to;
use crate::stored::aggregate::{AggregateId, Group};
use crate::stored::correction::{MemoLine, OffsetName, Subject};
use crate::stored::row::staged_time;
use crate::stored::run::Run;
use crate::vendor::Encode;
use crate::{Engine, Error, Markers, Outcome, Result, RunId};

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
    /// Of an offset: that of the usage which it corrects.
    pub start_ms: i64,
    /// Equal for records that bill the same, whatever their keys and markers.
    #[serde(with = "postcard::fixint::le")]
    pub content: u128,
    /// Of its key and charge, as logs name them.
    #[serde(with = "postcard::fixint::le")]
    pub name: u128,
    pub form: Form,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Form {
    Single(Single),
    Accrued(Share),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Single {
    pub quantity: Decimal,
    pub marker: String,
    pub vendor_id: Option<String>,
    /// The vendor held it before this ledger sent it.
    pub was_held: bool,
    /// For a flush's difference, or an offset of one.
    pub aggregate: Option<AggregateId>,
    pub offset: Option<Offset>,
    /// A hash of its account, subscription, charge and unit.
    #[serde(with = "postcard::fixint::le")]
    pub charged: u64,
    /// One of all its fields but for its quantity, times and marker.
    #[serde(with = "postcard::fixint::le")]
    pub fields: u64,
    /// Those fields as JSON members, if the plan sends offsets.
    pub members: Vec<u8>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Offset {
    pub subject: Subject,
    /// Its start at the vendor.
    pub dated: Timestamp,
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
        staged_time(self.start_ms)
    }

    pub fn memo_line(&self, subject: Subject, billed: Sum, right: Sum, reason: &str) -> MemoLine {
        MemoLine {
            account: self.account.clone(),
            unit: self.unit.clone(),
            start: self.start(),
            billed,
            right,
            reason: reason.into(),
            subject,
        }
    }
}

pub fn name_of(key: &str, charge: Option<&str>) -> u128 {
    xxh3_128_with_seed(
        key.as_bytes(),
        xxh3_64(charge.unwrap_or_default().as_bytes()),
    )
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
    reader: &'a RecordReader,
    /// By charge: the last period, and a hash of the scaling.
    charges: Vec<(Range<Timestamp>, u128)>,
}

impl<'a> Accruer<'a> {
    pub fn new(run: &'a Run, reader: &'a RecordReader) -> Self {
        let charges = run.plan.charges.iter().map(|charge| {
            let scaling = serde_json::to_vec(&charge.scaling).expect("a scaling has text keys");
            (Range::default(), xxh3_128(&scaling))
        });
        Self {
            run,
            reader,
            charges: charges.collect(),
        }
    }

    /// It lacks its lane and its unit.
    pub fn group(&mut self, charge: usize, members: &str, start: Timestamp) -> Result<Group> {
        let (period, _) = &mut self.charges[charge];
        let charge = &self.run.plan.charges[charge];
        let settings = (charge.aggregate.as_ref())
            .ok_or_else(|| Error::Unreadable("an accrued record has no aggregate".into()))?;
        if !period.contains(&start) {
            *period = settings.periods.around(start);
        }
        Ok(Group {
            charge: charge.name.clone(),
            take: settings.take,
            period: period.clone(),
            members: members.into(),
            lane: 0,
            unit: String::new(),
        })
    }

    pub fn record(&mut self, accrued: &AccruedRecord<'_>) -> Result<Record> {
        let plan = &self.run.plan;
        let charge = &plan.charges[accrued.charge];
        let group = self.group(accrued.charge, accrued.members, accrued.start)?;
        let raw = accrued.raw_quantity.unwrap_or(Decimal::ZERO);
        let share = Share {
            id: AggregateId::new(plan, &group),
            charge: accrued.charge,
            take: group.take,
            rounding: charge.scaling.rounding(),
            quantity: charge.scaling.scale(raw.into()),
            end_ms: accrued.end_ms,
            counted: xxh3_128(accrued.counted).max(1),
        };
        let start_ms = accrued.start.as_millisecond();
        let (_, scaling) = self.charges[accrued.charge];
        let content = (
            share.id,
            start_ms,
            share.end_ms,
            raw,
            share.counted,
            scaling,
        );
        let (account, unit) = self.reader.names_in(accrued.members)?;
        Ok(Record {
            place: Place::new(self.run.id, accrued.ordinal),
            account,
            unit,
            start_ms,
            content: hash_of(&content),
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
        each: &mut (impl FnMut(Record) -> Result<()> + Send),
    ) -> Result<()> {
        let mut live = |record: Record| match scope.is_live(record.place) {
            true => each(record),
            false => Ok(()),
        };
        self.all_records(scope, run, &mut live).await
    }

    /// Those too that a correction has taken.
    pub(super) async fn all_records(
        &self,
        scope: &Scope,
        run: &Run,
        each: &mut (impl FnMut(Record) -> Result<()> + Send),
    ) -> Result<()> {
        check_run(run, scope.dialect())?;
        let encoder = self.encoder(&run.plan)?;
        let records = &run.tally.records;
        let mut delivered = roaring::RoaringBitmap::new();
        for (log, count) in [
            (Log::Success, records.delivered),
            (Log::Skipped, records.duplicate),
        ] {
            if count == 0 {
                continue;
            }
            // Reading ahead would take much of a plan's memory, and a part takes long to parse.
            for name in self.log_parts(&[run], log).await? {
                let part = fetch(vec![name]).next().await.expect("it has one")?;
                read_part(&part, &*encoder, &scope.reader, &mut |record| {
                    // A copy of a log file must not count twice.
                    match log == Log::Skipped || delivered.insert(record.place.ordinal) {
                        true => each(record),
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
        let mut accruer = Accruer::new(run, &scope.reader);
        let mut evidence = EvidenceReader::new(self, run);
        while let Some(batch) = evidence.next_batch().await? {
            for accrued in batch.records() {
                let accrued = accrued?;
                let mut record = accruer.record(&AccruedRecord {
                    ordinal: accrued.ordinal,
                    key: accrued.key,
                    charge: accrued.charge,
                    members: accrued.members,
                    start: accrued.start,
                    end_ms: accrued.end.map(Timestamp::as_millisecond),
                    raw_quantity: accrued.raw_quantity,
                    counted: accrued.counted.unwrap_or_default(),
                })?;
                if let Form::Accrued(share) = &mut record.form {
                    share.id = moved_to(&scope.moves, share.id, run);
                    if let Some(names) = scope.moved_to.get(&share.id) {
                        (record.account, record.unit) = names.clone();
                    }
                }
                each(record)?;
            }
        }
        Ok(())
    }
}

fn read_part(
    part: &Part<'_>,
    encoder: &dyn Encode,
    reader: &RecordReader,
    each: &mut impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let run = part.run;
    let markers = Markers::new(&run.plan.first_name);
    // Only a record that stood in a request has an item.
    for line in part.lines_with(&[r#""item":"#.into()]) {
        let line = line?;
        let items = line.items(encoder)?;
        for logged in &line.records {
            let Some(item) = logged.item else { continue };
            let json = items.get(item).ok_or_else(|| part.mismatch())?;
            let place = Place::new(run.id, logged.ordinal);
            let mut record = reader.single(place, json.get(), logged.marker())?;
            let dated = record.start();
            let Form::Single(single) = &mut record.form else {
                unreachable!("it was read as one")
            };
            single.marker = logged.marker().into();
            single.vendor_id.clone_from(&logged.vendor_id);
            single.was_held = logged.outcome != Outcome::Delivered;
            if run.plan.is_flush {
                single.aggregate = markers.read(logged.marker()).map(AggregateId::of_key);
            }
            if run.offsets.is_some() {
                let OffsetName { start, subject, .. } = OffsetName::read(&logged.key)?;
                single.offset = Some(Offset { subject, dated });
                if let Subject::Aggregate(id) = subject {
                    single.aggregate = Some(id);
                }
                record.start_ms = start.as_millisecond();
            }
            record.name = name_of(&logged.key, logged.charge.as_deref());
            each(record)?;
        }
    }
    Ok(())
}
