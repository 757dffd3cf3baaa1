use meterpost_simulator::alternatives::{SapRateLimit, UnknownParameter};
use serde_json::json;

use crate::client::{Client, wait_s};

const CUSTOMERS: &str = "/api/business-partner/v3/customers";
const SUBSCRIPTIONS: &str = "/api/subscription/v1/subscriptions";
const BILLS: &str = "/api/bill/v2/bills";

#[tokio::test(start_paused = true)]
async fn the_seven_queries_agree_on_a_customer() {
    let client = Client::sap(|_| {}).await;
    let page = client.get(&format!("{CUSTOMERS}?pageNumber=2")).await;
    assert_eq!(page.json()[6]["customerNumber"], "4000000017");
    assert_eq!(page.headers["x-pagecount"], "100");
    let customer = client
        .get(&format!("{CUSTOMERS}/4000000017?expand=markets"))
        .await
        .json();
    assert_eq!(
        customer["externalObjectReferences"][0]["externalId"],
        "A-00000017"
    );
    assert!(customer["markets"].is_array() && customer["addresses"].is_null());
    let subscriptions = client
        .get(&format!("{SUBSCRIPTIONS}?customer.id=004000000017"))
        .await
        .json();
    for id in [
        "SB17",
        &subscriptions[0]["subscriptionId"]
            .as_str()
            .unwrap()
            .to_lowercase(),
    ] {
        assert_eq!(
            json!([client.get(&format!("{SUBSCRIPTIONS}/{id}")).await.json()]),
            subscriptions
        );
    }
    let bills = client.get(&format!("{BILLS}?customer.id=4000000017")).await;
    assert_eq!(bills.column("", "/billStatus"), json!(["OPEN", "CLOSED"]));
    assert_eq!(
        client.get(&format!("{BILLS}/500017")).await.json(),
        bills.json()[1]
    );
    let usage = client
        .get("/api/usage-record/v1/usage-records?userTechnicalId=sim-0017")
        .await;
    assert_eq!(usage.column("", "/subscriptionNumber"), json!([17, 17, 17]));
    assert!(usage.json()[0]["quantity"].is_number());
}

#[tokio::test(start_paused = true)]
async fn bills_take_filters_and_sorting() {
    let client = Client::sap(|options| options.sap_customers = 20).await;
    for (filter, numbers) in [
        (
            "(customer/id eq '4000000001' or customer/id eq '4000000002') and billStatus ne 'OPEN'",
            json!([500_001, 500_002]),
        ),
        (
            "billItems/any(i: i/subscription/subscriptionDocumentId eq 'SB3')",
            json!([500_003, 500_023]),
        ),
        ("customer/id eq '04000000001'", json!([])),
    ] {
        let reply = client
            .get(&format!("{BILLS}?$filter={filter}&sort=documentNumber,asc"))
            .await;
        assert_eq!(reply.column("", "/documentNumber"), numbers, "{filter}");
        assert!(!reply.headers.contains_key("x-count"));
    }
}

#[tokio::test(start_paused = true)]
async fn errors_have_their_documented_status() {
    let client = Client::sap(|_| {}).await;
    for (rest, status) in [
        ("/1", 404),
        ("/500000", 204),
        ("?colour=red", 400),
        ("?pageSize=101", 400),
        ("?$filter=customer/id in ('1')", 501),
    ] {
        assert_eq!(
            client.get(&format!("{BILLS}{rest}")).await.status,
            status,
            "{rest}"
        );
    }
    assert_eq!(
        client.get(&format!("{CUSTOMERS}/4000001001")).await.status,
        404
    );
    assert_eq!(
        client
            .post("/uaa/oauth/token", "grant_type=client_credentials")
            .await
            .status,
        401
    );
    wait_s(43_199).await;
    assert_eq!(client.get(CUSTOMERS).await.status, 401);
}

#[tokio::test(start_paused = true)]
async fn switches_widen_a_query_and_limit_the_rate() {
    let client = Client::sap(|options| {
        options.alternatives.sap.unknown_parameter = UnknownParameter::Ignored;
        options.alternatives.sap.rate_limit = SapRateLimit::WithRetryAfter;
        options.limits.sap_per_second = 1;
    })
    .await;
    assert_eq!(
        client
            .get(&format!("{SUBSCRIPTIONS}?colour=red"))
            .await
            .headers["x-count"],
        "1000"
    );
    assert_eq!(client.get(SUBSCRIPTIONS).await.headers["retry-after"], "1");
}
