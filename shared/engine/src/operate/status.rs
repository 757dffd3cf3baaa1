//! What is open, and what needs a person.

use serde::Serialize;

use crate::ports::Scan;
use crate::stored::open::{Open, Pause, Stop};
use crate::stored::read_document;
use crate::stored::run::{Phase, Run};
use crate::{Engine, Receipt, Result, RunId};

/// An overview lists this many of the newest runs with records in doubt.
const IN_DOUBT_MAX: usize = 1000;

#[derive(Debug, Default, Serialize)]
pub struct Overview {
    /// Runs that are not finished, oldest first.
    pub open: Vec<Receipt>,
    pub handovers: Vec<WaitingHandover>,
    pub stops: Vec<Stop>,
    pub pauses: Vec<Pause>,
    pub in_doubt: Vec<Receipt>,
}

/// Records that `then` or `responses` has passed on, and that are not staged yet.
#[derive(Debug, Serialize)]
pub struct WaitingHandover {
    pub run: RunId,
    pub parent: RunId,
    pub stream: String,
}

impl Engine {
    pub async fn overview(&self, vendor: &str) -> Result<Overview> {
        let open = Open::read(self.ledger(), vendor).await?;
        let scan = Scan {
            after: None,
            descending: true,
            limit: IN_DOUBT_MAX,
        };
        let in_doubt = self
            .ledger()
            .scan(&Run::doubt_partition(vendor), scan)
            .await?;
        Ok(Overview {
            open: open
                .runs
                .values()
                .map(|run| self.open_receipt(&open, &run.data))
                .collect(),
            handovers: (open.handovers.iter().map(|handover| &handover.data))
                .map(|handover| WaitingHandover {
                    run: handover.run,
                    parent: handover.parent,
                    stream: handover.stream.clone(),
                })
                .collect(),
            in_doubt: in_doubt
                .iter()
                .map(|document| Ok(read_document(document)?.data))
                .collect::<Result<_>>()?,
            stops: open.stops,
            pauses: open.pauses.into_values().collect(),
        })
    }

    /// `None` also for a hand-over that is not staged yet.
    pub async fn receipt(&self, id: RunId) -> Result<Option<Receipt>> {
        let Some((_, run)) = self.find_run(id).await? else {
            return Ok(None);
        };
        if run.data.phase == Phase::Closed {
            return Ok(Some(run.data.receipt(self.now())));
        }
        Ok(Some(self.open_receipt(
            &Open::read_head(self.ledger(), &run.data.plan.vendor).await?,
            &run.data,
        )))
    }

    fn open_receipt(&self, open: &Open, run: &Run) -> Receipt {
        let mut receipt = open.receipt(run, self.now());
        let mut endpoints = self.setup.endpoints.values();
        if run.phase == Phase::Queued
            && !endpoints.any(|endpoint| endpoint.destination.address() == run.plan.address)
        {
            receipt.reason = Some(format!(
                "it was staged for {}, where no connection points now",
                run.plan.address
            ));
        }
        receipt
    }
}
