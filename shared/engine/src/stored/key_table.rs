//! How a document or a work file names a sorted table of keys.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::Packed;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct KeyTable {
    pub version: u8,
    pub name: String,
    /// In its files, whatever its `range`.
    pub entries: u64,
    /// A small run's claims, which need no file.
    pub inline: Option<Packed>,
    /// Of its fences, which hold the checksums of all the rest, or of a small table's one file.
    #[serde(default)]
    pub checksum: u64,
    /// Only its entries in this range count. Several tables can so share one set of files.
    #[serde(default)]
    pub range: KeyRange,
    /// How often `range` was quartered since the files were written.
    #[serde(default)]
    pub splits: u8,
}

/// All keys, or a quarter of a wider range. It goes by a key's first 64 bits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub start: u64,
    pub depth: u8,
}

impl KeyRange {
    pub const DEPTH_MAX: u8 = 31;

    pub fn values(self) -> RangeInclusive<u128> {
        let first = u128::from(self.start) << 64;
        first..=first | u128::MAX >> (2 * self.depth)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.values().contains(other.values().start())
            || other.values().contains(self.values().start())
    }

    pub fn quarters(self) -> [Self; 4] {
        let depth = self.depth + 1;
        [0, 1, 2, 3].map(|quarter: u64| Self {
            start: self.start | quarter << (64 - 2 * depth),
            depth,
        })
    }
}
