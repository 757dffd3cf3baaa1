//! Totals a run's records by unit and day.

use std::collections::BTreeMap;

use meterpost_core::{Decimal, Sum};

use super::StagedRun;
use crate::Result;
use crate::stored::Numbers;
use crate::stored::accruals::{Accruals, RowSource};
use crate::stored::daily_totals::DailyTotals;
use crate::stored::row::{StagedRow, Treatment, read_rows, staged_time};
use crate::stored::run::Run;

impl StagedRun {
    /// Empty without `max_growth`. A record of a count, which has no quantity, adds one.
    pub async fn daily_totals(&self, run: &Run, left_out: &Numbers) -> Result<DailyTotals> {
        let mut totals = DailyTotals::default();
        let Some(max_growth) = &run.plan.max_growth else {
            return Ok(totals);
        };
        let mut sums = BTreeMap::<_, Sum>::new();
        let windows = self.manifest.windows.iter();
        let segments: Vec<_> = windows.flat_map(|window| &window.segments).collect();
        let mut add = |row: StagedRow<'_>| {
            if let (Treatment::Send(wire), Some(unit)) = (&row.treatment, row.unit)
                && !left_out.contains(row.ordinal)
            {
                let day = max_growth
                    .zone
                    .to_datetime(staged_time(wire.start_ms))
                    .date();
                let quantity = row.read_quantity(&run.plan).unwrap_or(Decimal::from(1));
                *sums.entry((unit, day)).or_default() += quantity;
            }
        };
        for segment in segments {
            let segment = self.work.folder.bytes(segment).await?;
            let Some(accruals) = Accruals::read(&segment)? else {
                read_rows(&segment)?.try_for_each(|row| row.map(&mut add))?;
                continue;
            };
            let mut records = accruals.records();
            while let Some(accrual) = records.next_record()? {
                let series = accruals.series[usize::from(accrual.series)];
                add(accrual.as_row(
                    series,
                    records.row,
                    RowSource::default(),
                    run.plan.has_parts(),
                ));
            }
        }
        for ((unit, day), sum) in sums {
            totals.add(&run.tally.units[usize::from(unit)].0, day, sum);
        }
        Ok(totals)
    }
}
