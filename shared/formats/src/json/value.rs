//! Looks into JSON values without building them.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::whole_value;
use crate::Cell;
use crate::limits::MAX_NESTING;
use crate::path::{self, Found};

pub(crate) const TWICE: &str = "appears twice";
const BAD_ESCAPE: &str = "has a \\u escape that is no character";

/// The first member of an XML element that has both text and attributes. Such an object reads as its text.
pub(crate) const OWN_TEXT: &str = "#text";

/// Hands over the raw name and value of each member of the object that `text` starts with,
/// and returns the object's length.
pub(super) fn scan_object<'a>(
    text: &'a str,
    each: impl FnMut(&'a str, &'a str),
) -> serde_json::Result<usize> {
    struct Members<F>(F);

    impl<'a, F: FnMut(&'a str, &'a str)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                (self.0)(name.get(), value.get());
            }
            Ok(())
        }
    }

    let mut parser = serde_json::Deserializer::from_str(text);
    parser.deserialize_map(Members(each))?;
    Ok(parser.into_iter::<IgnoredAny>().byte_offset())
}

/// Visits the members of a valid value. Anything but an object has none.
pub(crate) fn for_each_member<'a>(value: &'a str, each: impl FnMut(&'a str, &'a str)) {
    if value.starts_with('{') {
        scan_object(value, each).ok();
    }
}

/// The items of a valid value. Anything but an array has none.
pub(crate) fn items(value: &str) -> impl Iterator<Item = &str> {
    serde_json::from_str::<Vec<&RawValue>>(value)
        .unwrap_or_default()
        .into_iter()
        .map(RawValue::get)
}

/// What is between a string's quotes, if it has no escapes.
#[inline]
pub(super) fn plain_text(raw: &str) -> Option<&str> {
    let inner = raw.strip_prefix('"')?.strip_suffix('"')?;
    memchr::memchr(b'\\', inner.as_bytes())
        .is_none()
        .then_some(inner)
}

fn decode(raw: &str) -> Option<Cow<'_, str>> {
    plain_text(raw)
        .map(Cow::Borrowed)
        .or_else(|| serde_json::from_str(raw).map(Cow::Owned).ok())
}

/// A string's text, or any other value as it is written.
pub(crate) fn text_of(raw: &str) -> Cow<'_, str> {
    raw.starts_with('"')
        .then(|| decode(raw))
        .flatten()
        .unwrap_or(Cow::Borrowed(raw))
}

/// Follows the rest of a path into a cell. The text of the result is kept in `scratch`.
pub(crate) fn follow<'a>(
    cell: Cell<'_>,
    path: &str,
    scratch: &'a mut String,
) -> Result<Cell<'a>, &'static str> {
    scratch.clear();
    match cell {
        Cell::Nested(raw) => descend(raw, path, scratch),
        Cell::Text(text) if let Some(raw) = embedded(text) => descend(raw, path, scratch),
        // As below, a lone value is its own first item.
        Cell::Text(text) if path == "[0]" => Ok(Cell::Text(kept(text, scratch))),
        Cell::Number(text) if path == "[0]" => Ok(Cell::Number(kept(text, scratch))),
        Cell::Bool(value) if path == "[0]" => Ok(Cell::Bool(value)),
        Cell::Instant(at) if path == "[0]" => Ok(Cell::Text(kept(&at.to_string(), scratch))),
        Cell::Civil(at) if path == "[0]" => Ok(Cell::Text(kept(&at.to_string(), scratch))),
        _ => Ok(Cell::Missing),
    }
}

/// The object or array that a text holds.
fn embedded(text: &str) -> Option<&str> {
    text.trim_start()
        .starts_with(['{', '['])
        .then(|| whole_value(text).ok())
        .flatten()
        .filter(|raw| raw.len() < 2 * MAX_NESTING || depth(raw) <= MAX_NESTING)
}

fn descend<'a>(raw: &str, path: &str, scratch: &'a mut String) -> Result<Cell<'a>, &'static str> {
    if path.is_empty() {
        return cell_of(raw, scratch);
    }
    if raw.starts_with('"') {
        return follow(Cell::Text(&decode(raw).ok_or(BAD_ESCAPE)?), path, scratch);
    }
    if let Some((index, rest)) = path::split_index(path) {
        // XML cannot tell a list of one from a single child.
        let item = if raw.starts_with('[') {
            items(raw).nth(index)
        } else {
            (index == 0).then_some(raw)
        };
        return item.map_or(Ok(Cell::Missing), |item| descend(item, rest, scratch));
    }
    let path = path::next_name(path);
    let mut members = Vec::new();
    for_each_member(raw, |name, value| members.push((text_of(name), value)));
    match path::find(path, members.iter().map(|(name, _)| name)) {
        Found::Nowhere => Ok(Cell::Missing),
        Found::Twice => Err(TWICE),
        Found::At { index, used } => descend(members[index].1, &path[used..], scratch),
    }
}

fn cell_of<'a>(raw: &str, scratch: &'a mut String) -> Result<Cell<'a>, &'static str> {
    Ok(match raw.as_bytes().first() {
        Some(b'"') => Cell::Text(kept(&decode(raw).ok_or(BAD_ESCAPE)?, scratch)),
        Some(b'{')
            if raw
                .strip_prefix("{\"")
                .is_some_and(|rest| rest.starts_with(OWN_TEXT)) =>
        {
            return descend(raw, OWN_TEXT, scratch);
        }
        Some(b'{' | b'[') => Cell::Nested(kept(raw, scratch)),
        Some(b'n') => Cell::Null,
        Some(b't') => Cell::Bool(true),
        Some(b'f') => Cell::Bool(false),
        _ => Cell::Number(kept(raw, scratch)),
    })
}

fn kept<'a>(text: &str, scratch: &'a mut String) -> &'a str {
    scratch.push_str(text);
    scratch
}

/// How deep a valid value nests.
pub(super) fn depth(raw: &str) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0, 0, false);
    let mut bytes = raw.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth -= 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
