//! Admission: a queued run passes a list of checks, learns which of its rows are new, and claims
//! their keys. A new check is a file here and a line in [`checks`].

mod active_claims;
mod address;
mod catalog;
mod correction;
mod groupings;
mod holds;
mod keys;
mod mended_rows;
mod moves;
mod prior_usage;
mod queue;
mod search;
mod source_fields;
mod source_file;
mod unknown_usage;
mod write_offs;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use meterpost_core::OnError;
use roaring::RoaringBitmap;

use self::queue::Queue;
use crate::keys::{Conflict, Repeats};
use crate::run::{RunKind, StagedRun};
use crate::spool::SortedSpool;
use crate::stored::Numbers;
use crate::stored::daily_totals::DailyTotals;
use crate::stored::hold::Hold;
use crate::stored::manifest::Verdicts;
use crate::stored::run::{Origin, Run, shortened};
use crate::stored::tenant::StreamState;
use crate::tenant::LeasedTenant;
use crate::tenant::stream_change::check_stream_change;
use crate::{Result, RunId};

pub use groupings::regroup;
pub use unknown_usage::search_before_sending;

/// A run under its checks, and what they have found so far. It is kept only if all pass.
struct Admission<'a> {
    tenant: &'a LeasedTenant<'a>,
    run: &'a Run,
    staged: &'a StagedRun,
    behind: &'a mut Queue,
    /// The stream's state once the run is admitted.
    stream: StreamState,
    verdicts: Verdicts,
    conflicts: SortedSpool<Conflict>,
    repeats: Repeats,
    written_off: RoaringBitmap,
    daily_totals: DailyTotals,
}

impl<'a> Admission<'a> {
    /// The run, where it goes, and its work files.
    fn subject(&self) -> (&'a LeasedTenant<'a>, &'a Run, &'a StagedRun) {
        (self.tenant, self.run, self.staged)
    }

    /// Whether the checks so far have left a row to send.
    fn has_new_rows(&self) -> bool {
        !(self.staged.manifest.sendable).is_subset(&self.verdicts.withheld())
    }
}

enum Ruling {
    Pass,
    /// Nothing of the run is sent.
    Refuse(String),
    /// It stays queued until a person decides, and blocks no other run.
    Hold(Hold),
    /// It stays queued until that run closes.
    WaitFor(RunId),
    /// It stays queued, and so do its stream's later runs.
    Later,
}

type Check = for<'a, 'run> fn(&'a mut Admission<'run>) -> BoxFuture<'a, Result<Ruling>>;

/// In order. The first that does not pass decides.
fn checks(kind: &RunKind) -> &'static [Check] {
    match kind {
        RunKind::Usage => &[
            |admission| holds::check_cancelled(admission).boxed(),
            |admission| active_claims::check(admission).boxed(),
            |admission| keys::check_kind(admission).boxed(),
            |admission| address::check(admission).boxed(),
            |admission| stream_change(admission).boxed(),
            |admission| source_fields::check(admission).boxed(),
            |admission| unknown_usage::check_stream(admission).boxed(),
            |admission| groupings::check(admission).boxed(),
            |admission| prior_usage::check(admission).boxed(),
            |admission| keys::check(admission).boxed(),
            |admission| write_offs::excuse_replayed(admission).boxed(),
            |admission| source_file::check(admission).boxed(),
            |admission| mended_rows::check(admission).boxed(),
            |admission| keys::explain_conflicts(admission).boxed(),
            |admission| unknown_usage::check_books(admission).boxed(),
            |admission| catalog::check(admission).boxed(),
            |admission| write_offs::explain(admission).boxed(),
            |admission| holds::check(admission).boxed(),
        ],
        RunKind::Query => &[|admission| source_fields::check(admission).boxed()],
        RunKind::Flush => &[
            |admission| active_claims::check(admission).boxed(),
            |admission| keys::check(admission).boxed(),
            |admission| unknown_usage::check_flush(admission).boxed(),
            |admission| unknown_usage::check_books(admission).boxed(),
            |admission| moves::check(admission).boxed(),
            |admission| catalog::check(admission).boxed(),
        ],
        RunKind::Correction => &[|admission| correction::check_plan(admission).boxed()],
        RunKind::Offsets => &[
            |admission| correction::await_correction(admission).boxed(),
            |admission| unknown_usage::check_stream(admission).boxed(),
            |admission| keys::check(admission).boxed(),
            |admission| unknown_usage::check_books(admission).boxed(),
            |admission| catalog::check(admission).boxed(),
        ],
        // Its plan has made the other checks, and a person has approved it.
        RunKind::Replacement => &[
            |admission| correction::await_correction(admission).boxed(),
            |admission| active_claims::check(admission).boxed(),
            |admission| stream_change(admission).boxed(),
            |admission| source_fields::check(admission).boxed(),
            |admission| unknown_usage::check_stream(admission).boxed(),
            |admission| prior_usage::check(admission).boxed(),
            |admission| keys::check(admission).boxed(),
            |admission| correction::choose_rows(admission).boxed(),
            |admission| unknown_usage::check_books(admission).boxed(),
            |admission| catalog::check(admission).boxed(),
            |admission| write_offs::explain(admission).boxed(),
        ],
        RunKind::Resolution(_) => &[],
    }
}

async fn stream_change(admission: &mut Admission<'_>) -> Result<Ruling> {
    match check_stream_change(admission.run, &admission.tenant.state()) {
        Ok(stream) => admission.stream = stream,
        Err(reason) => return Ok(Ruling::Refuse(reason)),
    }
    Ok(Ruling::Pass)
}

