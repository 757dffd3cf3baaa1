//! `aggregate`.

use meterpost_simulator::Fault;

use crate::bench::outcomes;
use crate::destination::{Destination, HEADER, for_each_destination};

for_each_destination!(
    days_are_the_tenants_and_duplicates_are_left_out,
    a_sum_is_rounded_once_and_the_receipt_says_by_how_much,
    a_refused_sum_frees_its_rows,
);

/// Each an id, an account, a quantity and a time in March 2026.
fn file(rows: &[(u32, &str, &str, &str)]) -> String {
    let line = |(id, account, quantity, time): &(u32, &str, &str, &str)| {
        format!("e{id},{account},MEGABYTE,{quantity},2026-03-{time}:00Z\n")
    };
    HEADER.to_owned() + &rows.iter().map(line).collect::<String>()
}

fn days_are_the_tenants_and_duplicates_are_left_out(destination: Destination) {
    let bench = destination.bench(&["aggregate: { every: 1d }"]);
    bench.config(&bench.read("meterpost.yaml").replace("UTC", "Europe/Berlin"));
    let mut rows = vec![
        (1, "A-1", "1", "04T22:59"),
        (2, "A-1", "2", "04T10:00"),
        (3, "A-1", "4", "04T23:00"),
        (4, "A-2", "8", "04T10:00"),
        (2, "A-1", "2", "04T10:00"),
    ];
    bench.write("usage.csv", file(&rows));
    bench
        .simulator
        .script(destination.vendor(), [Fault::LostReply]);
    assert_eq!(bench.deliver("usage.csv", 0), "4 delivered, 1 duplicate");
    assert_eq!(bench.billed(), ["3", "4", "8"]);
    let books = bench.simulator.books();
    let sum = books.iter().find(|record| record.quantity == "3").unwrap();
    assert_eq!(sum.start.to_string(), "2026-03-04T10:00:00Z");
    let members = bench
        .logged("usage/Success")
        .into_iter()
        .filter(|record| record["vendor_id"] == *sum.id);
    assert_eq!(
        members
            .map(|record| record["line"].clone())
            .collect::<Vec<_>>(),
        [2, 3]
    );

    rows.extend([(5, "A-1", "16", "04T11:00"), (6, "A-1", "32", "04T12:00")]);
    bench.write("usage.csv", file(&rows));
    assert_eq!(bench.deliver("usage.csv", 0), "2 delivered, 5 duplicate");
    assert_eq!(bench.billed(), ["3", "4", "8", "48"]);
}

fn a_sum_is_rounded_once_and_the_receipt_says_by_how_much(destination: Destination) {
    let bench = destination.bench(&["aggregate: { every: 1mo, cycle_day: 1 }"]);
    bench.config(
        &bench
            .read("meterpost.yaml")
            .replace(": quantity,", ": { from: quantity, round: 0 },"),
    );
    let rows = [
        (1, "A-1", "0.4", "01T00:00"),
        (2, "A-1", "0.4", "15T00:00"),
        (3, "A-1", "0.4", "31T23:59"),
    ];
    bench.write("usage.csv", file(&rows));
    let receipt = bench.run("run usage usage.csv --json").exits(0).receipt();
    assert_eq!(outcomes(&receipt), "3 delivered");
    let totals = serde_json::json!({ "read": "1.2", "delivered": "1", "rounding": "0.2" });
    assert_eq!(
        (&receipt["quantity"]["MEGABYTE"], bench.billed()),
        (&totals, vec!["1".to_owned()])
    );
}

fn a_refused_sum_frees_its_rows(destination: Destination) {
    let bench = destination.bench(&["aggregate: { every: 1h }"]);
    let rows = [
        (1, "A-1", "1", "04T10:00"),
        (2, "A-2", "2", "04T10:10"),
        (3, "A-2", "4", "04T10:59"),
    ];
    bench.write("usage.csv", file(&rows));
    bench.simulator.set_unknown(["A-2"]);
    assert_eq!(bench.deliver("usage.csv", 1), "1 delivered, 2 rejected");
    bench.simulator.set_unknown([""; 0]);
    assert_eq!(bench.deliver("usage.csv", 0), "2 delivered, 1 duplicate");
    assert_eq!(bench.billed(), ["1", "6"]);
}
