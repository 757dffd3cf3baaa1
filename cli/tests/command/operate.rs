//! A month-end close from end to end, and what the tests of its commands share.

use meterpost_simulator::{Api, NewRecord};
use serde_json::Value;

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, HEADER, for_each_destination, once_each, row};

for_each_destination!(a_close_is_clean_and_then_names_exactly_three_edits);

pub const MARCH: &str = "--from 2026-03-01 --to 2026-03-31";
pub const ACCOUNTS: &str = "--account A-0,A-1,A-2";

/// Rows `1..=rows`, with `UNKNOWN-` before the accounts of those that `is_unknown` picks.
pub fn usage_with_unknown(rows: u32, is_unknown: impl Fn(u32) -> bool) -> String {
    let line = |number| match is_unknown(number) {
        true => row(number).replace(",A-", &format!(",UNKNOWN-{number}-A-")),
        false => row(number),
    };
    HEADER.to_owned() + &(1..=rows).map(line).collect::<String>()
}

/// Undoes [`usage_with_unknown`].
pub fn with_accounts_fixed(csv: &str) -> String {
    let fix = |line: &str| {
        let (id, rest) = line.split_once(",UNKNOWN-")?;
        Some(format!("{id},{}", rest.split_once('-')?.1))
    };
    let lines = csv.split_inclusive('\n');
    lines.map(|line| fix(line).unwrap_or(line.into())).collect()
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or("-").into()
}

impl Bench {
    /// Runs `content` through the stream `usage`, and gives the run's id.
    #[track_caller]
    pub fn run_file(&self, content: impl AsRef<[u8]>, exit: i32) -> String {
        self.write("usage.csv", content);
        text(&self.run("run usage usage.csv --json").exits(exit).receipt()["run"])
    }

    #[track_caller]
    pub fn errors_csv(&self, run: &str) -> String {
        self.run(&format!("errors {run}")).exits(0).stdout
    }

    /// Gives the outcomes of the replay and of any run that it hands over to.
    #[track_caller]
    pub fn replay(&self, run: &str, fixed: impl AsRef<[u8]>, exit: i32) -> String {
        self.write("fixed.csv", fixed);
        let ran = self.run(&format!("replay {run} fixed.csv --json"));
        let all: Vec<_> = ran.exits(exit).receipts().iter().map(outcomes).collect();
        all.join("; ")
    }

    /// Reconciles March for the stream `usage`.
    #[track_caller]
    pub fn reconcile(&self, options: &str, exit: i32) -> Value {
        let ran = self.run(&format!("reconcile usage {MARCH} {options} --json"));
        ran.exits(exit).json().remove(0)
    }

    pub fn vendor_id(&self, quantity: &str) -> String {
        let mut books = self.simulator.books().into_iter();
        books.find(|record| record.quantity == quantity).unwrap().id
    }

    /// Enters an unmarked record at the vendor, at the time of every [`row`].
    pub fn enter(&self, destination: Destination, account: &str, quantity: &str) -> String {
        let api = match destination {
            Destination::Usage => Api::Usage,
            Destination::ActiveRating => Api::ActiveRating,
            Destination::Gotransverse => Api::UsageEvents,
        };
        let start = "2026-03-04T10:00:00Z".parse().unwrap();
        let record = NewRecord::new(api, account, "MEGABYTE", quantity, start);
        self.simulator.add(record).unwrap()
    }
}

/// Each as its kind, its key and its vendor id.
pub fn differences(reconciled: &Value) -> Vec<String> {
    let named = |difference: &Value| {
        let parts = ["kind", "key", "vendor_id"].map(|name| text(&difference[name]));
        parts.join(" ")
    };
    let differences = reconciled["differences"].as_array().unwrap();
    differences.iter().map(named).collect()
}

fn a_close_is_clean_and_then_names_exactly_three_edits(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.write("usage.csv", usage_with_unknown(120, |row| row % 4 == 0));
    let receipt = bench.run("run usage usage.csv --json").exits(1).receipt();
    assert_eq!(outcomes(&receipt), "90 delivered, 30 rejected");

    let run = text(&receipt["run"]);
    let export = bench.run(&format!("errors {run} --output errors.csv"));
    export.exits(0).says("30 rejected or failed records");
    bench.write("errors.csv", with_accounts_fixed(&bench.read("errors.csv")));
    let replay = bench.run(&format!("replay {run} errors.csv")).exits(0);
    replay.says("changes `account` in 30 records");
    assert_eq!(bench.billed(), once_each(1..=120));
    let clean = bench.reconcile(ACCOUNTS, 0);
    assert_eq!(clean["counts"]["matched"], 120);
    assert_eq!(clean["units"]["MEGABYTE"]["vendor"], "7260");

    let (deleted, changed) = (bench.vendor_id("7"), bench.vendor_id("8"));
    bench.simulator.delete(&deleted).unwrap();
    bench.simulator.change_quantity(&changed, "0.5").unwrap();
    let added = bench.enter(destination, "A-1", "1000");
    let writes = bench.writes();
    assert_eq!(
        differences(&bench.reconcile(ACCOUNTS, 1)),
        [
            format!("missing e7 {deleted}"),
            format!("changed e8 {changed}"),
            format!("extra - {added}")
        ]
    );
    bench
        .run(&format!(
            "reconcile usage {MARCH} {ACCOUNTS} --totals totals.csv"
        ))
        .exits(1)
        .says("118 matched, 1 missing, 1 changed, 1 extra")
        .says("quantity 8 is now 0.5; usage.csv, line 9");
    assert_eq!(
        bench.read("totals.csv").lines().skip(1).collect::<Vec<_>>(),
        [
            "A-0,MEGABYTE,40,2460,40,2460,0,2460,,2460,0,0,0,0,0,0,0,0",
            "A-1,MEGABYTE,40,2380,40,3373,993,3373,,2380,0,0,0,0,0,0,0,0",
            "A-2,MEGABYTE,40,2420,40,2412.5,-7.5,2412.5,,2420,0,0,0,0,0,0,0,0"
        ]
    );
    assert_eq!(
        (bench.writes(), bench.simulator.violations()),
        (writes, vec![])
    );
}
