//! Turns source records into rows, windows and claims.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use meterpost_core::{KeyKind, Mapper, Verdict};
use meterpost_formats::{JsonRecords, Layout, Record};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::claims::{Claimant, Claims};
use super::splitter::WindowSplitter;
use super::{SORT_MEMORY_BYTES, StageError};
use crate::keys::TableStore;
use crate::setup::Route;
use crate::sorter::Sorter;
use crate::stored::manifest::Manifest;
use crate::stored::row::{Carried, StagedRow, Treatment, WireForm};
use crate::stored::run::{Run, Span};
use crate::stored::to_work_file;
use crate::stored::work::INLINE_IN_DOCUMENT_BYTES;
use crate::vendor::{Prepared, Shape};
use crate::{Engine, Key, Quantities, Result};

/// The most records in one run.
pub const RECORDS_MAX: u32 = 100_000_000;
/// A receipt totals this many units by name, and any others together.
const UNITS_MAX: usize = 250;
const UNIT_BYTES_MAX: usize = 100;
const OTHER_UNITS: &str = "(other)";

pub struct Stager<'a> {
    route: &'a Route,
    work: TableStore,
    run: Run,
    manifest: Manifest,
    shape: Shape,
    mapper: Mapper<'a>,
    claims: Claims,
    /// Brings each lane, sum or query together. Without it rows keep their order.
    sorter: Option<Sorter>,
    to_send: WindowSplitter,
    set_aside: WindowSplitter,
    units: BTreeMap<String, u16>,
    last_layout: Option<Arc<Layout>>,
    members: BTreeMap<Option<String>, u32>,
    prepared: Prepared,
    packed: Vec<u8>,
    encoded: Vec<u8>,
}

/// What a record brings along besides its fields.
struct Provenance {
    ordinal: u32,
    layout: u32,
    content: Option<Key>,
    identity: Option<Key>,
    /// It has no file that could be refused, fixed and dropped again.
    stands_alone: bool,
}

impl<'a> Stager<'a> {
    pub fn new(engine: &Engine, route: &'a Route, run: Run) -> Self {
        let shape = route.encoder.rules().shape;
        let sorts = shape != Shape::Batches || run.plan.sums;
        Self {
            route,
            work: engine.table_store(&run.work.folder),
            manifest: Manifest::default(),
            shape,
            mapper: route.mapping.mapper(engine.now()),
            claims: Claims::new(&run, shape),
            sorter: sorts.then(|| Sorter::new(SORT_MEMORY_BYTES)),
            to_send: WindowSplitter::to_send(shape, run.plan.sums),
            set_aside: WindowSplitter::set_aside(),
            units: BTreeMap::new(),
            last_layout: None,
            members: BTreeMap::new(),
            prepared: Prepared::default(),
            packed: Vec::new(),
            encoded: Vec::new(),
            run,
        }
    }

    pub fn records(&self) -> u64 {
        self.run.tally.records.read
    }

    pub fn push_read(&mut self, record: &Record) -> Result<(), StageError> {
        if !self
            .last_layout
            .as_ref()
            .is_some_and(|last| Arc::ptr_eq(last, record.layout()))
        {
            self.manifest.layouts.push(Layout::clone(record.layout()));
            self.last_layout = Some(record.layout().clone());
        }
        let (ordinal, layout) = (
            self.records() as u32,
            self.manifest.layouts.len() as u32 - 1,
        );
        self.push(
            record,
            Provenance {
                ordinal,
                layout,
                content: None,
                identity: None,
                stands_alone: false,
            },
        )
    }

    pub fn push_message(&mut self, record: &Record, message_id: &str) -> Result<(), StageError> {
        let (ordinal, layout) = (
            self.records() as u32,
            self.json_layout(Some(message_id.into())),
        );
        self.push(
            record,
            Provenance {
                ordinal,
                layout,
                content: None,
                identity: None,
                stands_alone: true,
            },
        )
    }

