//! Quick ways to fill a set of ordinals. A bitmap's own `insert` searches for each one's place.

use std::ops::Range;

use roaring::RoaringBitmap;

use crate::stored::Numbers;

/// For ordinals that mostly follow each other.
#[derive(Default)]
pub struct Stretches {
    earlier: Numbers,
    last: Range<u32>,
}

impl Stretches {
    #[inline(always)]
    pub fn insert(&mut self, ordinal: u32) {
        if ordinal != self.last.end {
            self.begin_at(ordinal);
        }
        self.last.end += 1;
    }

    fn begin_at(&mut self, ordinal: u32) {
        let ended = std::mem::replace(&mut self.last, ordinal..ordinal);
        match ended.len() {
            1 => drop(self.earlier.insert(ended.start)),
            _ => drop(self.earlier.insert_range(ended)),
        }
    }

    /// Leaves it empty.
    pub fn take(&mut self) -> Numbers {
        self.begin_at(0);
        std::mem::take(&mut self.earlier)
    }
}

/// For many ordinals in no order.
#[derive(Default)]
pub struct Scattered {
    /// A bit for each ordinal. Only the pages that have any are there.
    pages: Vec<Option<Box<[u8; PAGE_BYTES]>>>,
}

const PAGE_BYTES: usize = 8192;

impl Scattered {
    #[inline]
    pub fn insert(&mut self, ordinal: u32) {
        let byte = ordinal as usize / 8;
        let page = byte / PAGE_BYTES;
        if self.pages.len() <= page {
            self.pages.resize(page + 1, None);
        }
        let page = self.pages[page].get_or_insert_with(|| Box::new([0; PAGE_BYTES]));
        page[byte % PAGE_BYTES] |= 1 << (ordinal % 8);
    }

    pub fn finish(self) -> Numbers {
        let mut all = RoaringBitmap::new();
        for (first, page) in (0..).step_by(PAGE_BYTES * 8).zip(&self.pages) {
            if let Some(page) = page {
                all |= RoaringBitmap::from_lsb0_bytes(first, &page[..]);
            }
        }
        Numbers(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_hold_what_a_bitmap_would() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut expected = RoaringBitmap::new();
            let mut stretches = Stretches::default();
            let mut scattered = Scattered::default();
            let limit = [10, 70_000, 1 << 29][seed as usize % 3];
            for _ in 0..random.usize(..30) {
                let first = random.u32(..limit);
                let length = random.choice([1, 2, 4096, 4097]).unwrap();
                for ordinal in first..first + length {
                    expected.insert(ordinal);
                    stretches.insert(ordinal);
                    scattered.insert(ordinal);
                }
            }
            assert!(stretches.take().iter().eq(&expected), "seed {seed}");
            assert!(scattered.finish().iter().eq(&expected), "seed {seed}");
            assert!(stretches.take().is_empty());
        }
    }
}
