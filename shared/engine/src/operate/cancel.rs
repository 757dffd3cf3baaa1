//! Withdraws a run that has sent nothing, or gives up one whose files are lost.

use super::history::no_run;
use super::lost_files::is_lost;
use crate::ports::{Change, Expect};
use crate::stored::open::{self, DueReceipt, Open};
use crate::stored::run::{GivenUp, Origin, Phase, Plan, Run};
use crate::stored::tenant::Tenant;
use crate::stored::{DocumentId, Revised};
use crate::tenant::lease::CLOCK_SKEW_MAX;
use crate::{Engine, Error, Outcome, Receipt, Result, RunId};

const CANCELLED: &str = "it was cancelled before anything was sent";
const FILES_LOST: &str = "its files were lost";
const CHANGED: &str = "it has just changed; look at its status again";

fn cannot(id: RunId, why: &str) -> Error {
    Error::WrongCall(format!("run {id} cannot be cancelled: {why}"))
}

impl Engine {
    /// Ends a queued run as refused, like a file that cannot be read.
    pub async fn cancel(&self, id: RunId) -> Result<Receipt> {
        let (document_id, stored) = self.find_run(id).await?.ok_or_else(|| no_run(id))?;
        let mut run = stored.data;
        match run.phase {
            Phase::Queued => {}
            Phase::Active | Phase::Closing => {
                return Err(cannot(
                    id,
                    "it has begun, so some of its records may be billed",
                ));
            }
            Phase::Closed => {
                // If the first try failed before its receipt, this one need not wait for a delivery.
                if run.refusal.as_deref() == Some(CANCELLED) {
                    self.write_receipt(&run.receipt(self.now())).await?;
                }
                return Err(cannot(id, "it is finished"));
            }
        }
        if run.cannot_come_again() {
            return Err(cannot(
                id,
                "it holds the only copy of its records; restore its connection",
            ));
        }
        run.refusal = Some(CANCELLED.into());
        // A worker commits a run's admission before it sends, so only one of the two succeeds.
        self.end_unsent(run, document_id.delete(Expect::Revision(stored.revision)))
            .await
    }

    /// Ends a run that cannot go on without its lost files. `None`: it has all that it needs.
    /// `is_alone`: the caller holds a lock that keeps every worker out of this ledger.
    pub async fn give_up_run(&self, id: RunId, is_alone: bool) -> Result<Option<Receipt>> {
        let Some((document_id, stored)) = self.find_run(id).await? else {
            return self.give_up_handover(id).await;
        };
        let mut run = stored.data;
        let needs_files = run.phase != Phase::Closing && run.work.folder.is_some();
        if !needs_files || !is_lost(self.verify_run(&run).await)? {
            return Ok(None);
        }
        if run.phase != Phase::Queued {
            return self
                .give_up_admitted(run, stored.revision, is_alone)
                .await
                .map(Some);
        }
        let advice = match run.origin {
            Origin::Flush => "enter its differences at the vendor, from the records in `accrued/`",
            _ => "send its records again",
        };
        run.refusal = Some(format!("{FILES_LOST} before anything was sent; {advice}"));
        let withdrawal = document_id.delete(Expect::Revision(stored.revision));
        self.end_unsent(run, withdrawal).await.map(Some)
    }

    async fn give_up_handover(&self, id: RunId) -> Result<Option<Receipt>> {
        for vendor in &self.setup.vendors {
            let handovers = Open::read_head(self.ledger(), vendor).await?.handovers;
            let Some(Revised {
                revision,
                data: handover,
            }) = handovers
                .into_iter()
                .find(|handover| handover.data.run == id)
            else {
                continue;
            };
            if !is_lost(self.verify_handover(&handover).await)? {
                return Err(cannot(
                    id,
                    "it holds the only copy of its records; restore its stream",
                ));
            }
            let origin = Origin::Handover(handover.parent);
            let mut run = Run::new(
                id,
                &handover.stream,
                handover.source,
                origin,
                Plan::nowhere(vendor),
            );
            run.refusal = Some(format!(
                "{FILES_LOST} before anything was sent; send the records of run {} again",
                handover.parent
            ));
            let records = &mut run.tally.records;
            records.read = handover.records.unwrap_or(run.source.records);
            records.pending = records.read;
            run.work.handover = Some(handover.folder);
            let withdrawal =
                open::document(vendor, open::HANDOVER, id).delete(Expect::Revision(revision));
            return self.end_unsent(run, withdrawal).await.map(Some);
        }
        Ok(None)
    }

