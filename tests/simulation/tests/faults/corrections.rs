//! `undo` and `restate` among faults, crashes, late usage and bill runs.

use std::collections::BTreeMap;

use meterpost_simulation::{Counts, Scenario, play};

/// `METERPOST_SEEDS`, such as `0..2000`, names other seeds.
#[test]
fn corrections_lose_and_double_nothing() {
    let seeds = std::env::var("METERPOST_SEEDS").unwrap_or("0..24".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut counts = Counts::default();
    let mut failures = BTreeMap::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let scenario = Scenario::correcting(seed);
        let history = play(&scenario, true);
        counts.merge(&history.counts);
        if let Some(breach) = history.breaches.first() {
            let open = history
                .dump
                .lines()
                .filter(|line| line.starts_with("LEDGER open/"));
            println!("seed {seed}: {scenario}{}", Vec::from_iter(open).join("\n"));
            failures.insert(
                seed,
                format!(
                    "{:?}, {:?}: {breach}",
                    scenario.streams[0], scenario.correction
                ),
            );
        }
    }
    println!("{counts}");
    assert!(failures.is_empty(), "{failures:#?}");
    for event in [
        "corrections",
        "withdrawals planned",
        "withdrawals refused",
        "plans overtaken",
        "lines for credit memos",
    ] {
        assert!(counts.get(event) > 0, "no {event}");
    }
}
