//! Zuora's catalog, under faults.

use meterpost_simulation::{Biller, Catalog, Keys, Promise, Scenario, Stream, play};

use crate::holds;

fn scenario(seed: u64, biller: Biller, catalog: Catalog) -> Scenario {
    let mut scenario = Scenario::calm(seed, Stream::plain(biller, Keys::Fields), 26);
    scenario.add_catalog(catalog);
    scenario
}

#[test]
fn a_record_that_is_stored_and_never_invoiced_counts_as_lost() {
    let breaches = play(&scenario(1, Biller::Usage, Catalog::Ignored), false).breaches;
    assert_eq!(breaches.len(), 6, "{breaches:?}");
    assert!(
        breaches
            .iter()
            .all(|breach| breach.promise == Promise::NothingLost)
    );
}

#[test]
fn crashes_and_failed_reads_let_none_through_and_move_none_twice() {
    for seed in 0..4 {
        let biller = [Biller::Usage, Biller::ActiveRating][seed as usize % 2];
        for (catalog, billed) in [(Catalog::RejectsLate, 20), (Catalog::MovesLate, 22)] {
            let mut scenario = scenario(seed, biller, catalog);
            scenario.hazards.crash = 0.02;
            scenario.faults.unreadable = 0.15;
            scenario.faults.lost_reply = 0.15;
            let counts = holds(&scenario).counts;
            assert_eq!(counts.get("entries in the vendors' books"), billed);
        }
    }
}

/// Time passes only while the worker waits, so a run that was admitted again at once would never end.
#[test]
fn a_read_waits_while_the_vendor_wants_no_requests() {
    holds(&Scenario::correcting(12_671));
}
