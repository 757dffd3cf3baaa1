//! A stream that goes to another address, or reads its times in another zone.

use crate::bench::Bench;
use crate::destination::{Destination, HEADER, once_each, usage};

/// The simulator is at `127.0.0.1` and at `localhost`. `settings` are the connection's.
fn connect(bench: &Bench, destination: Destination, host: &str, settings: &str, stream: &[&str]) {
    let vendor = if destination == Destination::Gotransverse {
        "gotransverse"
    } else {
        "zuora"
    };
    let url = bench.url.replace("127.0.0.1", host);
    bench.config(&format!(
        "connections:\n  {vendor}: {{ type: {vendor}, url: '{url}', timezone: UTC, {settings} }}\nstreams:\n{}",
        destination.stream("usage", stream)
    ));
}

/// Runs a file that is refused, and gives the tenant's name from the advice.
#[track_caller]
pub fn advised_name(bench: &Bench, file: &str) -> String {
    let ran = bench
        .run(&format!("run usage {file}"))
        .exits(1)
        .says("`other_than: ");
    let advice = ran.stdout.split("`same_as: ").nth(1).unwrap();
    advice.split('`').next().unwrap().into()
}

#[test]
fn the_same_tenant_at_another_address_keeps_its_keys() {
    let sums = ["aggregate: { every: 1d }"];
    for destination in [Destination::Gotransverse, Destination::Usage] {
        let bench = Bench::new();
        bench.write("a.csv", usage(1..=40));
        bench.write("b.csv", usage(1..=41));
        connect(&bench, destination, "127.0.0.1", "", &sums);
        bench.run("run usage a.csv").exits(0);
        connect(&bench, destination, "localhost", "", &sums);
        let name = advised_name(&bench, "b.csv");
        connect(
            &bench,
            destination,
            "localhost",
            &format!("same_as: '{name}'"),
            &sums,
        );
        bench.run("run usage b.csv").exits(0);
        let total: u32 = bench
            .billed()
            .iter()
            .map(|quantity| quantity.parse::<u32>().unwrap())
            .sum();
        assert_eq!(total, 861);
    }
}

#[test]
fn another_tenant_needs_one_line_or_another_environment() {
    let destination = Destination::Gotransverse;
    for environments in [
        ["", ""],
        ["environment: sandbox", "environment: production"],
    ] {
        let bench = Bench::new();
        bench.write("a.csv", usage(1..=5));
        connect(&bench, destination, "127.0.0.1", environments[0], &[]);
        bench.deliver("a.csv", 0);
        bench.simulator.reset();
        connect(&bench, destination, "localhost", environments[1], &[]);
        if environments[1].is_empty() {
            let name = advised_name(&bench, "a.csv");
            connect(
                &bench,
                destination,
                "localhost",
                &format!("other_than: '{name}'"),
                &[],
            );
        }
        assert_eq!(bench.deliver("a.csv", 0), "5 delivered");
        assert_eq!(bench.billed(), once_each(1..=5));
    }
}

#[test]
fn same_as_is_not_carried_from_a_sandbox_to_production() {
    let destination = Destination::Gotransverse;
    let bench = Bench::new();
    bench.write("a.csv", usage(1..=5));
    connect(
        &bench,
        destination,
        "127.0.0.1",
        "environment: sandbox",
        &[],
    );
    bench.deliver("a.csv", 0);
    connect(
        &bench,
        destination,
        "localhost",
        "environment: sandbox",
        &[],
    );
    let settings = format!(
        "environment: production, same_as: '{}'",
        advised_name(&bench, "a.csv")
    );
    connect(&bench, destination, "localhost", &settings, &[]);
    bench
        .run("run usage a.csv")
        .exits(1)
        .says("another `environment`");
}

#[test]
fn the_advice_for_a_changed_key_allows_for_a_changed_zone() {
    // The last row was written at 10:39 in Berlin, which is 09:39 in UTC.
    for (zone, limit) in [
        ("Europe/Berlin", "09:39"),
        ("Asia/Tokyo", "09:39"),
        ("America/New_York", "15:39"),
    ] {
        let bench = Destination::Usage.bench(&["input: { timezone: Europe/Berlin }"]);
        let rows = (1..=40).map(|number| {
            format!(
                "e{number},A-1,MEGABYTE,{number},2026-03-04 10:{:02}:00\n",
                number - 1
            )
        });
        bench.write("a.csv", HEADER.to_owned() + &rows.collect::<String>());
        bench.deliver("a.csv", 0);
        let change = |zone: &str, not_before: &str| {
            let input = format!("input: {{ timezone: {zone} }}");
            bench.streams(
                &Destination::Usage.stream("usage", &["key: [id, account]", &input, not_before]),
            );
        };
        change(zone, "");
        bench
            .run("run usage a.csv")
            .exits(1)
            .says(&format!("up to 2026-03-04T{limit}:00Z"));
        let advised = format!("not_before: 2026-03-04T{limit}:01Z");
        change(zone, &advised);
        assert_eq!(bench.deliver("a.csv", 1), "40 rejected");
        // Nor does it help to change the zone afterwards.
        change("America/Los_Angeles", &advised);
        bench
            .run("run usage a.csv")
            .exits(1)
            .says("up to 2026-03-04T18:39:00Z");
        assert_eq!(bench.billed(), once_each(1..=40));
    }
}
