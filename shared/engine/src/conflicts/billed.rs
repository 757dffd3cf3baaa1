//! Finds what an earlier run billed, or counted in an aggregate.

use futures::TryStreamExt;
use roaring::RoaringBitmap;

use super::{Explainer, Found};
use crate::aggregates::EvidenceReader;
use crate::logs::Log;
use crate::{Result, RunId};

/// For so few records, searching a log's text is quicker than parsing it.
const SEARCHED_RECORDS_MAX: u64 = 8;

/// Gives `found` the values of each of the run's `wanted` records that it can find, in any order.
pub async fn billed_values(
    explainer: &Explainer<'_>,
    id: RunId,
    mut wanted: RoaringBitmap,
    found: Found<'_>,
) -> Result<()> {
    let engine = explainer.engine;
    let Some(run) = engine.stored_run(id).await? else {
        return Ok(());
    };
    let encoder = engine.encoder(&run.plan)?;
    let mut evidence = EvidenceReader::new(engine, &run);
    while let Some(batch) = evidence.next_batch().await? {
        for record in batch.records() {
            let record = record?;
            if wanted.remove(record.ordinal) {
                let values = explainer.fields.of_accrued(&*encoder, &record);
                found(record.ordinal, values?)?;
            }
        }
        if wanted.is_empty() || (explainer.is_out_of_time)() {
            return Ok(());
        }
    }
    let needles: Vec<_> = match wanted.len() {
        ..=SEARCHED_RECORDS_MAX => (wanted.iter())
            .map(|ordinal| format!(r#""ordinal":{ordinal}"#))
            .collect(),
        _ => vec![r#""item":"#.into()],
    };
    // A record in doubt keeps its key too, and so does one that the tenant held already.
    for log in [Log::Success, Log::Error, Log::Skipped] {
        let mut parts = engine.read_log(&[&run], log).await?;
        while let Some(part) = parts.try_next().await? {
            for line in part.lines_with(&needles) {
                let line = line?;
                let items = line.items(&*encoder)?;
                for logged in &line.records {
                    if let Some(item) = logged.item.and_then(|item| items.get(item))
                        && wanted.remove(logged.ordinal)
                    {
                        let record = item.get().as_bytes();
                        let values =
                            (explainer.fields).of_sent(logged.line, record, logged.quantity);
                        found(logged.ordinal, values?)?;
                    }
                }
            }
            if wanted.is_empty() || (explainer.is_out_of_time)() {
                return Ok(());
            }
        }
    }
    Ok(())
}
