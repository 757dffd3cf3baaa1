//! The index against a map, over many merges.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;

use super::{Input, KeyEntry, KeyTable, Kind, TableStore, TableWriter, merge_into_index};
use crate::ports::{Objects, SystemClock};
use crate::stored::work::Folder;
use crate::{Key, Result};

#[derive(Default)]
struct Memory(Mutex<BTreeMap<String, Bytes>>);

#[async_trait]
impl Objects for Memory {
    async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        self.0.lock().unwrap().insert(key.into(), bytes);
        Ok(())
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        Ok(self.0.lock().unwrap()[key].slice(range.start as usize..range.end as usize))
    }

    async fn list(&self, _: &str) -> Result<Vec<String>> {
        unreachable!("tables name their files")
    }

    async fn delete(&self, _: &[String]) -> Result<()> {
        unreachable!("the caller of a merge deletes")
    }
}

fn key(number: u32) -> Key {
    Key(xxhash_rust::xxh3::xxh3_128(&number.to_le_bytes()).to_le_bytes())
}

async fn add(
    table_store: &TableStore,
    index: &[KeyTable],
    name: String,
    entries: &BTreeMap<Key, KeyEntry>,
) -> Vec<KeyTable> {
    let mut writer = TableWriter::new(table_store, name);
    for entry in entries.values() {
        if writer.push(*entry) {
            writer.flush().await.unwrap();
        }
    }
    let claims = writer.finish(true).await.unwrap();
    let inputs = vec![Input::new(table_store, &claims, Some)];
    let merged = merge_into_index(table_store, index, inputs, claims.entries, &SystemClock);
    merged.await.unwrap()
}

#[tokio::test]
async fn the_index_gives_each_keys_newest_entry_whatever_the_tables_sizes() {
    const KEYS: u32 = 200_000;
    let objects: Arc<dyn Objects> = Arc::new(Memory::default());
    let table_store = TableStore {
        folder: Folder::new(&objects, "keys/"),
        cache: Arc::default(),
    };
    let (mut random, mut index, mut model) =
        (fastrand::Rng::with_seed(1), Vec::new(), BTreeMap::new());
    // Either side of a block, a small table and a chunk.
    let sizes = [
        1, 255, 768, 1, 65_536, 9_000, 1_025, 256, 3, 1_024, 20_000, 70_000, 2,
    ];
    for (run, size) in (0..).zip(sizes) {
        let first = random.u32(..KEYS - size);
        let entry = |number| {
            let kind = if random.u8(..10) == 0 {
                Kind::Freed
            } else {
                Kind::Record
            };
            (key(number), KeyEntry::new(key(number), kind, run))
        };
        let entries: BTreeMap<_, _> = (first..first + size).map(entry).collect();
        index = add(&table_store, &index, format!("claims-{run}"), &entries).await;
        model.extend(entries);
        assert!(index.len() <= 5, "{} tables", index.len());

        let is_taken = |entry: &KeyEntry| entry.kind != Kind::Freed;
        for count in [1, 7, 3_000] {
            let mut keys: Vec<_> = (0..count).map(|_| key(random.u32(..KEYS))).collect();
            keys.extend([first, first + size - 1].map(key));
            keys.extend(model.keys().take(1).chain(model.keys().next_back()));
            keys.sort();
            for (key, found) in keys
                .iter()
                .zip(table_store.find(&index, &keys).await.unwrap())
            {
                assert_eq!(
                    found.filter(is_taken),
                    model.get(key).copied().filter(is_taken),
                    "after run {run}"
                );
            }
        }
    }
}
