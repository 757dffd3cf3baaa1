//! Reads the vendor's books for the batches whose outcome is unknown.

use futures::{StreamExt, stream};

use super::requests::Sender;
use crate::stored::journal::{Batch, Event, EventKind, Step};
use crate::tenant::limiter::SlotRequest;
use crate::vendor::{Finding, Parcel, Trouble};

impl Sender<'_> {
    /// Returns the batches that are left.
    pub async fn read_back(&self, batches: Vec<Batch>) -> Vec<Batch> {
        stream::iter(batches)
            .map(|batch| self.check_if_due(batch))
            .buffer_unordered(self.tenant.limiter.concurrency)
            .concat()
            .await
    }

    async fn check_if_due(&self, batch: Batch) -> Vec<Batch> {
        let asked = self.tenant.engine.now();
        if !matches!(batch.step, Step::Check(_)) || batch.due > asked {
            return vec![batch];
        }
        let mut findings = Vec::new();
        let trouble = self.look_up(&batch, &mut findings).await.err();
        let (read, unread) = batch.split(findings.len());
        let event = |batch: &Batch| Event::of(EventKind::ReadBack, batch, asked);
        let mut next = read.map_or(Vec::new(), |read| {
            self.record(
                event(&read),
                self.policy.after_read_back(read, findings, asked),
            )
        });
        match (unread, trouble) {
            (Some(unread), Some(Trouble::Impossible(reason))) => {
                next.extend(self.record(
                    event(&unread),
                    self.policy.without_read_back(unread, &reason),
                ));
            }
            (Some(mut unread), Some(trouble)) => {
                let (id, retry) = (self.window.staged.run.id, self.policy.retry);
                unread.due = self
                    .tenant
                    .after_failed_read(id, &self.live, &trouble, retry, &mut unread.read_failures)
                    .await;
                next.push(unread);
            }
            (unread, _) => next.extend(unread),
        }
        next
    }

    /// Adds a finding for each entry in turn, until time runs out or the connection is paused.
    async fn look_up(&self, batch: &Batch, findings: &mut Vec<Finding>) -> Result<(), Trouble> {
        let impossible = |reason: &str| Trouble::Impossible(reason.into());
        let books = self
            .live
            .call
            .read_back()
            .ok_or_else(|| impossible("this vendor keeps no books"))?;
        let items = self.window.items(&batch.entries);
        for items in items.chunks(self.policy.rules.look_up_records_max) {
            let permit = self.tenant.limiter.enter(SlotRequest::READ, None).await;
            if permit.is_none() || self.tenant.connections.is_paused(&self.live) {
                break;
            }
            let parcel = Parcel {
                dialect: &self.window.staged.run.plan.dialect,
                marker_field: &batch.marker_field,
                items,
            };
            let found = books.find(parcel).await?;
            if found.len() != items.len() {
                return Err(impossible("the look-up gave the wrong number of results"));
            }
            findings.extend(found);
        }
        Ok(())
    }
}
