//! Holds the books against a corrected export, from which it works out the right bill by itself.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jiff::tz::Offset;
use meterpost_simulator::Booked;

use super::aggregates::{DAY, rounded_value};
use super::books::as_sent;
use super::{Breach, Breaches, Promise, hundredths};
use crate::correction::{Correction, OFFSET_DAY};
use crate::scenario::Scenario;
use crate::usage::{CUSTOMERS_PER_STREAM, Row};

/// An account, a unit, and a second or for an aggregate the start of its day.
type Line = (String, String, i64);

/// For the first stream, the books, with the memo's differences or the offsets, must make the right bill.
pub fn check_corrected(
    scenario: &Scenario,
    books: &[Booked],
    rows: &[Row],
    invoiced: &[Booked],
    memo: &str,
) -> Result<(), Vec<Breach>> {
    let stream = scenario.streams[0];
    let line = |account: &str, unit: &str, start: Timestamp| -> Line {
        let second = if stream.accrues() {
            start.as_second() / DAY * DAY
        } else {
            start.as_second()
        };
        (account.into(), unit.into(), second)
    };
    let sends_offsets = scenario.correction.is_some_and(Correction::offsets);
    // New usage before an invoiced record is of an invoiced period too.
    let is_invoiced = |(account, unit, second): &Line| {
        invoiced.iter().any(|booked| {
            (&booked.account, &booked.unit) == (account, unit)
                && booked.start.as_second() >= *second
        })
    };
    let mut groups = BTreeMap::<Line, Vec<&Row>>::new();
    for row in rows {
        groups
            .entry(line(&row.account(), row.unit, row.time()))
            .or_default()
            .push(row);
    }
    let right = |rows: &[&Row]| match stream.accrues() {
        true => rounded_value(stream, rows),
        false => rows.iter().map(|row| as_sent(stream, row.hundredths)).sum(),
    };

    let offset_day = Offset::UTC.to_timestamp(OFFSET_DAY.into());
    let offset_day = offset_day.expect("it is in 2026").as_second();
    let mut billed = BTreeMap::<Line, i64>::new();
    let is_first_streams = |account: &str| {
        account[2..]
            .parse()
            .is_ok_and(|customer: u32| customer <= CUSTOMERS_PER_STREAM)
    };
    // The books do not say what an offset is for, so only an account's totals can be held against them.
    let mut offsets = BTreeMap::<(&str, &str), i64>::new();
    let is_offset = |booked: &Booked| (booked.start.as_second() - offset_day).abs() < DAY;
    for booked in books
        .iter()
        .filter(|booked| !booked.voided && is_first_streams(&booked.account))
    {
        let total = match is_offset(booked) {
            true => offsets.entry((&booked.account, &booked.unit)).or_default(),
            false => (billed.entry(line(&booked.account, &booked.unit, booked.start))).or_default(),
        };
        *total += hundredths(&booked.quantity);
    }
    let mut breaches = Breaches::default();
    for cells in memo
        .lines()
        .skip(1)
        .map(|text| Vec::from_iter(text.split(',')))
    {
        let start = cells[2]
            .trim_start_matches('\'')
            .parse()
            .expect("a memo's line has a start");
        let line = line(cells[0], cells[1], start);
        breaches.unless(
            is_invoiced(&line) && !sends_offsets,
            Promise::CorrectionsAreExact,
            || format!("{line:?} should not be in the memo"),
        );
        *billed.entry(line).or_default() += hundredths(cells[5]);
    }

    for line in BTreeSet::from_iter(groups.keys().chain(billed.keys())) {
        let right = groups.get(line).map_or(0, |rows| right(rows));
        let billed = billed.get(line).copied().unwrap_or(0);
        if sends_offsets && is_invoiced(line) {
            *offsets.entry((&line.0, &line.1)).or_default() -= right - billed;
            continue;
        }
        breaches.unless(billed == right, Promise::CorrectionsAreExact, || {
            format!("{line:?} is billed at {billed} hundredths, and {right} is right")
        });
    }
    for (names, surplus) in offsets {
        breaches.unless(surplus == 0, Promise::CorrectionsAreExact, || {
            format!("the offsets of {names:?} are off by {surplus} hundredths")
        });
    }
    for booked in invoiced {
        breaches.unless(books.contains(booked), Promise::CorrectionsAreExact, || {
            format!("the invoiced {} has changed", booked.id)
        });
    }
    if breaches.0.is_empty() {
        Ok(())
    } else {
        Err(breaches.0)
    }
}
