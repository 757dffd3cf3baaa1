//! Which of a run's errors its replays have dealt with. A record keeps its ordinal through them all.

use futures::TryStreamExt;
use roaring::RoaringBitmap;

use crate::aggregates::{EvidenceReader, Older};
use crate::logs::Log;
use crate::logs::read::ordinals_in;
use crate::spool::SortedSpool;
use crate::stored::aggregate::AggregateId;
use crate::stored::run::{Phase, Run};
use crate::{Engine, Error, Result, RunId};

impl Engine {
    /// The ordinals that have been replayed or written off.
    pub(super) async fn settled_since(&self, run: &Run) -> Result<RoaringBitmap> {
        let mut settled = self.replayed_since(run).await?;
        let first = self.first_reader(run).await?;
        if !first.write_offs.is_empty() {
            let errors = self
                .logged_ordinals(std::slice::from_ref(run), Log::Error)
                .await?;
            settled.extend(
                errors
                    .iter()
                    .filter(|error| first.write_off_of(*error).is_some()),
            );
        }
        Ok(settled)
    }

    /// The ordinals that a later replay has delivered, accrued, found to be duplicates or filtered.
    pub(super) async fn replayed_since(&self, run: &Run) -> Result<RoaringBitmap> {
        let (_, mut replays) = self.related_replays(run).await?;
        replays.retain(|replay| replay.id > run.id);
        let mut settled = self.logged_ordinals(&replays, Log::Success).await?
            | self.logged_ordinals(&replays, Log::Skipped).await?
            | self.moved_differences(run).await?
            | self.withdrawn_from(run.id).await?.errors.0;
        for replay in &replays {
            let mut evidence = EvidenceReader::new(self, replay);
            while let Some(batch) = evidence.next_batch().await? {
                for record in batch.records() {
                    settled.insert(record?.ordinal);
                }
            }
        }
        Ok(settled)
    }

    /// A flush's errors whose records have gone to another aggregate, by any flush's replay.
    async fn moved_differences(&self, run: &Run) -> Result<RoaringBitmap> {
        let mut moved = RoaringBitmap::new();
        if !run.plan.is_flush {
            return Ok(moved);
        }
        let Some(stored) = self.aggregates_of(run).await? else {
            return Ok(moved);
        };
        let mut errors = SortedSpool::default();
        let mut parts = self.read_log(&[run], Log::Error).await?;
        while let Some(part) = parts.try_next().await? {
            for line in part.lines() {
                for record in line?.records {
                    if let Some(key) = record.identity {
                        errors.push(AggregateId::of_key(key).0, &(key, record.ordinal))?;
                    }
                }
            }
        }
        let store = self.aggregate_store(stored.tenant);
        let mut flushed = store.reader(&stored.flushed, Older::Replaced);
        for error in errors.sorted()? {
            let (key, ordinal) = error?;
            let entry = flushed.find(AggregateId::of_key(key).into()).await?;
            let aggregate = entry.and_then(|entry| entry.aggregate);
            if aggregate.is_some_and(|aggregate| aggregate.flushed.has_moved(key.number())) {
                moved.insert(ordinal);
            }
        }
        Ok(moved)
    }

    /// A query claims no key, and a biller makes its own from the fields that it is handed. So a
    /// record that went there twice, fixed in two ways, could be billed twice.
    pub(super) async fn handed_over_by_replays(&self, run: &Run) -> Result<RoaringBitmap> {
        if run.plan.then.is_none() {
            return Ok(RoaringBitmap::new());
        }
        let (_, replays) = self.related_replays(run).await?;
        if let Some(open) = replays.iter().find(|replay| replay.phase != Phase::Closed) {
            return Err(Error::WrongCall(format!(
                "run {}, an earlier replay of these records, is not finished; see `meterpost status`",
                open.id
            )));
        }
        self.logged_ordinals(&replays, Log::Success).await
    }

    /// The run that first read these records, and its every replay, and replay of a replay.
    pub(crate) async fn related_replays(&self, run: &Run) -> Result<(RunId, Vec<Run>)> {
        let first = self.first_reader(run).await?.id;
        let (mut unread, mut replays) = (self.replays_of(first).await?, Vec::new());
        while let Some(id) = unread.pop() {
            replays.push(self.named_run(id).await?);
            unread.extend(self.replays_of(id).await?);
        }
        Ok((first, replays))
    }

    async fn logged_ordinals(&self, runs: &[Run], log: Log) -> Result<RoaringBitmap> {
        ordinals_in(self.read_log(&Vec::from_iter(runs), log).await?).await
    }
}
