use meterpost_simulator::alternatives::{BadEvent, ConcurrentKey, RefusedRequest};
use meterpost_simulator::{Fault, Rule, Vendor};
use serde_json::json;

use crate::client::{BULK, Client, bulk, changed, event};

const EVENTS: &str = "/billing/2/usage-events";

#[tokio::test(start_paused = true)]
async fn events_are_rated_once_and_looked_up() {
    let client = Client::gotransverse(|_| {});
    let first = client.post(BULK, bulk([event("sim-1", "a")])).await.json();
    assert_eq!(
        first["rated_events"][0]["start_time"],
        "2026-03-04T04:00:00-06:00"
    );
    let second = client
        .post(
            BULK,
            bulk([
                event("sim-1", "a"),
                changed(event("sim-1", "a"), json!({"sequence_id": "2"})),
            ]),
        )
        .await;
    assert_eq!(
        second.column("/erred_events", "/code"),
        json!(["ALREADY_EXISTS"])
    );
    assert_eq!(second.column("/rated_events", "/sequence_id"), json!(["2"]));
    let found = client
        .get(&format!("{EVENTS}?reference_id=a&sequence_id=1"))
        .await;
    assert_eq!(
        found.column("", "/id"),
        json!([first["rated_events"][0]["id"]])
    );
    let page = client
        .get(&format!(
            "{EVENTS}?account_num=sim-1&closed=false&page_size=1&page_number=2"
        ))
        .await;
    assert_eq!(page.column("", "/sequence_id"), json!(["2"]));
    assert_eq!(page.headers["x-total-pages"], "2");
    assert_eq!(
        client
            .get(&format!("{EVENTS}?service_resource_identifier=sim-1"))
            .await
            .status,
        422
    );
    assert_eq!(
        client.with("x-api-key", "wrong").get(EVENTS).await.status,
        403
    );
    assert_eq!(client.broken_rules(), []);
}

#[tokio::test(start_paused = true)]
async fn overwriting_voids_the_old_event_unless_it_is_billed() {
    let client = Client::gotransverse(|_| {});
    let overwrite = |amount: u8| json!({"mode": "OVERWRITE_ON_EXISTING", "usage_events": [changed(event("s", "a"), json!({"usage_amount": amount}))]});
    client.post(BULK, overwrite(1)).await;
    client.post(BULK, overwrite(5)).await;
    client.simulator.mark_billed(None).unwrap();
    assert_eq!(
        client.post(BULK, overwrite(9)).await.json()["rated_events"],
        json!([])
    );
    let books: Vec<_> = client
        .simulator
        .books()
        .into_iter()
        .map(|record| (record.quantity, record.voided))
        .collect();
    assert_eq!(books, [("1".into(), true), ("5".into(), false)]);
    assert_eq!(
        client.simulator.totals()[&Vendor::Gotransverse]["MEGABYTE"].quantity,
        "5"
    );
}

#[tokio::test(start_paused = true)]
async fn voiding_frees_the_key() {
    let client = Client::gotransverse(|_| {});
    client.post(BULK, bulk([event("s", "a")])).await;
    client
        .post(
            &format!("{BULK}-void"),
            json!({"mode": "BY_REF_SEQ", "usage_events": [event("s", "a")]}),
        )
        .await;
    assert_eq!(
        client.get(&format!("{EVENTS}?reference_id=a")).await.json(),
        json!([])
    );
    client.post(BULK, bulk([event("s", "a")])).await;
    assert_eq!((client.stored(), client.simulator.books().len()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_refused_request_stores_what_its_switch_says() {
    for (switch, stored) in [
        (RefusedRequest::Nothing, 0),
        (RefusedRequest::EarlierEvents, 1),
        (RefusedRequest::GoodEvents, 2),
    ] {
        let client = Client::gotransverse(|options| {
            options.alternatives.gotransverse.bad_event = BadEvent::Conflict;
            options.alternatives.gotransverse.refused_request = switch;
        });
        client.simulator.set_unknown(["BYTE"]);
        let reply = client
            .post(
                BULK,
                bulk([
                    event("s", 1),
                    changed(event("s", 2), json!({"usage_uom": "BYTE"})),
                    event("s", 3),
                ]),
            )
            .await;
        assert_eq!((reply.status, client.stored()), (409, stored));
    }
}

#[tokio::test(start_paused = true)]
async fn malformed_events_refuse_the_request() {
    let client = Client::gotransverse(|_| {});
    for changes in [
        json!({"usage_uom": "GB"}),
        json!({"usage_amount": "2"}),
        json!({"boolean01": "yes"}),
        json!({"start_time": null}),
    ] {
        assert_eq!(
            client
                .post(BULK, bulk([event("s", 1), changed(event("s", 2), changes)]))
                .await
                .status,
            422
        );
    }
    assert_eq!(client.stored(), 0);
}

#[tokio::test(start_paused = true)]
async fn each_request_rule_is_watched() {
    let client = Client::gotransverse(|options| options.latency.gotransverse_ms = 50);
    client
        .post_together(BULK, (0..10).map(|srid| bulk([event(srid, srid)])))
        .await;
    assert_eq!(
        (
            client.broken_rules(),
            client.simulator.stats().gotransverse.peak_writes_in_flight
        ),
        (vec![], 10)
    );
    client
        .post_together(BULK, (10..21).map(|srid| bulk([event(srid, srid)])))
        .await;
    client
        .post_together(BULK, ["a", "b"].map(|key| bulk([event("s", key)])))
        .await;
    client
        .post(BULK, bulk([event("s", "c"), event("t", "d")]))
        .await;
    client
        .post(BULK, bulk((0..51).map(|key| event("s", key))))
        .await;
    assert_eq!(
        client.broken_rules(),
        [
            Rule::OverConcurrency,
            Rule::SridInFlight,
            Rule::MixedSrids,
            Rule::TooManyRecords
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn concurrent_requests_may_both_store_a_key() {
    for (switch, stored) in [(ConcurrentKey::OneWins, 1), (ConcurrentKey::BothStored, 2)] {
        let client = Client::gotransverse(|options| {
            options.latency.gotransverse_ms = 50;
            options.alternatives.gotransverse.concurrent_key = switch;
        });
        client
            .post_together(BULK, ["s", "t"].map(|srid| bulk([event(srid, "a")])))
            .await;
        assert_eq!(client.stored(), stored);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unclear_event_is_in_neither_list() {
    let client = Client::gotransverse(|_| {});
    client
        .simulator
        .script(Vendor::Gotransverse, [Fault::UnclearRows { stored: true }]);
    let reply = client
        .post(BULK, bulk([event("s", "a"), event("s", "b")]))
        .await;
    assert_eq!(
        (
            reply.column("/rated_events", "/reference_id"),
            client.stored()
        ),
        (json!(["b"]), 2)
    );
    assert_eq!(reply.json()["erred_events"], json!([]));
}
