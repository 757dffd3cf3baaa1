//! Which tenant each connection reaches, and which connections are paused.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use meterpost_core::Retry;

use crate::lock::lock;
use crate::ports::Expect;
use crate::setup::Endpoint;
use crate::stored::journal::Failures;
use crate::stored::open::{self, Open, Pause};
use crate::stored::run::{Plan, Run};
use crate::stored::tenant::Tenant;
use crate::vendor::{Call, Trouble};
use crate::{Engine, Error, Key, Result};

/// Just under the schedule's minute, so that each tick probes.
const PROBE_EVERY: Duration = Duration::from_secs(50);

pub struct Connections<'a> {
    engine: &'a Engine,
    pub vendor: &'a str,
    probe_now: bool,
    /// By connection, for those that have had work.
    states: Mutex<BTreeMap<String, ConnectionState>>,
}

#[derive(Clone, Default)]
struct ConnectionState {
    tenant: Option<(Key, String)>,
    pause: Option<Pause>,
    probing: Arc<tokio::sync::Mutex<()>>,
}

impl ConnectionState {
    fn reaches(&self, tenant: Key) -> bool {
        self.tenant.as_ref().is_some_and(|(id, _)| *id == tenant)
    }
}

/// A connection that works.
#[derive(Clone)]
pub struct LiveConnection<'a> {
    pub endpoint: &'a Endpoint,
    pub call: &'a Arc<dyn Call>,
    pub tenant: Key,
    pub tenant_name: String,
    probing: Arc<tokio::sync::Mutex<()>>,
}

impl LiveConnection<'_> {
    pub fn connection(&self) -> &str {
        &self.endpoint.connection.name
    }
}

impl<'a> Connections<'a> {
    pub fn new(engine: &'a Engine, vendor: &'a str, probe_now: bool) -> Self {
        Self {
            engine,
            vendor,
            probe_now,
            states: Mutex::default(),
        }
    }

    pub fn endpoints(&self) -> impl Iterator<Item = &'a Endpoint> + use<'a> {
        let vendor = self.vendor;
        self.engine
            .setup
            .endpoints
            .values()
            .filter(move |endpoint| endpoint.connection.vendor == vendor)
    }

    /// The longest that a request may take.
    pub fn timeout(&self) -> Duration {
        self.endpoints()
            .map(|endpoint| endpoint.connection.timeout)
            .max()
            .unwrap_or_default()
    }

