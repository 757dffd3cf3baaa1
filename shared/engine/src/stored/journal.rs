//! A window's checkpoint: what one pass decided, and the batches that are left.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use bytestring::ByteString;
use jiff::Timestamp;
use meterpost_core::Retry;
use serde::{Deserialize, Serialize};

use crate::Outcome;
use crate::ports::Clock;

/// How the idempotency key of a request begins that several runs share.
pub const SHARED_KEY_START: &str = "mp-shared-";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    /// The window's first pass, which also accounts for the rows that are not sent.
    pub first: bool,
    pub at: Timestamp,
    pub events: Vec<Event>,
    /// In source order within each lane.
    pub batches: Vec<Batch>,
}

/// Entries that travel together. An entry is a record, a sum or a query, numbered within its window.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Batch {
    pub entries: Vec<u32>,
    pub step: Step,
    pub due: Timestamp,
    pub failures: Failures,
    pub read_failures: Failures,
    /// Refusals of our credentials in a row, although a probe passed.
    pub blocked: u8,
    /// When the last attempt ended that may have billed it. Only a result or a read-back clears this.
    pub doubt: Option<Timestamp>,
    pub doubted: Doubted,
    /// That attempt may still be running.
    pub running: bool,
    /// The idempotency key of an attempt that got no reply, and when it was first used.
    pub unanswered_key: Option<(String, Timestamp)>,
    pub marker_field: String,
}

/// Whether an earlier attempt may have billed a batch. Version 1 stored the first two as a `bool`,
/// which has the same bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Doubted {
    #[default]
    Never,
    /// A record under its marker may be ours.
    Possibly,
    /// The attempts that ended at these times were read back as absent. Books that lag behind
    /// `settle` may yet show them.
    Dismissed { first: Timestamp, last: Timestamp },
    /// It was then sent again and billed, perhaps twice.
    Billed,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Step {
    #[default]
    Send,
    /// Read the vendor's books, and do this with what is absent.
    Check(IfAbsent),
    InDoubt,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum IfAbsent {
    Send {
        at: Timestamp,
    },
    SendSingly,
    /// With each entry's reason.
    Reject(BTreeMap<u32, String>),
    Fail(String),
    /// The entries were billed under these ids. Once all show, each one's copies are counted. An
    /// empty id: the books show only an unmarked record that could be the entry.
    Recount {
        ids: BTreeMap<u32, String>,
        since: Timestamp,
    },
}

/// Failures in a row.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Failures {
    pub count: u32,
    pub first: Option<Timestamp>,
}

impl Failures {
    /// Counts one more, and says when to try again if at all.
    pub fn add(
        &mut self,
        retry: Retry,
        at_least: Option<Duration>,
        clock: &dyn Clock,
    ) -> Option<Timestamp> {
        let now = clock.now();
        self.count = self.count.saturating_add(1);
        retry.next(
            self.count,
            *self.first.get_or_insert(now),
            now,
            at_least,
            clock.random(),
        )
    }

    /// A read bills nothing, so it is repeated a few times even where `retry` is off.
    pub fn add_read(
        &mut self,
        retry: Retry,
        at_least: Option<Duration>,
        clock: &dyn Clock,
    ) -> Option<Timestamp> {
        self.add(
            Retry {
                times: retry.times.max(3),
                ..retry
            },
            at_least,
            clock,
        )
    }
}

/// Something that happened to a batch. It becomes a log line.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    pub time: Timestamp,
    pub entries: Vec<u32>,
    /// One for each entry.
    pub results: Vec<EntryResult>,
    pub marker_field: String,
    pub idempotency_key: String,
    pub status: Option<u16>,
    pub reply: Bytes,
    pub latency_ms: u32,
    /// A query's output.
    pub enrichment: Vec<(String, Bytes)>,
    /// Saves building the request again, unless this journal was read from storage.
    #[serde(skip)]
    pub request: Option<Bytes>,
}

impl Event {
    /// Its request held other runs' records too. Its entries and its reply are this run's part.
    pub fn is_shared(&self) -> bool {
        self.idempotency_key.starts_with(SHARED_KEY_START)
    }

    pub fn of(kind: EventKind, batch: &Batch, time: Timestamp) -> Self {
        Self {
            kind,
            time,
            entries: batch.entries.clone(),
            marker_field: batch.marker_field.clone(),
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    #[default]
    Request,
    ReadBack,
    /// A person's, through `resolve`.
    Decision,
    /// Settled before anything was sent.
    Unsent,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct EntryResult {
    /// `None`: still pending.
    pub outcome: Option<Outcome>,
    /// Both may be empty.
    pub vendor_id: ByteString,
    pub reason: String,
}

impl EntryResult {
    pub fn pending(reason: &str) -> Self {
        Self {
            reason: reason.into(),
            ..Self::default()
        }
    }

    pub fn because(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self {
            outcome: Some(outcome),
            reason: reason.into(),
            ..Self::default()
        }
    }

    pub fn add_reason(&mut self, more: &str) {
        self.reason += if self.reason.is_empty() { "" } else { "; " };
        self.reason += more;
    }

    #[inline]
    pub fn delivered(vendor_id: impl Into<ByteString>) -> Self {
        Self {
            outcome: Some(Outcome::Delivered),
            vendor_id: vendor_id.into(),
            ..Self::default()
        }
    }
}
