//! `meterpost resolve`.

use anyhow::Result;
use meterpost_engine::operate::Standing;
use meterpost_engine::{Decision, Resolution, Route, RunId};

use crate::context::Context;
use crate::exit::Exit;
use crate::follow;
use crate::home::Home;
use crate::print::{Table, count, receipts};

const DOUBTS_SHOWN: usize = 50;

const EXAMPLES: &str = "\
Examples:
  meterpost resolve 20260304-101500-0a1b2c3d
  meterpost resolve 20260304-101500-0a1b2c3d --billed --key e17 --note 'Seen on INV-204'
  meterpost resolve 20260304-101500-0a1b2c3d --not-billed --note 'Vendor ticket 881'
  meterpost resolve 20260304-101500-0a1b2c3d --write-off --note 'Test accounts'";

/// Settle a run's records in doubt, or write off its errors
///
/// It reads the vendor back again, and lists what is still in doubt. Look for those at the vendor,
/// and record what you find with --billed or --not-billed. It sends no usage: a record that is not
/// billed counts as failed, and `replay` sends it.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// As its receipt names it
    run: RunId,
    /// You have found them at the vendor
    #[arg(long, conflicts_with = "not_billed")]
    billed: bool,
    /// You are sure that the vendor does not have them
    #[arg(long)]
    not_billed: bool,
    /// Close its errors or a refused file as not to be billed, or a correction's memo as credited
    #[arg(long, conflicts_with_all = ["billed", "not_billed"], requires = "note")]
    write_off: bool,
    /// Only the record with this key or marker, and any that share its sum. Can be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// Who decided and why, for the log
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

pub async fn execute(arguments: Arguments, context: &Context) -> Result<Exit> {
    let (run, home) = (arguments.run, context.home_as_deployed().await?);
    if let Some(note) = arguments.note.as_ref().filter(|_| arguments.write_off) {
        let lock = home.lock_out_deliveries()?;
        home.progress.busy("Writing off");
        let receipt = (home.engine)
            .write_off(run, &arguments.keys, note, lock.is_some())
            .await;
        home.progress.hide();
        let standing = Standing {
            receipt: receipt?,
            obstacle: None,
        };
        if route_of(&home, &standing.receipt.stream).is_some_and(Route::is_query) {
            context.out.note("A query has no keys to bar. If a later file holds these rows, they may be billed; leave them out with `where`.");
        }
        receipts(context, &[standing]);
        return Ok(Exit::Well);
    }
    let decision = match (arguments.billed, arguments.not_billed) {
        (true, _) => Decision::Billed,
        (_, true) => Decision::NotBilled,
        _ => Decision::ReadBack,
    };
    let resolution = Resolution {
        decision,
        markers: home.engine.markers_in_doubt(run, &arguments.keys).await?,
        note: arguments.note,
    };
    let stream = home.engine.resolve(run, resolution).await?.stream;
    // For a stream that has left the configuration, a stack's schedule does the waking.
    if let Some(route) = route_of(&home, &stream) {
        follow::wake(&home, route.vendor()).await?;
    }
    let exit = follow::and_print(context, &home, &[run]).await?;
    list_doubts(context, &home, run).await?;
    Ok(exit)
}

/// The stream may have been renamed since its run.
fn route_of<'a>(home: &'a Home, stream: &str) -> Option<&'a Route> {
    let setup = home.engine.setup();
    (setup.routes.get(stream)).or(setup.route_by_first_name(stream))
}

async fn list_doubts(context: &Context, home: &Home, run: RunId) -> Result<()> {
    let (out, mut left) = (&context.out, 0);
    let mut table = Table::new(["line", "key", "marker", "why"]).numeric(0..1);
    let listing = home.engine.doubts(run, |doubt| {
        left += 1;
        if out.is_json() {
            out.json(&serde_json::json!({ "in_doubt": doubt }));
        } else if left <= DOUBTS_SHOWN {
            table.row([
                doubt.line.to_string(),
                doubt.key,
                doubt.marker,
                doubt.reason,
            ]);
        }
    });
    listing.await?;
    if left == 0 || out.is_json() {
        return Ok(());
    }
    out.line("");
    out.line(format_args!("Still in doubt: {}", count(left, "record")));
    out.lines(table.lines());
    if left > DOUBTS_SHOWN {
        out.line("  … --json lists them all");
    }
    let decide = |option| context.command(&["resolve", &run.to_string(), option]);
    out.line("Look for them at the vendor. With --key for some of them, record what you find:");
    out.lines(["--billed", "--not-billed"].map(|option| format!("  {}", decide(option))));
    Ok(())
}
