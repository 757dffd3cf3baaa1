//! Under `key: source`, which of a file's rows a tenant has been billed for.

use crate::ports::{Change, Expect};
use crate::stored::tenant::SourceState;
use crate::stored::{Numbers, to_work_file};
use crate::{Engine, Key, Result};

/// A [`SourceState`] with its rows loaded. A file that is not known has none.
pub struct BilledRows {
    pub records: Option<u64>,
    pub ordinals: Numbers,
    tenant: Key,
    stem: Key,
}

impl BilledRows {
    pub fn none(tenant: Key, stem: Key) -> Self {
        Self {
            records: None,
            ordinals: Numbers::default(),
            tenant,
            stem,
        }
    }

    pub async fn read(engine: &Engine, tenant: Key, stem: Key) -> Result<Self> {
        let mut rows = Self::none(tenant, stem);
        let document = SourceState::document(tenant, stem);
        if let Some(stored) = document.get::<SourceState>(engine.ledger()).await? {
            let folder = engine.key_store(tenant).folder;
            rows.records = stored.data.records;
            rows.ordinals = folder.load(&stored.data.billed).await?;
        }
        Ok(rows)
    }

    /// The change counts once the tenant's lease has committed it.
    pub async fn store(&self, engine: &Engine) -> Result<Change> {
        let folder = engine.key_store(self.tenant).folder;
        let name = format!("sources/{:016x}", engine.random());
        let file = to_work_file(&self.ordinals);
        let state = SourceState {
            records: self.records,
            billed: folder
                .store(name, file, SourceState::INLINE_BYTES_MAX)
                .await?,
        };
        let document = SourceState::document(self.tenant, self.stem);
        Ok(document.put(Expect::Anything, engine.random(), &state))
    }
}
