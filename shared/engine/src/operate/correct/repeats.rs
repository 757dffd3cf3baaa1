//! Later runs that counted an undone record as a duplicate, and so will not bill it.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use roaring::RoaringBitmap;

use super::records::{Place, name_of};
use crate::logs::Log;
use crate::spool::SortedSpool;
use crate::stored::correction::Repeat;
use crate::stored::run::Run;
use crate::{Engine, Key, Outcome, Result, RunId};

#[derive(Default)]
pub struct Repeats {
    /// By the run that billed them, the records that each later run repeats.
    records: BTreeMap<RunId, BTreeMap<RunId, RoaringBitmap>>,
    /// By key.
    keys: SortedSpool<Repeat>,
}

impl Repeats {
    /// `undone` has the records' places by their names.
    pub async fn find(engine: &Engine, runs: &[&Run], undone: SortedSpool<Place>) -> Result<Self> {
        let mut repeats = SortedSpool::default();
        let mut parts = engine.read_log(runs, Log::Skipped).await?;
        while let Some(part) = parts.try_next().await? {
            for line in part.lines() {
                for logged in &line?.records {
                    if logged.outcome == Outcome::Duplicate {
                        let name = name_of(&logged.key, logged.charge.as_deref());
                        repeats.push(name, &part.run.id.0)?;
                    }
                }
            }
        }
        let (mut undone, mut repeats) = (undone.sorted()?, repeats.sorted()?);
        let mut found = Self::default();
        while let Some(name) = repeats.next_key() {
            let later = repeats.next_group()?.unwrap_or_default();
            // A session's pieces share a name.
            while let Some(place) = undone.skip_to(name)? {
                let by_later = found.records.entry(place.run()).or_default();
                for run in &later {
                    let ordinals = by_later.entry(RunId(*run)).or_default();
                    ordinals.insert(place.ordinal);
                }
            }
        }
        Ok(found)
    }

    /// The key of a record that is undone.
    pub fn note_key(&mut self, key: Key, owner: Place) -> Result<()> {
        for (&run, ordinals) in self.records.get(&owner.run()).into_iter().flatten() {
            if ordinals.contains(owner.ordinal) {
                self.keys.push(key.value(), &Repeat { key, run })?;
            }
        }
        Ok(())
    }

    /// By key, and each once.
    pub fn take_keys(&mut self) -> Result<impl Iterator<Item = Result<Repeat>> + use<>> {
        let mut keys = std::mem::take(&mut self.keys).sorted()?;
        let groups = std::iter::from_fn(move || keys.next_group().transpose());
        Ok(groups.flat_map(|group| match group {
            Ok(mut repeats) => {
                repeats.sort_by_key(|repeat| repeat.run);
                repeats.dedup();
                repeats.into_iter().map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        }))
    }

    /// Those that repeat any of the records that are taken.
    pub fn runs(&self, is_taken: impl Fn(Place) -> bool) -> Vec<RunId> {
        let mut runs = Vec::new();
        for (&owner, by_later) in &self.records {
            for (&run, ordinals) in by_later {
                let mut places = ordinals.iter().map(|ordinal| Place::new(owner, ordinal));
                runs.extend(places.any(&is_taken).then_some(run));
            }
        }
        runs.sort();
        runs.dedup();
        runs
    }
}
