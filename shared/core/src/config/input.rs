//! How a source is written.

use jiff::{civil::date, fmt::strtime, tz::TimeZone};
use meterpost_formats::{Encoding, Format, InputOptions, Quote};

use super::{mistakes::Mistakes, node::Node, settings::Settings};
use crate::{DecimalMark, TimeReader, value::time::formatted};

pub(crate) const INPUT_SETTINGS: &[&str] = &[
    "format",
    "delimiter",
    "quote",
    "escape",
    "encoding",
    "columns",
    "sheet",
    "records",
    "timezone",
    "decimal",
    "date_format",
    "nulls",
    "drop",
    // A mapping reads this one.
    "optional",
];

/// A stream's or a table's `input`.
#[derive(Clone, Debug, Default)]
pub struct Input {
    pub options: InputOptions,
    pub timezone: Option<TimeZone>,
    pub decimal: Option<DecimalMark>,
    /// A `strftime` pattern.
    pub date_format: Option<String>,
    pub nulls: Vec<String>,
    /// The names of fields that are never stored, in lower case.
    pub drop: Vec<String>,
}

impl Input {
    pub(crate) fn parse(node: Option<&Node>, mistakes: &mut Mistakes) -> Input {
        let Some(settings) = node.and_then(|node| Settings::closed(node, INPUT_SETTINGS, mistakes))
        else {
            return Input::default();
        };
        let get = |name| settings.get(name);
        let texts = |node: &Node, mistakes: &mut Mistakes| -> Vec<String> {
            node.items()
                .iter()
                .filter_map(|item| Some(item.text_or_empty(mistakes)?.trim().into()))
                .collect()
        };
        let marks = [(".", DecimalMark::Point), (",", DecimalMark::Comma)];
        let quotes = [
            ("\"", Quote::Double),
            ("'", Quote::Single),
            ("none", Quote::None),
        ];
        Input {
            options: InputOptions {
                format: get("format")
                    .and_then(|node| node.choice(Format::NAMES, mistakes)?.parse().ok()),
                delimiter: get("delimiter").and_then(|node| {
                    node.read("one character in quotes, or `tab`", mistakes, delimiter)
                }),
                quote: get("quote")
                    .and_then(|node| node.pick(&quotes, mistakes))
                    .unwrap_or_default(),
                escape: get("escape").and_then(|node| {
                    node.read(r"one character in quotes, such as '\'", mistakes, escape)
                }),
                encoding: get("encoding").and_then(|node| {
                    node.read(
                        "an encoding such as utf-8, windows-1252 or utf-16le",
                        mistakes,
                        Encoding::named,
                    )
                }),
                columns: get("columns").map(|node| texts(node, mistakes)),
                sheet: get("sheet")
                    .and_then(|node| node.text(mistakes))
                    .map(String::from),
                records: get("records")
                    .and_then(|node| node.text(mistakes))
                    .map(String::from),
                counts_framing: false,
            },
            timezone: get("timezone").map(|node| node.timezone(mistakes).unwrap_or(TimeZone::UTC)),
            decimal: get("decimal").and_then(|node| node.pick(&marks, mistakes)),
            date_format: get("date_format").and_then(|node| {
                node.read(
                    "a pattern with year, month and day, such as \"%d/%m/%Y %H:%M\" or DD/MM/YYYY",
                    mistakes,
                    date_format,
                )
            }),
            drop: (get("drop")
                .into_iter()
                .flat_map(|node| texts(node, mistakes)))
            .map(|name| name.to_lowercase())
            .collect(),
            nulls: get("nulls")
                .map(|node| texts(node, mistakes))
                .unwrap_or_default(),
        }
    }

    pub fn times(&self) -> TimeReader<'_> {
        TimeReader {
            zone: self.timezone.as_ref(),
            format: self.date_format.as_deref(),
        }
    }
}

fn delimiter(text: &str) -> Option<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Some(b'\t'),
        &[byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n".contains(&byte) => Some(byte),
        _ => None,
    }
}

fn escape(text: &str) -> Option<u8> {
    match text.as_bytes() {
        // YAML keeps both between single quotes.
        br"\\" => Some(b'\\'),
        &[byte] if byte.is_ascii_punctuation() && !b",;|".contains(&byte) => Some(byte),
        _ => None,
    }
}

/// Takes `strftime`, or the letters that spreadsheets use. A pattern must read what it prints.
fn date_format(text: &str) -> Option<String> {
    const LETTERS: [(&str, &str); 15] = [
        ("hh:mm", "%H:%M"),
        ("h:mm", "%H:%M"),
        ("hhmm", "%H%M"),
        ("yyyy", "%Y"),
        ("yy", "%y"),
        ("mmmm", "%B"),
        ("mmm", "%b"),
        ("mm", "%m"),
        ("m", "%m"),
        ("dd", "%d"),
        ("d", "%d"),
        ("hh", "%H"),
        ("ss", "%S"),
        ("'t'", "T"),
        ("t", "T"),
    ];
    let mut format = String::new();
    if text.contains('%') {
        format.push_str(text);
    } else {
        let lower = text.to_ascii_lowercase();
        let mut rest = lower.as_str();
        while let Some(first) = rest.chars().next() {
            let sign = (&rest[..first.len_utf8()], &rest[..first.len_utf8()]);
            let letters = LETTERS
                .into_iter()
                .find(|(letters, _)| rest.starts_with(letters));
            let (letters, directive) = letters.or((!first.is_ascii_alphabetic()).then_some(sign))?;
            format.push_str(directive);
            rest = &rest[letters.len()..];
        }
    }
    let sample = TimeZone::UTC
        .to_zoned_datetime(date(2026, 11, 1).at(22, 33, 44, 0))
        .ok()?;
    let moment = formatted(&format, &strtime::format(&format, &sample).ok()?)?;
    let read = TimeReader {
        zone: Some(&TimeZone::UTC),
        format: None,
    }
    .resolve(moment)
    .ok()?;
    let read = TimeZone::UTC.to_datetime(read);
    // Catches `%m` for minutes, and a 12-hour clock without `%p`.
    let clock = [(0, 0), (22, 33)].contains(&(read.hour(), read.minute()))
        || read.hour() == 22 && !format.contains("%H:");
    (read.date() == sample.date() && clock).then_some(format)
}
