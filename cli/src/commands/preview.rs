//! `meterpost preview`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use meterpost_engine::operate::{Bill, Change, Previewed, Sent};
use meterpost_engine::ports::Ports;
use meterpost_engine::{Engine, Error, Scope, Setup};

use crate::context::{Context, VENDORS};
use crate::exit::Exit;
use crate::home::scratch_ports;
use crate::input::InputFile;
use crate::print::preview::Summary;
use crate::print::{Output, Table, count, harmless_json};
use crate::progress::Progress;

const FLUSH_BYTES: usize = 64 << 10;
const CHANGES_SHOWN: usize = 100;

const EXAMPLES: &str = "\
Examples:
  meterpost preview api-calls usage.csv | head
  meterpost preview api-calls march/*.csv > /dev/null    Only the totals and the rejections
  meterpost preview api-calls usage.csv --against old.yaml";

/// Show what files would send, and send nothing
///
/// Each record is printed as the vendor would get it, one JSON object a line. Totals and
/// rejections go to standard error. It reads no ledger, so it knows nothing of earlier runs.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A stream of the configuration
    stream: String,
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// In place of the records, show what that configuration would bill differently
    #[arg(long, value_name = "OLD.yaml")]
    against: Option<PathBuf>,
}

/// Takes each record. An error ends the preview.
type Take<'a> = &'a mut (dyn FnMut(&Sent<'_>) -> meterpost_engine::Result<()> + Send);

pub async fn execute(arguments: Arguments, context: &Context) -> Result<Exit> {
    let Arguments {
        stream,
        files,
        against,
    } = arguments;
    let setup = context.setup()?;
    setup.route(&stream)?;
    let files = InputFile::all_for_stream(&files, &stream, &setup, context)?;
    let previewed = async {
        match against {
            Some(old) => compare(context, setup, &old, &stream, files).await,
            None => list(context, setup, &stream, &files).await,
        }
    };
    tokio::select! {
        exit = previewed => exit,
        // Returning deletes the scratch folder, which holds a copy of the records.
        Ok(()) = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

async fn list(context: &Context, setup: Setup, stream: &str, files: &[InputFile]) -> Result<Exit> {
    let out = &context.out;
    let progress = Arc::new(Progress::default());
    let mut records = String::new();
    let mut print = |sent: &Sent<'_>| {
        records.extend([&harmless_json(&String::from_utf8_lossy(sent.json)), "\n"]);
        if records.len() >= FLUSH_BYTES {
            progress.hide();
            out.raw(records.as_bytes());
            records.clear();
        }
        (out.is_open().then_some(())).ok_or_else(|| Error::store("print", "the pipe is closed"))
    };
    let summary = preview(setup, stream, files, progress.clone(), &mut print).await;
    out.raw(records.as_bytes());
    if !out.is_open() {
        return Ok(Exit::Well);
    }
    let summary = summary?;
    summary.print(out);
    Ok(Exit::well_if(summary.is_clean()))
}

async fn compare(
    context: &Context,
    setup: Setup,
    old_path: &Path,
    stream: &str,
    files: Vec<InputFile>,
) -> Result<Exit> {
    let out = &context.out;
    let old = Setup::load(old_path, VENDORS, Scope::Whole)?;
    let renamed = old.route_by_first_name(setup.route(stream)?.first_name());
    let old_stream = renamed
        .map_or(stream, |route| &route.stream.name)
        .to_owned();
    let paths = files.iter().map(|file| &file.path);
    let old_files = paths.map(|path| InputFile::for_stream(path, &old_stream, &old, context));
    let old_files = old_files.collect::<Result<Vec<_>>>()?;
    let (old_bill, old_summary) = bill(old, &old_stream, &old_files).await?;
    let (new_bill, new_summary) = bill(setup, stream, &files).await?;
    for (path, summary) in [(old_path, &old_summary), (&context.config, &new_summary)] {
        summary.print_under(out, path);
    }
    let differs = print_changes(out, new_bill.changes_from(old_bill)?)?;
    Ok(Exit::well_if(!differs && new_summary.is_clean()))
}

async fn bill(setup: Setup, stream: &str, files: &[InputFile]) -> Result<(Bill, Summary)> {
    let mut bill = Bill::new(setup.route(stream)?)?;
    let mut add = |sent: &Sent<'_>| match sent.is_refused {
        true => Ok(()),
        false => bill.add(sent),
    };
    let summary = preview(setup, stream, files, Arc::default(), &mut add).await?;
    Ok((bill, summary))
}

async fn preview(
    setup: Setup,
    stream: &str,
    files: &[InputFile],
    progress: Arc<Progress>,
    take: Take<'_>,
) -> Result<Summary> {
    let (ports, _scratch) = scratch_ports()?;
    let observer = progress.clone();
    let engine = Engine::new(setup, Ports { observer, ..ports });
    let mut summary = Summary::default();
    let mut show = |summary: &mut Summary, shown: Previewed<'_>| {
        summary.add(&shown);
        match shown {
            Previewed::Record(sent) => take(&sent),
            Previewed::Rejected { .. } => Ok(()),
        }
    };
    let previewed = async {
        let mut preview = engine.preview(stream)?;
        for file in files {
            let show = &mut |shown: Previewed<'_>| show(&mut summary, shown);
            let receipt = preview.add_file(&file.name, file.open()?, show).await?;
            let file = summary.end_source(receipt);
            summary.files.push(file);
        }
        let flush = preview
            .finish(&mut |shown| show(&mut summary, shown))
            .await?;
        summary.flush = flush.map(|receipt| summary.end_source(receipt));
        anyhow::Ok(())
    };
    let previewed = previewed.await;
    progress.hide();
    previewed.map(|()| summary)
}

/// Whether there are any.
fn print_changes(
    out: &Output,
    changes: impl Iterator<Item = meterpost_engine::Result<Change>>,
) -> Result<bool> {
    let mut table =
        Table::new(["account", "charge", "unit", "old", "new", "difference"]).numeric(3..6);
    let mut lines = 0;
    for change in changes {
        let change = change?;
        lines += 1;
        if out.is_json() {
            out.json(&change);
        } else if lines <= CHANGES_SHOWN {
            let names = [
                change.account,
                change.charge.unwrap_or("-".into()),
                change.unit,
            ];
            let sums = [change.old, change.new, change.difference].map(|sum| sum.to_string());
            table.row(names.into_iter().chain(sums));
        }
    }
    match lines {
        _ if out.is_json() => {}
        0 => out.line("Both bill the same quantity for each account, charge and unit."),
        _ => {
            out.line(format_args!(
                "{}, the largest first:",
                count(lines, "difference")
            ));
            out.lines(table.lines());
            out.lines((lines > CHANGES_SHOWN).then(|| "--json lists the others too.".into()));
        }
    }
    Ok(lines > 0)
}
