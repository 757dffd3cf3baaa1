//! Keeps the time up to which the ledger knows what its streams have stored at the vendor. A
//! restored ledger has an old one.

use std::time::Duration;

use jiff::Timestamp;

use super::LeasedTenant;
use super::lease::CLOCK_SKEW_MAX;
use crate::Route;
use crate::lock::lock;
use crate::run::StagedRun;

/// No ledger is restored this quickly, so a process that wrote so recently need not ask.
const FRESH: Duration = Duration::from_secs(60);
/// A worker sweeps when a day has passed, so none has worked for longer since the last sweep.
const AFTER_SWEEP_MAX: Duration = Duration::from_secs(25 * 3600);
/// Stands for every dialect until the first search.
const ANY_DIALECT: &str = "";

impl LeasedTenant<'_> {
    /// Gives a new tenant, or one of version 1, its first such time.
    pub fn date_knowledge(&self) {
        let mut state = self.state();
        if !state.tenant().known_until.is_empty() {
            return;
        }
        let tenant = state.tenant_mut();
        tenant.known_until.insert(ANY_DIALECT.into(), tenant.swept);
        let last_work = (tenant.swept + AFTER_SWEEP_MAX).min(self.engine.now() + CLOCK_SKEW_MAX);
        for (first_name, stream) in &mut tenant.streams {
            let route = self.engine.setup.route_by_first_name(first_name);
            if route.is_none_or(Route::accrues) {
                stream.summed_until = Some(last_work);
            }
        }
    }

    /// From when the books may hold what the ledger does not know. `None`: they cannot.
    pub fn unsearched_since(&self, dialect: &str) -> Option<Timestamp> {
        let state = self.state();
        let known = &state.tenant().known_until;
        let until = *known.get(dialect).or(known.values().max())?;
        let is_own = known.contains_key(dialect)
            && lock(&self.engine.known_until).get(&self.lease.id) == Some(&until);
        let is_sure =
            state.searched.contains(dialect) || is_own && self.engine.now() < until + FRESH;
        (!is_sure).then_some(until)
    }

    pub fn note_searched(&self, dialect: &str) {
        let now = self.engine.now();
        let mut state = self.state();
        state.searched.insert(dialect.into());
        let known = &mut state.tenant_mut().known_until;
        known.remove(ANY_DIALECT);
        known.insert(dialect.into(), now);
        lock(&self.engine.known_until).insert(self.lease.id, now);
    }

    /// Call it with each checkpoint, so that the next search has little to list.
    pub fn note_progress(&self, staged: &StagedRun) {
        let plan = &staged.run.plan;
        if self.state().searched.contains(&plan.dialect) {
            self.note_searched(&plan.dialect);
        }
        if plan.sums
            && let Some(stream) = self.state().tenant_mut().streams.get_mut(&plan.first_name)
        {
            stream.summed_until = Some(self.engine.now() + CLOCK_SKEW_MAX);
        }
    }
}
