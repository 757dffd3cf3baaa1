//! `undo`, and what the tests of both corrections share.

use std::collections::BTreeMap;

use meterpost_core::Sum;
use meterpost_simulator::alternatives::{
    DeletedKey, FailedVoid, ProvisionalDeletion, UninvoicedStatus, VoidedKey,
};
use meterpost_simulator::{Fault, Options};
use serde_json::Value;

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, HEADER, for_each_destination, once_each, usage};
use crate::operate::{ACCOUNTS, text, usage_with_unknown, with_accounts_fixed};
use crate::operate_accrued::printed;
use crate::operate_close::statement;
use crate::queries::{chain, customers_usage};

for_each_destination!(
    a_day_billed_too_high_is_undone_and_run_again,
    invoiced_usage_stays_and_keeps_its_keys,
    withdrawals_with_unknown_outcomes_are_read_back,
    an_aggregate_is_worked_out_again_without_the_run,
    it_follows_then,
);

pub const YES: &str = "--note test --yes --json";

/// Its vendors remember the markers of what is withdrawn.
pub fn bench(destination: Destination, settings: &[&str]) -> Bench {
    let mut options = Options::default();
    options.alternatives.zuora.deleted_key = DeletedKey::Taken;
    options.alternatives.gotransverse.voided_key = VoidedKey::Taken;
    options.alternatives.gotransverse.failed_void = FailedVoid::Unreported;
    let bench = Bench::with(options);
    bench.streams(&destination.stream("usage", settings));
    bench
}

impl Bench {
    /// Gives the plan, and the receipts after it.
    #[track_caller]
    pub fn correct(&self, words: &str, exit: i32) -> (Value, Vec<Value>) {
        let mut lines = self.run(&format!("{words} {YES}")).exits(exit).json();
        let place = lines.iter().position(|line| line["plan"].is_object());
        let receipts = lines.split_off(place.unwrap() + 1);
        (lines.pop().unwrap()["plan"].clone(), receipts)
    }

    /// By account.
    pub fn totals(&self) -> BTreeMap<String, Sum> {
        let mut totals = BTreeMap::<String, Sum>::new();
        for record in self
            .simulator
            .books()
            .into_iter()
            .filter(|record| !record.voided)
        {
            *totals.entry(record.account).or_default() += record.quantity.parse::<Sum>().unwrap();
        }
        totals
    }

    /// Each line of `memo.csv`, as its account and its difference.
    pub fn memo(&self) -> Vec<(String, Sum)> {
        let line = |line: &str| {
            let cells: Vec<_> = line.split(',').collect();
            (cells[0].to_owned(), cells[5].parse().unwrap())
        };
        self.read("memo.csv").lines().skip(1).map(line).collect()
    }

    pub fn divide_quantity(&self) {
        self.reconfigure(": quantity,", ": { from: quantity, divide: 1000 },");
    }

    #[track_caller]
    pub fn first_run(&self, content: &str) -> String {
        self.write("usage.csv", content);
        text(&self.run("run usage usage.csv --json").exits(0).receipts()[0]["run"])
    }
}

pub fn sum(text: &str) -> Sum {
    text.parse().unwrap()
}

