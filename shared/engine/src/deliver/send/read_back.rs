//! Reads the vendor's books for the batches whose outcome is unknown.

use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::requests::Sender;
use super::rules::Visibility;
use crate::stored::journal::{Batch, Event, EventKind, IfAbsent, Step};
use crate::tenant::limiter::SlotRequest;
use crate::vendor::{Finding, Item, Parcel, ReadBack, Trouble, Usage};

impl Sender<'_> {
    /// Returns the batches that are left.
    pub async fn read_back(&self, batches: Vec<Batch>) -> Vec<Batch> {
        let now = self.tenant.engine.now();
        let settled = batches.iter().filter(|batch| {
            matches!(batch.step, Step::Check(_))
                && batch.due <= now
                && batch
                    .doubt
                    .is_some_and(|since| since + self.policy.settle <= now)
        });
        let wanted = settled.filter_map(Batch::doubtful_attempt).max();
        let visibility = self.visibility(wanted).await;
        stream::iter(batches)
            .map(|batch| self.check_if_due(batch, now, visibility))
            .buffer_unordered(self.tenant.limiter.concurrency)
            .concat()
            .await
    }

    async fn check_if_due(
        &self,
        batch: Batch,
        asked: Timestamp,
        visibility: Visibility,
    ) -> Vec<Batch> {
        if !matches!(batch.step, Step::Check(_)) || batch.due > asked {
            return vec![batch];
        }
        let event = |batch: &Batch| Event::of(EventKind::ReadBack, batch, asked);
        let mut findings = Vec::new();
        let trouble = if matches!(batch.step, Step::Check(IfAbsent::Recount { .. })) {
            match self.copies(&batch).await {
                Ok(Some(copies)) => {
                    return self.record(
                        event(&batch),
                        self.policy.after_recount(batch, Some(copies), asked),
                    );
                }
                unread => unread.err(),
            }
        } else {
            self.look_up(&batch, &mut findings).await.err()
        };
        let (read, unread) = batch.split(findings.len());
        let mut next = read.map_or(Vec::new(), |read| {
            let event = event(&read);
            let notes = self.rounding_notes(&read, &findings);
            let mut decided = (self.policy).after_read_back(read, findings, asked, visibility);
            for (place, note) in notes {
                decided.results[place].add_reason(&note);
            }
            self.record(event, decided)
        });
        match (unread, trouble) {
            (Some(unread), Some(Trouble::Impossible(reason))) => {
                next.extend(self.record(
                    event(&unread),
                    self.policy.without_read_back(unread, &reason),
                ));
            }
            (Some(mut unread), Some(trouble)) => {
                let id = self.window.staged.run.id;
                unread.due = self
                    .tenant
                    .after_failed_read(id, &self.live, &trouble, &mut unread.read_failures)
                    .await;
                next.push(unread);
            }
            (unread, _) => next.extend(unread),
        }
        next
    }

    /// Books that round cannot tell a record from one that differs by less, so the log says so.
    fn rounding_notes(&self, batch: &Batch, findings: &[Finding]) -> Vec<(usize, String)> {
        let note = |(place, finding): (usize, &Finding)| {
            let sent = self.window.item(batch.entries[place]).quantity;
            let Finding::Found { usage, same: true } = finding else {
                return None;
            };
            let shown = Some(usage.quantity).filter(|shown| *shown != sent)?;
            let note = format!(
                "the books show its quantity as {shown}, which is taken for {sent}, rounded"
            );
            Some((place, note))
        };
        findings.iter().enumerate().filter_map(note).collect()
    }

    /// Adds a finding for each entry in turn, until time runs out or the connection is paused.
    async fn look_up(&self, batch: &Batch, findings: &mut Vec<Finding>) -> Result<(), Trouble> {
        let books = self.books()?;
        let items = self.window.items(&batch.entries);
        for items in items.chunks(self.policy.rules.look_up_records_max) {
            let permit = self.tenant.limiter.enter(SlotRequest::READ, None).await;
            if permit.is_none() || self.tenant.connections.is_paused(&self.live) {
                break;
            }
            findings.extend(one_each(
                books.find(self.parcel(batch, items)).await?,
                items,
            )?);
        }
        Ok(())
    }

    /// `None`: time ran out or the connection is paused.
    async fn copies(&self, batch: &Batch) -> Result<Option<Vec<Vec<Usage>>>, Trouble> {
        let permit = self.tenant.limiter.enter(SlotRequest::READ, None).await;
        if permit.is_none() || self.tenant.connections.is_paused(&self.live) {
            return Ok(None);
        }
        let items = self.window.items(&batch.entries);
        let copies = self.books()?.copies(self.parcel(batch, &items)).await?;
        one_each(copies, &items).map(Some)
    }

    pub(super) fn books(&self) -> Result<&dyn ReadBack, Trouble> {
        (self.live.call.read_back())
            .ok_or_else(|| Trouble::Impossible("this vendor keeps no books".into()))
    }

    pub(super) fn parcel<'a>(&'a self, batch: &'a Batch, items: &'a [Item<'a>]) -> Parcel<'a> {
        Parcel {
            dialect: &self.window.staged.run.plan.dialect,
            marker_field: &batch.marker_field,
            items,
        }
    }
}

fn one_each<T>(results: Vec<T>, items: &[Item<'_>]) -> Result<Vec<T>, Trouble> {
    if results.len() != items.len() {
        return Err(Trouble::Impossible(
            "the look-up gave the wrong number of results".into(),
        ));
    }
    Ok(results)
}
