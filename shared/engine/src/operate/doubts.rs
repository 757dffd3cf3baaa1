//! A run's records that are still in doubt.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use meterpost_core::quoted;
use serde::Serialize;

use crate::logs::Log;
use crate::{Engine, Error, Outcome, Result, RunId};

/// A resolution stands in its run's document, which must stay small.
const NAMED_MAX: usize = 500;

#[derive(Debug, Serialize)]
pub struct Doubt {
    pub line: u64,
    pub key: String,
    /// What to search the vendor for. A sum's records share it.
    pub marker: String,
    pub reason: String,
}

impl Engine {
    pub async fn doubts(&self, id: RunId, mut each: impl FnMut(Doubt) + Send) -> Result<()> {
        let run = self.named_run(id).await?;
        let resolved = self.resolved_records(&run).await?;
        let mut parts = self.read_log(&[&run], Log::Error).await?;
        while let Some(part) = parts.try_next().await? {
            for line in part.lines_with(&[Outcome::InDoubt.name().into()]) {
                for record in line?.records {
                    if record.outcome == Outcome::InDoubt && !resolved.contains(record.ordinal) {
                        each(Doubt {
                            line: record.line,
                            marker: record.marker().into(),
                            key: record.key.into(),
                            reason: record.reason.unwrap_or_default(),
                        });
                    }
                }
            }
        }
        Ok(())
    }

    /// The markers of the records in doubt that have these keys or markers.
    pub async fn markers_in_doubt(&self, id: RunId, names: &[String]) -> Result<Vec<String>> {
        if names.len() > NAMED_MAX {
            return Err(Error::WrongCall(format!(
                "name at most {NAMED_MAX} records at a time"
            )));
        }
        let mut unknown: BTreeSet<&String> = names.iter().collect();
        let mut markers = BTreeSet::new();
        self.doubts(id, |doubt| {
            if names.contains(&doubt.key) || names.contains(&doubt.marker) {
                unknown.remove(&doubt.key);
                unknown.remove(&doubt.marker);
                markers.insert(doubt.marker);
            }
        })
        .await?;
        match unknown.first() {
            Some(name) => Err(Error::WrongCall(format!(
                "run {id} has no record in doubt with the key or marker {}",
                quoted(name)
            ))),
            None => Ok(markers.into_iter().collect()),
        }
    }
}
