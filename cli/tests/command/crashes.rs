//! Kills, full disks, and commands that share a state folder.

use std::process::Child;
use std::thread::sleep;
use std::time::Duration;

use meterpost_simulator::{Faults, Latency, Options};

use crate::bench::{Bench, Ran};
use crate::destination::{Destination, for_each_destination, once_each, usage};
use crate::queries::{chain, customers_usage};

for_each_destination!(
    killed_commands_bill_each_record_once,
    commands_that_share_a_state_folder_all_finish,
);

const RETRY: &str = "retry: { times: 12, first_wait: 5ms }";
const ROWS: u32 = 400;

/// `METERPOST_KILLS` is the number of kills for each destination.
fn killed_commands_bill_each_record_once(destination: Destination) {
    let wanted = std::env::var("METERPOST_KILLS").map_or(4, |count| count.parse().unwrap());
    let mut kills = 0;
    for seed in (destination as u64).. {
        kills += kill_and_repeat(destination, seed);
        if kills >= wanted {
            return println!("{kills} kills");
        }
    }
}

/// Returns the number of commands that a kill ended.
fn kill_and_repeat(destination: Destination, seed: u64) -> u32 {
    let story = ["key: [id]", "key: source", "through SAP", "key: content"][seed as usize % 4];
    println!("seed {seed}: {story}");
    let bench = Bench::with(Options {
        seed,
        latency: Latency {
            jitter_ms: 10,
            ..Latency::all(4)
        },
        faults: Faults {
            lost_reply: 0.04,
            lost_request: 0.04,
            error_partly_stored: 0.04,
            throttled: 0.04,
            retry_after_s: 0,
            passing_rows: 0.04,
            // It is read back event by event, and a wait after each failed read would add up.
            on_reads: destination != Destination::Gotransverse,
            // A failed login is remembered for a second, which would use up retries this quick.
            on_tokens: false,
            ..Faults::default()
        },
        ..Options::default()
    });
    let words = if story == "through SAP" {
        bench.streams(&chain(destination, RETRY));
        bench.write("usage.csv", customers_usage(1..=ROWS, 5));
        "run enrich usage.csv --json"
    } else {
        bench.streams(&destination.stream("usage", &[story, RETRY]));
        bench.write("usage.csv", usage(1..=ROWS));
        "run usage usage.csv --json"
    };
    bench.config(
        &bench
            .read("meterpost.yaml")
            .replace("settle: 50ms", "settle: 250ms, concurrency: 4"),
    );

    let (mut random, mut kills) = (fastrand::Rng::with_seed(seed), 0);
    while kills < 4 && kill_at_random(&bench, bench.spawn(words), &mut random) {
        kills += 1;
    }
    let receipts = bench.run(words).exits(0).receipts();
    assert!(
        receipts
            .iter()
            .all(|receipt| receipt["records"]["read"] == ROWS)
    );
    assert_eq!(bench.billed(), once_each(1..=ROWS));

    // Whichever runs delivered them, the logs and the receipts hold each record once.
    bench.run("resume usage").exits(0);
    let logged = bench.logged("usage/Success").into_iter();
    let lines: Vec<_> = logged
        .map(|record| record["line"].as_u64().unwrap())
        .collect();
    assert_eq!(lines, Vec::from_iter(2..=u64::from(ROWS) + 1));
    let receipts = bench.state_lines("receipts/usage").into_iter();
    let delivered = receipts.map(|receipt| receipt["records"]["delivered"].as_u64().unwrap());
    assert_eq!(delivered.sum::<u64>(), u64::from(ROWS));
    assert_eq!(bench.simulator.violations(), []);
    bench.run("status").exits(0);
    kills
}

/// Goes by the vendors' count of calls, so that the moments spread over a run on any machine.
/// `false`: the command ended first.
pub fn kill_at_random(bench: &Bench, mut child: Child, random: &mut fastrand::Rng) -> bool {
    let calls = || {
        let stats = bench.simulator.stats();
        let vendors = [stats.zuora, stats.gotransverse, stats.sap];
        vendors
            .iter()
            .flat_map(|vendor| vendor.calls.values())
            .sum::<u64>()
    };
    let moment = calls() + random.u64(0..12);
    while calls() < moment && child.try_wait().unwrap().is_none() {
        sleep(Duration::from_millis(1));
    }
    sleep(Duration::from_micros(random.u64(0..30_000)));
    child.kill().unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap());
    ran.code.is_none() || ran.exits(0).code.is_none()
}

