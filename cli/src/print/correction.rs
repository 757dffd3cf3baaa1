//! A correction's plan, and its receipt's totals.

use std::path::Path;

use anyhow::Result;
use jiff::civil::Date;
use meterpost_engine::Corrected;
use meterpost_engine::operate::{AccountChange, CorrectionPlan};

use super::{Output, Table, count, harmless_json, number};
use crate::context::Context;

const ACCOUNTS_SHOWN: usize = 200;
const RUNS_SHOWN: usize = 20;

pub fn correction_plan(
    context: &Context,
    plan: &mut CorrectionPlan,
    memo: Option<&Path>,
    offset_on: Option<Date>,
) -> Result<()> {
    let out = &context.out;
    if out.is_json() {
        return plan_as_json(out, plan, memo);
    }
    let accounts = plan.accounts.by_ref().take(ACCOUNTS_SHOWN + 1);
    let accounts: Vec<_> = accounts.collect::<Result<_, _>>()?;
    let plan = &plan.summary;
    if plan.removes_most {
        out.line("This plan removes most of the records of those days. Are the files whole, and are the days right?");
    }
    out.line(format_args!(
        "Plan {} for stream {} at {}",
        plan.hash, plan.stream, plan.tenant
    ));
    account_table(out, &accounts);
    for (amount, noun, what) in [
        (plan.withdrawals, "record", "to withdraw at the vendor"),
        (plan.unchanged, "record", "unchanged"),
        (
            plan.left_out,
            "record",
            "of other days or accounts left out",
        ),
        (plan.written_off, "written-off record", "left out"),
        (plan.closed_errors, "old error", "to close"),
    ] {
        if amount > 0 {
            out.line(format_args!("  {} {what}.", count(amount, noun)));
        }
    }
    if plan.closed_write_offs > 0 {
        out.line(format_args!(
            "  It closes {}. Such usage is billed where it has another key now, replaces a billed record, or is what is left of a sum.",
            count(plan.closed_write_offs, "written-off error")
        ));
    }
    if plan.not_looked_up > 0 {
        out.line(format_args!(
            "  Not looked up at the vendor: {}. If `reconcile` finds any missing or changed, add --look-up-all.",
            count(plan.not_looked_up, "unchanged record")
        ));
    }
    if let Some(day) = offset_on.filter(|_| plan.offsets > 0) {
        out.line(format_args!(
            "  {} to send for invoiced usage, dated {day}. Make sure that no credit memo has settled these differences.",
            count(plan.offsets, "offset")
        ));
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
            "  {} counted some of these records as duplicates, and are loose ends until they are billed again: {}",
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
    Ok(())
}

/// One line, which is never whole in memory.
fn plan_as_json(out: &Output, plan: &mut CorrectionPlan, memo: Option<&Path>) -> Result<()> {
    let memo = serde_json::to_string(&memo.map(Path::to_string_lossy))?;
    let summary = serde_json::to_string(&plan.summary)?;
    let members = summary.strip_suffix('}').expect("it is an object");
    out.raw(harmless_json(&format!(r#"{{"memo":{memo},"plan":{members}"#)).as_bytes());
    out.json_list("accounts", &mut plan.accounts)?;
    out.raw(b"}}\n");
    Ok(())
}

fn account_table(out: &Output, accounts: &[AccountChange]) {
    let header = [
        "account", "unit", "now", "after", "added", "changed", "removed", "invoiced",
    ];
    let mut table = Table::new(header).numeric(2..usize::MAX);
    for line in accounts.iter().take(ACCOUNTS_SHOWN) {
        let texts = [
            line.account.clone(),
            line.unit.clone(),
            line.now.to_string(),
            line.after.to_string(),
        ];
        let counts = [line.added, line.changed, line.removed, line.invoiced];
        let counts = counts.map(|count| number(count).to_string());
        table.row(texts.into_iter().chain(counts));
    }
    if !accounts.is_empty() {
        out.lines(table.lines());
    }
    if accounts.len() > ACCOUNTS_SHOWN {
        out.line("  … --json lists them all");
    }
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
