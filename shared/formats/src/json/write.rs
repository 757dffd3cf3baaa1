//! Writes JSON straight into a buffer.

use serde::Serialize;

use crate::Cell;

/// Appends text, or a list of texts.
pub(crate) fn write<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("a Vec takes any text");
}

pub(crate) fn write_cell(cell: Cell<'_>, out: &mut Vec<u8>) {
    match cell {
        Cell::Missing | Cell::Null => out.extend_from_slice(b"null"),
        Cell::Text(text) => write(text, out),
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
        write(name, self.out);
        self.out.push(b':');
        self.out
    }

    pub fn finish(self) {
        self.out.push(b'}');
    }
}
