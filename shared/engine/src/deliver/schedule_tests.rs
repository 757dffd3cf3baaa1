//! The schedule for each state of a tenant.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::schedule::{Conditions, KeyTask, Schedule, Task, schedule};
use super::send::PassKind::{self, Account, ReadBack, Send};
use crate::stored::Revised;
use crate::stored::open::Stop;
use crate::stored::run::{NextDue, Origin, Phase, Plan, Run, Sending, Source, WindowState};
use crate::stored::tenant::Tenant;
use crate::stored::work::Blob;
use crate::tenant::state::{StoreFailure, TenantState};
use crate::testing::staged_run;
use crate::{Error, Key, RunId};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const SOON: Timestamp = Timestamp::constant(1_800_000_030, 0);
const FIRST: RunId = RunId(1);
const SECOND: RunId = RunId(2);

struct Case {
    state: TenantState,
    reads_from: Timestamp,
    writes_from: Timestamp,
    has_key_task: bool,
    is_connected: bool,
}

impl Case {
    /// Runs with the ids 1, 2 and so on. An active one is loaded, and has `windows` unopened.
    fn new(phases: &[Phase], windows: u32) -> Self {
        let mut state = TenantState::new(Tenant {
            swept: NOW,
            ..Tenant::default()
        });
        for (id, &phase) in (1..).map(RunId).zip(phases) {
            let mut run = Run::new(
                id,
                "usage",
                Source::default(),
                Origin::Upload,
                Plan::nowhere("zuora"),
            );
            run.phase = phase;
            run.work.unopened.insert_range(0..windows);
            let staged = (phase == Phase::Active).then(|| Arc::new(staged_run(&run, 10)));
            state.add(Revised {
                revision: 1,
                data: run,
            });
            state.activity_mut(id).staged = staged;
        }
        Self {
            state,
            reads_from: NOW,
            writes_from: NOW,
            has_key_task: false,
            is_connected: true,
        }
    }

    /// One active run, whose only window has had a pass.
    fn with_window(next_due: NextDue) -> Self {
        let mut case = Self::new(&[Phase::Active], 0);
        let journal = Some(Blob::Inline(Default::default()));
        let window = WindowState {
            journal,
            next_due,
            ..WindowState::default()
        };
        case.state.run_mut(FIRST).work.windows.insert(0, window);
        case
    }

