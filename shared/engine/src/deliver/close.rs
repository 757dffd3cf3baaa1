//! Closing a run: its billed keys enter the index; then its responses, its receipt and its
//! hand-overs go out, and its files are deleted.

use std::sync::Arc;

use meterpost_core::KeyKind;
use serde::Deserialize;

use super::admit::Admission;
use super::holder::Holder;
use super::loaded::Loaded;
use super::lock;
use super::publish::{RESPONSE_FILES, handover_folder, unbilled_files};
use crate::keys::{Entry, Input, Kind, Table, merge_into_index};
use crate::ports::{Change, Expect, Outgoing};
use crate::stored::open::{self, Handover};
use crate::stored::run::{Phase, Run, Target, Work};
use crate::stored::tenant::SourceState;
use crate::stored::{Numbers, Slot, damaged_work_file, from_work_file, to_work_file};
use crate::vendor::Shape;
use crate::{Key, Result, RunId};

struct Closing {
    loaded: Arc<Loaded>,
    /// The rows that were sent, or were to be, and are certainly not billed.
    unbilled: Numbers,
    /// Some row is billed or in doubt.
    billed_any: bool,
    changes: Vec<Change>,
}

impl Holder<'_> {
    pub async fn close(&self, ids: Vec<RunId>) -> Vec<(RunId, Result<Admission>)> {
        let (mut results, mut closings) = (Vec::new(), Vec::new());
        for id in ids {
            match self.prepare(id).await {
                Ok(closing) => closings.push(closing),
                Err(error) => results.push((id, Err(error))),
            }
        }
        let recorded = self.record_keys(&mut closings).await;
        results.extend(closings.iter().map(|closing| {
            (
                closing.loaded.run.id,
                recorded.clone().map(|()| Admission::Done),
            )
        }));
        results
    }

    async fn prepare(&self, id: RunId) -> Result<Closing> {
        let loaded = self.load(id).await?;
        let (run, records) = (&loaded.run, self.tenure.state().run(id).tally.records);
        let bills = loaded.rules.shape != Shape::Queries && run.refusal.is_none();
        let mut unbilled = Numbers::default();
        if bills && records.rejected + records.failed > 0 {
            for name in loaded.work.folder.names(&unbilled_files(run)).await? {
                *unbilled |= from_work_file::<Numbers>(&loaded.work.folder.get(&name).await?)?.0;
            }
        }
        let kept = loaded
            .notes
            .sendable
            .difference_len(&(&*loaded.withheld | &*unbilled));
        let billed_any = bills && run.reopenings == 0 && kept > 0;
        let mut closing = Closing {
            loaded,
            unbilled,
            billed_any,
            changes: Vec::new(),
        };
        if closing.changes_keys() && closing.loaded.run.plan.key == KeyKind::Source {
            closing.changes = self.source_changes(&closing).await?;
        }
        Ok(closing)
    }

    async fn source_changes(
        &self,
        Closing {
            loaded, unbilled, ..
        }: &Closing,
    ) -> Result<Vec<Change>> {
        let (run, tenant, engine) = (&loaded.run, self.tenure.id, self.engine);
        let (slot, keys) = (
            SourceState::slot(tenant, loaded.stem),
            engine.key_shelf(tenant).folder,
        );
        let mut billed = match slot.get::<SourceState>(engine.ledger()).await? {
            Some(known) => keys.load(&known.data.billed).await?,
            None => Numbers::default(),
        };
        match run.reopenings {
            0 => *billed |= &*loaded.notes.sendable - &*loaded.withheld - &**unbilled,
            _ => *billed -= &**unbilled,
        }
        let billed = keys
            .store(
                format!("sources/{:016x}", engine.random()),
                to_work_file(&billed),
                SourceState::INLINE_BYTES_MAX,
            )
            .await?;
        let mut changes = vec![slot.put(
            Expect::Anything,
            engine.random(),
            &SourceState {
                records: Some(run.source.records),
                billed,
            },
        )];
        let slot = SourceState::name_slot(tenant, &run.plan.first_name, run.source.place);
        changes.push(slot.put(Expect::Anything, engine.random(), &run.source.hash));
        Ok(changes)
    }

    /// One new table serves all the runs. Doing it again after a crash adds the same keys.
    async fn record_keys(&self, closings: &mut [Closing]) -> Result<()> {
        // The index is committed first where a commit is split, and must not get ahead of the runs.
        self.tenure.save().await?;
        let (shelf, before) = (
            self.engine.key_shelf(self.tenure.id),
            self.tenure.state().tenant().tables.clone(),
        );
        let with_keys = || {
            closings
                .iter()
                .filter(|closing| closing.changes_keys() && closing.loaded.notes.claims.entries > 0)
        };
        let count = with_keys()
            .map(|closing| closing.loaded.notes.claims.entries)
            .sum();
        let mut tables = before.clone();
        if count > 0 {
            let inputs = with_keys().map(|closing| {
                Input::new(
                    &closing.loaded.work,
                    &closing.loaded.notes.claims,
                    |claim| closing.entry(claim),
                )
            });
            tables = merge_into_index(
                &shelf,
                &before,
                inputs.collect(),
                count,
                &*self.engine.ports.clock,
            )
            .await?;
        }
        {
            let (mut state, now) = (self.tenure.state(), self.engine.now());
            state.tenant_mut().tables.clone_from(&tables);
            for Closing {
                loaded,
                billed_any,
                changes,
                ..
            } in closings
            {
                if let Some(stream) = state
                    .tenant_mut()
                    .streams
                    .get_mut(&loaded.run.plan.first_name)
                    .filter(|_| *billed_any)
                {
                    stream.note_billed(&loaded.run);
                }
                state.commit_together(std::mem::take(changes));
                let run = state.run_mut(loaded.run.id);
                if run.refusal.is_some() {
                    run.tally.reject_pending();
                }
                assert_eq!(
                    run.tally.records.pending, 0,
                    "run {} closes with records unaccounted for",
                    run.id
                );
                (run.phase, run.finished, run.hindrance) = (Phase::Closing, Some(now), None);
                let children = handovers(run).len();
                run.children
                    .extend((0..children).map(|_| RunId::new(now, self.engine.random())));
                lock(&self.loaded).remove(&run.id);
            }
        }
        self.tenure.save().await?;
        self.engine
            .delete_merged_tables(self.tenure.id, &before, &tables)
            .await;
        Ok(())
    }

    /// Every step can be repeated, and the run stays among the open work until the last is done.
    pub async fn finish(&self, id: RunId) -> Result<()> {
        // Its files go only once the ledger says that they are no longer needed.
        self.tenure.save().await?;
        let (engine, mut run) = (self.engine, self.tenure.state().run(id).clone());
        if !self.send_responses(&run).await? {
            return Ok(());
        }
        run.phase = Phase::Closed;
        let receipt = run.receipt(engine.now());
        engine.write_receipt(&receipt).await?;
        if let Some(handover) = run.work.handover.take() {
            engine.folder(handover).clear().await?;
        }
        let doubt = Slot {
            partition: Run::doubt_partition(&run.plan.vendor),
            id: id.to_string(),
        };
        let mut changes = Vec::new();
        if run.tally.records.in_doubt > 0 {
            changes.push(doubt.put(Expect::Anything, engine.random(), &receipt));
        } else {
            engine
                .folder(std::mem::take(&mut run.work).folder)
                .clear()
                .await?;
            changes.extend((run.reopenings > 0).then(|| doubt.delete(Expect::Anything)));
        }
        let handovers = handovers(&run);
        for ((target, folder), child) in handovers.iter().rev().zip(run.children.iter().rev()) {
            let handover = Handover {
                run: *child,
                parent: id,
                stream: target.stream.clone(),
                source: run.source.clone(),
                folder: folder.clone(),
            };
            changes.push(open::slot(&target.vendor, open::HANDOVER, child).put(
                Expect::Anything,
                engine.random(),
                &handover,
            ));
            lock(&self.handed_to).insert(target.vendor.clone());
        }
        run.work = Work {
            reported: None,
            ..run.work
        };
        changes.push(Run::history_slot(id).put(Expect::Anything, engine.random(), &run));
        self.tenure.state().retire(id, changes);
        self.tenure.save().await?;
        engine.ports.observer.finished(&receipt);
        Ok(())
    }

    /// `false`: time ran out. A part is deleted once it is sent, so the next holder goes on from there.
    async fn send_responses(&self, run: &Run) -> Result<bool> {
        #[derive(Deserialize)]
        struct Response<'a> {
            id: &'a str,
        }

        let Some(queue) = &run.plan.responses_queue else {
            return Ok(true);
        };
        let work = self.engine.folder(&run.work.folder);
        for name in work.names(RESPONSE_FILES).await? {
            if self.is_ending() {
                return Ok(false);
            }
            let part = work.get(&name).await?;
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
            self.engine.ports.outbox.send(queue, &messages).await?;
            work.objects.delete(&[work.key(&name)]).await?;
        }
        Ok(true)
    }
}

