//! What becomes of a batch once the books have been read.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Decided, Policy, recount};
use crate::Outcome;
use crate::safeguard::Safeguard;
use crate::stored::journal::{Batch, Doubted, EntryResult, Failures, IfAbsent, Step};
use crate::vendor::{Finding, Usage};

/// What accepted writes say of how far the books lag.
#[derive(Debug, Clone, Copy, Default)]
pub struct Visibility {
    /// The books show a write that was accepted then.
    pub shown: Option<Timestamp>,
    /// They lack one that was accepted then.
    pub hidden: Option<Timestamp>,
}

/// What it means that a batch is not in the books.
#[derive(Clone, Copy, PartialEq)]
enum Absence {
    /// Nothing yet. Look again then.
    Unsettled(Timestamp),
    /// Accepted writes have not shown for too long either.
    Unknowable,
    /// `settle` has passed, and there is no accepted write to go by.
    Presumed,
    Proven,
}

impl Policy<'_> {
    /// How long the books are given to show an accepted write: an hour by default.
    pub fn patience(&self) -> Duration {
        (self.settle.saturating_mul(20)).max(Duration::from_secs(60))
    }

    fn next_look(&self, waiting_since: Timestamp, now: Timestamp) -> Timestamp {
        let waited = now.duration_since(waiting_since).unsigned_abs();
        now + (waited / 4)
            .max(self.settle / 16)
            .max(Duration::from_millis(10))
    }

    fn absence(&self, batch: &Batch, asked: Timestamp, visibility: Visibility) -> Absence {
        let Some(since) = batch.doubt else {
            return Absence::Proven;
        };
        if asked < since + self.settle && Safeguard::Settle.is_on() {
            return Absence::Unsettled(since + self.settle);
        }
        match visibility.hidden.filter(|_| Safeguard::Witness.is_on()) {
            _ if visibility.shown >= batch.doubtful_attempt() => Absence::Proven,
            Some(accepted) if asked >= accepted + self.patience() => Absence::Unknowable,
            Some(accepted) => Absence::Unsettled(self.next_look(accepted, asked)),
            None => Absence::Presumed,
        }
    }

    /// `asked` is when the read began: what lands after that may be missing from it. `visibility`
    /// is from before that.
    pub fn after_read_back(
        &self,
        batch: Batch,
        findings: Vec<Finding>,
        asked: Timestamp,
        visibility: Visibility,
    ) -> Decided {
        let Step::Check(if_absent) = &batch.step else {
            unreachable!("only checks are read back")
        };
        let absence = self.absence(&batch, asked, visibility);
        let is_settled = !matches!(absence, Absence::Unsettled(_));
        let may_be_ours = batch.doubted != Doubted::Never;
        let was_refused = matches!(if_absent, IfAbsent::Reject(_));
        let mut decided = Decided::default();
        let mut absent = Vec::new();
        let mut resent = BTreeMap::new();
        for (&entry, finding) in batch.entries.iter().zip(findings) {
            let result = match finding {
                Finding::Found { usage, same: true }
                    if self.may_be_there_twice(&batch) && !was_refused =>
                {
                    resent.insert(entry, usage.id.unwrap_or_default());
                    EntryResult::default()
                }
                Finding::Found { usage, same: true } if may_be_ours => {
                    EntryResult::delivered(usage.id.unwrap_or_default())
                }
                Finding::Found { usage, same } if same || !self.overwrite => {
                    let vendor_id = usage.id.unwrap_or_default();
                    let other = if same { "" } else { ", with other content" };
                    let reason =
                        format!("the tenant already holds this marker as {vendor_id}{other}");
                    let outcome = match same {
                        true => Outcome::Duplicate,
                        // It may be ours, changed since. Nothing would stop a replay from billing it again.
                        false if may_be_ours && !self.rules.refuses_repeats => Outcome::InDoubt,
                        false => Outcome::Rejected,
                    };
                    if outcome != Outcome::InDoubt {
                        decided.held = Some(reason.clone());
                    }
                    EntryResult {
                        vendor_id: vendor_id.into(),
                        ..EntryResult::because(outcome, reason)
                    }
                }
                Finding::Unclear(reason)
                    if batch.doubt.is_some() && is_settled && Safeguard::LookAlikes.is_on() =>
                {
                    if self.may_be_there_twice(&batch) && !was_refused {
                        resent.insert(entry, String::new());
                        EntryResult::default()
                    } else {
                        EntryResult::because(Outcome::InDoubt, reason)
                    }
                }
                _ => {
                    let result = self.if_absent(&batch, if_absent, entry, absence);
                    absent.extend(result.outcome.is_none().then_some(entry));
                    result
                }
            };
            decided.results.push(result);
        }
        if !absent.is_empty() {
            decided.next = self.after_absence(batch.part(absent), if_absent, absence, asked);
        }
        // What shows may be the first attempt. The last came so much later, and may lag more.
        let gap = match (batch.doubted, batch.doubt) {
            (Doubted::Dismissed { first, .. }, Some(last)) => {
                last.duration_since(first).unsigned_abs() + self.settle
            }
            _ => Duration::ZERO,
        };
        decided
            .next
            .extend(recount(&batch, resent, asked + gap.min(self.patience())));
        decided.keeping_doubts(&batch, asked)
    }

    /// The result of an entry that is not in the books.
    fn if_absent(
        &self,
        batch: &Batch,
        if_absent: &IfAbsent,
        entry: u32,
        absence: Absence,
    ) -> EntryResult {
        let in_doubt = |reason: &str| EntryResult::because(Outcome::InDoubt, reason);
        match (absence, if_absent) {
            (Absence::Unsettled(_), _) => EntryResult::default(),
            (Absence::Unknowable, _) => in_doubt(
                "the outcome is unknown, and the books do not even show records that the vendor has accepted",
            ),
            _ if batch.doubted == Doubted::Billed => {
                in_doubt("the vendor accepted it, and the books do not show it")
            }
            (_, IfAbsent::Reject(reasons)) => {
                let reason = &reasons[&entry];
                let is_repeat = self
                    .rules
                    .repeat_codes
                    .iter()
                    .any(|code| reason.contains(code));
                let may_be_ours = match batch.doubted {
                    Doubted::Never => false,
                    Doubted::Possibly => is_repeat,
                    _ => is_repeat || absence != Absence::Proven,
                };
                if may_be_ours && Safeguard::RefusedRepeat.is_on() {
                    return in_doubt(&format!(
                        "an earlier attempt may have billed it, though the books do not show it; its repeat was refused: {reason}"
                    ));
                }
                EntryResult::because(Outcome::Rejected, reason)
            }
            (_, IfAbsent::Fail(reason)) => EntryResult::because(Outcome::Failed, reason),
            _ => EntryResult::default(),
        }
    }

    /// What follows for absent entries that have no outcome.
    fn after_absence(
        &self,
        mut part: Batch,
        if_absent: &IfAbsent,
        absence: Absence,
        asked: Timestamp,
    ) -> Vec<Batch> {
        part.read_failures = Failures::default();
        let singly = |part: &Batch| {
            let single = |entry: &u32| part.part(vec![*entry]).then(Step::Send, asked);
            part.entries.iter().map(single).collect()
        };
        match (absence, if_absent) {
            // The refused request has ended, so where repeats are refused one can do no harm.
            (Absence::Unsettled(_), IfAbsent::SendSingly) if self.rules.refuses_repeats => {
                singly(&part)
            }
            (Absence::Unsettled(due), _) => vec![Batch { due, ..part }],
            (_, IfAbsent::SendSingly) => singly(&Batch {
                doubt: None,
                running: false,
                ..part
            }),
            (_, IfAbsent::Send { at }) => {
                part.running = false;
                part.doubted = match (part.doubted, part.doubt.take()) {
                    (Doubted::Dismissed { first, .. }, Some(last)) => {
                        Doubted::Dismissed { first, last }
                    }
                    (_, Some(last)) => Doubted::Dismissed { first: last, last },
                    (doubted, None) => doubted,
                };
                vec![part.then(Step::Send, *at)]
            }
            _ => unreachable!("other absent entries have their outcome"),
        }
    }

    /// `copies` is what the books hold of each entry, or `None` if the tenant cannot say.
    ///
    /// Books that show every record of the last attempt have had longer to show the earlier ones.
    pub fn after_recount(
        &self,
        batch: Batch,
        copies: Option<Vec<Vec<Usage>>>,
        asked: Timestamp,
    ) -> Decided {
        let Step::Check(IfAbsent::Recount { ids, since }) = &batch.step else {
            unreachable!("only what was sent again is counted")
        };
        let copies_of = |index: usize| copies.iter().flat_map(move |copies| &copies[index]);
        let shows = |index: usize, id: &String| {
            copies.is_none()
                || id.is_empty()
                || copies_of(index).any(|usage| usage.id.as_ref().is_none_or(|own| own == id))
        };
        let all_show = (ids.values().enumerate()).all(|(index, id)| shows(index, id));
        if !all_show && asked < *since + self.patience() {
            let due = self.next_look(*since, asked);
            let count = ids.len();
            let next = Batch {
                due,
                read_failures: Failures::default(),
                ..batch
            };
            return Decided::alike(EntryResult::default(), count, vec![next]);
        }
        let result = |(index, id): (usize, &String)| {
            // Equal rows of one batch look like each other.
            let is_anothers = |other: &str| other != id && ids.values().any(|known| known == other);
            let copies = copies_of(index).filter_map(|usage| Some((usage.id.as_deref()?, usage)));
            let counts = |usage: &Usage| usage.marker.is_some() || Safeguard::LookAlikes.is_on();
            let copies = copies.filter(|(other, usage)| counts(usage) && !is_anothers(other));
            match doubt_after_recount(id, copies, shows(index, id)) {
                None => EntryResult::delivered(id.clone()),
                Some(reason) => EntryResult {
                    vendor_id: id.as_str().into(),
                    ..EntryResult::because(Outcome::InDoubt, reason)
                },
            }
        };
        let decided = Decided {
            results: ids.values().enumerate().map(result).collect(),
            ..Decided::default()
        };
        decided.keeping_doubts(&batch, asked)
    }

    /// The tenant offers no way to know.
    pub fn without_read_back(&self, batch: Batch, reason: &str) -> Decided {
        let count = batch.entries.len();
        let now = self.clock.now();
        if matches!(batch.step, Step::Check(IfAbsent::Recount { .. })) {
            return self.after_recount(batch, None, now);
        }
        if batch.doubt.is_none() && matches!(batch.step, Step::Check(IfAbsent::Reject(_))) {
            let findings = vec![Finding::Absent; count];
            return self.after_read_back(batch, findings, now, Visibility::default());
        }
        let result = EntryResult::because(
            Outcome::InDoubt,
            format!("the outcome is unknown and cannot be read back: {reason}"),
        );
        Decided::alike(result, count, vec![batch.then(Step::InDoubt, now)])
    }
}

