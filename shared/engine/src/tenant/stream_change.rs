//! Refuses a run whose stream has changed so that old usage would get new keys.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use meterpost_core::{KeyKind, Periods, quoted};

use super::state::TenantState;
use crate::safeguard::Safeguard;
use crate::stored::run::{Plan, Run};
use crate::stored::tenant::{StreamState, UnknownUsage};

/// The stream's state once this run is admitted, or why it is refused.
pub fn check_stream_change(run: &Run, state: &TenantState) -> Result<StreamState, String> {
    let plan = &run.plan;
    let streams = &state.tenant().streams;
    let known = streams.get(&plan.first_name);
    let mut stream = known
        .cloned()
        .unwrap_or_else(|| StreamState::new(&run.stream, &plan.key));
    stream.name.clone_from(&run.stream);
    if !Safeguard::StreamChange.is_on() {
        return Ok(stream);
    }
    let is_past = |latest: Timestamp| {
        plan.not_before
            .is_some_and(|not_before| not_before > latest)
    };

    // The run's own plan decides, not the worker's configuration: around a deploy, either may be the older.
    let strangers = streams
        .iter()
        .filter(|(other, _)| **other != plan.first_name && !plan.siblings.contains(other));
    for (first_name, other) in strangers {
        if known.is_none() {
            stream.succeeds.push(first_name.clone());
        }
        let is_related =
            stream.succeeds.contains(first_name) || other.succeeds.contains(&plan.first_name);
        let Some(billed) = latest(state, first_name).filter(|_| is_related) else {
            continue;
        };
        let latest = billed.read_by(plan);
        if known.is_none() && !is_past(latest) {
            return Err(format!(
                "stream `{}` is new to this tenant, and `{}`, which billed usage up to {latest}, has left the \
                 configuration. If it was renamed, add `was: {first_name}`. If not, keep both in one configuration, \
                 or set `not_before` past that time",
                run.stream, other.name
            ));
        }
        stream.raise_floor(billed);
    }
    if let Some(change) = new_keys(&stream, plan) {
        let billed = latest(state, &plan.first_name);
        let latest = billed.map(|billed| billed.read_by(plan));
        if let Some(latest) = latest.filter(|latest| !is_past(*latest)) {
            return Err(format!(
                "{change}, so usage up to {latest} could be billed again. Change it back, or set `not_before` past \
                 that time"
            ));
        }
        if stream.split.is_none() && plan.split.is_some() {
            stream.unsplit_until = latest;
        }
        if let Some(billed) = billed {
            stream.raise_floor(billed);
        }
        stream.key = plan.key.clone();
        stream.key_definitions.clone_from(&plan.key_definitions);
        stream.split.clone_from(&plan.split);
        stream.charges = charge_names(plan).map(String::from).collect();
    }
    if let (Some(until), Some(began)) = (stream.unsplit_until, run.earliest_session)
        && began <= until
    {
        return Err(format!(
            "it holds a session that began at {began}, and those that began up to {until} may have been billed whole, \
             before the stream had `split`. Take them out, or let them begin where their billed time ends"
        ));
    }
    let floor = stream.floor.map(|time| {
        let written = stream.floor_written.unwrap_or(DateTime::MIN);
        UsageTime { time, written }.read_by(plan)
    });
    match (floor, run.span) {
        (Some(floor), Some(span)) if span.first <= floor => Err(format!(
            "it holds usage from {}, and usage up to {floor} may have been billed under another `key`, charge, `split` or \
             stream name. Set `not_before` past that time, with `late: reject`",
            span.first
        )),
        _ => Ok(stream),
    }
}

/// The end of some usage, which another `input.timezone` would move.
#[derive(Clone, Copy)]
struct UsageTime {
    time: Timestamp,
    /// The latest that its source can have written without an offset.
    written: DateTime,
}

impl UsageTime {
    fn of(time: Timestamp, plan: &Plan) -> Self {
        // Where clocks have just gone back, earlier usage was written with a later time.
        let before = time
            .checked_sub(SignedDuration::from_hours(2))
            .unwrap_or(time);
        let written = plan.zone.as_ref().map_or(DateTime::MIN, |zone| {
            (zone.to_offset(time).max(zone.to_offset(before))).to_datetime(time)
        });
        Self { time, written }
    }

    /// The latest that `plan` could make of the same source.
    fn read_by(self, plan: &Plan) -> Timestamp {
        let zone = plan.zone.as_ref();
        let moved = zone.and_then(|zone| zone.to_ambiguous_timestamp(self.written).later().ok());
        moved.map_or(self.time, |moved| moved.max(self.time))
    }
}

