//! `meterpost undo`.

use anyhow::Result;
use meterpost_engine::RunId;

use crate::context::Context;
use crate::correction::Approval;
use crate::exit::Exit;

const EXAMPLES: &str = "\
Examples:
  meterpost undo 20260304-101500-0a1b2c3d --note 'wrong divisor'
  meterpost undo 20260304-101500-0a1b2c3d --note 'wrong divisor' --yes --plan 3fa94c01d7be";

/// Take back what runs billed or accrued, so that their files can be run again
///
/// It prints a plan, and changes nothing without a yes. It covers the runs' replays, and the runs
/// that `then` made of them. Invoiced usage stays, and is listed for a credit memo, or offset
/// with --offset-on.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// As their receipts name them
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<RunId>,

    #[command(flatten)]
    approval: Approval,
}

pub async fn execute(Arguments { runs, approval }: Arguments, context: &Context) -> Result<Exit> {
    let home = context.home().await?;
    let earlier = approval.finish_earlier(context, &home).await?;
    home.progress.busy("Planning");
    let plan = home.engine.plan_undo(&runs, approval.offset_on).await?;
    Ok(earlier.max(approval.apply(context, &home, plan).await?))
}