    /// The caller sees to it that no ordinal comes twice.
    pub fn push_carried(
        &mut self,
        parser: &mut JsonRecords,
        carried: &Carried<'_>,
    ) -> Result<(), StageError> {
        let Carried {
            ordinal,
            line,
            content,
            identity,
            record,
            ..
        } = *carried;
        let layout = self.json_layout(carried.member.clone());
        self.push(
            parser.parse(record.get().as_bytes(), line),
            Provenance {
                ordinal,
                layout,
                content,
                identity,
                stands_alone: true,
            },
        )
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

    fn push(&mut self, record: &Record, provenance: Provenance) -> Result<(), StageError> {
        let Provenance {
            ordinal,
            layout,
            content,
            identity,
            stands_alone,
        } = provenance;
        if ordinal >= RECORDS_MAX {
            return Err(StageError::Refused(format!(
                "it has more than {RECORDS_MAX} records; split it"
            )));
        }
        let place = || {
            place(
                record.line(),
                self.manifest.layouts[layout as usize].member.as_deref(),
            )
        };
        let verdict = match self.mapper.apply(record) {
            Verdict::Refused(reason) if !stands_alone => {
                return Err(StageError::Refused(format!("{}: {reason}", place())));
            }
            Verdict::Mapped => {
                let Prepared {
                    members,
                    lane,
                    marker,
                } = &mut self.prepared;
                members.clear();
                lane.clear();
                marker.clear();
                self.route
                    .encoder
                    .prepare(self.mapper.mapped(), &mut self.prepared)
                    .map_or_else(Verdict::Rejected, |()| Verdict::Mapped)
            }
            verdict => verdict,
        };
        let (mapped, plan) = (self.mapper.mapped(), &self.run.plan);
        let start = mapped.start().unwrap_or(Timestamp::UNIX_EPOCH);
        let treatment = match &verdict {
            Verdict::Filtered => Treatment::Filtered,
            Verdict::Rejected(reason) | Verdict::Refused(reason) => {
                self.manifest
                    .first_rejection
                    .get_or_insert_with(|| format!("{}: {reason}", place()));
                self.manifest.rejected.insert(ordinal);
                Treatment::Rejected(reason)
            }
            Verdict::Mapped => {
                let Prepared {
                    members,
                    lane,
                    marker,
                } = &self.prepared;
                let group = match (&self.route.stream.aggregate, self.shape) {
                    (Some(aggregate), _) => {
                        xxh3_64_with_seed(members, aggregate.period(start) as u64)
                    }
                    (None, Shape::Queries) => xxh3_64(members),
                    _ => 0,
                };
                let span = self.run.span.get_or_insert(Span {
                    first: start,
                    last: start,
                });
                *span = Span {
                    first: span.first.min(start),
                    last: span.last.max(start),
                };
                self.manifest.sendable.insert(ordinal);
                Treatment::Send(WireForm {
                    members,
                    marker,
                    lane: if self.shape == Shape::Lanes {
                        xxh3_64(lane.as_bytes()).max(1)
                    } else {
                        0
                    },
                    group,
                    quantity: mapped.quantity(),
                    start_ms: start.as_millisecond(),
                    end_ms: mapped.end().map(Timestamp::as_millisecond),
                })
            }
        };
        self.packed.clear();
        if !matches!(treatment, Treatment::Filtered) || plan.responds() {
            record.pack(&mut self.packed);
        }
        let needs_content =
            plan.key == KeyKind::Content || plan.then.is_some() || plan.responses_stream.is_some();
        let raw_quantity = mapped.raw_quantity();
        let mut row = StagedRow {
            ordinal,
            line: record.line(),
            layout,
            key: None,
            key_values: mapped.key().unwrap_or_default(),
            content: needs_content.then(|| content.unwrap_or_else(|| Key(record.content_hash()))),
            unit: raw_quantity.map(|_| {
                unit_number(
                    &mut self.units,
                    &mut self.run.tally.units,
                    mapped.unit().unwrap_or_default(),
                )
            }),
            raw_quantity,
            source: &self.packed,
            treatment,
        };
        row.key = self.claims.claim(
            plan,
            &Claimant {
                row: &row,
                mapped,
                record,
                identity,
            },
        )?;
        self.run.tally.read(&row.amount(&plan.scaling));

        match (&row.treatment, &mut self.sorter) {
            (Treatment::Send(wire), Some(sorter)) => {
                self.encoded.clear();
                row.write(&mut self.encoded);
                sorter.push(
                    (
                        u128::from(wire.lane) << 64 | u128::from(wire.group),
                        ordinal,
                    ),
                    &self.encoded,
                )?;
            }
            (Treatment::Send(_), None) => row.write(self.to_send.make_room(0, 0)),
            _ => row.write(self.set_aside.make_room(0, 0)),
        }
        Ok(())
    }

    pub fn has_segments(&self) -> bool {
        self.to_send.has_segments() || self.set_aside.has_segments()
    }

    pub async fn store_segments(&mut self) -> Result<()> {
        self.to_send.store_segments(&self.work.folder).await?;
        self.set_aside.store_segments(&self.work.folder).await
    }

    /// Writes the rest of the work files. The run is then ready to commit.
    pub async fn finish(self) -> Result<Run> {
        let Self {
            work,
            mut run,
            mut manifest,
            claims,
            sorter,
            mut to_send,
            set_aside,
            ..
        } = self;
        (manifest.claims, manifest.occurrences) = claims.finish(&work).await?;
        if let Some(sorter) = sorter {
            let mut sorted = sorter.finish()?;
            while let Some(((key, _), row)) = sorted.next_record()? {
                to_send
                    .make_room((key >> 64) as u64, key as u64)
                    .extend_from_slice(row);
                if to_send.has_segments() {
                    to_send.store_segments(&work.folder).await?;
                }
            }
        }
        // Rejections come first, so that the log names them while the rest is still on its way.
        set_aside
            .finish(&work.folder, &mut manifest.windows)
            .await?;
        to_send.finish(&work.folder, &mut manifest.windows).await?;
        run.work
            .unopened
            .insert_range(0..manifest.windows.len() as u32);
        run.work.manifest = Some(
            work.folder
                .store(
                    "notes".into(),
                    to_work_file(&manifest),
                    INLINE_IN_DOCUMENT_BYTES,
                )
                .await?,
        );
        Ok(run)
    }
}

fn unit_number(
    numbers: &mut BTreeMap<String, u16>,
    units: &mut Vec<(String, Quantities)>,
    unit: &str,
) -> u16 {
    if let Some(&number) = numbers.get(unit) {
        return number;
    }
    let unit = if units.len() < UNITS_MAX && unit.len() <= UNIT_BYTES_MAX {
        unit
    } else {
        OTHER_UNITS
    };
    *numbers.entry(unit.into()).or_insert_with(|| {
        units.push((unit.into(), Quantities::default()));
        units.len() as u16 - 1
    })
}

fn place(line: u64, member: Option<&str>) -> String {
    match member {
        Some(member) => format!("{member}, line {line}"),
        None => format!("line {line}"),
    }
}
