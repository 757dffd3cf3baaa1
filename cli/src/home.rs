//! The engine on a configuration's one ledger: a state folder, or a deployed stack.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use meterpost_aws::{Aws, Stack};
use meterpost_engine::ports::{Ledger, Objects, Ports, Secrets, SystemClock};
use meterpost_engine::{Engine, Setup};
use meterpost_http::HttpTransport;
use meterpost_local::{EnvironmentSecrets, Folder, SqliteLedger, StateFolder};
use tempfile::TempDir;

use crate::progress::Progress;

pub struct Home {
    pub engine: Engine,
    pub place: Place,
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
        let observer = progress.clone();
        Ok(Self {
            engine: Engine::new(setup, Ports { observer, ..ports }),
            place,
            progress,
        })
    }
}

/// Ports with an empty ledger, whose files last as long as the returned folder.
pub fn scratch_ports() -> Result<(Ports, TempDir)> {
    let folder = TempDir::with_prefix("meterpost-").context("cannot make a temporary folder")?;
    let objects = Arc::new(Folder::scratch(folder.path())?);
    let ledger = Arc::new(SqliteLedger::open(Path::new(":memory:"))?);
    let aws = Aws::new();
    Ok((ports(objects, ledger, &aws, secrets(&aws)), folder))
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
