//! Each of these histories once lost or doubled a record, or never finished.

use std::time::Duration;

use meterpost_simulation::{Biller, Event, Flaw, Keys, Row, Scenario, Stream, Upload, play};
use meterpost_simulator::alternatives::ShownQuantity;
use meterpost_simulator::{Alternatives, Fault};

use crate::holds;

const SECOND: Duration = Duration::from_secs(1);

fn rows(numbers: std::ops::Range<u32>) -> Vec<Row> {
    numbers.map(|number| Row::numbered(0, number)).collect()
}

#[test]
fn a_holder_from_before_a_rename_refuses_the_renamed_streams_run() {
    let mut scenario = Scenario::calm(1, Stream::plain(Biller::Usage, Keys::Fields), 500);
    (scenario.concurrency, scenario.latency_ms) = (1, 2000);
    scenario.events = vec![(10 * SECOND, Event::Rename { with_was: false })];
    scenario
        .uploads
        .push(Upload::file("copy", 0, rows(0..500), 11 * SECOND));
    assert_eq!(holds(&scenario).counts.get("records delivered"), 500);
}

#[test]
fn active_rating_sums_are_not_billed_again_after_a_lost_ledger() {
    let stream = Stream {
        take: Some(meterpost_simulation::Take::Sum),
        ..Stream::plain(Biller::ActiveRating, Keys::Fields)
    };
    let mut scenario = Scenario::calm(1, stream, 20);
    scenario.events = vec![(100 * SECOND, Event::LoseLedger)];
    scenario
        .uploads
        .push(Upload::file("more", 0, rows(0..21), 500 * SECOND));
    assert_eq!(
        holds(&scenario).counts.get("entries in the vendors' books"),
        1
    );
}

#[test]
fn a_read_back_that_outlasts_an_invocation_goes_on_in_the_next() {
    let mut scenario = Scenario::calm(1, Stream::plain(Biller::Gotransverse, Keys::Fields), 50);
    (scenario.latency_ms, scenario.function_timeout) = (2000, 90 * SECOND);
    scenario.faults.lost_reply = 1.0;
    (scenario.faults.on_reads, scenario.faults.on_tokens) = (false, false);
    assert_eq!(holds(&scenario).counts.get("records delivered"), 50);
}

#[test]
fn the_checks_of_fifty_updates_at_a_slow_tenant_fit_the_timeout() {
    let mut scenario = Scenario::calm(1, Stream::plain(Biller::Overwriting, Keys::Fields), 50);
    (scenario.latency_ms, scenario.timeout) = (2000, 10 * SECOND);
    let corrected = rows(0..50).into_iter().map(|row| Row {
        revision: 2,
        hundredths: 1,
        ..row
    });
    scenario.uploads.push(Upload::file(
        "corrections",
        0,
        corrected.collect(),
        100 * SECOND,
    ));
    assert_eq!(holds(&scenario).counts.get("records delivered"), 100);
}

#[test]
fn a_timed_out_repeat_keeps_its_slot_though_its_record_is_found() {
    for seed in 0..10 {
        let stream = Stream::plain(Biller::ActiveRating, Keys::Fields);
        let mut scenario = Scenario::calm(seed, stream, 30);
        (scenario.concurrency, scenario.timeout) = (1, 10 * SECOND);
        // The call fails at its last row, and the others show only after they are sent again singly.
        scenario.uploads[0].rows[29].flaw = Some(Flaw::UnknownAccount);
        scenario.alternatives = Alternatives::random(seed, 2 * SECOND);
        (scenario.faults.slow, scenario.faults.slow_ms) = (0.3, 15_000);
        (scenario.faults.on_reads, scenario.faults.on_tokens) = (false, false);
        holds(&scenario);
    }
}

#[test]
fn a_holder_whose_clock_is_ahead_does_not_retry_before_the_vendor_asked() {
    for seed in 0..20 {
        let mut scenario =
            Scenario::calm(seed, Stream::plain(Biller::Gotransverse, Keys::Fields), 1);
        // Each wait ends just after a tick of the schedule, and crashes bring new clocks.
        (scenario.faults.throttled, scenario.faults.retry_after_s) = (1.0, 62);
        (scenario.hazards.skew_ms, scenario.hazards.crash) = (5000, 0.02);
        scenario.function_timeout = 90 * SECOND;
        holds(&scenario);
    }
}

