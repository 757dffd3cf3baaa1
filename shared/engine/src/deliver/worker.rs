//! What the tasks of one lease worker share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Notify, Semaphore};

use super::schedule::Scheduler;
use super::{Delivery, Seen, Shift};
use crate::lock::lock;
use crate::ports::Expect;
use crate::run::StagedRun;
use crate::stored::open::{Open, Stop, hindered_receipt};
use crate::stored::run::{ReservedSlot, Run};
use crate::tenant::connections::Connections;
use crate::tenant::lease::{CLOCK_SKEW_MAX, LeasedState};
use crate::tenant::limiter::RequestLimiter;
use crate::{Engine, Error, Key, Receipt, Result, RunId};

/// Time for the last checkpoints, once the last request has ended.
const WRAP_UP: Duration = Duration::from_secs(20);
/// Time to give up the lease, where the wrap-up did not fit.
const LAST_MOMENT: Duration = Duration::from_secs(2);
/// After this many batches in a row have failed, only they are tried until one gets through.
const FAILING_MAX: u32 = 5;

pub struct TenantWorker<'a> {
    pub engine: &'a Engine,
    pub connections: &'a Connections<'a>,
    pub leased: LeasedState<'a>,
    pub limiter: RequestLimiter<'a>,
    /// Nothing new starts from then on.
    pub last_start: Option<Timestamp>,
    pub seen: Mutex<Seen>,
    pub staged: Mutex<BTreeMap<RunId, Arc<StagedRun>>>,
    /// The passes that still have requests to start. When one leaves, the scheduler is woken.
    pub feeding: Mutex<BTreeSet<(RunId, u32)>>,
    pub wake: Notify,
    pub handed_to: Mutex<BTreeSet<String>>,
    /// Lets one task at a time ask whether refused credentials are really dead.
    pub probing: tokio::sync::Mutex<()>,
    /// Bounds memory: a large window's logs are several times its size.
    pub publishing: Semaphore,
}

/// Early enough for a request to time out, unless that would leave too little of a short shift.
pub fn last_start(started: Timestamp, deadline: Timestamp, timeout: Duration) -> Timestamp {
    let shift = Duration::try_from(deadline.duration_since(started)).unwrap_or_default();
    deadline - (timeout + WRAP_UP).min(shift / 2)
}

impl<'a> TenantWorker<'a> {
    /// Takes a tenant's lease and works until nothing is due. `None`: another process took it.
    pub async fn hold(
        engine: &'a Engine,
        connections: &'a Connections<'a>,
        open: &Open,
        (tenant, name): (Key, &str),
        shift: Shift,
        started: Timestamp,
    ) -> Result<Option<(Delivery, Seen)>> {
        let stored = open.tenants.get(&tenant);
        let Some(leased) =
            LeasedState::acquire(engine, connections.vendor, name, stored, shift.deadline).await?
        else {
            return Ok(None);
        };
        // On a stack, the worker that was asked to wait had another machine's clock.
        let skew = shift.deadline.map_or(Duration::ZERO, |_| CLOCK_SKEW_MAX);
        let quiet_until = leased.state().tenant().quiet_until + skew;
        let worker = TenantWorker {
            engine,
            connections,
            leased,
            limiter: RequestLimiter::new(
                &*engine.ports.clock,
                connections.concurrency(tenant),
                quiet_until,
            ),
            last_start: shift
                .deadline
                .map(|deadline| last_start(started, deadline, connections.timeout())),
            seen: Mutex::default(),
            staged: Mutex::default(),
            feeding: Mutex::default(),
            wake: Notify::new(),
            handed_to: Mutex::default(),
            probing: tokio::sync::Mutex::new(()),
            publishing: Semaphore::new(2),
        };
        // Leases are read before runs, and the lease was taken on condition that its document had
        // not changed since. So no worker has written anything that `open` lacks.
        worker.take_in(open);
        let work = Scheduler::new(&worker, shift.linger).run();
        let worked = match shift.deadline {
            Some(deadline) => {
                let left =
                    Duration::try_from(deadline.duration_since(engine.now())).unwrap_or_default();
                let cut_off = |_| {
                    Err(Error::store(
                        "finish the requests in flight",
                        "the invocation's time ran out",
                    ))
                };
                tokio::time::timeout(left.saturating_sub(LAST_MOMENT), work)
                    .await
                    .unwrap_or_else(cut_off)
            }
            None => work.await,
        };
        match worked {
            Ok(delivery) => {
                worker.leased.release().await?;
                let handed_to = std::mem::take(&mut *lock(&worker.handed_to));
                Ok(Some((
                    Delivery {
                        handed_to,
                        ..delivery
                    },
                    std::mem::take(&mut *lock(&worker.seen)),
                )))
            }
            Err(error) => {
                worker.leased.abandon().await;
                Err(error)
            }
        }
    }

    /// Looks for new runs, lifted stops and pauses that have ended.
    pub async fn look_again(&self) -> Result<()> {
        // A stop that is durable before the scan, and not in it, has been lifted.
        self.leased
            .state()
            .stops
            .values_mut()
            .for_each(|(_, is_new)| *is_new = false);
        self.leased.save().await?;
        let open = Open::read(self.engine.ledger(), self.connections.vendor).await?;
        self.connections.refresh(&open).await?;
        self.take_in(&open);
        Ok(())
    }

