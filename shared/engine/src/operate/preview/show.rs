//! Shows a staged run's records and rejections, and counts them.

use super::{Preview, Previewed, Sent, Show};
use crate::run::{StagedRun, Window};
use crate::stored::row::{StagedRow, read_rows};
use crate::stored::run::Run;
use crate::{Outcome, Result};

impl Preview<'_> {
    /// `charge_of` gives a place among the stream's charges.
    pub(super) async fn show_run(
        &self,
        run: &mut Run,
        staged: &StagedRun,
        is_refused: bool,
        charge_of: impl Fn(&StagedRow<'_>) -> usize,
        show: Show<'_>,
    ) -> Result<()> {
        let destination = &self.engine.setup.endpoints[&run.plan.connection].destination;
        let charges = self.route.mapping.charges();
        let charge_of = |row: &StagedRow<'_>| charges[charge_of(row)].name.as_deref();
        let mut json = Vec::new();
        for number in 0..staged.manifest.windows.len() as u32 {
            let window = Window::read(staged, number).await?;
            window.count_withheld(&mut run.tally);
            let mut withheld = window.withheld.keys();
            let has_rejections = withheld.any(|(outcome, _)| *outcome == Outcome::Rejected);
            // The charge of each of the window's rows, where it has a name.
            let mut row_charges = Vec::new();
            let needs_rows = has_rejections || charges[0].name.is_some();
            for segment in (0..window.segments()).filter(|_| needs_rows) {
                for row in read_rows(&window.segment(segment).await?)? {
                    let row = row?;
                    let charge = charge_of(&row);
                    row_charges.extend(charge);
                    if let Err((Outcome::Rejected, reason)) = staged.treatment(&row) {
                        let layout = &staged.manifest.layouts[row.layout as usize];
                        show(Previewed::Rejected {
                            line: row.line,
                            member: layout.member.as_deref(),
                            charge,
                            reason,
                        })?;
                    }
                }
            }
            for (number, entry) in (0..).zip(&window.entries) {
                entry.count(&mut run.tally, None, Outcome::Delivered);
                let item = window.item(number);
                json.clear();
                (staged.encoder).write_record(&item, destination.marker_field(), &mut json);
                let unit = entry
                    .amount
                    .unit
                    .map(|unit| &run.tally.units[usize::from(unit)]);
                show(Previewed::Record(Sent {
                    json: &json,
                    charge: row_charges.get(entry.rows.start as usize).copied(),
                    unit: unit.map_or("", |(name, _)| name),
                    quantity: item.quantity,
                    marker: item.marker,
                    is_refused,
                }))?;
            }
        }
        run.tally.settle_pending(Outcome::Accrued);
        Ok(())
    }
}
