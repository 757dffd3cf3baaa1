//! What staging and admission leave beside a run's rows.

use meterpost_formats::Layout;
use serde::{Deserialize, Serialize};

use super::Numbers;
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
#[derive(Debug, Default, Serialize, Deserialize)]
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
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Verdicts {
    pub duplicate: Numbers,
    pub conflict: Numbers,
    pub marker_taken: Numbers,
    pub too_old: Numbers,
    pub update: Numbers,
}

impl Verdicts {
    pub fn rejected(&self) -> Numbers {
        Numbers((&*self.conflict | &*self.marker_taken | &*self.too_old) - &*self.duplicate)
    }

    /// The rows that are not to be sent.
    pub fn withheld(&self) -> Numbers {
        Numbers(self.rejected().0 | &*self.duplicate)
    }

    pub fn is_empty(&self) -> bool {
        self.withheld().is_empty() && self.update.is_empty()
    }

    /// Why a withheld row that is no duplicate is rejected.
    pub fn rejection(&self, ordinal: u32) -> &'static str {
        if self.conflict.contains(ordinal) {
            "conflict: an earlier record has this key with another account, subscription, charge, \
             unit, time, quantity or marker; `meterpost trace` shows it"
        } else if self.marker_taken.contains(ordinal) {
            "conflict: a record with another key already has this marker"
        } else {
            "the record is older than `remember` keeps keys, so it may have been billed already"
        }
    }
}
