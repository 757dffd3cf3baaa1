use meterpost_simulation::{Scenario, campaign, play};

#[test]
fn three_hundred_seeds_lose_and_double_nothing() {
    let campaign = campaign(0..300, 2, Scenario::random);
    assert!(campaign.failures.is_empty(), "{campaign}");
    for fault in [
        "crashes",
        "stalls",
        "invocations cut off at their deadline",
        "store calls throttled",
        "store calls that failed after succeeding",
        "notifications late",
        "notifications repeated",
        "vendor faults",
        "logs of shared requests",
        "outages of over a day",
        "secrets rotated",
        "configurations changed",
        "quantities rescaled",
        "files damaged",
        "streams renamed",
        "keys changed",
        "ledgers lost",
        "backups restored",
        "vendors that lag beyond `settle`",
        "corrections",
    ] {
        assert!(campaign.counts.get(fault) > 0, "no {fault}:\n{campaign}");
    }
}

#[test]
fn a_seed_gives_the_same_history_each_time() {
    for seed in 0..6 {
        let [first, second] = [(); 2].map(|()| play(&Scenario::random(seed), true));
        assert!(first.dump.contains("BOOKS"), "seed {seed} billed nothing");
        assert!(first.dump == second.dump, "seed {seed}");
        assert_eq!(first.requests, second.requests, "seed {seed}");
    }
}

/// The first has an unknown sum late in its period. The others have a refusal of a repeat that is cut short.
#[test]
fn rare_histories_lose_and_double_nothing() {
    for seed in [27_552, 40_335, 54_166] {
        let campaign = campaign(seed..seed + 1, 1, Scenario::random);
        assert!(campaign.failures.is_empty(), "{campaign}");
    }
}
