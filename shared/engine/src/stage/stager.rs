//! Turns a source's rows into staged records, windows and claims.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use meterpost_core::{FieldWatch, KeyKind, Mapped, Mapper, Piece, Verdict};
use meterpost_formats::{JsonRecords, Layout, Record};
use xxhash_rust::xxh3::xxh3_64;

use super::accruals::SeriesPlace;
use super::claims::{Claimant, Claims, Standing};
use super::replayed::{Replayed, Successor};
use super::rows::RowWriter;
use super::{Message, StageError};
use crate::dropped::pack_without;
use crate::ordinals::Stretches;
use crate::receipt::Amount;
use crate::setup::Route;
use crate::stored::accruals::{Accrual, RowPlace, RowSource, Series};
use crate::stored::manifest::Manifest;
use crate::stored::part::{Part, PiecePlace};
use crate::stored::row::{Carried, StagedRow, Treatment, WireForm};
use crate::stored::run::{Plan, Run};
use crate::vendor::{Prepared, Shape};
use crate::{Engine, Key, Result};

/// The most records in one run.
pub const RECORDS_MAX: u32 = 100_000_000;
/// Leaves room for the records that replays add.
const ORDINALS_MAX: u32 = 1 << 29;

pub struct Stager<'a> {
    route: &'a Route,
    run: Run,
    manifest: Manifest,
    sendable: Stretches,
    shape: Shape,
    mapper: Mapper<'a>,
    field_watch: FieldWatch<'a>,
    claims: Claims,
    rows: RowWriter,
    last_layout: Option<Arc<Layout>>,
    members: BTreeMap<Option<String>, u32>,
    /// For the next record that a replay adds to those of the errors.
    added_ordinal: u32,
    prepared: Prepared,
    /// The current row, once a record needs it.
    packed: Vec<u8>,
}

/// What a row brings along besides its fields.
#[derive(Default)]
struct Provenance<'a> {
    /// Its place in the source, or the ordinal that it had in another run.
    number: u32,
    layout: u32,
    content: Option<Key>,
    replayed: Option<Replayed<'a>>,
    /// It has no file that could be refused, fixed and dropped again.
    stands_alone: bool,
}

/// What a row's records have in common.
struct SourceRow<'a> {
    record: &'a Record,
    number: u32,
    layout: u32,
    content: Option<Key>,
    key: Option<Key>,
    is_fixed: bool,
    /// Its source cannot come again, and a misspelt field may yet make an error of it.
    may_be_misfiltered: bool,
}

impl<'a> Stager<'a> {
    pub fn new(engine: &Engine, route: &'a Route, run: Run) -> Self {
        let shape = route.encoder.rules().shape;
        let mapping = route.mapping_for(&run.plan);
        Self {
            route,
            manifest: Manifest::default(),
            sendable: Stretches::default(),
            shape,
            mapper: mapping.mapper(engine.now()),
            field_watch: FieldWatch::new(mapping),
            claims: Claims::new(&run, shape),
            rows: RowWriter::new(engine, &run, shape),
            last_layout: None,
            members: BTreeMap::new(),
            added_ordinal: RECORDS_MAX,
            prepared: Prepared::default(),
            packed: Vec::new(),
            run,
        }
    }

    pub fn records(&self) -> u64 {
        self.run.tally.records.read
    }

    /// Records that a replay adds get ordinals that no source has, after `taken` others.
    pub fn add_ordinals_after(&mut self, taken: u64) {
        self.added_ordinal = (u64::from(RECORDS_MAX) + taken).min(ORDINALS_MAX.into()) as u32;
    }

    pub fn push_read(&mut self, record: &Record) -> Result<(), StageError> {
        if !self
            .last_layout
            .as_ref()
            .is_some_and(|last| Arc::ptr_eq(last, record.layout()))
        {
            let layout = match self.route.stream.input.drop[..] {
                [] => Layout::clone(record.layout()),
                _ => Layout {
                    member: record.layout().member.clone(),
                    ..Layout::default()
                },
            };
            self.manifest.layouts.push(layout);
            self.last_layout = Some(record.layout().clone());
        }
        let provenance = Provenance {
            number: self.run.tally.rows() as u32,
            layout: self.manifest.layouts.len() as u32 - 1,
            ..Provenance::default()
        };
        self.push(record, provenance)
    }

