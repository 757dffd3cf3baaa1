//! Words, numbers and times for people.

use std::borrow::Cow;
use std::fmt::Display;

use indicatif::HumanCount;
use jiff::Timestamp;

/// Control characters, and those that reverse the direction of what follows.
fn is_harmful(char: char) -> bool {
    char.is_control() || matches!(char, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape_harmful(text: &str, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_harmful) {
        return text.into();
    }
    let shown = |char| match is_harmful(char) {
        true => escape(char),
        false => char.into(),
    };
    text.chars().map(shown).collect()
}

/// Shows what could drive a terminal as an escape, such as `\u{1b}`.
pub fn harmless(text: &str) -> Cow<'_, str> {
    escape_harmful(text, |char| char.escape_default().to_string())
}

/// The same value, given JSON with no white space between its tokens.
pub fn harmless_json(json: &str) -> Cow<'_, str> {
    escape_harmful(json, |char| format!("\\u{:04x}", u32::from(char)))
}

/// `1,000`.
pub fn number(number: u64) -> impl Display {
    HumanCount(number)
}

/// `1 run`, `1,000 runs`.
pub fn count(amount: impl TryInto<u64>, noun: &str) -> String {
    match amount.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        amount => format!("{} {noun}s", number(amount)),
    }
}

/// In UTC, like run ids and log folders.
pub fn time(time: Timestamp) -> impl Display {
    time.strftime("%Y-%m-%d %H:%M:%S UTC")
}
