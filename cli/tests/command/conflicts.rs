//! `duplicate` means that the same thing is billed. Any other repeat is a conflict.

use crate::bench::Bench;
use crate::destination::{Destination, once_each, usage};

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
