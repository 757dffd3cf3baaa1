use std::time::Duration;

use meterpost_simulation::{Biller, Home, Keys, Scenario, Stream};

use crate::holds;

#[test]
fn twelve_retries_fill_most_of_68_minutes_and_then_the_records_fail() {
    let span = Duration::from_secs(3 * 3600);
    for home in [Home::Stack, Home::Laptop] {
        let mut scenario = Scenario {
            home,
            span,
            ..Scenario::calm(1, Stream::plain(Biller::Usage, Keys::Fields), 10)
        };
        (scenario.faults.throttled, scenario.faults.retry_after_s) = (1.0, 1);
        scenario.faults.on_reads = false;
        scenario.faults.on_tokens = false;
        let history = holds(&scenario);

        let attempts: Vec<_> = (history.requests.iter())
            .filter(|(time, path)| *time < span && path.ends_with("/create"))
            .map(|(time, _)| *time)
            .collect();
        assert_eq!(attempts.len(), 13, "{attempts:?}");
        let minutes = (attempts[12] - attempts[0]).as_secs_f64() / 60.0;
        assert!((50.0..=68.0).contains(&minutes), "{attempts:?}");
        // They are sent again at the end, and only then billed.
        assert_eq!(history.counts.get("records failed"), 10);
        assert_eq!(history.counts.get("records delivered"), 10);
    }
}
