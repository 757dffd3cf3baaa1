//! Times as files spell them.

use jiff::{
    Timestamp,
    civil::{Date, DateTime, Time},
    fmt::strtime::BrokenDownTime,
    tz::{AmbiguousOffset, Offset, TimeZone},
};

use super::{Fault, decimal::Decimal, quoted};

/// Dates that can be read in one way only. A time of day may follow each.
const PLAIN_DATES: [&str; 12] = [
    "%Y/%m/%d",
    "%Y-%m-%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%a, %d %b %Y",
    "%A, %B %d, %Y",
];

/// What a text says, before `input.timezone` has its say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Instant(Timestamp),
    Civil(DateTime),
    Day(Date),
}

/// Reads times under a source's `timezone` and `date_format`.
#[derive(Clone, Copy)]
pub struct TimeReader<'a> {
    pub zone: Option<&'a TimeZone>,
    pub format: Option<&'a str>,
}

impl TimeReader<'_> {
    /// Reads trimmed text.
    #[inline]
    pub fn read(self, text: &str) -> Result<Timestamp, Fault> {
        self.resolve(self.moment(text)?)
            .map_err(|fault| fault.reword(|why| format!("{} {why}", quoted(text))))
    }

    #[inline]
    pub fn moment(self, text: &str) -> Result<Moment, Fault> {
        match self.spelled(text) {
            Some(moment) => Ok(moment),
            None => self.abbreviated(text),
        }
    }

    #[inline]
    fn spelled(self, text: &str) -> Option<Moment> {
        (self
            .format
            .and_then(|format| loosely_formatted(format, text)))
        .or_else(|| iso(text))
        .or_else(|| all_digits(text))
        .or_else(|| {
            PLAIN_DATES
                .iter()
                .find_map(|format| formatted(format, text))
        })
    }

    /// `CST` is three zones, so an abbreviation is read only where it is that of `input.timezone`.
    #[cold]
    fn abbreviated(self, text: &str) -> Result<Moment, Fault> {
        let (time, word) = text.rsplit_once(' ').unwrap_or_default();
        let is_abbreviation =
            (3..=5).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_uppercase());
        let Some(Moment::Civil(civil)) = self.spelled(time.trim_end()).filter(|_| is_abbreviation)
        else {
            return Err(self.unreadable(text));
        };
        let Some(zone) = self.zone else {
            return Ok(Moment::Civil(civil));
        };
        let offsets = match zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } => [offset; 2],
            AmbiguousOffset::Fold { before, after } => [before, after],
            AmbiguousOffset::Gap { .. } => return Ok(Moment::Civil(civil)),
        };
        let instants = offsets.map(|offset| at_offset(civil, offset));
        let abbreviation = |instant| zone.to_offset_info(instant).abbreviation().to_owned();
        match instants
            .into_iter()
            .find(|instant| abbreviation(*instant) == word)
        {
            Some(instant) => Ok(Moment::Instant(instant)),
            None => Err(Fault::Record(format!(
                "{} is in `{word}`, but `input.timezone` ({}) is then in `{}`; set it to the file's zone, or write offsets",
                quoted(text),
                zone.iana_name().unwrap_or("a fixed offset"),
                abbreviation(instants[0])
            ))),
        }
    }

    /// The reason of a fault lacks its subject, which the caller puts before it.
    #[inline]
    pub fn resolve(self, moment: Moment) -> Result<Timestamp, Fault> {
        let civil = match moment {
            Moment::Instant(instant) => return Ok(instant),
            Moment::Civil(civil) => civil,
            Moment::Day(day) => day.into(),
        };
        let Some(zone) = self.zone else {
            return Err(Fault::Source(
                "has no offset; set `input.timezone` to the zone that it is in, such as UTC or Europe/Berlin".into(),
            ));
        };
        let name = || zone.iana_name().unwrap_or("its time zone");
        match (zone.to_ambiguous_timestamp(civil).offset(), moment) {
            (AmbiguousOffset::Unambiguous { offset }, _) => Ok(at_offset(civil, offset)),
            // A day starts when it starts, even where the clocks change at midnight.
            (
                AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. },
                Moment::Day(_),
            ) => Ok(at_offset(civil, before)),
            (AmbiguousOffset::Gap { .. }, _) => Err(Fault::Record(format!(
                "does not exist in {}, where the clocks skip it",
                name()
            ))),
            (AmbiguousOffset::Fold { .. }, _) => Err(Fault::Record(format!(
                "is ambiguous: it occurs twice in {}; add its offset",
                name()
            ))),
        }
    }

    #[cold]
    fn unreadable(self, text: &str) -> Fault {
        let shown = quoted(text);
        match self.format {
            // Other rows of this source would be read with day and month exchanged.
            Some(format) if loosely_formatted(&day_for_month(format), text).is_some() => {
                Fault::Source(format!(
                    "{shown} has day and month the other way round than `input.date_format` (`{format}`)"
                ))
            }
            Some(format) => Fault::Record(format!(
                "{shown} is not a time in `input.date_format` (`{format}`)"
            )),
            None if starts_with_day_or_month(text) => Fault::Source(format!(
                "{shown} is ambiguous, as day or month may come first; set `input.date_format`, such as \"%d/%m/%Y\" or \"%m/%d/%Y\""
            )),
            None => Fault::Record(format!(
                "{shown} is not a time such as 2026-03-04T10:00:00Z; `input.date_format` describes other forms"
            )),
        }
    }
}

