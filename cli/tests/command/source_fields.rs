//! A stream that names a field which its sources do not have.

use std::sync::Arc;

use meterpost_aws::Aws;
use meterpost_engine::ports::Ports;
use meterpost_engine::ports::SystemClock;
use meterpost_engine::{Engine, Message, Scope, Setup};
use meterpost_http::HttpTransport;
use meterpost_local::StateFolder;

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, for_each_destination, usage};
use crate::operate::{text, usage_with_unknown, with_accounts_fixed};
use crate::queries::{chain, customers_usage};

for_each_destination!(a_misspelt_field_refuses_the_file_wherever_it_is_named);

const EVENT: &str = r#"{"id":"e1","account":"A-1","kind":"billable","seconds":5,"plan":{"charge":"C-1"},"time":"2026-03-04T10:00:00Z"}"#;

fn map(quantity: &str) -> String {
    format!("map: {{ ACCOUNT, UNIT: {{ value: SECOND }}, QUANTITY: {quantity}, START: time }}")
}

fn a_misspelt_field_refuses_the_file_wherever_it_is_named(destination: Destination) {
    let bench = Bench::new();
    bench.write("usage.jsonl", EVENT);
    bench.write(
        "usage.csv",
        "id,account,seconds,time\ne1,A-1,5,2026-03-04T10:00:00Z\n",
    );
    let refuses = |file: &str, settings: &[&str], slip: &str, meant: &str| {
        bench.meter(destination, &[settings]);
        let advice = format!("`{slip}` (did you mean `{meant}`?)");
        bench
            .run(&format!("preview usage {file}"))
            .exits(1)
            .says(&advice);
        bench
            .run(&format!("run usage {file}"))
            .exits(1)
            .says("refused")
            .says(&advice);
    };
    refuses(
        "usage.jsonl",
        &[&map("seconds"), "where: { knid: [billable] }"],
        "knid",
        "kind",
    );
    refuses(
        "usage.jsonl",
        &[&map("seconds"), "where: { plan.chrage: { not: C-1 } }"],
        "plan.chrage",
        "plan.charge",
    );
    refuses(
        "usage.csv",
        &[&map("{ from: secnods, default: 0 }")],
        "secnods",
        "seconds",
    );
    refuses("usage.csv", &[&map("[secnods, id]")], "secnods", "seconds");
    refuses(
        "usage.csv",
        &[&map("n"), "fields: { n: 'coalesce(secnods, 0)' }"],
        "secnods",
        "seconds",
    );
    assert_eq!(bench.writes(), 0);

    bench.meter(destination, &[&[&map("seconds")]]);
    assert_eq!(bench.deliver("usage.csv", 0), "1 delivered");
}

#[test]
fn a_field_is_excused_by_an_earlier_source_or_by_input_optional() {
    let bench = Bench::new();
    let settings = [&map("seconds"), "where: { kind: { not: free } }"];
    bench.write("with.jsonl", EVENT);
    bench.write(
        "without.jsonl",
        EVENT
            .replace(r#""kind":"billable","#, "")
            .replace("e1", "e2"),
    );
    bench.meter(Destination::Usage, &[&settings]);
    bench
        .run("run usage without.jsonl")
        .exits(1)
        .says("`input.optional`");
    assert_eq!(bench.deliver("with.jsonl", 0), "1 delivered");
    assert_eq!(bench.deliver("without.jsonl", 0), "1 delivered");

    let bench = Destination::Usage.bench(&[
        "where: { kind: { not: free } }",
        "input: { optional: [Kind] }",
    ]);
    bench.run_file(usage(1..=2), 0);
    let bench = Destination::Usage.bench(&["input: { optional: [acount] }"]);
    bench
        .run("check")
        .exits(2)
        .says("names no source field `acount`; did you mean `account`?");
}

#[test]
fn records_without_a_file_to_run_again_become_errors_even_if_filtered() {
    let bench = Destination::Usage.bench(&[]);
    let run = bench.run_file(usage_with_unknown(2, |_| true), 1);
    bench.write("fixed.csv", with_accounts_fixed(&bench.errors_csv(&run)));
    bench.streams(&Destination::Usage.stream("usage", &["where: { uint: MEGABYTE }"]));
    let refused = bench
        .run(&format!("replay {run} fixed.csv --json"))
        .exits(1)
        .receipt();
    assert_eq!(outcomes(&refused), "2 rejected");

    bench.streams(&Destination::Usage.stream("usage", &["where: { unit: MEGABYTE }"]));
    bench
        .run(&format!("replay {}", text(&refused["run"])))
        .exits(0);
    assert_eq!(bench.billed(), ["1", "2"]);
}

/// Stages a message in the bench's ledger, as a function would. Staging calls no vendor and no AWS.
fn stage_message(bench: &Bench, record: &str) {
    let config = bench.path("meterpost.yaml");
    let setup = Setup::load(&config, &[&meterpost_zuora::Zuora], Scope::OwnStreams).unwrap();
    let state = StateFolder::open(&bench.path(".meterpost")).unwrap();
    let unused = Arc::new(Aws::new());
    let ports = Ports {
        objects: state.objects.clone(),
        ledger: state.ledger.clone(),
        log_places: unused.clone(),
        tables: Arc::new(()),
        outbox: unused.clone(),
        secrets: unused,
        transport: Arc::new(HttpTransport::new()),
        clock: Arc::new(SystemClock),
        observer: Arc::new(()),
    };
    let messages = [Message {
        id: "m1",
        sent: None,
        records: vec![record],
    }];
    let engine = Engine::new(setup, ports);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime
        .block_on(engine.stage_messages("usage", &messages))
        .unwrap();
}

#[test]
fn a_messages_records_are_rejected_and_billed_by_a_replay() {
    for (slip, meant) in [
        ("knid: billable", "kind: billable"),
        ("knid: { not: free }", "kind: { not: free }"),
    ] {
        for aggregate in [&[][..], &["aggregate: { every: 1d }"]] {
            let bench = Bench::new();
            let meter = |condition| {
                let filter = format!("where: {{ {condition} }}");
                bench.meter(
                    Destination::Usage,
                    &[&[&map("seconds"), &filter], aggregate],
                );
            };
            meter(slip);
            stage_message(&bench, EVENT);
            let refused = bench.run("resume usage --json").exits(1).receipt();
            assert_eq!(outcomes(&refused), "1 rejected");
            let run = text(&refused["run"]);
            assert!(bench.errors_csv(&run).contains("did you mean `kind`?"));
            meter(meant);
            bench.run(&format!("replay {run}")).exits(0);
            assert_eq!(bench.billed(), ["5"], "{slip} {aggregate:?}");
        }
    }
}

#[test]
fn a_query_is_checked_too() {
    let bench = Bench::new();
    let filter = "where: { k: { present: true } }, fields: { k: 'coalesce(uint)' }";
    bench.streams(&chain(Destination::Usage, filter));
    bench.write("usage.csv", customers_usage(1..=2, 2));
    bench
        .run("run enrich usage.csv")
        .exits(1)
        .says("`uint` (did you mean `unit`?)");
}
