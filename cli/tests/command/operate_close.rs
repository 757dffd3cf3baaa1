//! The close: `trace --account`, `reconcile` from source to vendor, write-offs, who did what, and
//! `input.drop`.

use std::collections::BTreeMap;
use std::fs;

use meterpost_core::Sum;
use serde_json::{Value, json};

use crate::bench::{Bench, files_under};
use crate::destination::{Destination, HEADER, for_each_destination, usage};
use crate::operate::{ACCOUNTS, MARCH, text, usage_with_unknown};
use crate::operate_accrued::{DAILY, accrue, each, file, printed};
use crate::operate_story::{Operator, STREAMS};

for_each_destination!(
    an_accounts_records_add_up_to_what_was_billed,
    a_close_is_clean_only_once_its_errors_are_billed_or_written_off,
);

#[test]
fn a_month_is_closed_as_the_manual_says() {
    let bench = Bench::new();
    bench.streams(STREAMS);
    bench.config(&bench.read("meterpost.yaml").replace("UTC", "Europe/Berlin"));
    let operator = Operator {
        command: &|| bench.command(""),
        folder: &bench.path(""),
        vendor: &bench.simulator,
    };
    operator.close_march();
}

/// Checks that the entries add up to the vendor's books, and gives them.
#[track_caller]
pub fn statement(bench: &Bench, account: &str) -> Value {
    let words = format!("trace --account {account} {MARCH} --json");
    let entries = bench.run(&words).exits(0).json();
    let mut differences = BTreeMap::<String, Sum>::new();
    for entry in &entries {
        let quantity = entry["quantity"].as_str().unwrap_or("0");
        *differences.entry(text(&entry["unit"])).or_default() += quantity.parse::<Sum>().unwrap();
    }
    for booked in bench.simulator.books() {
        if booked.account == account
            && !booked.voided
            && booked.start.to_string().starts_with("2026-03")
        {
            *differences.entry(booked.unit).or_default() -= booked.quantity.parse::<Sum>().unwrap();
        }
    }
    assert!(
        differences.values().all(Sum::is_zero),
        "{differences:?} in {entries:#?}"
    );
    entries.into()
}

fn an_accounts_records_add_up_to_what_was_billed(destination: Destination) {
    let rows = [(1, "A-1", "1"), (2, "A-10", "2"), (3, "A-1", "4")];
    let april = "e9,A-1,MEGABYTE,16,2026-04-01T00:00:00Z\n";
    for settings in [&[][..], &[DAILY]] {
        let bench = destination.bench(settings);
        let run = accrue(&bench, file(&rows) + april, 0).remove(0);
        let entries = statement(&bench, "A-1");
        assert_eq!(each(&entries, "/key"), json!(["e1", "e3"]));
        let id = bench.vendor_id(if settings.is_empty() { "4" } else { "5" });
        let csv = bench
            .run(&format!("trace --account A-1 {MARCH}"))
            .exits(0)
            .stdout;
        assert_eq!(
            csv.replace('\'', "").lines().nth(2).unwrap(),
            format!("e3,2026-03-04T10:00:00Z,MEGABYTE,4,usage.csv,4,{run},{id},,,")
        );
        bench
            .run(&format!("trace --account A-7 {MARCH}"))
            .exits(1)
            .says("No record of A-7");
        fs::remove_dir_all(bench.path(".meterpost/logs/usage/Success")).unwrap();
        bench
            .run(&format!("trace --account A-1 {MARCH}"))
            .exits(1)
            .says("logs are gone");
    }
}

#[test]
fn rounding_peaks_and_refused_differences_have_entries_of_their_own() {
    for (take, quantities) in [
        ("sum", json!(["0.4", "1.3", "2", "0.3", "-2"])),
        ("max", json!([null, null, null, "2", "-1"])),
    ] {
        let bench =
            Destination::Usage.bench(&[&format!("aggregate: {{ every: 1d, take: {take} }}")]);
        let rounded = "Quantity: { from: quantity, round: 0 },";
        bench.config(
            &bench
                .read("meterpost.yaml")
                .replace("Quantity: quantity,", rounded),
        );
        accrue(&bench, file(&[(1, "A-1", "0.4"), (2, "A-1", "1.3")]), 0);
        bench.simulator.set_unknown(["A-1"]);
        accrue(&bench, file(&[(3, "A-1", "2")]).replace("T10", "T11"), 1);
        let mut entries = statement(&bench, "A-1");
        (entries.as_array_mut().unwrap()).sort_by_key(|entry| entry["line"].is_null());
        assert_eq!(each(&entries, "/quantity"), quantities, "{take}");
    }
}

