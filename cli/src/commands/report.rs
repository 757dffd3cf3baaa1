//! `meterpost report`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use meterpost_aws::DeadLetters;
use meterpost_engine::operate::Figures;
use serde::Serialize;

use crate::context::Context;
use crate::exit::Exit;
use crate::print::{count, dead_letters, silence};
use crate::{export, report};

/// The month that is being closed, and the one that it is compared with.
const EARLIER_MONTHS: i32 = 2;
const DEFAULT_FILE: &str = "report.html";

const EXAMPLES: &str = "\
Examples:
  meterpost report
  meterpost report --stream api-calls --since 2026-03-01 --output march.html";

/// Write one HTML page: usage by month, day and account, outcomes, causes of errors, vendor latency
///
/// The page needs no network and runs no script. With --json it prints the page's figures, and
/// writes the page only if --output is given.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The page [default: report.html]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Cover the runs from this day on (UTC) [default: the first of the month before last]
    #[arg(long, value_name = "DATE")]
    since: Option<Date>,
    /// Cover this stream only
    #[arg(long)]
    stream: Option<String>,
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    figures: &'a Figures,
    dead_letters: &'a [DeadLetters],
}

pub async fn execute(arguments: Arguments, context: &Context) -> Result<Exit> {
    let (home, out) = (context.home_as_deployed().await?, &context.out);
    let since = (arguments.since).unwrap_or_else(|| {
        let today = Offset::UTC.to_datetime(Timestamp::now()).date();
        today.first_of_month() - EARLIER_MONTHS.months()
    });
    home.progress.busy("Reading the runs");
    let figures = home
        .engine
        .figures(since, arguments.stream.as_deref())
        .await;
    home.progress.hide();
    let figures = figures?;
    let default = (!out.is_json()).then_some(Path::new(DEFAULT_FILE));
    if let Some(path) = arguments.output.as_deref().or(default) {
        let page = report::page(&figures, &home.inspection, context).into_string();
        let mut file = export::create(path)?;
        (file.write_all(page.as_bytes()).and_then(|()| file.flush()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        if !out.is_json() {
            let runs: u64 = figures.streams.iter().map(|stream| stream.runs).sum();
            out.line(format_args!(
                "Wrote {}: {} since {since}.",
                path.display(),
                count(runs, "run")
            ));
            if let loose @ 1.. = figures.loose_ends.count {
                out.line(format_args!(
                    "It lists {} with loose ends.",
                    count(loose, "run")
                ));
            }
            let silences = figures.loose_ends.silences.iter();
            out.lines(silences.map(|silent| silence(silent) + "."));
            let queues = home.inspection.dead_letters.iter();
            out.lines(queues.map(|queue| dead_letters(queue) + "."));
        }
    }
    if out.is_json() {
        out.json(&Printed {
            figures: &figures,
            dead_letters: &home.inspection.dead_letters,
        });
    }
    Ok(Exit::Well)
}
