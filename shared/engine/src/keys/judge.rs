//! Decides which of a run's rows are new, from its claims and what the index holds.

use std::cmp::Ordering;

use jiff::Timestamp;
use meterpost_core::KeyKind;

use super::entry::entries;
use super::{KeyEntry, KeyTable, Kind, TableStore, Version};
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
            let blocks = work.chunk(claims, chunk).await?;
            let claims = || blocks.iter().flat_map(|block| entries(block));
            let mut hits = Vec::new();
            if !index.is_empty() {
                let claimed: Vec<Key> = claims().map(|claim| claim.key).collect();
                hits = keys.hits(index, &claimed).await?;
            }
            let mut hits = hits.into_iter().peekable();
            claims().enumerate().for_each(|(place, claim)| {
                let known = hits.next_if(|hit| hit.0 == place).map(|hit| hit.1);
                self.hear(claim, known.filter(|known| known.kind != Kind::Freed));
            });
            // Lets other runs' replies in.
            tokio::task::yield_now().await;
        }
        self.close_key();
        Ok(self.verdicts)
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
            (Kind::Seen | Kind::Freed, _) => return,
            // An adopted marker has no owner, and whatever carries it is billed.
            (Kind::Marker, Some(owner)) if owner.fingerprint.is_any() && !plan.overwrite => {
                &mut verdicts.duplicate
            }
            (Kind::Marker, Some(owner)) if owner.fingerprint.same_content(claim.fingerprint) => {
                return;
            }
            (Kind::Marker, Some(_)) => &mut verdicts.marker_taken,
            (Kind::Record, _) if plan.overwrite => return self.contest(claim, known),
            (Kind::Record | Kind::Alias, Some(earlier)) if is_billed_as(plan, &claim, &earlier) => {
                &mut verdicts.duplicate
            }
            (Kind::Record | Kind::Alias, Some(_)) => &mut verdicts.conflict,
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
        match self.order(&claim, &leader) {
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

    /// A copy that nothing orders is the newer for coming later.
    fn order(&self, claim: &KeyEntry, earlier: &KeyEntry) -> Ordering {
        match (claim.version, earlier.version) {
            (Version::Field(one), Version::Field(other)) if self.plan.versioned => one.cmp(&other),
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
        let order = self.order(&claim, &known);
        let verdicts = &mut self.verdicts;
        let set = match order {
            Ordering::Less if self.plan.versioned => &mut verdicts.duplicate,
            _ if same && (order.is_eq() || !self.plan.versioned) => &mut verdicts.duplicate,
            Ordering::Less | Ordering::Equal => &mut verdicts.conflict,
            // Under another marker it would be billed beside the old one, not in its place.
            _ if !claim.fingerprint.same_place(known.fingerprint) => &mut verdicts.conflict,
            Ordering::Greater => &mut verdicts.update,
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
