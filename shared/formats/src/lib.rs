//! Streams records out of usage files.
#![allow(unused_variables)]
use std::io::{Read, Seek};
use std::sync::Arc;
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldPath(String);
impl FieldPath {
    pub fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }
    pub fn as_str(&self) -> &str {
        &self.0
    }
}
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Tsv,
    Json,
    Parquet,
    Xlsx,
    Xml,
}
impl Format {
    pub const NAMES: &[&str] = &[
        "csv", "tsv", "json", "jsonl", "ndjson", "parquet", "xlsx", "xml",
    ];
}
impl std::str::FromStr for Format {
    type Err = String;
    fn from_str(s: &str) -> Result<Self, String> {
        todo!()
    }
}
#[derive(Default, Clone, Debug)]
pub struct InputOptions {
    pub format: Option<Format>,
    pub delimiter: Option<u8>,
    pub encoding: Option<Encoding>,
    pub columns: Option<Vec<String>>,
    pub sheet: Option<String>,
    pub records: Option<String>,
}
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding;
impl Encoding {
    pub fn named(name: &str) -> Option<Self> {
        todo!()
    }
}
pub trait Source: Read + Seek + Send {}
impl<T: Read + Seek + Send> Source for T {}
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub path: FieldPath,
    pub required: bool,
}
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub reason: String,
    pub is_io: bool,
}
pub struct Reader;
impl Reader {
    pub fn open(
        source: Box<dyn Source>,
        name: &str,
        options: &InputOptions,
        wanted: &[Wanted],
    ) -> Result<Self, Refusal> {
        todo!()
    }
    pub fn next_record(&mut self) -> Result<Option<&Record>, Refusal> {
        todo!()
    }
    pub fn skipped_members(&self) -> u64 {
        todo!()
    }
}
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Missing,
    Null,
    Text(&'a str),
    Number(&'a str),
    Bool(bool),
    Instant(jiff::Timestamp),
    Civil(jiff::civil::DateTime),
    Nested(&'a str),
}
pub struct Record;
impl Record {
    pub fn get(&self, slot: usize) -> Cell<'_> {
        todo!()
    }
    pub fn line(&self) -> u64 {
        todo!()
    }
    pub fn layout(&self) -> &Arc<Layout> {
        todo!()
    }
    pub fn fault(&self) -> Option<&str> {
        todo!()
    }
    #[allow(clippy::ptr_arg)]
    pub fn pack(&self, out: &mut Vec<u8>) {
        todo!()
    }
    pub fn content_hash(&self) -> [u8; 16] {
        todo!()
    }
}
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Layout {
    pub member: Option<String>,
    pub columns: Vec<String>,
}
impl Layout {
    #[allow(clippy::ptr_arg)]
    pub fn write_json(&self, packed: &[u8], out: &mut Vec<u8>) {
        todo!()
    }
}
pub struct JsonRecords;
impl JsonRecords {
    pub fn new(wanted: &[Wanted]) -> Self {
        todo!()
    }
    pub fn parse(&mut self, json: &[u8], line: u64) -> &Record {
        todo!()
    }
}
pub fn message_records(body: &str) -> Result<Vec<&str>, Refusal> {
    todo!()
}
pub fn is_skipped(name: &str) -> bool {
    todo!()
}