fn a_day_billed_too_high_is_undone_and_run_again(destination: Destination) {
    for key in ["key: [id]", "key: content", "key: source"] {
        let bench = bench(destination, &[key]);
        bench.write("other.csv", usage([7]));
        bench.deliver("other.csv", 0);
        let other = bench.vendor_id("7");
        let mut run = bench.run_file(usage((1..=60).map(|number| number * 1000)), 0);

        let writes = bench.writes();
        let shown = bench.run(&format!("undo {run} --note test")).exits(0);
        shown.says("60 records to withdraw").says("--yes --plan");
        bench
            .run(&format!("undo {run} --note test --yes --plan 0a0a"))
            .exits(2)
            .says("nothing was changed");
        assert_eq!(
            (bench.writes(), bench.state_files("work").len()),
            (writes, 0)
        );

        let (plan, receipts) = bench.correct(&format!("undo {run}"), 0);
        assert_eq!(
            plan["accounts"][0]["after"].to_string().trim_matches('"'),
            "0"
        );
        assert_eq!(receipts[0]["correction"]["withdrawn"], 60);
        assert_eq!(receipts[0]["correction"]["note"], "test");
        assert_eq!(bench.billed(), ["7"], "{key}");
        assert_eq!(
            bench
                .logged("usage/Withdrawn")
                .iter()
                .filter(|record| record["outcome"] == "withdrawn")
                .count(),
            60
        );
        if destination == Destination::Usage {
            assert_eq!(bench.writes(), writes + 2);
        }
        bench
            .run(&format!("undo {run} --note again --yes"))
            .exits(0)
            .says("nothing to change");

        // The same file twice over, and at last a shorter one under its name.
        bench.divide_quantity();
        run = bench.run_file(usage((1..=60).map(|number| number * 1000)), 0);
        assert_eq!(bench.billed().len(), 61);
        assert_eq!(bench.deliver("usage.csv", 0), "60 duplicate");
        let (plan, _) = bench.correct(&format!("undo {run}"), 0);
        assert_eq!(plan["repeated_by"].as_array().unwrap().len(), 1);
        let repeater = text(&plan["repeated_by"][0]);
        bench
            .run(&format!("resolve {repeater} --write-off --note shorter"))
            .exits(0);
        bench.run_file(usage((1..=6).map(|number| number * 1000)), 0);
        assert_eq!(bench.billed(), once_each(1..=7), "{key}");
        assert_eq!(bench.vendor_id("7"), other);
        assert_eq!(bench.reconcile(ACCOUNTS, 0)["counts"]["matched"], 7);
        assert_eq!(bench.simulator.violations(), []);
    }
}

fn invoiced_usage_stays_and_keeps_its_keys(destination: Destination) {
    let bench = bench(destination, &[]);
    let run = bench.run_file(usage(1..=6), 0);
    bench
        .simulator
        .mark_billed(Some(&bench.vendor_id("4")))
        .unwrap();
    bench.simulator.delete(&bench.vendor_id("5")).unwrap();
    bench.correct(&format!("undo {run} --memo memo.csv"), 1);
    assert_eq!(bench.billed(), ["4"]);
    assert_eq!(bench.memo(), [("A-1".into(), sum("-4"))]);
    assert_eq!(bench.deliver("usage.csv", 0), "5 delivered, 1 duplicate");
    assert_eq!(bench.billed(), once_each(1..=6));
}

fn withdrawals_with_unknown_outcomes_are_read_back(destination: Destination) {
    let bench = bench(destination, &[]);
    let run = bench.run_file(usage(1..=6), 0);
    let faults = [
        Fault::LostRequest,
        Fault::LostReply,
        Fault::UnclearRows { stored: false },
        Fault::Unreadable,
    ];
    bench.simulator.script(destination.vendor(), faults);
    bench.correct(&format!("undo {run}"), 0);
    assert_eq!(bench.billed(), [""; 0]);
    assert_eq!(bench.deliver("usage.csv", 0), "6 delivered");
}

#[test]
fn a_record_that_the_vendor_keeps_keeps_its_key() {
    let mut options = Options::default();
    options.alternatives.zuora.uninvoiced_status = UninvoicedStatus::Processed;
    options.alternatives.zuora.provisional_deletion = ProvisionalDeletion::Refused;
    let bench = Bench::with(options);
    bench.streams(&Destination::Usage.stream("usage", &["key: source"]));
    let run = bench.run_file(usage(1..=3), 0);
    let ran = bench.run(&format!("undo {run} --note test --yes"));
    ran.exits(1)
        .says("0 withdrawn, 3 kept")
        .says("CANNOT_DELETE");
    assert_eq!(bench.deliver("usage.csv", 0), "3 duplicate");
    assert_eq!(bench.billed(), once_each(1..=3));
}

#[test]
fn a_record_without_its_marker_is_not_withdrawn() {
    let bench = bench(Destination::Usage, &[]);
    let run = bench.run_file(usage(1..=2), 0);
    bench.reconfigure("type: zuora,", "type: zuora, marker: Other__c,");
    bench.correct(&format!("undo {run} --memo memo.csv"), 1);
    assert!(
        bench
            .read("memo.csv")
            .contains("no longer holds its marker")
    );
    assert_eq!(bench.billed(), once_each(1..=2));
}

