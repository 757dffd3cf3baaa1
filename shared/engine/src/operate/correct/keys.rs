//! What a correction does to the key index.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::planner::Planner;
use super::records::Place;
use crate::identity::source_stem;
use crate::keys::{Fingerprint, KEYS_PER_LOOK_UP, KeyEntry, KeyTable, Kind, TableWriter};
use crate::{Key, Result};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct KeyChange {
    pub key: Key,
    pub action: Action,
    /// The record that has the key, or that an alias stands for.
    pub owner: Option<Place>,
}

/// Of several for one key, the last in this order counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    /// A file's beginning no longer stands in another's way.
    Forget,
    /// Whatever comes with it counts as billed.
    Spend,
    /// A user's marker, which the vendor may remember.
    SpendMarker,
    /// An offset corrects its invoiced record, so whatever comes with it is a conflict.
    Bar,
    /// An offset bills its row, so that must not be billed itself.
    BarNew,
    Remove,
    Free,
    /// A restated row says the same as its owner, under another key.
    Alias(Place),
    /// A restated row comes with it, and is sent unless its owner stays.
    FreeFor(Place),
}

impl Planner<'_> {
    pub fn change_key(&mut self, change: KeyChange) -> Result<()> {
        self.keys.push(change.key.value(), &change)
    }

    /// The index names each key's record, and nothing names a record's keys. So all of it is read.
    async fn release_keys(&mut self) -> Result<()> {
        let scope = self.scope;
        let first_name = &self.run.plan.first_name;
        let mut forgotten = BTreeSet::new();
        for file in self.changes.files.iter().filter(|file| file.is_forgotten) {
            let owner = Fingerprint::of_owner(&source_stem(first_name, file.hash).0);
            forgotten.insert((owner.bill, owner.basic));
        }
        // Version 1 stored no keys for such rows.
        for run in scope.runs.iter().filter(|run| run.plan.keeps_rows()) {
            let stem = source_stem(first_name, run.source.hash);
            let mut ordinals = self.barred.get(&run.id).cloned().unwrap_or_default();
            if let Some(taken) = self.changes.runs.get(&run.id) {
                ordinals |= &*taken.rows;
            }
            for ordinal in &ordinals {
                self.release(stem.numbered(ordinal), Place::new(run.id, ordinal), true)?;
            }
        }
        let mut taken = self.changes.runs.values();
        if taken.all(|taken| taken.rows.is_empty()) && self.summary.offsets == 0 {
            return Ok(());
        }

        let flushes: BTreeSet<_> = scope
            .runs
            .iter()
            .filter(|run| run.plan.is_flush)
            .map(|run| run.id)
            .collect();
        let store = self.engine.key_store(self.books.tenant);
        let index = &scope.tenant.tables;
        for table in index {
            for chunk in 0..table.chunks() {
                let concerned = |entry: KeyEntry| {
                    let run = entry.run.filter(|run| !flushes.contains(run))?;
                    let owner = Place::new(run, entry.ordinal);
                    let is_concerned = match entry.kind {
                        Kind::Beginning | Kind::Whole => {
                            forgotten.contains(&(entry.fingerprint.bill, entry.fingerprint.basic))
                        }
                        Kind::Record | Kind::Alias => self.is_taken(owner) || self.is_barred(owner),
                        Kind::Marker => self.is_taken(owner),
                        _ => false,
                    };
                    is_concerned.then_some((entry, owner))
                };
                let entries = store.read(table, chunk).await?.into_iter();
                let entries: Vec<_> = entries.filter_map(concerned).collect();
                let keys: Vec<Key> = entries.iter().map(|(entry, _)| entry.key).collect();
                let newest = store.find(index, &keys).await?;
                for ((entry, owner), newest) in entries.into_iter().zip(newest) {
                    let key = entry.key;
                    let (action, owner) = match entry.kind {
                        _ if newest != Some(entry) => continue,
                        Kind::Beginning | Kind::Whole => (Action::Forget, None),
                        Kind::Marker => (Action::SpendMarker, Some(owner)),
                        kind => {
                            self.release(key, owner, kind == Kind::Record)?;
                            continue;
                        }
                    };
                    self.summary.spends_markers |= action == Action::SpendMarker;
                    self.change_key(KeyChange { key, action, owner })?;
                }
            }
        }
        Ok(())
    }

    /// For a key of a record that is taken or barred. `is_own`: it is no alias.
    fn release(&mut self, key: Key, owner: Place, is_own: bool) -> Result<()> {
        let action = match self.is_taken(owner) {
            false => Action::Bar,
            true if self.is_undo() && !self.is_barred(owner) => Action::Free,
            true => Action::Remove,
        };
        if action == Action::Free && is_own {
            self.repeats.note_key(key, owner)?;
        }
        let owner = Some(owner);
        self.change_key(KeyChange { key, action, owner })
    }

    fn is_due(&self, change: &KeyChange) -> bool {
        let choice = |row: Place| &self.files[&row.run()].choice;
        match change.action {
            Action::Alias(row) => choice(row).duplicate.contains(row.ordinal),
            Action::FreeFor(row) => choice(row).added.contains(row.ordinal),
            Action::Bar | Action::BarNew => self.summary.offsets > 0,
            _ => true,
        }
    }

    pub async fn write_keys(&mut self) -> Result<KeyTable> {
        self.release_keys().await?;
        let work = self.engine.table_store(self.run.work.folder()?);
        let mut writer = TableWriter::new(&work, "keys".into());
        let mut changes = std::mem::take(&mut self.keys).sorted()?;
        while changes.next_key().is_some() {
            let mut batch = Vec::new();
            while batch.len() < KEYS_PER_LOOK_UP
                && let Some(group) = changes.next_group()?
            {
                batch.extend(
                    group
                        .into_iter()
                        .filter(|change| self.is_due(change))
                        .max_by_key(|change| change.action),
                );
            }
            let mut entries: Vec<KeyEntry> = batch.iter().map(entry_of).collect();
            // An alias tells a repeat from a change as its row's own entry would.
            for (id, file) in &self.files {
                let is_own = |place: &usize| matches!(batch[*place].action, Action::Alias(row) if row.run() == *id);
                let places: Vec<usize> = (0..batch.len()).filter(is_own).collect();
                let keys: Vec<Key> = places.iter().map(|place| batch[*place].key).collect();
                let claims = std::slice::from_ref(&file.staged.manifest.claims);
                for (place, claim) in places
                    .into_iter()
                    .zip(file.staged.work.find(claims, &keys).await?)
                {
                    entries[place].fingerprint =
                        claim.map_or(Fingerprint::ANY, |claim| claim.fingerprint);
                }
            }
            for entry in entries {
                if writer.push(entry) {
                    writer.flush().await?;
                }
            }
        }
        writer.finish(true).await
    }
}

fn entry_of(change: &KeyChange) -> KeyEntry {
    let (kind, fingerprint) = match change.action {
        Action::Forget => (Kind::Freed, Fingerprint::ANY),
        Action::Spend => (Kind::Record, Fingerprint::ANY),
        Action::SpendMarker => (Kind::Marker, Fingerprint::of_owner(b"withdrawn")),
        Action::Bar => (Kind::Alias, Fingerprint::of_owner(b"offset")),
        Action::BarNew | Action::Remove => (Kind::Removed, Fingerprint::ANY),
        Action::Free | Action::FreeFor(_) => (Kind::Withdrawn, Fingerprint::ANY),
        Action::Alias(_) => (Kind::Alias, Fingerprint::ANY),
    };
    KeyEntry {
        run: change.owner.map(Place::run),
        fingerprint,
        ..KeyEntry::new(
            change.key,
            kind,
            change.owner.map_or(0, |owner| owner.ordinal),
        )
    }
}
