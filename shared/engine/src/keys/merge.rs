//! Adds entries to a tenant's index, and merges its newest tables as it goes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use bytes::Bytes;

use super::table::{SMALL_ENTRIES, entries};
use super::{KeyEntry, KeyTable, Kind, TableStore, TableWriter};
use crate::Result;
use crate::ports::Clock;

/// A table joins a merge unless it is this many times larger than all that is newer. So a look-up
/// reads about log4(keys) tables, and a key is rewritten a few times per level.
const GROWTH: u64 = 4;
/// Keeps a merge well within one invocation.
const MERGED_ENTRIES_MAX: u64 = 16 << 20;

type Select<'a> = Box<dyn Fn(KeyEntry) -> Option<KeyEntry> + Send + Sync + 'a>;

/// A sorted table, and what of it enters the index.
pub struct Input<'a> {
    table_store: &'a TableStore,
    table: &'a KeyTable,
    select: Select<'a>,
    chunks_read: usize,
    chunk: Bytes,
    position: usize,
}

impl<'a> Input<'a> {
    pub fn new(
        table_store: &'a TableStore,
        table: &'a KeyTable,
        select: impl Fn(KeyEntry) -> Option<KeyEntry> + Send + Sync + 'a,
    ) -> Self {
        Self {
            table_store,
            table,
            select: Box::new(select),
            chunks_read: 0,
            chunk: Bytes::new(),
            position: 0,
        }
    }

    fn next_in_chunk(&mut self) -> Option<KeyEntry> {
        entries(&self.chunk)[self.position..]
            .iter()
            .find_map(|bytes| {
                self.position += 1;
                (self.select)(KeyEntry::from_bytes(bytes))
            })
    }

    async fn next_in_later_chunk(&mut self) -> Result<Option<KeyEntry>> {
        while self.chunks_read < self.table.chunks() {
            self.chunk = Bytes::new();
            self.chunk = self.table_store.chunk(self.table, self.chunks_read).await?;
            (self.chunks_read, self.position) = (self.chunks_read + 1, 0);
            if let Some(entry) = self.next_in_chunk() {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}

/// The index with `inputs` added, which are about `count` entries. Of equal keys the first input's
/// wins. Tables that it no longer names can be deleted once it is committed.
pub async fn merge_into_index<'a>(
    table_store: &'a TableStore,
    index: &'a [KeyTable],
    mut inputs: Vec<Input<'a>>,
    mut count: u64,
    clock: &dyn Clock,
) -> Result<Vec<KeyTable>> {
    let mut kept = index;
    while let [older @ .., newest] = kept
        && newest.entries <= (count * GROWTH).max(SMALL_ENTRIES - 1)
        && newest.entries + count <= MERGED_ENTRIES_MAX
    {
        inputs.push(Input::new(table_store, newest, Some));
        (kept, count) = (older, count + newest.entries);
    }

    let mut heads = Vec::new();
    let mut order = BinaryHeap::new();
    for (place, input) in inputs.iter_mut().enumerate() {
        let head = input.next_in_later_chunk().await?;
        order.extend(head.map(|entry| Reverse((entry.key.value(), place))));
        heads.push(head);
    }
    let minute = KeyEntry::minute_of(clock.now());
    let mut writer = TableWriter::new(table_store, format!("tables/{:016x}", clock.random()));
    let mut last_key = None;
    while let Some(mut least) = order.peek_mut() {
        let Reverse((key, place)) = *least;
        let mut entry = heads[place].expect("only inputs with a head are in order");
        if last_key.replace(key) != Some(key) {
            // Dropping an entry would uncover an older one, so only the oldest table drops any.
            if entry.minute != 0 && entry.minute < minute {
                entry.kind = Kind::Freed;
            }
            if (entry.kind != Kind::Freed || !kept.is_empty()) && writer.push(entry) {
                writer.flush().await?;
            }
        }
        heads[place] = match inputs[place].next_in_chunk() {
            None => inputs[place].next_in_later_chunk().await?,
            head => head,
        };
        match heads[place] {
            Some(head) => *least = Reverse((head.key.value(), place)),
            None => drop(PeekMut::pop(least)),
        }
    }
    let merged = Some(writer.finish(false).await?).filter(|table| table.entries > 0);
    Ok(kept.iter().cloned().chain(merged).collect())
}
