//! Usage that Zuora would store and never invoice, and `late`.

use jiff::civil::date;
use meterpost_simulator::alternatives::{CatalogAccess, UnbilledUsage};
use meterpost_simulator::{Account, Charge, Fault, Latency, Options, Vendor};
use serde_json::{Value, json};

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, HEADER, for_each_destination};

for_each_destination!(not_before_closes_the_days_before_it);

const ZUORA: [Destination; 2] = [Destination::Usage, Destination::ActiveRating];
/// A good row, a wrong unit, an ended subscription, an invoiced day and an unlisted account.
const ROWS: &str = "\
e1,A-1,MEGABYTE,1,2026-03-20T10:00:00Z
e2,A-1,GIGABYTE,2,2026-03-20T10:00:00Z
e3,A-2,MEGABYTE,3,2026-03-20T10:00:00Z
e4,A-1,MEGABYTE,4,2026-02-20T10:00:00Z
e5,A-3,MEGABYTE,5,2026-03-20T10:00:00Z
";

fn accounts() -> [Account; 2] {
    let running = Charge::new("C-1", "MEGABYTE", date(2026, 1, 1));
    let ended = Charge {
        until: Some(date(2026, 3, 10)),
        ..Charge::new("C-2", "MEGABYTE", date(2026, 1, 1))
    };
    [Account::new("A-1", [running]), Account::new("A-2", [ended])]
}

/// February is invoiced.
fn tenant(options: Options, destination: Destination, settings: &[&str]) -> Bench {
    let bench = Bench::with(options);
    bench.streams(&destination.stream("usage", settings));
    bench.simulator.set_accounts(accounts());
    bench.simulator.bill_run(date(2026, 3, 1));
    bench.write("a.csv", [HEADER, ROWS].concat());
    bench
}

fn run(bench: &Bench, words: &str, exit: i32) -> Value {
    let mut receipts = bench.run(&format!("{words} --json")).exits(exit).receipts();
    receipts.pop().unwrap()
}

#[track_caller]
fn assert_invoiced(bench: &Bench, quantities: &[&str]) {
    assert_eq!(bench.billed(), quantities);
    assert!(bench.simulator.books().iter().all(|record| record.billable));
}

#[test]
fn each_cause_rejects_its_row_and_the_others_are_billed() {
    for (destination, key) in ZUORA.into_iter().zip(["key: source", "key: [id]"]) {
        let bench = tenant(Options::default(), destination, &[key]);
        let receipt = run(&bench, "run usage a.csv", 1);
        assert_eq!(outcomes(&receipt), "2 delivered, 3 rejected");
        assert_eq!(receipt["unchecked"], 1);
        assert_invoiced(&bench, &["1", "5"]);
        let id = receipt["run"].as_str().unwrap();
        bench
            .run(&format!("errors {id}"))
            .says("account A-1 bills no usage in `GIGABYTE`, only in `MEGABYTE`")
            .says("only C-2 from 2026-01-01 until before 2026-03-10")
            .says("of account A-1 before 2026-03-01");

        // The subscription is renewed, and February's invoice reversed.
        let [first, mut second] = accounts();
        second.subscriptions[0].charges[0].until = None;
        bench.simulator.set_accounts([first, second]);
        let replay = run(&bench, &format!("replay {id}"), 1);
        assert_eq!(outcomes(&replay), "2 delivered, 1 rejected");
        assert_invoiced(&bench, &["1", "3", "4", "5"]);
    }
}

