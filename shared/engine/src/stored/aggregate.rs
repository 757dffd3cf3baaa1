//! What the ledger and the tenant's store know of aggregates.

use jiff::Timestamp;
use meterpost_core::{Exact, Measure, Rounding};
use serde::{Deserialize, Serialize};

use super::run::Plan;
use super::work::Blob;
use super::{DocumentId, open};
use crate::{Key, Markers, RunId};

/// The hour in which its period starts, then 72 bits of hash. So a period's aggregates stand
/// together, and a flush of recent ones reads nothing of the past.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct AggregateId(pub u128);

const HOUR_BITS: u32 = 24;
const ID_BITS: u32 = 96;
const HASH_BITS: u32 = ID_BITS - HOUR_BITS;

impl AggregateId {
    /// Markers are made from this, so the recipe may not change.
    pub fn new(plan: &Plan, group: &Group) -> Self {
        let parts = [
            plan.first_name.as_bytes(),
            plan.dialect.as_bytes(),
            group.charge.as_deref().unwrap_or_default().as_bytes(),
            group.take.name().as_bytes(),
            &group.period.start.as_second().to_le_bytes(),
            &group.period.end.as_second().to_le_bytes(),
            group.members.as_bytes(),
        ];
        let hash = Key::of("aggregate", &parts).value() >> (128 - HASH_BITS);
        Self(hour_of(group.period.start) << HASH_BITS | hash)
    }

    /// It may hold others that start in the same hours.
    pub fn of_periods_starting(first: Timestamp, last: Timestamp) -> std::ops::Range<Self> {
        Self(hour_of(first) << HASH_BITS)..Self((hour_of(last) + 1) << HASH_BITS)
    }

    pub fn only(self) -> std::ops::Range<Self> {
        self..Self(self.0 + 1)
    }

    /// The key of its n-th difference. The hash leads, as the index expects keys to be spread.
    pub fn key(self, difference: u32) -> Key {
        let hour = self.0 >> HASH_BITS;
        Key::from_value(self.0 << (128 - HASH_BITS) | hour << (128 - ID_BITS)).numbered(difference)
    }

    /// As people know it: what its differences' markers begin with.
    pub fn name(self, first_name: &str) -> String {
        let mut marker = String::new();
        Markers::new(first_name).write(self.key(0), &mut marker);
        marker.truncate(Markers::LENGTH - 2 * size_of::<u32>());
        marker
    }

    pub fn of_key(key: Key) -> Self {
        let hour = (key.value() >> (128 - ID_BITS)) % (1 << HOUR_BITS);
        Self(hour << HASH_BITS | key.value() >> (128 - HASH_BITS))
    }
}

fn hour_of(time: Timestamp) -> u128 {
    time.as_second().max(0) as u128 / 3600 % (1 << HOUR_BITS)
}

/// What an aggregate's records have in common.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Group {
    pub charge: Option<String>,
    pub take: meterpost_core::Take,
    pub period: std::ops::Range<Timestamp>,
    /// The mapped fields but for quantity and times, as JSON members.
    pub members: String,
    pub lane: u64,
    pub unit: String,
}

/// An aggregate, or the part of one that has accrued since its last flush.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Aggregate {
    pub group: Group,
    pub measure: Measure,
    pub rounding: Rounding,
    pub records: u64,
    pub first_start_ms: i64,
    pub last_end_ms: Option<i64>,
    pub due: Due,
    pub flushed: Flushed,
}

/// When a waiting part is to be flushed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Due {
    /// By a command: `wait` after its period's end.
    pub on_command: Timestamp,
    /// By the schedule, which also gathers late records for `wait`.
    pub on_schedule: Timestamp,
}

impl Due {
    pub fn earliest(self, other: Self) -> Self {
        Self {
            on_command: self.on_command.min(other.on_command),
            on_schedule: self.on_schedule.min(other.on_schedule),
        }
    }
}

/// What flushes have done for an aggregate.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Flushed {
    /// The total of its differences, whatever became of them.
    pub accounted: Exact,
    /// How many there have been. They are numbered from 1.
    pub differences: u32,
    pub moves: Vec<Move>,
}

impl Flushed {
    /// Whether the records of this difference have gone to another aggregate.
    pub fn has_moved(&self, difference: u32) -> bool {
        (self.moves.iter()).any(|made| difference <= made.last_difference)
    }
}

