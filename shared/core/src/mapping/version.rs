//! A record's `version`, as 16 bytes that order as the values do.

use super::source::Value;
use crate::{Decimal, Fault, Input, value::decimal::POWERS_OF_TEN};

const ZERO: u8 = 128;
const TEXT: u8 = 255;
/// The digits that fit in 15 bytes.
const DIGITS: u32 = 36;

pub fn encode(value: Value, input: &Input) -> Result<[u8; 16], Fault> {
    let too_long = || {
        Fault::Record(format!(
            "{} is too long to order; use a number, a time or up to 15 bytes of text",
            value.quoted()
        ))
    };
    // `input.decimal` does not apply, so that a version is the same under every set-up.
    let mut buffer = String::new();
    let text = value.text(&mut buffer);
    if let Ok(number) = text.parse() {
        return encode_number(number).ok_or_else(too_long);
    }
    if !matches!(input.times().moment(text), Err(Fault::Record(_))) {
        let seconds = Decimal::from_parts(value.time(input)?.as_nanosecond(), 9);
        return seconds.and_then(encode_number).ok_or_else(too_long);
    }
    let mut bytes = [0; 16];
    bytes[0] = TEXT;
    bytes
        .get_mut(1..=text.len())
        .ok_or_else(too_long)?
        .copy_from_slice(text.as_bytes());
    Ok(bytes)
}

/// One byte for sign and magnitude, then the digits from the left.
fn encode_number(number: Decimal) -> Option<[u8; 16]> {
    let (mantissa, scale) = number.parts();
    let digits = mantissa.abs().checked_ilog10().map_or(0, |log| log + 1);
    let aligned = mantissa.abs() * POWERS_OF_TEN[DIGITS.checked_sub(digits)? as usize];
    let magnitude = digits as u8 + 38 - scale;
    let (first, rest) = match mantissa.signum() {
        0 => (ZERO, 0),
        1 => (ZERO + magnitude, aligned),
        _ => (ZERO - magnitude, !aligned),
    };
    let mut bytes = rest.to_be_bytes();
    bytes[0] = first;
    Some(bytes)
}
