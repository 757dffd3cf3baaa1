//! What a file bills, in one key that depends on neither its stream, its format nor its order.

use crate::Key;
use crate::keys::KeyEntry;

#[derive(Default)]
pub struct Digest {
    records: u64,
    sum: u64,
}

impl Digest {
    #[inline]
    pub fn add(&mut self, record: &KeyEntry) {
        let bits = u64::from(record.fingerprint.bill) << 32 | u64::from(record.minute);
        // Mixed, or files whose minutes add up alike would differ in only 32 bits.
        let product = u128::from(bits) * 0x9e37_79b9_7f4a_7c15;
        self.sum = (self.sum).wrapping_add(product as u64 ^ (product >> 64) as u64);
        self.records += 1;
    }

    pub fn key(&self) -> Option<Key> {
        let (records, sum) = (self.records.to_le_bytes(), self.sum.to_le_bytes());
        (self.records > 0).then(|| Key::of("digest", &[&records, &sum]))
    }
}
