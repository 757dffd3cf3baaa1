//! Deletes what interrupted work left behind: files that were staged but never committed, and key
//! tables that the index does not name.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::aggregates::AGGREGATE_FILES;
use crate::keys::KeyTable;
use crate::stored::work::RunFolder;
use crate::tenant::LeasedTenant;
use crate::{Result, RunId};

/// No stager works this long, so older files that no run names will never be named.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

pub async fn sweep(tenant: &LeasedTenant<'_>) {
    tenant.state().tenant_mut().swept = tenant.engine.now();
    if let Err(error) = sweep_tables(tenant).await.and(sweep_work(tenant).await) {
        tracing::warn!(%error, "cannot delete leftovers");
    }
}

async fn sweep_tables(tenant: &LeasedTenant<'_>) -> Result<()> {
    let folder = tenant.engine.key_store(tenant.lease.id).folder;
    let mut names = folder.names("tables/").await?;
    names.extend(folder.names(AGGREGATE_FILES).await?);
    // Only a worker that is still the worker after the listing knows the index.
    tenant.state().tenant_mut();
    tenant.lease.save().await?;
    let used: BTreeSet<String> = tenant
        .state()
        .tenant()
        .tables
        .iter()
        .flat_map(KeyTable::files)
        .collect();
    let aggregates: BTreeSet<String> = (tenant.state().all_aggregates())
        .flat_map(|(_, aggregates)| aggregates.tables())
        .map(|table| format!("{AGGREGATE_FILES}{}", table.name))
        .collect();
    let is_of_aggregates = |name: &str| {
        name.rsplit_once('/')
            .is_some_and(|(table, _)| aggregates.contains(table))
    };
    let unused: Vec<_> = names
        .iter()
        .filter(|name| !used.contains(*name) && !is_of_aggregates(name))
        .map(|name| folder.key(name))
        .collect();
    folder.objects.delete(&unused).await
}

async fn sweep_work(tenant: &LeasedTenant<'_>) -> Result<()> {
    let work = tenant
        .engine
        .folder(format!("work/{}/", tenant.connections.vendor));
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
        let folder = RunFolder::try_from(work.key(folder)).ok();
        if staging.time() + ABANDONED_AFTER <= tenant.engine.now()
            && tenant
                .engine
                .find_run(id)
                .await?
                .is_none_or(|(_, run)| run.data.work.folder != folder)
        {
            tenant.engine.clear(folder.as_ref()).await?;
        }
    }
    Ok(())
}
