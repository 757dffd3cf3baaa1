//! A finished plan, as people see it, and its way into the ledger.

use std::io::Write;

use serde::Serialize;

use super::accounts::AccountChange;
use crate::operate::sheet::Sheet;
use crate::ports::Expect;
use crate::spool::InOrder;
use crate::stage::id_taken;
use crate::stored::correction::MemoLine;
use crate::stored::open::Open;
use crate::stored::run::{Origin, Run};
use crate::{Engine, Error, Result, RunId};

pub struct CorrectionPlan {
    pub summary: PlanSummary,
    /// Those that differ, by account and then by unit.
    pub accounts: InOrder<AccountChange>,
    pub(super) memo: InOrder<MemoLine>,
    pub(super) run: Run,
    pub(super) replacements: Vec<Run>,
}

#[derive(Debug, Default, Serialize)]
pub struct PlanSummary {
    /// Stands for all that it touches.
    pub hash: String,
    pub stream: String,
    pub tenant: String,
    pub changes_anything: bool,
    /// Records that stay as they are.
    pub unchanged: u64,
    /// The vendor's records that stay, and that were too many to look up.
    pub not_looked_up: u64,
    /// Of the files: records of other days or accounts.
    pub left_out: u64,
    /// Records to delete or void at the vendor.
    pub withdrawals: u64,
    pub closed_errors: u64,
    /// Of the files: records whose key was written off, and that are left out.
    pub written_off: u64,
    /// The closed errors that were written off, and whose usage the plan may bill.
    pub closed_write_offs: u64,
    /// Lines of the difference that cannot be made at the vendor.
    pub memo_lines: u64,
    /// Differences for invoiced usage that are sent instead.
    pub offsets: u64,
    /// A restatement takes away more records than it keeps or changes.
    pub removes_most: bool,
    /// They counted an undone record as a duplicate, and so did not bill it.
    pub repeated_by: Vec<RunId>,
    /// The stream maps its own markers, and those that are withdrawn cannot be used again.
    pub spends_markers: bool,
}

impl CorrectionPlan {
    /// It can be written once.
    pub fn write_memo(&mut self, out: impl Write, delimiter: u8) -> Result<()> {
        let unwritable = |cause| Error::store("write the CSV", cause);
        let mut sheet = Sheet::new(out, delimiter).map_err(unwritable)?;
        let names = [
            "account",
            "unit",
            "start",
            "billed",
            "right",
            "difference",
            "reason",
        ];
        names
            .iter()
            .try_for_each(|name| sheet.text(name))
            .map_err(unwritable)?;
        sheet.end_row().map_err(unwritable)?;
        for line in &mut self.memo {
            let line = line?;
            let mut write = || {
                for text in [&line.account, &line.unit, &line.start.to_string()] {
                    sheet.text(text)?;
                }
                for quantity in [line.billed, line.right, line.difference()] {
                    sheet.number(quantity)?;
                }
                sheet.text(&line.reason)?;
                sheet.end_row()
            };
            write().map_err(unwritable)?;
        }
        sheet.finish().map_err(unwritable)
    }
}

impl Engine {
    /// Orders the correction, for which a delivery is then due. `by` and `note` go into its receipt.
    pub async fn commit_correction(
        &self,
        plan: CorrectionPlan,
        by: &str,
        note: &str,
    ) -> Result<RunId> {
        let CorrectionPlan {
            mut run,
            replacements,
            ..
        } = plan;
        let report = &mut run.correction.as_mut().expect("a plan has one").report;
        report.by = crate::stored::run::shortened(by.into());
        report.note = crate::stored::run::shortened(note.into());
        let queue = |run: &Run| {
            Run::open_document(&run.plan.vendor, run.id).put(Expect::Absent, self.random(), run)
        };
        if !self
            .commit_run(&run, replacements.iter().map(queue).collect())
            .await?
        {
            return Err(id_taken(&run));
        }
        Ok(run.id)
    }

    /// Deletes the work files of a plan that is not applied.
    pub async fn discard_correction(&self, plan: CorrectionPlan) {
        self.discard_runs(plan.replacements.iter().chain([&plan.run]).collect())
            .await;
    }

    /// What this fails to delete, the daily sweep finds.
    pub(super) async fn discard_runs(&self, runs: Vec<&Run>) {
        for run in runs {
            if let Err(error) = self.clear(run.work.folder.as_ref()).await {
                tracing::warn!(%error, "cannot delete a plan's files");
            }
        }
    }

    /// What an interrupted correction may have left open.
    pub async fn unfinished_corrections(&self) -> Result<Vec<RunId>> {
        let mut ids = Vec::new();
        for vendor in &self.setup.vendors {
            let runs = Open::read(self.ledger(), vendor).await?.runs.into_values();
            let runs = runs
                .map(|run| run.data)
                .filter(|run| run.is_correcting() || run.origin == Origin::Flush);
            ids.extend(runs.map(|run| run.id));
        }
        Ok(ids)
    }
}
