//! Closes errors that will not be billed, and bars their keys.

use std::collections::BTreeSet;

use meterpost_core::quoted;
use roaring::RoaringBitmap;

use super::history::no_run;
use crate::keys::{KEYS_PER_LOOK_UP, KeyEntry, KeyTable, Kind};
use crate::ports::{Change, Expect};
use crate::receipt::WriteOff;
use crate::run::StagedRun;
use crate::spool::{InOrder, SortedSpool};
use crate::stored::Numbers;
use crate::stored::open::DueReceipt;
use crate::stored::run::{Phase, Run, WrittenOff, shortened};
use crate::stored::tenant::Tenant;
use crate::tenant::lease::LeasedState;
use crate::{Engine, Error, Key, Receipt, Result, RunId};

/// They stand in the run's document, of which DynamoDB holds 400 KB.
const WRITE_OFFS_BYTES_MAX: usize = 100_000;

impl Engine {
    /// Without `keys` it covers all errors that are left, duplicates that were undone, a refused file,
    /// or what a correction left for a credit memo.
    /// Errors stand under the run that first read them, whose receipt is returned.
    /// `is_alone`: the caller holds a lock that keeps every deliverer out of this ledger.
    pub async fn write_off(
        &self,
        id: RunId,
        keys: &[String],
        note: &str,
        is_alone: bool,
    ) -> Result<Receipt> {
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
        let mut barred = SortedSpool::default();
        for error in left.records {
            let error = error?;
            if keys.is_empty() || named.contains(&error.key) {
                unknown.remove(&error.key);
                ordinals.insert(error.ordinal);
                // No source can hold the key of a difference or an offset.
                if let Some(key) = error.identity.filter(|_| !run.sends_differences()) {
                    barred.push(key.value(), &key)?;
                }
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
        let changes = vec![
            document_id.put(Expect::Revision(stored.revision), self.random(), &run),
            DueReceipt::note(&run, self.now(), self.random()),
        ];
        let barred = barred.sorted()?;
        let committed = match run.tenant.filter(|_| barred.next_key().is_some()) {
            Some(tenant) => {
                self.commit_barring(tenant, &run, barred, changes, is_alone)
                    .await?
            }
            None => self.ledger().commit(&changes).await?,
        };
        if !committed {
            return Err(Error::store(
                "write off",
                "the run has just changed; try again",
            ));
        }
        let receipt = run.receipt(self.now());
        self.write_receipt(&receipt).await?;
        Ok(receipt)
    }

    /// Commits `changes` together with the index. `false`: an expectation does not hold.
    async fn commit_barring(
        &self,
        tenant: Key,
        run: &Run,
        keys: InOrder<Key>,
        changes: Vec<Change>,
        is_alone: bool,
    ) -> Result<bool> {
        let vendor = &run.plan.vendor;
        let stored = Tenant::document(vendor, tenant)
            .get::<Tenant>(self.ledger())
            .await?;
        let missing =
            || Error::Unreadable(format!("the ledger lacks the tenant of run {}", run.id));
        let name = stored.ok_or_else(missing)?.data.name;
        let leased = self.wait_for_lease(vendor, &name, is_alone).await?;
        let work = async {
            let bars = self.write_bars(&leased, run, keys).await?;
            leased.state().commit_together(changes);
            leased.add_new_tables(vec![bars]).await
        };
        match leased.release_after(work).await {
            Err(Error::LeaseLost) => Ok(false),
            released => released.map(|()| true),
        }
    }

    async fn write_bars(
        &self,
        leased: &LeasedState<'_>,
        run: &Run,
        mut keys: InOrder<Key>,
    ) -> Result<KeyTable> {
        let sending: Vec<Run> = leased.state().claiming_for(&run.plan).cloned().collect();
        let mut rivals = Vec::new();
        for rival in sending {
            rivals.push(StagedRun::read(self, rival).await?);
        }
        let mut table = leased.new_table();
        while keys.next_key().is_some() {
            let (batch, _) = keys.next_groups(KEYS_PER_LOOK_UP, |_| Ok(()))?;
            for rival in &rivals {
                if rival.claims_any(&batch).await? {
                    return Err(Error::WrongCall(format!(
                        "run {} has some of these records too, and may bill them; write them off once it has ended",
                        rival.run.id
                    )));
                }
            }
            leased.write_keys(&mut table, &batch, bar).await?;
        }
        table.finish(true).await
    }
}

/// `None`: it is billed, or barred already.
fn bar(key: Key, known: Option<KeyEntry>) -> Option<KeyEntry> {
    let corrections = match known.map(|known| (known.kind, known.ordinal)) {
        None | Some((Kind::Freed, _)) => 0,
        Some((Kind::Withdrawn, corrections)) => corrections,
        Some(_) => return None,
    };
    Some(KeyEntry::new(key, Kind::WrittenOff, corrections))
}
