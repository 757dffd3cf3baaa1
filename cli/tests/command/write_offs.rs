//! What is written off stays unbilled, whatever brings it again.

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, for_each_destination};
use crate::operate::{ACCOUNTS, text};
use crate::operate_accrued::{accrue, file};
use crate::queries::{chain, customers_usage};
use crate::restate::{DAILY, WEEK};
use crate::undo::{YES, bench};

for_each_destination!(
    a_later_file_does_not_bill_a_written_off_row,
    a_restatement_leaves_a_written_off_row_out,
    corrections_leave_a_written_off_difference_unbilled,
);

const FIRST: [(u32, &str, &str); 2] = [(1, "A-1", "1"), (2, "A-9", "2")];

/// Returns the run, whose second row is written off and could now be billed.
fn write_off_second_row(bench: &Bench) -> String {
    bench.simulator.set_unknown(["A-9"]);
    let run = bench.run_file(file(&FIRST), 1);
    (bench.run(&format!("resolve {run} --write-off --note free"))).exits(0);
    bench.simulator.set_unknown([""; 0]);
    run
}

/// Its account's source quantity, and what of that is written off.
#[track_caller]
fn totals_of_second_row(bench: &Bench) -> [String; 2] {
    let reconciled = bench.reconcile(&format!("{ACCOUNTS} --account A-9"), 0);
    let mut accounts = reconciled["totals"].as_array().unwrap().iter();
    let total = &accounts.find(|line| line["account"] == "A-9").unwrap()["total"];
    ["source", "written_off"].map(|name| text(&total[name]))
}

fn with_third_row() -> String {
    file(&[FIRST[0], FIRST[1], (3, "A-1", "3")])
}

fn a_later_file_does_not_bill_a_written_off_row(destination: Destination) {
    for (key, later, billed) in [
        ("key: [id]", with_third_row(), &["1", "3"][..]),
        ("key: content", with_third_row(), &["1", "3"]),
        ("key: source", file(&FIRST), &["1"]),
    ] {
        let bench = bench(destination, &[key]);
        let first = write_off_second_row(&bench);
        let second = bench.run_file(later, 1);
        assert!(
            bench.errors_csv(&second).contains("was written off"),
            "{key}"
        );
        bench.run(&format!("replay {second}")).exits(1);
        (bench.run(&format!("resolve {second} --write-off --note again"))).exits(0);
        assert_eq!(bench.billed(), billed, "{key}");
        assert_eq!(totals_of_second_row(&bench), ["2", "2"], "{key}");

        for (run, outcome) in [(second, "delivered"), (first, "duplicate")] {
            let rows = bench.run(&format!("errors {run} --all")).stdout;
            bench.write("fixed.csv", rows);
            let replay = bench.run(&format!("replay {run} fixed.csv --json"));
            assert_eq!(replay.exits(0).receipt()["records"][outcome], 1, "{key}");
            assert_eq!(totals_of_second_row(&bench), ["2", "0"], "{key}");
        }
        assert_eq!(bench.billed().len(), billed.len() + 1, "{key}");
    }
}

#[test]
fn a_row_that_the_mapping_rejected_does_not_accrue_once_it_is_written_off() {
    let bench = bench(Destination::Usage, &[DAILY]);
    let run = bench.run_file(file(&[(2, "A-1", "many")]), 1);
    (bench.run(&format!("resolve {run} --write-off --note no"))).exits(0);
    bench.write(
        "later.csv",
        file(&[(1, "A-1", "1"), (2, "A-1", "2"), (2, "A-1", "2")]),
    );
    let receipts = bench.run("run usage later.csv --json").exits(1).receipts();
    assert_eq!(
        receipts[0]["records"]["rejected"],
        2,
        "{}",
        outcomes(&receipts[0])
    );
    assert_eq!(bench.billed(), ["1"]);
}

#[test]
fn two_written_off_copies_of_a_row_are_billed_once_after_all() {
    let bench = bench(Destination::Usage, &[]);
    bench.simulator.set_unknown(["A-9"]);
    let run = bench.run_file(file(&[FIRST[1], FIRST[1]]), 1);
    (bench.run(&format!("resolve {run} --write-off --note no"))).exits(0);
    bench.simulator.set_unknown([""; 0]);
    bench.write(
        "fixed.csv",
        bench.run(&format!("errors {run} --all")).stdout,
    );
    bench.run(&format!("replay {run} fixed.csv")).exits(0);
    assert_eq!(bench.billed(), ["2"]);
}

