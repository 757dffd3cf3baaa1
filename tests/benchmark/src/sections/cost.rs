//! AWS calls and their cost, from the template on the emulator, with Zuora answering in 200 ms.

use anyhow::{Context, Result};
use futures::future::try_join_all;

use crate::bill::Bill;
use crate::report::Report;
use crate::stack::{Arrival, Trial, Yield};
use crate::streams::zuora;
use crate::usage::Shape;

const LATENCY_MS: u64 = 200;

pub async fn measure(rows: u64, report: &mut Report) -> Result<()> {
    let trial = async |key, arrival, records| {
        Trial::run(
            LATENCY_MS,
            ("zuora", &zuora(key), Yield::Sent(1)),
            Shape::Plain,
            arrival,
            records,
        )
        .await
    };
    let first = trial("[id]", Arrival::LoneMessages, 1).await?;
    let sent = first
        .vendors
        .zuora
        .first_write
        .context("nothing was sent")?;
    let calls = first
        .calls
        .iter()
        .filter(|call| call.time_us < sent.as_microsecond())
        .count();
    report.target(
        "One record to an idle function, on a new stack",
        "under 10 AWS calls before it is sent, with no schedule",
        format!("{calls} calls"),
        calls < 10,
    );

    let cases = [
        (
            "in one file, `key: source`",
            "source",
            Arrival::File,
            rows,
            Some(0.01),
        ),
        (
            "in one file, `key: [id]`",
            "[id]",
            Arrival::File,
            rows,
            Some(0.80),
        ),
        (
            "as single-record messages in a burst",
            "[id]",
            Arrival::BurstOfMessages,
            rows / 100,
            Some(0.40),
        ),
        (
            "as single-record messages, ten a second",
            "[id]",
            Arrival::SteadyMessages,
            600,
            Some(1.50),
        ),
        (
            "as single-record messages, each alone",
            "[id]",
            Arrival::LoneMessages,
            20,
            None,
        ),
    ];
    // Each has an emulator of its own, and mostly waits for the vendor.
    let trials =
        try_join_all(cases.map(|(_, key, arrival, records, _)| trial(key, arrival, records)))
            .await?;
    let mut bills = Vec::new();
    for (
        (what, _, _, records, target),
        Trial {
            calls,
            invocations,
            queue_requests,
            ..
        },
    ) in cases.into_iter().zip(trials)
    {
        let (bill, scale) = (
            Bill::new(&calls, &invocations, queue_requests),
            1e6 / records as f64,
        );
        if let Some(target) = target {
            let total = bill.total() * scale;
            let what = format!("AWS cost of a million records {what}");
            report.target(
                &what,
                &format!("${target:.2}"),
                dollars(total),
                total <= target,
            );
        }
        bills.push((
            what,
            [
                bill.total(),
                bill.lambda,
                bill.s3,
                bill.dynamodb,
                bill.other,
            ]
            .map(|part| dollars(part * scale)),
        ));
    }
    for (what, [total, lambda, s3, dynamodb, other]) in &bills {
        report.row(
            &[
                "A million records",
                "Total",
                "Lambda",
                "S3",
                "DynamoDB",
                "Other",
            ],
            &[what, total, lambda, s3, dynamodb, other],
        );
    }
    Ok(())
}

fn dollars(amount: f64) -> String {
    let places = if amount < 0.1 { 4 } else { 2 };
    format!("${amount:.places$}")
}
