//! Makes one pass's requests, and gathers what happened.

use std::sync::Mutex;
use std::time::Duration;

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
use crate::tenant::limiter::SlotRequest;
use crate::vendor::{Answer, Attempt};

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
            let Some(mut batch) =
                batches.next_if(|batch| permit.is_some() && self.may_start(batch))
            else {
                break;
            };
            self.count_started(1);
            batch.address(sending, key_stem, self.policy.rules);
            let (first, mut next) = (batch.entries[0], self.attempt(batch).await);
            if !next.is_empty() {
                self.reserve_slot(first, lane, &next);
                permit = None;
                let count = next.iter().map(|batch| batch.entries.len()).sum::<usize>();
                next = self.read_back(next).await;
                self.reserve_slot(first, lane, &next);
                if is_fresh && next.iter().map(|batch| batch.entries.len()).sum::<usize>() < count {
                    // Only the reply was lost.
                    self.tenant.state().reset_breaker();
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
        let state = self.tenant.state();
        state
            .stop(&self.window.staged.run.plan.first_name)
            .is_none()
            && !(batch.is_fresh() && state.is_breaker_open())
            && !self.tenant.connections.is_paused(&self.live)
            && lock(&self.progress).reply_bytes < REPLY_BYTES_MAX
    }

    fn count_started(&self, batches: usize) {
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

    async fn attempt(&self, batch: Batch) -> Vec<Batch> {
        let (run, items) = (&self.window.staged.run, self.window.items(&batch.entries));
        let request = self.window.request(&items, &batch.marker_field);
        let idempotency_key = batch
            .unanswered_key
            .as_ref()
            .expect("it is addressed")
            .0
            .clone();
        let parcel = self.parcel(&batch, &items);
        let time = self.tenant.engine.now();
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
        let took = self.tenant.engine.now().duration_since(time).unsigned_abs();
        self.tenant
            .engine
            .ports
            .observer
            .requested(&run.stream, items.len(), status, took);

        self.keep_witness(parcel, &answer);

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
        let (failures, event) = (
            batch.failures.count,
            Event::of(EventKind::Request, &batch, time),
        );
        let mut decided = self
            .policy
            .after_attempt(batch, answer, status.is_some(), wait);
        match blocked {
            Some(reason) => self.after_block(&mut decided.next[0], reason, wait).await,
            None => self.tell_breaker(failures, &decided),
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
