//! What waits in aggregates, and a person's order to flush it.

use std::time::Duration;

use jiff::Timestamp;
use meterpost_core::Home;
use serde::Serialize;

use super::history::History;
use crate::ports::Expect;
use crate::stored::aggregate::{FlushOrder, Reach, StreamAggregates};
use crate::stored::open::Open;
use crate::stored::run::Origin;
use crate::{Engine, Result, RunId};

/// The schedule comes each minute, but an invocation that is cut off keeps its lease for 15.
const SCHEDULE_PATIENCE: Duration = Duration::from_secs(20 * 60);

/// A stream's accrued records that no flush has taken yet.
#[derive(Debug, Clone, Serialize)]
pub struct WaitingAggregates {
    pub stream: String,
    pub records: u64,
    /// When the first of their aggregates is flushed, or with a state folder, can be.
    pub due: Timestamp,
    pub overdue: bool,
}

impl Engine {
    /// Orders a flush of what is due, or with `all` of open periods too. The next delivery carries
    /// it out. Each id becomes a run, unless nothing turns out to be owed.
    pub async fn order_flush(&self, stream: &str, all: bool) -> Result<Vec<RunId>> {
        let route = self.setup.route(stream)?;
        let reach = if all { Reach::All } else { Reach::DueOnCommand };
        let open = Open::read_head(self.ledger(), route.vendor()).await?;
        let mut runs = Vec::new();
        for (&id, aggregates) in &open.aggregates {
            let is_due = aggregates
                .due()
                .is_some_and(|due| reach.covers(due, self.now()));
            if is_due && aggregates.plan.first_name == route.first_name() {
                let order = FlushOrder {
                    run: self.new_id(),
                    aggregates: id,
                    reach,
                };
                let change =
                    order
                        .document(route.vendor())
                        .put(Expect::Anything, self.random(), &order);
                self.ledger().commit(&[change]).await?;
                runs.push(order.run);
            }
        }
        Ok(runs)
    }

    /// The stream's flushes that began at or after `since`, oldest first.
    pub async fn flushes_since(&self, stream: &str, since: Timestamp) -> Result<Vec<RunId>> {
        let first_name = self.setup.route(stream)?.first_name();
        let mut history = History::since(self, since);
        let mut flushes = Vec::new();
        while let Some(mut runs) = history.next_page().await? {
            runs.retain(|run| run.origin == Origin::Flush && run.plan.first_name == first_name);
            flushes.extend(
                runs.iter()
                    .map(|run| run.id)
                    .filter(|id| id.time() >= since),
            );
        }
        flushes.sort();
        Ok(flushes)
    }

    pub async fn waiting_in(&self, stream: &str) -> Result<Vec<WaitingAggregates>> {
        let open = Open::read_head(self.ledger(), self.setup.route(stream)?.vendor()).await?;
        let waiting = open
            .aggregates
            .values()
            .filter_map(|known| self.waiting_aggregates(known));
        Ok(waiting.filter(|waiting| waiting.stream == stream).collect())
    }

    pub(super) fn waiting_aggregates(
        &self,
        aggregates: &StreamAggregates,
    ) -> Option<WaitingAggregates> {
        let due = aggregates.due()?;
        let (due, patience) = match self.setup.config.home {
            Home::Stack(_) => (due.on_schedule, SCHEDULE_PATIENCE),
            // Without `wait`, an aggregate has been due since it accrued.
            Home::State(_) if due.on_command == Timestamp::UNIX_EPOCH => {
                (due.on_schedule, Duration::ZERO)
            }
            Home::State(_) => (due.on_command, Duration::ZERO),
        };
        let route = self.setup.route_by_first_name(&aggregates.plan.first_name);
        Some(WaitingAggregates {
            stream: route
                .map_or(&aggregates.stream, |route| &route.stream.name)
                .clone(),
            records: aggregates.waiting.iter().map(|table| table.records).sum(),
            due,
            overdue: due + patience <= self.now(),
        })
    }
}
