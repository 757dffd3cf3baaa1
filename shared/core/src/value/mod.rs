//! Exact numbers, times, and the bytes that they are written as.

pub mod decimal;
pub mod exact;
pub mod json;
pub mod key;
pub mod number;
pub mod ratio;
pub mod scaling;
pub mod sum;
pub mod time;

/// Why a value cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This record is wrong.
    Record(String),
    /// Other records of the source may be misread without any sign of it.
    Source(String),
}

impl Fault {
    pub(crate) fn reword(self, words: impl FnOnce(String) -> String) -> Fault {
        match self {
            Fault::Record(why) => Fault::Record(words(why)),
            Fault::Source(why) => Fault::Source(words(why)),
        }
    }

    pub fn into_reason(self) -> String {
        let (Fault::Record(why) | Fault::Source(why)) = self;
        why
    }
}

/// A user's value as a message shows it: on one line, and not at any length.
pub fn quoted(text: &str) -> String {
    const SHOWN_CHARS_MAX: usize = 120;
    let mut shown = String::from("`");
    for (index, char) in text.chars().enumerate() {
        if index == SHOWN_CHARS_MAX {
            shown.push('…');
            break;
        } else if char.is_control() {
            shown.extend(char.escape_default());
        } else {
            shown.push(char);
        }
    }
    shown + "`"
}

/// `str::trim`, quick for text that has nothing to lose.
#[inline]
pub fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [first, .., last] if first.is_ascii_graphic() && last.is_ascii_graphic() => text,
        _ => text.trim(),
    }
}
