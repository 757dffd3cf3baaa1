//! The index against a map, over many merges, and what damage does to it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;

use super::levels::Levels;
use super::table::{BLOCK_ENTRIES, CHUNK_ENTRIES};
use super::{
    Fingerprint, Input, Judge, KeyEntry, KeyTable, Kind, TableStore, TableWriter, Version,
};
use crate::ports::{Clock, Objects, SystemClock};
use crate::stored::run::{Origin, Plan, Run, Source};
use crate::stored::work::Folder;
use crate::testing::Memory;
use crate::{Error, Key, RunId};

/// Stands at this minute since 1970.
struct Minute(u32);

impl Clock for Minute {
    fn now(&self) -> Timestamp {
        Timestamp::from_second(i64::from(self.0) * 60).unwrap()
    }

    fn random(&self) -> u64 {
        SystemClock.random()
    }
}

fn new_store() -> TableStore {
    let objects: Arc<dyn Objects> = Arc::new(Memory::default());
    TableStore {
        folder: Folder::new(&objects, "keys/"),
        cache: Arc::default(),
    }
}

/// As a new process sees it.
fn uncached(store: &TableStore) -> TableStore {
    TableStore {
        cache: Arc::default(),
        ..store.clone()
    }
}

fn key(number: u32) -> Key {
    Key(xxhash_rust::xxh3::xxh3_128(&number.to_le_bytes()).to_le_bytes())
}

/// Billed under `key: [fields]`, in key order.
fn records(numbers: Range<u32>) -> Vec<KeyEntry> {
    let record = |number: u32| KeyEntry {
        run: Some(RunId(7)),
        fingerprint: Fingerprint::of_owner(&number.to_le_bytes()),
        ..KeyEntry::new(key(number), Kind::Record, number)
    };
    let mut entries: Vec<_> = numbers.map(record).collect();
    entries.sort_by_key(|entry| entry.key);
    entries
}

fn keys_of(entries: &[KeyEntry]) -> Vec<Key> {
    entries.iter().map(|entry| entry.key).collect()
}

async fn write(store: &TableStore, entries: &[KeyEntry]) -> KeyTable {
    let mut writer = TableWriter::new(store, format!("claims-{}", SystemClock.random()));
    for entry in entries {
        if writer.push(*entry) {
            writer.flush().await.unwrap();
        }
    }
    writer.finish(false).await.unwrap()
}

struct Index {
    store: TableStore,
    tables: Vec<KeyTable>,
    levels: Levels,
    /// The most entries that one merge of older tables has written.
    largest_merge: u64,
}

impl Index {
    fn new(levels: Levels) -> Self {
        Self {
            store: new_store(),
            tables: Vec::new(),
            levels,
            largest_merge: 0,
        }
    }

    async fn add(&mut self, entries: &[KeyEntry], minute: u32) {
        let store = &self.store;
        let clock = &Minute(minute);
        let claims = write(store, entries).await;
        let inputs = vec![Input::new(store, &claims, Some)];
        let added = (self.levels).add(store, &self.tables, inputs, claims.entries, clock);
        self.tables = added.await.unwrap();
        while let Some(tables) = (self.levels.compact(store, &self.tables, clock).await).unwrap() {
            let is_new = |table: &&KeyTable| self.tables.iter().all(|old| old.name != table.name);
            let written = tables.iter().find(is_new).map_or(0, |table| table.entries);
            self.largest_merge = self.largest_merge.max(written);
            self.tables = tables;
        }
    }

    fn most_tables_for_a_key(&self) -> usize {
        let tables_for = |number| {
            let covers = |table: &&KeyTable| table.range.values().contains(&key(number).value());
            self.tables.iter().filter(covers).count()
        };
        (0..200).map(tables_for).max().unwrap()
    }

    fn stored_entries(&self) -> u64 {
        let files = self.tables.iter().map(|table| (&table.name, table.entries));
        BTreeMap::from_iter(files).values().sum()
    }
}

