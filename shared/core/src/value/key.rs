//! The bytes of a record's key. Ledgers keep them for ever, so they must never change.

use std::{io::Write, ops::Range};

use jiff::{
    Timestamp,
    civil::{DateTime, Time},
    tz::Offset,
};

use meterpost_formats::composed;

use super::{
    number::{is_whole_number, without_float_ending},
    time::{Moment, iso, may_be_iso},
    trim,
};

/// The key of a record whose key fields hold `parts`.
pub fn key_bytes(parts: &[&str]) -> Vec<u8> {
    let mut key = Vec::new();
    for part in parts {
        push_key_text(trim(part), &mut key);
    }
    key
}

/// The parts of a key or an identity, as far as they are whole.
pub fn key_parts(key: &[u8]) -> Vec<&str> {
    parts(key).collect()
}

#[inline]
fn parts(key: &[u8]) -> impl Iterator<Item = &str> {
    byte_parts(key).map_while(|part| str::from_utf8(part).ok())
}

#[inline(always)]
fn byte_parts(mut key: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let prefix = key.iter().take(4).position(|byte| byte & 0x80 == 0)? + 1;
        let length = key[..prefix]
            .iter()
            .rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f));
        let (part, rest) = key[prefix..].split_at_checked(length)?;
        key = rest;
        Some(part)
    })
}

/// The keys that the same record has where its whole numbers are written the other way, as `17` or
/// as `17.0`. Ledgers hold both, so neither can stand for the other.
pub struct OtherSpellings<'a> {
    key: &'a [u8],
    /// Each has a bit for each whole number that it changes.
    left: Range<u8>,
}

impl<'a> OtherSpellings<'a> {
    /// Each doubles the look-ups.
    const NUMBERS_MAX: usize = 4;

    #[inline]
    pub fn of(key: &'a [u8]) -> Self {
        let is_number = |part: &&[u8]| {
            part.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.'))
                && str::from_utf8(part)
                    .is_ok_and(|part| is_whole_number(without_float_ending(part)))
        };
        let numbers = byte_parts(key)
            .filter(is_number)
            .take(Self::NUMBERS_MAX)
            .count();
        Self {
            key,
            left: 1..1 << numbers,
        }
    }

    /// Overwrites `out` with the next one.
    #[inline]
    pub fn write_next<'b>(&mut self, out: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        let mut changes = self.left.next()?;
        out.clear();
        for part in parts(self.key) {
            let whole = without_float_ending(part);
            let mut pieces = [part, ""];
            if is_whole_number(whole) {
                if changes & 1 == 1 {
                    pieces = [whole, if whole == part { ".0" } else { "" }];
                }
                changes >>= 1;
            }
            push_length(pieces[0].len() + pieces[1].len(), out);
            pieces
                .iter()
                .for_each(|piece| out.extend_from_slice(piece.as_bytes()));
        }
        Some(out)
    }
}

/// Appends what tells a record from the others of its row: its charge's name, and the start of its
/// piece's period. With neither, that is nothing.
#[inline]
pub fn push_record_part(charge: Option<&str>, period: Option<Timestamp>, out: &mut Vec<u8>) {
    if charge.is_some() || period.is_some() {
        push_part(charge.unwrap_or_default().as_bytes(), out);
    }
    if let Some(period) = period {
        out.extend_from_slice(&period.as_second().to_le_bytes());
    }
}

/// The value in a key of one part.
#[inline]
pub(crate) fn only_part(key: &[u8]) -> Option<&[u8]> {
    Some(&key[key.iter().position(|byte| byte & 0x80 == 0)? + 1..])
}

/// Appends a part behind its length (LEB128), so that `a-b`, `c` differs from `a`, `b-c`.
#[inline(always)]
pub(crate) fn push_part(part: &[u8], out: &mut Vec<u8>) {
    push_length(part.len(), out);
    out.extend_from_slice(part);
}

#[inline]
fn push_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

#[inline(always)]
pub(crate) fn push_key_text(text: &str, out: &mut Vec<u8>) {
    match may_be_iso(text) || !text.is_ascii() {
        true => push_respelled(text, out),
        false => push_part(text.as_bytes(), out),
    }
}

#[inline(never)]
fn push_respelled(text: &str, out: &mut Vec<u8>) {
    match iso(text) {
        Some(moment) => push_key_time(moment, out),
        None => push_part(composed(text).as_bytes(), out),
    }
}

/// A time has one spelling, whether a file holds it as text or typed. `input.timezone` plays no
/// part in it, or correcting that setting would give old records new keys.
pub(crate) fn push_key_time(moment: Moment, out: &mut Vec<u8>) {
    let civil: DateTime = match moment {
        Moment::Instant(instant) => Offset::UTC.to_datetime(instant),
        Moment::Civil(civil) => civil,
        Moment::Day(day) => day.into(),
    };
    let prefix = out.len();
    out.push(0);
    let written = if civil.time() == Time::midnight() {
        write!(out, "{}", civil.date())
    } else {
        write!(out, "{civil}")
    };
    written.expect("writing a time to memory cannot fail");
    out[prefix] = (out.len() - prefix - 1) as u8;
}
