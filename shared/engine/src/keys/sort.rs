//! Sorts a run's claims in bounded memory.
//!
//! Keys are hashes, so their first byte parts them evenly, and a counting sort on the next bits
//! leaves next to nothing to compare. Each part waits in a temporary file until its turn.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use super::{KeyEntry, Kind};
use crate::Key;
use crate::sorter::{Sorted, Sorter};

const PARTITIONS: usize = 256;
const BUFFER_BYTES: usize = 32 << 10;
/// A larger partition, from a huge run or from many equal keys, goes through the general sorter.
const COUNTED_CLAIMS_MAX: usize = if cfg!(test) { 2_000 } else { 1 << 17 };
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

    #[inline(always)]
    fn read(rest: &mut &[u8]) -> Option<Self> {
        Some(Self {
            is_unnumbered: *rest.split_off_first()? != 0,
            entry: KeyEntry::read(rest)?,
        })
    }

    #[inline(always)]
    fn rank(&self) -> (u128, u32) {
        (self.entry.key.value(), self.entry.ordinal)
    }
}

#[derive(Default)]
struct Partition {
    claims: usize,
    /// Each stretch's place in the file, and its length.
    spilled: Vec<(u64, usize)>,
    buffer: Vec<u8>,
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
        if partition.buffer.len() + KeyEntry::BYTES_MAX >= BUFFER_BYTES {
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
            spilled, buffer, ..
        } = &mut self.partitions[number];
        file.write_all(buffer)?;
        spilled.push((self.file_bytes, buffer.len()));
        self.file_bytes += buffer.len() as u64;
        buffer.clear();
        Ok(())
    }

    pub fn finish(mut self) -> SortedClaims {
        self.partitions.retain(|partition| partition.claims > 0);
        SortedClaims {
            partitions: self.partitions.into_iter(),
            file: self.file,
            large: None,
            bytes: Vec::new(),
            starts: Vec::new(),
            batch: Vec::new(),
        }
    }
}

pub struct SortedClaims {
    partitions: std::vec::IntoIter<Partition>,
    file: Option<File>,
    /// The rest of a large partition.
    large: Option<Sorted>,
    bytes: Vec<u8>,
    starts: Vec<u32>,
    batch: Vec<Claim>,
}

impl SortedClaims {
    /// The next claims, by key and then by ordinal.
    pub fn next_batch(&mut self) -> io::Result<Option<&[Claim]>> {
        if let Some(large) = &mut self.large {
            self.batch.clear();
            while self.batch.len() < COUNTED_CLAIMS_MAX / 8 {
                let Some((_, mut claim)) = large.next_record()? else {
                    self.large = None;
                    break;
                };
                self.batch.extend(Claim::read(&mut claim));
            }
            return Ok(Some(&self.batch));
        }
        let Some(partition) = self.partitions.next() else {
            return Ok(None);
        };
        if partition.claims > COUNTED_CLAIMS_MAX {
            self.large = Some(self.sort_large(&partition)?);
            return self.next_batch();
        }
        self.bytes.clear();
        for stretch in &partition.spilled {
            self.read_back(*stretch)?;
        }
        self.bytes.extend_from_slice(&partition.buffer);
        self.count_into_order(partition.claims);
        Ok(Some(&self.batch))
    }

    fn read_back(&mut self, (start, length): (u64, usize)) -> io::Result<()> {
        let file = self.file.as_mut().expect("a stretch was written to it");
        let held = self.bytes.len();
        self.bytes.resize(held + length, 0);
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut self.bytes[held..])
    }

    /// Sorts the claims in `bytes` into `batch`.
    fn count_into_order(&mut self, count: usize) {
        let bits = count.ilog2() + 2;
        let digit = |claim: &Claim| (claim.rank().0 << 8 >> (128 - bits)) as usize;
        self.starts.clear();
        self.starts.resize(1 << bits, 0);
        for claim in claims(&self.bytes) {
            self.starts[digit(&claim)] += 1;
        }
        let mut total = 0;
        for start in &mut self.starts {
            total += std::mem::replace(start, total);
        }
        let overwritten = Claim {
            entry: KeyEntry::new(Key::default(), Kind::Freed, 0),
            is_unnumbered: false,
        };
        self.batch.resize(count, overwritten);
        for claim in claims(&self.bytes) {
            let start = &mut self.starts[digit(&claim)];
            self.batch[*start as usize] = claim;
            *start += 1;
        }
        for alike in (self.batch).chunk_by_mut(|one, next| digit(one) == digit(next)) {
            alike.sort_unstable_by_key(Claim::rank);
        }
    }

    fn sort_large(&mut self, partition: &Partition) -> io::Result<Sorted> {
        let mut sorter = Sorter::new(SORTER_MEMORY_BYTES);
        let mut encoded = Vec::new();
        let mut push_all = |bytes: &[u8]| {
            claims(bytes).try_for_each(|claim| {
                encoded.clear();
                claim.write(&mut encoded);
                sorter.push(claim.rank(), &encoded)
            })
        };
        for stretch in &partition.spilled {
            self.bytes.clear();
            self.read_back(*stretch)?;
            push_all(&self.bytes)?;
        }
        push_all(&partition.buffer)?;
        sorter.finish()
    }
}

#[inline(always)]
fn claims(mut bytes: &[u8]) -> impl Iterator<Item = Claim> {
    std::iter::from_fn(move || Claim::read(&mut bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_as_the_standard_library_does_however_keys_are_spread() {
        for seed in 0..12 {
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
            let count = [1, 1_900, 7_900][seed as usize % 3];
            let mut expected: Vec<_> = (0..count).rev().map(claim).collect();
            let mut sorter = ClaimSorter::default();
            for claim in &expected {
                sorter.push(*claim).unwrap();
            }
            expected.sort_by_key(Claim::rank);
            let mut sorted = sorter.finish();
            let mut found = Vec::new();
            while let Some(batch) = sorted.next_batch().unwrap() {
                found.extend_from_slice(batch);
            }
            assert!(found == expected, "seed {seed}");
        }
    }
}
