//! A record's identity under `key: content`.
//!
//! Ledgers store these hashes, so any change to the bytes that are hashed bills old usage again.
//! They are the record's non-empty members, sorted by lower-case name. A member is its name, a tag
//! and its value; name and value each follow their length, as four little-endian bytes.
//!
//! Tools respell numbers, times, truth values, nulls and accents when they save or convert a file,
//! so each of these is hashed in one form. No setting plays a part, or changing it would change the hash.

use std::borrow::Cow;

use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::accents::composed;
use crate::cell::{Cell, Row};
use crate::json_text;
use crate::path::trim_name;

const TEXT: u8 = b't';
const NUMBER: u8 = b'n';
const TIME: u8 = b'd';
const FAULTY: u8 = 0xff;
const OBJECT: u8 = b'o';
const ARRAY: u8 = b'a';

/// A table's columns as they are hashed: each name with its index.
#[derive(Clone, Debug, Default)]
pub(crate) struct ColumnOrder(Vec<(String, usize)>);

impl ColumnOrder {
    pub fn new(columns: &[String]) -> Self {
        let mut order: Vec<_> = columns
            .iter()
            .map(|name| hashed_name(name).into_owned())
            .zip(0..)
            .collect();
        order.sort();
        Self(order)
    }
}

pub(crate) fn of_row(row: &Row, order: &ColumnOrder) -> [u8; 16] {
    let mut bytes = Vec::with_capacity(row.text.len() + 32 * order.0.len());
    for (name, index) in &order.0 {
        write_member(name, row.cell(&row.values[*index]), &mut bytes);
    }
    digest(&bytes)
}

pub(crate) fn of_json(object: &str) -> [u8; 16] {
    let mut bytes = Vec::with_capacity(2 * object.len());
    write_members(object, &mut bytes);
    digest(&bytes)
}

/// Such a record's values cannot be told apart, so its text stands for it. The fault's wording plays
/// no part, so that it can change.
pub(crate) fn of_faulty(packed: &[u8]) -> [u8; 16] {
    digest(&[&[FAULTY], packed].concat())
}

fn digest(bytes: &[u8]) -> [u8; 16] {
    std::array::from_fn({
        let hash = blake3::hash(bytes);
        move |index| hash.as_bytes()[index]
    })
}

fn hashed_name(name: &str) -> Cow<'_, str> {
    let name = trim_name(name);
    if name
        .bytes()
        .all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase())
    {
        return name.into();
    }
    composed(name).to_lowercase().into()
}

fn write_members(object: &str, out: &mut Vec<u8>) {
    let mut members = Vec::with_capacity(16);
    json_text::for_each_member(object, |name, value| {
        let hashed = match json_text::text_of(name) {
            Cow::Borrowed(text) => hashed_name(text),
            Cow::Owned(text) => hashed_name(&text).into_owned().into(),
        };
        members.push((hashed, name, value))
    });
    members.sort_unstable();
    for (name, _, value) in members {
        write_member(&name, Cell::Nested(value), out);
    }
}

fn write_member(name: &str, cell: Cell<'_>, out: &mut Vec<u8>) {
    let start = out.len();
    framed(out, |out| out.extend_from_slice(name.as_bytes()));
    if write_value(cell, out) == 0 {
        out.truncate(start);
    }
}

/// Returns the length of the value, which is 0 for an empty one.
fn write_value(cell: Cell<'_>, out: &mut Vec<u8>) -> usize {
    match cell {
        Cell::Missing | Cell::Null => write_text("", out),
        Cell::Text(text) | Cell::Number(text) | Cell::NotJson(text) => write_text(text, out),
        Cell::Bool(truth) => write_text(if truth { "true" } else { "false" }, out),
        Cell::Instant(instant) => write_time(Offset::UTC.to_datetime(instant), out),
        Cell::Civil(civil) => write_time(civil, out),
        Cell::Nested(object) if object.starts_with('{') => {
            out.push(OBJECT);
            framed(out, |out| write_members(object, out))
        }
        Cell::Nested(array) if array.starts_with('[') => {
            out.push(ARRAY);
            framed(out, |out| {
                for item in json_text::items(array) {
                    write_value(Cell::Nested(item), out);
                }
            })
        }
        Cell::Nested(scalar) => write_text(&json_text::text_of(scalar), out),
    }
}

