//! `duplicate` means that the same thing is billed. Any other repeat is a conflict.

use crate::bench::Bench;
use crate::destination::{Destination, for_each_destination, once_each, row, usage};

for_each_destination!(
    a_conflict_names_the_field_and_both_values,
    a_copy_of_a_row_that_is_not_billed_is_no_duplicate,
);

const KEYS: [&str; 3] = ["key: [id]", "key: content", "key: source"];
const MAP: &str = "AccountNumber: account, UOM: unit, Quantity: quantity, StartDateTime: time";

fn map_as(bench: &Bench, settings: &[&str], map: &str) {
    let map = format!("map: {{ {map} }}");
    bench.streams(&Destination::Usage.stream("usage", &[settings, &[&map]].concat()));
}

#[test]
fn a_mapping_that_changes_the_bill_is_a_conflict_under_every_kind_of_key() {
    let halved = MAP.replace("quantity", "{ from: quantity, divide: 2 }");
    let other_unit = MAP.replace("unit", "{ value: GIGABYTE }");
    let ending = format!("{MAP}, EndDateTime: {{ value: '2026-03-04T11:00:00Z' }}");
    let endless = MAP.replace("quantity", "{ from: quantity, divide: 7 }");
    for key in KEYS {
        let bench = Destination::Usage.bench(&[key]);
        bench.write("usage.csv", usage(1..=3));
        assert_eq!(bench.deliver("usage.csv", 0), "3 delivered");
        for map in [&halved, &other_unit, &ending, &endless] {
            map_as(&bench, &[key], map);
            assert_eq!(bench.deliver("usage.csv", 1), "3 rejected", "{key}, {map}");
        }
        assert_eq!(bench.billed(), once_each(1..=3));
    }
}

#[test]
fn a_mapping_that_bills_the_same_is_a_duplicate() {
    let described = format!("{MAP}, Description: id");
    let rounded = MAP.replace(
        "quantity",
        "{ from: quantity, multiply: 5, divide: 5, round: 1 }",
    );
    for key in KEYS {
        let bench = Destination::Usage.bench(&[key]);
        bench.write("usage.csv", usage(1..=3));
        bench.deliver("usage.csv", 0);
        for (setting, map) in [
            ("on_error: ignore", &*described),
            ("on_error: ignore", &rounded),
            ("not_before: 2026-03-05", MAP),
        ] {
            map_as(&bench, &[key, setting], map);
            assert_eq!(bench.deliver("usage.csv", 0), "3 duplicate", "{key}, {map}");
        }
    }
}

#[test]
fn an_error_that_a_replay_has_billed_is_not_listed_again() {
    for key in KEYS {
        let bench = Destination::Usage.bench(&[key]);
        if key == "key: source" {
            map_as(&bench, &[key, "max_rejected: 1"], MAP);
        }
        let run = bench.run_file(usage(1..=2).replace("MEGABYTE,2", "MEGABYTE,two"), 1);
        let fixed = bench.errors_csv(&run).replace("MEGABYTE,two", "MEGABYTE,2");
        assert_eq!(bench.replay(&run, &fixed, 0), "1 delivered");
        assert_eq!(bench.deliver("usage.csv", 0), "2 duplicate", "{key}");
    }
}

fn reasons(bench: &Bench) -> Vec<String> {
    let errors = bench.logged("usage/Error");
    let reason = |error: &serde_json::Value| error["reason"].as_str().unwrap().into();
    errors.iter().map(reason).collect()
}

fn a_conflict_names_the_field_and_both_values(destination: Destination) {
    let bench = destination.bench(&[]);
    let first = bench.run_file(usage(1..=2), 0);
    let second = bench.run_file(usage(3..=4), 0);
    let changed = (usage(1..=5).replace("MEGABYTE,2", "MEGABYTE,20")).replace("e4,A-1", "e4,A-7");
    bench.run_file(changed + &row(5).replace("MEGABYTE,5", "MEGABYTE,6"), 1);
    let reasons = reasons(&bench);
    assert_eq!(reasons.len(), 3);
    for (earlier, values) in [
        (format!("run {first} "), "`2`, where this record has `20`"),
        (
            format!("run {second} "),
            "`A-1`, where this record has `A-7`",
        ),
        ("line 6 ".into(), "`5`, where this record has `6`"),
    ] {
        let says_all = |reason: &String| {
            let parts = [&earlier, values, "`meterpost restate`"];
            parts.iter().all(|part| reason.contains(part))
        };
        assert!(reasons.iter().any(says_all), "{values}: {reasons:?}");
    }
}

#[test]
fn every_conflict_of_a_whole_file_has_its_own_values() {
    for key in KEYS {
        let bench = Destination::Usage.bench(&[key]);
        bench.run_file(usage(1..=300), 0);
        map_as(
            &bench,
            &[key],
            &MAP.replace("quantity", "{ from: quantity, multiply: 3 }"),
        );
        bench.run_file(usage(1..=300), 1);
        let reasons = reasons(&bench);
        assert_eq!(reasons.len(), 300);
        for (reason, number) in reasons.iter().zip(1..) {
            let values = format!(
                "with Quantity `{number}`, where this record has `{}`.",
                3 * number
            );
            assert!(reason.contains(&values), "{key}: {reason}");
        }
    }
}