#[test]
fn an_error_that_an_export_has_mended_is_not_replayed_beside_it() {
    for destination in ZUORA {
        let bench = tenant(Options::default(), destination, &["key: content"]);
        let export = |account: &str| {
            format!(
                "{HEADER}e1,A-1,MEGABYTE,1,2026-03-20T10:00:00Z\n\
                 e3,{account},MEGABYTE,3,2026-03-20T10:00:00Z\n"
            )
        };
        let first = bench.run_file(export("A-2"), 1);
        assert!(bench.errors_csv(&first).contains("only C-2"));
        bench.run_file(export("A-1"), 0);

        // The catalog would now take the row as it first came.
        let [running, mut renewed] = accounts();
        renewed.subscriptions[0].charges[0].until = None;
        bench.simulator.set_accounts([running, renewed]);
        let replay = run(&bench, &format!("replay {first}"), 1);
        assert_eq!(outcomes(&replay), "1 rejected");
        let errors = bench.errors_csv(replay["run"].as_str().unwrap());
        assert!(errors.contains("mended"), "{errors}");
        assert_invoiced(&bench, &["1", "3"]);
    }
}

#[test]
fn a_moved_row_is_billed_once_and_logged_with_both_dates() {
    for destination in ZUORA {
        let bench = tenant(Options::default(), destination, &["late: move"]);
        let receipt = run(&bench, "run usage a.csv", 1);
        assert_eq!(outcomes(&receipt), "3 delivered, 2 rejected");
        assert_eq!(receipt["moved"], 1);
        let logged = &bench.logged("usage/Success")[1];
        assert_eq!(logged["moved_from"], "2026-02-20T10:00:00Z");
        assert!(
            logged["moved_to"]
                .as_str()
                .unwrap()
                .starts_with("2026-03-01")
        );
        let counts = &bench.reconcile("", 1)["counts"];
        assert_eq!(
            [&counts["matched"], &counts["changed"], &counts["missing"]],
            [3, 0, 0]
        );

        bench.simulator.bill_run(date(2026, 4, 1));
        bench.write(
            "b.csv",
            [HEADER, ROWS, "e6,A-1,MEGABYTE,6,2026-02-20T10:00:00Z\n"].concat(),
        );
        assert_eq!(
            bench.deliver("b.csv", 1),
            "1 delivered, 3 duplicate, 2 rejected"
        );
        assert_invoiced(&bench, &["1", "4", "5", "6"]);
    }
}

#[test]
fn a_lost_ledger_finds_a_row_on_the_day_that_it_was_moved_to() {
    let bench = tenant(Options::default(), Destination::Usage, &["late: move"]);
    bench.write(
        "late.csv",
        [HEADER, "e4,A-1,MEGABYTE,4,2026-02-20T10:00:00Z\n"].concat(),
    );
    assert_eq!(bench.deliver("late.csv", 0), "1 delivered");
    std::fs::remove_dir_all(bench.path(".meterpost")).unwrap();
    bench.run("run usage late.csv").says("meterpost adopt");
    assert_invoiced(&bench, &["4"]);
}

#[test]
fn a_tenant_that_bills_late_usage_gets_it_as_it_is() {
    let mut options = Options::default();
    options.alternatives.tenant.unbilled_usage = UnbilledUsage::On;
    let bench = tenant(options, Destination::Usage, &["late: send"]);
    assert_eq!(bench.deliver("a.csv", 1), "3 delivered, 2 rejected");
    assert_invoiced(&bench, &["1", "4", "5"]);
    assert_eq!(
        bench.simulator.books()[1].start.to_string(),
        "2026-02-20T10:00:00Z"
    );
}

#[test]
fn a_copy_of_a_row_that_is_kept_back_is_no_duplicate() {
    let bench = tenant(Options::default(), Destination::Usage, &[]);
    bench.write("twice.csv", [HEADER, ROWS, ROWS].concat());
    assert_eq!(
        bench.deliver("twice.csv", 1),
        "2 delivered, 2 duplicate, 6 rejected"
    );
}

