//! `meterpost errors`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::Result;
use meterpost_engine::operate::Errors;
use meterpost_engine::{Outcome, RunId};
use meterpost_formats::FAULT_MEMBER;
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::context::Context;
use crate::exit::Exit;
use crate::export::{self, Delimiter, Piped};
use crate::print::{Table, count, number};

const CAUSES_SHOWN: usize = 10;
const RECORDS_SHOWN: usize = 20;
/// Excel drops the rows after these and the header.
const EXCEL_ROWS_MAX: u64 = 1_048_575;

const EXAMPLES: &str = "\
Examples:
  meterpost errors 20260304-101500-0a1b2c3d
  meterpost errors 20260304-101500-0a1b2c3d --output errors.csv";

/// Write a run's rejected and failed records as CSV, to fix and replay
///
/// The CSV has the source's columns and the reason. An apostrophe shields each cell that a
/// spreadsheet would run as a formula or rewrite; `replay` takes it off. In a terminal, and without
/// --output, it shows the first records instead.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// As its receipt names it
    run: RunId,
    /// A new file for the CSV, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What parts the cells
    #[arg(long, value_enum, default_value = "comma")]
    delimiter: Delimiter,
    /// Also those that a replay or a write-off has since settled
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
struct ErrorLine<'a> {
    line: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    member: Option<&'a str>,
    key: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    charge: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    piece: Option<&'a str>,
    outcome: Outcome,
    reason: &'a str,
    record: &'a RawValue,
}

pub async fn execute(arguments: Arguments, context: &Context) -> Result<Exit> {
    let (home, out) = (context.home_as_deployed().await?, &context.out);
    let mut errors = home.engine.errors(arguments.run, arguments.all).await?;
    let (delimiter, file) = (arguments.delimiter as u8, arguments.output.as_deref());
    match file {
        Some(path) => errors.write_csv(export::create_new(path)?, delimiter)?,
        None if out.is_json() => print_json(context, &mut errors)?,
        None if std::io::stdout().is_terminal() => print_first(context, &mut errors)?,
        None => errors.write_csv(Piped(out), delimiter)?,
    }
    match file {
        Some(path) if out.is_json() => out.json(&json!({
            "run": arguments.run,
            "file": path.to_string_lossy(),
            "records": errors.count,
            "settled": errors.settled,
            "causes": errors.causes,
            "replays": errors.replays,
        })),
        _ if out.is_json() => {}
        _ => summary(&errors, file)
            .iter()
            .for_each(|line| out.aside(line)),
    }
    advice(context, &errors, file)
        .iter()
        .for_each(|line| out.note(line));
    Ok(Exit::Well)
}

fn print_json(context: &Context, errors: &mut Errors) -> Result<()> {
    for unbilled in &mut errors.records {
        let unbilled = unbilled?;
        context.out.json(&ErrorLine {
            line: unbilled.line,
            member: unbilled.member.as_deref(),
            key: &unbilled.key,
            charge: unbilled.charge.as_deref(),
            piece: unbilled.piece.as_deref(),
            outcome: unbilled.outcome,
            reason: &unbilled.reason,
            record: serde_json::from_str(&unbilled.record)?,
        });
    }
    Ok(())
}

fn print_first(context: &Context, errors: &mut Errors) -> Result<()> {
    let mut table = Table::new(["line", "key", "outcome", "reason"]).numeric(0..1);
    for unbilled in errors.records.by_ref().take(RECORDS_SHOWN) {
        let unbilled = unbilled?;
        let (line, outcome) = (unbilled.line.to_string(), unbilled.outcome.name().into());
        let key = [Some(unbilled.key), unbilled.charge, unbilled.piece];
        let key: Vec<_> = key.into_iter().flatten().collect();
        table.row([line, key.join(" "), outcome, unbilled.reason]);
    }
    if errors.count > 0 {
        context.out.lines(table.lines());
        context.out.line("");
    }
    Ok(())
}

fn summary(errors: &Errors, file: Option<&Path>) -> Vec<String> {
    let written = file.map(|path| format!(", written to {}", path.display()));
    let mut lines = vec![format!(
        "Run {} has {}{}{}.",
        errors.receipt.run,
        count(errors.count, "rejected or failed record"),
        if errors.settled > 0 { " left" } else { "" },
        written.unwrap_or_default()
    )];
    if errors.count > 0 {
        let mut table = Table::new(["records", "such as"]).numeric(0..1);
        for cause in errors.causes.iter().take(CAUSES_SHOWN) {
            table.row([number(cause.records).to_string(), cause.example.clone()]);
        }
        lines.extend(table.lines());
    }
    lines
}

fn advice(context: &Context, errors: &Errors, file: Option<&Path>) -> Vec<String> {
    let (receipt, mut lines) = (&errors.receipt, Vec::new());
    let run = receipt.run.to_string();
    if !receipt.is_finished() {
        lines.push("The run is not finished, so more may follow.".into());
    }
    if receipt.records.in_doubt > 0 {
        lines.push(format!(
            "It also has {} in doubt: {}",
            count(receipt.records.in_doubt, "record"),
            context.command(&["resolve", &run])
        ));
    }
    if errors.count > EXCEL_ROWS_MAX {
        lines.push(format!(
            "Excel opens only the first {} rows.",
            number(EXCEL_ROWS_MAX)
        ));
    }
    if errors.has_faults() {
        lines.push(format!("Some rows could not be read. Once you have mended one, empty its `{FAULT_MEMBER}` cell."));
    }
    if errors.settled > 0 {
        lines.push(format!(
            "Replays and write-offs have settled {}, which --all lists too.",
            count(errors.settled, "other")
        ));
    }
    if let Some(last) = errors.replays.last().filter(|_| errors.count > 0) {
        lines.push(format!(
            "These are as this run had them. As the last replay had them: {}",
            context.command(&["errors", &last.to_string()])
        ));
    }
    if !errors.can_replay {
        let reason = receipt.reason.as_deref().unwrap_or_default();
        lines.push(format!(
            "The file was refused, so fix it and run it again: {reason}"
        ));
    } else if let Some(path) = file.filter(|_| errors.count > 0) {
        let replay = context.command(&["replay", &run, &path.to_string_lossy()]);
        lines.push(format!("Next: fix them there, then {replay}"));
    } else if errors.count > 0 && std::io::stdout().is_terminal() {
        let export = context.command(&["errors", &run, "--output", "errors.csv"]);
        lines.push(format!("To fix the records: {export}"));
        let replay = context.command(&["replay", &run]);
        lines.push(format!("To send them as they are: {replay}"));
    }
    lines
}
