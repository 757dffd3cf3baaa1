//! Retry times, and the periods of sums.

use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};
use meterpost_core::{Every, Periods, Retry};

use crate::support::time;

/// The second of each retry, if every attempt fails at once.
fn schedule(retry: Retry, at_least: Option<u64>, mut random: impl FnMut() -> u64) -> Vec<i64> {
    let mut now = Timestamp::UNIX_EPOCH;
    let retries = (1..).map_while(|failures| {
        now = retry.next(
            failures,
            Timestamp::UNIX_EPOCH,
            now,
            at_least.map(Duration::from_secs),
            random(),
        )?;
        Some(now.as_second())
    });
    retries.collect()
}

#[test]
fn waits_double_within_68_minutes() {
    let default = Retry::default();
    assert_eq!(
        schedule(default, None, || 0),
        [1, 3, 7, 15, 31, 63, 127, 255, 511, 1023, 2047, 3990]
    );
    assert_eq!(
        schedule(
            Retry {
                times: 0,
                ..default
            },
            None,
            || 0
        ),
        [0; 0]
    );
    assert_eq!(
        schedule(
            Retry {
                times: 100,
                first_wait: Duration::from_secs(3000)
            },
            None,
            || 0
        ),
        [3000, 3990]
    );
    let mut random = fastrand::Rng::with_seed(1);
    let runs: Vec<_> = (0..200)
        .map(|_| schedule(default, None, || random.u64(..)))
        .collect();
    assert!(
        runs.iter()
            .all(|run| run.len() == 12 && (3000..=3990).contains(&run[11]))
    );
    assert_ne!(runs[0], runs[1]);
}

#[test]
fn no_retry_comes_sooner_than_the_vendor_asks() {
    assert_eq!(schedule(Retry::default(), Some(1500), || 0), [1500, 3000]);
}

#[test]
fn periods_follow_the_tenants_calendar() {
    let month = |cycle_day| Every::Month { cycle_day };
    for (zone, every, instant, start) in [
        (
            "Asia/Kolkata",
            Every::Hour,
            "2026-03-04T10:10:00Z",
            "2026-03-04T09:30:00Z",
        ),
        (
            "Europe/Berlin",
            Every::Hour,
            "2026-10-25T02:30:00+01:00",
            "2026-10-25T02:00:00+01:00",
        ),
        (
            "Europe/Berlin",
            Every::Day,
            "2026-10-25T23:59:59+01:00",
            "2026-10-25T00:00:00+02:00",
        ),
        (
            "Europe/Berlin",
            Every::Day,
            "2026-03-04T23:00:00Z",
            "2026-03-04T23:00:00Z",
        ),
        (
            "America/Santiago",
            Every::Day,
            "2026-09-06T12:00:00-03:00",
            "2026-09-06T01:00:00-03:00",
        ),
        (
            "Europe/Berlin",
            month(15),
            "2026-01-14T22:59:59Z",
            "2025-12-14T23:00:00Z",
        ),
        (
            "UTC",
            month(31),
            "2026-03-30T12:00:00Z",
            "2026-02-28T00:00:00Z",
        ),
        (
            "UTC",
            month(31),
            "2026-03-31T00:00:00Z",
            "2026-03-31T00:00:00Z",
        ),
    ] {
        let periods = Periods {
            every,
            zone: TimeZone::get(zone).unwrap(),
        };
        assert_eq!(
            periods.start(time(instant)),
            time(start).as_second(),
            "{zone} {instant}"
        );
    }
}