    pub fn push_message(
        &mut self,
        record: &Record,
        message: &Message<'_>,
    ) -> Result<(), StageError> {
        self.claims.written = message.sent;
        let provenance = Provenance {
            number: self.run.tally.rows() as u32,
            layout: self.json_layout(Some(message.id.into())),
            stands_alone: true,
            ..Provenance::default()
        };
        self.push(record, provenance)
    }

    /// The caller sees to it that no ordinal comes twice.
    pub fn push_carried(
        &mut self,
        parser: &mut JsonRecords,
        carried: &Carried<'_>,
        replayed: Option<Replayed<'_>>,
    ) -> Result<(), StageError> {
        let provenance = Provenance {
            number: carried.ordinal,
            layout: self.json_layout(carried.member.clone()),
            content: carried.content,
            replayed,
            stands_alone: true,
        };
        let record = parser.parse(carried.record, carried.line);
        self.push(record, provenance)
    }

    fn json_layout(&mut self, member: Option<String>) -> u32 {
        let layouts = &mut self.manifest.layouts;
        *self.members.entry(member).or_insert_with_key(|member| {
            layouts.push(Layout::default());
            layouts
                .last_mut()
                .expect("just pushed")
                .member
                .clone_from(member);
            layouts.len() as u32 - 1
        })
    }

    fn push(&mut self, record: &Record, provenance: Provenance<'_>) -> Result<(), StageError> {
        self.field_watch.note(record);
        self.mapper.begin(record);
        self.packed.clear();
        self.rows.accruing.begin_row();
        let row = self.source_row(record, &provenance);
        let content = || {
            row.content
                .or(provenance.content)
                .unwrap_or_else(|| Key(record.content_hash()))
        };
        self.claims.note_row(provenance.number, content);
        let has_parts = self.run.plan.has_parts();
        if has_parts {
            *self.run.tally.rows.get_or_insert(0) += 1;
        }
        let succession =
            (provenance.replayed).map(|replayed| replayed.select(&self.run.plan, &mut self.mapper));
        while let Some(verdict) = self.mapper.next(record) {
            let successor =
                (succession.as_ref()).map(|succession| succession.of(self.mapper.mapped()));
            let ordinal = match &successor {
                Some(Successor { is_heir: false, .. }) => {
                    self.added_ordinal += 1;
                    self.added_ordinal - 1
                }
                None if has_parts => self.records() as u32,
                _ => provenance.number,
            };
            if self.records() >= RECORDS_MAX.into() || ordinal >= ORDINALS_MAX {
                return Err(StageError::Refused(format!(
                    "it has more than {RECORDS_MAX} records; split it"
                )));
            }
            let verdict = match verdict {
                Verdict::Refused(reason) if !provenance.stands_alone => {
                    let place = row.place(&self.manifest);
                    return Err(StageError::Refused(format!("{place}: {reason}")));
                }
                Verdict::Mapped if self.mapper.mapped().period().is_some() => match self.series() {
                    Ok(series) => {
                        self.push_accrual(&row, ordinal, series, successor.as_ref())?;
                        continue;
                    }
                    Err(reason) => Verdict::Rejected(reason),
                },
                Verdict::Mapped => self
                    .prepare()
                    .map_or_else(Verdict::Rejected, |()| Verdict::Mapped),
                verdict => verdict,
            };
            self.push_record(&row, ordinal, &verdict, successor.as_ref())?;
        }
        Ok(())
    }

