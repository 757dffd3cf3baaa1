//! Receipts for people, each with the command to type next.

use meterpost_engine::operate::{Obstacle, Standing};
use meterpost_engine::{Outcome, Receipt, Status};

use super::{Table, number};
use crate::context::Context;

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
        let steps = next_steps(context, receipt, run.obstacle);
        out.lines(steps.iter().map(|step| format!("  Next: {step}")));
    }
}

pub fn status_word(status: Status) -> &'static str {
    match status {
        Status::Delivering => "delivering",
        Status::Waiting => "waiting",
        Status::Stopped => "stopped",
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

/// A line for each term that is in use, and a column for each unit.
pub fn totals(receipt: &Receipt, delivered: &str) -> Vec<String> {
    if receipt.status == Status::Refused && receipt.records.read == 0 {
        return Vec::new();
    }
    let (mut records, mut units) = (receipt.records, receipt.quantity.clone());
    let header = ["", "records"].into_iter();
    let header = header.chain(receipt.quantity.keys().map(String::as_str));
    let mut table = Table::new(header).numeric(1..usize::MAX);
    let mut row = |name: &str, records: Option<u64>, quantities: Vec<String>| {
        let records = records.map(|records| number(records).to_string());
        let cells = [name.into(), records.unwrap_or_default()];
        table.row(cells.into_iter().chain(quantities));
    };
    let read = units.values().map(|unit| unit.read.to_string());
    row("read", Some(records.read), read.collect());
    for outcome in Outcome::ALL.map(Some).into_iter().chain([None]) {
        let name = match outcome {
            Some(Outcome::Delivered) => delivered,
            _ => outcome_word(outcome),
        };
        let count = *records.term(outcome);
        if count > 0 || outcome == Some(Outcome::Delivered) {
            let terms = units
                .values_mut()
                .map(|unit| unit.term(outcome).to_string());
            row(name, Some(count), terms.collect());
        }
        if outcome == Some(Outcome::Delivered) && records.updated > 0 {
            row("  as updates", Some(records.updated), Vec::new());
        }
    }
    if units.values().any(|unit| !unit.rounding.is_zero()) {
        let rounding = units.values().map(|unit| unit.rounding.to_string());
        row("rounding", None, rounding.collect());
    }
    table.lines()
}

pub fn next_steps(context: &Context, receipt: &Receipt, obstacle: Option<Obstacle>) -> Vec<String> {
    let (run, records) = (receipt.run.to_string(), receipt.records);
    let mut steps = Vec::new();
    if records.rejected + records.failed > 0 && receipt.status != Status::Refused {
        steps.push(context.command(&["errors", &run]));
    }
    if records.in_doubt > 0 && receipt.is_finished() {
        steps.push(context.command(&["resolve", &run]));
    }
    match obstacle {
        Some(Obstacle::Stranded) => steps.push(context.command(&["cancel", &run])),
        Some(Obstacle::Paused { .. }) => steps.push(context.command(&["check", "--connect"])),
        _ => {}
    }
    if !receipt.is_finished() && obstacle != Some(Obstacle::Stranded) {
        steps.push(context.command(&["resume", &receipt.stream]));
    }
    steps
}
