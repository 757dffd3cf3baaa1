//! A segment of records that accrue. Most are only ever folded, so it holds what they share once,
//! and their source rows stand in a second file, which is read only for a log or a response.
//!
//! After the version byte and [`MARK`] come the records, each row's before them; then the series;
//! then where the source rows are.

use meterpost_core::Decimal;

use super::fixed::{Fixed, sized};
use super::part::{Part, PiecePlace};
use super::row::{StagedRow, Treatment, WireForm};
use super::work::{Blob, Folder};
use super::{WORK_FILE_VERSION, append, damaged_work_file, work_file_body};
use crate::{Error, Key, Result};

/// Stands where an ordinary segment has the length of its first row.
const MARK: [u8; 4] = [0xff; 4];
const HEAD_BYTES: usize = 1 + MARK.len() + size_of::<u32>();
/// A series' number must fit 16 bits.
const RECORDS_MAX: usize = u16::MAX as usize;
/// As ordinary rows, which they become for a pass.
const EXPANDED_BYTES_MAX: usize = 12 << 20;
/// Of an ordinary row, beside its texts.
const ROW_FIELDS_BYTES: usize = 110;

const STARTS_ROW: u8 = 1;
const HAS_KEY: u8 = 1 << 1;
const HAS_SHORT_QUANTITY: u8 = 1 << 2;
const HAS_LONG_QUANTITY: u8 = 1 << 3;
const HAS_END: u8 = 1 << 4;
const HAS_COUNTED: u8 = 1 << 5;
const HAS_PIECE: u8 = 1 << 6;

/// What the records of a charge have in common whose mapped fields agree.
#[derive(Clone, Copy)]
pub struct Series<'a> {
    pub charge: u16,
    pub unit: u16,
    pub lane: u64,
    pub members: &'a [u8],
}

/// The fields of these three are as in [`StagedRow`].
#[derive(Clone, Copy, Default)]
pub struct RowPlace<'a> {
    pub line: u64,
    pub layout: u32,
    pub key_values: &'a [u8],
}

#[derive(Clone, Copy, Default)]
pub struct RowSource<'a> {
    /// As [`Part::row`].
    pub number: u32,
    pub content: Option<Key>,
    pub source: &'a [u8],
}

pub struct Accrual<'a> {
    pub ordinal: u32,
    /// A place in [`Accruals::series`].
    pub series: u16,
    pub key: Option<Key>,
    pub raw_quantity: Option<Decimal>,
    pub start_ms: i64,
    pub end_ms: Option<i64>,
    /// Under `take: distinct`.
    pub counted: Option<&'a [u8]>,
    pub piece: Option<PiecePlace>,
}

/// Fills one segment.
pub struct AccrualsWriter {
    records: Vec<u8>,
    series: Vec<u8>,
    sources: Vec<u8>,
    record_count: usize,
    series_count: u16,
    /// The texts of the last row, which an ordinary row would repeat for each of its records.
    row_bytes: usize,
    expanded_bytes: usize,
}

impl Default for AccrualsWriter {
    fn default() -> Self {
        Self {
            records: [&[WORK_FILE_VERSION][..], &MARK, &[0; size_of::<u32>()]].concat(),
            series: Vec::new(),
            sources: vec![WORK_FILE_VERSION],
            record_count: 0,
            series_count: 0,
            row_bytes: 0,
            expanded_bytes: 0,
        }
    }
}

impl AccrualsWriter {
    /// Of its two files.
    pub fn sizes(&self) -> [usize; 2] {
        [self.records.len() + self.series.len(), self.sources.len()]
    }

    /// Makes room for a little more than those [`Self::sizes`].
    pub fn reserve(&mut self, [records, sources]: [usize; 2]) {
        self.records.reserve_exact(records * 17 / 16);
        self.sources.reserve_exact(sources * 17 / 16);
    }

    pub fn is_empty(&self) -> bool {
        self.record_count == 0
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.record_count == RECORDS_MAX || self.expanded_bytes >= EXPANDED_BYTES_MAX
    }

    pub fn expanded_bytes(&self) -> usize {
        self.expanded_bytes
    }

