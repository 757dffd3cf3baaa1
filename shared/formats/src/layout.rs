//! The packed form of a record, and its way back to JSON.

use jiff::Timestamp;
use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use crate::cell::{Cell, Row};
use crate::json_text::{self, ObjectWriter};
use crate::split::{Dialect, Splitter};

/// Holds a record's fault in its JSON form. An object with text in this member is read back with
/// that fault, so that replaying a misaligned row does not bill it.
pub const FAULT_MEMBER: &str = "_fault";
/// Holds the cells that a row has beyond its header.
pub const EXTRA_CELLS_MEMBER: &str = "_extra_cells";
/// Holds the source text of a record that has no usable members.
pub const TEXT_MEMBER: &str = "_text";

/// What a run of records has in common. The default describes JSON records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The ZIP member or the sheet.
    pub member: Option<String>,
    /// Distinct names, in the source's order. Empty for JSON and XML.
    pub columns: Vec<String>,
    pub packing: Packing,
}

/// What [`Record::pack`](crate::Record::pack) writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Packing {
    /// The text of a JSON object.
    #[default]
    Json,
    /// The text of a row, with this delimiter.
    Delimited(u8),
    /// Typed cells, each behind a tag.
    Cells,
}

impl Layout {
    /// Appends a packed record as one JSON object on one line, with its members in source order.
    pub fn write_json(&self, packed: &[u8], out: &mut Vec<u8>) {
        let (fault, body) = split_tagged(FAULT, packed);
        let (supplied, body) = split_tagged(SUPPLIED, body);
        let supplied = supplied.unwrap_or_default();
        let mut row = Row::default();
        match self.packing {
            Packing::Json => return write_object(body, supplied, fault, out),
            Packing::Delimited(delimiter) => {
                let mut splitter = Splitter::new(Dialect::standard(delimiter));
                splitter.split(&String::from_utf8_lossy(body), true, &mut row);
            }
            Packing::Cells => {
                let mut rest = Unpacker(body);
                while let Some(cell) = rest.cell() {
                    row.push(cell);
                }
            }
        }
        let mut object = ObjectWriter::new(out);
        let mut cells = row.cells();
        for (name, cell) in self.columns.iter().zip(&mut cells) {
            json_text::write_cell(cell, object.member(name));
        }
        object.extend(supplied);
        let extra: Vec<String> = cells.map(Cell::to_text).collect();
        if !extra.is_empty() {
            json_text::write(&extra, object.member(EXTRA_CELLS_MEMBER));
        }
        if let Some(fault) = fault {
            json_text::write(fault, object.member(FAULT_MEMBER));
        }
        object.finish();
    }
}

fn write_object(body: &[u8], supplied: &str, fault: Option<&str>, out: &mut Vec<u8>) {
    let body = String::from_utf8_lossy(body);
    let mut object = ObjectWriter::new(out);
    match fault.filter(|_| !states_fault(&body)) {
        Some(fault) => {
            json_text::write_text(&body, object.member(TEXT_MEMBER));
            json_text::write_text(fault, object.member(FAULT_MEMBER));
        }
        None => {
            let members = body
                .strip_prefix('{')
                .and_then(|rest| rest.strip_suffix('}'));
            let members = members.filter(|members| !members.trim().is_empty());
            object.extend(members.unwrap_or_default());
        }
    }
    object.extend(supplied);
    object.finish();
}

/// Whether `text` is an object that already states its fault, as a replayed record does.
fn states_fault(text: &str) -> bool {
    let mut has_fault = false;
    if json_text::whole_value(text).is_ok() {
        json_text::for_each_member(text, |name, value| {
            has_fault |= json_text::text_of(name) == FAULT_MEMBER
                && value.starts_with('"')
                && value.len() > 2
        });
    }
    has_fault
}

/// Starts a record that has a fault. No text and no cell starts with this byte.
const FAULT: u8 = 0xff;
/// Starts the members that a record has from around it, which follow any fault.
const SUPPLIED: u8 = 0xfe;
const NULL: u8 = 0;
const TEXT: u8 = 1;
const NUMBER: u8 = 2;
const NESTED: u8 = 3;
const BOOL: u8 = 4;
const INSTANT: u8 = 5;
const CIVIL: u8 = 6;

pub(crate) fn pack_fault(fault: &str, out: &mut Vec<u8>) {
    pack_text(FAULT, fault, out);
}

pub(crate) fn pack_members(members: &str, out: &mut Vec<u8>) {
    pack_text(SUPPLIED, members, out);
}

fn pack_text(tag: u8, text: &str, out: &mut Vec<u8>) {
    out.push(tag);
    out.extend_from_slice(&(text.len() as u32).to_le_bytes());
    out.extend_from_slice(text.as_bytes());
}

pub(crate) fn pack_cell(cell: Cell<'_>, out: &mut Vec<u8>) {
    match cell {
        Cell::Missing | Cell::Null => out.push(NULL),
        Cell::Text(text) | Cell::NotJson(text) => pack_text(TEXT, text, out),
        Cell::Number(text) => pack_text(NUMBER, text, out),
        Cell::Nested(text) => pack_text(NESTED, text, out),
        Cell::Bool(value) => out.extend_from_slice(&[BOOL, value.into()]),
        Cell::Instant(instant) => {
            out.push(INSTANT);
            out.extend_from_slice(&instant.as_second().to_le_bytes());
            out.extend_from_slice(&instant.subsec_nanosecond().to_le_bytes());
        }
        Cell::Civil(at) => {
            out.push(CIVIL);
            out.extend_from_slice(&at.year().to_le_bytes());
            out.extend(
                [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(i8::cast_unsigned),
            );
            out.extend_from_slice(&at.subsec_nanosecond().to_le_bytes());
        }
    }
}

fn split_tagged(tag: u8, packed: &[u8]) -> (Option<&str>, &[u8]) {
    let mut rest = Unpacker(packed);
    match rest.take() {
        Some([first]) if first == tag => (rest.text(), rest.0),
        _ => (None, packed),
    }
}

struct Unpacker<'a>(&'a [u8]);

impl<'a> Unpacker<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    fn text(&mut self) -> Option<&'a str> {
        let len = u32::from_le_bytes(self.take()?);
        str::from_utf8(self.0.split_off(..len as usize)?).ok()
    }

    fn cell(&mut self) -> Option<Cell<'a>> {
        Some(match self.take()? {
            [NULL] => Cell::Null,
            [TEXT] => Cell::Text(self.text()?),
            [NUMBER] => Cell::Number(self.text()?),
            [NESTED] => Cell::Nested(self.text()?),
            [BOOL] => Cell::Bool(self.take()? != [0]),
            [INSTANT] => {
                let second = i64::from_le_bytes(self.take()?);
                Cell::Instant(Timestamp::new(second, i32::from_le_bytes(self.take()?)).ok()?)
            }
            [CIVIL] => {
                let year = i16::from_le_bytes(self.take()?);
                let [month, day, hour, minute, second] = self.take()?.map(u8::cast_signed);
                let nanosecond = i32::from_le_bytes(self.take()?);
                Cell::Civil(DateTime::new(year, month, day, hour, minute, second, nanosecond).ok()?)
            }
            _ => return None,
        })
    }
}