#[test]
fn a_slow_overwrite_is_not_taken_for_the_equal_event_that_it_replaces() {
    let mut scenario = Scenario::calm(1, Stream::plain(Biller::Overwriting, Keys::Fields), 1);
    (scenario.timeout, scenario.span) = (10 * SECOND, 1200 * SECOND);
    (scenario.faults.slow, scenario.faults.slow_ms) = (1.0, 15_000);
    (scenario.faults.on_reads, scenario.faults.on_tokens) = (false, false);
    scenario.events = vec![(300 * SECOND, Event::LoseLedger)];
    scenario
        .uploads
        .push(Upload::file("copy", 0, rows(0..1), 600 * SECOND));
    assert_eq!(holds(&scenario).counts.get("records delivered"), 1);
}

#[test]
fn a_resolution_too_large_for_the_ledger_is_refused_with_advice() {
    let mut scenario = Scenario::calm(1, Stream::plain(Biller::Usage, Keys::Source), 2_500);
    (scenario.drops_markers, scenario.markers_per_resolve) = (true, 2_500);
    (scenario.faults.lost_reply, scenario.concurrency) = (1.0, 40);
    (scenario.faults.on_reads, scenario.faults.on_tokens) = (false, false);
    scenario.span = 7200 * SECOND;
    let history = play(&scenario, true);
    assert_eq!(history.counts.get("records in doubt"), 2_500);
    assert!(
        history
            .dump
            .contains("about 2,000 markers; give them in several")
    );
}

#[test]
fn a_repeat_under_a_mapping_that_changes_quantities_is_no_duplicate() {
    for keys in [Keys::Fields, Keys::Content, Keys::Source] {
        let mut scenario = Scenario::calm(1, Stream::plain(Biller::Usage, keys), 20);
        scenario.events = vec![(100 * SECOND, Event::Rescale)];
        assert_eq!(holds(&scenario).counts.get("records delivered"), 20);
    }
}

#[test]
fn damaged_files_hold_runs_up_and_change_no_bill() {
    for seed in 0..12 {
        let stream = Stream {
            enriched: seed % 3 == 0,
            responds: true,
            ..Stream::plain(Biller::Usage, Keys::Fields)
        };
        let mut scenario = Scenario::calm(seed, stream, 60);
        scenario.hazards.damage = 0.5;
        scenario.uploads[0].rows[3].flaw = Some(Flaw::UnknownAccount);
        let copy = Upload::file("copy", 0, rows(10..70), 100 * SECOND);
        scenario.uploads.push(copy);
        let counts = holds(&scenario).counts;
        assert!(counts.get("files damaged") > 0, "seed {seed}");
        assert_eq!(counts.get("entries in the vendors' books"), 69);
    }
}

/// Active Rating shows 5.96 as 6. The ledger is lost, and the record comes again with this quantity.
fn rounded_record_comes_again(hundredths: i64) -> String {
    let row = |hundredths| Row {
        hundredths,
        ..Row::numbered(0, 0)
    };
    let mut scenario = Scenario::calm(1, Stream::plain(Biller::ActiveRating, Keys::Fields), 0);
    scenario.alternatives.zuora.shown_quantity = ShownQuantity::RoundedUp;
    scenario.uploads = vec![
        Upload::file("first", 0, vec![row(596)], Duration::ZERO),
        Upload::file("second", 0, vec![row(hundredths)], 500 * SECOND),
    ];
    scenario.events = vec![(100 * SECOND, Event::LoseLedger)];
    scenario.first_writes = vec![Fault::LostReply; 2];
    let history = play(&scenario, true);
    assert!(history.breaches.is_empty(), "{:?}", history.breaches);
    history.dump
}

#[test]
fn a_rounded_record_is_not_taken_for_a_copy_that_differs_by_more_than_its_unit_allows() {
    assert!(rounded_record_comes_again(696).contains("with other content"));
}

#[test]
fn the_log_says_where_a_record_was_known_only_by_its_rounded_quantity() {
    let note = "the books show its quantity as 6, which is taken for 5.96, rounded";
    assert!(rounded_record_comes_again(596).contains(note));
}
