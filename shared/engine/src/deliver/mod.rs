//! Delivery works through a tenant's runs under that tenant's lease.
//!
//! A run is admitted (its keys are checked), sent window by window, and closed (its keys enter the
//! index). A window goes in passes: commit, send, checkpoint, publish. The ledger is the truth
//! throughout, so a process can die at any line.

mod admit;
mod close;
mod correct;
mod due_receipts;
mod flush;
mod schedule;
#[cfg(test)]
mod schedule_tests;
mod send;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use self::worker::work_for_tenant;
use crate::ports::Ledger;
use crate::stored::open::Open;
use crate::stored::run::Phase;
use crate::tenant::connections::Connections;
use crate::tenant::lease::LeasedState;
use crate::{Engine, Error, Key, Result, RunId, Status};

/// Time for the last checkpoints, once the last request has ended.
const WRAP_UP: Duration = Duration::from_secs(20);

/// The terms of one call of [`Engine::deliver`].
#[derive(Debug, Clone, Copy)]
pub struct DeliveryTerms {
    /// When this process is killed. `None`: the caller holds a lock that keeps every other
    /// deliverer out of this ledger, so any lease in it belongs to a dead process.
    pub deadline: Option<Timestamp>,
    /// It waits this long for a retry that is not yet due, and otherwise returns.
    pub linger: Duration,
    /// Probes paused connections at once, as a person has just asked for a delivery.
    pub probe_now: bool,
    /// `false` after new usage, which must cost the same however long the backlog is.
    pub reads_backlog: bool,
}

impl DeliveryTerms {
    /// A command flushes once, by an order, when it has no more files.
    fn flushes_on_schedule(self) -> bool {
        self.deadline.is_some()
    }

    async fn read_runs(self, open: &mut Open, ledger: &dyn Ledger, vendor: &str) -> Result<()> {
        if self.reads_backlog {
            open.read_rest(ledger, vendor).await
        } else {
            open.read_ends(ledger, vendor).await
        }
    }
}

#[derive(Debug, Default)]
pub struct Delivery {
    /// When there is next something to do without a person's help.
    pub next_due: Option<Timestamp>,
    /// Vendors that have been handed records, and whose deliverers should be woken.
    pub handed_to: BTreeSet<String>,
    /// The runs that it has ended and that need a person.
    pub with_errors: Vec<RunId>,
    /// Failures of the stores that still hold some run up. Nothing is lost.
    pub errors: Vec<Error>,
    /// The runs that a worker has taken on. A person's order brings one back as new work.
    met: BTreeSet<(RunId, u32)>,
    /// The aggregates, with their newest order, for which a worker has been started.
    met_flushes: BTreeSet<(Key, Option<RunId>)>,
}

impl Delivery {
    pub fn add(&mut self, other: Self) {
        self.due(other.next_due);
        self.handed_to.extend(other.handed_to);
        self.with_errors.extend(other.with_errors);
        self.errors.extend(other.errors);
        self.met.extend(other.met);
    }

    fn due(&mut self, time: Option<Timestamp>) {
        self.next_due = self.next_due.into_iter().chain(time).min();
    }
}

