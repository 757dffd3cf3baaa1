//! The ledger's capacity that a steady flow of single-record messages takes, by counted units.
//!
//! At 1,000 messages a second, a batch fills each second. All units are held against one partition.

use anyhow::Result;

use crate::bill::read_units;
use crate::report::{Report, count};
use crate::stack::{Arrival, BATCH_MESSAGES, Trial, Yield};
use crate::streams::zuora;
use crate::usage::Shape;

const LATENCY_MS: u64 = 200;
const BATCHES: u64 = 5;
/// What one partition takes each second.
const WRITE_UNITS_MAX: u64 = 1000;
const READ_UNITS_MAX: u64 = 3000;

pub async fn measure(report: &mut Report) -> Result<()> {
    let stream = zuora("[id]");
    let messages = BATCHES * BATCH_MESSAGES;
    let trial = Trial::run(
        LATENCY_MS,
        ("zuora", &stream, Yield::Sent(1)),
        Shape::Plain,
        Arrival::FullBatches,
        messages,
    );
    let calls = trial.await?.calls;
    let writes = calls
        .iter()
        .map(|call| call.write_units)
        .sum::<u64>()
        .div_ceil(BATCHES);
    let reads = calls.iter().map(read_units).sum::<u64>().div_ceil(BATCHES);
    let batches_max = (WRITE_UNITS_MAX / writes).min(READ_UNITS_MAX / reads);
    report.target(
        "A steady 1,000 single-record messages a second",
        "within one partition's 1,000 write and 3,000 read units a second",
        format!(
            "{writes} write and {reads} read units; the ceiling is {} messages a second",
            count(batches_max * BATCH_MESSAGES)
        ),
        batches_max >= 1,
    );
    Ok(())
}
