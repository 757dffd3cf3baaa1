//! `resolve`.

use meterpost_simulator::{Api, Fault, NewRecord, Stored, Vendor};

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, once_each, usage};
use crate::operate::{differences, text};

/// Rows 1 to 3 are in doubt: their request failed, and the tenant holds an unmarked twin of each.
/// Gives the run and the twins' ids.
pub fn in_doubt() -> (Bench, String, [String; 3]) {
    let bench = Destination::Usage.bench(&[]);
    let twins = [("A-1", "1"), ("A-2", "2"), ("A-0", "3")];
    let twins = twins.map(|(account, quantity)| bench.enter(Destination::Usage, account, quantity));
    let failure = Fault::ServerError {
        status: 500,
        stored: Stored::Nothing,
    };
    bench.simulator.script(Vendor::Zuora, [failure]);
    let run = bench.run_file(usage(1..=3), 1);
    (bench, run, twins)
}

/// The receipt's outcomes, and the keys that are still in doubt.
#[track_caller]
fn resolve(bench: &Bench, words: &str, exit: i32) -> (String, String) {
    let writes = bench.writes();
    let lines = bench
        .run(&format!("resolve {words} --json"))
        .exits(exit)
        .json();
    assert_eq!(bench.writes(), writes);
    let keys: Vec<_> = lines[1..]
        .iter()
        .map(|line| text(&line["in_doubt"]["key"]))
        .collect();
    (outcomes(&lines[0]), keys.join(" "))
}

#[test]
fn a_read_back_settles_what_the_books_now_show() {
    let (bench, run, twins) = in_doubt();
    assert_eq!(
        resolve(&bench, &run, 1),
        ("3 in_doubt".into(), "e1 e2 e3".into())
    );
    bench
        .run(&format!("replay {run}"))
        .exits(0)
        .says("nothing to replay");

    twins
        .iter()
        .for_each(|twin| bench.simulator.delete(twin).unwrap());
    let mut found = NewRecord::new(
        Api::Usage,
        "A-1",
        "MEGABYTE",
        "1",
        "2026-03-04T10:00:00Z".parse().unwrap(),
    );
    let logged = bench.logged("usage/Error");
    found.marker = Some(text(&logged[0]["marker"]));
    bench.simulator.add(found).unwrap();
    assert_eq!(
        resolve(&bench, &run, 1),
        ("1 delivered, 2 failed".into(), "".into())
    );

    bench.run(&format!("replay {run}")).exits(0);
    assert_eq!(bench.billed(), once_each(1..=3));
    bench.reconcile("", 0);
    bench.run("status").exits(0);
    bench
        .run(&format!("resolve {run}"))
        .exits(2)
        .says("no records in doubt");
}

#[test]
fn a_decision_covers_only_its_records_and_is_logged() {
    let (bench, run, twins) = in_doubt();
    bench
        .run("status")
        .exits(1)
        .says(&format!("meterpost resolve {run}"));
    let listed = differences(&bench.reconcile("", 1));
    assert_eq!(
        listed
            .iter()
            .filter(|line| line.starts_with("in_doubt"))
            .count(),
        3
    );
    bench
        .run(&format!("resolve {run} --billed --key e9"))
        .exits(2)
        .says("`e9`");

    assert_eq!(
        resolve(
            &bench,
            &format!("{run} --billed --key e1 --key e2 --note 'On INV-4'"),
            1
        ),
        ("2 delivered, 1 in_doubt".into(), "e3".into())
    );
    bench
        .run("trace e1")
        .exits(0)
        .says("a person decided that it is billed: On INV-4");
    assert_eq!(
        resolve(&bench, &format!("{run} --not-billed"), 1),
        ("2 delivered, 1 failed".into(), "".into())
    );
    assert_eq!(bench.deliver("usage.csv", 0), "1 delivered, 2 duplicate");

    let reconciled = bench.reconcile("", 1);
    assert_eq!(differences(&reconciled), [format!("extra - {}", twins[2])]);
    assert_eq!(reconciled["counts"]["matched_by_content"], 2);
}
