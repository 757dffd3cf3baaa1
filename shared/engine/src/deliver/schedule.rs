//! Decides what a holder does next. All its tasks are futures of one task, so nothing outlives it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;

use super::admit::Admission;
use super::holder::{Holder, shortened};
use super::loaded::Loaded;
use super::round::Duty;
use super::tenure::State;
use super::{Delivery, lock};
use crate::stored::run::{Agenda, Phase, Run, WindowState};
use crate::vendor::Shape;
use crate::{Error, Result, RunId, Status};

const ADMITTED_MAX: usize = 200;
const RUNS_PER_KEY_TASK: usize = 64;
/// Bounds memory: a round needs about three times its segment.
const ROUND_BYTES_MAX: u64 = 20 << 20;
pub(super) const SMALL_WINDOW_BYTES: u32 = 64 << 10;
const ROUNDS_MAX: usize = 96;
const CHORES_MAX: usize = 32;
/// Bounds a run's document.
const OPEN_WINDOWS_MAX: usize = 200;
const LONG_LANE_ENTRIES: u32 = 200;
const NARROW_WINDOWS_MAX: usize = 14;
const LOOK_EVERY: Duration = Duration::from_secs(1);
const REPORT_EVERY: Duration = Duration::from_secs(10);
const SWEEP_EVERY: Duration = Duration::from_secs(24 * 3600);

pub struct Scheduler<'a> {
    holder: &'a Holder<'a>,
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
    /// Windows in a round, with their weights.
    rounds: BTreeMap<u32, u32>,
    /// It is being loaded, reported or finished.
    busy: bool,
    blocked_by: Option<RunId>,
    /// The store's last error, how many there have been in a row, and when to try again.
    error: Option<(Error, u32, Timestamp)>,
}

enum Done {
    Looked(Result<()>),
    Keys(Vec<(RunId, Result<Admission>)>),
    Round(RunId, u32, Result<()>),
    Chore(RunId, Result<()>),
    Reported(RunId, Result<()>),
}

