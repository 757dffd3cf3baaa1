//! Delivery works through a tenant's runs under that tenant's lease.
//!
//! A run is admitted (its keys are checked), sent window by window, and closed (its keys enter the
//! index). A window goes in passes: commit, send, checkpoint, publish. The ledger is the truth
//! throughout, so a process can die at any line.

mod admit;
mod close;
mod schedule;
mod send;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use self::worker::TenantWorker;
use crate::stored::open::Open;
use crate::stored::run::Phase;
use crate::tenant::connections::Connections;
use crate::tenant::lease::LeasedState;
use crate::{Engine, Error, Key, Result, RunId, Status};

/// The terms of one call of [`Engine::deliver`].
#[derive(Debug, Clone, Copy)]
pub struct Shift {
    /// When this process is killed. `None`: the caller holds a lock that keeps every other
    /// deliverer out of this ledger, so any lease in it belongs to a dead process.
    pub deadline: Option<Timestamp>,
    /// It waits this long for a retry that is not yet due, and otherwise returns.
    pub linger: Duration,
    /// Probes paused connections at once, as a person has just asked for a delivery.
    pub probe_now: bool,
}

#[derive(Debug, Default)]
pub struct Delivery {
    /// When there is next something to do without a person's help.
    pub next_due: Option<Timestamp>,
    /// Vendors that have been handed records, and whose deliverers should be woken.
    pub handed_to: BTreeSet<String>,
    /// Failures of the stores that still hold some run up. Nothing is lost.
    pub errors: Vec<Error>,
}

impl Delivery {
    fn due(&mut self, time: Option<Timestamp>) {
        self.next_due = self.next_due.into_iter().chain(time).min();
    }
}

/// A run as a worker has met it. `resolve` brings one back as new work.
type Seen = BTreeSet<(RunId, u32)>;

impl Engine {
    /// Does whatever is due for one vendor, for each tenant whose lease is free.
    pub async fn deliver(&self, vendor: &str, shift: Shift) -> Result<Delivery> {
        let started = self.now();
        let connections = Connections::new(self, vendor, shift.probe_now);
        let (mut delivery, mut seen, mut handovers_tried) =
            (Delivery::default(), Seen::new(), BTreeSet::new());
        // A stager that finds the lease taken goes away, so a worker looks again after its release.
        loop {
            let mut open = Open::read_head(self.ledger(), vendor).await?;
            if self
                .stage_handovers(vendor, &open, &mut handovers_tried, &mut delivery)
                .await
            {
                continue;
            }
            let is_free = |open: &Open, tenant: &Key| {
                LeasedState::is_free(open.tenants.get(tenant), shift.deadline, self.now())
            };
            let only_tenant = self
                .setup
                .endpoints
                .values()
                .filter(|endpoint| endpoint.connection.vendor == vendor)
                .count()
                == 1;
            if only_tenant
                && !open.tenants.is_empty()
                && !open.tenants.keys().any(|tenant| is_free(&open, tenant))
            {
                // Spares each of a burst's many callers a read of the whole backlog.
                return Ok(delivery);
            }
            open.read_rest(self.ledger(), vendor).await?;
            connections.refresh(&open).await?;

            let mut tenants = self.due_tenants(&open, &connections, &seen, shift, &mut delivery);
            tenants.retain(|tenant, _| is_free(&open, tenant));
            let ending = shift.deadline.is_some_and(|deadline| {
                self.now() >= worker::last_start(started, deadline, connections.timeout())
            });
            if tenants.is_empty() || ending {
                delivery.due(connections.next_probe());
                return Ok(delivery);
            }
            let reserved = tenants.iter().map(|(tenant, name)| {
                TenantWorker::hold(self, &connections, &open, (*tenant, name), shift, started)
            });
            let reserved: Vec<_> = reserved.collect();
            let mut held_any = false;
            for held in futures::future::join_all(reserved).await {
                if let Some((ended, met)) = held? {
                    delivery.due(ended.next_due);
                    delivery.handed_to.extend(ended.handed_to);
                    delivery.errors.extend(ended.errors);
                    seen.extend(met);
                    held_any = true;
                }
            }
            if !held_any {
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
            if let Some(route) = self
                .setup
                .routes
                .get(stream)
                .or_else(|| self.setup.route_by_first_name(stream))
            {
                match self.stage_handover(route, vendor, handover).await {
                    Ok(_) => changed = true,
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
        seen: &Seen,
        shift: Shift,
        delivery: &mut Delivery,
    ) -> BTreeMap<Key, String> {
        let (now, mut tenants) = (self.now(), BTreeMap::new());
        for run in open
            .runs
            .values()
            .map(|run| &run.data)
            .filter(|run| !seen.contains(&(run.id, run.reopenings)))
        {
            let Some(live) = connections.of(run) else {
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
            if open.stop(run).is_some() && is_idle && is_reported {
                continue;
            }
            match run.waits_until(now) {
                Some(due) if due > now + shift.linger => delivery.due(Some(due)),
                _ => drop(tenants.insert(live.tenant, live.tenant_name)),
            }
        }
        tenants
    }
}