fn an_aggregate_is_worked_out_again_without_the_run(destination: Destination) {
    for (take, left, again) in [
        ("sum", "4", "13"),
        ("max", "4", "9"),
        ("distinct, of: quantity", "1", "2"),
    ] {
        let bench = bench(destination, &[]);
        bench.streams(&destination.daily(take));
        let row = |quantity| {
            format!("{HEADER}e{quantity},A-1,MEGABYTE,{quantity},2026-03-04T10:00:00Z\n")
        };
        let first = bench.first_run(&row(4));
        let second = bench.first_run(&row(9));
        let flush = bench.newest_run();
        bench
            .run(&format!("undo {flush} {YES}"))
            .exits(2)
            .says(&format!("{second} {first}"));

        bench.correct(&format!("undo {second}"), 0);
        assert_eq!(bench.billed(), [left], "{take}");
        let third = bench.first_run(&row(9));
        assert_eq!(bench.totals()["A-1"], sum(again), "{take}");
        bench.correct(&format!("undo {first} {third}"), 0);
        assert_eq!(bench.billed(), [""; 0], "{take}");
        bench.first_run(&row(4));
        assert_eq!(bench.billed(), [left], "{take}");
        bench.reconcile(ACCOUNTS, 0);
    }
}

#[test]
fn an_invoiced_aggregate_stays_and_a_refused_one_cannot_be_replayed() {
    let bench = bench(Destination::Usage, &["aggregate: { every: 1d }"]);
    bench.simulator.set_unknown(["A-2"]);
    bench.write("usage.csv", usage(1..=3));
    let receipts = bench.run("run usage usage.csv --json").exits(1).receipts();
    let [run, flush] = [0, 1].map(|place| text(&receipts[place]["run"]));
    bench.simulator.set_unknown([""; 0]);
    bench
        .simulator
        .mark_billed(Some(&bench.vendor_id("1")))
        .unwrap();

    bench.correct(&format!("undo {run} --memo memo.csv"), 1);
    assert_eq!(bench.memo(), [("A-1".into(), sum("-1"))]);
    bench.run(&format!("replay {flush}")).exits(0);
    assert_eq!(bench.billed(), ["1"]);
    let receipts = bench.run("run usage usage.csv --json").exits(0).receipts();
    assert_eq!(outcomes(&receipts[0]), "2 accrued, 1 duplicate");
    assert_eq!(bench.billed(), once_each(1..=3));
}

#[test]
fn lost_evidence_or_logs_refuse_the_plan() {
    for (settings, folder) in [
        (&["aggregate: { every: 1d }"][..], "accrued"),
        (&[], "logs/usage/Success"),
    ] {
        let bench = bench(Destination::Usage, settings);
        let run = bench.first_run(&usage(1..=3));
        std::fs::remove_file(&bench.state_files(folder)[0]).unwrap();
        let ran = bench.run(&format!("undo {run} {YES}"));
        assert_ne!(ran.says("restore").code, Some(0));
        assert_eq!(bench.billed(), once_each(1..=3));
    }
}

#[test]
fn it_covers_replays_and_closes_the_errors_that_are_left() {
    let bench = bench(Destination::Usage, &["key: content"]);
    let broken = usage_with_unknown(6, |row| row > 4);
    let run = bench.run_file(&broken, 1);
    let errors = with_accounts_fixed(&bench.errors_csv(&run));
    let first_error: String = errors.split_inclusive('\n').take(2).collect();
    bench.write("fixed.csv", first_error);
    bench.run(&format!("replay {run} fixed.csv"));
    assert_eq!(bench.billed(), once_each(1..=5));

    bench.correct(&format!("undo {run}"), 0);
    assert_eq!(bench.billed(), [""; 0]);
    bench.write("fixed.csv", errors);
    bench.run(&format!("replay {run} fixed.csv"));
    assert_eq!(bench.billed(), [""; 0]);
    bench.run_file(usage(1..=6), 0);
    assert_eq!(bench.billed(), once_each(1..=6));
}

