//! Zuora's front door: tokens, entities, quotas and concurrency.

pub(crate) mod catalog;
mod catalog_rows;
pub(crate) mod delete;
pub(crate) mod idempotency;
mod objects;
pub(crate) mod rating;
pub(crate) mod reading;
pub(crate) mod usage;
mod values;
pub(crate) mod zoql;

use std::time::Duration;

use jiff::tz::Offset;
use serde_json::{Value, json};

use crate::alternatives::{BadEntity, EntityIds, ShutOut, WrongApi, WrongSecret};
use crate::credentials::ZUORA_CLIENT_ID;
use crate::routes::{Endpoint, Kind};
use crate::wire::{self, Answer, Call, Reply, set_header};
use crate::world::World;
use crate::{Api, Fault, Rule, Vendor, ZuoraApis};

pub(crate) const GATEWAY_TIMEOUT: Duration = Duration::from_secs(120);
/// Not UTC, which shows up a client that compares times as text.
const TENANT_ZONE: Offset = Offset::constant(-8);

#[derive(Default)]
pub(crate) struct Memory {
    keys: idempotency::Keys,
    results: zoql::Results,
}

pub(crate) fn api_of(endpoint: &Endpoint) -> Option<Api> {
    match endpoint.name {
        _ if endpoint.vendor != Vendor::Zuora => None,
        "POST /oauth/token" | "GET /v1/entities" => None,
        name if name.contains(" /usage") => Some(Api::ActiveRating),
        _ => Some(Api::Usage),
    }
}

pub(crate) fn bills_from(world: &World, api: Api) -> bool {
    !matches!(
        (world.options.zuora_apis, api),
        (ZuoraApis::Usage, Api::ActiveRating) | (ZuoraApis::ActiveRating, Api::Usage)
    )
}

/// The fault for a caller whose address the tenant does not allow. Tokens are still issued.
pub(crate) fn address_refusal(world: &World, endpoint: &Endpoint) -> Option<Reply> {
    let status = match world.options.alternatives.zuora.shut_out {
        ShutOut::NoConnection => return None,
        ShutOut::AddressFault500 => 500,
        ShutOut::AddressFault400 => 400,
    };
    let message = "Your IP address may be restricted. Please contact the administrator at your company for help.";
    (world.outage && endpoint.vendor == Vendor::Zuora)
        .then(|| fault(status, "INVALID_VALUE", message))
}

pub(crate) fn admit(world: &mut World, call: &mut Call) -> Answer<()> {
    if call.endpoint.kind != Kind::Token
        && let Some(refusal) = address_refusal(world, call.endpoint)
    {
        return Err(refusal.into());
    }
    if let Err(refusal) = check_caller(world, call) {
        idempotency::remember_refusal(world, call, &refusal);
        return Err(refusal);
    }
    let wrong_api = api_of(call.endpoint).is_some_and(|api| !bills_from(world, api));
    if wrong_api && world.options.alternatives.zuora.wrong_api == WrongApi::Refused {
        let message = "This API is not enabled for the tenant";
        return Err(match api_of(call.endpoint) {
            Some(Api::Usage) => fault(400, "API_DISABLED", message),
            _ => rating::error(403, message, &[]),
        }
        .into());
    }
    idempotency::begin(world, call)
}

fn check_caller(world: &mut World, call: &mut Call) -> Answer<()> {
    let quota = tightest_quota(world, call.endpoint, 1);
    if quota.used > quota.limit
        || call.fault
            == (Fault::Throttled {
                retry_after_s: None,
            })
    {
        return Err(wire::json(
            429,
            json!({"reasons": [{"code": 70, "message": "API rate limit exceeded"}]}),
        )
        .into());
    }
    if let Fault::Throttled {
        retry_after_s: Some(wait_s),
    } = call.fault
    {
        return Err(too_many_at_once(wait_s).into());
    }
    if call.endpoint.kind == Kind::Token {
        return Ok(());
    }
    if !world.credentials.accepts(call, world.now()) {
        return Err(wire::json(401, json!({"message": "Authentication error"})).into());
    }
    let bad_track_id = |id: &http::HeaderValue| {
        id.len() > 64
            || id
                .as_bytes()
                .iter()
                .any(|byte| !byte.is_ascii() || b":;\"'".contains(byte))
    };
    if call.headers.get("zuora-track-id").is_some_and(bad_track_id) {
        return Err(reasons(400, 50_000_020, "Invalid Zuora-Track-Id").into());
    }
    call.lane = entity_name(world, call)?;
    let (running, limit) = concurrency(world, call);
    if running >= limit {
        world.violation(
            Vendor::Zuora,
            Rule::OverConcurrency,
            format!(
                "{} arrived with {running} requests in flight",
                call.endpoint.name
            ),
        );
        return Err(too_many_at_once(120).into());
    }
    Ok(())
}

