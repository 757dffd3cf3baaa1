//! Stores that are put back to an earlier time.

use std::time::Duration;

use meterpost_simulation::{Biller, Event, Home, Keys, Row, Scenario, Stream, Take, Upload};

use crate::holds;

const SECOND: Duration = Duration::from_secs(1);

/// The second file is for times that the first has had searched.
pub fn between_two_files(scenario: &mut Scenario) {
    let first = &scenario.uploads[0].rows;
    let second = first.iter().map(|row| Row {
        id: row.id + 1000,
        ..*row
    });
    let second = Upload::file("second", 0, second.collect(), 200 * SECOND);
    scenario.uploads.push(second);
    scenario.events = vec![
        (100 * SECOND, Event::BackUp),
        (300 * SECOND, Event::Restore),
    ];
}

/// The backup has an active run with most of its batches unsent.
pub fn in_mid_run(scenario: &mut Scenario) {
    scenario.first_writes = vec![meterpost_simulator::Fault::Throttled {
        retry_after_s: Some(100),
    }];
    scenario.concurrency = 1;
    scenario.events = vec![(50 * SECOND, Event::BackUp), (300 * SECOND, Event::Restore)];
    // Zuora would replay its replies to the same requests for a day.
    scenario
        .events
        .push((300 * SECOND, Event::Outage(25 * 3600 * SECOND)));
}

fn scenario(keys: Keys) -> Scenario {
    Scenario {
        custom_marker: true,
        ..Scenario::calm(1, Stream::plain(Biller::Usage, keys), 120)
    }
}

#[test]
fn what_was_billed_since_the_backup_is_refused_until_it_is_adopted() {
    for keys in [Keys::Fields, Keys::Content, Keys::Source] {
        for adopts in [false, true] {
            let mut scenario = Scenario {
                adopts,
                ..scenario(keys)
            };
            between_two_files(&mut scenario);
            let counts = holds(&scenario).counts;
            assert_eq!(counts.get("entries in the vendors' books"), 240);
            assert_eq!(counts.get("keys adopted"), if adopts { 120 } else { 0 });
            assert_eq!(counts.get("runs refused") > 0, !adopts, "{keys:?}");
        }
    }
}

#[test]
fn sums_that_were_billed_since_the_backup_are_refused() {
    for biller in [Biller::Usage, Biller::ActiveRating] {
        let mut scenario = scenario(Keys::Fields);
        scenario.streams[0].biller = biller;
        scenario.streams[0].take = Some(Take::Sum);
        between_two_files(&mut scenario);
        let counts = holds(&scenario).counts;
        assert_eq!(counts.get("entries in the vendors' books"), 2);
        assert!(counts.get("runs refused") > 0, "{biller:?}");
    }
}

#[test]
fn a_run_that_was_open_in_the_backup_finds_what_it_has_sent_since() {
    for home in [Home::Stack, Home::Laptop] {
        for keys in [Keys::Fields, Keys::Source] {
            let mut scenario = Scenario {
                home,
                ..scenario(keys)
            };
            in_mid_run(&mut scenario);
            let counts = holds(&scenario).counts;
            assert_eq!(counts.get("records delivered"), 120);
            assert_eq!(counts.get("runs refused"), 0);
        }
    }
}

#[test]
fn the_vendor_is_asked_once_for_a_lease_and_not_again_by_a_warm_process() {
    let queries = |later_files: u32, apart: Duration| {
        let mut scenario = scenario(Keys::Fields);
        for number in 0..later_files {
            let row = Row {
                id: 1000 + number,
                ..Row::numbered(0, 5)
            };
            let at = 110 * SECOND + number * apart;
            scenario
                .uploads
                .push(Upload::file(&format!("later-{number}"), 0, vec![row], at));
        }
        let requests = holds(&scenario).requests;
        requests
            .iter()
            .filter(|(_, path)| path.ends_with("/query"))
            .count()
    };
    let first_run = queries(0, Duration::ZERO);
    assert_eq!(queries(1, Duration::ZERO), first_run + 1);
    assert_eq!(queries(8, 13 * SECOND), first_run + 1);
}

/// Nobody repeats the command, as it succeeds before the restore.
#[test]
fn a_cancelled_run_gets_its_receipt_although_the_backup_has_only_its_commit() {
    for home in [Home::Stack, Home::Laptop] {
        let mut scenario = Scenario {
            home,
            ..scenario(Keys::Fields)
        };
        scenario.uploads[0].at = SECOND;
        scenario.events = vec![
            (Duration::ZERO, Event::Outage(200 * SECOND)),
            (Duration::ZERO, Event::ReceiptsUnwritable(100 * SECOND)),
            (80 * SECOND, Event::Cancel),
            (90 * SECOND, Event::BackUp),
            (150 * SECOND, Event::Restore),
        ];
        assert_eq!(holds(&scenario).counts.get("runs refused"), 1, "{home:?}");
    }
}