pub async fn admit_all(tenant: &LeasedTenant<'_>, ids: Vec<RunId>) -> Vec<(RunId, Result<()>)> {
    let mut results = Vec::new();
    let mut streams_behind = Vec::new();
    let mut queue = Queue::new(ids);
    while let Some(id) = queue.next_turn() {
        let run = tenant.state().run(id).clone();
        let is_stopped = tenant.state().is_stopped(&run);
        if is_stopped || tenant.is_ending() || streams_behind.contains(&run.plan.first_name) {
            continue;
        }
        let ruling = admit(tenant, &run, &mut queue).await;
        match ruling {
            Ok(Ruling::Pass | Ruling::Refuse(_)) => tenant.wake.notify_one(),
            Ok(Ruling::Hold(_)) => {}
            Ok(Ruling::WaitFor(_)) | Err(_) if !run.plan.overwrite => {}
            _ => streams_behind.push(run.plan.first_name),
        }
        results.push((id, ruling.map(drop)));
    }
    results
}

async fn admit(tenant: &LeasedTenant<'_>, run: &Run, queue: &mut Queue) -> Result<Ruling> {
    let mut staged = queue.staged(tenant.engine, run).await?;
    let mut admission = Admission {
        tenant,
        run,
        staged: &staged,
        behind: queue,
        stream: StreamState::new(&run.stream, &run.plan.key),
        verdicts: Verdicts::default(),
        conflicts: SortedSpool::default(),
        repeats: Repeats::default(),
        written_off: RoaringBitmap::new(),
        daily_totals: DailyTotals::default(),
    };
    let mut ruling = Ruling::Pass;
    for check in checks(&staged.run.kind) {
        ruling = check(&mut admission).await?;
        if !matches!(ruling, Ruling::Pass) {
            break;
        }
    }
    let Admission {
        mut stream,
        mut verdicts,
        daily_totals,
        ..
    } = admission;
    tenant.state().activity_mut(run.id).was_put_off = matches!(ruling, Ruling::Later);
    match &ruling {
        Ruling::Pass => {
            if stream.latest.is_none() {
                stream.last_arrival.get_or_insert(run.id.time());
            }

            // A flush or a correction says nothing of how its stream is configured.
            let is_silent = run.plan.is_flush || run.origin == Origin::Correction;
            let stream = (!is_silent).then_some(stream);
            // No vendor can refuse what accrues, so a copy of such a row is a duplicate at once.
            if run.plan.only_accrues() && verdicts.rejected().is_empty() {
                verdicts.copies.clear();
            }
            activate(tenant, staged.with_verdicts(verdicts), stream).await?;
            tenant.state().run_mut(run.id).work.daily_totals = daily_totals;
        }
        Ruling::Refuse(reason) => {
            staged.run.refusal = Some(shortened(reason.clone()));
            activate(tenant, staged, None).await?;
        }
        Ruling::Hold(hold) => {
            tracing::warn!(stream = run.stream, run = %run.id, "run held");
            let mut state = tenant.state();
            let run = state.run_mut(run.id);
            run.hold = Some(hold.clone());
            run.hindrance = None;
            // What the vendor has said so far may be stale by the time that it goes.
            run.work.prior_usage = None;
            run.work.verdicts = None;
        }
        Ruling::WaitFor(other) => {
            let mut state = tenant.state();
            state.activity_mut(run.id).waits_for = Some(*other);
            state.run_mut(run.id).hindrance = Some(format!(
                "run {other} has some of the same records, and goes first"
            ));
        }
        Ruling::Later => {}
    }
    Ok(ruling)
}

/// This need not be committed yet: whatever the run does next commits it first.
async fn activate(
    tenant: &LeasedTenant<'_>,
    staged: StagedRun,
    stream: Option<StreamState>,
) -> Result<()> {
    let StagedRun {
        run: facts,
        manifest,
        verdicts,
        ..
    } = &staged;
    let blob = staged.store_verdicts(tenant.engine, verdicts).await?;
    let rejected = staged.rejected(verdicts);
    if facts.refusal.is_none() && rejected > 0 && facts.plan.on_error == OnError::Stop {
        let findings = &verdicts.findings;
        let found = (findings.rejected.min()).and_then(|ordinal| findings.rejection(ordinal));
        let first = manifest.first_rejection.as_deref().or(found);
        let first = first.map_or(String::new(), |first| format!(", such as {first}"));
        tenant.stop_stream(
            facts,
            format!("{rejected} of its records could not be sent{first}"),
        );
    }

    let mut state = tenant.state();
    if let Some(stream) = stream {
        let streams = &mut state.tenant_mut().streams;
        streams.insert(facts.plan.first_name.clone(), stream);
    }
    let run = state.admit(facts.id);
    run.tenant = Some(tenant.lease.id);
    run.refusal.clone_from(&facts.refusal);
    run.hindrance = None;
    run.work.verdicts = blob;
    verdicts.findings.note_in(run);
    run.work.prior_usage = None;
    run.work.source_fields.had.clear();
    if !run.logs_every_row() {
        let set_aside = (0..)
            .zip(&manifest.windows)
            .filter(|(_, window)| window.set_aside);
        run.work.unopened = Numbers(set_aside.map(|(number, _)| number).collect());
    }
    // Rows that simply accrue need no log line, and so no pass.
    if !run.logs_every_row()
        || facts.refusal.is_none() && staged.withheld.is_empty() && !facts.plan.responds()
    {
        run.work.unopened.remove_range(run.work.accruing.clone());
    }
    let activity = state.activity_mut(facts.id);
    activity.staged = Some(Arc::new(staged));
    Ok(())
}