#[test]
fn later_duplicates_are_loose_ends_until_their_records_are_billed_again() {
    for setting in ["key: [id]", "key: content", "aggregate: { every: 1d }"] {
        let bench = bench(Destination::Usage, &[setting]);
        let run = bench.first_run(&usage(1..=4));
        let later = bench.first_run(&usage(3..=6));
        let (plan, _) = bench.correct(&format!("undo {run}"), 0);
        assert_eq!(plan["repeated_by"], serde_json::json!([later]));
        for (rows, left) in [([1, 2], 2), ([1, 3], 1)] {
            bench.first_run(&usage(rows));
            for summary in [bench.reconcile(ACCOUNTS, 1), printed(&bench, "report", 0)] {
                let loose_end = &summary["loose_ends"]["runs"][0];
                assert_eq!(loose_end["run"], later, "{setting}");
                assert_eq!(loose_end["undone_duplicates"], left, "{setting}");
            }
        }
        bench.first_run(&usage(3..=6));
        bench.reconcile(ACCOUNTS, 0);
    }
}

#[test]
fn it_follows_a_sum_that_a_fix_has_moved() {
    let bench = bench(Destination::Usage, &["aggregate: { every: 1d }"]);
    bench.first_run(&usage([1]));
    bench.simulator.set_unknown(["A-typo"]);
    bench.write("usage.csv", usage([4]).replace("A-1", "A-typo"));
    let receipts = bench.run("run usage usage.csv --json").exits(1).receipts();
    let [run, flush] = [0, 1].map(|place| text(&receipts[place]["run"]));
    bench.write(
        "fixed.csv",
        bench.errors_csv(&flush).replace("A-typo", "A-1"),
    );
    bench.run(&format!("replay {flush} fixed.csv")).exits(0);
    assert_eq!(bench.totals()["A-1"], sum("5"));

    bench.correct(&format!("undo {run}"), 0);
    assert_eq!(bench.billed(), ["1"]);
    bench.first_run(&usage([4]));
    assert_eq!(bench.totals()["A-1"], sum("5"));
    bench.reconcile(ACCOUNTS, 0);
}

fn it_follows_then(destination: Destination) {
    let bench = Bench::new();
    bench.streams(&chain(destination, "on_error: ignore"));
    bench.write("usage.csv", customers_usage(1..=5, 2));
    let run = text(&bench.run("run enrich usage.csv --json").exits(0).receipts()[0]["run"]);
    bench.correct(&format!("undo {run}"), 0);
    assert_eq!(bench.billed(), [""; 0]);
    bench.run("run enrich usage.csv").exits(0);
    assert_eq!(bench.billed(), once_each(1..=5));
}

#[test]
fn a_users_marker_is_not_used_again() {
    let bench = bench(Destination::Usage, &[]);
    bench.reconfigure("UOM: unit,", "UOM: unit, UniqueKey: id,");
    let run = bench.run_file(usage(1..=2), 0);
    bench
        .run(&format!("undo {run} --note test --yes"))
        .exits(0)
        .says("give them new ones");
    assert_eq!(bench.deliver("usage.csv", 1), "2 rejected");
    bench.reconfigure("UniqueKey: id", "UniqueKey: { template: '{id}-2' }");
    assert_eq!(bench.deliver("usage.csv", 0), "2 delivered");
}

#[test]
fn overwritten_records_are_refused() {
    let bench = bench(Destination::Gotransverse, &["on_existing: overwrite"]);
    let run = bench.run_file(usage(1..=2), 0);
    bench
        .run(&format!("undo {run} {YES}"))
        .exits(2)
        .says("on_existing: overwrite");
    assert_eq!(bench.billed(), once_each(1..=2));
}

#[test]
fn trace_and_the_report_know_what_was_withdrawn() {
    for settings in [&[][..], &["aggregate: { every: 1d }"]] {
        let bench = bench(Destination::Usage, settings);
        let run = bench.first_run(&usage(1..=3));
        bench.first_run(&usage([7]));
        bench.correct(&format!("undo {run}"), 0);
        statement(&bench, "A-1");
        let report = printed(&bench, "report", 0);
        assert_eq!(report["streams"][0]["usage"]["MEGABYTE"]["total"], "7");
        bench.run("trace e1").says("withdrawn");
    }
}
