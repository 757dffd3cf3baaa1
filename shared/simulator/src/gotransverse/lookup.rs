//! Looking up posted events and their service periods.

use serde_json::json;

use super::{TENANT_ZONE, error, event, malformed};
use crate::Api;
use crate::alternatives::{ClosedAlone, InFilter, KeyComparison, MissingParameter, NoEvents};
use crate::search::{Condition, Operator, search_any};
use crate::syntax::{Comparison, Escape, Filter, Tokens};
use crate::wire::{self, Answer, Call, set_header};
use crate::world::World;

const FILTERS: &[&str] = &[
    "reference_id",
    "request_id",
    "account_num",
    "billing_account_id",
    "closed",
    "sequence_id",
    "id",
    "service_resource_identifier",
    "start_time",
    "end_time",
];

pub(crate) fn one(world: &mut World, call: &Call) -> Answer {
    let entry = world
        .books
        .with_id(&call.id)
        .filter(|entry| entry.shows(Api::UsageEvents, "", world.now()));
    let entry = entry.ok_or_else(|| error(404, "GENERAL", "No such event"))?;
    Ok(wire::json(200, event::stored(world, entry)))
}

pub(crate) fn service_period(_: &mut World, call: &Call) -> Answer {
    match call.id.split_once('-') {
        Some((state @ ("open" | "closed"), _)) => Ok(wire::json(
            200,
            json!({"id": call.id, "closed": state == "closed"}),
        )),
        _ => Err(error(404, "GENERAL", "No such service period").into()),
    }
}

pub(crate) fn list(world: &mut World, call: &Call) -> Answer {
    let switches = &world.options.alternatives.gotransverse;
    let filter =
        filter(world, call).ok_or_else(|| malformed(world, "A parameter is not supported here"))?;
    let selective = |all: &Vec<Comparison>| {
        let names = |field: &str| all.iter().any(|one| one.field == field);
        names("reference_id")
            || names("request_id")
            || (names("closed") && (names("account_num") || names("billing_account_id")))
    };
    if !filter.iter().all(selective) {
        let status = if switches.missing_parameter == MissingParameter::BadRequest {
            400
        } else {
            422
        };
        return Err(error(
            status,
            "VALIDATION_FAILURE",
            "reference_id, request_id, service_period_id, or an account and closed, is required",
        )
        .into());
    }
    let case_blind = switches.key_comparison == KeyComparison::CaseBlind;
    let alternatives = Condition::of_filter(&filter, TENANT_ZONE, case_blind)
        .ok_or_else(|| malformed(world, "A value does not suit its field"))?;
    let paging = call
        .number("page_number", 1, 1..=1_000_000)
        .zip(call.number("page_size", 50, 1..=50));
    let (page, size) = paging
        .ok_or_else(|| malformed(world, "page_number starts at 1, and page_size is 1 to 50"))?;

    let mut numbers: Vec<_> = search_any(world, Api::UsageEvents, "", &alternatives).collect();
    numbers.sort_unstable();
    if numbers.is_empty() && switches.no_match == NoEvents::NotFound {
        return Err(error(404, "GENERAL", "No event matches").into());
    }
    let events: Vec<_> = numbers
        .iter()
        .skip((page - 1) * size)
        .take(size)
        .map(|number| event::stored(world, &world.books.entries[*number]))
        .collect();
    let mut reply = wire::json(200, &events);
    set_header(&mut reply, "x-element-count", events.len());
    if call.param("omit_total_count") != Some("true") {
        set_header(&mut reply, "x-total-count", numbers.len());
        set_header(&mut reply, "x-total-pages", numbers.len().div_ceil(size));
    }
    Ok(reply)
}

/// The parameters and `filter`, together.
fn filter(world: &World, call: &Call) -> Option<Filter> {
    let names_account = (call
        .param("account_num")
        .or(call.param("billing_account_id")))
    .is_some();
    let mut common = Vec::new();
    for (name, value) in &call.query {
        match name.as_str() {
            "start_time" => common.push(Comparison::new(name, Operator::AtLeast, [value])),
            "end_time" => common.push(Comparison::new(name, Operator::AtMost, [value])),
            "closed" if !names_account => {
                match world.options.alternatives.gotransverse.closed_alone {
                    ClosedAlone::Works => {
                        common.push(Comparison::new(name, Operator::Equal, [value]))
                    }
                    ClosedAlone::Ignored => {}
                    ClosedAlone::Refused => return None,
                    ClosedAlone::MatchesNothing => {
                        common.push(Comparison::new(name, Operator::Equal, [""]))
                    }
                }
            }
            "service_period_id" => {
                let (state, account) = value.split_once('-').unwrap_or_default();
                common.push(Comparison::new("account_num", Operator::Equal, [account]));
                common.push(Comparison::new(
                    "closed",
                    Operator::Equal,
                    [state == "closed"],
                ));
            }
            _ if FILTERS.contains(&name.as_str()) => {
                common.push(Comparison::new(name, Operator::Equal, [value]))
            }
            _ => {}
        }
    }
    let mut filter = match call.param("filter") {
        None => vec![vec![]],
        Some(_) if world.options.alternatives.gotransverse.in_filter == InFilter::Refused => {
            return None;
        }
        Some(text) => Tokens::new(text, Escape::Doubled)?.filter()?,
    };
    for all in &mut filter {
        all.iter()
            .all(|one| FILTERS.contains(&one.field.as_str()) && one.values.len() <= 50)
            .then_some(())?;
        all.extend(common.iter().cloned());
    }
    Some(filter)
}
