//! A run's billed keys enter the index.

use std::sync::Arc;

use meterpost_core::KeyKind;

use super::aggregates::Folded;
use super::copies::reopen_for_copies;
use super::error_keys::keep_error_keys;
use super::finish::handovers;
use super::history::prepare_history;
use crate::deliver::correct::apply;
use crate::keys::{Input, KeyEntry, Kind, compact_index, merge_into_index};
use crate::ports::{Change, Expect};
use crate::run::{RunKind, StagedRun};
use crate::stored::Numbers;
use crate::stored::run::{Phase, Run};
use crate::stored::tenant::SourceState;
use crate::tenant::LeasedTenant;
use crate::tenant::billed_rows::BilledRows;
use crate::{Outcome, Result, RunId};

struct Closing {
    staged: Arc<StagedRun>,
    /// The rows that were sent, or were to be, and are certainly not billed.
    unbilled: Numbers,
    /// Some row is billed or in doubt.
    billed_any: bool,
    /// The books showed a row that it lists as not billed.
    is_contradicted: bool,
    changes: Vec<Change>,
}

pub async fn close_all(tenant: &LeasedTenant<'_>, ids: Vec<RunId>) -> Vec<(RunId, Result<()>)> {
    let mut results = Vec::new();
    let mut closings = Vec::new();
    for id in ids {
        let is_applied = |run: &Run| run.correction.is_some() && run.refusal.is_none();
        if is_applied(tenant.state().run(id)) {
            results.push((id, apply(tenant, id).await));
            continue;
        }
        match prepare(tenant, id).await {
            Ok(Some(closing)) => closings.push(closing),
            Ok(None) => results.push((id, Ok(()))),
            Err(error) => results.push((id, Err(error))),
        }
    }
    let recorded = record_keys(tenant, &mut closings).await;
    if recorded.is_ok()
        && let Err(error) = compact(tenant).await
    {
        tracing::warn!(%error, "cannot merge key tables");
    }
    let closed = closings.iter().map(|closing| closing.staged.run.id);
    results.extend(closed.map(|id| (id, recorded.clone())));
    results
}

/// `None`: the run has windows open again.
async fn prepare(tenant: &LeasedTenant<'_>, id: RunId) -> Result<Option<Closing>> {
    let staged = tenant.staged(id).await?;
    let run = &staged.run;
    let stored = tenant.state().run(id).clone();
    let records = stored.tally.records;
    let bills = !run.kind.is_query() && run.refusal.is_none();
    let mut unbilled = Numbers::default();
    if bills {
        unbilled = staged.unbilled(records).await?;
    }
    if !stored.work.windows_with_copies.is_empty() {
        reopen_for_copies(tenant, &staged, &unbilled).await?;
        return Ok(None);
    }
    let kept = staged
        .manifest
        .sendable
        .difference_len(&(&*staged.withheld | &*unbilled));
    let billed_any = bills && !run.kind.is_resolution() && kept > 0;
    let shown = staged.shown_rows(stored.work.shown.as_ref()).await?;
    let mut closing = Closing {
        is_contradicted: shown.is_some_and(|shown| !shown.is_disjoint(&unbilled)),
        staged,
        unbilled,
        billed_any,
        changes: Vec::new(),
    };
    if closing.changes_keys() && closing.staged.run.plan.key == KeyKind::Source {
        closing.changes = source_changes(tenant, &closing).await?;
    }
    if bills && stored.plan.key == KeyKind::Content && !stored.is_replay() && stored.reopenings == 0
    {
        let kept = keep_error_keys(tenant, &stored, &closing.staged, &closing.unbilled);
        closing.changes = kept.await?;
    }
    if billed_any {
        let history = prepare_history(tenant, &stored, &closing.staged, &closing.unbilled).await?;
        closing.changes.extend(history);
    }
    Ok(Some(closing))
}

async fn source_changes(
    tenant: &LeasedTenant<'_>,
    Closing {
        staged, unbilled, ..
    }: &Closing,
) -> Result<Vec<Change>> {
    let run = &staged.run;
    let engine = tenant.engine;
    let mut billed = BilledRows::read(engine, tenant.lease.id, staged.stem).await?;
    match run.kind {
        _ if !run.plan.keeps_rows() => {}
        RunKind::Resolution(_) => *billed.ordinals -= &**unbilled,
        _ => *billed.ordinals |= &*staged.manifest.sendable - &*staged.withheld - &**unbilled,
    }
    billed.records = Some(run.source.records);
    let mut changes = vec![billed.store(engine).await?];
    // Rows that a restatement left out may be billed from the file that had this name before.
    if !staged.verdicts.left_out.is_empty() {
        return Ok(changes);
    }
    let document_id =
        SourceState::name_document(tenant.lease.id, &run.plan.first_name, run.source.place);
    changes.push(document_id.put(Expect::Anything, engine.random(), &run.source.hash));
    Ok(changes)
}

