//! Aggregates outlive runs. A run's close folds its records into the parts that wait, and leaves
//! evidence of each. A flush combines the parts that are due with what was flushed before, and
//! stages the differences as a run of its own.

mod evidence;
mod evidence_reader;
mod flush;
mod fold;
mod table;
#[cfg(test)]
mod tests;
mod text_column;

pub use evidence_reader::{Accrued, EvidenceReader};
pub use flush::{Difference, Flush};
pub use fold::fold_run;
pub use table::{AggregateStore, Entry, Older};

use crate::stored::tenant::Tenant;
use crate::{Engine, Key};

/// Within a tenant's keys folder.
pub const AGGREGATE_FILES: &str = "aggregates/";

impl Engine {
    pub(crate) fn aggregate_store(&self, tenant: Key) -> AggregateStore<'_> {
        let folder = self.folder(Tenant::keys_folder(tenant) + AGGREGATE_FILES);
        AggregateStore::new(folder, &*self.ports.clock)
    }
}
