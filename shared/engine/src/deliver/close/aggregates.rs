//! Closing runs' accrued records enter their streams' aggregates.

use std::collections::BTreeMap;

use crate::aggregates::{AggregateStore, fold_run};
use crate::run::StagedRun;

use crate::stored::aggregate::StreamAggregates;
use crate::stored::run::{Evidence, Phase, Run};
use crate::tenant::LeasedTenant;
use crate::tenant::state::TenantState;
use crate::{Key, Outcome, Result, RunId};

/// What is to be committed with the runs' keys.
#[derive(Default)]
pub struct Folded {
    aggregates: BTreeMap<Key, StreamAggregates>,
    evidence: BTreeMap<RunId, Evidence>,
}

impl Folded {
    pub async fn add(
        &mut self,
        tenant: &LeasedTenant<'_>,
        store: &AggregateStore<'_>,
        staged: &StagedRun,
    ) -> Result<()> {
        let run = tenant.state().run(staged.run.id).clone();
        if run.work.accruing.is_empty() {
            return Ok(());
        }
        let id = StreamAggregates::id_of(tenant.lease.id, &run.plan);
        let aggregates = self.aggregates.entry(id).or_insert_with(|| {
            let state = tenant.state();
            let mut aggregates = StreamAggregates::new(tenant.lease.id, &run.stream, &run.plan);
            if let Some(known) = state.aggregates(id) {
                aggregates = StreamAggregates {
                    stream: aggregates.stream,
                    plan: aggregates.plan,
                    ..known.clone()
                };
            }
            let is_active = |id: &RunId| {
                state
                    .get(*id)
                    .is_some_and(|open| open.run.phase == Phase::Active)
            };
            aggregates.folded.retain(is_active);
            aggregates
        });
        // A crash can come between the commit of the aggregates and that of the run.
        let is_folded = aggregates.folded.contains(&run.id);
        let waiting = (!is_folded).then_some(&mut aggregates.waiting);
        let folder = tenant.engine.folder(Evidence::folder(&run.stream));
        let evidence = fold_run(store, waiting, &run, staged, folder).await?;
        aggregates.folded.extend((!is_folded).then_some(run.id));
        self.evidence.insert(run.id, evidence);
        Ok(())
    }

    pub fn commit_aggregates(&mut self, state: &mut TenantState, random: impl Fn() -> u64) {
        for aggregates in std::mem::take(&mut self.aggregates).into_values() {
            state.set_aggregates(aggregates, random(), Vec::new());
        }
    }

    /// A window in which every row accrues has had no pass, so its rows are still pending.
    pub fn count(&mut self, run: &mut Run) {
        if let Some(evidence) = self.evidence.remove(&run.id) {
            run.tally.settle_pending(Outcome::Accrued);
            assert_eq!(
                run.tally.records.accrued, evidence.records,
                "run {} closes with records unaccounted for",
                run.id
            );
            run.evidence = Some(evidence);
        }
    }
}
