//! The values of Parquet and Avro, turned into cells.

use ethnum::I256;
use half::f16;
use jiff::Timestamp;
use jiff::tz::Offset;

use crate::cell::{Cell, append};
use crate::refusal::Refusal;

pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;
const SECONDS_PER_DAY: i64 = 86_400;
/// The most that a 256-bit decimal holds.
const MAX_DECIMAL_DIGITS: usize = 77;

/// What a column's stored numbers or bytes stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    Plain,
    Text,
    Unsigned,
    Decimal {
        scale: usize,
    },
    Date,
    TimeOfDay {
        per_second: i64,
    },
    Timestamp {
        per_second: i64,
        is_utc: bool,
    },
    Uuid,
    Float16,
    /// Bytes of a fixed length, which are often an id's text.
    Fixed,
    /// Bytes that are given in hex whatever they hold.
    Opaque,
}

pub(crate) fn check_scale(scale: usize) -> Result<(), Refusal> {
    if scale > MAX_DECIMAL_DIGITS {
        return Err(wide_decimal());
    }
    Ok(())
}

fn wide_decimal() -> Refusal {
    Refusal::new(format!(
        "a decimal has more than {MAX_DECIMAL_DIGITS} digits"
    ))
}

pub(crate) fn integer_cell(value: i64, meaning: Meaning, out: &mut String) -> Cell<'_> {
    let mut digits = itoa::Buffer::new();
    let split = |per_second: i64| {
        (
            value.div_euclid(per_second),
            value.rem_euclid(per_second) * (NANOS_PER_SECOND / per_second),
        )
    };
    match meaning {
        Meaning::Unsigned => decimal_cell(digits.format(value.cast_unsigned()), 0, out),
        Meaning::Decimal { scale } => decimal_cell(digits.format(value), scale, out),
        Meaning::Date => time_cell((value.saturating_mul(SECONDS_PER_DAY), 0), false, out),
        Meaning::Timestamp { per_second, is_utc } => time_cell(split(per_second), is_utc, out),
        Meaning::TimeOfDay { per_second } => {
            match timestamp(split(per_second)) {
                Some(at) => append(out, format_args!("{}", Offset::UTC.to_datetime(at).time())),
                None => append(out, format_args!("#TIME({value})")),
            }
            Cell::Text(out)
        }
        _ => decimal_cell(digits.format(value), 0, out),
    }
}

/// Puts the decimal point `scale` digits from the right.
fn decimal_cell<'a>(integer: &str, scale: usize, out: &'a mut String) -> Cell<'a> {
    let digits = integer.trim_start_matches('-');
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.push_str(&integer[..integer.len() - digits.len()]);
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', scale - fraction.len()));
        out.push_str(fraction);
    }
    Cell::Number(out)
}

/// The shortest digits that mean this number. NaN and infinity are text, since JSON has neither.
pub(crate) fn float_cell(
    value: impl std::fmt::Display,
    is_finite: bool,
    out: &mut String,
) -> Cell<'_> {
    append(out, format_args!("{value}"));
    if is_finite {
        Cell::Number(out)
    } else {
        Cell::Text(out)
    }
}

/// The fewest decimals that mean this number.
fn half_cell(value: f16, out: &mut String) -> Cell<'_> {
    let mut spellings = (0..=12).map(|places| format!("{:.places$}", value.to_f64()));
    match spellings.find(|digits| {
        digits
            .parse()
            .is_ok_and(|read| f16::from_f64(read) == value)
    }) {
        Some(digits) => float_cell(digits, value.is_finite(), out),
        None => float_cell(value, value.is_finite(), out),
    }
}

fn timestamp((seconds, nanos): (i64, i64)) -> Option<Timestamp> {
    Timestamp::new(seconds, nanos.try_into().ok()?).ok()
}

