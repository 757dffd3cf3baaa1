//! Posting events.

use serde_json::value::RawValue;

use super::{event, malformed};
use crate::alternatives::{
    Amounts, BadEvent, BilledPeriod, ConcurrentKey, Duplicate, DuplicateCode, EmptyLists,
    ErrorFields, FailedOverwrite, Gotransverse, KeyComparison, KeyScope, MissingKey,
    OverwriteBilled, RefusedRequest, RepeatedKey, ResultOrder, SimulatedKeys, SuccessStatus,
    VoidedKey,
};
use crate::books::{self, Draft, Entry, State};
use crate::decimal::Decimal;
use crate::wire::{self, Answer, Call, Fields, Object};
use crate::world::World;
use crate::{Api, Fault, Rule, Vendor};

const MOST_EVENTS: usize = 50;

/// Why an event is not rated.
struct Objection {
    /// The status with which it refuses the whole request, if it does.
    refusal: Option<u16>,
    code: Option<&'static str>,
    message: &'static str,
}

fn objection(refusal: Option<u16>, message: &'static str) -> Objection {
    Objection {
        refusal,
        code: Some("VALIDATION_FAILURE"),
        message,
    }
}

fn duplicate(switches: &Gotransverse) -> Objection {
    let refusal = match switches.duplicate {
        Duplicate::Erred => None,
        Duplicate::Unprocessable => Some(422),
        Duplicate::Conflict => Some(409),
        Duplicate::BadRequest => Some(400),
    };
    let code = match switches.duplicate_code {
        DuplicateCode::AlreadyExists => Some("ALREADY_EXISTS"),
        DuplicateCode::General => Some("GENERAL"),
        DuplicateCode::None => None,
    };
    Objection {
        refusal,
        code,
        message: "An event with this reference_id and sequence_id exists",
    }
}

/// The request's mode and its 1 to 50 events.
pub(super) fn envelope<'a>(
    world: &mut World,
    call: &'a Call,
    modes: [&'static str; 2],
) -> Answer<(&'static str, Vec<&'a RawValue>)> {
    let body = Object::parse(&call.body)
        .ok_or_else(|| malformed(world, "The body is not a JSON object"))?;
    let mode = modes
        .into_iter()
        .find(|mode| body.text("mode").as_deref() == Some(mode));
    let mode = mode.ok_or_else(|| malformed(world, "mode is missing or unknown"))?;
    let events = body.array("usage_events").unwrap_or_default();
    if events.len() > MOST_EVENTS {
        world.violation(
            Vendor::Gotransverse,
            Rule::TooManyRecords,
            format!("{} events in one request", events.len()),
        );
    }
    if !(1..=MOST_EVENTS).contains(&events.len()) {
        return Err(malformed(world, "usage_events must hold 1 to 50 events").into());
    }
    Ok((mode, events))
}

pub(crate) fn post(world: &mut World, call: &Call) -> Answer {
    rate(world, call, true)
}

pub(crate) fn simulate(world: &mut World, call: &Call) -> Answer {
    rate(world, call, false)
}

fn rate(world: &mut World, call: &Call, keep: bool) -> Answer {
    let switches = world.options.alternatives.gotransverse;
    let (mode, events) = envelope(world, call, ["FAIL_ON_EXISTING", "OVERWRITE_ON_EXISTING"])?;
    let overwrite = mode == "OVERWRITE_ON_EXISTING";
    let mut drafts = events
        .iter()
        .map(|json| event::read(world, json))
        .collect::<Answer<Vec<_>>>()?;
    drafts.truncate(call.fault.reach(events.len()));

    let checks_keys = keep || switches.simulated_keys == SimulatedKeys::Checked;
    let mut objections: Vec<Option<Objection>> = Vec::new();
    for draft in &drafts {
        let repeated = drafts
            .iter()
            .zip(&objections)
            .any(|(earlier, objection)| objection.is_none() && same_key(&switches, draft, earlier));
        let conflict = || key_conflict(world, draft, overwrite, repeated).filter(|_| checks_keys);
        objections.push(unratable(world, draft).or_else(conflict));
    }
    let refused_at = objections.iter().position(|objection| {
        objection
            .as_ref()
            .is_some_and(|objection| objection.refusal.is_some())
    });
    let reached = match (refused_at, switches.refused_request) {
        (Some(_), RefusedRequest::Nothing) => 0,
        (Some(row), RefusedRequest::EarlierEvents) => row,
        _ => drafts.len(),
    };

    let (mut rated, mut erred) = (Vec::new(), Vec::new());
    for (row, (draft, objection)) in drafts.iter().zip(&objections).enumerate().take(reached) {
        let fault = call.fault.for_row(row);
        if *fault == (Fault::UnclearRows { stored: false }) {
            continue;
        }
        let replaces = match objection {
            None => overwrite || switches.repeated_key == RepeatedKey::LastWins,
            Some(_) => {
                overwrite
                    && switches.failed_overwrite == FailedOverwrite::OldVoided
                    && unratable(world, draft).is_some()
            }
        };
        if keep && replaces {
            let replaced = holders(world, draft).filter(|old| {
                !old.billed
                    && old.state == State::Posted
                    && (overwrite || old.origin.request == call.serial)
            });
            for number in replaced.map(|old| old.number).collect::<Vec<_>>() {
                world.books.withdraw(number, State::Voided);
            }
        }
        if let Some(objection) = objection {
            erred.push(erred_event(&switches, draft.json, objection));
            continue;
        }
        let number = if keep {
            world.store(call, draft)
        } else {
            world.books.entries.len() + row
        };
        if !matches!(fault, Fault::UnclearRows { .. }) {
            rated.push(event::rated(world, draft, number, call.serial));
        }
    }
    if let Some(Objection {
        refusal: Some(status),
        code,
        message,
    }) = refused_at.and_then(|row| objections[row].as_ref())
    {
        return Err(wire::json(
            *status,
            Fields::default()
                .with("code", code)
                .with("message", message)
                .without_nulls(),
        )
        .into());
    }
    let mut body = Fields::default();
    for (name, mut list) in [("rated_events", rated), ("erred_events", erred)] {
        if switches.result_order == ResultOrder::Any {
            world.rng.shuffle(&mut list);
        }
        body = match switches.empty_lists {
            EmptyLists::Absent if list.is_empty() => body,
            EmptyLists::Null if list.is_empty() => body.with(name, ()),
            _ => body.with(name, list),
        };
    }
    Ok(wire::json(
        if switches.success_status == SuccessStatus::Created {
            201
        } else {
            200
        },
        body,
    ))
}

