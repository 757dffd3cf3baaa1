//! What `undo` and `restate` store: an approved plan, its progress, and what it took back.

use std::collections::BTreeMap;

use jiff::Timestamp;
use meterpost_core::Decimal;
use serde::{Deserialize, Serialize};

use super::aggregate::{AggregateId, AggregateTable};
use super::journal::Failures;
use super::key_table::KeyTable;
use super::run::Span;
use super::work::Blob;
use super::{DocumentId, Numbers, WorkData};
use crate::receipt::Corrected;
use crate::{Key, RunId};

pub const WITHDRAWN: &str = "withdrawn";
pub const PAGE_WITHDRAWALS: u32 = 1000;

/// The part of a run's document that makes it a correction. The run's span covers all that it
/// depends on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Correction {
    pub report: Corrected,
    /// Stands for the runs that the plan was made from.
    pub basis: Key,
    /// Its [`Changes`].
    pub changes: Blob,
    pub pages: u32,
    /// The withdrawals that could not be made, counted through all pages.
    pub kept: Numbers,
    pub progress: PageProgress,
}

impl Correction {
    pub fn page_file(page: u32) -> String {
        format!("withdrawals/{page}")
    }
}

/// Where the current page stands. Its sets hold places in that page.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PageProgress {
    pub page: u32,
    /// Gone or kept.
    pub settled: Numbers,
    /// They were in a request that was answered only as a whole.
    pub singly: Numbers,
    /// The vendor has had its say on each, so one that stays in the books is kept.
    pub answered: Numbers,
    pub last_answer: String,
    /// Committed before requests leave, and again once they have ended.
    pub sent: Option<Timestamp>,
    pub due: Timestamp,
    pub failures: Failures,
    pub read_failures: Failures,
}

/// A record to take out of the vendor's books.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Withdrawal {
    pub run: RunId,
    pub ordinal: u32,
    pub marker: String,
    pub vendor_id: String,
    pub account: String,
    pub unit: String,
    pub quantity: Decimal,
    pub start: Timestamp,
    /// The books showed it to the plan, so its absence is no lag.
    pub was_shown: bool,
    /// For a flush's difference.
    pub aggregate: Option<AggregateId>,
}

/// What a correction does to the ledger, once each of its withdrawals is settled.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    /// An entry that names a run and an ordinal counts only if that record is gone. An alias
    /// counts in any case.
    pub keys: KeyTable,
    pub runs: BTreeMap<RunId, Withdrawn>,
    pub files: Vec<SourceFile>,
    /// They replace all that is stored of these aggregates.
    pub aggregates: Vec<AggregateTable>,
    /// Days that are grouped as the run's plan says from now on.
    pub regrouped: Option<Span>,
}

/// A run's file under `key: source`.
#[derive(Debug, Serialize, Deserialize)]
pub struct SourceFile {
    pub run: RunId,
    pub place: Key,
    pub hash: Key,
    pub keeps_rows: bool,
    /// An undo leaves nothing of it billed, so another file may take its place.
    pub is_forgotten: bool,
}

/// What corrections have taken from one run, by ordinal. Its logs and its evidence stay as they are.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Withdrawn {
    /// Delivered or accrued, and no longer billed.
    pub rows: Numbers,
    /// Rejected or failed, and no longer to be replayed.
    pub errors: Numbers,
    pub corrections: Vec<RunId>,
}

/// Says where a run's [`Withdrawn`] is.
#[derive(Debug, Serialize, Deserialize)]
pub struct WithdrawnFile {
    pub run: RunId,
    pub tenant: Key,
    /// In the tenant's keys folder.
    pub file: Blob,
}

impl WithdrawnFile {
    pub fn document(run: RunId) -> DocumentId {
        DocumentId::new(WITHDRAWN, run)
    }
}

/// Makes a run the sender of what a restatement adds from one file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Replacement {
    pub correction: RunId,
    /// Its [`Choice`].
    pub choice: Blob,
}

/// By ordinal. The other rows are left out.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Choice {
    pub added: Numbers,
    pub duplicate: Numbers,
}

impl WorkData for Vec<Withdrawal> {
    type Version1 = Self;
}

impl WorkData for Changes {
    type Version1 = Self;
}

impl WorkData for Withdrawn {
    type Version1 = Self;
}

impl WorkData for Choice {
    type Version1 = Self;
}
