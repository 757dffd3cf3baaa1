//! Decides which of a run's rows are new, from its claims and what the index holds.

use std::cmp::Ordering;

use bytes::Bytes;
use jiff::Timestamp;
use meterpost_core::KeyKind;
use roaring::RoaringBitmap;

use super::entry::stored_entries;
use super::find::Hit;
use super::version_1::may_lack_version;
use super::{Conflict, Judgement, KeyEntry, KeyTable, Kind, Repeats, TableStore, Version};
use crate::ordinals::Scattered;
use crate::safeguard::Safeguard;
use crate::spool::SortedSpool;
use crate::stored::manifest::Verdicts;
use crate::stored::run::{Plan, Run};
use crate::{Key, Result};

pub struct Judge<'a> {
    plan: &'a Plan,
    /// A person has sent it now, so it is the newer of two sources that were written at one time.
    wins_ties: bool,
    /// Keys of records that start at or before this minute may have expired.
    forgotten_minute: u32,
    /// The claim that leads among those for the current key, and the index's entry for that key.
    leader: Option<(KeyEntry, Option<KeyEntry>)>,
    verdicts: Verdicts,
    /// Most of the verdicts' `duplicate`, which gets these and `copies` at the end.
    duplicates: Scattered,
    /// Those of the current chunk.
    conflicts: Vec<Conflict>,
    repeats: Repeats,
    written_off: RoaringBitmap,
    /// Only another spelling of their key is.
    written_off_respelt: RoaringBitmap,
}

impl<'a> Judge<'a> {
    pub fn new(run: &'a Run, forgotten_before: Option<Timestamp>) -> Self {
        Self {
            plan: &run.plan,
            wins_ties: run.source.by_command || run.is_replay(),
            forgotten_minute: forgotten_before.map_or(0, KeyEntry::minute_of),
            leader: None,
            verdicts: Verdicts::default(),
            duplicates: Scattered::default(),
            conflicts: Vec::new(),
            repeats: Repeats::default(),
            written_off: RoaringBitmap::new(),
            written_off_respelt: RoaringBitmap::new(),
        }
    }

    pub async fn judge(
        mut self,
        work: &TableStore,
        claims: &KeyTable,
        keys: &TableStore,
        index: &[KeyTable],
    ) -> Result<Judgement> {
        let mut conflicts = SortedSpool::default();
        let chunks = claims.chunks();
        for chunk in 0..chunks {
            let blocks = work.chunk(claims, chunk).await?;
            let mut hits = Vec::new();
            if !index.is_empty() {
                let claims = blocks.iter().flat_map(|block| stored_entries(block));
                let claimed: Vec<Key> = claims.map(|claim| claim.key()).collect();
                hits = keys.hits(index, &claimed).await?;
            }
            self.hear_all(&blocks, &hits);
            if chunk + 1 == chunks {
                self.close_key();
            }
            for conflict in self.conflicts.drain(..) {
                conflicts.push(conflict.rank(), &conflict)?;
            }
            // Lets other runs' replies in.
            tokio::task::yield_now().await;
        }
        let mut verdicts = self.verdicts;
        *verdicts.duplicate |= self.duplicates.finish().0;
        *verdicts.copies -= &*verdicts.duplicate;
        *verdicts.duplicate |= &*verdicts.copies;
        // Beside a key that has been billed, what was written off was a conflict with it.
        let respelt = self.written_off_respelt - &*verdicts.renewed - &*verdicts.update;
        let written_off = (self.written_off | respelt) - &*verdicts.duplicate - &*verdicts.conflict;
        *verdicts.conflict |= &written_off;
        Ok(Judgement {
            verdicts,
            conflicts,
            repeats: self.repeats,
            written_off,
        })
    }

    fn hear_all(&mut self, blocks: &[Bytes], hits: &[Hit]) {
        let new_keys_pass = !self.plan.overwrite && self.forgotten_minute == 0;
        let mut hits = hits.iter().peekable();
        let mut place = 0;
        for block in blocks {
            let mut claims = stored_entries(block).peekable();
            let mut last_key = None;
            while let Some(claim) = claims.next() {
                let known = hits.next_if(|hit| hit.0 == place).map(|hit| &hit.1);
                place += 1;
                // A key that the index lacks and no neighbour has needs no verdict, so it is not decoded.
                let key = claim.key();
                let is_alone = last_key.replace(key).is_some_and(|last| last != key)
                    && claims.peek().is_some_and(|next| next.key() != key);
                if is_alone && known.is_none() && new_keys_pass && claim.kind() == Kind::Record {
                    continue;
                }
                let claim = claim.decode();
                if let Some(known) = known.filter(|known| known.kind.is_free()) {
                    self.note_free(&claim, known);
                }
                self.hear(claim, known.filter(|known| !known.kind.is_free()).copied());
            }
        }
    }

