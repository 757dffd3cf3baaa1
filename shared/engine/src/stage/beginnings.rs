//! Under `key: source`, keys for a file's beginnings. They show that one file begins with another,
//! whichever of the two comes first.
//!
//! Only some rows are sampled: the first 16, and then 8 for each doubling. Stored keys are made
//! from them, so that choice may not change.

use std::collections::BTreeMap;

use crate::Key;
use crate::keys::{Fingerprint, KeyEntry, Kind};

/// A longer file counts without its last row, which may have been cut off or may be a total.
const WHOLE_ROWS_MAX: u32 = 3;

#[derive(Default)]
pub struct Beginnings {
    /// By the number of rows up to and with this one. A hand-over's rows come in any order.
    samples: BTreeMap<u32, Key>,
    rows: u32,
}

impl Beginnings {
    #[inline]
    pub fn note(&mut self, number: u32, content: impl FnOnce() -> Key) {
        let count = number + 1;
        self.rows = self.rows.max(count);
        if count.trailing_zeros() + 3 >= count.ilog2() {
            self.samples.insert(count, content());
        }
    }

    /// `stem` stands for the file.
    pub fn entries(&self, first_name: &str, stem: Key) -> Vec<KeyEntry> {
        let counted = (self.rows.saturating_sub(1)).max(self.rows.min(WHOLE_ROWS_MAX));
        let whole = self.samples.range(..=counted).next_back();
        let mut key = Key::of("beginning", &[first_name.as_bytes()]);
        let entry = |sample: (&u32, &Key)| {
            let (count, content) = sample;
            key = Key::of("beginning", &[&key.0, &count.to_le_bytes(), &content.0]);
            let kind = if Some(sample) == whole {
                Kind::Whole
            } else {
                Kind::Beginning
            };
            KeyEntry {
                fingerprint: Fingerprint::of_owner(&stem.0),
                ..KeyEntry::new(key, kind, count - 1)
            }
        };
        self.samples.iter().map(entry).collect()
    }
}
