//! Values as they go on the wire.

use jiff::{Timestamp, tz::Offset};
pub use meterpost_formats::write_text as write_json_text;

/// Appends `2026-03-04T10:00:00+00:00`, without quotes, with milliseconds unless they are zero.
///
/// The year is 0 or later, as that of every mapped time is.
pub fn write_time(time: Timestamp, out: &mut Vec<u8>) {
    let civil = Offset::UTC.to_datetime(time);
    let mut text = *b"0000-00-00T00:00:00.000";
    let year = civil.year().unsigned_abs();
    let millisecond = civil.millisecond().unsigned_abs();
    let pairs = [
        (0, (year / 100) as u8),
        (2, (year % 100) as u8),
        (5, civil.month() as u8),
        (8, civil.day() as u8),
        (11, civil.hour() as u8),
        (14, civil.minute() as u8),
        (17, civil.second() as u8),
        (20, (millisecond / 10) as u8),
    ];
    for (at, pair) in pairs {
        text[at] += pair / 10;
        text[at + 1] += pair % 10;
    }
    text[22] += (millisecond % 10) as u8;
    out.extend_from_slice(if millisecond == 0 { &text[..19] } else { &text });
    out.extend_from_slice(b"+00:00");
}
