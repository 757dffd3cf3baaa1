//! Decides what a worker does next. All its tasks are futures of one task, so nothing outlives it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;

use super::Delivery;
use super::admit::Admission;
use super::send::PassKind;
use crate::deliver::worker::{TenantWorker, shortened};
use crate::lock::lock;
use crate::run::StagedRun;
use crate::stored::run::{NextDue, Phase, Run, WindowState};
use crate::tenant::lease::State;
use crate::vendor::Shape;
use crate::{Error, Result, RunId, Status};

const ADMITTED_MAX: usize = 200;
const RUNS_PER_KEY_TASK: usize = 64;
/// Bounds memory: a pass needs about three times its segment.
const PASS_BYTES_MAX: u64 = 20 << 20;
pub(super) const SMALL_WINDOW_BYTES: u32 = 64 << 10;
const PASSES_MAX: usize = 96;
const CHORES_MAX: usize = 32;
/// Bounds a run's document.
const OPEN_WINDOWS_MAX: usize = 200;
const LONG_LANE_ENTRIES: u32 = 200;
const NARROW_WINDOWS_MAX: usize = 14;
const LOOK_EVERY: Duration = Duration::from_secs(1);
const REPORT_EVERY: Duration = Duration::from_secs(10);
const SWEEP_EVERY: Duration = Duration::from_secs(24 * 3600);

pub struct Scheduler<'a> {
    worker: &'a TenantWorker<'a>,
    linger: Duration,
    tasks: FuturesUnordered<BoxFuture<'a, Done>>,
    runs: BTreeMap<RunId, Progress>,
    /// Admitting, closing and sweeping all use the key index, so one goes at a time.
    keys_busy: bool,
    chores: usize,
    /// `None` while it is looking.
    next_look: Option<Timestamp>,
    next_report: Timestamp,
    /// The earliest time at which the last pass found that something will be due.
    next_due: Option<Timestamp>,
}

#[derive(Default)]
struct Progress {
    /// Windows in a pass, with their weights.
    passes: BTreeMap<u32, u32>,
    /// It is being staged, reported or finished.
    busy: bool,
    blocked_by: Option<RunId>,
    /// The store's last error, how many there have been in a row, and when to try again.
    error: Option<(Error, u32, Timestamp)>,
}

enum Done {
    Looked(Result<()>),
    Keys(Vec<(RunId, Result<Admission>)>),
    Pass(RunId, u32, Result<()>),
    Chore(RunId, Result<()>),
    Reported(RunId, Result<()>),
}

impl<'a> Scheduler<'a> {
    pub fn new(worker: &'a TenantWorker<'a>, linger: Duration) -> Self {
        let now = worker.engine.now();
        Self {
            worker,
            linger,
            tasks: FuturesUnordered::new(),
            runs: BTreeMap::new(),
            keys_busy: false,
            chores: 0,
            next_look: Some(now + LOOK_EVERY),
            next_report: now + REPORT_EVERY,
            next_due: None,
        }
    }

    pub async fn run(mut self) -> Result<Delivery> {
        let worker = self.worker;
        loop {
            let now = worker.engine.now();
            if worker.is_ending() {
                worker.limiter.close();
                self.next_due = Some(now);
            } else {
                self.start_due(now);
            }
            if self.tasks.is_empty()
                && (worker.is_ending() || self.next_due.is_none_or(|due| due > now + self.linger))
            {
                break;
            }
            let mut wake = vec![worker.limiter.tick()];
            if !worker.is_ending() {
                self.start_routines(now);
                wake.extend([self.next_due, self.next_look, worker.last_start]);
            }
            let pause = wake
                .into_iter()
                .flatten()
                .min()
                .map_or(LOOK_EVERY, |wake| wake.duration_since(now).unsigned_abs());
            tokio::select! {
                biased;
                Some(done) = self.tasks.next() => self.finish(done)?,
                () = worker.wake.notified() => {}
                () = tokio::time::sleep(pause.max(Duration::from_millis(1))) => {}
            }
            // Whatever else has ended shares the next pass.
            while let Some(Some(done)) = self.tasks.next().now_or_never() {
                self.finish(done)?;
            }
        }
        self.report_changes();
        while let Some(done) = self.tasks.next().await {
            self.finish(done)?;
        }
        let errors = self
            .runs
            .into_values()
            .filter_map(|progress| progress.error)
            .map(|(error, ..)| error)
            .collect();
        Ok(Delivery {
            next_due: self.next_due,
            errors,
            ..Delivery::default()
        })
    }

