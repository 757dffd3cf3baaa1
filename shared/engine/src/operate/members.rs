//! A source record's members in their order, as cells to show and to change.

use meterpost_formats::{ObjectWriter, members_of};
use serde_json::value::RawValue;

use crate::{Error, Result};

/// Excel cuts a cell at 32,767 UTF-16 units.
const CELL_BYTES_MAX: usize = 30_000;
const CUT_SHORT: &str = " … (too long for a cell; left as it is, the whole value is replayed)";

/// Each name with its value as JSON.
pub struct Members(Vec<(String, String)>);

impl Members {
    pub fn parse(object: &str) -> Result<Self> {
        let members = members_of(object)
            .map_err(|cause| Error::Unreadable(format!("a logged record is damaged: {cause}")))?;
        let owned = members
            .into_iter()
            .map(|(name, json)| (name.into(), json.into()));
        Ok(Self(owned.collect()))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    /// Each name with its whole text.
    pub fn texts(&self) -> impl Iterator<Item = (&str, String)> {
        (self.0.iter()).map(|(name, json)| (name.as_str(), text_of(json)))
    }

    pub fn json(&self, name: &str) -> Option<&str> {
        let (_, json) = self.0.iter().find(|(known, _)| known == name)?;
        Some(json)
    }

    pub fn text(&self, name: &str) -> String {
        self.json(name).map(text_of).unwrap_or_default()
    }

    /// The text as far as a spreadsheet holds it.
    pub fn cell(&self, name: &str) -> String {
        let mut text = self.text(name);
        if text.len() > CELL_BYTES_MAX {
            text.truncate(text.floor_char_boundary(200));
            text.push_str(CUT_SHORT);
        }
        text
    }

    pub fn is_number(&self, name: &str) -> bool {
        self.json(name)
            .is_some_and(|json| matches!(json.as_bytes(), [b'-' | b'0'..=b'9', ..]))
    }

    /// A number, a truth value, a list or an object stays one if `text` is one too. So does a
    /// workbook's number, whose point `input.decimal` would take for thousands in a text.
    pub fn set(&mut self, name: &str, text: &str, is_number: bool) -> Result<(), String> {
        if text.ends_with(CUT_SHORT) {
            return Err("is only the start of a long value, so it cannot be changed here".into());
        }
        let was_typed = self
            .json(name)
            .is_some_and(|json| json != "null" && !json.starts_with('"'));
        let json = match serde_json::from_str::<&RawValue>(text) {
            Ok(value) if was_typed || is_number => value.get().replace(['\r', '\n'], " "),
            Err(cause) if was_typed && text.starts_with(['{', '[']) => {
                return Err(format!("is no longer JSON: {cause}"));
            }
            _ => serde_json::to_string(text).expect("text is JSON"),
        };
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, value)) => *value = json,
            None => self.0.push((name.into(), json)),
        }
        Ok(())
    }

    pub fn to_json(&self) -> String {
        let mut out = Vec::new();
        let mut object = ObjectWriter::new(&mut out);
        for (name, json) in &self.0 {
            object.member(name).extend_from_slice(json.as_bytes());
        }
        object.finish();
        String::from_utf8(out).expect("it is made of text")
    }
}

fn text_of(json: &str) -> String {
    serde_json::from_str::<Option<String>>(json)
        .map_or_else(|_| json.into(), Option::unwrap_or_default)
}
