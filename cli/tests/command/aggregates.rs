//! `aggregate` and `flush`.

use jiff::{SignedDuration, Timestamp};
use meterpost_simulator::Fault;
use serde_json::json;

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, HEADER, for_each_destination};

for_each_destination!(
    days_are_the_tenants_and_duplicates_are_left_out,
    a_refused_aggregate_is_an_error_of_its_flush,
    a_fixed_account_moves_the_records_to_its_aggregate,
);

/// Each an id, an account, a quantity and a time in March 2026.
type Row<'a> = (u32, &'a str, &'a str, &'a str);

fn file(rows: &[Row<'_>]) -> String {
    let line = |(id, account, quantity, time): &Row<'_>| {
        format!("e{id},{account},MEGABYTE,{quantity},2026-03-{time}:00Z\n")
    };
    HEADER.to_owned() + &rows.iter().map(line).collect::<String>()
}

impl Bench {
    /// The outcomes of each receipt that a command prints.
    fn outcomes(&self, words: &str, exit: i32) -> Vec<String> {
        let receipts = self.run(&format!("{words} --json")).exits(exit).receipts();
        receipts.iter().map(outcomes).collect()
    }

    fn accrue(&self, rows: &[Row<'_>], exit: i32) -> Vec<String> {
        self.write("usage.csv", file(rows));
        self.outcomes("run usage usage.csv", exit)
    }

    pub fn reconfigure(&self, from: &str, to: &str) {
        let config = self.read("meterpost.yaml");
        assert!(config.contains(from), "{config}");
        self.config(&config.replace(from, to));
    }

    fn in_books(&self) -> Vec<String> {
        let books = self.simulator.books();
        books
            .iter()
            .map(|record| format!("{} {}", record.account, record.quantity))
            .collect()
    }

    pub fn newest_run(&self) -> String {
        let status = self.run("status --json").json().remove(0);
        status["recent"][0]["run"].as_str().unwrap().into()
    }
}

fn days_are_the_tenants_and_duplicates_are_left_out(destination: Destination) {
    let bench = destination.bench(&["aggregate: { every: 1d }"]);
    bench.reconfigure("UTC", "Europe/Berlin");
    let mut rows = vec![
        (1, "A-1", "1", "04T22:59"),
        (2, "A-1", "2", "04T10:00"),
        (3, "A-1", "4", "04T23:00"),
        (4, "A-2", "8", "04T10:00"),
        (2, "A-1", "2", "04T10:00"),
    ];
    bench
        .simulator
        .script(destination.vendor(), [Fault::LostReply]);
    assert_eq!(
        bench.accrue(&rows, 0),
        ["4 accrued, 1 duplicate", "3 delivered"]
    );
    assert_eq!(bench.billed(), ["3", "4", "8"]);
    let books = bench.simulator.books();
    let sum = books.iter().find(|record| record.quantity == "3").unwrap();
    assert_eq!(sum.start.to_string(), "2026-03-04T10:00:00Z");

    rows.extend([(5, "A-1", "16", "04T11:00"), (6, "A-1", "32", "04T12:00")]);
    assert_eq!(
        bench.accrue(&rows, 0),
        ["2 accrued, 5 duplicate", "1 delivered"]
    );
    assert_eq!(bench.billed(), ["3", "4", "8", "48"]);
    assert_eq!(bench.accrue(&rows, 0), ["7 duplicate"]);
}

#[test]
fn each_kind_sends_its_rounded_value_less_what_was_sent() {
    type Quantities = &'static [&'static str];
    let cases: [(&str, &str, &[Quantities], Quantities); 9] = [
        ("sum", ", round: 0", &[&["0.4"], &["0.4"], &["0.4"]], &["1"]),
        (
            "sum",
            ", divide: 3, round: 2",
            &[&["1"], &["1"], &["1"]],
            &["0.33", "0.34", "0.33"],
        ),
        ("max", "", &[&["10"], &["12", "8"], &["11"]], &["10", "2"]),
        ("max", ", multiply: -1", &[&["10", "4"]], &["-4"]),
        ("min", "", &[&["10", "7"], &["9"], &["5"]], &["7", "-2"]),
        ("last", "", &[&["5"], &["7"]], &["5", "2"]),
        ("last", "", &[&["7"], &["5"]], &["7"]),
        (
            "average",
            ", round: 1",
            &[&["1", "2"], &["4"]],
            &["1.5", "0.8"],
        ),
        (
            "distinct",
            "",
            &[&["a", "b", "a"], &["b", "c"], &["c"]],
            &["2", "1"],
        ),
    ];
    for (take, steps, files, sent) in cases {
        let of = if take == "distinct" {
            ", of: quantity"
        } else {
            ""
        };
        let aggregate =
            format!("aggregate: {{ every: 1mo, cycle_day: 1, take: {take}, wait: 2h{of} }}");
        let bench = Destination::Usage.bench(&[&aggregate]);
        let form = format!("Quantity: {{ from: quantity{steps} }},");
        bench.reconfigure(
            "Quantity: quantity,",
            if of.is_empty() { &form } else { "" },
        );
        let mut ids = 0..;
        for quantities in files {
            let row = |quantity| (ids.next().unwrap(), "A-1", quantity, "04T10:00");
            bench.accrue(&quantities.iter().copied().map(row).collect::<Vec<_>>(), 0);
        }
        let sent: Vec<_> = sent
            .iter()
            .map(|quantity| format!("A-1 {quantity}"))
            .collect();
        assert_eq!(bench.in_books(), sent, "{take}{steps}");
    }
}

