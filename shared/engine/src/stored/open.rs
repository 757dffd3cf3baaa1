//! A vendor's open work. It is one partition, so that one scan tells a deliverer all it needs.

use std::collections::BTreeMap;
use std::fmt::Display;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::aggregate::{FlushOrder, StreamAggregates};
use super::journal::Failures;
use super::run::{Phase, Run, Source};
use super::tenant::Tenant;
use super::work::RunFolder;
use super::{DocumentId, Revised, read_document};
use crate::ports::{Change, Document, Expect, Ledger, Scan};
use crate::{Error, Key, Receipt, Result, RunId, Status};

// Runs sort last, so a first page shows leases and stops however long the backlog is.
pub const AGGREGATES: &str = "aggregates";
/// It sorts before the leases, so a scan shows those as they were after its commit.
pub const DUE_RECEIPT: &str = "due-receipt";
pub const FLUSH_ORDER: &str = "flush";
pub const HANDOVER: &str = "handover";
pub const LEASE: &str = "lease";
pub const PAUSE: &str = "pause";
pub const STOP: &str = "halt";
pub const RUN: &str = "run";

const PAGE_DOCUMENTS: usize = 250;
const SHORT_PAGE_DOCUMENTS: usize = 32;

pub fn document(vendor: &str, kind: &str, id: impl Display) -> DocumentId {
    DocumentId::new(partition(vendor), format!("{kind}/{id}"))
}

/// The run that a document of the open work stands for.
pub fn run_id(document: &str) -> Option<RunId> {
    document.strip_prefix(RUN)?.strip_prefix('/')?.parse().ok()
}

fn kind(document: &Document) -> &str {
    document.id.split('/').next().unwrap_or_default()
}

fn partition(vendor: &str) -> String {
    format!("open/{vendor}")
}

/// Records that wait to become a run of another stream.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Handover {
    pub run: RunId,
    pub parent: RunId,
    pub stream: String,
    pub source: Source,
    /// Holds JSON Lines of [`Carried`](super::row::Carried).
    pub folder: RunFolder,
    /// How many there are, where that is known, so that a missing file shows.
    #[serde(default)]
    pub records: Option<u64>,
}

/// A closed run that was committed by someone other than its worker. That process may die before it
/// writes the receipt, or a worker's interim receipt may land after it, so a deliverer writes it again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DueReceipt {
    pub run: RunId,
    pub since: Timestamp,
}

impl DueReceipt {
    /// To be committed with the change to the run.
    pub fn note(run: &Run, since: Timestamp, revision: u64) -> Change {
        let due = Self { run: run.id, since };
        document(&run.plan.vendor, DUE_RECEIPT, run.id).put(Expect::Anything, revision, &due)
    }
}

/// A connection that sends nothing until a probe passes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pause {
    pub connection: String,
    pub reason: String,
    pub since: Timestamp,
    pub probe_at: Timestamp,
    pub failures: Failures,
    /// Waiting alone is not expected to end it.
    pub needs_person: bool,
}

/// A stream that sends nothing until `resume`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stop {
    pub stream: String,
    pub first_name: String,
    pub tenant: Key,
    pub run: RunId,
    pub reason: String,
    pub since: Timestamp,
}

impl Stop {
    pub fn document(&self, vendor: &str) -> DocumentId {
        document(
            vendor,
            STOP,
            format_args!("{}/{}", self.first_name, self.tenant),
        )
    }

    pub fn covers(&self, run: &Run) -> bool {
        self.first_name == run.plan.first_name
            && run.tenant.is_none_or(|tenant| tenant == self.tenant)
    }
}

#[derive(Debug, Default)]
pub struct Open {
    /// By [`StreamAggregates::id`].
    pub aggregates: BTreeMap<Key, StreamAggregates>,
    pub due_receipts: Vec<Revised<DueReceipt>>,
    pub flush_orders: Vec<FlushOrder>,
    pub handovers: Vec<Revised<Handover>>,
    pub tenants: BTreeMap<Key, Revised<Tenant>>,
    /// By connection.
    pub pauses: BTreeMap<String, Pause>,
    pub stops: Vec<Stop>,
    pub runs: BTreeMap<RunId, Revised<Run>>,
    /// Where the scan goes on, if it is not complete.
    rest: Option<String>,
}

impl Open {
    pub async fn read(ledger: &dyn Ledger, vendor: &str) -> Result<Self> {
        let mut open = Self::read_head(ledger, vendor).await?;
        open.read_rest(ledger, vendor).await?;
        Ok(open)
    }

    /// Everything but the runs, of which it may hold only the first.
    pub async fn read_head(ledger: &dyn Ledger, vendor: &str) -> Result<Self> {
        let mut open = Self::default();
        open.read_page(ledger, vendor, SHORT_PAGE_DOCUMENTS).await?;
        while open.rest.is_some() && open.runs.is_empty() {
            open.read_page(ledger, vendor, SHORT_PAGE_DOCUMENTS).await?;
        }
        Ok(open)
    }

    pub async fn read_rest(&mut self, ledger: &dyn Ledger, vendor: &str) -> Result<()> {
        while self.rest.is_some() {
            self.read_page(ledger, vendor, PAGE_DOCUMENTS).await?;
        }
        Ok(())
    }

