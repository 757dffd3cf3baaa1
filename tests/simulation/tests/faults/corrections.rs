//! `undo` and `restate` among faults, crashes, late usage and bill runs.

use meterpost_simulation::{Scenario, campaign};

#[test]
fn corrections_lose_and_double_nothing() {
    let campaign = campaign(0..40, 1, Scenario::correcting);
    assert!(campaign.failures.is_empty(), "{campaign}");
    for event in [
        "corrections",
        "withdrawals planned",
        "withdrawals refused",
        "plans overtaken",
        "offsets planned",
        "lines for credit memos",
    ] {
        assert!(campaign.counts.get(event) > 0, "no {event}:\n{campaign}");
    }
}
