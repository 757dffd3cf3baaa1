//! Takes a tenant's lease, and runs what the schedule says until nothing is due. All its tasks are
//! futures of one task, so nothing outlives it.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::sync::{Notify, Semaphore};

use super::admit::{admit_all, search_before_sending};
use super::close::{close_all, finish, sweep};
use super::correct::withdraw;
use super::flush::flush;
use super::schedule::{ADMITTED_MAX, Conditions, KeyTask, Task, expects_small_runs, schedule};
use super::send::{give_up_pass, run_pass};
use super::{Delivery, DeliveryTerms};
use crate::stored::aggregate::FlushOrder;
use crate::stored::open::Open;
use crate::stored::run::{Phase, Run, WindowState, shortened};
use crate::tenant::LeasedTenant;
use crate::tenant::connections::Connections;
use crate::tenant::gathering::Gathering;
use crate::tenant::lease::{CLOCK_SKEW_MAX, LeasedState};
use crate::tenant::limiter::RequestLimiter;
use crate::tenant::state::StoreFailure;
use crate::{Engine, Error, Key, Result, RunId, Status};

/// Time to give up the lease, where the last checkpoints did not fit.
const LAST_MOMENT: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const REPORT_EVERY: Duration = Duration::from_secs(10);

struct TenantWorker<'a> {
    tenant: &'a LeasedTenant<'a>,
    terms: DeliveryTerms,
    tasks: FuturesUnordered<BoxFuture<'a, Done>>,
    has_key_task: bool,
    /// `None` while it is looking.
    next_look: Option<Timestamp>,
    next_report: Timestamp,
    orders_met: BTreeSet<RunId>,
    delivery: Delivery,
}

enum Done {
    Look(Result<Open>),
    Keys(Vec<(RunId, Result<()>)>),
    Flush(Key, Option<FlushOrder>, Result<()>),
    Pass(RunId, u32, Result<()>),
    Load(RunId, Result<()>),
    Finish(RunId, Result<Delivery>),
    Report(RunId, Result<()>),
}

/// `None`: another process took the lease.
pub async fn work_for_tenant(
    engine: &Engine,
    connections: &Connections<'_>,
    open: &Open,
    (id, name): (Key, &str),
    terms: DeliveryTerms,
    last_start: Option<Timestamp>,
) -> Result<Option<Delivery>> {
    let Some(lease) =
        LeasedState::acquire(engine, connections.vendor, name, open, terms.deadline).await?
    else {
        return Ok(None);
    };
    // On a stack, the worker that was asked to wait had another machine's clock.
    let skew = terms.deadline.map_or(Duration::ZERO, |_| CLOCK_SKEW_MAX);
    let quiet_until = lease.state().tenant().quiet_until + skew;
    let tenant = LeasedTenant {
        engine,
        connections,
        open,
        lease,
        limiter: RequestLimiter::new(
            &*engine.ports.clock,
            connections.concurrency(id),
            quiet_until,
        ),
        gathering: Gathering::default(),
        last_start,
        wake: Notify::new(),
        publishing: Semaphore::new(2),
    };
    tenant.date_knowledge();
    let mut worker = TenantWorker {
        tenant: &tenant,
        terms,
        tasks: FuturesUnordered::new(),
        has_key_task: false,
        next_look: Some(engine.now() + LOOK_EVERY),
        next_report: engine.now() + REPORT_EVERY,
        orders_met: BTreeSet::new(),
        delivery: Delivery::default(),
    };
    // Leases are read before runs, and the lease was taken on condition that its document had
    // not changed since. So no worker has written anything that `open` lacks.
    worker.take_in(open);
    let work = async {
        let work = worker.run();
        let Some(deadline) = terms.deadline else {
            return work.await;
        };
        let left = Duration::try_from(deadline.duration_since(engine.now())).unwrap_or_default();
        let cut_off = Error::store(
            "finish the requests in flight",
            "the invocation's time ran out",
        );
        tokio::time::timeout(left.saturating_sub(LAST_MOMENT), work)
            .await
            .unwrap_or(Err(cut_off))
    };
    tenant.lease.release_after(work).await.map(Some)
}

