//! `meterpost reconcile`.

use std::path::PathBuf;

use anyhow::Result;
use jiff::civil::Date;
use meterpost_core::Sum;
use meterpost_engine::operate::{
    Coverage, Difference, InOrder, Period, Reconciliation, Summary, Total, write_totals,
};

use crate::context::Context;
use crate::exit::Exit;
use crate::export::{self, Delimiter};
use crate::print::{
    Output, Table, count, dead_letters, decision, harmless_json, number, silence, some_runs,
};
use crate::report::what_is_left;

const DIFFERENCES_SHOWN: usize = 200;
const DECISIONS_SHOWN: usize = 20;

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
    /// Look for extras in this account only. Repeat it, or part several with commas
    #[arg(long = "account", value_name = "NUMBER", value_delimiter = ',')]
    accounts: Vec<String>,
    /// After the bill run: name each record that is on no invoice, as a difference
    #[arg(long)]
    unbilled: bool,
    /// The days without usage are right, although a stream's `max_silence` is shorter
    #[arg(long)]
    allow_gaps: bool,
    /// Write the totals from source to vendor, per account, charge and unit, as CSV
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
        allows_gaps: arguments.allow_gaps,
    });
    let reconciled = reconciled.await;
    home.progress.hide();
    let mut all = reconciled?;
    if let Some(path) = &arguments.totals {
        write_totals(&mut all, export::create(path)?, arguments.delimiter as u8)?;
    }
    let queues = &home.inspection.dead_letters;
    let unanswered = home.inspection.unanswered.as_ref();
    let mut is_clean = true;
    for (index, mut reconciliation) in all.into_iter().enumerate() {
        // Nobody has read them, so they may be usage of any day.
        reconciliation.summary.clean &= queues.is_empty() && unanswered.is_none();
        is_clean &= reconciliation.summary.clean;
        out.lines((index > 0 && !out.is_json()).then(String::new));
        print(context, reconciliation, arguments.allow_gaps)?;
    }
    for queue in queues {
        out.note(dead_letters(queue) + ".");
    }
    if unanswered.is_some() {
        out.note("It is not clean, as the stack has not said whether it has dead letters.");
    }
    Ok(Exit::well_if(is_clean))
}

pub fn print(context: &Context, reconciliation: Reconciliation, allows_gaps: bool) -> Result<()> {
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
        out.json_list("differences", differences)?;
        out.json_list("totals", totals)?;
        out.raw(b"}\n");
    } else {
        print_summary(out, &summary);
        print_totals(out, &summary);
        print_differences(out, differences)?;
        let remarks = remarks(&summary);
        out.lines(
            (!remarks.is_empty())
                .then(String::new)
                .into_iter()
                .chain(remarks),
        );
        print_decisions(out, &summary);
        print_loose_ends(context, &summary, allows_gaps);
    }
    Ok(())
}

fn print_decisions(out: &Output, summary: &Summary) {
    let decisions = &summary.decisions;
    if decisions.count > 0 {
        out.line("");
        out.line("Decided by people");
    }
    for one in decisions.listed.iter().take(DECISIONS_SHOWN) {
        let (kind, what) = decision(one);
        let by = one.by.as_ref().map(|person| format!(" by {person}"));
        out.line(format_args!("  {kind}{}: {what}", by.unwrap_or_default()));
        out.lines(one.note.as_ref().map(|note| format!("    Why: {note}")));
    }
    if let more @ 1.. = decisions.count.saturating_sub(DECISIONS_SHOWN as u64) {
        out.line(format_args!("  … and {} more", number(more)));
    }
}

fn days(from: Date, to: Date) -> String {
    if from == to {
        from.to_string()
    } else {
        format!("{from} to {to}")
    }
}

