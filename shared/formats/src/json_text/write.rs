//! Writes JSON straight into a buffer.

use serde::Serialize;

use super::value::first_unwritable;
use crate::cell::Cell;

/// Appends text, or a list of texts.
pub(crate) fn write<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("a Vec takes any text");
}

#[inline]
pub(crate) fn write_text(text: &str, out: &mut Vec<u8>) {
    if first_unwritable(text.as_bytes(), 0).is_some() {
        return write(text, out);
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

pub(crate) fn write_cell(cell: Cell<'_>, out: &mut Vec<u8>) {
    match cell {
        Cell::Missing | Cell::Null => out.extend_from_slice(b"null"),
        Cell::Text(text) | Cell::NotJson(text) => write_text(text, out),
        Cell::Number(json) | Cell::Nested(json) => out.extend_from_slice(json.as_bytes()),
        Cell::Bool(value) => write(&value, out),
        Cell::Instant(_) | Cell::Civil(_) => write(&cell.to_text(), out),
    }
}

pub(crate) struct ObjectWriter<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl<'a> ObjectWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self {
            out,
            is_empty: true,
        }
    }

    /// Writes a member's name, and returns the buffer for its value.
    pub fn member(&mut self, name: &str) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
        write_text(name, self.out);
        self.out.push(b':');
        self.out
    }

    /// Adds members that are JSON text already, on one line.
    pub fn extend(&mut self, members: &str) {
        if !members.is_empty() && !std::mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
        // Valid JSON has line breaks only between its tokens.
        self.out.extend(
            members
                .bytes()
                .filter(|byte| !matches!(byte, b'\n' | b'\r')),
        );
    }

    pub fn finish(self) {
        self.out.push(b'}');
    }
}
