//! A leased tenant's documents in memory, with the one map of its open runs.
//!
//! It must be fit to commit whenever its lock is free.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use crate::ports::{Change, Clock, Expect};
use crate::run::StagedRun;
use crate::stored::Revised;
use crate::stored::aggregate::{FlushOrder, StreamAggregates};
use crate::stored::open::Stop;
use crate::stored::run::{Phase, Plan, Run};
use crate::stored::tenant::Tenant;
use crate::{Error, Key, RunId};

#[derive(Default)]
pub struct TenantState {
    tenant: Tenant,
    runs: BTreeMap<RunId, OpenRun>,
    /// Those of `runs` that are not queued, so that a long queue is seldom walked.
    admitted: BTreeSet<RunId>,
    /// Those of `runs` that are corrections or their replacements.
    correcting: BTreeSet<RunId>,
    aggregates: BTreeMap<Key, StreamAggregates>,
    /// Those that this worker has yet to carry out.
    pub flush_orders: Vec<FlushOrder>,
    /// By the aggregates' id.
    pub flush_failures: BTreeMap<Key, StoreFailure>,
    /// By first name, with whether this worker raised it since the last look at the ledger began.
    pub stops: BTreeMap<String, (Stop, bool)>,
    /// Runs that a person changed in the ledger meanwhile. Nothing of them is committed any more.
    lost: BTreeSet<RunId>,
    /// The dialects in which this worker has made sure that the ledger knows what the books hold.
    pub searched: BTreeSet<String>,
    changed: bool,
    changed_runs: BTreeSet<RunId>,
    /// Each is committed whole, no earlier than the tenant's changes and no later than the runs'.
    groups: Vec<Vec<Change>>,
}

/// All that a worker knows of a run.
pub struct OpenRun {
    revision: u64,
    pub run: Run,
    pub activity: Activity,
}

/// What is never stored.
#[derive(Default)]
pub struct Activity {
    /// Its work files, once they are read and while it is active.
    pub staged: Option<Arc<StagedRun>>,
    /// The windows that are in a pass, with whether that pass has requests left to start.
    pub passes: BTreeMap<u32, bool>,
    /// It is being loaded, reported or finished.
    pub is_busy: bool,
    pub waits_for: Option<RunId>,
    /// Its admission needs to read from the vendor, and could not.
    pub was_put_off: bool,
    pub store_failure: Option<StoreFailure>,
}

pub struct StoreFailure {
    pub error: Error,
    pub in_a_row: u32,
    pub retry_at: Timestamp,
}

impl StoreFailure {
    pub fn after(before: Option<Self>, error: Error, now: Timestamp) -> Self {
        let in_a_row = before.map_or(1, |before| before.in_a_row + 1);
        let retry_at = now + std::time::Duration::from_secs(3 << (2 * (in_a_row - 1).min(3)));
        Self {
            error,
            in_a_row,
            retry_at,
        }
    }
}

impl TenantState {
    pub fn new(tenant: Tenant) -> Self {
        Self {
            tenant,
            changed: true,
            ..Self::default()
        }
    }

    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    pub fn tenant_mut(&mut self) -> &mut Tenant {
        self.changed = true;
        &mut self.tenant
    }

    pub fn get(&self, id: RunId) -> Option<&OpenRun> {
        self.runs.get(&id)
    }

    pub fn run(&self, id: RunId) -> &Run {
        &self.runs[&id].run
    }

    pub fn run_mut(&mut self, id: RunId) -> &mut Run {
        self.changed = true;
        self.changed_runs.insert(id);
        &mut self.open_mut(id).run
    }

    pub fn activity_mut(&mut self, id: RunId) -> &mut Activity {
        &mut self.open_mut(id).activity
    }

    fn open_mut(&mut self, id: RunId) -> &mut OpenRun {
        self.runs
            .get_mut(&id)
            .expect("tasks are only for open runs")
    }

    /// Active or closing, oldest first.
    pub fn admitted(&self) -> impl Iterator<Item = &OpenRun> {
        self.admitted.iter().map(|id| &self.runs[id])
    }

    /// The runs that claim their keys.
    pub fn claiming(&self) -> impl Iterator<Item = &Run> {
        let runs = self.admitted().map(|open| &open.run);
        runs.filter(|run| run.phase == Phase::Active && run.refusal.is_none())
    }

    /// Those of them that are of this plan's stream.
    pub fn claiming_for(&self, plan: &Plan) -> impl Iterator<Item = &Run> {
        (self.claiming()).filter(|run| run.plan.first_name == plan.first_name)
    }

    /// Oldest first.
    pub fn queued(&self) -> impl Iterator<Item = &OpenRun> {
        self.runs
            .values()
            .filter(|open| open.run.phase == Phase::Queued)
    }

    pub fn add(
        &mut self,
        Revised {
            revision,
            data: run,
        }: Revised<Run>,
    ) {
        if run.phase != Phase::Queued {
            self.admitted.insert(run.id);
        }
        self.correcting
            .extend(run.is_correcting().then_some(run.id));
        let activity = Activity::default();
        self.runs.insert(
            run.id,
            OpenRun {
                revision,
                run,
                activity,
            },
        );
    }

