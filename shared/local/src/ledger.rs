//! The ledger in one SQLite table.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use meterpost_engine::ports::{Action, Change, Document, Expect, Ledger, Scan};
use meterpost_engine::{Error, Result};
use rusqlite::{
    Connection, ErrorCode, OpenFlags, OptionalExtension, Row, TransactionBehavior, params,
};
use tempfile::TempDir;

use crate::{blocking, unless_missing};

/// Of the table. Each document has a version of its own.
const SCHEMA_VERSION: i64 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct SqliteLedger {
    connection: Arc<Mutex<Connection>>,
    _copy: Option<TempDir>,
}

impl SqliteLedger {
    pub fn open(path: &Path) -> Result<Self> {
        Self::connect(path, OpenFlags::default())
    }

    /// For a ledger in a folder that cannot be written to.
    pub(crate) fn read_only(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY;
        // SQLite cannot read without this file. Unless it is there, no process is writing either.
        if path.with_extension("sqlite-shm").exists() {
            return Self::connect(path, flags);
        }
        let folder = tempfile::tempdir()?;
        let copy = folder.path().join("copy.sqlite");
        for ending in ["sqlite", "sqlite-wal"] {
            let original = path.with_extension(ending);
            unless_missing(fs::copy(&original, copy.with_extension(ending))).map_err(|cause| {
                Error::store(format_args!("read {}", original.display()), cause)
            })?;
        }
        Ok(Self {
            connection: Self::connect(&copy, flags)?.connection,
            _copy: Some(folder),
        })
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self> {
        let failed =
            |cause| Error::store(format_args!("open the ledger {}", path.display()), cause);
        let connection = Connection::open_with_flags(path, flags).map_err(failed)?;
        connection.busy_timeout(BUSY_TIMEOUT).map_err(failed)?;
        let version: i64 = connection
            .pragma_query_value(None, "user_version", |row| row.get(0))
            .map_err(failed)?;
        if version > SCHEMA_VERSION {
            return Err(Error::Unreadable(format!(
                "the ledger {} is from a later release; upgrade meterpost",
                path.display()
            )));
        }
        if version == 0 {
            create(&connection).map_err(failed)?;
        }
        // With less, a power cut could take back a commit after its requests have left.
        connection
            .pragma_update(None, "synchronous", "FULL")
            .map_err(failed)?;
        Ok(Self {
            connection: Arc::new(Mutex::new(connection)),
            _copy: None,
        })
    }

    async fn with<T: Send + 'static>(
        &self,
        action: &'static str,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.clone();
        blocking(move || {
            let mut connection = connection.lock().unwrap_or_else(PoisonError::into_inner);
            work(&mut connection).map_err(|cause| Error::store(action, cause))
        })
        .await
    }
}

fn create(connection: &Connection) -> rusqlite::Result<()> {
    // A change of journal mode does not wait for another process that is making the same change.
    for attempts_left in (0..100).rev() {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(cause)
                if cause.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && attempts_left > 0 =>
            {
                std::thread::sleep(Duration::from_millis(20));
            }
            changed => {
                changed?;
                break;
            }
        }
    }
    connection.execute_batch(&format!(
        "BEGIN IMMEDIATE;
         CREATE TABLE IF NOT EXISTS documents (
             part TEXT NOT NULL, id TEXT NOT NULL, revision INTEGER NOT NULL, body TEXT NOT NULL,
             PRIMARY KEY (part, id));
         PRAGMA user_version = {SCHEMA_VERSION};
         COMMIT;"
    ))
}

fn document(row: &Row<'_>) -> rusqlite::Result<Document> {
    Ok(Document {
        id: row.get(0)?,
        revision: row.get::<_, i64>(1)?.cast_unsigned(),
        body: row.get(2)?,
    })
}

#[async_trait]
impl Ledger for SqliteLedger {
    async fn get(&self, partition: &str, id: &str) -> Result<Option<Document>> {
        let key = [partition.to_owned(), id.to_owned()];
        self.with("read the ledger", move |connection| {
            let mut select = connection.prepare_cached(
                "SELECT id, revision, body FROM documents WHERE part = ? AND id = ?",
            )?;
            select.query_row(key, document).optional()
        })
        .await
    }

    async fn scan(&self, partition: &str, scan: Scan<'_>) -> Result<Vec<Document>> {
        let (select, first) = match scan.descending {
            true => (
                "SELECT id, revision, body FROM documents WHERE part = ? AND id < ? ORDER BY id DESC LIMIT ?",
                "\u{10ffff}",
            ),
            false => (
                "SELECT id, revision, body FROM documents WHERE part = ? AND id > ? ORDER BY id LIMIT ?",
                "",
            ),
        };
        let values = (
            partition.to_owned(),
            scan.after.unwrap_or(first).to_owned(),
            i64::try_from(scan.limit).unwrap_or(i64::MAX),
        );
        self.with("read the ledger", move |connection| {
            connection
                .prepare_cached(select)?
                .query_map(values, document)?
                .collect()
        })
        .await
    }

    async fn commit(&self, changes: &[Change]) -> Result<bool> {
        let changes = changes.to_vec();
        self.with("write the ledger", move |connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for Change {
                partition,
                id,
                expect,
                action,
            } in &changes
            {
                let mut select = transaction
                    .prepare_cached("SELECT revision FROM documents WHERE part = ? AND id = ?")?;
                let stored = select
                    .query_row([partition, id], |row| row.get::<_, i64>(0))
                    .optional()?;
                if ![
                    Expect::Anything,
                    stored.map_or(Expect::Absent, |revision| {
                        Expect::Revision(revision.cast_unsigned())
                    }),
                ]
                .contains(expect)
                {
                    return Ok(false);
                }
                match action {
                    Action::Put { revision, body } => {
                        let mut put = transaction.prepare_cached(
                            "INSERT OR REPLACE INTO documents VALUES (?, ?, ?, ?)",
                        )?;
                        put.execute(params![partition, id, revision.cast_signed(), body])?
                    }
                    Action::Delete => transaction
                        .prepare_cached("DELETE FROM documents WHERE part = ? AND id = ?")?
                        .execute([partition, id])?,
                };
            }
            transaction.commit().map(|()| true)
        })
        .await
    }
}
