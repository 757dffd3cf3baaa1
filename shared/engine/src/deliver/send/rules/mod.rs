//! What becomes of a batch after an attempt or a read-back. These rules are the promise; they do no I/O.
//!
//! An unknown outcome is always read back before anything is sent again. Repeating it under the same
//! idempotency key would not do: a vendor may forget the key of a request that failed after storing.

mod after_read_back;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use meterpost_core::Retry;

use crate::Outcome;
use crate::ports::Clock;
use crate::safeguard::Safeguard;
use crate::stored::journal::{Batch, Doubted, EntryResult, IfAbsent, Step};
use crate::stored::run::{Decision, NextDue, ReservedSlot, Resolution, Sending};
use crate::vendor::{Answer, RowResult, Rules, Shape};

pub use after_read_back::Visibility;

pub struct Policy<'a> {
    pub rules: Rules,
    pub retry: Retry,
    pub settle: Duration,
    pub overwrite: bool,
    pub clock: &'a dyn Clock,
}

#[derive(Debug, Default)]
pub struct Decided {
    /// One for each entry of the batch.
    pub results: Vec<EntryResult>,
    /// What is left of it.
    pub next: Vec<Batch>,
    /// The tenant holds one of its markers, and not from an attempt of ours.
    pub held: Option<String>,
}

impl Decided {
    /// One result for all `count` entries.
    fn alike(result: EntryResult, count: usize, next: Vec<Batch>) -> Self {
        Self {
            results: vec![result; count],
            next,
            held: None,
        }
    }
}

impl Batch {
    pub fn is_fresh(&self) -> bool {
        self.step == Step::Send && self.failures.count == 0
    }

    /// No vendor has seen it, and nothing says that it must go alone.
    pub fn is_untried(&self) -> bool {
        self.is_fresh() && self.due == Timestamp::default() && self.unanswered_key.is_none()
    }

    /// Later batches of its lane wait for it.
    pub fn blocks_lane(&self) -> bool {
        matches!(
            self.step,
            Step::Send | Step::Check(IfAbsent::Send { .. } | IfAbsent::SendSingly)
        )
    }

    pub fn is_sent_in(&self, sending: &Sending) -> bool {
        if self.is_fresh() {
            sending.fresh
        } else {
            self.step == Step::Send && self.due <= sending.at
        }
    }

    /// Fixes the marker's field and the idempotency key, from nothing but what is committed.
    pub fn address(&mut self, sending: &Sending, key_stem: &str, rules: Rules) {
        let is_honoured = |first_used: Timestamp| {
            rules
                .key_memory
                .is_some_and(|memory| sending.at < first_used + memory)
        };
        self.unanswered_key
            .take_if(|(_, first_used)| !is_honoured(*first_used));
        if self.doubt.is_none() && self.unanswered_key.is_none() {
            self.marker_field.clone_from(&sending.marker_field);
        }
        self.unanswered_key
            .get_or_insert_with(|| (format!("{key_stem}-{}", self.entries[0]), sending.at));
    }

    /// It may have been sent in a pass that has no checkpoint. That uses up no retry.
    pub fn lose(&mut self, since: Timestamp, rules: Rules, settle: Duration, overwrite: bool) {
        if rules.shape != Shape::Queries && Safeguard::ReadBack.is_on() {
            let due = self.first_check(since, settle, overwrite);
            self.begin_doubt(since, true);
            (self.step, self.due) = (Step::Check(IfAbsent::Send { at: since }), due);
        }
    }

    /// The books show some of it, though the ledger has it as unsent.
    pub fn check_before_sending(&mut self, at: Timestamp) {
        self.allow_for_earlier_attempt();
        self.step = Step::Check(IfAbsent::Send { at });
    }

    fn begin_doubt(&mut self, since: Timestamp, running: bool) {
        self.allow_for_earlier_attempt();
        self.doubt = Some(since);
        self.running = running;
    }

    fn allow_for_earlier_attempt(&mut self) {
        if self.doubted == Doubted::Never {
            self.doubted = Doubted::Possibly;
        }
    }