#[test]
fn units_and_dates_are_checked_before_a_row_accrues_and_lateness_at_its_flush() {
    let daily = "aggregate: { every: 1d }";
    for (late, flushed, quantities) in [
        ("late: reject", "2 delivered, 1 rejected", &["1", "5"][..]),
        ("late: move", "3 delivered", &["1", "4", "5"]),
    ] {
        let bench = tenant(Options::default(), Destination::Usage, &[daily, late]);
        let receipts = bench.run("run usage a.csv --json").exits(1).receipts();
        let counts = &receipts[0]["records"];
        assert_eq!([&counts["accrued"], &counts["rejected"]], [3, 2]);
        assert_eq!(outcomes(&receipts[1]), flushed);
        assert_invoiced(&bench, quantities);
    }
}

#[test]
fn without_the_catalog_every_row_goes_and_the_receipt_says_so() {
    let mut options = Options::default();
    options.alternatives.tenant.catalog = CatalogAccess::Denied;
    let denied = tenant(options, Destination::Usage, &[]);
    denied
        .run("check --connect")
        .exits(0)
        .says("The catalog `zuora` cannot be read");
    denied
        .run("run usage a.csv")
        .exits(0)
        .says("5 records went unchecked");

    let off = tenant(Options::default(), Destination::Usage, &[]);
    off.run("check --connect")
        .exits(0)
        .says("The catalog `zuora` works");
    let config = off.read("meterpost.yaml");
    off.config(&config.replace("type: zuora,", "type: zuora, catalog: false,"));
    let receipt = run(&off, "run usage a.csv", 0);
    assert_eq!(
        (&receipt["records"]["delivered"], &receipt["unchecked"]),
        (&json!(5), &Value::Null)
    );
}

#[test]
fn a_read_that_fails_is_tried_again_and_lets_nothing_through() {
    let bench = tenant(Options::default(), Destination::ActiveRating, &[]);
    let faults = [
        Fault::Pass,
        Fault::Unreadable,
        Fault::Pass,
        Fault::Pass,
        Fault::Unreadable,
    ];
    bench.simulator.script_reads(Vendor::Zuora, faults);
    assert_eq!(bench.deliver("a.csv", 1), "2 delivered, 3 rejected");
    assert_eq!(bench.simulator.stats().zuora.faults, 2);
}

#[test]
fn many_accounts_are_read_in_all_slots_and_none_escapes_when_a_read_fails() {
    let bench = Bench::with(Options {
        latency: Latency::all(100),
        ..Options::default()
    });
    bench.streams(&Destination::ActiveRating.stream("usage", &[]));
    let config = bench.read("meterpost.yaml");
    bench.config(&config.replace("type: zuora", "type: zuora, concurrency: 3"));
    let charge = || [Charge::new("C-1", "MEGABYTE", date(2026, 1, 1))];
    let accounts = (0..900).map(|number| Account::new(&format!("A-{number}"), charge()));
    bench.simulator.set_accounts(accounts);
    let faults = (0..8).map(|_| Fault::Pass).chain([Fault::Unreadable]);
    bench.simulator.script_reads(Vendor::Zuora, faults);
    let row = |id: u32| format!("e{id},A-{id},GIGABYTE,1,2026-03-20T10:00:00Z\n");
    bench.write(
        "a.csv",
        HEADER.to_owned() + &String::from_iter((0..900).map(row)),
    );
    assert_eq!(bench.deliver("a.csv", 1), "900 rejected");
    let stats = bench.simulator.stats().zuora;
    assert_eq!((stats.peak_in_flight, stats.faults), (3, 1));
}

