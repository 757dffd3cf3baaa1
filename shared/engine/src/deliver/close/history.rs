//! What a run that billed something leaves for the checks that hold later ones.

use crate::Result;
use crate::ports::{Change, Expect};
use crate::run::StagedRun;
use crate::stored::Numbers;
use crate::stored::hold::BilledFile;
use crate::stored::run::Run;
use crate::tenant::LeasedTenant;

/// Gives a change to commit with the run's close.
pub async fn prepare_history(
    tenant: &LeasedTenant<'_>,
    run: &Run,
    staged: &StagedRun,
    unbilled: &Numbers,
) -> Result<Option<Change>> {
    // Errors count when they are sent again.
    if run.plan.max_growth.is_some() && !run.plan.is_flush && !unbilled.is_empty() {
        let left_out = Numbers(&*staged.withheld | &**unbilled);
        let totals = staged.daily_totals(run, &left_out).await?;
        tenant.state().run_mut(run.id).work.daily_totals = totals.trimmed();
    }
    let billed = BilledFile {
        first_name: run.plan.first_name.clone(),
        run: run.id,
    };
    Ok(run.work.digest.map(|digest| {
        let document = BilledFile::document(tenant.lease.id, digest);
        document.put(Expect::Anything, tenant.engine.random(), &billed)
    }))
}