impl Engine {
    /// Does whatever is due for one vendor, for each tenant whose lease is free.
    pub async fn deliver(&self, vendor: &str, terms: DeliveryTerms) -> Result<Delivery> {
        let connections = Connections::new(self, vendor, terms.probe_now);
        // Early enough for a request to time out, unless that would leave too little of a short invocation.
        let last_start = terms.deadline.map(|deadline| {
            let left = Duration::try_from(deadline.duration_since(self.now())).unwrap_or_default();
            deadline - (connections.timeout() + WRAP_UP).min(left / 2)
        });
        let mut delivery = Delivery::default();
        let mut handovers_tried = BTreeSet::new();
        let mut receipts_tried = BTreeSet::new();
        let mut tries_tables = terms.reads_backlog;
        // A stager that finds the lease taken goes away, so a worker looks again after its release.
        loop {
            let mut open = Open::read_head(self.ledger(), vendor).await?;
            if self
                .stage_handovers(vendor, &open, &mut handovers_tried, &mut delivery)
                .await
            {
                continue;
            }
            let errors = &mut delivery.errors;
            self.write_due_receipts(vendor, &open, terms, &mut receipts_tried, errors)
                .await;
            let is_free = |open: &Open, tenant: &Key| {
                LeasedState::is_free(open.tenants.get(tenant), terms.deadline, self.now())
            };
            if connections.endpoints().count() == 1
                && !open.tenants.is_empty()
                && !open.tenants.keys().any(|tenant| is_free(&open, tenant))
            {
                // Spares each of a burst's many callers a read of the whole backlog.
                return Ok(delivery);
            }
            terms.read_runs(&mut open, self.ledger(), vendor).await?;
            if std::mem::take(&mut tries_tables)
                && (self.stage_unmapped(&open, last_start, &mut delivery.errors)).await
            {
                continue;
            }
            connections.refresh(&open).await?;

            let mut tenants = self.due_tenants(&open, &connections, terms, &mut delivery);
            tenants.retain(|tenant, _| is_free(&open, tenant));
            if tenants.is_empty() || last_start.is_some_and(|last_start| self.now() >= last_start) {
                delivery.due(connections.next_probe());
                return Ok(delivery);
            }
            for tenant in tenants.keys() {
                open.read_admitted(self.ledger(), vendor, *tenant).await?;
            }
            connections.refresh(&open).await?;
            let workers: Vec<_> = tenants
                .iter()
                .map(|(tenant, name)| {
                    work_for_tenant(
                        self,
                        &connections,
                        &open,
                        (*tenant, name),
                        terms,
                        last_start,
                    )
                })
                .collect();
            let mut worked_any = false;
            for worked in futures::future::join_all(workers).await {
                if let Some(worked) = worked? {
                    delivery.add(worked);
                    worked_any = true;
                }
            }
            if !worked_any {
                return Ok(delivery);
            }
        }
    }

    /// `true` if the open work has changed.
    async fn stage_handovers(
        &self,
        vendor: &str,
        open: &Open,
        tried: &mut BTreeSet<RunId>,
        delivery: &mut Delivery,
    ) -> bool {
        let mut changed = false;
        for handover in open
            .handovers
            .iter()
            .filter(|handover| tried.insert(handover.data.run))
        {
            let stream = &handover.data.stream;
            // One for a stream that has left the configuration waits, and `status` says so.
            if let Some(route) = self.route_of_handover(stream) {
                match self.stage_handover(route, vendor, handover).await {
                    Ok(_) => changed = true,
                    Err(Error::Unreadable(why)) => {
                        delivery.errors.push(Error::Unreadable(format!(
                            "{why}, or give its records up with `meterpost cancel {}`",
                            handover.data.run
                        )))
                    }
                    Err(error) => delivery.errors.push(error),
                }
            }
        }
        changed
    }

    /// The tenants, with their names, that have a run which this call has not met and could move on.
    fn due_tenants(
        &self,
        open: &Open,
        connections: &Connections<'_>,
        terms: DeliveryTerms,
        delivery: &mut Delivery,
    ) -> BTreeMap<Key, String> {
        let now = self.now();
        let mut tenants = BTreeMap::new();
        for run in open.runs.values().map(|run| &run.data) {
            let is_met = delivery.met.contains(&(run.id, run.orders())) || run.needs_no_worker();
            let Some(live) = connections.of(run).filter(|_| !is_met) else {
                continue;
            };
            let is_idle = run.phase == Phase::Queued
                || run
                    .work
                    .windows
                    .values()
                    .all(|window| !window.needs_attention());
            let is_reported =
                run.work.reported == Some((Status::Stopped, run.tally.records.pending));
            if open.stop(run).is_some() && !run.is_held() && is_idle && is_reported {
                continue;
            }
            match run.waits_until(now) {
                Some(due) if due > now + terms.linger => delivery.due(Some(due)),
                _ => drop(tenants.insert(live.tenant, live.tenant_name)),
            }
        }
        for aggregates in open.due_aggregates(now) {
            let id = aggregates.id();
            let orders = open
                .flush_orders
                .iter()
                .filter(|order| order.aggregates == id);
            let order = orders.map(|order| order.run).max();
            let is_scheduled = terms.flushes_on_schedule()
                && connections
                    .of_plan(&aggregates.plan, Some(aggregates.tenant))
                    .is_some();
            if (order.is_some() || is_scheduled)
                && let Some(tenant) = open.tenants.get(&aggregates.tenant)
                && delivery.met_flushes.insert((id, order))
            {
                tenants.insert(aggregates.tenant, tenant.data.name.clone());
            }
        }
        tenants
    }
}
