//! `meterpost adopt`.

use anyhow::Result;
use jiff::civil::Date;
use meterpost_engine::operate::Coverage;

use crate::context::Context;
use crate::exit::Exit;
use crate::print::{Table, count, number};

const EXAMPLES: &str = "\
Examples:
  meterpost adopt api-calls --from 2026-01-01
  meterpost adopt data --from 2026-01-01 --account 1001 --account 1002";

/// Rebuild a stream's keys from the vendor's books
///
/// Use it when a ledger or its `keys/` is lost or restored from a backup, or to move from a laptop
/// to a stack. What the vendor holds of the
/// stream then counts as a duplicate. The stream needs its old name (or `was`) and its old `key`.
/// It sends nothing, and can be repeated.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A stream of the configuration
    stream: String,
    /// The first day of usage that could come again, in the tenant's time zone
    #[arg(long, value_name = "DATE")]
    from: Date,
    /// For Gotransverse, which lists usage only by account. Repeat it, or part several with commas
    #[arg(long = "account", value_name = "NUMBER", value_delimiter = ',')]
    accounts: Vec<String>,
}

pub async fn execute(arguments: Arguments, context: &Context) -> Result<Exit> {
    let Arguments {
        stream,
        from,
        accounts,
    } = arguments;
    let (home, out) = (context.home().await?, &context.out);
    let lock = home.lock_out_deliveries()?;
    home.progress.busy("Reading the vendor's books");
    let adoption = home
        .engine
        .adopt(&stream, from, &accounts, lock.is_some())
        .await;
    home.progress.hide();
    let adoption = adoption?;
    if out.is_json() {
        out.json(&adoption);
    } else {
        out.line(format_args!("{stream} at {}, from {from}", adoption.tenant));
        let mut table = Table::new(["", "records"]).numeric(1..2);
        for (name, records) in [
            ("adopted", adoption.adopted),
            ("known already", adoption.known),
            ("not of this stream", adoption.others),
        ] {
            table.row([name.into(), number(records).to_string()]);
        }
        out.lines(table.lines());
    }
    if let Coverage::Accounts { accounts } = &adoption.listed {
        out.note(format_args!(
            "Only {} read; other accounts' keys are not adopted.",
            count(accounts.len(), "account")
        ));
    }
    if adoption.adopted + adoption.known == 0 {
        out.note("The books hold nothing of this stream. If it had another name, give that as `was`, and adopt again.");
    }
    if adoption.unflushed_lost > 0 {
        out.note(format_args!(
            "Lost aggregates held {}, which will not be billed; `accrued/` lists them.",
            count(adoption.unflushed_lost, "record")
        ));
    }
    for stream in &adoption.left {
        out.note(format_args!(
            "Stream `{stream}` still has usage without keys; adopt it next."
        ));
    }
    Ok(Exit::well_if(adoption.unflushed_lost == 0))
}
