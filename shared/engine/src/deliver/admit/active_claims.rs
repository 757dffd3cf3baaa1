//! A key is never claimed by two active runs: the later one waits until the earlier has closed and
//! the index says what was billed.

use meterpost_core::KeyKind;

use super::{Admission, Ruling};
use crate::run::RunKind;
use crate::safeguard::Safeguard;
use crate::stored::run::Run;
use crate::tenant::state::TenantState;
use crate::{Key, Result};

pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let (tenant, run, staged) = admission.subject();
    let mut rivals = Vec::new();
    {
        let state = tenant.state();
        let is_rival =
            |other: &&Run| !only_repeats(&state, other) && Safeguard::ActiveClaims.is_on();
        for other in state.claiming().filter(is_rival) {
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

/// All its rows are billed already, so it will change no key, and copies of a file need not take turns.
fn only_repeats(state: &TenantState, run: &Run) -> bool {
    let staged = state
        .get(run.id)
        .and_then(|open| open.activity.staged.as_ref());
    staged.is_some_and(|staged| {
        matches!(staged.run.kind, RunKind::Usage)
            && staged.verdicts.copies.is_empty()
            && staged.verdicts.duplicate.len() == run.tally.records.read
    })
}
