//! Decides what a worker starts next: state and time in, tasks out. It changes nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::send::{PassKind, SMALL_WINDOW_BYTES};
use crate::run::StagedRun;
use crate::stored::aggregate::{FlushOrder, StreamAggregates};
use crate::stored::run::{Phase, Run, WindowState};
use crate::tenant::state::{OpenRun, TenantState};
use crate::vendor::Shape;
use crate::{Key, RunId};

pub const ADMITTED_MAX: usize = 200;
const RUNS_PER_KEY_TASK: usize = 64;
/// Bounds memory: a pass needs about three times its segment.
const PASS_BYTES_MAX: u64 = 20 << 20;
const PASSES_MAX: usize = 96;
/// Runs that are being loaded, reported or finished.
const BUSY_RUNS_MAX: usize = 32;
/// Bounds a run's document.
const OPEN_WINDOWS_MAX: usize = 200;
const LONG_LANE_ENTRIES: u32 = 200;
const NARROW_WINDOWS_MAX: usize = 14;
/// While a stream's usage keeps coming, a flush that is due waits this long for it.
const GATHERING: Duration = Duration::from_secs(60);
const SWEEP_EVERY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone, PartialEq)]
pub enum Task {
    Load(RunId),
    /// Opens the window, unless it is open.
    Pass(RunId, u32, PassKind),
    /// A round of a correction's withdrawals.
    Withdraw(RunId),
    Finish(RunId),
    /// Writes the receipt of a run that is not finished.
    Report(RunId),
    /// These all use the key index or the aggregates, so one goes at a time.
    Keys(KeyTask),
}

#[derive(Debug, Clone, PartialEq)]
pub enum KeyTask {
    Admit(Vec<RunId>),
    Close(Vec<RunId>),
    /// Of these aggregates, by an order or on schedule.
    Flush(Key, Option<FlushOrder>),
    /// An inherited run would send, and the ledger may have been restored since it was admitted.
    Search(RunId),
    Sweep,
}

/// What the schedule depends on beside the tenant's state.
pub struct Conditions<'a> {
    pub now: Timestamp,
    /// The earliest that the limiter lets a read start, and a write.
    pub reads_from: Timestamp,
    pub writes_from: Timestamp,
    pub has_key_task: bool,
    pub flushes_on_schedule: bool,
    /// A working connection takes the run to this tenant.
    pub is_connected: &'a dyn Fn(&Run) -> bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Schedule {
    pub tasks: Vec<Task>,
    /// The earliest time at which something that waits will be due.
    pub next_due: Option<Timestamp>,
}

pub fn schedule(state: &TenantState, conditions: &Conditions<'_>) -> Schedule {
    let mut scheduler = Scheduler {
        state,
        conditions,
        schedule: Schedule::default(),
        passes: 0,
        pass_bytes: 0,
        unsearched: None,
    };
    let mut busy = 0;
    for OpenRun { activity, .. } in state.admitted() {
        busy += usize::from(activity.is_busy);
        if let Some(staged) = &activity.staged {
            activity
                .passes
                .keys()
                .for_each(|number| scheduler.count_pass(staged, *number));
        }
    }
    let mut sending = Vec::new();
    let mut done = Vec::new();
    for open @ OpenRun { run, activity, .. } in state.admitted() {
        if !scheduler.is_rested(open) {
            continue;
        }
        if let Some(due) = run.withdraws_at() {
            if !activity.is_busy
                && (conditions.is_connected)(run)
                && scheduler.is_due(due.max(conditions.writes_from))
            {
                scheduler.schedule.tasks.push(Task::Withdraw(run.id));
            }
            continue;
        }
        match (run.phase, &activity.staged) {
            (Phase::Active, Some(staged)) => sending.push(scheduler.resume_windows(open, staged)),
            _ if activity.is_busy || busy >= BUSY_RUNS_MAX => {}
            (phase, _) => {
                busy += 1;
                let task = if phase == Phase::Closing {
                    Task::Finish
                } else {
                    Task::Load
                };
                scheduler.schedule.tasks.push(task(run.id));
            }
        }
        let has_windows = !run.work.unopened.is_empty() || !run.work.windows.is_empty();
        // Closing can change what a run's work files say, so no load of them may be under way.
        let is_idle = activity.staged.is_some() && !activity.is_busy && activity.passes.is_empty();
        if is_idle && !has_windows {
            done.push(run.id);
        }
    }
    // A window each, those with the fewest first, so that a large file starves no small one.
    sending.sort_by_key(|run| run.passes.len());
    while !sending.is_empty() {
        sending.retain_mut(|run| scheduler.open_window(run).is_some());
    }
    if !conditions.has_key_task {
        let task = scheduler.key_task(done);
        scheduler.schedule.tasks.extend(task.map(Task::Keys));
    }
    scheduler.schedule
}