    #[inline]
    fn source_row<'row>(
        &self,
        record: &'row Record,
        provenance: &Provenance<'_>,
    ) -> SourceRow<'row> {
        let plan = &self.run.plan;
        let own_content = || Key(record.content_hash());
        let is_keyed_by_content = plan.key == KeyKind::Content;
        let content =
            (is_keyed_by_content || plan.then.is_some() || plan.responses_stream.is_some())
                .then(|| provenance.content.unwrap_or_else(own_content));
        // A fixed record has other content than the one whose place it takes.
        let keyed_content = match provenance.replayed.and_then(|replayed| replayed.identity) {
            Some(_) => is_keyed_by_content.then(own_content),
            None => content,
        };
        let number = (provenance.replayed).map_or(provenance.number, |replayed| replayed.row);
        let values = self.mapper.mapped().key();
        SourceRow {
            record,
            number,
            layout: provenance.layout,
            content,
            key: self.claims.row_key(plan, number, values, keyed_content),
            is_fixed: (provenance.replayed).is_some_and(|replayed| replayed.is_fixed),
            may_be_misfiltered: provenance.stands_alone && !self.field_watch.has_seen_all(),
        }
    }

    #[inline]
    fn prepare(&mut self) -> Result<(), String> {
        self.prepared.members.clear();
        self.prepared.lane.clear();
        self.prepared.marker.clear();
        (self.route.encoder).prepare(self.mapper.mapped(), &mut self.prepared)
    }

    /// Of the mapper's current record, or why the vendor cannot take that.
    #[inline(always)]
    fn series(&mut self) -> Result<SeriesPlace, String> {
        let hash = self.mapper.mapped().series_hash();
        match self.rows.accruing.find(hash) {
            Some(series) => Ok(series),
            None => self.learn_series(hash),
        }
    }

    #[inline(never)]
    fn learn_series(&mut self, hash: u128) -> Result<SeriesPlace, String> {
        self.prepare()?;
        let mapped = self.mapper.mapped();
        let series = Series {
            charge: mapped.charge() as u16,
            unit: (self.rows).unit_number(&mut self.run, mapped.unit().unwrap_or_default()),
            lane: self.shape.lane(&self.prepared.lane),
            members: &self.prepared.members,
        };
        Ok((self.rows.accruing).learn(hash, series, |out| mapped.write_identity(out)))
    }

    #[inline(always)]
    fn pack(&mut self, record: &Record) {
        if self.packed.is_empty() {
            match &self.route.stream.input.drop[..] {
                [] => record.pack(&mut self.packed),
                dropped => pack_without(record, dropped, &mut self.packed),
            }
        }
    }

    /// Stages the mapper's current record, which is one of an aggregate.
    #[inline(always)]
    fn push_accrual(
        &mut self,
        source: &SourceRow<'_>,
        ordinal: u32,
        place: SeriesPlace,
        successor: Option<&Successor>,
    ) -> Result<(), StageError> {
        self.pack(source.record);
        let mapped = self.mapper.mapped();
        let (series, identity) = self.rows.accruing.series(place);
        let standing = Standing::Sendable {
            members: series.members,
            marker: "",
        };
        let claimant = Claimant {
            billed_to: Some(identity),
            ..source.claimant(&self.run.plan, ordinal, mapped, standing, successor)
        };
        let key = self.claims.claim(&self.run.plan, &claimant)?;
        self.run.tally.read(&Amount {
            records: 1,
            unit: Some(series.unit),
            read: claimant.quantity.unwrap_or_default().into(),
        });
        let start = mapped.start().unwrap_or(Timestamp::UNIX_EPOCH);
        widen_span(&mut self.run, start, mapped.piece());
        self.sendable.insert(ordinal);
        let row_place = RowPlace {
            line: source.record.line(),
            layout: source.layout,
            key_values: mapped.key().unwrap_or_default(),
        };
        let row_source = RowSource {
            number: source.number,
            content: source.content,
            source: &self.packed,
        };
        let accrual = Accrual {
            ordinal,
            series: 0,
            key: key.filter(|_| mapped.key().is_none() || claimant.identity.is_some()),
            raw_quantity: mapped.raw_quantity(),
            start_ms: start.as_millisecond(),
            end_ms: mapped.end().map(Timestamp::as_millisecond),
            counted: mapped.of().filter(|value| !value.is_empty()),
            piece: piece_of(mapped, successor),
        };
        (self.rows.accruing).push(place, (row_place, row_source), accrual);
        Ok(())
    }

    /// Stages the mapper's current record, which does not accrue.
    #[inline(never)]
    fn push_record(
        &mut self,
        source: &SourceRow<'_>,
        ordinal: u32,
        verdict: &Verdict,
        successor: Option<&Successor>,
    ) -> Result<(), StageError> {
        let needs_source =
            *verdict != Verdict::Filtered || self.run.plan.responds() || source.may_be_misfiltered;
        if needs_source {
            self.pack(source.record);
        }
        let mapped = self.mapper.mapped();
        let start = mapped.start().unwrap_or(Timestamp::UNIX_EPOCH);
        let mut standing = Standing::Filtered;
        let treatment = match verdict {
            Verdict::Filtered => Treatment::Filtered,
            Verdict::Rejected(reason) | Verdict::Refused(reason) => {
                if self.manifest.first_rejection.is_none() {
                    let place = source.place(&self.manifest);
                    self.manifest.first_rejection = Some(format!("{place}: {reason}"));
                }
                self.manifest.rejected.insert(ordinal);
                standing = Standing::Rejected;
                Treatment::Rejected(reason)
            }
            Verdict::Mapped => {
                let Prepared {
                    members, marker, ..
                } = &self.prepared;
                widen_span(&mut self.run, start, mapped.piece());
                self.sendable.insert(ordinal);
                standing = Standing::Sendable { members, marker };
                Treatment::Send(WireForm {
                    members,
                    marker,
                    lane: self.shape.lane(&self.prepared.lane),
                    group: match self.shape {
                        Shape::Queries => xxh3_64(members),
                        _ => 0,
                    },
                    quantity: mapped.quantity(),
                    start_ms: start.as_millisecond(),
                    end_ms: mapped.end().map(Timestamp::as_millisecond),
                    counted: None,
                })
            }
        };
        let raw_quantity = mapped.raw_quantity();
        // A count has no quantity, and its aggregate still needs its unit.
        let has_unit = raw_quantity.is_some() || mapped.of().is_some();
        let unit = has_unit.then(|| {
            self.rows
                .unit_number(&mut self.run, mapped.unit().unwrap_or_default())
        });
        let plan = &self.run.plan;
        let claimant = source.claimant(plan, ordinal, mapped, standing, successor);
        let row = StagedRow {
            ordinal,
            line: source.record.line(),
            layout: source.layout,
            key: self.claims.claim(plan, &claimant)?,
            key_values: mapped.key().unwrap_or_default(),
            content: source.content,
            unit,
            raw_quantity,
            source: if needs_source { &self.packed } else { &[] },
            treatment,
            part: plan.has_parts().then(|| Part {
                row: source.number,
                charge: mapped.charge() as u16,
                piece: piece_of(mapped, successor),
            }),
        };
        Ok(self.rows.push(&mut self.run, &row)?)
    }

    #[inline]
    pub fn has_segments(&self) -> bool {
        self.rows.has_segments()
    }

    pub async fn store_segments(&mut self) -> Result<()> {
        self.rows.store_segments().await
    }

    /// Writes the rest of the work files. The run is then ready to commit.
    pub async fn finish(mut self) -> Result<Run> {
        self.run.work.source_fields = self.field_watch.finish();
        self.manifest.sendable = self.sendable.take();
        self.rows.finish(self.run, self.manifest, self.claims).await
    }
}

