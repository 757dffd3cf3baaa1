//! A correction is admitted only as it was planned, and its replacements only once it is applied.

use super::{Admission, Ruling};
use crate::Result;
use crate::safeguard::Safeguard;
use crate::stored::correction::Choice;
use crate::stored::run::Phase;

pub async fn check_plan(admission: &mut Admission<'_>) -> Result<Ruling> {
    let Admission { tenant, run, .. } = *admission;
    let sending = (tenant.state().claiming_for(&run.plan).next()).map(|other| other.id);
    if let Some(other) = sending {
        return Ok(Ruling::WaitFor(other));
    }
    let (Some(correction), Some(reach)) = (&run.correction, run.span) else {
        return Ok(Ruling::Refuse("it holds no plan".into()));
    };
    tenant.lease.save().await?;
    let basis = tenant
        .engine
        .basis(tenant.lease.id, &run.plan.first_name, reach)
        .await?;
    if basis != correction.basis && Safeguard::Overtaken.is_on() {
        return Ok(Ruling::Refuse(
            "usage for its days was billed or corrected after the plan was made, so nothing was changed; \
             repeat the command for a new plan".into(),
        ));
    }
    Ok(Ruling::Pass)
}

pub async fn await_correction(admission: &mut Admission<'_>) -> Result<Ruling> {
    let Admission { tenant, run, .. } = *admission;
    let id = run
        .replacement
        .as_ref()
        .expect("its kind says so")
        .correction;
    Ok(match tenant.engine.stored_run(id).await? {
        Some(correction) if correction.refusal.is_none() => match correction.phase {
            Phase::Queued | Phase::Active => Ruling::WaitFor(id),
            Phase::Closing | Phase::Closed => Ruling::Pass,
        },
        _ => Ruling::Refuse(format!("its correction, run {id}, was not applied")),
    })
}

/// The keys have their say only on the rows that the plan adds.
pub async fn choose_rows(admission: &mut Admission<'_>) -> Result<Ruling> {
    let Admission { run, staged, .. } = *admission;
    let replacement = run.replacement.as_ref().expect("its kind says so");
    let Choice { added, duplicate } = staged.work.folder.load(&replacement.choice).await?;
    let verdicts = &mut admission.verdicts;
    *verdicts.conflict -= std::mem::take(&mut *verdicts.removed);
    for set in [
        &mut verdicts.conflict,
        &mut verdicts.too_old,
        &mut verdicts.copies,
        &mut verdicts.duplicate,
    ] {
        **set &= &*added;
    }
    *verdicts.duplicate |= &*duplicate;
    *verdicts.left_out = &*staged.manifest.sendable - &*added - &*duplicate;

    Ok(Ruling::Pass)
}
