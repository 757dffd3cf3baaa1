//! What the ledger knows of a tenant. Only the worker of its lease changes any of it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use meterpost_core::{Decimal, KeyKind, Periods};
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::daily_totals::DailyTotals;
use super::key_table::KeyTable;
use super::run::{Run, Span};
use super::work::Blob;
use super::{DocumentId, open};
use crate::receipt::is_default;
use crate::vendor::Item;
use crate::{Key, RunId};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tenant {
    /// Host, tenant and entity, as the vendor's client names them.
    pub name: String,
    pub lease: Option<Lease>,
    /// The key index, oldest first. A later table's entry replaces an earlier one's.
    pub tables: Vec<KeyTable>,
    /// By first name.
    pub streams: BTreeMap<String, StreamState>,
    /// Batches in a row whose first attempt failed.
    pub failing: u32,
    /// The vendor asked for no requests until then.
    pub quiet_until: Timestamp,
    /// When leftovers of interrupted work were last deleted.
    pub swept: Timestamp,
    /// Its active and closing runs, as a worker left them. `None`: only a scan can tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admitted: Option<Vec<RunId>>,
    /// By dialect: the ledger knows all that the vendor had stored under its streams' markers by then.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub known_until: BTreeMap<String, Timestamp>,
    /// The `environment` of its connection, when a run was last admitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// How many have been applied.
    #[serde(skip_serializing_if = "is_default")]
    pub corrections: u32,
    /// Kept only while some outcome is unknown.
    #[serde(skip_serializing_if = "is_default")]
    pub witnesses: Witnesses,
}

/// Accepted writes, by which to tell how far the vendor's books lag.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Witnesses {
    /// The books show a write that was accepted then.
    pub shown: Option<Timestamp>,
    /// It was looked for in vain. It stays, as under steady traffic the latest never shows.
    pub awaited: Option<Witness>,
    pub latest: Option<Witness>,
}

/// One record, as it was sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub accepted: Timestamp,
    pub dialect: String,
    pub marker_field: String,
    #[serde(flatten)]
    pub item: OwnedItem,
}

/// An [`Item`] that outlasts its window.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnedItem {
    marker: String,
    members: String,
    quantity: Decimal,
    start: Timestamp,
    end: Option<Timestamp>,
    #[serde(skip)]
    update: bool,
}

impl OwnedItem {
    pub fn of(item: Item<'_>) -> Self {
        Self {
            members: String::from_utf8_lossy(item.members).into(),
            quantity: item.quantity,
            start: item.start,
            end: item.end,
            marker: item.marker.into(),
            update: item.update,
        }
    }

    pub fn item(&self) -> Item<'_> {
        Item {
            members: self.members.as_bytes(),
            quantity: self.quantity,
            start: self.start,
            end: self.end,
            marker: &self.marker,
            update: self.update,
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Lease {
    #[serde(rename = "holder")]
    pub worker: u64,
    pub until: Timestamp,
}

#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StreamState {
    /// What it is called now.
    pub name: String,
    pub key: KeyKind,
    /// As in [`Plan`](super::run::Plan).
    pub key_definitions: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split: Option<Periods>,
    /// Those that it has had since its keys last changed. Empty without `charges`.
    pub charges: Vec<String>,
    /// Sessions that began up to here may have been billed whole, before it had `split`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsplit_until: Option<Timestamp>,
    /// The fields that it has named and that its sources have had.
    pub source_fields: Vec<String>,
    /// When its last new usage arrived, or else its first run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_arrival: Option<Timestamp>,
    /// Under `max_growth`: what it has billed, and the units and days that a person has let go.
    #[serde(default, skip_serializing_if = "is_default")]
    pub daily_totals: DailyTotals,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed_days: DailyTotals,
    /// The latest start among the usage that it may have billed.
    pub latest: Option<Timestamp>,
    /// The latest start among the usage that it knows only by `adopt`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_until: Option<Timestamp>,
    /// Usage up to here may have been billed under other keys.
    pub floor: Option<Timestamp>,
    /// `latest` and `floor` as their sources wrote them, before `input.timezone` had its say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest_written: Option<DateTime>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floor_written: Option<DateTime>,
    /// Streams that had left the configuration when this one began. It may be one of them, renamed.
    pub succeeds: Vec<String>,
    /// The vendor's books held none of its markers for these times, or they were adopted.
    #[serde(rename = "surveyed")]
    pub searched: Option<Span>,
    /// The shortest `remember` that it has had, and the latest usage sent under any.
    pub forgets: Option<(Duration, Timestamp)>,
    /// Of its aggregates that are no sums.
    pub groupings: Vec<Grouping>,
    /// Up to then it has sent sums whose markers the index lacks: those of version 1, or of lost files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summed_until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unknown: Option<UnknownUsage>,
}

/// Usage that may be billed and has no keys. Its stream is refused until `adopt` or `not_before`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UnknownUsage {
    /// Of its starts, as far as they are known.
    pub span: Span,
    /// The last of it reached the vendor by then.
    pub sent: Timestamp,
    pub reason: String,
    /// What its aggregates have as sent is still right, so they can be flushed.
    pub spares_flushes: bool,
}