#[tokio::test]
async fn the_index_gives_each_keys_newest_entry_whatever_the_tables_sizes() {
    const KEYS: u32 = 120_000;
    let splitting = Levels {
        table_entries_max: 9_000,
    };
    for levels in [Levels::STANDARD, splitting] {
        let mut index = Index::new(levels);
        let mut random = fastrand::Rng::with_seed(1);
        let mut model = BTreeMap::new();
        // Either side of a block, a small table and a chunk.
        let sizes = [
            1, 255, 768, 1, 65_536, 9_000, 1_025, 256, 3, 1_024, 20_000, 2,
        ];
        for (run, size) in (0..).zip(sizes) {
            let first = random.u32(..KEYS - size);
            let mut entries = records(first..first + size);
            for entry in &mut entries {
                entry.ordinal = run;
                match random.u8(..20) {
                    0 | 1 => entry.kind = Kind::Freed,
                    2 => entry.version = Version::Field([random.u8(..); 16]),
                    3 => entry.version = Version::Written(random.i64(..)),
                    4 => entry.fingerprint = entry.fingerprint.kept_under(b"marker"),
                    5 => (entry.minute, entry.is_fixed) = (u32::MAX, true),
                    6 => (entry.run, entry.fingerprint) = (None, Fingerprint::ANY),
                    _ => {}
                }
            }
            index.add(&entries, 1).await;
            model.extend(entries.iter().map(|entry| (entry.key, *entry)));
            assert!(index.most_tables_for_a_key() <= 5);

            let is_taken = |entry: &KeyEntry| entry.kind != Kind::Freed;
            for count in [1, 7, 3_000, 12_000] {
                let mut keys: Vec<_> = (0..count).map(|_| key(random.u32(..KEYS))).collect();
                keys.extend([first, first + size - 1].map(key));
                keys.extend(model.keys().take(1).chain(model.keys().next_back()));
                keys.sort();
                let found = uncached(&index.store).find(&index.tables, &keys).await;
                for (key, found) in keys.iter().zip(found.unwrap()) {
                    assert_eq!(
                        found.filter(is_taken),
                        model.get(key).copied().filter(is_taken),
                        "after run {run}"
                    );
                }
            }
        }
    }
}

const SMALL_LEVELS: Levels = Levels {
    table_entries_max: 1_500,
};

#[tokio::test]
async fn far_past_the_largest_table_merges_stay_bounded_and_look_ups_few() {
    let mut index = Index::new(SMALL_LEVELS);
    for run in 0..100 {
        index.add(&records(run * 1_000..(run + 1) * 1_000), 1).await;
        assert!(index.most_tables_for_a_key() <= 6, "after run {run}");
    }
    assert!((1..=3 * SMALL_LEVELS.table_entries_max).contains(&index.largest_merge));
    let keys = keys_of(&records(0..100_000));
    let found = index.store.find(&index.tables, &keys).await.unwrap();
    assert!(found.iter().all(Option::is_some));
}

#[tokio::test]
async fn far_past_the_largest_table_expired_keys_are_dropped() {
    const REMEMBERED_RUNS: u32 = 10;
    let mut index = Index::new(SMALL_LEVELS);
    for run in 1..=100 {
        let mut entries = records(run * 1_000..(run + 1) * 1_000);
        for entry in &mut entries {
            entry.minute = run + REMEMBERED_RUNS;
        }
        index.add(&entries, run).await;
        assert!(index.stored_entries() < 30_000, "after run {run}");
    }
    let keys = keys_of(&records(90_000..101_000));
    let found = index.store.find(&index.tables, &keys).await.unwrap();
    assert!((found.iter()).all(|entry| entry.is_some_and(|entry| entry.kind == Kind::Record)));
}

#[tokio::test]
async fn a_key_takes_about_forty_bytes() {
    let store = new_store();
    let table = write(&store, &records(0..10_000)).await;
    let mut bytes = 0;
    for name in table.files() {
        bytes += store.folder.get(&name).await.unwrap().len();
    }
    assert!(bytes < 402_000, "{bytes}");
}

/// Each look-up must name the file or be right, and one of them must name it.
async fn assert_noticed(store: &TableStore, table: &KeyTable, entries: &[KeyEntry], file: &str) {
    let tables = std::slice::from_ref(table);
    let mut is_noticed = false;
    // Many keys are sought in their blocks, and fewer by their tags.
    for step in [1, 100] {
        let keys: Vec<_> = keys_of(entries).into_iter().step_by(step).collect();
        match uncached(store).find(tables, &keys).await {
            Ok(found) => assert!(found.iter().all(Option::is_some), "{file}"),
            Err(Error::Unreadable(message)) if message.contains(file) => is_noticed = true,
            Err(other) => panic!("{file}: {other}"),
        }
    }
    assert!(is_noticed, "{file}");
}

