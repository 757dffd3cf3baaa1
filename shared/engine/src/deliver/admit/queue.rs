//! The runs that are admitted in one go. A check can look at those that have yet to take their turn.

use std::collections::{BTreeMap, VecDeque};

use futures::future::join_all;

use crate::run::StagedRun;
use crate::stored::run::Run;
use crate::tenant::LeasedTenant;
use crate::{Engine, Result, RunId};

pub struct Queue {
    ids: VecDeque<RunId>,
    /// Kept for their turn, so that no work file is fetched twice.
    read_ahead: BTreeMap<RunId, StagedRun>,
}

impl Queue {
    pub fn new(ids: Vec<RunId>) -> Self {
        Self {
            ids: ids.into(),
            read_ahead: BTreeMap::new(),
        }
    }

    pub fn next_turn(&mut self) -> Option<RunId> {
        self.ids.pop_front()
    }

    pub async fn staged(&mut self, engine: &Engine, run: &Run) -> Result<StagedRun> {
        match self.read_ahead.remove(&run.id) {
            Some(staged) => Ok(staged),
            None => StagedRun::read(engine, run.clone()).await,
        }
    }

    /// The connection's small runs that no earlier call has given. One that cannot be read is left
    /// to fail in its own turn.
    pub async fn read_small_runs(
        &mut self,
        tenant: &LeasedTenant<'_>,
        connection: &str,
    ) -> Vec<&StagedRun> {
        let runs: Vec<Run> = {
            let state = tenant.state();
            let unread = (self.ids.iter()).filter(|id| !self.read_ahead.contains_key(id));
            (unread.map(|id| state.run(*id)))
                .filter(|run| run.is_small() && run.plan.connection == connection)
                .cloned()
                .collect()
        };
        let reads = Vec::from_iter(
            runs.into_iter()
                .map(|run| StagedRun::read(tenant.engine, run)),
        );
        let mut ids = Vec::new();
        for staged in join_all(reads).await.into_iter().flatten() {
            ids.push(staged.run.id);
            self.read_ahead.insert(staged.run.id, staged);
        }
        ids.iter().map(|id| &self.read_ahead[id]).collect()
    }
}
