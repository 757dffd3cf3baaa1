//! `Idempotency-Key`: a reply is replayed for 24 hours.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;

use super::{api_of, reasons};
use crate::alternatives::{CachedFailures, KeyAfterTimeout, OtherBody};
use crate::routes::Kind;
use crate::wire::{Answer, Call, Reply};
use crate::world::World;
use crate::{Api, Rule, Vendor};

const MEMORY: Duration = Duration::from_secs(24 * 3600);
/// Without books, memory must not grow with the number of requests.
const MOST_KEYS_WITHOUT_BOOKS: usize = 4096;

struct Use {
    serial: u64,
    entity: String,
    endpoint: &'static str,
    fingerprint: u64,
    timed_out: bool,
    /// `None` while the request runs.
    reply: Option<Reply>,
}

#[derive(Default)]
pub(crate) struct Keys {
    uses: HashMap<String, Use>,
    /// Oldest first.
    expiries: VecDeque<(Timestamp, String, u64)>,
}

impl Keys {
    fn owned(&mut self, key: &str, serial: u64) -> Option<&mut Use> {
        self.uses
            .get_mut(key)
            .filter(|first| first.serial == serial)
    }

    fn free(&mut self, key: &str, serial: u64) {
        if self.owned(key, serial).is_some() {
            self.uses.remove(key);
        }
    }
}

/// Only the Usage API's writes honour a key.
fn key_of(call: &Call) -> Option<&str> {
    call.header("idempotency-key")
        .filter(|_| call.endpoint.kind == Kind::Write && api_of(call.endpoint) == Some(Api::Usage))
}

fn forget_old(world: &mut World) {
    let now = world.now();
    let most = if world.options.keep_books {
        usize::MAX
    } else {
        MOST_KEYS_WITHOUT_BOOKS
    };
    let keys = &mut world.zuora.keys;
    while keys.expiries.len() > most
        || keys
            .expiries
            .front()
            .is_some_and(|(expires, ..)| *expires <= now)
    {
        if let Some((_, key, serial)) = keys.expiries.pop_front() {
            keys.free(&key, serial);
        }
    }
}

fn record(world: &mut World, call: &Call, key: &str, reply: Option<Reply>) {
    let expires = world.now() + MEMORY;
    let first = Use {
        serial: call.serial,
        entity: call.lane.clone(),
        endpoint: call.endpoint.name,
        fingerprint: call.fingerprint(),
        timed_out: false,
        reply,
    };
    world.zuora.keys.uses.insert(key.into(), first);
    world
        .zuora
        .keys
        .expiries
        .push_back((expires, key.into(), call.serial));
}

/// Claims the call's key, or answers from its earlier use.
pub(super) fn begin(world: &mut World, call: &Call) -> Answer<()> {
    let Some(key) = key_of(call) else {
        return Ok(());
    };
    if key.len() >= 255 {
        return Err(reasons(400, 50_000_020, "Idempotency-Key is too long").into());
    }
    forget_old(world);
    if let Some(first) = world.zuora.keys.uses.get(key) {
        let misused = || {
            Err(reasons(
                422,
                50_000_020,
                "Idempotency-Key was used for another request",
            )
            .into())
        };
        // A call that was refused at the door never got as far as its entity.
        if first.endpoint != call.endpoint.name
            || !(first.entity.is_empty() || first.entity == call.lane)
        {
            return misused();
        }
        let earlier = first.reply.clone().unwrap_or_else(|| {
            reasons(
                409,
                50_000_050,
                "A request with this Idempotency-Key is still running",
            )
        });
        if first.fingerprint == call.fingerprint() {
            return Err(earlier.into());
        }
        world.violation(
            Vendor::Zuora,
            Rule::KeyReusedWithOtherBody,
            format!("Idempotency-Key {key}"),
        );
        match world.options.alternatives.zuora.other_body {
            OtherBody::OldReply => return Err(earlier.into()),
            OtherBody::Refused => return misused(),
            OtherBody::RunsAgain => {}
        }
    }
    record(world, call, key, None);
    Ok(())
}

pub(super) fn remember_refusal(world: &mut World, call: &Call, refusal: &Reply) {
    let cached = world.options.alternatives.zuora.cached_failures == CachedFailures::All
        && matches!(refusal.status().as_u16(), 401 | 429);
    forget_old(world);
    if let Some(key) =
        key_of(call).filter(|key| cached && !world.zuora.keys.uses.contains_key(*key))
    {
        record(world, call, key, Some(refusal.clone()));
    }
}

/// The 504 for a request that goes on running.
pub(crate) fn time_out(world: &mut World, call: &Call) -> Reply {
    let timeout = reasons(504, 50_000_061, "The request timed out");
    let (keys, key) = (&mut world.zuora.keys, key_of(call).unwrap_or_default());
    if let Some(first) = keys.owned(key, call.serial) {
        first.timed_out = true;
        match world.options.alternatives.zuora.key_after_timeout {
            KeyAfterTimeout::TimeoutReplayed => first.reply = Some(timeout.clone()),
            KeyAfterTimeout::Freed => keys.free(key, call.serial),
            KeyAfterTimeout::ConflictThenReply | KeyAfterTimeout::ConflictWithResult => {}
        }
    }
    timeout
}

pub(crate) fn complete(world: &mut World, call: &Call, reply: &Reply) {
    let Some(key) = key_of(call) else { return };
    let (keys, switches) = (&mut world.zuora.keys, &world.options.alternatives.zuora);
    if reply.status().is_server_error() && switches.cached_failures == CachedFailures::None {
        keys.free(key, call.serial);
    } else if let Some(first) = keys.owned(key, call.serial) {
        let kept = first.reply.get_or_insert_with(|| reply.clone());
        if first.timed_out && switches.key_after_timeout == KeyAfterTimeout::ConflictWithResult {
            *kept.status_mut() = http::StatusCode::CONFLICT;
        }
    }
}
