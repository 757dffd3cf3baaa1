//! What the engine needs from a vendor. Tokens and paging stay in the vendor; retries stay here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use bytestring::ByteString;
use jiff::Timestamp;
use meterpost_core::{Connection, Decimal, Mapped, Mistakes, Schema, Stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use crate::RunId;
use crate::ports::{Clock, Secrets, Transport};

pub trait Vendor: Send + Sync {
    /// A connection's `type`.
    fn name(&self) -> &'static str;
    /// Checks a connection's own settings. It answers in spite of mistakes, so that the
    /// connection's streams are checked too.
    fn destination(&self, connection: &Connection, mistakes: &mut Mistakes)
    -> Arc<dyn Destination>;
}

/// One configured connection.
pub trait Destination: Send + Sync {
    /// Where it points by its settings alone (URL and entity), with no secret. A staged run goes
    /// only to the address that it was staged for.
    fn address(&self) -> &str;
    fn concurrency(&self) -> usize;
    /// Whether two answers of [`Call::identify`] show by the vendor's own ids that they are two
    /// tenants, and not one at two addresses.
    fn tells_apart(&self, _one: &str, _other: &str) -> bool {
        false
    }
    /// The field that carries markers, where the vendor lets the user choose it.
    fn marker_field(&self) -> &str {
        ""
    }
    /// Checks a stream's own settings, and declares the fields that it can map.
    fn contract(&self, stream: &Stream, mistakes: &mut Mistakes) -> Option<Contract>;
    /// Fails if `dialect` comes from a later release.
    fn encoder(&self, dialect: &str) -> Result<Arc<dyn Encode>, String>;
    fn client(&self, wire: Wire) -> Arc<dyn Call>;
}

pub struct Contract {
    pub schema: Schema,
    /// All that encoding and calling need to know of the stream (which API, which mode), as short
    /// text. It is stored with each run, so a later change of configuration leaves the run alone.
    pub dialect: String,
}

#[derive(Clone)]
pub struct Wire {
    pub transport: Arc<dyn Transport>,
    pub secrets: Arc<dyn Secrets>,
    pub clock: Arc<dyn Clock>,
}

/// A vendor's pure half. The same items always give the same bytes.
pub trait Encode: Send + Sync {
    fn rules(&self) -> Rules;
    /// Fills `out`, which is empty, from a mapped record, or says why the vendor cannot take it.
    fn prepare(&self, mapped: &Mapped, out: &mut Prepared) -> Result<(), String>;
    /// Appends one record as the vendor gets it: a JSON object on one line. An empty marker is left out.
    fn write_record(&self, item: &Item<'_>, marker_field: &str, out: &mut Vec<u8>);
    /// What stands before and after a request's comma-separated records.
    fn frame(&self) -> (&str, &str);
    /// A request's body.
    fn request(&self, items: &[Item<'_>], marker_field: &str) -> Bytes {
        let (head, tail) = self.frame();
        let size: usize = items.iter().map(|item| item.members.len() + 200).sum();
        let mut body = Vec::with_capacity(head.len() + size + tail.len());
        body.extend_from_slice(head.as_bytes());
        for (index, item) in items.iter().enumerate() {
            body.extend((index > 0).then_some(b','));
            self.write_record(item, marker_field, &mut body);
        }
        body.extend_from_slice(tail.as_bytes());
        body.into()
    }
    /// The records of a logged request, in order. A query has none.
    fn read_request(&self, body: &str) -> Result<Vec<Usage>, String>;
    /// What a write's reply says of each item, in order. `None`: it speaks of the whole request.
    fn split_reply<'a>(&self, _reply: &'a str, _items: &[Item<'_>]) -> Option<Replies<'a>> {
        None
    }
}

/// A reply's parts, with `None` for an item that it leaves out.
pub type Replies<'a> = Vec<Option<&'a RawValue>>;

#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub shape: Shape,
    pub request_records_max: usize,
    /// A read-back asks for this many records at a time, and can be interrupted in between.
    pub look_up_records_max: usize,
    /// The vendor refuses a marker that it holds, so a repeat of an ended request bills nothing.
    pub refuses_repeats: bool,
    /// A refusal that holds one of these is for a marker that the vendor has. Others may be.
    pub repeat_codes: &'static [&'static str],
    /// The books can be listed by time, and must be searched for a stream's markers before its
    /// first run, as nothing else would stop a repeat.
    pub check_first_run: bool,
    /// A record that the tenant already holds, and that we did not put there, stops the stream.
    pub stop_at_held: bool,
    /// How long an idempotency key is honoured, if at all.
    pub key_memory: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Any records share a request.
    Batches,
    /// A request holds one lane's records, and a lane has one request in flight, in source order.
    Lanes,
    /// Records with equal `members` share one query, which changes nothing at the vendor.
    Queries,
}

impl Shape {
    /// The lane of a service identifier, or 0 where there are no lanes.
    #[inline]
    pub(crate) fn lane(self, service: &str) -> u64 {
        match self {
            Self::Lanes => xxh3_64(service.as_bytes()).max(1),
            Self::Batches | Self::Queries => 0,
        }
    }
}

/// A record's stored wire form. Quantity, times and marker stay apart, since a sum replaces them.
#[derive(Debug, Default)]
pub struct Prepared {
    /// The other JSON members, without braces. For a query: the whole request, as a JSON object.
    pub members: Vec<u8>,
    /// For [`Shape::Lanes`]: the service identifier.
    pub lane: String,
    /// The user's own marker, if the stream maps one. Several fields are joined into one text.
    pub marker: String,
}

/// One record, sum or query, ready to send.
#[derive(Debug, Clone, Copy)]
pub struct Item<'a> {
    pub members: &'a [u8],
    /// Zero for a query.
    pub quantity: Decimal,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    /// The user's, or 43 to 50 characters of `a-z`, `0-9` and `-` made by the engine.
    pub marker: &'a str,
    /// It replaces an earlier version that we delivered.
    pub update: bool,
}

/// Items together with what is needed to address them.
#[derive(Debug, Clone, Copy)]
pub struct Parcel<'a> {
    pub dialect: &'a str,
    /// The field that carries these items' markers, which the configuration may since have changed.
    pub marker_field: &'a str,
    pub items: &'a [Item<'a>],
}

