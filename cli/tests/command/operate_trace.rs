//! `trace`.

use serde_json::{Value, json};

use crate::bench::Bench;
use crate::destination::{Destination, for_each_destination, usage};
use crate::operate::{text, usage_with_unknown, with_accounts_fixed};
use crate::queries::{chain, customers_usage};

for_each_destination!(
    every_name_of_a_record_leads_to_its_line_and_vendor_id,
    a_record_is_followed_through_a_query_and_a_sum,
);

#[track_caller]
fn traced(bench: &Bench, words: &str, exit: i32) -> Vec<Value> {
    let mut trace = bench
        .run(&format!("trace {words} --json"))
        .exits(exit)
        .json();
    serde_json::from_value(trace[0]["records"].take()).unwrap()
}

/// Such as `enrich delivered, usage rejected`.
fn steps(record: &Value) -> String {
    let step = |step: &Value| {
        format!(
            "{} {}",
            text(&step["stream"]),
            step["outcome"].as_str().unwrap_or("pending")
        )
    };
    Vec::from_iter(record["steps"].as_array().unwrap().iter().map(step)).join(", ")
}

fn every_name_of_a_record_leads_to_its_line_and_vendor_id(destination: Destination) {
    for (key, names) in [
        ("key: [id, account]", &["e12 A-0", "e12,A-0"][..]),
        ("key: content", &[]),
        ("key: source", &[]),
    ] {
        let bench = destination.bench(&[key]);
        let run = bench.run_file(usage(1..=130), 0);
        let mut books = bench.simulator.books().into_iter();
        let booked = books.find(|record| record.quantity == "12").unwrap();
        let (marker, place) = (booked.marker.unwrap(), format!("--run {run} --line 13"));
        for name in [&*marker, &booked.id, &place].iter().chain(names) {
            let [record] = &traced(&bench, name, 0)[..] else {
                panic!("{name} is one record");
            };
            assert_eq!(
                json!([
                    record["source"],
                    record["line"],
                    steps(record),
                    record["steps"][0]["vendor_id"]
                ]),
                json!(["usage.csv", 13, "usage delivered", booked.id]),
                "{key}, {name}"
            );
        }
    }
}

fn a_record_is_followed_through_a_query_and_a_sum(destination: Destination) {
    let bench = Bench::new();
    bench.streams(&(chain(destination, "") + "    aggregate: { every: 1d }\n"));
    bench.write("usage.csv", customers_usage(1..=6, 2));
    bench.run("run enrich usage.csv").exits(0);
    let sum = bench.vendor_id("9");
    let trace = bench.run("trace e3 --json").exits(0).json().remove(0);
    let (record, aggregate) = (&trace["records"][0], &trace["aggregates"][0]);
    assert_eq!(
        json!([
            record["line"],
            steps(record),
            record["steps"][1]["quantity"]
        ]),
        json!([4, "enrich delivered, usage accrued", "3"])
    );
    assert_eq!(
        json!([
            aggregate["records"],
            aggregate["value"],
            aggregate["differences"][0]["steps"][0]["vendor_id"]
        ]),
        json!([3, "9", sum])
    );
    bench
        .run("trace e3")
        .says("enrich: enriched")
        .says("/customers/4000000002")
        .says("sum of 3 records: 9");
    let members = traced(&bench, &sum, 0);
    assert_eq!(
        Vec::from_iter(members.iter().map(|record| &record["line"])),
        [2, 4, 6]
    );
}

#[test]
fn a_rejection_is_followed_through_its_fix() {
    let bench = Destination::Usage.bench(&[]);
    let run = bench.run_file(usage_with_unknown(2, |row| row == 2), 1);
    bench
        .run("trace e2")
        .exits(1)
        .says("usage.csv, line 3")
        .says("Invalid AccountNumber");
    bench.replay(&run, with_accounts_fixed(&bench.errors_csv(&run)), 0);
    assert_eq!(
        steps(&traced(&bench, "e2", 0)[0]),
        "usage rejected, usage delivered"
    );
    bench
        .run("trace e2")
        .says("account: `UNKNOWN-2-A-2` → `A-2`");
}

#[test]
fn a_repeat_a_pending_record_and_an_unknown_key_are_told_apart() {
    let bench = Destination::Usage.bench(&["on_error: stop"]);
    bench.run_file(usage([1]), 0);
    bench.run_file(usage([1]), 0);
    bench.run_file(usage(2..=3).replace("MEGABYTE,3", "MEGABYTE,lots"), 1);
    let all_steps = |key, exit| Vec::from_iter(traced(&bench, key, exit).iter().map(steps));
    assert_eq!(all_steps("e1", 0), ["usage delivered", "usage duplicate"]);
    assert_eq!(all_steps("e2", 1), ["usage pending"]);
    bench.run("trace e").exits(1).says("No such record");
}
