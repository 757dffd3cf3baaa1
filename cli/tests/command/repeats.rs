//! What makes two records the same, and the changes of set-up that must not bill them again.

use std::fs;

use jiff::{SignedDuration, Timestamp};

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, HEADER, for_each_destination, once_each, row, usage};
use crate::moves::advised_name;

for_each_destination!(
    a_renamed_or_reordered_file_sends_only_what_is_new,
    a_changed_record_is_a_conflict,
    key_fields_do_not_run_together,
    identical_rows_without_ids_are_each_billed_once,
    a_source_is_billed_once_and_may_not_change,
    a_source_with_other_line_ends_is_a_repeat,
    rows_that_differ_only_in_thousands_are_no_duplicates,
    a_bad_row_refuses_a_source_unless_it_is_allowed,
    overlapping_files_in_one_command_bill_once,
    a_renamed_stream_is_refused_until_it_says_was,
    a_changed_key_is_refused_until_not_before_is_past,
    a_lost_state_folder_bills_nothing_again,
    records_older_than_remember_are_rejected,
    another_tenant_starts_clean,
);

fn a_renamed_or_reordered_file_sends_only_what_is_new(destination: Destination) {
    for key in ["key: [id]", "key: content"] {
        let bench = destination.bench(&[key]);
        bench.write("may.csv", usage([1, 2]));
        bench.write("copy.csv", usage([1, 2]));
        assert_eq!(bench.deliver("may.csv", 0), "2 delivered");
        let writes = bench.writes();
        assert_eq!(bench.deliver("copy.csv", 0), "2 duplicate");
        assert_eq!(bench.writes(), writes);
        bench.write("may.csv", usage([2, 1, 3]));
        assert_eq!(bench.deliver("may.csv", 0), "1 delivered, 2 duplicate");
        assert_eq!(
            (bench.billed(), bench.writes()),
            (once_each(1..=3), writes + 1)
        );
    }
}

fn a_changed_record_is_a_conflict(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.write("usage.csv", usage([1, 2]));
    bench.deliver("usage.csv", 0);
    bench.write(
        "usage.csv",
        usage([1, 2]).replace("MEGABYTE,2", "MEGABYTE,20"),
    );
    assert_eq!(bench.deliver("usage.csv", 1), "1 duplicate, 1 rejected");
    assert_eq!(bench.billed(), ["1", "2"]);
}

fn key_fields_do_not_run_together(destination: Destination) {
    let bench = destination.bench(&["key: [id, part]"]);
    let rest = "A-1,MEGABYTE,5,2026-03-04T10:00:00Z";
    bench.write(
        "usage.csv",
        format!("part,{HEADER}c,a-b,{rest}\nb-c,a,{rest}\n"),
    );
    assert_eq!(bench.deliver("usage.csv", 0), "2 delivered");
    assert_eq!(bench.billed(), ["5", "5"]);
}

fn identical_rows_without_ids_are_each_billed_once(destination: Destination) {
    let bench = destination.bench(&["key: content"]);
    bench.write("usage.csv", usage([7, 7]));
    assert_eq!(bench.deliver("usage.csv", 0), "2 delivered");
    assert_eq!(bench.deliver("usage.csv", 0), "2 duplicate");
    bench.write("usage.csv", usage([7, 7, 7]));
    assert_eq!(bench.deliver("usage.csv", 0), "1 delivered, 2 duplicate");
    assert_eq!(bench.billed(), ["7"; 3]);
}

fn a_source_is_billed_once_and_may_not_change(destination: Destination) {
    let bench = destination.bench(&["key: source"]);
    for name in ["may.csv", "copy.csv"] {
        bench.write(name, usage([1, 2]));
    }
    assert_eq!(bench.deliver("may.csv", 0), "2 delivered");
    assert_eq!(bench.deliver("copy.csv", 0), "2 duplicate");
    bench.write("may.csv", usage([2, 1, 3]));
    bench
        .run("run usage ./may.csv")
        .exits(1)
        .says("refused")
        .says("other content");
    // The same name in another folder is another file.
    bench.write("june/may.csv", usage([3]));
    assert_eq!(bench.deliver("june/may.csv", 0), "1 delivered");
    assert_eq!(bench.billed(), once_each(1..=3));
}

fn a_bad_row_refuses_a_source_unless_it_is_allowed(destination: Destination) {
    let bench = destination.bench(&["key: source"]);
    bench.write(
        "usage.csv",
        usage([1, 2]) + "bad,A-1,MEGABYTE,NaN,2026-03-04T10:00:00Z\n",
    );
    bench
        .run("run usage usage.csv")
        .exits(1)
        .says("refused")
        .says("max_rejected");
    assert_eq!(bench.writes(), 0);
    bench.streams(&destination.stream("usage", &["key: source", "max_rejected: 1"]));
    assert_eq!(bench.deliver("usage.csv", 1), "2 delivered, 1 rejected");
    assert_eq!(bench.billed(), ["1", "2"]);
}