#[test]
fn a_write_off_keeps_the_new_marker_of_an_undone_key() {
    let bench = bench(Destination::Usage, &[]);
    let undone = bench.run_file(file(&FIRST), 0);
    bench.correct(&format!("undo {undone}"), 0);
    let run = write_off_second_row(&bench);
    bench.write(
        "fixed.csv",
        bench.run(&format!("errors {run} --all")).stdout,
    );
    bench.run(&format!("replay {run} fixed.csv")).exits(0);
    assert_eq!(bench.billed(), ["1", "2"]);
}

fn a_restatement_leaves_a_written_off_row_out(destination: Destination) {
    for key in ["key: [id]", "key: content"] {
        let bench = bench(destination, &[key]);
        write_off_second_row(&bench);
        bench.write("new.csv", with_third_row());
        let (plan, _) = bench.correct(WEEK, 0);
        assert_eq!(
            [&plan["written_off"], &plan["closed_errors"]],
            [1, 0],
            "{key}"
        );
        assert_eq!(bench.billed(), ["1", "3"], "{key}");
        assert_eq!(bench.correct(WEEK, 0).0["changes_anything"], false);
        bench.reconcile(ACCOUNTS, 0);
    }
}

#[test]
fn a_plan_names_the_write_offs_that_it_cannot_find_in_its_files() {
    let bench = bench(Destination::Usage, &["key: source"]);
    write_off_second_row(&bench);
    bench.write("new.csv", with_third_row());
    let restated = bench.run(&format!("{WEEK} {}", YES.replace("--json", "")));
    restated.says("It closes 1 written-off error");
}

#[test]
fn a_memo_that_is_credited_stays_closed_when_its_restatement_is_repeated() {
    for settings in [&[][..], &[DAILY]] {
        let bench = bench(Destination::Usage, settings);
        bench.write("old.csv", file(&[(1, "A-1", "100")]));
        bench.run("run usage old.csv").exits(0);
        bench.simulator.mark_billed(None).unwrap();
        bench.write("new.csv", file(&[(1, "A-1", "80")]));
        let (_, receipts) = bench.correct(&format!("{WEEK} --memo memo.csv"), 1);
        let run = text(&receipts[0]["run"]);
        (bench.run(&format!("resolve {run} --write-off --note CM-1"))).exits(0);
        let repeat = bench.run(&format!("{WEEK} --memo again.csv {YES}")).json();
        assert_eq!(repeat[0]["plan"]["changes_anything"], false, "{settings:?}");
        bench.reconcile(ACCOUNTS, 0);
    }
}

fn corrections_leave_a_written_off_difference_unbilled(destination: Destination) {
    let bench = bench(destination, &[DAILY]);
    bench.simulator.set_unknown(["A-9"]);
    let flush = accrue(&bench, file(&FIRST), 1).pop().unwrap();
    (bench.run(&format!("resolve {flush} --write-off --note free"))).exits(0);
    bench.simulator.set_unknown([""; 0]);
    bench.write("new.csv", file(&FIRST));
    assert_eq!(bench.correct(WEEK, 0).0["changes_anything"], false);

    let more = accrue(&bench, file(&[(3, "A-9", "100")]), 0).remove(0);
    assert_eq!(bench.billed(), ["1", "100"]);
    bench.correct(&format!("undo {more}"), 0);
    assert_eq!(bench.billed(), ["1"]);
    assert_eq!(totals_of_second_row(&bench), ["2", "2"]);

    for (quantity, closed, billed) in [("9", 0, ["1", "7"]), ("1.5", 1, ["1", "1.5"])] {
        bench.write("new.csv", file(&[FIRST[0], (2, "A-9", quantity)]));
        assert_eq!(bench.correct(WEEK, 0).0["closed_write_offs"], closed);
        assert_eq!(bench.billed(), billed);
        assert_eq!(totals_of_second_row(&bench)[0], quantity);
    }
}

