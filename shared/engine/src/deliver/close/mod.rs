//! Closing a run: its billed keys enter the index; then its responses, its receipt and its
//! hand-overs go out, and its files are deleted.

mod sweep;

use std::sync::Arc;

use meterpost_core::KeyKind;
use serde::Deserialize;

use super::admit::Admission;
use crate::deliver::worker::TenantWorker;
use crate::keys::{Input, KeyEntry, Kind, merge_into_index};
use crate::lock::lock;
use crate::ports::{Change, Expect, Outgoing};
use crate::run::StagedRun;
use crate::run::files::{RESPONSE_FILES, handover_folder, unbilled_files};
use crate::stored::open::{self, Handover};
use crate::stored::run::{Phase, Run, Target, Work};
use crate::stored::tenant::SourceState;
use crate::stored::{DocumentId, Numbers, damaged_work_file, from_work_file, to_work_file};
use crate::vendor::Shape;
use crate::{Result, RunId};

struct Closing {
    staged: Arc<StagedRun>,
    /// The rows that were sent, or were to be, and are certainly not billed.
    unbilled: Numbers,
    /// Some row is billed or in doubt.
    billed_any: bool,
    changes: Vec<Change>,
}

impl TenantWorker<'_> {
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
                closing.staged.run.id,
                recorded.clone().map(|()| Admission::Done),
            )
        }));
        results
    }

    async fn prepare(&self, id: RunId) -> Result<Closing> {
        let staged = self.load(id).await?;
        let (run, records) = (&staged.run, self.leased.state().run(id).tally.records);
        let bills = staged.rules.shape != Shape::Queries && run.refusal.is_none();
        let mut unbilled = Numbers::default();
        if bills && records.rejected + records.failed > 0 {
            for name in staged.work.folder.names(&unbilled_files(run)).await? {
                *unbilled |= from_work_file::<Numbers>(&staged.work.folder.get(&name).await?)?.0;
            }
        }
        let kept = staged
            .manifest
            .sendable
            .difference_len(&(&*staged.withheld | &*unbilled));
        let billed_any = bills && run.reopenings == 0 && kept > 0;
        let mut closing = Closing {
            staged,
            unbilled,
            billed_any,
            changes: Vec::new(),
        };
        if closing.changes_keys() && closing.staged.run.plan.key == KeyKind::Source {
            closing.changes = self.source_changes(&closing).await?;
        }
        Ok(closing)
    }

    async fn source_changes(
        &self,
        Closing {
            staged, unbilled, ..
        }: &Closing,
    ) -> Result<Vec<Change>> {
        let (run, tenant, engine) = (&staged.run, self.leased.id, self.engine);
        let (document_id, keys) = (
            SourceState::document(tenant, staged.stem),
            engine.key_store(tenant).folder,
        );
        let mut billed = match document_id.get::<SourceState>(engine.ledger()).await? {
            Some(known) => keys.load(&known.data.billed).await?,
            None => Numbers::default(),
        };
        match run.reopenings {
            0 => *billed |= &*staged.manifest.sendable - &*staged.withheld - &**unbilled,
            _ => *billed -= &**unbilled,
        }
        let billed = keys
            .store(
                format!("sources/{:016x}", engine.random()),
                to_work_file(&billed),
                SourceState::INLINE_BYTES_MAX,
            )
            .await?;
        let mut changes = vec![document_id.put(
            Expect::Anything,
            engine.random(),
            &SourceState {
                records: Some(run.source.records),
                billed,
            },
        )];
        let document_id =
            SourceState::name_document(tenant, &run.plan.first_name, run.source.place);
        changes.push(document_id.put(Expect::Anything, engine.random(), &run.source.hash));
        Ok(changes)
    }

    /// One new table serves all the runs. Doing it again after a crash adds the same keys.
    async fn record_keys(&self, closings: &mut [Closing]) -> Result<()> {
        // The index is committed first where a commit is split, and must not get ahead of the runs.
        self.leased.save().await?;
        let (table_store, before) = (
            self.engine.key_store(self.leased.id),
            self.leased.state().tenant().tables.clone(),
        );
        let with_keys = || {
            closings.iter().filter(|closing| {
                closing.changes_keys() && closing.staged.manifest.claims.entries > 0
            })
        };
        let count = with_keys()
            .map(|closing| closing.staged.manifest.claims.entries)
            .sum();
        let mut tables = before.clone();
        if count > 0 {
            let inputs = with_keys().map(|closing| {
                Input::new(
                    &closing.staged.work,
                    &closing.staged.manifest.claims,
                    |claim| closing.entry(claim),
                )
            });
            tables = merge_into_index(
                &table_store,
                &before,
                inputs.collect(),
                count,
                &*self.engine.ports.clock,
            )
            .await?;
        }
        {
            let (mut state, now) = (self.leased.state(), self.engine.now());
            state.tenant_mut().tables.clone_from(&tables);
            for Closing {
                staged,
                billed_any,
                changes,
                ..
            } in closings
            {
                if let Some(stream) = state
                    .tenant_mut()
                    .streams
                    .get_mut(&staged.run.plan.first_name)
                    .filter(|_| *billed_any)
                {
                    stream.note_billed(&staged.run);
                }
                state.commit_together(std::mem::take(changes));
                let run = state.run_mut(staged.run.id);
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
                lock(&self.staged).remove(&run.id);
            }
        }
        self.leased.save().await?;
        self.engine
            .delete_merged_tables(self.leased.id, &before, &tables)
            .await;
        Ok(())
    }

    /// Every step can be repeated, and the run stays among the open work until the last is done.
    pub async fn finish(&self, id: RunId) -> Result<()> {
        // Its files go only once the ledger says that they are no longer needed.
        self.leased.save().await?;
        let (engine, mut run) = (self.engine, self.leased.state().run(id).clone());
        if !self.send_responses(&run).await? {
            return Ok(());
        }
        run.phase = Phase::Closed;
        let receipt = run.receipt(engine.now());
        engine.write_receipt(&receipt).await?;
        if let Some(handover) = run.work.handover.take() {
            engine.folder(handover).clear().await?;
        }
        let doubt = DocumentId {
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
            changes.push(open::document(&target.vendor, open::HANDOVER, child).put(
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
        changes.push(Run::history_document(id).put(Expect::Anything, engine.random(), &run));
        self.leased.state().retire(id, changes);
        self.leased.save().await?;
        engine.ports.observer.finished(&receipt);
        Ok(())
    }

    /// `false`: time ran out. A part is deleted once it is sent, so the next worker goes on from there.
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
        self.billed_any || self.staged.run.reopenings > 0 && !self.unbilled.is_empty()
    }

    /// What a claim leaves in the index. A record in doubt keeps its keys until it is resolved.
    fn entry(&self, claim: KeyEntry) -> Option<KeyEntry> {
        let StagedRun {
            run,
            withheld,
            verdicts,
            ..
        } = &*self.staged;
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
        Some(KeyEntry {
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
