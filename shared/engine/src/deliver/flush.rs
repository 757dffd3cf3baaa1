//! Makes a run of a stream's aggregates that are due.

use crate::ports::Expect;
use crate::stored::aggregate::{FlushOrder, Reach};
use crate::stored::run::Run;
use crate::tenant::LeasedTenant;
use crate::{Key, Result};

/// One commit accounts for the differences and creates their run, so each is owed once.
/// Without an order it is the schedule's flush.
pub async fn flush(tenant: &LeasedTenant<'_>, id: Key, order: Option<FlushOrder>) -> Result<()> {
    let engine = tenant.engine;
    let before = tenant
        .state()
        .aggregates(id)
        .expect("only known aggregates are due")
        .clone();
    let store = engine.aggregate_store(tenant.lease.id);
    let run = order.map_or_else(|| engine.new_id(), |order| order.run);
    let reach = order.map_or(Reach::DueOnSchedule, |order| order.reach);
    let (after, run) = engine
        .stage_flush(run, &store, &before, reach, |_| {})
        .await?;
    let vendor = &before.plan.vendor;
    let created = run
        .map(|run| Run::open_document(vendor, run.id).put(Expect::Absent, engine.random(), &run));
    let carried_out = order.map(|order| order.document(vendor).delete(Expect::Anything));
    let changes = created.into_iter().chain(carried_out).collect();
    tenant
        .state()
        .set_aggregates(after, engine.random(), changes);
    tenant.lease.save().await?;
    store.delete_replaced().await;
    Ok(())
}