fn too_many_at_once(wait_s: u64) -> Reply {
    let mut reply = reasons(429, 50_000_070, "Too many concurrent requests");
    set_header(&mut reply, "retry-after", wait_s);
    reply
}

/// The requests in flight in this call's pool, and the pool's size.
fn concurrency(world: &World, call: &Call) -> (usize, usize) {
    let is_object_query = |endpoint: &Endpoint| endpoint.name.contains("/object-query/");
    let pool = is_object_query(call.endpoint);
    let running = world
        .running_at(Vendor::Zuora)
        .filter(|other| other.lane == call.lane && is_object_query(other.endpoint) == pool);
    let limits = &world.options.limits;
    (
        running.count(),
        if pool {
            limits.zuora_object_query_concurrency
        } else {
            limits.zuora_concurrency
        },
    )
}

struct Quota {
    limit: u64,
    used: u64,
    reset_s: u64,
}

/// Counts `calls` more, and gives the window that is nearest to empty.
fn tightest_quota(world: &mut World, endpoint: &Endpoint, calls: u64) -> Quota {
    let (now, limits) = (world.now(), world.options.limits);
    let windows = match endpoint.kind {
        Kind::Token => &[(60, limits.zuora_tokens_per_minute)][..],
        _ => &[
            (60, limits.zuora_per_minute),
            (3600, limits.zuora_per_hour),
            (86_400, limits.zuora_per_day),
        ],
    };
    let spent = world.quota_wait_s(Vendor::Zuora).map(|reset_s| Quota {
        limit: limits.zuora_per_day,
        used: u64::MAX,
        reset_s,
    });
    let counted = windows.iter().map(|&(length_s, limit)| Quota {
        limit,
        used: world.windows.count(endpoint, length_s, now, calls),
        reset_s: (length_s - now.as_second() % length_s).unsigned_abs(),
    });
    let tightest = counted.chain(spent).min_by_key(|quota| {
        (
            quota.used <= quota.limit,
            quota.limit.saturating_sub(quota.used),
            std::cmp::Reverse(quota.reset_s),
        )
    });
    tightest.expect("every call has a window")
}

fn entity_name(world: &World, call: &Call) -> Answer<String> {
    let switches = &world.options.alternatives.zuora;
    let entity = match (call.header("zuora-entity-ids"), &world.options.entities[..]) {
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(id), entities) => entities.iter().find(|entity| {
            entity.id == id
                || (switches.entity_ids == EntityIds::EitherForm && dashed(&entity.id) == id)
        }),
    };
    let status = match switches.bad_entity {
        BadEntity::BadRequest => 400,
        BadEntity::Unauthorized => 401,
        BadEntity::SuccessFalse => 200,
    };
    entity.map(|entity| entity.name.clone()).ok_or_else(|| {
        reasons(
            status,
            90_000_020,
            "Zuora-Entity-Ids must name one entity of the tenant",
        )
        .into()
    })
}

fn dashed(id: &str) -> String {
    let mut dashed = String::new();
    for (place, digit) in id.chars().enumerate() {
        dashed.extend([8, 12, 16, 20].contains(&place).then_some('-'));
        dashed.push(digit);
    }
    dashed
}

