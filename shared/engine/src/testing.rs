//! Stand-ins for the engine's own tests.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use meterpost_core::Mapped;

use crate::Result;
use crate::keys::TableStore;
use crate::ports::Objects;
use crate::run::StagedRun;
use crate::stored::manifest::{Manifest, Verdicts, WindowPlan};
use crate::stored::run::Run;
use crate::stored::work::Folder;
use crate::vendor::{Encode, Item, Prepared, Rules, Shape, Usage};

#[derive(Default)]
pub struct Memory(pub Mutex<BTreeMap<String, Bytes>>);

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

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let files = self.0.lock().unwrap();
        Ok(files
            .keys()
            .filter(|key| key.starts_with(prefix))
            .cloned()
            .collect())
    }

    async fn delete(&self, keys: &[String]) -> Result<()> {
        self.0.lock().unwrap().retain(|key, _| !keys.contains(key));
        Ok(())
    }
}

/// With so many small windows, for a vendor that takes batches.
pub fn staged_run(run: &Run, windows: usize) -> StagedRun {
    let objects: Arc<dyn Objects> = Arc::new(Memory::default());
    let work = TableStore {
        folder: Folder::new(&objects, "work/"),
        cache: Arc::default(),
    };
    let manifest = Manifest {
        windows: vec![WindowPlan::default(); windows],
        ..Manifest::default()
    };
    StagedRun::new(
        run.clone(),
        work,
        manifest,
        Verdicts::default(),
        Arc::new(Batches),
    )
}

struct Batches;

impl Encode for Batches {
    fn rules(&self) -> Rules {
        Rules {
            shape: Shape::Batches,
            request_records_max: 50,
            look_up_records_max: 50,
            refuses_repeats: false,
            repeat_codes: &[],
            check_first_run: false,
            stop_at_held: false,
            key_memory: None,
        }
    }

    fn prepare(&self, _: &Mapped, _: &mut Prepared) -> Result<(), String> {
        unreachable!("nothing is staged")
    }

    fn write_record(&self, _: &Item<'_>, _: &str, _: &mut Vec<u8>) {
        unreachable!("nothing is sent")
    }

    fn frame(&self) -> (&str, &str) {
        unreachable!("nothing is sent")
    }

    fn read_request(&self, _: &str) -> Result<Vec<Usage>, String> {
        unreachable!("nothing is logged")
    }
}
