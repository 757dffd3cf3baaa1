//! What holding a run's claims against the index brings to light.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::{KeyEntry, Kind};
use crate::RunId;
use crate::spool::SortedSpool;
use crate::stored::manifest::Verdicts;

#[derive(Default)]
pub struct Judgement {
    pub verdicts: Verdicts,
    pub conflicts: SortedSpool<Conflict>,
    pub repeats: Repeats,
    /// The conflicts whose key was written off.
    pub written_off: RoaringBitmap,
}

/// A row, and the record that has its key with other values.
#[derive(Serialize, Deserialize)]
pub struct Conflict {
    pub ordinal: u32,
    /// A [`RunId`], as a number. `None`: the row's own run.
    pub earlier_run: Option<u64>,
    pub earlier_ordinal: u32,
    /// Under `overwrite`: its source was not written after the other's.
    pub is_outdated: bool,
}

impl Conflict {
    /// Brings the conflicts with one run together. Its last 32 bits are that run's ordinal.
    pub fn rank(&self) -> u128 {
        u128::from(self.earlier_run.unwrap_or(0)) << 32 | u128::from(self.earlier_ordinal)
    }
}

/// How a source relates to earlier ones.
#[derive(Default)]
pub struct Repeats {
    /// Under `key: content`: the runs that billed its duplicates.
    pub runs: BTreeSet<RunId>,
    /// The replayed records, by run and ordinal, whose fixed form is one of its duplicates.
    fixes: BTreeSet<(RunId, u32)>,
    /// By replay, the rows that conflict with a record which it fixed at the same ordinal.
    pub unfixed: BTreeMap<RunId, RoaringBitmap>,
    /// Under `key: source`: the run that billed a file which begins with it, or that it begins with.
    pub file: Option<RunId>,
}

impl Repeats {
    pub(super) fn note_duplicate(&mut self, known: &KeyEntry) {
        let Some(run) = known.run else { return };
        self.runs.insert(run);
        if known.kind == Kind::Alias {
            self.fixes.insert((run, known.ordinal));
        }
    }

    pub(super) fn note_conflict(&mut self, claim: &KeyEntry, known: &KeyEntry) {
        let may_be_its_fix = known.is_fixed && !claim.is_fixed && known.ordinal == claim.ordinal;
        if let Some(replay) = known.run.filter(|_| may_be_its_fix) {
            self.unfixed
                .entry(replay)
                .or_default()
                .insert(claim.ordinal);
        }
    }

    pub fn has_fix_of(&self, replayed: &KeyEntry) -> bool {
        (replayed.run).is_some_and(|run| self.fixes.contains(&(run, replayed.ordinal)))
    }
}