    /// Returns its number. Each must be for a record that follows.
    pub fn add_series(&mut self, series: Series<'_>) -> u16 {
        let out = &mut self.series;
        series.charge.put(out);
        series.unit.put(out);
        series.lane.put(out);
        series.members.put(out);
        self.series_count += 1;
        self.series_count - 1
    }

    /// `row`: `None` if it is that of the record before.
    #[inline(always)]
    pub fn push(
        &mut self,
        row: Option<(RowPlace<'_>, RowSource<'_>)>,
        accrual: &Accrual<'_>,
        members_bytes: usize,
    ) {
        let out = &mut self.records;
        let parts = accrual.raw_quantity.map(Decimal::parts);
        let short = parts.and_then(|(digits, scale)| Some((i64::try_from(digits).ok()?, scale)));
        let long = accrual.raw_quantity.filter(|_| short.is_none());
        let flag = |flag: u8, is_set: bool| flag * u8::from(is_set);
        let flags = flag(STARTS_ROW, row.is_some())
            | flag(HAS_KEY, accrual.key.is_some())
            | flag(HAS_SHORT_QUANTITY, short.is_some())
            | flag(HAS_LONG_QUANTITY, long.is_some())
            | flag(HAS_END, accrual.end_ms.is_some())
            | flag(HAS_COUNTED, accrual.counted.is_some())
            | flag(HAS_PIECE, accrual.piece.is_some());
        flags.put(out);
        if let Some((place, source)) = row {
            place.line.put(out);
            place.layout.put(out);
            place.key_values.put(out);
            source.number.put(&mut self.sources);
            source.content.put(&mut self.sources);
            source.source.put(&mut self.sources);
            self.row_bytes = place.key_values.len() + source.source.len();
        }
        accrual.ordinal.put(out);
        accrual.series.put(out);
        accrual.start_ms.put(out);
        if let Some((digits, scale)) = short {
            digits.put(out);
            scale.put(out);
        }
        put_if_any(long, out);
        put_if_any(accrual.key, out);
        put_if_any(accrual.end_ms, out);
        put_if_any(accrual.counted, out);
        put_if_any(accrual.piece, out);
        self.record_count += 1;
        self.expanded_bytes += ROW_FIELDS_BYTES + self.row_bytes + members_bytes;
        self.expanded_bytes += accrual.counted.map_or(0, <[u8]>::len);
    }

    pub async fn store(self, work: &Folder, name: String, inline_bytes_max: usize) -> Result<Blob> {
        let mut file = self.records;
        let length = (file.len() - HEAD_BYTES) as u32;
        file[HEAD_BYTES - size_of::<u32>()..HEAD_BYTES].copy_from_slice(&length.to_le_bytes());
        sized(&mut file, |out| out.extend_from_slice(&self.series));
        let sources = work.store(format!("{name}-sources"), self.sources, inline_bytes_max);
        append(&sources.await?, &mut file);
        work.store(name, file, inline_bytes_max).await
    }
}

#[inline(always)]
fn put_if_any<'a>(value: Option<impl Fixed<'a>>, out: &mut Vec<u8>) {
    if let Some(value) = value {
        value.put(out);
    }
}

/// The outer `None`: it is cut off.
#[inline(always)]
fn take_if<'a, T: Fixed<'a>>(flag: u8, rest: &mut &'a [u8]) -> Option<Option<T>> {
    match flag {
        0 => Some(None),
        _ => T::take(rest).map(Some),
    }
}

pub struct Accruals<'a> {
    pub series: Vec<Series<'a>>,
    records: &'a [u8],
    sources: &'a [u8],
}

impl<'a> Accruals<'a> {
    /// `None` for an ordinary segment.
    pub fn read(segment: &'a [u8]) -> Result<Option<Self>> {
        let body = work_file_body(segment)?.1.strip_prefix(&MARK);
        body.map(|body| Self::take(body).ok_or_else(unreadable))
            .transpose()
    }

    fn take(mut rest: &'a [u8]) -> Option<Self> {
        let records = Fixed::take(&mut rest)?;
        let mut listed: &[u8] = Fixed::take(&mut rest)?;
        let mut series = Vec::new();
        while !listed.is_empty() {
            series.push(Series {
                charge: Fixed::take(&mut listed)?,
                unit: Fixed::take(&mut listed)?,
                lane: Fixed::take(&mut listed)?,
                members: Fixed::take(&mut listed)?,
            });
        }
        Some(Self {
            series,
            records,
            sources: rest,
        })
    }

