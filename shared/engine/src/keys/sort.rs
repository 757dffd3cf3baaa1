//! Sorts a run's claims in bounded memory.
//!
//! Keys are hashes, so their first byte parts them evenly, and the next four leave next to nothing
//! to compare. Each part waits in a temporary file until its turn.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use super::KeyEntry;
use super::entry::StoredEntry;
use crate::sorter::{Rank, Sorted, Sorter};

const PARTITIONS: usize = 256;
const BUFFER_BYTES: usize = 32 << 10;
/// A larger partition, from a huge run or from many equal keys, goes through the general sorter.
const BATCH_CLAIMS_MAX: usize = if cfg!(test) { 2_000 } else { 1 << 17 };
const SORTER_MEMORY_BYTES: usize = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Claim {
    pub entry: KeyEntry,
    /// Its key still lacks the count of earlier equal rows.
    pub is_unnumbered: bool,
}

impl Claim {
    #[inline(always)]
    fn write(&self, out: &mut Vec<u8>) {
        out.push(self.is_unnumbered.into());
        self.entry.write(out);
    }
}

#[derive(Clone, Copy)]
pub struct StoredClaim<'a> {
    pub entry: StoredEntry<'a>,
    pub is_unnumbered: bool,
}

impl<'a> StoredClaim<'a> {
    #[inline(always)]
    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        Some(Self {
            is_unnumbered: *rest.split_off_first()? != 0,
            entry: StoredEntry::take(rest)?,
        })
    }

    /// `place` is as in [`SortedClaims::order`].
    #[inline(always)]
    fn at(bytes: &'a [u8], place: u64) -> Self {
        Self::take(&mut &bytes[place as u32 as usize..]).expect("a claim starts there")
    }

    #[inline(always)]
    pub fn decode(self) -> Claim {
        Claim {
            entry: self.entry.decode(),
            is_unnumbered: self.is_unnumbered,
        }
    }

    #[inline(always)]
    fn rank(self) -> Rank {
        let entry = self.entry.decode();
        (entry.key.value(), entry.ordinal)
    }
}

#[derive(Default)]
struct Partition {
    claims: usize,
    spilled: Vec<Stretch>,
    /// What it has spilled is out of order. Otherwise that ends at `last`.
    is_shuffled: bool,
    last: Rank,
    buffer: Vec<u8>,
}

/// Of the file.
#[derive(Clone, Copy)]
struct Stretch {
    start: u64,
    length: usize,
    first: Rank,
}

impl Partition {
    /// Under `key: source` a file's keys share a partition and come in order. Each stretch can then
    /// be sorted by itself, with the unspilled claims that belong in it.
    fn split_if_ordered(self) -> Vec<Self> {
        if self.is_shuffled || self.spilled.is_empty() {
            return vec![self];
        }
        let piece = |stretch: &Stretch| Self {
            spilled: vec![*stretch],
            ..Self::default()
        };
        let mut pieces: Vec<_> = self.spilled.iter().map(piece).collect();
        for (start, claim) in claims(&self.buffer) {
            let later = self
                .spilled
                .partition_point(|stretch| stretch.first <= claim.rank());
            let stored = &self.buffer[start..=start + claim.entry.0.len()];
            pieces[later.saturating_sub(1)]
                .buffer
                .extend_from_slice(stored);
        }
        pieces
    }
}

pub struct ClaimSorter {
    partitions: Vec<Partition>,
    file: Option<File>,
    file_bytes: u64,
}

impl Default for ClaimSorter {
    fn default() -> Self {
        Self {
            partitions: (0..PARTITIONS).map(|_| Partition::default()).collect(),
            file: None,
            file_bytes: 0,
        }
    }
}

impl ClaimSorter {
    #[inline(always)]
    pub fn push(&mut self, claim: Claim) -> io::Result<()> {
        let number = usize::from(claim.entry.key.0[0]);
        let partition = &mut self.partitions[number];
        claim.write(&mut partition.buffer);
        partition.claims += 1;
        if partition.buffer.len() + 1 + KeyEntry::BYTES_MAX >= BUFFER_BYTES {
            self.spill(number)?;
        }
        Ok(())
    }

    #[cold]
    fn spill(&mut self, number: usize) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let Partition {
            spilled,
            is_shuffled,
            last,
            buffer,
            ..
        } = &mut self.partitions[number];
        file.write_all(buffer)?;
        let mut ranks = claims(buffer).map(|(_, claim)| claim.rank()).peekable();
        spilled.push(Stretch {
            start: self.file_bytes,
            length: buffer.len(),
            first: *ranks.peek().expect("it is full"),
        });
        *is_shuffled = *is_shuffled || !ranks.all(|rank| std::mem::replace(last, rank) <= rank);
        drop(ranks);
        self.file_bytes += buffer.len() as u64;
        buffer.clear();
        Ok(())
    }

    pub fn finish(self) -> SortedClaims {
        let filled = self
            .partitions
            .into_iter()
            .filter(|partition| partition.claims > 0);
        SortedClaims {
            partitions: Vec::from_iter(filled.flat_map(Partition::split_if_ordered)).into_iter(),
            file: self.file,
            large: None,
            bytes: Vec::new(),
            order: Vec::new(),
        }
    }
}

