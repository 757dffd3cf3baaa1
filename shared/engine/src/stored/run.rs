//! A run's document. It stands among its vendor's open work until it closes, and then in `runs`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use meterpost_core::{
    Charge, KeyKind, Late, LogPlace, MaxGrowth, OnError, Periods, Retry, Scaling, SourceFields,
};
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};

use super::correction::{Correction, Replacement};
use super::daily_totals::DailyTotals;
use super::hold::Hold;
use super::journal::Failures;
use super::work::{Blob, RunFolder};
use super::{DocumentId, Numbers, damaged_work_file};
use crate::receipt::{RECEIPT_VERSION, Tally, WriteOff, is_default};
use crate::{Key, Receipt, Result, RunId, Status};

pub const HISTORY: &str = "runs";

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub stream: String,
    pub source: Source,
    pub origin: Origin,
    pub plan: Plan,
    pub phase: Phase,
    pub tally: Tally,
    /// The earliest and the latest start among the rows to send. A piece counts up to its end.
    pub span: Option<Span>,
    /// With `split`: the earliest start of a session that has a piece to send.
    pub earliest_session: Option<Timestamp>,
    /// Fixed at admission, by the credentials that the connection has then.
    pub tenant: Option<Key>,
    pub refusal: Option<String>,
    pub given_up: Option<GivenUp>,
    /// The last thing that held it up.
    pub hindrance: Option<String>,
    pub finished: Option<Timestamp>,
    /// The runs that its hand-overs become.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<RunId>,
    /// How often `resolve` has opened it again, and with what in mind the last time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reopenings: u32,
    pub resolution: Option<Resolution>,
    pub evidence: Option<Evidence>,
    pub hold: Option<Hold>,
    /// Whose command made it.
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub write_offs: Vec<WrittenOff>,
    pub correction: Option<Correction>,
    pub replacement: Option<Replacement>,
    /// Its records are a correction's offsets, for usage from these times.
    pub offsets: Option<Span>,
    /// Emptied when it closes with nothing in doubt.
    #[serde(default)]
    pub work: Work,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Staged. Its keys are not claimed yet.
    #[default]
    Queued,
    Active,
    /// Every record has its outcome and the keys are in the index. Responses and the receipt are due.
    Closing,
    Closed,
}

/// When a run was cancelled because its files were lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GivenUp {
    /// Before its keys entered the index.
    Sending,
    /// Afterwards, with records in doubt, or as a flush.
    InDoubt,
}

/// The file or the messages that the records first came from.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    /// Of its full path, or its bucket and key.
    pub place: Key,
    /// Of its content.
    pub hash: Key,
    /// Its rows, each of which may give several records.
    pub records: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped_files: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub messages: bool,
    /// When the file was last changed, or the first of the messages was sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Timestamp>,
    /// It was read by a command, and not announced by a queue, which keeps no order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by_command: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Upload,
    Handover(RunId),
    Replay(RunId),
    Flush,
    Correction,
}

