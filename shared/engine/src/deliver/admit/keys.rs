//! Holds a run's keys against the tenant's index.

use meterpost_core::KeyKind;

use super::{Admission, Ruling};
use crate::Result;
use crate::conflicts::Explainer;
use crate::keys::Judge;
use crate::safeguard::Safeguard;

pub async fn check_kind(admission: &mut Admission<'_>) -> Result<Ruling> {
    let run = admission.run;
    if run.source.messages && !matches!(run.plan.key, KeyKind::Fields(_)) {
        return Ok(Ruling::Refuse(
            "these records came in messages, which need `key: [fields]`".into(),
        ));
    }
    Ok(Ruling::Pass)
}

pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let (tenant, run, staged) = admission.subject();
    let mut index = tenant.state().tenant().tables.clone();
    if !Safeguard::KeyIndex.is_on() {
        index.clear();
    }
    let forgotten = admission.stream.forgotten_before(run, tenant.engine.now());
    let keys = tenant.engine.key_store(tenant.lease.id);
    let judge = Judge::new(run, forgotten);
    let judgement = judge
        .judge(&staged.work, &staged.manifest.claims, &keys, &index)
        .await?;
    admission.verdicts = judgement.verdicts;
    admission.conflicts = judgement.conflicts;
    admission.repeats = judgement.repeats;
    admission.written_off = judgement.written_off;
    excuse_fixed_rows(admission).await?;
    Ok(Ruling::Pass)
}

/// Where the very same file comes again, a person has already said what its fixed rows bill.
async fn excuse_fixed_rows(admission: &mut Admission<'_>) -> Result<()> {
    for (replay, rows) in &admission.repeats.unfixed {
        let replay = admission.tenant.engine.stored_run(*replay).await?;
        if replay.is_some_and(|replay| replay.source.hash == admission.run.source.hash) {
            *admission.verdicts.conflict -= rows;
            *admission.verdicts.duplicate |= rows;
        }
    }
    Ok(())
}

pub async fn explain_conflicts(admission: &mut Admission<'_>) -> Result<Ruling> {
    let tenant = admission.tenant;
    let is_out_of_time = || tenant.is_ending();
    let explainer = Explainer::new(tenant.engine, admission.staged, &is_out_of_time);
    let conflicts = std::mem::take(&mut admission.conflicts);
    admission.verdicts.reasons = explainer.explain(conflicts).await?;
    Ok(Ruling::Pass)
}