#[test]
fn small_runs_share_their_reads_and_each_gets_its_own_findings() {
    for (fault, most_queries) in [(None, 10), (Some(Fault::Unreadable), 16)] {
        let bench = Destination::ActiveRating.bench(&["key: [id]"]);
        let charge = || [Charge::new("C-1", "MEGABYTE", date(2026, 1, 1))];
        let accounts = (0..100).map(|number| Account::new(&format!("A-{number}"), charge()));
        bench.simulator.set_accounts(accounts);
        bench.simulator.script_reads(Vendor::Zuora, fault);
        let mut words = "run usage --json".to_owned();
        for id in 0..100 {
            let unit = if id % 10 == 3 { "GIGABYTE" } else { "MEGABYTE" };
            let row = format!("{HEADER}e{id},A-{id},{unit},1,2026-03-20T10:00:00Z\n");
            bench.write(&format!("{id}.csv"), row);
            words += &format!(" {id}.csv");
        }
        for (id, receipt) in (0..).zip(bench.run(&words).exits(1).receipts()) {
            let outcome = if id % 10 == 3 {
                "rejected"
            } else {
                "delivered"
            };
            assert_eq!(outcomes(&receipt), format!("1 {outcome}"));
            assert_eq!(receipt["unchecked"].as_u64().unwrap_or(0), 0);
        }
        assert_invoiced(&bench, &["1"; 90]);
        let queries = bench.simulator.stats().zuora.calls["POST /v1/action/query"];
        assert!(queries <= most_queries, "{queries}");
    }
}

#[test]
fn reads_grow_with_accounts_and_not_with_rows() {
    let bench = Destination::ActiveRating.bench(&[]);
    let charge = || [Charge::new("C-1", "MEGABYTE", date(2026, 1, 1))];
    let accounts = (0..30).map(|number| Account::new(&format!("A-{number}"), charge()));
    bench.simulator.set_accounts(accounts);
    // Each window meets new accounts. Only the last row can be sent.
    let row = |id: u32| {
        let unit = if id == 29_999 { "MEGABYTE" } else { "GIGABYTE" };
        format!("e{id},A-{},{unit},1,2026-03-20T10:00:00Z\n", id / 1000)
    };
    bench.write(
        "a.csv",
        HEADER.to_owned() + &String::from_iter((0..30_000).map(row)),
    );
    assert_eq!(bench.deliver("a.csv", 1), "1 delivered, 29999 rejected");
    assert_eq!(
        bench.simulator.stats().zuora.calls["POST /v1/action/query"],
        5
    );
}

fn not_before_closes_the_days_before_it(destination: Destination) {
    for (late, expected, start) in [
        ("late: reject", "1 rejected", None),
        ("late: send", "1 delivered", Some("2026-02-20T10:00:00Z")),
        ("late: move", "1 delivered", Some("2026-03-01T00:00:00Z")),
    ] {
        let bench = destination.bench(&["not_before: 2026-03-01", late]);
        bench.write(
            "a.csv",
            [HEADER, "e4,A-1,MEGABYTE,4,2026-02-20T10:00:00Z\n"].concat(),
        );
        let exit = i32::from(start.is_none());
        let shown = start.map_or("not_before", |start| &start[..19]);
        bench.run("preview usage a.csv").says(shown);
        assert_eq!(bench.deliver("a.csv", exit), expected);
        bench.streams(&destination.stream("usage", &["not_before: 2026-04-01", late]));
        bench.run("run usage a.csv").exits(exit);
        let books = bench.simulator.books();
        let starts = books.iter().map(|record| record.start.to_string());
        assert_eq!(Vec::from_iter(starts), Vec::from_iter(start));
        assert!(
            books
                .iter()
                .all(|record| record.end.is_none_or(|end| end >= record.start))
        );
    }
}

#[test]
fn usage_under_a_former_key_is_never_moved_and_billed_again() {
    let bench = Destination::Gotransverse.bench(&[]);
    bench.write(
        "a.csv",
        [HEADER, "e4,A-1,MEGABYTE,4,2026-02-20T10:00:00Z\n"].concat(),
    );
    bench.deliver("a.csv", 0);
    let settings = ["key: content", "not_before: 2026-03-01", "late: move"];
    bench.streams(&Destination::Gotransverse.stream("usage", &settings));
    bench
        .run("run usage a.csv")
        .says("refused")
        .says("`late: reject`");
    assert_eq!(bench.billed(), ["4"]);
}
