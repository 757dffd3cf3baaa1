//! Voiding events. The vendor's documents show neither this request's body nor its reply, and
//! both follow `bulk`.

use serde_json::json;
use serde_json::value::RawValue;

use super::bulk::envelope;
use super::error;
use crate::Api;
use crate::alternatives::{FailedVoid, VoidReply};
use crate::books::{self, Entry, State};
use crate::wire::{self, Answer, Call, Object};
use crate::world::World;

/// The number of the event that can be voided, or the status and text of the refusal.
fn find(world: &World, mode: &str, json: &RawValue) -> Result<usize, (u16, &'static str)> {
    let named = Object::of(json).unwrap_or_default();
    let is_posted = |entry: &&Entry| entry.api == Api::UsageEvents && entry.state == State::Posted;
    let entry = match mode {
        "BY_ID" => named
            .text("id")
            .and_then(|id| world.books.with_id(&id))
            .filter(is_posted),
        _ => {
            let key = books::event_key(
                named.text("reference_id").as_deref(),
                named.text("sequence_id").as_deref(),
            );
            world.books.with_value(&key).find(is_posted)
        }
    };
    match entry {
        None => Err((404, "No such posted event")),
        Some(entry) if entry.billed => Err((422, "A billed event cannot be voided")),
        Some(entry) => Ok(entry.number),
    }
}

pub(crate) fn post(world: &mut World, call: &Call) -> Answer {
    let switches = world.options.alternatives.gotransverse;
    let (mode, events) = envelope(world, call, ["BY_ID", "BY_REF_SEQ"])?;
    let reached = &events[..call.fault.reach(events.len())];
    let mut found: Vec<_> = reached.iter().map(|json| find(world, mode, json)).collect();
    let first_refused = found.iter().position(Result::is_err);
    let refusal = first_refused.and_then(|place| found[place].err());
    match (first_refused, switches.failed_void) {
        (Some(_), FailedVoid::Nothing) => found.clear(),
        (Some(place), FailedVoid::EarlierEvents) => found.truncate(place),
        _ => {}
    }
    let mut voided = Vec::new();
    for number in found.into_iter().flatten() {
        world.take_out(number, State::Voided);
        voided.push(json!({"id": books::id(Api::UsageEvents, number)}));
    }
    if let Some((status, message)) =
        refusal.filter(|_| switches.failed_void != FailedVoid::Unreported)
    {
        return Err(error(status, "VALIDATION_FAILURE", message).into());
    }
    Ok(match switches.void_reply {
        VoidReply::Events => wire::json(200, json!({"voided_events": voided})),
        VoidReply::Empty => wire::reply(204, "text/plain", ""),
    })
}