/// The latest usage that a stream has billed or is about to.
fn latest(state: &TenantState, first_name: &str) -> Option<UsageTime> {
    /// Version 1 kept no zone, so it may have been any.
    const EASTERNMOST: Offset = Offset::constant(14);
    let active = state
        .claiming()
        .filter(|run| run.plan.first_name == first_name);
    let billed = state.tenant().streams.get(first_name).and_then(|stream| {
        let time = stream.latest?;
        let written = stream
            .latest_written
            .unwrap_or(EASTERNMOST.to_datetime(time));
        Some(UsageTime { time, written })
    });
    active
        .filter_map(|run| Some(UsageTime::of(run.span?.last, &run.plan)))
        .chain(billed)
        .reduce(|one, other| UsageTime {
            time: one.time.max(other.time),
            written: one.written.max(other.written),
        })
}

/// What has changed so that old usage would get new keys. Removing one of several charges gives none.
fn new_keys(stream: &StreamState, plan: &Plan) -> Option<String> {
    let changed = |what: &str, from, to| Some(format!("{what} has changed from {from} to {to}"));
    let or_none = |text: Option<String>| text.unwrap_or("none".into());
    let definitions = |definitions: &[String]| {
        or_none((!definitions.is_empty()).then(|| quoted(&definitions.join("; "))))
    };
    let split = |split: &Option<Periods>| or_none(split.as_ref().map(Periods::to_string));
    let is_new = |name: &&str| !stream.charges.iter().any(|known| known == name);
    if !same_key(&stream.key, &plan.key) {
        changed("`key`", describe(&stream.key), describe(&plan.key))
    } else if stream.key_definitions != plan.key_definitions {
        let [from, to] = [&stream.key_definitions, &plan.key_definitions].map(|it| definitions(it));
        changed("what `key` is made from", from, to)
    } else if stream.split != plan.split {
        changed("`split`", split(&stream.split), split(&plan.split))
    } else if let Some(name) = charge_names(plan).find(is_new) {
        Some(format!("the charge `{name}` is new"))
    } else {
        let has_none_now = !stream.charges.is_empty() && charge_names(plan).next().is_none();
        has_none_now.then(|| "the stream no longer has `charges`".into())
    }
}

fn charge_names(plan: &Plan) -> impl Iterator<Item = &str> {
    (plan.charges.iter()).filter_map(|charge| charge.name.as_deref())
}

/// Keys are made of values, and columns are found whatever their case.
fn same_key(one: &KeyKind, other: &KeyKind) -> bool {
    describe(one).to_lowercase() == describe(other).to_lowercase()
}

fn describe(key: &KeyKind) -> String {
    match key {
        KeyKind::Fields(fields) => format!("`[{}]`", fields.join(", ")),
        KeyKind::Content => "`content`".into(),
        KeyKind::Source => "`source`".into(),
    }
}

impl StreamState {
    /// Keys of records that start at or before this may have expired.
    pub fn forgotten_before(&self, run: &Run, now: Timestamp) -> Option<Timestamp> {
        let ago = |age| now.checked_sub(age).unwrap_or(Timestamp::MIN);
        let earlier = self
            .forgets
            .map(|(remember, latest)| ago(remember).min(latest));
        earlier.max(run.plan.remember.map(ago))
    }

    fn raise_floor(&mut self, floor: UsageTime) {
        self.floor = self.floor.max(Some(floor.time));
        self.floor_written = self.floor_written.max(Some(floor.written));
    }

    /// Notes that usage which `plan` dates at `start` is billed.
    pub fn note_usage(&mut self, start: Timestamp, plan: &Plan) {
        let latest = self.latest.map_or(start, |latest| latest.max(start));
        // Version 1 kept no zone, and this one is the best guess at it.
        let new = if self.latest_written.is_some() {
            start
        } else {
            latest
        };
        self.latest_written = self
            .latest_written
            .max(Some(UsageTime::of(new, plan).written));
        self.latest = Some(latest);
    }

    /// Notes that any of a run's records may be billed without a key in the index.
    pub fn lose_track_of(&mut self, run: &Run, now: Timestamp, why: &str) {
        let Some(span) = run.span else { return };
        self.note_billed(run);
        self.add_unknown(UnknownUsage {
            span,
            sent: now,
            spares_flushes: !run.plan.is_flush,
            reason: format!(
                "this ledger does not know what run {} has billed, as {why}",
                run.id
            ),
        });
    }

    /// Notes that a run has billed some of its records.
    pub fn note_billed(&mut self, run: &Run) {
        let Some(span) = run.span else { return };
        self.note_usage(span.last, &run.plan);
        if run.is_arrival() {
            self.last_arrival = self.last_arrival.max(Some(run.id.time()));
        }
        self.daily_totals.add_all(&run.work.daily_totals);
        self.daily_totals = std::mem::take(&mut self.daily_totals).trimmed();
        if let Some(remember) = run.plan.remember {
            let (shortest, latest) = self.forgets.unwrap_or((remember, span.last));
            self.forgets = Some((shortest.min(remember), latest.max(span.last)));
        }
    }
}
