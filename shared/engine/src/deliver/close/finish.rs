//! A closing run's responses, receipt and hand-overs go out, and its files are deleted.

use serde::Deserialize;

use crate::ports::{Expect, Outgoing};
use crate::run::files::{RESPONSE_FILES, handover_folder};
use crate::stored::open::{self, Handover};
use crate::stored::run::{Phase, Run, Target};
use crate::stored::work::RunFolder;
use crate::stored::{DocumentId, damaged_work_file};
use crate::tenant::LeasedTenant;
use crate::{Delivery, Result, RunId};

/// Every step can be repeated, and the run stays among the open work until the last is done.
pub async fn finish(tenant: &LeasedTenant<'_>, id: RunId) -> Result<Delivery> {
    // Its files go only once the ledger says that they are no longer needed.
    tenant.lease.save().await?;
    let engine = tenant.engine;
    let mut run = tenant.state().run(id).clone();
    if !send_responses(tenant, &run).await? {
        return Ok(Delivery::default());
    }
    run.phase = Phase::Closed;
    let receipt = run.receipt(engine.now());
    engine.write_receipt(&receipt).await?;
    engine.clear(run.work.handover.take().as_ref()).await?;
    let doubt = DocumentId::new(Run::doubt_partition(&run.plan.vendor), id);
    let mut changes = Vec::new();
    if run.tally.records.in_doubt > 0 {
        changes.push(doubt.put(Expect::Anything, engine.random(), &receipt));
    } else {
        let work = std::mem::take(&mut run.work);
        engine.clear(work.folder.as_ref()).await?;
        changes.extend((run.reopenings > 0).then(|| doubt.delete(Expect::Anything)));
    }
    let handovers = handovers(&run);
    for ((target, folder, records), child) in handovers.iter().rev().zip(run.children.iter().rev())
    {
        let handover = Handover {
            run: *child,
            parent: id,
            stream: target.stream.clone(),
            source: run.source.clone(),
            folder: folder.clone(),
            // A resolution hands over only what it has settled.
            records: (run.reopenings == 0).then_some(*records),
        };
        changes.push(open::document(&target.vendor, open::HANDOVER, child).put(
            Expect::Anything,
            engine.random(),
            &handover,
        ));
    }
    run.work.reported = None;
    changes.push(Run::history_document(id).put(Expect::Anything, engine.random(), &run));
    tenant.state().retire(id, changes);
    tenant.lease.save().await?;
    engine.ports.observer.finished(&receipt);
    Ok(Delivery {
        handed_to: handovers
            .into_iter()
            .map(|(target, ..)| target.vendor)
            .collect(),
        with_errors: Vec::from_iter((!receipt.is_clean()).then_some(id)),
        ..Delivery::default()
    })
}

/// `false`: time ran out. A part is deleted once it is sent, so the next worker goes on from there.
async fn send_responses(tenant: &LeasedTenant<'_>, run: &Run) -> Result<bool> {
    #[derive(Deserialize)]
    struct Response<'a> {
        id: &'a str,
    }

    let Some(queue) = &run.plan.responses_queue else {
        return Ok(true);
    };
    let work = tenant.engine.folder(run.work.folder()?);
    for name in work.names(RESPONSE_FILES).await? {
        if tenant.is_ending() {
            return Ok(false);
        }
        let part = work.get_lines(&name).await?;
        let outgoing = |body| {
            serde_json::from_str(body)
                .map(|Response { id }| Outgoing { id, body })
                .map_err(damaged_work_file)
        };
        let messages = str::from_utf8(&part)
            .map_err(damaged_work_file)?
            .lines()
            .map(outgoing)
            .collect::<Result<Vec<_>>>()?;
        tenant.engine.ports.outbox.send(queue, &messages).await?;
        work.objects.delete(&[work.key(&name)]).await?;
    }
    Ok(true)
}

/// The streams that get records of a finished run, each with their folder and their number.
pub fn handovers(run: &Run) -> Vec<(Target, RunFolder, u64)> {
    let records = &run.tally.records;
    let settings = [
        (&run.plan.then, "then", records.delivered),
        (&run.plan.responses_stream, "responses", records.read),
    ];
    settings
        .into_iter()
        .filter(|(_, _, records)| *records > 0 && run.refusal.is_none())
        .filter_map(|(target, setting, records)| {
            let folder = handover_folder(run.id, run.reopenings, setting);
            Some((target.clone()?, folder, records))
        })
        .collect()
}
