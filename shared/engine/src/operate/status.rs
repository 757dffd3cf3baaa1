//! What is open, and what needs a person.

use jiff::Timestamp;
use serde::Serialize;

use super::aggregates::WaitingAggregates;
use super::silence::Silence;
use crate::stored::newest;
use crate::stored::open::{Handover, Open, Pause, Stop};
use crate::stored::run::{HISTORY, Phase, Run, WindowState};
use crate::{Engine, Receipt, Result, RunId, Status};

/// An overview lists this many of the newest runs with records in doubt.
const IN_DOUBT_MAX: usize = 1000;

#[derive(Debug, Default, Serialize)]
pub struct Overview {
    /// Runs that are not finished, oldest first.
    pub open: Vec<Standing>,
    pub handovers: Vec<WaitingHandover>,
    pub stops: Vec<Stop>,
    pub pauses: Vec<Pause>,
    pub silences: Vec<Silence>,
    pub in_doubt: Vec<Receipt>,
    pub aggregates: Vec<WaitingAggregates>,
}

/// A run's receipt, and why waiting will not finish it.
#[derive(Debug, Clone, Serialize)]
pub struct Standing {
    #[serde(flatten)]
    pub receipt: Receipt,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Obstacle>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Obstacle {
    /// Its stream is stopped, and every request that it made is settled.
    Stopped,
    /// Its connection needs a person.
    Paused { since: Timestamp },
    /// It has sent nothing, and no connection leads to where it was staged for.
    Stranded,
    /// It waits for `resume` or `cancel`.
    Held,
}

/// Records that `then` or `responses` has passed on, and that are not staged yet.
#[derive(Debug, Serialize)]
pub struct WaitingHandover {
    pub run: RunId,
    pub parent: RunId,
    pub stream: String,
    /// The configuration no longer has that stream.
    pub stranded: bool,
}

/// Where some runs stand.
#[derive(Debug, Default)]
pub struct Standings {
    pub runs: Vec<Standing>,
    /// Flushes that are ordered and have not begun.
    pub ordered: Vec<RunId>,
    pub handovers: Vec<WaitingHandover>,
}

impl Engine {
    pub async fn overview(&self, vendor: &str) -> Result<Overview> {
        let open = Open::read(self.ledger(), vendor).await?;
        let (runs, handovers) = (open.runs.values(), open.handovers.iter());
        let doubts = Run::doubt_partition(vendor);
        Ok(Overview {
            open: runs.map(|run| self.standing(&open, &run.data)).collect(),
            handovers: handovers.map(|stored| self.waiting(&stored.data)).collect(),
            in_doubt: newest(self.ledger(), &doubts, None, IN_DOUBT_MAX).await?,
            aggregates: (open.aggregates.values())
                .filter_map(|known| self.waiting_aggregates(known))
                .collect(),
            silences: self.silences_in(&open, vendor),
            stops: open.stops,
            pauses: open.pauses.into_values().collect(),
        })
    }

    /// The finished runs that began last, newest first.
    pub async fn recent(&self, count: usize) -> Result<Vec<Receipt>> {
        let runs: Vec<Run> = newest(self.ledger(), HISTORY, None, count).await?;
        Ok(runs.iter().map(|run| run.receipt(self.now())).collect())
    }

    /// `None` also for a hand-over that is not staged yet.
    pub async fn receipt(&self, id: RunId) -> Result<Option<Receipt>> {
        Ok(self
            .standings(&[id])
            .await?
            .runs
            .pop()
            .map(|run| run.receipt))
    }

    /// Leaves out the ids that name no run, hand-over or ordered flush.
    pub async fn standings(&self, ids: &[RunId]) -> Result<Standings> {
        // Read in the order in which a run moves on (hand-over, open, closed), so none is missed.
        let mut heads = Vec::new();
        for vendor in &self.setup.vendors {
            heads.push((*vendor, Open::read_head(self.ledger(), vendor).await?));
        }
        let mut standings = Standings::default();
        for &id in ids {
            let mut handovers = heads.iter().flat_map(|(_, head)| &head.handovers);
            let run = match heads.iter().find_map(|(_, head)| head.runs.get(&id)) {
                Some(run) => Some(run.data.clone()),
                None if heads.iter().all(|(_, head)| head.is_whole()) => {
                    let closed = Run::history_document(id).get(self.ledger()).await?;
                    closed.map(|closed| closed.data)
                }
                None => self.stored_run(id).await?,
            };
            if let Some(run) = run {
                let head = heads.iter().find(|(vendor, _)| *vendor == run.plan.vendor);
                let standing = match head {
                    Some((_, head)) if run.phase != Phase::Closed => self.standing(head, &run),
                    _ => self.standing(&Open::default(), &run),
                };
                standings.runs.push(standing);
            } else if let Some(stored) = handovers.find(|stored| stored.data.run == id) {
                standings.handovers.push(self.waiting(&stored.data));
            } else if heads
                .iter()
                .flat_map(|(_, head)| &head.flush_orders)
                .any(|order| order.run == id)
            {
                standings.ordered.push(id);
            }
        }
        Ok(standings)
    }

    fn waiting(&self, handover: &Handover) -> WaitingHandover {
        let stream = &handover.stream;
        WaitingHandover {
            run: handover.run,
            parent: handover.parent,
            stream: stream.clone(),
            stranded: self.route_of_handover(stream).is_none(),
        }
    }

    fn standing(&self, open: &Open, run: &Run) -> Standing {
        let mut receipt = open.receipt(run, self.now());
        let pause = open.pauses.get(&run.plan.connection);
        let is_stranded = run.phase == Phase::Queued && self.endpoint_for(&run.plan).is_none();
        let obstacle = if is_stranded {
            receipt.reason = Some(format!(
                "it was staged for {} through connection `{}`, and no connection clearly points there now",
                run.plan.address, run.plan.connection
            ));
            Some(Obstacle::Stranded)
        } else if run.is_held() {
            Some(Obstacle::Held)
        } else if receipt.status == Status::Stopped
            && !run.work.windows.values().any(WindowState::needs_attention)
        {
            Some(Obstacle::Stopped)
        } else {
            pause
                .filter(|pause| pause.needs_person)
                .map(|pause| Obstacle::Paused { since: pause.since })
        };
        Standing { receipt, obstacle }
    }
}
