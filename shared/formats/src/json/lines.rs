//! JSON Lines, and objects written one after another as Firehose does.

use super::envelopes::ObjectRows;
use super::hint::records_within;
use super::input::{Input, invalid};
use super::object::ObjectReader;
use crate::json_text::{cause, offset_of, whole_value};
use crate::limits::{MAX_RECORD_BYTES, record_too_large};
use crate::record::{Record, Rows};
use crate::refusal::Refusal;

pub(super) struct Lines {
    input: Input,
    /// The line on which the last record ended. 0 before the first.
    last_line: u64,
    /// Some record has spanned lines, so a line break does not mark where the next one starts.
    has_long_records: bool,
}

impl ObjectRows for Lines {
    fn objects(&self) -> &ObjectReader {
        &self.input.objects
    }
}

impl Rows for Lines {
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        if self.input.peek()?.is_none() {
            return Ok(false);
        }
        let is_first = self.last_line == 0;
        match self.measure_record()? {
            Some(len) => self.input.take_record(len, record)?,
            None => self.take_bad_line(record)?,
        }
        self.last_line = self.input.text.line();
        self.has_long_records |= self.last_line > record.line();
        if is_first
            && self.input.objects.lacks_required_fields(record)
            && !self.input.objects.is_envelope(record)
            && let Some(path) = records_within(record.source(), self.input.objects.wanted(), true)
            && self.input.peek()?.is_none()
        {
            return Err(Refusal::new(format!(
                "the file is one document, and its records seem to be in `{path}`; set `input.records` to say so"
            )));
        }
        Ok(true)
    }
}

impl Lines {
    pub fn new(input: Input) -> Self {
        Self {
            input,
            last_line: 0,
            has_long_records: false,
        }
    }

    /// The length of the next value, if it is valid and only another object follows it on its line.
    fn measure_record(&mut self) -> Result<Option<usize>, Refusal> {
        let Ok(len) = self.input.measure()? else {
            return Ok(None);
        };
        let (value, after) = self.input.text.rest().split_at(len);
        Ok(
            match after
                .trim_start_matches([' ', '\t', '\u{feff}'])
                .as_bytes()
                .first()
            {
                None | Some(b'\n' | b'\r') => Some(len),
                Some(b'{') if value.starts_with('{') => Some(len),
                Some(_) => None,
            },
        )
    }

    /// Rejects one line, provided that it holds one record and that the next starts on its own line.
    fn take_bad_line(&mut self, record: &mut Record) -> Result<(), Refusal> {
        let text = &mut self.input.text;
        let has_next = |rest: &str| {
            rest.split_once('\n')
                .is_some_and(|(_, after)| !after.trim_start().is_empty())
        };
        while !text.is_last() && !has_next(text.rest()) {
            text.fill_for_record("")?;
        }
        let rest = text.rest();
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        if line.len() > MAX_RECORD_BYTES {
            return Err(record_too_large(text.line(), ""));
        }
        let alone = whole_value(line.trim_end()).err();
        let stands_alone = alone.as_ref().is_some_and(|error| {
            if error.is_eof() {
                // Unless an object follows, this is a cut-off file or the top of an indented object.
                after.trim_start_matches(['\r', '\n']).starts_with('{')
                    && !line.trim_end().ends_with('[')
            } else {
                let unread = line
                    .get(offset_of(error, line).saturating_sub(2)..)
                    .unwrap_or(line);
                line.len() < rest.len() && !unread.contains("}{") && !unread.contains("} {")
            }
        });
        let shares_line = self.last_line == text.line();
        match alone {
            Some(error) if stands_alone && !shares_line && !self.has_long_records => {
                record.begin(text.line(), line.trim_end());
                record.reject(format!(
                    "the line is not valid JSON: {}",
                    cause(&error, line)
                ));
                text.advance(line.len());
                Ok(())
            }
            _ => Err(match whole_value(rest) {
                Err(error) => self.input.refuse(&error),
                Ok(_) => invalid(text.line(), "unexpected text"),
            }),
        }
    }
}
