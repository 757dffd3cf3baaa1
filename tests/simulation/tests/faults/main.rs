mod aggregates;
mod backlogs;
mod bugs;
mod campaign;
mod catalog;
mod corrections;
mod crash_points;
mod lag;
mod released;
mod restores;
mod retries;
#[cfg(feature = "safeguard-switches")]
mod safeguards;
mod sharing;

use meterpost_simulation::{History, Scenario, play};

#[track_caller]
fn holds(scenario: &Scenario) -> History {
    let history = play(scenario, false);
    let breaches: Vec<_> = history.breaches.iter().map(ToString::to_string).collect();
    assert!(
        breaches.is_empty(),
        "{}\nin {scenario}",
        breaches.join("\n")
    );
    history
}