fn time_cell(since_1970: (i64, i64), is_utc: bool, out: &mut String) -> Cell<'_> {
    match timestamp(since_1970) {
        Some(at) if is_utc => Cell::Instant(at),
        Some(at) => Cell::Civil(Offset::UTC.to_datetime(at)),
        None => distant_time_cell(since_1970, is_utc, out),
    }
}

/// 9999-12-31, a common "no end", is a day past the last `Timestamp`.
fn distant_time_cell((seconds, nanos): (i64, i64), is_utc: bool, out: &mut String) -> Cell<'_> {
    const SHIFT: i64 = 2 * SECONDS_PER_DAY;
    let earlier =
        timestamp((seconds.saturating_sub(SHIFT), nanos)).map(|at| Offset::UTC.to_datetime(at));
    match earlier.and_then(|at| at.checked_add(jiff::SignedDuration::from_secs(SHIFT)).ok()) {
        Some(civil) if !is_utc => return Cell::Civil(civil),
        Some(civil) => append(out, format_args!("{civil}Z")),
        None => append(out, format_args!("#DATE({seconds})")),
    }
    Cell::Text(out)
}

/// INT96, as Spark and Hive write it: nanoseconds of the day in UTC, then the Julian day.
pub(crate) fn legacy_timestamp<'a>(words: &[u32], out: &'a mut String) -> Cell<'a> {
    const JULIAN_DAY_OF_1970: i64 = 2_440_588;
    let nanos = i64::from(words[0]) | i64::from(words[1]) << 32;
    let seconds = (i64::from(words[2]) - JULIAN_DAY_OF_1970) * SECONDS_PER_DAY
        + nanos.div_euclid(NANOS_PER_SECOND);
    time_cell((seconds, nanos.rem_euclid(NANOS_PER_SECOND)), true, out)
}

/// Older writers leave text unmarked, so bytes of varying length that are UTF-8 are taken as text.
#[inline]
pub(crate) fn bytes_cell<'a>(
    bytes: &'a [u8],
    meaning: Meaning,
    out: &'a mut String,
) -> Result<Cell<'a>, Refusal> {
    match meaning {
        Meaning::Text => {
            return str::from_utf8(bytes)
                .map(Cell::Text)
                .map_err(|_| Refusal::damaged("file", "a text column is not UTF-8"));
        }
        Meaning::Decimal { scale } => return big_decimal_cell(bytes, scale, out),
        Meaning::Uuid => {}
        Meaning::Float16 if let &[low, high] = bytes => {
            return Ok(half_cell(f16::from_le_bytes([low, high]), out));
        }
        Meaning::Plain if let Ok(text) = str::from_utf8(bytes) => return Ok(Cell::Text(text)),
        Meaning::Fixed
            if let Ok(text) = str::from_utf8(bytes)
                && !text.contains(char::is_control) =>
        {
            return Ok(Cell::Text(text));
        }
        _ => out.push_str("0x"),
    }
    for (index, byte) in bytes.iter().enumerate() {
        let dash = if meaning == Meaning::Uuid && matches!(index, 4 | 6 | 8 | 10) {
            "-"
        } else {
            ""
        };
        append(out, format_args!("{dash}{byte:02x}"));
    }
    Ok(Cell::Text(out))
}

/// Reads a big-endian two's complement integer.
pub(crate) fn big_decimal_cell<'a>(
    bytes: &[u8],
    scale: usize,
    out: &'a mut String,
) -> Result<Cell<'a>, Refusal> {
    check_scale(scale)?;
    let is_negative = bytes.first().is_some_and(|first| *first >= 0x80);
    let mut extended = [if is_negative { 0xff } else { 0 }; 32];
    let start = extended
        .len()
        .checked_sub(bytes.len())
        .ok_or_else(wide_decimal)?;
    extended[start..].copy_from_slice(bytes);
    let value = I256::from_be_bytes(extended);
    Ok(match i128::try_from(value) {
        Ok(value) => decimal_cell(itoa::Buffer::new().format(value), scale, out),
        Err(_) => decimal_cell(&value.to_string(), scale, out),
    })
}
