//! Asks the vendor what has become of delivered records, and decides which are withdrawn.

use futures::{StreamExt, TryStreamExt, stream};
use meterpost_core::Sum;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::aggregates::Member;
use super::planner::Planner;
use super::records::{Form, Record, Single};
use super::refuse;
use crate::Result;
use crate::spool::InOrder;
use crate::stored::correction::Withdrawal;
use crate::vendor::{Delivered, Presence};

const CASES_PER_BATCH: usize = 2000;
pub const INVOICED: &str = "invoiced";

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
    /// Its aggregate decides.
    Difference,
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
        self.cases
            .push(xxh3_64(old.account.as_bytes()).into(), &Case { old, wish })
    }

    pub async fn decide_singles(&mut self, looks_up_all: bool) -> Result<()> {
        // Where each record takes a request, those that stay are looked up only on request.
        let looks_up_all = looks_up_all || self.books.route.encoder.rules().look_up_records_max > 1;
        let mut cases = std::mem::take(&mut self.cases).sorted()?;
        while cases.next_key().is_some() {
            let is_wanted = |case: &Case| looks_up_all || !matches!(case.wish, Wish::Keep(_));
            for (case, presence) in self.next_inspected(&mut cases, is_wanted).await? {
                self.decide(case, presence)?;
            }
        }
        let mut differences = std::mem::take(&mut self.differences).sorted()?;
        while differences.next_key().is_some() {
            let is_wanted = |case: &Case| {
                (case.old.as_single().aggregate).is_some_and(|id| self.aggregates.contains(&id))
            };
            for (Case { old, .. }, presence) in
                self.next_inspected(&mut differences, is_wanted).await?
            {
                if let Some((id, presence)) = old.as_single().aggregate.zip(presence) {
                    self.members.push(id.0, &Member::Sent(old, presence))?;
                }
            }
        }
        Ok(())
    }

    async fn next_inspected(
        &self,
        cases: &mut InOrder<Case>,
        is_wanted: impl Fn(&Case) -> bool,
    ) -> Result<Vec<(Case, Option<Presence>)>> {
        let batch = cases.next_batch(CASES_PER_BATCH)?;
        let wanted: Vec<bool> = batch.iter().map(is_wanted).collect();
        let mut records = Vec::new();
        for (case, _) in batch
            .iter()
            .zip(&wanted)
            .filter(|(_, is_wanted)| **is_wanted)
        {
            let single = case.old.as_single();
            records.push(Delivered {
                marker: &single.marker,
                id: single.vendor_id.as_deref(),
                quantity: single.quantity,
            });
        }
        let requests = records.chunks(self.books.route.encoder.rules().look_up_records_max);
        let reads: Vec<_> = requests
            .map(|records| self.books.inspect(records))
            .collect();
        let found: Vec<Presence> = stream::iter(reads)
            .buffered(self.books.reads_at_once())
            .try_concat()
            .await?;

        let mut found = found.into_iter();
        let mut inspected = Vec::new();
        for (case, is_wanted) in batch.into_iter().zip(wanted) {
            let presence = is_wanted.then(|| found.next().expect("one for each record"));
            let presence = presence.map(|presence| self.as_understood(&case.old, presence));
            inspected.push((case, presence));
        }
        Ok(inspected)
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

    fn decide(&mut self, Case { old, wish }: Case, presence: Option<Presence>) -> Result<()> {
        let quantity = old.as_single().quantity;
        let (new, presence) = match (wish, presence) {
            (Wish::Keep(twin), Some(presence)) if self.is_spoilt(&old, &presence) => {
                (Some(twin), presence)
            }
            (Wish::Keep(twin), _) => {
                let account = self.account(&old.account, &old.unit);
                account.now += quantity;
                account.after += quantity;
                self.summary.unchanged += 1;
                self.repeat(twin.place);
                return Ok(());
            }
            (Wish::TakeBack(new), Some(presence)) => (new, presence),
            _ => unreachable!("what is taken back is looked up"),
        };
        if presence != Presence::Absent || !self.is_spoilt(&old, &presence) {
            self.account(&old.account, &old.unit).now += quantity;
        }
        let reason = match &presence {
            Presence::Invoiced => INVOICED,
            Presence::Foreign(why) => why,
            Presence::Open { .. } | Presence::Absent => {
                self.withdraw(&old, &presence)?;
                let Some(new) = new else {
                    self.account(&old.account, &old.unit).removed += 1;
                    return Ok(());
                };

                return self.add(new, true);
            }
        };
        let account = self.account(&old.account, &old.unit);
        account.after += quantity;
        account.invoiced += 1;
        let Some(new) = new else {
            return self.note_memo(&old, quantity.into(), Sum::ZERO, reason);
        };
        let Form::Single(right) = &new.form else {
            return refuse(format_args!(
                "a record of account {} from {} was sent singly and cannot be withdrawn ({reason}), so it cannot join an \
                 aggregate; restate only later days",
                old.account,
                old.start()
            ));
        };
        if (&new.account, &new.unit, new.start()) == (&old.account, &old.unit, old.start()) {
            return self.note_memo(&old, quantity.into(), right.quantity.into(), reason);
        }
        self.note_memo(&old, quantity.into(), Sum::ZERO, reason)?;
        self.note_memo(&new, Sum::ZERO, right.quantity.into(), reason)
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
            start: old.start(),
            was_shown: *presence != Presence::Absent,
            aggregate: single.aggregate,
        };
        self.withdrawals
            .push(xxh3_64(old.account.as_bytes()).into(), &withdrawal)
    }
}
