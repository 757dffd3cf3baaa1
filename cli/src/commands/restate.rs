//! `meterpost restate`.

use std::path::PathBuf;

use anyhow::Result;
use jiff::civil::Date;
use meterpost_engine::operate::{RestatedFile, Restatement};

use crate::context::Context;
use crate::correction::Approval;
use crate::exit::Exit;
use crate::input::InputFile;

const EXAMPLES: &str = "\
Examples:
  meterpost restate api-calls week.csv --from 2026-11-02 --to 2026-11-08 --note 'export v2'
  meterpost restate api-calls week.csv --from 2026-11-02 --to 2026-11-08 --account A-17 --note 'ticket 881'";

/// Make the bill for some days agree with corrected files
///
/// The files, under today's configuration, are the whole truth for those days: what they lack is
/// withdrawn. It prints a plan, changes nothing without a yes, and touches only what differs.
/// Invoiced usage stays, and its difference is listed for a credit memo, or sent with --offset-on.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A stream of the configuration
    stream: String,

    /// Together they hold all usage of those days
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The first day, in the tenant's time zone
    #[arg(long, value_name = "DATE")]
    from: Date,

    /// The last day
    #[arg(long, value_name = "DATE")]
    to: Date,

    /// Only these accounts or services, as they are sent. Can be repeated
    #[arg(long = "account", value_name = "ACCOUNT", value_delimiter = ',')]
    accounts: Vec<String>,

    /// Look up unchanged records however many they are, to mend any that someone deleted or changed
    #[arg(long)]
    look_up_all: bool,

    #[command(flatten)]
    approval: Approval,
}

pub async fn execute(arguments: Arguments, context: &Context) -> Result<Exit> {
    let Arguments {
        stream, approval, ..
    } = &arguments;
    let home = context.home().await?;
    let inputs = InputFile::all_for_stream(&arguments.files, stream, home.engine.setup(), context)?;
    let earlier = approval.finish_earlier(context, &home).await?;
    let opened: Vec<_> = inputs.iter().map(InputFile::open).collect::<Result<_>>()?;
    let files = inputs
        .iter()
        .zip(&opened)
        .map(|(input, file)| RestatedFile {
            arrival: input.arrival(file),
            file: file.clone(),
        });
    let asked = Restatement {
        stream,
        from: arguments.from,
        to: arguments.to,
        accounts: &arguments.accounts,
        looks_up_all: arguments.look_up_all,
        offset_on: approval.offset_on,
    };
    home.progress.busy("Planning");
    let planned = home.engine.plan_restatement(asked, files.collect()).await;
    let mut read = inputs.iter().zip(&opened);
    if let Err(change) = read.try_for_each(|(input, file)| input.check(file)) {
        if let Ok(plan) = planned {
            home.engine.discard_correction(plan).await;
        }
        return Err(change);
    }
    Ok(earlier.max(approval.apply(context, &home, planned?).await?))
}
