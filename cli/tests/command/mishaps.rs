//! Restored backups, deleted folders, and books that lag.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use meterpost_simulator::{Alternatives, Fault, Options, Stored};

use crate::bench::{Bench, files_under, outcomes};
use crate::destination::{Destination, for_each_destination, once_each, usage};
use crate::operate::text;
use crate::operate_resolve::in_doubt;

for_each_destination!(
    deleted_keys_are_rebuilt,
    a_run_whose_files_are_deleted_is_given_up
);

const ADOPT: &str = "adopt usage --from 2026-03-01 --account A-0,A-1,A-2";

/// Replaces those of the files under `to` that start with `start`.
fn copy(bench: &Bench, from: &str, to: &str, start: &str) {
    let [from, to] = [from, to].map(|name| bench.path(name));
    let files = |folder: &std::path::Path| {
        let names = files_under(folder)
            .into_iter()
            .map(|file| file.strip_prefix(folder).unwrap().to_owned());
        Vec::from_iter(names.filter(|name| name.to_string_lossy().starts_with(start)))
    };
    for name in files(&to) {
        fs::remove_file(to.join(name)).unwrap();
    }
    for name in files(&from) {
        fs::create_dir_all(to.join(&name).parent().unwrap()).unwrap();
        fs::copy(from.join(&name), to.join(&name)).unwrap();
    }
}

/// `a.csv` and `b.csv` are billed, and the files that start with `start` are from in between.
fn restored(settings: &[&str], start: &str) -> Bench {
    let bench = Destination::Usage.bench(settings);
    bill_both_and_restore(&bench, usage(1..=20), usage(21..=40), start);
    bench
}

fn bill_both_and_restore(bench: &Bench, a: String, b: String, start: &str) {
    bench.write("a.csv", a);
    bench.write("b.csv", b);
    assert_eq!(bench.deliver("a.csv", 0), "20 delivered");
    copy(bench, ".meterpost", "backup", "");
    assert_eq!(bench.deliver("b.csv", 0), "20 delivered");
    copy(bench, "backup", ".meterpost", start);
}

#[test]
fn a_restored_state_folder_is_refused_until_adopt() {
    for key in ["key: [id]", "key: content", "key: source"] {
        let bench = restored(&[key], "");
        for _ in 0..2 {
            bench
                .run("run usage b.csv")
                .exits(1)
                .says("restored from a backup")
                .says("meterpost adopt usage");
        }
        // A date that is too late does not leave the usage that was found unadopted.
        bench.run("adopt usage --from 2026-04-01").exits(0);
        bench.write("c.csv", usage(41..=50));
        assert_eq!(bench.deliver("b.csv", 0), "20 duplicate");
        assert_eq!(bench.deliver("c.csv", 0), "10 delivered");
        assert_eq!(bench.billed(), once_each(1..=50), "{key}");
    }
}

#[test]
fn a_ledger_that_is_restored_without_its_files_names_the_way_on() {
    let bench = restored(&[], "ledger.sqlite");
    bench.run("run usage b.csv").says("meterpost adopt");
    bench.run(ADOPT).exits(0);
    assert_eq!(bench.deliver("b.csv", 0), "20 duplicate");
    assert_eq!(bench.billed(), once_each(1..=40));
}

