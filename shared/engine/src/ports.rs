//! What the engine needs from its home. Adapters hold no rules.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use meterpost_core::{LogPlace, TableAddress};
use secrecy::SecretString;

use crate::{Error, Receipt, Result};

#[derive(Clone)]
pub struct Ports {
    pub objects: Arc<dyn Objects>,
    pub ledger: Arc<dyn Ledger>,
    pub log_places: Arc<dyn LogPlaces>,
    pub tables: Arc<dyn Tables>,
    pub outbox: Arc<dyn Outbox>,
    pub secrets: Arc<dyn Secrets>,
    pub transport: Arc<dyn Transport>,
    pub clock: Arc<dyn Clock>,
    pub observer: Arc<dyn Observer>,
}

/// The bucket, or the state folder. Keys are `/`-separated and made by the engine.
#[async_trait]
pub trait Objects: Send + Sync {
    /// Creates or replaces an object: whole or not at all, and durable on return.
    async fn put(&self, key: &str, bytes: Bytes) -> Result<()>;
    async fn get(&self, key: &str) -> Result<Option<Bytes>>;
    /// Exactly these bytes of an object that exists.
    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes>;
    /// Every key that starts with `prefix`, which need not end at a `/`, in order.
    async fn list(&self, prefix: &str) -> Result<Vec<String>>;
    /// Any number of keys. A missing object is no error.
    async fn delete(&self, keys: &[String]) -> Result<()>;
}

/// Opens the place that a stream's `logs:` names. Keys are relative to its folder.
#[async_trait]
pub trait LogPlaces: Send + Sync {
    async fn open(&self, place: &LogPlace) -> Result<Arc<dyn Objects>>;
}

/// The files that `table: s3://…` names. A missing one is an error. `()` has none.
#[async_trait]
pub trait Tables: Send + Sync {
    /// It changes whenever the content does.
    async fn version(&self, table: &TableAddress) -> Result<String>;
    /// The current version, and its content.
    async fn read(&self, table: &TableAddress) -> Result<(String, Bytes)>;
}

#[async_trait]
impl Tables for () {
    async fn version(&self, table: &TableAddress) -> Result<String> {
        Ok(self.read(table).await?.0)
    }

    async fn read(&self, table: &TableAddress) -> Result<(String, Bytes)> {
        Err(Error::store(format_args!("read {table}"), "there is no S3"))
    }
}

/// Small documents, grouped in partitions and ordered by id. Reads see every finished commit.
#[async_trait]
pub trait Ledger: Send + Sync {
    async fn get(&self, partition: &str, id: &str) -> Result<Option<Document>>;
    /// Returns fewer than `scan.limit` documents only at the partition's end.
    async fn scan(&self, partition: &str, scan: Scan<'_>) -> Result<Vec<Document>>;
    /// Applies all changes, or none and returns `false` if an expectation does not hold.
    /// After an error they may or may not have been applied, but never twice.
    async fn commit(&self, changes: &[Change]) -> Result<bool>;
    /// Up to this size, a work file costs less inside its run's document than as an object.
    fn inline_bytes_max(&self) -> usize;
}

/// The most that one commit holds: DynamoDB takes 100 items and 4 MB.
pub const COMMIT_CHANGES_MAX: usize = 100;
pub const COMMIT_BYTES_MAX: usize = 3_500_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Document {
    pub id: String,
    /// Random, so that a writer can tell its own write from another's.
    pub revision: u64,
    pub body: String,
}

#[derive(Debug, Clone, Copy)]
pub struct Scan<'a> {
    /// Starts past this id, in the scan's direction.
    pub after: Option<&'a str>,
    pub descending: bool,
    pub limit: usize,
}

#[derive(Debug, Clone)]
pub struct Change {
    pub partition: String,
    pub id: String,
    pub expect: Expect,
    pub action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    Anything,
    Absent,
    Revision(u64),
}

#[derive(Debug, Clone)]
pub enum Action {
    Put { revision: u64, body: String },
    Delete,
}

/// Where `responses: { queue: … }` go.
#[async_trait]
pub trait Outbox: Send + Sync {
    /// Sends any number of JSON texts, each as one message of at most [`MESSAGE_BYTES_MAX`].
    async fn send(&self, queue: &str, messages: &[Outgoing<'_>]) -> Result<()>;
}

pub const MESSAGE_BYTES_MAX: usize = 1_000_000;

#[derive(Debug, Clone, Copy)]
pub struct Outgoing<'a> {
    /// The same whenever this message is repeated: at most 64 letters, digits, `-` and `_`.
    pub id: &'a str,
    pub body: &'a str,
}

#[async_trait]
pub trait Secrets: Send + Sync {
    /// A connection's current credentials as JSON, uncached. `name` is its `secret` setting.
    /// `Error::WrongCall` says that they are missing or forbidden, so that waiting will not help.
    async fn get(&self, connection: &str, name: Option<&str>) -> Result<SecretString>;
}

/// One HTTP exchange. It follows no redirect, repeats nothing and cuts off an oversized reply.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn exchange(
        &self,
        request: http::Request<Bytes>,
        timeout: Duration,
    ) -> Result<http::Response<Bytes>, TransportError>;
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum TransportError {
    #[error("{0}")]
    NotSent(String),
    #[error("{0}")]
    MaybeSent(String),
}

/// Wall time and randomness. Waiting uses tokio's timer, which a simulation can pause.
pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
    fn random(&self) -> u64;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn random(&self) -> u64 {
        // The standard library seeds these keys from the system, so processes never share them.
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), self.now())
    }
}

/// Hears of progress, for progress bars and metrics. `()` ignores it.
pub trait Observer: Send + Sync {
    /// A file is being read, and this many records are behind it.
    fn reading(&self, _source: &str, _records: u64) {}
    /// A vendor answered, or did not, for this many records.
    fn requested(&self, _stream: &str, _records: usize, _status: Option<u16>, _took: Duration) {}
    /// A run's totals changed.
    fn progressed(&self, _receipt: &Receipt) {}
    /// A run is complete or refused.
    fn finished(&self, _receipt: &Receipt) {}
}

impl Observer for () {}
