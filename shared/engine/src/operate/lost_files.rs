//! Finds out whether stored files are missing or damaged, so that a person can do without them.

use jiff::Timestamp;

use crate::aggregates::Older;
use crate::keys::{KeyTable, TABLE_VERSION};
use crate::run::StagedRun;
use crate::run::files::{DOUBT_FILES, doubt_file};
use crate::stored::journal::{Batch, Journal};
use crate::stored::missing_files;
use crate::stored::open::{Handover, Open};
use crate::stored::run::{Phase, Run, Span};
use crate::stored::tenant::{Tenant, UnknownUsage};
use crate::stored::work::Blob;
use crate::tenant::state::TenantState;
use crate::{Engine, Error, Key, Result};

/// A store that fails for a while has lost nothing.
pub(super) fn is_lost<T>(read: Result<T>) -> Result<bool> {
    match read {
        Ok(_) => Ok(false),
        Err(Error::Unreadable(_)) => Ok(true),
        Err(error) => Err(error),
    }
}

impl Engine {
    /// Reads all that the run still needs.
    pub(super) async fn verify_run(&self, run: &Run) -> Result<()> {
        if run.work.unmapped_parts.is_some() {
            return self.kept_source(run).await.map(drop);
        }
        let staged = StagedRun::read(self, run.clone()).await?;
        let folder = &staged.work.folder;
        staged.work.verify(&staged.manifest.claims).await?;
        staged.shown_rows(run.work.shown.as_ref()).await?;
        let mut windows: Vec<u32> = (run.work.unopened.iter())
            .chain(run.work.windows.keys().copied())
            .collect();
        if run.phase == Phase::Closed {
            windows = self.windows_in_doubt(run).await?;
        }
        for number in windows.iter().copied().chain(
            run.work
                .accruing
                .clone()
                .filter(|_| run.phase != Phase::Closed && run.resolution.is_none()),
        ) {
            for segment in &staged.manifest.windows[number as usize].segments {
                staged.segment(segment).await?;
            }
        }
        for &number in &windows {
            match run
                .work
                .windows
                .get(&number)
                .and_then(|window| window.journal.as_ref())
            {
                Some(journal) => drop(folder.load::<Journal>(journal).await?),
                None if run.phase == Phase::Closed || run.resolution.is_some() => {
                    folder
                        .load::<Vec<Batch>>(&Blob::File(doubt_file(number)))
                        .await?;
                }
                None => {}
            }
        }
        if windows.is_empty() && run.refusal.is_none() && !staged.run.kind.is_query() {
            staged.unbilled(run.tally.records).await?;
        }
        Ok(())
    }

    /// Of a closed run that has records in doubt.
    pub(super) async fn windows_in_doubt(&self, run: &Run) -> Result<Vec<u32>> {
        let folder = self.folder(run.work.folder()?);
        let files = folder.names(DOUBT_FILES).await?;
        let number = |name: &String| name[DOUBT_FILES.len()..].parse().ok();
        let windows = Vec::from_iter(files.iter().filter_map(number));
        if windows.is_empty() {
            return Err(missing_files(&folder.key(DOUBT_FILES)));
        }
        Ok(windows)
    }

    pub(super) async fn verify_handover(&self, handover: &Handover) -> Result<()> {
        let parts = self.folder(&handover.folder);
        let mut records = 0;
        for name in parts.names("").await? {
            records += parts
                .get_lines(&name)
                .await?
                .split_inclusive(|byte| *byte == b'\n')
                .count() as u64;
        }
        if records < handover.records.unwrap_or(1) {
            return Err(missing_files(&parts.prefix));
        }
        Ok(())
    }

    /// The names of a tenant's tables, of keys or of aggregates, that cannot be read.
    pub(super) async fn lost_tables(
        &self,
        vendor: &str,
        id: Key,
        tenant: &Tenant,
    ) -> Result<Vec<String>> {
        let store = self.key_store(id);
        let mut lost = Vec::new();
        for table in &tenant.tables {
            let read = store.verify(table).await;
            if table.version > TABLE_VERSION {
                read?;
            } else if is_lost(read)? {
                lost.push(table.name.clone());
            }
        }
        let store = self.aggregate_store(id);
        let open = Open::read_head(self.ledger(), vendor).await?;
        let own = open
            .aggregates
            .values()
            .filter(|aggregates| aggregates.tenant == id);
        let tables: Vec<_> = own.flat_map(|aggregates| aggregates.tables()).collect();
        for table in tables {
            let mut reader = store.reader(std::slice::from_ref(table), Older::Replaced);
            let read = async {
                while reader.next().await?.is_some() {}
                Ok(())
            };
            if is_lost(read.await)? {
                lost.push(table.name.clone());
            }
        }
        Ok(lost)
    }

    /// Returns how many accrued records were waiting in them.
    pub(super) fn do_without(
        &self,
        lost: &[String],
        state: &mut TenantState,
        now: Timestamp,
    ) -> u64 {
        state.tenant_mut().drop_tables(lost, now);
        let all = state.all_aggregates().map(|(_, aggregates)| aggregates);
        let damaged =
            all.filter(|aggregates| aggregates.tables().any(|table| lost.contains(&table.name)));
        let mut unflushed = 0;
        for mut aggregates in damaged.cloned().collect::<Vec<_>>() {
            let waiting = aggregates
                .waiting
                .extract_if(.., |table| lost.contains(&table.name));
            let records: u64 = waiting.map(|table| table.records).sum();
            aggregates
                .flushed
                .retain(|table| !lost.contains(&table.name));
            let stream = state
                .tenant_mut()
                .streams
                .get_mut(&aggregates.plan.first_name);
            if let Some((last, stream)) = stream.and_then(|stream| Some((stream.latest?, stream))) {
                stream.add_unknown(UnknownUsage {
                    span: Span::at(last),
                    sent: now,
                    reason: "this ledger has lost aggregates of the stream".into(),
                    spares_flushes: false,
                });
            }
            state.set_aggregates(aggregates, self.random(), Vec::new());
            unflushed += records;
        }
        unflushed
    }
}

impl Tenant {
    /// Any stream may have had keys in them, so each is refused until it is adopted.
    pub(super) fn drop_tables(&mut self, lost: &[String], now: Timestamp) {
        let is_lost = |table: &KeyTable| lost.contains(&table.name);
        // A table that has left the index since was merged, not lost.
        if !self.tables.iter().any(is_lost) {
            return;
        }
        self.tables.retain(|table| !is_lost(table));
        for stream in self.streams.values_mut() {
            let Some(last) = stream.latest else { continue };
            // Where the books were never searched, the vendor itself refuses repeats.
            let first = stream.searched.map_or(last, |searched| searched.first);
            stream.add_unknown(UnknownUsage {
                span: Span { first, last },
                sent: now,
                reason: "this ledger has lost keys of what the stream has billed".into(),
                spares_flushes: true,
            });
            stream.summed_until = stream.summed_until.max(Some(now));
        }
    }
}
