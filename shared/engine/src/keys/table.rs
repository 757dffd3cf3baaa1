//! A sorted table of entries.
//!
//! It is stored as chunks, each its entries and then a 16-bit tag for each. The `fences` file holds
//! the first key of every block. A few keys are looked up by reading their blocks; many, by reading
//! the tags first, which rules out all but 1 in 256 of those that are absent.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::KeyEntry;
use crate::stored::key_table::KeyTable;
use crate::stored::work::Folder;
use crate::stored::{Packed, check_version, damaged_work_file};
use crate::{Key, Result};

const TABLE_VERSION: u8 = 1;
const BLOCK_ENTRIES: usize = 256;
const CHUNK_BLOCKS: usize = 256;
const CHUNK_ENTRIES: usize = BLOCK_ENTRIES * CHUNK_BLOCKS;
/// A table up to this size has no fences and is read whole.
pub(super) const SMALL_ENTRIES: u64 = 1024;
/// Reading this many unwanted blocks is quicker than another request.
const GAP_BLOCKS: usize = 4;
const TAGS_WORTHWHILE_KEYS: usize = 8;
const READS_AT_ONCE: usize = 6;
const CACHE_BYTES: usize = 16 << 20;

/// Fences and small tables. They never change, so a warm function reads each once.
#[derive(Default)]
pub struct TableCache(Mutex<(BTreeMap<String, Bytes>, usize)>);

impl TableCache {
    fn get(&self, key: &str) -> Option<Bytes> {
        self.0
            .lock()
            .expect("no panic under the lock")
            .0
            .get(key)
            .cloned()
    }

    fn keep(&self, key: String, bytes: Bytes) {
        let (files, size) = &mut *self.0.lock().expect("no panic under the lock");
        if *size > CACHE_BYTES {
            (*files, *size) = Default::default();
        }
        *size += bytes.len();
        files.insert(key, bytes);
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

    fn chunk_entries(&self, chunk: usize) -> usize {
        CHUNK_ENTRIES.min(self.entries as usize - chunk * CHUNK_ENTRIES)
    }

    fn file(&self, name: impl std::fmt::Display) -> String {
        format!("{}/{name}", self.name)
    }

    pub fn files(&self) -> impl Iterator<Item = String> {
        let fences = (self.entries > SMALL_ENTRIES).then(|| self.file("fences"));
        (0..self.chunks())
            .map(|chunk| self.file(chunk))
            .chain(fences)
    }
}

impl TableStore {
    /// One chunk's entries, for [`entries`].
    pub async fn chunk(&self, table: &KeyTable, chunk: usize) -> Result<Bytes> {
        check_version(table.version, TABLE_VERSION, || {
            format!("the key table {}", table.name)
        })?;
        let bytes = match &table.inline {
            Some(Packed(bytes)) => bytes.clone(),
            None if table.entries <= SMALL_ENTRIES => self.cached(&table.file(0)).await?,
            None => self.folder.get(&table.file(chunk)).await?,
        };
        let count = table.chunk_entries(chunk);
        if bytes.len() != count * (KeyEntry::BYTES + 2) {
            return Err(damaged_work_file(format!(
                "the key table {} has the wrong size",
                table.name
            )));
        }
        Ok(bytes.slice(..count * KeyEntry::BYTES))
    }

    pub async fn read(&self, table: &KeyTable, chunk: usize) -> Result<Vec<KeyEntry>> {
        Ok(entries(&self.chunk(table, chunk).await?)
            .iter()
            .map(KeyEntry::from_bytes)
            .collect())
    }

    /// The newest entry for each of `keys`, which are sorted. `tables` go from oldest to newest.
    pub async fn find(&self, tables: &[KeyTable], keys: &[Key]) -> Result<Vec<Option<KeyEntry>>> {
        let mut found = vec![None; keys.len()];
        for table in tables.iter().rev().filter(|table| table.entries > 0) {
            let unfound: Vec<usize> = (0..keys.len())
                .filter(|&index| found[index].is_none())
                .collect();
            if table.entries <= SMALL_ENTRIES {
                let chunk = self.chunk(table, 0).await?;
                unfound
                    .into_iter()
                    .for_each(|index| found[index] = search(&chunk, keys[index]));
                continue;
            }
            check_version(table.version, TABLE_VERSION, || {
                format!("the key table {}", table.name)
            })?;
            let fences = self.cached(&table.file("fences")).await?;
            let fences = fences.as_chunks::<16>().0;
            if fences.len() != (table.entries as usize).div_ceil(BLOCK_ENTRIES) {
                return Err(damaged_work_file(format!(
                    "the fences of {} have the wrong size",
                    table.name
                )));
            }
            let probe = |index: usize| {
                let key = keys[index];
                let block = fences
                    .partition_point(|fence| Key(*fence).value() <= key.value())
                    .checked_sub(1)?;
                Some(Probe { index, key, block })
            };
            let probes: Vec<Probe> = unfound.into_iter().filter_map(probe).collect();
            let same_chunk =
                |one: &Probe, other: &Probe| one.block / CHUNK_BLOCKS == other.block / CHUNK_BLOCKS;
            let searches: Vec<_> = probes
                .chunk_by(same_chunk)
                .map(|probes| self.search_chunk(table, probes))
                .collect();
            let mut searches = stream::iter(searches).buffered(READS_AT_ONCE);
            while let Some(hits) = searches.try_next().await? {
                hits.into_iter()
                    .for_each(|(index, entry)| found[index] = Some(entry));
            }
        }
        Ok(found)
    }