    pub(crate) async fn end_unsent(&self, mut run: Run, withdrawal: Change) -> Result<Receipt> {
        run.tally.settle_pending(Outcome::Rejected);
        let closed = self.closed(&run);
        let revision = self.random();
        let changes = [
            withdrawal,
            Run::history_document(run.id).put(Expect::Absent, revision, &closed),
            DueReceipt::note(&closed, self.now(), revision),
        ];
        if !self.ledger().commit(&changes).await? {
            return Err(cannot(run.id, CHANGED));
        }
        self.announce_end(&run, &closed).await
    }

    /// What it had not settled is in doubt, and its stream sends nothing more until `adopt`.
    async fn give_up_admitted(
        &self,
        mut run: Run,
        revision: u64,
        is_alone: bool,
    ) -> Result<Receipt> {
        let id = run.id;
        let vendor = run.plan.vendor.clone();
        let tenant = run.tenant.expect("an admitted run has a tenant");
        let tenant = Tenant::document(&vendor, tenant)
            .get::<Tenant>(self.ledger())
            .await?;
        let tenant = tenant
            .ok_or_else(|| cannot(id, "the ledger lacks its tenant"))?
            .data;
        let leased = self.wait_for_lease(&vendor, &tenant.name, is_alone).await?;
        let giving_up = async {
            let mut state = leased.state();
            // A worker may have noted its hindrance meanwhile, or have gone on with other windows.
            match state.get(id).map(|open| &open.run) {
                Some(open) if open.phase == Phase::Active && run.phase == Phase::Active => {
                    run = open.clone()
                }
                None if run.phase == Phase::Closed => {}
                _ => return Err(cannot(id, CHANGED)),
            }
            // One that has closed before has its keys in the index.
            let has_keys = run.phase == Phase::Closed || run.resolution.is_some();
            let stream = state.tenant_mut().streams.get_mut(&run.plan.first_name);
            // Records accrue only at the close.
            match stream.filter(|_| run.refusal.is_none() && !run.plan.only_accrues()) {
                // A flush's differences stay accounted for, so nothing sends them again.
                Some(stream) if has_keys || run.plan.is_flush => {
                    if run.plan.is_flush {
                        stream.summed_until = Some(self.now() + CLOCK_SKEW_MAX);
                    }
                    run.given_up = Some(GivenUp::InDoubt);
                    run.tally.settle_pending(Outcome::InDoubt);
                }
                Some(stream) => {
                    stream.lose_track_of(&run, self.now(), FILES_LOST);
                    run.given_up = Some(GivenUp::Sending);
                    run.tally.settle_pending(Outcome::InDoubt);
                }
                None => {
                    run.refusal.get_or_insert(format!(
                        "{FILES_LOST}, and it billed nothing; send its records again"
                    ));
                    run.tally.settle_pending(Outcome::Rejected);
                }
            }
            if !has_keys && !run.plan.is_flush {
                run.tally
                    .shift_all(Some(Outcome::Accrued), Outcome::Rejected);
            }
            let closed = self.closed(&run);
            let expect = match run.phase {
                Phase::Closed => Expect::Revision(revision),
                _ => Expect::Anything,
            };
            let doubt = DocumentId::new(Run::doubt_partition(&vendor), id);
            let changes = vec![
                Run::history_document(id).put(expect, self.random(), &closed),
                doubt.delete(Expect::Anything),
                DueReceipt::note(&closed, self.now(), self.random()),
            ];
            match run.phase {
                Phase::Closed => state.commit_together(changes),
                _ => state.retire(id, changes),
            }
            Ok(closed)
        };
        let closed = leased.release_after(giving_up).await?;
        self.announce_end(&run, &closed).await
    }

    fn closed(&self, run: &Run) -> Run {
        Run {
            phase: Phase::Closed,
            finished: Some(self.now()),
            hindrance: None,
            work: Default::default(),
            ..run.clone()
        }
    }

    async fn announce_end(&self, open: &Run, closed: &Run) -> Result<Receipt> {
        let receipt = closed.receipt(self.now());
        self.write_receipt(&receipt).await?;
        self.ports.observer.finished(&receipt);
        for folder in [&open.work.handover, &open.work.folder] {
            self.clear(folder.as_ref()).await?;
        }
        Ok(receipt)
    }
}
