//! A window's rows as entries: the records, sums or queries that go to the vendor. The same rows
//! and verdicts always give the same entries, so a journal names them by number.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use meterpost_core::{Decimal, Sum};
use xxhash_rust::xxh3::xxh3_128;

use crate::receipt::{Amount, Tally};
use crate::run::StagedRun;
use crate::stored::damaged_work_file;
use crate::stored::journal::Batch;
use crate::stored::row::{StagedRow, WireForm, split_segment, staged_time};
use crate::vendor::Item;
use crate::{Key, Markers, Outcome, Result};

/// For reserving room.
const USUAL_ROW_BYTES: usize = 256;

pub struct Window<'a> {
    pub staged: &'a StagedRun,
    pub number: u32,
    /// A window of several segments reads them again when it needs their rows.
    only_segment: Option<Bytes>,
    /// Where the rows stand in that segment. Finding them again would wait for memory at each.
    row_spans: Vec<Range<u32>>,
    /// The entries' members, where it has several segments.
    copied_members: Vec<u8>,
    pub entries: Vec<WindowEntry>,
    /// Sums that the vendor cannot hold, with the reason.
    pub unsendable: BTreeMap<u32, String>,
    /// Totals of the rows that are in no entry, by outcome and unit.
    pub withheld: BTreeMap<(Outcome, Option<u16>), Amount>,
    /// Some rows repeat others of the run, and wait for their outcome.
    pub has_copies: bool,
    markers: String,
}

pub struct WindowEntry {
    /// Among the window's rows. Withheld rows may stand in between.
    pub rows: Range<u32>,
    /// Of its first row.
    pub ordinal: u32,
    pub amount: Amount,
    pub quantity: Decimal,
    pub lane: u64,
    pub update: bool,
    members: Range<u32>,
    start_ms: i64,
    end_ms: Option<i64>,
    marker: Range<u32>,
}

/// What is gathered of the last entry while more rows may join it.
struct Gathering {
    group: u64,
    raw: Sum,
    first_key: Key,
    /// The same for any order of the rows.
    keys: u128,
}

impl<'a> Window<'a> {
    pub async fn read(staged: &'a StagedRun, number: u32) -> Result<Self> {
        let mut window = Self {
            staged,
            number,
            only_segment: None,
            row_spans: Vec::new(),
            copied_members: Vec::new(),
            entries: Vec::new(),
            unsendable: BTreeMap::new(),
            withheld: BTreeMap::new(),
            has_copies: false,
            markers: String::new(),
        };
        let (mut index, mut gathering) = (0, None);
        for segment in 0..window.segments() {
            let segment = window.segment(segment).await?;
            let is_only = window.segments() == 1;
            window.only_segment = is_only.then(|| segment.clone());
            if !staged.run.plan.sums && !staged.run.kind.is_query() {
                let rows = segment.len() / USUAL_ROW_BYTES;
                window.entries.reserve(rows);
                window.markers.reserve(rows * Markers::LENGTH);
            }
            for row in split_segment(&segment)? {
                let row = row?;
                if is_only {
                    window.row_spans.push(span_in(&segment, row));
                }
                window.add(&segment, &StagedRow::read(row)?, index, &mut gathering);
                index += 1;
            }
        }
        window.seal(gathering);
        Ok(window)
    }

    pub fn segments(&self) -> usize {
        self.staged.manifest.windows[self.number as usize]
            .segments
            .len()
    }

    pub async fn segment(&self, index: usize) -> Result<Bytes> {
        match &self.only_segment {
            Some(segment) => Ok(segment.clone()),
            None => {
                let plan = &self.staged.manifest.windows[self.number as usize];
                self.staged.segment_to_settle(&plan.segments[index]).await
            }
        }
    }

