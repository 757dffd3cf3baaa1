//! A staged record. A segment is a version byte and then rows, each behind its length.
//!
//! Fields have fixed widths, as each row is read twice and postcard's varints took a tenth of a run.

use jiff::Timestamp;
use meterpost_core::Decimal;
use serde::Deserialize;

use super::fixed::{Fixed, sized};
use super::part::Part;
use super::run::Plan;
use super::{damaged_work_file, work_file_body};
use crate::receipt::Amount;
use crate::vendor::Item;
use crate::{Key, Result};

#[derive(Debug)]
pub struct StagedRow<'a> {
    /// Its place among the records of the first source, from 0. Replays keep it, and so does a
    /// hand-over to a stream that makes one record of a row.
    pub ordinal: u32,
    pub line: u64,
    /// A place in [`Manifest::layouts`](super::manifest::Manifest).
    pub layout: u32,
    /// `None` where it follows from the other fields. Under `key: content` the count of earlier equal
    /// rows is still to be filled in.
    pub key: Option<Key>,
    /// The values of the key's fields, length-prefixed.
    pub key_values: &'a [u8],
    /// The hash of the first source's row, where a key here or further on may need it.
    pub content: Option<Key>,
    pub unit: Option<u16>,
    /// Before `multiply`, `divide` and `round`.
    pub raw_quantity: Option<Decimal>,
    /// The source record, packed.
    pub source: &'a [u8],
    pub treatment: Treatment<'a>,
    /// Last, and left out where there is none, as in every row of version 1.
    pub part: Option<Part>,
}

#[derive(Debug)]
pub enum Treatment<'a> {
    Send(WireForm<'a>),
    Filtered,
    Rejected(&'a str),
}

#[derive(Debug)]
pub struct WireForm<'a> {
    pub members: &'a [u8],
    /// Empty unless the user supplies it.
    pub marker: &'a str,
    /// Hashes, or 0: of the service identifier, and of what makes rows one query.
    pub lane: u64,
    pub group: u64,
    /// As sent. A row of an aggregate or a query has none.
    pub quantity: Option<Decimal>,
    pub start_ms: i64,
    pub end_ms: Option<i64>,
    /// Only a row that accrues has one: under `take: distinct` its value, and otherwise empty.
    pub counted: Option<&'a [u8]>,
}

/// Of a start or an end that was staged.
#[inline(always)]
pub fn staged_time(ms: i64) -> Timestamp {
    Timestamp::from_millisecond(ms).expect("it was a timestamp when staged")
}

impl<'a> WireForm<'a> {
    pub fn item(&self, marker: &'a str) -> Item<'a> {
        Item {
            members: self.members,
            quantity: self.quantity.unwrap_or_default(),
            start: staged_time(self.start_ms),
            end: self.end_ms.map(staged_time),
            marker,
            update: false,
        }
    }

    #[inline(always)]
    pub fn accrues(&self) -> bool {
        self.counted.is_some()
    }
}

const SEND: u8 = 0;
const FILTERED: u8 = 1;
const REJECTED: u8 = 2;
const ACCRUE: u8 = 3;

/// A segment's rows, still encoded.
pub fn split_segment(segment: &[u8]) -> Result<impl Iterator<Item = Result<&[u8]>>> {
    let mut rest = work_file_body(segment)?.1;
    let cut_off = || damaged_work_file("a row is cut off");
    Ok(std::iter::from_fn(move || {
        (!rest.is_empty()).then(|| {
            Fixed::take(&mut rest)
                .ok_or_else(cut_off)
                .inspect_err(|_| rest = &[])
        })
    }))
}

pub fn read_rows(segment: &[u8]) -> Result<impl Iterator<Item = Result<StagedRow<'_>>>> {
    Ok(split_segment(segment)?.map(|row| StagedRow::read(row?)))
}

