//! A run's totals. What is pending is whatever was read and has no outcome yet, so they balance.

use std::collections::BTreeMap;

use jiff::Timestamp;
use meterpost_core::Sum;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};

use crate::{Key, RunId};

pub const RECEIPT_VERSION: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Delivered,
    Duplicate,
    Filtered,
    Rejected,
    Failed,
    InDoubt,
    /// It counts in an aggregate, which a flush bills. Last, as journals store these by number.
    Accrued,
}

impl Outcome {
    pub const ALL: [Self; 7] = [
        Self::Delivered,
        Self::Accrued,
        Self::Duplicate,
        Self::Filtered,
        Self::Rejected,
        Self::Failed,
        Self::InDoubt,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Accrued => "accrued",
            Self::Duplicate => "duplicate",
            Self::Filtered => "filtered",
            Self::Rejected => "rejected",
            Self::Failed => "failed",
            Self::InDoubt => "in_doubt",
        }
    }

    /// Certainly not billed though it should be, so it can be replayed.
    pub fn is_unbilled(self) -> bool {
        matches!(self, Self::Rejected | Self::Failed)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Delivering,
    Waiting,
    Stopped,
    Refused,
    Complete,
    /// It has sent nothing, and waits for `resume` or `cancel`.
    Held,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub version: u32,
    pub run: RunId,
    pub stream: String,
    pub source: String,
    pub status: Status,
    /// Why it is refused, held, stopped or waiting.
    pub reason: Option<String>,
    /// Of the source. With `charges` or `split`, each gives several records.
    #[serde(default)]
    pub rows: u64,
    pub records: Records,
    pub quantity: BTreeMap<String, Quantities>,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    /// When a waiting run next tries.
    pub due: Option<Timestamp>,
    pub released: Option<Release>,
    /// The version of each table in S3 that its records were mapped with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: BTreeMap<String, String>,
    /// The run that handed these records over, or whose errors they replay.
    pub parent: Option<RunId>,
    /// The runs that `then` and `responses.stream` make of this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<RunId>,
    /// Members of an archive that hold no usage, such as `_SUCCESS`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped_files: u64,
    /// Of the file's content.
    pub source_hash: Option<Key>,
    /// The hash under which its configuration is kept.
    pub configuration: Option<Key>,
    /// Whose command made it.
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub write_offs: Vec<WriteOff>,
    /// Records that went on although the vendor's catalog could not tell whether it invoices them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unchecked: u64,
    /// Late records that `late: move` dated on the first open day.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moved: u64,
    pub correction: Option<Corrected>,
}

/// What `undo` or `restate` does. Such a run has no records of its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Corrected {
    pub by: String,
    pub note: String,
    /// The hash of its plan.
    pub plan: String,
    /// Source records, as planned.
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
    /// Differences that cannot be made at the vendor.
    pub memo_lines: u64,
    /// The vendor's records that were to go: those that are gone, those that stay, and the rest.
    pub withdrawn: u64,
    pub kept: u64,
    pub pending: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why_kept: Option<String>,
    /// The first of the runs that counted an undone record as a duplicate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeated_by: Vec<RunId>,
}

impl Corrected {
    pub(crate) const RUNS_MAX: usize = 100;
}

/// A person's word that errors, or a refused file, will not be billed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WriteOff {
    pub records: u64,
    pub by: Option<String>,
    pub at: Timestamp,
    pub note: String,
}

impl Receipt {
    pub fn is_finished(&self) -> bool {
        matches!(self.status, Status::Complete | Status::Refused)
    }

    /// Nothing is left for a person to do.
    pub fn is_clean(&self) -> bool {
        let Records {
            rejected,
            failed,
            in_doubt,
            ..
        } = self.records;
        self.status == Status::Complete
            && self.reason.is_none()
            && (self.correction.as_ref())
                .is_none_or(|corrected| corrected.kept + corrected.memo_lines == 0)
            && rejected + failed + in_doubt == 0
    }

    /// Its place in the bucket.
    pub fn object_key(&self) -> String {
        format!(
            "receipts/{}/{}/{}.json",
            self.stream,
            self.run.date(),
            self.run
        )
    }
}

/// A person has let a held run go.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub held_for: String,
    pub by: Option<String>,
    pub at: Timestamp,
    pub note: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Records {
    pub read: u64,
    pub delivered: u64,
    pub accrued: u64,
    pub duplicate: u64,
    pub filtered: u64,
    pub rejected: u64,
    pub failed: u64,
    pub in_doubt: u64,
    pub pending: u64,
    /// Those of `delivered` that replaced an earlier version.
    #[serde(skip_serializing_if = "is_default")]
    pub updated: u64,
}

