//! One key, as a run claims it or as the index holds it.

use jiff::Timestamp;

use crate::{Key, RunId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyEntry {
    pub key: Key,
    pub kind: Kind,
    /// The row that claims it, and in the index that row's run. An adopted key has none.
    pub ordinal: u32,
    pub run: Option<RunId>,
    pub fingerprint: Fingerprint,
    /// Minutes since 1970. In a claim: the record's start. In the index: its expiry, or 0 for never.
    pub minute: u32,
    /// With `version:`, that field. Otherwise a hash of the source row, or zeros.
    pub version: [u8; 16],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Record,
    /// The key that a fixed record would have now.
    Alias,
    /// A user's marker. Its fingerprint stands for the key that owns it.
    Marker,
    /// Under `overwrite` without `version`: this content of this key.
    Seen,
    /// A row that the mapping rejected. It claims nothing, but it may have been billed before.
    Probe,
    /// In the index: the key is free again.
    Freed,
}

const KINDS: [Kind; 6] = [
    Kind::Record,
    Kind::Alias,
    Kind::Marker,
    Kind::Seen,
    Kind::Probe,
    Kind::Freed,
];
const ORDINAL_BITS: u32 = 29;

impl KeyEntry {
    pub const BYTES: usize = 56;

    pub fn new(key: Key, kind: Kind, ordinal: u32) -> Self {
        Self {
            key,
            kind,
            ordinal,
            run: None,
            fingerprint: Fingerprint::ANY,
            minute: 0,
            version: [0; 16],
        }
    }

    pub fn minute_of(time: Timestamp) -> u32 {
        (time.as_second() / 60).clamp(1, u32::MAX.into()) as u32
    }

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..16].copy_from_slice(&self.key.0);
        bytes[16..20]
            .copy_from_slice(&((self.kind as u32) << ORDINAL_BITS | self.ordinal).to_le_bytes());
        bytes[20..24].copy_from_slice(&self.minute.to_le_bytes());
        bytes[24..32].copy_from_slice(&self.run.map_or(0, |run| run.0).to_le_bytes());
        bytes[32..40].copy_from_slice(&self.fingerprint.0.to_le_bytes());
        bytes[40..].copy_from_slice(&self.version);
        bytes
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        fn at<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
            *bytes[start..].first_chunk().expect("within an entry")
        }
        let (place, run) = (
            u32::from_le_bytes(at(bytes, 16)),
            u64::from_le_bytes(at(bytes, 24)),
        );
        Self {
            key: Key(at(bytes, 0)),
            // Taking an unknown kind for a record errs towards not billing twice.
            kind: KINDS
                .get((place >> ORDINAL_BITS) as usize)
                .copied()
                .unwrap_or(Kind::Record),
            ordinal: place & ((1 << ORDINAL_BITS) - 1),
            run: (run != 0).then_some(RunId(run)),
            fingerprint: Fingerprint(u64::from_le_bytes(at(bytes, 32))),
            minute: u32::from_le_bytes(at(bytes, 20)),
            version: at(bytes, 40),
        }
    }
}

/// 48 bits for what a record bills, under 16 for where the vendor keeps it if not under its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint(u64);

const CONTENT_MASK: u64 = (1 << 48) - 1;

impl Fingerprint {
    /// Agrees with every other: the key alone says that two records are the same.
    pub const ANY: Self = Self(0);

    pub fn of(content: &[u8]) -> Self {
        Self((xxhash_rust::xxh3::xxh3_64(content) & CONTENT_MASK).max(1))
    }

    pub fn kept_under(self, marker: &[u8]) -> Self {
        let place = (xxhash_rust::xxh3::xxh3_64(marker) >> 48).max(1);
        Self(self.0 & CONTENT_MASK | place << 48)
    }

    pub fn is_any(self) -> bool {
        self.0 & CONTENT_MASK == 0
    }

    pub fn same_content(self, other: Self) -> bool {
        self.is_any() || other.is_any() || (self.0 ^ other.0) & CONTENT_MASK == 0
    }

    pub fn same_place(self, other: Self) -> bool {
        self.0 >> 48 == other.0 >> 48
    }
}
