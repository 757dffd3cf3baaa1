//! The offsets that corrections have sent for a traced record, which was invoiced.

use futures::TryStreamExt;
use jiff::Timestamp;
use meterpost_core::Decimal;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::logs::Log;
use crate::stored::correction::{OffsetName, Subject};
use crate::stored::run::Run;
use crate::{Engine, Error, Result, RunId};

/// It covers all of a run's records that have the same account, unit and start.
#[derive(Debug, Clone, Serialize)]
pub struct TracedOffset {
    pub run: RunId,
    pub quantity: Decimal,
    pub start: Timestamp,
}

impl Engine {
    /// `record` is one of `run`'s as it was sent, and `corrections` have changed that run.
    pub(super) async fn offsets_of(
        &self,
        run: &Run,
        record: &RawValue,
        corrections: &[RunId],
    ) -> Result<Vec<TracedOffset>> {
        let mut runs = Vec::new();
        for &correction in corrections {
            for child in self.named_run(correction).await?.children {
                runs.extend(Some(self.named_run(child).await?).filter(|run| run.offsets.is_some()));
            }
        }
        let mut offsets = Vec::new();
        if runs.is_empty() {
            return Ok(offsets);
        }
        let encoder = self.encoder(&run.plan)?;
        let (head, tail) = encoder.frame();
        let billed = encoder.read_request(&format!("{head}{record}{tail}"));
        let Some(billed) = billed.map_err(Error::Unreadable)?.pop() else {
            return Ok(offsets);
        };
        let name = OffsetName {
            start: billed.start,
            subject: Subject::Run(run.id),
            account: &(billed.account.or(billed.account_id)).unwrap_or_default(),
        };
        let name = name.to_string();
        let runs = Vec::from_iter(&runs);
        let mut parts = self.read_log(&runs, Log::Success).await?;
        while let Some(part) = parts.try_next().await? {
            let undone = self.withdrawn_from(part.run.id).await?.rows;
            for line in part.lines() {
                let line = line?;
                for logged in line.records.iter().filter(|logged| logged.key == name) {
                    let sent = line.usage(&*encoder)?;
                    let usage = logged.item.and_then(|item| sent.get(item));
                    let usage = usage.ok_or_else(|| part.mismatch())?;
                    if usage.unit == billed.unit && !undone.contains(logged.ordinal) {
                        offsets.push(TracedOffset {
                            run: part.run.id,
                            quantity: usage.quantity,
                            start: usage.start,
                        });
                    }
                }
            }
        }
        Ok(offsets)
    }
}