    pub fn records(&self) -> Records<'a> {
        Records {
            rest: self.records,
            row: RowPlace::default(),
            rows_read: 0,
        }
    }

    /// An ordinary segment of the records that are wanted.
    pub async fn expand(
        &self,
        work: &Folder,
        has_parts: bool,
        is_wanted: impl Fn(u32) -> bool,
    ) -> Result<Vec<u8>> {
        let sources: Blob = postcard::from_bytes(self.sources).map_err(damaged_work_file)?;
        let sources = work.bytes(&sources).await?;
        let mut unread = work_file_body(&sources)?.1;
        let mut source = RowSource::default();
        let mut sources_read = 0;
        let mut segment = vec![WORK_FILE_VERSION];
        let mut records = self.records();
        while let Some(accrual) = records.next_record()? {
            if sources_read < records.rows_read {
                source = RowSource::take(&mut unread).ok_or_else(unreadable)?;
                sources_read += 1;
            }
            if is_wanted(accrual.ordinal) {
                let series = self.series[usize::from(accrual.series)];
                (accrual.as_row(series, records.row, source, has_parts)).write(&mut segment);
            }
        }
        Ok(segment)
    }
}

impl<'a> RowSource<'a> {
    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        Some(Self {
            number: Fixed::take(rest)?,
            content: Fixed::take(rest)?,
            source: Fixed::take(rest)?,
        })
    }
}

impl<'a> Accrual<'a> {
    #[inline(always)]
    pub fn as_row(
        &self,
        series: Series<'a>,
        place: RowPlace<'a>,
        source: RowSource<'a>,
        has_parts: bool,
    ) -> StagedRow<'a> {
        StagedRow {
            ordinal: self.ordinal,
            line: place.line,
            layout: place.layout,
            key: self.key,
            key_values: place.key_values,
            content: source.content,
            unit: Some(series.unit),
            raw_quantity: self.raw_quantity,
            source: source.source,
            treatment: Treatment::Send(WireForm {
                members: series.members,
                marker: "",
                lane: series.lane,
                group: 0,
                quantity: None,
                start_ms: self.start_ms,
                end_ms: self.end_ms,
                counted: Some(self.counted.unwrap_or_default()),
            }),
            part: has_parts.then_some(Part {
                row: source.number,
                charge: series.charge,
                piece: self.piece,
            }),
        }
    }
}

pub struct Records<'a> {
    rest: &'a [u8],
    /// Of the record that was read last.
    pub row: RowPlace<'a>,
    rows_read: u32,
}

impl<'a> Records<'a> {
    #[inline(always)]
    pub fn next_record(&mut self) -> Result<Option<Accrual<'a>>> {
        match self.rest {
            [] => Ok(None),
            _ => self.take().map(Some).ok_or_else(unreadable),
        }
    }

    #[inline(always)]
    fn take(&mut self) -> Option<Accrual<'a>> {
        let rest = &mut self.rest;
        let flags = u8::take(rest)?;
        if flags & STARTS_ROW != 0 {
            self.row = RowPlace {
                line: Fixed::take(rest)?,
                layout: Fixed::take(rest)?,
                key_values: Fixed::take(rest)?,
            };
            self.rows_read += 1;
        }
        Some(Accrual {
            ordinal: Fixed::take(rest)?,
            series: Fixed::take(rest)?,
            start_ms: Fixed::take(rest)?,
            raw_quantity: match take_if::<i64>(flags & HAS_SHORT_QUANTITY, rest)? {
                Some(digits) => Decimal::from_parts(digits.into(), Fixed::take(rest)?),
                None => take_if(flags & HAS_LONG_QUANTITY, rest)?,
            },
            key: take_if(flags & HAS_KEY, rest)?,
            end_ms: take_if(flags & HAS_END, rest)?,
            counted: take_if(flags & HAS_COUNTED, rest)?,
            piece: take_if(flags & HAS_PIECE, rest)?,
        })
    }
}

#[cold]
fn unreadable() -> Error {
    damaged_work_file("a record that accrues cannot be read")
}
