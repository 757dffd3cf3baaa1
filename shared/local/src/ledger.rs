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

use crate::grouped::Grouped;
use crate::{blocking, unless_missing};

/// Of the table. Each document has a version of its own.
const SCHEMA_VERSION: i64 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct SqliteLedger {
    connection: Arc<Mutex<Connection>>,
    commits: Arc<Grouped<Vec<Change>, bool>>,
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
            _copy: Some(folder),
            ..Self::connect(&copy, flags)?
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
            commits: Grouped::new(),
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
    /// Making and deleting a file and its folder takes longer than rewriting this much.
    fn inline_bytes_max(&self) -> usize {
        8 << 10
    }

    async fn get(&self, partition: &str, id: &str) -> Result<Option<Document>> {
        let key = [partition.to_owned(), id.to_owned()];
        let read = move |connection: &mut Connection| {
            let mut select = connection.prepare_cached(
                "SELECT id, revision, body FROM documents WHERE part = ? AND id = ?",
            )?;
            select.query_row(key, document).optional()
        };
        // Another thread is worth waking only where a commit has to be waited for.
        if let Ok(mut connection) = self.connection.try_lock() {
            return read(&mut connection).map_err(|cause| Error::store("read the ledger", cause));
        }
        self.with("read the ledger", read).await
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
        let connection = self.connection.clone();
        let work = move |commits: Vec<Vec<Change>>| {
            let mut connection = connection.lock().unwrap_or_else(PoisonError::into_inner);
            match commit_all(&mut connection, &commits) {
                Ok(applied) => applied.into_iter().map(Ok).collect(),
                Err(cause) => vec![Err(Error::store("write the ledger", cause)); commits.len()],
            }
        };
        self.commits.run(changes.to_vec(), work).await
    }
}

/// In one transaction, each commit seeing those before it. Says which were applied.
fn commit_all(connection: &mut Connection, commits: &[Vec<Change>]) -> rusqlite::Result<Vec<bool>> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let applied = commits.iter().map(|changes| apply(&transaction, changes));
    let applied = applied.collect::<rusqlite::Result<_>>()?;
    transaction.commit().map(|()| applied)
}

/// `false`: an expectation does not hold, and nothing has changed.
fn apply(connection: &Connection, changes: &[Change]) -> rusqlite::Result<bool> {
    let mut select =
        connection.prepare_cached("SELECT revision FROM documents WHERE part = ? AND id = ?")?;
    for change in changes
        .iter()
        .filter(|change| change.expect != Expect::Anything)
    {
        let revision = |row: &Row<'_>| Ok(Expect::Revision(row.get::<_, i64>(0)?.cast_unsigned()));
        let stored = select.query_row([&change.partition, &change.id], revision);
        if stored.optional()?.unwrap_or(Expect::Absent) != change.expect {
            return Ok(false);
        }
    }
    let mut put = connection.prepare_cached(
        "INSERT INTO documents VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET revision = ?3, body = ?4",
    )?;
    let mut delete =
        connection.prepare_cached("DELETE FROM documents WHERE part = ? AND id = ?")?;
    for change in changes {
        let Change { partition, id, .. } = change;
        match &change.action {
            Action::Put { revision, body } => {
                put.execute(params![partition, id, revision.cast_signed(), body])?
            }
            Action::Delete => delete.execute([partition, id])?,
        };
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_that_share_a_transaction_succeed_and_fail_alone() {
        let put = |id: &str, expect, revision| Change {
            partition: "part".into(),
            id: id.into(),
            expect,
            action: Action::Put {
                revision,
                body: String::new(),
            },
        };
        let mut connection = Connection::open_in_memory().unwrap();
        create(&connection).unwrap();
        let commits = [
            vec![put("a", Expect::Absent, 1)],
            vec![put("b", Expect::Absent, 2), put("a", Expect::Absent, 2)],
            vec![
                put("b", Expect::Absent, 3),
                put("a", Expect::Revision(1), 3),
            ],
            vec![put("a", Expect::Revision(1), 4)],
        ];
        assert_eq!(
            commit_all(&mut connection, &commits).unwrap(),
            [true, false, true, false]
        );
        let total = "SELECT sum(revision) FROM documents";
        assert_eq!(connection.query_row(total, [], |row| row.get(0)), Ok(6));
    }
}
