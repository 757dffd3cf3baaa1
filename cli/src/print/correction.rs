//! A correction's plan, and its receipt's totals.

use std::path::Path;

use meterpost_engine::Corrected;
use meterpost_engine::operate::PlanSummary;
use serde_json::json;

use super::{Table, count, number};
use crate::context::Context;

const ACCOUNTS_SHOWN: usize = 200;
const RUNS_SHOWN: usize = 20;

pub fn correction_plan(context: &Context, plan: &PlanSummary, memo: Option<&Path>) {
    let out = &context.out;
    if out.is_json() {
        return out.json(&json!({ "plan": plan, "memo": memo.map(Path::to_string_lossy) }));
    }
    if plan.removes_most {
        out.line("This plan removes most of the records of those days. Are the files whole, and are the days right?");
    }
    out.line(format_args!(
        "Plan {} for stream {} at {}",
        plan.hash, plan.stream, plan.tenant
    ));
    let header = [
        "account", "unit", "now", "after", "added", "changed", "removed", "invoiced",
    ];
    let mut table = Table::new(header).numeric(2..usize::MAX);
    let differing = plan.accounts.iter().filter(|line| {
        line.now != line.after || line.added + line.changed + line.removed + line.invoiced > 0
    });
    let differing: Vec<_> = differing.collect();
    for line in differing.iter().take(ACCOUNTS_SHOWN) {
        let texts = [
            line.account.clone(),
            line.unit.clone(),
            line.now.to_string(),
            line.after.to_string(),
        ];
        let counts = [line.added, line.changed, line.removed, line.invoiced];
        table.row(
            texts
                .into_iter()
                .chain(counts.map(|count| number(count).to_string())),
        );
    }
    if !differing.is_empty() {
        out.lines(table.lines());
    }
    if differing.len() > ACCOUNTS_SHOWN {
        out.line("  … --json lists them all");
    }
    for (amount, noun, what) in [
        (plan.withdrawals, "record", "to withdraw at the vendor"),
        (plan.unchanged, "record", "unchanged"),
        (
            plan.left_out,
            "record",
            "of other days or accounts left out",
        ),
        (plan.closed_errors, "old error", "to close"),
    ] {
        if amount > 0 {
            out.line(format_args!("  {} {what}.", count(amount, noun)));
        }
    }
    if let Some(memo) = memo {
        out.line(format_args!(
            "  {} cannot be made at the vendor. {} lists them for a credit memo, with any that an earlier plan listed.",
            count(plan.memo_lines, "difference"),
            memo.display()
        ));
    }
    if !plan.repeated_by.is_empty() {
        let runs: Vec<_> = plan
            .repeated_by
            .iter()
            .take(RUNS_SHOWN)
            .map(ToString::to_string)
            .collect();
        out.line(format_args!(
            "  {} counted some of these records as duplicates, and will not bill them: {}",
            count(plan.repeated_by.len(), "later run"),
            runs.join(" ")
        ));
    }
    if plan.spends_markers {
        out.line(
            "  The stream maps its own markers. To bill these records again, give them new ones.",
        );
    }
    if !plan.changes_anything {
        out.line("  There is nothing to change.");
    }
    out.line("");
}

pub fn totals(corrected: &Corrected) -> Vec<String> {
    let Corrected { by, note, plan, .. } = corrected;
    let mut lines = vec![
        format!("  Plan {plan}, by {by}: {note}"),
        format!(
            "  Records: {} added, {} changed, {} removed. At the vendor: {} withdrawn, {} kept, {} pending.",
            number(corrected.added),
            number(corrected.changed),
            number(corrected.removed),
            number(corrected.withdrawn),
            number(corrected.kept),
            number(corrected.pending)
        ),
    ];
    lines.extend(corrected.why_kept.iter().map(|why| {
        format!("  What was kept is still billed, and the Withdrawn log lists it. The first: {why}")
    }));
    lines
}
