//! Works aggregates out again from their evidence, and decides what becomes of their differences.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use meterpost_core::{Decimal, Exact, Measure, Rounding, Sum, Take};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::accounts::Effect;
use super::keys::{Action, KeyChange};
use super::memo::{Gap, INVOICED, LATE};
use super::planner::Planner;
use super::records::{Form, NO_MARKER, Place, Record, Share};
use super::refuse;
use super::sent::LOOK_UPS_PER_BATCH;
use crate::aggregates::{AggregateStore, Entry, Older};
use crate::stored::aggregate::{Aggregate, AggregateId, Due, Flushed, Group, Position};
use crate::stored::correction::Subject;
use crate::vendor::{Item, Presence, Prospect};
use crate::{Key, Markers, Result, RunId};

/// A batch of aggregates ends once they count this many different values.
const VALUES_PER_BATCH: usize = 100_000;

#[derive(Serialize, Deserialize)]
pub enum Member {
    Stays(Record),
    Goes {
        record: Record,
        is_replaced: bool,
    },
    Comes(Record),
    /// What a record that comes says of its aggregate.
    Group(Group),
    /// A difference or an offset that was delivered.
    Sent(Record),
    /// One that was not.
    Error(Place),
    WrittenOff(WrittenOff),
}

/// A difference that was not delivered, and that a person has closed as not to be billed.
#[derive(Serialize, Deserialize)]
pub struct WrittenOff {
    pub place: Place,
    pub key: Key,
    pub quantity: Decimal,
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
        let measure = Measure::new(share.take, share.quantity.clone(), 1, record.start_ms);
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

    /// For the records of both.
    fn owed_with(&self, other: &Self, rounding: Rounding) -> Option<Sum> {
        let measures = self.measure.iter().chain(&other.measure).cloned();
        let value = match measures.reduce(Measure::combine) {
            Some(Measure::Distinct(_)) => (self.values.union(&other.values).count() as u64).into(),
            Some(measure) => measure.value(),
            None => Exact::default(),
        };
        rounding.round(&value).0.to_sum()
    }
}

/// All that is known of one aggregate.
#[derive(Default)]
struct Gathered {
    id: AggregateId,
    stored: Option<Aggregate>,
    group: Option<Group>,
    staying: Fold,
    leaving: Fold,
    coming: Fold,
    /// Today's, if a restated record joins it.
    rounding: Option<Rounding>,
    going: BTreeMap<RunId, RoaringBitmap>,
    removed: u64,
    /// Its earliest record, or else a difference.
    sample: Option<Record>,
    /// One that is not looked up is taken to be open.
    sent: Vec<(Record, Presence)>,
    errors: Vec<Place>,
    /// They stay accounted for, and the plan works with what is owed beside them.
    written_off: Vec<WrittenOff>,
    /// Its period is invoiced, though nothing was sent for it.
    is_late: bool,
}

impl Gathered {
    fn add(&mut self, member: Member) {
        let (record, fold) = match member {
            Member::Error(place) => return self.errors.push(place),
            Member::WrittenOff(difference) => return self.written_off.push(difference),
            Member::Group(group) => return self.group = Some(group),
            Member::Sent(record) => {
                self.sample.get_or_insert_with(|| record.clone());
                let open = Presence::Open {
                    id: String::new(),
                    is_altered: false,
                };
                return self.sent.push((record, open));
            }
            Member::Stays(record) => (record, &mut self.staying),
            Member::Goes {
                record,
                is_replaced,
            } => {
                self.going
                    .entry(record.place.run())
                    .or_default()
                    .insert(record.place.ordinal);
                self.removed += u64::from(!is_replaced);
                (record, &mut self.leaving)
            }
            Member::Comes(record) => {
                if let Form::Accrued(share) = &record.form {
                    self.rounding = Some(share.rounding);
                }
                (record, &mut self.coming)
            }
        };
        if let Form::Accrued(share) = &record.form {
            fold.add(&record, share);
        }
        if (self.sample.as_ref()).is_none_or(|sample| record.start_ms < sample.start_ms) {
            self.sample = Some(record);
        }
    }

    fn group(&self) -> Option<&Group> {
        (self.stored.as_ref().map(|stored| &stored.group)).or(self.group.as_ref())
    }

    fn total(&self, is_counted: impl Fn(&Record, &Presence) -> bool) -> Sum {
        let sent = self.sent.iter();
        let sent = sent.filter(|(record, presence)| is_counted(record, presence));
        sent.map(|(record, _)| record.as_single().quantity).sum()
    }

