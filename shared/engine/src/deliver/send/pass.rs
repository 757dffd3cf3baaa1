//! One pass over one window: commit, send or read back, checkpoint, publish.

use std::time::Duration;

use meterpost_core::OnError;

use super::publish::publish;
use super::requests::Sender;
use super::rules::{chosen, next_due, resolve};
use super::witness::drop_needless_witnesses;
use crate::run::files::doubt_file;
use crate::run::{RunKind, Window};
use crate::safeguard::Safeguard;
use crate::stored::journal::{Batch, EntryResult, Event, EventKind, Journal, Step};
use crate::stored::run::{ReservedSlot, Resolution, Run, Sending, WindowState, shortened};
use crate::stored::to_work_file;
use crate::stored::work::Blob;
use crate::tenant::LeasedTenant;
use crate::{Outcome, Result, RunId};

/// A window of this size takes so little memory that it waits for none.
pub const SMALL_WINDOW_BYTES: u32 = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PassKind {
    /// Needs no vendor: a journal is to be published, or the window sends nothing.
    Account,
    ReadBack,
    Send,
}

struct Pass<'a> {
    tenant: &'a LeasedTenant<'a>,
    window: &'a Window<'a>,
}

pub async fn run_pass(
    tenant: &LeasedTenant<'_>,
    id: RunId,
    number: u32,
    kind: PassKind,
) -> Result<()> {
    let staged = tenant.staged(id).await?;
    let stored = tenant.state().run(id).work.windows[&number].clone();
    let window = &Window::read(&staged, number).await?;
    let pass = Pass { tenant, window };
    let mut journal = match (&stored.journal, &staged.run.kind) {
        (Some(blob), _) => {
            let last: Journal = staged.work.folder.load(blob).await?;
            window.check(&last.batches)?;
            if stored.unpublished {
                return pass
                    .publish(stored.passes, &last, Safeguard::Republish.is_on())
                    .await;
            }
            Journal {
                batches: last.batches,
                ..Journal::default()
            }
        }
        (None, RunKind::Resolution(resolution)) => pass.resolve_doubts(resolution).await?,
        (None, _) => pass.first_journal(),
    };

    let live = tenant.connection(tenant.state().run(id));
    let settle = live.as_ref().map(|live| live.endpoint.connection.settle);
    let key_stem = format!("mp-{id}-{number}-{}", stored.passes);
    if let Some(sending) = &stored.sending {
        let lost = sending.lost.unwrap_or_else(|| tenant.engine.now());
        let chosen = chosen(&journal.batches, sending, |batch| window.lane(batch));
        for (batch, _) in journal
            .batches
            .iter_mut()
            .zip(chosen)
            .filter(|(_, chosen)| *chosen)
        {
            batch.address(sending, &key_stem, staged.rules);
            batch.lose(
                lost,
                staged.rules,
                settle.unwrap_or_else(|| longest_settle(tenant)),
                staged.run.plan.overwrite,
            );
        }
    }

    if let Some(live) = live.filter(|_| kind != PassKind::Account && !journal.batches.is_empty()) {
        let marker_field = live.endpoint.destination.marker_field();
        // A pass either sends all that is due, as a successor will assume, or only reads.
        let sends = kind == PassKind::Send
            && !pass
                .hold_back_shown(&mut journal.batches, marker_field)
                .await?;
        let sender = Sender::new(tenant, window, live);
        let batches = std::mem::take(&mut journal.batches);
        journal.batches = if sends {
            let sending = pass.commit_sending(marker_field.into()).await?;
            sender.send(batches, &sending, &key_stem).await
        } else {
            sender.read_back(batches).await
        };
        journal.batches.sort_by_key(|batch| batch.entries[0]);
        journal.events.extend(sender.into_events());
    }
    journal.at = tenant.engine.now();
    let reserved = settle.map_or(stored.reserved, |settle| {
        pass.reserved_slots(&journal.batches, settle)
    });
    pass.checkpoint(stored.passes + 1, &journal, reserved)
        .await?;
    pass.publish(stored.passes + 1, &journal, true).await
}

