//! How much of what a slow vendor allows is used. Times are those of the whole command.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::laptop::{Laptop, tenants};
use crate::report::{Report, at_least, count, rounded};
use crate::streams;
use crate::usage::Shape;

const RECORDS_PER_REQUEST: u64 = 50;

pub async fn measure(rows: u64, report: &mut Report) -> Result<()> {
    zuora(rows * 3 / 10, report).await?;
    gotransverse(rows / 5, report).await?;
    sap(rows / 125, report).await
}

fn percent(share: f64) -> String {
    format!("{}%", at_least(share * 100.0, 1))
}

async fn zuora(rows: u64, report: &mut Report) -> Result<()> {
    let (latency_ms, concurrency) = (200, 40);
    let laptop = Laptop::with(
        tenants(latency_ms),
        Some(concurrency),
        &streams::zuora("[id]"),
    )
    .await?;
    let used = laptop
        .run(&[Shape::Plain.file(0..rows)?.path()], rows, "delivered")
        .await?;
    let rate = rows as f64 / used.wall_s;
    let share = rate / (concurrency * RECORDS_PER_REQUEST * 1000 / latency_ms) as f64;
    report.target(
        "Zuora answering in 200 ms, `concurrency: 40`",
        "95% of 10,000 records a second",
        format!(
            "{}: {} a second over {:.0} s",
            percent(share),
            rounded(rate),
            used.wall_s
        ),
        share >= 0.95,
    );
    let stats = laptop.vendors.stats().zuora;
    let least_s = ((stats.reads + stats.writes) * latency_ms) as f64 / (concurrency * 1000) as f64;
    report.beside_targets(
        "The same, as a share of the time of all slots",
        &format!(
            "{}, with {} queries",
            percent(least_s / used.wall_s),
            stats.reads
        ),
    );
    Ok(())
}

async fn gotransverse(rows: u64, report: &mut Report) -> Result<()> {
    let (latency_ms, lanes, shape) = (50, 10, Shape::Unequal(300));
    let mut events = BTreeMap::<String, u64>::new();
    for [_, account, ..] in (0..rows).map(|number| shape.row(number)) {
        *events.entry(account).or_default() += 1;
    }
    let requests = events
        .values()
        .map(|events| events.div_ceil(RECORDS_PER_REQUEST));
    let turns = requests
        .clone()
        .fold(requests.sum::<u64>().div_ceil(lanes), u64::max);
    let best_s = (turns * latency_ms) as f64 / 1000.0;

    let laptop = Laptop::with(tenants(latency_ms), None, &streams::gotransverse()).await?;
    let used = laptop
        .run(&[shape.file(0..rows)?.path()], rows, "delivered")
        .await?;
    report.target(
        "Gotransverse answering in 50 ms, 300 unequal SRIDs",
        "90% of the best schedule",
        format!(
            "{}: {:.1} s against {best_s:.1} s",
            percent(best_s / used.wall_s),
            used.wall_s
        ),
        best_s / used.wall_s >= 0.9,
    );
    Ok(())
}

async fn sap(customers: u64, report: &mut Report) -> Result<()> {
    let (latency_ms, concurrency, rows) = (50, 20, customers * 5);
    let laptop = Laptop::with(tenants(latency_ms), Some(concurrency), &streams::sap()).await?;
    let input = Shape::Customers(customers).file(0..rows)?;
    let used = laptop.run(&[input.path()], rows, "delivered").await?;
    let calls = laptop.vendors.stats().sap.reads;
    let share = (customers.div_ceil(concurrency) * latency_ms) as f64 / 1000.0 / used.wall_s;
    report.target(
        &format!(
            "SAP answering in 50 ms, {} rows of {} customers",
            count(rows),
            count(customers)
        ),
        "a call for each, at 90% of what `concurrency` allows",
        format!("{} calls, at {}", count(calls), percent(share)),
        calls == customers && share >= 0.9,
    );
    Ok(())
}
