//! A replayed difference whose fix changes the account, or another grouping field, is not sent. Its
//! aggregate's records move to the aggregate that the fix names, which may have records already.

use std::collections::BTreeMap;

use meterpost_core::Measure;

use super::{Admission, Ruling};
use crate::aggregates::{AggregateStore, Entry, Older};
use crate::keys::Kind;
use crate::stored::aggregate::{
    Aggregate, AggregateId, Due, Flushed, Group, Move, Position, StreamAggregates,
};
use crate::stored::row::{Treatment, read_rows};
use crate::stored::run::{Origin, Run};
use crate::tenant::state::TenantState;
use crate::{Result, RunId};

struct Replayed {
    ordinal: u32,
    difference: u32,
    members: String,
    lane: u64,
    unit: String,
}

pub async fn check(admission: &mut Admission<'_>) -> Result<Ruling> {
    let Admission { tenant, run, .. } = *admission;
    let id = StreamAggregates::id_of(tenant.lease.id, &run.plan);
    let known = tenant.state().aggregates(id).cloned();
    let Some(before) = known.filter(|_| run.origin != Origin::Flush) else {
        return Ok(Ruling::Pass);
    };
    if let Some(ahead) = flush_ahead(&tenant.state(), run) {
        return Ok(Ruling::WaitFor(ahead));
    }

    let store = tenant.engine.aggregate_store(tenant.lease.id);
    let mut after = before.clone();
    let mut flushed = store.reader(&before.flushed, Older::Replaced);
    let mut left = store.writer();
    let mut has_moved_any = false;
    for (from, replayed) in replayed_rows(admission).await? {
        let Some(mut aggregate) = flushed
            .find(from.into())
            .await?
            .and_then(|entry| entry.aggregate)
        else {
            continue;
        };
        let mut has_moved = false;
        for row in replayed {
            let mut moves = aggregate.flushed.moves.iter();
            if let Some(earlier) = moves.find(|earlier| row.difference <= earlier.last_difference) {
                let verdicts = &mut admission.verdicts;
                let set = if earlier.replay == run.id {
                    &mut verdicts.moved
                } else {
                    &mut verdicts.duplicate
                };
                set.insert(row.ordinal);
            } else if row.members != aggregate.group.members
                && !is_billed(admission, from, &aggregate.flushed).await?
            {
                let group = Group {
                    members: row.members,
                    lane: row.lane,
                    unit: row.unit,
                    ..aggregate.group.clone()
                };
                let to = add_copy(
                    &store,
                    &mut after,
                    from,
                    Aggregate {
                        group,
                        ..aggregate.clone()
                    },
                )
                .await?;
                let last_difference = aggregate.flushed.differences;
                aggregate.flushed.moves.push(Move {
                    replay: run.id,
                    to,
                    last_difference,
                });
                if let Some(empty) = aggregate.measure.emptied() {
                    aggregate.measure = empty;
                    aggregate.flushed.accounted = Default::default();
                }
                admission.verdicts.moved.insert(row.ordinal);
                has_moved = true;
            }
        }
        if has_moved {
            left.push(&Entry {
                position: from.into(),
                aggregate: Some(aggregate),
            })
            .await?;
            has_moved_any = true;
        }
    }
    if has_moved_any {
        store.add(&mut after.flushed, left, Older::Replaced).await?;
        tenant
            .state()
            .set_aggregates(after, tenant.engine.random(), Vec::new());
        tenant.lease.save().await?;
        store.delete_replaced().await;
    }
    Ok(Ruling::Pass)
}

/// What another flush is about to bill decides whether an aggregate can still move.
fn flush_ahead(state: &TenantState, run: &Run) -> Option<RunId> {
    let queued = state
        .queued()
        .map(|open| &open.run)
        .filter(|other| other.origin == Origin::Flush);
    let mut others = state.claiming().chain(queued);
    others
        .find(|other| other.plan.is_flush && other.plan.first_name == run.plan.first_name)
        .map(|other| other.id)
}

async fn replayed_rows(admission: &Admission<'_>) -> Result<BTreeMap<AggregateId, Vec<Replayed>>> {
    let Admission { run, staged, .. } = *admission;
    let withheld = admission.verdicts.withheld();
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for segment in staged
        .manifest
        .windows
        .iter()
        .flat_map(|window| &window.segments)
    {
        for row in read_rows(&staged.segment(segment).await?)? {
            let row = row?;
            if let Treatment::Send(wire) = &row.treatment
                && !withheld.contains(row.ordinal)
            {
                let key = staged.key(&row);
                let unit = row.unit.map(|unit| &run.tally.units[usize::from(unit)].0);
                rows.entry(AggregateId::of_key(key))
                    .or_default()
                    .push(Replayed {
                        ordinal: row.ordinal,
                        difference: key.number(),
                        members: String::from_utf8_lossy(wire.members).into(),
                        lane: wire.lane,
                        unit: unit.cloned().unwrap_or_default(),
                    });
            }
        }
    }
    Ok(rows)
}

/// Whether any of its differences is billed or in doubt. Its records then stay, and the fixed
/// difference is sent as it is.
async fn is_billed(admission: &Admission<'_>, id: AggregateId, flushed: &Flushed) -> Result<bool> {
    let keys: Vec<_> = (1..=flushed.differences)
        .map(|number| id.key(number))
        .collect();
    let entries = admission.tenant.lease.find_keys(&keys).await?;
    Ok(entries
        .iter()
        .flatten()
        .any(|entry| entry.kind != Kind::Freed))
}

/// Lets an aggregate's records wait in their new group, with the values that it has counted.
async fn add_copy(
    store: &AggregateStore<'_>,
    aggregates: &mut StreamAggregates,
    from: AggregateId,
    mut copy: Aggregate,
) -> Result<AggregateId> {
    let id = AggregateId::new(&aggregates.plan, &copy.group);
    copy.flushed = Flushed::default();
    copy.due = Due {
        on_command: jiff::Timestamp::UNIX_EPOCH,
        on_schedule: store.clock.now(),
    };
    let counts = matches!(copy.measure, Measure::Distinct(_));
    if counts {
        copy.measure = Measure::Distinct(0);
    }
    let mut writer = store.writer();
    writer
        .push(&Entry {
            position: id.into(),
            aggregate: Some(copy),
        })
        .await?;
    let mut values = store.reader(&aggregates.flushed, Older::Replaced);
    while counts
        && let Some(Entry { position, .. }) =
            values.next_from(Position { id: from, value: 1 }).await?
        && position.id == from
    {
        writer
            .push(&Entry {
                position: Position { id, ..position },
                aggregate: None,
            })
            .await?;
    }
    store
        .add(&mut aggregates.waiting, writer, Older::Combined)
        .await?;
    Ok(id)
}
