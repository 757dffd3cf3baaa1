//! What little usage costs: a lost reply, runs of one record, and many small files.

use std::path::Path;

use anyhow::{Result, ensure};
use meterpost_simulator::{Fault, Options, Vendor};

use crate::laptop::{Laptop, booked, tenants};
use crate::process::Used;
use crate::report::{Report, count};
use crate::streams;
use crate::usage::Shape;

const RECORDS_PER_REQUEST: u64 = 50;
const TENANT_RECORDS: u64 = 30_000;
const WAITING_RUNS: u64 = 300;

pub async fn measure(files: u64, report: &mut Report) -> Result<()> {
    lost_reply(report).await?;
    waiting_runs(report).await?;
    small_files(files, report).await
}

async fn lost_reply(report: &mut Report) -> Result<()> {
    // The queries and their rows, for a full tenant and then one request more.
    let reads = async |fault: Option<Fault>| {
        let options = Options {
            keep_books: true,
            ..tenants(0)
        };
        let laptop = Laptop::with(options, None, &streams::zuora("[id]")).await?;
        let passes = (0..TENANT_RECORDS / RECORDS_PER_REQUEST).map(|_| Fault::Pass);
        laptop.vendors.script(Vendor::Zuora, passes.chain(fault));
        let records = TENANT_RECORDS + RECORDS_PER_REQUEST;
        let input = Shape::Plain.file(0..records)?;
        laptop.run(&[input.path()], records, "delivered").await?;
        ensure!(booked(&laptop.vendors) == records, "some are billed twice");
        Ok(laptop.vendors.stats().zuora)
    };
    let calm = reads(None).await?;
    let lost = reads(Some(Fault::LostReply)).await?;
    ensure!(lost.faults == 1, "no reply was lost");
    let queries = lost.reads - calm.reads;
    let rows = lost.usage_rows_read - calm.usage_rows_read;
    report.target(
        &format!(
            "Settling one lost reply, on a tenant of {} records",
            count(TENANT_RECORDS)
        ),
        "about the request's 50 rows, in under 10 queries",
        format!("rows: {}; queries: {queries}", count(rows)),
        rows < 2 * RECORDS_PER_REQUEST && queries < 10,
    );
    Ok(())
}

async fn waiting_runs(report: &mut Report) -> Result<()> {
    for (api, stream) in [
        ("Zuora Usage", streams::zuora("[id]")),
        ("Active Rating", streams::active_rating()),
        ("Gotransverse, for one SRID", streams::gotransverse()),
    ] {
        let laptop = Laptop::with(tenants(200), None, &stream).await?;
        run_files(&laptop, Shape::Customers(1), WAITING_RUNS, 1).await?;
        let stats = laptop.vendors.stats();
        let requests = stats.zuora.writes + stats.gotransverse.writes;
        let target = WAITING_RUNS / RECORDS_PER_REQUEST;
        report.target(
            &format!("{WAITING_RUNS} waiting runs of one record each, to {api}"),
            &format!("{target} requests"),
            format!("{requests} requests"),
            requests <= target,
        );
    }
    let laptop = Laptop::with(tenants(200), None, &streams::zuora("[id]")).await?;
    let used = run_files(&laptop, Shape::Plain, WAITING_RUNS, 1).await?;
    let stats = laptop.vendors.stats().zuora;
    report.beside_targets(
        "The same to Zuora Usage, each for another account",
        &format!(
            "{} requests and {} queries, in {:.1} s",
            stats.writes, stats.reads, used.wall_s
        ),
    );
    Ok(())
}

async fn small_files(files: u64, report: &mut Report) -> Result<()> {
    let laptop = Laptop::new(&streams::zuora("[id]")).await?;
    let used = run_files(&laptop, Shape::Plain, files, 10).await?;
    let seconds = (used.wall_s * 10.0).ceil() / 10.0;
    let target_s = files as f64 / 2000.0;
    report.target(
        &format!("{} files of 10 rows", count(files)),
        &format!("{target_s} s, under 128 MiB"),
        format!(
            "{seconds} s ({:.1} s of CPU), {} MiB",
            used.cpu_s,
            used.peak_mib.ceil()
        ),
        seconds <= target_s && used.peak_mib < 128.0,
    );
    Ok(())
}

/// In one command.
async fn run_files(laptop: &Laptop, shape: Shape, files: u64, rows: u64) -> Result<Used> {
    let names: Vec<_> = (0..files).map(|file| format!("{file}.csv")).collect();
    for (file, name) in (0..).zip(&names) {
        let csv = shape.csv(file * rows..(file + 1) * rows)?;
        std::fs::write(laptop.folder.path().join(name), csv)?;
    }
    let paths: Vec<_> = names.iter().map(Path::new).collect();
    laptop.run(&paths, files * rows, "delivered").await
}
