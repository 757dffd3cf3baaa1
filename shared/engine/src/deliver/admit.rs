//! Admission: a queued run claims its keys, and learns which of its rows are new.
//!
//! A key is never claimed by two active runs: the later one waits until the earlier has closed and
//! the index says what was billed.

use std::sync::Arc;

use meterpost_core::{KeyKind, OnError};

use super::guard::vet;
use super::holder::{Holder, shortened};
use super::loaded::Loaded;
use super::lock;
use super::survey::Surveyed;
use crate::keys::Judge;
use crate::safeguard::Safeguard;
use crate::stored::notes::Verdicts;
use crate::stored::run::{Origin, Phase, Run};
use crate::stored::tenant::{SourceState, StreamState};
use crate::stored::work::INLINE_IN_DOCUMENT_BYTES;
use crate::stored::{Numbers, to_work_file};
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

impl Holder<'_> {
    pub async fn admit_all(&self, ids: Vec<RunId>) -> Vec<(RunId, Result<Admission>)> {
        let (mut results, mut streams_behind) = (Vec::new(), Vec::new());
        for id in ids {
            let (run, is_stopped) = {
                let state = self.tenure.state();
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
        let (id, loaded) = (run.id, Loaded::read(self.engine, run).await?);
        let bills = loaded.rules.shape != Shape::Queries;
        if bills
            && Safeguard::ActiveClaims.is_on()
            && let Some(blocker) = self.overlap(&loaded).await?
        {
            self.tenure.state().run_mut(id).hindrance = Some(format!(
                "run {blocker} has some of the same records, and goes first"
            ));
            return Ok(Admission::BlockedBy(blocker));
        }
        let ruling = if bills {
            self.rule(&loaded).await?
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
                loaded
                    .work
                    .folder
                    .store(name, to_work_file(&verdicts), INLINE_IN_DOCUMENT_BYTES)
                    .await?,
            );
        }
        let rejected = loaded.rejected(&verdicts);
        if refusal.is_none() && rejected > 0 && loaded.run.plan.on_error == OnError::Stop {
            let first = loaded
                .notes
                .first_rejection
                .as_ref()
                .map_or(String::new(), |first| format!(", such as {first}"));
            self.stop_stream(
                &loaded.run,
                format!("{rejected} of its records could not be sent{first}"),
            );
        }

        // This need not be committed yet: whatever the run does next commits it first.
        let mut state = self.tenure.state();
        if let Some(stream) = stream {
            state
                .tenant_mut()
                .streams
                .insert(loaded.run.plan.first_name.clone(), stream);
        }
        state.queued.remove(&id);
        state.admitted.insert(id);
        let run = state.run_mut(id);
        (run.phase, run.tenant, run.refusal, run.hindrance) =
            (Phase::Active, Some(self.tenure.id), refusal, None);
        (run.work.verdicts, run.work.survey) = (blob, None);
        if !run.logs_every_row() {
            let set_aside = (0..)
                .zip(&loaded.notes.windows)
                .filter(|(_, window)| window.set_aside);
            run.work.unopened = Numbers(set_aside.map(|(number, _)| number).collect());
        }
        lock(&self.loaded).insert(id, Arc::new(loaded.with_verdicts(run.clone(), verdicts)));
        Ok(Admission::Done)
    }

    /// An active run that claims any of the same keys.
    async fn overlap(&self, loaded: &Loaded) -> Result<Option<RunId>> {
        let (run, mut rivals) = (&loaded.run, Vec::new());
        {
            let state = self.tenure.state();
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
            loaded.notes.claims.chunks()
        } {
            let keys: Vec<Key> = loaded
                .work
                .read(&loaded.notes.claims, chunk)
                .await?
                .iter()
                .map(|claim| claim.key)
                .collect();
            for &id in &rivals {
                let rival = self.load(id).await?;
                if rival
                    .work
                    .find(std::slice::from_ref(&rival.notes.claims), &keys)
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

    async fn rule(&self, loaded: &Loaded) -> Result<Ruling> {
        let (run, plan) = (&loaded.run, &loaded.run.plan);
        if run.source.messages && !matches!(plan.key, KeyKind::Fields(_)) {
            return Ok(Ruling::Refused(
                "these records came in messages, which need `key: [fields]`".into(),
            ));
        }
        let (vetted, mut index) = {
            let state = self.tenure.state();
            (vet(run, &state), state.tenant().tables.clone())
        };
        let mut stream = match vetted {
            Ok(stream) => stream,
            Err(reason) => return Ok(Ruling::Refused(reason)),
        };
        let Some(link) = self
            .links
            .of(run)
            .filter(|link| link.tenant == self.tenure.id)
        else {
            return Ok(Ruling::Later);
        };
        stream.surveyed = match self.survey(loaded, &link, stream.surveyed).await? {
            Surveyed::Clear(surveyed) => surveyed,
            Surveyed::Refused(reason) => return Ok(Ruling::Refused(reason)),
            Surveyed::Later => return Ok(Ruling::Later),
        };
        if !Safeguard::KeyIndex.is_on() {
            index.clear();
        }
        let judge = Judge::new(plan, stream.forgotten_before(run, self.engine.now()));
        let mut verdicts = judge
            .judge(
                &loaded.work,
                &loaded.notes.claims,
                &self.engine.key_shelf(self.tenure.id),
                &index,
            )
            .await?;
        if plan.key == KeyKind::Source
            && let Some(reason) = self.judge_source(loaded, &mut verdicts).await?
        {
            return Ok(Ruling::Refused(reason));
        }
        Ok(Ruling::Admitted(Some(stream), Box::new(verdicts)))
    }

    /// Under `key: source` a corrected file is another file, so nothing may invite one. Returns a refusal.
    async fn judge_source(
        &self,
        loaded: &Loaded,
        verdicts: &mut Verdicts,
    ) -> Result<Option<String>> {
        let (run, ledger, tenant) = (&loaded.run, self.engine.ledger(), self.tenure.id);
        if let Some(known) = SourceState::slot(tenant, loaded.stem)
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
                .key_shelf(tenant)
                .folder
                .load(&known.data.billed)
                .await?;
            *verdicts.duplicate |= (&*loaded.notes.sendable | &*loaded.notes.rejected) & billed.0;
        }
        let delivered = SourceState::name_slot(tenant, &run.plan.first_name, run.source.place)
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
        Ok(loaded.too_many_rejected(verdicts).filter(|_| !is_replay))
    }
}

impl Loaded {
    fn rejected(&self, verdicts: &Verdicts) -> u64 {
        self.notes.rejected.difference_len(&verdicts.duplicate) + verdicts.rejected().len()
    }

    pub fn too_many_rejected(&self, verdicts: &Verdicts) -> Option<String> {
        let (rejected, allowed) = (self.rejected(verdicts), self.run.plan.max_rejected);
        let first = self
            .notes
            .first_rejection
            .as_deref()
            .unwrap_or("a marker that another record has");
        (self.run.plan.key == KeyKind::Source && rejected > allowed).then(|| {
            format!("{rejected} record(s) are rejected, and under `key: source` `max_rejected` allows {allowed}. The first: {first}")
        })
    }
}