/// Whether a small run has yet to start its requests, and could share them.
pub fn expects_small_runs(state: &TenantState) -> bool {
    let is_starting = |open: &&OpenRun| {
        !open.run.work.unopened.is_empty()
            || open
                .activity
                .passes
                .values()
                .any(|is_starting| *is_starting)
    };
    let is_free = |open: &&OpenRun| !open.run.is_held() && open.activity.waits_for.is_none();
    let mut coming = (state.admitted().filter(is_starting)).chain(state.queued().filter(is_free));
    coming.any(|open| open.run.is_small() && !state.is_stopped(&open.run))
}

struct Scheduler<'a> {
    state: &'a TenantState,
    conditions: &'a Conditions<'a>,
    schedule: Schedule,
    /// Those under way, and those scheduled so far.
    passes: usize,
    pass_bytes: u64,
    /// The first run that waits for [`KeyTask::Search`].
    unsearched: Option<&'a Run>,
}

/// An active run, with its passes as they will be once the schedule has been started.
struct SendingRun<'a> {
    run: &'a Run,
    staged: &'a StagedRun,
    passes: BTreeMap<u32, bool>,
    opened: usize,
}

impl<'a> Scheduler<'a> {
    fn is_due(&mut self, time: Timestamp) -> bool {
        let next_due = &mut self.schedule.next_due;
        if time > self.conditions.now {
            *next_due = next_due.iter().copied().chain([time]).min();
        }
        time <= self.conditions.now
    }

    fn is_rested(&mut self, open: &OpenRun) -> bool {
        let failure = open.activity.store_failure.as_ref();
        failure.is_none_or(|failure| self.is_due(failure.retry_at))
    }

    fn key_task(&mut self, mut done: Vec<RunId>) -> Option<KeyTask> {
        if !done.is_empty() {
            done.truncate(RUNS_PER_KEY_TASK);
            return Some(KeyTask::Close(done));
        }
        if let Some(run) = self.unsearched.filter(|run| self.may_search(run)) {
            return Some(KeyTask::Search(run.id));
        }
        let waiting = self.admissible();
        if !waiting.is_empty() {
            return Some(KeyTask::Admit(waiting));
        }
        if let Some(flush) = self.flush() {
            return Some(flush);
        }
        (self.state.tenant().swept + SWEEP_EVERY <= self.conditions.now).then_some(KeyTask::Sweep)
    }

    fn flush(&mut self) -> Option<KeyTask> {
        let state = self.state;
        state.all_aggregates().find_map(|(id, aggregates)| {
            let order = state
                .flush_orders
                .iter()
                .find(|order| order.aggregates == id);
            let is_wanted = (order.is_some() || self.is_due_on_schedule(aggregates))
                && !state.is_correcting(&aggregates.plan.first_name);
            let failure = state.flush_failures.get(&id);
            (is_wanted && failure.is_none_or(|failure| self.is_due(failure.retry_at)))
                .then(|| KeyTask::Flush(id, order.copied()))
        })
    }

    fn is_due_on_schedule(&self, aggregates: &StreamAggregates) -> bool {
        let Conditions {
            now,
            flushes_on_schedule,
            ..
        } = *self.conditions;
        let first_name = &aggregates.plan.first_name;
        let Some(due) = aggregates
            .due()
            .filter(|due| flushes_on_schedule && due.on_schedule <= now)
        else {
            return false;
        };
        let runs = self
            .state
            .admitted()
            .chain(self.state.queued().filter(|open| !open.run.is_held()))
            .map(|open| &open.run);
        // Behind a flush that is held up, differences gather into one.
        let mut runs =
            runs.filter(|run| run.plan.first_name == *first_name && run.phase != Phase::Closing);
        self.state.stop(first_name).is_none()
            && !runs.any(|run| run.plan.is_flush || now < due.on_schedule + GATHERING)
    }

    fn may_search(&mut self, run: &Run) -> bool {
        let search = run.work.prior_usage.as_ref();
        search.is_none_or(|search| self.is_due(search.due.max(self.conditions.reads_from)))
    }

    fn admissible(&mut self) -> Vec<RunId> {
        let state = self.state;
        let moving = state
            .admitted()
            .filter(|open| !state.is_stopped(&open.run))
            .count();
        let room = ADMITTED_MAX.saturating_sub(moving).min(RUNS_PER_KEY_TASK);
        let mut chosen = Vec::new();
        let mut streams_behind = Vec::new();
        for open @ OpenRun { run, activity, .. } in state.queued() {
            if chosen.len() == room {
                break;
            }
            if run.is_held()
                || state.is_stopped(run)
                || state.is_behind_correction(run)
                || streams_behind.contains(&&run.plan.first_name)
            {
                continue;
            }
            let awaited = activity.waits_for.and_then(|id| state.get(id));
            let search = run.work.prior_usage.as_ref();
            if awaited.is_none_or(|other| other.run.phase == Phase::Closing)
                && self.is_rested(open)
                && self.may_search(run)
                && (!activity.was_put_off || self.is_due(self.conditions.reads_from))
                && (self.conditions.is_connected)(run)
            {
                chosen.push(run.id);
            } else if run.plan.overwrite || search.is_some() || activity.was_put_off {
                // Corrections keep their order, and one search serves the whole stream.
                streams_behind.push(&run.plan.first_name);
            }
        }
        chosen
    }

