//! Bills that are wrong although the vendor holds all that was sent, and totals that are not equal.

use jiff::civil::date;
use meterpost_simulator::{Account, Charge};
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::destination::{Destination, HEADER, usage};
use crate::operate::{MARCH, text, usage_with_unknown};
use crate::operate_accrued::{DAILY, accrue, each, file, printed};

fn on_days(days: impl IntoIterator<Item = u32>, quantity: u32) -> String {
    let row = |day| format!("d{day},A-1,MEGABYTE,{quantity},2026-03-{day:02}T10:00:00Z\n");
    HEADER.to_owned() + &String::from_iter(days.into_iter().map(row))
}

#[track_caller]
fn assert_not_clean(bench: &Bench, why: &str) {
    let ran = bench.run(&format!("reconcile {MARCH}")).exits(1);
    ran.says("not clean").says(why);
}

fn change(bench: &Bench, from: &str, to: &str) {
    let config = bench.read("meterpost.yaml");
    assert!(config.contains(from));
    bench.config(&config.replace(from, to));
}

/// These terms of the only row of totals.
fn terms(reconciled: &Value, names: &[&str]) -> Value {
    assert_eq!(
        reconciled["totals"].as_array().unwrap().len(),
        1,
        "{reconciled}"
    );
    let total = &reconciled["totals"][0]["total"];
    names.iter().map(|name| total[name].clone()).collect()
}

#[test]
fn a_days_file_never_came() {
    for settings in [&["max_silence: 26h"][..], &["max_silence: 26h", DAILY]] {
        let bench = Destination::Usage.bench(settings);
        accrue(&bench, on_days((1..=31).filter(|day| *day != 12), 1), 0);
        assert_not_clean(&bench, "No usage on 2026-03-12");
        bench.reconcile("--allow-gaps", 0);
        change(&bench, "26h", "48h");
        let ran = bench.run(&format!("reconcile {MARCH}")).exits(0);
        ran.says("Days without usage in `usage`: 2026-03-12.");
        change(&bench, "48h", "26h");
        accrue(&bench, on_days([12], 1), 0);
        assert_eq!(bench.reconcile("", 0)["gaps"], json!([]));
    }
}

#[test]
fn the_wrong_year_was_reconciled() {
    for settings in [&[][..], &[DAILY]] {
        let bench = Destination::Usage.bench(settings);
        let ran = bench.run(&format!("reconcile {MARCH}")).exits(0);
        ran.says("2026-03-31: nothing was compared");

        accrue(&bench, on_days(3..=12, 1), 0);
        for year in ["2025", "2036"] {
            let words = format!("reconcile {}", MARCH.replace("2026", year));
            let ran = (bench.run(&words).exits(0))
                .says("-03-31: nothing was compared")
                .says("The latest usage in `usage` is of 2026-03-12.");
            assert!(!ran.stdout.contains("clean"), "{}", ran.stdout);
            let json = bench.run(&format!("{words} --json")).json();
            assert_eq!(json[0]["nothing_compared"], true);
            assert_eq!(json[0]["latest_usage"], json!({ "usage": "2026-03-12" }));
        }
        let ran = bench.run(&format!("reconcile {MARCH}")).exits(0);
        assert!(!ran.says(": clean").stdout.contains("Check the dates"));

        // A record that only one side has is compared too.
        for record in bench.simulator.books() {
            bench.simulator.delete(&record.id).unwrap();
        }
        assert_eq!(bench.reconcile("", 1)["nothing_compared"], false);
    }
}

#[test]
fn a_filter_took_every_row_of_a_file() {
    let bench = Destination::Usage.bench(&["max_silence: 26h", "where: { unit: MEGABYTE }"]);
    bench.run_file(on_days(1..=24, 1), 0);
    bench.run_file(on_days(25..=31, 1).replace("MEGABYTE", "MB"), 0);
    assert_not_clean(&bench, "No usage on 2026-03-25 to 2026-03-31");
}

#[test]
fn a_wrong_divisor_was_mended_and_the_file_run_again() {
    let bench = Destination::Usage.bench(&[]);
    bench.run_file(usage([3]), 0);
    change(
        &bench,
        "Quantity: quantity",
        "Quantity: { from: quantity, divide: 1000 }",
    );
    bench.run_file(usage([3]), 1);
    assert_not_clean(&bench, "1 rejected or failed record");
}

#[test]
fn a_held_file_was_forgotten_or_cancelled() {
    let bench = Destination::Usage.bench(&["max_growth: 5x"]);
    bench.run_file(on_days(1..=7, 1), 0);
    let held = bench.run_file(on_days([8], 50), 1);
    assert_not_clean(&bench, "Held");
    bench.run(&format!("cancel {held}")).exits(0);
    assert_not_clean(&bench, "Refused");
}

#[test]
fn a_release_shows_in_the_receipt_and_the_trace() {
    let bench = Destination::Usage.bench(&["max_growth: 5x"]);
    let held = bench.run_file(on_days(1..=7, 1) + &on_days([8], 50)[HEADER.len()..], 1);
    let mut resume = bench.command(&format!("resume {held} --note launch"));
    assert!(
        resume
            .env("METERPOST_USER", "sales")
            .output()
            .unwrap()
            .status
            .success()
    );
    let hash = text(&printed(&bench, &format!("status {held}"), 0)["source_hash"]);
    for words in [format!("status {held}"), "trace d8".into()] {
        bench
            .run(&words)
            .exits(0)
            .says("let go by sales")
            .says("launch")
            .says(&hash);
    }
}