/// Notes that a window's pass, if it was sending, will have no checkpoint. Any of its requests
/// may still be running, so it reserves every slot until they are read back.
pub fn give_up_pass(tenant: &LeasedTenant<'_>, id: RunId, number: u32) {
    let mut state = tenant.state();
    let run = state.run(id);
    let sending = run
        .work
        .windows
        .get(&number)
        .and_then(|window| window.sending.as_ref());
    if sending.is_none_or(|sending| sending.lost.is_some()) {
        return;
    }
    let settle = match tenant.connection(run) {
        Some(live) if live.call.read_back().is_none() => Duration::ZERO,
        Some(live) => live.endpoint.connection.settle,
        None => longest_settle(tenant),
    };
    let now = tenant.engine.now();
    let window = open_window(state.run_mut(id), number);
    window.sending.as_mut().expect("just seen").lost = Some(now);
    window.reserved = vec![
        ReservedSlot {
            lane: 0,
            until: now + settle
        };
        tenant.limiter.concurrency
    ];
    tenant
        .limiter
        .reserve_for_window(id, number, window.reserved.clone());
}

/// For a run that has no working connection just now.
fn longest_settle(tenant: &LeasedTenant<'_>) -> Duration {
    let endpoints = tenant.connections.endpoints();
    let settles = endpoints.map(|endpoint| endpoint.connection.settle);
    settles.max().unwrap_or_default()
}

fn open_window(run: &mut Run, number: u32) -> &mut WindowState {
    run.work
        .windows
        .get_mut(&number)
        .expect("only an open window has a pass")
}