fn write_text(text: &str, out: &mut Vec<u8>) -> usize {
    let text = text.trim_ascii();
    if let Some(number) = Number::parse(text) {
        out.push(NUMBER);
        return framed(out, |out| number.write(out));
    }
    if let Some(time) = iso_time(text) {
        return write_time(time, out);
    }
    let text = [("null", ""), ("true", "true"), ("false", "false")]
        .into_iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(text))
        .map_or(text, |(_, spelling)| spelling);
    out.push(TEXT);
    framed(out, |out| out.extend_from_slice(composed(text).as_bytes()))
}

/// `2.50`, `2,5` or `25E-1`, but not `007` or `12e45`, which are ids.
struct Number<'a> {
    is_negative: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: i16,
}

impl<'a> Number<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let digits =
            |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let unsigned = text.strip_prefix('-');
        let (whole, rest) = digits(unsigned.unwrap_or(text));
        if matches!(whole.as_bytes(), [] | [b'0', _, ..]) {
            return None;
        }
        let (fraction, rest) = rest.strip_prefix(['.', ',']).map_or(("", rest), digits);
        let exponent = match rest.as_bytes() {
            [] => 0,
            [b'e' | b'E', b'+' | b'-', ..] => rest[1..].parse().ok()?,
            _ => return None,
        };
        Some(Self {
            is_negative: unsigned.is_some(),
            whole,
            fraction,
            exponent,
        })
    }

    /// The sign, the digits without zeros at either end, and the power of ten. Zero is `0`.
    fn write(&self, out: &mut Vec<u8>) {
        let fraction = self.fraction.trim_end_matches('0');
        let (head, tail, shift) = match (self.whole, fraction) {
            ("0", "") => return out.push(b'0'),
            (whole, "") => {
                let head = whole.trim_end_matches('0');
                (head, "", (whole.len() - head.len()) as i32)
            }
            ("0", _) => (
                "",
                fraction.trim_start_matches('0'),
                -(fraction.len() as i32),
            ),
            (whole, _) => (whole, fraction, -(fraction.len() as i32)),
        };
        out.push(if self.is_negative { b'-' } else { b'+' });
        out.extend_from_slice(head.as_bytes());
        out.extend_from_slice(tail.as_bytes());
        out.extend_from_slice(&(shift + i32::from(self.exponent)).to_le_bytes());
    }
}

/// An ISO 8601 date or time, in UTC if it has an offset.
fn iso_time(text: &str) -> Option<DateTime> {
    let [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..] = text.as_bytes() else {
        return None;
    };
    let pieces = Pieces::parse(text).ok()?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    match pieces.to_numeric_offset() {
        None if pieces.time_zone_annotation().is_some() => None,
        None => Some(civil),
        Some(offset) if offset.seconds() == 0 => Some(civil),
        Some(offset) => Some(Offset::UTC.to_datetime(offset.to_timestamp(civil).ok()?)),
    }
}

fn write_time(time: DateTime, out: &mut Vec<u8>) -> usize {
    out.push(TIME);
    framed(out, |out| {
        out.extend_from_slice(&time.year().to_le_bytes());
        out.extend(
            [
                time.month(),
                time.day(),
                time.hour(),
                time.minute(),
                time.second(),
            ]
            .map(i8::cast_unsigned),
        );
        out.extend_from_slice(&time.subsec_nanosecond().to_le_bytes());
    })
}

fn framed(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> usize {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    write(out);
    let len = out.len() - start;
    out[start - 4..start].copy_from_slice(&(len as u32).to_le_bytes());
    len
}