    fn total_written_off(&self) -> Sum {
        self.written_off
            .iter()
            .map(|difference| difference.quantity)
            .sum()
    }

    fn accounted(&self) -> Option<Sum> {
        let stored = self.stored.as_ref();
        let all = stored.map_or(Some(Sum::ZERO), |stored| stored.flushed.accounted.to_sum());
        Some(all? - self.total_written_off())
    }

    /// As it was, and as it will be.
    fn roundings(&self) -> (Rounding, Rounding) {
        let old = self
            .stored
            .as_ref()
            .map(|stored| stored.rounding)
            .unwrap_or_default();
        (old, self.rounding.unwrap_or(old))
    }

    /// Before the correction, and after it.
    fn owed(&self) -> Option<(Sum, Sum)> {
        let (old_rounding, rounding) = self.roundings();
        let before = self.staying.owed_with(&self.leaving, old_rounding)?;
        let after = self.staying.owed_with(&self.coming, rounding)?;
        Some((
            before - self.total_written_off(),
            after - self.total_written_off(),
        ))
    }

    fn sent_keys(&self, markers: &Markers) -> BTreeSet<Key> {
        let sent = self.sent.iter();
        sent.filter_map(|(record, _)| markers.read(&record.as_single().marker))
            .collect()
    }

    /// A write-off ends if a replay has billed it after all, or if too little usage is left for it.
    /// Returns how many end while some usage is left to bill.
    fn end_write_offs(&mut self, markers: &Markers) -> usize {
        if self.written_off.is_empty() {
            return 0;
        }
        let sent = self.sent_keys(markers);
        let billed = (self.written_off).extract_if(.., |difference| sent.contains(&difference.key));
        self.errors
            .extend(billed.map(|difference| difference.place));
        let has_records = self.staying.records + self.coming.records > 0;
        if has_records && self.owed().is_some_and(|(_, after)| after >= Sum::ZERO) {
            return 0;
        }
        let ended = std::mem::take(&mut self.written_off);
        self.errors
            .extend(ended.iter().map(|difference| difference.place));
        if has_records { ended.len() } else { 0 }
    }

    /// Its records change, or the vendor was never sent all that is accounted for.
    fn differs(&self) -> bool {
        self.leaving.records + self.coming.records > 0
            || self.accounted() != Some(self.total(|_, _| true))
    }

    /// No flush has accounted for its value, so an earlier correction has.
    fn was_late(&self) -> bool {
        let flushed = self.stored.as_ref().map(|stored| &stored.flushed);
        flushed.is_some_and(|flushed| flushed.differences == 0 && !flushed.accounted.is_zero())
    }

    fn has_open(&self) -> bool {
        (self.sent.iter()).any(|(_, presence)| is_withdrawable(presence))
    }

    /// Why some of it cannot be changed at the vendor.
    fn hindrance(&self) -> Option<&str> {
        let mut presences = self.sent.iter().map(|(_, presence)| presence);
        let foreign = presences.clone().find_map(|presence| match presence {
            Presence::Foreign(why) => Some(why.as_str()),
            _ => None,
        });
        let is_invoiced = presences.any(|presence| *presence == Presence::Invoiced);
        (foreign.or(is_invoiced.then_some(INVOICED))).or(self.is_late.then_some(LATE))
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
        let ids = std::mem::take(&mut self.aggregates);
        let looks_up_all = !self.is_undo() && self.looks_up_unchanged(ids.len());
        let markers = Markers::new(&self.run.plan.first_name);
        let mut unread = ids.iter().copied().peekable();
        while unread.peek().is_some() {
            let mut batch = Vec::new();
            let mut values = 0;
            while batch.len() < LOOK_UPS_PER_BATCH
                && values < VALUES_PER_BATCH
                && let Some(id) = unread.next()
            {
                let parts = [
                    flushed.find(id.into()).await?,
                    waiting.find(id.into()).await?,
                ];
                let parts = parts.into_iter().filter_map(|entry| entry?.aggregate);
                let mut gathered = Gathered {
                    id,
                    stored: parts.reduce(Aggregate::combine),
                    ..Gathered::default()
                };
                while let Some(member) = members.skip_to(id.0)? {
                    gathered.add(member);
                }
                self.summary.closed_write_offs += gathered.end_write_offs(&markers) as u64;
                let folds = [&gathered.staying, &gathered.leaving, &gathered.coming];
                values += folds.iter().map(|fold| fold.values.len()).sum::<usize>();
                batch.push(gathered);
            }
            self.inspect_sent(&mut batch, looks_up_all).await?;
            self.find_late(&mut batch).await?;
            for gathered in batch {
                let Some(aggregate) = self.decide_aggregate(&gathered)? else {
                    continue;
                };
                let id = gathered.id;
                let whole = Entry {
                    position: id.into(),
                    aggregate: Some(aggregate),
                };
                planned.push(&whole).await?;
                for value in gathered.staying.values {
                    let counted = Entry {
                        position: Position { id, value },
                        aggregate: None,
                    };
                    planned.push(&counted).await?;
                }
            }
        }
        self.aggregates = ids;
        work.add(&mut self.changes.aggregates, planned, Older::Replaced)
            .await
    }

