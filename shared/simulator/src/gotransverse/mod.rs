//! Gotransverse's front door: the API key and the rules for concurrent requests.

pub(crate) mod bulk;
mod event;
pub(crate) mod lookup;
pub(crate) mod void;

use std::collections::BTreeSet;

use jiff::tz::Offset;
use serde_json::json;

use crate::alternatives::{DeniedBody, EventRateLimit, Malformed, ParallelSrid};
use crate::routes::Kind;
use crate::wire::{self, Answer, Call, Object, Reply};
use crate::world::World;
use crate::{Rule, Vendor};

const TENANT_ZONE: Offset = Offset::constant(-6);

pub(crate) fn error(status: u16, code: &str, message: &str) -> Reply {
    wire::json(status, json!({"code": code, "message": message}))
}

fn malformed(world: &World, message: &str) -> Reply {
    let status = match world.options.alternatives.gotransverse.malformed {
        Malformed::Unprocessable => 422,
        Malformed::BadRequest => 400,
    };
    error(status, "VALIDATION_FAILURE", message)
}

pub(crate) fn admit(world: &mut World, call: &mut Call) -> Answer<()> {
    let switches = world.options.alternatives.gotransverse;
    let denied = |status, message: &'static str| match switches.denied_body {
        DeniedBody::CodeAndMessage => error(status, "GENERAL", message),
        DeniedBody::Error => wire::json(status, json!({"error": message})),
        DeniedBody::Text => wire::reply(status, "text/plain", message),
    };
    let key = call
        .header("x-api-key")
        .ok_or_else(|| denied(401, "Authorization header not found"))?;
    if key != world.credentials.secret(Vendor::Gotransverse) {
        return Err(denied(403, "Access to this API has been disallowed").into());
    }
    let per_second = Some(world.options.limits.gotransverse_per_second)
        .filter(|_| switches.rate_limit != EventRateLimit::None);
    let refusal = || error(429, "GENERAL", "Too many requests");
    world.throttle(
        call,
        per_second,
        switches.rate_limit != EventRateLimit::WithoutRetryAfter,
        refusal,
    )?;
    if call.endpoint.kind == Kind::Write {
        join_lane(world, call)
    } else {
        Ok(())
    }
}

fn join_lane(world: &mut World, call: &mut Call) -> Answer<()> {
    let events = Object::parse(&call.body)
        .and_then(|body| body.array("usage_events"))
        .unwrap_or_default();
    let srids: BTreeSet<_> = events
        .into_iter()
        .filter_map(|event| Object::of(event)?.text("service_resource_identifier"))
        .collect();
    if srids.len() > 1 {
        world.violation(
            Vendor::Gotransverse,
            Rule::MixedSrids,
            format!("{} SRIDs in one request", srids.len()),
        );
    }
    call.lane = srids.first().map(ToString::to_string).unwrap_or_default();
    let writes = || {
        world
            .running_at(Vendor::Gotransverse)
            .filter(|running| running.endpoint.kind == Kind::Write)
    };
    let in_flight = writes().count();
    let ahead = writes()
        .filter(|running| !call.lane.is_empty() && running.lane == call.lane)
        .map(|running| running.lands)
        .max();
    if in_flight >= world.options.limits.gotransverse_concurrency {
        world.violation(
            Vendor::Gotransverse,
            Rule::OverConcurrency,
            format!("a write arrived with {in_flight} in flight"),
        );
    }
    let Some(ahead) = ahead else { return Ok(()) };
    world.violation(
        Vendor::Gotransverse,
        Rule::SridInFlight,
        format!("two requests in flight for {}", call.lane),
    );
    match world.options.alternatives.gotransverse.parallel_srid {
        ParallelSrid::Queued => {
            // One timer tick later, so that the two cannot land in either order.
            call.lands = call.lands.max(ahead + std::time::Duration::from_millis(1));
            Ok(())
        }
        ParallelSrid::Conflict => Err(error(409, "GENERAL", "The service is locked").into()),
        ParallelSrid::ServerError => Err(error(500, "GENERAL", "The service is locked").into()),
    }
}
