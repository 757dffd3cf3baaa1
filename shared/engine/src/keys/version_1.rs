//! Reads version 1 tables, whose entries have 56 bytes each and whose fences are bare keys.
//!
//! They have no checksums, so damage shows only where it upsets their order or their size.

use bytes::Bytes;

use super::table::{BLOCK_ENTRIES, Block, CHUNK_ENTRIES, Fences};
use super::{Fingerprint, KeyEntry, Kind, Version};
use crate::stored::fixed::Fixed;
use crate::{Key, RunId};

const ENTRY_BYTES: usize = 56;
const TAG_BYTES: usize = 2;
const ORDINAL_BITS: u32 = 29;

pub const OUT_OF_ORDER: &str = "it has the wrong size, or its keys are out of order";

pub fn fences(bytes: &[u8], entries: usize) -> Option<Fences> {
    let (firsts, _) = bytes.as_chunks::<16>();
    let is_sound = firsts.len() == entries.div_ceil(BLOCK_ENTRIES) && firsts.is_sorted();
    let block = |(number, first): (usize, &[u8; 16])| {
        let last_entry = ((number + 1) * BLOCK_ENTRIES).min(entries) - 1;
        Block {
            first: Key(*first),
            end: ((last_entry % CHUNK_ENTRIES + 1) * ENTRY_BYTES) as u32,
            checksum: 0,
        }
    };
    (is_sound && !firsts.contains(&[0; 16])).then(|| Fences {
        blocks: firsts.iter().enumerate().map(block).collect(),
        tag_checksums: Vec::new(),
    })
}

/// A small table's one file as today's entries.
pub fn whole(file: &[u8], entries: usize) -> Option<Bytes> {
    if file.len() != entries * (ENTRY_BYTES + TAG_BYTES) {
        return None;
    }
    convert(&file[..entries * ENTRY_BYTES])
}

/// A block as today's entries.
pub fn block(bytes: &[u8], block: &Block) -> Option<Bytes> {
    convert(bytes).filter(|_| bytes.starts_with(&block.first.0))
}

/// Whether an entry's version may really be its row's hash, as its stream had no `version:` then.
/// A real one is text behind 255, or digits that are padded with zeros, unless it is very long.
pub fn may_lack_version(entry: &KeyEntry) -> bool {
    let Version::Field(bytes) = entry.version else {
        return false;
    };
    let is_text = bytes[0] == 255 && str::from_utf8(&bytes[1..]).is_ok();
    let is_number = (u128::from_be_bytes(bytes) << 8 >> 8).is_multiple_of(100_000_000);
    entry.fingerprint.bill == 0 && !is_text && !is_number
}

fn convert(bytes: &[u8]) -> Option<Bytes> {
    let mut converted = Vec::with_capacity(bytes.len());
    // No hash is all zeros, as a wiped stretch is.
    let mut last = Key::from_value(1);
    for bytes in bytes.chunks(ENTRY_BYTES) {
        let entry = entry(bytes).filter(|entry| entry.key >= last)?;
        last = entry.key;
        entry.write(&mut converted);
    }
    Some(converted.into())
}

fn entry(mut bytes: &[u8]) -> Option<KeyEntry> {
    let rest = &mut bytes;
    let key = Key::take(rest)?;
    let kind_and_ordinal = u32::take(rest)?;
    let minute = u32::take(rest)?;
    let run = u64::take(rest)?;
    let fingerprint = u64::take(rest)?;
    let version = u128::take(rest)?;
    let ordinal = kind_and_ordinal & ((1 << ORDINAL_BITS) - 1);
    let has_content = fingerprint << 16 != 0;
    Some(KeyEntry {
        key,
        kind: Kind::numbered((kind_and_ordinal >> ORDINAL_BITS) as u8),
        ordinal,
        run: (run != 0).then_some(RunId(run)),
        fingerprint: Fingerprint {
            bill: 0,
            basic: (fingerprint as u32).max(has_content.into()),
            place: (fingerprint >> 48) as u16,
        },
        minute,
        // Without `version:` this is a hash of the source row.
        version: match version {
            0 => Version::None,
            field => Version::Field(field.to_le_bytes()),
        },
        is_fixed: false,
    })
}