    async fn inspect_sent(&mut self, batch: &mut [Gathered], looks_up_all: bool) -> Result<()> {
        let mut wanted = Vec::new();
        for gathered in batch {
            match looks_up_all || gathered.differs() {
                true => wanted.extend(&mut gathered.sent),
                false if self.is_undo() => {}
                false => self.summary.not_looked_up += gathered.sent.len() as u64,
            }
        }
        let records: Vec<&Record> = wanted.iter().map(|(record, _)| record).collect();
        let found = self.inspect(&records).await?;
        for ((record, presence), found) in wanted.into_iter().zip(found) {
            // An offset stands in for what is invoiced, and stays as that does.
            let stays = record.as_single().offset.is_some() && !self.is_spoilt(record, &found);
            *presence = if stays { Presence::Invoiced } else { found };
        }
        Ok(())
    }

    /// Where nothing was sent, no look-up shows that a difference would never be invoiced.
    async fn find_late(&self, batch: &mut [Gathered]) -> Result<()> {
        if self.is_undo() || self.scope.aggregates.is_none() {
            return Ok(());
        }
        let mut places = Vec::new();
        let mut items = Vec::new();
        for (place, gathered) in batch.iter().enumerate() {
            let starts = [gathered.staying.first_start, gathered.coming.first_start];
            if let Some((group, start)) = gathered.group().zip(starts.into_iter().flatten().min())
                && gathered.sent.is_empty()
                && gathered.differs()
            {
                places.push(place);
                items.push(Item {
                    members: group.members.as_bytes(),
                    quantity: Decimal::ZERO,
                    start,
                    end: None,
                    marker: NO_MARKER,
                    update: false,
                });
            }
        }
        let prospects = self.prospects(&items).await?;
        for (place, prospect) in places.into_iter().zip(prospects) {
            let gathered = &mut batch[place];
            gathered.is_late = match prospect {
                Prospect::Late { .. } => true,
                Prospect::Unknown => self.closed.has_aggregate(gathered.id) || gathered.was_late(),
                _ => false,
            };
        }
        Ok(())
    }