fn print_loose_ends(context: &Context, summary: &Summary, allows_gaps: bool) {
    let loose_ends = &summary.loose_ends;
    let mut lines = Vec::new();
    let mut add = |of: &str, what: String, next: String| {
        lines.extend([format!("  {of}: {what}"), format!("    Next: {next}")])
    };
    for run in &loose_ends.runs {
        let id = run.receipt.run.to_string();
        let of = format!("{} → {}", run.receipt.source, run.receipt.stream);
        for (what, subcommand) in what_is_left(run) {
            add(&of, what, context.command(&[subcommand, &id]));
        }
    }
    for (stream, unsent) in &summary.unsent_aggregates {
        let mut flush = vec!["flush", stream];
        // It would send the next period's usage so far too, so only where nothing else will do.
        flush.extend(summary.streams_not_due.contains(stream).then_some("--all"));
        add(
            stream,
            count(*unsent, "unsent aggregate"),
            context.command(&flush),
        );
    }
    for gap in summary
        .gaps
        .iter()
        .filter(|gap| gap.is_too_long && !allows_gaps)
    {
        let what = format!("No usage on {}", days(gap.from, gap.to));
        add(
            &gap.stream,
            what,
            "run its file, or add --allow-gaps".into(),
        );
    }
    lines.extend(
        loose_ends
            .silences
            .iter()
            .map(|silent| format!("  {}.", silence(silent))),
    );
    if let more @ 1.. = loose_ends.count - loose_ends.runs.len() as u64 {
        lines.push(format!("  … and {}", count(more, "more run")));
    }
    if !lines.is_empty() {
        context.out.lines(
            [String::new(), "Loose ends".into()]
                .into_iter()
                .chain(lines),
        );
    }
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
    let verdict = match (summary.clean, summary.nothing_compared) {
        (true, false) => "clean",
        (true, true) => "nothing was compared",
        (false, _) => "not clean",
    };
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
    if summary.nothing_compared {
        out.line(
            "  No record of these days was delivered or found at the vendor. Check the dates.",
        );
        for (stream, day) in &summary.latest_usage {
            out.line(format_args!(
                "  The latest usage in `{stream}` is of {day}."
            ));
        }
    }
}

/// From source to vendor, without the steps at which nothing was taken off.
fn print_totals(out: &Output, summary: &Summary) {
    type Term = (&'static str, fn(&Total) -> Sum);
    let steps: [Term; 5] = [
        ("waiting", |total| total.waiting),
        ("unsettled", |total| total.unsettled),
        ("written off", |total| total.written_off),
        ("on other days", |total| total.other_days),
        ("adjusted", |total| total.adjusted),
    ];
    let charges = &summary.charges;
    let is_used = |(_, term): &Term| charges.iter().any(|row| !term(&row.total).is_zero());
    let memo: Term = ("for a memo", |total| total.memo);
    let mut terms: Vec<Term> = vec![("source", |total| total.source)];
    terms.extend(steps.into_iter().filter(is_used));
    terms.extend::<[Term; 3]>([
        ("delivered", |total| total.delivered),
        ("at the vendor", |total| total.vendor),
        ("difference", |total| total.difference),
    ]);
    terms.extend(Some(memo).filter(is_used));
    let has_charges = charges.iter().any(|row| row.charge.is_some());
    let names = has_charges.then_some("charge").into_iter().chain(["unit"]);
    let header = names
        .chain(terms.iter().map(|(name, _)| *name))
        .chain(["unbilled"]);
    let mut table = Table::new(header).numeric(1 + usize::from(has_charges)..usize::MAX);
    // An error whose unit cannot be read has no quantity either.
    for row in charges.iter().filter(|row| !row.unit.is_empty()) {
        let charge = has_charges.then(|| row.charge.clone().unwrap_or("-".into()));
        let sums = terms.iter().map(|(_, term)| term(&row.total).to_string());
        let unbilled = (row.total.unbilled).map_or("not known".into(), |sum| sum.to_string());
        table.row(
            charge
                .into_iter()
                .chain([row.unit.clone()])
                .chain(sums)
                .chain([unbilled]),
        );
    }
    if !charges.is_empty() {
        out.line("");
        out.lines(table.lines());
    }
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
        Coverage::BesideSent => lines.push("Extras were checked only in the service periods that got usage from this ledger. --account checks an account whole.".into()),
Coverage::None { reason } => lines.push(format!(
            "Extras were not checked: {reason}. Name accounts with --account."
        )),
    }
    for gaps in summary.gaps.chunk_by(|one, next| one.stream == next.stream) {
        let stretches = Vec::from_iter(gaps.iter().map(|gap| days(gap.from, gap.to)));
        lines.push(format!(
            "Days without usage in `{}`: {}.",
            gaps[0].stream,
            stretches.join(", ")
        ));
    }
    if !summary.runs_elsewhere.is_empty() {
        lines.push(format!(
            "Sent to another tenant, and not counted: {}.",
            some_runs(&summary.runs_elsewhere)
        ));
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
            "Not known to be billed or unbilled: {}.",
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
