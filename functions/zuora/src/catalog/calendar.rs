//! When the tenant's days begin. The catalog has dates, and usage has instants.

use jiff::{
    Timestamp,
    civil::Date,
    fmt::temporal::Pieces,
    tz::{Offset, TimeZone},
};

const HOUR: i32 = 3600;

/// The start of a day, which lies between two instants where the tenant's zone is not certain.
#[derive(Clone, Copy)]
pub struct Midnight {
    pub day: Date,
    pub earliest: Timestamp,
    pub latest: Timestamp,
}

/// The zones furthest east and west that the tenant can be in.
pub struct Calendar {
    east: TimeZone,
    west: TimeZone,
}

impl Calendar {
    /// `sample` is a time as the tenant wrote it. Its offset outweighs the configured zone, and
    /// summer time moves it by an hour at most.
    pub fn new(configured: Option<&TimeZone>, sample: Option<&str>) -> Self {
        let seen = sample.and_then(|text| {
            let offset = Pieces::parse(text).ok()?.to_numeric_offset()?;
            Some((text.parse::<Timestamp>().ok()?, offset))
        });
        let agrees =
            |zone: &&TimeZone| seen.is_none_or(|(time, offset)| zone.to_offset(time) == offset);
        if let Some(zone) = configured.filter(agrees) {
            return Self {
                east: zone.clone(),
                west: zone.clone(),
            };
        }
        let bounds = seen.map_or([14 * HOUR, -12 * HOUR], |(_, offset)| {
            [offset.seconds() + HOUR, offset.seconds() - HOUR]
        });
        let [east, west] = bounds
            .map(|seconds| Offset::from_seconds(seconds).map_or(TimeZone::UTC, TimeZone::fixed));
        Self { east, west }
    }

    pub fn midnight(&self, day: Date) -> Midnight {
        let start = |zone: &TimeZone| zone.to_timestamp(day.into()).unwrap_or(Timestamp::MAX);
        Midnight {
            day,
            earliest: start(&self.east),
            latest: start(&self.west),
        }
    }

    /// The latest date that it can be at the tenant.
    pub fn day_at(&self, time: Timestamp) -> Date {
        self.east.to_datetime(time).date()
    }
}
