//! What corrections have taken from runs, and what they have left for a person.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::history::History;
use crate::keys::Kind;
use crate::stored::correction::{
    Correction, List, MemoLine, Repeat, WITHDRAWN, Withdrawn, WithdrawnFile,
};
use crate::stored::read_all;
use crate::stored::run::{Phase, Run};
use crate::stored::work::Blob;
use crate::{Engine, Key, Result, RunId};

impl Engine {
    pub(crate) async fn withdrawn_from(&self, run: RunId) -> Result<Withdrawn> {
        match WithdrawnFile::document(run).get(self.ledger()).await? {
            Some(stored) => self.load_withdrawn(&stored.data).await,
            None => Ok(Withdrawn::default()),
        }
    }

    /// Of the runs that began at or after `since`, and perhaps some others.
    pub(crate) async fn withdrawals(&self, since: Timestamp) -> Result<BTreeMap<RunId, Withdrawn>> {
        let mut all = BTreeMap::new();
        let day = (since.max(Timestamp::UNIX_EPOCH).strftime("%Y%m%d")).to_string();
        let files = read_all::<WithdrawnFile>(self.ledger(), WITHDRAWN, Some(day));
        for file in files.await? {
            all.insert(file.run, self.load_withdrawn(&file).await?);
        }
        Ok(all)
    }

    /// Each line of a correction's memo that no later one has worked out again, with its number.
    pub(crate) async fn open_memo(
        &self,
        run: &Run,
        each: &mut (impl FnMut(u32, MemoLine) -> Result<()> + Send),
    ) -> Result<()> {
        if applied(run).is_none_or(|(correction, _)| correction.memo_pages == 0) {
            return Ok(());
        }
        let closed = self.withdrawn_from(run.id).await?.errors;
        let mut open = |number, line| match closed.contains(number) {
            true => Ok(()),
            false => each(number, line),
        };
        self.whole_memo(run, &mut open).await
    }

    pub(crate) async fn whole_memo(
        &self,
        run: &Run,
        each: &mut (impl FnMut(u32, MemoLine) -> Result<()> + Send),
    ) -> Result<()> {
        let Some((correction, tenant)) = applied(run) else {
            return Ok(());
        };
        let folder = self.key_store(tenant).folder;
        for page in 0..correction.memo_pages {
            let file = Blob::File(List::Memo.page_file(run.id, page));
            let lines: Vec<MemoLine> = folder.load(&file).await?;
            for (number, line) in (page * List::PAGE_ENTRIES as u32..).zip(lines) {
                each(number, line)?;
            }
        }
        Ok(())
    }

    /// By run: how many of its duplicates this correction has undone, and nothing has billed since.
    pub(crate) async fn unbilled_repeats(&self, run: &Run) -> Result<BTreeMap<RunId, u64>> {
        let mut unbilled = BTreeMap::new();
        let Some((correction, tenant)) = applied(run).filter(|(one, _)| one.repeat_pages > 0)
        else {
            return Ok(unbilled);
        };
        let folder = self.key_store(tenant).folder;
        for page in 0..correction.repeat_pages {
            let file = Blob::File(List::Repeats.page_file(run.id, page));
            let repeats: Vec<Repeat> = folder.load(&file).await?;
            let by_key = || repeats.chunk_by(|one, next| one.key == next.key);
            let keys: Vec<Key> = by_key().map(|repeats| repeats[0].key).collect();
            let entries = self.find_keys(&run.plan.vendor, tenant, &keys).await?;
            for (repeats, entry) in by_key().zip(entries) {
                if entry.is_some_and(|entry| entry.kind == Kind::Withdrawn) {
                    for repeat in repeats {
                        *unbilled.entry(repeat.run).or_default() += 1;
                    }
                }
            }
        }
        Ok(unbilled)
    }

    /// Whether a correction has undone any of a run's duplicates that nothing has billed since.
    pub(crate) async fn has_unbilled_repeats(&self, run: &Run) -> Result<bool> {
        let mut history = History::since(self, run.id.time());
        while run.tally.records.duplicate > 0
            && let Some(page) = history.next_page().await?
        {
            for later in &page {
                if self.unbilled_repeats(later).await?.contains_key(&run.id) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    async fn load_withdrawn(&self, stored: &WithdrawnFile) -> Result<Withdrawn> {
        self.key_store(stored.tenant)
            .folder
            .load(&stored.file)
            .await
    }
}

/// With its tenant.
fn applied(run: &Run) -> Option<(&Correction, Key)> {
    let is_applied = run.refusal.is_none() && matches!(run.phase, Phase::Closing | Phase::Closed);
    (run.correction.as_ref().zip(run.tenant)).filter(|_| is_applied)
}