    /// Returns what is to be stored of it, without the records that a replacement will add.
    fn decide_aggregate(&mut self, gathered: &Gathered) -> Result<Option<Aggregate>> {
        let Gathered {
            id,
            stored,
            staying,
            leaving,
            coming,
            ..
        } = gathered;
        let Some(sample) = &gathered.sample else {
            return Ok(None);
        };
        let is_elsewhere = |(sent, _): &(Record, Presence)| {
            (&sent.account, &sent.unit) != (&sample.account, &sample.unit)
        };
        let stored = stored.as_ref();
        if stored.map_or(0, |stored| stored.records) != staying.records + leaving.records
            || stored.is_some_and(|stored| !stored.flushed.moves.is_empty())
            || gathered.sent.iter().any(is_elsewhere)
        {
            return incomplete(sample, "a replay's fix has moved some of its usage");
        }
        let (_, rounding) = gathered.roundings();
        let (Some((was_owed, owed)), Some(accounted)) = (gathered.owed(), gathered.accounted())
        else {
            return incomplete(sample, "its value cannot be written as a number");
        };

        let sent = gathered.total(|_, _| true);
        let fixed = gathered.total(|_, presence| !is_withdrawable(presence));
        let deleted = gathered.total(|record, presence| {
            *presence == Presence::Absent && self.is_spoilt(record, presence)
        });
        let is_spoilt =
            (gathered.sent.iter()).any(|(record, presence)| self.is_spoilt(record, presence));
        let reason = gathered.hindrance();
        let now = sent - deleted + was_owed - accounted;
        let effect = |after, removed, invoiced| Effect::Aggregate {
            now,
            after,
            removed,
            invoiced,
        };
        if !gathered.differs() && !is_spoilt {
            let stays = now.to_decimal().map_or(effect(now, 0, 0), Effect::Stays);
            return self.note(sample, stays).map(|()| None);
        }
        let offsets = self.offset_time.is_some() && reason == Some(INVOICED);
        let is_below_fixed = self.is_undo() && owed < fixed;
        // Invoiced usage keeps its keys, or its file would bill it again.
        if let Some(reason) = reason.filter(|_| is_below_fixed && !offsets) {
            let run = gathered.going.keys().next();
            let subject = run.map_or(Subject::Aggregate(*id), |run| Subject::Run(*run));
            self.note_difference(gathered, subject, (now, owed), reason)?;
            return self
                .note(sample, effect(now, 0, gathered.removed))
                .map(|()| None);
        }

        let withdraws = is_spoilt || owed < sent || staying.records + coming.records == 0;
        let standing = if withdraws { fixed } else { sent };
        for (record, presence) in gathered
            .sent
            .iter()
            .filter(|(_, presence)| withdraws && is_withdrawable(presence))
        {
            self.withdraw(record, presence)?;
        }
        // With nothing but invoiced records its period is closed, and more would never be billed.
        let memo = reason.filter(|_| owed < standing || !gathered.has_open() && !self.is_undo());
        let after = if memo.is_some() { standing } else { owed };
        self.note(
            sample,
            effect(after, gathered.removed, (after != owed).into()),
        )?;
        if let Some(reason) = memo {
            self.note_difference(gathered, Subject::Aggregate(*id), (standing, owed), reason)?;
        }
        for (run, ordinals) in &gathered.going {
            for place in ordinals.iter().map(|ordinal| Place::new(*run, ordinal)) {
                self.note_taken(place);
                if is_below_fixed {
                    self.bar(place);
                }
            }
        }

        let accounted = if memo.is_some() { owed } else { standing };
        let flushed = stored
            .map(|stored| stored.flushed.clone())
            .unwrap_or_default();
        self.close_differences(gathered, flushed.differences)?;
        // A repeat of the plan that left this memo changes nothing, so its write-off stands.
        let withdraws_any = withdraws && gathered.has_open();
        if leaving.records + coming.records == 0
            && gathered.accounted() == Some(accounted)
            && gathered.errors.is_empty()
            && !withdraws_any
        {
            return Ok(None);
        }
        let all_accounted = accounted + gathered.total_written_off();
        let Some(group) = (gathered.group()).filter(|_| stored.is_some() || !accounted.is_zero())
        else {
            return Ok(None);
        };
        self.touch(&(id, accounted));
        let due_now = Due {
            on_command: Timestamp::UNIX_EPOCH,
            on_schedule: self.engine.now(),
        };
        let unflushed = stored.filter(|_| flushed.differences == 0);
        let first_start_ms = stored.map_or(sample.start_ms, |stored| stored.first_start_ms);
        Ok(Some(Aggregate {
            measure: (staying.measure.clone())
                .unwrap_or_else(|| Measure::new(group.take, Exact::default(), 0, 0)),
            rounding,
            records: staying.records,
            first_start_ms: (staying.first_start).map_or(first_start_ms, Timestamp::as_millisecond),
            last_end_ms: staying.last_end_ms,
            due: unflushed.map_or(due_now, |stored| stored.due),
            flushed: Flushed {
                accounted: all_accounted.into(),
                ..flushed
            },
            group: group.clone(),
        }))
    }

    fn note_difference(
        &mut self,
        gathered: &Gathered,
        subject: Subject,
        (billed, right): (Sum, Sum),
        reason: &str,
    ) -> Result<()> {
        let sample = gathered.sample.as_ref().expect("it has been decided");
        let members = gathered.group().map(|group| group.members.clone());
        let gap = Gap {
            line: sample.memo_line(subject, billed, right, reason),
            members: members.unwrap_or_default().into(),
        };
        self.gaps.push(gathered.id.0, &gap)
    }

    /// Differences that were never billed are no longer accounted for, so no replay may bill them.
    fn close_differences(&mut self, gathered: &Gathered, differences: u32) -> Result<()> {
        gathered
            .errors
            .iter()
            .for_each(|place| self.close_error(*place));
        let mut standing = gathered.sent_keys(&Markers::new(&self.run.plan.first_name));
        standing.extend(gathered.written_off.iter().map(|difference| difference.key));
        for key in (1..=differences)
            .map(|number| gathered.id.key(number))
            .filter(|key| !standing.contains(key))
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
