//! Other mappings, vendors, inputs and commands, through the command line.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use meterpost_simulator::Options;
use serde_json::Value;

use crate::laptop::{Laptop, tenants};
use crate::process::Used;
use crate::report::{Report, count, rounded};
use crate::streams::{self, STREAM, zuora_with};
use crate::usage::{ACCOUNTS, Shape};

fn add(report: &mut Report, what: &str, records: u64, used: Used) {
    report.row(
        &[
            "Through the command",
            "Records",
            "Records a CPU-second",
            "Seconds",
            "MiB",
        ],
        &[
            what,
            &count(records),
            &rounded(records as f64 / used.cpu_s),
            &format!("{:.2}", used.wall_s),
            &rounded(used.peak_mib.ceil()),
        ],
    );
}

pub async fn measure(rows: u64, report: &mut Report) -> Result<()> {
    mappings(rows, report).await?;
    inputs_and_vendors(rows, report).await?;
    commands(rows, report).await
}

async fn mappings(rows: u64, report: &mut Report) -> Result<()> {
    let input = Shape::Plain.file(0..rows)?;
    let mut table = String::from("customer,plan,from,until\n");
    for account in 0..ACCOUNTS {
        writeln!(
            table,
            "A-{account:08},S-{account}-1,,2026-03-14\nA-{account:08},S-{account}-2,2026-03-15,"
        )?;
    }
    for (what, quantity, more, settings) in [
        ("Four plain fields", "quantity", "", ""),
        (
            "`multiply`, `divide`, `round`",
            "{ from: quantity, multiply: 3, divide: 7, round: 6 }",
            "",
            "",
        ),
        (
            "`template`",
            "quantity",
            "Description: { template: '{description} for {subscription}' }",
            "",
        ),
        (
            "`lookup`",
            "quantity",
            "Description: { from: unit, lookup: { MEGABYTE: a, GIGABYTE: b, HOUR: c } }",
            "",
        ),
        (
            "`capture` and `case`",
            "quantity",
            r"Description: { from: description, capture: ' (\w+)-', case: upper }",
            "",
        ),
        (
            "`table` of 200,000 rows, with dates",
            "quantity",
            "SubscriptionNumber: { table: plans.csv, match: { customer: account }, take: plan, valid: [from, until] }",
            "",
        ),
        (
            "`where` and `not_before`",
            "quantity",
            "",
            "where: { unit: { not: [DAY] }, quantity: { above: 0 } }, not_before: 2026-01-01,",
        ),
    ] {
        let map = format!(
            "AccountNumber: account, UOM: unit, StartDateTime: time, Quantity: {quantity}, {more}"
        );
        let laptop =
            Laptop::new(&zuora_with("[id]", &format!("{settings} map: {{ {map} }}"))).await?;
        std::fs::write(laptop.folder.path().join("plans.csv"), &table)?;
        add(
            report,
            what,
            rows,
            laptop.run(&[input.path()], rows, "delivered").await?,
        );
    }
    Ok(())
}

async fn inputs_and_vendors(rows: u64, report: &mut Report) -> Result<()> {
    let zuora = || streams::zuora("[id]");
    for (what, stream, shape, rows, outcome) in [
        ("One row", zuora(), Shape::Plain, 1, "delivered"),
        ("107 columns", zuora(), Shape::Wide, rows, "delivered"),
        ("Long text", zuora(), Shape::LongText, rows, "delivered"),
        (
            "All rows rejected",
            zuora(),
            Shape::Unreadable,
            rows,
            "rejected",
        ),
        (
            "Active Rating",
            streams::active_rating(),
            Shape::Plain,
            rows,
            "delivered",
        ),
        (
            "Gotransverse, 300 SRIDs",
            streams::gotransverse(),
            Shape::Unequal(300),
            rows,
            "delivered",
        ),
        (
            "Gotransverse, 2 events an SRID",
            streams::gotransverse(),
            Shape::Plain,
            rows,
            "delivered",
        ),
        (
            "SAP, 100 customers",
            streams::sap(),
            Shape::Customers(100),
            rows,
            "delivered",
        ),
        (
            "SAP, then Zuora",
            streams::sap_then_zuora(),
            Shape::Customers(100),
            rows,
            "delivered",
        ),
    ] {
        let (laptop, input) = (Laptop::new(&stream).await?, shape.file(0..rows)?);
        add(
            report,
            what,
            rows,
            laptop.run(&[input.path()], rows, outcome).await?,
        );
    }
    Ok(())
}

async fn commands(rows: u64, report: &mut Report) -> Result<()> {
    let options = Options {
        keep_books: true,
        ..tenants(0)
    };
    let laptop = Laptop::with(options, None, &streams::zuora("[id]")).await?;
    let (good, bad) = (
        Shape::Plain.file(0..rows)?,
        Shape::Unreadable.file(rows..rows * 2)?,
    );
    laptop.run(&[good.path()], rows, "delivered").await?;
    let rejected = laptop
        .command(&["run", "--json", STREAM], &[bad.path()])
        .await?;
    let receipt: Value = serde_json::from_str(&rejected.output)?;
    let run = receipt["run"].as_str().context("a receipt names its run")?;
    let [id, ..] = Shape::Plain.row(rows - 1);
    let path = good.path().to_str().context("the path is not text")?;
    for words in [
        &["preview", STREAM, path][..],
        &["status"],
        &["trace", &id],
        &["report"],
        &["errors", run],
        &["replay", run],
        &[
            "reconcile",
            STREAM,
            "--from",
            "2026-03-01",
            "--to",
            "2026-03-31",
        ],
        &["adopt", STREAM, "--from", "2026-03-01"],
    ] {
        let ended = laptop.command(words, &[]).await?;
        ensure!(
            matches!(ended.status, Some(0 | 1)),
            "{words:?}: {}",
            ended.errors
        );
        add(report, &format!("`{}`", words[0]), rows, ended.used);
    }
    Ok(())
}

pub async fn measure_full_ledger(rows: u64, report: &mut Report) -> Result<()> {
    // Sums fill the ledger with the least logging and sending.
    let map = "map: { AccountNumber: { value: A-1 }, UOM: unit, Quantity: quantity, StartDateTime: time }";
    let laptop = Laptop::new(&zuora_with(
        "[id]",
        &format!("aggregate: {{ every: 1d }}, {map}"),
    ))
    .await?;
    let mut keys = 0;
    let mut run = async |records| {
        keys += records;
        let used = laptop
            .run(
                &[Shape::Plain.file(keys - records..keys)?.path()],
                records,
                "accrued",
            )
            .await?;
        std::fs::remove_dir_all(laptop.folder.path().join(".meterpost/accrued"))?;
        anyhow::Ok(used)
    };
    for records in [1, 1000, rows] {
        add(
            report,
            "Summed, on a new ledger",
            records,
            run(records).await?,
        );
    }
    for _ in 0..10 {
        run(rows * 5).await?;
    }
    for records in [1, 1000, rows] {
        add(
            report,
            &format!("Summed, on a ledger of {} keys", count(rows * 50)),
            records,
            run(records).await?,
        );
    }
    Ok(())
}
