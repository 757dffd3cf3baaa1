//! `meterpost cancel`.

use anyhow::{Context as _, Result};
use meterpost_engine::RunId;

use crate::context::Context;
use crate::exit::Exit;
use crate::home::Place;

/// Withdraw a file's run that has not begun to send
///
/// The run ends as refused, and the file can be run again. A run that has begun cannot be
/// cancelled, as some of its records may be billed.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  meterpost cancel 20260304-101500-0a1b2c3d")]
pub struct Arguments {
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<RunId>,
}

pub async fn execute(Arguments { runs }: Arguments, context: &Context) -> Result<Exit> {
    let (out, home) = (&context.out, context.home_as_deployed().await?);
    // A deliverer that lost a run from under it would have to give up its other requests too.
    let _lock = match &home.place {
        Place::Folder(state) => Some(state.try_lock()?.context(
            "another command is delivering from this state folder; try again when it has ended",
        )?),
        Place::Stack(_) => None,
    };
    for run in runs {
        let receipt = home.engine.cancel(run).await?;
        if out.is_json() {
            out.json(&receipt);
        } else {
            out.line(format_args!(
                "Run {run} is cancelled. It sent nothing of {}.",
                receipt.source
            ));
        }
    }
    Ok(Exit::Well)
}
