//! `meterpost reconcile`.

use std::path::PathBuf;

use anyhow::Result;
use jiff::civil::Date;
use meterpost_engine::operate::{
    Coverage, Difference, InOrder, Period, Reconciliation, Summary, write_totals,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::context::Context;
use crate::exit::Exit;
use crate::export::{self, Delimiter};
use crate::print::{Output, Table, count, dead_letters, harmless_json, number, silence, some_runs};
use crate::report::what_is_left;

const DIFFERENCES_SHOWN: usize = 200;

const EXAMPLES: &str = "\
Examples:
  meterpost reconcile --from 2026-03-01 --to 2026-03-31 --totals march.csv
  meterpost reconcile api-calls --from 2026-03-01 --to 2026-03-31 --unbilled
  meterpost reconcile data --from 2026-03-01 --to 2026-03-31 --account 1001,1002";

/// Compare the source and what was delivered with the vendor's books
///
/// It names each record that is missing, changed or extra, and counts those that are on no invoice
/// yet. It is clean only if those days have no loose end either. It only reads.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A stream of the configuration [default: all of the connection's]
    stream: Option<String>,
    /// Where several connections bill: the one whose streams to cover
    #[arg(long, value_name = "NAME", conflicts_with = "stream")]
    connection: Option<String>,
    /// The first day of usage, in the tenant's time zone
    #[arg(long, value_name = "DATE")]
    from: Date,
    /// The last day, which is included
    #[arg(long, value_name = "DATE")]
    to: Date,
    /// Look for extras in this account only; Gotransverse shows none without it. Repeat it, or
    /// part several with commas
    #[arg(long = "account", value_name = "NUMBER", value_delimiter = ',')]
    accounts: Vec<String>,
    /// After the bill run: name each record that is on no invoice, as a difference
    #[arg(long)]
    unbilled: bool,
    /// Write the totals from source to vendor, per account and unit, as CSV
    #[arg(long, value_name = "FILE")]
    totals: Option<PathBuf>,
    /// What parts the cells of that CSV
    #[arg(long, value_enum, default_value = "comma", requires = "totals")]
    delimiter: Delimiter,
}

pub async fn execute(arguments: Arguments, context: &Context) -> Result<Exit> {
    let (home, out) = (context.home_as_deployed().await?, &context.out);
    home.progress.busy("Reading the vendor's books");
    let reconciled = home.engine.reconcile(Period {
        stream: arguments.stream.as_deref(),
        connection: arguments.connection.as_deref(),
        from: arguments.from,
        to: arguments.to,
        accounts: &arguments.accounts,
        lists_unbilled: arguments.unbilled,
    });
    let reconciled = reconciled.await;
    home.progress.hide();
    let mut all = reconciled?;
    if let Some(path) = &arguments.totals {
        write_totals(&mut all, export::create(path)?, arguments.delimiter as u8)?;
    }
    let queues = &home.inspection.dead_letters;
    let mut is_clean = true;
    for (index, mut reconciliation) in all.into_iter().enumerate() {
        // Nobody has read them, so they may be usage of any day.
        reconciliation.summary.clean &= queues.is_empty();
        is_clean &= reconciliation.summary.clean;
        out.lines((index > 0 && !out.is_json()).then(String::new));
        print(context, reconciliation)?;
    }
    for queue in queues {
        out.note(dead_letters(queue) + ".");
    }
    Ok(Exit::well_if(is_clean))
}

fn print(context: &Context, reconciliation: Reconciliation) -> Result<()> {
    let out = &context.out;
    let Reconciliation {
        summary,
        differences,
        totals,
    } = reconciliation;
    if out.is_json() {
        // One object, whose lists may be too long for memory.
        let head = serde_json::to_string(&summary)?;
        out.raw(harmless_json(head.strip_suffix('}').expect("it is an object")).as_bytes());
        print_json_list(out, "differences", differences)?;
        print_json_list(out, "totals", totals)?;
        out.raw(b"}\n");
    } else {
        print_summary(out, &summary);
        print_differences(out, differences)?;
        let remarks = remarks(&summary);
        out.lines(
            (!remarks.is_empty())
                .then(String::new)
                .into_iter()
                .chain(remarks),
        );
        print_loose_ends(context, &summary);
    }
    Ok(())
}

fn print_loose_ends(context: &Context, summary: &Summary) {
    let loose_ends = &summary.loose_ends;
    let mut table = Table::new(["loose end", "of", "next"]);
    for run in &loose_ends.runs {
        let id = run.receipt.run.to_string();
        for (what, subcommand) in what_is_left(run) {
            table.row([
                what,
                run.receipt.source.clone(),
                context.command(&[subcommand, &id]),
            ]);
        }
    }
    for (stream, unsent) in &summary.unsent_aggregates {
        let flush = context.command(&["flush", stream, "--all"]);
        table.row([count(*unsent, "unsent aggregate"), stream.clone(), flush]);
    }
    if loose_ends.count > 0 || !summary.unsent_aggregates.is_empty() {
        context.out.line("");
        context.out.lines(table.lines());
    }
    let silences = loose_ends.silences.iter();
    context
        .out
        .lines(silences.map(|silent| silence(silent) + "."));
    if let more @ 1.. = loose_ends.count - loose_ends.runs.len() as u64 {
        context
            .out
            .line(format_args!("  … and {}", count(more, "more run")));
    }
}

