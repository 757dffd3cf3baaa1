//! What corrections have taken from runs.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::ports::Scan;
use crate::stored::correction::{WITHDRAWN, Withdrawn, WithdrawnFile};
use crate::stored::read_document;
use crate::{Engine, Result, RunId};

const PAGE_DOCUMENTS: usize = 500;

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
        let mut after = since
            .max(Timestamp::UNIX_EPOCH)
            .strftime("%Y%m%d")
            .to_string();
        loop {
            let scan = Scan {
                after: Some(&after),
                descending: false,
                limit: PAGE_DOCUMENTS,
            };
            let page = self.ledger().scan(WITHDRAWN, scan).await?;
            for document in &page {
                let file: WithdrawnFile = read_document(document)?.data;
                all.insert(file.run, self.load_withdrawn(&file).await?);
            }
            match page.get(PAGE_DOCUMENTS - 1) {
                Some(last) => after.clone_from(&last.id),
                None => return Ok(all),
            }
        }
    }

    async fn load_withdrawn(&self, stored: &WithdrawnFile) -> Result<Withdrawn> {
        self.key_store(stored.tenant)
            .folder
            .load(&stored.file)
            .await
    }
}
