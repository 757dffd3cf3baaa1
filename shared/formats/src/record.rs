//! One source record, in buffers that the next one reuses.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::DateTime;

use crate::content_hash::{self, ColumnOrder};
use crate::json;
use crate::layout::{self, Layout, Packing};
use crate::path::{Found, Wanted};

/// The value of one field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    /// The record has no such field.
    Missing,
    Null,
    Text(&'a str),
    /// A typed number in JSON's syntax: exact digits, a `.` for decimals, perhaps an exponent.
    Number(&'a str),
    Bool(bool),
    Instant(Timestamp),
    /// A date and time with no offset.
    Civil(DateTime),
    /// An object or array, as JSON text.
    Nested(&'a str),
}

/// A [`Cell`] whose text is a range of its row's buffer.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Missing,
    Null,
    Text(Range<usize>),
    Number(Range<usize>),
    Bool(bool),
    Instant(Timestamp),
    Civil(DateTime),
    Nested(Range<usize>),
}

/// The cells of a row, and the text that they point into.
#[derive(Clone, Debug, Default)]
pub(crate) struct Row {
    pub text: String,
    pub values: Vec<Value>,
    pub line: u64,
}

impl Row {
    #[inline(always)]
    pub fn cell(&self, value: &Value) -> Cell<'_> {
        match value {
            Value::Missing => Cell::Missing,
            Value::Null => Cell::Null,
            Value::Text(range) => Cell::Text(&self.text[range.clone()]),
            Value::Number(range) => Cell::Number(&self.text[range.clone()]),
            Value::Bool(value) => Cell::Bool(*value),
            Value::Instant(instant) => Cell::Instant(*instant),
            Value::Civil(civil) => Cell::Civil(*civil),
            Value::Nested(range) => Cell::Nested(&self.text[range.clone()]),
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.values.iter().map(|value| self.cell(value))
    }

    /// Copies a cell's text into the buffer.
    #[inline]
    pub fn store(&mut self, cell: Cell<'_>) -> Value {
        let mut append = |text: &str| {
            self.text.push_str(text);
            self.text.len() - text.len()..self.text.len()
        };
        match cell {
            Cell::Missing => Value::Missing,
            Cell::Null => Value::Null,
            Cell::Text(text) => Value::Text(append(text)),
            Cell::Number(text) => Value::Number(append(text)),
            Cell::Bool(value) => Value::Bool(value),
            Cell::Instant(instant) => Value::Instant(instant),
            Cell::Civil(civil) => Value::Civil(civil),
            Cell::Nested(text) => Value::Nested(append(text)),
        }
    }

    #[inline]
    pub fn push(&mut self, cell: Cell<'_>) {
        let value = self.store(cell);
        self.values.push(value);
    }
}

impl Cell<'_> {
    /// Appends the cell as a text file would hold it.
    pub(crate) fn write_text(self, out: &mut String) {
        match self {
            Cell::Missing | Cell::Null => {}
            Cell::Text(text) | Cell::Number(text) | Cell::Nested(text) => out.push_str(text),
            Cell::Bool(value) => append(out, format_args!("{value}")),
            Cell::Instant(instant) => append(out, format_args!("{instant}")),
            Cell::Civil(civil) => append(out, format_args!("{civil}")),
        }
    }

    pub(crate) fn to_text(self) -> String {
        let mut text = String::new();
        self.write_text(&mut text);
        text
    }
}

pub(crate) fn append(out: &mut String, text: std::fmt::Arguments<'_>) {
    out.write_fmt(text).expect("a String takes any text");
}

/// A row, JSON object or XML element, with the wanted fields picked out.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub(crate) row: Row,
    /// How much of the row's text is the record as the source wrote it. Decoded values follow.
    source_len: usize,
    slots: Vec<Value>,
    fault: Option<String>,
    layout: Arc<Layout>,
    column_order: ColumnOrder,
    scratch: String,
}

