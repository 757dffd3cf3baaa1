//! `reconcile` and `adopt`.

use std::fs;

use meterpost_simulator::{Fault, Options, Stored, alternatives::UninvoicedStatus};
use serde_json::json;

use crate::bench::Bench;
use crate::destination::{Destination, HEADER, for_each_destination, once_each, usage};
use crate::operate::{ACCOUNTS, MARCH, differences};

for_each_destination!(
    after_adopt_the_old_file_sends_nothing,
    a_missing_record_entered_again_is_matched_once,
    unbilled_usage_is_a_difference_only_when_asked,
    reading_outlasts_an_outage_and_a_lost_reply,
);

fn lose_state(bench: &Bench) {
    fs::remove_dir_all(bench.path(".meterpost")).unwrap();
}

fn after_adopt_the_old_file_sends_nothing(destination: Destination) {
    for key in ["key: [id]", "key: content", "key: source"] {
        let bench = destination.bench(&[key]);
        bench.run_file(usage(1..=5), 0);
        bench.enter(destination, "A-1", "1000");
        lose_state(&bench);
        let (adopt, writes) = (
            format!("adopt usage --from 2026-03-01 {ACCOUNTS} --json"),
            bench.writes(),
        );
        for expected in [[5, 0, 1], [0, 5, 1]] {
            let adoption = bench.run(&adopt).exits(0).json().remove(0);
            let counts = ["adopted", "known", "others"].map(|name| &adoption[name]);
            assert_eq!(json!(counts), json!(expected), "{key}");
        }
        assert_eq!(bench.deliver("usage.csv", 0), "5 duplicate", "{key}");
        assert_eq!(bench.writes(), writes, "{key}");

        bench.write("next.csv", usage([6]));
        assert_eq!(bench.deliver("next.csv", 0), "1 delivered", "{key}");
        let counts = bench.reconcile(ACCOUNTS, 1)["counts"].take();
        let counts = ["adopted", "matched", "extra"].map(|name| &counts[name]);
        assert_eq!(json!(counts), json!([5, 1, 1]), "{key}");
    }
}

#[test]
fn usage_from_before_the_adopted_days_is_still_refused() {
    let bench = Destination::Usage.bench(&[]);
    bench.run_file(usage(1..=3), 0);
    lose_state(&bench);
    bench
        .run("adopt usage --from 2026-03-05")
        .exits(0)
        .says("nothing of this stream");
    bench
        .run("run usage usage.csv")
        .exits(1)
        .says("meterpost adopt usage");
    bench.run("adopt usage --from 2026-03-04").exits(0);
    assert_eq!(bench.deliver("usage.csv", 0), "3 duplicate");
    assert_eq!(bench.billed(), once_each(1..=3));
}

#[test]
fn adopt_says_when_it_cannot_know() {
    let adopt = "adopt usage --from 2026-03-01";
    let sums = Destination::Usage.bench(&["aggregate: { every: 1d }"]);
    sums.run(adopt).exits(2).says("has aggregates");
    Destination::Gotransverse
        .bench(&[])
        .run(adopt)
        .exits(2)
        .says("--account");
}

#[test]
fn gotransverse_shows_extras_beside_what_was_sent_or_by_account() {
    let bench = Destination::Gotransverse.bench(&[]);
    bench.run_file(usage(1..=160), 0);
    let stranger = bench.enter(Destination::Gotransverse, "A-7", "2000");
    bench
        .run(&format!("reconcile usage {MARCH}"))
        .exits(0)
        .says("160 matched")
        .says("Extras were checked only in the service periods");
    assert_eq!(
        differences(&bench.reconcile("--account A-7", 1)),
        [format!("extra - {stranger}")]
    );

    let added = bench.enter(Destination::Gotransverse, "A-1", "1000");
    let deleted = bench.vendor_id("2");
    bench.simulator.delete(&deleted).unwrap();
    let calls = || bench.simulator.stats().gotransverse.reads;
    let before = calls();
    let reconciled = bench.reconcile("", 1);
    assert_eq!(
        differences(&reconciled),
        [format!("missing e2 {deleted}"), format!("extra - {added}")]
    );
    assert_eq!(reconciled["counts"]["unbilled"], 159);
    // Three services have two pages each, and none of the events takes a request of its own.
    assert!(calls() - before < 20);
}

