//! Closes errors that will not be billed.

use std::collections::BTreeSet;

use meterpost_core::quoted;
use roaring::RoaringBitmap;

use super::history::no_run;
use crate::ports::Expect;
use crate::receipt::WriteOff;
use crate::stored::Numbers;
use crate::stored::run::{Phase, Run, WrittenOff, shortened};
use crate::{Engine, Error, Receipt, Result, RunId};

/// They stand in the run's document, of which DynamoDB holds 400 KB.
const WRITE_OFFS_BYTES_MAX: usize = 100_000;

impl Engine {
    /// Without `keys` it covers all errors that are left, duplicates that were undone, a refused file,
    /// or what a correction left for a credit memo.
    /// Errors stand under the run that first read them, whose receipt is returned.
    pub async fn write_off(&self, id: RunId, keys: &[String], note: &str) -> Result<Receipt> {
        let cannot = |why: String| Err(Error::WrongCall(why));
        if note.trim().is_empty() {
            return cannot("a write-off needs its reason in --note".into());
        }
        let (id, replays) = self.related_replays(&self.named_run(id).await?).await?;
        let (document_id, stored) = self.find_run(id).await?.ok_or_else(|| no_run(id))?;
        let mut run = stored.data;
        for Run {
            id, phase, tally, ..
        } in replays.iter().chain([&run])
        {
            if *phase != Phase::Closed {
                return cannot(format!("run {id} is not finished; see `meterpost status`"));
            }
            if tally.records.in_doubt > 0 && keys.is_empty() {
                return cannot(format!(
                    "run {id} has records in doubt; settle them first with `meterpost resolve {id}`"
                ));
            }
        }
        let left = self.errors(id, false).await?;
        let mut unknown: BTreeSet<&String> = keys.iter().collect();
        let named = unknown.clone();
        let mut ordinals = RoaringBitmap::new();
        for error in left.records {
            let error = error?;
            if keys.is_empty() || named.contains(&error.key) {
                unknown.remove(&error.key);
                ordinals.insert(error.ordinal);
            }
        }
        if let Some(key) = unknown.first() {
            return cannot(format!(
                "run {id} has no error left with the key {}",
                quoted(key)
            ));
        }
        let has_memo = (run.correction.as_ref())
            .is_some_and(|one| one.report.memo_lines + one.report.kept > 0);
        let is_open = match run.logs_every_row() {
            true => !run.is_written_off() && (has_memo || self.has_unbilled_repeats(&run).await?),
            false => run.write_offs.is_empty(),
        };
        if ordinals.is_empty() && !is_open {
            return cannot(format!("run {id} has no error left"));
        }
        run.write_offs.push(WrittenOff {
            decision: WriteOff {
                records: ordinals.len(),
                by: self.person.clone(),
                at: self.now(),
                note: shortened(note.into()),
            },
            ordinals: (!keys.is_empty()).then_some(Numbers(ordinals)),
        });
        let json = serde_json::to_vec(&run.write_offs).expect("write-offs have text keys");
        if json.len() > WRITE_OFFS_BYTES_MAX && !keys.is_empty() {
            return cannot(format!(
                "run {id} has no room for more single write-offs; write off the rest without --key"
            ));
        }
        let change = document_id.put(Expect::Revision(stored.revision), self.random(), &run);
        if !self.ledger().commit(&[change]).await? {
            return Err(Error::store(
                "write off",
                "the run has just changed; try again",
            ));
        }
        let receipt = run.receipt(self.now());
        self.write_receipt(&receipt).await?;
        Ok(receipt)
    }
}

impl Run {
    /// For an error of this run, which is no replay. It says nothing of replays that have settled it.
    pub(super) fn write_off_of(&self, ordinal: u32) -> Option<&WriteOff> {
        let covers =
            |one: &&WrittenOff| (one.ordinals.as_ref()).is_none_or(|all| all.contains(ordinal));
        Some(&self.write_offs.iter().find(covers)?.decision)
    }

    pub(super) fn is_written_off(&self) -> bool {
        self.write_offs.iter().any(|one| one.ordinals.is_none())
    }
}