    #[inline(always)]
    fn hear(&mut self, claim: KeyEntry, known: Option<KeyEntry>) {
        if matches!(&self.leader, Some((leader, _)) if leader.key != claim.key) {
            self.close_key();
        }
        let earlier = known.or(self.leader.as_ref().map(|(leader, _)| *leader));
        let plan = self.plan;
        let verdicts = &mut self.verdicts;
        let set = match (claim.kind, earlier) {
            (Kind::Probe, _) => match known {
                Some(known) if is_billed_as(plan, &claim, &known) => &mut verdicts.duplicate,
                Some(_) => &mut verdicts.conflict,
                None => return,
            },
            (Kind::Seen, _) if known.is_some() => &mut verdicts.duplicate,
            (Kind::Mended, _) if known.is_some() => &mut verdicts.mended_since,
            (Kind::Beginning | Kind::Whole, Some(known)) => {
                return self.compare_files(claim, known);
            }
            (Kind::Seen | Kind::Mended | Kind::Beginning | Kind::Whole, _) => return,
            (Kind::Freed | Kind::Withdrawn | Kind::Removed | Kind::WrittenOff, _) => return,
            // An adopted marker has no owner, and whatever carries it is billed.
            (Kind::Marker, Some(owner)) if owner.fingerprint.is_any() && !plan.overwrite => {
                &mut verdicts.duplicate
            }
            (Kind::Marker, Some(owner)) if owner.fingerprint.same_content(claim.fingerprint) => {
                return;
            }
            (Kind::Marker, Some(_)) => &mut verdicts.marker_taken,
            (Kind::Record, _) if plan.overwrite => return self.contest(claim, known),
            (Kind::Spelling, None) => return,
            // Under another key it would be billed beside the old one, not in its place.
            (Kind::Spelling, Some(earlier))
                if plan.overwrite && !claim.fingerprint.same_content(earlier.fingerprint) =>
            {
                return self.conflict(&claim, &earlier, false);
            }
            (Kind::Record | Kind::Alias | Kind::Spelling, Some(earlier)) => match known {
                _ if !is_billed_as(plan, &claim, &earlier) => {
                    return self.conflict(&claim, &earlier, false);
                }
                Some(known) => {
                    if plan.key == KeyKind::Content {
                        self.repeats.note_duplicate(&known);
                    }
                    return self.duplicates.insert(claim.ordinal);
                }
                None => &mut verdicts.copies,
            },
            (_, None) if claim.minute <= self.forgotten_minute => &mut verdicts.too_old,
            (_, None) => return self.leader = Some((claim, None)),
        };
        set.insert(claim.ordinal);
    }

    fn note_free(&mut self, claim: &KeyEntry, known: &KeyEntry) {
        let verdicts = &mut self.verdicts;
        let was_withdrawn = known.kind != Kind::Freed && known.ordinal > 0;
        if claim.kind == Kind::Record && was_withdrawn && Safeguard::NewMarker.is_on() {
            verdicts.renewed.insert(claim.ordinal);
            verdicts.generation = verdicts.generation.max(known.ordinal);
        }
        match (claim.kind, known.kind) {
            (Kind::Record | Kind::Alias | Kind::Spelling, Kind::Removed) => {
                verdicts.removed.insert(claim.ordinal);
                verdicts.conflict.insert(claim.ordinal);
            }
            (Kind::Record | Kind::Alias, Kind::WrittenOff) => {
                self.written_off.insert(claim.ordinal);
            }
            (Kind::Spelling, Kind::WrittenOff) => {
                self.written_off_respelt.insert(claim.ordinal);
            }
            _ => {}
        }
    }

