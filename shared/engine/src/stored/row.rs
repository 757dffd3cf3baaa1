//! A staged record. A segment is a version byte and then rows.

use meterpost_core::{Decimal, Scaling};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{damaged_work_file, work_file_body};
use crate::receipt::Amount;
use crate::{Key, Result};

#[derive(Debug, Serialize, Deserialize)]
pub struct Row<'a> {
    /// Its place among the records of the first source, from 0. Hand-overs and replays keep it.
    pub ordinal: u32,
    pub line: u64,
    /// A place in [`Notes::layouts`](super::notes::Notes).
    pub layout: u32,
    /// Under `key: content` the count of earlier equal rows is still to be filled in.
    pub key: Option<Key>,
    /// The values of the key's fields, length-prefixed.
    #[serde(serialize_with = "as_bytes")]
    pub key_values: &'a [u8],
    /// The hash of the first source's row, where a key here or further on may need it.
    pub content: Option<Key>,
    pub unit: Option<u16>,
    /// Before `multiply`, `divide` and `round`.
    pub raw_quantity: Option<Decimal>,
    /// The source record, packed.
    #[serde(serialize_with = "as_bytes")]
    pub source: &'a [u8],
    pub fate: Fate<'a>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Fate<'a> {
    Send(#[serde(borrow)] WireForm<'a>),
    Filtered,
    Rejected(&'a str),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WireForm<'a> {
    #[serde(serialize_with = "as_bytes")]
    pub members: &'a [u8],
    /// Empty unless the user supplies it.
    pub marker: &'a str,
    /// Hashes, or 0: of the service identifier, and of what makes rows one sum or one query.
    pub lane: u64,
    pub group: u64,
    /// As sent. A row of a sum or a query has none.
    pub quantity: Option<Decimal>,
    pub start_ms: i64,
    pub end_ms: Option<i64>,
}

fn as_bytes<S: Serializer>(bytes: &&[u8], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_bytes(bytes)
}

impl<'a> Row<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        super::append(self, out);
    }

    pub fn read_all(segment: &'a [u8]) -> Result<Vec<Self>> {
        let (mut rest, mut rows) = (work_file_body(segment)?, Vec::new());
        while !rest.is_empty() {
            let (row, after) = postcard::take_from_bytes(rest).map_err(damaged_work_file)?;
            rows.push(row);
            rest = after;
        }
        Ok(rows)
    }

    pub fn amount(&self, scaling: &Scaling) -> Amount {
        let read = self.raw_quantity.and_then(|raw| scaling.read(raw));
        Amount {
            records: 1,
            unit: self.unit,
            read: read.unwrap_or(Decimal::ZERO).into(),
        }
    }
}

/// A record on its way into another run, with its identity: a line of a hand-over, or of a replay.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Carried<'a> {
    pub ordinal: u32,
    pub line: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Key>,
    /// A replayed record's key in its first run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Key>,
    #[serde(borrow)]
    pub record: &'a RawValue,
}