#[inline]
fn widen_span(run: &mut Run, start: Timestamp, piece: Option<Piece>) {
    let mut last = start;
    if let Some(piece) = piece {
        last = last.max(piece.to - SignedDuration::from_nanos(1));
        let earliest = run.earliest_session.get_or_insert(piece.session_start);
        *earliest = piece.session_start.min(*earliest);
    }
    run.widen_span(start, last);
}

#[inline(always)]
fn piece_of(mapped: &Mapped, successor: Option<&Successor>) -> Option<PiecePlace> {
    successor.map_or(mapped.piece().map(Into::into), |successor| successor.piece)
}

impl SourceRow<'_> {
    #[inline(always)]
    fn claimant<'a>(
        &self,
        plan: &Plan,
        ordinal: u32,
        mapped: &'a Mapped,
        standing: Standing<'a>,
        successor: Option<&Successor>,
    ) -> Claimant<'a> {
        let scaling = plan.scaling_of(mapped.charge());
        Claimant {
            ordinal,
            mapped,
            standing,
            quantity: mapped.raw_quantity().and_then(|raw| scaling.read(raw)),
            billed_to: None,
            row_key: self.key,
            is_fixed: self.is_fixed,
            identity: successor.and_then(|successor| successor.identity),
            replaces: successor.and_then(|successor| successor.replaces),
        }
    }
    fn place(&self, manifest: &Manifest) -> String {
        let line = self.record.line();
        match &manifest.layouts[self.layout as usize].member {
            Some(member) => format!("{member}, line {line}"),
            None => format!("line {line}"),
        }
    }
}
