//! `trace --account`: one account's month, out of many records.

use anyhow::{Context, Result, ensure};

use super::meters::token_logs;
use crate::laptop::Laptop;
use crate::report::{Report, count};
use crate::streams::zuora_with;

const ACCOUNT: &str = "A-00000007";
const MAP: &str =
    "map: { AccountNumber: account, UOM: model, Quantity: input_tokens, StartDateTime: time }";
const SECONDS_MAX: f64 = 10.0;
const MIB_MAX: f64 = 128.0;

pub async fn measure(rows: u64, report: &mut Report) -> Result<()> {
    let input = token_logs(rows, false)?;
    let mut expected = (0, 0);
    for row in csv::Reader::from_path(input.path())?.byte_records() {
        let row = row?;
        if &row[1] == ACCOUNT.as_bytes() {
            expected.0 += 1;
            expected.1 += str::from_utf8(&row[3])?.parse::<u64>()?;
        }
    }
    for (outcome, aggregate) in [("accrued", "aggregate: { every: 1d }, "), ("delivered", "")] {
        let laptop = Laptop::new(&zuora_with("[id]", &format!("{aggregate}{MAP}"))).await?;
        laptop.run(&[input.path()], rows, outcome).await?;
        let words = [
            "trace",
            "--account",
            ACCOUNT,
            "--from",
            "2026-03-01",
            "--to",
            "2026-03-31",
        ];
        let ended = laptop.command(&words, &[]).await?;
        ensure!(ended.status == Some(0), "{}", ended.errors);
        let mut listed = (0, 0);
        for row in csv::Reader::from_reader(ended.output.as_bytes()).records() {
            listed.0 += 1;
            listed.1 += row?.get(3).context("no quantity")?.parse::<u64>()?;
        }
        ensure!(listed == expected, "it lists {listed:?} for {expected:?}");
        let used = ended.used;
        report.target(
            &format!(
                "`trace --account`: {} of {} {outcome} records",
                count(listed.0),
                count(rows)
            ),
            &format!("under {SECONDS_MAX} s and {MIB_MAX} MiB"),
            format!(
                "{:.1} s ({:.1} of CPU), {} MiB",
                used.wall_s,
                used.cpu_s,
                used.peak_mib.ceil()
            ),
            used.wall_s < SECONDS_MAX && used.peak_mib < MIB_MAX,
        );
    }
    Ok(())
}