pub(crate) fn add_headers(world: &mut World, call: &Call, reply: &mut Reply) {
    let Quota {
        limit,
        used,
        reset_s,
    } = tightest_quota(world, call.endpoint, 0);
    set_header(
        reply,
        "zuora-request-id",
        crate::books::request_id(call.serial),
    );
    if let Some(id) = call.header("zuora-track-id") {
        set_header(reply, "zuora-track-id", id);
    }
    if call.endpoint.kind == Kind::Token {
        set_header(reply, "x-ratelimit-limit-minute", limit);
        set_header(
            reply,
            "x-ratelimit-remaining-minute",
            limit.saturating_sub(used),
        );
        return;
    }
    let limits = &world.options.limits;
    let windows = format!(
        "{limit}, {};w=60, {};w=3600, {};w=86400",
        limits.zuora_per_minute, limits.zuora_per_hour, limits.zuora_per_day
    );
    set_header(reply, "ratelimit-limit", windows);
    set_header(reply, "ratelimit-remaining", limit.saturating_sub(used));
    set_header(reply, "ratelimit-reset", reset_s);
    let (running, most) = concurrency(world, call);
    set_header(reply, "concurrency-limit-type", "Default");
    set_header(reply, "concurrency-limit-limit", most);
    set_header(
        reply,
        "concurrency-limit-remaining",
        most.saturating_sub(running + 1),
    );
}

pub(crate) fn token(world: &mut World, call: &Call) -> Answer {
    let refuse = |status: u16, message: &str| {
        Err(wire::json(
            status,
            json!({"status": status, "message": message, "path": "/oauth/token"}),
        )
        .into())
    };
    let field_is = |name, value: &str| call.form(name).is_some_and(|given| given == value);
    if !field_is("grant_type", "client_credentials") || !field_is("client_id", ZUORA_CLIENT_ID) {
        return refuse(400, "Invalid client id or grant type");
    }
    if !field_is("client_secret", &world.credentials.secret(Vendor::Zuora)) {
        let unauthorized =
            world.options.alternatives.zuora.wrong_secret == WrongSecret::Unauthorized;
        return refuse(if unauthorized { 401 } else { 400 }, "Bad credentials");
    }
    let life_s = world.options.limits.zuora_token_life_s;
    let entities: Vec<_> = world
        .options
        .entities
        .iter()
        .map(|entity| format!("entity.{}", dashed(&entity.id)))
        .collect();
    let scope = format!(
        "user.8a80{:028x} {} tenant.{}",
        1,
        entities.join(" "),
        world.options.tenant_id
    );
    Ok(world.grant_token(call, life_s, &scope))
}

pub(crate) fn entities(world: &mut World, _: &Call) -> Answer {
    let all = &world.options.entities;
    let describe = |(place, entity): (usize, &crate::Entity)| {
        json!({
            "id": entity.id, "name": entity.name, "displayName": format!("{} Ltd", entity.name),
            "locale": "en_US", "timezone": "Etc/GMT+8", "status": "Provisioned",
            "parentId": (place > 0).then(|| &all[0].id), "tenantId": world.options.tenant_id,
        })
    };
    let entities: Vec<Value> = all.iter().enumerate().map(describe).collect();
    Ok(wire::json(
        200,
        json!({"success": true, "entities": entities}),
    ))
}

pub(crate) fn server_error(call: &Call, status: u16) -> Reply {
    match api_of(call.endpoint) {
        Some(Api::ActiveRating) => rating::error(status, "Internal error", &[]),
        _ if call.endpoint.name.contains("/action/") => {
            fault(status, "UNKNOWN_ERROR", "Internal error")
        }
        _ => reasons(status, 50_000_060, "Internal error"),
    }
}

/// The failure of a whole action call.
fn fault(status: u16, code: &str, message: &str) -> Reply {
    let detail = json!({"MalformedQueryFault": {"FaultCode": code, "FaultMessage": message}});
    wire::json(
        status,
        json!({"faultcode": format!("fns:{code}"), "faultstring": message, "detail": detail}),
    )
}

fn reasons(status: u16, code: u32, message: &str) -> Reply {
    wire::json(
        status,
        json!({"success": false, "processId": "5A1D0C0DE0000001", "reasons": [{"code": code, "message": message}]}),
    )
}

fn wsdl_version(call: &Call) -> u32 {
    let whole = call
        .header("x-zuora-wsdl-version")
        .and_then(|version| version.split('.').next());
    whole.and_then(|version| version.parse().ok()).unwrap_or(79)
}
