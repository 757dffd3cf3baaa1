//! Decides which of a run's rows are new, from its claims and what the index holds.

use std::cmp::Ordering;

use jiff::Timestamp;
use meterpost_core::KeyKind;

use super::{KeyEntry, KeyTable, Kind, TableStore};
use crate::stored::manifest::Verdicts;
use crate::stored::run::Plan;
use crate::{Key, Result};

pub struct Judge<'a> {
    plan: &'a Plan,
    /// Keys of records that start at or before this minute may have expired.
    forgotten_minute: u32,
    /// The claim that leads among those for the current key, and the index's entry for that key.
    leader: Option<(KeyEntry, Option<KeyEntry>)>,
    verdicts: Verdicts,
}

impl<'a> Judge<'a> {
    pub fn new(plan: &'a Plan, forgotten_before: Option<Timestamp>) -> Self {
        let forgotten_minute = forgotten_before.map_or(0, KeyEntry::minute_of);
        Self {
            plan,
            forgotten_minute,
            leader: None,
            verdicts: Verdicts::default(),
        }
    }

    pub async fn judge(
        mut self,
        work: &TableStore,
        claims: &KeyTable,
        keys: &TableStore,
        index: &[KeyTable],
    ) -> Result<Verdicts> {
        for chunk in 0..claims.chunks() {
            let claims = work.read(claims, chunk).await?;
            let claimed: Vec<Key> = claims.iter().map(|claim| claim.key).collect();
            for (claim, known) in claims.into_iter().zip(keys.find(index, &claimed).await?) {
                self.hear(claim, known.filter(|known| known.kind != Kind::Freed));
            }
            // Lets other runs' replies in.
            tokio::task::yield_now().await;
        }
        self.close_key();
        Ok(self.verdicts)
    }

    fn hear(&mut self, claim: KeyEntry, known: Option<KeyEntry>) {
        if self
            .leader
            .is_some_and(|(leader, _)| leader.key != claim.key)
        {
            self.close_key();
        }
        let leader = self.leader.map(|(leader, _)| leader);
        let verdicts = &mut self.verdicts;
        let set = match (claim.kind, known.or(leader)) {
            (Kind::Probe, _)
                if known.is_some_and(|known| is_same_row(self.plan, &claim, &known)) =>
            {
                &mut verdicts.duplicate
            }
            (Kind::Seen, _) if known.is_some() => &mut verdicts.duplicate,
            (Kind::Probe | Kind::Seen | Kind::Freed, _) => return,
            // An adopted marker has no owner, and whatever carries it is billed.
            (Kind::Marker, Some(owner)) if owner.fingerprint.is_any() && !self.plan.overwrite => {
                &mut verdicts.duplicate
            }
            (Kind::Marker, Some(owner)) if owner.fingerprint.same_content(claim.fingerprint) => {
                return;
            }
            (Kind::Marker, Some(_)) => &mut verdicts.marker_taken,
            (Kind::Record, _) if self.plan.overwrite => return self.contest(claim, known),
            (Kind::Record | Kind::Alias, Some(earlier)) => {
                let same = claim.fingerprint.same_content(earlier.fingerprint)
                    || is_same_row(self.plan, &claim, &earlier);
                if same {
                    &mut verdicts.duplicate
                } else {
                    &mut verdicts.conflict
                }
            }
            (_, None) if claim.minute <= self.forgotten_minute => &mut verdicts.too_old,
            (_, None) => return self.leader = Some((claim, None)),
        };
        set.insert(claim.ordinal);
    }

    /// Of a run's copies of one key only the newest is sent, so one version is unsettled at a time.
    fn contest(&mut self, claim: KeyEntry, known: Option<KeyEntry>) {
        let Some((leader, _)) = self.leader else {
            return self.leader = Some((claim, known));
        };
        let order = if self.plan.versioned {
            claim.version.cmp(&leader.version)
        } else {
            Ordering::Greater
        };
        match order {
            Ordering::Greater => {
                self.verdicts.duplicate.insert(leader.ordinal);
                self.leader = Some((claim, known));
            }
            Ordering::Equal if !claim.fingerprint.same_content(leader.fingerprint) => {
                self.verdicts.conflict.insert(claim.ordinal);
            }
            _ => drop(self.verdicts.duplicate.insert(claim.ordinal)),
        }
    }

    /// Under `overwrite`, weighs the run's newest copy against the one that was delivered.
    fn close_key(&mut self) {
        let Some((claim, known)) = self
            .leader
            .take()
            .filter(|(claim, _)| self.plan.overwrite && claim.kind == Kind::Record)
        else {
            return;
        };
        let verdicts = &mut self.verdicts;
        let set = match known {
            None if claim.minute <= self.forgotten_minute => &mut verdicts.too_old,
            None => return,
            Some(known) => {
                // An adopted key has no fingerprint, and must not swallow every correction.
                let adopted = known.fingerprint.is_any() && !claim.fingerprint.is_any();
                let same = !adopted && claim.fingerprint.same_content(known.fingerprint);
                match self
                    .plan
                    .versioned
                    .then(|| claim.version.cmp(&known.version))
                {
                    Some(Ordering::Less) => &mut verdicts.duplicate,
                    Some(Ordering::Equal) | None if same => &mut verdicts.duplicate,
                    Some(Ordering::Equal) => &mut verdicts.conflict,
                    // Under another marker it would be billed beside the old one, not in its place.
                    _ if !claim.fingerprint.same_place(known.fingerprint) => &mut verdicts.conflict,
                    _ => &mut verdicts.update,
                }
            }
        };
        set.insert(claim.ordinal);
    }
}

/// A row that was billed stays a duplicate, whatever a changed mapping now makes of it.
fn is_same_row(plan: &Plan, claim: &KeyEntry, known: &KeyEntry) -> bool {
    plan.key == KeyKind::Content && claim.kind == Kind::Probe
        || !plan.versioned && claim.version == known.version
}
