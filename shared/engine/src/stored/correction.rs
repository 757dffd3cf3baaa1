//! What `undo` and `restate` store: an approved plan, its progress, and what it took back.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use meterpost_core::{Decimal, Sum};
use serde::{Deserialize, Serialize};

use super::aggregate::{AggregateId, AggregateTable};
use super::journal::Failures;
use super::key_table::KeyTable;
use super::run::Span;
use super::work::Blob;
use super::{DocumentId, Numbers, WorkData};
use crate::receipt::Corrected;
use crate::{Error, Key, Result, RunId};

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
    /// The pages of its [`List::Memo`].
    #[serde(default)]
    pub memo_pages: u32,
    /// Those of its [`List::Repeats`].
    #[serde(default)]
    pub repeat_pages: u32,
}

/// What a correction leaves for a person. A list is planned among the work files, and is kept in the
/// tenant's keys folder.
#[derive(Debug, Clone, Copy)]
pub enum List {
    /// Of [`MemoLine`]s. One that a later correction has worked out again counts as a closed error.
    Memo,
    /// Of [`Repeat`]s, by key.
    Repeats,
}

impl List {
    pub const PAGE_ENTRIES: usize = 8192;

    pub fn page_file(self, correction: RunId, page: u32) -> String {
        let name = match self {
            Self::Memo => "memo",
            Self::Repeats => "repeats",
        };
        format!("withdrawn/{correction}-{name}-{page}")
    }
}

/// A difference that cannot be made by a withdrawal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MemoLine {
    pub account: String,
    pub unit: String,
    pub start: Timestamp,
    pub billed: Sum,
    pub right: Sum,
    pub reason: String,
    pub subject: Subject,
}

impl MemoLine {
    pub fn difference(&self) -> Sum {
        self.right - self.billed
    }
}

/// Whose usage a difference corrects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    Run(RunId),
    Aggregate(AggregateId),
    /// It was never billed.
    New,
}

/// An offset's key as its logs have it, from which later corrections know what it stands for.
pub struct OffsetName<'a> {
    pub start: Timestamp,
    pub subject: Subject,
    pub account: &'a str,
}

impl fmt::Display for OffsetName<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "offset for {} of ", self.start)?;
        match self.subject {
            Subject::Run(run) => write!(out, "run {run}"),
            Subject::Aggregate(id) => write!(out, "aggregate {}", id.key(0)),
            Subject::New => write!(out, "new usage"),
        }?;
        write!(out, " at {}", self.account)
    }
}

impl<'a> OffsetName<'a> {
    pub fn read(text: &'a str) -> Result<Self> {
        let parse = || {
            let (start, rest) = text.strip_prefix("offset for ")?.split_once(" of ")?;
            let (subject, account) = rest.split_once(" at ")?;
            let subject = match subject.split_once(' ')? {
                ("run", run) => Subject::Run(run.parse().ok()?),
                ("aggregate", key) => Subject::Aggregate(AggregateId::of_key(key.parse().ok()?)),
                _ => Subject::New,
            };
            Some(Self {
                start: start.parse().ok()?,
                subject,
                account,
            })
        };
        parse().ok_or_else(|| Error::Unreadable(format!("`{text}` is no offset's key")))
    }
}

/// A key that an undo freed, and a later run that had counted it as a duplicate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repeat {
    pub key: Key,
    pub run: RunId,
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

/// Makes a run the sender of what a restatement adds from one file, or of a correction's offsets.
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

impl WorkData for Vec<MemoLine> {
    type Version1 = Self;
}

impl WorkData for Vec<Repeat> {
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
