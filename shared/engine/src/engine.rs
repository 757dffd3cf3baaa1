//! The engine itself: a set-up, its ports, and what a warm process may keep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use crate::keys::{KeyEntry, KeyTable, TableCache, TableStore};
use crate::lock::lock;
use crate::ports::{Ledger, Ports};
use crate::setup::CachedRoute;
use crate::stored::run::{Origin, Plan, Run};
use crate::stored::tenant::Tenant;
use crate::stored::work::{Folder, RunFolder};
use crate::stored::{DocumentId, Revised};
use crate::vendor::{Call, Trouble, Wire};
use crate::{Endpoint, Error, Key, Result, Route, RunId, Setup};

pub struct Engine {
    pub(crate) setup: Setup,
    pub(crate) ports: Ports,
    /// By connection. Each keeps its secret and its token.
    pub(crate) clients: BTreeMap<String, Arc<dyn Call>>,
    /// By tenant: the latest `known_until` that this process has set.
    pub(crate) known_until: Mutex<BTreeMap<Key, Timestamp>>,
    /// Who has typed the command. A function has nobody.
    pub(crate) person: Option<String>,
    pub(crate) has_kept_configuration: AtomicBool,
    tables: Arc<TableCache>,
    last_id: Mutex<RunId>,
    pub(crate) routes: Mutex<BTreeMap<String, CachedRoute>>,
}

impl Engine {
    pub fn new(setup: Setup, ports: Ports) -> Self {
        let wire = Wire {
            transport: ports.transport.clone(),
            secrets: ports.secrets.clone(),
            clock: ports.clock.clone(),
        };
        let clients = setup
            .endpoints
            .iter()
            .map(|(name, endpoint)| (name.clone(), endpoint.destination.client(wire.clone())));
        Self {
            clients: clients.collect(),
            setup,
            ports,
            known_until: Mutex::default(),
            person: None,
            has_kept_configuration: AtomicBool::default(),
            tables: Arc::default(),
            last_id: Mutex::default(),
            routes: Mutex::default(),
        }
    }

