//! Sorted tables of aggregates. They are merged as they grow, so adding to a list of them costs
//! about what is added, and memory holds one chunk of each.

use std::collections::BTreeSet;
use std::sync::Mutex;

use bytes::Bytes;

use crate::Result;
use crate::lock::lock;
use crate::ports::Clock;
use crate::stored::aggregate::{Aggregate, AggregateId, AggregateTable, Chunks, Due, Position};
use crate::stored::fixed::{Fixed, sized};
use crate::stored::work::{Blob, Folder};
use crate::stored::work_file::{append, work_file_body};
use crate::stored::{WORK_FILE_VERSION, damaged_work_file, to_work_file};

const CHUNK_BYTES: usize = 256 << 10;
/// A table this small stands in its document.
const INLINE_BYTES_MAX: usize = 1024;
/// A table joins a merge unless it is this many times larger than all that is newer.
const GROWTH: u64 = 4;
const SMALL_ENTRIES: u64 = 256;
/// Keeps a merge well within one invocation.
const MERGED_ENTRIES_MAX: u64 = 8 << 20;

pub struct Entry {
    pub position: Position,
    /// A counted value has none.
    pub aggregate: Option<Aggregate>,
}

/// What becomes of an aggregate's entry in an older table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Older {
    Combined,
    Replaced,
}

/// The folder that a tenant's tables stand in.
pub struct AggregateStore<'a> {
    folder: Folder,
    pub clock: &'a dyn Clock,
    /// Tables whose files can go once those that replace them are committed.
    replaced: Mutex<Vec<AggregateTable>>,
}

impl<'store> AggregateStore<'store> {
    pub fn new(folder: Folder, clock: &'store dyn Clock) -> Self {
        Self {
            folder,
            clock,
            replaced: Mutex::default(),
        }
    }

    pub fn writer(&self) -> TableWriter<'_> {
        TableWriter {
            folder: &self.folder,
            name: format!("{:016x}", self.clock.random()),
            chunks: Chunks::new(),
            chunk: vec![WORK_FILE_VERSION],
            chunk_start: None,
            last: AggregateId::default(),
            entries: 0,
            records: 0,
            due: None,
        }
    }

    pub fn reader<'a>(&'a self, tables: &'a [AggregateTable], older: Older) -> Reader<'a> {
        let cursor = |table| Cursor {
            folder: &self.folder,
            table,
            chunks: None,
            next_chunk: 0,
            rest: Bytes::new(),
            head: None,
        };
        Reader {
            cursors: tables.iter().map(cursor).collect(),
            older,
        }
    }

    /// Adds a table that is not committed yet, and merges the newest.
    pub async fn add(
        &self,
        tables: &mut Vec<AggregateTable>,
        new: TableWriter<'_>,
        older: Older,
    ) -> Result<()> {
        let Some(new) = new.finish().await? else {
            return Ok(());
        };
        let mut count = new.entries;
        let mut kept = tables.len();
        while let [.., newest] = &tables[..kept]
            && newest.entries <= (count * GROWTH).max(SMALL_ENTRIES)
            && newest.entries + count <= MERGED_ENTRIES_MAX
        {
            count += newest.entries;
            kept -= 1;
        }
        tables.push(new);
        if kept + 1 == tables.len() {
            return Ok(());
        }
        let inputs = tables.split_off(kept);
        let mut reader = self.reader(&inputs, older);
        let mut writer = self.writer();
        while let Some(entry) = reader.next().await? {
            writer.push(&entry).await?;
        }
        tables.extend(writer.finish().await?);
        self.note_replaced(&inputs);
        Ok(())
    }

    /// Writes anew the tables that may hold any of these aggregates, without them and their values.
    pub async fn remove(
        &self,
        tables: &mut Vec<AggregateTable>,
        ids: &BTreeSet<AggregateId>,
    ) -> Result<()> {
        for table in std::mem::take(tables) {
            let range = AggregateId::of_key(table.first)..=AggregateId::of_key(table.last);
            if ids.range(range).next().is_none() {
                tables.push(table);
                continue;
            }
            let table = [table];
            let mut reader = self.reader(&table, Older::Replaced);
            let mut writer = self.writer();
            while let Some(entry) = reader.next().await? {
                if !ids.contains(&entry.position.id) {
                    writer.push(&entry).await?;
                }
            }
            tables.extend(writer.finish().await?);
            self.note_replaced(&table);
        }
        Ok(())
    }

    pub fn note_replaced(&self, tables: &[AggregateTable]) {
        lock(&self.replaced).extend_from_slice(tables);
    }

    /// What this fails to delete, the daily sweep finds.
    pub async fn delete_replaced(&self) {
        let replaced = std::mem::take(&mut *lock(&self.replaced));
        let delete = async {
            let mut keys = Vec::new();
            for table in replaced {
                let chunks: Chunks = self.folder.load(&table.chunks).await?;
                for blob in chunks
                    .into_iter()
                    .map(|(_, blob)| blob)
                    .chain([table.chunks])
                {
                    if let Blob::File(name) = blob {
                        keys.push(self.folder.key(&name));
                    }
                }
            }
            if keys.is_empty() {
                return Ok(());
            }
            self.folder.objects.delete(&keys).await
        };
        if let Err(error) = delete.await {
            tracing::warn!(%error, "cannot delete merged tables of aggregates");
        }
    }
}

