//! Reads and changes the key index under its tenant's lease.

use super::lease::LeasedState;
use crate::keys::{Input, KeyEntry, KeyTable, TableStore, TableWriter, merge_into_index};
use crate::{Key, Result};

impl LeasedState<'_> {
    /// The index's entry for each of `keys`, which are sorted.
    pub async fn find_keys(&self, keys: &[Key]) -> Result<Vec<Option<KeyEntry>>> {
        let index = self.state().tenant().tables.clone();
        self.key_store.find(&index, keys).await
    }

    /// Its table is for [`Self::add_new_tables`].
    pub fn new_table(&self) -> TableWriter<'_> {
        let name = format!("tables/{:016x}", self.engine.random());
        TableWriter::new(&self.key_store, name)
    }

    /// Writes what `decide` makes of each key and its entry in the index. `keys` are sorted and distinct.
    pub async fn write_keys(
        &self,
        table: &mut TableWriter<'_>,
        keys: &[Key],
        mut decide: impl FnMut(Key, Option<KeyEntry>) -> Option<KeyEntry>,
    ) -> Result<()> {
        for (key, known) in keys.iter().zip(self.find_keys(keys).await?) {
            if decide(*key, known).is_some_and(|entry| table.push(entry)) {
                table.flush().await?;
            }
        }
        Ok(())
    }

    /// As [`Self::add_to_index`], and deletes the tables once they are merged.
    pub async fn add_new_tables(&self, mut new: Vec<KeyTable>) -> Result<()> {
        self.add_to_index(&self.key_store, &new, Some).await?;
        new.retain(|table| table.inline.is_none());
        self.engine.delete_merged_tables(self.id, &new, &[]).await;
        Ok(())
    }

    /// Commits the index with what `select` makes of the tables' entries, if they have any.
    /// Whatever else has changed is in the same commit.
    pub async fn add_to_index(
        &self,
        from: &TableStore,
        tables: &[KeyTable],
        select: fn(KeyEntry) -> Option<KeyEntry>,
    ) -> Result<()> {
        if tables.iter().all(|table| table.entries == 0) {
            return Ok(());
        }
        let index = self.state().tenant().tables.clone();
        let inputs = Vec::from_iter(tables.iter().map(|table| Input::new(from, table, select)));
        let clock = &*self.engine.ports.clock;
        let merged = merge_into_index(&self.key_store, &index, inputs, clock).await?;
        self.commit_index(merged).await
    }

    /// Replaces the index, and then deletes the tables that it no longer names.
    pub async fn commit_index(&self, after: Vec<KeyTable>) -> Result<()> {
        let before = std::mem::replace(&mut self.state().tenant_mut().tables, after.clone());
        self.save().await?;
        (self.engine.delete_merged_tables(self.id, &before, &after)).await;
        Ok(())
    }
}