pub struct SortedClaims {
    partitions: std::vec::IntoIter<Partition>,
    file: Option<File>,
    /// The rest of a large partition.
    large: Option<Sorted>,
    bytes: Vec<u8>,
    /// For each claim in `bytes`: four bytes of its key, and then where it starts.
    order: Vec<u64>,
}

impl SortedClaims {
    /// The next claims, by key and then by ordinal.
    pub fn next_batch(&mut self) -> io::Result<Option<impl Iterator<Item = StoredClaim<'_>>>> {
        self.bytes.clear();
        self.order.clear();
        if self.large.is_none() {
            match self.partitions.next() {
                None => return Ok(None),
                Some(partition) if partition.claims > BATCH_CLAIMS_MAX => {
                    self.large = Some(self.sort_large(&partition)?);
                }
                Some(partition) => self.sort_small(&partition)?,
            }
        }
        while let Some(large) = &mut self.large
            && self.order.len() < BATCH_CLAIMS_MAX / 8
        {
            match large.next_record()? {
                Some((_, claim)) => {
                    self.order.push(self.bytes.len() as u64);
                    self.bytes.extend_from_slice(claim);
                }
                None => self.large = None,
            }
        }
        let bytes = &self.bytes;
        Ok(Some(
            self.order
                .iter()
                .map(|place| StoredClaim::at(bytes, *place)),
        ))
    }

    fn read_back(&mut self, Stretch { start, length, .. }: Stretch) -> io::Result<()> {
        let file = self.file.as_mut().expect("a stretch was written to it");
        let held = self.bytes.len();
        self.bytes.resize(held + length, 0);
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut self.bytes[held..])
    }

    fn sort_small(&mut self, partition: &Partition) -> io::Result<()> {
        for stretch in &partition.spilled {
            self.read_back(*stretch)?;
        }
        self.bytes.extend_from_slice(&partition.buffer);
        let bytes = &self.bytes;
        for (start, claim) in claims(bytes) {
            let digits = (claim.entry.key().value() >> 88) as u32;
            self.order.push(u64::from(digits) << 32 | start as u64);
        }
        self.order.sort_unstable();
        for alike in self.order.chunk_by_mut(|one, next| one >> 32 == next >> 32) {
            if alike.len() > 1 {
                alike.sort_by_key(|place| StoredClaim::at(bytes, *place).rank());
            }
        }
        Ok(())
    }

    fn sort_large(&mut self, partition: &Partition) -> io::Result<Sorted> {
        let mut sorter = Sorter::new(SORTER_MEMORY_BYTES);
        let mut push_all = |bytes: &[u8]| {
            claims(bytes).try_for_each(|(start, claim)| {
                sorter.push(claim.rank(), &bytes[start..=start + claim.entry.0.len()])
            })
        };
        for stretch in &partition.spilled {
            self.bytes.clear();
            self.read_back(*stretch)?;
            push_all(&self.bytes)?;
        }
        push_all(&partition.buffer)?;
        self.bytes.clear();
        sorter.finish()
    }
}

/// Each with its start.
#[inline(always)]
fn claims(bytes: &[u8]) -> impl Iterator<Item = (usize, StoredClaim<'_>)> {
    let mut rest = bytes;
    std::iter::from_fn(move || Some((bytes.len() - rest.len(), StoredClaim::take(&mut rest)?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;
    use crate::keys::Kind;

    #[test]
    fn sorts_as_the_standard_library_does_however_keys_are_spread() {
        for seed in 0..24 {
            let mut random = fastrand::Rng::with_seed(seed);
            // From evenly spread keys, through a few crowded partitions, to one key.
            let mask = [u128::MAX, u128::MAX >> 6, 0xff, 0][seed as usize % 4];
            let claim = |ordinal| Claim {
                entry: KeyEntry::new(
                    Key::from_value(random.u128(..) & mask),
                    Kind::Record,
                    ordinal,
                ),
                is_unnumbered: random.bool(),
            };
            let count: u32 = [1, 1_900, 7_900][seed as usize % 3];
            let mut expected: Vec<_> = (0..count).rev().map(claim).collect();
            // Or all in order, but for the last few.
            if seed >= 12 {
                expected[..count.saturating_sub(5) as usize]
                    .sort_by_key(|claim| (claim.entry.key, claim.entry.ordinal));
            }
            let mut sorter = ClaimSorter::default();
            for claim in &expected {
                sorter.push(*claim).unwrap();
            }
            expected.sort_by_key(|claim| (claim.entry.key, claim.entry.ordinal));
            let mut sorted = sorter.finish();
            let mut found = Vec::new();
            while let Some(batch) = sorted.next_batch().unwrap() {
                found.extend(batch.map(StoredClaim::decode));
            }
            assert!(found == expected, "seed {seed}");
        }
    }
}