#[test]
fn a_users_own_markers_need_no_adopt_after_a_restore_or_a_loss() {
    let map = "map: { AccountNumber: account, UOM: unit, Quantity: quantity, StartDateTime: time, UniqueKey: id }";
    let bench = Bench::with(Options {
        alternatives: serde_json::from_str(r#"{"zuora": {"duplicate_key": "second_record"}}"#)
            .unwrap(),
        ..Options::default()
    });
    bench.streams(&Destination::Usage.stream("usage", &[map]));
    bill_both_and_restore(&bench, usage(1..=20), usage(21..=40), "");
    assert_eq!(bench.deliver("b.csv", 0), "20 duplicate");

    fs::remove_dir_all(bench.path(".meterpost")).unwrap();
    bench.write("c.csv", usage(41..=50));
    assert_eq!(bench.deliver("c.csv", 0), "10 delivered");
    assert_eq!(bench.deliver("a.csv", 0), "20 duplicate");
    assert_eq!(bench.billed(), once_each(1..=50));
}

fn deleted_keys_are_rebuilt(destination: Destination) {
    let bench = Bench::new();
    bench.streams(&(destination.stream("usage", &[]) + &destination.stream("other", &[])));
    bench.write("a.csv", usage(1..=20));
    bench.write("b.csv", usage(11..=30));
    bench.write("other.csv", usage(31..=40));
    bench.deliver("a.csv", 0);
    bench.run("run other other.csv").exits(0);
    fs::remove_dir_all(bench.path(".meterpost/keys")).unwrap();

    bench
        .run("run usage b.csv")
        .says("is missing")
        .says("meterpost adopt");
    bench.run(ADOPT).exits(0).says("`other`");
    assert_eq!(bench.deliver("b.csv", 0), "10 delivered, 10 duplicate");
    bench
        .run("run other other.csv")
        .exits(1)
        .says("meterpost adopt other");
    bench.run(&ADOPT.replace("usage", "other")).exits(0);
    bench.run("run other other.csv").exits(0);
    assert_eq!(bench.billed(), once_each(1..=40));
}

#[test]
fn sums_go_on_after_their_last_period_once_their_keys_are_deleted() {
    let sums = "aggregate: { every: 1d }";
    let bench = Destination::Gotransverse.bench(&[sums]);
    bench.write("a.csv", usage([3, 6]));
    bench.write("b.csv", usage([6, 9]));
    bench.write("c.csv", usage([12]).replace("03-04", "03-05"));
    bench.run("run usage a.csv").exits(0);
    fs::remove_dir_all(bench.path(".meterpost/keys")).unwrap();

    bench.run(ADOPT).says("does without its lost keys");
    bench
        .run("run usage b.csv")
        .exits(1)
        .says("`not_before` to 2026-03-05T00:00:00Z");
    bench.streams(&Destination::Gotransverse.stream("usage", &[sums, "not_before: 2026-03-05"]));
    bench.run("run usage c.csv").exits(0);
    assert_eq!(bench.billed(), ["9", "12"]);
}

fn a_run_whose_files_are_deleted_is_given_up(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.write("a.csv", usage(1..=300));
    // The first request is billed, and the next must wait, so the command is killed in mid-run.
    let waits = std::iter::repeat_n(
        Fault::Throttled {
            retry_after_s: Some(2),
        },
        2,
    );
    bench
        .simulator
        .script(destination.vendor(), [Fault::Pass].into_iter().chain(waits));
    let mut command = bench.spawn("run usage a.csv");
    while bench.billed().is_empty() {
        sleep(Duration::from_millis(10));
    }
    command.kill().unwrap();
    command.wait().unwrap();
    let work = bench.state_files("work");
    let folder = work[0]
        .strip_prefix(bench.path(".meterpost/work"))
        .unwrap()
        .iter()
        .nth(1)
        .unwrap();
    let cancel = format!(
        "cancel {}",
        folder.to_str().unwrap().split('.').next().unwrap()
    );
    bench.run(&cancel).says("it has begun");
    fs::remove_dir_all(bench.path(".meterpost/work")).unwrap();

    bench
        .run("run usage a.csv")
        .says(&format!("meterpost {cancel}"));
    bench.run(&cancel).exits(0).says("meterpost adopt usage");
    bench
        .run("run usage a.csv")
        .exits(1)
        .says("meterpost adopt usage");
    bench.run(ADOPT).exits(0);
    bench.deliver("a.csv", 0);
    assert_eq!(bench.billed(), once_each(1..=300));
    let report = bench.run("report --json").json().remove(0);
    assert_eq!(report["loose_ends"]["count"], 0, "{report}");
}

#[test]
fn a_double_from_books_that_lag_is_a_loose_end_until_it_is_deleted() {
    let bench = Bench::with(Options {
        alternatives: Alternatives {
            lag_ms: 3000,
            ..serde_json::from_str(r#"{"zuora": {"duplicate_key": "second_record"}}"#).unwrap()
        },
        ..Options::default()
    });
    bench.streams(&Destination::Usage.stream("usage", &[]));
    let failure = Fault::ServerError {
        status: 500,
        stored: Stored::All,
    };
    bench
        .simulator
        .script(Destination::Usage.vendor(), [failure]);
    bench.write("a.csv", usage(1..=50));
    let receipt = bench.run("run usage a.csv --json").exits(1).receipt();
    let resolve = format!("resolve {} --json", text(&receipt["run"]));
    let doubles = &bench.simulator.books()[50..];
    assert!(!doubles.is_empty());
    assert_eq!(receipt["records"]["in_doubt"], doubles.len());

    bench.run(&resolve).exits(1);
    for double in doubles {
        bench.simulator.delete(&double.id).unwrap();
    }
    assert_eq!(
        outcomes(&bench.run(&resolve).exits(0).json()[0]),
        "50 delivered"
    );
    assert_eq!(bench.billed(), once_each(1..=50));
}

#[test]
fn records_in_doubt_whose_files_are_deleted_stay_a_loose_end() {
    let (bench, run, _) = in_doubt();
    bench.run(&format!("cancel {run}")).says("it is finished");
    fs::remove_dir_all(bench.path(".meterpost/work")).unwrap();
    bench
        .run(&format!("resolve {run}"))
        .says(&format!("meterpost cancel {run}"));
    bench
        .run(&format!("cancel {run}"))
        .exits(0)
        .says("nothing will send");
    bench.run_file(usage(1..=3), 0);
    let report = bench.run("report --json").json().remove(0);
    assert_eq!(report["loose_ends"]["count"], 1, "{report}");
}

/// So many days from today.
fn day(days: u32) -> String {
    let time = jiff::Timestamp::now() + Duration::from_secs(24 * 3600) * days;
    time.strftime("%F").to_string()
}

#[test]
fn what_waited_in_a_backup_is_not_flushed_a_second_time() {
    let bench = Destination::Usage.bench(&["aggregate: { every: 1d, wait: 1d }"]);
    bench.write("a.csv", usage([3, 6]).replace("2026-03-04", &day(0)));
    bench.run("run usage a.csv").exits(0);
    copy(&bench, ".meterpost", "backup", "");
    bench.run("flush usage --all").exits(0);
    copy(&bench, "backup", ".meterpost", "");
    bench
        .run("flush usage --all")
        .exits(1)
        .says("may be billed already");
    assert_eq!(bench.billed(), ["9"]);
}

#[test]
fn deleted_aggregates_are_named_and_hold_up_no_later_period() {
    let [today, tomorrow] = [0, 1].map(day);
    let waits = "aggregate: { every: 1d, wait: 1d }";
    let bench = Destination::Usage.bench(&[waits]);
    let rows =
        (1..=100).map(|number| format!("e{number},A-{number},MEGABYTE,1,{today}T10:00:00Z\n"));
    bench.write("a.csv", usage([]) + &rows.collect::<String>());
    bench.run("run usage a.csv").exits(0);
    fs::remove_dir_all(bench.path(".meterpost/keys")).unwrap();

    bench
        .run(ADOPT)
        .says("100 accrued record(s) that are not billed");
    bench
        .streams(&Destination::Usage.stream("usage", &[waits, &format!("not_before: {tomorrow}")]));
    bench.write("b.csv", usage([101]).replace("2026-03-04", &tomorrow));
    bench.run("run usage b.csv").exits(0);
    bench.run("flush usage --all").exits(0);
    assert_eq!(bench.billed(), ["101"]);
}