impl Origin {
    pub fn parent(self) -> Option<RunId> {
        match self {
            Self::Upload | Self::Flush | Self::Correction => None,
            Self::Handover(parent) | Self::Replay(parent) => Some(parent),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first: Timestamp,
    pub last: Timestamp,
}

impl Span {
    pub fn at(time: Timestamp) -> Self {
        Self {
            first: time,
            last: time,
        }
    }

    /// The least that holds both.
    pub fn join(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WrittenOff {
    pub decision: WriteOff,
    /// `None`: all that was left.
    pub ordinals: Option<Numbers>,
}

/// The files that list a run's accrued records.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Evidence {
    pub records: u64,
    /// XXH3 of each part, in hexadecimal.
    pub checksums: Vec<String>,
}

impl Evidence {
    pub fn folder(stream: &str) -> String {
        format!("accrued/{stream}/")
    }

    pub fn part_name(run: RunId, part: usize) -> String {
        format!("{}/{run}-{part:05}.parquet", run.date())
    }
}

/// The configuration as it was at staging.
#[skip_serializing_none]
#[apply(bool => #[serde(default, skip_serializing_if = "is_default")])]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    pub vendor: String,
    pub connection: String,
    pub address: String,
    pub dialect: String,
    /// The stream's name before any renaming. Keys and markers are made from it.
    pub first_name: String,
    /// The hash of its files. A flush has that of the run that accrued last.
    pub configuration: Option<Key>,
    /// The first names of the vendor's other streams. This one cannot be any of them, renamed.
    pub siblings: Vec<String>,
    pub key: KeyKind,
    pub retry: Retry,
    pub on_error: OnError,
    /// `input.timezone`.
    #[serde(default, with = "jiff::fmt::serde::tz::optional")]
    pub zone: Option<TimeZone>,
    /// The computed fields that `key` depends on, as they are written.
    pub key_definitions: Vec<String>,
    pub split: Option<Periods>,
    /// A plan of version 1 has none, and its one `scaling` instead.
    pub charges: Vec<Charge>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scaling: Scaling,
    /// Only a plan of version 1 sums within its run.
    pub sums: bool,
    /// Its records are aggregates' differences: it is a flush, or replays one.
    pub is_flush: bool,
    pub overwrite: bool,
    pub versioned: bool,
    pub users_markers: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_rejected: u64,
    pub not_before: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub late: Late,
    pub remember: Option<Duration>,
    pub max_growth: Option<MaxGrowth>,
    /// The versions of its tables in S3, by address.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: BTreeMap<String, String>,
    pub logs: Option<LogPlace>,
    pub then: Option<Target>,
    pub responses_stream: Option<Target>,
    pub responses_queue: Option<String>,
}

impl Plan {
    /// For a file that belongs to no stream.
    pub fn nowhere(vendor: &str) -> Self {
        Self {
            vendor: vendor.into(),
            ..Self::default()
        }
    }

    /// Whether a row can give several records.
    #[inline]
    pub fn has_parts(&self) -> bool {
        self.split.is_some() || self.charge_name(0).is_some()
    }

    /// Under `key: source` with one record a row, a file's billed rows are kept in place of keys.
    pub fn keeps_rows(&self) -> bool {
        self.key == KeyKind::Source && !self.has_parts()
    }

    #[inline]
    pub fn charge_name(&self, charge: usize) -> Option<&str> {
        self.charges.get(charge)?.name.as_deref()
    }

    pub fn charge_named(&self, name: &str) -> Option<usize> {
        (self.charges.iter()).position(|charge| charge.name.as_deref() == Some(name))
    }

    #[inline]
    pub fn scaling_of(&self, charge: usize) -> &Scaling {
        (self.charges.get(charge)).map_or(&self.scaling, |charge| &charge.scaling)
    }

    /// As [`Scaling::sound_places`], for totals of any of its charges.
    fn sound_places(&self, terms: u64) -> Option<u8> {
        let scalings = (0..self.charges.len().max(1)).map(|charge| self.scaling_of(charge));
        scalings
            .filter_map(|scaling| scaling.sound_places(terms))
            .min()
    }

    pub fn only_accrues(&self) -> bool {
        self.accrues() && self.charges.iter().all(|charge| charge.aggregate.is_some())
    }

    pub fn accrues(&self) -> bool {
        self.charges.iter().any(|charge| charge.aggregate.is_some())
    }

    /// A difference is in the vendor's terms already, and its key is its aggregate's.
    pub fn for_flush(&self) -> Self {
        Self {
            key: KeyKind::Fields(Vec::new()),
            key_definitions: Vec::new(),
            split: None,
            charges: Vec::new(),
            siblings: Vec::new(),
            is_flush: true,
            tables: BTreeMap::new(),
            not_before: None,
            remember: None,
            max_rejected: 0,
            ..self.clone()
        }
    }

    pub fn responds(&self) -> bool {
        self.responses_stream.is_some() || self.responses_queue.is_some()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Target {
    pub vendor: String,
    pub stream: String,
}

/// How to settle records in doubt.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Resolution {
    pub decision: Decision,
    /// The markers that it covers. Empty: all.
    pub markers: Vec<String>,
    /// Who decided, and why. It goes into the log.
    pub note: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    ReadBack,
    Billed,
    NotBilled,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    /// A fresh prefix for each attempt at staging, so that two stagers never share a file.
    pub folder: Option<RunFolder>,
    #[serde(rename = "notes")]
    pub manifest: Option<Blob>,
    pub verdicts: Option<Blob>,
    #[serde(skip_serializing_if = "is_default")]
    pub source_fields: SourceFields,
    /// While it waits for a table: the files that hold its source. It has no others.
    pub unmapped_parts: Option<u32>,
    /// Of a file's mapped records.
    pub digest: Option<Key>,
    /// Under `max_growth`, from its admission on: what it bills.
    #[serde(skip_serializing_if = "is_default")]
    pub daily_totals: DailyTotals,
    /// The hand-over that it was staged from, to be deleted with its own files.
    pub handover: Option<RunFolder>,
    #[serde(skip_serializing_if = "roaring::RoaringBitmap::is_empty")]
    pub unopened: Numbers,
    /// The windows whose rows accrue.
    #[serde(skip_serializing_if = "Range::is_empty")]
    pub accruing: Range<u32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub windows: BTreeMap<u32, WindowState>,
    /// They hold rows that repeat others of the run, and are opened again once all else is done.
    #[serde(skip_serializing_if = "roaring::RoaringBitmap::is_empty")]
    pub windows_with_copies: Numbers,
    /// They have been.
    #[serde(skip_serializing_if = "is_default")]
    pub settles_copies: bool,
    #[serde(rename = "survey")]
    pub prior_usage: Option<PriorUsageSearch>,
    pub shown: Option<ShownRows>,
    /// The status and the pending count in the receipt that was last written.
    pub reported: Option<(Status, u64)>,
}

impl Work {
    pub fn folder(&self) -> Result<&RunFolder> {
        (self.folder.as_ref()).ok_or_else(|| damaged_work_file("the run has no folder"))
    }
}

/// Rows that the books showed when a worker took the run over. A restored ledger may still have
/// them as unsent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ShownRows {
    pub at: Timestamp,
    /// [`Numbers`], by ordinal. `None`: it may be any of them.
    pub rows: Option<Blob>,
}

/// An unfinished search of the vendor's books, before the run may send.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PriorUsageSearch {
    /// The stretch that was being listed, and the page to go on from.
    pub cursor: Option<(Span, String)>,
    pub failures: Failures,
    pub due: Timestamp,
}

/// A window that has been opened and is not done. Its batches are in its journal.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WindowState {
    /// Checkpoints so far.
    #[serde(rename = "round")]
    pub passes: u32,
    pub journal: Option<Blob>,
    /// The journal's logs and other derived files may not be written yet.
    #[serde(skip_serializing_if = "is_default")]
    pub unpublished: bool,
    pub sending: Option<Sending>,
    #[serde(rename = "agenda")]
    pub next_due: NextDue,
    #[serde(rename = "holds", skip_serializing_if = "Vec::is_empty")]
    pub reserved: Vec<ReservedSlot>,
}

