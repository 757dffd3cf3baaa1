//! Vendors whose books lag beyond `settle`.

use meterpost_simulation::{Biller, Keys, Scenario, Stream};
use meterpost_simulator::Fault;

use crate::holds;

/// No accepted write can show that the books are behind.
pub fn only_request_is_lost(scenario: &mut Scenario) {
    scenario.lag_beyond_settle(3);
    scenario.uploads[0].rows.truncate(50);
    scenario.first_writes = vec![Fault::ServerError {
        status: 500,
        stored: meterpost_simulator::Stored::All,
    }];
}

fn scenario(biller: Biller) -> Scenario {
    Scenario {
        custom_marker: true,
        ..Scenario::calm(1, Stream::plain(biller, Keys::Fields), 120)
    }
}

#[test]
fn a_later_write_keeps_an_earlier_one_from_being_sent_again() {
    for biller in [Biller::Usage, Biller::ActiveRating] {
        let mut scenario = scenario(biller);
        scenario.lag_beyond_settle(3);
        scenario.first_writes = vec![Fault::LostReply];
        let history = holds(&scenario);
        let writes = history
            .requests
            .iter()
            .filter(|(_, path)| path.ends_with("/create") || path == "/usage");
        assert_eq!(writes.count(), 3, "{biller:?}");
        assert_eq!(history.counts.get("records in doubt"), 0, "{biller:?}");
    }
}

#[test]
fn what_was_billed_twice_is_reported() {
    let mut scenario = scenario(Biller::Usage);
    only_request_is_lost(&mut scenario);
    assert_eq!(holds(&scenario).counts.get("doubles reported"), 50);
}

#[test]
fn a_double_is_reported_although_the_tenant_drops_markers() {
    for second_reply in [None, Some(Fault::LostReply)] {
        let mut scenario = scenario(Biller::Usage);
        only_request_is_lost(&mut scenario);
        scenario.custom_marker = false;
        scenario.drops_markers = true;
        scenario.first_writes.extend(second_reply);
        assert_eq!(holds(&scenario).counts.get("doubles reported"), 50);
    }
}

#[test]
fn a_refused_repeat_that_does_not_show_is_in_doubt() {
    for biller in [Biller::ActiveRating, Biller::Gotransverse] {
        let mut scenario = scenario(biller);
        only_request_is_lost(&mut scenario);
        assert_eq!(
            holds(&scenario).counts.get("records in doubt"),
            50,
            "{biller:?}"
        );
    }
}