fn day_for_month(format: &str) -> String {
    format
        .replace("%d", "\0")
        .replace("%m", "%d")
        .replace('\0', "%m")
}

fn starts_with_day_or_month(text: &str) -> bool {
    let mut rest = Cursor(text.as_bytes());
    let mut part = || rest.one_or_two().is_some() && rest.take(b"/.-");
    part() && part() && rest.digits(2).is_some()
}

/// `9999-12-31` stands for "never" in many tables, and lies past the last timestamp.
#[inline]
pub(crate) fn at_offset(civil: DateTime, offset: Offset) -> Timestamp {
    offset.to_timestamp(civil).unwrap_or(if civil.year() > 0 {
        Timestamp::MAX
    } else {
        Timestamp::MIN
    })
}

#[inline(always)]
pub(crate) fn may_be_iso(text: &str) -> bool {
    matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, ..])
}

/// ISO 8601 and its everyday variants.
#[inline]
pub(crate) fn iso(text: &str) -> Option<Moment> {
    may_be_iso(text).then_some(())?;
    let mut rest = Cursor(text.as_bytes());
    let date = rest.date(b"-")?;
    rest.clock(date)
}

/// `20260304`, `20260304100000`, `20260304T100000Z`, or a time since 1970.
fn all_digits(text: &str) -> Option<Moment> {
    // Every instant from September 2001 to 2286 has 10 digits in seconds, so the length tells the
    // unit. No other length is taken for one: `202603041000` would pass as milliseconds in 1976.
    let nanosecond_places = match text.bytes().take_while(u8::is_ascii_digit).count() {
        8 | 14 => {
            let mut rest = Cursor(text.as_bytes());
            let date = rest.date(b"")?;
            if rest.0.is_empty() {
                return Some(Moment::Day(date));
            }
            rest.take(b"T");
            let [hour, minute, second] = [rest.digits(2)?, rest.digits(2)?, rest.digits(2)?];
            let time =
                Time::new(hour as i8, minute as i8, second as i8, rest.nanoseconds()?).ok()?;
            return rest.zone(date.to_datetime(time));
        }
        10 => 9,
        13 => 6,
        16 => 3,
        19 => 0,
        _ => return None,
    };
    let (mantissa, scale) = text.parse::<Decimal>().ok()?.parts();
    let nanoseconds =
        mantissa.checked_mul(10i128.pow(nanosecond_places))? / 10i128.pow(scale.into());
    Timestamp::from_nanosecond(nanoseconds)
        .ok()
        .map(Moment::Instant)
}

/// Spreadsheets drop the time at midnight and the seconds at will, so the date's pattern is enough.
fn loosely_formatted(format: &str, text: &str) -> Option<Moment> {
    formatted(format, text).or_else(|| formatted(format.split_once(" %H:%M")?.0, text))
}