fn unratable(world: &World, draft: &Draft) -> Option<Objection> {
    let switches = &world.options.alternatives.gotransverse;
    let message = if !world.knows(&draft.account) {
        "No active service has this service_resource_identifier"
    } else if !world.knows_unit(&draft.unit, false) {
        "The service has no usage rule for this usage_uom"
    } else if switches.amounts == Amounts::PositiveOnly && draft.quantity <= Decimal::ZERO {
        "usage_amount must be above zero"
    } else if switches.billed_period == BilledPeriod::Erred && world.is_closed(draft.start) {
        "The service period is closed"
    } else {
        return None;
    };
    let refusal = match switches.bad_event {
        BadEvent::Erred => None,
        BadEvent::Unprocessable => Some(422),
        BadEvent::Conflict => Some(409),
        BadEvent::BadRequest => Some(400),
    };
    Some(objection(refusal, message))
}

fn key_conflict(
    world: &World,
    draft: &Draft,
    overwrite: bool,
    repeated: bool,
) -> Option<Objection> {
    let switches = &world.options.alternatives.gotransverse;
    match switches.repeated_key {
        RepeatedKey::Refused if repeated => {
            return Some(objection(Some(422), "A key occurs twice in the request"));
        }
        RepeatedKey::SecondIsDuplicate if repeated && !overwrite => {
            return Some(duplicate(switches));
        }
        _ => {}
    }
    holders(world, draft).find_map(|holder| {
        let concurrent = world.running.contains_key(&holder.origin.request);
        match (switches.concurrent_key, switches.overwrite_billed) {
            (ConcurrentKey::ServerError, _) if concurrent => Some(Objection {
                refusal: Some(500),
                code: Some("GENERAL"),
                message: "Internal error",
            }),
            (ConcurrentKey::BothStored, _) if concurrent => None,
            _ if !overwrite => Some(duplicate(switches)),
            (_, OverwriteBilled::SecondEvent) => None,
            (_, billed) => holder.billed.then(|| {
                objection(
                    (billed == OverwriteBilled::Refused).then_some(422),
                    "A billed event cannot be voided",
                )
            }),
        }
    })
}

fn same_key(switches: &Gotransverse, one: &Draft, other: &Draft) -> bool {
    let same = |one: Option<&str>, other: Option<&str>| match (one, other) {
        (Some(one), Some(other)) => {
            one == other
                || (switches.key_comparison == KeyComparison::CaseBlind
                    && one.eq_ignore_ascii_case(other))
        }
        (None, None) => switches.missing_key == MissingKey::CountsAsValue,
        _ => false,
    };
    same(one.marker.as_deref(), other.marker.as_deref())
        && same(one.sequence.as_deref(), other.sequence.as_deref())
        && (switches.key_scope != KeyScope::Srid || one.account == other.account)
}

/// The stored events that have this one's key, even if look-ups do not show them yet.
fn holders<'a>(world: &'a World, draft: &'a Draft) -> impl Iterator<Item = &'a Entry> {
    let switches = &world.options.alternatives.gotransverse;
    let has_key = (draft.marker.is_some() && draft.sequence.is_some())
        || switches.missing_key == MissingKey::CountsAsValue;
    let key = has_key.then(|| books::event_key(draft.marker.as_deref(), draft.sequence.as_deref()));
    key.map(|key| world.books.with_value(&key))
        .into_iter()
        .flatten()
        .filter(move |entry| {
            let holds_key = entry.state == State::Posted
                || (entry.state == State::Voided && switches.voided_key == VoidedKey::Taken);
            entry.api == Api::UsageEvents
                && holds_key
                && !(entry.billed && switches.key_scope == KeyScope::OpenPeriods)
                && same_key(switches, draft, &entry.draft())
        })
}

fn erred_event(switches: &Gotransverse, sent: &RawValue, objection: &Objection) -> Fields {
    let explained = |fields: Fields| {
        fields
            .with("code", objection.code)
            .with("message", objection.message)
            .without_nulls()
    };
    let event = Fields::default().with("unrated_event", sent);
    match switches.error_fields {
        ErrorFields::CodeAndMessage => explained(event),
        ErrorFields::Nested => event.with("error", explained(Fields::default())),
        ErrorFields::MessageOnly => event.with("message", objection.message),
        ErrorFields::None => event,
    }
}
