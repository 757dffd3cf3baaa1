//! `status` and `cancel`.

use std::thread::sleep;
use std::time::Duration;

use meterpost_simulator::{Fault, Vendor};
use serde_json::Value;

use crate::bench::{Bench, Ran, outcomes};
use crate::destination::{Destination, once_each, usage};

#[test]
fn finished_runs_are_listed_newest_first() {
    let bench = Destination::Usage.bench(&[]);
    bench.run("status").exits(0).says("no runs yet");
    bench.write("good.csv", usage(1..=2));
    bench.write("bad.csv", usage(3..=4).replace("A-0", "UNKNOWN"));
    let mut receipts = bench
        .run("run usage good.csv bad.csv --json")
        .exits(1)
        .receipts();
    let id = receipts[1]["run"].as_str().unwrap().to_owned();
    bench
        .run("status")
        .exits(0)
        .says("1 delivered, 1 rejected")
        .says(&format!("Next: meterpost errors {id}"));
    assert_eq!(
        bench.run(&format!("status {id} --json")).exits(1).receipt(),
        receipts[1]
    );
    bench
        .run("status 20260304-101500-0a1b2c3d")
        .exits(2)
        .says("there is no run");

    receipts.reverse();
    assert_eq!(
        bench.run("status --json").json()[0]["recent"].as_array(),
        Some(&receipts)
    );
    assert_eq!(
        bench.run("status --json --last 1").json()[0]["recent"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_waiting_run_needs_attention_only_once_its_command_has_gone() {
    let bench = Destination::Usage.bench(&["retry: { first_wait: 10m }"]);
    bench.write("usage.csv", usage([1]));
    bench.simulator.script(
        Vendor::Zuora,
        [Fault::Throttled {
            retry_after_s: Some(0),
        }],
    );
    let mut command = bench.spawn("run usage usage.csv");
    let waiting = loop {
        let status = bench.run("status");
        if status.stdout.contains("next try at") || command.try_wait().unwrap().is_some() {
            break status;
        }
        sleep(Duration::from_millis(20));
    };
    command.kill().unwrap();
    command.wait().unwrap();
    waiting.exits(0).says("429");

    bench.write("my config.yaml", bench.read("meterpost.yaml"));
    let ran = bench.run("status --config 'my config.yaml'").exits(1);
    ran.says("no command is delivering")
        .says("Next: meterpost resume usage --config 'my config.yaml'");
    let id = bench.run("status --json").json()[0]["open"][0]["run"].take();
    bench
        .run(&format!("cancel {id}"))
        .exits(2)
        .says("it has begun");
}

/// Leaves a run of `usage.csv` that has sent nothing, and gives its receipt.
fn run_with_old_secrets(bench: &Bench) -> Value {
    let mut command = bench.command("run usage usage.csv --json");
    command.env(
        "METERPOST_SECRET_ZUORA",
        r#"{"client_id":"old","client_secret":"old-secret"}"#,
    );
    Ran::from(command.output().unwrap()).exits(1).receipt()
}

#[test]
fn a_run_that_has_sent_nothing_takes_up_a_changed_mapping() {
    let bench = Destination::Usage.bench(&[]);
    bench.write("usage.csv", usage([1000]));
    let first = run_with_old_secrets(&bench);
    assert_eq!(run_with_old_secrets(&bench)["run"], first["run"]);

    let divided = ": { from: quantity, divide: 1000 },";
    bench.config(&bench.read("meterpost.yaml").replace(": quantity,", divided));
    bench
        .run("run usage usage.csv")
        .exits(0)
        .says("is cancelled");
    assert_eq!(bench.billed(), ["1"]);
    bench.run("status").exits(0);
}

#[test]
fn a_command_names_the_other_runs_that_it_delivers() {
    let bench = Destination::Usage.bench(&[]);
    bench.write("usage.csv", usage([1]));
    bench.write("next.csv", usage([2]));
    run_with_old_secrets(&bench);
    let ran = bench.run("run usage next.csv").exits(0);
    ran.says("Also delivering 1 other open run, starting with usage.csv");
    assert_eq!(bench.billed(), ["1", "2"]);
}

#[test]
fn a_run_whose_connection_has_moved_can_be_cancelled_and_run_again() {
    let (bench, elsewhere) = (Destination::Usage.bench(&[]), Bench::new());
    bench.write("usage.csv", usage(1..=3));
    let queued = run_with_old_secrets(&bench);
    let id = queued["run"].as_str().unwrap();

    bench.config(
        &bench
            .read("meterpost.yaml")
            .replace(&bench.url, &elsewhere.url),
    );
    let advice = format!("Next: meterpost cancel {id}");
    bench.run("resume usage").exits(1).says(&advice);
    bench.run("status").exits(1).says(&advice).says(&bench.url);
    let cancelled = bench.run(&format!("cancel {id} --json")).exits(0).receipt();
    assert_eq!(
        (&cancelled["status"], &*outcomes(&cancelled)),
        (&"refused".into(), "3 rejected")
    );
    assert_eq!(
        (
            bench.state_lines("receipts"),
            bench.state_files("work").len()
        ),
        (vec![cancelled], 0)
    );
    bench.run("status").exits(0);
    bench
        .run(&format!("cancel {id}"))
        .exits(2)
        .says("it is finished");

    assert_eq!(bench.deliver("usage.csv", 0), "3 delivered");
    assert_eq!(
        (bench.billed().len(), elsewhere.billed()),
        (0, once_each(1..=3))
    );
}
