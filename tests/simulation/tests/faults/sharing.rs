//! Small runs that share requests.

use std::time::Duration;

use meterpost_simulation::{Biller, Flaw, History, Keys, Row, Scenario, Stream, Upload, play};
use meterpost_simulator::{Alternatives, Fault, Stored};
use serde_json::Value;

use crate::holds;

const BILLERS: [Biller; 4] = [
    Biller::Usage,
    Biller::ActiveRating,
    Biller::Gotransverse,
    Biller::Overwriting,
];

/// So many messages of one record each, all at once.
fn burst(biller: Biller, count: u32) -> Scenario {
    let message = |number| Upload {
        is_message: true,
        ..Upload::file(
            &format!("m{number}"),
            0,
            vec![Row::numbered(0, number)],
            Duration::ZERO,
        )
    };
    let stream = Stream {
        responds: true,
        ..Stream::plain(biller, Keys::Fields)
    };
    Scenario {
        uploads: (0..count).map(message).collect(),
        ..Scenario::calm(1, stream, 0)
    }
}

fn writes(history: &History) -> usize {
    let paths = history.requests.iter().map(|(_, path)| path);
    let ends = ["/create", "/usage", "/usage-events/bulk"];
    paths
        .filter(|path| ends.iter().any(|end| path.ends_with(end)))
        .count()
}

#[test]
fn a_burst_goes_in_full_requests() {
    for biller in BILLERS {
        let history = holds(&burst(biller, 100));
        assert_eq!(history.counts.get("records delivered"), 100);
        // The first worker can begin before all have come.
        assert!(writes(&history) <= 3, "{biller:?}: {}", writes(&history));
    }
}

#[test]
fn a_request_to_gotransverse_holds_one_service() {
    let mut scenario = burst(Biller::Gotransverse, 60);
    for (number, upload) in (0..).zip(&mut scenario.uploads) {
        upload.rows[0].customer += number % 3;
    }
    assert!((3..=6).contains(&writes(&holds(&scenario))));
}

#[test]
fn a_bad_record_takes_no_other_run_with_it() {
    for biller in BILLERS {
        for seed in 0..8 {
            let mut scenario = burst(biller, 8);
            scenario.alternatives = Alternatives::random(seed, Duration::from_secs(30));
            scenario.custom_marker = true;
            scenario.uploads[4].rows[0].flaw = Some(Flaw::UnknownAccount);
            let counts = holds(&scenario).counts;
            assert_eq!(counts.get("records delivered"), 7, "{biller:?} {seed}");
        }
    }
}

#[test]
fn each_run_settles_its_own_part_of_an_unknown_outcome() {
    let error = |stored| Fault::ServerError {
        status: 500,
        stored,
    };
    for biller in BILLERS {
        for fault in [
            Fault::LostReply,
            Fault::LostRequest,
            error(Stored::All),
            error(Stored::Nothing),
        ] {
            let mut scenario = burst(biller, 12);
            scenario.concurrency = 1;
            scenario.first_writes = vec![fault.clone(); 2];
            let counts = holds(&scenario).counts;
            assert_eq!(counts.get("records delivered"), 12, "{biller:?} {fault:?}");
        }
    }
}

#[test]
fn each_runs_log_holds_its_own_part_of_the_request_and_of_the_reply() {
    for biller in BILLERS {
        let history = play(&burst(biller, 12), true);
        assert!(writes(&history) <= 2, "{biller:?}");
        let lines = history
            .dump
            .lines()
            .filter(|line| line.contains(r#""kind":"request""#));
        let lines: Vec<Value> = lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_eq!(lines.len(), 12);
        assert!(history.counts.get("logs of shared requests") >= 11);
        let ids = lines.iter().map(|line| &line["records"][0]["vendor_id"]);
        let ids: Vec<_> = ids.map(|id| id.as_str().unwrap()).collect();
        for (line, own) in lines.iter().zip(&ids) {
            assert_eq!(line["request"].to_string().matches("revision").count(), 1);
            let reply = line["reply"].to_string();
            assert!(
                Vec::from_iter(ids.iter().filter(|id| reply.contains(**id))) == [own],
                "{line}"
            );
        }
    }
}

#[test]
fn a_crash_at_any_point_loses_and_doubles_nothing() {
    let mut scenario = burst(Biller::Usage, 3);
    scenario.streams[0].responds = false;
    // Too short for the schedule to add calls of its own.
    scenario.span = Duration::from_secs(30);
    assert!(writes(&holds(&scenario)) < 3, "nothing is shared");
    for point in 1.. {
        scenario.hazards.crash_at = Some(point);
        if holds(&scenario).counts.get("crashes") == 0 {
            break;
        }
    }
}
