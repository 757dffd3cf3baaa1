//! The life of a request: its fault, admission, latency, work and reply.

use std::io::{Read, Write};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::routes::{self, Endpoint, Kind};
use crate::wire::{self, Answer, Call, Reply};
use crate::world::{Running, World};
use crate::{Api, Dropped, Fault, Rule, Simulator, Stored, Vendor, gotransverse, sap, zuora};

pub(crate) const LARGEST_BODY: usize = 32 << 20;

type Outcome = Result<Reply, Dropped>;

pub(crate) async fn exchange(simulator: &Simulator, request: http::Request<Bytes>) -> Outcome {
    let (head, body) = request.into_parts();
    let Some((endpoint, id)) = routes::find(head.method.as_str(), head.uri.path()) else {
        return Ok(wire::json(
            404,
            serde_json::json!({"message": "No such endpoint"}),
        ));
    };
    let Some(body) = decoded(&head.headers, body) else {
        return Ok(wire::json(
            400,
            serde_json::json!({"message": "The body is not valid gzip"}),
        ));
    };
    let call = Call {
        endpoint,
        serial: 0,
        id,
        query: url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes())
            .into_owned()
            .collect(),
        uri: head.uri,
        headers: head.headers,
        body,
        fault: Fault::Pass,
        lane: String::new(),
        lands: Instant::now(),
    };
    let (caller, answer) = oneshot::channel();
    tokio::spawn(work(simulator.clone(), call, caller));
    answer.await.unwrap_or(Err(Dropped::AfterSend))
}

async fn work(simulator: Simulator, mut call: Call, caller: oneshot::Sender<Outcome>) {
    let arrived = call.lands;
    let mut caller = Some(caller);
    // Nobody listens once the caller has timed out or has had its 504.
    let mut answer = |outcome| drop(caller.take().map(|caller| caller.send(outcome)));
    let Some(latency) = arrive(&mut simulator.world(), &mut call) else {
        return answer(Err(Dropped::BeforeSend));
    };
    let admitted = admit(&mut simulator.world(), &mut call);
    let mut reply = match admitted {
        Err(refusal) => {
            wait_until(arrived + latency).await;
            *refusal
        }
        Ok(()) => {
            let gateway_limit = arrived + zuora::GATEWAY_TIMEOUT;
            if call.endpoint.vendor == Vendor::Zuora && call.lands > gateway_limit {
                wait_until(gateway_limit).await;
                answer(Ok(zuora::idempotency::time_out(
                    &mut simulator.world(),
                    &call,
                )));
            }
            wait_until(call.lands).await;
            let reply = perform(&mut simulator.world(), &call);
            wait_until(call.lands + latency / 2).await;
            leave(&mut simulator.world(), &call, &reply);
            reply
        }
    };
    finish(&mut simulator.world(), &call, &mut reply);
    answer(spoiled(&call.fault, reply).map(|reply| encoded(&call, reply)));
}

/// A timer rounds up to the next millisecond, which would slow down a simulator without latency.
async fn wait_until(deadline: Instant) {
    if deadline > Instant::now() {
        tokio::time::sleep_until(deadline).await;
    }
}

/// Picks the request's fault and gives its latency, or `None` if the connection is refused.
fn arrive(world: &mut World, call: &mut Call) -> Option<Duration> {
    let Endpoint {
        vendor, kind, name, ..
    } = *call.endpoint;
    call.fault = next_fault(world, call.endpoint);
    let now = world.now();
    let stats = world.stats.of(vendor);
    stats.faults += u64::from(call.fault != Fault::Pass);
    if call.fault == Fault::Refused {
        return None;
    }
    *stats.calls.entry(name.into()).or_default() += 1;
    match kind {
        Kind::Token => stats.token_calls += 1,
        Kind::Read => stats.reads += 1,
        Kind::Write => {
            stats.writes += 1;
            stats.first_write.get_or_insert(now);
        }
    }
    world.retry_times.retain(|_, allowed| now < *allowed);
    if !world.retry_times.is_empty() && world.retry_times.contains_key(&call.fingerprint()) {
        world.violation(
            vendor,
            Rule::EarlyRetry,
            format!("{name} came again before its Retry-After"),
        );
    }
    world.serial += 1;
    call.serial = world.serial;
    let latencies = world.options.latency;
    let base_ms = match vendor {
        Vendor::Zuora => latencies.zuora_ms,
        Vendor::Gotransverse => latencies.gotransverse_ms,
        Vendor::Sap => latencies.sap_ms,
    };
    let latency = Duration::from_millis(base_ms + world.rng.u64(..=latencies.jitter_ms));
    call.lands += latency / 2;
    match call.fault {
        Fault::Slow { delay_ms } => call.lands += Duration::from_millis(delay_ms),
        Fault::ExpireToken => world.credentials.expire(vendor),
        Fault::SpentQuota { reset_s } => drop(
            world
                .quota_spent_until
                .insert(vendor, now + Duration::from_secs(reset_s)),
        ),
        _ => {}
    }
    Some(latency)
}