    fn correcting<'a>(&'a self, first_name: &'a str) -> impl Iterator<Item = &'a Run> {
        let runs = self.correcting.iter().map(|id| self.run(*id));
        runs.filter(move |run| run.plan.first_name == first_name && run.phase != Phase::Closing)
    }

    /// Its aggregates are about to change, and a flush would send what is only half corrected.
    pub fn is_correcting(&self, first_name: &str) -> bool {
        self.correcting(first_name).next().is_some()
    }

    /// A correction has its stream to itself, from its place in the queue until its replacements are admitted.
    pub fn is_behind_correction(&self, run: &Run) -> bool {
        let is_applied = |id| {
            self.get(id)
                .is_none_or(|open| open.run.phase == Phase::Closing)
        };
        let turn = |run: &Run| match (run.phase, &run.correction, &run.replacement) {
            (Phase::Active, Some(_), _) => 0,
            (Phase::Queued, _, Some(replacement)) if is_applied(replacement.correction) => 1,
            (Phase::Queued, Some(_), _) => 2,
            _ => 3,
        };
        self.correcting(&run.plan.first_name)
            .any(|other| turn(other) < turn(run))
    }

    pub fn admit(&mut self, id: RunId) -> &mut Run {
        self.admitted.insert(id);
        let run = self.run_mut(id);
        run.phase = Phase::Active;
        run
    }

    pub(super) fn lose(&mut self, id: RunId) {
        self.lost.insert(id);
    }

    /// Notices that a person has decided on a run that this worker held.
    pub fn lose_if_outdated(&mut self, stored: &Run) {
        let known = self.get(stored.id).map(|open| &open.run);
        if known.is_some_and(|known| known.is_held() && known.orders() < stored.orders()) {
            self.lose(stored.id);
        }
    }

    pub fn is_lost(&self, id: RunId) -> bool {
        self.lost.contains(&id)
    }

    /// Forgets the lost runs that are in no pass and not busy. No key task may be under way.
    pub fn forget_lost(&mut self) -> Vec<Run> {
        let is_idle = |id: &RunId| {
            let activity = &self.runs[id].activity;
            activity.passes.is_empty() && !activity.is_busy
        };
        let idle: Vec<_> = self.lost.extract_if(.., is_idle).collect();
        idle.into_iter().map(|id| self.remove(id).run).collect()
    }

    fn remove(&mut self, id: RunId) -> OpenRun {
        self.admitted.remove(&id);
        self.correcting.remove(&id);
        self.changed_runs.remove(&id);
        self.runs.remove(&id).expect("tasks are only for open runs")
    }

    pub fn aggregates(&self, id: Key) -> Option<&StreamAggregates> {
        self.aggregates.get(&id)
    }

    pub fn all_aggregates(&self) -> impl Iterator<Item = (Key, &StreamAggregates)> {
        self.aggregates
            .iter()
            .map(|(id, aggregates)| (*id, aggregates))
    }

    /// As they stood when the lease was taken.
    pub fn add_aggregates(&mut self, aggregates: StreamAggregates) {
        self.aggregates.insert(aggregates.id(), aggregates);
    }

    /// In one commit with `changes`.
    pub fn set_aggregates(
        &mut self,
        aggregates: StreamAggregates,
        revision: u64,
        mut changes: Vec<Change>,
    ) {
        changes.push(
            aggregates
                .document()
                .put(Expect::Anything, revision, &aggregates),
        );
        self.commit_together(changes);
        self.add_aggregates(aggregates);
    }

    pub fn stop(&self, first_name: &str) -> Option<&Stop> {
        self.stops.get(first_name).map(|(stop, _)| stop)
    }

    pub fn is_stopped(&self, run: &Run) -> bool {
        self.stop(&run.plan.first_name).is_some()
    }

    pub fn commit_together(&mut self, changes: Vec<Change>) {
        self.changed = true;
        self.groups.push(changes);
    }

    /// Takes a run out of the open work, in one commit with `changes`.
    pub fn retire(&mut self, id: RunId, mut changes: Vec<Change>) {
        let open = self.remove(id);
        let document = Run::open_document(&open.run.plan.vendor, id);
        changes.push(document.delete(Expect::Revision(open.revision)));
        self.commit_together(changes);
    }

    /// What the next commits must hold, if anything has changed.
    pub(super) fn take_changes(&mut self, clock: &dyn Clock) -> Option<(Tenant, Vec<Vec<Change>>)> {
        if !std::mem::take(&mut self.changed) {
            return None;
        }
        let mut groups = std::mem::take(&mut self.groups);
        for id in &std::mem::take(&mut self.changed_runs) - &self.lost {
            let OpenRun { revision, run, .. } = self.open_mut(id);
            let expect = Expect::Revision(std::mem::replace(revision, clock.random()));
            groups.push(vec![
                Run::open_document(&run.plan.vendor, id).put(expect, *revision, run),
            ]);
        }
        Some((self.tenant.clone(), groups))
    }
}
