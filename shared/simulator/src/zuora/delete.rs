//! Deleting usage, through either API.

use serde_json::{Value, json};

use super::{fault, rating};
use crate::alternatives::{DeletedReply, ProvisionalDeletion, RefusalCode};
use crate::books::State;
use crate::wire::{self, Answer, Call, Object};
use crate::world::World;
use crate::{Api, Fault, Rule, Vendor};

const MOST_IDS: usize = 50;

enum Refusal {
    Unknown,
    Billed,
}

fn delete(world: &mut World, call: &Call, api: Api, id: &str) -> Result<(), Refusal> {
    let entry = world.books.with_id(id);
    let entry = entry
        .filter(|entry| entry.api == api && entry.origin.entity == call.lane)
        .ok_or(Refusal::Unknown)?;
    let refuses_provisional =
        world.options.alternatives.zuora.provisional_deletion == ProvisionalDeletion::Refused;
    if entry.billed || refuses_provisional && world.shown_status(entry).starts_with("Processed") {
        return Err(Refusal::Billed);
    }
    world.take_out(entry.number, State::Deleted);
    Ok(())
}

pub(crate) fn many(world: &mut World, call: &Call) -> Answer {
    let body = Object::parse(&call.body)
        .filter(|body| body.text("type").as_deref() == Some("Usage"))
        .ok_or_else(|| fault(500, "INVALID_TYPE", "The type must be Usage"))?;
    let ids = body
        .array("ids")
        .filter(|ids| !ids.is_empty())
        .ok_or_else(|| fault(400, "MISSING_REQUIRED_VALUE", "ids must hold ids"))?;
    if ids.len() > MOST_IDS {
        let message = format!("{} ids in one call", ids.len());
        world.violation(Vendor::Zuora, Rule::TooManyRecords, &message);
        return Err(fault(400, "MAX_RECORDS_EXCEEDED", &message).into());
    }
    let codes = world.options.alternatives.zuora.refusal_code;
    let mut results = Vec::<Value>::new();
    for (row, id) in ids[..call.fault.reach(ids.len())].iter().enumerate() {
        let id = wire::text(id);
        let mut attempt = || delete(world, call, Api::Usage, &id);
        let code = match call.fault.for_row(row) {
            Fault::PassingRows => Some("LOCK_COMPETITION"),
            Fault::UnclearRows { stored } => {
                let _ = stored.then(attempt);
                Some("UNKNOWN_ERROR")
            }
            _ => attempt().err().map(|refusal| match (codes, refusal) {
                (RefusalCode::ByCause, Refusal::Unknown) => "INVALID_ID",
                (RefusalCode::InvalidValue, _) => "INVALID_VALUE",
                _ => "CANNOT_DELETE",
            }),
        };
        results.push(match code {
            None => json!({"success": true, "id": id}),
            Some(code) => json!({"success": false, "errors": [{"code": code, "message": "The record was not deleted"}]}),
        });
    }
    Ok(wire::json(200, results))
}

pub(crate) fn rated(world: &mut World, call: &Call) -> Answer {
    let success = match world.options.alternatives.zuora.deleted_reply {
        DeletedReply::Boolean => json!(true),
        DeletedReply::Text => json!("true"),
    };
    Ok(match delete(world, call, Api::ActiveRating, &call.id) {
        Ok(()) => wire::json(200, json!({"success": success})),
        Err(Refusal::Unknown) => rating::not_found(),
        Err(Refusal::Billed) => rating::error(500, "A billed usage record cannot be deleted", &[]),
    })
}
