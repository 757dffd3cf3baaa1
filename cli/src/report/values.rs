//! Values as the page shows them.

use std::fmt::Display;

use meterpost_core::Sum;

/// Every digit, in groups of three before the point.
pub fn grouped(number: impl Display) -> String {
    let mut text = number.to_string();
    let first_digit = usize::from(text.starts_with('-'));
    let mut at = text.find('.').unwrap_or(text.len());
    while at > first_digit + 3 {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

pub fn signed(sum: Sum) -> String {
    match grouped(sum) {
        fall if fall.starts_with('-') => fall,
        rise => format!("+{rise}"),
    }
}

/// For drawing only.
pub fn size(sum: Sum) -> f64 {
    sum.to_string().parse().unwrap_or_default()
}

pub fn duration(milliseconds: u32) -> String {
    match (milliseconds / 1000, milliseconds % 1000 / 100) {
        (0, _) => format!("{milliseconds} ms"),
        (seconds, 0) => format!("{seconds} s"),
        (seconds, tenths) => format!("{seconds}.{tenths} s"),
    }
}