    /// Receipts name this person for the runs and decisions that it makes.
    pub fn acting_for(self, person: Option<String>) -> Self {
        Self { person, ..self }
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// The stream that a hand-over names, which may have been renamed since.
    pub(crate) fn route_of_handover(&self, stream: &str) -> Option<&Route> {
        (self.setup.routes.get(stream)).or_else(|| self.setup.route_by_first_name(stream))
    }

    /// Several tenants share a host, so a renamed connection counts only if it alone points there.
    pub(crate) fn endpoint_for(&self, plan: &Plan) -> Option<&Endpoint> {
        let mut there = Vec::from_iter(self.setup.endpoints.values());
        there.retain(|endpoint| endpoint.connection.vendor == plan.vendor);
        there.retain(|endpoint| endpoint.destination.address() == plan.address);
        let is_alone = there.len() == 1;
        (there.into_iter()).find(|endpoint| is_alone || endpoint.connection.name == plan.connection)
    }

    /// The name under which the ledger knows a connection's tenant.
    pub(crate) async fn identify(&self, connection: &str) -> Result<String, Trouble> {
        let reached = self.clients[connection].identify().await?;
        let endpoint = &self.setup.endpoints[connection];
        match &endpoint.connection.same_as {
            Some(known) if endpoint.destination.tells_apart(&reached, known) => {
                Err(Trouble::Blocked(format!(
                    "`same_as` names `{known}`, and these credentials lead to another tenant, `{reached}`"
                )))
            }
            known => Ok(known.clone().unwrap_or(reached)),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.ports.clock.now()
    }

    pub(crate) fn random(&self) -> u64 {
        self.ports.clock.random()
    }

    /// Runs go in the order of their ids, so a process's ids rise even within a millisecond.
    pub(crate) fn new_id(&self) -> RunId {
        let mut last = lock(&self.last_id);
        *last = RunId::new(self.now(), self.random()).max(RunId(last.0 + 1));
        *last
    }

    pub(crate) fn ledger(&self) -> &dyn Ledger {
        &*self.ports.ledger
    }

    pub(crate) fn inline_bytes_max(&self) -> usize {
        self.ledger().inline_bytes_max()
    }

    pub(crate) fn folder(&self, prefix: impl Into<String>) -> Folder {
        Folder::new(&self.ports.objects, prefix)
    }

    pub(crate) async fn clear(&self, folder: Option<&RunFolder>) -> Result<()> {
        match folder {
            Some(folder) => folder.clear(&*self.ports.objects).await,
            None => Ok(()),
        }
    }

    pub(crate) fn table_store(&self, prefix: impl Into<String>) -> TableStore {
        TableStore {
            folder: self.folder(prefix),
            cache: self.tables.clone(),
        }
    }

    pub(crate) fn key_store(&self, tenant: Key) -> TableStore {
        self.table_store(Tenant::keys_folder(tenant))
    }

    /// The entry for each of `keys`, which are sorted. Without the lease a delivery may replace
    /// tables, so each call reads the index anew.
    pub(crate) async fn find_keys(
        &self,
        vendor: &str,
        tenant: Key,
        keys: &[Key],
    ) -> Result<Vec<Option<KeyEntry>>> {
        let document = Tenant::document(vendor, tenant);
        let stored = document.get::<Tenant>(self.ledger()).await?;
        let index = stored.map_or(Vec::new(), |stored| stored.data.tables);
        self.key_store(tenant).find(&index, keys).await
    }

    /// Call it once `after` is committed. What this fails to delete, the daily sweep finds.
    pub(crate) async fn delete_merged_tables(
        &self,
        tenant: Key,
        before: &[KeyTable],
        after: &[KeyTable],
    ) {
        let folder = self.key_store(tenant).folder;
        let merged = before
            .iter()
            .filter(|old| after.iter().all(|kept| kept.name != old.name));
        let names: BTreeSet<_> = merged.flat_map(KeyTable::files).collect();
        let keys: Vec<_> = names.iter().map(|name| folder.key(name)).collect();
        if !keys.is_empty()
            && let Err(error) = folder.objects.delete(&keys).await
        {
            tracing::warn!(%error, "cannot delete merged key tables");
        }
    }

    /// Holds a stream's `Success`, `Error` and `Skipped` folders.
    pub(crate) async fn log_folder(&self, stream: &str, plan: &Plan) -> Result<Folder> {
        Ok(match &plan.logs {
            Some(place) => Folder::new(
                &self.ports.log_places.open(place).await?,
                format!("{stream}/"),
            ),
            None => self.folder(format!("logs/{stream}/")),
        })
    }

    /// A run, open or closed, and where it stands.
    pub(crate) async fn find_run(&self, id: RunId) -> Result<Option<(DocumentId, Revised<Run>)>> {
        // Open first: a run that closes in between is then found in the history.
        let open = self
            .setup
            .vendors
            .iter()
            .map(|vendor| Run::open_document(vendor, id));
        for document_id in open.chain([Run::history_document(id)]).collect::<Vec<_>>() {
            if let Some(run) = document_id.get(self.ledger()).await? {
                return Ok(Some((document_id, run)));
            }
        }
        Ok(None)
    }

    pub(crate) async fn stored_run(&self, id: RunId) -> Result<Option<Run>> {
        Ok(self.find_run(id).await?.map(|(_, run)| run.data))
    }

    /// The run that first read a replay's records. Any other is its own.
    pub(crate) async fn first_reader(&self, run: &Run) -> Result<Run> {
        let mut first = run.clone();
        while let Origin::Replay(earlier) = first.origin {
            let missing = || Error::Unreadable(format!("run {earlier} is missing from the ledger"));
            first = self.stored_run(earlier).await?.ok_or_else(missing)?;
        }
        Ok(first)
    }

    pub(crate) async fn write_receipt(&self, receipt: &crate::Receipt) -> Result<()> {
        let mut json = serde_json::to_vec(receipt).expect("a receipt has text keys");
        json.push(b'\n');
        self.ports
            .objects
            .put(&receipt.object_key(), json.into())
            .await
    }
}