    /// Of one of its segments, still encoded.
    pub fn rows<'s>(&self, segment: &'s [u8]) -> Result<Vec<&'s [u8]>> {
        match self.only_segment {
            Some(_) => Ok(self
                .row_spans
                .iter()
                .map(|span| part_of(segment, span))
                .collect()),
            None => split_segment(segment)?.collect(),
        }
    }

    fn add(
        &mut self,
        segment: &[u8],
        row: &StagedRow<'_>,
        index: u32,
        gathering: &mut Option<Gathering>,
    ) {
        let staged = self.staged;
        if !staged.is_due(row.ordinal) {
            self.has_copies = !staged.run.settles_copies;
            return;
        }
        let amount = row.amount(&staged.run.plan);
        let wire = match staged.treatment(row) {
            Ok(wire) => wire,
            Err((outcome, _)) => {
                let total = self
                    .withheld
                    .entry((outcome, amount.unit))
                    .or_insert(Amount {
                        records: 0,
                        read: Sum::ZERO,
                        ..amount
                    });
                return total.add(&amount);
            }
        };
        let key = staged.key(row);
        let moved_ms = staged.verdicts.findings.moved_start_ms(row.ordinal);
        let merges = staged.run.plan.sums || staged.run.kind.is_query();
        if let (Some(gathered), Some(entry)) = (gathering.as_mut(), self.entries.last())
            && (gathered.group, entry.lane, self.members(entry))
                == (wire.group, wire.lane, wire.members)
        {
            gathered.raw += row.raw_quantity.unwrap_or(Decimal::ZERO);
            gathered.keys = gathered.keys.wrapping_add(xxh3_128(&key.0));
            let entry = self.entries.last_mut().expect("just seen");
            return entry.join(wire, &amount, index);
        }
        self.seal(gathering.take());
        let marker_start = self.markers.len() as u32;
        if merges {
            let raw = row.raw_quantity.unwrap_or(Decimal::ZERO).into();
            *gathering = Some(Gathering {
                group: wire.group,
                raw,
                first_key: key,
                keys: xxh3_128(&key.0),
            });
        } else if wire.marker.is_empty() {
            staged.markers.write(key, &mut self.markers);
            if staged.verdicts.renewed.contains(row.ordinal) {
                Markers::renew(staged.verdicts.generation, &mut self.markers);
            }
        } else {
            self.markers.push_str(wire.marker);
        }
        let members = match self.only_segment {
            Some(_) => span_in(segment, wire.members),
            None => {
                let start = self.copied_members.len();
                self.copied_members.extend_from_slice(wire.members);
                start as u32..self.copied_members.len() as u32
            }
        };
        self.entries.push(WindowEntry {
            rows: index..index + 1,
            ordinal: row.ordinal,
            amount,
            quantity: wire.quantity.unwrap_or(Decimal::ZERO),
            lane: wire.lane,
            update: staged.verdicts.update.contains(row.ordinal),
            members,
            start_ms: moved_ms.unwrap_or(wire.start_ms),
            end_ms: wire
                .end_ms
                .map(|end_ms| end_ms.max(moved_ms.unwrap_or(end_ms))),
            marker: marker_start..self.markers.len() as u32,
        });
    }

    /// Gives a finished sum its quantity and its marker.
    fn seal(&mut self, gathering: Option<Gathering>) {
        let plan = &self.staged.run.plan;
        let number = self.entries.len().saturating_sub(1) as u32;
        let (Some(gathered), Some(entry), true) = (gathering, self.entries.last_mut(), plan.sums)
        else {
            return;
        };
        let key = if entry.amount.records == 1 {
            gathered.first_key
        } else {
            Key::of("sum", &[&gathered.keys.to_le_bytes()])
        };
        self.staged.markers.write(key, &mut self.markers);
        entry.marker.end = self.markers.len() as u32;
        let raw = gathered
            .raw
            .to_decimal()
            .ok_or_else(|| format!("{} has too many digits", gathered.raw));
        match raw.and_then(|raw| plan.scaling_of(0).send(raw)) {
            Ok(quantity) => entry.quantity = quantity,
            Err(reason) => drop(self.unsendable.insert(
                number,
                format!("the sum of {} records: {reason}", entry.amount.records),
            )),
        }
    }

    #[inline(always)]
    fn members(&self, entry: &WindowEntry) -> &[u8] {
        part_of(
            self.only_segment.as_deref().unwrap_or(&self.copied_members),
            &entry.members,
        )
    }

    /// Empty for a query.
    pub fn marker(&self, entry: u32) -> &str {
        let Range { start, end } = self.entries[entry as usize].marker;
        &self.markers[start as usize..end as usize]
    }

    #[inline(always)]
    pub fn item(&self, entry: u32) -> Item<'_> {
        let (marker, entry) = (self.marker(entry), &self.entries[entry as usize]);
        Item {
            members: self.members(entry),
            quantity: entry.quantity,
            start: staged_time(entry.start_ms),
            end: entry.end_ms.map(staged_time),
            marker,
            update: entry.update,
        }
    }

    pub fn items(&self, entries: &[u32]) -> Vec<Item<'_>> {
        entries.iter().map(|entry| self.item(*entry)).collect()
    }

    pub fn lane(&self, batch: &Batch) -> u64 {
        self.entries[batch.entries[0] as usize].lane
    }

    pub fn request(&self, items: &[Item<'_>], marker_field: &str) -> Bytes {
        self.staged.encoder.request(items, marker_field)
    }

    pub fn first_batches(&self) -> Vec<Batch> {
        let sendable: Vec<u32> = (0..self.entries.len() as u32)
            .filter(|entry| !self.unsendable.contains_key(entry))
            .collect();
        let lanes = sendable.chunk_by(|one, next| {
            self.entries[*one as usize].lane == self.entries[*next as usize].lane
        });
        let batches = lanes.flat_map(|lane| lane.chunks(self.staged.rules.request_records_max));
        batches
            .map(|entries| Batch {
                entries: entries.to_vec(),
                ..Batch::default()
            })
            .collect()
    }

    /// Gives the rows that are in no entry their outcomes.
    pub fn count_withheld(&self, tally: &mut Tally) {
        for ((outcome, _), amount) in &self.withheld {
            tally.shift(amount, None, *outcome);
        }
    }

    /// Stored batches index the entries, so they must belong to this window.
    pub fn check(&self, batches: &[Batch]) -> Result<()> {
        let fits = |batch: &Batch| {
            !batch.entries.is_empty()
                && batch
                    .entries
                    .iter()
                    .all(|entry| (*entry as usize) < self.entries.len())
        };
        if batches.iter().all(fits) {
            Ok(())
        } else {
            Err(damaged_work_file("a journal does not match its window"))
        }
    }
}

#[inline(always)]
fn span_in(whole: &[u8], part: &[u8]) -> Range<u32> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start as u32..(start + part.len()) as u32
}

#[inline(always)]
fn part_of<'a>(whole: &'a [u8], span: &Range<u32>) -> &'a [u8] {
    &whole[span.start as usize..span.end as usize]
}

impl WindowEntry {
    /// Moves its records to an outcome, from another or from pending.
    pub fn count(&self, tally: &mut Tally, from: Option<Outcome>, to: Outcome) {
        tally.shift(&self.amount, from, to);
        if to == Outcome::Delivered {
            tally.round(&self.amount, self.quantity.into());
            tally.records.updated += u64::from(self.update);
        }
    }

    fn join(&mut self, wire: &WireForm<'_>, amount: &Amount, index: u32) {
        self.rows.end = index + 1;
        self.amount.add(amount);
        self.start_ms = self.start_ms.min(wire.start_ms);
        self.end_ms = self.end_ms.max(wire.end_ms);
    }
}
