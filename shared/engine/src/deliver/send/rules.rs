//! What becomes of a batch after an attempt or a read-back. These rules are the promise; they do no I/O.
//!
//! An unknown outcome is always read back before anything is sent again. Repeating it under the same
//! idempotency key would not do: a vendor may forget the key of a request that failed after storing.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use meterpost_core::Retry;

use crate::Outcome;
use crate::ports::Clock;
use crate::safeguard::Safeguard;
use crate::stored::journal::{Batch, EntryResult, Failures, IfAbsent, Step};
use crate::stored::run::{Decision, NextDue, ReservedSlot, Resolution, Sending};
use crate::vendor::{Answer, Finding, RowResult, Rules, Shape};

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

impl Batch {
    pub fn is_fresh(&self) -> bool {
        self.step == Step::Send && self.failures.count == 0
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
            (self.doubt, self.doubted, self.running) = (Some(since), true, true);
            (self.step, self.due) = (Step::Check(IfAbsent::Send { at: since }), due);
        }
    }

    /// When to look for what a request that may still be running has sent. If an earlier attempt can
    /// have stored it, or it can be replacing its equal, finding it would not show that it has ended.
    fn first_check(&self, since: Timestamp, settle: Duration, overwrite: bool) -> Timestamp {
        if self.doubt.is_some() || overwrite {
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
            Answer::Enriched(_) => (all(RowResult::Accepted { id: String::new() }), false),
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
                return Decided {
                    results: vec![EntryResult::pending(&reason); count],
                    next: halves.collect(),
                    held: None,
                };
            }
            Answer::Suspect(reason) => {
                let next = Batch {
                    doubt: Some(now),
                    doubted: true,
                    ..batch
                }
                .then(Step::Check(IfAbsent::SendSingly), now);
                return Decided {
                    results: vec![EntryResult::pending(&reason); count],
                    next: vec![next],
                    held: None,
                };
            }
            Answer::Blocked(reason) => {
                // However long the pause lasts, it takes nothing from the 68 minutes.
                batch.failures.first = None;
                return Decided {
                    results: vec![EntryResult::pending(&reason); count],
                    next: vec![batch],
                    held: None,
                };
            }
        };
        self.after_rows(&batch, rows, running, wait)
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
        let mut decided = Decided {
            results: Vec::with_capacity(rows.len()),
            ..Decided::default()
        };
        for (index, row) in rows.into_iter().enumerate() {
            decided.results.push(match row {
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
            decided.next.push(
                batch
                    .part(held.keys().copied().collect())
                    .then(Step::Check(IfAbsent::Reject(held)), now),
            );
        }
        for (indices, is_unknown) in [(deferred, false), (unknown, true)]
            .into_iter()
            .filter(|(indices, _)| !indices.is_empty())
        {
            let mut part = batch.part(indices.iter().map(|index| batch.entries[*index]).collect());
            let mut at_least = wait;
            if is_unknown {
                (part.doubt, part.doubted, part.running) = (Some(now), true, running);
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

    /// `asked` is when the read began: what lands after that may be missing from it.
    pub fn after_read_back(
        &self,
        batch: Batch,
        findings: Vec<Finding>,
        asked: Timestamp,
    ) -> Decided {
        let Step::Check(if_absent) = &batch.step else {
            unreachable!("only checks are read back")
        };
        let settles_at = batch
            .doubt
            .map(|since| since + self.settle)
            .filter(|at| asked < *at && Safeguard::Settle.is_on());
        let (mut decided, mut absent, mut in_doubt) = (Decided::default(), Vec::new(), Vec::new());
        for (&entry, finding) in batch.entries.iter().zip(findings) {
            let mut doubt = |reason: String| {
                in_doubt.push(entry);
                EntryResult::because(Outcome::InDoubt, reason)
            };
            decided.results.push(match finding {
                Finding::Found { usage, same: true } if batch.doubted => {
                    EntryResult::delivered(usage.id.unwrap_or_default())
                }
                Finding::Found { usage, same } if same || !self.overwrite => {
                    let vendor_id = usage.id.unwrap_or_default();
                    let other = if same { "" } else { ", with other content" };
                    let reason =
                        format!("the tenant already holds this marker as {vendor_id}{other}");
                    if !same && batch.doubted && !self.rules.refuses_repeats {
                        // It may be ours, changed since. Nothing would stop a replay from billing it again.
                        EntryResult {
                            vendor_id,
                            ..doubt(reason)
                        }
                    } else {
                        decided.held = Some(reason.clone());
                        EntryResult {
                            vendor_id,
                            ..EntryResult::because(
                                if same {
                                    Outcome::Duplicate
                                } else {
                                    Outcome::Rejected
                                },
                                reason,
                            )
                        }
                    }
                }
                Finding::Unclear(reason)
                    if batch.doubt.is_some()
                        && settles_at.is_none()
                        && Safeguard::LookAlikes.is_on() =>
                {
                    doubt(reason)
                }
                _ => match if_absent {
                    IfAbsent::Reject(reasons) if settles_at.is_none() => {
                        EntryResult::because(Outcome::Rejected, &reasons[&entry])
                    }
                    IfAbsent::Fail(reason) if settles_at.is_none() => {
                        EntryResult::because(Outcome::Failed, reason)
                    }
                    _ => {
                        absent.push(entry);
                        EntryResult::default()
                    }
                },
            });
        }
        if !absent.is_empty() {
            let mut part = Batch {
                read_failures: Failures::default(),
                ..batch.part(absent)
            };
            if settles_at.is_none() {
                (part.doubt, part.running) = (None, false);
            }
            match (if_absent, settles_at) {
                // The refused request has ended, so where repeats are refused one can do no harm.
                (IfAbsent::SendSingly, _) if settles_at.is_none() || self.rules.refuses_repeats => {
                    decided.next.extend(
                        part.entries
                            .iter()
                            .map(|entry| part.part(vec![*entry]).then(Step::Send, asked)),
                    );
                }
                (_, Some(due)) => decided.next.push(Batch { due, ..part }),
                (IfAbsent::Send { at }, None) => decided.next.push(part.then(Step::Send, *at)),
                _ => unreachable!("other absent entries have their outcome"),
            }
        }
        if !in_doubt.is_empty() {
            decided
                .next
                .push(batch.part(in_doubt).then(Step::InDoubt, asked));
        }
        decided
    }

    /// The tenant offers no way to know.
    pub fn without_read_back(&self, batch: Batch, reason: &str) -> Decided {
        let (count, now) = (batch.entries.len(), self.clock.now());
        if batch.doubt.is_none() {
            return self.after_read_back(batch, vec![Finding::Absent; count], now);
        }
        let result = EntryResult::because(
            Outcome::InDoubt,
            format!("the outcome is unknown and cannot be read back: {reason}"),
        );
        Decided {
            results: vec![result; count],
            next: vec![batch.then(Step::InDoubt, now)],
            held: None,
        }
    }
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
