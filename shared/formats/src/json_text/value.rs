//! Looks into JSON values without building them.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use wide::u8x16;

use crate::cell::{Span, Value};
use crate::scan::{self, any_of};

/// Where a member lies in its object's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Member {
    /// With its quotes.
    pub name: Span,
    /// Anything but a number or a string without escapes stays raw, as [`Value::Nested`].
    pub value: Value,
}

/// Checks the value that `text` starts with, lists its members if it has any, and returns its length.
/// `valid` holds objects and lists that need no check where they stand at the same place.
#[inline]
pub(crate) fn scan(
    text: &str,
    valid: &[String],
    members: &mut Vec<Member>,
) -> serde_json::Result<usize> {
    members.clear();
    if !text.starts_with('{') {
        return value_len(text);
    }
    scan_plain_object(text, valid, members).map_or_else(|| scan_any_object(text, members), Ok)
}

fn scan_any_object(text: &str, members: &mut Vec<Member>) -> serde_json::Result<usize> {
    let span = |part: &str| {
        let start = part.as_ptr().addr() - text.as_ptr().addr();
        Span::new(start, start + part.len())
    };
    members.clear();
    scan_object(text, |name, value| {
        members.push(Member {
            name: span(name),
            value: match plain_text(value) {
                Some(inner) => Value::Text(span(inner)),
                None => raw_value(text.as_bytes(), span(value)),
            },
        })
    })
}

/// A short cut for a valid object whose names have no escapes.
#[inline]
fn scan_plain_object(text: &str, valid: &[String], members: &mut Vec<Member>) -> Option<usize> {
    let bytes = text.as_bytes();
    let after_space = |mut at: usize| {
        while let Some(b' ' | b'\n' | b'\r' | b'\t') = bytes.get(at) {
            at += 1;
        }
        at
    };
    let string_end = |start: usize| {
        (*bytes.get(start)? == b'"').then_some(())?;
        let end = first_unwritable(bytes, start + 1)?;
        (bytes[end] == b'"').then_some(end + 1)
    };
    let mut at = 0;
    loop {
        let start = after_space(at + 1);
        let name = Span::new(start, string_end(start)?);
        let colon = after_space(name.end);
        (*bytes.get(colon)? == b':').then_some(())?;
        let start = after_space(colon + 1);
        let (value, end) = match string_end(start) {
            Some(end) => (Value::Text(Span::new(start + 1, end - 1)), end),
            None => {
                let rest = &text[start..];
                let end = start
                    + match valid.get(members.len()) {
                        Some(valid) if !valid.is_empty() && rest.starts_with(valid) => valid.len(),
                        _ => value_len(rest).ok()?,
                    };
                (raw_value(bytes, Span::new(start, end)), end)
            }
        };
        members.push(Member { name, value });
        at = after_space(end);
        match bytes.get(at)? {
            b',' => {}
            b'}' => return Some(at + 1),
            _ => return None,
        }
    }
}

/// The first byte that a JSON string cannot hold as it is.
#[inline(always)]
fn first_unwritable(bytes: &[u8], start: usize) -> Option<usize> {
    let is_control = |lanes: u8x16| lanes.min(u8x16::splat(0x1f)).simd_eq(lanes);
    scan::first(bytes, start, |lanes| {
        any_of([b'"', b'\\'])(lanes) | is_control(lanes)
    })
}

#[inline]
fn raw_value(bytes: &[u8], span: Span) -> Value {
    match bytes[span.start] {
        b'-' | b'0'..=b'9' => Value::Number(span),
        _ => Value::Nested(span),
    }
}

#[inline]
fn value_len(text: &str) -> serde_json::Result<usize> {
    let mut parser = serde_json::Deserializer::from_str(text);
    IgnoredAny::deserialize(&mut parser)?;
    Ok(parser.into_iter::<IgnoredAny>().byte_offset())
}

/// Checks that `text` is one JSON value, and returns it without the white space around it.
pub(crate) fn whole_value(text: &str) -> serde_json::Result<&str> {
    serde_json::from_str::<&RawValue>(text).map(RawValue::get)
}

