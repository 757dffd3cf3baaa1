//! The configuration as text with places, and the ways to read a value out of it.

use std::{
    fmt::Display,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use jiff::tz::{Offset, TimeZone};

use super::mistakes::{Mistakes, Place, nearest, suggestion};
use crate::{Decimal, value::quoted};

/// A value of the configuration. Text stays as it is written: `007`, `NO` and `NULL` are text.
#[derive(Clone, Debug)]
pub struct Node {
    pub place: Place,
    pub shape: Shape,
    pub(super) written: Option<Written>,
}

/// Where a text starts in its file.
#[derive(Clone)]
pub(super) struct Written {
    pub file: Arc<str>,
    pub line: usize,
    /// From 0, in characters.
    pub column: usize,
}

impl std::fmt::Debug for Written {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}:{}", self.line, self.column)
    }
}

/// Shared, so that an alias costs nothing however large its anchor is.
#[derive(Clone, Debug)]
pub enum Shape {
    Text(Arc<str>),
    List(Arc<[Node]>),
    Map(Arc<[Entry]>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub place: Place,
    pub value: Node,
}

impl AsRef<Place> for Node {
    fn as_ref(&self) -> &Place {
        &self.place
    }
}

impl AsRef<Place> for Entry {
    fn as_ref(&self) -> &Place {
        &self.place
    }
}

impl Node {
    pub fn from_text(text: &str, place: &Place) -> Node {
        Node {
            place: place.clone(),
            shape: Shape::Text(text.into()),
            written: None,
        }
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The line and column of the character at `offset` in this text. YAML drops quotes and folds
    /// lines, so the text's characters are found in the file one after another.
    pub(crate) fn place_within(&self, offset: usize) -> Place {
        let find = || {
            let start = self.written.as_ref()?;
            let lines = (1..)
                .zip(start.file.lines())
                .skip(start.line.saturating_sub(1));
            let mut in_file = lines
                .flat_map(|(line, text)| (1..).zip(text.chars()).map(move |char| (line, char)))
                .skip(start.column);
            let mut found = None;
            for (index, char) in self.as_text()?.chars().enumerate() {
                if !char.is_whitespace() {
                    let (line, (column, _)) = in_file.find(|(_, (_, other))| *other == char)?;
                    if index >= offset {
                        return Some((line, column));
                    }
                    found = Some((line, column + 1));
                }
            }
            found
        };
        find().map_or(self.place.clone(), |(line, column)| Place {
            line,
            column: Some(column),
            ..self.place.clone()
        })
    }

    pub fn as_text(&self) -> Option<&str> {
        match &self.shape {
            Shape::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_map(&self) -> Option<&[Entry]> {
        match &self.shape {
            Shape::Map(entries) => Some(entries),
            _ => None,
        }
    }

    /// The value under `name`, if this is a map that has one.
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.as_map()?
            .iter()
            .find(|entry| entry.name == name)
            .map(|entry| &entry.value)
    }

    /// The items of a list. Anything else is a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.shape {
            Shape::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Text that is not empty.
    pub fn text(&self, mistakes: &mut Mistakes) -> Option<&str> {
        let text = self.text_or_empty(mistakes)?;
        mistakes.check(
            self,
            if text.is_empty() {
                Err("a value is missing here")
            } else {
                Ok(text)
            },
        )
    }

    pub fn text_or_empty(&self, mistakes: &mut Mistakes) -> Option<&str> {
        let text = match &self.shape {
            Shape::Text(text) => Ok(&**text),
            Shape::List(_) => Err("expected one value here, not a list"),
            Shape::Map(_) => {
                Err("expected one value here, not settings; text that starts with `{` needs quotes")
            }
        };
        mistakes.check(self, text)
    }

    pub fn entries(&self, mistakes: &mut Mistakes) -> Option<&[Entry]> {
        let entries = self.as_map().ok_or_else(|| match self.as_text() {
            Some("") => {
                "expected `name: value` entries below this line, indented further".to_owned()
            }
            Some(text) => format!("expected `name: value` entries here, not {}", quoted(text)),
            None => "expected `name: value` entries here, not a list".to_owned(),
        });
        mistakes.check(self, entries)
    }

    pub fn choice<'a>(&self, choices: &[&'a str], mistakes: &mut Mistakes) -> Option<&'a str> {
        let text = self.text(mistakes)?;
        let found = choices.iter().copied().find(|&choice| choice == text);
        let unknown = || {
            format!(
                "{} is not known here; {}",
                quoted(text),
                suggestion(text, choices)
            )
        };
        mistakes.check(self, found.ok_or_else(unknown))
    }

