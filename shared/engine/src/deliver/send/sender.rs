//! Makes one pass's requests and read-backs, and gathers what happened.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use meterpost_core::OnError;

use super::rules::{Decided, Policy};
use crate::Outcome;
use crate::deliver::worker::TenantWorker;
use crate::lock::lock;
use crate::run::Window;
use crate::stored::journal::{Batch, Event, EventKind, Failures, Step};
use crate::stored::run::{ReservedSlot, Sending};
use crate::tenant::connections::LiveConnection;
use crate::tenant::limiter::SlotRequest;
use crate::vendor::{Answer, Attempt, Finding, Parcel, Trouble};

/// Past this many bytes of replies a pass starts no more requests, which bounds its journal.
const REPLY_BYTES_MAX: usize = 8 << 20;
/// Of a reply that holds no results, the log keeps this much.
const FAILED_REPLY_BYTES_MAX: usize = 32 << 10;
/// A probe that passes cannot excuse refusals for ever.
const BLOCKED_MAX: u8 = 3;
/// A longer wait for a quota shows as a pause.
const QUIET_MAX: Duration = Duration::from_secs(60);

pub struct Sender<'a> {
    worker: &'a TenantWorker<'a>,
    window: &'a Window<'a>,
    live: LiveConnection<'a>,
    policy: Policy<'a>,
    progress: Mutex<PassProgress>,
}

#[derive(Default)]
struct PassProgress {
    events: Vec<Event>,
    reply_bytes: usize,
    unstarted: usize,
    /// By the first entry of the batch that timed out.
    reserved: BTreeMap<u32, ReservedSlot>,
}

impl<'a> Sender<'a> {
    pub fn new(
        worker: &'a TenantWorker<'a>,
        window: &'a Window<'a>,
        live: LiveConnection<'a>,
    ) -> Self {
        let (staged, settle) = (window.staged, live.endpoint.connection.settle);
        let plan = &staged.run.plan;
        let policy = Policy {
            rules: staged.rules,
            retry: plan.retry,
            settle,
            overwrite: plan.overwrite,
            clock: &*worker.engine.ports.clock,
        };
        Self {
            worker,
            window,
            live,
            policy,
            progress: Mutex::default(),
        }
    }

    pub fn into_events(self) -> Vec<Event> {
        let mut events = std::mem::take(&mut lock(&self.progress).events);
        events.sort_by_key(|event| event.entries[0]);
        events
    }

    /// The batches that a pass sends: those that are due, with none before them in their lane that is not.
    pub fn chosen(window: &Window<'_>, batches: &[Batch], sending: &Sending) -> Vec<bool> {
        let mut blocked_lane = None;
        let choose = |batch: &Batch| {
            let lane = window.lane(batch);
            let chosen = batch.is_sent_in(sending) && blocked_lane != Some(lane);
            if !chosen && batch.blocks_lane() && lane != 0 {
                blocked_lane = Some(lane);
            }
            chosen
        };
        batches.iter().map(choose).collect()
    }

    /// Returns the batches that are left.
    pub async fn send(&self, batches: Vec<Batch>, sending: &Sending, key_stem: &str) -> Vec<Batch> {
        let (mut left, mut lanes) = (Vec::new(), Vec::<Vec<Batch>>::new());
        let chosen = Self::chosen(self.window, &batches, sending);
        for (batch, chosen) in batches.into_iter().zip(chosen) {
            let lane = self.window.lane(&batch);
            match lanes.last_mut() {
                _ if !chosen => {
                    lock(&self.progress).reserved.extend(
                        batch
                            .reserved_slot(lane, self.policy.settle)
                            .map(|reserved_slot| (batch.entries[0], reserved_slot)),
                    );
                    left.push(batch);
                }
                Some(last) if lane != 0 && lane == self.window.lane(&last[0]) => last.push(batch),
                _ => lanes.push(vec![batch]),
            }
        }
        lock(&self.progress).unstarted = lanes.iter().map(Vec::len).sum();
        lanes.sort_by_key(|lane| std::cmp::Reverse(lane.len()));
        let sends = stream::iter(lanes).map(|lane| self.send_lane(lane, sending, key_stem));
        // Twice the slots, so that the limiter has a choice and read-backs leave none empty.
        let sent = sends.buffer_unordered(2 * self.worker.limiter.concurrency);
        left.extend(sent.concat().await);
        left
    }

