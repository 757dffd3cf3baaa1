//! Receipts for people, each with the command to type next.

use meterpost_engine::operate::{Obstacle, Standing};
use meterpost_engine::{Outcome, Quantities, Receipt, Release, RunId, Status, WriteOff};

use super::{Table, count, number, time};
use crate::context::Context;

const RUNS_SHOWN: usize = 5;

/// With `--json`, one a line.
pub fn receipts(context: &Context, runs: &[Standing]) {
    let out = &context.out;
    for (index, run) in runs.iter().enumerate() {
        let receipt = &run.receipt;
        if out.is_json() {
            out.json(receipt);
            continue;
        }
        if index > 0 {
            out.line("");
        }
        out.line(format_args!(
            "{} → {}: {} (run {})",
            receipt.source,
            receipt.stream,
            status_word(receipt.status),
            receipt.run
        ));
        out.lines(receipt.reason.iter().map(|reason| format!("  {reason}")));
        out.lines(totals(receipt, "delivered"));
        out.lines((receipt.released.iter()).map(|decision| format!("  {}", release(decision))));
        out.lines((receipt.write_offs.iter()).map(|decision| format!("  {}", write_off(decision))));
        let steps = next_steps(context, receipt, run.obstacle);
        out.lines(steps.iter().map(|step| format!("  Next: {step}")));
    }
}

pub fn write_off(decision: &WriteOff) -> String {
    let what = match decision.records {
        0 => "It was".into(),
        records => count(records, "record"),
    };
    let by = decision.by.as_ref().map(|person| format!(" by {person}"));
    format!(
        "{what} written off{} at {}: {}",
        by.unwrap_or_default(),
        time(decision.at),
        decision.note
    )
}

pub fn release(decision: &Release) -> String {
    let by = decision.by.as_ref().map(|person| format!(" by {person}"));
    let note = decision.note.as_ref().map(|note| format!(": {note}"));
    format!(
        "Held, and let go{} at {}{}",
        by.unwrap_or_default(),
        time(decision.at),
        note.unwrap_or_default()
    )
}

/// How many there are, and the first few.
pub fn some_runs(runs: &[RunId]) -> String {
    let ids = Vec::from_iter(runs.iter().take(RUNS_SHOWN).map(RunId::to_string));
    let more = if runs.len() > RUNS_SHOWN { ", …" } else { "" };
    format!("{} ({}{more})", count(runs.len(), "run"), ids.join(", "))
}

pub fn status_word(status: Status) -> &'static str {
    match status {
        Status::Delivering => "delivering",
        Status::Waiting => "waiting",
        Status::Stopped => "stopped",
        Status::Held => "held",
        Status::Refused => "refused",
        Status::Complete => "complete",
    }
}

/// `None` is what has no outcome yet.
pub fn outcome_word(outcome: Option<Outcome>) -> &'static str {
    match outcome {
        Some(Outcome::InDoubt) => "in doubt",
        _ => outcome.map_or("pending", Outcome::name),
    }
}

/// A column for each term that is in use, and a line for each unit, of which there may be many.
pub fn totals(receipt: &Receipt, delivered: &str) -> Vec<String> {
    if receipt.status == Status::Refused && receipt.records.read == 0 {
        return Vec::new();
    }
    if let Some(corrected) = &receipt.correction {
        return super::correction::totals(corrected);
    }
    let mut records = receipt.records;
    let terms = Outcome::ALL.map(Some).into_iter().chain([None]);
    let terms: Vec<_> = terms
        .filter(|term| {
            *records.term(*term) > 0 || *term == Some(Outcome::Delivered) && records.accrued == 0
        })
        .collect();
    let mut units = receipt.quantity.values();
    let is_rounded = units.any(|unit| !unit.rounding.is_zero());

    let names = terms.iter().map(|term| match term {
        Some(Outcome::Delivered) => delivered,
        _ => outcome_word(*term),
    });
    let header = ["", "read"].into_iter().chain(names);
    let mut table =
        Table::new(header.chain(is_rounded.then_some("rounding"))).numeric(1..usize::MAX);
    let counts = [records.read].into_iter();
    let counts = counts.chain(terms.iter().map(|term| *records.term(*term)));
    table.labelled_row("records", counts.map(number));
    // The records of a count have no quantity.
    let units = receipt.quantity.clone().into_iter();
    for (unit, mut sums) in units.filter(|(_, sums)| *sums != Quantities::default()) {
        let (read, rounding) = (sums.read, is_rounded.then_some(sums.rounding));
        let outcomes = terms.iter().map(|term| *sums.term(*term));
        table.labelled_row(&unit, [read].into_iter().chain(outcomes).chain(rounding));
    }
    let updates = (records.updated > 0).then(|| {
        format!(
            "  {} replaced an earlier version.",
            count(records.updated, "record")
        )
    });
    let skipped = (receipt.skipped_files > 0).then(|| {
        format!(
            "  Skipped: {} with no usage.",
            count(receipt.skipped_files, "file")
        )
    });
    let rows = (receipt.rows != records.read)
        .then(|| format!("  {} gave these records.", count(receipt.rows, "row")));
    let moved = (receipt.moved > 0).then(|| {
        format!(
            "  Late, and moved to the first open day: {}.",
            count(receipt.moved, "record")
        )
    });
    let unchecked = (receipt.unchecked > 0).then(|| {
        let records = count(receipt.unchecked, "record");
        format!("  {records} went unchecked, as the vendor's catalog could not tell.")
    });
    let notes = [rows, updates, moved, unchecked, skipped]
        .into_iter()
        .flatten();
    table.lines().into_iter().chain(notes).collect()
}

pub fn next_steps(context: &Context, receipt: &Receipt, obstacle: Option<Obstacle>) -> Vec<String> {
    let (run, records) = (receipt.run.to_string(), receipt.records);
    let mut steps = Vec::new();
    let written_off: u64 = receipt
        .write_offs
        .iter()
        .map(|decision| decision.records)
        .sum();
    if records.rejected + records.failed > written_off && receipt.status != Status::Refused {
        steps.push(context.command(&["errors", &run]));
    }
    if records.in_doubt > 0 && receipt.is_finished() {
        steps.push(context.command(&["resolve", &run]));
    }
    match obstacle {
        Some(Obstacle::Stranded) => steps.push(context.command(&["cancel", &run])),
        Some(Obstacle::Held) => {
            let resume = context.command(&["resume", &run, "--note", "WHY"]);
            return vec![resume, context.command(&["cancel", &run])];
        }
        Some(Obstacle::Paused { .. }) => steps.push(context.command(&["check", "--connect"])),
        _ => {}
    }
    if !receipt.is_finished() && obstacle != Some(Obstacle::Stranded) {
        steps.push(context.command(&["resume", &receipt.stream]));
    }
    steps
}