/// Reads by a `strftime` pattern. One that names no hour may be followed by a time of day.
pub(crate) fn formatted(format: &str, text: &str) -> Option<Moment> {
    let (mut parts, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    let rest = Cursor(&text.as_bytes()[length..]);
    if let Some(instant) = parts.timestamp() {
        return rest.0.is_empty().then_some(Moment::Instant(instant));
    }
    if parts.day().is_none() && parts.month().is_some() {
        parts.set_day(Some(1)).ok()?;
    }
    // `%Y` also takes `26`, as the year 26.
    let date = parts.to_date().ok().filter(|date| date.year() >= 1000)?;
    if parts.hour().is_none() {
        return rest.clock(date);
    }
    let civil = parts.to_datetime().ok()?;
    match (parts.offset(), parts.iana_time_zone()) {
        (None, None) => rest.zone(civil),
        _ if !rest.0.is_empty() => None,
        (Some(offset), _) => Some(Moment::Instant(at_offset(civil, offset))),
        (None, Some(name)) => in_named_zone(civil, name),
    }
}

fn in_named_zone(civil: DateTime, name: &str) -> Option<Moment> {
    TimeZone::get(name)
        .ok()?
        .to_ambiguous_timestamp(civil)
        .unambiguous()
        .ok()
        .map(Moment::Instant)
}

/// The text that is still to be read.
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline]
    fn take(&mut self, any_of: &[u8]) -> bool {
        let found = self
            .0
            .first()
            .is_some_and(|first| any_of.iter().any(|byte| byte == first));
        self.0 = &self.0[usize::from(found)..];
        found
    }

    fn word(&mut self, word: &str) -> bool {
        let found = self
            .0
            .get(..word.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    #[inline]
    fn digits(&mut self, count: usize) -> Option<i32> {
        let (digits, rest) = self.0.split_at_checked(count)?;
        let number = digits.iter().try_fold(0, |sum, digit| {
            digit
                .is_ascii_digit()
                .then(|| sum * 10 + i32::from(digit - b'0'))
        })?;
        self.0 = rest;
        Some(number)
    }

    #[inline]
    fn one_or_two(&mut self) -> Option<i32> {
        self.digits(2).or_else(|| self.digits(1))
    }

    #[inline]
    fn date(&mut self, separator: &[u8]) -> Option<Date> {
        let year = self.digits(4).filter(|&year| year >= 1000)?;
        self.take(separator);
        let month = self.digits(2)?;
        self.take(separator);
        Date::new(year as i16, month as i8, self.digits(2)? as i8).ok()
    }

    #[inline]
    fn nanoseconds(&mut self) -> Option<i32> {
        if !self.take(b".,") {
            return Some(0);
        }
        let (mut nanoseconds, mut weight) = (self.digits(1)? * 100_000_000, 10_000_000);
        while let Some(digit) = self.digits(1) {
            nanoseconds += digit * weight;
            weight /= 10;
        }
        Some(nanoseconds)
    }

    /// Reads all that follows a date.
    #[inline]
    fn clock(mut self, date: Date) -> Option<Moment> {
        if self.0.is_empty() {
            return Some(Moment::Day(date));
        }
        self.take(b"Tt ,").then_some(())?;
        self.0 = self.0.trim_ascii_start();
        let mut hour = self.one_or_two()?;
        self.take(b":").then_some(())?;
        let minute = self.digits(2)?;
        let (second, nanoseconds) = if self.take(b":") {
            (self.digits(2)?, self.nanoseconds()?)
        } else {
            (0, 0)
        };
        if self.0.len() > 1 {
            let _ = self.take(b" ") || self.word("\u{202f}");
            for (half, hours) in [("am", 0), ("pm", 12)] {
                if !self.0.contains(&b'/') && self.word(half) {
                    hour = (1..=12).contains(&hour).then_some(hour % 12 + hours)?;
                }
            }
        }
        let civil = match (hour, minute, second, nanoseconds) {
            (24, 0, 0, 0) => date.tomorrow().ok()?.into(),
            // A leap second counts as the second before it.
            _ => date.to_datetime(
                Time::new(
                    hour as i8,
                    minute as i8,
                    (second - i32::from(second == 60)) as i8,
                    nanoseconds,
                )
                .ok()?,
            ),
        };
        self.zone(civil)
    }

    /// Reads all that follows a time of day.
    #[inline]
    fn zone(mut self, civil: DateTime) -> Option<Moment> {
        match self.0 {
            [] => return Some(Moment::Civil(civil)),
            [b'Z' | b'z'] => return Some(Moment::Instant(at_offset(civil, Offset::UTC))),
            _ => self.0 = self.0.trim_ascii_start(),
        }
        let universal = self.word("UTC") || self.word("GMT") || self.word("Z");
        let sign = if self.0.first() == Some(&b'-') { -1 } else { 1 };
        let seconds = if self.take(b"+-") {
            let hours = self.one_or_two()?;
            let minutes = if self.take(b":") {
                self.digits(2)?
            } else {
                self.digits(2).unwrap_or(0)
            };
            (hours <= 18 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60))?
        } else if universal {
            0
        } else {
            return in_named_zone(
                civil,
                str::from_utf8(self.0)
                    .ok()
                    .filter(|name| name.contains('/'))?,
            );
        };
        // Java and Go name the zone after the offset, which has said it all.
        let named = match self.0 {
            [] | [b'[', .., b']'] => true,
            [b' ', name @ ..] => name.len() >= 3 && name.iter().all(u8::is_ascii_uppercase),
            _ => false,
        };
        named.then_some(Moment::Instant(at_offset(
            civil,
            Offset::from_seconds(seconds).ok()?,
        )))
    }
}
