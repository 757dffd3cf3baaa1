//! `trace`, `errors`, conflicts and the report, for records that accrue.

use serde_json::{Value, json};

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, HEADER, for_each_destination, usage};
use crate::operate::text;

for_each_destination!(a_total_leads_to_its_records_and_each_record_to_every_flush);

pub const DAILY: &str = "aggregate: { every: 1d }";

/// Each an id, an account and a quantity.
pub fn file(rows: &[(u32, &str, &str)]) -> String {
    let line = |(id, account, quantity): &(u32, &str, &str)| {
        format!("e{id},{account},MEGABYTE,{quantity},2026-03-04T10:00:00Z\n")
    };
    HEADER.to_owned() + &rows.iter().map(line).collect::<String>()
}

/// The file's run, and then its flush.
pub fn accrue(bench: &Bench, content: String, exit: i32) -> Vec<String> {
    bench.write("usage.csv", content);
    let receipts = bench
        .run("run usage usage.csv --json")
        .exits(exit)
        .receipts();
    receipts
        .iter()
        .map(|receipt| text(&receipt["run"]))
        .collect()
}

#[track_caller]
pub fn printed(bench: &Bench, words: &str, exit: i32) -> Value {
    let ran = bench.run(&format!("{words} --json"));
    ran.exits(exit).json().remove(0)
}

pub fn each(list: &Value, pointer: &str) -> Value {
    let items = list.as_array().unwrap().iter();
    items
        .map(|item| item.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

fn a_total_leads_to_its_records_and_each_record_to_every_flush(destination: Destination) {
    let bench = destination.bench(&[DAILY]);
    let first = accrue(
        &bench,
        file(&[(1, "A-1", "1"), (2, "A-2", "2"), (3, "A-1", "4")]),
        0,
    );
    accrue(&bench, file(&[(4, "A-1", "8")]), 0);
    let ids = [bench.vendor_id("5"), bench.vendor_id("8")];
    for name in ["e3".into(), format!("--run {} --line 4", first[0])] {
        let trace = printed(&bench, &format!("trace {name}"), 0);
        assert_eq!(each(&trace["records"], "/steps/0/key"), json!(["e3"]));
        assert_eq!(each(&trace["aggregates"], "/value"), json!(["13"]));
        let differences = &trace["aggregates"][0]["differences"];
        assert_eq!(each(differences, "/steps/0/vendor_id"), json!(ids));
    }
    let marker = bench.simulator.books().pop().unwrap().marker.unwrap();
    for name in [&ids[0], &marker] {
        let trace = printed(&bench, &format!("trace {name}"), 0);
        assert_eq!(
            each(&trace["records"], "/steps/0/key"),
            json!(["e1", "e3", "e4"])
        );
    }
}

#[test]
fn a_record_is_not_settled_while_its_aggregate_waits() {
    let bench = Destination::Usage.bench(&["aggregate: { every: 1d, wait: 2h }"]);
    let now = jiff::Timestamp::now();
    accrue(&bench, format!("{HEADER}e1,A-1,MEGABYTE,7,{now}\n"), 0);
    bench.run("trace e1").exits(1).says("7 waits for a flush");
    bench.run("flush usage --all").exits(0);
    bench.run("trace e1").exits(0);
}

#[test]
fn a_move_settles_every_flush_of_its_aggregate_and_is_traced() {
    let bench = Destination::Usage.bench(&[DAILY]);
    bench.simulator.set_unknown(["A-typo"]);
    let first = accrue(&bench, file(&[(1, "A-typo", "1")]), 1).remove(1);
    let second = accrue(&bench, file(&[(2, "A-typo", "2")]), 1).remove(1);
    bench.run("trace e1").exits(1).says("Invalid AccountNumber");
    bench.write(
        "fixed.csv",
        bench.errors_csv(&first).replace("A-typo", "A-1"),
    );
    bench.run(&format!("replay {first} fixed.csv")).exits(0);
    for flush in [first, second] {
        assert!(!bench.errors_csv(&flush).contains("A-typo"));
    }
    let id = bench.vendor_id("3");
    bench.run("trace e1").exits(0).says("has moved").says(&id);
    let trace = printed(&bench, &format!("trace {id}"), 0);
    assert_eq!(each(&trace["records"], "/steps/0/key"), json!(["e1", "e2"]));
}

#[test]
fn an_error_that_a_replay_accrues_is_settled_and_the_report_counts_each_record_once() {
    let bench = Destination::Usage.bench(&[DAILY]);
    let run = accrue(
        &bench,
        file(&[(1, "A-1", "1"), (2, "A-1", "2"), (3, "A-1", "four")]),
        1,
    )
    .remove(0);
    bench.write("fixed.csv", bench.errors_csv(&run).replace(",four,", ",4,"));
    bench.run(&format!("replay {run} fixed.csv")).exits(0);
    assert!(!bench.errors_csv(&run).contains("four"));
    bench
        .run("trace e3")
        .exits(0)
        .says("quantity: `four` → `4`");

    let report = printed(&bench, "report", 0);
    let stream = &report["streams"][0];
    assert_eq!(outcomes(stream), "2 accrued, 1 rejected");
    assert_eq!(
        json!([
            report["loose_ends"]["count"],
            stream["delivered_by_replay"],
            stream["differences"]["delivered"],
            stream["usage"]["MEGABYTE"]["days"]
        ]),
        json!([0, 1, 2, { "2026-03-04": "7" }])
    );
    let reconciled = printed(
        &bench,
        "reconcile usage --from 2026-03-01 --to 2026-03-31",
        0,
    );
    assert_eq!(reconciled["units"]["MEGABYTE"]["delivered"], "7");
}

#[test]
fn a_conflict_says_what_was_counted() {
    let bench = Destination::Usage.bench(&[DAILY]);
    let first = accrue(&bench, usage(1..=3), 0).remove(0);
    let second = accrue(&bench, usage(1..=3).replace("MEGABYTE,2", "MEGABYTE,20"), 1).remove(0);
    let reason =
        format!("run {first} counted this key with Quantity `2`, where this record has `20`");
    let errors = bench.errors_csv(&second);
    assert!(errors.contains(&reason), "{errors}");
}

#[test]
fn evidence_that_is_changed_or_gone_is_named() {
    let bench = Destination::Usage.bench(&[DAILY]);
    accrue(&bench, usage(1..=3), 0);
    let part = bench.state_files("accrued/usage").remove(0);
    let mut bytes = std::fs::read(&part).unwrap();
    bytes[20] ^= 1;
    std::fs::write(&part, bytes).unwrap();
    bench.run("trace e1").exits(1).says("fails its checksum");
    std::fs::remove_file(&part).unwrap();
    bench.run("trace e1").exits(1).says(".parquet is missing");
}
