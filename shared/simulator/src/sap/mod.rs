//! SAP Subscription Billing's front door: tokens, limits and errors.

mod data;
pub(crate) mod queries;
mod selection;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::Vendor;
use crate::alternatives::{BadCredentials, EncodedBasic, ErrorBody, LongUrl, SapRateLimit};
use crate::credentials::SAP_CLIENT_ID;
use crate::routes::Kind;
use crate::wire::{self, Answer, Call, Reply};
use crate::world::World;

const LONGEST_URL: usize = 8192;

pub(crate) fn error(world: &World, call: &Call, status: u16, message: &str) -> Reply {
    let kind = match status {
        404 => "element_resource_non_existing",
        501 => "not_implemented",
        500.. => "internal_service_error",
        _ => "bad_request",
    };
    let style = if call.endpoint.name.contains("/bills") {
        ErrorBody::Full
    } else {
        world.options.alternatives.sap.error_body
    };
    match style {
        ErrorBody::Full => wire::json(
            status,
            json!({"status": status, "type": kind, "message": message, "details": []}),
        ),
        ErrorBody::MessageOnly => wire::json(status, json!({"message": message})),
        ErrorBody::Empty => wire::empty(status),
        ErrorBody::Html => wire::html(status),
    }
}

pub(crate) fn admit(world: &mut World, call: &Call) -> Answer<()> {
    let switches = world.options.alternatives.sap;
    let is_query = call.endpoint.kind != Kind::Token;
    let per_second = Some(world.options.limits.sap_per_second)
        .filter(|_| is_query && switches.rate_limit != SapRateLimit::None);
    world.throttle(
        call,
        per_second,
        switches.rate_limit != SapRateLimit::WithoutRetryAfter,
        || wire::empty(429),
    )?;
    if call
        .uri
        .path_and_query()
        .is_some_and(|target| target.as_str().len() > LONGEST_URL)
    {
        return Err(wire::html(if switches.long_url == LongUrl::TooLong {
            414
        } else {
            400
        })
        .into());
    }
    if is_query && !world.credentials.accepts(call, world.now()) {
        return Err(wire::empty(401).into());
    }
    Ok(())
}

pub(crate) fn token(world: &mut World, call: &Call) -> Answer {
    let switches = world.options.alternatives.sap;
    let expected = format!("{SAP_CLIENT_ID}:{}", world.credentials.secret(Vendor::Sap));
    let basic = call
        .header("authorization")
        .and_then(|value| BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok())
        .unwrap_or_default();
    let decoded = || percent_encoding::percent_decode(&basic).eq(expected.bytes());
    if basic != expected.as_bytes()
        && !(switches.encoded_basic == EncodedBasic::Accepted && decoded())
    {
        return Err(Box::new(match switches.bad_credentials {
            BadCredentials::Described => wire::json(
                401,
                json!({"error": "unauthorized", "error_description": "Bad credentials"}),
            ),
            BadCredentials::NoBody => wire::empty(401),
        }));
    }
    if call.form("grant_type").as_deref() != Some("client_credentials") {
        return Err(wire::json(400, json!({"error": "unsupported_grant_type"})).into());
    }
    let life_s = world.options.limits.sap_token_life_s;
    Ok(world.grant_token(
        call,
        life_s,
        "bill_view customer_view subscription_view usage_record_view",
    ))
}