#[test]
fn many_files_are_flushed_once_and_each_record_counts_under_its_own_scaling() {
    let bench = Destination::Usage.bench(&["aggregate: { every: 1d }"]);
    bench.reconfigure(
        "Quantity: quantity,",
        "Quantity: { from: quantity, divide: 3, round: 0 },",
    );
    for id in 0..4 {
        bench.write(&format!("{id}.csv"), file(&[(id, "A-1", "1", "04T10:00")]));
    }
    let receipts = bench.outcomes("run usage 0.csv 1.csv 2.csv 3.csv", 0);
    assert_eq!(receipts.last().unwrap(), "1 delivered");
    // 4/3 and 1/6 make exactly 1.5.
    bench.reconfigure("divide: 3", "divide: 6");
    bench.accrue(&[(9, "A-1", "1", "04T11:00")], 0);
    assert_eq!(bench.in_books(), ["A-1 1", "A-1 1"]);
    assert_eq!(bench.state_files("accrued/usage").len(), 5);
}

#[test]
fn an_open_period_waits_and_status_says_until_when() {
    let bench = Destination::Usage.bench(&["aggregate: { every: 1h, wait: 2h }"]);
    let now = Timestamp::now();
    let old = now - SignedDuration::from_hours(4);
    bench.write(
        "usage.csv",
        format!("{HEADER}e1,A-1,MEGABYTE,1,{now}\ne2,A-1,MEGABYTE,2,{old}\n"),
    );
    bench
        .run("run usage usage.csv")
        .exits(0)
        .says("Not sent yet: 1 accrued record");
    assert_eq!(bench.billed(), ["2"]);
    let status = bench.run("status --json").exits(0).json().remove(0);
    let due = Timestamp::from_second((now.as_second() / 3600 + 3) * 3600).unwrap();
    assert_eq!(
        status["aggregates"],
        json!([{ "stream": "usage", "records": 1, "due": due, "overdue": false }])
    );
    bench.run("flush usage").exits(0).says("nothing to send");
    assert_eq!(bench.outcomes("flush usage --all", 0), ["1 delivered"]);
    assert_eq!(bench.billed(), ["1", "2"]);
}

#[test]
fn an_aggregate_that_is_due_and_unsent_needs_attention() {
    let bench = Destination::Usage.bench(&["aggregate: { every: 1d }"]);
    bench.streams(
        &(Destination::Usage.stream("usage", &["aggregate: { every: 1d }"])
            + &Destination::Usage.stream("other", &[])),
    );
    bench.write("usage.csv", file(&[(1, "A-1", "1", "04T10:00")]));
    bench.write("other.csv", file(&[(1, "A-2", "2", "04T10:00")]));
    // A file in the receipts' place ends the command before its flush, as a kill would.
    std::fs::create_dir(bench.path(".meterpost")).unwrap();
    bench.write(".meterpost/receipts", "");
    bench.run("run usage usage.csv").exits(1);
    std::fs::remove_file(bench.path(".meterpost/receipts")).unwrap();
    bench.run("run other other.csv").exits(0);
    bench.run("status").exits(1).says("flush usage");
    assert_eq!(bench.outcomes("flush usage", 0), ["1 delivered"]);
    bench.run("status").exits(0);
}

