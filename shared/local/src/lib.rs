//! The ports on a folder and SQLite.

mod folder;
mod grouped;
mod ledger;
mod secrets;
mod uncached;

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use folder::Folder;
pub use ledger::SqliteLedger;
use meterpost_engine::{Error, Result};
pub use secrets::{EnvironmentSecrets, secret_variable};

const LEDGER: &str = "ledger.sqlite";
const DELIVERY_LOCK: &str = "delivery.lock";
const ATTENDANCE_LOCK: &str = "attendance.lock";

/// A state folder. Any number of processes may stage into it; one at a time delivers.
pub struct StateFolder {
    path: PathBuf,
    pub objects: Arc<Folder>,
    pub ledger: Arc<SqliteLedger>,
}

/// Held until it is dropped or the process dies.
pub struct Lock {
    _file: File,
}

impl StateFolder {
    /// Creates it if need be. One that this user may not write to can still be read.
    pub fn open(path: &Path) -> Result<Self> {
        let ledger_path = path.join(LEDGER);
        let (objects, ledger) = if ledger_path.exists() && is_read_only(path) {
            (Folder::at(path), SqliteLedger::read_only(&ledger_path)?)
        } else {
            (Folder::open(path)?, SqliteLedger::open(&ledger_path)?)
        };
        Ok(Self {
            path: path.into(),
            objects: Arc::new(objects),
            ledger: Arc::new(ledger),
        })
    }

    /// The right to deliver. `None`: another process is delivering.
    pub fn try_lock(&self) -> Result<Option<Lock>> {
        self.with_lock_file(DELIVERY_LOCK, |path| {
            let file = create_lock_file(path)?;
            Ok(try_lock(&file)?.then_some(Lock { _file: file }))
        })
    }

    /// Says that a process is seeing to the open runs. The right to deliver cannot say so, as it
    /// is free while a process waits for a retry.
    pub fn attend(&self) -> Result<Lock> {
        self.with_lock_file(ATTENDANCE_LOCK, |path| {
            let file = create_lock_file(path)?;
            file.lock_shared().map(|()| Lock { _file: file })
        })
    }

    pub fn is_attended(&self) -> Result<bool> {
        self.with_lock_file(ATTENDANCE_LOCK, |path| {
            match unless_missing(File::open(path))? {
                Some(file) => Ok(!try_lock(&file)?),
                None => Ok(false),
            }
        })
    }

    fn with_lock_file<T>(
        &self,
        name: &str,
        work: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T> {
        let path = self.path.join(name);
        work(&path).map_err(|cause| Error::store(format_args!("lock {}", path.display()), cause))
    }
}

fn is_read_only(folder: &Path) -> bool {
    let refusals = [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem];
    tempfile::tempfile_in(folder).is_err_and(|cause| refusals.contains(&cause.kind()))
}

fn create_lock_file(path: &Path) -> io::Result<File> {
    File::options()
        .create(true)
        .append(true)
        .read(true)
        .open(path)
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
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
