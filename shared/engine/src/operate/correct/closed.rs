//! Where no catalog says that a period is invoiced, the records around a new one do: usage is late
//! if the next record of its account and unit is on an invoice.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::planner::Planner;
use super::records::{Form, Place, Record};
use super::sent::LOOK_UPS_PER_BATCH;
use crate::spool::SortedSpool;
use crate::stored::aggregate::AggregateId;
use crate::vendor::Presence;
use crate::{Result, RunId};

#[derive(Serialize, Deserialize)]
enum Usage {
    Row(Place),
    Aggregate(AggregateId),
    Billed(Box<Record>),
}

#[derive(Default)]
pub struct ClosedPeriods {
    /// By account and unit, and then by time.
    usage: SortedSpool<Usage>,
    rows: BTreeMap<RunId, RoaringBitmap>,
    aggregates: BTreeSet<AggregateId>,
}

impl ClosedPeriods {
    pub fn has_row(&self, place: Place) -> bool {
        (self.rows.get(&place.run())).is_some_and(|rows| rows.contains(place.ordinal))
    }

    pub fn has_aggregate(&self, id: AggregateId) -> bool {
        self.aggregates.contains(&id)
    }

    fn push(&mut self, record: &Record, usage: &Usage) -> Result<()> {
        let names = xxh3_64_with_seed(record.account.as_bytes(), xxh3_64(record.unit.as_bytes()));
        let is_billed = matches!(usage, Usage::Billed(_));
        let time = 2 * record.start_ms.max(0) as u128 + u128::from(is_billed);
        self.usage.push(u128::from(names) << 64 | time, usage)
    }
}

impl Planner<'_> {
    fn lacks_catalog(&self) -> bool {
        self.books.call().catalog().is_none()
    }

    pub fn note_billed(&mut self, old: &Record) -> Result<()> {
        if matches!(old.form, Form::Single(_)) && self.lacks_catalog() {
            self.closed.push(old, &Usage::Billed(old.clone().into()))?;
        }
        Ok(())
    }

    pub fn note_new(&mut self, new: &Record) -> Result<()> {
        match &new.form {
            _ if !self.lacks_catalog() => Ok(()),
            Form::Single(_) => self.closed.push(new, &Usage::Row(new.place)),
            Form::Accrued(share) => self.closed.push(new, &Usage::Aggregate(share.id)),
        }
    }

    /// It looks up at most one record for each new one.
    pub async fn find_closed_periods(&mut self) -> Result<()> {
        let mut usage = std::mem::take(&mut self.closed.usage).sorted()?;
        while usage.next_key().is_some() {
            // Each billed record, with the new usage just before it.
            let mut batch = Vec::new();
            let mut new = Vec::new();
            let mut names = None;
            while batch.len() < LOOK_UPS_PER_BATCH
                && let Some(key) = usage.next_key()
            {
                if names.replace(key >> 64) != Some(key >> 64) {
                    new.clear();
                }
                match usage.next_with(key)?.expect("it has a key") {
                    Usage::Billed(_) if new.is_empty() => {}
                    Usage::Billed(next) => batch.push((next, std::mem::take(&mut new))),
                    other => new.push(other),
                }
            }
            let records: Vec<&Record> = batch.iter().map(|(record, _)| &**record).collect();
            let found = self.inspect(&records).await?;
            let batch = batch.into_iter().zip(found);
            let invoiced = batch.filter(|(_, presence)| *presence == Presence::Invoiced);
            for late in invoiced.flat_map(|((_, new), _)| new) {
                let closed = &mut self.closed;
                match late {
                    Usage::Row(row) => closed
                        .rows
                        .entry(row.run())
                        .or_default()
                        .insert(row.ordinal),
                    Usage::Aggregate(id) => closed.aggregates.insert(id),
                    Usage::Billed(_) => unreachable!("only new usage waits"),
                };
            }
        }
        Ok(())
    }
}
