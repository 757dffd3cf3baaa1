//! Withdraws a run that has claimed no key and sent nothing.

use crate::ports::Expect;
use crate::stored::run::{Phase, Run};
use crate::{Engine, Error, Outcome, Receipt, Result, RunId};

impl Engine {
    /// Ends a queued run as refused, like a file that cannot be read.
    pub async fn cancel(&self, id: RunId) -> Result<Receipt> {
        let cannot = |why: &str| Error::WrongCall(format!("run {id} cannot be cancelled: {why}"));
        let (document_id, stored) = (self.find_run(id).await?)
            .ok_or_else(|| Error::WrongCall(format!("there is no run {id}")))?;
        let mut run = stored.data;
        match run.phase {
            Phase::Queued => {}
            Phase::Active | Phase::Closing => {
                return Err(cannot("it has begun, so some of its records may be billed"));
            }
            Phase::Closed => return Err(cannot("it is finished")),
        }
        (run.phase, run.finished) = (Phase::Closed, Some(self.now()));
        run.refusal = Some("it was cancelled before anything was sent".into());
        if run.logs_every_row() {
            return Err(cannot(
                "it holds the only copy of its records; restore its connection",
            ));
        }
        run.tally.settle_pending(Outcome::Rejected);
        let work = std::mem::take(&mut run.work);
        // A deliverer commits a run's admission before it sends, so only one of the two succeeds.
        let changes = [
            document_id.delete(Expect::Revision(stored.revision)),
            Run::history_document(id).put(Expect::Absent, self.random(), &run),
        ];
        if !self.ledger().commit(&changes).await? {
            return Err(cannot("it has just changed; look at its status again"));
        }
        let receipt = run.receipt(self.now());
        self.write_receipt(&receipt).await?;
        self.ports.observer.finished(&receipt);
        for folder in [work.handover, work.folder] {
            self.clear(folder.as_ref()).await?;
        }
        Ok(receipt)
    }
}
