//! Reads a sorted table of entries, and checks all that it reads.
//!
//! A table is stored as chunks, each its blocks of entries and then a 16-bit tag for each entry.
//! The `fences` file holds every block's first key, end and checksum. A small table is one file of
//! entries alone.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::entry::entries;
use super::{KeyEntry, KeyTable, version_1};
use crate::lock::lock;
use crate::stored::work::Folder;
use crate::stored::{Packed, WRONG_CHECKSUM, check_version, damaged_file};
use crate::{Key, Result};

pub const TABLE_VERSION: u8 = 2;
pub(super) const BLOCK_ENTRIES: usize = 256;
pub(super) const CHUNK_BLOCKS: usize = 256;
pub(super) const CHUNK_ENTRIES: usize = BLOCK_ENTRIES * CHUNK_BLOCKS;
/// A table up to this size has no fences and is read whole.
pub(super) const SMALL_ENTRIES: u64 = 1024;
pub(super) const FENCES: &str = "fences";
const CACHE_BYTES: usize = 16 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Fences {
    pub blocks: Vec<Block>,
    /// One for each chunk. Version 1 has none, so its tags go unused.
    pub tag_checksums: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Block {
    pub first: Key,
    /// Within its chunk.
    pub end: u32,
    pub checksum: u64,
}

impl Fences {
    /// The block that would hold this key. `None`: it is before the first.
    pub fn block_of(&self, key: u128) -> Option<usize> {
        let after = (self.blocks).partition_point(|block| block.first.value() <= key);
        after.checked_sub(1)
    }

    pub fn chunk_blocks(&self, chunk: usize) -> Range<usize> {
        chunk * CHUNK_BLOCKS..self.blocks.len().min((chunk + 1) * CHUNK_BLOCKS)
    }

    fn start(&self, block: usize) -> usize {
        match block % CHUNK_BLOCKS {
            0 => 0,
            _ => self.blocks[block - 1].end as usize,
        }
    }
}

/// What any use of a table reads first.
#[derive(Clone)]
pub(super) enum Head {
    Entries(Bytes),
    Fences(Arc<Fences>),
}

/// Tables' heads. They never change, so a warm function reads each once.
#[derive(Default)]
pub struct TableCache(Mutex<(BTreeMap<String, Head>, usize)>);

impl TableCache {
    fn get(&self, key: &str) -> Option<Head> {
        lock(&self.0).0.get(key).cloned()
    }

    pub(super) fn keep(&self, key: String, head: Head) {
        let (heads, size) = &mut *lock(&self.0);
        if *size > CACHE_BYTES {
            (*heads, *size) = Default::default();
        }
        *size += match &head {
            Head::Entries(bytes) => bytes.len(),
            Head::Fences(fences) => size_of_val(&*fences.blocks),
        };
        heads.insert(key, head);
    }
}

/// The folder that some tables stand in.
#[derive(Clone)]
pub struct TableStore {
    pub folder: Folder,
    pub cache: Arc<TableCache>,
}

impl KeyTable {
    pub fn chunks(&self) -> usize {
        (self.entries as usize).div_ceil(CHUNK_ENTRIES)
    }

    pub(super) fn is_small(&self) -> bool {
        self.entries <= SMALL_ENTRIES
    }

    pub(super) fn file(&self, name: impl std::fmt::Display) -> String {
        format!("{}/{name}", self.name)
    }

    pub(super) fn head_file(&self) -> String {
        self.file(if self.is_small() { "0" } else { FENCES })
    }

    pub fn files(&self) -> impl Iterator<Item = String> {
        let fences = (!self.is_small()).then(|| self.file(FENCES));
        (0..self.chunks())
            .map(|chunk| self.file(chunk))
            .chain(fences)
    }
}

impl TableStore {
    /// One chunk's entries, as far as they are in the table's range.
    pub async fn read(&self, table: &KeyTable, chunk: usize) -> Result<Vec<KeyEntry>> {
        let range = table.range.values();
        let blocks = self.chunk(table, chunk).await?;
        let all = blocks.iter().flat_map(|block| entries(block));
        Ok(all
            .filter(|entry| range.contains(&entry.key.value()))
            .collect())
    }

    /// Reads all that a look-up could.
    pub async fn verify(&self, table: &KeyTable) -> Result<()> {
        for chunk in 0..table.chunks() {
            self.chunk(table, chunk).await?;
            if let Head::Fences(fences) = self.head(table).await?
                && chunk < fences.tag_checksums.len()
            {
                self.tags(table, &fences, chunk).await?;
            }
        }
        Ok(())
    }

    /// Those of a chunk's blocks that reach into the table's range, each for [`entries`].
    pub(super) async fn chunk(&self, table: &KeyTable, chunk: usize) -> Result<Vec<Bytes>> {
        let fences = match self.head(table).await? {
            Head::Entries(bytes) => return Ok(vec![bytes]),
            Head::Fences(fences) => fences,
        };
        let (first_key, last_key) = table.range.values().into_inner();
        let first = fences.block_of(first_key).unwrap_or(0);
        let end = fences.block_of(last_key).map_or(0, |last| last + 1);
        let all = fences.chunk_blocks(chunk);
        self.blocks(table, &fences, first.max(all.start)..end.min(all.end))
            .await
    }

    pub(super) async fn head(&self, table: &KeyTable) -> Result<Head> {
        let name = table.head_file();
        let key = self.folder.key(&name);
        check_version(table.version, TABLE_VERSION, || format!("the file {key}"))?;
        if let Some(Packed(bytes)) = &table.inline {
            return read_head(table, bytes.clone(), &key);
        }
        if let Some(head) = self.cache.get(&key) {
            return Ok(head);
        }
        let head = read_head(table, self.folder.get(&name).await?, &key)?;
        self.cache.keep(key, head.clone());
        Ok(head)
    }

    /// Reads neighbouring blocks of one chunk.
    pub(super) async fn blocks(
        &self,
        table: &KeyTable,
        fences: &Fences,
        numbers: Range<usize>,
    ) -> Result<Vec<Bytes>> {
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        let key = self.folder.key(&table.file(numbers.start / CHUNK_BLOCKS));
        let start = fences.start(numbers.start);
        let end = fences.blocks[numbers.end - 1].end;
        let bytes = (self.folder.objects)
            .get_range(&key, start as u64..end.into())
            .await?;
        let checked = |number: usize| {
            let block = &fences.blocks[number];
            let bytes = bytes.slice(fences.start(number) - start..block.end as usize - start);
            match table.version {
                1 => version_1::block(&bytes, block).ok_or(version_1::OUT_OF_ORDER),
                _ => matching(bytes, block.checksum),
            }
        };
        let blocks: Result<_, _> = numbers.map(checked).collect();
        blocks.map_err(|cause| damaged_file(&key, cause))
    }

    pub(super) async fn tags(
        &self,
        table: &KeyTable,
        fences: &Fences,
        chunk: usize,
    ) -> Result<Bytes> {
        let key = self.folder.key(&table.file(chunk));
        let start = u64::from(fences.blocks[fences.chunk_blocks(chunk).end - 1].end);
        let count = CHUNK_ENTRIES.min(table.entries as usize - chunk * CHUNK_ENTRIES);
        let range = start..start + (count * size_of::<u16>()) as u64;
        let tags = self.folder.objects.get_range(&key, range).await?;
        matching(tags, fences.tag_checksums[chunk]).map_err(|cause| damaged_file(&key, cause))
    }
}

fn read_head(table: &KeyTable, bytes: Bytes, key: &str) -> Result<Head> {
    let entries = table.entries as usize;
    let fenced = |fences| Head::Fences(Arc::new(fences));
    let head = match (table.version, table.is_small()) {
        (1, true) => (version_1::whole(&bytes, entries))
            .map(Head::Entries)
            .ok_or(version_1::OUT_OF_ORDER),
        (1, false) => (version_1::fences(&bytes, entries))
            .map(fenced)
            .ok_or(version_1::OUT_OF_ORDER),
        (_, true) => matching(bytes, table.checksum).map(Head::Entries),
        (_, false) => matching(bytes, table.checksum)
            .and_then(|bytes| postcard::from_bytes(&bytes).or(Err("it holds no fences")))
            .map(fenced),
    };
    head.map_err(|cause| damaged_file(key, cause))
}

fn matching(bytes: Bytes, checksum: u64) -> Result<Bytes, &'static str> {
    (xxh3_64(&bytes) == checksum)
        .then_some(bytes)
        .ok_or(WRONG_CHECKSUM)
}

/// Neighbours share their first bits, and repeats of a row all but the last, so both ends count.
pub(super) fn tag(key: Key) -> u16 {
    (key.value() >> 48) as u16 ^ key.value() as u16
}