    fn finish(&mut self, done: Done) -> Result<()> {
        match done {
            Done::Looked(looked) => {
                // A long backlog is costly to read, and keeps the worker busy anyway.
                let backlog = self.worker.leased.state().queued.len() as u32;
                self.next_look = Some(
                    self.worker.engine.now()
                        + LOOK_EVERY
                        + Duration::from_millis(5) * backlog.min(12_000),
                );
                looked.unwrap_or_else(|error| tracing::warn!(%error, "cannot look for new runs"));
            }
            Done::Keys(results) => {
                self.keys_busy = false;
                for (id, result) in results {
                    if let Ok(Admission::BlockedBy(blocker)) = result {
                        self.runs.entry(id).or_default().blocked_by = Some(blocker);
                    }
                    self.note(id, result.map(drop));
                }
            }
            Done::Pass(id, window, result) => {
                self.runs.entry(id).or_default().passes.remove(&window);
                lock(&self.worker.feeding).remove(&(id, window));
                self.worker.give_up_pass(id, window);
                self.note(id, result);
            }
            Done::Chore(id, result) => {
                self.end_chore(id);
                self.note(id, result);
            }
            Done::Reported(id, result) => {
                self.end_chore(id);
                result.unwrap_or_else(
                    |error| tracing::warn!(run = %id, %error, "cannot write an interim receipt"),
                );
            }
        }
        self.worker.leased.broken().map_or(Ok(()), Err)
    }

    fn end_chore(&mut self, id: RunId) {
        self.chores -= 1;
        self.runs.entry(id).or_default().busy = false;
    }

    /// A store's failure rests only the run that met it.
    fn note(&mut self, id: RunId, result: Result<()>) {
        let mut state = self.worker.leased.state();
        if !state.holds(id) {
            return drop(self.runs.remove(&id));
        }
        let progress = self.runs.entry(id).or_default();
        let errors = progress.error.take().map_or(0, |(_, errors, _)| errors);
        if let Err(error) = result {
            tracing::warn!(run = %id, %error, "a run is held up");
            state.run_mut(id).hindrance = Some(shortened(error.to_string()));
            let rest = Duration::from_secs(3 << (2 * errors.min(3)));
            progress.error = Some((error, errors + 1, self.worker.engine.now() + rest));
        }
    }

    fn is_due(&mut self, time: Timestamp, now: Timestamp) -> bool {
        if time > now {
            self.next_due = self.next_due.into_iter().chain([time]).min();
        }
        time <= now
    }

    fn is_rested(&mut self, id: RunId, now: Timestamp) -> bool {
        let rest = self
            .runs
            .get(&id)
            .and_then(|progress| progress.error.as_ref())
            .map(|(.., until)| *until);
        rest.is_none_or(|until| self.is_due(until, now))
    }

    fn start(&self, task: impl Future<Output = Done> + Send + 'a) {
        self.tasks.push(task.boxed());
    }

    fn start_chore(&mut self, id: RunId, chore: impl Future<Output = Done> + Send + 'a) {
        self.chores += 1;
        self.runs.entry(id).or_default().busy = true;
        self.start(chore);
    }

    fn start_routines(&mut self, now: Timestamp) {
        let worker = self.worker;
        if self.next_look.take_if(|look| *look <= now).is_some() {
            self.start(async { Done::Looked(worker.look_again().await) });
        }
        if now >= self.next_report {
            self.next_report = now + REPORT_EVERY;
            self.report_changes();
        }
    }

    /// A run that only waits its turn gets no receipt yet: a burst of them would cost one each.
    fn report_changes(&mut self) {
        let worker = self.worker;
        let ids: Vec<_> = {
            let state = worker.leased.state();
            state
                .admitted
                .iter()
                .chain(&state.queued)
                .copied()
                .collect()
        };
        let is_news = |id: &RunId| {
            let receipt = worker.receipt(*id);
            let state = worker.leased.state();
            let run = state.run(*id);
            let matters = run.phase == Phase::Active
                || receipt.status != Status::Delivering && receipt.reason.is_some();
            matters && run.work.reported != Some((receipt.status, receipt.records.pending))
        };
        let idle = |id: &RunId| self.runs.get(id).is_none_or(|progress| !progress.busy);
        for id in ids
            .into_iter()
            .filter(idle)
            .filter(is_news)
            .take(ADMITTED_MAX)
            .collect::<Vec<_>>()
        {
            self.start_chore(
                id,
                async move { Done::Reported(id, worker.report(id).await) },
            );
        }
    }

