//! Decides which of an index's tables merge. It does no I/O.
//!
//! The tables of one range merge when they are of like size. One that has grown large is split
//! into the quarters of its range, which copies nothing, and there meets the older tables of each
//! quarter. So a merge has a bounded size, every table is merged again in time, and a look-up reads
//! a few tables for each fourfold growth of the index.

use std::cmp::Reverse;
use std::ops::Range;

use super::KeyTable;
use super::table::{SMALL_ENTRIES, TABLE_VERSION};
use crate::stored::key_table::KeyRange;

/// A table joins a merge unless it is this many times larger than all that is newer.
const GROWTH: u64 = 4;

#[derive(Clone, Copy)]
pub struct Levels {
    /// A larger table is split.
    pub table_entries_max: u64,
}

impl Levels {
    /// Keeps a merge well within one invocation.
    pub const STANDARD: Self = Self {
        table_entries_max: 16 << 20,
    };

    /// How many of the last of `tables` merge with so many newer entries of `range`.
    pub fn joining(self, tables: &[KeyTable], range: KeyRange, newer: u64) -> usize {
        let mut joined = 0;
        let joins = |table: &&KeyTable| {
            let is_alike = size(table) <= ((newer + joined) * GROWTH).max(SMALL_ENTRIES - 1);
            joined += size(table);
            table.range == range && is_alike && joined <= 2 * self.table_entries_max
        };
        tables.iter().rev().take_while(joins).count()
    }

    /// The tables to merge next. One of an earlier version is rewritten even alone.
    pub fn due(self, index: &[KeyTable]) -> Option<Range<usize>> {
        (0..index.len()).rev().find_map(|last| {
            let table = &index[last];
            let joining = self.joining(&index[..last], table.range, size(table));
            (joining > 0 || table.version < TABLE_VERSION).then(|| last - joining..last + 1)
        })
    }

    /// Where two tables overlap, the one with the narrower range is the older and stands first.
    pub fn split_large(self, mut index: Vec<KeyTable>) -> Vec<KeyTable> {
        let is_large = |table: &KeyTable| {
            size(table) > self.table_entries_max && table.range.depth < KeyRange::DEPTH_MAX
        };
        while let Some(large) = index.iter().rposition(is_large) {
            let range = index[large].range;
            let with_older = index.extract_if(..=large, |table| table.range == range);
            let quarters: Vec<_> = with_older.flat_map(quarters).collect();
            index.extend(quarters);
            index.sort_by_key(|table| (Reverse(table.range.depth), table.range.start));
        }
        index
    }
}

/// About how many entries it has in its range. Keys are hashes, so they spread evenly.
fn size(table: &KeyTable) -> u64 {
    table.entries >> (2 * table.splits)
}

fn quarters(table: KeyTable) -> [KeyTable; 4] {
    table.range.quarters().map(|range| KeyTable {
        range,
        splits: table.splits + 1,
        ..table.clone()
    })
}
