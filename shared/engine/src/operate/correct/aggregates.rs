//! Works aggregates out again from their evidence, and decides what becomes of their differences.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use meterpost_core::{Exact, Measure, Rounding, Sum, Take};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::keys::{Action, KeyChange};
use super::planner::Planner;
use super::records::{Form, Place, Record, Share};
use super::refuse;
use super::sent::INVOICED;
use crate::aggregates::{AggregateStore, Entry, Older};
use crate::stored::aggregate::{Aggregate, AggregateId, Due, Flushed, Position};
use crate::vendor::Presence;
use crate::{Result, RunId};

#[derive(Serialize, Deserialize)]
pub enum Member {
    Stays(Record),
    Goes {
        record: Record,
        is_replaced: bool,
    },
    Comes(Record),
    /// A difference that was delivered.
    Sent(Record, Presence),
    /// One that was not.
    Error(Place),
}

/// Some of an aggregate's records.
#[derive(Default)]
struct Fold {
    measure: Option<Measure>,
    values: BTreeSet<u128>,
    records: u64,
    first_start: Option<Timestamp>,
    last_end_ms: Option<i64>,
}

impl Fold {
    fn add(&mut self, record: &Record, share: &Share) {
        let start = record.start();
        let measure = Measure::new(
            share.take,
            share.quantity.clone(),
            1,
            start.as_millisecond(),
        );
        self.measure = Some(match self.measure.take() {
            Some(earlier) => earlier.combine(measure),
            None => measure,
        });
        self.values
            .extend((share.take == Take::Distinct).then_some(share.counted));
        self.records += 1;
        self.first_start = Some(self.first_start.map_or(start, |first| first.min(start)));
        self.last_end_ms = self.last_end_ms.max(share.end_ms);
    }

    fn owed(&self, rounding: Rounding) -> Option<Sum> {
        let value = match &self.measure {
            Some(Measure::Distinct(_)) => (self.values.len() as u64).into(),
            Some(measure) => measure.value(),
            None => Exact::default(),
        };
        rounding.round(&value).0.to_sum()
    }
}

/// All that is known of one aggregate.
#[derive(Default)]
struct Gathered {
    before: Fold,
    staying: Fold,
    after: Fold,
    /// Today's, if a restated record joins it.
    rounding: Option<Rounding>,
    going: BTreeMap<RunId, RoaringBitmap>,
    removed: u64,
    /// Its earliest record, or else a difference.
    sample: Option<Record>,
    sent: Vec<(Record, Presence)>,
    errors: Vec<Place>,
}

impl Gathered {
    fn add(&mut self, member: Member) {
        let (record, folds) = match member {
            Member::Error(place) => return self.errors.push(place),
            Member::Sent(record, presence) => {
                self.sample.get_or_insert_with(|| record.clone());
                return self.sent.push((record, presence));
            }
            Member::Stays(record) => (
                record,
                vec![&mut self.before, &mut self.staying, &mut self.after],
            ),
            Member::Goes {
                record,
                is_replaced,
            } => {
                self.going
                    .entry(record.place.run())
                    .or_default()
                    .insert(record.place.ordinal);
                self.removed += u64::from(!is_replaced);
                (record, vec![&mut self.before])
            }
            Member::Comes(record) => {
                if let Form::Accrued(share) = &record.form {
                    self.rounding = Some(share.rounding);
                }
                (record, vec![&mut self.after])
            }
        };
        if let Form::Accrued(share) = &record.form {
            folds.into_iter().for_each(|fold| fold.add(&record, share));
        }
        if self
            .sample
            .as_ref()
            .is_none_or(|sample| record.start() < sample.start())
        {
            self.sample = Some(record);
        }
    }
}

fn incomplete<T>(sample: &Record, why: &str) -> Result<T> {
    refuse(format_args!(
        "the aggregate of account {}, unit {} at {} cannot be worked out again from its evidence, as {why}; \
         correct it at the vendor",
        sample.account,
        sample.unit,
        sample.start()
    ))
}