    fn start_due(&mut self, now: Timestamp) {
        let worker = self.worker;
        self.next_due = worker
            .connections
            .next_probe()
            .map(|probe| probe.max(self.next_look.unwrap_or(now + LOOK_EVERY)));
        let state = &mut *worker.leased.state();
        let admitted: Vec<_> = state
            .admitted
            .iter()
            .copied()
            .filter(|id| self.is_rested(*id, now))
            .collect();
        self.reset_breaker(state);

        let mut sending = Vec::new();
        for &id in &admitted {
            let (run, staged) = (state.run(id), lock(&worker.staged).get(&id).cloned());
            let is_free = self.chores < CHORES_MAX && !self.runs.entry(id).or_default().busy;
            match (run.phase, staged) {
                (Phase::Closing, _) if is_free => {
                    self.start_chore(id, async move { Done::Chore(id, worker.finish(id).await) })
                }
                (Phase::Active, None) if is_free => self.start_chore(id, async move {
                    Done::Chore(id, worker.load(id).await.map(drop))
                }),
                (Phase::Active, Some(staged)) => {
                    self.resume_windows(state, &staged, now);
                    sending.push(staged);
                }
                _ => {}
            }
        }
        // A window each, those with the fewest first, so that a large file starves no small one.
        sending.sort_by_key(|staged| {
            self.runs
                .get(&staged.run.id)
                .map_or(0, |progress| progress.passes.len())
        });
        while !sending.is_empty() {
            sending.retain(|staged| self.open_window(state, staged, now));
        }
        if !self.keys_busy {
            self.start_key_task(state, &admitted, now);
        }
    }

    /// Once the batches that met an outage have all run out of retries, others get their turn.
    fn reset_breaker(&self, state: &mut State) {
        let can_retry = |run: &Run| {
            let begun = run
                .work
                .windows
                .values()
                .any(|window| window.next_due.begun || window.sending.is_some());
            begun && state.stop(run).is_none() && self.worker.connections.of(run).is_some()
        };
        if TenantWorker::is_failing(state.tenant().failing)
            && !state.admitted.iter().any(|id| can_retry(state.run(*id)))
        {
            state.tenant_mut().failing = 0;
        }
    }

    fn start_key_task(&mut self, state: &State, admitted: &[RunId], now: Timestamp) {
        let worker = self.worker;
        let is_done = |id: &RunId| {
            let Run { phase, work, .. } = state.run(*id);
            let in_pass = self
                .runs
                .get(id)
                .is_some_and(|progress| !progress.passes.is_empty());
            *phase == Phase::Active
                && work.unopened.is_empty()
                && work.windows.is_empty()
                && !in_pass
        };
        let done: Vec<_> = admitted
            .iter()
            .copied()
            .filter(is_done)
            .take(RUNS_PER_KEY_TASK)
            .collect();
        self.keys_busy = true;
        if !done.is_empty() {
            return self.start(async move { Done::Keys(worker.close(done).await) });
        }
        let waiting = self.admissible(state, now);
        if !waiting.is_empty() {
            return self.start(async move { Done::Keys(worker.admit_all(waiting).await) });
        }
        if state.tenant().swept + SWEEP_EVERY <= now {
            return self.start(worker.sweep().map(|()| Done::Keys(Vec::new())));
        }
        self.keys_busy = false;
    }

    fn admissible(&mut self, state: &State, now: Timestamp) -> Vec<RunId> {
        let moving = state
            .admitted
            .iter()
            .filter(|id| state.stop(state.run(**id)).is_none())
            .count();
        let room = ADMITTED_MAX.saturating_sub(moving).min(RUNS_PER_KEY_TASK);
        let (mut chosen, mut streams_behind) = (Vec::new(), Vec::new());
        for run in state.queued.iter().map(|id| state.run(*id)) {
            if chosen.len() == room {
                break;
            }
            let blocker = self
                .runs
                .get(&run.id)
                .and_then(|progress| progress.blocked_by);
            let is_blocked =
                blocker.is_some_and(|id| state.holds(id) && state.run(id).phase == Phase::Active);
            if state.stop(run).is_some() || streams_behind.contains(&&run.plan.first_name) {
                continue;
            }
            let search_due = run
                .work
                .prior_usage
                .as_ref()
                .map(|search| search.due.max(self.worker.limiter.opens().0));
            let can_go = !is_blocked
                && self.is_rested(run.id, now)
                && search_due.is_none_or(|due| self.is_due(due, now));
            if can_go
                && self
                    .worker
                    .connections
                    .of(run)
                    .is_some_and(|live| live.tenant == self.worker.leased.id)
            {
                chosen.push(run.id);
            } else if run.plan.overwrite || search_due.is_some() {
                // Corrections keep their order, and one search serves the whole stream.
                streams_behind.push(&run.plan.first_name);
            }
        }
        chosen
    }

    fn resume_windows(&mut self, state: &State, staged: &StagedRun, now: Timestamp) {
        let run = state.run(staged.run.id);
        for (&number, window) in &run.work.windows {
            if !self.runs[&run.id].passes.contains_key(&number)
                && let Some(pass_kind) = self.pass_kind(state, staged, number, window, now)
                && self.has_room(staged, number)
            {
                self.start_pass(staged, number, pass_kind);
            }
        }
    }

