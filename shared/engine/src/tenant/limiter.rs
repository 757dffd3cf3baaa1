//! Keeps a tenant's requests within its limits: so many at once, and one per lane.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use jiff::Timestamp;
use tokio::sync::oneshot;

use crate::RunId;
use crate::lock::lock;
use crate::ports::Clock;
use crate::safeguard::Safeguard;
use crate::stored::run::ReservedSlot;

/// One grant in this many goes to whoever has waited longest, so that priorities starve nobody.
const FAIR_EVERY: u64 = 8;

pub struct RequestLimiter<'a> {
    clock: &'a dyn Clock,
    pub concurrency: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    in_flight: usize,
    lanes: BTreeSet<u64>,
    /// By run, window and batch. Those of a checkpoint are under no batch.
    reserved: BTreeMap<(RunId, u32, Option<u32>), Vec<ReservedSlot>>,
    quiet_until: Timestamp,
    /// Oldest first.
    waiting: Vec<(SlotRequest, oneshot::Sender<()>)>,
    grants: u64,
    closed: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct SlotRequest {
    /// 0 is no lane.
    pub lane: u64,
    /// The highest goes first.
    pub priority: i64,
    pub writes: bool,
}

impl SlotRequest {
    pub const READ: Self = Self {
        lane: 0,
        priority: i64::MAX,
        writes: false,
    };
}

pub struct Permit<'a> {
    limiter: &'a RequestLimiter<'a>,
    lane: u64,
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.limiter.change(|state| {
            state.in_flight -= 1;
            state.lanes.remove(&self.lane);
        });
    }
}

impl<'a> RequestLimiter<'a> {
    pub fn new(clock: &'a dyn Clock, concurrency: usize, quiet_until: Timestamp) -> Self {
        Self {
            clock,
            concurrency,
            state: Mutex::new(State {
                quiet_until,
                ..State::default()
            }),
        }
    }

    /// Waits for a turn, or returns `None` if it was turned away. `last` is given up only once the
    /// request is in line, so that a long lane does not lose its slot between two requests.
    pub async fn enter(
        &self,
        request: SlotRequest,
        last: Option<Permit<'_>>,
    ) -> Option<Permit<'_>> {
        let (grant, granted) = oneshot::channel();
        lock(&self.state).waiting.push((request, grant));
        match last {
            Some(permit) => drop(permit),
            None => self.change(|_| {}),
        }
        granted.await.ok().map(|()| Permit {
            limiter: self,
            lane: request.lane,
        })
    }

    /// Replaces all of a window's reserved slots with those that its document holds.
    pub fn reserve_for_window(&self, run: RunId, window: u32, slots: Vec<ReservedSlot>) {
        lock(&self.state)
            .reserved
            .retain(|key, _| (key.0, key.1) != (run, window));
        self.reserve(run, window, None, slots);
    }

    /// Within a pass, a batch is known by its first entry.
    pub fn reserve(&self, run: RunId, window: u32, batch: Option<u32>, slots: Vec<ReservedSlot>) {
        if Safeguard::ReservedSlots.is_on() {
            self.change(|state| drop(state.reserved.insert((run, window, batch), slots)));
        }
    }

    pub fn keep_quiet(&self, until: Timestamp) {
        self.change(|state| state.quiet_until = state.quiet_until.max(until));
    }

    /// Turns away all who wait now or later.
    pub fn close(&self) {
        self.change(|state| state.closed = true);
    }

    /// The earliest that a read and that a write can start, however few are in flight.
    pub fn opens(&self) -> (Timestamp, Timestamp) {
        lock(&self.state).opens(self.concurrency)
    }

    /// Lets in whoever only waited for time to pass, and says when to do so again.
    pub fn tick(&self) -> Option<Timestamp> {
        self.change(|_| {});
        let (state, now) = (lock(&self.state), self.clock.now());
        let ends = (state.slots().map(|slot| slot.until)).chain([state.quiet_until]);
        ends.filter(|end| *end > now && !state.waiting.is_empty())
            .min()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let (state, now) = (&mut *lock(&self.state), self.clock.now());
        change(state);
        state.reserved.retain(|_, reserved| {
            reserved.retain(|slot| slot.until > now);
            !reserved.is_empty()
        });
        // Those who face a long wait go back, so that their windows reach a checkpoint meanwhile.
        let ((reads, writes), soon) = (
            state.opens(self.concurrency),
            now + std::time::Duration::from_secs(5),
        );
        let closed = state.closed;
        state
            .waiting
            .retain(|(request, _)| !closed && if request.writes { writes } else { reads } <= soon);
        if now >= state.quiet_until {
            state.grant(self.concurrency);
        }
    }
}

impl State {
    fn slots(&self) -> impl Iterator<Item = &ReservedSlot> {
        self.reserved.values().flatten()
    }

    fn opens(&self, concurrency: usize) -> (Timestamp, Timestamp) {
        let mut ends: Vec<_> = self.slots().map(|slot| slot.until).collect();
        ends.sort();
        let slot_frees = ends.len().checked_sub(concurrency).map(|index| ends[index]);
        (
            self.quiet_until,
            self.quiet_until.max(slot_frees.unwrap_or_default()),
        )
    }

    fn grant(&mut self, concurrency: usize) {
        let held: Vec<u64> = self.slots().map(|slot| slot.lane).collect();
        let slots = concurrency.saturating_sub(held.len());
        // Reads are what frees reserved slots early, so one can always go.
        while self.in_flight < slots.max(1) {
            let lane_is_free =
                |lane: &u64| *lane == 0 || !self.lanes.contains(lane) && !held.contains(lane);
            let mut able = self.waiting.iter().enumerate().filter(|(_, (request, _))| {
                (slots > 0 || !request.writes) && lane_is_free(&request.lane)
            });
            let chosen = match self.grants % FAIR_EVERY {
                turn if turn == FAIR_EVERY - 1 => able.next(),
                _ => able.min_by_key(|(_, (request, _))| std::cmp::Reverse(request.priority)),
            };
            let Some((index, _)) = chosen else { return };
            let (request, grant) = self.waiting.remove(index);
            if grant.send(()).is_ok() {
                self.in_flight += 1;
                self.grants += 1;
                self.lanes.insert(request.lane);
            }
        }
    }
}
