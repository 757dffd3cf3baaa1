//! A stream's place in the tenant's calendar.

use std::time::Duration;

use jiff::{Timestamp, civil::Date, tz::TimeZone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Every {
    Hour,
    Day,
    /// In a month that is too short for `cycle_day`, the period starts on its last day.
    Month {
        cycle_day: i8,
    },
}

/// A stream's `aggregate`.
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub every: Every,
    pub zone: TimeZone,
}

impl Aggregate {
    /// The second since 1970 at which the period of `time` starts.
    pub fn period(&self, time: Timestamp) -> i64 {
        let second = time.as_second() - i64::from(time.subsec_nanosecond() < 0);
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
}

fn cycle_start(day: Date, cycle_day: i8) -> Date {
    let in_month_of = |day: Date| {
        Date::new(day.year(), day.month(), cycle_day.min(day.days_in_month())).unwrap_or(day)
    };
    match in_month_of(day) {
        start if start <= day => start,
        _ => day.first_of_month().yesterday().map_or(day, in_month_of),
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
