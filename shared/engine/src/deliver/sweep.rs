//! Deletes what interrupted work left behind: files that were staged but never committed, and key
//! tables that the index does not name.

use std::collections::BTreeSet;
use std::time::Duration;

use super::holder::Holder;
use crate::keys::Table;
use crate::{Result, RunId};

/// No stager works this long, so older files that no run names will never be named.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

impl Holder<'_> {
    pub async fn sweep(&self) {
        self.tenure.state().tenant_mut().swept = self.engine.now();
        if let Err(error) = self.sweep_tables().await.and(self.sweep_work().await) {
            tracing::warn!(%error, "cannot delete leftovers");
        }
    }

    async fn sweep_tables(&self) -> Result<()> {
        let folder = self.engine.key_shelf(self.tenure.id).folder;
        let names = folder.names("tables/").await?;
        // Only a holder that is still the holder after the listing knows the index.
        self.tenure.state().tenant_mut();
        self.tenure.save().await?;
        let used: BTreeSet<String> = self
            .tenure
            .state()
            .tenant()
            .tables
            .iter()
            .flat_map(Table::files)
            .collect();
        let unused: Vec<_> = names
            .iter()
            .filter(|name| !used.contains(*name))
            .map(|name| folder.key(name))
            .collect();
        folder.objects.delete(&unused).await
    }

    async fn sweep_work(&self) -> Result<()> {
        let work = self.engine.folder(format!("work/{}/", self.links.vendor));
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
