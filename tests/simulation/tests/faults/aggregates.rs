//! The order in which usage arrives changes no aggregate.

use std::time::Duration;

use meterpost_simulation::{Biller, Keys, Row, Scenario, Stream, Take, Upload};

use crate::holds;

#[test]
fn cutting_repeating_and_reordering_the_input_changes_no_total() {
    let takes = [
        Take::Sum,
        Take::Min,
        Take::Max,
        Take::Average,
        Take::Last,
        Take::Distinct,
    ];
    for (seed, take) in (0..).zip(takes) {
        let mut random = fastrand::Rng::with_seed(seed);
        let row = |number| {
            let row = Row::numbered(0, number);
            Row {
                customer: row.customer + random.u32(..2),
                hundredths: random.i64(100..2000),
                second: row.second - i64::from(number) + random.i64(0..4) * 43_200,
                ..row
            }
        };
        let rows: Vec<_> = (0..40).map(row).collect();
        let stream = Stream {
            take: Some(take),
            rounds: true,
            ..Stream::plain(Biller::Usage, Keys::Fields)
        };
        let total = |uploads| {
            let scenario = Scenario {
                uploads,
                ..Scenario::calm(seed, stream, 0)
            };
            holds(&scenario)
                .counts
                .get("hundredths in the vendors' books")
        };
        let whole = total(vec![Upload::file("whole", 0, rows.clone(), Duration::ZERO)]);
        assert!(whole > 0);
        for _ in 0..3 {
            let mut rest = [&rows[..], &rows[..random.usize(..40)]].concat();
            random.shuffle(&mut rest);
            let mut uploads = Vec::new();
            while !rest.is_empty() {
                let part = rest.split_off(rest.len().saturating_sub(random.usize(1..20)));
                let at = Duration::from_secs(random.u64(..600));
                uploads.push(Upload {
                    is_message: random.bool(),
                    ..Upload::file(&format!("part-{}", uploads.len()), 0, part, at)
                });
            }
            assert_eq!(total(uploads), whole, "{take:?}");
        }
    }
}
