//! Each vendor and kind of meter through an S3 drop and SQS. The emulator's own slowness is in the times.

use anyhow::Result;

use crate::report::{Report, count, rounded};
use crate::stack::{Arrival, Trial, Yield};
use crate::streams;
use crate::usage::Shape;

const HEADING: &[&str] = &[
    "Stream",
    "Arrives as",
    "Rows",
    "Rows a function-second",
    "AWS calls",
];

pub async fn measure(rows: u64, report: &mut Report) -> Result<()> {
    let one = Yield::Sent(1);
    for (name, vendor, stream, each, shape) in [
        (
            "Zuora Usage",
            "zuora",
            streams::zuora("[id]"),
            one,
            Shape::Plain,
        ),
        (
            "Active Rating",
            "zuora",
            streams::active_rating(),
            one,
            Shape::Plain,
        ),
        (
            "Gotransverse",
            "gotransverse",
            streams::gotransverse(),
            one,
            Shape::Unequal(300),
        ),
        (
            "SAP, then Zuora",
            "sap",
            streams::sap_then_zuora(),
            one,
            Shape::Customers(100),
        ),
        (
            "Daily sums",
            "zuora",
            streams::daily_sums(),
            Yield::Accrued,
            Shape::Unequal(300),
        ),
        (
            "Two `charges` and `max_growth`",
            "zuora",
            streams::two_charges(),
            Yield::Sent(2),
            Shape::Unequal(300),
        ),
    ] {
        for (how, arrival, records) in [
            ("one file", Arrival::File, rows),
            ("files of 10", Arrival::SmallFiles, rows / 100),
            ("messages of 500", Arrival::FullMessages, rows),
            ("messages of 1", Arrival::BurstOfMessages, rows / 100),
        ] {
            let trial = Trial::run(0, (vendor, &stream, each), shape, arrival, records).await?;
            let busy_ms: u64 = trial
                .invocations
                .iter()
                .map(|invocation| invocation.duration_ms)
                .sum();
            let rate = rounded(records as f64 * 1000.0 / busy_ms as f64);
            report.row(
                HEADING,
                &[
                    name,
                    how,
                    &count(records),
                    &rate,
                    &count(trial.calls.len() as u64),
                ],
            );
        }
    }
    Ok(())
}
