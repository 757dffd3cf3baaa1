//! The ports on a folder and SQLite.

mod folder;
mod ledger;
mod secrets;
mod uncached;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use folder::Folder;
pub use ledger::SqliteLedger;
use meterpost_engine::{Error, Result};
pub use secrets::{EnvironmentSecrets, secret_variable};

/// A state folder. Any number of processes may stage into it; one at a time delivers.
pub struct StateFolder {
    path: PathBuf,
    pub objects: Arc<Folder>,
    pub ledger: Arc<SqliteLedger>,
}

/// The right to deliver, until it is dropped or the process dies.
pub struct DeliveryLock {
    _file: File,
}

impl StateFolder {
    /// Creates it if need be.
    pub fn open(path: &Path) -> Result<Self> {
        let objects = Arc::new(Folder::open(path)?);
        Ok(Self {
            path: path.into(),
            objects,
            ledger: Arc::new(SqliteLedger::open(&path.join("ledger.sqlite"))?),
        })
    }

    /// `None`: another process is delivering.
    pub fn try_lock(&self) -> Result<Option<DeliveryLock>> {
        let path = self.path.join("delivery.lock");
        let failed = |cause| Error::store(format_args!("lock {}", path.display()), cause);
        let file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(DeliveryLock { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
        }
    }
}

/// Disk work waits on a thread of its own, so that replies are read meanwhile.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|cause| Error::store("use the state folder", cause))?
}
