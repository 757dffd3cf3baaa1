//! Many open runs at once, and people who act on them while a worker holds the lease.

use std::time::Duration;

use meterpost_simulation::{
    Biller, Event, Keys, Row, Scenario, Stream, Upload, leave_behind, play,
};
use meterpost_simulator::alternatives::UniqueKeyFeature;

use crate::holds;

const SECOND: Duration = Duration::from_secs(1);

/// A message for each row, evenly within `within`.
fn messages(count: u32, within: Duration) -> Scenario {
    let message = |number| Upload {
        is_message: true,
        ..Upload::file(
            &format!("m{number}"),
            0,
            vec![Row::numbered(0, number)],
            within * number / count,
        )
    };
    Scenario {
        uploads: (0..count).map(message).collect(),
        ..Scenario::calm(1, Stream::plain(Biller::Usage, Keys::Fields), 0)
    }
}

#[test]
fn a_wake_reads_no_more_for_a_longer_backlog() {
    let scanned_per_message = |count| {
        let mut scenario = messages(count, 50 * SECOND);
        // The connection pauses, and the story ends before the schedule's first turn.
        scenario.alternatives.tenant.unique_key = UniqueKeyFeature::Missing;
        scenario.span = 55 * SECOND;
        leave_behind(&scenario).counts.get("documents scanned") / u64::from(count)
    };
    assert!(
        scanned_per_message(400) <= 70,
        "{}",
        scanned_per_message(400)
    );
}

#[test]
fn a_worker_inherits_more_closing_runs_than_it_finishes_at_once() {
    let mut scenario = messages(40, SECOND);
    scenario.function_timeout = 90 * SECOND;
    scenario.timeout = 10 * SECOND;
    scenario.latency_ms = 2000;
    scenario.concurrency = 1;
    scenario.events = vec![(Duration::ZERO, Event::ReceiptsUnwritable(500 * SECOND))];
    let rows: Vec<_> = (100..2100).map(|number| Row::numbered(0, number)).collect();
    for name in ["active", "queued"] {
        scenario
            .uploads
            .push(Upload::file(name, 0, rows.clone(), 150 * SECOND));
    }
    assert_eq!(holds(&scenario).counts.get("records delivered"), 2040);
}

#[test]
fn cancelling_a_run_that_the_worker_has_loaded_ends_only_that_run() {
    let mut scenario = Scenario::calm(1, Stream::plain(Biller::Usage, Keys::Fields), 500);
    scenario.latency_ms = 2000;
    scenario.concurrency = 1;
    let repeat = scenario.uploads[0].rows[..1].to_vec();
    scenario
        .uploads
        .push(Upload::file("waits", 0, repeat, 2 * SECOND));
    scenario.events = vec![(8 * SECOND, Event::Cancel)];
    let history = play(&scenario, true);
    assert!(history.breaches.is_empty(), "{:?}", history.breaches);
    assert_eq!(history.counts.get("runs cancelled"), 1);
    assert!(
        !history.dump.contains("\nERROR"),
        "{}",
        history.dump.split("\nERROR").last().unwrap()
    );
}