    fn take_in(&self, open: &Open) {
        let (tenant, mut new) = (self.leased.id, Vec::new());
        let mut state = self.leased.state();
        state.stops.retain(|_, (_, is_new)| *is_new);
        for stop in open.stops.iter().filter(|stop| stop.tenant == tenant) {
            state
                .stops
                .entry(stop.first_name.clone())
                .or_insert_with(|| (stop.clone(), false));
        }
        let mut seen = lock(&self.seen);
        for stored in open
            .runs
            .values()
            .filter(|stored| !seen.contains(&(stored.data.id, stored.data.reopenings)))
        {
            if stored
                .data
                .tenant
                .or_else(|| self.connections.of(&stored.data).map(|live| live.tenant))
                == Some(tenant)
                && !state.holds(stored.data.id)
            {
                new.push((
                    stored.data.id,
                    stored.data.reopenings,
                    stored.data.work.windows.clone(),
                ));
                state.add(stored.clone());
            }
        }
        seen.extend(new.iter().map(|(id, reopenings, _)| (*id, *reopenings)));
        drop((state, seen));
        for (id, _, windows) in new {
            for (number, window) in windows {
                self.limiter.set_reserved(id, number, window.reserved);
                self.give_up_pass(id, number);
            }
        }
    }

    /// Notes that a window's pass, if it was sending, will have no checkpoint. Any of its requests
    /// may still be running, so it holds every slot until they are read back.
    pub fn give_up_pass(&self, id: RunId, number: u32) {
        let (mut state, now) = (self.leased.state(), self.engine.now());
        let run = state.run(id);
        if run
            .work
            .windows
            .get(&number)
            .and_then(|window| window.sending.as_ref())
            .is_none_or(|sending| sending.lost.is_some())
        {
            return;
        }
        let settle = match self.connections.of(run) {
            Some(live) if live.call.read_back().is_none() => Duration::ZERO,
            Some(live) => live.endpoint.connection.settle,
            None => self
                .connections
                .endpoints()
                .map(|endpoint| endpoint.connection.settle)
                .max()
                .unwrap_or_default(),
        };
        let window = state
            .run_mut(id)
            .work
            .windows
            .get_mut(&number)
            .expect("just seen");
        window.sending.as_mut().expect("just seen").lost = Some(now);
        window.reserved = vec![
            ReservedSlot {
                lane: 0,
                until: now + settle
            };
            self.limiter.concurrency
        ];
        self.limiter
            .set_reserved(id, number, window.reserved.clone());
    }

    pub async fn load(&self, id: RunId) -> Result<Arc<StagedRun>> {
        if let Some(staged) = lock(&self.staged).get(&id) {
            return Ok(staged.clone());
        }
        let run = self.leased.state().run(id).clone();
        let staged = Arc::new(StagedRun::read(self.engine, run).await?);
        lock(&self.staged).insert(id, staged.clone());
        Ok(staged)
    }

    pub fn is_ending(&self) -> bool {
        self.last_start
            .is_some_and(|last_start| self.engine.now() >= last_start)
    }

    pub fn is_failing(failing: u32) -> bool {
        failing >= FAILING_MAX
    }

    pub fn stop_stream(&self, run: &Run, reason: String) {
        let mut state = self.leased.state();
        if state.stop(run).is_some() {
            return;
        }
        tracing::warn!(stream = run.stream, run = %run.id, "stream stopped");
        let (stream, first_name) = (run.stream.clone(), run.plan.first_name.clone());
        let stop = Stop {
            stream,
            first_name,
            tenant: self.leased.id,
            run: run.id,
            reason: shortened(reason),
            since: self.engine.now(),
        };
        state.commit_together(vec![stop.document(self.connections.vendor).put(
            Expect::Anything,
            self.engine.random(),
            &stop,
        )]);
        state.stops.insert(stop.first_name.clone(), (stop, true));
    }

    /// The vendor asked for no requests for a while.
    pub fn keep_quiet(&self, wait: Duration) {
        let until = self.engine.now() + wait.min(Duration::from_secs(24 * 3600));
        let mut state = self.leased.state();
        state.tenant_mut().quiet_until = state.tenant().quiet_until.max(until);
        self.limiter.keep_quiet(until);
        self.wake.notify_one();
    }

    pub fn receipt(&self, id: RunId) -> Receipt {
        let state = self.leased.state();
        let run = state.run(id);
        hindered_receipt(
            run,
            state.stop(run),
            self.connections.pause_of(&run.plan.connection).as_ref(),
            self.engine.now(),
        )
    }

    /// Writes the receipt of a run that is not finished.
    pub async fn report(&self, id: RunId) -> Result<()> {
        let receipt = self.receipt(id);
        // A receipt shows only what the ledger has.
        self.leased.save().await?;
        self.engine.write_receipt(&receipt).await?;
        self.leased.state().run_mut(id).work.reported =
            Some((receipt.status, receipt.records.pending));
        Ok(())
    }
}

/// A reason that is fit for a document. The logs have it whole.
pub fn shortened(mut reason: String) -> String {
    if reason.len() > 1000 {
        reason.truncate(reason.floor_char_boundary(1000));
        reason.push('…');
    }
    reason
}
