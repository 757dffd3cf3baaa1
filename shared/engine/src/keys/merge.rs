//! Adds entries to a tenant's index, and merges its tables.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;

use super::levels::Levels;
use super::{KeyEntry, KeyTable, Kind, TableStore, TableWriter};
use crate::Result;
use crate::ports::Clock;
use crate::stored::key_table::KeyRange;

type Select<'a> = Box<dyn Fn(KeyEntry) -> Option<KeyEntry> + Send + Sync + 'a>;

/// A sorted table, and what of it enters the index.
pub struct Input<'a> {
    store: &'a TableStore,
    table: &'a KeyTable,
    range: RangeInclusive<u128>,
    select: Select<'a>,
    chunks_read: usize,
    /// What is unread of the last chunk, with the next block last.
    blocks: Vec<Bytes>,
    position: usize,
}

impl<'a> Input<'a> {
    pub fn new(
        store: &'a TableStore,
        table: &'a KeyTable,
        select: impl Fn(KeyEntry) -> Option<KeyEntry> + Send + Sync + 'a,
    ) -> Self {
        Self {
            store,
            table,
            range: table.range.values(),
            select: Box::new(select),
            chunks_read: 0,
            blocks: Vec::new(),
            position: 0,
        }
    }

    #[inline(always)]
    fn next_in_chunk(&mut self) -> Option<KeyEntry> {
        loop {
            let block = self.blocks.last()?;
            let mut rest = &block[self.position..];
            let Some(entry) = KeyEntry::read(&mut rest) else {
                self.blocks.pop();
                self.position = 0;
                continue;
            };
            self.position = block.len() - rest.len();
            if self.range.contains(&entry.key.value())
                && let Some(entry) = (self.select)(entry)
            {
                return Some(entry);
            }
        }
    }

    async fn next_in_later_chunk(&mut self) -> Result<Option<KeyEntry>> {
        while self.chunks_read < self.table.chunks() {
            self.blocks = self.store.chunk(self.table, self.chunks_read).await?;
            self.blocks.reverse();
            self.chunks_read += 1;
            if let Some(entry) = self.next_in_chunk() {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}

/// The index with `inputs` added. Of equal keys the first input's wins. Tables that it no longer
/// names can be deleted once it is committed.
pub async fn merge_into_index<'a>(
    store: &'a TableStore,
    index: &'a [KeyTable],
    inputs: Vec<Input<'a>>,
    clock: &dyn Clock,
) -> Result<Vec<KeyTable>> {
    match inputs.iter().map(|input| input.table.entries).sum() {
        0 => Ok(index.to_vec()),
        count => (Levels::STANDARD.add(store, index, inputs, count, clock)).await,
    }
}

/// The index after one more merge of a bounded size, or `None` if none is due.
pub async fn compact_index(
    store: &TableStore,
    index: &[KeyTable],
    clock: &dyn Clock,
) -> Result<Option<Vec<KeyTable>>> {
    Levels::STANDARD.compact(store, index, clock).await
}

impl Levels {
    pub(super) async fn add<'a>(
        self,
        store: &'a TableStore,
        index: &'a [KeyTable],
        inputs: Vec<Input<'a>>,
        count: u64,
        clock: &dyn Clock,
    ) -> Result<Vec<KeyTable>> {
        let all_keys = KeyRange::default();
        let joining = index.len() - self.joining(index, all_keys, count)..index.len();
        let merged = replace(store, index, joining, all_keys, inputs, clock).await?;
        Ok(self.split_large(merged))
    }

    pub(super) async fn compact(
        self,
        store: &TableStore,
        index: &[KeyTable],
        clock: &dyn Clock,
    ) -> Result<Option<Vec<KeyTable>>> {
        let index = self.split_large(index.to_vec());
        let Some(due) = self.due(&index) else {
            return Ok(None);
        };
        let range = index[due.start].range;
        let merged = replace(store, &index, due, range, Vec::new(), clock).await?;
        Ok(Some(self.split_large(merged)))
    }
}

/// The index with one table in place of these, which also holds the newer `inputs`.
async fn replace<'a>(
    store: &'a TableStore,
    index: &'a [KeyTable],
    places: Range<usize>,
    range: KeyRange,
    mut inputs: Vec<Input<'a>>,
    clock: &dyn Clock,
) -> Result<Vec<KeyTable>> {
    for table in index[places.clone()].iter().rev() {
        inputs.push(Input::new(store, table, Some));
    }
    let older = &index[..places.start];
    let hides_older = older.iter().any(|table| table.range.overlaps(range));
    let merged = merge(store, inputs, hides_older, clock).await?;
    let merged = (merged.entries > 0).then_some(KeyTable { range, ..merged });
    let mut index = index.to_vec();
    index.splice(places, merged);
    Ok(index)
}

/// `hides_older`: freed and expired entries stay, as dropping one could uncover an older one.
async fn merge(
    store: &TableStore,
    mut inputs: Vec<Input<'_>>,
    hides_older: bool,
    clock: &dyn Clock,
) -> Result<KeyTable> {
    let mut heads = Vec::new();
    let mut order = BinaryHeap::new();
    for (place, input) in inputs.iter_mut().enumerate() {
        let head = input.next_in_later_chunk().await?;
        order.extend(head.map(|entry| Reverse((entry.key.value(), place))));
        heads.push(head);
    }
    let minute = KeyEntry::minute_of(clock.now());
    let mut writer = TableWriter::new(store, format!("tables/{:016x}", clock.random()));
    let mut last_key = None;
    while let Some(mut least) = order.peek_mut() {
        let Reverse((key, place)) = *least;
        let mut entry = heads[place].expect("only inputs with a head are in order");
        if last_key.replace(key) != Some(key) {
            if entry.minute != 0 && entry.minute < minute {
                entry = KeyEntry::new(entry.key, Kind::Freed, 0);
            }
            if (entry.kind != Kind::Freed || hides_older) && writer.push(entry) {
                writer.flush().await?;
            }
        }
        heads[place] = match inputs[place].next_in_chunk() {
            None => inputs[place].next_in_later_chunk().await?,
            head => head,
        };
        match &heads[place] {
            Some(head) => *least = Reverse((head.key.value(), place)),
            None => drop(PeekMut::pop(least)),
        }
    }
    writer.finish(false).await
}
