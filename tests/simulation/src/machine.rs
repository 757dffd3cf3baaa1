//! One process: the engine on ports where any call may fail, stall or be its last.

use std::ops::Range;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use meterpost_core::LogPlace;
use meterpost_engine::ports::{
    Change, Clock, Document, Ledger, LogPlaces, Objects, Outbox, Outgoing, Ports, Scan, Secrets,
    Transport, TransportError,
};
use meterpost_engine::vendor::Vendor;
use meterpost_engine::{Engine, Error, Result, Scope, Setup};
use meterpost_simulator::Dropped;
use secrecy::SecretString;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::configuration::{Edition, SAP_URL};
use crate::scenario::Home;
use crate::stores::Stores;
use crate::world::{World, lock};

const STORE_LATENCY_MAX: Duration = Duration::from_millis(60);
const VENDORS: [&dyn Vendor; 3] = [
    &meterpost_zuora::Zuora,
    &meterpost_gotransverse::Gotransverse,
    &meterpost_sap::Sap,
];

pub struct Instance {
    pub engine: Engine,
    pub edition: Edition,
    machine: Arc<Machine>,
}

struct Machine {
    world: Weak<World>,
    era: u32,
    skew: SignedDuration,
    upset: Mutex<Option<Upset>>,
    signal: Notify,
}

#[derive(Clone, Copy)]
enum Upset {
    Crash,
    Stall(Duration),
}

impl Instance {
    /// `only`: the vendor whose function it is.
    pub fn start(world: &Arc<World>, only: Option<&str>) -> Self {
        let mut state = world.state();
        let (edition, skew_ms) = (state.edition, state.hazards.skew_ms);
        let machine = Arc::new(Machine {
            world: Arc::downgrade(world),
            era: state.era,
            skew: SignedDuration::from_millis(state.rng().i64(-skew_ms..=skew_ms)),
            upset: Mutex::default(),
            signal: Notify::new(),
        });
        let mut vendors = VENDORS.to_vec();
        vendors.retain(|vendor| only.is_none_or(|only| vendor.name() == only));
        let yaml = edition.yaml(&world.scenario);
        let setup = Setup::parse(
            Path::new("meterpost.yaml"),
            &yaml,
            &vendors,
            Scope::OwnStreams,
        )
        .unwrap_or_else(|mistakes| panic!("{mistakes}\n{yaml}"));
        let ports = Ports {
            objects: machine.clone(),
            ledger: machine.clone(),
            log_places: machine.clone(),
            tables: Arc::new(()),
            outbox: machine.clone(),
            secrets: machine.clone(),
            transport: machine.clone(),
            clock: machine.clone(),
            observer: Arc::new(()),
        };
        Self {
            engine: Engine::new(setup, ports),
            edition,
            machine,
        }
    }

    pub fn now(&self) -> Timestamp {
        self.machine.now()
    }

    /// `None`: the process died.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                () = self.machine.signal.notified() => {}
                done = &mut work => return Some(done),
            }
            let upset = lock(&self.machine.upset).take();
            match upset {
                Some(Upset::Crash) => return None,
                Some(Upset::Stall(time)) => {
                    sleep(time).await;
                    if self.machine.world().state().era != self.machine.era {
                        return None;
                    }
                }
                None => {}
            }
        }
    }

    /// A process that crashes between two calls of the engine.
    pub async fn crash_point(&self) {
        self.machine.crash_point().await;
    }
}

impl Machine {
    fn world(&self) -> Arc<World> {
        self.world.upgrade().expect("the world outlives its tasks")
    }

    async fn crash_point(&self) {
        let world = self.world();
        let upset = {
            let mut state = world.state();
            state.crash_points += 1;
            let is_chosen = state.hazards.crash_at == Some(state.crash_points);
            state.counts.add("crashes", is_chosen.into());
            if state.era != self.era
                || is_chosen
                || state.strikes("crashes", |hazards| hazards.crash)
            {
                Upset::Crash
            } else if state.strikes("stalls", |hazards| hazards.stall) {
                Upset::Stall(state.up_to(2 * world.scenario.function_timeout))
            } else {
                return;
            }
        };
        let is_last = {
            let mut pending = lock(&self.upset);
            if !matches!(*pending, Some(Upset::Crash)) {
                *pending = Some(upset);
            }
            matches!(*pending, Some(Upset::Crash))
        };
        self.signal.notify_one();
        if is_last {
            std::future::pending::<()>().await;
        }
        tokio::task::yield_now().await;
    }

    /// On a stack a call takes effect on its own time, even if its caller has died by then.
    async fn call<T: Send + 'static>(
        &self,
        effect: impl FnOnce(&mut Stores) -> T + Send + 'static,
    ) -> Result<T> {
        self.crash_point().await;
        let (world, era) = (self.world(), self.era);
        let (there, back, throttled, false_failure) = {
            let mut state = world.state();
            (
                state.up_to(STORE_LATENCY_MAX),
                state.up_to(STORE_LATENCY_MAX),
                state.strikes("store calls throttled", |hazards| hazards.throttle),
                state.strikes("store calls that failed after succeeding", |hazards| {
                    hazards.false_failure
                }),
            )
        };
        let is_remote = world.scenario.home == Home::Stack;
        let landing = async move {
            sleep(there).await;
            let mut state = world.state();
            (!throttled && state.era == era).then(|| effect(&mut state.stores))
        };
        let result = match is_remote {
            true => tokio::spawn(landing)
                .await
                .expect("a store keeps to its limits"),
            false => landing.await,
        };
        sleep(back).await;
        self.crash_point().await;
        result
            .filter(|_| !false_failure)
            .ok_or_else(|| Error::store("reach the store", "it is unavailable"))
    }
}