impl Closing {
    fn changes_keys(&self) -> bool {
        self.billed_any || self.loaded.run.reopenings > 0 && !self.unbilled.is_empty()
    }

    /// What a claim leaves in the index. A record in doubt keeps its keys until it is resolved.
    fn entry(&self, claim: Entry) -> Option<Entry> {
        let Loaded {
            run,
            withheld,
            verdicts,
            ..
        } = &*self.loaded;
        let is_unbilled = self.unbilled.contains(claim.ordinal);
        let kind = match claim.kind {
            Kind::Probe => return None,
            _ if run.reopenings > 0 => is_unbilled.then_some(Kind::Freed)?,
            // A copy that a later one replaced within the run must not come back as a correction.
            Kind::Seen if verdicts.duplicate.contains(claim.ordinal) => Kind::Seen,
            _ if is_unbilled || withheld.contains(claim.ordinal) => return None,
            kind => kind,
        };
        let expiry = run.plan.remember.map(|remember| {
            claim
                .minute
                .saturating_add(remember.as_secs().div_ceil(60) as u32)
                .saturating_add(1)
        });
        Some(Entry {
            kind,
            run: Some(run.id),
            minute: expiry.unwrap_or(0),
            ..claim
        })
    }
}

/// The streams that get records of a finished run, each with the folder that holds them.
fn handovers(run: &Run) -> Vec<(Target, String)> {
    let records = &run.tally.records;
    let then = run
        .plan
        .then
        .clone()
        .filter(|_| records.delivered > 0)
        .map(|target| (target, handover_folder(run, "then")));
    let responses = run
        .plan
        .responses_stream
        .clone()
        .filter(|_| records.read > 0)
        .map(|target| (target, handover_folder(run, "responses")));
    then.into_iter()
        .chain(responses)
        .filter(|_| run.refusal.is_none())
        .collect()
}

impl crate::Engine {
    /// Call it once `after` is committed. What this fails to delete, the daily sweep finds.
    pub(crate) async fn delete_merged_tables(
        &self,
        tenant: Key,
        before: &[Table],
        after: &[Table],
    ) {
        let folder = self.key_shelf(tenant).folder;
        let merged = before
            .iter()
            .filter(|old| after.iter().all(|kept| kept.name != old.name));
        let keys: Vec<_> = merged
            .flat_map(Table::files)
            .map(|name| folder.key(&name))
            .collect();
        if !keys.is_empty()
            && let Err(error) = folder.objects.delete(&keys).await
        {
            tracing::warn!(%error, "cannot delete merged key tables");
        }
    }
}
