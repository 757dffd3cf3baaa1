//! Holds a run's keys against the tenant's index.

use meterpost_core::KeyKind;

use super::{Admission, Ruling};
use crate::Result;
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
    let Admission {
        tenant,
        run,
        staged,
        ..
    } = *admission;
    let mut index = tenant.state().tenant().tables.clone();
    if !Safeguard::KeyIndex.is_on() {
        index.clear();
    }
    let forgotten = admission.stream.forgotten_before(run, tenant.engine.now());
    let keys = tenant.engine.key_store(tenant.lease.id);
    let judge = Judge::new(&run.plan, forgotten);
    admission.verdicts = judge
        .judge(&staged.work, &staged.manifest.claims, &keys, &index)
        .await?;
    Ok(Ruling::Pass)
}
