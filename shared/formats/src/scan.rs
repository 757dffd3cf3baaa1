//! Finds bytes of interest in a text, sixteen at a time.
//!
//! `memchr` pays for a call at every find, which is most of the cost where they are ten bytes apart.

use wide::u8x16;

/// Sets the lanes that are sought.
pub(crate) trait Sought: Fn(u8x16) -> u8x16 {}

impl<F: Fn(u8x16) -> u8x16> Sought for F {}

#[inline(always)]
pub(crate) fn any_of<const N: usize>(bytes: [u8; N]) -> impl Sought {
    let sought = bytes.map(u8x16::splat);
    move |lanes: u8x16| {
        (sought.iter()).fold(u8x16::splat(0), |found, byte| found | lanes.simd_eq(*byte))
    }
}

/// A bit for each sought byte among the first `N`.
#[inline(always)]
fn bits<const N: usize>(bytes: &[u8], sought: &impl Sought) -> u64 {
    let of_block = |block: &[u8; N]| {
        let lanes = block.as_chunks().0.iter();
        lanes.rfold(0, |bits, lanes| {
            bits << 16 | u64::from(sought(u8x16::from_array(*lanes)).to_bitmask())
        })
    };
    match bytes.first_chunk() {
        Some(block) => of_block(block),
        None => {
            let mut padded = [0; N];
            padded[..bytes.len()].copy_from_slice(bytes);
            of_block(&padded) & !(u64::MAX << bytes.len())
        }
    }
}

/// The place of the first sought byte from `start` on.
#[inline(always)]
pub(crate) fn first(bytes: &[u8], mut start: usize, sought: impl Sought) -> Option<usize> {
    while start < bytes.len() {
        match bits::<16>(&bytes[start..], &sought) {
            0 => start += 16,
            bits => return Some(start + bits.trailing_zeros() as usize),
        }
    }
    None
}

const BLOCK_BYTES: usize = 64;

/// The places of the sought bytes, in order.
pub(crate) struct Places<'a, F> {
    bytes: &'a [u8],
    sought: F,
    block_start: usize,
    /// The block's places that are still to come.
    bits: u64,
}

impl<'a, F: Sought> Places<'a, F> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8], sought: F) -> Self {
        Self {
            bits: bits::<BLOCK_BYTES>(bytes, &sought),
            bytes,
            sought,
            block_start: 0,
        }
    }

    /// Passes the places before `start`, which must lie after the last one given.
    #[inline(always)]
    pub fn skip_to(&mut self, start: usize) {
        match start - self.block_start {
            passed @ ..BLOCK_BYTES => self.bits &= u64::MAX << passed,
            _ => self.load(start),
        }
    }

    #[inline(always)]
    fn load(&mut self, start: usize) {
        self.block_start = start;
        self.bits = bits::<BLOCK_BYTES>(self.bytes.get(start..).unwrap_or_default(), &self.sought);
    }
}

impl<F: Sought> Iterator for Places<'_, F> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            if self.block_start + BLOCK_BYTES >= self.bytes.len() {
                return None;
            }
            self.load(self.block_start + BLOCK_BYTES);
        }
        let place = self.block_start + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_a_plain_search_finds() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let rarity = random.u8(2..120);
            let length = random.usize(..200);
            let bytes: Vec<_> = (0..length).map(|_| random.u8(..rarity)).collect();
            let plainly = |start| (start..length).find(|at| bytes[*at] < 2);
            let mut places = Places::new(&bytes, any_of([0, 1]));
            let mut start = 0;
            loop {
                let found = places.next();
                assert_eq!(found, plainly(start), "seed {seed}");
                assert_eq!(first(&bytes, start, any_of([0, 1])), found, "seed {seed}");
                let Some(found) = found else { break };
                start = found + 1;
                if random.bool() {
                    start += random.usize(..80);
                    places.skip_to(start);
                }
            }
        }
    }
}
