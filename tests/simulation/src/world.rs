//! All that one history shares: its stores, its vendors, its dice and its clock.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;
use meterpost_simulator::{Faults, Latency, Options, Simulator, Vendor};
use tokio::time::Instant;

use crate::configuration::Edition;
use crate::machine::Instance;
use crate::scenario::{Hazards, Scenario};
use crate::stores::Stores;

pub struct World {
    pub scenario: Scenario,
    pub vendors: Simulator,
    pub started: Instant,
    /// On a laptop, each keeps a second deliverer out.
    pub folder_locks: BTreeMap<&'static str, tokio::sync::Mutex<()>>,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub stores: Stores,
    pub hazards: Hazards,
    pub edition: Edition,
    pub counts: Counts,
    /// Idle processes, by the vendor whose function they run.
    pub warm: Vec<(&'static str, Instance)>,
    /// Rises when the ledger is lost, which ends every process from before.
    pub era: u32,
    /// Nothing starts until then.
    pub halted_until: Option<Instant>,
    pub outage: bool,
    pub receipts_unwritable_until: Option<Instant>,
    pub unacknowledged: usize,
    /// The names of the uploads that a host has taken on.
    pub acknowledged: BTreeSet<String>,
    /// Those of them for which the run of an equal file stands.
    pub answered_by_another: BTreeSet<String>,
    /// All that the engine said went wrong.
    pub errors: Vec<String>,
    /// When each request left, and its path.
    pub requests: Vec<(Duration, String)>,
    pub panics: usize,
    pub crash_points: u64,
    rng: Option<Rng>,
}

impl World {
    pub fn new(scenario: Scenario) -> Arc<Self> {
        let latency = Latency {
            jitter_ms: scenario.latency_ms / 2,
            ..Latency::all(scenario.latency_ms)
        };
        let vendors = Simulator::new(Options {
            seed: scenario.seed,
            latency,
            faults: scenario.faults.clone(),
            alternatives: scenario.alternatives,
            ..Options::default()
        });
        let biller = match scenario.streams[0].vendor() {
            "zuora" => Vendor::Zuora,
            _ => Vendor::Gotransverse,
        };
        vendors.set_accounts(scenario.accounts());
        vendors.script(biller, scenario.first_writes.clone());
        let state = State {
            hazards: scenario.hazards,
            rng: Some(Rng::with_seed(!scenario.seed)),
            ..State::default()
        };
        Arc::new(Self {
            scenario,
            vendors,
            started: Instant::now(),
            folder_locks: ["zuora", "gotransverse", "sap"]
                .map(|vendor| (vendor, ().into()))
                .into(),
            state: Mutex::new(state),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Counts a panic, which the runtime would swallow.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let (world, task) = (self.clone(), tokio::spawn(task));
        tokio::spawn(async move {
            if task.await.is_err_and(|error| error.is_panic()) {
                world.state().panics += 1;
            }
        });
    }

    pub fn calm_down(&self) {
        self.state().hazards = Hazards::default();
        self.state().stores.restore_damaged();
        self.state().receipts_unwritable_until = None;
        self.vendors.set_faults(Faults::default());
    }

    pub fn vendor_names(&self) -> BTreeSet<&'static str> {
        let streams = self.scenario.streams.iter();
        streams
            .flat_map(|stream| [stream.first_vendor(), stream.vendor()])
            .collect()
    }
}

impl State {
    pub fn rng(&mut self) -> &mut Rng {
        self.rng.as_mut().expect("a world has dice")
    }

    /// Rolls for a fault, and counts it if it strikes.
    pub fn strikes(&mut self, fault: &'static str, chance: fn(&Hazards) -> f64) -> bool {
        let strikes = self.rng().f64() < chance(&self.hazards);
        if strikes {
            self.counts.add(fault, 1);
        }
        strikes
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_millis(self.rng().u64(..=longest.as_millis() as u64))
    }
}

/// How often each thing happened, to show that the faults did strike.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Counts(BTreeMap<&'static str, u64>);

impl Counts {
    pub fn add(&mut self, what: &'static str, count: u64) {
        *self.0.entry(what).or_default() += count;
    }

    pub fn get(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or_default()
    }

    pub fn merge(&mut self, other: &Self) {
        other
            .0
            .iter()
            .for_each(|(what, count)| self.add(what, *count));
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|(what, count)| writeln!(out, "{count:>12} {what}"))
    }
}

/// A panic is reported as a breach, so the state behind it is still read.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