    fn and(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn window(&mut self) -> &mut WindowState {
        self.state.run_mut(FIRST).work.windows.get_mut(&0).unwrap()
    }

    fn stop(&mut self) {
        let stop = Stop {
            stream: "usage".into(),
            first_name: String::new(),
            tenant: Key::default(),
            run: FIRST,
            reason: String::new(),
            since: NOW,
        };
        self.state.stops.insert(String::new(), (stop, false));
    }

    fn open_breaker(&mut self) {
        (0..5).for_each(|_| self.state.count_first_failure());
    }

    fn schedule(&self) -> Schedule {
        let Self {
            reads_from,
            writes_from,
            has_key_task,
            ..
        } = *self;
        let is_connected = &|_: &Run| self.is_connected;
        schedule(
            &self.state,
            &Conditions {
                now: NOW,
                reads_from,
                writes_from,
                has_key_task,
                flushes_on_schedule: true,
                is_connected,
            },
        )
    }
}

#[test]
fn an_open_window_gets_the_pass_that_is_due() {
    let idle = NextDue::default();
    let fresh = || {
        Case::with_window(NextDue {
            fresh: true,
            ..idle
        })
    };
    let retry = |at| {
        Case::with_window(NextDue {
            retry: Some(at),
            ..idle
        })
    };
    let check = |at| {
        Case::with_window(NextDue {
            check: Some(at),
            ..idle
        })
    };
    let sending = Sending {
        at: NOW,
        fresh: true,
        marker_field: String::new(),
        lost: Some(NOW),
    };
    let cases: Vec<(&str, Case, Option<PassKind>, Option<Timestamp>)> = vec![
        ("fresh", fresh(), Some(Send), None),
        ("a retry that is due", retry(NOW), Some(Send), None),
        ("a later retry", retry(SOON), None, Some(SOON)),
        ("a read-back that is due", check(NOW), Some(ReadBack), None),
        ("a later read-back", check(SOON), None, Some(SOON)),
        (
            "a pass with no checkpoint",
            fresh().and(|case| case.window().sending = Some(sending)),
            Some(ReadBack),
            None,
        ),
        (
            "no slot",
            fresh().and(|case| case.writes_from = SOON),
            None,
            Some(SOON),
        ),
        (
            "asked to wait",
            check(NOW).and(|case| case.reads_from = SOON),
            None,
            Some(SOON),
        ),
        ("stopped", fresh().and(Case::stop), None, None),
        (
            "stopped, in doubt",
            check(NOW).and(Case::stop),
            Some(ReadBack),
            None,
        ),
        ("an outage", fresh().and(Case::open_breaker), None, None),
        (
            "an outage's retry",
            retry(NOW).and(Case::open_breaker),
            Some(Send),
            None,
        ),
        (
            "paused",
            check(NOW).and(|case| case.is_connected = false),
            None,
            None,
        ),
        (
            "paused, with logs to write",
            fresh()
                .and(|case| case.is_connected = false)
                .and(|case| case.window().unpublished = true),
            Some(Account),
            None,
        ),
        (
            "in a pass",
            fresh().and(|case| case.state.activity_mut(FIRST).passes = [(0, true)].into()),
            None,
            None,
        ),
    ];
    for (name, case, kind, next_due) in cases {
        let tasks = Vec::from_iter(kind.map(|kind| Task::Pass(FIRST, 0, kind)));
        assert_eq!(case.schedule(), Schedule { tasks, next_due }, "{name}");
    }
}

#[test]
fn each_phase_has_its_task() {
    use Phase::{Active, Closing, Queued};
    let admit = |ids: &[RunId]| vec![Task::Keys(KeyTask::Admit(ids.into()))];
    let queued = || Case::new(&[Queued, Queued], 1);
    let failure = || {
        Some(StoreFailure {
            error: Error::LeaseLost,
            in_a_row: 1,
            retry_at: SOON,
        })
    };
    let send = |id, window| Task::Pass(id, window, Send);
    let cases = [
        ("queued", queued(), admit(&[FIRST, SECOND])),
        (
            "the index is in use",
            queued().and(|case| case.has_key_task = true),
            vec![],
        ),
        ("stopped", queued().and(Case::stop), vec![]),
        (
            "paused",
            queued().and(|case| case.is_connected = false),
            vec![],
        ),
        (
            "one rests",
            queued().and(|case| case.state.activity_mut(FIRST).store_failure = failure()),
            admit(&[SECOND]),
        ),
        (
            "corrections keep their order",
            queued()
                .and(|case| case.state.activity_mut(FIRST).store_failure = failure())
                .and(|case| case.state.run_mut(FIRST).plan.overwrite = true),
            vec![],
        ),
        (
            "waiting for keys",
            Case::new(&[Active, Queued], 1)
                .and(|case| case.state.activity_mut(SECOND).waits_for = Some(FIRST)),
            vec![send(FIRST, 0)],
        ),
        (
            "not loaded",
            Case::new(&[Active], 1).and(|case| case.state.activity_mut(FIRST).staged = None),
            vec![Task::Load(FIRST)],
        ),
        (
            "two windows each, in turn",
            Case::new(&[Active, Active], 9),
            vec![
                send(FIRST, 0),
                send(SECOND, 0),
                send(FIRST, 1),
                send(SECOND, 1),
            ],
        ),
        (
            "closing before admitting",
            Case::new(&[Active, Queued], 0),
            vec![Task::Keys(KeyTask::Close(vec![FIRST]))],
        ),
        (
            "done, and not loaded",
            Case::new(&[Active], 0).and(|case| case.state.activity_mut(FIRST).staged = None),
            vec![Task::Load(FIRST)],
        ),
        (
            "closing",
            Case::new(&[Closing], 0),
            vec![Task::Finish(FIRST)],
        ),
        (
            "a day since the sweep",
            Case::new(&[], 0)
                .and(|case| case.state.tenant_mut().swept = NOW - Duration::from_secs(86_400)),
            vec![Task::Keys(KeyTask::Sweep)],
        ),
    ];
    for (name, case, tasks) in cases {
        assert_eq!(case.schedule().tasks, tasks, "{name}");
    }
}

#[test]
fn a_backlog_starts_a_bounded_number_of_tasks() {
    let count = |phases: &[Phase], is_counted: fn(&Task) -> bool| {
        let tasks = Case::new(phases, 1).schedule().tasks;
        tasks.into_iter().filter(is_counted).count()
    };
    let mixed = [
        vec![Phase::Closing; 40],
        vec![Phase::Active; 160],
        vec![Phase::Queued],
    ]
    .concat();
    assert_eq!(count(&mixed, |task| matches!(task, Task::Finish(_))), 32);
    assert_eq!(count(&mixed, |task| matches!(task, Task::Pass(..))), 96);
    assert_eq!(count(&mixed, |task| matches!(task, Task::Keys(_))), 0);
}

#[test]
fn a_run_that_was_put_off_waits_for_reads_and_its_stream_waits_behind_it() {
    let mut case = Case::new(&[Phase::Queued, Phase::Queued], 0);
    case.state.activity_mut(FIRST).was_put_off = true;
    let both = Task::Keys(KeyTask::Admit(vec![FIRST, SECOND]));
    assert_eq!(case.schedule().tasks, [both]);
    case.reads_from = SOON;
    let waiting = Schedule {
        tasks: Vec::new(),
        next_due: Some(SOON),
    };
    assert_eq!(case.schedule(), waiting);
}
