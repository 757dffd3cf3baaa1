//! Everything that outlives a process: the ledger's documents and a run's work files.
//!
//! Documents are JSON, so a new field needs only a default. Work files name no
//! fields: any change to one of their types needs a new version and a reader for the old one.

mod fixed;
pub mod journal;
pub mod key_table;
pub mod manifest;
pub mod open;
pub mod part;
pub mod row;
pub mod run;
pub mod tenant;
pub mod work;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::ports::{Action, Change, Document, Expect, Ledger};
use crate::{Error, Result};

pub const DOCUMENT_VERSION: u8 = 1;
pub const WORK_FILE_VERSION: u8 = 1;

/// Where a document stands in the ledger.
#[derive(Debug, Clone)]
pub struct DocumentId {
    pub partition: String,
    pub id: String,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u8,
    data: T,
}

impl DocumentId {
    pub fn put(&self, expect: Expect, revision: u64, data: &impl Serialize) -> Change {
        let envelope = Envelope {
            version: DOCUMENT_VERSION,
            data,
        };
        let body = serde_json::to_string(&envelope).expect("documents have text keys");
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
    let damaged = |cause| Error::Unreadable(format!("{} is damaged: {cause}", what()));
    let envelope: Envelope<&RawValue> = serde_json::from_str(&document.body).map_err(damaged)?;
    check_version(envelope.version, DOCUMENT_VERSION, what)?;
    let data = serde_json::from_str(envelope.data.get()).map_err(damaged)?;
    Ok(Revised {
        revision: document.revision,
        data,
    })
}

pub fn check_version(found: u8, known: u8, what: impl Fn() -> String) -> Result<()> {
    if found == known {
        return Ok(());
    }
    Err(Error::Unreadable(format!(
        "{} has format version {found}, and this release reads version {known}; upgrade meterpost",
        what()
    )))
}

pub fn to_work_file(data: &impl Serialize) -> Bytes {
    let mut bytes = vec![WORK_FILE_VERSION];
    append(data, &mut bytes);
    bytes.into()
}

pub fn from_work_file<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(work_file_body(bytes)?).map_err(damaged_work_file)
}

fn append(data: &impl Serialize, out: &mut Vec<u8>) {
    /// Postcard's own flavour for a borrowed buffer copies slices a byte at a time.
    struct Append<'a>(&'a mut Vec<u8>);

    impl postcard::ser_flavors::Flavor for Append<'_> {
        type Output = ();

        #[inline]
        fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
            self.0.push(byte);
            Ok(())
        }

        #[inline]
        fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
            self.0.extend_from_slice(bytes);
            Ok(())
        }

        fn finalize(self) -> postcard::Result<()> {
            Ok(())
        }
    }

    postcard::serialize_with_flavor(data, Append(out)).expect("work files hold only sized data");
}

fn work_file_body(bytes: &[u8]) -> Result<&[u8]> {
    let (&version, body) = bytes
        .split_first()
        .ok_or_else(|| damaged_work_file("it is empty"))?;
    check_version(version, WORK_FILE_VERSION, || "a work file".into())?;
    Ok(body)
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