#[test]
fn a_written_off_row_that_an_export_has_mended_cannot_be_billed_beside_it() {
    let bench = bench(Destination::Usage, &["key: content"]);
    write_off_second_row(&bench);
    let second = bench.run_file(with_third_row(), 1);
    (bench.run(&format!("resolve {second} --write-off --note again"))).exits(0);
    bench.run_file(file(&[FIRST[0], (2, "A-2", "2"), (3, "A-1", "3")]), 0);
    bench.write(
        "fixed.csv",
        bench.run(&format!("errors {second} --all")).stdout,
    );
    bench.run(&format!("replay {second} fixed.csv")).exits(1);
    assert_eq!(bench.billed(), ["1", "2", "3"]);
}

#[test]
fn a_written_off_conflict_does_not_stand_in_the_way_of_its_restatement() {
    for id in ["17", "17.0"] {
        let bench = bench(Destination::Usage, &[]);
        let with = |id: &str, quantity| file(&[(1, "A-1", quantity)]).replace("e1", id);
        bench.run_file(with("17", "5"), 0);
        let conflict = bench.run_file(with(id, "6"), 1);
        (bench.run(&format!("resolve {conflict} --write-off --note wrong"))).exits(0);
        bench.write("new.csv", with("17", "7"));
        assert_eq!(bench.correct(WEEK, 0).0["closed_write_offs"], 1, "{id}");
        assert_eq!(bench.billed(), ["7"], "{id}");
    }
}

#[test]
fn only_a_querys_write_off_says_that_it_bars_nothing() {
    let warning = "A query has no keys to bar";
    let chained = chain(Destination::Usage, "");
    for streams in [chained.replace("then: usage,", ""), chained] {
        let bench = Bench::new();
        bench.streams(&streams);
        let unknown = "lost,17,MEGABYTE,99,2026-03-04T10:00:00Z\n";
        bench.write("usage.csv", customers_usage([], 1) + unknown);
        let ran = bench.run("run enrich usage.csv --json").exits(1);
        let run = text(&ran.receipt()["run"]);
        let ran = bench.run(&format!("resolve {run} --write-off --note no"));
        ran.exits(0).says(warning);
    }

    let bench = bench(Destination::Usage, &[]);
    let run = bench.run_file(file(&[(1, "A-1", "many")]), 1);
    let ran = (bench.run(&format!("resolve {run} --write-off --note no"))).exits(0);
    assert!(!(ran.stdout + &ran.stderr).contains(warning));
}

#[test]
fn a_write_off_is_refused_while_an_open_run_may_bill_its_key() {
    let bench = bench(Destination::Usage, &[]);
    let first = bench.run_file(file(&[(1, "A-1", "many"), (2, "A-1", "many")]), 1);
    bench.streams(&Destination::Usage.stream("usage", &["on_error: stop"]));
    let stopped = bench.run_file(file(&[(2, "A-1", "2"), (3, "A-1", "many")]), 1);
    assert!(bench.billed().is_empty());

    let write_off =
        |keys: &str| bench.run(&format!("resolve {first} --write-off {keys} --note no"));
    let refusal = format!("run {stopped} has some of these records too");
    write_off("").exits(2).says(&refusal);
    write_off("--key e2").exits(2).says(&refusal);
    assert_eq!(bench.errors_csv(&first).lines().count(), 3);
    write_off("--key e1").exits(0);

    bench.run("resume usage").exits(1);
    assert_eq!(bench.billed(), ["2"]);
}

#[test]
fn the_next_delivery_writes_a_receipt_that_a_write_off_did_not_get_to() {
    let bench = bench(Destination::Usage, &["key: [id]"]);
    let run = write_off_second_row(&bench);
    for receipt in bench.state_files("receipts") {
        std::fs::remove_file(receipt).unwrap();
    }
    bench.run_file(file(&[(3, "A-1", "3")]), 0);
    let receipts = bench.state_lines("receipts");
    let receipt = receipts.iter().find(|receipt| receipt["run"] == *run);
    assert_eq!(receipt.unwrap()["write_offs"][0]["note"], "free");
}
