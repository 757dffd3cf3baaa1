//! Notices a ledger that was restored from a backup, or that has a rival. Once for each lease, before
//! anything is sent, the vendor is asked what it has stored since the ledger last knew. Each marker
//! in the answer must be one that an active run claims or the index holds.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::search::{Listed, Search, adopt_users_markers, unknown_to_ledger, users_marker};
use super::{Admission, Ruling};
use crate::keys::Kind;
use crate::safeguard::Safeguard;
use crate::stored::run::{Run, ShownRows, Span};
use crate::stored::tenant::{StreamState, UnknownUsage};
use crate::stored::{Numbers, to_work_file};
use crate::tenant::LeasedTenant;
use crate::tenant::billed_rows::BilledRows;
use crate::tenant::lease::CLOCK_SKEW_MAX;
use crate::vendor::Usage;
use crate::{Key, Markers, Result, RunId};

/// Refuses a stream that has usage without keys, unless `not_before` keeps clear of it.
pub async fn check_stream(admission: &mut Admission<'_>) -> Result<Ruling> {
    let run = admission.run;
    let Some((unknown, end, has_periods)) = unknown_usage(admission) else {
        return Ok(Ruling::Pass);
    };
    if run.plan.not_before >= Some(end) && run.keeps_to_not_before() {
        return Ok(Ruling::Pass);
    }
    let adopt = match has_periods {
        true => "Aggregates cannot be adopted, so".into(),
        false => format!("Run `meterpost adopt {} --from DATE`, or", run.stream),
    };
    Ok(Ruling::Refuse(format!(
        "{}. {adopt} set `not_before` to {end} or later, with `late: reject`",
        unknown.reason
    )))
}

/// Refuses differences that may be among their stream's usage without keys.
pub async fn check_flush(admission: &mut Admission<'_>) -> Result<Ruling> {
    let reaches_back = |end| admission.run.span.is_some_and(|span| span.first < end);
    Ok(match unknown_usage(admission) {
        Some((unknown, end, _)) if !unknown.spares_flushes && reaches_back(end) => {
            Ruling::Refuse(format!(
                "{}. Differences from before {end} may be billed already: compare them with the vendor's books, and \
             `replay` a file of the later ones",
                unknown.reason
            ))
        }
        _ => Ruling::Pass,
    })
}

/// With the time from which usage is clear of it, and whether that is the end of an aggregate's period.
fn unknown_usage(admission: &Admission<'_>) -> Option<(UnknownUsage, Timestamp, bool)> {
    let Admission { tenant, run, .. } = *admission;
    let first_name = &run.plan.first_name;
    let unknown = (tenant.state().tenant().streams.get(first_name)?.unknown).clone()?;
    let route = tenant.engine.setup.route_by_first_name(first_name);
    let periods = route.into_iter().flat_map(|route| route.periods());
    let last = unknown.span.last;
    // A sum is dated at its first record, and may hold any later one of its period.
    let period_end = periods.map(|periods| periods.around(last).end).max();
    let end = period_end.unwrap_or(last + Duration::from_secs(1));
    Some((unknown, end, period_end.is_some()))
}

pub async fn check_books(admission: &mut Admission<'_>) -> Result<Ruling> {
    let (tenant, run, staged) = admission.subject();
    if !admission.has_new_rows() || !staged.could_repeat() || search(tenant, run).await? {
        return Ok(Ruling::Pass);
    }
    Ok(Ruling::Later)
}

/// For a run that an earlier worker admitted.
pub async fn search_before_sending(tenant: &LeasedTenant<'_>, id: RunId) -> Result<()> {
    let run = tenant.state().run(id).clone();
    search(tenant, &run).await?;
    let mut state = tenant.state();
    if state.searched.contains(&run.plan.dialect) && run.work.prior_usage.is_some() {
        state.run_mut(id).work.prior_usage = None;
    }
    Ok(())
}

