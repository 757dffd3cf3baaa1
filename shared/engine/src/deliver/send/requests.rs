//! Makes one pass's requests, and gathers what happened.

use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use meterpost_core::OnError;

use super::rules::{Decided, Policy, chosen};
use crate::Outcome;
use crate::lock::lock;
use crate::run::Window;
use crate::stored::journal::{Batch, Event, EventKind};
use crate::stored::run::Sending;
use crate::tenant::LeasedTenant;
use crate::tenant::connections::LiveConnection;
use crate::tenant::gathering::Exchange;
use crate::tenant::limiter::{Permit, SlotRequest};
use crate::vendor::{Answer, Attempt, Parcel};

/// Past this many bytes of replies a pass starts no more requests, which bounds its journal.
const REPLY_BYTES_MAX: usize = 8 << 20;
/// Of a reply that holds no results, the log keeps this much.
const FAILED_REPLY_BYTES_MAX: usize = 32 << 10;
/// A probe that passes cannot excuse refusals for ever.
const BLOCKED_MAX: u8 = 3;
/// A longer wait for a quota shows as a pause.
const QUIET_MAX: Duration = Duration::from_secs(60);

pub struct Sender<'a> {
    pub(super) tenant: &'a LeasedTenant<'a>,
    pub(super) window: &'a Window<'a>,
    pub(super) live: LiveConnection<'a>,
    pub(super) policy: Policy<'a>,
    progress: Mutex<PassProgress>,
}

#[derive(Default)]
struct PassProgress {
    events: Vec<Event>,
    reply_bytes: usize,
    unstarted: usize,
}

