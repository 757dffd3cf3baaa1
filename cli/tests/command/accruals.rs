//! Records that accrue are staged by series. Each must still keep its own values, key and row.

use std::collections::BTreeMap;

use jiff::civil::date;
use meterpost_simulator::{Account, Charge};
use serde_json::{Value, json};

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, HEADER};

const DAILY: &str = "aggregate: { every: 1d }";

fn run(bench: &Bench, rows: &str, exit: i32) -> Vec<Value> {
    bench.write("usage.csv", [HEADER, rows].concat());
    let ran = bench.run("run usage usage.csv --json");
    ran.exits(exit).receipts()
}

/// By account and unit.
fn totals(bench: &Bench) -> BTreeMap<(String, String), u64> {
    let mut totals = BTreeMap::new();
    for record in bench.simulator.books() {
        *totals.entry((record.account, record.unit)).or_default() +=
            record.quantity.parse::<u64>().unwrap();
    }
    totals
}

#[test]
fn fields_that_run_together_alike_are_two_series() {
    let bench = Destination::Usage.bench(&[DAILY]);
    let rows = "e1,A-1,1GB,1,2026-03-04T10:00:00Z\ne2,A-11,GB,2,2026-03-04T10:00:00Z\n";
    run(&bench, rows, 0);
    let expected = [("A-1", "1GB", 1), ("A-11", "GB", 2)];
    let expected = expected.map(|(account, unit, total)| ((account.into(), unit.into()), total));
    assert_eq!(totals(&bench), expected.into());
}

#[test]
fn the_catalog_judges_each_record_of_a_series_by_its_own_day() {
    let bench = Destination::Usage.bench(&[DAILY]);
    let ended = Charge {
        until: Some(date(2026, 3, 10)),
        ..Charge::new("C-1", "MEGABYTE", date(2026, 3, 3))
    };
    let renewed = Charge::new("C-2", "MEGABYTE", date(2026, 3, 15));
    let accounts = [Account::new("A-1", [ended, renewed])];
    bench.simulator.set_accounts(accounts);
    let row = |day: u32| format!("e{day},A-1,MEGABYTE,{day},2026-03-{day:02}T12:00:00Z\n");
    let receipts = run(&bench, &[20, 12, 5, 1, 9, 14, 15].map(row).concat(), 1);
    assert_eq!(outcomes(&receipts[0]), "4 accrued, 3 rejected");
    assert_eq!(bench.billed(), ["5", "9", "15", "20"]);
    let errors = bench.logged("usage/Error");
    let keys = Vec::from_iter(errors.iter().map(|error| &error["record"]["id"]));
    assert_eq!(keys, ["e12", "e1", "e14"]);
}

#[test]
fn a_row_whose_records_stand_in_two_segments_is_whole_in_both() {
    let bench = Bench::new();
    bench.streams(
        "  usage:
    connection: zuora
    key: [id]
    aggregate: { every: 1d }
    map: { AccountNumber: account, Quantity: quantity, StartDateTime: time }
    charges:
      first: { map: { UOM: { value: First } } }
      second: { map: { UOM: { value: Second } } }
",
    );
    // A segment holds 65,535 records, so this row has the last of one and the first of the next.
    const PARTED: u64 = 32_767;
    let row = |id: u64, quantity| {
        let (account, day) = (id % 7, 4 + id % 3);
        format!("e{id},A-{account},,{quantity},2026-03-0{day}T10:00:00Z\n")
    };
    run(&bench, &(row(5, 5) + &row(PARTED, 1)), 0);
    let ids = 0..PARTED + 100;
    let rows = String::from_iter(ids.clone().map(|id| row(id, id)));
    let receipts = run(&bench, &rows, 1);
    assert_eq!(
        outcomes(&receipts[0]),
        "65730 accrued, 2 duplicate, 2 rejected"
    );

    let mut expected = BTreeMap::new();
    for (id, unit) in ids.flat_map(|id| [(id, "First"), (id, "Second")]) {
        let place = (format!("A-{}", id % 7), unit.to_owned());
        *expected.entry(place).or_default() += if id == PARTED { 1 } else { id };
    }
    assert_eq!(totals(&bench), expected);
    let shown = |error: &Value| {
        let quantity = &error["record"]["quantity"];
        json!([error["ordinal"], error["line"], error["charge"], quantity])
    };
    assert_eq!(
        Vec::from_iter(bench.logged("usage/Error").iter().map(shown)),
        [
            json!([65_534, PARTED + 2, "first", "32767"]),
            json!([65_535, PARTED + 2, "second", "32767"])
        ]
    );
    bench.run("trace e32800").says("second").says("32802");
}

#[test]
fn a_lost_ledger_finds_a_sum_that_is_dated_later_in_the_period() {
    for destination in [Destination::Usage, Destination::ActiveRating] {
        let bench = destination.bench(&["aggregate: { every: 1d }"]);
        let at = |id, hour| format!("{HEADER}e{id},A-1,MEGABYTE,{id},2026-03-04T{hour}:00:00Z\n");
        bench.write("evening.csv", at(1, "21"));
        bench.run("run usage evening.csv").exits(0);
        std::fs::remove_dir_all(bench.path(".meterpost")).unwrap();
        bench.write("morning.csv", at(2, "09"));
        let refused = bench.run("run usage morning.csv").exits(1);
        refused.says("that this ledger does not know");
        assert_eq!(bench.billed(), ["1"]);
    }
}