/// `false`: it is not finished, or it has found something that a run's other checks must see.
async fn search(tenant: &LeasedTenant<'_>, run: &Run) -> Result<bool> {
    let dialect = &run.plan.dialect;
    // Usage from other times is found when a run first reaches them.
    let searched = (tenant.state().tenant().streams.values())
        .filter_map(|stream| stream.searched)
        .reduce(Span::join);
    let since = tenant
        .unsearched_since(dialect)
        .filter(|_| Safeguard::UnknownUsage.is_on());
    let (Some(starts), Some(since)) = (searched, since) else {
        tenant.note_searched(dialect);
        return Ok(true);
    };
    let Some(live) = tenant.connection(run) else {
        return Ok(false);
    };
    let mut search = Search::new(tenant, run, &live, starts, Some(since - CLOCK_SKEW_MAX));
    let mut review = Review {
        tenant,
        shown: BTreeMap::new(),
        found_any: false,
    };
    let is_whole = loop {
        match search.next().await {
            Listed::Page(page) => review.page(&page).await?,
            Listed::Interrupted => break false,
            Listed::End => break true,
            Listed::Impossible(reason) => {
                let encoder = tenant.engine.encoder(&run.plan);
                if encoder.is_ok_and(|encoder| encoder.rules().check_first_run) {
                    tracing::warn!(
                        reason,
                        "cannot ask the vendor whether this ledger is up to date"
                    );
                }
                break true;
            }
        }
    };
    review.store_shown().await?;
    match is_whole {
        true => tenant.note_searched(dialect),
        false => search.postpone(),
    }
    Ok(is_whole && !review.found_any)
}

/// Listed records, each with the key in its marker, in the order of those keys.
type Marked<'a> = Vec<(Key, &'a Usage)>;

pub(super) fn marked(page: &[Usage], key: impl Fn(&Usage) -> Option<Key>) -> Marked<'_> {
    let mut marked: Marked<'_> = page
        .iter()
        .filter_map(|usage| Some((key(usage)?, usage)))
        .collect();
    marked.sort_by_key(|(key, _)| *key);
    marked
}

fn keys(marked: &Marked<'_>) -> Vec<Key> {
    marked.iter().map(|(key, _)| *key).collect()
}

/// Takes out what this ledger has billed.
pub(super) async fn drop_indexed(tenant: &LeasedTenant<'_>, listed: &mut Marked<'_>) -> Result<()> {
    let mut entries = tenant.lease.find_keys(&keys(listed)).await?.into_iter();
    listed.retain(|(_, usage)| match entries.next().flatten() {
        // A withdrawn record may still show. One that was sent after it has a later marker.
        Some(entry)
            if matches!(
                entry.kind,
                Kind::Withdrawn | Kind::Removed | Kind::WrittenOff
            ) =>
        {
            usage.marker.as_deref().map_or(0, Markers::generation) >= entry.ordinal
        }
        entry => entry.is_none_or(|entry| entry.kind == Kind::Freed),
    });

    // Under `key: source`, a file's billed rows may stand in for their keys.
    let mut unknown = Vec::new();
    for file in listed.chunk_by(|one, next| one.0.numbered(0) == next.0.numbered(0)) {
        // One stranger settles it, and other kinds of key would cost a read each.
        let mut billed = Numbers::default();
        if unknown.is_empty() {
            let stem = file[0].0.numbered(0);
            billed = BilledRows::read(tenant.engine, tenant.lease.id, stem)
                .await?
                .ordinals;
        }
        unknown.extend(
            file.iter()
                .filter(|(key, _)| !billed.contains(key.number())),
        );
    }
    *listed = unknown;
    Ok(())
}

struct Review<'a> {
    tenant: &'a LeasedTenant<'a>,
    /// The listed rows of each active run. `None`: it may be any of them.
    shown: BTreeMap<RunId, Option<Numbers>>,
    found_any: bool,
}

