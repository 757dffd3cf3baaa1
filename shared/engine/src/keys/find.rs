//! Looks keys up. A few are found by reading their blocks; many, by reading the tags first, which
//! rules out all but 1 in 256 of those that are absent.

use futures::{StreamExt, TryStreamExt, stream};

use super::entry::entries;
use super::table::{BLOCK_ENTRIES, CHUNK_BLOCKS, Fences, Head, tag};
use super::{KeyEntry, KeyTable, TableStore};
use crate::{Key, Result};

/// How many keys of a long list to look up at once, which bounds what is held beside them.
pub const KEYS_PER_LOOK_UP: usize = 10_000;

/// Reading this many unwanted blocks is quicker than another request.
const GAP_BLOCKS: usize = 4;
const TAGS_WORTHWHILE_KEYS: usize = 8;
/// With more keys than this to a block, the tags would spare few reads.
const TAGS_USELESS_KEYS_PER_BLOCK: usize = 32;
const READS_AT_ONCE: usize = 6;

/// A place among the keys that are sought, and the entry for that key.
pub(super) type Hit = (usize, KeyEntry);

#[derive(Clone, Copy)]
struct Sought {
    place: usize,
    key: u128,
    block: usize,
}

impl TableStore {
    /// The newest entry for each of `keys`, which are sorted. `tables` go from oldest to newest.
    pub async fn find(&self, tables: &[KeyTable], keys: &[Key]) -> Result<Vec<Option<KeyEntry>>> {
        let mut found = vec![None; keys.len()];
        for (place, entry) in self.hits(tables, keys).await? {
            found[place] = Some(entry);
        }
        Ok(found)
    }

    /// As [`Self::find`], in order and without the keys that have no entry.
    pub(super) async fn hits(&self, tables: &[KeyTable], keys: &[Key]) -> Result<Vec<Hit>> {
        let mut hits = Vec::new();
        let mut is_found = vec![false; keys.len()];
        for table in tables.iter().rev().filter(|table| table.entries > 0) {
            let range = table.range.values();
            let first = keys.partition_point(|key| key.value() < *range.start());
            let end = keys.partition_point(|key| key.value() <= *range.end());
            let sought = (first..end).filter(|place| !is_found[*place]);
            let sought = sought.map(|place| Sought {
                place,
                key: keys[place].value(),
                block: 0,
            });
            let sought: Vec<_> = sought.collect();
            let earlier_hits = hits.len();
            self.search_table(table, sought, &mut hits).await?;
            for (place, _) in &hits[earlier_hits..] {
                is_found[*place] = true;
            }
        }
        hits.sort_by_key(|(place, _)| *place);
        Ok(hits)
    }

    async fn search_table(
        &self,
        table: &KeyTable,
        mut sought: Vec<Sought>,
        hits: &mut Vec<Hit>,
    ) -> Result<()> {
        if sought.is_empty() {
            return Ok(());
        }
        let fences = match self.head(table).await? {
            Head::Fences(fences) => fences,
            Head::Entries(bytes) => {
                search_block(&bytes, &sought, hits);
                return Ok(());
            }
        };
        let mut block = None;
        sought.retain_mut(|sought| {
            let next = fences.blocks.get(block.map_or(0, |block| block + 1));
            if next.is_some_and(|next| next.first.value() <= sought.key) {
                block = fences.block_of(sought.key);
            }
            sought.block = block.unwrap_or(0);
            block.is_some()
        });
        let searches: Vec<_> = sought
            .chunk_by(|one, other| one.block / CHUNK_BLOCKS == other.block / CHUNK_BLOCKS)
            .map(|sought| self.search_chunk(table, &fences, sought))
            .collect();
        let mut searches = stream::iter(searches).buffered(READS_AT_ONCE);
        while let Some(found) = searches.try_next().await? {
            match hits.is_empty() {
                true => *hits = found,
                false => hits.extend(found),
            }
        }
        Ok(())
    }

    async fn search_chunk(
        &self,
        table: &KeyTable,
        fences: &Fences,
        mut sought: &[Sought],
    ) -> Result<Vec<Hit>> {
        let spanned = |sought: &[Sought]| sought[0].block..sought[sought.len() - 1].block + 1;
        let chunk = sought[0].block / CHUNK_BLOCKS;
        let suit_tags = TAGS_WORTHWHILE_KEYS..spanned(sought).len() * TAGS_USELESS_KEYS_PER_BLOCK;
        let tagged: Vec<Sought>;
        if suit_tags.contains(&sought.len()) && chunk < fences.tag_checksums.len() {
            let tags = self.tags(table, fences, chunk).await?;
            let tags = tags.as_chunks::<2>().0;
            let has_tag = |sought: &Sought| {
                let wanted = tag(Key::from_value(sought.key));
                let start = sought.block % CHUNK_BLOCKS * BLOCK_ENTRIES;
                // No early exit, so that the compiler can compare many at once.
                tags[start..tags.len().min(start + BLOCK_ENTRIES)]
                    .iter()
                    .fold(false, |seen, tag| {
                        seen | (u16::from_le_bytes(*tag) == wanted)
                    })
            };
            tagged = sought.iter().copied().filter(has_tag).collect();
            sought = &tagged;
        }
        let mut hits = Vec::with_capacity(sought.len());
        for near in sought.chunk_by(|one, next| next.block - one.block <= GAP_BLOCKS) {
            let blocks = self.blocks(table, fences, spanned(near)).await?;
            for sought in near.chunk_by(|one, next| one.block == next.block) {
                search_block(&blocks[sought[0].block - near[0].block], sought, &mut hits);
            }
        }
        Ok(hits)
    }
}

fn search_block(block: &[u8], mut sought: &[Sought], hits: &mut Vec<Hit>) {
    for entry in entries(block) {
        let key = entry.key.value();
        while let [next, later @ ..] = sought
            && next.key <= key
        {
            if next.key == key {
                hits.push((next.place, entry));
            }
            sought = later;
        }
        if sought.is_empty() {
            return;
        }
    }
}
