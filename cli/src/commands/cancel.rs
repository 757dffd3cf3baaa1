//! `meterpost cancel`.

use anyhow::{Context as _, Result};
use meterpost_engine::{Error, RunId, Status};

use crate::context::Context;
use crate::exit::Exit;
use crate::follow;
use crate::home::Place;

/// Withdraw a run that has not begun to send, or whose files are lost
///
/// The run ends as refused, and its file can be run again. A held batch of messages keeps its
/// records as errors. One that has begun can be cancelled only
/// if its files under `work/` are missing or damaged; its stream then needs `adopt`.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  meterpost cancel 20260304-101500-0a1b2c3d")]
pub struct Arguments {
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<RunId>,
}

pub async fn execute(Arguments { runs }: Arguments, context: &Context) -> Result<Exit> {
    let (out, home) = (&context.out, context.home_as_deployed().await?);
    let (mut keeping, mut withdrawing) = (Vec::new(), Vec::new());
    for run in runs {
        match home.engine.cancel_keeping_records(run).await? {
            Some(decided) => keeping.push(decided),
            None => withdrawing.push(run),
        }
    }
    for decided in keeping {
        follow::wake(&home, &decided.vendor).await?;
        let ended = follow::to_end(context, &home, &decided.runs).await?;
        follow::print(context, &ended);
    }
    if withdrawing.is_empty() {
        return Ok(Exit::Well);
    }
    // A deliverer that lost a run from under it would have to give up its other requests too.
    let lock = match &home.place {
        Place::Folder(state) => Some(state.try_lock()?.context(
            "another command is delivering from this state folder; try again when it has ended",
        )?),
        Place::Stack(_) => None,
    };
    for run in withdrawing {
        let receipt = match home.engine.cancel(run).await {
            Err(refusal @ Error::WrongCall(_)) => home
                .engine
                .give_up_run(run, lock.is_some())
                .await?
                .ok_or(refusal)?,
            cancelled => cancelled?,
        };
        if out.is_json() {
            out.json(&receipt);
        } else if let (Status::Complete, Some(advice)) = (receipt.status, &receipt.reason) {
            out.line(format_args!("Run {run} is cancelled: {advice}."));
        } else {
            out.line(format_args!(
                "Run {run} is cancelled. It sent nothing of {}.",
                receipt.source
            ));
        }
    }
    Ok(Exit::Well)
}
