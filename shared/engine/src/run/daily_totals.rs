//! Totals a run's records by unit and day.

use std::collections::BTreeMap;

use jiff::Timestamp;
use meterpost_core::{Decimal, Sum};

use super::StagedRun;
use crate::Result;
use crate::stored::Numbers;
use crate::stored::daily_totals::DailyTotals;
use crate::stored::row::{StagedRow, Treatment, split_segment};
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
        for segment in segments {
            for row in split_segment(&self.segment(segment).await?)? {
                let row = StagedRow::read(row)?;
                if let (Treatment::Send(wire), Some(unit)) = (&row.treatment, row.unit)
                    && !left_out.contains(row.ordinal)
                {
                    let start = Timestamp::from_millisecond(wire.start_ms).unwrap_or_default();
                    let day = max_growth.zone.to_datetime(start).date();
                    let quantity = row.read_quantity(&run.plan).unwrap_or(Decimal::from(1));
                    *sums.entry((unit, day)).or_default() += quantity;
                }
            }
        }
        for ((unit, day), sum) in sums {
            totals.add(&run.tally.units[usize::from(unit)].0, day, sum);
        }
        Ok(totals)
    }
}