    /// The end of the last attempt that absence from the books has to rule out.
    pub fn doubtful_attempt(&self) -> Option<Timestamp> {
        match (&self.step, self.doubted) {
            (Step::Check(IfAbsent::Reject(_)), Doubted::Dismissed { last, .. }) => Some(last),
            _ => self.doubt,
        }
    }

    /// When to look for what a request that may still be running has sent. If an earlier attempt can
    /// have stored it, even one that was read back as absent, or it can be replacing its equal,
    /// finding it would not show that it has ended.
    fn first_check(&self, since: Timestamp, settle: Duration, overwrite: bool) -> Timestamp {
        if self.doubted != Doubted::Never || overwrite {
            since + settle
        } else {
            since
        }
    }

    pub fn reserved_slot(&self, lane: u64, settle: Duration) -> Option<ReservedSlot> {
        self.doubt
            .filter(|_| self.running)
            .map(|since| ReservedSlot {
                lane,
                until: since + settle,
            })
    }

    /// Some of its entries, with its history. A key stands for one body, so it stays with the whole.
    fn part(&self, entries: Vec<u32>) -> Self {
        let unanswered_key = self
            .unanswered_key
            .clone()
            .filter(|_| entries == self.entries);
        Self {
            entries,
            unanswered_key,
            step: self.step.clone(),
            marker_field: self.marker_field.clone(),
            ..*self
        }
    }

    /// Its first `count` entries and the others, where there are any.
    pub fn split(self, count: usize) -> (Option<Self>, Option<Self>) {
        let (first, others) = self.entries.split_at(count);
        let part = |entries: &[u32]| (!entries.is_empty()).then(|| self.part(entries.to_vec()));
        (part(first), part(others))
    }

    fn then(self, step: Step, due: Timestamp) -> Self {
        Self { step, due, ..self }
    }
}

/// The batches that a pass sends: those that are due, with none before them in their lane that is not.
pub fn chosen(batches: &[Batch], sending: &Sending, lane: impl Fn(&Batch) -> u64) -> Vec<bool> {
    let mut blocked_lane = None;
    let choose = |batch: &Batch| {
        let lane = lane(batch);
        let chosen = batch.is_sent_in(sending) && blocked_lane != Some(lane);
        if !chosen && batch.blocks_lane() && lane != 0 {
            blocked_lane = Some(lane);
        }
        chosen
    };
    batches.iter().map(choose).collect()
}

/// What a window's batches are waiting for. `lane` gives 0 where there are no lanes.
pub fn next_due(batches: &[Batch], lane: impl Fn(&Batch) -> u64) -> NextDue {
    let (mut next_due, mut blocked_lane) = (NextDue::default(), None);
    let earliest = |time: Option<Timestamp>, batch: &Batch| {
        Some(time.map_or(batch.due, |time| time.min(batch.due)))
    };
    for batch in batches {
        let leads = blocked_lane != Some(lane(batch));
        match &batch.step {
            Step::Check(_) => next_due.check = earliest(next_due.check, batch),
            Step::Send if leads && batch.is_fresh() => next_due.fresh = true,
            Step::Send if leads => next_due.retry = earliest(next_due.retry, batch),
            Step::Send | Step::InDoubt => {}
        }
        if batch.blocks_lane() {
            next_due.begun |= leads && batch.failures.count > 0;
            blocked_lane = Some(lane(batch)).filter(|lane| *lane != 0);
        }
    }
    next_due
}