/// One new table serves all the runs. Doing it again after a crash adds the same keys.
async fn record_keys(tenant: &LeasedTenant<'_>, closings: &mut Vec<Closing>) -> Result<()> {
    // The index is committed first where a commit is split, and must not get ahead of the runs.
    tenant.lease.save().await?;
    closings.retain(|closing| !tenant.state().is_lost(closing.staged.run.id));
    let table_store = tenant.engine.key_store(tenant.lease.id);
    let before = tenant.state().tenant().tables.clone();
    let with_keys = closings.iter().filter(|closing| closing.changes_keys());
    let inputs = with_keys.map(|closing| {
        let StagedRun { work, manifest, .. } = &*closing.staged;
        Input::new(work, &manifest.claims, |claim| closing.entry(claim))
    });
    let clock = &*tenant.engine.ports.clock;
    let tables = merge_into_index(&table_store, &before, inputs.collect(), clock).await?;
    let aggregate_store = tenant.engine.aggregate_store(tenant.lease.id);
    let mut folded = Folded::default();
    for closing in closings.iter().filter(|closing| closing.billed_any) {
        folded
            .add(tenant, &aggregate_store, &closing.staged)
            .await?;
    }
    {
        let mut state = tenant.state();
        let now = tenant.engine.now();
        folded.commit_aggregates(&mut state, || tenant.engine.random());
        state.tenant_mut().tables.clone_from(&tables);
        for Closing {
            staged,
            billed_any,
            is_contradicted,
            changes,
            ..
        } in closings
        {
            let run = state.run(staged.run.id).clone();
            let stream = state.tenant_mut().streams.get_mut(&run.plan.first_name);
            if let Some(stream) = stream {
                if *billed_any {
                    stream.note_billed(&run);
                }
                if *is_contradicted {
                    stream.lose_track_of(
                        &run,
                        now,
                        "the tenant holds records that it lists as errors",
                    );
                }
            }
            state.activity_mut(run.id).staged = None;
            state.commit_together(std::mem::take(changes));
            let run = state.run_mut(staged.run.id);
            folded.count(run);
            if run.refusal.is_some() {
                run.tally.settle_pending(Outcome::Rejected);
            }
            assert_eq!(
                run.tally.records.pending, 0,
                "run {} closes with records unaccounted for",
                run.id
            );
            run.phase = Phase::Closing;
            run.finished = Some(now);
            run.hindrance = None;
            let children = handovers(run).len();
            run.children
                .extend((0..children).map(|_| RunId::new(now, tenant.engine.random())));
        }
    }
    tenant.lease.save().await?;
    aggregate_store.delete_replaced().await;
    tenant
        .engine
        .delete_merged_tables(tenant.lease.id, &before, &tables)
        .await;
    Ok(())
}

/// Commits each merge, so that the next worker goes on where time ran out.
async fn compact(tenant: &LeasedTenant<'_>) -> Result<()> {
    let engine = tenant.engine;
    let store = engine.key_store(tenant.lease.id);
    while !tenant.is_ending() {
        let before = tenant.state().tenant().tables.clone();
        let Some(after) = compact_index(&store, &before, &*engine.ports.clock).await? else {
            break;
        };
        tenant.lease.commit_index(after).await?;
    }
    Ok(())
}

impl Closing {
    fn changes_keys(&self) -> bool {
        self.billed_any || self.staged.run.kind.is_resolution() && !self.unbilled.is_empty()
    }

    /// What a claim leaves in the index. A record in doubt keeps its keys until it is resolved.
    #[inline(always)]
    fn entry(&self, claim: KeyEntry) -> Option<KeyEntry> {
        let StagedRun {
            run,
            withheld,
            verdicts,
            ..
        } = &*self.staged;
        let is_unbilled = self.unbilled.contains(claim.ordinal);
        let kind = match claim.kind {
            Kind::Probe | Kind::Mended | Kind::Spelling => return None,
            Kind::Beginning | Kind::Whole => {
                (self.billed_any && verdicts.left_out.is_empty()).then_some(claim.kind)?
            }
            Kind::Record
                if run.kind.is_resolution() && verdicts.renewed.contains(claim.ordinal) =>
            {
                return is_unbilled
                    .then(|| KeyEntry::new(claim.key, Kind::Withdrawn, verdicts.generation));
            }
            _ if run.kind.is_resolution() => is_unbilled.then_some(Kind::Freed)?,
            // A copy that a later one replaced within the run must not come back as a correction.
            Kind::Seen if verdicts.duplicate.contains(claim.ordinal) => Kind::Seen,
            _ if is_unbilled || withheld.contains(claim.ordinal) => return None,
            kind => kind,
        };
        let expiry = run.plan.remember.map(|remember| {
            claim
                .minute
                .saturating_add(remember.as_secs().div_ceil(60) as u32)
                .saturating_add(1)
        });
        Some(KeyEntry {
            kind,
            run: Some(run.id),
            minute: expiry.unwrap_or(0),
            ..claim
        })
    }
}
