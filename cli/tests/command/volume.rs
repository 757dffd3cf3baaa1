//! The vendors' request rules, at sizes where they bite.

use std::collections::BTreeMap;

use meterpost_simulator::{Faults, Latency, Options};

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, HEADER, once_each, usage};
use crate::queries::{assert_accounts_are_saps, chain, customers_usage};

#[test]
fn gotransverse_gets_ten_requests_at_once_and_each_srid_in_order() {
    let bench = Bench::with(Options {
        latency: Latency::all(30),
        ..Options::default()
    });
    bench.streams(&Destination::Gotransverse.stream("usage", &[]));
    let mut files = [HEADER; 4].map(String::from);
    let mut random = fastrand::Rng::with_seed(1);
    for number in 1..=20_000 {
        // Cubed, so that the first SRID has a seventh of the events and the last about twenty.
        let srid = (random.f64().powi(3) * 300.0) as u32;
        files[number % 4] +=
            &format!("e{number},sim-{srid},MEGABYTE,{number},2026-03-04T10:00:00Z\n");
    }
    for (number, file) in files.iter().enumerate() {
        bench.write(&format!("{number}.csv"), file);
    }
    let receipts = bench
        .run("run usage 0.csv 1.csv 2.csv 3.csv --json")
        .exits(0)
        .receipts();
    assert_eq!(
        receipts.iter().map(outcomes).collect::<Vec<_>>(),
        ["5000 delivered"; 4]
    );
    assert_eq!(bench.billed(), once_each(1..=20_000));
    assert_eq!(bench.simulator.violations(), []);
    assert_eq!(
        bench.simulator.stats().gotransverse.peak_writes_in_flight,
        10
    );

    let mut arrivals = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for record in bench.simulator.books() {
        let number: u32 = record.quantity.parse().unwrap();
        arrivals
            .entry(record.account)
            .or_default()
            .entry(number % 4)
            .or_default()
            .push(number);
    }
    assert_eq!(arrivals.len(), 300);
    assert!(
        arrivals
            .values()
            .flat_map(BTreeMap::values)
            .all(|numbers| numbers.is_sorted())
    );
}

/// Each file has one record, and a last file repeats the first one's.
fn run_small_files(destination: Destination, count: u32) -> Bench {
    let bench = destination.bench(&[]);
    let names = Vec::from_iter((1..=count + 1).map(|number| format!("{number}.csv")));
    for (number, name) in (1..=count).zip(&names) {
        let row = format!("e{number},A-00000001,MEGABYTE,{number},2026-03-04T10:00:00Z\n");
        bench.write(name, [HEADER, &row].concat());
    }
    bench.write(&names[count as usize], bench.read("1.csv") + "\n");
    let words = format!("run usage --json {}", names.join(" "));
    let receipts = bench.run(&words).exits(0).receipts();
    assert!(receipts.iter().map(|receipt| &receipt["source"]).eq(&names));
    assert!(receipts.is_sorted_by_key(|receipt| receipt["run"].to_string()));
    assert_eq!(outcomes(&receipts[count as usize]), "1 duplicate");
    assert_eq!(bench.billed(), once_each(1..=count));
    assert_eq!(bench.simulator.violations(), []);
    bench
}

#[test]
fn waiting_runs_of_one_record_share_full_requests() {
    for destination in [
        Destination::Usage,
        Destination::ActiveRating,
        Destination::Gotransverse,
    ] {
        assert_eq!(run_small_files(destination, 300).writes(), 6);
    }
}

#[test]
fn more_files_than_are_open_at_once_keep_their_order() {
    run_small_files(Destination::Usage, 1010);
}

#[test]
fn many_copies_of_a_file_are_billed_once() {
    for key in ["key: [id]", "key: content", "key: source"] {
        let bench = Destination::Usage.bench(&[key]);
        let names = Vec::from_iter((0..150).map(|number| format!("{number}.csv")));
        names
            .iter()
            .for_each(|name| bench.write(name, usage(1..=3)));
        let words = format!("run usage --json {}", names.join(" "));
        let receipts = bench.run(&words).exits(0).receipts();
        let is_repeat = |receipt| outcomes(receipt) == "3 duplicate";
        assert!(
            receipts.len() == 150 && receipts[1..].iter().all(is_repeat),
            "{key}"
        );
        assert_eq!(bench.billed(), once_each(1..=3));
    }
}

#[test]
fn equal_sap_queries_are_made_once() {
    let bench = Bench::new();
    bench.streams(&chain(Destination::Usage, "on_error: ignore"));
    bench.write("usage.csv", customers_usage(1..=10_000, 100));
    let receipts = bench.run("run enrich usage.csv --json").exits(0).receipts();
    assert_eq!(
        receipts.iter().map(outcomes).collect::<Vec<_>>(),
        ["10000 delivered"; 2]
    );
    assert_eq!(bench.simulator.stats().sap.reads, 100);
    assert_eq!(bench.billed(), once_each(1..=10_000));
    assert_accounts_are_saps(&bench, 100);
}

#[test]
fn active_rating_bills_once_and_responds_for_each_record_when_replies_are_lost() {
    let bench = Bench::new();
    let tracked = Destination::Gotransverse.stream("tracked", &[
        "map: { service_resource_identifier: status, usage_uom: { value: EVENT }, usage_amount: record.quantity, start_time: record.time, description: vendor_id }",
        "retry: { times: 12, first_wait: 5ms }",
    ]);
    let settings = [
        "responses: { stream: tracked }",
        "retry: { times: 12, first_wait: 5ms }",
    ];
    bench.streams(&(Destination::ActiveRating.stream("usage", &settings) + &tracked));
    bench.write("usage.csv", usage(1..=600));
    bench.simulator.set_faults(Faults {
        lost_reply: 0.5,
        on_reads: false,
        on_tokens: false,
        ..Faults::default()
    });
    bench.run("run usage usage.csv").exits(0);
    assert!(bench.simulator.stats().zuora.faults > 0);

    let books = bench.simulator.books();
    let (responses, billed): (Vec<_>, Vec<_>) = books
        .iter()
        .partition(|record| record.account == "delivered");
    let billed_ids: BTreeMap<_, _> = billed
        .iter()
        .map(|record| (&record.quantity, &record.id))
        .collect();
    let told_ids: BTreeMap<_, _> = responses
        .iter()
        .map(|record| (&record.quantity, &record.fields["description"]))
        .collect();
    assert_eq!(
        (billed.len(), responses.len(), billed_ids.len()),
        (600, 600, 600)
    );
    assert_eq!(told_ids, billed_ids);
}