    fn resume_windows(&mut self, open: &'a OpenRun, staged: &'a StagedRun) -> SendingRun<'a> {
        let mut sending = SendingRun {
            run: &open.run,
            staged,
            passes: open.activity.passes.clone(),
            opened: 0,
        };
        for (&number, window) in &open.run.work.windows {
            if !sending.passes.contains_key(&number) {
                self.start_pass(&mut sending, number, window);
            }
        }
        sending
    }

    fn open_window(&mut self, sending: &mut SendingRun<'_>) -> Option<()> {
        let work = &sending.run.work;
        let plans = &sending.staged.manifest.windows;
        if work.windows.len() + sending.opened >= OPEN_WINDOWS_MAX {
            return None;
        }
        let is_done =
            |number: u32| !work.unopened.contains(number) && !work.windows.contains_key(&number);
        let mut ready = work.unopened.iter().filter(|number| {
            !sending.passes.contains_key(number)
                && plans[*number as usize].after.is_none_or(is_done)
        });
        let number = match sending.staged.rules.shape {
            Shape::Lanes => ready.min_by_key(|number| {
                let plan = &plans[*number as usize];
                Reverse((plan.set_aside, plan.longest_lane + plan.lane_continues))
            }),
            _ => ready.next(),
        }?;
        // One window is sent while the next stands ready. One of a few long lanes fills only a few slots.
        let is_narrow = |number: u32| plans[number as usize].longest_lane >= LONG_LANE_ENTRIES;
        let starting = sending
            .passes
            .iter()
            .filter(|(_, is_starting)| **is_starting);
        let alike = starting.filter(|(other, _)| is_narrow(**other) == is_narrow(number));
        if alike.count()
            >= if is_narrow(number) {
                NARROW_WINDOWS_MAX
            } else {
                2
            }
        {
            return None;
        }
        self.start_pass(sending, number, &WindowState::opened())?;
        sending.opened += 1;
        Some(())
    }

    /// `None`: nothing is due, or there is no room.
    fn start_pass(
        &mut self,
        sending: &mut SendingRun<'_>,
        number: u32,
        window: &WindowState,
    ) -> Option<()> {
        let kind = self.pass_kind(sending, number, window)?;
        let bytes = weight(sending.staged, number);
        let fits = bytes <= SMALL_WINDOW_BYTES.into() || self.pass_bytes + bytes <= PASS_BYTES_MAX;
        (fits && self.passes < PASSES_MAX).then(|| {
            self.count_pass(sending.staged, number);
            sending.passes.insert(number, true);
            self.schedule
                .tasks
                .push(Task::Pass(sending.run.id, number, kind));
        })
    }

    fn count_pass(&mut self, staged: &StagedRun, number: u32) {
        self.passes += 1;
        self.pass_bytes += weight(staged, number);
    }

    fn pass_kind(
        &mut self,
        SendingRun { run, staged, .. }: &SendingRun<'_>,
        number: u32,
        window: &WindowState,
    ) -> Option<PassKind> {
        let Conditions {
            now,
            reads_from,
            writes_from,
            is_connected,
            ..
        } = *self.conditions;
        let is_new = window.journal.is_none() && window.sending.is_none();
        if window.unpublished || is_new && staged.sends_nothing(number) {
            return Some(PassKind::Account);
        }
        if !is_connected(run) {
            return None;
        }
        let must_read = window.sending.is_some() || is_new && staged.run.kind.is_resolution();
        let read_at = must_read.then_some(now).or(window.next_due.check);
        if read_at.is_some_and(|at| self.is_due(at.max(reads_from))) {
            return Some(PassKind::ReadBack);
        }
        if must_read || self.state.is_stopped(run) {
            return None;
        }
        let is_fresh = window.next_due.fresh && !self.state.is_breaker_open();
        let send_at = is_fresh.then_some(now).or(window.next_due.retry)?;
        if !self.is_due(send_at.max(writes_from)) {
            return None;
        }
        if staged.rules.check_first_run && !self.state.searched.contains(&run.plan.dialect) {
            self.unsearched.get_or_insert(self.state.run(run.id));
            return None;
        }
        Some(PassKind::Send)
    }
}

/// What a window's pass counts for against [`PASS_BYTES_MAX`].
fn weight(staged: &StagedRun, number: u32) -> u64 {
    let bytes = staged.manifest.windows[number as usize].bytes.into();
    // A full window of short rows has as many requests, replies and log entries as one of long rows.
    let is_full = staged.rules.shape == Shape::Batches && bytes > 1 << 20;
    if is_full {
        u64::max(bytes, 4 << 20)
    } else {
        bytes
    }
}