#[async_trait]
impl Objects for Machine {
    async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        let until = self.world().state().receipts_unwritable_until;
        if key.starts_with("receipts/") && until.is_some_and(|until| Instant::now() < until) {
            return Err(Error::store("write a receipt", "it is forbidden"));
        }
        let key = key.to_owned();
        let damage = {
            let world = self.world();
            let mut state = world.state();
            let is_at_risk = (key.starts_with("work/") || key.starts_with("keys/"))
                && state.hazards.damage > 0.0;
            (is_at_risk && state.strikes("files damaged", |hazards| hazards.damage))
                .then(|| state.rng().fork())
        };
        self.call(move |stores| {
            stores.put(key.clone(), bytes);
            damage
                .into_iter()
                .for_each(|mut rng| stores.damage(&key, &mut rng));
        })
        .await
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let key = key.to_owned();
        self.call(move |stores| stores.objects.get(&key).cloned())
            .await
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        let bytes = Objects::get(self, key).await?;
        let bytes = bytes.ok_or_else(|| Error::Unreadable(format!("the file {key} is missing")))?;
        Ok(bytes.slice(range.start as usize..range.end as usize))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let prefix = prefix.to_owned();
        self.call(move |stores| stores.list(&prefix)).await
    }

    /// In two calls, as no store deletes several objects at one stroke.
    async fn delete(&self, keys: &[String]) -> Result<()> {
        for half in keys
            .chunks(keys.len().div_ceil(2).max(1))
            .map(<[_]>::to_vec)
        {
            self.call(move |stores| stores.objects.retain(|key, _| !half.contains(key)))
                .await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Ledger for Machine {
    fn inline_bytes_max(&self) -> usize {
        match self.world().scenario.home {
            Home::Stack => 1536,
            Home::Laptop => 8 << 10,
        }
    }

    async fn get(&self, partition: &str, id: &str) -> Result<Option<Document>> {
        let (partition, id) = (partition.to_owned(), id.to_owned());
        self.call(move |stores| stores.get(&partition, &id).cloned())
            .await
    }

    async fn scan(&self, partition: &str, scan: Scan<'_>) -> Result<Vec<Document>> {
        let (partition, after) = (partition.to_owned(), scan.after.map(String::from));
        let page = self
            .call(move |stores| {
                stores.scan(&partition, after.as_deref(), scan.descending, scan.limit)
            })
            .await?;
        self.world()
            .state()
            .counts
            .add("documents scanned", page.len() as u64);
        Ok(page)
    }

    async fn commit(&self, changes: &[Change]) -> Result<bool> {
        let changes = changes.to_vec();
        self.call(move |stores| stores.commit(changes)).await
    }
}

#[async_trait]
impl LogPlaces for Machine {
    async fn open(&self, _: &LogPlace) -> Result<Arc<dyn Objects>> {
        Err(Error::WrongCall(
            "no scenario keeps its logs elsewhere".into(),
        ))
    }
}

#[async_trait]
impl Outbox for Machine {
    async fn send(&self, _queue: &str, messages: &[Outgoing<'_>]) -> Result<()> {
        let bodies: Vec<_> = messages
            .iter()
            .map(|message| message.body.to_owned())
            .collect();
        self.call(move |stores| stores.responses.extend(bodies))
            .await
    }
}

#[async_trait]
impl Secrets for Machine {
    async fn get(&self, connection: &str, _: Option<&str>) -> Result<SecretString> {
        let vendors = self.world().vendors.clone();
        let secret = match connection {
            "zuora" => vendors.zuora_secret(),
            "gotransverse" => vendors.gotransverse_secret(),
            _ => vendors.sap_secret(SAP_URL),
        };
        self.call(move |_| secret.into()).await
    }
}

#[async_trait]
impl Transport for Machine {
    async fn exchange(
        &self,
        request: http::Request<Bytes>,
        time: Duration,
    ) -> Result<http::Response<Bytes>, TransportError> {
        let host = request.uri().host().unwrap_or_default();
        assert!(
            ["zuora.test", "gotransverse.test", "sap.test"].contains(&host),
            "a request went to {host}"
        );
        self.crash_point().await;
        let sent = (self.world().started.elapsed(), request.uri().path().into());
        self.world().state().requests.push(sent);
        let vendors = self.world().vendors.clone();
        let request = match self.world().scenario.drops_markers {
            true => request.map(without_unique_keys),
            false => request,
        };
        let reply = timeout(time, vendors.exchange(request)).await;
        self.crash_point().await;
        match reply {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(dropped @ Dropped::BeforeSend)) => {
                Err(TransportError::NotSent(dropped.to_string()))
            }
            Ok(Err(dropped)) => Err(TransportError::MaybeSent(dropped.to_string())),
            Err(_) => Err(TransportError::MaybeSent("no reply in time".into())),
        }
    }
}

fn without_unique_keys(body: Bytes) -> Bytes {
    const MEMBER: &str = r#","UniqueKey":""#;
    let mut parts = str::from_utf8(&body)
        .expect("requests are text")
        .split(MEMBER);
    let first = parts.next().map(String::from).unwrap_or_default();
    let after_value = |part| str::split_once(part, '"').expect("a text ends").1;
    parts
        .fold(first, |kept, part| kept + after_value(part))
        .into()
}

impl Clock for Machine {
    fn now(&self) -> Timestamp {
        self.world().vendors.now() + self.skew
    }

    fn random(&self) -> u64 {
        self.world().state().rng().u64(..)
    }
}