impl<'a> TenantWorker<'a> {
    async fn run(mut self) -> Result<Delivery> {
        let tenant = self.tenant;
        loop {
            let now = tenant.engine.now();
            let is_ending = tenant.is_ending();
            let next_due = if is_ending {
                tenant.limiter.close();
                Some(now)
            } else {
                self.start_due(now)
            };
            self.delivery.next_due = next_due;
            self.end_needless_waits(is_ending);
            if self.tasks.is_empty()
                && (is_ending || next_due.is_none_or(|due| due > now + self.terms.linger))
            {
                break;
            }
            let mut wakes = vec![tenant.limiter.tick()];
            if !is_ending {
                self.start_routines(now);
                wakes.extend([next_due, self.next_look, tenant.last_start]);
            }
            let wake = wakes.into_iter().flatten().min();
            let pause = wake.map_or(LOOK_EVERY, |wake| wake.duration_since(now).unsigned_abs());
            tokio::select! {
                biased;
                Some(done) = self.tasks.next() => self.end(done)?,
                () = tenant.wake.notified() => {}
                () = tokio::time::sleep(pause.max(Duration::from_millis(1))) => {}
            }
            // Whatever else has ended shares the next schedule.
            while let Some(Some(done)) = self.tasks.next().now_or_never() {
                self.end(done)?;
            }
        }
        self.report_changes();
        while let Some(done) = self.tasks.next().await {
            self.end(done)?;
        }
        let state = tenant.state();
        let runs = state.admitted().chain(state.queued());
        let failures = runs.filter_map(|open| open.activity.store_failure.as_ref());
        let failures = failures.chain(state.flush_failures.values());
        self.delivery.errors = failures.map(|failure| failure.error.clone()).collect();
        Ok(self.delivery)
    }

    /// Takes on new runs, and forgets the stops that were lifted.
    fn take_in(&mut self, open: &Open) {
        let tenant = self.tenant;
        let id = tenant.lease.id;
        let stops = open.stops.iter().filter(|stop| stop.tenant == id);
        tenant.state().stops.retain(|_, (_, is_new)| *is_new);
        for stop in stops {
            let mut state = tenant.state();
            state
                .stops
                .entry(stop.first_name.clone())
                .or_insert_with(|| (stop.clone(), false));
        }
        for order in &open.flush_orders {
            let mut state = tenant.state();
            if state.aggregates(order.aggregates).is_some() && self.orders_met.insert(order.run) {
                state.flush_orders.push(*order);
            }
        }
        for stored in open.runs.values() {
            let run = &stored.data;
            tenant.state().lose_if_outdated(run);
            let is_ours = || run.tenant == Some(id) || tenant.connection(run).is_some();
            if tenant.state().get(run.id).is_none()
                && !run.needs_no_worker()
                && is_ours()
                && self.delivery.met.insert((run.id, run.orders()))
            {
                tenant.state().add(stored.clone());
                for (&number, window) in &run.work.windows {
                    tenant
                        .limiter
                        .reserve_for_window(run.id, number, window.reserved.clone());
                    give_up_pass(tenant, run.id, number);
                }
            }
        }
    }

    /// Returns when something is next due.
    fn start_due(&mut self, now: Timestamp) -> Option<Timestamp> {
        let tenant = self.tenant;
        let (reads_from, writes_from) = tenant.limiter.opens();
        let is_connected = &|run: &Run| tenant.connection(run).is_some();
        let mut state = tenant.state();
        // Once the batches that met an outage have all run out of retries, others get their turn.
        let can_retry = |run: &Run| {
            let mut windows = run.work.windows.values();
            windows.any(|window| window.next_due.begun || window.sending.is_some())
                && !state.is_stopped(run)
                && is_connected(run)
        };
        if state.is_breaker_open() && !state.admitted().any(|open| can_retry(&open.run)) {
            state.reset_breaker();
        }
        let conditions = Conditions {
            now,
            reads_from,
            writes_from,
            has_key_task: self.has_key_task,
            flushes_on_schedule: self.terms.flushes_on_schedule(),
            is_connected,
        };
        let schedule = schedule(&state, &conditions);
        drop(state);
        schedule.tasks.into_iter().for_each(|task| self.start(task));
        // A look is what probes a paused connection.
        let look = self.next_look.unwrap_or(now + LOOK_EVERY);
        let probe = tenant.connections.next_probe().map(|probe| probe.max(look));
        schedule.next_due.into_iter().chain(probe).min()
    }

