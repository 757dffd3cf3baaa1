//! Takes a tenant's lease for a person's order.

use std::time::Duration;

use crate::stored::open::Open;
use crate::stored::tenant::Tenant;
use crate::tenant::lease::LeasedState;
use crate::{Engine, Error, Result};

const LEASE: Duration = Duration::from_secs(10 * 60);
/// A function holds a lease for 15 minutes at most.
const PATIENCE: Duration = Duration::from_secs(20 * 60);
const LOOK_EVERY: Duration = Duration::from_millis(500);

impl Engine {
    /// Its state has the tenant's admitted runs and its aggregates. `is_alone`: the caller holds a lock that keeps
    /// every worker out of this ledger.
    pub(super) async fn wait_for_lease(
        &self,
        vendor: &str,
        tenant_name: &str,
        is_alone: bool,
    ) -> Result<LeasedState<'_>> {
        let give_up = self.now() + PATIENCE;
        while self.now() < give_up {
            let open = Open::read(self.ledger(), vendor).await?;
            let stored = open.tenants.get(&Tenant::id(tenant_name));
            let deadline = (!is_alone).then(|| self.now() + LEASE);
            if LeasedState::is_free(stored, deadline, self.now())
                && let Some(leased) =
                    LeasedState::acquire(self, vendor, tenant_name, &open, deadline).await?
            {
                let runs = open.runs.into_values();
                runs.filter(|run| run.data.tenant == Some(leased.id))
                    .for_each(|run| leased.state().add(run));
                return Ok(leased);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Err(Error::store(
            "take the tenant's lease",
            "deliveries to it have not paused; try again when `meterpost status` shows none",
        ))
    }
}