pub struct TableWriter<'a> {
    folder: &'a Folder,
    name: String,
    chunks: Chunks,
    chunk: Vec<u8>,
    chunk_start: Option<Position>,
    last: AggregateId,
    entries: u64,
    records: u64,
    due: Option<Due>,
}

impl TableWriter<'_> {
    /// In the order of their positions.
    pub async fn push(
        &mut self,
        Entry {
            position,
            aggregate,
        }: &Entry,
    ) -> Result<()> {
        if self.chunk.len() >= CHUNK_BYTES {
            self.end_chunk(0).await?;
        }
        self.chunk_start.get_or_insert(*position);
        self.last = position.id;
        self.entries += 1;
        position.id.0.put(&mut self.chunk);
        position.value.put(&mut self.chunk);
        if let Some(aggregate) = aggregate {
            sized(&mut self.chunk, |out| append(aggregate, out));
            self.records += aggregate.records;
            self.due = Some(
                self.due
                    .map_or(aggregate.due, |due| due.earliest(aggregate.due)),
            );
        }
        Ok(())
    }

    async fn end_chunk(&mut self, inline_bytes_max: usize) -> Result<()> {
        if let Some(start) = self.chunk_start.take() {
            let name = format!("{}/{}", self.name, self.chunks.len());
            let chunk = std::mem::replace(&mut self.chunk, vec![WORK_FILE_VERSION]);
            self.chunks.push((
                start,
                self.folder.store(name, chunk, inline_bytes_max).await?,
            ));
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<Option<AggregateTable>> {
        self.end_chunk(INLINE_BYTES_MAX / 2).await?;
        let Some((first, _)) = self.chunks.first() else {
            return Ok(None);
        };
        let name = format!("{}/chunks", self.name);
        Ok(Some(AggregateTable {
            first: first.id.key(0),
            last: self.last.key(0),
            chunks: self
                .folder
                .store(name, to_work_file(&self.chunks), INLINE_BYTES_MAX)
                .await?,
            name: self.name,
            entries: self.entries,
            records: self.records,
            due: self.due.unwrap_or_default(),
        }))
    }
}

/// Reads several tables as one. It only goes forward.
pub struct Reader<'a> {
    /// Oldest first.
    cursors: Vec<Cursor<'a>>,
    older: Older,
}

