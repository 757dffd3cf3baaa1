//! Files of saved messages, whose records are in `payload` or `payload.usageEvents`.

use std::collections::VecDeque;

use super::message::message_records;
use super::object::ObjectReader;
use crate::path::Wanted;
use crate::record::{Record, Rows};
use crate::refusal::Refusal;

pub(super) struct Envelopes<R> {
    rows: R,
    objects: ObjectReader,
    /// Those of the last envelope that are still to come, and its line.
    records: VecDeque<String>,
    line: u64,
}

impl<R> Envelopes<R> {
    pub fn new(rows: R, wanted: &[Wanted]) -> Self {
        Self {
            rows,
            objects: ObjectReader::new(wanted),
            records: VecDeque::new(),
            line: 0,
        }
    }
}

pub(super) trait ObjectRows: Rows {
    /// Of the record last read.
    fn objects(&self) -> &ObjectReader;
}

impl<R: ObjectRows> Rows for Envelopes<R> {
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        loop {
            if let Some(json) = self.records.pop_front() {
                self.objects.read(&json, self.line, record)?;
                return Ok(true);
            }
            if !self.rows.read(record)? {
                return Ok(false);
            }
            if !self.rows.objects().is_envelope(record) {
                return Ok(true);
            }
            match message_records(record.source()) {
                Ok(records) => self.records.extend(records.into_iter().map(String::from)),
                Err(refusal) => {
                    record.reject(refusal.reason);
                    return Ok(true);
                }
            }
            self.line = record.line();
        }
    }
}