    /// Adds the oldest and the newest runs, at a cost that no backlog raises. Those in between are
    /// left to a full read, or come up as the oldest end.
    pub async fn read_ends(&mut self, ledger: &dyn Ledger, vendor: &str) -> Result<()> {
        let is_held_up = |run: &Run| {
            run.is_held()
                || self.stop(run).is_some()
                || self.pauses.contains_key(&run.plan.connection)
        };
        if self.rest.is_some() && !self.runs.values().all(|run| is_held_up(&run.data)) {
            self.read_page(ledger, vendor, 2 * PAGE_DOCUMENTS).await?;
        }
        if self.rest.is_some() {
            let scan = Scan {
                after: None,
                descending: true,
                limit: SHORT_PAGE_DOCUMENTS,
            };
            let newest = ledger.scan(&partition(vendor), scan).await?;
            let mut runs = newest.iter().filter(|document| kind(document) == RUN);
            runs.try_for_each(|document| self.add(document))?;
        }
        Ok(())
    }

    /// A worker must know every run that claims keys or may have requests under way.
    pub async fn read_admitted(
        &mut self,
        ledger: &dyn Ledger,
        vendor: &str,
        tenant: Key,
    ) -> Result<()> {
        let Some(tenant) = self.tenants.get(&tenant).filter(|_| !self.is_whole()) else {
            return Ok(());
        };
        let Some(admitted) = tenant.data.admitted.clone() else {
            return self.read_rest(ledger, vendor).await;
        };
        for id in admitted {
            if !self.runs.contains_key(&id) {
                let run = Run::open_document(vendor, id).get(ledger).await?;
                self.runs.extend(run.map(|run| (id, run)));
            }
        }
        Ok(())
    }

    /// Those that the schedule or an order is to flush.
    pub fn due_aggregates(&self, now: Timestamp) -> impl Iterator<Item = &StreamAggregates> {
        self.aggregates
            .iter()
            .filter(move |(id, aggregates)| {
                self.flush_orders
                    .iter()
                    .any(|order| order.aggregates == **id)
                    || aggregates.due().is_some_and(|due| due.on_schedule <= now)
            })
            .map(|(_, aggregates)| aggregates)
    }

    pub fn is_whole(&self) -> bool {
        self.rest.is_none()
    }

    async fn read_page(&mut self, ledger: &dyn Ledger, vendor: &str, limit: usize) -> Result<()> {
        let scan = Scan {
            after: self.rest.as_deref(),
            descending: false,
            limit,
        };
        let page = ledger.scan(&partition(vendor), scan).await?;
        self.rest = page.get(limit - 1).map(|last| last.id.clone());
        page.iter().try_for_each(|document| self.add(document))
    }

    fn add(&mut self, document: &Document) -> Result<()> {
        match kind(document) {
            AGGREGATES => {
                let aggregates: StreamAggregates = read_document(document)?.data;
                self.aggregates.insert(aggregates.id(), aggregates);
            }
            DUE_RECEIPT => self.due_receipts.push(read_document(document)?),
            FLUSH_ORDER => self.flush_orders.push(read_document(document)?.data),
            HANDOVER => self.handovers.push(read_document(document)?),
            STOP => self.stops.push(read_document(document)?.data),
            PAUSE => {
                let pause: Pause = read_document(document)?.data;
                self.pauses.insert(pause.connection.clone(), pause);
            }
            LEASE => {
                let tenant: Revised<Tenant> = read_document(document)?;
                self.tenants.insert(Tenant::id(&tenant.data.name), tenant);
            }
            RUN => {
                let run: Revised<Run> = read_document(document)?;
                self.runs.insert(run.data.id, run);
            }
            _ => {
                return Err(Error::Unreadable(format!(
                    "the ledger's document {} is of a kind that this release does not know; upgrade meterpost",
                    document.id
                )));
            }
        }
        Ok(())
    }

    pub fn stop(&self, run: &Run) -> Option<&Stop> {
        self.stops.iter().find(|stop| stop.covers(run))
    }

    pub fn receipt(&self, run: &Run, now: Timestamp) -> Receipt {
        hindered_receipt(
            run,
            self.stop(run),
            self.pauses.get(&run.plan.connection),
            now,
        )
    }
}

/// A run's receipt, given what holds up its stream and its connection.
pub fn hindered_receipt(
    run: &Run,
    stop: Option<&Stop>,
    pause: Option<&Pause>,
    now: Timestamp,
) -> Receipt {
    let receipt = run.receipt(now);
    let sends_more =
        run.phase == Phase::Queued || run.refusal.is_none() && run.tally.records.pending > 0;
    match (stop, pause) {
        _ if run.is_held() => receipt,
        (Some(stop), _) if sends_more => {
            let reason = format!("run {} stopped the stream: {}", stop.run, stop.reason);
            Receipt {
                status: Status::Stopped,
                reason: Some(reason),
                due: None,
                ..receipt
            }
        }
        (_, Some(pause)) if run.phase != Phase::Closed => {
            let reason = format!(
                "connection `{}` is paused: {}",
                pause.connection, pause.reason
            );
            let due = Some(pause.probe_at).filter(|_| !pause.needs_person);
            Receipt {
                status: Status::Waiting,
                reason: Some(reason),
                due,
                ..receipt
            }
        }
        _ => receipt,
    }
}