fn a_refused_aggregate_is_an_error_of_its_flush(destination: Destination) {
    let bench = destination.bench(&["aggregate: { every: 1h }"]);
    let rows = [
        (1, "A-1", "1", "04T10:00"),
        (2, "A-2", "2", "04T10:10"),
        (3, "A-2", "4", "04T10:59"),
    ];
    bench.simulator.set_unknown(["A-2"]);
    assert_eq!(
        bench.accrue(&rows, 1),
        ["3 accrued", "1 delivered, 1 rejected"]
    );
    let flush = bench.newest_run();
    bench.simulator.set_unknown([""; 0]);
    assert_eq!(bench.accrue(&rows, 0), ["3 duplicate"]);
    assert_eq!(
        bench.outcomes(&format!("replay {flush}"), 0),
        ["1 delivered"]
    );
    bench.run(&format!("replay {flush}")).exits(0);
    assert_eq!(bench.billed(), ["1", "6"]);
}

fn a_fixed_account_moves_the_records_to_its_aggregate(destination: Destination) {
    for (take, sent) in [("sum", "12"), ("max", "2"), ("distinct, of: quantity", "1")] {
        let bench = Bench::new();
        bench.streams(&destination.daily(take));
        bench.simulator.set_unknown(["A-typo"]);
        bench.accrue(
            &[(1, "A-1", "5", "04T10:00"), (2, "A-typo", "5", "04T11:00")],
            1,
        );
        let first = bench.newest_run();
        bench.accrue(&[(3, "A-typo", "7", "04T12:00")], 1);
        let second = bench.newest_run();
        let before = bench.in_books();
        for flush in [&first, &second] {
            bench.run(&format!("errors {flush} --output {flush}.csv"));
        }
        for (flush, outcomes) in [
            (&first, &["1 accrued", "1 delivered"][..]),
            (&second, &["1 duplicate"]),
        ] {
            bench.write(
                "errors.csv",
                bench.read(&format!("{flush}.csv")).replace("A-typo", "A-1"),
            );
            assert_eq!(
                bench.outcomes(&format!("replay {flush} errors.csv"), 0),
                outcomes,
                "{take}"
            );
        }
        assert_eq!(
            bench.in_books(),
            [before[0].clone(), format!("A-1 {sent}")],
            "{take}"
        );
    }
}

#[test]
fn a_peak_is_not_grouped_anew_within_its_period() {
    for (from, to) in [
        ("take: max", "take: sum"),
        ("every: 1d", "every: 1h"),
        ("UOM: unit,", "UOM: unit, Description: account,"),
        ("UTC", "Europe/Berlin"),
    ] {
        let bench = Destination::Usage.bench(&["aggregate: { every: 1d, take: max }"]);
        bench.accrue(&[(1, "A-1", "5", "04T10:00")], 0);
        bench.reconfigure(from, to);
        bench.write("usage.csv", file(&[(2, "A-1", "6", "04T11:00")]));
        bench
            .run("run usage usage.csv")
            .exits(1)
            .says("would be billed twice");
        bench.accrue(&[(3, "A-1", "7", "06T11:00")], 0);
        assert_eq!(bench.billed(), ["5", "7"], "{to}");
    }
}

#[test]
fn preview_shows_the_aggregates_and_their_totals() {
    let bench = Destination::Usage.bench(&["aggregate: { every: 1d, take: max, wait: 2h }"]);
    bench.write(
        "usage.csv",
        file(&[(1, "A-1", "5", "04T10:00"), (2, "A-1", "9", "04T11:00")]),
    );
    let previewed = bench
        .run("preview usage usage.csv")
        .exits(0)
        .says("The aggregates")
        .json();
    assert_eq!(
        Vec::from_iter(previewed.iter().map(|record| &record["Quantity"])),
        [9]
    );
}
