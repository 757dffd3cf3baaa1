//! Turns one JSON object into a record.

use std::ops::Range;

use serde::de::IgnoredAny;

use super::value::{depth, for_each_member, plain_text, scan_object, text_of};
use super::{cause, whole_value};
use crate::Refusal;
use crate::layout::FAULT_MEMBER;
use crate::limits::{
    MAX_NESTING, MAX_RECORD_BYTES, check_columns, check_nesting, record_too_large,
};
use crate::path::{self, Found, Wanted};
use crate::record::{Record, Value};

/// Reads records that arrive one by one: messages, hand-overs and replays.
pub struct JsonRecords {
    objects: ObjectReader,
    record: Record,
}

impl JsonRecords {
    pub fn new(wanted: &[Wanted]) -> Self {
        Self {
            objects: ObjectReader::new(wanted),
            record: Record::default(),
        }
    }

    /// Anything but one JSON object within the limits gives a record with a fault.
    pub fn parse(&mut self, json: &[u8], line: u64) -> &Record {
        match str::from_utf8(json) {
            Ok(text) => {
                if let Err(refusal) =
                    self.objects
                        .read(text.trim_start_matches('\u{feff}'), line, &mut self.record)
                {
                    self.record.reject(refusal.reason);
                }
            }
            Err(_) => {
                self.record.begin(line, &json.escape_ascii().to_string());
                self.record
                    .reject("the record is not UTF-8 text".to_owned());
            }
        }
        &self.record
    }
}

/// Finds the wanted fields in objects. It searches the names anew only when they change.
pub(crate) struct ObjectReader {
    wanted: Vec<Wanted>,
    /// The raw name and value of each member of the object last scanned.
    members: Vec<(Range<usize>, Range<usize>)>,
    /// The raw names, end to end, for which `places` and `fault_index` hold.
    known_names: String,
    places: Vec<Found>,
    fault_index: Option<usize>,
}

impl ObjectReader {
    pub fn new(wanted: &[Wanted]) -> Self {
        Self {
            wanted: wanted.to_vec(),
            members: Vec::new(),
            known_names: String::new(),
            places: vec![Found::Nowhere; wanted.len()],
            fault_index: None,
        }
    }

    /// Makes a record of a text that should be exactly one object.
    pub fn read(&mut self, text: &str, line: u64, record: &mut Record) -> Result<(), Refusal> {
        let text = text.trim_ascii();
        record.begin(line, text);
        if text.len() > MAX_RECORD_BYTES * EXPANSION_AS_JSON {
            return Err(record_too_large(line, ""));
        }
        if self.scan(text).is_ok_and(|len| len == text.len()) {
            return self.pick(record);
        }
        let cause = whole_value(text).err().map(|error| cause(&error));
        record.reject(format!(
            "the record is not valid JSON: {}",
            cause.unwrap_or_default()
        ));
        Ok(())
    }

    /// Returns the length of the value that `text` starts with.
    pub(super) fn scan(&mut self, text: &str) -> serde_json::Result<usize> {
        self.members.clear();
        if !text.starts_with('{') {
            let mut parser = serde_json::Deserializer::from_str(text);
            <IgnoredAny as serde::Deserialize>::deserialize(&mut parser)?;
            return Ok(parser.into_iter::<IgnoredAny>().byte_offset());
        }
        let range = |part: &str| {
            let start = part.as_ptr().addr() - text.as_ptr().addr();
            start..start + part.len()
        };
        scan_object(text, |name, value| {
            self.members.push((range(name), range(value)))
        })
    }

    /// Completes a record whose source is the value last scanned.
    pub(super) fn pick(&mut self, record: &mut Record) -> Result<(), Refusal> {
        if !record.source().starts_with('{') {
            record.reject("the record is not a JSON object".to_owned());
            return Ok(());
        }
        self.learn_names(record.source())?;
        let row = &mut record.row;
        for (_, range) in &self.members {
            let raw = &row.text[range.clone()];
            row.values.push(match raw.as_bytes()[0] {
                b'"' if plain_text(raw).is_some() => Value::Text(range.start + 1..range.end - 1),
                b'-' | b'0'..=b'9' => Value::Number(range.clone()),
                // The rest stays raw until a wanted field needs it.
                first => {
                    if matches!(first, b'{' | b'[') && raw.len() >= 2 * MAX_NESTING {
                        check_nesting(1 + depth(raw))?;
                    }
                    Value::Nested(range.clone())
                }
            });
        }
        match self.earlier_fault(record.source()) {
            Some(fault) => record.reject(fault),
            None => record.pick(&self.wanted, &self.places),
        }
        Ok(())
    }

    fn learn_names(&mut self, object: &str) -> Result<(), Refusal> {
        let raw_names = self.members.iter().map(|(name, _)| &object[name.clone()]);
        if raw_names
            .clone()
            .try_fold(self.known_names.as_str(), |rest, name| {
                rest.strip_prefix(name)
            })
            == Some("")
        {
            return Ok(());
        }
        check_columns(self.members.len())?;
        self.known_names.clear();
        self.known_names.extend(raw_names.clone());
        let names: Vec<_> = raw_names.map(text_of).collect();
        for (place, field) in self.places.iter_mut().zip(&self.wanted) {
            *place = path::find(field.path.as_str(), names.iter());
        }
        self.fault_index = names.iter().position(|name| name == FAULT_MEMBER);
        Ok(())
    }

    fn earlier_fault(&self, object: &str) -> Option<String> {
        let raw = &object[self.members[self.fault_index?].1.clone()];
        is_filled_string(raw).then(|| text_of(raw).into_owned())
    }

    /// The member that seems to hold the records, if the object last read has no required field.
    pub fn nested_records(&self, record: &Record) -> Option<String> {
        let mut required = self
            .wanted
            .iter()
            .zip(&self.places)
            .filter(|(field, _)| field.required)
            .peekable();
        required.peek()?;
        required
            .all(|(_, place)| *place == Found::Nowhere)
            .then(|| list_of_objects(record.source()))
            .flatten()
    }
}

/// A row within the limit must still be readable once names and escapes have made JSON of it.
const EXPANSION_AS_JSON: usize = 8;

fn list_of_objects(object: &str) -> Option<String> {
    let mut found = None;
    for_each_member(object, |name, value| {
        if found.is_some() {
            return;
        }
        let name = text_of(name);
        found = match value.strip_prefix('[') {
            Some(items) => items
                .trim_start()
                .starts_with('{')
                .then(|| name.into_owned()),
            None => list_of_objects(value).map(|inner| format!("{name}.{inner}")),
        };
    });
    found
}

/// Whether `text` is an object that already states its fault, as a replayed record does.
pub(crate) fn states_fault(text: &str) -> bool {
    let mut has_fault = false;
    if whole_value(text).is_ok() {
        for_each_member(text, |name, value| {
            has_fault |= text_of(name) == FAULT_MEMBER && is_filled_string(value)
        });
    }
    has_fault
}

fn is_filled_string(raw: &str) -> bool {
    raw.starts_with('"') && raw.len() > 2
}
