//! A stream's place in the tenant's calendar.

use std::{fmt, ops::Range, time::Duration};

use jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Every {
    Hour,
    Day,
    /// In a month that is too short for `cycle_day`, the period starts on its last day.
    Month {
        cycle_day: i8,
    },
}

/// The tenant's hours, days or billing months.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Periods {
    pub every: Every,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub zone: TimeZone,
}

impl Periods {
    /// The second since 1970 at which the period of `time` starts.
    pub fn start(&self, time: Timestamp) -> i64 {
        let second = whole_second(time);
        let offset = self.zone.to_offset(time);
        let first_day = match self.every {
            Every::Hour => return second - (second + i64::from(offset.seconds())).rem_euclid(3600),
            Every::Day => offset.to_datetime(time).date(),
            Every::Month { cycle_day } => cycle_start(offset.to_datetime(time).date(), cycle_day),
        };
        self.zone
            .to_timestamp(first_day.into())
            .map_or(second, |start| start.as_second())
    }

    /// The period of `time`. Its end is the start of the next.
    pub fn around(&self, time: Timestamp) -> Range<Timestamp> {
        let start = Timestamp::from_second(self.start(time)).unwrap_or(Timestamp::MIN);
        let mut day = self.zone.to_datetime(time).date();
        // Where clocks go back across midnight, the next day may have begun once already.
        let mut next_start = || loop {
            day = match self.every {
                Every::Hour => return start.checked_add(SignedDuration::from_hours(1)).ok(),
                Every::Day => day.tomorrow().ok()?,
                Every::Month { cycle_day } => {
                    let month = cycle_start(day, cycle_day).last_of_month();
                    in_month_of(month.tomorrow().ok()?, cycle_day)
                }
            };
            let end = self.zone.to_timestamp(day.into()).ok()?;
            if end > time {
                return Some(end);
            }
        };
        start..next_start().unwrap_or(Timestamp::MAX)
    }
}

impl fmt::Display for Periods {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.every {
            Every::Hour => write!(out, "every hour"),
            Every::Day => write!(out, "every day"),
            Every::Month { cycle_day } => write!(out, "every month from day {cycle_day}"),
        }?;
        write!(out, " in {}", zone_name(&self.zone))
    }
}

pub(crate) fn zone_name(zone: &TimeZone) -> String {
    let offset = || zone.to_offset(Timestamp::UNIX_EPOCH).to_string();
    zone.iana_name().map_or_else(offset, String::from)
}

#[inline]
fn whole_second(time: Timestamp) -> i64 {
    time.as_second() - i64::from(time.subsec_nanosecond() < 0)
}

fn in_month_of(day: Date, cycle_day: i8) -> Date {
    Date::new(day.year(), day.month(), cycle_day.min(day.days_in_month())).unwrap_or(day)
}

fn cycle_start(day: Date, cycle_day: i8) -> Date {
    match in_month_of(day, cycle_day) {
        start if start <= day => start,
        _ => (day.first_of_month().yesterday()).map_or(day, |day| in_month_of(day, cycle_day)),
    }
}

/// [`Periods::start`], remembered for each quarter of an hour, in whatever order times come.
pub struct PeriodCache<'a> {
    periods: &'a Periods,
    /// A quarter's number, and the start of its period.
    quarters: Vec<(i64, i64)>,
}

impl<'a> PeriodCache<'a> {
    const QUARTER: i64 = 900;
    /// Six weeks.
    const QUARTERS: usize = 4096;

    pub fn new(periods: &'a Periods) -> PeriodCache<'a> {
        PeriodCache {
            periods,
            quarters: vec![(i64::MIN, 0); Self::QUARTERS],
        }
    }

    #[inline(always)]
    pub fn start(&mut self, time: Timestamp) -> i64 {
        let quarter = whole_second(time).div_euclid(Self::QUARTER);
        match self.quarters[quarter as usize % Self::QUARTERS] {
            (known, start) if known == quarter => start,
            _ => self.learn(quarter, time),
        }
    }

    #[cold]
    fn learn(&mut self, quarter: i64, time: Timestamp) -> i64 {
        let start = self.periods.start(time);
        // Today's zones change periods only on the quarter, but some older ones did not.
        let agrees = |offset| {
            Timestamp::from_second(quarter * Self::QUARTER + offset)
                .is_ok_and(|time| self.periods.start(time) == start)
        };
        if agrees(0) && agrees(Self::QUARTER - 1) {
            self.quarters[quarter as usize % Self::QUARTERS] = (quarter, start);
        }
        start
    }
}

/// A stream's `not_before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotBefore {
    Fixed(Timestamp),
    Age(Duration),
}

impl NotBefore {
    /// The earliest start that is accepted at `now`.
    pub fn at(&self, now: Timestamp) -> Timestamp {
        match *self {
            NotBefore::Fixed(time) => time,
            NotBefore::Age(age) => now.checked_sub(age).unwrap_or(Timestamp::MIN),
        }
    }

    pub fn fixed(&self) -> Option<Timestamp> {
        match *self {
            NotBefore::Fixed(time) => Some(time),
            NotBefore::Age(_) => None,
        }
    }
}