impl Policy<'_> {
    pub fn after_attempt(
        &self,
        mut batch: Batch,
        answer: Answer,
        replied: bool,
        wait: Option<Duration>,
    ) -> Decided {
        let (count, now) = (batch.entries.len(), self.clock.now());
        if replied {
            // The vendor may replay that reply under the key, whatever it was.
            batch.unanswered_key = None;
        }
        batch.blocked = if matches!(answer, Answer::Blocked(_)) {
            batch.blocked.saturating_add(1)
        } else {
            0
        };
        let all = |result: RowResult| vec![result; count];
        let (rows, running) = match answer {
            Answer::Rows(rows) if rows.len() == count => (rows, false),
            Answer::Rows(_) => (
                all(RowResult::Unknown(
                    "the reply has the wrong number of results".into(),
                )),
                false,
            ),
            Answer::Enriched(_) => (all(RowResult::Accepted { id: "".into() }), false),
            Answer::Deferred(reason) => (all(RowResult::Deferred(reason)), false),
            Answer::Unknown(reason) => (all(RowResult::Unknown(reason)), !replied),
            Answer::Running(reason) => (all(RowResult::Unknown(reason)), true),
            Answer::Refused(reason) if count == 1 && batch.doubt.is_none() => {
                (all(RowResult::Rejected(reason)), false)
            }
            Answer::Refused(reason) | Answer::Suspect(reason) if count == 1 => {
                (all(RowResult::Held(reason)), false)
            }
            Answer::Refused(reason) => {
                let halves = batch
                    .entries
                    .chunks(count.div_ceil(2))
                    .map(|half| batch.part(half.to_vec()).then(Step::Send, now));
                return Decided::alike(EntryResult::pending(&reason), count, halves.collect());
            }
            Answer::Suspect(reason) => return self.after_suspicion(batch, &reason),
            Answer::Blocked(reason) => {
                // However long the pause lasts, it takes nothing from the 68 minutes.
                batch.failures.first = None;
                return Decided::alike(EntryResult::pending(&reason), count, vec![batch]);
            }
        };
        self.after_rows(&batch, rows, running, wait)
    }

    /// A refusal of the whole may be another run's doing, so it settles nothing. One slot stands for
    /// the whole request, and is free once its last records show.
    pub fn after_shared_attempt(
        &self,
        mut batch: Batch,
        answer: Answer,
        replied: bool,
        wait: Option<Duration>,
        is_last: bool,
    ) -> Decided {
        let mut decided = match answer {
            Answer::Refused(reason) => {
                let count = batch.entries.len();
                batch.due = self.clock.now();
                Decided::alike(EntryResult::pending(&reason), count, vec![batch])
            }
            Answer::Suspect(reason) => self.after_suspicion(batch, &reason),
            answer => self.after_attempt(batch, answer, replied, wait),
        };
        for batch in &mut decided.next {
            batch.running &= is_last;
        }
        decided
    }

    fn after_suspicion(&self, mut batch: Batch, reason: &str) -> Decided {
        let now = self.clock.now();
        let count = batch.entries.len();
        batch.begin_doubt(now, batch.running);
        let next = batch.then(Step::Check(IfAbsent::SendSingly), now);
        Decided::alike(EntryResult::pending(reason), count, vec![next])
    }

    fn after_rows(
        &self,
        batch: &Batch,
        rows: Vec<RowResult>,
        running: bool,
        wait: Option<Duration>,
    ) -> Decided {
        let now = self.clock.now();
        let check_at = if running {
            batch.first_check(now, self.settle, self.overwrite)
        } else {
            now
        };
        let can_be_unknown = self.rules.shape != Shape::Queries && Safeguard::ReadBack.is_on();
        let (mut held, mut deferred, mut unknown) = (BTreeMap::new(), Vec::new(), Vec::new());
        let mut resent = BTreeMap::new();
        let mut decided = Decided {
            results: Vec::with_capacity(rows.len()),
            ..Decided::default()
        };
        for (index, row) in rows.into_iter().enumerate() {
            decided.results.push(match row {
                RowResult::Accepted { id } if self.may_be_there_twice(batch) => {
                    let reason = format!("it was sent again and accepted as {id}; the books must show that it is there once");
                    resent.insert(batch.entries[index], id.to_string());
                    EntryResult::pending(&reason)
                }
                RowResult::Accepted { id } => EntryResult::delivered(id),
                RowResult::Held(reason) if self.rules.shape != Shape::Queries => {
                    held.insert(batch.entries[index], reason.clone());
                    EntryResult::pending(&reason)
                }
                RowResult::Rejected(reason) | RowResult::Held(reason) => {
                    EntryResult::because(Outcome::Rejected, reason)
                }
                RowResult::Unknown(reason) if can_be_unknown => {
                    unknown.push(index);
                    EntryResult::pending(&reason)
                }
                RowResult::Deferred(reason) | RowResult::Unknown(reason) => {
                    deferred.push(index);
                    EntryResult::pending(&reason)
                }
            });
        }
        if !held.is_empty() {
            let mut part = batch.part(held.keys().copied().collect());
            if matches!(batch.doubted, Doubted::Dismissed { .. }) {
                // The refusal may mean that the dismissed attempt was stored after all.
                part.doubt.get_or_insert(now);
            }
            decided
                .next
                .push(part.then(Step::Check(IfAbsent::Reject(held)), now));
        }
        decided.next.extend(recount(batch, resent, now));
        for (indices, is_unknown) in [(deferred, false), (unknown, true)]
            .into_iter()
            .filter(|(indices, _)| !indices.is_empty())
        {
            let mut part = batch.part(indices.iter().map(|index| batch.entries[*index]).collect());
            let mut at_least = wait;
            if is_unknown {
                part.begin_doubt(now, running);
                at_least = at_least.max(Some(self.settle).filter(|_| Safeguard::Settle.is_on()));
            }
            let retry_at = part.failures.add(self.retry, at_least, self.clock);
            let attempts = part.failures.count;
            let exhausted = |index: usize, results: &[EntryResult]| {
                format!(
                    "no retry is left after {attempts} failed attempt(s); the last: {}",
                    results[index].reason
                )
            };
            decided.next.push(match retry_at {
                Some(at) if is_unknown => part.then(Step::Check(IfAbsent::Send { at }), check_at),
                Some(at) => part.then(Step::Send, at),
                None if part.doubt.is_some() => part.then(
                    Step::Check(IfAbsent::Fail(exhausted(indices[0], &decided.results))),
                    check_at,
                ),
                None => {
                    for index in indices {
                        decided.results[index] = EntryResult::because(
                            Outcome::Failed,
                            exhausted(index, &decided.results),
                        );
                    }
                    continue;
                }
            });
        }
        decided.next.sort_by_key(|part| part.entries[0]);
        decided
    }

    fn may_be_there_twice(&self, batch: &Batch) -> bool {
        matches!(batch.doubted, Doubted::Dismissed { .. } | Doubted::Billed)
            && !self.rules.refuses_repeats
            && !self.overwrite
            && Safeguard::Recount.is_on()
    }
}

