//! One crash before, and one after, each call that a run makes.

use meterpost_simulation::{Biller, Home, Keys, Scenario, Stream};

use crate::holds;

fn survives_each_crash(home: Home, stream: Stream) {
    let mut scenario = Scenario {
        home,
        // Long enough for the run, and too short for the schedule to add calls of its own.
        span: std::time::Duration::from_secs(30),
        ..Scenario::calm(1, stream, 60)
    };
    let mut crashes = 0;
    loop {
        scenario.hazards.crash_at = Some(crashes + 1);
        if holds(&scenario).counts.get("crashes") == 0 {
            break;
        }
        crashes += 1;
    }
    assert!(crashes > 20, "a run has more than {crashes} crash points");
}

#[test]
fn zuora_usage() {
    survives_each_crash(Home::Stack, Stream::plain(Biller::Usage, Keys::Fields));
}

#[test]
fn zuora_usage_from_a_laptop() {
    survives_each_crash(Home::Laptop, Stream::plain(Biller::Usage, Keys::Source));
}

#[test]
fn active_rating_with_responses() {
    let stream = Stream {
        responds: true,
        ..Stream::plain(Biller::ActiveRating, Keys::Content)
    };
    survives_each_crash(Home::Stack, stream);
}

#[test]
fn gotransverse_sums_behind_a_sap_query() {
    let stream = Stream {
        enriched: true,
        take: Some(meterpost_simulation::Take::Sum),
        ..Stream::plain(Biller::Gotransverse, Keys::Fields)
    };
    survives_each_crash(Home::Stack, stream);
}
