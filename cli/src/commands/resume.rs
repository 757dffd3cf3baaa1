//! `meterpost resume`.

use anyhow::Result;

use crate::context::Context;
use crate::exit::Exit;
use crate::follow;

const EXAMPLES: &str = "\
Examples:
  meterpost resume api-calls";

/// Lift a stream's stop, and finish its open runs
///
/// It also finishes the runs that a killed command or a paused connection left open.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A stream of the configuration
    stream: String,
}

pub async fn execute(Arguments { stream }: Arguments, context: &Context) -> Result<Exit> {
    let home = context.home_as_deployed().await?;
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