#[test]
fn moved_records_are_listed_under_their_new_account() {
    let bench = Destination::Usage.bench(&[DAILY]);
    bench.simulator.set_unknown(["A-typo"]);
    let flush = accrue(&bench, file(&[(1, "A-1", "1"), (2, "A-typo", "2")]), 1).remove(1);
    bench.replay(&flush, bench.errors_csv(&flush).replace("A-typo", "A-1"), 0);
    assert_eq!(each(&statement(&bench, "A-1"), "/key"), json!(["e1", "e2"]));
    assert_eq!(
        from_source_to_vendor(&bench.reconcile("", 0)),
        ["A-1: 3 - 0 - 0 - 0 = 3"]
    );
}

/// The source, less what waits, is unsettled and is written off, and what the vendor holds.
fn from_source_to_vendor(reconciled: &Value) -> Vec<String> {
    let row = |row: &Value| {
        let [source, waiting, unsettled, written_off, vendor] =
            ["source", "waiting", "unsettled", "written_off", "vendor"]
                .map(|name| text(&row["total"][name]));
        let account = text(&row["account"]);
        format!("{account}: {source} - {waiting} - {unsettled} - {written_off} = {vendor}")
    };
    reconciled["totals"]
        .as_array()
        .unwrap()
        .iter()
        .map(row)
        .collect()
}

fn a_close_is_clean_only_once_its_errors_are_billed_or_written_off(destination: Destination) {
    for settings in [&[][..], &[DAILY]] {
        let bench = destination.bench(settings);
        bench.simulator.set_unknown(["A-9"]);
        let run = accrue(&bench, file(&[(1, "A-1", "1"), (2, "A-9", "2")]), 1)
            .pop()
            .unwrap();
        let open = bench.reconcile(ACCOUNTS, 1);
        assert_eq!(each(&open["loose_ends"]["runs"], "/run"), json!([run]));
        assert_eq!(
            from_source_to_vendor(&open),
            ["A-1: 1 - 0 - 0 - 0 = 1", "A-9: 2 - 0 - 2 - 0 = 0"]
        );
        bench
            .run(&format!("reconcile {MARCH}"))
            .exits(1)
            .says(&format!("meterpost errors {run}"));
        bench
            .run("reconcile --from 2026-03-05 --to 2026-03-31")
            .exits(0);

        bench
            .run(&format!("resolve {run} --write-off"))
            .exits(2)
            .says("--note");
        bench
            .run(&format!(
                "resolve {run} --write-off --note 'A test account'"
            ))
            .exits(0);
        assert_eq!(
            from_source_to_vendor(&bench.reconcile(ACCOUNTS, 0))[1],
            "A-9: 2 - 0 - 0 - 2 = 0"
        );
        assert_eq!(printed(&bench, "report", 0)["loose_ends"]["count"], 0);
        bench.run("trace e2").exits(0).says("A test account");
        bench.simulator.set_unknown([""; 0]);
        bench.run(&format!("replay {run}"));
        assert_eq!(bench.billed(), ["1"]);
    }
}

#[test]
fn single_errors_and_refused_files_can_be_written_off() {
    let bench = Destination::Usage.bench(&[]);
    let run = bench.run_file(usage_with_unknown(3, |row| row > 1), 1);
    let write_off =
        |run: &str, more: &str| bench.run(&format!("resolve {run} --write-off --note no {more}"));
    write_off(&run, "--key e1")
        .exits(2)
        .says("no error left with the key `e1`");
    write_off(&run, "--key e2").exits(0);
    let errors = bench.errors_csv(&run);
    assert!(
        errors.contains("e3,") && !errors.contains("e2,"),
        "{errors}"
    );
    assert_eq!(
        bench.reconcile("", 1)["loose_ends"]["runs"][0]["errors_left"],
        1
    );
    write_off(&run, "").exits(0);
    write_off(&run, "").exits(2).says("no error left");
    bench.reconcile("", 0);

    let refused = bench.run_file("other,columns\n1,2\n", 1);
    bench.reconcile("", 1);
    write_off(&refused, "").exits(0);
    bench.reconcile("", 0);
}

#[test]
fn a_close_covers_every_stream_and_what_waits_in_aggregates() {
    let bench = Bench::new();
    let waiting = "aggregate: { every: 1d, wait: 2h }";
    bench.streams(
        &(Destination::Usage.stream("usage", &[waiting])
            + &Destination::Usage.stream("other", &[])
            + &Destination::Usage.stream("third", &[])),
    );
    let now = jiff::Timestamp::now();
    for (stream, quantity) in [("usage", 1), ("other", 2), ("third", 4)] {
        bench.write(
            "usage.csv",
            format!("{HEADER}e1,A-1,MEGABYTE,{quantity},{now}\n"),
        );
        bench.run(&format!("run {stream} usage.csv")).exits(0);
    }
    let today = now.strftime("%F");
    let reconcile = format!("reconcile --from {today} --to {today}");
    bench
        .run(&reconcile)
        .exits(1)
        .says("meterpost flush usage --all");
    assert_eq!(
        from_source_to_vendor(&printed(&bench, &reconcile, 1)),
        ["A-1: 7 - 1 - 0 - 0 = 6"]
    );
    bench.run("flush usage --all").exits(0);
    let clean = printed(&bench, &reconcile, 0);
    assert_eq!(from_source_to_vendor(&clean), ["A-1: 7 - 0 - 0 - 0 = 7"]);
    assert_eq!(clean["counts"]["matched"], 3);
}

