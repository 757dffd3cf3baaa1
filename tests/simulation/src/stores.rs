//! What outlives every process: the bucket, the ledger and the queue of responses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use fastrand::Rng;
use meterpost_engine::ports::{Action, Change, Document, Expect};
use serde::{Deserialize, Serialize};

/// DynamoDB's.
const TRANSACTION_ITEMS_MAX: usize = 100;
const ITEM_BYTES_MAX: usize = 400_000;

#[derive(Clone, Default)]
pub struct Stores {
    pub objects: BTreeMap<String, Bytes>,
    /// Logs that were written twice, with different bytes.
    pub rewritten: Vec<String>,
    /// Each damaged object, as it should be.
    backups: BTreeMap<String, Bytes>,
    /// A write that was on its way by then does no damage.
    is_restored: bool,
    pub ledger: BTreeMap<String, BTreeMap<String, Document>>,
    pub responses: Vec<String>,
}

/// Objects as base64, and documents with their revisions.
#[derive(Serialize, Deserialize)]
struct Saved {
    objects: BTreeMap<String, String>,
    ledger: Vec<(String, String, u64, String)>,
}

impl Stores {
    pub fn save(&self) -> String {
        let objects = self
            .objects
            .iter()
            .map(|(key, bytes)| (key.clone(), BASE64_STANDARD.encode(bytes)));
        let documents = self.ledger.iter().flat_map(|(partition, documents)| {
            (documents.values().cloned())
                .map(|Document { id, revision, body }| (partition.clone(), id, revision, body))
        });
        let saved = Saved {
            objects: objects.collect(),
            ledger: documents.collect(),
        };
        serde_json::to_string_pretty(&saved).expect("its keys are text")
    }

    pub fn load(saved: &str) -> Self {
        let Saved { objects, ledger } = serde_json::from_str(saved).expect("`save` wrote it");
        let mut stores = Self::default();
        for (key, text) in objects {
            stores.put(
                key,
                BASE64_STANDARD
                    .decode(text)
                    .expect("`save` wrote it")
                    .into(),
            );
        }
        for (partition, id, revision, body) in ledger {
            let documents = stores.ledger.entry(partition).or_default();
            documents.insert(id.clone(), Document { id, revision, body });
        }
        stores
    }

    pub fn put(&mut self, key: String, bytes: Bytes) {
        self.backups.remove(&key);
        let before = self.objects.insert(key.clone(), bytes.clone());
        if key.starts_with("logs/") && before.is_some_and(|before| before != bytes) {
            self.rewritten.push(key);
        }
    }

    /// Changes one bit of an object, or wipes a stretch of it.
    pub fn damage(&mut self, key: &str, rng: &mut Rng) {
        let Some(object) = self.objects.get_mut(key).filter(|_| !self.is_restored) else {
            return;
        };
        let mut bytes = object.to_vec();
        let place = rng.usize(..bytes.len());
        if rng.bool() {
            bytes[place] ^= 1 << rng.u8(..8);
        } else {
            bytes[place..]
                .iter_mut()
                .take(512)
                .for_each(|byte| *byte = 0);
        }
        let sound = std::mem::replace(object, bytes.into());
        self.backups.entry(key.into()).or_insert(sound);
    }

    pub fn restore_damaged(&mut self) {
        self.is_restored = true;
        for (key, sound) in std::mem::take(&mut self.backups) {
            self.objects.entry(key).and_modify(|object| *object = sound);
        }
    }

    pub fn list(&self, prefix: &str) -> Vec<String> {
        let keys = self
            .objects
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        keys.map(|(key, _)| key.clone())
            .take_while(|key| key.starts_with(prefix))
            .collect()
    }

    pub fn get(&self, partition: &str, id: &str) -> Option<&Document> {
        self.ledger.get(partition)?.get(id)
    }

    pub fn scan(
        &self,
        partition: &str,
        after: Option<&str>,
        descending: bool,
        limit: usize,
    ) -> Vec<Document> {
        let Some(documents) = self.ledger.get(partition) else {
            return Vec::new();
        };
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let copy = |(_, document): (_, &Document)| document.clone();
        if descending {
            documents
                .range::<str, _>((Bound::Unbounded, start))
                .rev()
                .take(limit)
                .map(copy)
                .collect()
        } else {
            documents
                .range::<str, _>((start, Bound::Unbounded))
                .take(limit)
                .map(copy)
                .collect()
        }
    }

    pub fn commit(&mut self, changes: Vec<Change>) -> bool {
        let items: BTreeSet<_> = changes
            .iter()
            .map(|change| (&change.partition, &change.id))
            .collect();
        assert!(
            items.len() == changes.len() && items.len() <= TRANSACTION_ITEMS_MAX,
            "DynamoDB would refuse this transaction"
        );
        let holds = |change: &Change| {
            let revision = self
                .get(&change.partition, &change.id)
                .map(|stored| stored.revision);
            match change.expect {
                Expect::Anything => true,
                Expect::Absent => revision.is_none(),
                Expect::Revision(expected) => revision == Some(expected),
            }
        };
        if !changes.iter().all(holds) {
            return false;
        }
        for Change {
            partition,
            id,
            action,
            ..
        } in changes
        {
            let documents = self.ledger.entry(partition).or_default();
            match action {
                Action::Put { revision, body } => {
                    assert!(body.len() < ITEM_BYTES_MAX, "DynamoDB would refuse {id}");
                    documents.insert(id.clone(), Document { id, revision, body })
                }
                Action::Delete => documents.remove(&id),
            };
        }
        true
    }

    pub fn has_waiting_aggregates(&self, vendor: &str) -> bool {
        let documents = self.ledger.get(&format!("open/{vendor}"));
        let mut documents = documents.into_iter().flat_map(BTreeMap::values);
        documents.any(|document| document.body.contains(r#""waiting":[{"#))
    }

    /// Whether a vendor's open work has a document of one of these kinds.
    pub fn has_open(&self, vendor: &str, kinds: &[&str]) -> bool {
        let documents = self.ledger.get(&format!("open/{vendor}"));
        let mut ids = documents.into_iter().flat_map(BTreeMap::keys);
        ids.any(|id| kinds.iter().any(|kind| id.starts_with(kind)))
    }
}
