//! Everything that outlives a process: the ledger's documents and a run's work files.
//!
//! Documents are JSON, so a new field needs only a default. For work files, see `work_file.rs`.

pub mod accruals;
pub mod aggregate;
pub mod correction;
pub mod daily_totals;
pub mod findings;
pub mod fixed;
pub mod hold;
pub mod journal;
pub mod key_table;
pub mod manifest;
pub mod open;
pub mod part;
pub mod row;
pub mod run;
pub mod tenant;
mod version_1;
pub mod work;
pub mod work_file;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use self::work_file::work_file_body;
pub use self::work_file::{WORK_FILE_VERSION, WorkData, append, to_work_file};
use crate::ports::{Action, Change, Document, Expect, Ledger, Scan};
use crate::{Error, Result};

pub const DOCUMENT_VERSION: u8 = 2;
pub const PAGE_DOCUMENTS: usize = 500;

/// Where a document stands in the ledger.
#[derive(Debug, Clone)]
pub struct DocumentId {
    pub partition: String,
    pub id: String,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    version: u8,
    /// Version 1 has none.
    checksum: Option<u32>,
    #[serde(borrow)]
    data: &'a RawValue,
}

fn checksum(data: &RawValue, id: &str) -> u32 {
    xxh3_64_with_seed(data.get().as_bytes(), xxh3_64(id.as_bytes())) as u32
}

impl DocumentId {
    pub fn new(partition: impl Into<String>, id: impl ToString) -> Self {
        Self {
            partition: partition.into(),
            id: id.to_string(),
        }
    }

    pub fn put(&self, expect: Expect, revision: u64, data: &impl Serialize) -> Change {
        let data = to_raw_value(data).expect("documents have text keys");
        let envelope = Envelope {
            version: DOCUMENT_VERSION,
            checksum: Some(checksum(&data, &self.id)),
            data: &data,
        };
        let body = serde_json::to_string(&envelope).expect("it is JSON already");
        self.change(expect, Action::Put { revision, body })
    }

    pub fn delete(&self, expect: Expect) -> Change {
        self.change(expect, Action::Delete)
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        ledger: &dyn Ledger,
    ) -> Result<Option<Revised<T>>> {
        ledger
            .get(&self.partition, &self.id)
            .await?
            .as_ref()
            .map(read_document)
            .transpose()
    }

    fn change(&self, expect: Expect, action: Action) -> Change {
        Change {
            partition: self.partition.clone(),
            id: self.id.clone(),
            expect,
            action,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Revised<T> {
    pub revision: u64,
    pub data: T,
}

pub fn read_document<T: DeserializeOwned>(document: &Document) -> Result<Revised<T>> {
    let what = || format!("the ledger's document {}", document.id);
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::Unreadable(format!("{} is damaged: {cause}", what()))
    };
    let envelope: Envelope<'_> =
        serde_json::from_str(&document.body).map_err(|cause| damaged(&cause))?;
    check_version(envelope.version, DOCUMENT_VERSION, what)?;
    if envelope.version > 1 && envelope.checksum != Some(checksum(envelope.data, &document.id)) {
        return Err(damaged(&WRONG_CHECKSUM));
    }
    let data = serde_json::from_str(envelope.data.get()).map_err(|cause| damaged(&cause))?;
    Ok(Revised {
        revision: document.revision,
        data,
    })
}

/// Up to `limit` documents that stand before an id or the partition's end, the last first.
pub async fn newest<T: DeserializeOwned>(
    ledger: &dyn Ledger,
    partition: &str,
    before: Option<&str>,
    limit: usize,
) -> Result<Vec<T>> {
    let scan = Scan {
        after: before,
        descending: true,
        limit,
    };
    let page = ledger.scan(partition, scan).await?;
    let read = |document| Ok(read_document(document)?.data);
    page.iter().map(read).collect()
}

/// All of a partition's documents past an id, in order.
pub async fn read_all<T: DeserializeOwned>(
    ledger: &dyn Ledger,
    partition: &str,
    mut after: Option<String>,
) -> Result<Vec<T>> {
    let mut all = Vec::new();
    loop {
        let scan = Scan {
            after: after.as_deref(),
            descending: false,
            limit: PAGE_DOCUMENTS,
        };
        let page = ledger.scan(partition, scan).await?;
        for document in &page {
            all.push(read_document(document)?.data);
        }
        match page.get(PAGE_DOCUMENTS - 1) {
            Some(last) => after = Some(last.id.clone()),
            None => return Ok(all),
        }
    }
}

/// Every version from 1 to `latest` can be read.
pub fn check_version(found: u8, latest: u8, what: impl Fn() -> String) -> Result<()> {
    if (1..=latest).contains(&found) {
        return Ok(());
    }
    Err(Error::Unreadable(format!(
        "{} has format version {found}, and this release reads up to version {latest}; upgrade meterpost",
        what()
    )))
}

pub const WRONG_CHECKSUM: &str = "its checksum does not match";

pub fn damaged_file(key: &str, cause: impl std::fmt::Display) -> Error {
    Error::lost_file(key, format_args!("is damaged: {cause}"))
}

pub fn missing_files(prefix: &str) -> Error {
    Error::lost_file(&format!("{prefix}*"), "is missing")
}

pub fn damaged_work_file(cause: impl std::fmt::Display) -> Error {
    Error::Unreadable(format!("a work file is damaged: {cause}"))
}

/// Bytes, which a document holds as base64.
#[derive(Debug, Clone, Default)]
pub struct Packed(pub Bytes);

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() {
            return out.serialize_str(&BASE64_STANDARD.encode(&self.0));
        }
        out.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        if !input.is_human_readable() {
            return Bytes::deserialize(input).map(Self);
        }
        let bytes = BASE64_STANDARD.decode(String::deserialize(input)?);
        Ok(Self(bytes.map_err(serde::de::Error::custom)?.into()))
    }
}

/// A set of record or window numbers: at worst a bit each, and next to nothing for long stretches.
#[derive(Debug, Clone, Default)]
pub struct Numbers(pub RoaringBitmap);

impl std::ops::Deref for Numbers {
    type Target = RoaringBitmap;

    fn deref(&self) -> &RoaringBitmap {
        &self.0
    }
}

impl std::ops::DerefMut for Numbers {
    fn deref_mut(&mut self) -> &mut RoaringBitmap {
        &mut self.0
    }
}

impl Serialize for Numbers {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (mut compact, mut bytes) = (self.0.clone(), Vec::new());
        compact.optimize();
        compact
            .serialize_into(&mut bytes)
            .map_err(serde::ser::Error::custom)?;
        Packed(bytes.into()).serialize(out)
    }
}

impl<'de> Deserialize<'de> for Numbers {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Packed(bytes) = Packed::deserialize(input)?;
        RoaringBitmap::deserialize_from(&*bytes)
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}
