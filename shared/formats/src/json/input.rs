//! JSON text, taken one value at a time.

use super::object::ObjectReader;
use crate::json_text::{cause, depth, offset_of};
use crate::limits::{MAX_RECORD_BYTES, check_empty_lines, check_nesting, record_too_large};
use crate::path::Wanted;
use crate::record::Record;
use crate::refusal::Refusal;
use crate::text::Text;

const DOCUMENT_HINT: &str = "; if it is a document that holds the records, set `input.records`";

pub(super) struct Input {
    pub text: Text,
    pub objects: ObjectReader,
}

impl Input {
    pub fn new(text: Text, wanted: &[Wanted]) -> Self {
        Self {
            text,
            objects: ObjectReader::new(wanted),
        }
    }

    /// Skips white space, and the byte-order marks of joined files, and returns the next byte.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>, Refusal> {
        let first_line = self.text.line();
        loop {
            match self.text.rest().as_bytes() {
                [b'\n', ..] => {
                    check_empty_lines(self.text.line() - first_line)?;
                    self.text.advance_lines(1, 1);
                }
                [b' ' | b'\t' | b'\r', ..] => self.text.advance_lines(1, 0),
                [0xef, 0xbb, 0xbf, ..] => self.text.advance_lines(3, 0),
                [next, ..] => return Ok(Some(*next)),
                [] if self.text.is_last() => return Ok(None),
                [] => self.text.fill()?,
            }
        }
    }

    /// The first byte after the next one that is not white space, or 0 at the end.
    pub fn peek_second(&mut self) -> Result<u8, Refusal> {
        loop {
            match self.text.rest().as_bytes()[1..].trim_ascii_start() {
                [second, ..] => return Ok(*second),
                [] if self.text.is_last() => return Ok(0),
                [] => self.text.fill_for_record("")?,
            }
        }
    }

    /// Holds the value that was just measured, inside so many others, to the limit of nesting.
    pub fn check_depth(&self, len: usize, enclosing: usize) -> Result<(), Refusal> {
        check_nesting(enclosing + depth(&self.text.rest()[..len]))
    }

    /// Measures the value that comes next, and notes its members if it is an object.
    #[inline]
    pub fn measure(&mut self) -> Result<serde_json::Result<usize>, Refusal> {
        loop {
            let rest = self.text.rest();
            let measured = self.objects.scan(rest);
            // A number, or an error, at the window's edge may read otherwise once it is whole.
            let may_go_on = match &measured {
                Ok(len) => *len == rest.len(),
                Err(error) => error.is_eof() || offset_of(error, rest) >= rest.len(),
            };
            match measured {
                _ if may_go_on && !self.text.is_last() => {
                    self.text.fill_for_record(DOCUMENT_HINT)?
                }
                Ok(len) if len > MAX_RECORD_BYTES => {
                    return Err(record_too_large(self.text.line(), DOCUMENT_HINT));
                }
                _ => return Ok(measured),
            }
        }
    }

    #[inline]
    pub fn measure_valid(&mut self) -> Result<usize, Refusal> {
        self.measure()?.map_err(|error| self.refuse(&error))
    }

    /// Makes a record of the value that was just measured.
    #[inline]
    pub fn take_record(&mut self, len: usize, record: &mut Record) -> Result<(), Refusal> {
        record.begin(self.text.line(), &self.text.rest()[..len]);
        self.text.advance(len);
        self.objects.pick(record)
    }

    pub fn refuse(&self, error: &serde_json::Error) -> Refusal {
        invalid(
            self.text.line() + error.line().saturating_sub(1) as u64,
            &cause(error, self.text.rest()),
        )
    }
}

pub(super) fn invalid(line: u64, cause: &str) -> Refusal {
    Refusal::damaged("JSON", format_args!("{cause} at line {line}"))
}