    async fn search_chunk(
        &self,
        table: &KeyTable,
        probes: &[Probe],
    ) -> Result<Vec<(usize, KeyEntry)>> {
        let chunk = probes[0].block / CHUNK_BLOCKS;
        let (file, count) = (
            self.folder.key(&table.file(chunk)),
            table.chunk_entries(chunk),
        );
        let read = |range: Range<usize>| {
            self.folder
                .objects
                .get_range(&file, range.start as u64..range.end as u64)
        };
        let block_entries = |probe: &Probe| {
            let start = probe.block % CHUNK_BLOCKS * BLOCK_ENTRIES;
            start..count.min(start + BLOCK_ENTRIES)
        };
        let mut probes = probes.to_vec();
        if probes.len() >= TAGS_WORTHWHILE_KEYS {
            let tags = read(count * KeyEntry::BYTES..count * (KeyEntry::BYTES + 2)).await?;
            let tags = tags.as_chunks::<2>().0;
            probes.retain(|probe| {
                let wanted = tag(probe.key);
                // No early exit, so that the compiler can compare many at once.
                tags[block_entries(probe)].iter().fold(false, |seen, tag| {
                    seen | (u16::from_le_bytes(*tag) == wanted)
                })
            });
        }
        let mut hits = Vec::new();
        for near in probes.chunk_by(|one, next| next.block - one.block <= GAP_BLOCKS) {
            let (first, end) = (
                block_entries(&near[0]).start,
                block_entries(&near[near.len() - 1]).end,
            );
            let bytes = read(first * KeyEntry::BYTES..end * KeyEntry::BYTES).await?;
            for probe in near {
                let block = block_entries(probe);
                let block = &bytes[(block.start - first) * KeyEntry::BYTES
                    ..(block.end - first) * KeyEntry::BYTES];
                hits.extend(search(block, probe.key).map(|entry| (probe.index, entry)));
            }
        }
        Ok(hits)
    }

    async fn cached(&self, name: &str) -> Result<Bytes> {
        let key = self.folder.key(name);
        if let Some(bytes) = self.cache.get(&key) {
            return Ok(bytes);
        }
        let bytes = self.folder.get(name).await?;
        self.cache.keep(key, bytes.clone());
        Ok(bytes)
    }

    async fn put_cached(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.folder.put(name, bytes.clone()).await?;
        self.cache.keep(self.folder.key(name), bytes);
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Probe {
    index: usize,
    key: Key,
    block: usize,
}

pub(super) fn entries(bytes: &[u8]) -> &[[u8; KeyEntry::BYTES]] {
    bytes.as_chunks().0
}

fn search(bytes: &[u8], key: Key) -> Option<KeyEntry> {
    let entries = entries(bytes);
    let value = |entry: &[u8; KeyEntry::BYTES]| {
        u128::from_be_bytes(*entry.first_chunk().expect("starts with its key"))
    };
    entries
        .binary_search_by_key(&key.value(), value)
        .ok()
        .map(|index| KeyEntry::from_bytes(&entries[index]))
}

/// Neighbours share their first bits, and repeats of a row all but the last, so both ends count.
fn tag(key: Key) -> u16 {
    (key.value() >> 48) as u16 ^ key.value() as u16
}

pub struct TableWriter<'a> {
    table_store: &'a TableStore,
    table: KeyTable,
    chunk: Vec<u8>,
    tags: Vec<u8>,
    fences: Vec<u8>,
}

impl<'a> TableWriter<'a> {
    pub fn new(table_store: &'a TableStore, name: String) -> Self {
        let table = KeyTable {
            version: TABLE_VERSION,
            name,
            entries: 0,
            inline: None,
        };
        Self {
            table_store,
            table,
            chunk: Vec::new(),
            tags: Vec::new(),
            fences: Vec::new(),
        }
    }

    /// Adds the next entry in key order. `true`: the chunk is full, and [`Self::flush`] is due.
    #[must_use]
    pub fn push(&mut self, entry: KeyEntry) -> bool {
        if self.table.entries.is_multiple_of(BLOCK_ENTRIES as u64) {
            self.fences.extend_from_slice(&entry.key.0);
        }
        self.chunk.extend_from_slice(&entry.to_bytes());
        self.tags.extend_from_slice(&tag(entry.key).to_le_bytes());
        self.table.entries += 1;
        self.table.entries.is_multiple_of(CHUNK_ENTRIES as u64)
    }

    pub async fn flush(&mut self) -> Result<()> {
        let chunk = self.take_chunk();
        self.chunk.reserve(chunk.len());
        self.table_store
            .folder
            .put(&self.table.file(self.table.chunks() - 1), chunk)
            .await
    }

    fn take_chunk(&mut self) -> Bytes {
        self.chunk.append(&mut self.tags);
        std::mem::take(&mut self.chunk).into()
    }

    pub async fn finish(mut self, may_inline: bool) -> Result<KeyTable> {
        if self.table.entries > SMALL_ENTRIES {
            if !self.chunk.is_empty() {
                self.flush().await?;
            }
            self.table_store
                .put_cached(&self.table.file("fences"), self.fences.into())
                .await?;
        } else if may_inline || self.table.entries == 0 {
            self.table.inline = Some(Packed(self.take_chunk()));
        } else {
            let chunk = self.take_chunk();
            self.table_store
                .put_cached(&self.table.file(0), chunk)
                .await?;
        }
        Ok(self.table)
    }
}
