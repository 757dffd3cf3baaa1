//! A flush's log does not say which charge or which days a difference is for. Its aggregate does.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::accruals::Accrual;
use crate::aggregates::Older;
use crate::logs::read::Logged;
use crate::spool::SortedSpool;
use crate::stored::aggregate::{Aggregate, AggregateId, StreamAggregates};
use crate::stored::correction::{OffsetName, Subject};
use crate::stored::open::Open;
use crate::stored::run::Run;
use crate::{Engine, Key, Markers, Result};

/// Keeps a value for each difference, until their aggregates are read in one pass.
pub struct Differences<T> {
    /// By vendor and [`StreamAggregates::id`].
    spools: BTreeMap<(String, Key), SortedSpool<T>>,
}

impl<T> Default for Differences<T> {
    fn default() -> Self {
        Self {
            spools: BTreeMap::new(),
        }
    }
}

impl<T: Serialize + DeserializeOwned + Send> Differences<T> {
    /// `run` is a flush, replays one, or holds offsets.
    pub fn push(&mut self, run: &Run, record: &Logged<'_>, value: &T) -> Result<()> {
        let key =
            (record.identity).or_else(|| Markers::new(&run.plan.first_name).read(&record.key));
        let id = (record.offset_aggregate(run)).or(key.map(AggregateId::of_key));
        self.push_for(run, id.unwrap_or_default(), value)
    }

    /// `run` is any of the aggregate's stream.
    pub fn push_for(&mut self, run: &Run, id: AggregateId, value: &T) -> Result<()> {
        let stream = StreamAggregates::id_of(run.tenant.unwrap_or_default(), &run.plan);
        let spool = self.spools.entry((run.plan.vendor.clone(), stream));
        spool.or_default().push(id.0, value)
    }

    /// Gives each value with its aggregate, if the ledger holds that.
    pub async fn join(
        self,
        engine: &Engine,
        each: &mut (impl FnMut(T, Option<&Accrual>) -> Result<()> + Send),
    ) -> Result<()> {
        for ((vendor, stream), spool) in self.spools {
            let open = Open::read_head(engine.ledger(), &vendor).await?;
            let stored = open.aggregates.get(&stream);
            let store = engine.aggregate_store(stored.map_or(stream, |stored| stored.tenant));
            let mut flushed = store.reader(stored.map_or(&[], |all| &all.flushed), Older::Replaced);
            let mut waiting = store.reader(stored.map_or(&[], |all| &all.waiting), Older::Combined);
            let mut values = spool.sorted()?;
            while let Some(id) = values.next_key().map(AggregateId) {
                let before = (flushed.find(id.into()).await?).and_then(|entry| entry.aggregate);
                let since = (waiting.find(id.into()).await?).and_then(|entry| entry.aggregate);
                let waiting_records = since.as_ref().map_or(0, |part| part.records);
                let whole = before.into_iter().chain(since).reduce(Aggregate::combine);
                let accrual = whole.map(|aggregate| Accrual {
                    id,
                    aggregate,
                    waiting_records,
                });
                while let Some(value) = values.next_with(id.0)? {
                    each(value, accrual.as_ref())?;
                }
            }
        }
        Ok(())
    }
}

impl Logged<'_> {
    /// An offset for an aggregate is one more of its differences.
    pub(super) fn offset_aggregate(&self, run: &Run) -> Option<AggregateId> {
        match run
            .offsets
            .and_then(|_| OffsetName::read(&self.key).ok())?
            .subject
        {
            Subject::Aggregate(id) => Some(id),
            Subject::Run(_) | Subject::New => None,
        }
    }
}
