//! `meterpost flush`.

use anyhow::Result;

use crate::context::Context;
use crate::exit::Exit;
use crate::follow;

const EXAMPLES: &str = "\
Examples:
  meterpost flush tokens
  meterpost flush tokens --all      Before a bill run";

/// Send what a stream's aggregates are owed
///
/// Each aggregate that is due gets one record: its rounded value, less what was sent for it before.
/// `run` does this after its last file, and a stack's schedule each minute.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A stream of the configuration
    stream: String,
    /// Also send periods that are still open, or within their `wait`
    #[arg(long)]
    all: bool,
}

pub async fn execute(Arguments { stream, all }: Arguments, context: &Context) -> Result<Exit> {
    let home = context.home_as_deployed().await?;
    let flushes = follow::flush(context, &home, &stream, all).await?;
    if flushes.is_empty() {
        context
            .out
            .note(format_args!("Stream `{stream}` has nothing to send."));
    }
    let exit = follow::print(context, &flushes);
    follow::note_waiting(context, &home, &stream).await?;
    Ok(exit)
}
