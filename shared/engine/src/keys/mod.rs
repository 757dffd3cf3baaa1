//! Record keys. A tenant's index is a few immutable sorted tables in object storage, and a run's
//! claims are one more. Checking a run is then a merge, with no read or write per record.

mod entry;
mod judge;
mod merge;
mod table;
#[cfg(test)]
mod tests;

pub use entry::{Fingerprint, KeyEntry, Kind};
pub use judge::Judge;
pub use merge::{Input, merge_into_index};
pub use table::{TableCache, TableStore, TableWriter};

pub use crate::stored::key_table::KeyTable;
