//! `meterpost preview`.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use meterpost_engine::operate::{Previewed, without_values};
use meterpost_engine::ports::Ports;
use meterpost_engine::{Engine, Receipt, Status};
use serde::Serialize;
use serde_json::json;

use crate::context::Context;
use crate::exit::Exit;
use crate::home::scratch_ports;
use crate::input::InputFile;
use crate::print::{Output, count, harmless_json, totals};
use crate::progress::Progress;

const FLUSH_BYTES: usize = 64 << 10;
/// Later causes are counted together.
const CAUSES_MAX: usize = 200;
const PLACES_SHOWN: usize = 5;

const EXAMPLES: &str = "\
Examples:
  meterpost preview api-calls usage.csv | head
  meterpost preview api-calls usage.csv > /dev/null      Only the totals and the rejections";

/// Show what a file would send, and send nothing
///
/// Each record is printed as the vendor would get it, one JSON object a line. Totals and
/// rejections go to standard error. It reads no ledger, so it knows nothing of earlier runs.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A stream of the configuration
    stream: String,
    file: PathBuf,
}

/// Rejections with one cause.
#[derive(Serialize)]
struct Group {
    records: u64,
    /// The first one's.
    reason: String,
    /// Of the first few.
    places: Vec<String>,
}

pub async fn execute(Arguments { stream, file }: Arguments, context: &Context) -> Result<Exit> {
    let (out, setup) = (&context.out, context.setup()?);
    let file = InputFile::for_stream(&file, &stream, &setup, context)?;
    let (ports, _scratch) = scratch_ports()?;
    let progress = Arc::new(Progress::default());
    let observer = progress.clone();
    let engine = Engine::new(setup, Ports { observer, ..ports });

    let (mut records, mut groups) = (String::new(), BTreeMap::new());
    let mut flush = None;
    let mut show = |shown: Previewed<'_>| {
        match shown {
            Previewed::Record(json) => {
                records.extend([&harmless_json(&String::from_utf8_lossy(json)), "\n"]);
            }
            Previewed::Flush(receipt) => flush = Some(receipt.clone()),
            Previewed::Rejected {
                line,
                member,
                reason,
            } => add(&mut groups, line, member, reason),
        }
        if records.len() >= FLUSH_BYTES {
            progress.hide();
            out.raw(records.as_bytes());
            records.clear();
        }
        out.is_open()
            .then_some(())
            .ok_or(io::ErrorKind::BrokenPipe.into())
    };
    let previewed = tokio::select! {
        previewed = engine.preview(&stream, &file.name, file.open()?, &mut show) => previewed,
        // Returning deletes the scratch folder, which holds a copy of the records.
        Ok(()) = tokio::signal::ctrl_c() => bail!("interrupted"),
    };
    progress.hide();
    out.raw(records.as_bytes());
    if !out.is_open() {
        return Ok(Exit::Well);
    }
    let (receipt, mut groups) = (previewed?, groups.into_values().collect::<Vec<_>>());
    groups.sort_by_key(|group| std::cmp::Reverse(group.records));
    print_summary(out, &receipt, flush.as_ref(), &groups);
    Ok(Exit::well_if(
        receipt.is_clean() && flush.is_none_or(|flush| flush.is_clean()),
    ))
}

fn add(groups: &mut BTreeMap<String, Group>, line: u64, member: Option<&str>, reason: &str) {
    let (mut cause, mut reason) = (without_values(reason), reason);
    if groups.len() >= CAUSES_MAX && !groups.contains_key(&cause) {
        (cause, reason) = (String::new(), "other causes");
    }
    let group = groups.entry(cause).or_insert_with(|| Group {
        records: 0,
        reason: reason.into(),
        places: Vec::new(),
    });
    group.records += 1;
    if group.places.len() < PLACES_SHOWN {
        let member = member.map(|member| format!(" of {member}"));
        group
            .places
            .push(format!("line {line}{}", member.unwrap_or_default()));
    }
}

fn print_summary(out: &Output, receipt: &Receipt, flush: Option<&Receipt>, groups: &[Group]) {
    let refusal = receipt
        .reason
        .as_ref()
        .filter(|_| receipt.status == Status::Refused);
    if out.is_json() {
        let Receipt {
            records, quantity, ..
        } = receipt;
        let mut summary = json!({ "refused": refusal, "records": records, "quantity": quantity, "rejections": groups });
        if let Some(Receipt {
            records, quantity, ..
        }) = flush
        {
            summary["flush"] = json!({ "records": records, "quantity": quantity });
        }
        return out.aside_json(&summary);
    }
    out.aside(format_args!(
        "{} → {}: a preview; nothing was sent",
        receipt.source, receipt.stream
    ));
    let sendable = refusal.map_or("to send", |_| "usable");
    for line in totals(receipt, sendable) {
        out.aside(line);
    }
    if let Some(flush) = flush {
        out.aside("Its aggregates, if no other usage joins them");
        totals(flush, sendable)
            .into_iter()
            .for_each(|line| out.aside(line));
    }
    for group in groups {
        let (records, places) = (count(group.records, "record"), group.places.join(", "));
        let (more, first) = match group.records as usize {
            1 => ("", ""),
            ..=PLACES_SHOWN => ("", "The first: "),
            _ => (", …", "The first: "),
        };
        out.aside(format_args!("{records} rejected ({places}{more})"));
        out.aside(format_args!("  {first}{}", group.reason));
    }
    if let Some(refusal) = refusal {
        out.aside(format_args!("The file would be refused: {refusal}"));
    }
}