impl Reader<'_> {
    pub async fn next(&mut self) -> Result<Option<Entry>> {
        self.next_from(Position::default()).await
    }

    /// The first entry at or after `from`.
    pub async fn next_from(&mut self, from: Position) -> Result<Option<Entry>> {
        for cursor in &mut self.cursors {
            if !cursor.skip_within_chunk(from)? {
                cursor.seek(from).await?;
            }
        }
        match self.cursors.iter().filter_map(Cursor::position).min() {
            Some(least) => self.take(least),
            None => Ok(None),
        }
    }

    /// Reads nothing of the tables that cannot hold it.
    pub async fn find(&mut self, position: Position) -> Result<Option<Entry>> {
        for cursor in &mut self.cursors {
            let ids =
                AggregateId::of_key(cursor.table.first)..=AggregateId::of_key(cursor.table.last);
            if ids.contains(&position.id) && !cursor.skip_within_chunk(position)? {
                cursor.seek(position).await?;
            }
        }
        self.take(position)
    }

    fn take(&mut self, position: Position) -> Result<Option<Entry>> {
        let mut found: Option<Entry> = None;
        for cursor in &mut self.cursors {
            let Some((_, body)) = cursor.head.take_if(|(at, _)| *at == position) else {
                continue;
            };
            let mut aggregate: Option<Aggregate> = None;
            if position.value == 0 {
                aggregate = Some(postcard::from_bytes(&body).map_err(damaged_work_file)?);
            }
            if let Some(older) = found
                .and_then(|entry| entry.aggregate)
                .filter(|_| self.older == Older::Combined)
            {
                aggregate = aggregate.map(|newer| older.combine(newer));
            }
            found = Some(Entry {
                position,
                aggregate,
            });
        }
        Ok(found)
    }
}

struct Cursor<'a> {
    folder: &'a Folder,
    table: &'a AggregateTable,
    chunks: Option<Chunks>,
    next_chunk: usize,
    /// Of the current chunk, after `head`.
    rest: Bytes,
    head: Option<(Position, Bytes)>,
}

impl Cursor<'_> {
    fn position(&self) -> Option<Position> {
        self.head.as_ref().map(|(position, _)| *position)
    }

    /// Goes to the first entry at or after `target`. `false`: this chunk has none.
    fn skip_within_chunk(&mut self, target: Position) -> Result<bool> {
        while self.position().is_none_or(|position| position < target) {
            self.head = None;
            if self.rest.is_empty() {
                return Ok(false);
            }
            let mut rest = &self.rest[..];
            let mut take = || {
                let position = Position {
                    id: AggregateId(Fixed::take(&mut rest)?),
                    value: Fixed::take(&mut rest)?,
                };
                let body = if position.value == 0 {
                    Fixed::take(&mut rest)?
                } else {
                    &[][..]
                };
                Some((position, body))
            };
            let (position, body) =
                take().ok_or_else(|| damaged_work_file("an aggregate is cut off"))?;
            self.head = Some((position, self.rest.slice_ref(body)));
            self.rest = self.rest.slice_ref(rest);
        }
        Ok(true)
    }

    async fn seek(&mut self, target: Position) -> Result<()> {
        if self.chunks.is_none() {
            self.chunks = Some(self.folder.load(&self.table.chunks).await?);
        }
        while let Some(blob) = self.take_chunk_for(target) {
            let chunk = self.folder.bytes(&blob).await?;
            self.rest = chunk.slice_ref(work_file_body(&chunk)?.1);
            if self.skip_within_chunk(target)? {
                break;
            }
        }
        Ok(())
    }

    /// The first unread chunk that can hold `target` or what follows it.
    fn take_chunk_for(&mut self, target: Position) -> Option<Blob> {
        let chunks = self.chunks.as_ref()?;
        let holder = chunks
            .partition_point(|(start, _)| *start <= target)
            .saturating_sub(1);
        let number = holder.max(self.next_chunk);
        self.next_chunk = number + 1;
        chunks.get(number).map(|(_, blob)| blob.clone())
    }
}
