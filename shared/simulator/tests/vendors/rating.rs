use meterpost_simulator::alternatives::BulkFailure;
use serde_json::{Value, json};

use crate::client::{Client, Reply, START, changed};

fn record(key: &str) -> Value {
    json!({
        "accountNumber": "A7", "tag": "ChargeNumber:C-7", "unitOfMeasure": "GB", "quantity": "1.5",
        "startDateTime": START, "uniqueKey": key, "customFields": {"site__c": "x"},
    })
}

async fn post_bulk(client: &Client, records: &[Value]) -> Reply {
    client
        .with("content-type", "application/vnd.zuora.usage-bulk+json")
        .post("/usage", json!({"data": records}))
        .await
}

#[tokio::test(start_paused = true)]
async fn posted_records_are_found_by_key_and_id() {
    let client = Client::zuora(|_| {}).await;
    let ids = post_bulk(&client, &[record("k1"), record("k2")])
        .await
        .column("/data", "/id");
    let found = client
        .get("/usage/query?filters=(uniqueKey in ('k2','k3'))&fields=id,uniqueKey")
        .await;
    assert_eq!(
        found.json(),
        json!({"data": [{"id": ids[1], "uniqueKey": "k2"}]})
    );
    let one = client
        .get(&format!("/usage/{}", ids[0].as_str().unwrap()))
        .await;
    assert!(
        one.text()
            .contains(r#""quantity":1.5,"startDateTime":"2026-03-04T10:00:00Z""#),
        "{one:?}"
    );
    assert_eq!(
        client.get("/usage/query?filters=(tag eq 'x')").await.status,
        400
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_bulk_stores_what_its_switch_says() {
    for (switch, stored) in [
        (BulkFailure::Nothing, 1),
        (BulkFailure::EarlierRows, 2),
        (BulkFailure::GoodRows, 3),
    ] {
        let client =
            Client::zuora(|options| options.alternatives.zuora.bulk_failure = switch).await;
        client.post("/usage", record("k2")).await;
        let reply = post_bulk(&client, &[record("k1"), record("k2"), record("k3")]).await;
        assert_eq!((reply.status, client.stored()), (409, stored));
        assert!(
            reply.json()["error"]["errors"][0]["message"]
                .as_str()
                .unwrap()
                .ends_with("value: k2")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn bad_records_are_refused() {
    let client = Client::zuora(|_| {}).await;
    for (changes, status) in [
        (json!({"tag": "AccountNumber:A8"}), 400),
        (json!({"uniqueKey": "k".repeat(51)}), 400),
        (json!({"customFields": {"site": "x"}}), 400),
        (json!({"accountNumber": "UNKNOWN"}), 404),
    ] {
        assert_eq!(
            post_bulk(&client, &[changed(record("k"), changes)])
                .await
                .status,
            status
        );
    }
    assert_eq!(client.stored(), 0);
}
