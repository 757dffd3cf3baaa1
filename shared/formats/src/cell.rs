//! The values of a record, and the buffer that holds their text.

use std::fmt::Write;
use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::DateTime;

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
    /// The field's path leads into this text, which has no members or items that can be read.
    NotJson(&'a str),
}

/// A part of a row's buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    #[inline(always)]
    pub fn new(start: usize, end: usize) -> Self {
        Self { start, end }
    }

    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start..self.end
    }
}

/// A [`Cell`] whose text is a span of its row's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    Missing,
    Null,
    Text(Span),
    Number(Span),
    Bool(bool),
    Instant(Timestamp),
    Civil(DateTime),
    Nested(Span),
    NotJson(Span),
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
            Value::Text(span) => Cell::Text(&self.text[span.range()]),
            Value::Number(span) => Cell::Number(&self.text[span.range()]),
            Value::Bool(value) => Cell::Bool(*value),
            Value::Instant(instant) => Cell::Instant(*instant),
            Value::Civil(civil) => Cell::Civil(*civil),
            Value::Nested(span) => Cell::Nested(&self.text[span.range()]),
            Value::NotJson(span) => Cell::NotJson(&self.text[span.range()]),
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
            Span::new(self.text.len() - text.len(), self.text.len())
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
            Cell::NotJson(text) => Value::NotJson(append(text)),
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
            Cell::Text(text) | Cell::Number(text) | Cell::Nested(text) | Cell::NotJson(text) => {
                out.push_str(text)
            }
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
