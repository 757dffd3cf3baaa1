//! Has the last word on the receipts of runs that were closed or changed without their worker.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::DeliveryTerms;
use crate::ports::Expect;
use crate::stored::Revised;
use crate::stored::open::{self, DueReceipt, Open};
use crate::stored::run::Run;
use crate::tenant::lease::LeasedState;
use crate::{Engine, Error, Result, RunId};

/// A function ends after 15 minutes at most.
const OUTLASTS_WORKERS: Duration = Duration::from_secs(20 * 60);

impl Engine {
    pub(super) async fn write_due_receipts(
        &self,
        vendor: &str,
        open: &Open,
        terms: DeliveryTerms,
        tried: &mut BTreeSet<RunId>,
        errors: &mut Vec<Error>,
    ) {
        for due in ready(open, terms.deadline, self.now()) {
            if tried.insert(due.data.run) {
                errors.extend(self.write_due_receipt(vendor, due).await.err());
            }
        }
    }

    async fn write_due_receipt(&self, vendor: &str, due: &Revised<DueReceipt>) -> Result<()> {
        let id = due.data.run;
        // Another deliverer may have written a later receipt, which this one has then replaced.
        let mut written = None;
        while let Some(closed) = Run::history_document(id).get::<Run>(self.ledger()).await? {
            // One that `resolve` has opened again is a worker's to report.
            let open = Run::open_document(vendor, id);
            if written == Some(closed.revision) || open.get::<Run>(self.ledger()).await?.is_some() {
                break;
            }
            self.write_receipt(&closed.data.receipt(self.now())).await?;
            written = Some(closed.revision);
        }
        // If the run has changed again, its receipt stays due.
        let done =
            open::document(vendor, open::DUE_RECEIPT, id).delete(Expect::Revision(due.revision));
        self.ledger().commit(&[done]).await.map(drop)
    }
}

/// Those that no worker can follow with an interim receipt. One that takes its lease later finds
/// the run gone before it writes.
fn ready(open: &Open, deadline: Option<Timestamp>, now: Timestamp) -> Vec<&Revised<DueReceipt>> {
    let mut tenants = open.tenants.values();
    let is_idle = tenants.all(|tenant| LeasedState::is_free(Some(tenant), deadline, now));
    let all = open.due_receipts.iter();
    all.filter(|due| is_idle || due.data.since + OUTLASTS_WORKERS <= now)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stored::tenant::{Lease, Tenant};

    fn minute(minute: i64) -> Timestamp {
        Timestamp::constant(1_800_000_000 + 60 * minute, 0)
    }

    #[test]
    fn a_receipt_stays_due_while_a_worker_from_before_can_write_another() {
        for (leased_until, now, is_ready) in [
            (None, 0, true),
            (Some(15), 14, false),
            (Some(15), 15, true),
            (Some(30), 20, true),
        ] {
            let lease = leased_until.map(|until| Lease {
                worker: 1,
                until: minute(until),
            });
            let data = Tenant {
                lease,
                ..Tenant::default()
            };
            let mut open = Open::default();
            (open.tenants).insert(Tenant::id("tenant"), Revised { revision: 1, data });
            let data = DueReceipt {
                run: RunId::default(),
                since: minute(0),
            };
            open.due_receipts.push(Revised { revision: 1, data });
            let ready = ready(&open, Some(minute(now + 15)), minute(now));
            assert_eq!(!ready.is_empty(), is_ready, "{leased_until:?} at {now}");
        }
    }
}