fn commands_that_share_a_state_folder_all_finish(destination: Destination) {
    let bench = Bench::with(Options {
        latency: Latency::all(10),
        ..Options::default()
    });
    bench.streams(&destination.stream("usage", &[]));
    bench.write("a.csv", usage(1..=300));
    bench.write("b.csv", usage(201..=500));
    let commands = ["a", "b", "a"].map(|name| bench.spawn(&format!("run usage {name}.csv --json")));
    for command in commands {
        let receipt = Ran::from(command.wait_with_output().unwrap())
            .exits(0)
            .receipt();
        assert_eq!(receipt["records"]["read"], 300);
    }
    assert_eq!(bench.billed(), once_each(1..=500));
    assert_eq!(bench.logged("usage/Success").len(), 500);
    assert_eq!(bench.simulator.violations(), []);
}

#[test]
fn a_ledger_that_refuses_writes_lets_nothing_be_sent() {
    let bench = Destination::Usage.bench(&[]);
    bench.write("usage.csv", usage(1..=3));
    bench.run("status").exits(0);
    let ledger = rusqlite::Connection::open(bench.path(".meterpost/ledger.sqlite")).unwrap();
    // First the commit of the run fails, then only the writes that would let it go.
    for refused in ["1", "NEW.id LIKE 'lease/%'"] {
        let trigger = format!(
            "CREATE TRIGGER refuse BEFORE INSERT ON documents WHEN {refused}
             BEGIN SELECT RAISE(FAIL, 'no writes today'); END"
        );
        ledger.execute_batch(&trigger).unwrap();
        let ran = bench.run("run usage usage.csv").exits(1);
        ran.says("cannot write the ledger: no writes today");
        assert_eq!(bench.writes(), 0);
        ledger.execute_batch("DROP TRIGGER refuse").unwrap();
    }
    assert_eq!(bench.deliver("usage.csv", 0), "3 delivered");
    assert_eq!(bench.billed(), once_each(1..=3));
}

/// A limit on the size of files stands in for a full disk. Each step moves the failure further in.
#[cfg(unix)]
#[test]
fn a_full_disk_ends_the_command_and_loses_nothing() {
    let mut billed_when_full = Vec::new();
    for blocks in [0, 24, 48, 72, 96, 120, 160, 200] {
        let bench = Destination::Usage.bench(&[]);
        bench.write("usage.csv", usage(1..=100));
        bench.run("status").exits(0);
        let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" run usage usage.csv");
        let mut limited = bench.program("/bin/sh");
        limited.args(["-c", &script, env!("CARGO_BIN_EXE_meterpost")]);
        let ran = Ran::from(limited.output().unwrap());
        if ran.code != Some(0) {
            ran.exits(1).says("error: cannot ");
            billed_when_full.push(bench.billed().len());
        }
        bench.run("run usage usage.csv").exits(0);
        assert_eq!(bench.billed(), once_each(1..=100), "{blocks} blocks");
        assert_eq!(bench.logged("usage/Success").len(), 100, "{blocks} blocks");
    }
    // It failed both before anything was sent and after.
    assert_eq!(billed_when_full.first(), Some(&0));
    assert!(billed_when_full.contains(&100), "{billed_when_full:?}");
}

#[test]
fn a_command_that_finishes_a_killed_ones_run_prints_its_receipt_and_fails_for_its_errors() {
    let bench = Bench::new();
    bench.streams(&Destination::Usage.stream("usage", &["key: [id]"]));
    bench.write("a.csv", usage(1..=3) + "broken\n");
    bench.write("b.csv", usage(4..=5));
    // A file in the receipts' place leaves the run open, as a kill would.
    std::fs::create_dir(bench.path(".meterpost")).unwrap();
    bench.write(".meterpost/receipts", "");
    bench.run("run usage a.csv").exits(1);
    std::fs::remove_file(bench.path(".meterpost/receipts")).unwrap();

    let receipts = bench.run("run usage b.csv --json").exits(1).receipts();
    let rejected = |receipt: &serde_json::Value| {
        format!("{} {}", receipt["source"], receipt["records"]["rejected"])
    };
    assert_eq!(
        Vec::from_iter(receipts.iter().map(rejected)),
        [r#""b.csv" 0"#, r#""a.csv" 1"#]
    );
}