impl<'a> Sender<'a> {
    pub fn new(
        tenant: &'a LeasedTenant<'a>,
        window: &'a Window<'a>,
        live: LiveConnection<'a>,
    ) -> Self {
        let staged = window.staged;
        let plan = &staged.run.plan;
        let policy = Policy {
            rules: staged.rules,
            retry: plan.retry,
            settle: live.endpoint.connection.settle,
            overwrite: plan.overwrite,
            clock: &*tenant.engine.ports.clock,
        };
        Self {
            tenant,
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

    /// Returns the batches that are left.
    pub async fn send(&self, batches: Vec<Batch>, sending: &Sending, key_stem: &str) -> Vec<Batch> {
        let (mut left, mut lanes) = (Vec::new(), Vec::<Vec<Batch>>::new());
        let chosen = chosen(&batches, sending, |batch| self.window.lane(batch));
        for (batch, chosen) in batches.into_iter().zip(chosen) {
            let lane = self.window.lane(&batch);
            match lanes.last_mut() {
                _ if !chosen => left.push(batch),
                Some(last) if lane != 0 && lane == self.window.lane(&last[0]) => last.push(batch),
                _ => lanes.push(vec![batch]),
            }
        }
        lock(&self.progress).unstarted = lanes.iter().map(Vec::len).sum();
        lanes.sort_by_key(|lane| std::cmp::Reverse(lane.len()));
        let sends = stream::iter(lanes).map(|lane| self.send_lane(lane, sending, key_stem));
        // Twice the slots, so that the limiter has a choice and read-backs leave none empty.
        let sent = sends.buffer_unordered(2 * self.tenant.limiter.concurrency);
        left.extend(sent.concat().await);
        left
    }

    async fn send_lane(
        &self,
        mut batches: Vec<Batch>,
        sending: &Sending,
        key_stem: &str,
    ) -> Vec<Batch> {
        if matches!(&batches[..], [only] if self.may_share(only) && self.may_start(only)) {
            return self
                .send_in_company(batches.remove(0), sending, key_stem)
                .await;
        }
        let lane = self.window.lane(&batches[0]);
        let later = self.window.staged.manifest.windows[self.window.number as usize].lane_continues
            as usize;
        let (mut batches, mut left, mut permit) =
            (batches.into_iter().peekable(), Vec::new(), None);
        while batches.peek().is_some_and(|batch| self.may_start(batch)) {
            // The longest lane first, as it decides when the run ends. Else the window nearest its end.
            let priority = match lane {
                0 => -(lock(&self.progress).unstarted as i64),
                _ => (batches.len() + later.div_ceil(self.policy.rules.request_records_max)) as i64,
            };
            permit = self
                .tenant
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
            let Some(batch) = batches.next_if(|batch| permit.is_some() && self.may_start(batch))
            else {
                break;
            };
            self.count_started(1);
            let mut next;
            (next, permit) = self.send_alone(batch, sending, key_stem, permit).await;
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

    pub(super) fn may_start(&self, batch: &Batch) -> bool {
        let state = self.tenant.state();
        state
            .stop(&self.window.staged.run.plan.first_name)
            .is_none()
            && !(batch.is_fresh() && state.is_breaker_open())
            && !self.tenant.connections.is_paused(&self.live)
            && lock(&self.progress).reply_bytes < REPLY_BYTES_MAX
    }

    pub(super) fn count_started(&self, batches: usize) {
        let mut progress = lock(&self.progress);
        progress.unstarted -= batches;
        if progress.unstarted == 0 {
            let mut state = self.tenant.state();
            let passes = &mut state.activity_mut(self.window.staged.run.id).passes;
            if passes.insert(self.window.number, false) == Some(true) {
                self.tenant.wake.notify_one();
            }
        }
    }

    /// Keeps a slot for as long as the request for the batch that began with `first` may be running.
    fn reserve_slot(&self, first: u32, lane: u64, left: &[Batch]) {
        let slot = left
            .iter()
            .find_map(|batch| batch.reserved_slot(lane, self.policy.settle));
        let Window { staged, number, .. } = *self.window;
        self.tenant
            .limiter
            .reserve(staged.run.id, number, Some(first), Vec::from_iter(slot));
        self.tenant.wake.notify_one();
    }

    /// Returns what is left of the batch, and the permit unless it was given up.
    pub(super) async fn send_alone<'p>(
        &self,
        mut batch: Batch,
        sending: &Sending,
        key_stem: &str,
        permit: Option<Permit<'p>>,
    ) -> (Vec<Batch>, Option<Permit<'p>>) {
        batch.address(sending, key_stem, self.policy.rules);
        let items = self.window.items(&batch.entries);
        let request = self.window.request(&items, &batch.marker_field);
        let (key, _) = batch.unanswered_key.clone().expect("it is addressed");
        let parcel = self.parcel(&batch, &items);
        let exchange = self.exchange(parcel, request.clone(), key).await;
        self.settle(batch, exchange, Some(request), permit).await
    }

    pub(super) async fn exchange(
        &self,
        parcel: Parcel<'_>,
        request: Bytes,
        idempotency_key: String,
    ) -> Exchange {
        let engine = self.tenant.engine;
        let time = engine.now();
        let attempt = self.live.call.send(parcel, request, &idempotency_key).await;
        let took = engine.now().duration_since(time).unsigned_abs();
        let stream = &self.window.staged.run.stream;
        (engine.ports.observer).requested(stream, parcel.items.len(), attempt.status, took);
        self.keep_witness(parcel, &attempt.answer);
        Exchange {
            attempt,
            idempotency_key,
            time,
            took,
            is_last: true,
        }
    }

    /// Takes the answer, and reads back at once what that leaves open. Returns as [`Self::send_alone`].
    pub(super) async fn settle<'p>(
        &self,
        batch: Batch,
        exchange: Exchange,
        request: Option<Bytes>,
        permit: Option<Permit<'p>>,
    ) -> (Vec<Batch>, Option<Permit<'p>>) {
        let first = batch.entries[0];
        let lane = self.window.lane(&batch);
        let is_fresh = batch.is_fresh();
        let open = self.take_answer(batch, exchange, request).await;
        if open.is_empty() {
            return (open, permit);
        }
        self.reserve_slot(first, lane, &open);
        drop(permit);
        let count = |batches: &[Batch]| {
            batches
                .iter()
                .map(|batch| batch.entries.len())
                .sum::<usize>()
        };
        let count_before = count(&open);
        let left = self.read_back(open).await;
        self.reserve_slot(first, lane, &left);
        if is_fresh && count(&left) < count_before {
            // Only the reply was lost.
            self.tenant.state().reset_breaker();
        }
        (left, None)
    }

    async fn take_answer(
        &self,
        batch: Batch,
        exchange: Exchange,
        request: Option<Bytes>,
    ) -> Vec<Batch> {
        let Attempt {
            status,
            mut reply,
            mut answer,
            wait,
        } = exchange.attempt;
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
            Some(wait) if blocked.is_none() || wait <= QUIET_MAX => self.tenant.keep_quiet(wait),
            _ => {}
        }
        let event = Event {
            idempotency_key: exchange.idempotency_key,
            status,
            reply,
            latency_ms: exchange.took.as_millis() as u32,
            enrichment,
            request,
            ..Event::of(EventKind::Request, &batch, exchange.time)
        };
        let failures = batch.failures.count;
        let replied = status.is_some();
        let mut decided = match event.is_shared() {
            true => {
                (self.policy).after_shared_attempt(batch, answer, replied, wait, exchange.is_last)
            }
            false => self.policy.after_attempt(batch, answer, replied, wait),
        };
        match blocked {
            Some(reason) => self.after_block(&mut decided.next[0], reason, wait).await,
            None if exchange.is_last => self.tell_breaker(failures, &decided),
            None => {}
        }
        self.record(event, decided)
    }

    /// Once for each request.
    fn tell_breaker(&self, failures_before: u32, decided: &Decided) {
        let all_failed = decided
            .results
            .iter()
            .all(|result| matches!(result.outcome, None | Some(Outcome::Failed)))
            && decided
                .next
                .iter()
                .all(|batch| batch.failures.count > failures_before);
        let mut state = self.tenant.state();
        // One that has no retry left has none to spare.
        if all_failed && failures_before == 0 && !decided.next.is_empty() {
            state.count_first_failure();
        } else if !all_failed && state.reset_breaker() {
            self.tenant.wake.notify_one();
        }
    }

    async fn after_block(&self, batch: &mut Batch, reason: String, wait: Option<Duration>) {
        let connections = self.tenant.connections;
        match wait {
            Some(wait) => {
                batch.blocked = 0;
                if wait > QUIET_MAX {
                    let until = self.tenant.engine.now() + wait;
                    connections.pause(&self.live, reason, Some(until)).await;
                }
            }
            None if batch.blocked >= BLOCKED_MAX => {
                connections.pause(&self.live, reason, None).await
            }
            None => {
                connections
                    .pause_if_dead(&self.live, &self.window.staged.run.plan)
                    .await
            }
        }
    }

    /// Keeps what happened for the journal, and returns what is left of the batch.
    pub(super) fn record(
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
            .filter(|_| !run.kind.is_resolution())
        {
            self.tenant.stop_stream(run, reason);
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
