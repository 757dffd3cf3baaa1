//! Gotransverse's `on_existing: overwrite`.

use std::fs::File;
use std::time::{Duration, SystemTime};

use meterpost_simulator::{Fault, Vendor};

use crate::bench::outcomes;
use crate::destination::{Destination, HEADER};

fn copies(copies: &[(u32, u32)]) -> String {
    let line = |(revision, quantity): &(u32, u32)| {
        format!("{revision},e1,A-1,MEGABYTE,{quantity},2026-03-04T10:00:00Z\n")
    };
    format!(
        "revision,{HEADER}{}",
        copies.iter().map(line).collect::<String>()
    )
}

#[test]
fn an_old_file_never_undoes_a_correction() {
    let bench = Destination::Gotransverse.bench(&["on_existing: overwrite"]);
    bench.write("old.csv", copies(&[(0, 10)]));
    bench.write("new.csv", copies(&[(0, 20)]));
    assert_eq!(bench.deliver("old.csv", 0), "1 delivered");
    bench
        .simulator
        .script(Vendor::Gotransverse, [Fault::LostRequest]);
    assert_eq!(bench.deliver("new.csv", 0), "1 delivered, 1 updated");
    assert_eq!(bench.deliver("old.csv", 0), "1 duplicate");
    assert_eq!(bench.billed(), ["20"]);
}

#[test]
fn corrections_go_in_the_order_of_the_files() {
    let bench = Destination::Gotransverse.bench(&["on_existing: overwrite"]);
    let names: Vec<_> = (1..=8).map(|number| format!("{number}.csv")).collect();
    for (name, quantity) in names.iter().zip(1..) {
        bench.write(name, copies(&[(0, quantity)]));
    }
    let receipts = bench
        .run(&format!("run usage {} --json", names.join(" ")))
        .exits(0)
        .receipts();
    assert!(
        receipts[1..]
            .iter()
            .all(|receipt| outcomes(receipt) == "1 delivered, 1 updated")
    );
    assert_eq!(bench.billed(), ["8"]);
}

#[test]
fn version_orders_the_copies_whatever_their_arrival() {
    let bench = Destination::Gotransverse.bench(&["on_existing: overwrite", "version: revision"]);
    for (file, exit, outcomes, billed) in [
        (&[(2, 20), (1, 10)][..], 0, "1 delivered, 1 duplicate", "20"),
        (&[(1, 15)], 0, "1 duplicate", "20"),
        (&[(2, 25)], 1, "1 rejected", "20"),
        (&[(10, 10)], 0, "1 delivered, 1 updated", "10"),
    ] {
        bench.write("usage.csv", copies(file));
        assert_eq!(bench.deliver("usage.csv", exit), outcomes);
        assert_eq!(bench.billed(), [billed]);
    }
}

#[test]
fn an_original_that_arrives_after_its_correction_does_not_undo_it() {
    let bench = Destination::Gotransverse.bench(&["on_existing: overwrite"]);
    bench.write("original.csv", copies(&[(0, 10)]));
    bench.write("correction.csv", copies(&[(0, 20)]));
    let original = File::options().write(true).open(bench.path("original.csv"));
    let earlier = SystemTime::now() - Duration::from_secs(60);
    original.unwrap().set_modified(earlier).unwrap();
    assert_eq!(bench.deliver("correction.csv", 0), "1 delivered");
    assert_eq!(bench.deliver("original.csv", 1), "1 rejected");
    let reason = bench.logged("usage/Error")[0]["reason"].to_string();
    assert!(reason.contains("`20`, where this record has `10`, from a source that was written"));
    assert_eq!(bench.billed(), ["20"]);
}
