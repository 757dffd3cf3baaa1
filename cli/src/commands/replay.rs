//! `meterpost replay`.

use std::path::PathBuf;

use anyhow::Result;
use meterpost_core::quoted;
use meterpost_engine::RunId;
use meterpost_engine::operate::{Fixed, Replay};

use crate::context::Context;
use crate::exit::Exit;
use crate::follow;
use crate::input::InputFile;
use crate::print::count;

const EXAMPLES: &str = "\
Examples:
  meterpost replay 20260304-101500-0a1b2c3d              After fixing the tenant or the mapping
  meterpost replay 20260304-101500-0a1b2c3d errors.csv   After fixing the records";

/// Send a run's rejected and failed records again, as they were or as fixed
///
/// They become a new run under the current configuration. Each keeps its key, so repeating a
/// replay bills nothing twice.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// As its receipt names it
    run: RunId,
    /// The file that `errors` wrote, as CSV or a workbook. Only its rows are sent
    fixed: Option<PathBuf>,
}

pub async fn execute(Arguments { run, fixed }: Arguments, context: &Context) -> Result<Exit> {
    let input = fixed.as_deref().map(InputFile::find).transpose()?;
    let (home, out) = (context.home().await?, &context.out);
    let fixed = match &input {
        Some(input) => Some(Fixed {
            name: &input.name,
            file: input.open()?,
        }),
        None => None,
    };
    home.progress.busy("Reading the errors");
    let replay = home.engine.replay(run, fixed).await;
    home.progress.hide();
    let replay = replay?;
    remarks(run, &replay).iter().for_each(|line| out.note(line));
    let Some(receipt) = replay.receipt else {
        return Ok(Exit::Well);
    };
    follow::wake(&home, home.engine.setup().route(&receipt.stream)?.vendor()).await?;
    follow::and_print(context, &home, &[receipt.run]).await
}

fn remarks(run: RunId, replay: &Replay) -> Vec<String> {
    let mut lines = vec![match &replay.receipt {
        Some(receipt) => format!(
            "Replaying {} of run {run}.",
            count(receipt.records.read, "record")
        ),
        None => format!("Run {run} has nothing to replay."),
    }];
    for (column, records) in &replay.changed {
        lines.push(format!(
            "The file changes {} in {}.",
            quoted(column),
            count(*records, "record")
        ));
    }
    if replay.left_out > 0 {
        lines.push(format!(
            "The file has no row for {}, which this leaves unsent.",
            count(replay.left_out, "other record")
        ));
    }
    if replay.settled > 0 {
        lines.push(format!(
            "Left out: {} that a replay, a write-off or a correction has settled.",
            count(replay.settled, "record")
        ));
    }
    lines
}