#[test]
fn a_conflict_stands_when_the_logs_are_gone() {
    let bench = Destination::Usage.bench(&[]);
    let run = bench.run_file(usage([1]), 0);
    std::fs::remove_dir_all(bench.path(".meterpost/logs")).unwrap();
    bench.run_file(usage([1]).replace("MEGABYTE,1", "MEGABYTE,2"), 1);
    assert!(reasons(&bench)[0].contains(&format!("run {run} billed this key with other values")));
}

fn a_copy_of_a_row_that_is_not_billed_is_no_duplicate(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.simulator.set_unknown(["A-1"]);
    bench.write("usage.csv", usage([1, 2, 1, 2]));
    assert_eq!(
        bench.deliver("usage.csv", 1),
        "1 delivered, 1 duplicate, 2 rejected"
    );
    assert_eq!(bench.logged("usage/Skipped")[0]["key"], "e2");
    bench.simulator.set_unknown([""; 0]);
    assert_eq!(bench.deliver("usage.csv", 0), "1 delivered, 3 duplicate");
    assert_eq!(bench.billed(), ["1", "2"]);
}

#[test]
fn a_source_that_has_grown_is_refused_whichever_comes_first() {
    let cut_off = usage(1..=40) + &row(41).replace("MEGABYTE,41", "MEGABYTE,4");
    for (short, long) in [
        (usage([1]), usage(1..=2)),
        (usage(1..=100), usage(1..=101)),
        (cut_off, usage(1..=300)),
    ] {
        for (first, second, relation) in [
            (&short, &long, "begins with the rows of `a.csv`"),
            (&long, &short, "is the beginning of `a.csv`"),
        ] {
            let bench = Destination::Usage.bench(&["key: source"]);
            bench.write("a.csv", first);
            bench.write("b.csv", second);
            (bench.run("run usage a.csv b.csv").exits(1)).says(relation);
            assert_eq!(bench.billed().len(), first.lines().count() - 1);
        }
    }
}

#[test]
fn sources_that_only_begin_alike_are_both_billed() {
    let bench = Destination::Usage.bench(&["key: source"]);
    bench.write("a.csv", usage([1, 2, 3]));
    bench.write("b.csv", usage([1, 4, 5]));
    bench.run("run usage a.csv b.csv a.csv").exits(0);
    assert_eq!(bench.billed().len(), 6);
}

/// Rows 1 to 3 under `key: content`, of which the vendor has rejected the second.
fn with_an_error() -> (Bench, String) {
    let bench = Destination::Usage.bench(&["key: content"]);
    bench.simulator.set_unknown(["NEW"]);
    let run = bench.run_file(usage(1..=3).replace("e2,A-2", "e2,NEW"), 1);
    bench.simulator.set_unknown([""; 0]);
    (bench, run)
}

#[test]
fn a_row_that_is_mended_in_the_source_and_then_replayed_is_billed_once() {
    let (bench, run) = with_an_error();
    bench.write("mended.csv", usage(1..=3));
    assert_eq!(bench.deliver("mended.csv", 0), "1 delivered, 2 duplicate");
    bench.run(&format!("replay {run}")).exits(1);
    assert!(reasons(&bench)[1].contains("a later export no longer has this row"));
    assert_eq!(bench.billed(), once_each(1..=3));
}

#[test]
fn a_row_that_is_replayed_and_then_mended_in_the_source_is_billed_once() {
    let (bench, run) = with_an_error();
    bench.run(&format!("replay {run}")).exits(0);
    let next_day = row(4).replace("03-04", "03-05");
    bench.write("mended.csv", usage(1..=3) + &next_day);
    assert_eq!(
        bench.deliver("mended.csv", 1),
        "1 delivered, 2 duplicate, 1 rejected"
    );
    assert_eq!(bench.billed(), once_each(1..=4));
}

#[test]
fn one_fix_in_the_source_and_in_a_replay_is_a_duplicate_in_either_order() {
    for replays_first in [true, false] {
        let (bench, run) = with_an_error();
        let fixed = bench.errors_csv(&run).replace("e2,NEW", "e2,A-2");
        bench.write("mended.csv", usage(1..=4));
        if replays_first {
            assert_eq!(bench.replay(&run, &fixed, 0), "1 delivered");
        }
        bench.deliver("mended.csv", 0);
        assert_eq!(bench.replay(&run, &fixed, 0), "1 duplicate");
        assert_eq!(bench.billed(), once_each(1..=4));
    }
}

#[test]
fn an_error_that_an_overlapping_export_still_has_or_does_not_cover_is_replayed() {
    let at = |number: u32| row(number).replace("T10", &format!("T1{number}"));
    let export = |numbers: &[u32]| usage([]) + &numbers.iter().copied().map(at).collect::<String>();
    let bench = Destination::Usage.bench(&["key: content"]);
    bench.simulator.set_unknown(["A-1"]);
    let run = bench.run_file(export(&[1, 2, 4, 6]), 1);
    bench.run_file(export(&[2, 3, 4, 5, 6]), 1);
    bench.simulator.set_unknown([""; 0]);
    bench.run(&format!("replay {run}")).exits(0);
    assert_eq!(bench.billed(), once_each(1..=6));
}
