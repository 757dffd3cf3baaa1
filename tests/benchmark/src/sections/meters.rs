//! Aggregates: rows per CPU-second beside DuckDB, what is kept of each row, and memory.

use std::path::Path;

use anyhow::{Result, ensure};
use fastrand::Rng;
use jiff::Timestamp;

use super::cpu::{ROUNDS, ratio};
use crate::laptop::{Laptop, booked};
use crate::report::{Report, count};
use crate::streams::zuora_with;
use crate::usage::{FIRST_SECOND, Input};

const PEER: &str = "sum_usage.py";
const ACCOUNTS: u64 = 1000;
const SECONDS: u64 = 7 * 86_400;

const SUMS: &str = "aggregate: { every: 1d }, \
    map: { AccountNumber: account, UOM: model, Quantity: input_tokens, StartDateTime: time }";
const CHARGES: &str = "aggregate: { every: 1d }, map: { AccountNumber: account, StartDateTime: time }, \
    fields: { uncached: input_tokens - cached_tokens, output: 'ceil(output_tokens / 10) * 10' }, charges: { \
    input: { map: { UOM: { value: Input }, Quantity: uncached } }, \
    cached: { map: { UOM: { value: Cached }, Quantity: cached_tokens } }, \
    output: { map: { UOM: { value: Output }, Quantity: output } } }";
const ONE_EACH: &str = "aggregate: { every: 1d }, \
    map: { AccountNumber: id, UOM: model, Quantity: input_tokens, StartDateTime: time }";
const DISTINCT: &str = "aggregate: { every: 1mo, cycle_day: 1, take: distinct, of: id }, \
    map: { AccountNumber: account, UOM: model, StartDateTime: time }";

/// A week of token logs in the order of their times. With `has_uuids`, one row in 50 is repeated.
pub fn token_logs(rows: u64, has_uuids: bool) -> Result<Input> {
    Input::create("tokens.csv", |out| {
        writeln!(
            out,
            "id,account,model,input_tokens,cached_tokens,output_tokens,time"
        )?;
        for place in 0..rows {
            let number = place - u64::from(has_uuids && place % 50 == 49) * 20;
            let mut rng = Rng::with_seed(number.wrapping_mul(0x2545_f491_4f6c_dd1d));
            if has_uuids {
                let [a, b, c] = [rng.u16(..), rng.u16(..), rng.u16(..)];
                write!(
                    out,
                    "{:08x}-{a:04x}-{b:04x}-{c:04x}-{:012x}",
                    rng.u32(..),
                    rng.u64(..1 << 48)
                )?;
            } else {
                write!(out, "req-{number:010}")?;
            }
            let model = ["small", "medium", "large"][rng.usize(..3)];
            let input = rng.u32(100..20_000);
            let time = Timestamp::from_second(FIRST_SECOND + (number * SECONDS / rows) as i64)?;
            writeln!(
                out,
                ",A-{:08},{model},{input},{},{},{time}",
                rng.u64(..ACCOUNTS),
                rng.u32(1..input),
                rng.u32(1..4000)
            )?;
        }
        Ok(())
    })
}

pub async fn measure(rows: u64, report: &mut Report) -> Result<()> {
    let numbered = token_logs(rows, false)?;
    let uuids = token_logs(rows, true)?;
    let cases = [
        ("daily sums", SUMS, &numbered, rows, Some(2.0)),
        (
            "daily sums, random UUIDs, 2% repeats",
            SUMS,
            &uuids,
            rows - rows / 50,
            None,
        ),
        ("daily sums, all repeats", SUMS, &numbered, 0, None),
        (
            "two `fields` and three `charges`",
            CHARGES,
            &numbered,
            3 * rows,
            Some(1.0),
        ),
    ];
    for (what, settings, input, accrued, target) in cases {
        let mut best = [f64::MAX; 2];
        let mut kept_bytes = 0;
        for _ in 0..ROUNDS {
            let stream = zuora_with("[id]", settings);
            let (ours, peers) = (Laptop::new(&stream).await?, Laptop::new(&stream).await?);
            let option = (settings == CHARGES).then_some("charges");
            let run_both = async |accrued| {
                let before = booked(&ours.vendors);
                let our_run = ours.run(&[input.path()], accrued, "accrued").await?;
                let sent = booked(&ours.vendors) - before;
                anyhow::Ok([
                    our_run,
                    peers.run_peer(PEER, input.path(), option, sent).await?,
                ])
            };
            if accrued == 0 {
                run_both(rows).await?;
            }
            let used = run_both(accrued).await?;
            ensure!(
                ours.vendors.totals() == peers.vendors.totals(),
                "the two billed different totals"
            );
            best = [0, 1].map(|side| best[side].min(used[side].cpu_s));
            let state = ours.folder.path().join(".meterpost");
            kept_bytes = size(&state.join("keys"))? + size(&state.join("accrued"))?;
        }
        let [ours, peers] = best;
        let what = format!("{} rows, `key: [id]`, {what}", count(rows));
        let measured = ratio(rows, ours, peers);
        match target {
            Some(target) => report.target(
                &format!("{what}: rows per CPU-second"),
                &format!("{target}x DuckDB"),
                measured,
                peers / ours >= target,
            ),
            None => report.beside_targets(&what, &measured),
        }
        if settings == SUMS && accrued > 0 {
            let bytes = kept_bytes.div_ceil(rows);
            report.target(
                "The keys and evidence kept for each of those rows",
                "under 80 bytes",
                format!("{bytes} bytes"),
                bytes < 80,
            );
        }
    }
    drop((numbered, uuids));
    measure_memory(rows, report).await
}

async fn measure_memory(rows: u64, report: &mut Report) -> Result<()> {
    let large = token_logs(5 * rows, false)?;
    let small = token_logs(rows / 2, false)?;
    for (what, settings, input, rows) in [
        ("rows in daily sums", SUMS, &large, 5 * rows),
        ("distinct values", DISTINCT, &large, 5 * rows),
        (
            "aggregates, accrued and flushed",
            ONE_EACH,
            &small,
            rows / 2,
        ),
    ] {
        let laptop = Laptop::new(&zuora_with("[id]", settings)).await?;
        let peak = laptop
            .run(&[input.path()], rows, "accrued")
            .await?
            .peak_mib
            .ceil();
        report.target(
            &format!("{} {what}", count(rows)),
            "under 128 MiB",
            format!("{peak} MiB"),
            peak < 128.0,
        );
    }
    Ok(())
}

fn size(path: &Path) -> Result<u64> {
    if !path.is_dir() {
        return Ok(path.metadata()?.len());
    }
    path.read_dir()?.map(|entry| size(&entry?.path())).sum()
}
