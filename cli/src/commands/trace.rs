//! `meterpost trace`.

use anyhow::Result;
use jiff::civil::Date;
use meterpost_core::quoted;
use meterpost_engine::operate::{Sought, Step, Trace, TracedAggregate};
use meterpost_engine::{Outcome, RunId};

use super::statement;
use crate::context::Context;
use crate::exit::Exit;
use crate::print::{Output, count, outcome_word, release, time, write_off};

const EXAMPLES: &str = "\
Examples:
  meterpost trace e17                                       By key, marker or vendor id
  meterpost trace A-1 2026-03-04T10:00:00Z                  A key of two fields
  meterpost trace --run 20260304-101500-0a1b2c3d --line 18  By its place in a file
  meterpost trace --account A-1 --from 2026-03-01 --to 2026-03-31 --output A-1.csv";

/// Follow one record from its file and line to its request and vendor id, or list an account's
///
/// It goes through any SAP query, aggregate and replay. A key that was billed is found however old it
/// is. Rejections, duplicates and vendor ids are searched for in the latest runs, or back to --since.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The values of the key's fields, a marker, or a vendor id
    #[arg(required_unless_present_any = ["run", "account"], conflicts_with = "run")]
    key: Vec<String>,
    /// Look in this stream only
    #[arg(long, conflicts_with = "run")]
    stream: Option<String>,
    /// Search the logs of every run from this day on (UTC)
    #[arg(long, value_name = "DATE", conflicts_with = "run")]
    since: Option<Date>,
    /// The run that read the file
    #[arg(long, requires = "line")]
    run: Option<RunId>,
    /// The line or row in that file
    #[arg(long, requires = "run")]
    line: Option<u64>,
    #[command(flatten)]
    statement: statement::Arguments,
}

pub async fn execute(arguments: Arguments, context: &Context) -> Result<Exit> {
    let (home, out) = (context.home_as_deployed().await?, &context.out);
    let stream = arguments.stream.as_deref();
    if let Some(exit) = statement::write(&arguments.statement, stream, &home, context).await? {
        return Ok(exit);
    }
    let sought = match arguments.run.zip(arguments.line) {
        Some((run, line)) => Sought::Line { run, line },
        None => Sought::Name {
            parts: &arguments.key,
            stream,
            since: arguments.since,
        },
    };
    let trace = home.engine.trace(sought).await?;
    if out.is_json() {
        out.json(&trace);
    } else {
        print(out, &trace)?;
    }
    Ok(Exit::well_if(trace.is_settled()))
}

fn print(out: &Output, trace: &Trace) -> Result<()> {
    for (index, record) in trace.records.iter().enumerate() {
        out.lines((index > 0).then(String::new));
        let member = record.member.as_ref().map(|member| format!(", {member}"));
        let line = record.line.map(|line| format!(", line {line}"));
        let charge = record
            .charge
            .as_ref()
            .map(|name| format!(", charge {name}"));
        let piece = (record.piece.as_ref()).map(|start| format!(", in the period from {start}"));
        out.line(format_args!(
            "{}{}{}{}{}",
            record.source,
            member.unwrap_or_default(),
            line.unwrap_or_default(),
            charge.unwrap_or_default(),
            piece.unwrap_or_default()
        ));
        for step in &record.steps {
            print_step(out, step)?;
        }
    }
    for aggregate in &trace.aggregates {
        print_aggregate(out, aggregate)?;
    }
    if trace.is_adopted {
        out.line("`adopt` found its marker at the vendor, so it was sent under another ledger.");
    } else if trace.records.is_empty() && trace.aggregates.is_empty() {
        out.line("No such record was found. --run and --line find one by its place in a file.");
    }
    if trace.is_cut_short {
        out.line("More records match than are shown.");
    } else if let Some(back_to) = trace.searched_back_to {
        out.line(format_args!(
            "Logs were searched back to {}; --since goes further.",
            time(back_to)
        ));
    }
    Ok(())
}