    fn conflict(&mut self, claim: &KeyEntry, earlier: &KeyEntry, is_outdated: bool) {
        self.verdicts.conflict.insert(claim.ordinal);
        self.repeats.note_conflict(claim, earlier);
        // Nothing is known of an adopted record.
        if !earlier.fingerprint.is_any() {
            self.conflicts.push(Conflict {
                ordinal: claim.ordinal,
                earlier_run: earlier.run.map(|run| run.0),
                earlier_ordinal: earlier.ordinal,
                is_outdated,
            });
        }
    }

    /// Two files that only begin alike may both be billed.
    fn compare_files(&mut self, claim: KeyEntry, known: KeyEntry) {
        let is_either_whole = claim.kind == Kind::Whole || known.kind == Kind::Whole;
        if is_either_whole && !claim.fingerprint.same_content(known.fingerprint) {
            self.repeats.file = known.run;
        }
    }

    /// Of a run's copies of one key only the newest is sent, so one version is unsettled at a time.
    fn contest(&mut self, claim: KeyEntry, known: Option<KeyEntry>) {
        let Some((leader, _)) = self.leader else {
            return self.leader = Some((claim, known));
        };
        match self.order(&claim, &leader, true) {
            Ordering::Greater => {
                self.verdicts.copies.insert(leader.ordinal);
                self.leader = Some((claim, known));
            }
            Ordering::Equal if !claim.fingerprint.same_content(leader.fingerprint) => {
                self.conflict(&claim, &leader, false);
            }
            _ => drop(self.verdicts.copies.insert(claim.ordinal)),
        }
    }

    /// A copy that nothing orders is the newer for coming later.
    fn order(&self, claim: &KeyEntry, earlier: &KeyEntry, wins_ties: bool) -> Ordering {
        match (claim.version, earlier.version) {
            (Version::Field(one), Version::Field(other)) if self.plan.versioned => one.cmp(&other),
            (Version::Written(one), Version::Written(other)) if one != other || !wins_ties => {
                one.cmp(&other)
            }
            _ => Ordering::Greater,
        }
    }

    #[inline(always)]
    fn close_key(&mut self) {
        if self.plan.overwrite
            && let Some((claim, known)) = self.leader
            && claim.kind == Kind::Record
        {
            self.weigh(claim, known);
        }
        self.leader = None;
    }

    /// Under `overwrite`, weighs the run's newest copy against the one that was delivered.
    fn weigh(&mut self, claim: KeyEntry, known: Option<KeyEntry>) {
        let Some(known) = known else {
            if claim.minute <= self.forgotten_minute {
                self.verdicts.too_old.insert(claim.ordinal);
            }
            return;
        };
        // An adopted key has no fingerprint, and must not swallow every correction.
        let same = !known.fingerprint.is_any() && claim.fingerprint.same_content(known.fingerprint);
        let order = self.order(&claim, &known, self.wins_ties);
        let versioned = self.plan.versioned;
        let set = match order {
            Ordering::Less if versioned && (same || !may_lack_version(&known)) => {
                &mut self.verdicts.duplicate
            }
            _ if same && (order.is_eq() || !versioned) => &mut self.verdicts.duplicate,
            // A source's time can mislead, so a person is told.
            Ordering::Less | Ordering::Equal => return self.conflict(&claim, &known, !versioned),
            // Under another marker it would be billed beside the old one, not in its place.
            _ if !claim.fingerprint.same_place(known.fingerprint) => {
                return self.conflict(&claim, &known, false);
            }
            Ordering::Greater => &mut self.verdicts.update,
        };
        set.insert(claim.ordinal);
    }
}

/// Whether `earlier`, which has the same key, bills what `claim` would.
fn is_billed_as(plan: &Plan, claim: &KeyEntry, earlier: &KeyEntry) -> bool {
    let is_probe = claim.kind == Kind::Probe;
    let is_keyed_by_fields = matches!(plan.key, KeyKind::Fields(_));
    // A person has said what this row bills. Key fields alone do not show that it is that row.
    if earlier.is_fixed && !claim.is_fixed && (is_probe || !is_keyed_by_fields) {
        return true;
    }
    // A rejected row must not vanish on the strength of its key fields, and it may be a correction.
    let is_unproven = is_keyed_by_fields && (earlier.fingerprint.is_any() || plan.versioned);
    !(is_probe && is_unproven) && claim.fingerprint.same_bill(earlier.fingerprint)
}
