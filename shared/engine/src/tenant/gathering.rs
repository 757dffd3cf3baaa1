//! Gathers small runs' batches into groups, each of which goes as one request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::oneshot;

use crate::RunId;
use crate::lock::lock;
use crate::stored::run::Run;
use crate::stored::tenant::OwnedItem;
use crate::vendor::Attempt;

const SMALL_RUN_RECORDS: u64 = 50;

impl Run {
    /// It may share requests with others.
    pub fn is_small(&self) -> bool {
        self.tally.records.read <= SMALL_RUN_RECORDS
    }
}

/// What the batches of one request have in common.
#[derive(PartialEq)]
pub struct Way {
    pub connection: String,
    pub first_name: String,
    pub dialect: String,
    pub lane: u64,
}

/// A batch in a group.
pub struct Member {
    pub run: RunId,
    pub window: u32,
    pub first_entry: u32,
    pub items: Vec<OwnedItem>,
    /// Dropped if the request does not leave.
    pub share: oneshot::Sender<Exchange>,
}

/// A request that was made, or one batch's share of it.
pub struct Exchange {
    pub attempt: Attempt,
    pub idempotency_key: String,
    pub time: Timestamp,
    pub took: Duration,
    /// The request ended with this batch's records.
    pub is_last: bool,
}

/// The duty of a group's first member: to wait for `gathered`, close the group and send it.
pub struct Lead {
    pub group: u64,
    pub gathered: oneshot::Receiver<()>,
}

struct Group {
    way: Way,
    members: Vec<Member>,
    room: usize,
    /// Dropped to end its wait. It takes members until it is closed.
    waiting: Option<oneshot::Sender<()>>,
}

/// The groups by number, oldest first.
#[derive(Default)]
pub struct Gathering(Mutex<BTreeMap<u64, Group>>);

impl Gathering {
    /// `None`: it has joined another's group. No more than `waiting_max` groups wait, so that
    /// batches which find no company still keep the vendor busy.
    pub fn join(
        &self,
        way: Way,
        member: Member,
        records_max: usize,
        waiting_max: usize,
    ) -> Option<Lead> {
        let mut groups = lock(&self.0);
        let count = member.items.len();
        for group in groups.values_mut().filter(|group| group.way == way) {
            if group.room <= count {
                group.waiting = None;
            }
            if group.room >= count {
                group.room -= count;
                group.members.push(member);
                return None;
            }
        }
        let (waiting, gathered) = oneshot::channel();
        let number = groups.keys().next_back().map_or(0, |last| last + 1);
        let group = Group {
            way,
            members: vec![member],
            room: records_max - count,
            waiting: Some(waiting),
        };
        groups.insert(number, group);
        let newest_first = groups.values_mut().rev();
        for group in newest_first
            .filter(|group| group.waiting.is_some())
            .skip(waiting_max)
        {
            group.waiting = None;
        }
        Some(Lead {
            group: number,
            gathered,
        })
    }

    /// Its members, the oldest run's first.
    pub fn close(&self, group: u64) -> Vec<Member> {
        let group = lock(&self.0)
            .remove(&group)
            .expect("only its lead closes a group");
        let mut members = group.members;
        members.sort_by_key(|member| member.run);
        members
    }

    pub fn waiting_runs(&self) -> usize {
        let groups = lock(&self.0);
        let waiting = groups.values().filter(|group| group.waiting.is_some());
        let members = waiting.flat_map(|group| &group.members);
        BTreeSet::from_iter(members.map(|member| member.run)).len()
    }

    pub fn end_waits(&self) {
        lock(&self.0)
            .values_mut()
            .for_each(|group| group.waiting = None);
    }
}
