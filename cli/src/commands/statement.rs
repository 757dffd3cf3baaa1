//! `meterpost trace --account`.

use std::path::PathBuf;

use anyhow::Result;
use jiff::civil::Date;

use crate::context::Context;
use crate::exit::Exit;
use crate::export::{self, Delimiter, Piped};
use crate::home::Home;
use crate::print::some_runs;

#[derive(clap::Args)]
#[group(id = "statement")]
pub struct Arguments {
    /// Write every record behind this account's invoice lines as CSV
    #[arg(long, value_name = "NUMBER", requires_all = ["from", "to"], conflicts_with_all = ["key", "run", "since"])]
    account: Option<String>,
    /// With --account: the first day of usage, in the tenant's time zone
    #[arg(long, value_name = "DATE", requires = "account")]
    from: Option<Date>,
    /// With --account: the last day, which is included
    #[arg(long, value_name = "DATE", requires = "account")]
    to: Option<Date>,
    /// With --account: a file for the CSV, in place of standard output
    #[arg(long, short, value_name = "FILE", requires = "account")]
    output: Option<PathBuf>,
    /// With --account: what parts the cells [default: comma]
    #[arg(long, value_enum, requires = "account")]
    delimiter: Option<Delimiter>,
}

/// `None`: no account is named.
pub async fn write(
    arguments: &Arguments,
    stream: Option<&str>,
    home: &Home,
    context: &Context,
) -> Result<Option<Exit>> {
    let (Some(account), Some(from), Some(to)) = (&arguments.account, arguments.from, arguments.to)
    else {
        return Ok(None);
    };
    let out = &context.out;
    home.progress.busy("Reading the logs and the evidence");
    let statement = home.engine.statement(account, stream, from, to).await;
    home.progress.hide();
    let mut statement = statement?;
    let delimiter = arguments.delimiter.unwrap_or(Delimiter::Comma) as u8;
    match &arguments.output {
        Some(path) => statement.write_csv(export::create(path)?, delimiter)?,
        None if out.is_json() => {
            for entry in &mut statement.entries {
                out.json(&entry?);
            }
        }
        None => statement.write_csv(Piped(out), delimiter)?,
    }
    for (unit, total) in &statement.totals {
        out.note(format_args!(
            "Delivered to {account} from {from} to {to}: {total} {unit}"
        ));
    }
    let mut is_whole = !statement.totals.is_empty();
    if !is_whole {
        out.note(format_args!(
            "No record of {account} is from those days. Spell the account as it is sent."
        ));
    }
    for (runs, why) in [
        (
            &statement.unfinished_runs,
            "Not finished, so more may follow",
        ),
        (
            &statement.runs_without_logs,
            "Not listed in full, as Success logs are gone",
        ),
    ] {
        if !runs.is_empty() {
            out.note(format_args!("{why}: {}.", some_runs(runs)));
            is_whole = false;
        }
    }
    Ok(Some(Exit::well_if(is_whole)))
}
