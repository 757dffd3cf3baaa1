//! What a function does when it is woken.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use meterpost_engine::DeliveryTerms;

use super::Function;
use crate::stack::Wake;

/// A retry that is due later than this is left to the schedule.
const LINGER: Duration = Duration::from_secs(60);
/// The template turns off Lambda's own limit on a chain of calls. Past this many, the schedule takes over.
const HOPS_MAX: u8 = 8;

impl Function {
    pub(super) async fn deliver(
        &self,
        wake: Wake,
        is_scheduled: bool,
        deadline: Timestamp,
    ) -> Result<()> {
        let terms = DeliveryTerms {
            deadline: Some(deadline),
            linger: LINGER,
            probe_now: wake.probe,
            reads_backlog: is_scheduled || wake.probe,
        };
        let mut delivery = self.engine.deliver(self.vendor, terms).await?;
        let ran_out_of_time = delivery.next_due.is_some_and(|due| due <= Timestamp::now());
        if ran_out_of_time {
            delivery.handed_to.insert(self.vendor.into());
        }
        if wake.hops < HOPS_MAX {
            for vendor in &delivery.handed_to {
                self.wake(vendor, wake.hops + 1).await;
            }
        }
        // An error fails the invocation, which is what the alarm counts.
        delivery
            .errors
            .pop()
            .map_or(Ok(()), |error| Err(error.into()))
    }

    /// A wake is only a hint: the schedule finds the same work within a minute.
    pub(super) async fn wake(&self, vendor: &str, hops: u8) {
        let wake = Wake { hops, probe: false };
        if let Err(error) = self.stack.send_wake(vendor, wake).await {
            tracing::warn!(%error, "delivery waits for the schedule");
        }
    }

    pub(super) async fn measure(&self) -> Result<()> {
        self.metrics
            .state(&self.engine.overview(self.vendor).await?);
        Ok(())
    }
}
