//! What every destination does with a file, and what it leaves in the logs.

use std::fs;

use serde_json::Value;

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, HEADER, for_each_destination, once_each, row, usage};

for_each_destination!(
    a_file_is_billed_once,
    bad_rows_are_rejected_alone_and_logged,
    a_rejected_row_goes_once_it_is_fixed,
    an_unreadable_file_sends_nothing_and_the_others_go,
    responses_reach_another_stream,
);

fn a_file_is_billed_once(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.write("usage.csv", usage(1..=120));
    let receipt = bench.run("run usage usage.csv --json").exits(0).receipt();
    assert_eq!(outcomes(&receipt), "120 delivered");
    assert_eq!(receipt["quantity"]["MEGABYTE"]["delivered"], "7260");
    assert_eq!(bench.billed(), once_each(1..=120));
    assert_eq!(bench.state_lines("receipts"), [receipt]);
    assert_eq!(bench.simulator.violations(), []);
    assert_eq!(bench.state_files("work").len(), 0);

    // The log leads from each line of the file to the record that the vendor holds.
    let (books, logged) = (bench.simulator.books(), bench.logged("usage/Success"));
    assert_eq!(logged.len(), 120);
    for record in logged {
        let booked = books
            .iter()
            .find(|booked| record["vendor_id"] == *booked.id);
        let line = record["line"].as_u64().unwrap();
        assert_eq!(booked.unwrap().quantity, (line - 1).to_string());
    }
    assert_holds_no_secret(&bench);
}

pub fn assert_holds_no_secret(bench: &Bench) {
    let secrets = [
        "simulated-token",
        "simulated-zuora",
        "simulated-gotransverse",
        "simulated$sap",
    ];
    for path in bench.state_files("") {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        assert!(
            !secrets.iter().any(|secret| text.contains(secret)),
            "{path:?}"
        );
    }
}

fn bad_rows_are_rejected_alone_and_logged(destination: Destination) {
    let bench = destination.bench(&["where: { account: { not: [trial] } }"]);
    let bad = "\
        b1,A-1,MEGABYTE,lots,2026-03-04T10:00:00Z\n\
        b2,UNKNOWN-1,MEGABYTE,100,2026-03-04T10:00:00Z\n\
        ,A-1,MEGABYTE,200,2026-03-04T10:00:00Z\n\
        b4,A-1,MEGABYTE\n\
        b5,trial,MEGABYTE,400,2026-03-04T10:00:00Z\n";
    bench.write("usage.csv", usage(1..=2) + bad + &row(3) + &row(1));
    let receipt = bench.run("run usage usage.csv --json").exits(1).receipt();
    assert_eq!(
        outcomes(&receipt),
        "3 delivered, 1 duplicate, 1 filtered, 4 rejected"
    );
    assert_eq!(receipt["quantity"]["MEGABYTE"]["rejected"], "300");
    assert_eq!(bench.billed(), once_each(1..=3));

    let lines = |records: &[Value]| {
        records
            .iter()
            .map(|record| record["line"].clone())
            .collect::<Vec<_>>()
    };
    let errors = bench.logged("usage/Error");
    assert_eq!(lines(&bench.logged("usage/Success")), [2, 3, 9]);
    assert_eq!(lines(&errors), [4, 5, 6, 7]);
    assert_eq!(lines(&bench.logged("usage/Skipped")), [8, 10]);
    let reason = errors[0]["reason"].as_str().unwrap();
    assert!(
        reason.contains("`quantity`") && reason.contains("`lots`"),
        "{reason}"
    );
    assert_eq!(errors[1]["record"]["account"], "UNKNOWN-1");
}

fn a_rejected_row_goes_once_it_is_fixed(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.write("usage.csv", usage(1..=6));
    bench.simulator.set_unknown(["A-0"]);
    assert_eq!(bench.deliver("usage.csv", 1), "4 delivered, 2 rejected");
    bench.simulator.set_unknown([""; 0]);
    assert_eq!(bench.deliver("usage.csv", 0), "2 delivered, 4 duplicate");
    assert_eq!(bench.billed(), once_each(1..=6));
}

fn an_unreadable_file_sends_nothing_and_the_others_go(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.write(
        "local-time.csv",
        usage(10..=200) + "late,A-1,MEGABYTE,1,2026-03-04 10:00\n",
    );
    bench.write("good.csv", usage(1..=3));
    bench.write("header.csv", HEADER);
    bench.write("empty.csv", "");
    let ran = bench.run("run usage local-time.csv good.csv header.csv empty.csv --json");
    let receipts = ran.exits(1).says("input.timezone").receipts();
    let statuses: Vec<_> = receipts.iter().map(|receipt| &receipt["status"]).collect();
    assert_eq!(statuses, ["refused", "complete", "complete", "complete"]);
    assert_eq!(
        receipts.iter().map(outcomes).collect::<Vec<_>>(),
        ["", "3 delivered", "", ""]
    );
    assert_eq!(bench.billed(), once_each(1..=3));
    assert_eq!(bench.state_lines("receipts"), receipts);
}

fn responses_reach_another_stream(destination: Destination) {
    let bench = Bench::new();
    let audit = Destination::Usage.stream("audit", &[
        "map: { AccountNumber: { value: AUDIT }, UOM: status, Quantity: record.quantity, StartDateTime: record.time, Description: vendor_id }",
    ]);
    bench.streams(&(destination.stream("usage", &["responses: { stream: audit }"]) + &audit));
    bench.write("usage.csv", usage(1..=3));
    bench.simulator.set_unknown(["A-2"]);
    let receipts = bench.run("run usage usage.csv --json").exits(1).receipts();
    assert_eq!(
        receipts.iter().map(outcomes).collect::<Vec<_>>(),
        ["2 delivered, 1 rejected", "3 delivered"]
    );
    assert_eq!(receipts[1]["parent"], receipts[0]["run"]);

    let books = bench.simulator.books();
    let (audited, billed): (Vec<_>, Vec<_>) =
        books.iter().partition(|record| record.account == "AUDIT");
    assert_eq!(audited.len(), 3);
    for response in audited {
        let original = billed
            .iter()
            .find(|record| record.quantity == response.quantity);
        assert_eq!(
            response.unit,
            if response.quantity == "2" {
                "rejected"
            } else {
                "delivered"
            }
        );
        assert_eq!(
            response.fields.get("Description"),
            original.map(|record| &record.id)
        );
    }
}