/// The entries that were billed under `ids`, if any, to be counted from `since` on.
fn recount(batch: &Batch, ids: BTreeMap<u32, String>, since: Timestamp) -> Option<Batch> {
    let part = Batch {
        doubt: None,
        doubted: Doubted::Billed,
        running: false,
        ..batch.part(ids.keys().copied().collect())
    };
    (!ids.is_empty()).then(|| part.then(Step::Check(IfAbsent::Recount { ids, since }), since))
}

/// Applies `resolve` to a batch in doubt. `covers` says which entries it is about.
pub fn resolve(
    batch: &Batch,
    resolution: &Resolution,
    covers: impl Fn(u32) -> bool,
    now: Timestamp,
) -> Decided {
    let (covered, rest): (Vec<u32>, Vec<u32>) =
        batch.entries.iter().partition(|entry| covers(**entry));
    let decided_as = |what: &str| match &resolution.note {
        Some(note) => format!("a person decided that it is {what}: {note}"),
        None => format!("a person decided that it is {what}"),
    };
    let mut next = vec![batch.part(rest)];
    let result = match resolution.decision {
        Decision::Billed => EntryResult::because(Outcome::Delivered, decided_as("billed")),
        Decision::NotBilled => EntryResult::because(Outcome::Failed, decided_as("not billed")),
        Decision::ReadBack => {
            next.push(batch.part(covered).then(
                Step::Check(IfAbsent::Fail("a later read-back found it absent".into())),
                now,
            ));
            EntryResult::default()
        }
    };
    next.retain(|part| !part.entries.is_empty());
    let results = batch.entries.iter().map(|entry| {
        if covers(*entry) {
            result.clone()
        } else {
            EntryResult::default()
        }
    });
    Decided {
        results: results.collect(),
        next,
        held: None,
    }
}