impl Record {
    /// The wanted field with this index. A record with a fault has only missing fields.
    #[inline(always)]
    pub fn get(&self, slot: usize) -> Cell<'_> {
        match self.slots.get(slot) {
            Some(value) => self.row.cell(value),
            None => Cell::Missing,
        }
    }

    /// The physical line on which the record starts, its sheet row, or its row number, from 1.
    pub fn line(&self) -> u64 {
        self.row.line
    }

    /// The same `Arc` for all records of one file, archive member or sheet.
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// Why the record must be rejected whatever the mapping is.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    /// The pieces of a CSV row that hold a comma of their own, mapped or not. Every such cell that
    /// has no quote or delimiter in it is among them.
    pub fn cells_with_comma(&self) -> impl Iterator<Item = &str> {
        let (row, separator) = match self.layout.packing {
            // There only a quoted cell can hold one.
            Packing::Delimited(b',') => (self.source(), '"'),
            Packing::Delimited(delimiter) => (self.source(), char::from(delimiter)),
            Packing::Cells | Packing::Json => ("", '"'),
        };
        let row = (row.contains(separator) && row.contains(',')).then_some(row);
        row.into_iter()
            .flat_map(move |row| row.split(separator))
            .filter(|piece| piece.contains(','))
            .map(|piece| piece.trim_matches(['"', ' ']))
    }

    /// Appends the whole source record, for [`Layout::write_json`] to unpack.
    pub fn pack(&self, out: &mut Vec<u8>) {
        if let Some(fault) = &self.fault {
            layout::pack_fault(fault, out);
        }
        self.pack_values(out);
    }

    pub(crate) fn pack_values(&self, out: &mut Vec<u8>) {
        match self.layout.packing {
            Packing::Cells => self
                .row
                .cells()
                .for_each(|cell| layout::pack_cell(cell, out)),
            Packing::Json | Packing::Delimited(_) => {
                out.extend_from_slice(self.source().as_bytes())
            }
        }
    }

    /// Identifies the record by its names and values, however the file spells or orders them.
    pub fn content_hash(&self) -> [u8; 16] {
        match (self.layout.packing, &self.fault) {
            (_, Some(_)) => content_hash::of_faulty(self),
            (Packing::Json, None) => content_hash::of_json(self.source()),
            (_, None) => content_hash::of_row(&self.row, &self.column_order),
        }
    }

    pub(crate) fn source(&self) -> &str {
        &self.row.text[..self.source_len]
    }

    pub(crate) fn set_layout(&mut self, layout: Layout) {
        self.column_order = ColumnOrder::new(&layout.columns);
        self.layout = Arc::new(layout);
    }

    /// Starts the next record. Typed formats have no `source` text.
    #[inline]
    pub(crate) fn begin(&mut self, line: u64, source: &str) {
        self.row.line = line;
        self.row.text.clear();
        self.row.text.push_str(source);
        self.row.values.clear();
        self.source_len = source.len();
        self.slots.clear();
        self.fault = None;
    }

    pub(crate) fn reject(&mut self, fault: String) {
        self.slots.clear();
        self.fault = Some(fault);
    }

    /// Fills the slots from the row's values. `places` says where each wanted path leads.
    #[inline]
    pub(crate) fn pick(&mut self, wanted: &[Wanted], places: &[Found]) {
        for (wanted, place) in wanted.iter().zip(places) {
            let path = wanted.path.as_str();
            if let Found::At { index, used } = *place
                && used == path.len()
                && let Value::Text(text) = &self.row.values[index]
            {
                self.slots.push(Value::Text(text.clone()));
                continue;
            }
            let value = match *place {
                Found::Nowhere => Ok(Value::Missing),
                Found::Twice => Err(json::TWICE),
                Found::At { index, used } => self.follow(index, &path[used..]),
            };
            match value {
                Ok(value) => self.slots.push(value),
                Err(problem) => return self.reject(format!("`{path}` {problem}")),
            }
        }
    }

    #[inline]
    fn follow(&mut self, index: usize, rest: &str) -> Result<Value, &'static str> {
        let value = &self.row.values[index];
        if rest.is_empty() && !matches!(value, Value::Nested(_)) {
            return Ok(value.clone());
        }
        let found = json::follow(self.row.cell(value), rest, &mut self.scratch)?;
        Ok(self.row.store(found))
    }
}