impl WindowState {
    /// Before its first pass.
    pub fn opened() -> Self {
        let next_due = NextDue {
            fresh: true,
            ..NextDue::default()
        };
        Self {
            next_due,
            ..Self::default()
        }
    }

    /// It has something to do even while its stream is stopped.
    pub fn needs_attention(&self) -> bool {
        self.unpublished || self.sending.is_some() || self.next_due.check.is_some()
    }
}

/// Committed before a pass's requests leave. With the journal it fixes their bytes and keys.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sending {
    pub at: Timestamp,
    /// Batches that have never failed were included.
    pub fresh: bool,
    pub marker_field: String,
    /// When the pass was found to have no checkpoint. Its requests' outcomes are unknown.
    pub lost: Option<Timestamp>,
}

/// When a window's batches are next due, so that nothing is loaded to find out.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NextDue {
    pub check: Option<Timestamp>,
    pub retry: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub fresh: bool,
    /// Some batch has failed and will try again.
    #[serde(skip_serializing_if = "is_default")]
    pub begun: bool,
}

impl NextDue {
    pub fn is_empty(&self) -> bool {
        self.check.is_none() && self.retry.is_none() && !self.fresh
    }
}

/// A request that may still be running at the vendor. It keeps its slot and its lane.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ReservedSlot {
    pub lane: u64,
    pub until: Timestamp,
}

impl Run {
    pub fn new(id: RunId, stream: &str, source: Source, origin: Origin, plan: Plan) -> Self {
        Self {
            id,
            stream: stream.into(),
            source,
            origin,
            plan,
            ..Self::default()
        }
    }

    #[inline]
    pub fn widen_span(&mut self, first: Timestamp, last: Timestamp) {
        let span = self.span.get_or_insert(Span { first, last });
        span.first = span.first.min(first);
        span.last = span.last.max(last);
    }

    pub fn open_document(vendor: &str, id: RunId) -> DocumentId {
        super::open::document(vendor, super::open::RUN, id)
    }

    pub fn history_document(id: RunId) -> DocumentId {
        DocumentId::new(HISTORY, id)
    }

    /// Lists the closed runs that have records in doubt.
    pub fn doubt_partition(vendor: &str) -> String {
        format!("doubt/{vendor}")
    }

    /// A correction, or a run that sends what one adds.
    pub fn is_correcting(&self) -> bool {
        self.correction.is_some() || self.replacement.is_some()
    }

    /// When an admitted correction next has records to withdraw, if any are left.
    pub fn withdraws_at(&self) -> Option<Timestamp> {
        let Correction {
            progress, pages, ..
        } = self.correction.as_ref()?;
        (self.phase == Phase::Active && self.refusal.is_none() && progress.page < *pages)
            .then_some(progress.due)
    }

    /// For an error of this run, which is no replay. It says nothing of replays that have settled it.
    pub fn write_off_of(&self, ordinal: u32) -> Option<&WriteOff> {
        let covers =
            |one: &&WrittenOff| (one.ordinals.as_ref()).is_none_or(|all| all.contains(ordinal));
        Some(&self.write_offs.iter().find(covers)?.decision)
    }

