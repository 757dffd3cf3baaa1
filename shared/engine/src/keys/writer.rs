//! Writes a table, a chunk at a time.

use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::entry::StoredEntry;
use super::table::{BLOCK_ENTRIES, Block, CHUNK_ENTRIES, Fences, Head, TABLE_VERSION, tag};
use super::{KeyEntry, KeyTable, TableStore};
use crate::stored::{Packed, append};
use crate::{Key, Result};

pub struct TableWriter<'a> {
    store: &'a TableStore,
    table: KeyTable,
    chunk: Vec<u8>,
    tags: Vec<u8>,
    /// The first key and the start of each block in `chunk`.
    blocks: Vec<(Key, usize)>,
    fences: Fences,
}

impl<'a> TableWriter<'a> {
    pub fn new(store: &'a TableStore, name: String) -> Self {
        let table = KeyTable {
            version: TABLE_VERSION,
            name,
            ..KeyTable::default()
        };
        Self {
            store,
            table,
            chunk: Vec::new(),
            tags: Vec::new(),
            blocks: Vec::new(),
            fences: Fences::default(),
        }
    }

    /// Adds the next entry in key order. `true`: the chunk is full, and [`Self::flush`] is due.
    #[must_use]
    #[inline(always)]
    pub fn push(&mut self, entry: KeyEntry) -> bool {
        self.add(entry.key, |chunk| entry.write(chunk))
    }

    /// As [`Self::push`].
    #[must_use]
    #[inline(always)]
    pub fn push_stored(&mut self, entry: StoredEntry<'_>) -> bool {
        self.add(entry.key(), |chunk| chunk.extend_from_slice(entry.0))
    }

    #[inline(always)]
    fn add(&mut self, key: Key, write: impl FnOnce(&mut Vec<u8>)) -> bool {
        if self.table.entries.is_multiple_of(BLOCK_ENTRIES as u64) {
            self.blocks.push((key, self.chunk.len()));
        }
        write(&mut self.chunk);
        self.tags.extend_from_slice(&tag(key).to_le_bytes());
        self.table.entries += 1;
        self.table.entries.is_multiple_of(CHUNK_ENTRIES as u64)
    }

    pub async fn flush(&mut self) -> Result<()> {
        let ends = self.blocks.iter().skip(1).map(|(_, start)| *start);
        for (&(first, start), end) in self.blocks.iter().zip(ends.chain([self.chunk.len()])) {
            self.fences.blocks.push(Block {
                first,
                end: end as u32,
                checksum: xxh3_64(&self.chunk[start..end]),
            });
        }
        self.blocks.clear();
        self.fences.tag_checksums.push(xxh3_64(&self.tags));
        self.chunk.append(&mut self.tags);
        let next = Vec::with_capacity(self.chunk.len() + KeyEntry::BYTES_MAX);
        let chunk = std::mem::replace(&mut self.chunk, next);
        let name = self.table.file(self.table.chunks() - 1);
        self.store.folder.put(&name, chunk.into()).await
    }

    pub async fn finish(mut self, may_inline: bool) -> Result<KeyTable> {
        let (bytes, head) = if self.table.is_small() {
            let entries = Bytes::from(self.chunk);
            (entries.clone(), Head::Entries(entries))
        } else {
            if !self.chunk.is_empty() {
                self.flush().await?;
            }
            let mut bytes = Vec::new();
            append(&self.fences, &mut bytes);
            (bytes.into(), Head::Fences(Arc::new(self.fences)))
        };
        let mut table = self.table;
        table.checksum = xxh3_64(&bytes);
        if table.is_small() && may_inline || table.entries == 0 {
            table.inline = Some(Packed(bytes));
        } else {
            let TableStore { folder, cache } = self.store;
            folder.put(&table.head_file(), bytes).await?;
            cache.keep(folder.key(&table.head_file()), head);
        }
        Ok(table)
    }
}