#[tokio::test]
async fn a_changed_bit_or_another_tables_file_is_noticed() {
    let mut random = fastrand::Rng::with_seed(2);
    for size in [10, 3_000] {
        let store = new_store();
        let entries = records(0..size);
        let table = write(&store, &entries).await;
        let other = write(&store, &records(size..2 * size)).await;
        for (name, others_name) in table.files().zip(other.files()) {
            let sound = store.folder.get(&name).await.unwrap();
            let mut damaged = vec![store.folder.get(&others_name).await.unwrap()];
            for place in [0, random.usize(..sound.len()), sound.len() - 1] {
                let mut bytes = sound.to_vec();
                bytes[place] ^= 1 << random.u8(..8);
                damaged.push(bytes.into());
            }
            for bytes in damaged {
                store.folder.put(&name, bytes).await.unwrap();
                assert_noticed(&store, &table, &entries, &name).await;
            }
            store.folder.put(&name, sound).await.unwrap();
        }
    }
}

async fn write_version_1(store: &TableStore, entries: &[KeyEntry]) -> KeyTable {
    let table = KeyTable {
        version: 1,
        name: "old".into(),
        entries: entries.len() as u64,
        ..KeyTable::default()
    };
    for (number, chunk) in entries.chunks(CHUNK_ENTRIES).enumerate() {
        let mut bytes = Vec::new();
        for entry in chunk {
            bytes.extend(entry.key.0);
            bytes.extend(entry.ordinal.to_le_bytes());
            bytes.extend(entry.minute.to_le_bytes());
            bytes.extend(entry.run.unwrap().0.to_le_bytes());
            bytes.extend(u64::from(entry.fingerprint.basic).to_le_bytes());
            bytes.extend([0; 16]);
        }
        bytes.extend((chunk.iter()).flat_map(|entry| super::table::tag(entry.key).to_le_bytes()));
        let name = table.file(number);
        store.folder.put(&name, bytes.into()).await.unwrap();
    }
    let firsts = entries.iter().step_by(BLOCK_ENTRIES);
    let fences = firsts.flat_map(|entry| entry.key.0).collect();
    store.folder.put("old/fences", fences).await.unwrap();
    table
}

#[tokio::test]
async fn a_version_1_table_is_read_whole_and_then_rewritten() {
    let mut index = Index::new(Levels {
        table_entries_max: 30_000,
    });
    let mut entries = records(0..70_000);
    for entry in &mut entries {
        entry.fingerprint.bill = 0;
    }
    index.tables = vec![write_version_1(&index.store, &entries).await];
    for versions in [[1], [2]] {
        let found = BTreeSet::from_iter(index.tables.iter().map(|table| table.version));
        assert_eq!(found, versions.into());
        let found = index.store.find(&index.tables, &keys_of(&entries)).await;
        assert!(found.unwrap().iter().flatten().eq(&entries));
        index.add(&records(70_000..70_001), 1).await;
    }
}

#[tokio::test]
async fn a_wiped_stretch_of_a_version_1_table_is_noticed() {
    let store = new_store();
    let entries = records(0..3_000);
    let table = write_version_1(&store, &entries).await;
    let sound = store.folder.get("old/0").await.unwrap();
    for start in [0, 4096, 40 * 4096] {
        let mut bytes = sound.to_vec();
        bytes[start..start + 4096].fill(0);
        store.folder.put("old/0", bytes.into()).await.unwrap();
        assert_noticed(&store, &table, &entries, "old/0").await;
    }
}

#[tokio::test]
async fn a_row_hash_of_version_1_swallows_no_correction_once_the_stream_has_a_version() {
    let number = |digit: u128| (167 << 120 | (digit * 10u128.pow(35))).to_be_bytes();
    let mut plan = Plan::nowhere("gotransverse");
    plan.overwrite = true;
    plan.versioned = true;
    let run = Run::new(RunId(8), "usage", Source::default(), Origin::Upload, plan);
    for (stored, duplicates, conflicts) in [(number(3), 1, 0), ([0xe1; 16], 0, 1)] {
        let store = new_store();
        let mut known = records(0..1)[0];
        known.fingerprint.bill = 0;
        known.version = Version::Field(stored);
        let claim = KeyEntry {
            fingerprint: Fingerprint::of_owner(b"corrected"),
            version: Version::Field(number(2)),
            ..known
        };
        let index = [write(&store, &[known]).await];
        let claims = write(&store, &[claim]).await;
        let judged = Judge::new(&run, None).judge(&store, &claims, &store, &index);
        let verdicts = judged.await.unwrap().verdicts;
        assert_eq!(verdicts.duplicate.len(), duplicates);
        assert_eq!(verdicts.conflict.len(), conflicts);
    }
}
