//! One pass of one window: commit, send or read back, checkpoint, publish.

mod publish;
mod rules;
mod sender;

use meterpost_core::OnError;

use self::publish::publish;
use self::rules::{next_due, resolve};
use self::sender::Sender;
use super::schedule::SMALL_WINDOW_BYTES;
use crate::deliver::worker::{TenantWorker, shortened};
use crate::run::Window;
use crate::run::files::doubt_file;
use crate::safeguard::Safeguard;
use crate::stored::journal::{Batch, EntryResult, Event, EventKind, Journal};
use crate::stored::run::{ReservedSlot, Run, Sending, WindowState};
use crate::stored::work::INLINE_IN_DOCUMENT_BYTES;
use crate::stored::{from_work_file, to_work_file};
use crate::{Outcome, Result, RunId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PassKind {
    /// Needs no vendor: a journal is to be published, or the window sends nothing.
    Account,
    Check,
    Send,
}

impl TenantWorker<'_> {
    pub async fn pass(&self, id: RunId, number: u32, pass_kind: PassKind) -> Result<()> {
        let staged = self.load(id).await?;
        let state = self.leased.state().run(id).work.windows[&number].clone();
        let window = Window::read(&staged, number).await?;
        let mut journal = match &state.journal {
            Some(blob) => {
                let last: Journal = staged.work.folder.load(blob).await?;
                window.check(&last.batches)?;
                if state.unpublished {
                    return self
                        .publish(&window, state.passes, &last, Safeguard::Republish.is_on())
                        .await;
                }
                Journal {
                    batches: last.batches,
                    ..Journal::default()
                }
            }
            None => self.first_journal(&window).await?,
        };

        let live = self.connections.of(self.leased.state().run(id));
        let settle = live.as_ref().map(|live| live.endpoint.connection.settle);
        let key_stem = format!("mp-{id}-{number}-{}", state.passes);
        if let Some(sending) = &state.sending {
            let chosen = Sender::chosen(&window, &journal.batches, sending);
            for (batch, _) in journal
                .batches
                .iter_mut()
                .zip(chosen)
                .filter(|(_, chosen)| *chosen)
            {
                batch.address(sending, &key_stem, staged.rules);
                batch.lose(
                    sending.lost.unwrap_or_else(|| self.engine.now()),
                    staged.rules,
                    settle.unwrap_or_default(),
                    staged.run.plan.overwrite,
                );
            }
        }

        if let Some(live) =
            live.filter(|_| pass_kind != PassKind::Account && !journal.batches.is_empty())
        {
            let marker_field = live.endpoint.destination.marker_field().into();
            let (sender, batches) = (
                Sender::new(self, &window, live),
                std::mem::take(&mut journal.batches),
            );
            journal.batches = match pass_kind {
                PassKind::Send => {
                    sender
                        .send(
                            batches,
                            &self.commit_sending(id, number, marker_field).await?,
                            &key_stem,
                        )
                        .await
                }
                _ => sender.check(batches).await,
            };
            journal.batches.sort_by_key(|batch| batch.entries[0]);
            journal.events.extend(sender.into_events());
        }
        journal.at = self.engine.now();
        let reserved = settle.map_or(state.reserved, |settle| {
            self.reserved(&window, &journal.batches, settle)
        });
        self.checkpoint(&window, state.passes + 1, &journal, reserved)
            .await?;
        self.publish(&window, state.passes + 1, &journal, true)
            .await
    }

    async fn first_journal(&self, window: &Window<'_>) -> Result<Journal> {
        let (run, now) = (&window.staged.run, self.engine.now());
        let Some(resolution) = &run.resolution else {
            let unsent = |(&entry, reason): (&u32, &String)| {
                if run.plan.on_error == OnError::Stop {
                    self.stop_stream(run, reason.clone());
                }
                let results = vec![EntryResult::because(Outcome::Rejected, reason)];
                Event {
                    kind: EventKind::Unsent,
                    time: now,
                    entries: vec![entry],
                    results,
                    ..Event::default()
                }
            };
            return Ok(Journal {
                first: true,
                at: now,
                events: window.unsendable.iter().map(unsent).collect(),
                batches: window.first_batches(),
            });
        };
        let in_doubt: Vec<Batch> = from_work_file(
            &window
                .staged
                .work
                .folder
                .get(&doubt_file(window.number))
                .await?,
        )?;
        window.check(&in_doubt)?;
        let covers = |entry| {
            resolution.markers.is_empty()
                || resolution
                    .markers
                    .iter()
                    .any(|marker| marker == window.marker(entry))
        };
        let mut journal = Journal::default();
        for batch in &in_doubt {
            let decided = resolve(batch, resolution, covers, now);
            journal.events.push(Event {
                results: decided.results,
                ..Event::of(EventKind::Decision, batch, now)
            });
            journal.batches.extend(decided.next);
        }
        Ok(journal)
    }

    async fn commit_sending(
        &self,
        id: RunId,
        number: u32,
        marker_field: String,
    ) -> Result<Sending> {
        let fresh = !Self::is_failing(self.leased.state().tenant().failing);
        let sending = Sending {
            at: self.engine.now(),
            fresh,
            marker_field,
            lost: None,
        };
        if Safeguard::CommitBeforeSending.is_on() {
            self.leased
                .state()
                .run_mut(id)
                .work
                .windows
                .get_mut(&number)
                .expect("it is open")
                .sending = Some(sending.clone());
            self.leased.save().await?;
        }
        Ok(sending)
    }

    /// As many as the limiter has slots already shut it, so the latest of them say it all.
    fn reserved(
        &self,
        window: &Window<'_>,
        batches: &[Batch],
        settle: std::time::Duration,
    ) -> Vec<ReservedSlot> {
        let now = self.engine.now();
        let mut reserved: Vec<_> = batches
            .iter()
            .filter_map(|batch| batch.reserved_slot(window.lane(batch), settle))
            .filter(|reserved_slot| reserved_slot.until > now)
            .collect();
        // A lane had one request in flight at most.
        reserved.dedup_by(|later, earlier| later.lane != 0 && later == earlier);
        reserved.sort_by_key(|reserved_slot| std::cmp::Reverse(reserved_slot.until));
        reserved.truncate(self.limiter.concurrency);
        reserved
    }

    async fn checkpoint(
        &self,
        window: &Window<'_>,
        pass: u32,
        journal: &Journal,
        reserved: Vec<ReservedSlot>,
    ) -> Result<()> {
        let (staged, number) = (window.staged, window.number);
        // A fresh name, so that a replaced worker's late write cannot land on its successor's.
        let name = format!(
            "journal-{number}-{pass}-{:08x}",
            self.engine.random() as u32
        );
        let inline_bytes_max = if staged.manifest.windows.len() <= 2 {
            INLINE_IN_DOCUMENT_BYTES
        } else {
            0
        };
        let blob = staged
            .work
            .folder
            .store(name, to_work_file(journal), inline_bytes_max)
            .await?;
        {
            let mut state = self.leased.state();
            let run = state.run_mut(staged.run.id);
            count(run, window, journal);
            let next_due = next_due(&journal.batches, |batch| window.lane(batch));
            let mut pending = journal
                .events
                .iter()
                .flat_map(|event| &event.results)
                .filter(|result| result.outcome.is_none());
            if let Some(result) = pending
                .rfind(|result| !result.reason.is_empty())
                .filter(|_| !next_due.is_empty())
            {
                run.hindrance = Some(shortened(result.reason.clone()));
            } else if journal.batches.iter().any(|batch| batch.running) && run.hindrance.is_none() {
                run.hindrance = Some("requests were cut off; what the vendor does not show after `settle` goes again".into());
            }
            self.limiter.set_reserved(run.id, number, reserved.clone());
            run.work.windows.insert(
                number,
                WindowState {
                    passes: pass,
                    journal: Some(blob),
                    unpublished: true,
                    sending: None,
                    next_due,
                    reserved,
                },
            );
        }
        self.leased.save().await
    }

    async fn publish(
        &self,
        window: &Window<'_>,
        pass: u32,
        journal: &Journal,
        writes: bool,
    ) -> Result<()> {
        let (id, number) = (window.staged.run.id, window.number);
        if writes {
            let is_large =
                window.staged.manifest.windows[number as usize].bytes > SMALL_WINDOW_BYTES;
            let _turn = self.publishing.acquire_many(is_large.into()).await;
            publish(self.engine, window, pass, journal).await?;
        }
        {
            // This waits for the next commit: publishing twice writes the same bytes.
            let mut state = self.leased.state();
            let run = state.run_mut(id);
            let open = run.work.windows.get_mut(&number).expect("it is open");
            open.unpublished = false;
            if open.next_due.is_empty() {
                run.work.windows.remove(&number);
            }
            if run
                .work
                .windows
                .values()
                .all(|open| open.journal.is_none() || open.next_due.is_empty())
            {
                run.hindrance = None;
            }
        }
        self.engine.ports.observer.progressed(&self.receipt(id));
        Ok(())
    }
}

/// Moves a pass's records from pending, or in a resolution from in doubt, to their outcomes.
fn count(run: &mut Run, window: &Window<'_>, journal: &Journal) {
    let from = run.resolution.as_ref().map(|_| Outcome::InDoubt);
    let tally = &mut run.tally;
    for ((outcome, _), amount) in window.withheld.iter().filter(|_| journal.first) {
        tally.shift(amount, None, *outcome);
    }
    for event in &journal.events {
        for (&entry, result) in event.entries.iter().zip(&event.results) {
            let (entry, Some(outcome)) = (&window.entries[entry as usize], result.outcome) else {
                continue;
            };
            tally.shift(&entry.amount, from, outcome);
            if outcome == Outcome::Delivered {
                tally.round(&entry.amount, entry.quantity.into());
                tally.records.updated += u64::from(entry.update);
            }
        }
    }
}
