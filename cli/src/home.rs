//! The engine on a configuration's one ledger: a state folder, or a deployed stack.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use meterpost_aws::{Aws, Inspection, Stack};
use meterpost_engine::operate::Overview;
use meterpost_engine::ports::{Ledger, Objects, Ports, Secrets, SystemClock};
use meterpost_engine::vendor::Wire;
use meterpost_engine::{Engine, Setup};
use meterpost_http::HttpTransport;
use meterpost_local::{EnvironmentSecrets, Folder, Lock, SqliteLedger, StateFolder};
use tempfile::TempDir;

use crate::exit::wrong_call;
use crate::progress::Progress;

pub struct Home {
    pub engine: Engine,
    pub place: Place,
    /// As it was when this was opened. A state folder's is empty.
    pub inspection: Inspection,
    pub progress: Arc<Progress>,
}

pub enum Place {
    /// Whichever command holds its lock delivers.
    Folder(StateFolder),
    /// Its functions deliver, and the command never does.
    Stack(Stack),
}

impl Home {
    pub async fn open(setup: Setup) -> Result<Self> {
        let aws = Aws::new();
        Self::with_secrets(setup, &aws, secrets(&aws)).await
    }

    /// Fails, with nothing stored, if this command would have to send a stream's records and has
    /// no credentials. A run that was left behind would go with whichever command came next.
    pub async fn open_to_send(setup: Setup, stream: &str) -> Result<Self> {
        let aws = Aws::new();
        let secrets = secrets(&aws);
        if let meterpost_core::Home::State(_) = setup.config.home {
            let connection = &setup.endpoints[&setup.route(stream)?.stream.connection].connection;
            let name = connection.secret.as_deref();
            secrets.get(&connection.name, name).await?;
        }
        Self::with_secrets(setup, &aws, secrets)
            .await?
            .fit_to_bill()
    }

    /// Fails unless a stack is known to have this very configuration. With another, the command
    /// would bill what nobody has deployed, or the stack what its user has since changed.
    pub fn fit_to_bill(self) -> Result<Self> {
        if let Some(difference) = &self.inspection.difference {
            return Err(wrong_call(format!(
                "{difference}, so nothing was done. Run `sam build` and `sam deploy` first, or use what is deployed"
            )));
        }
        if let Some(why) = &self.inspection.unanswered {
            bail!("the stack's configuration is unknown, so nothing was done: {why}");
        }
        Ok(self)
    }

    pub async fn with_secrets(setup: Setup, aws: &Aws, secrets: Arc<dyn Secrets>) -> Result<Self> {
        let progress = Arc::new(Progress::default());
        let (ports, place) = match &setup.config.home {
            meterpost_core::Home::State(path) => {
                let state = StateFolder::open(path)?;
                let ports = ports(state.objects.clone(), state.ledger.clone(), aws, secrets);
                (ports, Place::Folder(state))
            }
            meterpost_core::Home::Stack(name) => {
                let stack = Stack::connect(aws, name).await?;
                let ports = ports(stack.objects(), stack.ledger(), aws, secrets);
                (ports, Place::Stack(stack))
            }
        };
        let inspection = match &place {
            Place::Folder(_) => Inspection::default(),
            Place::Stack(stack) => stack.inspect(&setup).await?,
        };
        let observer = progress.clone();
        Ok(Self {
            engine: Engine::new(setup, Ports { observer, ..ports }).acting_for(person()),
            place,
            inspection,
            progress,
        })
    }

    /// Over all vendors.
    pub async fn overview(&self) -> Result<Overview> {
        let vendors = self.engine.setup().vendors.iter();
        let parts = vendors.map(|vendor| self.engine.overview(vendor));
        let mut whole = Overview::default();
        for part in futures::future::try_join_all(parts).await? {
            whole.open.extend(part.open);
            whole.handovers.extend(part.handovers);
            whole.stops.extend(part.stops);
            whole.pauses.extend(part.pauses);
            whole.silences.extend(part.silences);
            whole.in_doubt.extend(part.in_doubt);
            whole.aggregates.extend(part.aggregates);
        }
        whole.open.sort_by_key(|run| run.receipt.run);
        Ok(whole)
    }

    /// Says, until it is dropped, that a command is seeing to this state folder's runs.
    pub fn attend(&self) -> Result<Option<Lock>> {
        match &self.place {
            Place::Folder(state) => Ok(Some(state.attend()?)),
            Place::Stack(_) => Ok(None),
        }
    }

    /// For an order that changes the keys. On a stack the engine waits for the tenant's lease instead.
    pub fn lock_out_deliveries(&self) -> Result<Option<Lock>> {
        let Place::Folder(state) = &self.place else {
            return Ok(None);
        };
        let busy =
            "another command is delivering from this state folder; try again once it has ended";
        state.try_lock()?.ok_or_else(|| wrong_call(busy)).map(Some)
    }

    /// Whether open runs go on by themselves.
    pub fn is_attended(&self) -> Result<bool> {
        match &self.place {
            Place::Folder(state) => Ok(state.is_attended()?),
            Place::Stack(_) => Ok(true),
        }
    }
}

/// As the user's own environment says, which proves nothing.
pub fn person() -> Option<String> {
    let set = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    ["METERPOST_USER", "USER", "USERNAME"]
        .into_iter()
        .find_map(set)
}

/// Ports with an empty ledger, whose files last as long as the returned folder.
pub fn scratch_ports() -> Result<(Ports, TempDir)> {
    let folder = temporary_folder()?;
    let objects = Arc::new(Folder::scratch(folder.path())?);
    let ledger = Arc::new(SqliteLedger::open(Path::new(":memory:"))?);
    let aws = Aws::new();
    Ok((ports(objects, ledger, &aws, secrets(&aws)), folder))
}

pub fn temporary_folder() -> Result<TempDir> {
    TempDir::with_prefix("meterpost-").context("cannot make a temporary folder")
}

/// All that a vendor's client needs.
pub fn wire(aws: &Aws) -> Wire {
    Wire {
        transport: Arc::new(HttpTransport::new()),
        secrets: secrets(aws),
        clock: Arc::new(SystemClock),
    }
}

/// AWS is called only for a `secret`, `logs` or a queue that the configuration names.
fn ports(
    objects: Arc<dyn Objects>,
    ledger: Arc<dyn Ledger>,
    aws: &Aws,
    secrets: Arc<dyn Secrets>,
) -> Ports {
    Ports {
        objects,
        ledger,
        log_places: Arc::new(aws.clone()),
        tables: Arc::new(aws.clone()),
        outbox: Arc::new(aws.clone()),
        secrets,
        transport: Arc::new(HttpTransport::new()),
        clock: Arc::new(SystemClock),
        observer: Arc::new(()),
    }
}

fn secrets(aws: &Aws) -> Arc<dyn Secrets> {
    Arc::new(EnvironmentSecrets {
        named: Arc::new(aws.clone()),
    })
}
