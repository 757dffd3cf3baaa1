//! `meterpost resume`.

use anyhow::Result;
use meterpost_engine::RunId;

use crate::context::Context;
use crate::exit::{Exit, wrong_call};
use crate::follow;
use crate::home::Home;
use crate::print::count;

const EXAMPLES: &str = "\
Examples:
  meterpost resume api-calls
  meterpost resume 20260304-101500-0a1b2c3d --note 'The launch was on that day'";

/// Lift a stream's stop and finish its open runs, or let a held run go
///
/// With a stream, it also finishes the runs that a killed command or a paused connection left open.
/// A held run stays held until it is named.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A stream of the configuration, or a held run
    #[arg(value_name = "STREAM|RUN")]
    stream: String,
    /// Who lets the run go and why, for its receipt
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

pub async fn execute(Arguments { stream, note }: Arguments, context: &Context) -> Result<Exit> {
    let home = context.home_as_deployed().await?;
    let is_stream = home.engine.setup().routes.contains_key(&stream);
    if let (Ok(run), false) = (stream.parse(), is_stream) {
        return resume_run(context, &home, run, note).await;
    }
    if note.is_some() {
        return Err(wrong_call("--note is for a held run; give its id"));
    }
    let route = home.engine.setup().route(&stream)?;
    // Read first: a stack may finish them as soon as the stop is lifted.
    let overview = home.engine.overview(route.vendor()).await?;
    let is_own = |name: &str| name == stream || name == route.first_name();
    let open = overview.open.iter().map(|run| &run.receipt);
    let open = open.filter(|run| is_own(&run.stream)).map(|run| run.run);
    let handed = overview.handovers.iter().filter(|run| is_own(&run.stream));
    let runs: Vec<_> = open.chain(handed.map(|run| run.run)).collect();

    if home.engine.resume(&stream).await?.is_some() {
        context
            .out
            .note(format_args!("Stream `{stream}` is no longer stopped."));
    } else if runs.is_empty() {
        context.out.note(format_args!(
            "Stream `{stream}` is not stopped and has no open runs."
        ));
    }
    if !runs.is_empty() {
        follow::wake(&home, route.vendor()).await?;
    }
    follow::and_print(context, &home, &runs).await
}

async fn resume_run(
    context: &Context,
    home: &Home,
    run: RunId,
    note: Option<String>,
) -> Result<Exit> {
    let decided = home.engine.resume_run(run, note).await?;
    if let others @ 1.. = decided.runs.len() - 1 {
        context.out.note(format_args!(
            "Also resuming {}, held for the same reason.",
            count(others, "other run")
        ));
    }
    follow::wake(home, &decided.vendor).await?;
    follow::and_print(context, home, &decided.runs).await
}
