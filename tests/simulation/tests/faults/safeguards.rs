//! The checker can fail: with any one safeguard off, it catches a history that otherwise holds.

use std::time::Duration;

use meterpost_engine::safeguard::Safeguard;
use meterpost_simulation::{
    Biller, Correction, Event, Keys, Moment, Promise, Scenario, Stream, Take, Upload, play,
};
use meterpost_simulator::Fault;
use meterpost_simulator::alternatives::{DeletedKey, DuplicateKey};

use crate::{holds, lag, restores};

const SEEDS_MAX: u64 = 60;

#[track_caller]
fn catches(safeguard: Safeguard, broken: Promise, arrange: impl Fn(&mut Scenario)) {
    let scenarios = (0..SEEDS_MAX).map(|seed| {
        let mut scenario = Scenario::calm(seed, Stream::plain(Biller::Usage, Keys::Fields), 120);
        // A tenant that takes a repeated marker, so that nothing but the engine stands in the way.
        scenario.custom_marker = true;
        arrange(&mut scenario);
        scenario
    });
    Safeguard::switch_off(Some(safeguard));
    let caught = scenarios.into_iter().find(|scenario| {
        let breaches = play(scenario, false).breaches;
        breaches.iter().any(|breach| breach.promise == broken)
    });
    Safeguard::switch_off(None);
    holds(&caught.expect("the checker should have caught it"));
}

fn upload_a_copy(scenario: &mut Scenario, at: Duration) {
    let rows = scenario.uploads[0].rows.clone();
    scenario.uploads.push(Upload::file("copy", 0, rows, at));
}

fn later(event: Event) -> impl Fn(&mut Scenario) {
    move |scenario| scenario.events.push((Duration::from_secs(100), event))
}

#[test]
fn key_index() {
    catches(Safeguard::KeyIndex, Promise::NothingTwice, |_| {});
}

#[test]
fn active_claims() {
    catches(Safeguard::ActiveClaims, Promise::NothingTwice, |scenario| {
        upload_a_copy(scenario, Duration::ZERO);
    });
}

#[test]
fn commit_before_sending() {
    catches(
        Safeguard::CommitBeforeSending,
        Promise::NothingUnlisted,
        |scenario| {
            // It has no idempotency keys to cover for a forgotten request.
            scenario.streams[0].biller = Biller::Gotransverse;
            scenario.hazards.crash = 0.03;
        },
    );
}

#[test]
fn read_back() {
    catches(Safeguard::ReadBack, Promise::NothingTwice, |scenario| {
        scenario.faults.error_stored = 0.5;
    });
}

#[test]
fn settle() {
    catches(Safeguard::Settle, Promise::NothingUnlisted, |scenario| {
        // With a retry it would be billed twice, and that would be reported.
        scenario.streams[0].retries = 0;
        scenario.faults.error_stored = 0.5;
        scenario.alternatives =
            meterpost_simulator::Alternatives::random(scenario.seed, Duration::from_secs(100));
    });
}

#[test]
fn look_alikes() {
    catches(Safeguard::LookAlikes, Promise::NothingTwice, |scenario| {
        (scenario.custom_marker, scenario.drops_markers) = (false, true);
        scenario.faults.error_stored = 0.5;
    });
}

#[test]
fn lease() {
    catches(
        Safeguard::Lease,
        Promise::LogsHoldEachOutcomeOnce,
        |scenario| {
            (scenario.concurrency, scenario.latency_ms) = (1, 2000);
            scenario.hazards.disorder = 0.5;
            upload_a_copy(scenario, Duration::from_secs(4));
        },
    );
}

#[test]
fn holds_on_slow_requests() {
    catches(
        Safeguard::ReservedSlots,
        Promise::LimitsAreKept,
        |scenario| {
            (scenario.concurrency, scenario.timeout) = (1, Duration::from_secs(10));
            (scenario.faults.slow, scenario.faults.slow_ms) = (0.5, 60_000);
        },
    );
}