    /// The meaning of one of several words.
    pub fn pick<T: Copy>(&self, choices: &[(&str, T)], mistakes: &mut Mistakes) -> Option<T> {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        let chosen = self.choice(&words, mistakes)?;
        choices
            .iter()
            .find(|&&(word, _)| word == chosen)
            .map(|&(_, meaning)| meaning)
    }

    pub fn boolean(&self, mistakes: &mut Mistakes) -> Option<bool> {
        self.pick(&[("true", true), ("false", false)], mistakes)
    }

    pub fn whole<T: FromStr + PartialOrd + Display>(
        &self,
        range: RangeInclusive<T>,
        mistakes: &mut Mistakes,
    ) -> Option<T> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.read(&expected, mistakes, |text| {
            text.parse().ok().filter(|number| range.contains(number))
        })
    }

    pub fn decimal(&self, mistakes: &mut Mistakes) -> Option<Decimal> {
        self.read("a number such as 1000 or 0.25", mistakes, |text| {
            text.parse().ok()
        })
    }

    pub fn duration(&self, mistakes: &mut Mistakes) -> Option<Duration> {
        self.read(
            "a duration such as 500ms, 30s, 3m, 1h or 90d",
            mistakes,
            parse_duration,
        )
    }

    /// An IANA name, or a fixed offset such as `+01:00`. `EST` is refused: whoever writes it means
    /// New York, but that zone has no summer time.
    pub fn timezone(&self, mistakes: &mut Mistakes) -> Option<TimeZone> {
        let text = self.text(mistakes)?;
        let fixed = || {
            jiff::fmt::strtime::parse("%:z", text)
                .ok()?
                .offset()
                .map(Offset::to_time_zone)
        };
        let zone = TimeZone::get(text)
            .ok()
            .filter(|zone| {
                !zone.is_unknown() && !["EST", "MST"].contains(&text.to_uppercase().as_str())
            })
            .or_else(fixed)
            .ok_or_else(|| {
                let names: Vec<_> = jiff::tz::db()
                    .available()
                    .map(|name| name.to_string())
                    .collect();
                let names = || names.iter().map(String::as_str);
                let by_city = names().find(|name| {
                    name.rsplit('/')
                        .next()
                        .is_some_and(|city| city.eq_ignore_ascii_case(text))
                });
                match by_city.or_else(|| nearest(text, names().filter(|name| name.contains('/')))) {
                    Some(name) => format!(
                        "{} is not a time zone; did you mean `{name}`?",
                        quoted(text)
                    ),
                    None => format!(
                        "{} is not a time zone such as UTC or Europe/Berlin",
                        quoted(text)
                    ),
                }
            });
        mistakes.check(self, zone)
    }

    /// A path, relative to the file in which it is written.
    pub fn path(&self, mistakes: &mut Mistakes) -> Option<PathBuf> {
        Some(
            self.place
                .file
                .parent()
                .unwrap_or(Path::new(""))
                .join(self.text(mistakes)?),
        )
    }

    /// Reads text through `parse`. `expected` ends the sentence "`x` is not …".
    pub fn read<T>(
        &self,
        expected: &str,
        mistakes: &mut Mistakes,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(mistakes)?;
        mistakes.check(
            self,
            parse(text).ok_or_else(|| format!("{} is not {expected}", quoted(text))),
        )
    }
}

pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at(text.find(|char: char| !char.is_ascii_digit())?);
    let milliseconds = match unit.trim_start() {
        "ms" => 1,
        "s" => 1_000,
        "m" => 60_000,
        "h" => 3_600_000,
        "d" => 86_400_000,
        _ => return None,
    };
    Some(Duration::from_millis(
        u64::from(count.parse::<u32>().ok()?) * milliseconds,
    ))
}
