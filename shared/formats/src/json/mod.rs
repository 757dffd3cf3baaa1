//! JSON in files and messages. Values stay slices of their source, so numbers keep every digit.

mod document;
mod lines;
mod message;
mod object;
mod value;
mod write;

use serde_json::value::RawValue;

pub use message::message_records;
pub use object::JsonRecords;
pub(crate) use object::{ObjectReader, states_fault};
pub(crate) use value::{OWN_TEXT, TWICE, follow, for_each_member, items, text_of};
pub(crate) use write::{ObjectWriter, write, write_cell};

use crate::limits::{MAX_RECORD_BYTES, record_too_large};
use crate::reader::{Opened, Rows};
use crate::text::Text;
use crate::{InputOptions, Layout, Record, Refusal, Wanted};

const DOCUMENT_HINT: &str = "; if it is a document that holds the records, set `input.records`";

pub(crate) fn open(
    text: Text,
    options: &InputOptions,
    wanted: &[Wanted],
) -> Result<Opened, Refusal> {
    let mut input = Input {
        text,
        objects: ObjectReader::new(wanted),
    };
    let rows: Box<dyn Rows> = match (input.peek()?, options.records.as_deref()) {
        (None, _) => return Ok(None),
        (_, Some(path)) => Box::new(document::Documents::new(input, path)),
        (Some(b'['), None) => Box::new(document::Documents::new(input, "")),
        (_, None) => Box::new(lines::Lines::new(input)),
    };
    Ok(Some((Layout::default(), rows)))
}

/// JSON text, taken one value at a time.
struct Input {
    text: Text,
    objects: ObjectReader,
}

impl Input {
    /// Skips white space, and the byte-order marks of joined files, and returns the next byte.
    fn peek(&mut self) -> Result<Option<u8>, Refusal> {
        loop {
            match self.text.rest().as_bytes() {
                [b'\n', ..] => self.text.advance_lines(1, 1),
                [b' ' | b'\t' | b'\r', ..] => self.text.advance_lines(1, 0),
                [0xef, 0xbb, 0xbf, ..] => self.text.advance_lines(3, 0),
                [next, ..] => return Ok(Some(*next)),
                [] if self.text.is_last() => return Ok(None),
                [] => self.text.fill()?,
            }
        }
    }

    /// Measures the value that comes next, and notes its members if it is an object.
    fn measure(&mut self) -> Result<serde_json::Result<usize>, Refusal> {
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

    fn measure_valid(&mut self) -> Result<usize, Refusal> {
        self.measure()?.map_err(|error| self.refuse(&error))
    }

    /// Makes a record of the value that was just measured.
    fn take_record(&mut self, len: usize, record: &mut Record) -> Result<(), Refusal> {
        record.begin(self.text.line(), &self.text.rest()[..len]);
        self.text.advance(len);
        self.objects.pick(record)
    }

    fn refuse(&self, error: &serde_json::Error) -> Refusal {
        invalid(
            self.text.line() + error.line().saturating_sub(1) as u64,
            &cause(error),
        )
    }
}

fn invalid(line: u64, cause: &str) -> Refusal {
    Refusal::damaged("JSON", format_args!("{cause} at line {line}"))
}

/// The error without its position, which counts from the record and not from the file.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message
        .rsplit_once(" at line ")
        .map_or(message.as_str(), |(cause, _)| cause)
        .to_owned()
}

fn offset_of(error: &serde_json::Error, text: &str) -> usize {
    let lines_before = text
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1));
    lines_before.map(str::len).sum::<usize>() + error.column()
}

/// Checks that `text` is one JSON value, and returns it without the white space around it.
fn whole_value(text: &str) -> serde_json::Result<&str> {
    serde_json::from_str::<&RawValue>(text).map(RawValue::get)
}