#[test]
fn a_stream_left_the_configuration_with_usage_unbilled() {
    let now = jiff::Timestamp::now();
    let today = format!("reconcile --from {0} --to {0}", now.strftime("%F"));
    for (settings, account, exit, why) in [
        (
            &["aggregate: { every: 1d, wait: 2h }"][..],
            "A-1",
            0,
            "1 unsent aggregate",
        ),
        (&[], "UNKNOWN-1", 1, "1 rejected or failed record"),
    ] {
        let bench = Bench::new();
        let other = Destination::Usage.stream("other", &[]);
        bench.streams(&(Destination::Usage.stream("usage", settings) + &other));
        bench.run_file(format!("{HEADER}e1,{account},MEGABYTE,1,{now}\n"), exit);
        bench.streams(&other);
        bench.run(&today).exits(1).says(why);
    }
}

#[test]
fn errors_were_left_at_the_tenants_former_address() {
    let bench = Destination::Gotransverse.bench(&[]);
    bench.run_file(usage_with_unknown(2, |row| row == 2), 1);
    let tenant = text(&bench.reconcile("", 1)["tenant"]);
    let moved = bench.url.replace("127.0.0.1", "localhost");
    change(&bench, &bench.url, &moved);
    change(
        &bench,
        "type: gotransverse,",
        &format!("type: gotransverse, same_as: '{tenant}',"),
    );
    assert_not_clean(&bench, "1 rejected or failed record");
    let statement = printed(&bench, &format!("trace --account A-1 {MARCH}"), 0);
    assert_eq!(statement["key"], "e1");
}

#[test]
fn the_month_went_to_another_tenant() {
    let bench = Destination::Usage.bench(&["max_silence: 26h"]);
    bench.run_file(on_days(1..=31, 1), 0);
    let production = Bench::new();
    change(&bench, &bench.url, &production.url);
    assert_not_clean(&bench, "Sent to another tenant");
}

#[test]
fn a_correction_met_an_invoice_and_nobody_has_credited_it() {
    for settings in [&[][..], &[DAILY]] {
        let bench = Destination::Usage.bench(settings);
        accrue(&bench, on_days([4], 100), 0);
        bench.simulator.mark_billed(None).unwrap();
        bench.write("right.csv", on_days([4], 80));
        bench
            .run(&format!("restate usage right.csv {MARCH} --note v2 --yes"))
            .exits(1);
        assert_not_clean(&bench, "1 difference not made at the vendor");
        bench
            .run("reconcile --from 2026-03-05 --to 2026-03-31")
            .exits(0);
        let left = printed(&bench, "report", 0)["loose_ends"]["runs"][0].take();
        assert_eq!(left["uncredited"], 1);
        bench
            .run(&format!(
                "resolve {} --write-off --note CM-17",
                text(&left["run"])
            ))
            .exits(0);
        assert_eq!(
            terms(&bench.reconcile("", 0), &["vendor", "memo"]),
            json!(["100", "-20"])
        );
    }
}

#[test]
fn an_error_that_was_never_sent_counts_in_the_source() {
    let bench = Destination::Usage.bench(&[]);
    let running = Charge::new("C-1", "MEGABYTE", date(2026, 3, 3));
    bench
        .simulator
        .set_accounts([Account::new("A-1", [running])]);
    let run = bench.run_file(
        on_days(2..=3, 7) + "x,A-1,MEGABYTE,lots,2026-03-04T10:00:00Z\n",
        1,
    );
    let names = [
        "source",
        "unsettled",
        "unsettled_records",
        "written_off",
        "written_off_records",
        "vendor",
    ];
    assert_eq!(
        terms(&bench.reconcile("", 1), &names),
        json!(["14", "7", 2, "0", 0, "7"])
    );
    bench
        .run(&format!("resolve {run} --write-off --note trial"))
        .exits(0);
    let closed = bench.reconcile("", 0);
    assert_eq!(terms(&closed, &names), json!(["14", "0", 0, "7", 2, "7"]));
    assert_eq!(
        each(&closed["decisions"]["listed"], "/note"),
        json!(["trial"])
    );
}

#[test]
fn a_difference_that_was_moved_leaves_one_month_and_enters_the_next() {
    let bench = Destination::Usage.bench(&[DAILY, "late: move"]);
    let running = Charge::new("C-1", "MEGABYTE", date(2026, 1, 1));
    bench
        .simulator
        .set_accounts([Account::new("A-1", [running])]);
    accrue(&bench, file(&[(1, "A-1", "8")]), 0);
    bench.simulator.bill_run(date(2026, 4, 1));
    accrue(&bench, file(&[(2, "A-1", "2")]), 0);
    let names = ["source", "other_days", "adjusted", "vendor"];
    assert_eq!(
        terms(&bench.reconcile("", 0), &names),
        json!(["10", "2", "0", "8"])
    );
    let april = printed(&bench, "reconcile --from 2026-04-01 --to 2026-04-30", 0);
    assert_eq!(terms(&april, &names), json!(["0", "-2", "0", "2"]));
}