fn next_fault(world: &mut World, endpoint: &Endpoint) -> Fault {
    if world.outage && zuora::address_refusal(world, endpoint).is_none() {
        return Fault::Refused;
    }
    let scripted = world
        .scripts
        .get_mut(&(endpoint.vendor, endpoint.kind))
        .and_then(|script| script.pop_front());
    let fault =
        scripted.unwrap_or_else(|| world.options.faults.draw(endpoint.kind, &mut world.rng));
    // Where an API has no such result per row, the whole call fails instead.
    let usage_write = endpoint.kind == Kind::Write && zuora::api_of(endpoint) == Some(Api::Usage);
    match fault {
        Fault::PassingRows if !usage_write => Fault::ServerError {
            status: 503,
            stored: Stored::Nothing,
        },
        Fault::UnclearRows { stored } if !usage_write && !endpoint.name.ends_with("/bulk") => {
            Fault::ServerError {
                status: 500,
                stored: if stored {
                    Stored::Part
                } else {
                    Stored::Nothing
                },
            }
        }
        fault => fault,
    }
}

/// Lets the request in, or answers it without doing its work.
fn admit(world: &mut World, call: &mut Call) -> Answer<()> {
    let vendor = call.endpoint.vendor;
    match &call.fault {
        Fault::LostRequest | Fault::GatewayHtml { stored: false } => {
            return Err(wire::html(502).into());
        }
        Fault::Redirect { url } => {
            let mut redirect = wire::empty(307);
            wire::set_header(&mut redirect, "location", url);
            return Err(redirect.into());
        }
        _ => {}
    }
    match vendor {
        Vendor::Zuora => zuora::admit(world, call)?,
        Vendor::Gotransverse => gotransverse::admit(world, call)?,
        Vendor::Sap => sap::admit(world, call)?,
    }
    world.running.insert(
        call.serial,
        Running {
            endpoint: call.endpoint,
            lane: call.lane.clone(),
            lands: call.lands,
        },
    );
    let all = world.running_at(vendor).count();
    let writes = world
        .running_at(vendor)
        .filter(|running| running.endpoint.kind == Kind::Write)
        .count();
    let stats = world.stats.of(vendor);
    stats.in_flight = all;
    stats.peak_in_flight = stats.peak_in_flight.max(all);
    stats.peak_writes_in_flight = stats.peak_writes_in_flight.max(writes);
    Ok(())
}

fn perform(world: &mut World, call: &Call) -> Reply {
    let mut run = || (call.endpoint.run)(world, call).unwrap_or_else(|refusal| *refusal);
    let Fault::ServerError { status, stored } = call.fault else {
        return run();
    };
    if stored != Stored::Nothing {
        run();
    }
    match call.endpoint.vendor {
        Vendor::Zuora => zuora::server_error(call, status),
        Vendor::Gotransverse => gotransverse::error(status, "GENERAL", "Internal error"),
        Vendor::Sap => sap::error(world, call, status, "Internal error."),
    }
}

fn leave(world: &mut World, call: &Call, reply: &Reply) {
    let vendor = call.endpoint.vendor;
    world.running.remove(&call.serial);
    if vendor == Vendor::Zuora {
        zuora::idempotency::complete(world, call, reply);
    }
    let (now, in_flight) = (world.now(), world.running_at(vendor).count());
    let stats = world.stats.of(vendor);
    stats.in_flight = in_flight;
    if call.endpoint.kind == Kind::Write {
        stats.last_write = Some(now);
    }
}

fn finish(world: &mut World, call: &Call, reply: &mut Reply) {
    if call.endpoint.vendor == Vendor::Zuora {
        zuora::add_headers(world, call, reply);
    }
    let wait_s = reply
        .headers()
        .get("retry-after")
        .and_then(|value| value.to_str().ok()?.parse().ok());
    let heard = matches!(call.fault, Fault::Pass | Fault::Throttled { .. });
    if let Some(wait_s) = wait_s.filter(|_| heard && call.endpoint.kind == Kind::Write) {
        let allowed = world.now() + Duration::from_secs(wait_s);
        world.retry_times.insert(call.fingerprint(), allowed);
    }
}

/// What happens to a reply on its way back.
fn spoiled(fault: &Fault, reply: Reply) -> Outcome {
    match fault {
        Fault::LostRequest | Fault::LostReply => Err(Dropped::AfterSend),
        Fault::GatewayHtml { .. } => Ok(wire::html(502)),
        Fault::Unreadable => Ok(reply.map(|body| body.slice(..body.len() / 2))),
        // Zeroed memory costs nothing until somebody reads it.
        Fault::Huge { bytes } => Ok(reply.map(|_| vec![0; *bytes].into())),
        _ => Ok(reply),
    }
}

fn decoded(headers: &http::HeaderMap, body: Bytes) -> Option<Bytes> {
    if headers
        .get("content-encoding")
        .is_none_or(|encoding| encoding != "gzip")
    {
        return Some(body);
    }
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(&body[..])
        .take(LARGEST_BODY as u64)
        .read_to_end(&mut plain)
        .ok()?;
    Some(plain.into())
}

fn encoded(call: &Call, mut reply: Reply) -> Reply {
    let wanted = call
        .header("accept-encoding")
        .is_some_and(|accepted| accepted.contains("gzip"));
    if !wanted || call.endpoint.vendor != Vendor::Zuora || reply.body().len() <= 1000 {
        return reply;
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let compressed = encoder
        .write_all(reply.body())
        .and_then(|()| encoder.finish());
    *reply.body_mut() = compressed.expect("writing to memory does not fail").into();
    wire::set_header(&mut reply, "content-encoding", "gzip");
    reply
}