impl Review<'_> {
    async fn page(&mut self, page: &[Usage]) -> Result<()> {
        let tenant = self.tenant;
        let streams = tenant.state().tenant().streams.clone();
        for (first_name, stream) in &streams {
            let markers = Markers::new(first_name);
            let mut listed = marked(page, |usage| markers.read(usage.marker.as_deref()?));
            listed.retain(|(_, usage)| {
                stream
                    .searched
                    .is_some_and(|span| (span.first..span.last).contains(&usage.start))
            });
            self.drop_claimed(&mut listed, |run| run.plan.first_name == *first_name)
                .await?;
            listed.retain(|(_, usage)| self.must_have_key(stream, usage));
            drop_indexed(tenant, &mut listed).await?;
            for (_, usage) in listed {
                self.found_any = true;
                let mut state = tenant.state();
                let stream = state.tenant_mut().streams.get_mut(first_name);
                stream.expect("streams are never removed").add_unknown(UnknownUsage {
                    span: Span::at(usage.start), spares_flushes: false,
                    sent: usage.created.unwrap_or(Timestamp::MAX).min(tenant.engine.now()),
                    reason: format!("{}; the ledger was restored from a backup, or another one sends this stream", unknown_to_ledger(usage)),
                });
            }
        }
        let mut routes = streams
            .keys()
            .filter_map(|first_name| tenant.engine.setup.route_by_first_name(first_name));
        if routes.any(|route| route.plan(tenant.engine.now()).users_markers) {
            let mut listed = marked(page, users_marker);
            self.drop_claimed(&mut listed, |run| run.plan.users_markers)
                .await?;
            self.found_any |= adopt_users_markers(tenant, keys(&listed)).await?;
        }
        Ok(())
    }

    fn must_have_key(&self, stream: &StreamState, usage: &Usage) -> bool {
        let is_sum = stream
            .summed_until
            .is_some_and(|until| usage.created.is_none_or(|created| created <= until));
        let now = self.tenant.engine.now();
        let is_expired = (stream.forgets).is_some_and(|(remember, _)| {
            usage
                .start
                .checked_add(remember)
                .is_ok_and(|expiry| expiry <= now)
        });
        !is_sum && !is_expired
    }

    /// Takes out what an active run sends, and notes it for that run.
    async fn drop_claimed(
        &mut self,
        listed: &mut Marked<'_>,
        may_claim: impl Fn(&Run) -> bool,
    ) -> Result<()> {
        let runs: Vec<RunId> = (self.tenant.state().claiming())
            .filter(|run| may_claim(run) && run.resolution.is_none())
            .map(|run| run.id)
            .collect();
        for id in runs {
            if listed.is_empty() {
                break;
            }
            let staged = self.tenant.staged(id).await?;
            let claims = std::slice::from_ref(&staged.manifest.claims);
            let mut claims = staged.work.find(claims, &keys(listed)).await?.into_iter();
            let mut rows = Numbers::default();
            // A sum's marker does not name its rows.
            let mut is_unclear = staged.run.plan.sums;
            let sends = |ordinal| {
                staged.manifest.sendable.contains(ordinal) && !staged.withheld.contains(ordinal)
            };
            listed.retain(|(key, _)| {
                let claim = claims.next().flatten();
                let row = match claim {
                    Some(claim) if matches!(claim.kind, Kind::Record | Kind::Marker) => {
                        Some(claim.ordinal)
                    }
                    Some(_) => None,
                    // Version 1 made no claims under `key: source`.
                    None => Some(key.number())
                        .filter(|row| key.numbered(0) == staged.stem && sends(*row)),
                };
                match row.filter(|row| sends(*row)) {
                    Some(row) => drop(rows.insert(row)),
                    // Another of its rows may send the same key.
                    None => is_unclear |= claim.is_some(),
                }
                row.is_none() && !staged.run.plan.sums
            });
            let shown = self.shown.entry(id).or_insert(Some(Numbers::default()));
            match shown {
                Some(shown) if !is_unclear => **shown |= rows.0,
                _ => *shown = None,
            }
        }
        Ok(())
    }

    async fn store_shown(&mut self) -> Result<()> {
        let tenant = self.tenant;
        for (id, rows) in std::mem::take(&mut self.shown) {
            if rows.as_ref().is_some_and(|rows| rows.is_empty()) {
                continue;
            }
            let staged = tenant.staged(id).await?;
            let before = tenant.state().run(id).work.shown.clone();
            let mut blob = None;
            if let Some((before, rows)) = staged.shown_rows(before.as_ref()).await?.zip(rows) {
                let name = format!("shown-{:08x}", tenant.engine.random() as u32);
                let file = to_work_file(&Numbers(before.0 | rows.0));
                blob = Some(
                    staged
                        .work
                        .folder
                        .store(name, file, tenant.engine.inline_bytes_max())
                        .await?,
                );
            }
            tenant.state().run_mut(id).work.shown = Some(ShownRows {
                at: tenant.engine.now(),
                rows: blob,
            });
            // Where a commit is split, the tenant's `known_until` would get ahead of this.
            tenant.lease.save().await?;
        }
        Ok(())
    }
}