impl Pass<'_> {
    fn first_journal(&self) -> Journal {
        let run = &self.window.staged.run;
        let now = self.tenant.engine.now();
        let unsent = |(&entry, reason): (&u32, &String)| {
            if run.plan.on_error == OnError::Stop {
                self.tenant.stop_stream(run, reason.clone());
            }
            Event {
                kind: EventKind::Unsent,
                time: now,
                entries: vec![entry],
                results: vec![EntryResult::because(Outcome::Rejected, reason)],
                ..Event::default()
            }
        };
        Journal {
            first: true,
            at: now,
            events: self.window.unsendable.iter().map(unsent).collect(),
            batches: self.window.first_batches(),
        }
    }

    async fn resolve_doubts(&self, resolution: &Resolution) -> Result<Journal> {
        let Self { window, tenant } = self;
        let file = Blob::File(doubt_file(window.number));
        let in_doubt: Vec<Batch> = window.staged.work.folder.load(&file).await?;
        window.check(&in_doubt)?;
        let markers = &resolution.markers;
        let covers = |entry| {
            markers.is_empty() || markers.iter().any(|marker| marker == window.marker(entry))
        };
        let now = tenant.engine.now();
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

    /// Has unsent batches read back if the books showed any of their rows. `true`: there are some.
    async fn hold_back_shown(&self, batches: &mut [Batch], marker_field: &str) -> Result<bool> {
        let Self { window, tenant } = self;
        let staged = window.staged;
        let shown = tenant.state().run(staged.run.id).work.shown.clone();
        let Some(shown) =
            shown.filter(|_| !staged.rules.refuses_repeats && Safeguard::ShownRows.is_on())
        else {
            return Ok(false);
        };
        let rows = staged.shown_rows(Some(&shown)).await?;
        let is_shown = |entry: &u32| {
            let ordinal = window.entries[*entry as usize].ordinal;
            rows.as_ref().is_none_or(|rows| rows.contains(ordinal))
        };
        let mut any = false;
        for batch in batches {
            // What was not due by then cannot have been sent, and a read-back leaves it so.
            if batch.step == Step::Send
                && batch.due < shown.at
                && batch.entries.iter().any(is_shown)
            {
                if batch.marker_field.is_empty() {
                    batch.marker_field = marker_field.into();
                }
                batch.check_before_sending(shown.at);
                any = true;
            }
        }
        Ok(any)
    }

    async fn commit_sending(&self, marker_field: String) -> Result<Sending> {
        let Self { window, tenant } = self;
        let sending = Sending {
            at: tenant.engine.now(),
            fresh: !tenant.state().is_breaker_open(),
            marker_field,
            lost: None,
        };
        if Safeguard::CommitBeforeSending.is_on() {
            let id = window.staged.run.id;
            open_window(tenant.state().run_mut(id), window.number).sending = Some(sending.clone());
            tenant.lease.save_run(id).await?;
        }
        Ok(sending)
    }

    /// As many as the limiter has slots already shut it, so the latest of them say it all.
    fn reserved_slots(&self, batches: &[Batch], settle: Duration) -> Vec<ReservedSlot> {
        let now = self.tenant.engine.now();
        let mut slots: Vec<_> = batches
            .iter()
            .filter_map(|batch| batch.reserved_slot(self.window.lane(batch), settle))
            .filter(|slot| slot.until > now)
            .collect();
        // A lane had one request in flight at most.
        slots.dedup_by(|later, earlier| later.lane != 0 && later == earlier);
        slots.sort_by_key(|slot| std::cmp::Reverse(slot.until));
        slots.truncate(self.tenant.limiter.concurrency);
        slots
    }

    async fn checkpoint(
        &self,
        passes: u32,
        journal: &Journal,
        reserved: Vec<ReservedSlot>,
    ) -> Result<()> {
        let Self { window, tenant } = self;
        let Window { staged, number, .. } = **window;
        // A fresh name, so that a replaced worker's late write cannot land on its successor's.
        let name = format!(
            "journal-{number}-{passes}-{:08x}",
            tenant.engine.random() as u32
        );
        let is_small_run = staged.manifest.windows.len() <= 2;
        let inline_bytes_max = if is_small_run {
            tenant.engine.inline_bytes_max()
        } else {
            0
        };
        let blob = staged
            .work
            .folder
            .store(name, to_work_file(journal), inline_bytes_max)
            .await?;
        {
            let mut state = tenant.state();
            let run = state.run_mut(staged.run.id);
            self.count(run, journal);
            let next_due = next_due(&journal.batches, |batch| window.lane(batch));
            let mut results = journal.events.iter().flat_map(|event| &event.results);
            let pending =
                results.rfind(|result| result.outcome.is_none() && !result.reason.is_empty());
            if let Some(result) = pending.filter(|_| !next_due.is_empty()) {
                run.hindrance = Some(shortened(result.reason.clone()));
            } else if journal.batches.iter().any(|batch| batch.running) && run.hindrance.is_none() {
                run.hindrance = Some("requests were cut off; what the vendor does not show after `settle` goes again".into());
            }
            tenant
                .limiter
                .reserve_for_window(run.id, number, reserved.clone());
            *open_window(run, number) = WindowState {
                passes,
                journal: Some(blob),
                unpublished: true,
                sending: None,
                next_due,
                reserved,
            };
            drop_needless_witnesses(&mut state);
        }
        tenant.note_progress(staged);
        tenant.lease.save_run(staged.run.id).await
    }

    /// Moves the records from pending, or in a resolution from in doubt, to their outcomes.
    fn count(&self, run: &mut Run, journal: &Journal) {
        let window = self.window;
        let from = window
            .staged
            .run
            .kind
            .is_resolution()
            .then_some(Outcome::InDoubt);
        if journal.first {
            window.count_withheld(&mut run.tally);
            if window.has_copies {
                run.work.windows_with_copies.insert(window.number);
            }
        }
        for event in &journal.events {
            for (&entry, result) in event.entries.iter().zip(&event.results) {
                if let Some(outcome) = result.outcome {
                    window.entries[entry as usize].count(&mut run.tally, from, outcome);
                }
            }
        }
    }

    async fn publish(&self, passes: u32, journal: &Journal, writes: bool) -> Result<()> {
        let Self { window, tenant } = self;
        let Window { staged, number, .. } = **window;
        if writes {
            let is_large = staged.manifest.windows[number as usize].bytes > SMALL_WINDOW_BYTES;
            let _turn = tenant.publishing.acquire_many(is_large.into()).await;
            publish(tenant.engine, window, passes, journal).await?;
        }
        {
            // This waits for the next commit: publishing twice writes the same bytes.
            let mut state = tenant.state();
            let run = state.run_mut(staged.run.id);
            let open = open_window(run, number);
            open.unpublished = false;
            if open.next_due.is_empty() {
                run.work.windows.remove(&number);
            }
            let mut windows = run.work.windows.values();
            if windows.all(|open| open.journal.is_none() || open.next_due.is_empty()) {
                run.hindrance = None;
            }
        }
        tenant
            .engine
            .ports
            .observer
            .progressed(&tenant.receipt(staged.run.id));
        Ok(())
    }
}