    pub async fn check(&self, batches: Vec<Batch>) -> Vec<Batch> {
        stream::iter(batches)
            .map(|batch| self.check_if_due(batch))
            .buffer_unordered(self.worker.limiter.concurrency)
            .concat()
            .await
    }

    async fn send_lane(
        &self,
        batches: Vec<Batch>,
        sending: &Sending,
        key_stem: &str,
    ) -> Vec<Batch> {
        let lane = self.window.lane(&batches[0]);
        let later = self.window.staged.manifest.windows[self.window.number as usize].lane_continues
            as usize;
        let (mut batches, mut left, mut permit) =
            (batches.into_iter().peekable(), Vec::new(), None);
        while let Some(batch) = batches.peek().filter(|batch| self.may_start(batch)) {
            let is_fresh = batch.is_fresh();
            // The longest lane first, as it decides when the run ends. Else the window nearest its end.
            let priority = match lane {
                0 => -(lock(&self.progress).unstarted as i64),
                _ => (batches.len() + later.div_ceil(self.policy.rules.request_records_max)) as i64,
            };
            permit = self
                .worker
                .limiter
                .enter(
                    SlotRequest {
                        lane,
                        priority,
                        writes: true,
                    },
                    permit.take(),
                )
                .await;
            let Some(mut batch) =
                batches.next_if(|batch| permit.is_some() && self.may_start(batch))
            else {
                break;
            };
            self.count_started(1);
            batch.address(sending, key_stem, self.policy.rules);
            let (first, mut next) = (batch.entries[0], self.attempt(batch).await);
            if !next.is_empty() {
                self.update_reserved(first, lane, &next);
                permit = None;
                let count = next.iter().map(|batch| batch.entries.len()).sum::<usize>();
                next = self.check(next).await;
                self.update_reserved(first, lane, &next);
                if is_fresh && next.iter().map(|batch| batch.entries.len()).sum::<usize>() < count {
                    // Only the reply was lost.
                    self.worker.leased.state().tenant_mut().failing = 0;
                }
            }
            let blocked = next.iter().any(Batch::blocks_lane);
            left.append(&mut next);
            if blocked {
                break;
            }
        }
        self.count_started(batches.len());
        left.extend(batches);
        left
    }

    fn may_start(&self, batch: &Batch) -> bool {
        let state = self.worker.leased.state();
        let held_back = state.stop(&self.window.staged.run).is_some()
            || batch.is_fresh() && TenantWorker::is_failing(state.tenant().failing);
        drop(state);
        !held_back
            && !self.worker.connections.is_paused(&self.live)
            && lock(&self.progress).reply_bytes < REPLY_BYTES_MAX
    }

    fn count_started(&self, batches: usize) {
        let mut progress = lock(&self.progress);
        progress.unstarted -= batches;
        if progress.unstarted == 0
            && lock(&self.worker.feeding).remove(&(self.window.staged.run.id, self.window.number))
        {
            self.worker.wake.notify_one();
        }
    }

    fn update_reserved(&self, first: u32, lane: u64, left: &[Batch]) {
        let mut progress = lock(&self.progress);
        let reserved_slot = left
            .iter()
            .find_map(|batch| batch.reserved_slot(lane, self.policy.settle));
        let before = progress.reserved.remove(&first);
        progress
            .reserved
            .extend(reserved_slot.map(|reserved_slot| (first, reserved_slot)));
        if reserved_slot != before {
            self.worker.limiter.set_reserved(
                self.window.staged.run.id,
                self.window.number,
                progress.reserved.values().copied().collect(),
            );
            self.worker.wake.notify_one();
        }
    }

