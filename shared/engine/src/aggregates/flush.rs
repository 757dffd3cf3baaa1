//! Turns the waiting parts that are due into differences.

use meterpost_core::{Measure, Sum};

use super::table::{AggregateStore, Entry, Older, Reader, TableWriter};
use crate::stored::aggregate::{Aggregate, AggregateId, Group, Reach, StreamAggregates};
use crate::stored::damaged_work_file;
use crate::{Key, Result};

/// What is to be sent for an aggregate: its rounded value less what is accounted for.
pub struct Difference {
    pub key: Key,
    pub group: Group,
    pub quantity: Sum,
    /// Why the vendor cannot be sent this quantity.
    pub fault: Option<String>,
    pub start_ms: i64,
    pub end_ms: Option<i64>,
}

pub struct Flush<'a> {
    store: &'a AggregateStore<'a>,
    before: &'a StreamAggregates,
    reach: Reach,
    now: jiff::Timestamp,
    waiting: Reader<'a>,
    flushed: Reader<'a>,
    /// The waiting entry that ended the last aggregate.
    next: Option<Entry>,
    still_waiting: TableWriter<'a>,
    now_flushed: TableWriter<'a>,
    /// An aggregate is complete only after its values, but stands before them in a table.
    new_values: TableWriter<'a>,
}

impl<'a> Flush<'a> {
    pub async fn begin(
        store: &'a AggregateStore<'a>,
        before: &'a StreamAggregates,
        reach: Reach,
    ) -> Result<Self> {
        let mut waiting = store.reader(&before.waiting, Older::Combined);
        Ok(Self {
            store,
            before,
            reach,
            now: store.clock.now(),
            next: waiting.next().await?,
            waiting,
            flushed: store.reader(&before.flushed, Older::Replaced),
            still_waiting: store.writer(),
            now_flushed: store.writer(),
            new_values: store.writer(),
        })
    }

    /// In the order of the aggregates' ids. An aggregate that is owed nothing has none.
    pub async fn next_difference(&mut self) -> Result<Option<Difference>> {
        while let Some(entry) = self.take_next().await? {
            let is_due = |part: &Aggregate| self.reach.covers(part.due, self.now);
            match entry {
                Entry {
                    position,
                    aggregate: Some(part),
                } if is_due(&part) => {
                    if let Some(difference) = self.flush(position.id, part).await? {
                        return Ok(Some(difference));
                    }
                }
                _ => self.still_waiting.push(&entry).await?,
            }
        }
        Ok(None)
    }

    async fn take_next(&mut self) -> Result<Option<Entry>> {
        let next = self.waiting.next().await?;
        Ok(std::mem::replace(&mut self.next, next))
    }

    async fn flush(&mut self, id: AggregateId, part: Aggregate) -> Result<Option<Difference>> {
        let mut aggregate = match self
            .flushed
            .find(id.into())
            .await?
            .and_then(|entry| entry.aggregate)
        {
            Some(before) => before.combine(part),
            None => part,
        };
        while self
            .next
            .as_ref()
            .is_some_and(|next| next.position.id == id)
        {
            let value = self.take_next().await?.expect("just seen");
            if self.flushed.find(value.position).await?.is_none() {
                aggregate.measure = aggregate.measure.combine(Measure::Distinct(1));
                self.new_values.push(&value).await?;
            }
        }
        let difference = take_difference(id, &mut aggregate)?;
        self.now_flushed
            .push(&Entry {
                position: id.into(),
                aggregate: Some(aggregate),
            })
            .await?;
        Ok(difference)
    }

    /// The stream's aggregates once the differences are a committed run.
    pub async fn finish(self) -> Result<StreamAggregates> {
        self.store.note_replaced(&self.before.waiting);
        let mut after = StreamAggregates {
            waiting: Vec::new(),
            ..self.before.clone()
        };
        self.store
            .add(&mut after.waiting, self.still_waiting, Older::Combined)
            .await?;
        for table in [self.new_values, self.now_flushed] {
            self.store
                .add(&mut after.flushed, table, Older::Replaced)
                .await?;
        }
        Ok(after)
    }
}

/// From here on the difference is accounted for, whatever becomes of it.
fn take_difference(id: AggregateId, aggregate: &mut Aggregate) -> Result<Option<Difference>> {
    let Aggregate {
        flushed, rounding, ..
    } = aggregate;
    let (owed, fault) = rounding.round(&aggregate.measure.value());
    let difference = owed.clone() - &flushed.accounted;
    if difference.is_zero() {
        return Ok(None);
    }
    flushed.accounted = owed;
    flushed.differences += 1;
    let quantity = difference
        .to_sum()
        .ok_or_else(|| damaged_work_file("an aggregate is larger than its records allow"))?;
    let fault = fault.or_else(|| rounding.check(quantity).err());
    Ok(Some(Difference {
        key: id.key(flushed.differences),
        group: aggregate.group.clone(),
        quantity,
        fault: fault.map(|fault| {
            format!(
                "the {} of {} record(s): {fault}",
                aggregate.group.take.name(),
                aggregate.records
            )
        }),
        start_ms: aggregate.first_start_ms,
        end_ms: aggregate.last_end_ms,
    }))
}