/// What is wrong in `text`, without the error's position, which does not count from the file's start.
pub(crate) fn cause(error: &serde_json::Error, text: &str) -> String {
    let (before, found) =
        text.split_at(text.floor_char_boundary(offset_of(error, text).saturating_sub(1)));
    if let Some(word) = ["NaN", "Infinity"]
        .iter()
        .find(|word| found.starts_with(*word))
    {
        let name = before.trim_end_matches([' ', '-']).strip_suffix("\":");
        let place = match name.and_then(|name| name.rsplit_once('"')) {
            Some((_, name)) => format!("of `{name:.80}`"),
            None => format!("in column {}", error.column()),
        };
        return format!("the `{word}` {place} must be a number or null");
    }
    let message = error.to_string();
    message
        .rsplit_once(" at line ")
        .map_or(message.as_str(), |(cause, _)| cause)
        .to_owned()
}

pub(crate) fn offset_of(error: &serde_json::Error, text: &str) -> usize {
    let lines_before = text
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1));
    lines_before.map(str::len).sum::<usize>() + error.column()
}

/// Hands over the raw name and value of each member of the object that `text` starts with,
/// and returns the object's length.
fn scan_object<'a>(text: &'a str, each: impl FnMut(&'a str, &'a str)) -> serde_json::Result<usize> {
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

/// An object's members in their order, each with its value as JSON.
pub fn members_of(object: &str) -> serde_json::Result<Vec<(Cow<'_, str>, &str)>> {
    let mut members = Vec::new();
    scan_object(object, |name, value| members.push((text_of(name), value)))?;
    Ok(members)
}

/// Reads one object after another, in a buffer that it reuses.
#[derive(Default)]
pub struct MemberTexts(Vec<Member>);

impl MemberTexts {
    /// Each member's name as it is written, with a string's text, or any other value as it is written.
    #[inline]
    pub fn of<'a>(
        &mut self,
        object: &'a str,
    ) -> serde_json::Result<impl Iterator<Item = (&'a str, Cow<'a, str>)>> {
        scan(object, &[], &mut self.0)?;
        Ok(self.0.iter().map(move |Member { name, value }| {
            let text = match value {
                Value::Text(span) | Value::Number(span) => object[span.range()].into(),
                Value::Nested(span) => text_of(&object[span.range()]),
                _ => Cow::default(),
            };
            (&object[name.start + 1..name.end - 1], text)
        }))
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
fn plain_text(raw: &str) -> Option<&str> {
    let inner = raw.strip_prefix('"')?.strip_suffix('"')?;
    memchr::memchr(b'\\', inner.as_bytes())
        .is_none()
        .then_some(inner)
}

pub(super) fn decode(raw: &str) -> Option<Cow<'_, str>> {
    plain_text(raw)
        .map(Cow::Borrowed)
        .or_else(|| serde_json::from_str(raw).map(Cow::Owned).ok())
}

/// A string's text, or any other value as it is written.
pub fn text_of(raw: &str) -> Cow<'_, str> {
    raw.starts_with('"')
        .then(|| decode(raw))
        .flatten()
        .unwrap_or(Cow::Borrowed(raw))
}

/// How deep a valid value nests.
pub(crate) fn depth(raw: &str) -> usize {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_cut_agrees_with_the_parser() {
        const OBJECT: &str = r#"{"id":"a text of more than sixteen bytes, é", "n" : -1.5e3,"e":"a\"b","o":{"l":[1,null]},"t":true}x"#;
        let signs: Vec<_> = "{}[]\":,\\ \n\t\u{1}\u{7f}-0.eé".chars().collect();
        let mut taken = 0;
        for seed in 0..20_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut chars: Vec<_> = OBJECT.chars().collect();
            for _ in 0..random.u8(..3) {
                let at = random.usize(1..chars.len());
                let removed = at..at + random.usize(..2);
                chars.splice(removed, random.choice(&signs).copied());
            }
            chars.truncate(random.usize(1..4 * chars.len()));
            let text = String::from_iter(chars);
            let (mut quick, mut general) = (Vec::new(), Vec::new());
            let valid = ["", "", "", r#"{"l":[1,null]}"#].map(String::from);
            if let Some(len) = scan_plain_object(&text, &valid, &mut quick) {
                assert_eq!(
                    scan_any_object(&text, &mut general).ok(),
                    Some(len),
                    "{text}"
                );
                assert_eq!(quick, general, "{text}");
                taken += 1;
            }
        }
        assert!((5000..15_000).contains(&taken), "{taken}");
    }
}
