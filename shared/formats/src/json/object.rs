//! Turns one JSON object into a record.

use super::message::PAYLOAD;
use crate::cell::Value;
use crate::json_text::{self, Member, cause, depth, text_of, whole_value};
use crate::layout::FAULT_MEMBER;
use crate::limits::{
    MAX_NESTING, MAX_RECORD_BYTES, check_columns, check_nesting, record_too_large,
};
use crate::path::{self, Found, Wanted};
use crate::record::{Picks, REMEMBERED_BYTES_MAX, Record};
use crate::refusal::Refusal;

/// A row within the limit must still be readable once names and escapes have made JSON of it.
const EXPANSION_AS_JSON: usize = 8;
const CHECKED_MEMBERS_MAX: usize = 64;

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
    picks: Picks,
    /// Those of the object last scanned.
    members: Vec<Member>,
    /// By place, the last object or list that was checked. Neighbours often have the same.
    checked: Vec<String>,
    /// The raw names, end to end, for which `picks` and the indexes hold.
    known_names: String,
    fault_index: Option<usize>,
    /// That of `payload`, if the wanted fields seem to be inside it.
    payload_index: Option<usize>,
}

impl ObjectReader {
    pub fn new(wanted: &[Wanted]) -> Self {
        Self {
            picks: Picks::new(wanted),
            members: Vec::new(),
            checked: Vec::new(),
            known_names: String::new(),
            fault_index: None,
            payload_index: None,
        }
    }

    pub fn wanted(&self) -> &[Wanted] {
        &self.picks.wanted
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
        let cause = whole_value(text).err().map(|error| cause(&error, text));
        record.reject(format!(
            "the record is not valid JSON: {}",
            cause.unwrap_or_default()
        ));
        Ok(())
    }

    /// Returns the length of the value that `text` starts with.
    #[inline]
    pub(super) fn scan(&mut self, text: &str) -> serde_json::Result<usize> {
        json_text::scan(text, &self.checked, &mut self.members)
    }

    /// Completes a record whose source is the value last scanned.
    #[inline]
    pub(super) fn pick(&mut self, record: &mut Record) -> Result<(), Refusal> {
        let object = record.source();
        if !object.starts_with('{') {
            let hint = match object.starts_with('[') {
                true => "; for a row that is a list, `input.columns` must name each of its values",
                false => "",
            };
            record.reject(format!("the record is not a JSON object{hint}"));
            return Ok(());
        }
        if !self.knows_names(object) {
            self.learn_names(object)?;
        }
        for (place, member) in self.members.iter().enumerate() {
            if let Value::Nested(raw) = member.value {
                check_nested(&object[raw.range()], place, &mut self.checked)?;
            }
        }
        let fault = self.earlier_fault(object);
        let values = self.members.iter().map(|member| member.value);
        record.row.values.extend(values);
        match fault {
            Some(fault) => record.reject(fault),
            None => record.pick(&self.picks),
        }
        Ok(())
    }

    #[inline]
    fn knows_names(&self, object: &str) -> bool {
        let mut names = (self.members.iter()).map(|member| &object.as_bytes()[member.name.range()]);
        names.try_fold(self.known_names.as_bytes(), <[u8]>::strip_prefix) == Some(&[])
    }

    fn learn_names(&mut self, object: &str) -> Result<(), Refusal> {
        check_columns(self.members.len())?;
        let raw_names = self
            .members
            .iter()
            .map(|member| &object[member.name.range()]);
        self.known_names.clear();
        self.known_names.extend(raw_names.clone());
        let names: Vec<_> = raw_names.map(text_of).collect();
        self.picks.locate(|path| path::find(path, names.iter()));
        self.fault_index = names.iter().position(|name| name == FAULT_MEMBER);
        self.payload_index = (names.iter().position(|name| name == PAYLOAD)).filter(|&payload| {
            let reads_it =
                |place: &Found| matches!(place, Found::At { index, .. } if *index == payload);
            let (found, required) = self.required_fields();
            !self.picks.places.iter().any(reads_it) && (names.len() == 1 || found * 2 < required)
        });
        Ok(())
    }

    #[inline]
    fn earlier_fault(&self, object: &str) -> Option<String> {
        match self.members[self.fault_index?].value {
            Value::Text(text) if !text.range().is_empty() => Some(object[text.range()].to_owned()),
            Value::Nested(raw) if object[raw.range()].starts_with('"') => {
                Some(text_of(&object[raw.range()]).into_owned())
            }
            _ => None,
        }
    }

    /// How many of them the object last read has, and how many there are.
    fn required_fields(&self) -> (usize, usize) {
        let fields = self.picks.wanted.iter().zip(&self.picks.places);
        let required = fields.filter(|(field, _)| field.required);
        let found = required
            .clone()
            .filter(|(_, place)| **place != Found::Nowhere);
        (found.count(), required.count())
    }

    /// Whether the record last read has none of them.
    pub fn lacks_required_fields(&self, record: &Record) -> bool {
        let mut fields = self.picks.wanted.iter().zip(&self.picks.places);
        !fields.any(|(field, place)| field.required && *place != Found::Nowhere)
            && record.fault().is_none()
            && self.required_fields().1 > 0
    }

    /// Whether the record last read is a message that holds the records.
    #[inline]
    pub(super) fn is_envelope(&self, record: &Record) -> bool {
        self.payload_index.is_some_and(|index| {
            record.fault().is_none()
                && matches!(record.row.values[index], Value::Nested(raw) if record.source()[raw.range()].starts_with(['{', '[']))
        })
    }
}

/// `raw` is valid JSON.
fn check_nested(raw: &str, place: usize, checked: &mut Vec<String>) -> Result<(), Refusal> {
    if !raw.starts_with(['{', '[']) || checked.get(place).is_some_and(|checked| checked == raw) {
        return Ok(());
    }
    if raw.len() >= 2 * MAX_NESTING {
        check_nesting(1 + depth(raw))?;
    }
    if place < CHECKED_MEMBERS_MAX && raw.len() <= REMEMBERED_BYTES_MAX {
        checked.resize(checked.len().max(place + 1), String::new());
        raw.clone_into(&mut checked[place]);
    }
    Ok(())
}