    async fn attempt(&self, batch: Batch) -> Vec<Batch> {
        let (run, items) = (&self.window.staged.run, self.window.items(&batch.entries));
        let request = self.window.request(&items, &batch.marker_field);
        let idempotency_key = batch
            .unanswered_key
            .as_ref()
            .expect("it is addressed")
            .0
            .clone();
        let parcel = Parcel {
            dialect: &run.plan.dialect,
            marker_field: &batch.marker_field,
            items: &items,
        };
        let time = self.worker.engine.now();
        let Attempt {
            status,
            mut reply,
            mut answer,
            wait,
        } = self
            .live
            .call
            .send(parcel, request.clone(), &idempotency_key)
            .await;
        let took = self.worker.engine.now().duration_since(time).unsigned_abs();
        self.worker
            .engine
            .ports
            .observer
            .requested(&run.stream, items.len(), status, took);

        let enrichment = if let Answer::Enriched(members) = &mut answer {
            std::mem::take(members)
        } else {
            Vec::new()
        };
        if !matches!(answer, Answer::Rows(_) | Answer::Enriched(_))
            && reply.len() > FAILED_REPLY_BYTES_MAX
        {
            reply = reply[..FAILED_REPLY_BYTES_MAX].to_vec().into();
        }
        let blocked = if let Answer::Blocked(reason) = &answer {
            Some(reason.clone())
        } else {
            None
        };
        match wait {
            Some(wait) if blocked.is_none() || wait <= QUIET_MAX => self.worker.keep_quiet(wait),
            _ => {}
        }
        let (failures, event) = (
            batch.failures.count,
            Event::of(EventKind::Request, &batch, time),
        );
        let mut decided = self
            .policy
            .after_attempt(batch, answer, status.is_some(), wait);
        match blocked {
            Some(reason) => self.after_block(&mut decided.next[0], reason, wait).await,
            None => self.count_failing(failures, &decided),
        }
        let latency_ms = took.as_millis() as u32;
        self.record(
            Event {
                idempotency_key,
                status,
                reply,
                latency_ms,
                enrichment,
                request: Some(request),
                ..event
            },
            decided,
        )
    }

    /// Only first failures count: a few batches that always fail must not look like an outage.
    fn count_failing(&self, failures_before: u32, decided: &Decided) {
        let all_failed = decided
            .results
            .iter()
            .all(|result| matches!(result.outcome, None | Some(Outcome::Failed)))
            && decided
                .next
                .iter()
                .all(|batch| batch.failures.count > failures_before);
        let mut state = self.worker.leased.state();
        match (all_failed, state.tenant().failing) {
            // One that has no retry left has none to spare.
            (true, _) if failures_before == 0 && !decided.next.is_empty() => {
                state.tenant_mut().failing += 1
            }
            (false, 1..) => {
                state.tenant_mut().failing = 0;
                self.worker.wake.notify_one();
            }
            _ => {}
        }
    }

    /// An expired token looks like dead credentials until a probe tells them apart.
    async fn after_block(&self, batch: &mut Batch, reason: String, wait: Option<Duration>) {
        let (connections, plan) = (self.worker.connections, &self.window.staged.run.plan);
        let paused = match wait {
            Some(wait) => {
                batch.blocked = 0;
                if wait <= QUIET_MAX {
                    return;
                }
                connections
                    .pause(
                        self.live.connection(),
                        reason,
                        Some(self.worker.engine.now() + wait),
                    )
                    .await
            }
            None if batch.blocked >= BLOCKED_MAX => {
                connections
                    .pause(self.live.connection(), reason, None)
                    .await
            }
            None => {
                // Those who come while a probe is out share its result.
                let Ok(_probing) = self.worker.probing.try_lock() else {
                    return drop(self.worker.probing.lock().await);
                };
                match self.live.call.probe(Some(&plan.dialect)).await {
                    Err(trouble) if !connections.is_paused(&self.live) => {
                        connections
                            .pause_for(
                                self.live.connection(),
                                trouble,
                                plan.retry,
                                Failures::default(),
                            )
                            .await
                    }
                    _ => Ok(()),
                }
            }
        };
        // It holds in memory all the same, and the next worker would find the cause again.
        paused.unwrap_or_else(|error| tracing::warn!(%error, "cannot store a pause"));
    }

