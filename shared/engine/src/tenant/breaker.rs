//! After a few batches in a row have failed, only they are tried until one gets through. So an
//! outage uses up the retries of a few batches, and not of all.

use super::state::TenantState;

const FAILING_MAX: u32 = 5;

impl TenantState {
    /// No batch makes its first attempt.
    pub fn is_breaker_open(&self) -> bool {
        self.tenant().failing >= FAILING_MAX
    }

    /// Only first failures count: a few batches that always fail must not look like an outage.
    pub fn count_first_failure(&mut self) {
        self.tenant_mut().failing += 1;
    }

    /// `true` if any failure was counted.
    pub fn reset_breaker(&mut self) -> bool {
        self.tenant().failing > 0 && std::mem::take(&mut self.tenant_mut().failing) > 0
    }
}
