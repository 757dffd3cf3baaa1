//! What staging and admission leave beside a run's rows.

use std::collections::BTreeMap;

use meterpost_formats::Layout;
use roaring::MultiOps;
use serde::{Deserialize, Serialize};

use super::Numbers;
use super::findings::Findings;
use super::key_table::KeyTable;
use super::work::Blob;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub layouts: Vec<Layout>,
    pub windows: Vec<WindowPlan>,
    /// Sorted by key. While the run is active, this is its claim on those keys.
    pub claims: KeyTable,
    /// By ordinal: the rows to send, and those that the mapping rejected.
    pub sendable: Numbers,
    pub rejected: Numbers,
    pub first_rejection: Option<String>,
    pub occurrences: Occurrences,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WindowPlan {
    /// Several only where one sum or query has more rows than a segment holds.
    pub segments: Vec<Blob>,
    /// The size of its largest segment.
    pub bytes: u32,
    /// It holds filtered and rejected rows, and sends nothing.
    pub set_aside: bool,
    /// The window that holds the earlier records of this one's lane.
    pub after: Option<u32>,
    /// The records of its longest lane, and how many more that lane has in later windows.
    pub longest_lane: u32,
    pub lane_continues: u32,
}

/// For each row, how many equal rows came before it: one set of ordinals per bit of that count.
/// Even a file of nothing but equal rows then needs only a few bytes a row.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Occurrences(Vec<Numbers>);

impl Occurrences {
    pub fn set(&mut self, ordinal: u32, occurrence: u32) {
        let bits = (u32::BITS - occurrence.leading_zeros()) as usize;
        if self.0.len() < bits {
            self.0.resize(bits, Numbers::default());
        }
        for bit in (0..bits).filter(|bit| occurrence >> bit & 1 == 1) {
            self.0[bit].insert(ordinal);
        }
    }

    pub fn get(&self, ordinal: u32) -> u32 {
        self.0.iter().rev().fold(0, |count, bit| {
            count << 1 | u32::from(bit.contains(ordinal))
        })
    }
}

/// What the keys say of a run's rows, by ordinal. A row in none of the sets is new.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Verdicts {
    pub duplicate: Numbers,
    pub conflict: Numbers,
    pub marker_taken: Numbers,
    pub too_old: Numbers,
    pub update: Numbers,
    /// They repeat another row of the run. They are among `duplicate` until that row's outcome is
    /// known, and among `unbilled_copies` if it is not billed.
    pub copies: Numbers,
    pub unbilled_copies: Numbers,
    /// Under `key: content`: replayed errors that a later export has mended, and new rows that may
    /// mend an error that was replayed.
    pub mended_since: Numbers,
    pub maybe_mended: Numbers,
    /// The [`Reasons`] of the segments that hold conflicts.
    pub reasons: BTreeMap<SegmentPlace, Blob>,
    /// Replayed differences whose records have moved to another aggregate.
    pub moved: Numbers,
    pub findings: Findings,
    /// A correction withdrew the record that had their key, so their markers end in `generation`.
    pub renewed: Numbers,
    pub generation: u32,
    /// The conflicts whose record a restatement removed.
    pub removed: Numbers,
    /// Rows of a restated file that are not for its plan to send.
    pub left_out: Numbers,
}

/// A window, and one of its segments.
pub type SegmentPlace = (u32, u32);

/// By ordinal, what sets each conflict apart from the record that has its key.
#[derive(Default, Serialize, Deserialize)]
pub struct Reasons(pub BTreeMap<u32, String>);

impl Verdicts {
    pub fn rejected(&self) -> Numbers {
        let sets = [
            &self.conflict,
            &self.marker_taken,
            &self.too_old,
            &self.unbilled_copies,
            &self.mended_since,
            &self.maybe_mended,
            &self.findings.rejected,
        ];
        Numbers(sets.map(|set| &set.0).union() - &*self.duplicate)
    }

    /// The rows that are not to be sent.
    pub fn withheld(&self) -> Numbers {
        Numbers(self.rejected().0 | &*self.duplicate | &*self.moved | &*self.left_out)
    }

    pub fn is_empty(&self) -> bool {
        self.withheld().is_empty()
            && self.update.is_empty()
            && self.renewed.is_empty()
            && !self.findings.must_be_kept()
    }

    /// Why a withheld row that is no duplicate is rejected.
    pub fn rejection(&self, ordinal: u32) -> &str {
        if let Some(reason) = self.findings.rejection(ordinal) {
            reason
        } else if self.removed.contains(ordinal) {
            "conflict: a restatement removed the record with this key. If it is to be billed after all, restate \
             its day again"
        } else if self.conflict.contains(ordinal) {
            "conflict: an earlier record has this key with another account, subscription, charge, \
             unit, time, quantity or marker; `meterpost trace` shows it. If this record is the right \
             one, correct the bill with `meterpost restate`"
        } else if self.marker_taken.contains(ordinal) {
            "conflict: a record with another key already has this marker"
        } else if self.mended_since.contains(ordinal) {
            "conflict: a later export no longer has this row, and has new rows that may be its \
             mended form. If it is still to be billed, run its file again"
        } else if self.maybe_mended.contains(ordinal) {
            "conflict: this export no longer has a row that was billed by a replay, and this new \
             row may be its mended form. If it is, correct the bill with `meterpost restate`; if \
             it is new usage, replay it"
        } else if self.unbilled_copies.contains(ordinal) {
            "another row of this run has this key, and was not billed"
        } else {
            "the record is older than `remember` keeps keys, so it may have been billed already"
        }
    }
}
