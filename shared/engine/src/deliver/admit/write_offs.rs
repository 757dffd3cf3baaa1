//! A record whose key was written off is rejected, unless a person replays that very error.

use super::{Admission, Ruling};
use crate::Result;
use crate::stored::findings::Finding;

const REASON: &str = "conflict: the record with this key was written off, so write this one off too. \
    Once it is, a replay of its row from `errors --all` can bill it after all";

/// A replay holds a written-off error only if its fixed file names it.
pub async fn excuse_replayed(admission: &mut Admission<'_>) -> Result<Ruling> {
    let Admission { tenant, run, .. } = *admission;
    if run.is_replay() && !admission.written_off.is_empty() {
        let first = tenant.engine.first_reader(run).await?;
        for ordinal in &admission.written_off {
            if first.write_off_of(ordinal).is_some() {
                admission.verdicts.conflict.remove(ordinal);
            }
        }
    }
    Ok(Ruling::Pass)
}

/// It follows the catalog's check, which replaces the findings.
pub async fn explain(admission: &mut Admission<'_>) -> Result<Ruling> {
    let verdicts = &mut admission.verdicts;
    for ordinal in &admission.written_off & &*verdicts.conflict {
        (verdicts.findings).add(ordinal, Finding::Rejected(REASON.into()));
    }
    Ok(Ruling::Pass)
}