/// Why a record that was sent again as `id` is not known to be billed once, given its copies by id.
///
/// An unmarked look-alike counts, as there was none when the earlier attempt was found absent.
fn doubt_after_recount<'a>(
    id: &'a str,
    copies: impl Iterator<Item = (&'a str, &'a Usage)>,
    shows: bool,
) -> Option<String> {
    let mut all = BTreeSet::from_iter(Some(id).filter(|id| !id.is_empty()));
    let mut has_unmarked = false;
    for (other, usage) in copies {
        has_unmarked |= all.insert(other) && usage.marker.is_none();
    }
    let count = all.len();
    let list = Vec::from_iter(all).join(" and ");
    let cause = "since an earlier attempt showed only after `settle`";
    Some(match count {
        2.. if has_unmarked => format!(
            "it seems to be billed {count} times, as {list}, {cause}. Without markers they can only be told by \
             account, unit, quantity and time. Delete at the vendor those that no other record accounts for, then \
             run `meterpost resolve`"
        ),
        2.. => format!(
            "it is billed {count} times, as {list}, {cause}. Delete all but one at the vendor, then run \
             `meterpost resolve`"
        ),
        0 => "it was sent more than once, and the books no longer show a record that could be it"
            .into(),
        _ if id.is_empty() => format!(
            "it was sent more than once, and the books show one record that could be it, {list}"
        ),
        _ if !shows => format!(
            "it was accepted as {id}, which the books do not show, so an earlier attempt may be billed too"
        ),
        _ => return None,
    })
}

impl Decided {
    /// The entries that end in doubt stay, for `resolve`.
    fn keeping_doubts(mut self, batch: &Batch, now: Timestamp) -> Self {
        let results = batch.entries.iter().zip(&self.results);
        let in_doubt = results.filter(|(_, result)| result.outcome == Some(Outcome::InDoubt));
        let part = batch.part(in_doubt.map(|(entry, _)| *entry).collect());
        if !part.entries.is_empty() {
            self.next.push(part.then(Step::InDoubt, now));
        }
        self
    }
}
