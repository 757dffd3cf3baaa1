//! What the tasks for one tenant share while its lease lasts.

use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Notify, Semaphore};

use super::connections::{Connections, LiveConnection};
use super::gathering::Gathering;
use super::lease::LeasedState;
use super::limiter::RequestLimiter;
use super::state::TenantState;
use crate::ports::Expect;
use crate::run::{RunFacts, StagedRun};
use crate::stored::journal::Failures;
use crate::stored::open::{Open, Stop, hindered_receipt};
use crate::stored::run::{Run, shortened};
use crate::vendor::Trouble;
use crate::{Engine, Receipt, Result, RunId};

pub struct LeasedTenant<'a> {
    pub engine: &'a Engine,
    pub connections: &'a Connections<'a>,
    /// The vendor's open work, as it was when the lease was taken.
    pub open: &'a Open,
    pub lease: LeasedState<'a>,
    pub limiter: RequestLimiter<'a>,
    pub gathering: Gathering,
    /// Nothing new starts from then on.
    pub last_start: Option<Timestamp>,
    /// Asks the worker to schedule again.
    pub wake: Notify,
    /// Bounds memory: a large window's logs are several times its size.
    pub publishing: Semaphore,
}

impl<'a> LeasedTenant<'a> {
    pub fn state(&self) -> MutexGuard<'_, TenantState> {
        self.lease.state()
    }

    pub fn is_ending(&self) -> bool {
        self.last_start
            .is_some_and(|last_start| self.engine.now() >= last_start)
    }

    /// A working connection that takes the run to this tenant.
    pub fn connection(&self, run: &Run) -> Option<LiveConnection<'a>> {
        self.connections
            .of(run)
            .filter(|live| live.tenant == self.lease.id)
    }

    /// An active run's work files, which are read once.
    pub async fn staged(&self, id: RunId) -> Result<Arc<StagedRun>> {
        if let Some(staged) = &self.state().activity_mut(id).staged {
            return Ok(staged.clone());
        }
        let run = self.state().run(id).clone();
        let staged = Arc::new(StagedRun::read(self.engine, run).await?);
        self.state().activity_mut(id).staged = Some(staged.clone());
        Ok(staged)
    }

    pub fn receipt(&self, id: RunId) -> Receipt {
        let state = self.state();
        let run = state.run(id);
        let pause = self.connections.pause_of(&run.plan.connection);
        hindered_receipt(
            run,
            state.stop(&run.plan.first_name),
            pause.as_ref(),
            self.engine.now(),
        )
    }

    pub fn stop_stream(&self, run: &RunFacts, reason: String) {
        let mut state = self.state();
        if state.stop(&run.plan.first_name).is_some() {
            return;
        }
        tracing::warn!(stream = run.stream, run = %run.id, "stream stopped");
        let stop = Stop {
            stream: run.stream.clone(),
            first_name: run.plan.first_name.clone(),
            tenant: self.lease.id,
            run: run.id,
            reason: shortened(reason),
            since: self.engine.now(),
        };
        let document = stop.document(self.connections.vendor);
        state.commit_together(vec![document.put(
            Expect::Anything,
            self.engine.random(),
            &stop,
        )]);
        state.stops.insert(stop.first_name.clone(), (stop, true));
    }

    /// The vendor asked for no requests for a while.
    pub fn keep_quiet(&self, wait: Duration) {
        let until = self.engine.now() + wait.min(Duration::from_secs(24 * 3600));
        let mut state = self.state();
        state.tenant_mut().quiet_until = state.tenant().quiet_until.max(until);
        self.limiter.keep_quiet(until);
        self.wake.notify_one();
    }

    /// Says when to read again. What cannot be read stays pending, so in the end the connection pauses.
    pub async fn after_failed_read(
        &self,
        id: RunId,
        live: &LiveConnection<'_>,
        trouble: &Trouble,
        failures: &mut Failures,
    ) -> Timestamp {
        let reason = format!("cannot read the vendor's books: {trouble}");
        self.state().run_mut(id).hindrance = Some(shortened(reason.clone()));
        if let Trouble::Passing { wait, .. } = trouble {
            wait.inspect(|wait| self.keep_quiet(*wait));
            let retry = self.state().run(id).plan.retry;
            if let Some(due) = failures.add_read(retry, *wait, &*self.engine.ports.clock) {
                return due;
            }
        }
        *failures = Failures::default();
        self.connections.pause(live, reason, None).await;
        self.engine.now()
    }
}