/// One way in which a charge's records have been grouped, and for which periods.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grouping {
    pub charge: Option<String>,
    pub hash: Key,
    pub periods: Span,
}

impl StreamState {
    pub fn has_charge(&self, name: Option<&str>) -> bool {
        match name {
            Some(name) => self.charges.iter().any(|known| known == name),
            None => self.charges.is_empty(),
        }
    }

    pub fn new(name: &str, key: &KeyKind) -> Self {
        Self {
            name: name.into(),
            key: key.clone(),
            ..Self::default()
        }
    }

    /// The first reason stays.
    pub fn add_unknown(&mut self, more: UnknownUsage) {
        let unknown = self.unknown.get_or_insert_with(|| more.clone());
        unknown.span = unknown.span.join(more.span);
        unknown.sent = unknown.sent.max(more.sent);
        unknown.spares_flushes &= more.spares_flushes;
    }
}

impl Tenant {
    pub fn id(name: &str) -> Key {
        Key::of("tenant", &[name.as_bytes()])
    }

    pub fn document(vendor: &str, id: Key) -> DocumentId {
        open::document(vendor, open::LEASE, id)
    }

    /// Its key index. Unlike `work/`, this is kept for ever.
    pub fn keys_folder(id: Key) -> String {
        format!("keys/{id}/")
    }
}

/// Under `key: source`: which rows of a file are billed. Adopted rows, and those that version 1
/// billed, have no keys besides.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SourceState {
    /// `None` if it was adopted, as the vendor's books do not say.
    pub records: Option<u64>,
    /// [`Numbers`](super::Numbers), in the tenant's keys folder if they are many.
    pub billed: Blob,
}

impl SourceState {
    /// The billed rows stand in the document up to this size.
    pub const INLINE_BYTES_MAX: usize = 32 << 10;

    /// `stem` is any key of the file's rows, with the number 0.
    pub fn document(tenant: Key, stem: Key) -> DocumentId {
        DocumentId::new(format!("sources/{tenant}"), stem)
    }

    /// Holds the hash of the content that was delivered from a place.
    pub fn name_document(tenant: Key, first_name: &str, place: Key) -> DocumentId {
        DocumentId::new(format!("names/{tenant}"), format!("{first_name}/{place}"))
    }
}

/// Under `key: content`: the keys of a run's errors, each with its record's start.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ErrorKeys {
    /// In the tenant's keys folder.
    pub table: KeyTable,
    pub span: Option<Span>,
    pub rows: u64,
}

impl ErrorKeys {
    pub fn document(tenant: Key, run: RunId) -> DocumentId {
        DocumentId::new(format!("errors/{tenant}"), run)
    }

    /// Holds those of the last run with errors that came from the same place as this one.
    pub fn place_document(tenant: Key, run: &Run) -> DocumentId {
        DocumentId {
            id: format!("{}/{}", run.plan.first_name, run.source.place),
            ..Self::document(tenant, run.id)
        }
    }
}