impl<'a> StagedRow<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        sized(out, |out| {
            self.ordinal.put(out);
            self.line.put(out);
            self.layout.put(out);
            self.key.put(out);
            self.key_values.put(out);
            self.content.put(out);
            self.unit.put(out);
            self.raw_quantity.put(out);
            self.source.put(out);
            match &self.treatment {
                Treatment::Send(
                    wire @ WireForm {
                        counted: Some(counted),
                        ..
                    },
                ) => {
                    ACCRUE.put(out);
                    wire.members.put(out);
                    wire.lane.put(out);
                    wire.group.put(out);
                    wire.start_ms.put(out);
                    wire.end_ms.put(out);
                    counted.put(out);
                }
                Treatment::Send(wire) => {
                    SEND.put(out);
                    wire.members.put(out);
                    wire.marker.put(out);
                    wire.lane.put(out);
                    wire.group.put(out);
                    wire.quantity.put(out);
                    wire.start_ms.put(out);
                    wire.end_ms.put(out);
                }
                Treatment::Filtered => FILTERED.put(out),
                Treatment::Rejected(reason) => {
                    REJECTED.put(out);
                    reason.put(out);
                }
            }
            if let Some(part) = self.part {
                part.put(out);
            }
        });
    }

    #[inline(always)]
    pub fn read(mut encoded: &'a [u8]) -> Result<Self> {
        Self::take(&mut encoded).ok_or_else(|| damaged_work_file("a row cannot be read"))
    }

    #[inline(always)]
    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        Some(Self {
            ordinal: Fixed::take(rest)?,
            line: Fixed::take(rest)?,
            layout: Fixed::take(rest)?,
            key: Fixed::take(rest)?,
            key_values: Fixed::take(rest)?,
            content: Fixed::take(rest)?,
            unit: Fixed::take(rest)?,
            raw_quantity: Fixed::take(rest)?,
            source: Fixed::take(rest)?,
            treatment: match u8::take(rest)? {
                SEND => Treatment::Send(WireForm {
                    members: Fixed::take(rest)?,
                    marker: Fixed::take(rest)?,
                    lane: Fixed::take(rest)?,
                    group: Fixed::take(rest)?,
                    quantity: Fixed::take(rest)?,
                    start_ms: Fixed::take(rest)?,
                    end_ms: Fixed::take(rest)?,
                    counted: None,
                }),
                ACCRUE => Treatment::Send(WireForm {
                    members: Fixed::take(rest)?,
                    marker: "",
                    lane: Fixed::take(rest)?,
                    group: Fixed::take(rest)?,
                    quantity: None,
                    start_ms: Fixed::take(rest)?,
                    end_ms: Fixed::take(rest)?,
                    counted: Some(Fixed::take(rest)?),
                }),
                FILTERED => Treatment::Filtered,
                REJECTED => Treatment::Rejected(Fixed::take(rest)?),
                _ => return None,
            },
            part: match rest {
                [] => None,
                _ => Some(Fixed::take(rest)?),
            },
        })
    }

    #[inline(always)]
    pub fn charge(&self) -> usize {
        self.part.map_or(0, |part| part.charge.into())
    }

    /// After `multiply` and `divide`, before rounding.
    #[inline(always)]
    pub fn read_quantity(&self, plan: &Plan) -> Option<Decimal> {
        plan.scaling_of(self.charge()).read(self.raw_quantity?)
    }

    #[inline(always)]
    pub fn amount(&self, plan: &Plan) -> Amount {
        let read = self.read_quantity(plan);
        Amount {
            records: 1,
            unit: self.unit,
            read: read.unwrap_or(Decimal::ZERO).into(),
        }
    }
}

/// A record on its way into another run: a line of a hand-over, or of a replay.
#[derive(Debug, Deserialize)]
pub struct Carried<'a> {
    pub ordinal: u32,
    pub line: u64,
    pub member: Option<String>,
    pub content: Option<Key>,
    /// As JSON.
    #[serde(skip)]
    pub record: &'a [u8],
}

impl<'a> Carried<'a> {
    pub fn lines(mut part: &'a [u8]) -> impl Iterator<Item = Result<Self>> {
        let mut head = Vec::new();
        std::iter::from_fn(move || {
            let length = memchr::memchr(b'\n', part).map_or(part.len(), |end| end + 1);
            let line = part.split_off(..length).filter(|line| !line.is_empty())?;
            let carried = Self::read(line, &mut head);
            Some(carried.ok_or_else(|| damaged_work_file("a line of a hand-over cannot be read")))
        })
    }

    /// The record stands last, and is left to the reader that will parse it anyway.
    fn read(line: &'a [u8], head: &mut Vec<u8>) -> Option<Self> {
        const LABEL: &[u8] = br#","record":"#;
        let label = memchr::memchr_iter(b',', line).find(|at| line[*at..].starts_with(LABEL))?;
        head.clear();
        head.extend_from_slice(&line[..label]);
        head.push(b'}');
        let place: Carried<'_> = serde_json::from_slice(head).ok()?;
        Some(Self {
            ordinal: place.ordinal,
            line: place.line,
            member: place.member,
            content: place.content,
            record: line[label + LABEL.len()..].strip_suffix(b"}\n")?,
        })
    }
}
