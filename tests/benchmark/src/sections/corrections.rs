//! What planning a correction takes, beside running the same records.

use anyhow::{Result, ensure};
use meterpost_simulator::Options;
use serde_json::Value;

use crate::laptop::{Laptop, tenants};
use crate::report::{Report, count};
use crate::streams::{STREAM, zuora, zuora_with};
use crate::usage::{COLUMNS, Input, Shape};

/// Of each hundred rows, so many are changed, as many removed, and as many new.
const PER_CENT: u64 = 3;
const DAILY: &str = "map: { AccountNumber: account, UOM: unit, Quantity: quantity, StartDateTime: time }, \
    aggregate: { every: 1d }";

pub async fn measure(rows: u64, report: &mut Report) -> Result<()> {
    for (name, stream, shape, outcome) in [
        ("records", zuora("[id]"), Shape::Plain, "delivered"),
        (
            "records in daily sums",
            zuora_with("[id]", DAILY),
            Shape::Unequal(1000),
            "accrued",
        ),
    ] {
        let with_books = Options {
            keep_books: true,
            ..tenants(0)
        };
        let laptop = Laptop::with(with_books, None, &stream).await?;
        let original = shape.file(0..rows)?;
        let corrected = corrected(shape, rows)?;
        let running = laptop.run(&[original.path()], rows, outcome).await?;

        let status = laptop.command(&["status", "--json"], &[]).await?;
        let status: Value = serde_json::from_str(&status.output)?;
        let oldest = status["recent"].as_array().and_then(|runs| runs.last());
        let run = oldest
            .and_then(|run| run["run"].as_str())
            .unwrap_or_default();
        let restate = ["restate", STREAM, "--from=2026-03-01", "--to=2026-03-31"];
        for (words, files, removed) in [
            (&restate[..], &[corrected.path()][..], rows * PER_CENT / 100),
            (&["undo", run], &[], rows),
        ] {
            let words = [words, &["--note=benchmark", "--json"]].concat();
            let planned = laptop.command(&words, files).await?;
            let plan: Value = serde_json::from_str(&planned.output).unwrap_or_default();
            let accounts = plan["plan"]["accounts"].as_array().into_iter().flatten();
            let found: u64 = accounts.filter_map(|line| line["removed"].as_u64()).sum();
            ensure!(
                found == removed,
                "it removes {found}: {:.2000}",
                planned.errors
            );
            let ratio = planned.used.cpu_s / running.cpu_s;
            let peak = planned.used.peak_mib.ceil();
            report.target(
                &format!("The plan of `{}` for {} {name}", words[0], count(rows)),
                "under 128 MiB; at most 2x the CPU time of their run",
                format!(
                    "{peak} MiB; {:.1}x: {:.1} s against {:.1} s",
                    (ratio * 10.0).ceil() / 10.0,
                    planned.used.cpu_s,
                    running.cpu_s
                ),
                peak < 128.0 && ratio <= 2.0,
            );
        }
    }
    Ok(())
}

fn corrected(shape: Shape, rows: u64) -> Result<Input> {
    let quantity = COLUMNS.iter().position(|name| *name == "quantity");
    let quantity = quantity.expect("usage has one");
    Input::create("corrected.csv", |out| {
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(COLUMNS)?;
        let kept = (0..rows).filter(|number| number % 100 >= PER_CENT);
        for number in kept.chain(rows..rows + rows * PER_CENT / 100) {
            let mut row = shape.row(number);
            if number < rows && number % 100 < 2 * PER_CENT {
                row[quantity] = "0.5".into();
            }
            csv.write_record(row)?;
        }
        Ok(csv.flush()?)
    })
}