fn is_withdrawable(presence: &Presence) -> bool {
    matches!(presence, Presence::Open { .. } | Presence::Absent)
}

impl Planner<'_> {
    pub async fn decide_aggregates(&mut self) -> Result<()> {
        let (engine, scope) = (self.engine, self.scope);
        let store = engine.aggregate_store(self.books.tenant);
        let stored = scope.aggregates.as_ref();
        let mut flushed = store.reader(
            stored.map_or(&[], |stored| &stored.flushed),
            Older::Replaced,
        );
        let mut waiting = store.reader(
            stored.map_or(&[], |stored| &stored.waiting),
            Older::Combined,
        );
        let work = AggregateStore::new(engine.folder(self.run.work.folder()?), store.clock);
        let mut planned = work.writer();

        let mut members = std::mem::take(&mut self.members).sorted()?;
        for id in std::mem::take(&mut self.aggregates) {
            let mut gathered = Gathered::default();
            while let Some(member) = members.skip_to(id.0)? {
                gathered.add(member);
            }
            let parts = [
                flushed.find(id.into()).await?,
                waiting.find(id.into()).await?,
            ];
            let stored = parts
                .into_iter()
                .filter_map(|entry| entry?.aggregate)
                .reduce(Aggregate::combine);
            let values = std::mem::take(&mut gathered.staying.values);
            let Some(aggregate) = self.decide_aggregate(id, gathered, stored)? else {
                continue;
            };
            planned
                .push(&Entry {
                    position: id.into(),
                    aggregate: Some(aggregate),
                })
                .await?;
            for value in values {
                planned
                    .push(&Entry {
                        position: Position { id, value },
                        aggregate: None,
                    })
                    .await?;
            }
        }
        work.add(&mut self.changes.aggregates, planned, Older::Replaced)
            .await
    }

    /// Returns what is to be stored of it, without the records that a replacement will add.
    fn decide_aggregate(
        &mut self,
        id: AggregateId,
        gathered: Gathered,
        stored: Option<Aggregate>,
    ) -> Result<Option<Aggregate>> {
        let Some(sample) = &gathered.sample else {
            return Ok(None);
        };
        let is_elsewhere = |(sent, _): &(Record, Presence)| {
            (&sent.account, &sent.unit) != (&sample.account, &sample.unit)
        };
        if stored.as_ref().map_or(0, |stored| stored.records) != gathered.before.records
            || stored
                .as_ref()
                .is_some_and(|stored| !stored.flushed.moves.is_empty())
            || gathered.sent.iter().any(is_elsewhere)
        {
            return incomplete(sample, "a replay's fix has moved some of its usage");
        }
        let old_rounding = stored
            .as_ref()
            .map(|stored| stored.rounding)
            .unwrap_or_default();
        let rounding = gathered.rounding.unwrap_or(old_rounding);
        let accounted = stored
            .as_ref()
            .map_or(Some(Sum::ZERO), |stored| stored.flushed.accounted.to_sum());
        let (Some(was_owed), Some(owed), Some(accounted)) = (
            gathered.before.owed(old_rounding),
            gathered.after.owed(rounding),
            accounted,
        ) else {
            return incomplete(sample, "its value cannot be written as a number");
        };

        let total = |is_counted: &dyn Fn(&Record, &Presence) -> bool| -> Sum {
            let sent = gathered
                .sent
                .iter()
                .filter(|(record, presence)| is_counted(record, presence));
            sent.map(|(record, _)| record.as_single().quantity).sum()
        };
        let sent = total(&|_, _| true);
        let fixed = total(&|_, presence| !is_withdrawable(presence));
        let deleted = total(&|record, presence| {
            *presence == Presence::Absent && self.is_spoilt(record, presence)
        });
        let is_spoilt = gathered
            .sent
            .iter()
            .any(|(record, presence)| self.is_spoilt(record, presence));
        let has_open = gathered
            .sent
            .iter()
            .any(|(_, presence)| is_withdrawable(presence));
        let reason = gathered
            .sent
            .iter()
            .find_map(|(_, presence)| match presence {
                Presence::Invoiced => Some(INVOICED),
                Presence::Foreign(why) => Some(why.as_str()),
                _ => None,
            });
        let now = sent - deleted + was_owed - accounted;
        self.account(&sample.account, &sample.unit).now += now;

        let rows_differ = !gathered.going.is_empty() || gathered.rounding.is_some();
        let is_below = |one: Sum, other: Sum| Exact::from(one) < Exact::from(other);
        // Invoiced usage keeps its keys, or its file would bill it again.
        let stays_invoiced = self.is_undo() && reason.is_some() && is_below(owed, fixed);
        if stays_invoiced || !rows_differ && !is_spoilt && accounted == sent {
            let account = self.account(&sample.account, &sample.unit);
            account.after += now;
            if stays_invoiced {
                account.invoiced += gathered.removed;
                self.note_memo(sample, now, owed, reason.unwrap_or_default())?;
            }
            return Ok(None);
        }

        let withdraws = is_spoilt || is_below(owed, sent) || gathered.after.records == 0;
        let standing = if withdraws { fixed } else { sent };
        for (record, presence) in gathered
            .sent
            .iter()
            .filter(|(_, presence)| withdraws && is_withdrawable(presence))
        {
            self.withdraw(record, presence)?;
        }
        // With nothing but invoiced records its period is closed, and more would never be billed.
        let memo = reason.filter(|_| is_below(owed, standing) || !has_open && !self.is_undo());
        let account = self.account(&sample.account, &sample.unit);
        account.after += if memo.is_some() { standing } else { owed };
        account.removed += gathered.removed;
        if let Some(reason) = memo {
            account.invoiced += u64::from(standing != owed);
            self.note_memo(sample, standing, owed, reason)?;
        }
        for (run, ordinals) in &gathered.going {
            ordinals
                .iter()
                .for_each(|ordinal| self.note_taken(Place::new(*run, ordinal)));
        }
        let Some(stored) = stored else {
            return Ok(None);
        };
        let accounted = if memo.is_some() { owed } else { standing };
        self.touch(&(id, accounted));
        self.close_differences(id, &gathered, stored.flushed.differences)?;

        let Fold {
            measure,
            records,
            first_start,
            last_end_ms,
            ..
        } = gathered.staying;
        let due_now = Due {
            on_command: Timestamp::UNIX_EPOCH,
            on_schedule: self.engine.now(),
        };
        Ok(Some(Aggregate {
            measure: measure
                .unwrap_or_else(|| Measure::new(stored.group.take, Exact::default(), 0, 0)),
            rounding,
            records,
            first_start_ms: first_start.map_or(stored.first_start_ms, Timestamp::as_millisecond),
            last_end_ms,
            due: if stored.flushed.differences > 0 {
                due_now
            } else {
                stored.due
            },
            flushed: Flushed {
                accounted: accounted.into(),
                ..stored.flushed
            },
            group: stored.group,
        }))
    }

    /// Differences that were never billed are no longer accounted for, so no replay may bill them.
    fn close_differences(
        &mut self,
        id: AggregateId,
        gathered: &Gathered,
        differences: u32,
    ) -> Result<()> {
        gathered
            .errors
            .iter()
            .for_each(|place| self.close_error(*place));
        let markers = crate::Markers::new(&self.run.plan.first_name);
        let sent = gathered
            .sent
            .iter()
            .filter_map(|(record, _)| markers.read(&record.as_single().marker));
        let sent: BTreeSet<_> = sent.collect();
        for key in (1..=differences)
            .map(|number| id.key(number))
            .filter(|key| !sent.contains(key))
        {
            self.change_key(KeyChange {
                key,
                action: Action::Spend,
                owner: None,
            })?;
        }
        Ok(())
    }
}
