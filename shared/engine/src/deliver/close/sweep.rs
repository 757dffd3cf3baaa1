//! Deletes what interrupted work left behind: files that were staged but never committed, and key
//! tables that the index does not name.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::deliver::worker::TenantWorker;
use crate::keys::KeyTable;
use crate::{Result, RunId};

/// No stager works this long, so older files that no run names will never be named.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

impl TenantWorker<'_> {
    pub async fn sweep(&self) {
        self.leased.state().tenant_mut().swept = self.engine.now();
        if let Err(error) = self.sweep_tables().await.and(self.sweep_work().await) {
            tracing::warn!(%error, "cannot delete leftovers");
        }
    }

    async fn sweep_tables(&self) -> Result<()> {
        let folder = self.engine.key_store(self.leased.id).folder;
        let names = folder.names("tables/").await?;
        // Only a worker that is still the worker after the listing knows the index.
        self.leased.state().tenant_mut();
        self.leased.save().await?;
        let used: BTreeSet<String> = self
            .leased
            .state()
            .tenant()
            .tables
            .iter()
            .flat_map(KeyTable::files)
            .collect();
        let unused: Vec<_> = names
            .iter()
            .filter(|name| !used.contains(*name))
            .map(|name| folder.key(name))
            .collect();
        folder.objects.delete(&unused).await
    }

    async fn sweep_work(&self) -> Result<()> {
        let work = self
            .engine
            .folder(format!("work/{}/", self.connections.vendor));
        let names = work.names("").await?;
        let folders: BTreeSet<&str> = names
            .iter()
            .filter_map(|name| name.split_inclusive('/').next())
            .collect();
        for folder in folders {
            // A folder's name is the run's id, a dot, and an id that says when staging began.
            let mut ids = folder
                .trim_end_matches('/')
                .split('.')
                .map(str::parse::<RunId>);
            let (Some(Ok(id)), Some(Ok(staging))) = (ids.next(), ids.next()) else {
                continue;
            };
            let prefix = work.key(folder);
            if staging.time() + ABANDONED_AFTER <= self.engine.now()
                && self
                    .engine
                    .find_run(id)
                    .await?
                    .is_none_or(|(_, run)| run.data.work.folder != prefix)
            {
                self.engine.folder(prefix).clear().await?;
            }
        }
        Ok(())
    }
}