fn print_aggregate(out: &Output, aggregate: &TracedAggregate) -> Result<()> {
    let charge = (aggregate.charge.as_ref()).map(|name| format!(", charge {name}"));
    out.line("");
    out.line(format_args!(
        "Aggregate {}{}, {} to {}",
        aggregate.name,
        charge.unwrap_or_default(),
        time(aggregate.period.start),
        time(aggregate.period.end)
    ));
    out.line(format_args!("  {}", aggregate.fields));
    out.line(format_args!(
        "  {} of {}: {}",
        aggregate.take.name(),
        count(aggregate.records, "record"),
        aggregate.value
    ));
    if let earlier @ 1.. = aggregate.differences_left_out {
        out.line(format_args!("  … {}", count(earlier, "earlier difference")));
    }
    for difference in &aggregate.differences {
        if difference.steps.is_empty() {
            out.line(format_args!("  No log has {}.", difference.marker));
        }
        for step in &difference.steps {
            print_step(out, step)?;
        }
    }
    for name in &aggregate.moved_to {
        out.line(format_args!("  A fix has moved its records to {name}."));
    }
    if !aggregate.unsent.is_zero() {
        out.line(format_args!("  {} waits for a flush.", aggregate.unsent));
    }
    Ok(())
}

fn print_step(out: &Output, step: &Step) -> Result<()> {
    let outcome = match step.outcome {
        Some(Outcome::Delivered) if step.is_query => "enriched",
        outcome => outcome_word(outcome),
    };
    let replay = step.replays.map(|parent| format!(", a replay of {parent}"));
    out.line(format_args!(
        "  {}  {}: {outcome} (run {}{})",
        time(step.time),
        step.stream,
        step.run,
        replay.unwrap_or_default()
    ));
    let fact = |name: &str, value: Option<String>| {
        out.lines(value.map(|value| format!("    {name:<10} {value}")))
    };
    for (name, before, after) in step
        .fix
        .as_ref()
        .map(|fix| fix.changes())
        .transpose()?
        .into_iter()
        .flatten()
    {
        fact(
            "fixed",
            Some(format!("{name}: {} → {}", quoted(&before), quoted(&after))),
        );
    }
    fact("by", step.by.clone());
    fact("config", step.configuration.map(|hash| hash.to_string()));
    fact("file hash", step.source_hash.map(|hash| hash.to_string()));
    out.lines((step.released.as_ref()).map(|decision| format!("    {}", release(decision))));
    fact("reason", step.reason.clone());
    let corrections = Vec::from_iter(step.withdrawn_by.iter().map(ToString::to_string));
    fact(
        "withdrawn",
        (!corrections.is_empty()).then(|| format!("by run {}", corrections.join(" or "))),
    );
    for offset in &step.offsets {
        let (quantity, run) = (offset.quantity, offset.run);
        let text = format!("{quantity}, dated {}, by run {run}", time(offset.start));
        fact("offset", Some(text));
    }
    out.lines((step.written_off.as_ref()).map(|decision| format!("    {}", write_off(decision))));
    if let Some(accrued) = &step.accrued {
        fact("key", Some(accrued.key.clone()));
        fact(
            "quantity",
            accrued.quantity.map(|quantity| quantity.to_string()),
        );
        fact("counted", accrued.counted.clone());
        fact("aggregate", Some(accrued.aggregate.clone()));
        fact("evidence", Some(accrued.evidence.clone()));
    }
    let Some(logged) = &step.logged else {
        return Ok(());
    };
    fact("key", Some(logged.key.clone()));
    fact("record", logged.record.as_ref().map(ToString::to_string));
    fact(
        "summed",
        logged
            .share
            .map(|share| format!("it adds {share} to the sum in this request")),
    );
    fact(
        if step.is_query { "query" } else { "request" },
        logged.request.as_ref().map(ToString::to_string),
    );
    fact(
        "reply",
        logged.http_status.map(|status| format!("HTTP {status}")),
    );
    fact("vendor id", logged.vendor_id.clone());
    fact("log", Some(logged.log.clone()));
    Ok(())
}
