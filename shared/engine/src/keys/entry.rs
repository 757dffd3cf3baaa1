//! One key, as a run claims it or as the index holds it.
//!
//! It is stored as its key, its ordinal, its kind, a byte of flags, and the fields that the flags
//! name: 38 bytes for an ordinary record.

use jiff::Timestamp;

use super::Fingerprint;
use crate::stored::fixed::Fixed;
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
    pub version: Version,
    /// A person changed the row before it was replayed.
    pub is_fixed: bool,
}

/// What orders the copies of a record under `overwrite`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    None,
    /// The field that `version:` names.
    Field([u8; 16]),
    /// When its source was written, in nanoseconds since 1970.
    Written(i64),
}

/// They are stored by number, so a new one goes last.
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
    /// Under `key: source`: a file's first rows. Its fingerprint stands for the file.
    Beginning,
    /// The beginning that stands for all of its file.
    Whole,
    /// Under `key: content`: a later export has mended this error. A replay's claim asks for it.
    Mended,
    /// The record's key with `17` for `17.0`, or the reverse. It claims nothing.
    Spelling,
    /// In the index: a correction has freed the key. Its ordinal is that correction's number, with
    /// which the next marker ends, as a vendor may remember the old one.
    Withdrawn,
    /// As `Withdrawn`, but a restatement has said that no such record exists.
    Removed,
    /// In the index: a person has closed its error as not to be billed. Its ordinal is that of an
    /// earlier `Withdrawn`, or 0.
    WrittenOff,
}

const KINDS: [Kind; 13] = [
    Kind::Record,
    Kind::Alias,
    Kind::Marker,
    Kind::Seen,
    Kind::Probe,
    Kind::Freed,
    Kind::Beginning,
    Kind::Whole,
    Kind::Mended,
    Kind::Spelling,
    Kind::Withdrawn,
    Kind::Removed,
    Kind::WrittenOff,
];

const HAS_RUN: u8 = 1;
const HAS_MINUTE: u8 = 1 << 1;
const HAS_BILL: u8 = 1 << 2;
const HAS_BASIC: u8 = 1 << 3;
const HAS_PLACE: u8 = 1 << 4;
const HAS_FIELD_VERSION: u8 = 1 << 5;
const HAS_WRITTEN_VERSION: u8 = 1 << 6;
const IS_FIXED: u8 = 1 << 7;

/// An entry's length, by its flags.
const LENGTHS: [u8; 256] = {
    let sizes = [8, 4, 4, 4, 2, 16, 8];
    let mut lengths = [HEAD_BYTES as u8; 256];
    let mut flags = 1;
    while flags < lengths.len() {
        let lowest = flags.trailing_zeros() as usize;
        let size = if lowest < sizes.len() {
            sizes[lowest]
        } else {
            0
        };
        lengths[flags] = lengths[flags & (flags - 1)] + size;
        flags += 1;
    }
    lengths
};
/// Up to and with the flags.
const HEAD_BYTES: usize = 22;

/// An entry that is not decoded yet. Sorting and copying need only its key.
#[derive(Clone, Copy)]
pub struct StoredEntry<'a>(pub(super) &'a [u8]);

impl<'a> StoredEntry<'a> {
    /// Takes one off the front. `rest` must have come from [`KeyEntry::write`].
    #[inline(always)]
    pub(super) fn take(rest: &mut &'a [u8]) -> Option<Self> {
        let flags = *rest.get(HEAD_BYTES - 1)?;
        rest.split_off(..usize::from(LENGTHS[usize::from(flags)]))
            .map(Self)
    }

    #[inline(always)]
    pub fn key(self) -> Key {
        Key(*self.0.first_chunk().expect("it has a head"))
    }

    #[inline(always)]
    pub(super) fn kind(self) -> Kind {
        Kind::numbered(self.0[HEAD_BYTES - 2])
    }

    #[inline(always)]
    pub fn decode(mut self) -> KeyEntry {
        KeyEntry::read(&mut self.0).expect("it has a head")
    }
}

impl Kind {
    /// Nothing is billed under such an entry's key.
    pub fn is_free(self) -> bool {
        matches!(
            self,
            Self::Freed | Self::Withdrawn | Self::Removed | Self::WrittenOff
        )
    }

    /// Taking an unknown kind for a record errs towards not billing twice.
    pub(super) fn numbered(number: u8) -> Self {
        KINDS.get(number as usize).copied().unwrap_or(Self::Record)
    }
}

