//! Admission: a queued run claims its keys, and learns which of its rows are new.
//!
//! A key is never claimed by two active runs: the later one waits until the earlier has closed and
//! the index says what was billed.

mod prior_usage;

use std::sync::Arc;

use meterpost_core::{KeyKind, OnError};

use self::prior_usage::Searched;
use crate::deliver::worker::{TenantWorker, shortened};
use crate::keys::Judge;
use crate::lock::lock;
use crate::run::StagedRun;
use crate::safeguard::Safeguard;
use crate::stored::manifest::Verdicts;
use crate::stored::run::{Origin, Phase, Run};
use crate::stored::tenant::{SourceState, StreamState};
use crate::stored::work::INLINE_IN_DOCUMENT_BYTES;
use crate::stored::{Numbers, to_work_file};
use crate::tenant::stream_change::check_stream_change;
use crate::vendor::Shape;
use crate::{Key, Result, RunId};

pub enum Admission {
    Done,
    BlockedBy(RunId),
    Later,
}

enum Ruling {
    Admitted(Option<StreamState>, Box<Verdicts>),
    Refused(String),
    Later,
}

impl TenantWorker<'_> {
    pub async fn admit_all(&self, ids: Vec<RunId>) -> Vec<(RunId, Result<Admission>)> {
        let (mut results, mut streams_behind) = (Vec::new(), Vec::new());
        for id in ids {
            let (run, is_stopped) = {
                let state = self.leased.state();
                (state.run(id).clone(), state.stop(state.run(id)).is_some())
            };
            let (first_name, overwrite) = (run.plan.first_name.clone(), run.plan.overwrite);
            if is_stopped || self.is_ending() || streams_behind.contains(&first_name) {
                continue;
            }
            let admission = self.admit(run).await;
            match admission {
                Ok(Admission::Done) => self.wake.notify_one(),
                Ok(Admission::BlockedBy(_)) | Err(_) if !overwrite => {}
                _ => streams_behind.push(first_name),
            }
            results.push((id, admission));
        }
        results
    }

    async fn admit(&self, run: Run) -> Result<Admission> {
        let (id, staged) = (run.id, StagedRun::read(self.engine, run).await?);
        let bills = staged.rules.shape != Shape::Queries;
        if bills
            && Safeguard::ActiveClaims.is_on()
            && let Some(blocker) = self.overlap(&staged).await?
        {
            self.leased.state().run_mut(id).hindrance = Some(format!(
                "run {blocker} has some of the same records, and goes first"
            ));
            return Ok(Admission::BlockedBy(blocker));
        }
        let ruling = if bills {
            self.rule(&staged).await?
        } else {
            Ruling::Admitted(None, Box::default())
        };
        let (stream, verdicts, refusal) = match ruling {
            Ruling::Admitted(stream, verdicts) => (stream, *verdicts, None),
            Ruling::Refused(reason) => (None, Verdicts::default(), Some(shortened(reason))),
            Ruling::Later => return Ok(Admission::Later),
        };
        let mut blob = None;
        if !verdicts.is_empty() {
            let name = format!("verdicts-{:08x}", self.engine.random() as u32);
            blob = Some(
                staged
                    .work
                    .folder
                    .store(name, to_work_file(&verdicts), INLINE_IN_DOCUMENT_BYTES)
                    .await?,
            );
        }
        let rejected = staged.rejected(&verdicts);
        if refusal.is_none() && rejected > 0 && staged.run.plan.on_error == OnError::Stop {
            let first = staged
                .manifest
                .first_rejection
                .as_ref()
                .map_or(String::new(), |first| format!(", such as {first}"));
            self.stop_stream(
                &staged.run,
                format!("{rejected} of its records could not be sent{first}"),
            );
        }

        // This need not be committed yet: whatever the run does next commits it first.
        let mut state = self.leased.state();
        if let Some(stream) = stream {
            state
                .tenant_mut()
                .streams
                .insert(staged.run.plan.first_name.clone(), stream);
        }
        state.queued.remove(&id);
        state.admitted.insert(id);
        let run = state.run_mut(id);
        (run.phase, run.tenant, run.refusal, run.hindrance) =
            (Phase::Active, Some(self.leased.id), refusal, None);
        (run.work.verdicts, run.work.prior_usage) = (blob, None);
        if !run.logs_every_row() {
            let set_aside = (0..)
                .zip(&staged.manifest.windows)
                .filter(|(_, window)| window.set_aside);
            run.work.unopened = Numbers(set_aside.map(|(number, _)| number).collect());
        }
        lock(&self.staged).insert(id, Arc::new(staged.with_verdicts(run.clone(), verdicts)));
        Ok(Admission::Done)
    }

    /// An active run that claims any of the same keys.
    async fn overlap(&self, staged: &StagedRun) -> Result<Option<RunId>> {
        let (run, mut rivals) = (&staged.run, Vec::new());
        {
            let state = self.leased.state();
            for other in state
                .admitted
                .iter()
                .map(|id| state.run(*id))
                .filter(|other| other.phase == Phase::Active && other.refusal.is_none())
            {
                let same_stream = other.plan.first_name == run.plan.first_name;
                let same_file =
                    other.source.hash == run.source.hash || other.source.place == run.source.place;
                if same_stream && same_file && run.plan.key == KeyKind::Source {
                    return Ok(Some(other.id));
                }
                if same_stream || other.plan.users_markers && run.plan.users_markers {
                    rivals.push(other.id);
                }
            }
        }
        for chunk in 0..if rivals.is_empty() {
            0
        } else {
            staged.manifest.claims.chunks()
        } {
            let keys: Vec<Key> = staged
                .work
                .read(&staged.manifest.claims, chunk)
                .await?
                .iter()
                .map(|claim| claim.key)
                .collect();
            for &id in &rivals {
                let rival = self.load(id).await?;
                if rival
                    .work
                    .find(std::slice::from_ref(&rival.manifest.claims), &keys)
                    .await?
                    .iter()
                    .any(Option::is_some)
                {
                    return Ok(Some(id));
                }
            }
        }
        Ok(None)
    }

    async fn rule(&self, staged: &StagedRun) -> Result<Ruling> {
        let (run, plan) = (&staged.run, &staged.run.plan);
        if run.source.messages && !matches!(plan.key, KeyKind::Fields(_)) {
            return Ok(Ruling::Refused(
                "these records came in messages, which need `key: [fields]`".into(),
            ));
        }
        let (checked, mut index) = {
            let state = self.leased.state();
            (
                check_stream_change(run, &state),
                state.tenant().tables.clone(),
            )
        };
        let mut stream = match checked {
            Ok(stream) => stream,
            Err(reason) => return Ok(Ruling::Refused(reason)),
        };
        let Some(live) = self
            .connections
            .of(run)
            .filter(|live| live.tenant == self.leased.id)
        else {
            return Ok(Ruling::Later);
        };
        stream.searched = match self
            .search_prior_usage(staged, &live, stream.searched)
            .await?
        {
            Searched::Clear(searched) => searched,
            Searched::Refused(reason) => return Ok(Ruling::Refused(reason)),
            Searched::Later => return Ok(Ruling::Later),
        };
        if !Safeguard::KeyIndex.is_on() {
            index.clear();
        }
        let judge = Judge::new(plan, stream.forgotten_before(run, self.engine.now()));
        let mut verdicts = judge
            .judge(
                &staged.work,
                &staged.manifest.claims,
                &self.engine.key_store(self.leased.id),
                &index,
            )
            .await?;
        if plan.key == KeyKind::Source
            && let Some(reason) = self.judge_source(staged, &mut verdicts).await?
        {
            return Ok(Ruling::Refused(reason));
        }
        Ok(Ruling::Admitted(Some(stream), Box::new(verdicts)))
    }

    /// Under `key: source` a corrected file is another file, so nothing may invite one. Returns a refusal.
    async fn judge_source(
        &self,
        staged: &StagedRun,
        verdicts: &mut Verdicts,
    ) -> Result<Option<String>> {
        let (run, ledger, tenant) = (&staged.run, self.engine.ledger(), self.leased.id);
        if let Some(known) = SourceState::document(tenant, staged.stem)
            .get::<SourceState>(ledger)
            .await?
            .filter(|_| Safeguard::KeyIndex.is_on())
        {
            if let Some(records) = known
                .data
                .records
                .filter(|records| *records != run.source.records)
            {
                return Ok(Some(format!(
                    "this file gave {records} records when it was delivered and gives {} now, so under `key: source` \
                     its rows cannot be told apart. Restore the stream's `input` settings",
                    run.source.records
                )));
            }
            let billed: Numbers = self
                .engine
                .key_store(tenant)
                .folder
                .load(&known.data.billed)
                .await?;
            *verdicts.duplicate |=
                (&*staged.manifest.sendable | &*staged.manifest.rejected) & billed.0;
        }
        let delivered = SourceState::name_document(tenant, &run.plan.first_name, run.source.place)
            .get::<Key>(ledger)
            .await?;
        if delivered.is_some_and(|delivered| delivered.data != run.source.hash) {
            return Ok(Some(format!(
                "`{}` was delivered before with other content, and under `key: source` its old rows would be billed \
                 again. If all its rows are new, give it a new name; if not, use `key: [fields]` or `key: content`",
                run.source.name
            )));
        }
        // A replay is all errors, and no corrected file can follow from refusing it.
        let is_replay = matches!(run.origin, Origin::Replay(_));
        Ok(staged.too_many_rejected(verdicts).filter(|_| !is_replay))
    }
}