fn overlapping_files_in_one_command_bill_once(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.write("a.csv", usage(1..=60));
    bench.write("b.csv", usage(41..=100));
    let receipts = bench
        .run("run usage a.csv b.csv a.csv --json")
        .exits(0)
        .receipts();
    let outcomes: Vec<_> = receipts.iter().map(outcomes).collect();
    assert_eq!(
        outcomes,
        ["60 delivered", "40 delivered, 20 duplicate", "60 duplicate"]
    );
    assert_eq!(bench.billed(), once_each(1..=100));
}

fn a_renamed_stream_is_refused_until_it_says_was(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.write("usage.csv", usage(1..=2));
    bench.deliver("usage.csv", 0);
    bench.write("usage.csv", usage(1..=3));
    bench.streams(&destination.stream("data", &[]));
    bench
        .run("run data usage.csv")
        .exits(1)
        .says("refused")
        .says("`was: usage`");
    bench.streams(&destination.stream("data", &["was: usage"]));
    let receipt = bench.run("run data usage.csv --json").exits(0).receipt();
    assert_eq!(outcomes(&receipt), "1 delivered, 2 duplicate");
    assert_eq!(bench.billed(), once_each(1..=3));
}

fn a_changed_key_is_refused_until_not_before_is_past(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.write("usage.csv", usage(1..=2));
    bench.deliver("usage.csv", 0);
    bench.write(
        "usage.csv",
        usage(1..=2) + &row(3).replace("03-04", "03-05"),
    );
    bench.streams(&destination.stream("usage", &["key: content"]));
    bench
        .run("run usage usage.csv")
        .exits(1)
        .says("`key` has changed");
    bench.streams(&destination.stream("usage", &["key: content", "not_before: 2026-03-05"]));
    assert_eq!(bench.deliver("usage.csv", 1), "1 delivered, 2 rejected");
    assert_eq!(bench.billed(), once_each(1..=3));
}

fn a_lost_state_folder_bills_nothing_again(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.write("usage.csv", usage(1..=60));
    bench.deliver("usage.csv", 0);
    fs::remove_dir_all(bench.path(".meterpost")).unwrap();
    let ran = bench.run("run usage usage.csv");
    // The other two refuse a marker that they hold.
    if destination == Destination::Usage {
        ran.exits(1).says("refused").says("meterpost adopt usage");
    }
    assert_eq!(bench.billed(), once_each(1..=60));
}

fn records_older_than_remember_are_rejected(destination: Destination) {
    let bench = destination.bench(&["remember: 30d"]);
    let aged = |number: u32, days: i64| {
        let time = Timestamp::now() - SignedDuration::from_hours(24 * days);
        row(number).replace("2026-03-04T10:00:00Z", &time.to_string())
    };
    bench.write("usage.csv", usage([]) + &aged(1, 29) + &aged(2, 31));
    assert_eq!(bench.deliver("usage.csv", 1), "1 delivered, 1 rejected");
    assert_eq!(bench.deliver("usage.csv", 1), "1 duplicate, 1 rejected");
    assert!(
        bench.logged("usage/Error")[0]["reason"]
            .as_str()
            .unwrap()
            .contains("remember")
    );
    assert_eq!(bench.billed(), ["1"]);
}

fn another_tenant_starts_clean(destination: Destination) {
    let (sandbox, production) = (destination.bench(&[]), Bench::new());
    sandbox.write("usage.csv", usage(1..=2));
    sandbox.deliver("usage.csv", 0);
    sandbox.config(
        &sandbox
            .read("meterpost.yaml")
            .replace(&sandbox.url, &production.url),
    );
    let settings = format!(
        "other_than: '{}', settle",
        advised_name(&sandbox, "usage.csv")
    );
    sandbox.config(&sandbox.read("meterpost.yaml").replace("settle", &settings));
    assert_eq!(sandbox.deliver("usage.csv", 0), "2 delivered");
    assert_eq!([sandbox.billed(), production.billed()], [["1", "2"]; 2]);
}

fn a_source_with_other_line_ends_is_a_repeat(destination: Destination) {
    let bench = destination.bench(&["key: source"]);
    bench.write("may.csv", usage([1, 2]));
    bench.write("copy.csv", usage([1, 2]).replace('\n', "\r\n"));
    assert_eq!(bench.deliver("may.csv", 0), "2 delivered");
    assert_eq!(bench.deliver("copy.csv", 0), "2 duplicate");
}

fn rows_that_differ_only_in_thousands_are_no_duplicates(destination: Destination) {
    let bench = destination.bench(&["key: content", "input: { decimal: ',' }"]);
    bench.write(
        "first.csv",
        usage([2]).replace("MEGABYTE,2", "MEGABYTE,2.000"),
    );
    bench.write("second.csv", usage([2]));
    assert_eq!(bench.deliver("first.csv", 0), "1 delivered");
    assert_eq!(bench.deliver("second.csv", 1), "1 rejected");
    assert_eq!(bench.billed(), ["2000"]);
}
