//! Record keys. A tenant's index is a few immutable sorted tables in object storage, and a run's
//! claims are one more. Checking a run is then a merge, with no read or write per record.

mod entry;
mod find;
mod fingerprint;
mod judge;
mod judgement;
mod levels;
mod merge;
mod sort;
mod table;
#[cfg(test)]
mod tests;
mod version_1;
mod writer;

pub use entry::{KeyEntry, Kind, Version};
pub use find::KEYS_PER_LOOK_UP;
pub use fingerprint::Fingerprint;
pub use judge::Judge;
pub use judgement::{Conflict, Judgement, Repeats};
pub use merge::{Input, compact_index, merge_into_index};
pub use sort::{Claim, ClaimSorter, StoredClaim};
pub use table::{TABLE_VERSION, TableCache, TableStore};
pub use writer::TableWriter;

pub use crate::stored::key_table::KeyTable;