fn print_json_list<T: Serialize + DeserializeOwned>(
    out: &Output,
    name: &str,
    list: InOrder<T>,
) -> Result<()> {
    out.raw(format!(",\"{name}\":[").as_bytes());
    for (index, item) in list.enumerate() {
        let (comma, json) = (
            if index > 0 { "," } else { "" },
            serde_json::to_string(&item?)?,
        );
        out.raw(format!("{comma}{}", harmless_json(&json)).as_bytes());
    }
    out.raw(b"]");
    Ok(())
}

fn print_summary(out: &Output, summary: &Summary) {
    let Summary {
        stream,
        from,
        to,
        tenant,
        counts,
        ..
    } = summary;
    let verdict = if summary.clean { "clean" } else { "not clean" };
    out.line(format_args!(
        "{stream} at {tenant}, {from} to {to}: {verdict}"
    ));
    let terms = [
        (counts.matched, "matched"),
        (counts.missing, "missing"),
        (counts.changed, "changed"),
        (counts.extra, "extra"),
        (counts.in_doubt, "in doubt"),
        (counts.unchecked, "unchecked"),
        (counts.adopted, "adopted, with no log to compare"),
        (counts.other_streams, "of other streams"),
    ];
    let used =
        (terms.iter().enumerate()).filter(|(index, (records, _))| *index == 0 || *records > 0);
    let terms: Vec<_> = used
        .map(|(_, (records, name))| format!("{} {name}", number(*records)))
        .collect();
    out.line(format_args!("  {}", terms.join(", ")));
    if summary.units.is_empty() {
        return;
    }
    let header = [
        "unit",
        "source",
        "delivered",
        "at the vendor",
        "difference",
        "unbilled",
    ];
    let mut table = Table::new(header).numeric(1..usize::MAX);
    for (unit, total) in &summary.units {
        let sums = [
            total.source,
            total.delivered,
            total.vendor,
            total.difference,
        ]
        .map(|sum| sum.to_string());
        let unbilled = total
            .unbilled
            .map_or("not known".into(), |sum| sum.to_string());
        table.row([unit.clone()].into_iter().chain(sums).chain([unbilled]));
    }
    out.line("");
    out.lines(table.lines());
}

fn print_differences(out: &Output, mut differences: InOrder<Difference>) -> Result<()> {
    let shown: Vec<_> = differences
        .by_ref()
        .take(DIFFERENCES_SHOWN)
        .collect::<Result<_, _>>()?;
    let mut table = Table::new([
        "",
        "key",
        "vendor id",
        "account",
        "quantity",
        "start",
        "note",
    ])
    .numeric(4..5);
    for difference in &shown {
        let sent = difference.sent.as_ref();
        let usage =
            (difference.vendor.as_ref().or(sent.map(|sent| &sent.usage))).expect("it has a side");
        let place = sent.map(|sent| match sent.records {
            _ if sent.is_difference => format!("an aggregate's difference, run {}", sent.run),
            1 => format!("{}, line {}", sent.source, sent.line),
            records => format!(
                "the sum of {} from {}",
                count(records, "record"),
                sent.source
            ),
        });
        let notes: Vec<_> = difference.note.iter().cloned().chain(place).collect();
        let or_dash = |text: Option<&String>| text.map_or("-".into(), String::clone);
        table.row([
            difference.kind.name().replace('_', " "),
            or_dash(difference.key.as_ref()),
            or_dash(difference.vendor_id.as_ref()),
            or_dash(usage.account.as_ref().or(usage.account_id.as_ref())),
            format!("{} {}", usage.quantity, usage.unit),
            usage.start.to_string(),
            notes.join("; "),
        ]);
    }
    if !shown.is_empty() {
        out.line("");
        out.lines(table.lines());
    }
    if let more @ 1.. = differences.count() {
        out.line(format_args!(
            "  … and {} more; --json lists them all",
            number(more as u64)
        ));
    }
    Ok(())
}

fn remarks(summary: &Summary) -> Vec<String> {
    let (counts, mut lines) = (&summary.counts, Vec::new());
    match &summary.extras {
        Coverage::All => {}
        Coverage::Accounts { accounts } => lines.push(format!(
            "Extras were checked in {} only.",
            count(accounts.len(), "account")
        )),
        Coverage::None { reason } => lines.push(format!(
            "Extras were not checked: {reason}. Name accounts with --account."
        )),
    }
    if counts.matched_by_content > 0 {
        lines.push(format!(
            "Matched without a marker, by account, unit, quantity and time: {}.",
            count(counts.matched_by_content, "record")
        ));
    }
    if counts.unbilled > 0 {
        lines.push(format!(
            "Accepted but still unbilled: {}; --unbilled names them.",
            count(counts.unbilled, "record")
        ));
    }
    if counts.billing_unknown > 0 {
        lines.push(format!(
            "Not known to be billed or unbilled: {}, found by key. --account shows it.",
            count(counts.billing_unknown, "record")
        ));
    }
    if !summary.unfinished_runs.is_empty() {
        lines.push(format!(
            "Not finished, so more may follow: {}.",
            some_runs(&summary.unfinished_runs)
        ));
    }
    if !summary.runs_without_logs.is_empty() {
        lines.push(format!(
            "Not compared in full, as Success logs are gone: {}.",
            some_runs(&summary.runs_without_logs)
        ));
    }
    lines
}