    fn pass_kind(
        &mut self,
        state: &State,
        staged: &StagedRun,
        number: u32,
        window: &WindowState,
        now: Timestamp,
    ) -> Option<PassKind> {
        let (run, (reads, writes)) = (state.run(staged.run.id), self.worker.limiter.opens());
        let is_new = window.journal.is_none() && window.sending.is_none();
        if window.unpublished || is_new && staged.sends_nothing(number) {
            return Some(PassKind::Account);
        }
        self.worker.connections.of(run)?;
        let reopened = is_new && run.reopenings > 0;
        let check = if window.sending.is_some() || reopened {
            Some(now)
        } else {
            window.next_due.check
        };
        if check.is_some_and(|check| self.is_due(check.max(reads), now)) {
            return Some(PassKind::Check);
        }
        if window.sending.is_some() || reopened || state.stop(run).is_some() {
            return None;
        }
        let fresh = window.next_due.fresh && !TenantWorker::is_failing(state.tenant().failing);
        let send = if fresh { now } else { window.next_due.retry? };
        self.is_due(send.max(writes), now).then_some(PassKind::Send)
    }

    /// `true` if it opened one.
    fn open_window(&mut self, state: &mut State, staged: &StagedRun, now: Timestamp) -> bool {
        let (id, plans) = (staged.run.id, &staged.manifest.windows);
        let work = &state.run(id).work;
        let has_lanes = staged.rules.shape == Shape::Lanes;
        if work.windows.len() >= OPEN_WINDOWS_MAX {
            return false;
        }
        let is_done =
            |number: u32| !work.unopened.contains(number) && !work.windows.contains_key(&number);
        let mut ready = work
            .unopened
            .iter()
            .filter(|number| plans[*number as usize].after.is_none_or(is_done));
        let urgency = |number: &u32| {
            let plan = &plans[*number as usize];
            std::cmp::Reverse((plan.set_aside, plan.longest_lane + plan.lane_continues))
        };
        let next = if has_lanes {
            ready.min_by_key(urgency)
        } else {
            ready.next()
        };
        let Some(number) = next.filter(|number| self.needs_window_like(staged, *number)) else {
            return false;
        };
        let window = WindowState {
            next_due: NextDue {
                fresh: true,
                ..NextDue::default()
            },
            ..WindowState::default()
        };
        let Some(pass_kind) = self
            .pass_kind(state, staged, number, &window, now)
            .filter(|_| self.has_room(staged, number))
        else {
            return false;
        };
        let work = &mut state.run_mut(id).work;
        work.unopened.remove(number);
        work.windows.insert(number, window);
        self.start_pass(staged, number, pass_kind);
        true
    }

    /// One window is sent while the next stands ready. One of a few long lanes fills only a few slots.
    fn needs_window_like(&self, staged: &StagedRun, number: u32) -> bool {
        let (id, plans) = (staged.run.id, &staged.manifest.windows);
        let is_narrow = |number: u32| plans[number as usize].longest_lane >= LONG_LANE_ENTRIES;
        let alike = lock(&self.worker.feeding)
            .range((id, 0)..=(id, u32::MAX))
            .filter(|(_, other)| is_narrow(*other) == is_narrow(number))
            .count();
        alike
            < if is_narrow(number) {
                NARROW_WINDOWS_MAX
            } else {
                2
            }
    }

    fn has_room(&self, staged: &StagedRun, number: u32) -> bool {
        let passes = self
            .runs
            .values()
            .flat_map(|progress| progress.passes.values());
        let (count, bytes) = passes.fold((0, 0), |(count, bytes), size| {
            (count + 1, bytes + u64::from(*size))
        });
        let size = weight(staged, number);
        count < PASSES_MAX
            && (size <= SMALL_WINDOW_BYTES || bytes + u64::from(size) <= PASS_BYTES_MAX)
    }

    fn start_pass(&mut self, staged: &StagedRun, number: u32, pass_kind: PassKind) {
        let (worker, id) = (self.worker, staged.run.id);
        self.runs
            .entry(id)
            .or_default()
            .passes
            .insert(number, weight(staged, number));
        lock(&worker.feeding).insert((id, number));
        self.start(async move { Done::Pass(id, number, worker.pass(id, number, pass_kind).await) });
    }
}

/// What a window's pass counts for against [`PASS_BYTES_MAX`].
fn weight(staged: &StagedRun, number: u32) -> u32 {
    let bytes = staged.manifest.windows[number as usize].bytes;
    // A full window of short rows has as many requests, replies and log entries as one of long rows.
    let is_full = staged.rules.shape == Shape::Batches && bytes > 1 << 20;
    if is_full { bytes.max(4 << 20) } else { bytes }
}
