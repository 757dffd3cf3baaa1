use std::time::Duration;

use meterpost_simulator::alternatives::{CachedFailures, KeyAfterTimeout};
use meterpost_simulator::{Alternatives, Dropped, Fault, Faults, Latency, Rule, Stored, Vendor};
use serde_json::json;

use crate::client::{BULK, CREATE, Client, bulk, create, event, usage, wait_s};

fn server_error(stored: Stored) -> Fault {
    Fault::ServerError {
        status: 503,
        stored,
    }
}

#[tokio::test(start_paused = true)]
async fn each_fault_answers_and_stores_as_it_says() {
    let cases = [
        (Fault::Pass, Ok(200), 4),
        (Fault::Refused, Err(Dropped::BeforeSend), 0),
        (Fault::LostRequest, Err(Dropped::AfterSend), 0),
        (Fault::LostReply, Err(Dropped::AfterSend), 4),
        (server_error(Stored::Nothing), Ok(503), 0),
        (server_error(Stored::Part), Ok(503), 2),
        (server_error(Stored::All), Ok(503), 4),
        (Fault::GatewayHtml { stored: false }, Ok(502), 0),
        (Fault::GatewayHtml { stored: true }, Ok(502), 4),
        (Fault::Unreadable, Ok(200), 4),
        (
            Fault::Throttled {
                retry_after_s: None,
            },
            Ok(429),
            0,
        ),
        (
            Fault::Throttled {
                retry_after_s: Some(3),
            },
            Ok(429),
            0,
        ),
        (Fault::UnclearRows { stored: false }, Ok(200), 2),
        (Fault::UnclearRows { stored: true }, Ok(200), 4),
        (Fault::SpentQuota { reset_s: 5 }, Ok(429), 0),
        (
            Fault::Redirect {
                url: "/elsewhere".into(),
            },
            Ok(307),
            0,
        ),
        (Fault::Huge { bytes: 1 << 20 }, Ok(200), 4),
    ];
    for (fault, outcome, stored) in cases {
        for (vendor, client, url, body) in [
            (
                Vendor::Zuora,
                Client::zuora(|_| {}).await,
                CREATE,
                create((0..4).map(usage)),
            ),
            (
                Vendor::Gotransverse,
                Client::gotransverse(|_| {}),
                BULK,
                bulk((0..4).map(|key| event("s", key))),
            ),
        ] {
            client.simulator.script(vendor, [fault.clone()]);
            let reply = client.send("POST", url, body).await;
            assert_eq!(
                (
                    reply
                        .as_ref()
                        .map(|reply| reply.status)
                        .map_err(|dropped| *dropped),
                    client.stored()
                ),
                (outcome, stored),
                "{vendor:?} {fault:?}"
            );
            match (&fault, reply) {
                (Fault::Unreadable | Fault::GatewayHtml { .. }, Ok(reply)) => {
                    assert!(serde_json::from_slice::<serde_json::Value>(&reply.body).is_err())
                }
                (Fault::Throttled { retry_after_s }, Ok(reply)) => assert_eq!(
                    reply.headers.contains_key("retry-after"),
                    retry_after_s.is_some()
                ),
                (Fault::Redirect { url }, Ok(reply)) => assert_eq!(reply.headers["location"], url),
                (Fault::Huge { bytes }, Ok(reply)) => assert_eq!(reply.body.len(), *bytes),
                _ => {}
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn passing_row_errors_are_replayed_under_their_key() {
    let client = Client::zuora(|_| {}).await.with("idempotency-key", "one");
    client.simulator.script(Vendor::Zuora, [Fault::PassingRows]);
    for _ in 0..2 {
        let reply = client.post(CREATE, create((0..3).map(usage))).await;
        assert_eq!(
            reply.column("", "/Errors/0/Code"),
            json!(["LOCK_COMPETITION", null, "REQUEST_EXCEEDED_RATE"])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn failures_are_cached_as_their_switch_says() {
    for (switch, fault, repeat) in [
        (
            CachedFailures::ServerErrors,
            server_error(Stored::Nothing),
            503,
        ),
        (
            CachedFailures::ServerErrors,
            Fault::Throttled {
                retry_after_s: None,
            },
            200,
        ),
        (
            CachedFailures::All,
            Fault::Throttled {
                retry_after_s: None,
            },
            429,
        ),
        (CachedFailures::None, server_error(Stored::Nothing), 200),
    ] {
        let client = Client::zuora(|options| options.alternatives.zuora.cached_failures = switch)
            .await
            .with("idempotency-key", "one");
        client.simulator.script(Vendor::Zuora, [fault]);
        client.post(CREATE, create([usage(1)])).await;
        assert_eq!(
            client.post(CREATE, create([usage(1)])).await.status,
            repeat,
            "{switch:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_request_lands_after_its_caller_has_gone() {
    let client = Client::gotransverse(|_| {});
    client
        .simulator
        .script(Vendor::Gotransverse, [Fault::Slow { delay_ms: 30_000 }]);
    assert!(
        tokio::time::timeout(
            Duration::from_secs(10),
            client.post(BULK, bulk([event("s", 1)]))
        )
        .await
        .is_err()
    );
    assert_eq!(client.stored(), 0);
    wait_s(21).await;
    assert_eq!(client.stored(), 1);
}

#[tokio::test(start_paused = true)]
async fn zuora_answers_504_and_works_on() {
    use KeyAfterTimeout::*;
    for (switch, during, after) in [
        (ConflictThenReply, 409, 200),
        (TimeoutReplayed, 504, 504),
        (Freed, 200, 200),
        (ConflictWithResult, 409, 409),
    ] {
        let client = Client::zuora(|options| options.alternatives.zuora.key_after_timeout = switch)
            .await
            .with("idempotency-key", "one");
        client
            .simulator
            .script(Vendor::Zuora, [Fault::Slow { delay_ms: 130_000 }]);
        let status = async || client.post(CREATE, create([usage(1)])).await.status;
        assert_eq!(
            (status().await, client.stored(), status().await),
            (504, 0, during)
        );
        wait_s(11).await;
        assert_eq!((client.stored(), status().await), (1, after));
    }
}

#[tokio::test(start_paused = true)]
async fn only_repeating_a_throttled_write_early_breaks_a_rule() {
    let client = Client::zuora(|_| {}).await;
    client.simulator.script(
        Vendor::Zuora,
        vec![
            Fault::Throttled {
                retry_after_s: Some(5)
            };
            2
        ],
    );
    client
        .post_together(CREATE, (1..4).map(|key| create([usage(key)])))
        .await;
    assert_eq!(client.broken_rules(), []);
    client.post(CREATE, create([usage(1)])).await;
    wait_s(5).await;
    client.post(CREATE, create([usage(2)])).await;
    assert_eq!(client.broken_rules(), [Rule::EarlyRetry]);
}

#[tokio::test(start_paused = true)]
async fn reads_and_token_calls_fail_too() {
    let client = Client::zuora(|_| {}).await;
    let status = async || {
        client
            .send("GET", "/v1/entities", "")
            .await
            .map(|reply| reply.status)
    };
    client.simulator.set_outage(true);
    assert_eq!(status().await, Err(Dropped::BeforeSend));
    client.simulator.set_outage(false);
    client.simulator.script_reads(
        Vendor::Zuora,
        [
            Fault::SpentQuota { reset_s: 9 },
            Fault::Pass,
            Fault::Pass,
            Fault::ExpireToken,
        ],
    );
    assert_eq!((status().await, status().await), (Ok(429), Ok(429)));
    wait_s(9).await;
    assert_eq!(
        (status().await, status().await, status().await),
        (Ok(200), Ok(401), Ok(401))
    );
    client
        .simulator
        .script_tokens(Vendor::Zuora, [server_error(Stored::Nothing)]);
    assert_eq!(
        client
            .zuora_token(&client.simulator.zuora_secret())
            .await
            .status,
        503
    );
}

async fn history(seed: u64) -> String {
    let client = Client::zuora(|options| {
        options.seed = seed;
        options.latency = Latency {
            jitter_ms: 100,
            ..Latency::all(50)
        };
        options.alternatives = Alternatives::random(seed, Duration::from_secs(5));
    })
    .await
    .with("x-api-key", "simulated-gotransverse-key-1");
    client.simulator.set_faults(Faults {
        huge_bytes: 10,
        ..Faults::each(0.02)
    });
    let writes = (0..20).flat_map(|key| {
        [
            (CREATE, create([usage(key / 2)])),
            (BULK, bulk([event(key % 3, key / 2)])),
        ]
    });
    let replies =
        futures::future::join_all(writes.map(|(url, body)| client.send("POST", url, body))).await;
    wait_s(200).await;
    let counted: u64 = client
        .simulator
        .totals()
        .values()
        .flat_map(|units| units.values())
        .map(|total| total.records)
        .sum();
    assert_eq!(counted as usize, client.stored(), "seed {seed}");
    format!(
        "{replies:?} {:?} {:?}",
        client.simulator.books(),
        client.simulator.stats()
    )
}

#[test]
fn a_seed_decides_the_whole_history() {
    let run = |seed| {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
            .block_on(history(seed))
    };
    for seed in 0..50 {
        assert!(run(seed) == run(seed), "seed {seed}");
    }
    assert!(run(1) != run(2));
}