/// A replay gave the records that had been flushed by then to another aggregate.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Move {
    pub replay: RunId,
    pub to: AggregateId,
    /// The differences up to this one were never billed, and now never will be.
    pub last_difference: u32,
}

impl Aggregate {
    /// Adds a part that has accrued since. Its rounding is the one that is configured now.
    pub fn combine(self, newer: Self) -> Self {
        // A correction has taken all its records.
        if self.records == 0 {
            return Self {
                flushed: self.flushed,
                due: self.due.earliest(newer.due),
                ..newer
            };
        }
        Self {
            measure: self.measure.combine(newer.measure),
            rounding: newer.rounding,
            records: self.records + newer.records,
            first_start_ms: self.first_start_ms.min(newer.first_start_ms),
            last_end_ms: self.last_end_ms.max(newer.last_end_ms),
            due: self.due.earliest(newer.due),
            ..self
        }
    }
}

/// Where an entry stands in a table: an aggregate, and after it the values that it has counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub id: AggregateId,
    /// A value's hash, or 0 for the aggregate itself.
    pub value: u128,
}

impl From<AggregateId> for Position {
    fn from(id: AggregateId) -> Self {
        Self { id, value: 0 }
    }
}

/// An immutable sorted table of aggregates, which is not empty.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AggregateTable {
    pub name: String,
    pub entries: u64,
    pub records: u64,
    /// The earliest of its aggregates'.
    pub due: Due,
    /// The keys of difference 0 of its first and its last aggregate.
    pub first: Key,
    pub last: Key,
    /// Its [`Chunks`].
    pub chunks: Blob,
}

/// Each of a table's chunks, with its first position.
pub type Chunks = Vec<(Position, Blob)>;

/// A stream's aggregates at one tenant. Only the tenant's worker changes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StreamAggregates {
    pub tenant: Key,
    pub stream: String,
    /// For flushes: the settings of the run that accrued last.
    pub plan: Plan,
    /// What has accrued and is not flushed, oldest first. An aggregate's parts are combined.
    pub waiting: Vec<AggregateTable>,
    /// Aggregates as of their last flush, oldest first. A later table's entry replaces an earlier one's.
    pub flushed: Vec<AggregateTable>,
    /// Runs whose records are in `waiting`, and that may still be active after a crash.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folded: Vec<RunId>,
}

impl StreamAggregates {
    pub fn new(tenant: Key, stream: &str, plan: &Plan) -> Self {
        Self {
            tenant,
            stream: stream.into(),
            plan: plan.for_flush(),
            waiting: Vec::new(),
            flushed: Vec::new(),
            folded: Vec::new(),
        }
    }

    /// Each API has its own, as one flush speaks one dialect.
    pub fn id_of(tenant: Key, plan: &Plan) -> Key {
        Key::of(
            "aggregates",
            &[
                &tenant.0,
                plan.first_name.as_bytes(),
                plan.dialect.as_bytes(),
            ],
        )
    }

    pub fn id(&self) -> Key {
        Self::id_of(self.tenant, &self.plan)
    }

    pub fn document(&self) -> DocumentId {
        open::document(&self.plan.vendor, open::AGGREGATES, self.id())
    }

    /// `None`: nothing waits.
    pub fn due(&self) -> Option<Due> {
        self.waiting
            .iter()
            .map(|table| table.due)
            .reduce(Due::earliest)
    }

    pub fn tables(&self) -> impl Iterator<Item = &AggregateTable> {
        self.waiting.iter().chain(&self.flushed)
    }
}

/// Which aggregates a flush sends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    DueOnSchedule,
    DueOnCommand,
    /// Periods that are still open too.
    All,
}

impl Reach {
    pub fn covers(self, due: Due, now: Timestamp) -> bool {
        match self {
            Self::DueOnSchedule => due.on_schedule <= now,
            Self::DueOnCommand => due.on_command <= now,
            Self::All => true,
        }
    }
}

/// A person's wish for a flush, which the tenant's worker carries out and deletes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FlushOrder {
    /// The flush's, if there is anything to send.
    pub run: RunId,
    /// See [`StreamAggregates::id`].
    pub aggregates: Key,
    pub reach: Reach,
}

impl FlushOrder {
    pub fn document(&self, vendor: &str) -> DocumentId {
        open::document(vendor, open::FLUSH_ORDER, self.run)
    }
}
