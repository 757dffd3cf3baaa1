//! A stream's `split`, and the periods that it cuts at.

use jiff::{SignedDuration, tz::TimeZone};
use meterpost_core::{Every, Periods, Verdict, key_parts};

use crate::support::{Case, assert_like, map, time};

fn sessions(every: &str) -> Case {
    map("Quantity: hours\nStart: a\nEnd: b")
        .with(&format!("split: {{from: a, to: b, every: {every}}}"))
        .with("fields: {hours: 'seconds(a, b) / 3600'}")
}

#[test]
fn pieces_are_elapsed_time_in_the_tenants_periods() {
    for (every, session, hours) in [
        (
            "1d",
            "2026-03-28T22:00+01:00,2026-03-30T01:30+02:00",
            &["2", "23", "1.5"][..],
        ),
        (
            "1d",
            "2026-10-25T00:00+02:00,2026-10-26T00:00+01:00",
            &["25"],
        ),
        (
            "1d",
            "2026-03-04T00:00+01:00,2026-03-04T00:00+01:00",
            &["0"],
        ),
        (
            "1h",
            "2026-10-25T01:30+02:00,2026-10-25T03:15+01:00",
            &["0.5", "1", "1", "0.25"],
        ),
        (
            "1mo, cycle_day: 31",
            "2026-01-30T00:00+01:00,2026-03-01T00:00+01:00",
            &["24", "672", "24"],
        ),
    ] {
        assert_like(
            &sessions(every).run("Quantity", &format!("a,b\n{session}\n")),
            hours,
        );
    }
}

#[test]
fn a_row_that_cannot_be_split_is_rejected_whole_unless_it_is_filtered() {
    let rows = "a,b,kind\n\
        2026-03-04T10:00Z,,x\n\
        2026-03-04T10:00Z,2026-03-04T09:00Z,x\n\
        2026-11-30T10:00Z,2027-11-30T11:00Z,x\n\
        2025-03-04T10:00Z,2026-11-04T09:00Z,x\n\
        2026-03-04T10:00Z,,running\n";
    let case = sessions("1h").with("where: {kind: {not: running}, hours: {above: 0}}");
    assert_like(
        &case.run("Quantity", rows),
        &[
            "rejected: `split`: `b` is empty",
            "rejected: `split`: the end … is before the start …",
            "rejected: `split`: in `b`, … is more than two days ahead",
            "rejected: `split`: … more than 10000 pieces",
            "filtered",
        ],
    );
}

#[test]
fn the_key_is_the_whole_rows_and_each_record_has_its_own_part() {
    let case = sessions("1d")
        .with("key: [a, hours]")
        .with("charges: {x: {}, y: {}}");
    let seen = case.each(
        "a,b\n2026-03-04T22:00Z,2026-03-05T01:00Z\n",
        |verdict, mapped| {
            assert_eq!(verdict, Verdict::Mapped);
            assert_eq!(
                key_parts(mapped.key().unwrap()),
                ["2026-03-04T22:00:00", "3"]
            );
            mapped.part().to_vec()
        },
    );
    let part = |name, period| [&[1, name][..], &time(period).as_second().to_le_bytes()].concat();
    let [first, second] = ["2026-03-03T23:00:00Z", "2026-03-04T23:00:00Z"];
    assert_eq!(
        seen.unwrap(),
        [
            part(b'x', first),
            part(b'y', first),
            part(b'x', second),
            part(b'y', second)
        ]
    );
}

#[test]
fn what_each_piece_would_repeat_is_a_mistake() {
    let split = |forms| map(forms).with("split: {from: a, to: b, every: 1d}");
    for (case, expected) in [
        (
            split("Quantity: n\nStart: a"),
            "Quantity would be billed whole for each piece…",
        ),
        (
            split("Quantity: n\nStart: a").with("fields: {n: 'seconds(a, c)'}"),
            "Quantity would be billed whole…",
        ),
        (
            split("Quantity: n\nStart: c").with("fields: {n: 'seconds(A, B)'}"),
            "Start would not date each piece…",
        ),
        (
            sessions("1d")
                .with("key: [id]")
                .with("on_existing: overwrite"),
            "`split` excludes `on_existing: overwrite`…",
        ),
    ] {
        assert_like(&[case.mistakes()], &[&format!("…: {expected}")]);
    }
    let peak = split("Quantity: cores\nStart: a").with("aggregate: {every: 1d, take: max}");
    assert!(peak.compile().is_ok());
}

const ZONES: [&str; 6] = [
    "Europe/Berlin",
    "America/Havana",
    "America/Santiago",
    "Australia/Lord_Howe",
    "Asia/Kathmandu",
    "Pacific/Apia",
];

#[test]
fn each_period_ends_where_the_next_begins() {
    for zone in ZONES {
        for every in [Every::Hour, Every::Day, Every::Month { cycle_day: 30 }] {
            let zone = TimeZone::get(zone).unwrap();
            let periods = Periods { every, zone };
            let mut now = time("2011-06-01T00:07:00Z");
            while now < time("2012-06-01T00:00:00Z") {
                let period = periods.around(now);
                assert!(period.contains(&now), "{periods} {now}");
                let last = period.end - SignedDuration::from_nanos(1);
                assert_eq!(periods.start(last), periods.start(now), "{periods} {now}");
                assert!(
                    periods.start(period.end) > periods.start(now),
                    "{periods} {now}"
                );
                now = period.end;
            }
        }
    }
}

#[test]
fn a_records_period_is_the_same_whatever_came_before_it() {
    let case = map("Start: t").with("aggregate: {every: 1d}");
    let periods = case.compile().unwrap().1.charges()[0]
        .aggregate
        .clone()
        .unwrap()
        .periods;
    let mut random = fastrand::Rng::with_seed(3);
    let times = (0..20_000).map(|_| format!("{},1\n", 1_772_000_000 + random.i64(0..9_000_000)));
    let seen = case.each(
        &format!("t,n\n{}", times.collect::<String>()),
        |_, mapped| {
            assert_eq!(
                mapped.period(),
                Some(periods.start(mapped.start().unwrap()))
            );
        },
    );
    assert_eq!(seen.unwrap().len(), 20_000);
}
