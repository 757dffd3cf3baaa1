//! Searches the vendor's books for a stream's markers that this ledger knows nothing of: a trial
//! from a laptop, or a ledger that was lost. A stream's usage goes only within the times that it has
//! searched. Outside them, only an offset or a moved difference can be its own.

use std::time::Duration;

use jiff::Timestamp;
use meterpost_core::Late;

use super::search::{Listed, Search, adopt_users_markers, unknown_to_ledger, users_marker};
use super::unknown_usage::{drop_indexed, marked};
use super::{Admission, Ruling};
use crate::Result;
use crate::safeguard::Safeguard;
use crate::stored::run::{Run, Span};
use crate::tenant::connections::LiveConnection;

/// Usage this recent is live, and the search then covers all that is to come.
const LIVE: Duration = Duration::from_secs(2 * 24 * 3600);

pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let (tenant, run, staged) = admission.subject();
    let Some(live) = tenant.connection(run) else {
        return Ok(Ruling::Later);
    };
    let now = tenant.engine.now();
    let Some(span) = run
        .span
        .filter(|_| staged.could_repeat() && Safeguard::PriorUsage.is_on())
    else {
        return Ok(Ruling::Pass);
    };
    let second = |second| Timestamp::from_second(second).expect("near a usage time");
    // An earlier difference for these rows may be dated anywhere in their period, whatever `not_before` is.
    let aggregates = run.plan.charges.iter().flat_map(|charge| &charge.aggregate);
    let period_ends = aggregates
        .clone()
        .map(|aggregate| aggregate.periods.around(span.last).end);
    let first = aggregates.map(|aggregate| aggregate.periods.start(span.first));
    let first = second(first.min().unwrap_or(span.first.as_second()));
    // Another ledger may have moved these rows to any later day.
    let last = if span.last >= now - LIVE || run.plan.late == Late::Move {
        Timestamp::MAX
    } else {
        period_ends.fold(second(span.last.as_second() + 1), Timestamp::max)
    };
    let before = admission.stream.searched.unwrap_or(Span::at(first));
    let after = before.join(Span { first, last });
    for (first, last) in [(after.first, before.first), (before.last, after.last)] {
        if first < last
            && let Some(ended) = list(admission, &live, Span { first, last }).await?
        {
            return Ok(ended);
        }
    }
    admission.stream.searched = Some(after);
    Ok(Ruling::Pass)
}

/// `None`: the stretch holds none of the stream's markers that the ledger lacks.
async fn list(
    admission: &Admission<'_>,
    live: &LiveConnection<'_>,
    stretch: Span,
) -> Result<Option<Ruling>> {
    let (tenant, run, staged) = admission.subject();
    let mut search = Search::new(tenant, run, live, stretch, None);
    loop {
        let page = match search.next().await {
            Listed::Page(page) => page,
            Listed::Impossible(reason)
                if !run.keeps_to_not_before() && staged.rules.check_first_run =>
            {
                return Ok(Some(Ruling::Refuse(format!(
                    "the tenant cannot be searched for earlier usage of this stream ({reason}). Set `not_before` to \
                     a time from which nothing of it has been sent"
                ))));
            }
            Listed::End | Listed::Impossible(_) => return Ok(None),
            Listed::Interrupted => {
                search.postpone();
                return Ok(Some(Ruling::Later));
            }
        };
        let mut own = marked(&page, |usage| staged.markers.read(usage.marker.as_deref()?));
        drop_indexed(tenant, &mut own).await?;
        if let Some((_, usage)) = own.first() {
            // Its keys enter the index when it closes.
            let may_be_its_sender = |other: &&Run| other.sends_differences();
            if let Some(other) = tenant
                .state()
                .claiming_for(&run.plan)
                .find(may_be_its_sender)
            {
                return Ok(Some(Ruling::WaitFor(other.id)));
            }
            return Ok(Some(Ruling::Refuse(format!(
                "{}. Run `meterpost adopt {} --from DATE`, or set `not_before` past what was sent before",
                unknown_to_ledger(usage),
                run.stream
            ))));
        }
        if run.plan.users_markers {
            let keys = page.iter().filter_map(users_marker).collect();
            adopt_users_markers(tenant, keys).await?;
        }
    }
}
