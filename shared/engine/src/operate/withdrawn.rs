//! What corrections have taken from runs.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::stored::correction::{WITHDRAWN, Withdrawn, WithdrawnFile};
use crate::stored::read_all;
use crate::{Engine, Result, RunId};

impl Engine {
    pub(crate) async fn withdrawn_from(&self, run: RunId) -> Result<Withdrawn> {
        match WithdrawnFile::document(run).get(self.ledger()).await? {
            Some(stored) => self.load_withdrawn(&stored.data).await,
            None => Ok(Withdrawn::default()),
        }
    }

    /// Of the runs that began at or after `since`, and perhaps some others.
    pub(crate) async fn withdrawals(&self, since: Timestamp) -> Result<BTreeMap<RunId, Withdrawn>> {
        let mut all = BTreeMap::new();
        let day = (since.max(Timestamp::UNIX_EPOCH).strftime("%Y%m%d")).to_string();
        let files = read_all::<WithdrawnFile>(self.ledger(), WITHDRAWN, Some(day));
        for file in files.await? {
            all.insert(file.run, self.load_withdrawn(&file).await?);
        }
        Ok(all)
    }

    async fn load_withdrawn(&self, stored: &WithdrawnFile) -> Result<Withdrawn> {
        self.key_store(stored.tenant)
            .folder
            .load(&stored.file)
            .await
    }
}