    /// The connections that may carry a run. One that has a tenant goes wherever that tenant is.
    fn candidates(&self, plan: &Plan, own: Option<Key>) -> Vec<&'a Endpoint> {
        match self.engine.endpoint_for(plan) {
            Some(named) if named.connection.name == plan.connection => vec![named],
            _ if own.is_some() => self.endpoints().collect(),
            renamed => Vec::from_iter(renamed),
        }
    }

    pub fn of(&self, run: &Run) -> Option<LiveConnection<'a>> {
        self.of_plan(&run.plan, run.tenant)
    }

    /// `own` is the tenant that it must lead to.
    pub fn of_plan(&self, plan: &Plan, own: Option<Key>) -> Option<LiveConnection<'a>> {
        let states = lock(&self.states);
        self.candidates(plan, own).into_iter().find_map(|endpoint| {
            let name = endpoint.connection.name.as_str();
            let state = states.get(name).filter(|state| state.pause.is_none())?;
            let (tenant, tenant_name) = state.tenant.clone()?;
            let live = LiveConnection {
                endpoint,
                call: &self.engine.clients[name],
                tenant,
                tenant_name,
                probing: state.probing.clone(),
            };
            own.is_none_or(|own| own == tenant).then_some(live)
        })
    }

    pub fn pause_of(&self, connection: &str) -> Option<Pause> {
        lock(&self.states).get(connection)?.pause.clone()
    }

    pub fn is_paused(&self, live: &LiveConnection<'_>) -> bool {
        let state = &lock(&self.states)[live.connection()];
        state.pause.is_some() || !state.reaches(live.tenant)
    }

    /// When a pause that can end by itself is next probed.
    pub fn next_probe(&self) -> Option<Timestamp> {
        let states = lock(&self.states);
        states
            .values()
            .filter_map(|state| state.pause.as_ref())
            .filter(|pause| !pause.needs_person)
            .map(|pause| pause.probe_at)
            .min()
    }

    /// The lowest that any connection to a tenant allows.
    pub fn concurrency(&self, tenant: Key) -> usize {
        let states = lock(&self.states);
        let reaches = |endpoint: &&Endpoint| {
            (states.get(&endpoint.connection.name)).is_some_and(|state| state.reaches(tenant))
        };
        self.endpoints()
            .filter(reaches)
            .map(|endpoint| endpoint.destination.concurrency())
            .min()
            .unwrap_or(1)
    }

    /// Identifies the connections that have work, and probes those whose pause is up.
    pub async fn refresh(&self, open: &Open) -> Result<()> {
        let mut needed = BTreeMap::new();
        let runs = open
            .runs
            .values()
            .filter(|run| !run.data.needs_no_worker())
            .map(|run| (&run.data.plan, run.data.tenant));
        let flushes = open
            .due_aggregates(self.engine.now())
            .map(|due| (&due.plan, Some(due.tenant)));
        for (plan, tenant) in runs.chain(flushes) {
            for endpoint in self.candidates(plan, tenant) {
                needed
                    .entry(endpoint.connection.name.as_str())
                    .or_insert(plan);
            }
        }
        for connection in open
            .pauses
            .keys()
            .filter(|name| open.is_whole() && !needed.contains_key(name.as_str()))
        {
            self.lift(connection).await?;
        }
        let reaches: Vec<_> = needed
            .into_iter()
            .map(|(name, plan)| self.reach(name, plan, open.pauses.get(name)))
            .collect();
        futures::future::try_join_all(reaches).await.map(drop)
    }

    async fn reach(&self, name: &str, plan: &Plan, stored: Option<&Pause>) -> Result<()> {
        let known = lock(&self.states).get(name).cloned();
        let urgent = self.probe_now && known.is_none();
        let state = known.unwrap_or_else(|| ConnectionState {
            pause: stored.cloned(),
            ..ConnectionState::default()
        });
        lock(&self.states).insert(name.into(), state.clone());
        match &state.pause {
            None if state.tenant.is_some() => return Ok(()),
            Some(pause) if !urgent && self.engine.now() < pause.probe_at => return Ok(()),
            _ => {}
        }
        let call = &self.engine.clients[name];
        let mut reached = self.engine.identify(name).await;
        if state.pause.is_some() && reached.is_ok() {
            reached = call.probe(Some(&plan.dialect)).await.and(reached);
        }
        match reached {
            Ok(tenant) => {
                if state.pause.is_some() {
                    self.lift(name).await?;
                }
                lock(&self.states).insert(
                    name.into(),
                    ConnectionState {
                        tenant: Some((Tenant::id(&tenant), tenant)),
                        pause: None,
                        ..state
                    },
                );
                Ok(())
            }
            Err(trouble) => {
                let failures = state.pause.filter(|_| !urgent).map(|pause| pause.failures);
                self.pause_for(name, trouble, plan.retry, failures.unwrap_or_default())
                    .await
            }
        }
    }

    async fn lift(&self, connection: &str) -> Result<()> {
        if let Some(state) = lock(&self.states).get_mut(connection) {
            state.pause = None;
        }
        let document_id = open::document(self.vendor, open::PAUSE, connection);
        self.engine
            .ledger()
            .commit(&[document_id.delete(Expect::Anything)])
            .await
            .map(drop)
    }

    /// An outage is waited out like any other failure, and then left to a person.
    async fn pause_for(
        &self,
        connection: &str,
        trouble: Trouble,
        retry: Retry,
        mut failures: Failures,
    ) -> Result<()> {
        let until = match &trouble {
            Trouble::Passing { wait, .. } => {
                failures.add_read(retry, *wait, &*self.engine.ports.clock)
            }
            _ => None,
        };
        self.store_pause(connection, trouble.to_string(), until, failures)
            .await
    }

    /// `until`: when it should end by itself.
    pub async fn pause(&self, live: &LiveConnection<'_>, reason: String, until: Option<Timestamp>) {
        if self.pause_of(live.connection()).is_none() {
            let pause = self.store_pause(live.connection(), reason, until, Failures::default());
            pause.await.unwrap_or_else(warn_unstored);
        }
    }

    /// An expired token looks like dead credentials until a probe tells them apart.
    pub async fn pause_if_dead(&self, live: &LiveConnection<'_>, plan: &Plan) {
        // Those who come while a probe is out share its result.
        let Ok(_probing) = live.probing.try_lock() else {
            return drop(live.probing.lock().await);
        };
        if let Err(trouble) = live.call.probe(Some(&plan.dialect)).await
            && !self.is_paused(live)
        {
            let pause = self.pause_for(live.connection(), trouble, plan.retry, Failures::default());
            pause.await.unwrap_or_else(warn_unstored);
        }
    }

    async fn store_pause(
        &self,
        connection: &str,
        reason: String,
        until: Option<Timestamp>,
        failures: Failures,
    ) -> Result<()> {
        let now = self.engine.now();
        let since = self.pause_of(connection).map_or(now, |pause| pause.since);
        let probe_at = until.unwrap_or(now + PROBE_EVERY);
        let pause = Pause {
            connection: connection.into(),
            reason,
            since,
            probe_at,
            failures,
            needs_person: until.is_none(),
        };
        tracing::warn!(connection, reason = pause.reason, "connection paused");
        let change = open::document(self.vendor, open::PAUSE, connection).put(
            Expect::Anything,
            self.engine.random(),
            &pause,
        );
        if let Some(state) = lock(&self.states).get_mut(connection) {
            state.pause = Some(pause);
        }
        self.engine.ledger().commit(&[change]).await.map(drop)
    }
}

/// The pause holds in memory all the same, and the next worker would find its cause again.
fn warn_unstored(error: Error) {
    tracing::warn!(%error, "cannot store a pause");
}
