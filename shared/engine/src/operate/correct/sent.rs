//! Asks the vendor what has become of delivered records, and decides which are withdrawn.

use futures::{StreamExt, TryStreamExt, stream};
use meterpost_core::{Decimal, Sum};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::accounts::Effect;
use super::memo::{EARLIER_OFFSET, INVOICED};
use super::planner::Planner;
use super::records::{Form, Record, Single};
use super::refuse;
use crate::Result;
use crate::stored::correction::{Subject, Withdrawal};
use crate::vendor::{Delivered, Presence};

pub const LOOK_UPS_PER_BATCH: usize = 2000;
/// Unless it is asked to, a plan looks up the records that stay only if so many requests do.
const REQUESTS_FOR_UNCHANGED_MAX: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Case {
    pub old: Record,
    pub wish: Wish,
}

#[derive(Serialize, Deserialize)]
pub enum Wish {
    /// This restated record says the same.
    Keep(Record),
    /// Perhaps for a restated record.
    TakeBack(Option<Record>),
    /// It counts against the differences of its line.
    Offset,
}

impl Record {
    pub fn as_single(&self) -> &Single {
        match &self.form {
            Form::Single(single) => single,
            Form::Accrued(_) => unreachable!("an accrued record is never sent"),
        }
    }
}

impl Planner<'_> {
    pub fn look_up(&mut self, old: Record, wish: Wish) -> Result<()> {
        self.cases.push(0, &Case { old, wish })
    }

    /// Whether so many records that stay are looked up, in case someone has deleted or changed one.
    pub fn looks_up_unchanged(&self, records: usize) -> bool {
        let per_request = self.books.route.encoder.rules().look_up_records_max;
        self.looks_up_all || records <= REQUESTS_FOR_UNCHANGED_MAX * per_request
    }

    /// Whether the next record that stays may yet be sent again.
    pub fn may_mend(&self, old: &Record) -> bool {
        matches!(old.form, Form::Single(_)) && self.looks_up_unchanged(self.kept_singles + 1)
    }

    pub fn keep_single(&mut self, old: Record, twin: Record) -> Result<()> {
        let may_mend = self.may_mend(&old);
        self.kept_singles += 1;
        match may_mend {
            true => self.look_up(old, Wish::Keep(twin)),
            false => self.decide(old, Wish::Keep(twin), None),
        }
    }

    pub async fn decide_singles(&mut self) -> Result<()> {
        let looks_up_all = self.looks_up_unchanged(self.kept_singles);
        let is_wanted = |case: &Case| looks_up_all || !matches!(case.wish, Wish::Keep(_));
        let mut cases = std::mem::take(&mut self.cases).sorted()?;
        while cases.next_key().is_some() {
            let batch = cases.next_batch(LOOK_UPS_PER_BATCH)?;
            let wanted = batch.iter().filter(|case| is_wanted(case));
            let wanted: Vec<&Record> = wanted.map(|case| &case.old).collect();
            let mut found = self.inspect(&wanted).await?.into_iter();
            for case in batch {
                let presence = is_wanted(&case).then(|| found.next().expect("one for each"));
                self.decide(case.old, case.wish, presence)?;
            }
        }
        Ok(())
    }

    /// One for each record, in order.
    pub async fn inspect(&self, records: &[&Record]) -> Result<Vec<Presence>> {
        let mut delivered = Vec::new();
        for single in records.iter().map(|record| record.as_single()) {
            delivered.push(Delivered {
                marker: &single.marker,
                id: single.vendor_id.as_deref(),
                quantity: single.quantity,
            });
        }
        let requests = delivered.chunks(self.books.route.encoder.rules().look_up_records_max);
        let reads: Vec<_> = requests
            .map(|records| self.books.inspect(records))
            .collect();
        let found: Vec<Presence> = stream::iter(reads)
            .buffered(self.books.reads_at_once())
            .try_concat()
            .await?;
        let found = records.iter().zip(found);
        Ok(found
            .map(|(record, presence)| self.as_understood(record, presence))
            .collect())
    }

    fn as_understood(&self, old: &Record, presence: Presence) -> Presence {
        match presence {
            Presence::Open { .. } | Presence::Absent if old.as_single().was_held => {
                Presence::Foreign("the vendor held it before this ledger sent it".into())
            }
            presence => presence,
        }
    }

    /// Someone has deleted it or changed its quantity. One that was only just sent may not show yet.
    pub fn is_spoilt(&self, old: &Record, presence: &Presence) -> bool {
        let has_settled = || {
            let runs = &self.scope.runs;
            let run = runs
                .binary_search_by_key(&old.place.run(), |run| run.id)
                .map(|place| &runs[place]);
            let settle = self.books.endpoint.connection.settle;
            run.is_ok_and(|run| {
                run.finished
                    .is_none_or(|finished| finished + settle <= self.engine.now())
            })
        };
        match presence {
            Presence::Open { is_altered, .. } => *is_altered,
            Presence::Absent => has_settled(),
            Presence::Invoiced | Presence::Foreign(_) => false,
        }
    }

    /// Without a presence it was not looked up.
    fn decide(&mut self, old: Record, wish: Wish, presence: Option<Presence>) -> Result<()> {
        let Single {
            quantity, offset, ..
        } = *old.as_single();
        let is_spoilt = (presence.as_ref()).is_some_and(|presence| self.is_spoilt(&old, presence));
        let new = match wish {
            Wish::Keep(twin) if !is_spoilt => {
                self.summary.unchanged += 1;
                self.summary.not_looked_up += u64::from(presence.is_none());
                self.repeat(twin.place);
                return self.note(&old, Effect::Stays(quantity));
            }
            Wish::Offset if !is_spoilt => {
                let subject = offset.expect("it is one").subject;
                self.note_gap(&old, subject, (quantity.into(), Sum::ZERO), EARLIER_OFFSET)?;
                return self.note(&old, Effect::Stays(quantity));
            }
            Wish::Keep(twin) => Some(twin),
            Wish::TakeBack(new) => new,
            Wish::Offset => None,
        };
        let presence = presence.expect("what is taken back is looked up");
        let reason = match &presence {
            Presence::Invoiced => INVOICED,
            Presence::Foreign(why) => why,
            Presence::Open { .. } | Presence::Absent => {
                self.withdraw(&old, &presence)?;
                let is_deleted = is_spoilt && presence == Presence::Absent;
                let effect = Effect::Goes {
                    quantity: if is_deleted { Decimal::ZERO } else { quantity },
                    is_replaced: new.is_some(),
                };
                self.note(&old, effect)?;
                return new.map_or(Ok(()), |new| self.add(new, true));
            }
        };
        self.note(&old, Effect::Invoiced(quantity))?;
        if reason == INVOICED {
            self.bar(old.place);
        }
        let subject = Subject::Run(old.place.run());
        let Some(new) = new else {
            return self.note_gap(&old, subject, (quantity.into(), Sum::ZERO), reason);
        };
        let Form::Single(right) = &new.form else {
            return refuse(format_args!(
                "a record of account {} from {} was sent singly and cannot be withdrawn ({reason}), so it cannot join an \
                 aggregate; restate only later days",
                old.account,
                old.start()
            ));
        };
        if (right.charged, new.start_ms) == (old.as_single().charged, old.start_ms) {
            return self.note_gap(
                &old,
                subject,
                (quantity.into(), right.quantity.into()),
                reason,
            );
        }
        self.note_gap(&old, subject, (quantity.into(), Sum::ZERO), reason)?;
        self.note_gap(&new, subject, (Sum::ZERO, right.quantity.into()), reason)
    }

    /// An absent record is withdrawn too, as the books may only lag.
    pub fn withdraw(&mut self, old: &Record, presence: &Presence) -> Result<()> {
        let single = old.as_single();
        let vendor_id = match presence {
            Presence::Open { id, .. } => id.clone(),
            _ => single
                .vendor_id
                .clone()
                .expect("only a record with an id can be absent"),
        };
        self.note_taken(old.place);
        self.summary.withdrawals += 1;
        let withdrawal = Withdrawal {
            run: old.place.run(),
            ordinal: old.place.ordinal,
            marker: single.marker.clone(),
            vendor_id,
            account: old.account.clone(),
            unit: old.unit.clone(),
            quantity: single.quantity,
            start: single.offset.map_or(old.start(), |offset| offset.dated),
            was_shown: *presence != Presence::Absent,
            aggregate: single.aggregate,
        };
        self.withdrawals
            .push(xxh3_64(old.account.as_bytes()).into(), &withdrawal)
    }
}
