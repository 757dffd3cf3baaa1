//! Sums simply add. But a peak or a count that is grouped anew within its period would be billed
//! twice, once under each grouping.

use meterpost_core::{Charge, Take};

use super::{Admission, Ruling};
use crate::stored::aggregate::StreamAggregates;
use crate::stored::run::{Plan, Span};
use crate::stored::tenant::{Grouping, StreamState};
use crate::{Key, Result};

/// Of aggregates and counted values that wait in one stream. A flush reads them all.
const WAITING_MAX: u64 = 20_000_000;

pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let Admission { tenant, run, .. } = *admission;
    let Some(span) = run.span else {
        return Ok(Ruling::Pass);
    };
    let state = tenant.state();
    let aggregates = state.aggregates(StreamAggregates::id_of(tenant.lease.id, &run.plan));
    let waiting: u64 = aggregates
        .iter()
        .flat_map(|known| &known.waiting)
        .map(|table| table.entries)
        .sum();
    if waiting > WAITING_MAX && run.plan.accrues() {
        return Ok(Ruling::Refuse(format!(
            "the stream has more than {WAITING_MAX} aggregates and counted values that wait for a flush. Run \
             `meterpost flush {} --all`, and map fewer fields or shorten `wait`",
            run.stream
        )));
    }
    let known = state.tenant().streams.get(&run.plan.first_name);
    let billed_until = (state.claiming_for(&run.plan))
        .filter_map(|other| Some(other.span?.last))
        .chain(known.and_then(|known| known.latest))
        .max();
    let groupings = &mut admission.stream.groupings;
    for charge in &run.plan.charges {
        let new = grouping(&run.plan, charge, span);
        let of_charge = |other: &&Grouping| other.charge == charge.name;
        let overlaps = |other: &Grouping| {
            other.periods.first <= new.periods.last && new.periods.first <= other.periods.last
        };
        let clash = groupings
            .iter()
            .filter(of_charge)
            .find(|other| other.hash != new.hash && overlaps(other));
        let mut until = clash.map(|other| other.periods.last);
        let adds = adds(charge);
        let same = (groupings.iter()).position(|other| of_charge(&other) && other.hash == new.hash);
        let is_known = same.is_some();
        if !adds && !is_known && known.is_some_and(|known| known.has_charge(charge.name.as_deref()))
        {
            until = until.or(billed_until.filter(|billed| *billed >= new.periods.first));
        }
        if let Some(until) = until {
            let what = charge
                .name
                .as_ref()
                .map_or("this stream".into(), |name| format!("the charge `{name}`"));
            return Ok(Ruling::Refuse(format!(
                "usage of {what} up to {until} was counted under another `aggregate` or mapping, so a peak or a count \
                 would be billed twice. Change it back until that period is over, or `meterpost restate` the period"
            )));
        }
        match same.map(|place| &mut groupings[place].periods) {
            Some(periods) => *periods = periods.join(new.periods),
            None => groupings.extend((!adds).then_some(new)),
        }
    }
    Ok(Ruling::Pass)
}

/// Notes that all usage of these days has been restated under `plan`.
pub fn regroup(stream: &mut StreamState, plan: &Plan, days: Span) {
    let tick = jiff::SignedDuration::from_millis(1);
    for charge in &plan.charges {
        let new = grouping(plan, charge, days);
        let mut groupings = Vec::new();
        for old in std::mem::take(&mut stream.groupings) {
            if old.charge != new.charge {
                groupings.push(old);
                continue;
            }
            let earlier = Span {
                last: old.periods.last.min(new.periods.first - tick),
                ..old.periods
            };
            let later = Span {
                first: old.periods.first.max(new.periods.last + tick),
                ..old.periods
            };
            let rests = [earlier, later]
                .into_iter()
                .filter(|rest| rest.first <= rest.last);
            groupings.extend(rests.map(|periods| Grouping {
                periods,
                ..old.clone()
            }));
        }
        groupings.extend((!adds(charge)).then_some(new));
        // Neighbours of one kind join again, so that the list does not grow with each restatement.
        groupings.sort_by_key(|grouping| (grouping.charge.clone(), grouping.periods.first));
        groupings.dedup_by(|next, kept| {
            let joins = (&next.charge, next.hash) == (&kept.charge, kept.hash)
                && next.periods.first <= kept.periods.last + tick;
            if joins {
                kept.periods = kept.periods.join(next.periods);
            }
            joins
        });
        stream.groupings = groupings;
    }
}

fn adds(charge: &Charge) -> bool {
    (charge.aggregate.as_ref()).is_none_or(|aggregate| aggregate.take == Take::Sum)
}

fn grouping(plan: &Plan, charge: &Charge, span: Span) -> Grouping {
    let (mut periods, mut settings) = (span, String::new());
    if let Some(aggregate) = &charge.aggregate {
        settings = format!("{} {}", aggregate.take.name(), aggregate.periods);
        periods.first = aggregate.periods.around(span.first).start;
        periods.last =
            aggregate.periods.around(span.last).end - jiff::SignedDuration::from_millis(1);
    }
    let parts = [&plan.dialect, &charge.grouping, &settings].map(|part| part.as_bytes());
    Grouping {
        charge: charge.name.clone(),
        hash: Key::of("grouping", &parts),
        periods,
    }
}