#[test]
fn a_receipt_names_its_person_its_file_and_a_configuration_that_is_kept() {
    let bench = Destination::Usage.bench(&[]);
    let run_as = |person: &str, words: &str| -> Value {
        let mut command = bench.command(&format!("{words} --json"));
        serde_json::from_slice(
            &command
                .env("METERPOST_USER", person)
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    bench.write("usage.csv", usage_with_unknown(1, |_| true));
    let first_configuration = bench.read("meterpost.yaml");
    let first = run_as("billing", "run usage usage.csv");
    bench.config(&(first_configuration.clone() + "# changed\n"));
    let replay = run_as("support", &format!("replay {}", text(&first["run"])));
    let closed = run_as(
        "finance",
        &format!("resolve {} --write-off --note no", text(&replay["run"])),
    );
    assert_eq!(
        json!([
            first["by"],
            replay["by"],
            closed["write_offs"][0]["by"],
            closed["run"]
        ]),
        json!(["billing", "support", "finance", first["run"]])
    );
    let kept = |receipt: &Value| {
        let hash = text(&receipt["configuration"]);
        bench.read(&format!(
            ".meterpost/configurations/{hash}/0-meterpost.yaml"
        ))
    };
    assert_eq!(
        [kept(&first), kept(&replay)],
        [first_configuration, bench.read("meterpost.yaml")]
    );
    bench
        .run("trace e1")
        .says("support")
        .says(&text(&first["configuration"]));

    assert_eq!(first["source_hash"], replay["source_hash"]);
    bench.write("usage.csv", usage([2]));
    assert_ne!(
        first["source_hash"],
        run_as("billing", "run usage usage.csv")["source_hash"]
    );
}

#[test]
fn a_dropped_field_is_stored_nowhere() {
    let csv = HEADER.replace('\n', ",Email,plan\n")
        + "e1,A-1,MEGABYTE,1,2026-03-04T10:00:00Z,hidden@example.com,gold\n\
           e2,A-1,MEGABYTE,two,2026-03-04T10:00:00Z,hidden@example.com,gold\n\
           e3,A-1,MEGABYTE,3,2026-03-04T10:00:00Z,x,hidden@example.com,gold\n";
    let json = json!({"id": "e4", "account": "A-1", "unit": "MEGABYTE", "quantity": "four", "time": "2026-03-04T10:00:00Z",
        "users": [{"email": "hidden@example.com", "plan": "gold"}], "tags": r#"{"team": "red", "Email": "hidden@example.com"}"#});
    for (input, is_stored) in [("input: {}", true), ("input: { drop: [email] }", false)] {
        // A stopped run keeps its work files.
        let bench = Destination::Usage.bench(&[input, "on_error: stop"]);
        let holds_it = || {
            let has_it =
                |path| String::from_utf8_lossy(&fs::read(path).unwrap()).contains("hidden@");
            files_under(&bench.path(".meterpost"))
                .into_iter()
                .any(has_it)
        };
        let run = bench.run_file(&csv, 1);
        assert_eq!(holds_it(), is_stored);
        bench.run("resume usage");
        bench.write("usage.jsonl", json.to_string());
        let nested = text(&printed(&bench, "run usage usage.jsonl", 1)["run"]);
        assert_eq!(holds_it(), is_stored);
        assert!(bench.errors_csv(&nested).contains("team"));
        for run in [&run, &nested] {
            assert!(bench.errors_csv(run).contains("gold"));
        }
    }
    let used = Destination::Usage.bench(&["input: { drop: [account] }"]);
    used.run("check").exits(2).says("the stream uses `account`");
}

#[test]
fn the_report_ranks_each_months_accounts_and_names_its_empty_days() {
    let bench = Destination::Usage.bench(&[]);
    bench.run_file(
        file(&[(1, "A-1", "10"), (2, "A-2", "7")]).replace("03-04", "02-27"),
        0,
    );
    bench.run_file(file(&[(3, "A-1", "11"), (4, "A-3", "2")]), 0);
    let months = printed(&bench, "report", 0)["streams"][0]["months"].take();
    assert_eq!(each(&months, "/charges/0/total"), json!(["13", "17"]));
    assert_eq!(months[1]["days_without_usage"], json!(["2026-02-28"]));
    let march = &months[0]["charges"][0];
    assert_eq!(each(&march["largest"], "/account"), json!(["A-1", "A-3"]));
    assert_eq!(
        each(&march["largest_changes"], "/change"),
        json!(["-7", "2", "1"])
    );
    bench.run("report").exits(0);
    assert!(
        bench
            .read("report.html")
            .contains("Days without usage: 1–3, 5–31")
    );
}