    pub fn is_written_off(&self) -> bool {
        self.write_offs.iter().any(|one| one.ordinals.is_none())
    }

    /// Its records are aggregates' differences or a correction's offsets, and come from no source.
    pub fn sends_differences(&self) -> bool {
        self.plan.is_flush || self.offsets.is_some()
    }

    pub fn is_replay(&self) -> bool {
        matches!(self.origin, Origin::Replay(_))
    }

    /// It brings usage from outside, which ends a silence.
    pub fn is_arrival(&self) -> bool {
        matches!(self.origin, Origin::Upload | Origin::Handover(_))
    }

    /// A refused file is dropped again. Messages, replays, flushes and offsets cannot be, so their rows are logged.
    pub fn logs_every_row(&self) -> bool {
        self.refusal.is_none() || self.cannot_come_again()
    }

    /// It has a `not_before`, and `late` has let no earlier usage in.
    pub fn keeps_to_not_before(&self) -> bool {
        (self.plan.not_before).is_some_and(|limit| self.span.is_none_or(|span| limit <= span.first))
    }

    pub fn cannot_come_again(&self) -> bool {
        self.source.messages
            || self.is_replay()
            || self.origin == Origin::Flush
            || self.offsets.is_some()
    }

    /// What is left for a person to do about a run that was given up.
    pub fn way_on(&self) -> Option<String> {
        Some(match self.given_up? {
            GivenUp::Sending => format!(
                "its files were lost. Run `meterpost adopt {} --from DATE`, and then send its records again",
                self.stream
            ),
            GivenUp::InDoubt => "its files were lost, so nothing will send its records in doubt. Look for them at the vendor, \
                 and enter there any that it lacks".into(),
        })
    }

    /// When it next has something to do, if that is not at once.
    pub fn waits_until(&self, now: Timestamp) -> Option<Timestamp> {
        let Work {
            unopened,
            windows,
            prior_usage,
            ..
        } = &self.work;
        let busy = |window: &WindowState| {
            window.unpublished || window.sending.is_some() || window.next_due.fresh
        };
        let due = match self.phase {
            Phase::Queued => prior_usage.as_ref().map(|search| search.due),
            _ if self.correction.is_some() => self.withdraws_at(),
            _ if !unopened.is_empty() || windows.values().any(busy) => None,
            _ => windows
                .values()
                .flat_map(|window| [window.next_due.check, window.next_due.retry])
                .flatten()
                .min(),
        };
        due.filter(|due| *due > now)
    }

    /// Knows nothing of stops and pauses; [`Open::receipt`](super::open::Open::receipt) adds them.
    pub fn receipt(&self, now: Timestamp) -> Receipt {
        let due = self.waits_until(now);
        let (status, reason) = match self.phase {
            Phase::Closed if self.refusal.is_some() => (Status::Refused, self.refusal.clone()),
            Phase::Closed => (Status::Complete, self.way_on()),
            Phase::Queued if self.is_held() => (
                Status::Held,
                self.hold.as_ref().map(|hold| hold.reason.clone()),
            ),
            Phase::Queued => (Status::Waiting, self.hindrance.clone()),
            _ if due.is_some() => (Status::Waiting, self.hindrance.clone()),
            _ => (Status::Delivering, self.hindrance.clone()),
        };
        Receipt {
            version: RECEIPT_VERSION,
            run: self.id,
            stream: self.stream.clone(),
            source: self.source.name.clone(),
            status,
            reason,
            rows: self.tally.rows(),
            records: self.tally.records,
            quantity: (self.tally).shown(self.plan.sound_places(self.tally.records.read)),
            started: self.id.time(),
            finished: self.finished.filter(|_| self.phase == Phase::Closed),
            due,
            released: self.release(),
            tables: self.plan.tables.clone(),

            parent: (self.origin.parent()).or(self
                .replacement
                .as_ref()
                .map(|replacement| replacement.correction)),
            correction: (self.correction.as_ref()).map(|correction| correction.report.clone()),
            children: self.children.clone(),
            skipped_files: self.source.skipped_files,
            source_hash: Some(self.source.hash).filter(|hash| {
                !is_default(hash) && !self.source.messages && !self.sends_differences()
            }),
            configuration: self.plan.configuration,
            by: self.by.clone(),
            write_offs: (self.write_offs.iter())
                .map(|one| one.decision.clone())
                .collect(),
            unchecked: self.tally.unchecked,
            moved: self.tally.moved,
        }
    }
}

/// A reason that is fit for a document. The logs have it whole.
pub fn shortened(mut reason: String) -> String {
    if reason.len() > 1000 {
        reason.truncate(reason.floor_char_boundary(1000));
        reason.push('…');
    }
    reason
}
