//! A key is never claimed by two active runs: the later one waits until the earlier has closed and
//! the index says what was billed.

use meterpost_core::KeyKind;

use super::{Admission, Ruling};
use crate::safeguard::Safeguard;
use crate::{Key, Result};

pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let (tenant, run, staged) = admission.subject();
    let mut rivals = Vec::new();
    for other in tenant
        .state()
        .claiming()
        .filter(|_| Safeguard::ActiveClaims.is_on())
    {
        let same_stream = other.plan.first_name == run.plan.first_name;
        let same_file =
            other.source.hash == run.source.hash || other.source.place == run.source.place;
        let is_related = match run.plan.key {
            KeyKind::Source => same_file,
            // A mended row shares no key with its error, or with that error's replay.
            KeyKind::Content => same_file || run.is_replay() || other.is_replay(),
            KeyKind::Fields(_) => false,
        };
        if same_stream && is_related {
            return Ok(Ruling::WaitFor(other.id));
        }
        if same_stream || other.plan.users_markers && run.plan.users_markers {
            rivals.push(other.id);
        }
    }
    if rivals.is_empty() {
        return Ok(Ruling::Pass);
    }
    for chunk in 0..staged.manifest.claims.chunks() {
        let claims = staged.work.read(&staged.manifest.claims, chunk).await?;
        let keys: Vec<Key> = claims.iter().map(|claim| claim.key).collect();
        for &id in &rivals {
            if tenant.staged(id).await?.claims_any(&keys).await? {
                return Ok(Ruling::WaitFor(id));
            }
        }
    }
    Ok(Ruling::Pass)
}