impl KeyEntry {
    pub(super) const BYTES_MAX: usize = 60;

    pub fn new(key: Key, kind: Kind, ordinal: u32) -> Self {
        Self {
            key,
            kind,
            ordinal,
            run: None,
            fingerprint: Fingerprint::ANY,
            minute: 0,
            version: Version::None,
            is_fixed: false,
        }
    }

    pub fn minute_of(time: Timestamp) -> u32 {
        (time.as_second() / 60).clamp(1, u32::MAX.into()) as u32
    }

    #[inline(always)]
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        // Filling a whole slot and cutting it short is quicker than growing `out` for each field.
        let start = out.len();
        out.extend_from_slice(&[0; Self::BYTES_MAX]);
        let slot: &mut [u8; Self::BYTES_MAX] = out.last_chunk_mut().expect("just added");
        slot[..16].copy_from_slice(&self.key.0);
        slot[16..20].copy_from_slice(&self.ordinal.to_le_bytes());
        slot[20] = self.kind as u8;
        let mut flags = if self.is_fixed { IS_FIXED } else { 0 };
        let mut length = HEAD_BYTES;
        let mut put = |flag: u8, is_there: bool, bytes: &[u8]| {
            if is_there {
                slot[length..length + bytes.len()].copy_from_slice(bytes);
                length += bytes.len();
                flags |= flag;
            }
        };
        let run = self.run.map_or(0, |run| run.0);
        let Fingerprint { bill, basic, place } = self.fingerprint;
        put(HAS_RUN, run != 0, &run.to_le_bytes());
        put(HAS_MINUTE, self.minute != 0, &self.minute.to_le_bytes());
        put(HAS_BILL, bill != 0, &bill.to_le_bytes());
        put(HAS_BASIC, basic != 0, &basic.to_le_bytes());
        put(HAS_PLACE, place != 0, &place.to_le_bytes());
        match &self.version {
            Version::None => {}
            Version::Field(field) => put(HAS_FIELD_VERSION, true, field),
            Version::Written(time) => put(HAS_WRITTEN_VERSION, true, &time.to_le_bytes()),
        }
        slot[HEAD_BYTES - 1] = flags;
        out.truncate(start + length);
    }

    /// Takes an entry off the front. `rest` must have come from [`Self::write`].
    #[inline(always)]
    pub(super) fn read(rest: &mut &[u8]) -> Option<Self> {
        if rest.is_empty() {
            return None;
        }
        Some(Self::take(rest).expect("entries are checked before they are read"))
    }

    #[inline(always)]
    fn take(rest: &mut &[u8]) -> Option<Self> {
        #[inline(always)]
        fn optional<'a, T: Fixed<'a> + Default>(flag: u8, rest: &mut &'a [u8]) -> Option<T> {
            if flag == 0 {
                return Some(T::default());
            }
            T::take(rest)
        }

        let key = Key::take(rest)?;
        let ordinal = u32::take(rest)?;
        let kind = Kind::numbered(u8::take(rest)?);
        let flags = u8::take(rest)?;
        let run: u64 = optional(flags & HAS_RUN, rest)?;
        Some(Self {
            key,
            kind,
            ordinal,
            run: (run != 0).then_some(RunId(run)),
            minute: optional(flags & HAS_MINUTE, rest)?,
            fingerprint: Fingerprint {
                bill: optional(flags & HAS_BILL, rest)?,
                basic: optional(flags & HAS_BASIC, rest)?,
                place: optional(flags & HAS_PLACE, rest)?,
            },
            version: match flags & (HAS_FIELD_VERSION | HAS_WRITTEN_VERSION) {
                0 => Version::None,
                HAS_FIELD_VERSION => Version::Field(u128::take(rest)?.to_le_bytes()),
                _ => Version::Written(i64::take(rest)?),
            },
            is_fixed: flags & IS_FIXED != 0,
        })
    }
}

#[inline(always)]
pub(super) fn entries(mut bytes: &[u8]) -> impl Iterator<Item = KeyEntry> {
    std::iter::from_fn(move || KeyEntry::read(&mut bytes))
}

#[inline(always)]
pub(super) fn stored_entries(mut bytes: &[u8]) -> impl Iterator<Item = StoredEntry<'_>> {
    std::iter::from_fn(move || StoredEntry::take(&mut bytes))
}
