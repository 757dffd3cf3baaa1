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
    let input = Shape::Plain.file(0..rows)?;
    // The command's seconds, and what the tenant counted.
    let run = async |checks_catalog: bool| {
        let stream = streams::zuora("[id]");
        let laptop = Laptop::with(tenants(latency_ms), Some(concurrency), &stream).await?;
        if !checks_catalog {
            laptop.reconfigure("type: zuora", "type: zuora, catalog: false")?;
        }
        let used = laptop.run(&[input.path()], rows, "delivered").await?;
        anyhow::Ok((used.wall_s, laptop.vendors.stats().zuora))
    };
    let slot_seconds = |calls: u64| (calls * latency_ms) as f64 / (concurrency * 1000) as f64;
    let sending_s = slot_seconds(rows.div_ceil(RECORDS_PER_REQUEST));
    let speed = |seconds: f64| {
        let (share, rate) = (percent(sending_s / seconds), rounded(rows as f64 / seconds));
        format!("{share}: {rate} a second over {seconds:.0} s")
    };
    let (seconds, stats) = run(true).await?;
    report.target(
        "Zuora answering in 200 ms, `concurrency: 40`",
        "95% of 10,000 records a second",
        speed(seconds),
        sending_s / seconds >= 0.95,
    );
    report.beside_targets(
        "The same, as a share of the time of all slots",
        &format!(
            "{}, with {} queries",
            percent(slot_seconds(stats.reads + stats.writes) / seconds),
            stats.reads
        ),
    );
    let (seconds, _) = run(false).await?;
    report.beside_targets("The same with `catalog: false`", &speed(seconds));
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
