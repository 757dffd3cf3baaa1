//! A map whose keys are hashes already.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

pub type ByHash<T> = HashMap<u128, T, BuildHasherDefault<Hashed>>;

#[derive(Default)]
pub struct Hashed(u64);

impl Hasher for Hashed {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = u64::from_le_bytes(*bytes.first_chunk().expect("keys have 16 bytes"));
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
