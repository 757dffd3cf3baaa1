//! Searches the vendor's books for a stream's markers that this ledger knows nothing of: a trial
//! from a laptop, or a ledger that was lost. A stream sends only within the times it has searched,
//! so any marker of its own outside them came from elsewhere.

use std::time::Duration;

use jiff::Timestamp;

use super::{Admission, Ruling};
use crate::run::StagedRun;
use crate::safeguard::Safeguard;
use crate::stored::run::{PriorUsageSearch, Span};
use crate::tenant::connections::LiveConnection;
use crate::tenant::limiter::SlotRequest;
use crate::vendor::{FUTURE_MAX, Listing, Trouble, Usage};
use crate::{Key, Result};

/// Usage this recent is live, and the search then covers all that is to come.
const LIVE: Duration = Duration::from_secs(2 * 24 * 3600);

pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let Admission {
        tenant,
        run,
        staged,
        ..
    } = *admission;
    let Some(live) = tenant.connection(run) else {
        return Ok(Ruling::Later);
    };
    let now = tenant.engine.now();
    // A vendor that refuses repeated markers still takes the same rows in a sum with other members.
    let could_repeat = staged.rules.check_first_run || run.plan.sums || run.plan.accrues();
    let Some(span) = run
        .span
        .filter(|_| could_repeat && Safeguard::PriorUsage.is_on())
    else {
        return Ok(Ruling::Pass);
    };
    let second = |second| Timestamp::from_second(second).expect("near a usage time");
    // An earlier difference for these rows may be dated anywhere in their period, whatever `not_before` is.
    let aggregates = run.plan.charges.iter().flat_map(|charge| &charge.aggregate);
    let first = aggregates.map(|aggregate| aggregate.periods.start(span.first));
    let first = second(first.min().unwrap_or(span.first.as_second()));
    let last = if span.last >= now - LIVE {
        Timestamp::MAX
    } else {
        second(span.last.as_second() + 1)
    };
    let before = admission
        .stream
        .searched
        .unwrap_or(Span { first, last: first });
    let after = Span {
        first: first.min(before.first),
        last: last.max(before.last),
    };
    for stretch in [
        Span {
            first: after.first,
            last: before.first,
        },
        Span {
            first: before.last,
            last: after.last,
        },
    ] {
        if stretch.first < stretch.last
            && let Some(ended) = list(admission, &live, stretch).await?
        {
            return Ok(ended);
        }
    }
    admission.stream.searched = Some(after);
    Ok(Ruling::Pass)
}

/// `None`: the stretch holds none of the stream's markers.
async fn list(
    admission: &Admission<'_>,
    live: &LiveConnection<'_>,
    stretch: Span,
) -> Result<Option<Ruling>> {
    let Admission {
        tenant,
        run,
        staged,
        ..
    } = *admission;
    let now = tenant.engine.now();
    let Some(books) = live.call.read_back() else {
        return Ok(None);
    };
    let mut search = run.work.prior_usage.clone().unwrap_or_default();
    let mut cursor = search
        .cursor
        .take()
        .filter(|(listed, _)| *listed == stretch)
        .map(|(_, cursor)| cursor);
    let listing = Listing {
        dialect: &run.plan.dialect,
        marker_field: live.endpoint.destination.marker_field(),
        from: stretch.first,
        to: stretch.last.min(now + FUTURE_MAX).max(stretch.first),
        account: None,
    };
    let search = loop {
        let Some(permit) = tenant.limiter.enter(SlotRequest::READ, None).await else {
            break PriorUsageSearch {
                cursor: cursor.map(|cursor| (stretch, cursor)),
                ..search
            };
        };
        let page = books.list(&listing, cursor.as_deref()).await;
        drop(permit);
        match page {
            Ok(page) => {
                if let Some(usage) = own_usage(staged, &page.usage).await? {
                    return Ok(Some(Ruling::Refuse(format!(
                        "the tenant holds usage of this stream that this ledger does not know, such as {} from {}. \
                             Run `meterpost adopt {} --from DATE`, or set `not_before` past what was sent before",
                        usage.id.as_deref().unwrap_or("a record"),
                        usage.start,
                        run.stream
                    ))));
                }
                cursor = page.next;
                if cursor.is_none() {
                    return Ok(None);
                }
            }
            Err(Trouble::Impossible(_))
                if cursor.is_none()
                    && (run.plan.not_before.is_some() || !staged.rules.check_first_run) =>
            {
                return Ok(None);
            }
            Err(Trouble::Impossible(reason)) if cursor.is_none() => {
                return Ok(Some(Ruling::Refuse(format!(
                    "the tenant cannot be searched for earlier usage of this stream ({reason}). Set `not_before` to \
                         a time from which nothing of it has been sent"
                ))));
            }
            Err(trouble) => {
                // A cursor that the vendor no longer takes is dropped, and the stretch starts again.
                let (trouble, cursor) = match trouble {
                    Trouble::Impossible(reason) => (Trouble::Passing { reason, wait: None }, None),
                    trouble => (
                        trouble,
                        cursor
                            .filter(|_| search.failures.count < 2)
                            .map(|cursor| (stretch, cursor)),
                    ),
                };
                let due = tenant
                    .after_failed_read(run.id, live, &trouble, run.plan.retry, &mut search.failures)
                    .await;
                break PriorUsageSearch {
                    cursor,
                    due,
                    ..search
                };
            }
        }
    };
    tenant.state().run_mut(run.id).work.prior_usage = Some(search);
    Ok(Some(Ruling::Later))
}

/// A user's markers say nothing of their stream, so they count where this run claims them.
async fn own_usage<'a>(staged: &StagedRun, page: &'a [Usage]) -> Result<Option<&'a Usage>> {
    let marked = || {
        page.iter()
            .filter_map(|usage| Some((usage.marker.as_deref()?, usage)))
    };
    let ours = marked()
        .find(|(marker, _)| staged.markers.read(marker).is_some())
        .map(|(_, usage)| usage);
    if ours.is_some() || !staged.run.plan.users_markers {
        return Ok(ours);
    }
    let mut listed: Vec<(Key, &Usage)> = marked()
        .map(|(marker, usage)| (Key::of_users_marker(marker), usage))
        .collect();
    listed.sort_by_key(|(key, _)| *key);
    let keys: Vec<Key> = listed.iter().map(|(key, _)| *key).collect();
    let claimed = staged
        .work
        .find(std::slice::from_ref(&staged.manifest.claims), &keys)
        .await?;
    Ok(claimed
        .iter()
        .position(Option::is_some)
        .map(|index| listed[index].1))
}
