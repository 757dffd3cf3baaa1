//! Days without usage. Both sides agree on a file that never came, so only these can show one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::Serialize;

use crate::setup::Route;
use crate::stored::run::Run;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Days in a row on which a stream has billed and accrued nothing.
#[derive(Debug, Serialize)]
pub struct Gap {
    pub stream: String,
    pub from: Date,
    pub to: Date,
    /// The days around it lie further apart than the stream's `max_silence`.
    pub is_too_long: bool,
}

pub struct DaysWithUsage {
    zone: TimeZone,
    /// By the stream's first name.
    days: BTreeMap<String, BTreeSet<Date>>,
}

impl DaysWithUsage {
    pub fn new(zone: TimeZone, routes: &[&Route]) -> Self {
        let none = |route: &&Route| (route.first_name().into(), BTreeSet::new());
        Self {
            zone,
            days: routes.iter().map(none).collect(),
        }
    }

    pub fn day(&self, time: Timestamp) -> Date {
        self.zone.to_datetime(time).date()
    }

    pub fn add(&mut self, first_name: &str, start: Timestamp) {
        let day = self.day(start);
        if let Some(days) = self.days.get_mut(first_name) {
            days.insert(day);
        }
    }

    pub fn add_run(&mut self, run: &Run) {
        if let Some(days) = self.days.get_mut(&run.plan.first_name) {
            days.extend(run.days_within_months(&self.zone));
        }
    }

    /// Both days are included.
    pub fn gaps(&self, route: &Route, from: Date, to: Date) -> Vec<Gap> {
        let days = from.series(1.day()).take_while(|day| *day <= to);
        let empty = Vec::from_iter(days.filter(|day| !self.days[route.first_name()].contains(day)));
        let gap = |days: &[Date]| Gap {
            stream: route.stream.name.clone(),
            from: days[0],
            to: days[days.len() - 1],
            is_too_long: (route.stream.max_silence)
                .is_some_and(|limit| DAY * (days.len() as u32 + 1) > limit),
        };
        let stretches = empty.chunk_by(|one, next| one.tomorrow().ok() == Some(*next));
        stretches.map(gap).collect()
    }
}