    /// Small runs wait for others only while some are on their way, and a task is there to bring them.
    fn end_needless_waits(&self, is_ending: bool) {
        let tenant = self.tenant;
        let waiting = tenant.gathering.waiting_runs();
        if waiting > 0
            && (is_ending || self.tasks.len() <= waiting || !expects_small_runs(&tenant.state()))
        {
            tenant.gathering.end_waits();
        }
    }

    fn start_routines(&mut self, now: Timestamp) {
        if self.next_look.is_some_and(|look| look <= now) {
            self.look();
        }
        if now >= self.next_report {
            self.next_report = now + REPORT_EVERY;
            self.report_changes();
        }
    }

    /// A run that only waits its turn gets no receipt yet: a burst of them would cost one each.
    fn report_changes(&mut self) {
        let tenant = self.tenant;
        let mut ids: Vec<RunId> = {
            let state = tenant.state();
            let idle = state
                .admitted()
                .chain(state.queued())
                .filter(|open| !open.activity.is_busy);
            idle.map(|open| open.run.id).collect()
        };
        ids.retain(|id| {
            let receipt = tenant.receipt(*id);
            let state = tenant.state();
            let run = state.run(*id);
            let matters = run.phase == Phase::Active
                || receipt.status != Status::Delivering && receipt.reason.is_some();
            matters && run.work.reported != Some((receipt.status, receipt.records.pending))
        });
        ids.into_iter()
            .take(ADMITTED_MAX)
            .for_each(|id| self.start(Task::Report(id)));
    }

    fn start(&mut self, task: Task) {
        let tenant = self.tenant;
        let mut state = tenant.state();
        match task {
            Task::Load(id) | Task::Withdraw(id) | Task::Finish(id) | Task::Report(id) => {
                state.activity_mut(id).is_busy = true
            }
            Task::Keys(_) => self.has_key_task = true,
            Task::Pass(id, number, _) => {
                state.activity_mut(id).passes.insert(number, true);
                if state.run(id).work.unopened.contains(number) {
                    let work = &mut state.run_mut(id).work;
                    work.unopened.remove(number);
                    work.windows.insert(number, WindowState::opened());
                }
            }
        }
        self.tasks.push(match task {
            Task::Load(id) => tenant
                .staged(id)
                .map(move |staged| Done::Load(id, staged.map(drop)))
                .boxed(),
            Task::Pass(id, number, kind) => run_pass(tenant, id, number, kind)
                .map(move |result| Done::Pass(id, number, result))
                .boxed(),
            Task::Withdraw(id) => withdraw(tenant, id)
                .map(move |result| Done::Load(id, result))
                .boxed(),
            Task::Finish(id) => finish(tenant, id)
                .map(move |result| Done::Finish(id, result))
                .boxed(),
            Task::Report(id) => report(tenant, id)
                .map(move |result| Done::Report(id, result))
                .boxed(),
            Task::Keys(KeyTask::Admit(ids)) => admit_all(tenant, ids).map(Done::Keys).boxed(),
            Task::Keys(KeyTask::Close(ids)) => close_all(tenant, ids).map(Done::Keys).boxed(),
            Task::Keys(KeyTask::Flush(id, order)) => flush(tenant, id, order)
                .map(move |result| Done::Flush(id, order, result))
                .boxed(),
            Task::Keys(KeyTask::Search(id)) => search_before_sending(tenant, id)
                .map(move |result| Done::Keys(vec![(id, result)]))
                .boxed(),
            Task::Keys(KeyTask::Sweep) => sweep(tenant).map(|()| Done::Keys(Vec::new())).boxed(),
        });
    }

