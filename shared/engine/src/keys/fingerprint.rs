//! What a key's entry keeps of its record, to tell a repeat from a change.

use xxhash_rust::xxh3::xxh3_64;

/// Hashes, each 0 where it is not known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint {
    /// Of account, subscription, charge, unit, quantity, start, end and `of`.
    pub bill: u32,
    /// Of what version 1 compared, which is all that its entries hold. Under `overwrite` that is
    /// the whole record.
    pub basic: u32,
    /// Of where the vendor keeps the record, if not under its key.
    pub place: u16,
}

impl Fingerprint {
    /// Agrees with every other: the key alone says that two records are the same.
    pub const ANY: Self = Self {
        bill: 0,
        basic: 0,
        place: 0,
    };

    #[inline]
    pub fn hash(bytes: &[u8]) -> u32 {
        (xxh3_64(bytes) as u32).max(1)
    }

    /// For an entry that belongs to something other than a record: a key, or a file.
    pub fn of_owner(owner: &[u8]) -> Self {
        Self {
            bill: ((xxh3_64(owner) >> 32) as u32).max(1),
            basic: Self::hash(owner),
            place: 0,
        }
    }

    pub fn kept_under(self, marker: &[u8]) -> Self {
        let place = ((xxh3_64(marker) >> 48) as u16).max(1);
        Self { place, ..self }
    }

    pub fn is_any(self) -> bool {
        self.bill == 0 && self.basic == 0
    }

    pub fn same_bill(self, other: Self) -> bool {
        if self.bill != 0 && other.bill != 0 {
            return self.bill == other.bill;
        }
        agree(self.basic, other.basic)
    }

    pub fn same_content(self, other: Self) -> bool {
        agree(self.bill, other.bill) && agree(self.basic, other.basic)
    }

    pub fn same_place(self, other: Self) -> bool {
        self.place == other.place
    }
}

fn agree(one: u32, other: u32) -> bool {
    one == 0 || other == 0 || one == other
}
