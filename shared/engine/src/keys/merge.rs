//! Adds entries to a tenant's index, and merges its tables.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use bytes::Bytes;

use super::entry::{StoredEntry, entries};
use super::levels::Levels;
use super::{KeyEntry, KeyTable, Kind, TableStore, TableWriter};
use crate::Result;
use crate::ports::Clock;
use crate::stored::key_table::KeyRange;

/// Appends what a block's entries become. Those that expire before this minute are freed.
type Select<'a> = Box<dyn Fn(&[u8], u32, &mut Vec<u8>) + Send + Sync + 'a>;

/// A sorted table, and what of it enters the index.
pub struct Input<'a> {
    store: &'a TableStore,
    table: &'a KeyTable,
    select: Select<'a>,
    chunks_read: usize,
    /// What is unread of the last chunk, with the next block last.
    blocks: Vec<Bytes>,
    /// What was selected from the last block, and where the next entry stands in it.
    selected: Vec<u8>,
    head: Range<usize>,
}

impl<'a> Input<'a> {
    pub fn new(
        store: &'a TableStore,
        table: &'a KeyTable,
        select: impl Fn(KeyEntry) -> Option<KeyEntry> + Send + Sync + 'a,
    ) -> Self {
        let range = table.range.values();
        let select = move |block: &[u8], minute: u32, out: &mut Vec<u8>| {
            for entry in entries(block).filter(|entry| range.contains(&entry.key.value())) {
                match select(entry) {
                    Some(entry) if entry.minute != 0 && entry.minute < minute => {
                        KeyEntry::new(entry.key, Kind::Freed, 0).write(out)
                    }
                    Some(entry) => entry.write(out),
                    None => {}
                }
            }
        };
        Self {
            store,
            table,
            select: Box::new(select),
            chunks_read: 0,
            blocks: Vec::new(),
            selected: Vec::new(),
            head: 0..0,
        }
    }

    #[inline(always)]
    fn head(&self) -> StoredEntry<'_> {
        StoredEntry(&self.selected[self.head.clone()])
    }

    /// Moves to the next entry, and gives its key.
    #[inline(always)]
    fn next_in_chunk(&mut self, minute: u32) -> Option<u128> {
        loop {
            let start = self.head.end;
            if let Some(entry) = StoredEntry::take(&mut &self.selected[start..]) {
                self.head = start..start + entry.0.len();
                return Some(entry.key().value());
            }
            let block = self.blocks.pop()?;
            self.selected.clear();
            self.head = 0..0;
            (self.select)(&block, minute, &mut self.selected);
        }
    }

    async fn next_in_later_chunk(&mut self, minute: u32) -> Result<Option<u128>> {
        while self.chunks_read < self.table.chunks() {
            self.blocks = self.store.chunk(self.table, self.chunks_read).await?;
            self.blocks.reverse();
            self.chunks_read += 1;
            if let Some(key) = self.next_in_chunk(minute) {
                return Ok(Some(key));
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
    let mut writer = TableWriter::new(store, format!("tables/{:016x}", clock.random()));
    let mut merger = Merger {
        order: BinaryHeap::new(),
        last_key: None,
        minute: KeyEntry::minute_of(clock.now()),
        hides_older,
    };
    for (place, input) in inputs.iter_mut().enumerate() {
        merger.read_on(place, input).await?;
    }
    while let Some(pause) = merger.merge_until_pause(&mut inputs, &mut writer) {
        if pause.is_writer_full {
            writer.flush().await?;
        }
        if let Some(place) = pause.drained_input {
            merger.read_on(place, &mut inputs[place]).await?;
        }
    }
    writer.finish(false).await
}

struct Merger {
    /// The key of each input's head, and its place.
    order: BinaryHeap<Reverse<(u128, usize)>>,
    last_key: Option<u128>,
    minute: u32,
    hides_older: bool,
}

/// What must be written or read before a merge goes on.
struct Pause {
    is_writer_full: bool,
    drained_input: Option<usize>,
}

impl Merger {
    async fn read_on(&mut self, place: usize, input: &mut Input<'_>) -> Result<()> {
        let key = input.next_in_later_chunk(self.minute).await?;
        self.order.extend(key.map(|key| Reverse((key, place))));
        Ok(())
    }

    /// `None`: all is merged.
    fn merge_until_pause(
        &mut self,
        inputs: &mut [Input<'_>],
        writer: &mut TableWriter<'_>,
    ) -> Option<Pause> {
        loop {
            let mut least = self.order.peek_mut()?;
            let Reverse((key, place)) = *least;
            let input = &mut inputs[place];
            let entry = input.head();
            let is_kept = self.last_key.replace(key) != Some(key)
                && (self.hides_older || entry.kind() != Kind::Freed);
            let is_writer_full = is_kept && writer.push_stored(entry);
            let next = input.next_in_chunk(self.minute);
            match next {
                Some(next) => *least = Reverse((next, place)),
                None => drop(PeekMut::pop(least)),
            }
            if is_writer_full || next.is_none() {
                return Some(Pause {
                    is_writer_full,
                    drained_input: next.is_none().then_some(place),
                });
            }
        }
    }
}