impl<'a> Scheduler<'a> {
    pub fn new(holder: &'a Holder<'a>, linger: Duration) -> Self {
        let now = holder.engine.now();
        Self {
            holder,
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
        let holder = self.holder;
        loop {
            let now = holder.engine.now();
            if holder.is_ending() {
                holder.gate.close();
                self.next_due = Some(now);
            } else {
                self.start_due(now);
            }
            if self.tasks.is_empty()
                && (holder.is_ending() || self.next_due.is_none_or(|due| due > now + self.linger))
            {
                break;
            }
            let mut wake = vec![holder.gate.tick()];
            if !holder.is_ending() {
                self.start_routines(now);
                wake.extend([self.next_due, self.next_look, holder.last_start]);
            }
            let pause = wake
                .into_iter()
                .flatten()
                .min()
                .map_or(LOOK_EVERY, |wake| wake.duration_since(now).unsigned_abs());
            tokio::select! {
                biased;
                Some(done) = self.tasks.next() => self.finish(done)?,
                () = holder.wake.notified() => {}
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
                // A long backlog is costly to read, and keeps the holder busy anyway.
                let backlog = self.holder.tenure.state().queued.len() as u32;
                self.next_look = Some(
                    self.holder.engine.now()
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
            Done::Round(id, window, result) => {
                self.runs.entry(id).or_default().rounds.remove(&window);
                lock(&self.holder.feeding).remove(&(id, window));
                self.holder.give_up_round(id, window);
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
        self.holder.tenure.broken().map_or(Ok(()), Err)
    }

    fn end_chore(&mut self, id: RunId) {
        self.chores -= 1;
        self.runs.entry(id).or_default().busy = false;
    }

    /// A store's failure rests only the run that met it.
    fn note(&mut self, id: RunId, result: Result<()>) {
        let mut state = self.holder.tenure.state();
        if !state.holds(id) {
            return drop(self.runs.remove(&id));
        }
        let progress = self.runs.entry(id).or_default();
        let errors = progress.error.take().map_or(0, |(_, errors, _)| errors);
        if let Err(error) = result {
            tracing::warn!(run = %id, %error, "a run is held up");
            state.run_mut(id).hindrance = Some(shortened(error.to_string()));
            let rest = Duration::from_secs(3 << (2 * errors.min(3)));
            progress.error = Some((error, errors + 1, self.holder.engine.now() + rest));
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
        let holder = self.holder;
        if self.next_look.take_if(|look| *look <= now).is_some() {
            self.start(async { Done::Looked(holder.look_again().await) });
        }
        if now >= self.next_report {
            self.next_report = now + REPORT_EVERY;
            self.report_changes();
        }
    }

    /// A run that only waits its turn gets no receipt yet: a burst of them would cost one each.
    fn report_changes(&mut self) {
        let holder = self.holder;
        let ids: Vec<_> = {
            let state = holder.tenure.state();
            state
                .admitted
                .iter()
                .chain(&state.queued)
                .copied()
                .collect()
        };
        let is_news = |id: &RunId| {
            let receipt = holder.receipt(*id);
            let state = holder.tenure.state();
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
                async move { Done::Reported(id, holder.report(id).await) },
            );
        }
    }

    fn start_due(&mut self, now: Timestamp) {
        let holder = self.holder;
        self.next_due = holder
            .links
            .next_probe()
            .map(|probe| probe.max(self.next_look.unwrap_or(now + LOOK_EVERY)));
        let state = &mut *holder.tenure.state();
        let admitted: Vec<_> = state
            .admitted
            .iter()
            .copied()
            .filter(|id| self.is_rested(*id, now))
            .collect();
        self.reset_breaker(state);

        let mut sending = Vec::new();
        for &id in &admitted {
            let (run, loaded) = (state.run(id), lock(&holder.loaded).get(&id).cloned());
            let is_free = self.chores < CHORES_MAX && !self.runs.entry(id).or_default().busy;
            match (run.phase, loaded) {
                (Phase::Closing, _) if is_free => {
                    self.start_chore(id, async move { Done::Chore(id, holder.finish(id).await) })
                }
                (Phase::Active, None) if is_free => self.start_chore(id, async move {
                    Done::Chore(id, holder.load(id).await.map(drop))
                }),
                (Phase::Active, Some(loaded)) => {
                    self.resume_windows(state, &loaded, now);
                    sending.push(loaded);
                }
                _ => {}
            }
        }
        // A window each, those with the fewest first, so that a large file starves no small one.
        sending.sort_by_key(|loaded| {
            self.runs
                .get(&loaded.run.id)
                .map_or(0, |progress| progress.rounds.len())
        });
        while !sending.is_empty() {
            sending.retain(|loaded| self.open_window(state, loaded, now));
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
                .any(|window| window.agenda.begun || window.sending.is_some());
            begun && state.stop(run).is_none() && self.holder.links.of(run).is_some()
        };
        if Holder::is_failing(state.tenant().failing)
            && !state.admitted.iter().any(|id| can_retry(state.run(*id)))
        {
            state.tenant_mut().failing = 0;
        }
    }

    fn start_key_task(&mut self, state: &State, admitted: &[RunId], now: Timestamp) {
        let holder = self.holder;
        let is_done = |id: &RunId| {
            let Run { phase, work, .. } = state.run(*id);
            let in_round = self
                .runs
                .get(id)
                .is_some_and(|progress| !progress.rounds.is_empty());
            *phase == Phase::Active
                && work.unopened.is_empty()
                && work.windows.is_empty()
                && !in_round
        };
        let done: Vec<_> = admitted
            .iter()
            .copied()
            .filter(is_done)
            .take(RUNS_PER_KEY_TASK)
            .collect();
        self.keys_busy = true;
        if !done.is_empty() {
            return self.start(async move { Done::Keys(holder.close(done).await) });
        }
        let waiting = self.admissible(state, now);
        if !waiting.is_empty() {
            return self.start(async move { Done::Keys(holder.admit_all(waiting).await) });
        }
        if state.tenant().swept + SWEEP_EVERY <= now {
            return self.start(holder.sweep().map(|()| Done::Keys(Vec::new())));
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
            let survey_due = run
                .work
                .survey
                .as_ref()
                .map(|survey| survey.due.max(self.holder.gate.opens().0));
            let can_go = !is_blocked
                && self.is_rested(run.id, now)
                && survey_due.is_none_or(|due| self.is_due(due, now));
            if can_go
                && self
                    .holder
                    .links
                    .of(run)
                    .is_some_and(|link| link.tenant == self.holder.tenure.id)
            {
                chosen.push(run.id);
            } else if run.plan.overwrite || survey_due.is_some() {
                // Corrections keep their order, and one survey serves the whole stream.
                streams_behind.push(&run.plan.first_name);
            }
        }
        chosen
    }

    fn resume_windows(&mut self, state: &State, loaded: &Loaded, now: Timestamp) {
        let run = state.run(loaded.run.id);
        for (&number, window) in &run.work.windows {
            if !self.runs[&run.id].rounds.contains_key(&number)
                && let Some(duty) = self.duty(state, loaded, number, window, now)
                && self.has_room(loaded, number)
            {
                self.start_round(loaded, number, duty);
            }
        }
    }

    fn duty(
        &mut self,
        state: &State,
        loaded: &Loaded,
        number: u32,
        window: &WindowState,
        now: Timestamp,
    ) -> Option<Duty> {
        let (run, (reads, writes)) = (state.run(loaded.run.id), self.holder.gate.opens());
        let is_new = window.journal.is_none() && window.sending.is_none();
        if window.unpublished || is_new && loaded.sends_nothing(number) {
            return Some(Duty::Account);
        }
        self.holder.links.of(run)?;
        let reopened = is_new && run.reopenings > 0;
        let check = if window.sending.is_some() || reopened {
            Some(now)
        } else {
            window.agenda.check
        };
        if check.is_some_and(|check| self.is_due(check.max(reads), now)) {
            return Some(Duty::Check);
        }
        if window.sending.is_some() || reopened || state.stop(run).is_some() {
            return None;
        }
        let fresh = window.agenda.fresh && !Holder::is_failing(state.tenant().failing);
        let send = if fresh { now } else { window.agenda.retry? };
        self.is_due(send.max(writes), now).then_some(Duty::Send)
    }

    /// `true` if it opened one.
    fn open_window(&mut self, state: &mut State, loaded: &Loaded, now: Timestamp) -> bool {
        let (id, plans) = (loaded.run.id, &loaded.notes.windows);
        let work = &state.run(id).work;
        let has_lanes = loaded.rules.shape == Shape::Lanes;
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
        let Some(number) = next.filter(|number| self.needs_window_like(loaded, *number)) else {
            return false;
        };
        let window = WindowState {
            agenda: Agenda {
                fresh: true,
                ..Agenda::default()
            },
            ..WindowState::default()
        };
        let Some(duty) = self
            .duty(state, loaded, number, &window, now)
            .filter(|_| self.has_room(loaded, number))
        else {
            return false;
        };
        let work = &mut state.run_mut(id).work;
        work.unopened.remove(number);
        work.windows.insert(number, window);
        self.start_round(loaded, number, duty);
        true
    }

    /// One window is sent while the next stands ready. One of a few long lanes fills only a few slots.
    fn needs_window_like(&self, loaded: &Loaded, number: u32) -> bool {
        let (id, plans) = (loaded.run.id, &loaded.notes.windows);
        let is_narrow = |number: u32| plans[number as usize].longest_lane >= LONG_LANE_ENTRIES;
        let alike = lock(&self.holder.feeding)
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

    fn has_room(&self, loaded: &Loaded, number: u32) -> bool {
        let rounds = self
            .runs
            .values()
            .flat_map(|progress| progress.rounds.values());
        let (count, bytes) = rounds.fold((0, 0), |(count, bytes), size| {
            (count + 1, bytes + u64::from(*size))
        });
        let size = weight(loaded, number);
        count < ROUNDS_MAX
            && (size <= SMALL_WINDOW_BYTES || bytes + u64::from(size) <= ROUND_BYTES_MAX)
    }

    fn start_round(&mut self, loaded: &Loaded, number: u32, duty: Duty) {
        let (holder, id) = (self.holder, loaded.run.id);
        self.runs
            .entry(id)
            .or_default()
            .rounds
            .insert(number, weight(loaded, number));
        lock(&holder.feeding).insert((id, number));
        self.start(async move { Done::Round(id, number, holder.round(id, number, duty).await) });
    }
}

/// What a window's round counts for against [`ROUND_BYTES_MAX`].
fn weight(loaded: &Loaded, number: u32) -> u32 {
    let bytes = loaded.notes.windows[number as usize].bytes;
    // A full window of short rows has as many requests, replies and log entries as one of long rows.
    let is_full = loaded.rules.shape == Shape::Batches && bytes > 1 << 20;
    if is_full { bytes.max(4 << 20) } else { bytes }
}
