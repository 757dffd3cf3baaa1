//! Quick ways to read the usual value of a plain field.
//!
//! A short cut gives what the general path gives, or nothing. It never finds a fault, so each rule
//! and each message stays in one place.

use std::ops::Range;

use jiff::Timestamp;

use super::{
    field::Field,
    schema::{Kind, Role},
    source::Slot,
};
use crate::{Input, TimeReader, value::time::may_be_iso};

pub enum Shortcut<'a> {
    None,
    /// Its place among the texts that stand before those of every record.
    Constant(Range<usize>),
    Text(&'a Slot),
    Quantity(&'a Slot),
    Time(&'a Slot),
}

impl<'a> Shortcut<'a> {
    /// Appends a constant to `constants`. The configuration's check has held it to the vendor's rules.
    pub fn of(field: &'a Field, input: &Input, constants: &mut String) -> Shortcut<'a> {
        if let (Kind::Text { .. }, Some(text)) = (field.spec.kind, field.form.only_constant()) {
            constants.push_str(text);
            return Shortcut::Constant(constants.len() - text.len()..constants.len());
        }
        match (field.form.only_field(), field.spec.kind, field.spec.role) {
            (Some(slot), Kind::Text { .. }, _) => Shortcut::Text(slot),
            (Some(slot), _, Role::Quantity) if field.scaling.is_moderate() => {
                Shortcut::Quantity(slot)
            }
            (Some(slot), _, Role::Start | Role::End) if input.date_format.is_none() => {
                Shortcut::Time(slot)
            }
            _ => Shortcut::None,
        }
    }
}

/// Reads `2026-03-04T10:15:30.25+01:00` and its like, and asks the general reader only about each
/// new hour: all but the minutes and seconds.
#[derive(Default)]
pub struct HourCache {
    /// The text before the minutes, as two words; the text after the seconds; the hour's start.
    hours: Vec<[u64; 4]>,
    misses: usize,
}

impl HourCache {
    /// Five months, in which no two hours share a place.
    const HOURS: usize = 4096;
    /// A small source does not pay for clearing all that.
    const FIRST_HOURS: usize = 32;

    #[inline(always)]
    pub fn read(&mut self, text: &str, reader: TimeReader) -> Option<Timestamp> {
        let (head, rest) = text.as_bytes().split_first_chunk::<19>()?;
        let pair = |at: usize| u32::from(head[at] & 0xf) * 10 + u32::from(head[at + 1] & 0xf);
        let [
            ..,
            b':',
            b'0'..=b'5',
            b'0'..=b'9',
            b':',
            b'0'..=b'5',
            b'0'..=b'9',
        ] = head
        else {
            return None;
        };
        let (nanoseconds, zone) = match rest {
            [b'.', rest @ ..] => split_fraction(rest)?,
            _ => (0, rest),
        };
        if zone.len() > 7 {
            return None;
        }
        let word = |at: usize| u64::from_le_bytes(*head[at..].first_chunk().expect("within 19"));
        let zone_word = (zone.iter()).fold(1, |word, byte| word << 8 | u64::from(*byte));
        let key = [word(0), word(5), zone_word];
        let hour = (((pair(2) * 12 + pair(5)) * 31 + pair(8)) * 24 + pair(11)) as usize;
        // Both sizes are powers of two.
        let start = match self.hours.get(hour & self.hours.len().wrapping_sub(1)) {
            Some(&[a, b, c, start]) if (a ^ key[0]) | (b ^ key[1]) | (c ^ key[2]) == 0 => {
                start as i64
            }
            _ => {
                let start = hour_start(text, zone.len(), reader)?;
                self.misses += 1;
                let size = if self.misses > Self::FIRST_HOURS {
                    Self::HOURS
                } else {
                    Self::FIRST_HOURS
                };
                self.hours.resize(size, [0; 4]);
                self.hours[hour % size] = [key[0], key[1], key[2], start as u64];
                start
            }
        };
        Timestamp::new(start + i64::from(pair(14) * 60 + pair(17)), nanoseconds).ok()
    }
}

/// `None` unless the text is ISO 8601, and the clocks run evenly through its hour.
#[cold]
fn hour_start(text: &str, zone_length: usize, reader: TimeReader) -> Option<i64> {
    let hour = text.get(..13)?;
    let zone = text.get(text.len() - zone_length..)?;
    let is_iso = may_be_iso(hour)
        && matches!(
            hour.as_bytes()[10..],
            [b'T' | b' ', b'0'..=b'9', b'0'..=b'9']
        );
    if !is_iso || zone.starts_with(|first: char| first.is_ascii_digit() || ".,".contains(first)) {
        return None;
    }
    let second = |rest| {
        Some(
            reader
                .read(&format!("{hour}{rest}{zone}"))
                .ok()?
                .as_second(),
        )
    };
    let start = second(":00:00").filter(|start| *start >= 0)?;
    (second(":59:59")? == start + 3599).then_some(start)
}

/// Up to nine digits as nanoseconds, and what follows them.
#[inline]
fn split_fraction(text: &[u8]) -> Option<(i32, &[u8])> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let unit = 10i32.pow(9u32.checked_sub(digits as u32).filter(|_| digits > 0)?);
    let (digits, rest) = text.split_at(digits);
    let count = (digits.iter()).fold(0, |sum, digit| sum * 10 + i32::from(digit - b'0'));
    Some((count * unit, rest))
}
