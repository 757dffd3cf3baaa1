//! How much waits in a stream's aggregates.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use jiff::tz::TimeZone;
use meterpost_core::Sum;
use serde::Serialize;

use super::accruals::Accrual;
use super::aggregates::WaitingAggregates;
use crate::stored::aggregate::AggregateId;
use crate::{Engine, Result, Route};

#[derive(Debug, Serialize)]
pub struct Waiting {
    #[serde(flatten)]
    pub records: WaitingAggregates,
    pub unsent: Vec<Unsent>,
    /// On which those aggregates are dated.
    #[serde(skip)]
    pub(super) days: BTreeSet<Date>,
}

/// What a flush would send now.
#[derive(Debug, Serialize)]
pub struct Unsent {
    pub month: Date,
    pub charge: Option<String>,
    pub unit: String,
    pub aggregates: u64,
    pub quantity: Sum,
}

impl Engine {
    pub(super) async fn unsent_of(&self, route: &Route, zone: &TimeZone) -> Result<Vec<Waiting>> {
        let mut all = Vec::new();
        for stored in self.aggregates_of_stream(route).await? {
            let Some(records) = self.waiting_aggregates(&stored) else {
                continue;
            };
            let mut totals = BTreeMap::<_, (u64, Sum)>::new();
            let mut days = BTreeSet::new();
            let mut add = |accrual: Accrual| {
                if accrual.waiting_records > 0 || !accrual.unsent().is_zero() {
                    let day = zone.to_datetime(accrual.start()).date();
                    let group = &accrual.aggregate.group;
                    let name = (
                        day.first_of_month(),
                        group.charge.clone(),
                        group.unit.clone(),
                    );
                    let (aggregates, quantity) = totals.entry(name).or_default();
                    *aggregates += 1;
                    *quantity += accrual.unsent();
                    days.insert(day);
                }
                Ok(())
            };
            let ends = stored
                .waiting
                .iter()
                .flat_map(|table| [table.first, table.last]);
            let ends = ends.map(AggregateId::of_key);
            let first = ends.clone().min().unwrap_or_default();
            let end = ends.max().unwrap_or_default().only().end;
            self.each_aggregate(&stored, first..end, &mut add).await?;
            let unsent = |((month, charge, unit), (aggregates, quantity))| Unsent {
                month,
                charge,
                unit,
                aggregates,
                quantity,
            };
            all.push(Waiting {
                records,
                unsent: totals.into_iter().map(unsent).collect(),
                days,
            });
        }
        Ok(all)
    }
}