/// A vendor's other half. Nothing that it returns holds a secret or a token.
#[async_trait]
pub trait Call: Send + Sync {
    /// Names the tenant (host, resolved tenant and entity ids), from a cache where it can. Until it
    /// is called again, other calls fail as blocked if the credentials lead to another tenant.
    async fn identify(&self) -> Result<String, Trouble>;
    /// Tries freshly fetched credentials with a read.
    async fn probe(&self, dialect: Option<&str>) -> Result<(), Trouble>;
    /// Makes at most one write. `body` is the parcel, framed.
    async fn send(&self, parcel: Parcel<'_>, body: Bytes, idempotency_key: &str) -> Attempt;
    /// Only billers read back.
    fn read_back(&self) -> Option<&dyn ReadBack>;
    /// Only billers take records back.
    fn withdrawals(&self) -> Option<&dyn Withdraw> {
        None
    }
    /// Only a vendor that can take usage and never invoice it needs one.
    fn catalog(&self) -> Option<&dyn Catalog> {
        None
    }
}

#[derive(Debug)]
pub struct Attempt {
    /// `None` if no reply came, in which case the request may still be running.
    pub status: Option<u16>,
    pub reply: Bytes,
    pub answer: Answer,
    /// From `Retry-After` or a spent rate limit, on any reply: nothing new starts until then.
    pub wait: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    /// A result for each item, in order.
    Rows(Vec<RowResult>),
    /// A query's output: members to add to each of its records, as name and single-line JSON.
    Enriched(Vec<(String, Bytes)>),
    /// Certainly not billed, for a passing reason. It uses up a retry.
    Deferred(String),
    /// Certainly not billed: credentials, a quota (then with `wait`) or the marker's field were
    /// refused. It uses up no retry. The engine probes, then sends again or pauses the connection.
    Blocked(String),
    /// Refused whole and certainly not billed. The engine halves the batch; a lone item is rejected.
    Refused(String),
    /// Refused whole, but some items may be stored, or the cause may be a marker already held.
    /// The engine reads back, then sends the items singly.
    Suspect(String),
    /// Possibly billed.
    Unknown(String),
    /// Possibly billed, and the vendor may still be working on it (a 504, a key still in use).
    Running(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum RowResult {
    Accepted {
        /// A part of the reply where it can be, which saves an allocation for each record.
        id: ByteString,
    },
    /// Certainly not billed, and not because its marker is held.
    Rejected(String),
    /// Refused, perhaps because its marker is held. The engine looks it up.
    Held(String),
    Deferred(String),
    Unknown(String),
}

/// Why a read did not work.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Trouble {
    /// An outage or a rate limit.
    #[error("{reason}")]
    Passing {
        reason: String,
        wait: Option<Duration>,
    },
    /// Credentials, the entity or the marker's field were refused: a person must act.
    #[error("{0}")]
    Blocked(String),
    /// The tenant offers no way to know.
    #[error("{0}")]
    Impossible(String),
}

/// Reads a biller's books, one request at a time.
#[async_trait]
pub trait ReadBack: Send + Sync {
    /// What the books hold under each item's marker, in order.
    async fn find(&self, parcel: Parcel<'_>) -> Result<Vec<Finding>, Trouble>;
    /// For each item, every record under its marker, and the unmarked ones that could be it. Only
    /// a vendor that takes a marker twice needs to offer this.
    async fn copies(&self, _parcel: Parcel<'_>) -> Result<Vec<Vec<Usage>>, Trouble> {
        Err(Trouble::Impossible("the vendor does not say".into()))
    }
    /// One page of the books. `cursor` is `None`, then each page's `next`.
    async fn list(&self, listing: &Listing<'_>, cursor: Option<&str>) -> Result<Page, Trouble>;
    /// Like `list`, of the usage that is billed together with this item. Only a vendor that lists
    /// nothing without an account needs to offer this.
    async fn list_beside(
        &self,
        _item: &Item<'_>,
        _listing: &Listing<'_>,
        _cursor: Option<&str>,
    ) -> Result<Page, Trouble> {
        Err(Trouble::Impossible("the vendor does not say".into()))
    }
    /// Those of these records that are on an invoice, where that takes a read of its own.
    async fn invoiced(&self, _dialect: &str, _ids: &[&str]) -> Result<BTreeSet<String>, Trouble> {
        Err(Trouble::Impossible("the vendor does not say".into()))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Finding {
    Absent,
    /// `same`: it is this item, allowing for what the vendor may round or drop.
    Found {
        usage: Usage,
        same: bool,
    },
    /// No marked record, but an unmarked one could be this item.
    Unclear(String),
}

/// The mapping rejects usage that is further ahead than two days.
pub(crate) const FUTURE_MAX: Duration = Duration::from_secs(3 * 24 * 3600);

#[derive(Debug, Clone, Copy)]
pub struct Listing<'a> {
    pub dialect: &'a str,
    pub marker_field: &'a str,
    /// Usage that starts at or after `from` and before `to`.
    pub from: Timestamp,
    pub to: Timestamp,
    /// Only what the vendor has stored since then, by its own clock.
    pub created_from: Option<Timestamp>,
    /// A vendor that lists only by account answers [`Trouble::Impossible`] without one.
    pub account: Option<&'a str>,
}

#[derive(Debug, Default)]
pub struct Page {
    pub usage: Vec<Usage>,
    pub next: Option<String>,
}

/// A usage record as sent, or as the vendor holds it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The vendor's id. A request has none.
    pub id: Option<String>,
    pub marker: Option<String>,
    /// The account number or service identifier.
    pub account: Option<String>,
    pub account_id: Option<String>,
    pub unit: String,
    pub quantity: Decimal,
    pub start: Timestamp,
    /// When the vendor stored it, where it says.
    pub created: Option<Timestamp>,
    /// Whether it is on an invoice, where the record says. See [`ReadBack::invoiced`].
    pub billed: Option<bool>,
}

/// What a biller's accounts have subscribed to, as far as it has been read.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// [`Trouble::Impossible`] if the tenant refuses the reads.
    async fn probe(&self) -> Result<(), Trouble>;
    /// One for each item, in order. It makes no request.
    fn outlooks(&self, dialect: &str, items: &[Item<'_>], when: Occasion) -> Vec<Outlook>;
    fn prospects(&self, dialect: &str, items: &[Item<'_>], when: Occasion) -> Vec<Prospect> {
        let outlooks = self.outlooks(dialect, items, when).into_iter();
        outlooks.map(|(prospect, _)| prospect).collect()
    }
    /// After it, none of these accounts is [`Prospect::Unread`] on this occasion.
    async fn read(&self, accounts: &[AccountName], when: Occasion) -> Result<(), Trouble>;
    /// As [`Self::read`], but a refusal only leaves the accounts unread.
    async fn read_ahead(&self, accounts: &[AccountName], when: Occasion) -> Result<(), Trouble>;
}

/// It decides which earlier reads are recent enough.
#[derive(Debug, Clone, Copy)]
pub struct Occasion {
    /// When the records came. Only a later read can count against them.
    pub arrived: Timestamp,
    /// When their check began.
    pub now: Timestamp,
}

impl Occasion {
    pub(crate) fn new(run: RunId, now: Timestamp) -> Self {
        let arrived = run.time().min(now);
        Self { arrived, now }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum AccountName {
    Number(String),
    Id(String),
}

/// With the first later start for which the same fields could have another prospect.
pub type Outlook = (Prospect, Timestamp);

/// Whether the vendor would invoice a record.
#[derive(Debug, Clone, PartialEq)]
pub enum Prospect {
    Billable,
    /// The catalog cannot tell.
    Unknown,
    Unread(AccountName),
    /// With what the account has instead.
    Unbillable(String),
    /// Its period is invoiced.
    Late {
        reason: String,
        /// The first later time at which it would be billable.
        open_from: Option<Timestamp>,
    },
}

/// Takes delivered records out of a biller's books, one request at a time.
#[async_trait]
pub trait Withdraw: Send + Sync {
    /// In one call of [`Self::withdraw`].
    fn records_max(&self, dialect: &str) -> usize;
    /// One for each record, in order. Without `with_billing`, an invoiced one may show as open.
    async fn inspect(
        &self,
        dialect: &str,
        records: &[Delivered<'_>],
        with_billing: bool,
    ) -> Result<Vec<Presence>, Trouble>;
    /// Makes at most one write. Only [`RowResult::Accepted`] says that a record is gone.
    async fn withdraw(&self, dialect: &str, ids: &[&str]) -> Attempt;
    /// Why one of these new records would be refused, where the vendor can say so beforehand.
    async fn objection(&self, _parcel: Parcel<'_>) -> Result<Option<String>, Trouble> {
        Ok(None)
    }
}

/// A record as the logs have it.
#[derive(Debug, Clone, Copy)]
pub struct Delivered<'a> {
    pub marker: &'a str,
    /// `None` if only a person has seen it at the vendor.
    pub id: Option<&'a str>,
    pub quantity: Decimal,
}

/// What has become of a delivered record.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Presence {
    Absent,
    /// It carries its marker, and is on no invoice. `is_altered`: someone has changed its quantity.
    Open {
        id: String,
        is_altered: bool,
    },
    Invoiced,
    /// Why it cannot be shown to be ours.
    Foreign(String),
}
