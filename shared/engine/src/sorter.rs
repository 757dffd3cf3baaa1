//! Sorts any amount of data in bounded memory, through one temporary file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;

/// What records are sorted by: a key, then a number that orders equal keys.
pub type Rank = (u128, u32);

const HEADER_BYTES: usize = 24;
/// Shared among the spilled stretches while they are merged.
const MERGE_BUFFER_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
struct Held {
    key: u128,
    order: u32,
    start: u32,
    length: u32,
}

pub struct Sorter {
    memory_bytes: usize,
    payloads: Vec<u8>,
    held: Vec<Held>,
    file: Option<File>,
    stretches: Vec<Range<u64>>,
}

impl Sorter {
    pub fn new(memory_bytes: usize) -> Self {
        Self {
            memory_bytes,
            payloads: Vec::new(),
            held: Vec::new(),
            file: None,
            stretches: Vec::new(),
        }
    }

    pub fn push(&mut self, (key, order): Rank, payload: &[u8]) -> io::Result<()> {
        self.held.push(Held {
            key,
            order,
            start: self.payloads.len() as u32,
            length: payload.len() as u32,
        });
        self.payloads.extend_from_slice(payload);
        if self.payloads.len() + size_of_val(&*self.held) >= self.memory_bytes {
            self.spill()?;
        }
        Ok(())
    }

    fn sort(&mut self) {
        self.held
            .sort_unstable_by_key(|held| (held.key, held.order));
    }

    fn spill(&mut self) -> io::Result<()> {
        self.sort();
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let start = file.stream_position()?;
        let mut out = BufWriter::with_capacity(256 << 10, file);
        for held in self.held.drain(..) {
            out.write_all(&held.key.to_le_bytes())?;
            out.write_all(&held.order.to_le_bytes())?;
            out.write_all(&held.length.to_le_bytes())?;
            out.write_all(&self.payloads[held.start as usize..][..held.length as usize])?;
        }
        self.stretches.push(start..out.stream_position()?);
        self.payloads.clear();
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Sorted> {
        if self.file.is_some() {
            self.spill()?;
        }
        self.sort();
        let Some(mut file) = self.file else {
            return Ok(Sorted(Kept::Memory {
                payloads: self.payloads,
                held: self.held.into_iter(),
            }));
        };
        let read_bytes = (MERGE_BUFFER_BYTES / self.stretches.len()).clamp(4 << 10, 256 << 10);
        let stretch = |unread| Stretch {
            unread,
            read_bytes,
            buffer: Vec::new(),
            record: 0..0,
        };
        let mut stretches: Vec<_> = self.stretches.into_iter().map(stretch).collect();
        let mut heads = BinaryHeap::new();
        for (index, stretch) in stretches.iter_mut().enumerate() {
            heads.extend(
                stretch
                    .advance(&mut file)?
                    .map(|rank| Reverse((rank, index))),
            );
        }
        Ok(Sorted(Kept::File {
            file,
            stretches,
            heads,
            started: false,
        }))
    }
}

pub struct Sorted(Kept);

enum Kept {
    Memory {
        payloads: Vec<u8>,
        held: std::vec::IntoIter<Held>,
    },
    File {
        file: File,
        stretches: Vec<Stretch>,
        heads: BinaryHeap<Reverse<(Rank, usize)>>,
        started: bool,
    },
}

impl Sorted {
    pub fn next_record(&mut self) -> io::Result<Option<(Rank, &[u8])>> {
        match &mut self.0 {
            Kept::Memory { payloads, held } => Ok(held.next().map(|held| {
                (
                    (held.key, held.order),
                    &payloads[held.start as usize..][..held.length as usize],
                )
            })),
            Kept::File {
                file,
                stretches,
                heads,
                started,
            } => {
                // The head that was lent out last time moves on only now.
                if std::mem::replace(started, true)
                    && let Some(mut head) = heads.peek_mut()
                {
                    let Reverse((_, index)) = *head;
                    match stretches[index].advance(file)? {
                        Some(rank) => *head = Reverse((rank, index)),
                        None => drop(std::collections::binary_heap::PeekMut::pop(head)),
                    }
                }
                Ok(heads
                    .peek()
                    .map(|&Reverse((rank, index))| (rank, stretches[index].payload())))
            }
        }
    }
}

struct Stretch {
    unread: Range<u64>,
    read_bytes: usize,
    buffer: Vec<u8>,
    /// The current record, within `buffer`.
    record: Range<usize>,
}

impl Stretch {
    fn payload(&self) -> &[u8] {
        &self.buffer[self.record.start + HEADER_BYTES..self.record.end]
    }

    fn advance(&mut self, file: &mut File) -> io::Result<Option<Rank>> {
        self.record.start = self.record.end;
        if self.record.start == self.buffer.len() && self.unread.is_empty() {
            return Ok(None);
        }
        let header = self.fill(file, HEADER_BYTES)?;
        let number =
            |at: usize| u32::from_le_bytes(*header[at..].first_chunk().expect("in the header"));
        let rank = (
            u128::from_le_bytes(*header.first_chunk().expect("in the header")),
            number(16),
        );
        let length = HEADER_BYTES + number(20) as usize;
        self.fill(file, length)?;
        self.record.end = self.record.start + length;
        Ok(Some(rank))
    }

    /// Has at least `bytes` of the current record in the buffer.
    fn fill(&mut self, file: &mut File, bytes: usize) -> io::Result<&[u8]> {
        if self.buffer.len() - self.record.start < bytes {
            self.buffer.drain(..std::mem::take(&mut self.record).start);
            let wanted = self.read_bytes.max(bytes) - self.buffer.len();
            let length = (self.unread.end - self.unread.start).min(wanted as u64);
            let held = self.buffer.len();
            self.buffer.resize(held + length as usize, 0);
            // One long record must not leave every stretch with a buffer of its size.
            self.buffer.shrink_to(self.read_bytes);
            file.seek(SeekFrom::Start(self.unread.start))?;
            file.read_exact(&mut self.buffer[held..])?;
            self.unread.start += length;
        }
        Ok(&self.buffer[self.record.start..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_as_the_standard_library_does_with_any_memory() {
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut sorter = Sorter::new(random.usize(1..200_000));
            let mut expected: Vec<(Rank, Vec<u8>)> = (0..random.u32(..600))
                .map(|order| {
                    let length = if random.u8(..100) == 0 {
                        300_000
                    } else {
                        random.usize(..200)
                    };
                    ((random.u128(..40), order), vec![random.u8(..); length])
                })
                .collect();
            for (rank, payload) in &expected {
                sorter.push(*rank, payload).unwrap();
            }
            expected.sort();
            let (mut sorted, mut found) = (sorter.finish().unwrap(), Vec::new());
            while let Some((rank, payload)) = sorted.next_record().unwrap() {
                found.push((rank, payload.to_vec()));
            }
            assert!(found == expected, "seed {seed}");
        }
    }
}