    async fn check_if_due(&self, batch: Batch) -> Vec<Batch> {
        let asked = self.worker.engine.now();
        if !matches!(batch.step, Step::Check(_)) || batch.due > asked {
            return vec![batch];
        }
        let mut findings = Vec::new();
        let trouble = self.look_up(&batch, &mut findings).await.err();
        let (read, unread) = batch.split(findings.len());
        let event = |batch: &Batch| Event::of(EventKind::ReadBack, batch, asked);
        let mut next = read.map_or(Vec::new(), |read| {
            self.record(
                event(&read),
                self.policy.after_read_back(read, findings, asked),
            )
        });
        match (unread, trouble) {
            (Some(unread), Some(Trouble::Impossible(reason))) => {
                next.extend(self.record(
                    event(&unread),
                    self.policy.without_read_back(unread, &reason),
                ));
            }
            (Some(mut unread), Some(trouble)) => {
                let (id, retry) = (self.window.staged.run.id, self.policy.retry);
                unread.due = self
                    .worker
                    .after_failed_read(id, &self.live, &trouble, retry, &mut unread.read_failures)
                    .await;
                next.push(unread);
            }
            (unread, _) => next.extend(unread),
        }
        next
    }

    /// Adds a finding for each entry in turn, until time runs out or the connection is paused.
    async fn look_up(&self, batch: &Batch, findings: &mut Vec<Finding>) -> Result<(), Trouble> {
        let impossible = |reason: &str| Trouble::Impossible(reason.into());
        let books = self
            .live
            .call
            .read_back()
            .ok_or_else(|| impossible("this vendor keeps no books"))?;
        let items = self.window.items(&batch.entries);
        for items in items.chunks(self.policy.rules.look_up_records_max) {
            let permit = self.worker.limiter.enter(SlotRequest::READ, None).await;
            if permit.is_none() || self.worker.connections.is_paused(&self.live) {
                break;
            }
            let parcel = Parcel {
                dialect: &self.window.staged.run.plan.dialect,
                marker_field: &batch.marker_field,
                items,
            };
            let found = books.find(parcel).await?;
            if found.len() != items.len() {
                return Err(impossible("the look-up gave the wrong number of results"));
            }
            findings.extend(found);
        }
        Ok(())
    }

    fn record(
        &self,
        event: Event,
        Decided {
            results,
            next,
            held,
        }: Decided,
    ) -> Vec<Batch> {
        let run = &self.window.staged.run;
        let error = results
            .iter()
            .find(|result| result.outcome.is_some_and(Outcome::is_unbilled));
        let error = error
            .filter(|_| run.plan.on_error == OnError::Stop)
            .map(|result| result.reason.clone());
        if let Some(reason) = held
            .filter(|_| self.policy.rules.stop_at_held)
            .or(error)
            .filter(|_| run.reopenings == 0)
        {
            self.worker.stop_stream(run, reason);
        }
        if event.kind == EventKind::Request || results.iter().any(|result| result.outcome.is_some())
        {
            let mut progress = lock(&self.progress);
            progress.reply_bytes += event.reply.len()
                + event
                    .enrichment
                    .iter()
                    .map(|(_, value)| value.len())
                    .sum::<usize>();
            progress.events.push(Event { results, ..event });
        }
        next
    }
}

impl Event {
    pub fn of(kind: EventKind, batch: &Batch, time: Timestamp) -> Self {
        Self {
            kind,
            time,
            entries: batch.entries.clone(),
            marker_field: batch.marker_field.clone(),
            ..Self::default()
        }
    }
}

impl TenantWorker<'_> {
    /// Says when to read again. What cannot be read stays pending, so in the end the connection pauses.
    pub async fn after_failed_read(
        &self,
        id: crate::RunId,
        live: &LiveConnection<'_>,
        trouble: &Trouble,
        retry: meterpost_core::Retry,
        failures: &mut Failures,
    ) -> Timestamp {
        let reason = format!("cannot read the vendor's books: {trouble}");
        self.leased.state().run_mut(id).hindrance =
            Some(crate::deliver::worker::shortened(reason.clone()));
        if let Trouble::Passing { wait, .. } = trouble {
            wait.inspect(|wait| self.keep_quiet(*wait));
            if let Some(due) = failures.add_read(retry, *wait, &*self.engine.ports.clock) {
                return due;
            }
        }
        *failures = Failures::default();
        let paused = self
            .connections
            .pause(live.connection(), reason, None)
            .await;
        paused.unwrap_or_else(|error| tracing::warn!(%error, "cannot store a pause"));
        self.engine.now()
    }
}
