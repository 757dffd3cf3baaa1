//! Values as the page shows them.

use std::fmt::{self, Display, Formatter};

use crate::print::harmless;

/// Users' or vendors' text, fit for an element or a quoted attribute.
pub struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        harmless(self.0).chars().try_for_each(|char| match char {
            '&' | '<' | '>' | '"' | '\'' => write!(out, "&#{};", u32::from(char)),
            _ => write!(out, "{char}"),
        })
    }
}

/// Every digit, in groups of three before the point.
pub fn grouped(number: impl Display) -> String {
    let mut text = number.to_string();
    let (first_digit, mut at) = (
        usize::from(text.starts_with('-')),
        text.find('.').unwrap_or(text.len()),
    );
    while at > first_digit + 3 {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

pub fn duration(milliseconds: u32) -> String {
    match (milliseconds / 1000, milliseconds % 1000 / 100) {
        (0, _) => format!("{milliseconds} ms"),
        (seconds, 0) => format!("{seconds} s"),
        (seconds, tenths) => format!("{seconds}.{tenths} s"),
    }
}