    fn end(&mut self, done: Done) -> Result<()> {
        let tenant = self.tenant;
        if let Done::Load(id, _) | Done::Finish(id, _) | Done::Report(id, _) = done
            && tenant.state().get(id).is_some()
        {
            tenant.state().activity_mut(id).is_busy = false;
        }
        match done {
            Done::Look(looked) => {
                match looked {
                    Ok(open) => self.take_in(&open),
                    Err(error) => tracing::warn!(%error, "cannot look for new runs"),
                }
                // A long backlog is costly to read, and keeps the worker busy anyway.
                let backlog = tenant.state().queued().take(12_000).count() as u32;
                self.next_look =
                    Some(tenant.engine.now() + LOOK_EVERY + Duration::from_millis(5) * backlog);
            }
            Done::Keys(results) => {
                self.has_key_task = false;
                results
                    .into_iter()
                    .for_each(|(id, result)| self.note(id, result));
            }
            Done::Flush(id, order, result) => self.end_flush(id, order, result),
            Done::Pass(id, number, result) => {
                tenant.state().activity_mut(id).passes.remove(&number);
                give_up_pass(tenant, id, number);
                self.note(id, result);
            }
            Done::Load(id, result) => self.note(id, result),
            Done::Finish(id, result) => {
                let result = result.map(|finished| self.delivery.add(finished));
                self.note(id, result);
            }
            Done::Report(id, result) => result.unwrap_or_else(
                |error| tracing::warn!(run = %id, %error, "cannot write an interim receipt"),
            ),
        }
        if !self.has_key_task {
            for run in tenant.state().forget_lost() {
                self.delivery.met.remove(&(run.id, run.orders()));
            }
        }
        tenant.lease.broken().map_or(Ok(()), Err)
    }

    fn end_flush(&mut self, id: Key, order: Option<FlushOrder>, result: Result<()>) {
        let tenant = self.tenant;
        self.has_key_task = false;
        let mut state = tenant.state();
        let before = state.flush_failures.remove(&id);
        match result {
            Ok(()) => {
                state.flush_orders.retain(|other| Some(*other) != order);
                // Its run comes in like any other.
                self.look();
            }
            Err(error) => {
                tracing::warn!(%error, "a flush is held up");
                state
                    .flush_failures
                    .insert(id, StoreFailure::after(before, error, tenant.engine.now()));
            }
        }
    }

    fn look(&mut self) {
        if self.next_look.take().is_some() {
            self.tasks
                .push(look_again(self.tenant, self.terms).map(Done::Look).boxed());
        }
    }

    /// A store's failure rests only the run that met it.
    fn note(&mut self, id: RunId, result: Result<()>) {
        let mut state = self.tenant.state();
        if state.get(id).is_none() {
            return;
        }
        let before = state.activity_mut(id).store_failure.take();
        if let Err(error) = result {
            tracing::warn!(run = %id, %error, "a run is held up");
            state.run_mut(id).hindrance = Some(shortened(error.to_string()));
            let failure = StoreFailure::after(before, error, self.tenant.engine.now());
            state.activity_mut(id).store_failure = Some(failure);
        }
    }
}

/// Reads the open work again, and probes the connections whose pause is up.
async fn look_again(tenant: &LeasedTenant<'_>, terms: DeliveryTerms) -> Result<Open> {
    // A stop that is durable before the scan, and not in it, has been lifted.
    tenant
        .state()
        .stops
        .values_mut()
        .for_each(|(_, is_new)| *is_new = false);
    tenant.lease.save().await?;
    let (ledger, vendor) = (tenant.engine.ledger(), tenant.connections.vendor);
    let mut open = Open::read_head(ledger, vendor).await?;
    terms.read_runs(&mut open, ledger, vendor).await?;
    tenant.connections.refresh(&open).await?;
    Ok(open)
}

async fn report(tenant: &LeasedTenant<'_>, id: RunId) -> Result<()> {
    let receipt = tenant.receipt(id);
    // A receipt shows only what the ledger has.
    tenant.state().run_mut(id).work.reported = None;
    tenant.lease.save_run(id).await?;
    tenant.engine.write_receipt(&receipt).await?;
    tenant.state().run_mut(id).work.reported = Some((receipt.status, receipt.records.pending));
    // `cancel` may have written its final receipt just before this one.
    if tenant.state().run(id).phase == Phase::Queued
        && tenant.lease.save_run(id).await.is_err()
        && let Some(run) = tenant.engine.stored_run(id).await?
    {
        let receipt = run.receipt(tenant.engine.now());
        tenant.engine.write_receipt(&receipt).await?;
    }
    Ok(())
}