/// One unit's totals. `read` is before rounding and `delivered` as sent; `rounding` is the rest.
#[apply(Sum => #[serde(skip_serializing_if = "Sum::is_zero")])]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quantities {
    #[serde_with(skip_apply)]
    pub read: Sum,
    pub delivered: Sum,
    pub accrued: Sum,
    pub duplicate: Sum,
    pub filtered: Sum,
    pub rejected: Sum,
    pub failed: Sum,
    pub in_doubt: Sum,
    pub pending: Sum,
    pub rounding: Sum,
}

impl Quantities {
    /// What was sent stays exact, and the terms still add up.
    fn rounded(mut self, places: u8) -> Self {
        self.read = self.read.rounded(places);
        self.rounding = self.read;
        for outcome in Outcome::ALL.map(Some).into_iter().chain([None]) {
            let term = self.term(outcome);
            if outcome != Some(Outcome::Delivered) {
                *term = term.rounded(places);
            }
            let term = *term;
            self.rounding -= term;
        }
        self
    }
}

macro_rules! term_of_outcome {
    ($totals:ty, $term:ty) => {
        impl $totals {
            /// The term for an outcome, or `pending` for none.
            pub fn term(&mut self, outcome: Option<Outcome>) -> &mut $term {
                match outcome {
                    Some(Outcome::Delivered) => &mut self.delivered,
                    Some(Outcome::Accrued) => &mut self.accrued,
                    Some(Outcome::Duplicate) => &mut self.duplicate,
                    Some(Outcome::Filtered) => &mut self.filtered,
                    Some(Outcome::Rejected) => &mut self.rejected,
                    Some(Outcome::Failed) => &mut self.failed,
                    Some(Outcome::InDoubt) => &mut self.in_doubt,
                    None => &mut self.pending,
                }
            }
        }
    };
}
term_of_outcome!(Records, u64);
term_of_outcome!(Quantities, Sum);

/// A run's totals as stored. Rows name their unit by its place in `units`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// `None` where each row is one record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    pub records: Records,
    pub units: Vec<(String, Quantities)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unchecked: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub moved: u64,
}

/// Records that change their outcome together.
#[derive(Debug, Clone, Copy)]
pub struct Amount {
    pub records: u64,
    pub unit: Option<u16>,
    pub read: Sum,
}

impl Amount {
    pub fn add(&mut self, other: &Self) {
        self.records += other.records;
        self.read += other.read;
    }
}

impl Tally {
    /// By unit. A division that does not end leaves noise past `places`, which is dropped.
    pub(crate) fn shown(&self, places: Option<u8>) -> BTreeMap<String, Quantities> {
        let shown = |all: Quantities| places.map_or(all, |places| all.rounded(places));
        let units = self.units.iter();
        units
            .map(|(unit, all)| (unit.clone(), shown(*all)))
            .collect()
    }

    pub fn rows(&self) -> u64 {
        self.rows.unwrap_or(self.records.read)
    }

    pub(crate) fn read(&mut self, amount: &Amount) {
        self.records.read += amount.records;
        self.records.pending += amount.records;
        if let Some(quantities) = self.quantities(amount) {
            quantities.read += amount.read;
            quantities.pending += amount.read;
        }
    }

    pub(crate) fn shift(&mut self, amount: &Amount, from: Option<Outcome>, to: Outcome) {
        *self.records.term(from) -= amount.records;
        *self.records.term(Some(to)) += amount.records;
        if let Some(quantities) = self.quantities(amount) {
            *quantities.term(from) -= amount.read;
            *quantities.term(Some(to)) += amount.read;
        }
    }

    /// Notes that a delivered amount went out as `sent`.
    pub(crate) fn round(&mut self, amount: &Amount, sent: Sum) {
        if let Some(quantities) = self.quantities(amount) {
            let mut rounding = amount.read;
            rounding -= sent;
            quantities.delivered -= rounding;
            quantities.rounding += rounding;
        }
    }

    pub(crate) fn settle_pending(&mut self, outcome: Outcome) {
        self.shift_all(None, outcome);
    }

    pub(crate) fn shift_all(&mut self, from: Option<Outcome>, to: Outcome) {
        let records = std::mem::take(self.records.term(from));
        *self.records.term(Some(to)) += records;
        for (_, quantities) in &mut self.units {
            let quantity = std::mem::take(quantities.term(from));
            *quantities.term(Some(to)) += quantity;
        }
    }

    fn quantities(&mut self, amount: &Amount) -> Option<&mut Quantities> {
        amount.unit.map(|unit| &mut self.units[usize::from(unit)].1)
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