fn a_missing_record_entered_again_is_matched_once(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.run_file(usage(1..=2), 0);
    bench.simulator.delete(&bench.vendor_id("1")).unwrap();
    bench.enter(destination, "A-1", "1");
    assert_eq!(
        bench.reconcile(ACCOUNTS, 0)["counts"]["matched_by_content"],
        1
    );
    bench.enter(destination, "A-1", "1");
    bench.enter(destination, "A-2", "2");
    assert_eq!(bench.reconcile(ACCOUNTS, 1)["counts"]["extra"], 2);
}

fn unbilled_usage_is_a_difference_only_when_asked(destination: Destination) {
    // Zuora calls prepaid usage processed before it is on an invoice.
    let mut options = Options::default();
    options.alternatives.zuora.uninvoiced_status = UninvoicedStatus::Processed;
    let bench = Bench::with(options);
    bench.streams(&destination.stream("usage", &[]));
    bench.run_file(usage(1..=2), 0);
    bench
        .simulator
        .mark_billed(Some(&bench.vendor_id("1")))
        .unwrap();
    assert_eq!(
        bench.reconcile(ACCOUNTS, 0)["units"]["MEGABYTE"]["unbilled"],
        "2"
    );
    let after_bill_run = format!("{ACCOUNTS} --unbilled");
    assert_eq!(
        differences(&bench.reconcile(&after_bill_run, 1)),
        [format!("unbilled e2 {}", bench.vendor_id("2"))]
    );
    bench.simulator.mark_billed(None).unwrap();
    bench.reconcile(&after_bill_run, 0);
}

fn reading_outlasts_an_outage_and_a_lost_reply(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.run_file(usage(1..=3), 0);
    let faults = [
        Fault::ServerError {
            status: 503,
            stored: Stored::Nothing,
        },
        Fault::LostReply,
    ];
    bench.simulator.script_reads(destination.vendor(), faults);
    assert_eq!(bench.reconcile(ACCOUNTS, 0)["counts"]["matched"], 3);
    let stats = bench.simulator.stats();
    assert_eq!(stats.zuora.faults + stats.gotransverse.faults, 2);
}

#[test]
fn days_are_the_tenants_and_other_streams_are_no_extras() {
    let bench = Bench::new();
    let streams = ["usage", "other"].map(|name| Destination::Usage.stream(name, &[]));
    bench.streams(&streams.concat());
    bench.config(&bench.read("meterpost.yaml").replace("UTC", "Europe/Berlin"));
    let times = [
        "02-28T22:59:59",
        "02-28T23:00:00",
        "03-31T21:59:59",
        "03-31T22:00:00",
    ];
    let rows = times
        .iter()
        .zip([1, 2, 4, 8])
        .map(|(time, quantity)| format!("e{quantity},A-1,GB,{quantity},2026-{time}Z\n"));
    bench.run_file(HEADER.to_owned() + &rows.collect::<String>(), 0);
    let others = bench.read("usage.csv").replace("A-1", "A-2");
    bench.write("others.csv", others);
    bench.run("run other others.csv").exits(0);
    let march = bench.reconcile("", 0);
    assert_eq!(
        json!([
            march["units"]["GB"]["delivered"],
            march["units"]["GB"]["vendor"],
            march["counts"]["other_streams"]
        ]),
        json!(["6", "6", 2])
    );
    bench
        .run("reconcile usage --from 2026-03-02 --to 2026-03-01")
        .exits(2)
        .says("before it starts");
}

#[test]
fn only_the_latest_version_of_an_event_is_compared() {
    let bench = Destination::Gotransverse.bench(&["on_existing: overwrite"]);
    bench.run_file(usage(1..=2), 0);
    bench.run_file(usage([1]).replace("MEGABYTE,1", "MEGABYTE,5"), 0);
    assert_eq!(
        bench.reconcile(ACCOUNTS, 0)["units"]["MEGABYTE"]["delivered"],
        "7"
    );
}

#[test]
fn a_month_is_not_clean_with_a_run_unfinished_or_its_logs_gone() {
    let bench = Destination::Usage.bench(&["on_error: stop"]);
    bench.run_file(usage([1]), 0);
    let stopped = bench.run_file(usage(2..=3).replace("MEGABYTE,3", "MEGABYTE,lots"), 1);
    assert_eq!(bench.reconcile("", 1)["unfinished_runs"], json!([stopped]));
    bench.run("resume usage").exits(1);
    bench.reconcile("", 1);
    bench
        .run(&format!("resolve {stopped} --write-off --note unreadable"))
        .exits(0);
    bench.reconcile("", 0);
    fs::remove_dir_all(bench.path(".meterpost/logs/usage/Success")).unwrap();
    bench
        .run(&format!("reconcile usage {MARCH}"))
        .exits(1)
        .says("Success logs are gone");
}