#[test]
fn republish() {
    catches(
        Safeguard::Republish,
        Promise::LogsHoldEachOutcomeOnce,
        |scenario| {
            scenario.hazards.crash = 0.03;
            // Each file gives a crash one more chance between a checkpoint and its logs.
            let rows = scenario.uploads.remove(0).rows;
            for (number, rows) in rows.chunks(10).enumerate() {
                let name = format!("usage-{number}");
                scenario
                    .uploads
                    .push(Upload::file(&name, 0, rows.to_vec(), Duration::ZERO));
            }
        },
    );
}

#[test]
fn stream_guard_on_a_rename() {
    catches(Safeguard::StreamChange, Promise::NothingTwice, |scenario| {
        later(Event::Rename { with_was: false })(scenario);
        // The very same file would be held, as one that another stream has billed.
        upload_a_copy(scenario, Duration::from_secs(200));
        let copy = &mut scenario.uploads[1].rows;
        copy.reverse();
        copy.pop();
    });
}

#[test]
fn stream_guard_on_a_changed_key() {
    catches(
        Safeguard::StreamChange,
        Promise::NothingTwice,
        later(Event::ChangeKey),
    );
}

#[test]
fn survey() {
    catches(
        Safeguard::PriorUsage,
        Promise::NothingTwice,
        later(Event::LoseLedger),
    );
}

#[test]
fn unknown_usage() {
    catches(
        Safeguard::UnknownUsage,
        Promise::NothingTwice,
        restores::between_two_files,
    );
}

#[test]
fn shown_rows() {
    catches(
        Safeguard::ShownRows,
        Promise::NothingTwice,
        restores::in_mid_run,
    );
}

#[test]
fn witness() {
    catches(Safeguard::Witness, Promise::NothingUnlisted, |scenario| {
        scenario.lag_beyond_settle(2);
        // With a retry it would be billed twice, and that would be reported.
        scenario.streams[0].retries = 0;
        scenario.first_writes = vec![Fault::LostReply];
    });
}

#[test]
fn recount() {
    catches(
        Safeguard::Recount,
        Promise::NothingTwice,
        lag::only_request_is_lost,
    );
}

#[test]
fn refused_repeat() {
    catches(
        Safeguard::RefusedRepeat,
        Promise::NothingUnlisted,
        |scenario| {
            scenario.streams[0].biller = Biller::ActiveRating;
            lag::only_request_is_lost(scenario);
        },
    );
}

#[test]
fn certainly_gone() {
    catches(
        Safeguard::CertainlyGone,
        Promise::CorrectionsAreExact,
        |scenario| {
            scenario.correction = Some(Correction::Undo);
            scenario.faults.lost_request = 0.4;
        },
    );
}

#[test]
fn new_marker() {
    catches(
        Safeguard::NewMarker,
        Promise::CorrectionsAreExact,
        |scenario| {
            scenario.correction = Some(Correction::Undo);
            scenario.custom_marker = false;
            scenario.alternatives.zuora.deleted_key = DeletedKey::Taken;
            scenario.alternatives.zuora.duplicate_key = DuplicateKey::OldId;
        },
    );
}

#[test]
fn overtaken() {
    catches(
        Safeguard::Overtaken,
        Promise::CorrectionsAreExact,
        |scenario| {
            scenario.streams[0].take = Some(Take::Sum);
            scenario.correction = Some(Correction::Restate {
                late_usage: Some(Moment::BeforeOrder),
                bill_run: None,
                offsets: false,
            });
        },
    );
}

#[test]
fn earlier_offsets() {
    catches(
        Safeguard::EarlierOffsets,
        Promise::CorrectionsAreExact,
        |scenario| {
            scenario.correction = Some(Correction::Restate {
                late_usage: None,
                bill_run: Some(Moment::BeforePlan),
                offsets: true,
            });
        },
    );
}
