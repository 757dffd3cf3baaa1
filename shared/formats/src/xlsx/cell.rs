//! A spreadsheet's cell as the person who saved it saw it.

use calamine::{DataRef, ExcelDateTime, Style};
use jiff::civil::DateTime;

use crate::cell::{Cell, Row, append};

/// A spreadsheet keeps 15 digits. It turns the rest of a longer number, such as an id, into zeros.
const FIRST_INEXACT_INTEGER: f64 = 1e15;

/// The width to which a format such as `000000` pads whole numbers, as people do for ids; or else 0.
pub(super) fn padding(style: &Style) -> usize {
    let code = style
        .number_format
        .as_ref()
        .map(|format| &format.format_code);
    code.filter(|code| code.bytes().all(|byte| byte == b'0'))
        .map_or(0, |code| code.len().min(255))
}

pub(super) fn push(value: &DataRef<'_>, padding: usize, row: &mut Row, scratch: &mut String) {
    scratch.clear();
    row.push(match value {
        DataRef::Empty => Cell::Text(""),
        DataRef::SharedString(text) => Cell::Text(text),
        DataRef::String(text) | DataRef::DurationIso(text) => Cell::Text(text),
        DataRef::Bool(value) => Cell::Bool(*value),
        DataRef::Int(number) => {
            append(scratch, format_args!("{number}"));
            Cell::Number(scratch)
        }
        DataRef::Float(number)
            if padding > 1
                && number.fract() == 0.0
                && (0.0..FIRST_INEXACT_INTEGER).contains(number) =>
        {
            append(scratch, format_args!("{:0padding$}", *number as u64));
            Cell::Text(scratch)
        }
        DataRef::Float(number) => number_cell(*number, scratch),
        DataRef::DateTime(serial) => time_cell(serial, scratch),
        DataRef::DateTimeIso(text) => {
            let civil = || text.parse().map(Cell::Civil);
            text.parse()
                .map(Cell::Instant)
                .or_else(|_| civil())
                .unwrap_or(Cell::Text(text))
        }
        DataRef::Error(error) => {
            append(scratch, format_args!("{error}"));
            Cell::Text(scratch)
        }
    });
}

/// Whether the cell is a number so long that the spreadsheet may have changed its last digits.
pub(super) fn has_lost_digits(cell: Cell<'_>) -> bool {
    matches!(cell, Cell::Number(digits) if digits.len() > 15 && digits.parse::<f64>().is_ok_and(|number| number.abs() >= FIRST_INEXACT_INTEGER))
}

/// The shortest digits that mean this number, without the noise that formulas leave in the 16th
/// and 17th digit: 0.1 + 0.2 is stored as 0.30000000000000004 and shown as 0.3.
fn number_cell(number: f64, scratch: &mut String) -> Cell<'_> {
    append(scratch, format_args!("{number}"));
    if !number.is_finite() {
        return Cell::Text(scratch);
    }
    if scratch.len() > 16
        && number.abs() < FIRST_INEXACT_INTEGER
        && let shown = format!("{number:.14e}")
        && shown.contains("000e")
        && let Ok(shown) = shown.parse::<f64>()
    {
        scratch.clear();
        append(scratch, format_args!("{shown}"));
    }
    Cell::Number(scratch)
}

fn time_cell<'a>(serial: &ExcelDateTime, scratch: &'a mut String) -> Cell<'a> {
    const LAST_DAY: f64 = 2_958_465.0;
    let days = serial.as_f64();
    if serial.is_duration() || (0.0..1.0).contains(&days) {
        let seconds = (days.abs() * 86_400.0).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        append(
            scratch,
            format_args!(
                "{sign}{:02}:{:02}:{:02}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60
            ),
        );
        return Cell::Text(scratch);
    }
    if (1.0..LAST_DAY + 1.0).contains(&days) {
        let (year, month, day, hour, minute, second, milli) = serial.to_ymd_hms_milli();
        let [month, day, hour, minute, second] =
            [month, day, hour, minute, second].map(u8::cast_signed);
        if let Ok(civil) = DateTime::new(
            year.cast_signed(),
            month,
            day,
            hour,
            minute,
            second,
            i32::from(milli) * 1_000_000,
        ) {
            return Cell::Civil(civil);
        }
    }
    // As a number it could pass for seconds since 1970.
    append(scratch, format_args!("#DATE({days})"));
    Cell::Text(scratch)
}
