//! What each release stored must open whole. The files under `released/` never change.

use std::time::Duration;

use meterpost_simulation::{
    Biller, Event, Flaw, Keys, Row, Scenario, Stream, Upload, leave_behind, take_over, undo_stored,
};

const ROWS_PER_FILE: u32 = 8;

/// Each stream has finished one file when an outage catches its second.
fn interrupted() -> Scenario {
    let enriched_sums = Stream {
        enriched: true,
        take: Some(meterpost_simulation::Take::Sum),
        ..Stream::plain(Biller::Usage, Keys::Content)
    };
    let mut scenario = Scenario {
        streams: vec![
            Stream::plain(Biller::Usage, Keys::Source),
            Stream::plain(Biller::ActiveRating, Keys::Fields),
            Stream::plain(Biller::Overwriting, Keys::Fields),
            enriched_sums,
        ],
        uploads: Vec::new(),
        events: vec![(
            Duration::from_secs(99),
            Event::Outage(Duration::from_secs(30)),
        )],
        ..Scenario::calm(1, enriched_sums, 0)
    };
    scenario.span = Duration::from_secs(129);
    for stream in 0..scenario.streams.len() {
        for file in 0..2 {
            let numbers = file * (ROWS_PER_FILE + 1)..(file + 1) * (ROWS_PER_FILE + 1);
            let mut rows: Vec<_> = numbers
                .map(|number| Row::numbered(stream, number))
                .collect();
            rows[0].flaw = Some(Flaw::BadQuantity);
            let at = Duration::from_secs(100) * file;
            scenario.uploads.push(Upload::file(
                &format!("usage-{stream}-{file}"),
                stream,
                rows,
                at,
            ));
        }
    }
    scenario
}

#[track_caller]
fn bills_only_the_second_files(stored: &str) {
    let history = take_over(&interrupted(), stored);
    assert!(history.breaches.is_empty(), "{:?}", history.breaches);
    assert_eq!(history.counts.get("runs refused"), 0);
    // Three streams of single records, and one sum.
    assert_eq!(
        history.counts.get("entries in the vendors' books"),
        u64::from(3 * ROWS_PER_FILE + 1)
    );
}

#[test]
fn what_this_release_stores_opens() {
    let stored = leave_behind(&interrupted()).dump;
    // A release that changes a format adds this file to `released/`.
    std::fs::write(
        concat!(env!("CARGO_TARGET_TMPDIR"), "/stored.json"),
        &stored,
    )
    .unwrap();
    bills_only_the_second_files(&stored);
}

#[test]
fn version_1_opens() {
    bills_only_the_second_files(include_str!("released/version-1.json"));
}

#[test]
fn version_2_opens() {
    bills_only_the_second_files(include_str!("released/version-2.json"));
}

#[test]
fn what_version_1_delivered_record_by_record_is_undone_and_billed_again() {
    let stored = include_str!("released/version-1.json");
    let books = undo_stored(&interrupted(), stored, &[0, 1]).unwrap();
    let counts = books.map(|books| {
        [0, 1, 2].map(|stream| {
            let account = Row::numbered(stream, 0).account();
            let standing = books.iter().filter(|booked| !booked.voided);
            standing.filter(|booked| booked.account == account).count() as u32
        })
    });
    let all = 2 * ROWS_PER_FILE;
    assert_eq!(counts, [[0, 0, all], [all, all, all]]);
}
