use meterpost_simulator::alternatives::{CustomFields, DuplicateKey, UniqueKeyFeature};
use meterpost_simulator::{Entity, Rule, Vendor, ZuoraApis};
use serde_json::json;

use crate::client::{CREATE, Client, Reply, START, changed, create, usage, wait_s};

async fn zoql(client: &Client, query: &str) -> Reply {
    client
        .post("/v1/action/query", json!({"queryString": query}))
        .await
}

#[tokio::test(start_paused = true)]
async fn totals_are_exact_with_and_without_books() {
    for keep_books in [true, false] {
        let client = Client::zuora(|options| options.keep_books = keep_books).await;
        for quantity in ["9999999999999.1", "2e-1", "0.000000001"] {
            let row = format!(
                r#"{{"AccountNumber":"A7","UOM":"GB","Quantity":{quantity},"StartDateTime":"{START}"}}"#
            );
            assert_eq!(
                client.post("/v1/object/usage", row).await.json()["Success"],
                true
            );
        }
        let total = &client.simulator.totals()[&Vendor::Zuora]["GB"];
        assert_eq!(
            (total.records, total.quantity.as_str()),
            (3, "9999999999999.300000001")
        );
        assert_eq!(client.stored(), if keep_books { 3 } else { 0 });
    }
}

#[tokio::test(start_paused = true)]
async fn bad_rows_fail_alone() {
    let client = Client::zuora(|_| {}).await;
    client.simulator.set_unknown(["A9"]);
    let changes = [
        json!({"AccountNumber": "unknown-1"}),
        json!({"AccountNumber": "A9"}),
        json!({"AccountNumber": "x".repeat(51)}),
        json!({"UOM": null}),
        json!({"Quantity": 10_000_000_000_000_u64}),
        json!({"EndDateTime": "2026-03-04T09:00:00+00:00"}),
        json!({"Description": "ä".repeat(200), "site__c": "x"}),
    ];
    let reply = client
        .post(
            CREATE,
            create(changes.map(|changes| changed(usage("k"), changes))),
        )
        .await;
    let invalid = "INVALID_VALUE";
    assert_eq!(
        reply.column("", "/Errors/0/Code"),
        json!([
            invalid,
            invalid,
            invalid,
            "MISSING_REQUIRED_VALUE",
            invalid,
            invalid,
            null
        ])
    );
    assert_eq!(client.simulator.books()[0].fields["site__c"], "x");
    assert_eq!(client.broken_rules(), [Rule::BadField; 2]);
}

#[tokio::test(start_paused = true)]
async fn call_level_faults_store_nothing() {
    let client = Client::zuora(|_| {}).await;
    assert_eq!(
        client.post(CREATE, create((0..51).map(usage))).await.json()["faultcode"],
        "fns:MAX_RECORDS_EXCEEDED"
    );
    for (changes, status) in [
        (json!({"Colour": "red"}), 400),
        (json!({"StartDateTime": "2026-03-04"}), 500),
    ] {
        assert_eq!(
            client
                .post(CREATE, create([usage(1), changed(usage(2), changes)]))
                .await
                .status,
            status
        );
    }
    assert_eq!(
        (client.stored(), client.broken_rules()),
        (0, vec![Rule::TooManyRecords])
    );
}

#[tokio::test(start_paused = true)]
async fn unique_key_needs_the_version_and_the_feature() {
    let old_version = Client::zuora(|_| {})
        .await
        .with("x-zuora-wsdl-version", "113");
    let no_feature =
        Client::zuora(|options| options.alternatives.tenant.unique_key = UniqueKeyFeature::Missing)
            .await;
    for client in [old_version, no_feature] {
        assert_eq!(client.post(CREATE, create([usage(1)])).await.status, 400);
        client.post("/v1/action/create", create([usage(1)])).await;
        assert_eq!(client.simulator.books()[0].marker, None);
        assert_eq!(
            zoql(&client, "select UniqueKey from Usage").await.json()["faultcode"],
            "fns:INVALID_FIELD"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_unique_key_follows_its_switch() {
    use DuplicateKey::*;
    for (switch, success, total) in [
        (DuplicateValue, false, "2"),
        (InvalidValue, false, "2"),
        (OldId, true, "2"),
        (Overwrite, true, "5"),
        (SecondRecord, true, "7"),
    ] {
        let client =
            Client::zuora(|options| options.alternatives.zuora.duplicate_key = switch).await;
        let reply = client
            .post(
                CREATE,
                create([usage("k"), changed(usage("K"), json!({"Quantity": 5}))]),
            )
            .await;
        assert_eq!(reply.column("", "/Success"), json!([true, success]));
        assert_eq!(
            client.simulator.totals()[&Vendor::Zuora]["GB"].quantity,
            total
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_idempotency_key_conflicts_then_replays_for_a_day() {
    let client = Client::zuora(|options| {
        options.latency.zuora_ms = 200;
        options.limits.zuora_token_life_s = 200_000;
        options.alternatives.zuora.duplicate_key = DuplicateKey::SecondRecord;
    })
    .await
    .with("idempotency-key", "one");
    let body = create([usage(1)]);
    let replies = client
        .post_together(CREATE, [body.clone(), body.clone()])
        .await;
    assert_eq!((replies[0].status, replies[1].status), (200, 409));
    wait_s(23 * 3600).await;
    assert_eq!(client.post(CREATE, &body).await.body, replies[0].body);
    assert_eq!(client.post("/v1/object/usage", usage(1)).await.status, 422);
    assert_eq!(
        client.post(CREATE, create([usage(2)])).await.body,
        replies[0].body
    );
    assert_eq!(
        (client.stored(), client.broken_rules()),
        (1, vec![Rule::KeyReusedWithOtherBody])
    );
    wait_s(3600).await;
    client.post(CREATE, &body).await;
    assert_eq!(client.stored(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_forty_first_request_is_refused() {
    let client = Client::zuora(|options| options.latency.zuora_ms = 200).await;
    let replies = client
        .post_together(CREATE, (0..41).map(|key| create([usage(key)])))
        .await;
    assert_eq!((replies[39].status, replies[40].status), (200, 429));
    assert_eq!(replies[40].headers["retry-after"], "120");
    assert_eq!(client.broken_rules(), [Rule::OverConcurrency]);
    let stats = client.simulator.stats().zuora;
    assert_eq!(
        (
            stats.peak_in_flight,
            stats.in_flight,
            stats.calls["POST /v1/action/create"]
        ),
        (40, 0, 41)
    );
    assert_eq!(
        stats
            .last_write
            .unwrap()
            .duration_since(stats.first_write.unwrap())
            .as_millis(),
        200
    );
}

#[tokio::test(start_paused = true)]
async fn the_quota_runs_out_and_resets() {
    let client = Client::zuora(|options| options.limits.zuora_per_minute = 2).await;
    for (status, remaining) in [(200, "1"), (200, "0"), (429, "0")] {
        let reply = client.get("/v1/entities").await;
        assert_eq!(reply.status, status);
        assert_eq!(reply.headers["ratelimit-remaining"], remaining);
        assert_eq!(reply.headers["ratelimit-reset"], "60");
    }
    wait_s(60).await;
    assert_eq!(client.get("/v1/entities").await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn tokens_expire_and_secrets_rotate() {
    let client = Client::zuora(|_| {}).await;
    wait_s(3599).await;
    assert_eq!(client.get("/v1/entities").await.status, 401);
    let old = client.simulator.zuora_secret();
    client.simulator.rotate_secrets();
    assert_eq!(client.zuora_token(&old).await.status, 401);
    let token = client.zuora_token(&client.simulator.zuora_secret()).await;
    assert_eq!(client.bearing(&token).get("/v1/entities").await.status, 200);
    assert_eq!(
        token.json()["access_token"],
        client.simulator.issued_tokens()[1]
    );
}

#[tokio::test(start_paused = true)]
async fn entities_keep_their_records_apart() {
    let client = Client::zuora(|options| options.entities.push(Entity::numbered(2, "EMEA"))).await;
    assert_eq!(
        client.post(CREATE, create([usage(1)])).await.json()["reasons"][0]["code"],
        90_000_020
    );
    let global = client.with("zuora-entity-ids", "8a80e000-0000-4000-8000-000000000001");
    let emea = client.with(
        "zuora-entity-ids",
        global.get("/v1/entities").await.json()["entities"][1]["id"]
            .as_str()
            .unwrap(),
    );
    emea.post(CREATE, create([usage(1)])).await;
    assert_eq!(client.simulator.books()[0].entity.as_deref(), Some("EMEA"));
    assert_eq!(zoql(&emea, "select Id from Usage").await.json()["size"], 1);
    assert_eq!(
        zoql(&global, "select Id from Usage").await.json()["size"],
        0
    );
}

#[tokio::test(start_paused = true)]
async fn an_active_rating_tenant_refuses_the_usage_api() {
    let client = Client::zuora(|options| options.zuora_apis = ZuoraApis::ActiveRating).await;
    assert_eq!(
        client.post(CREATE, create([usage(1)])).await.json()["faultcode"],
        "fns:API_DISABLED"
    );
}

#[tokio::test(start_paused = true)]
async fn zoql_filters_escapes_and_pages() {
    let client = Client::zuora(|options| options.limits.zoql_page_size = 2).await;
    let rows = (0..3).map(|key| changed(usage(key), json!({"AccountNumber": r"O'Neill\"})));
    client.post(CREATE, create(rows.chain([usage(9)]))).await;
    let query = format!(
        r"select Id, UniqueKey, StartDateTime from Usage where AccountNumber = 'O\'Neill\\' and StartDateTime >= '{START}'"
    );
    let first = zoql(&client, &query).await;
    assert_eq!(first.column("/records", "/UniqueKey"), json!(["0", "1"]));
    assert_eq!(
        first.json()["records"][0]["StartDateTime"],
        "2026-03-04T02:00:00.000-08:00"
    );
    let second = client
        .post(
            "/v1/action/queryMore",
            json!({"queryLocator": first.json()["queryLocator"]}),
        )
        .await;
    assert_eq!(
        (
            second.column("/records", "/UniqueKey"),
            &second.json()["done"]
        ),
        (json!(["2"]), &json!(true))
    );
    let later =
        format!("select Id from Usage where StartDateTime > '{START}' or AccountNumber='A7'");
    assert_eq!(zoql(&client, &later).await.json()["size"], 1);
    for refused in [
        "UniqueKey = '1'",
        "Id in ('1')",
        "AccountNumber = A7",
        "UOM = 'GB' AND Quantity = 2",
    ] {
        assert_eq!(
            zoql(&client, &format!("select Id from Usage where {refused}"))
                .await
                .status,
            400,
            "{refused}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn object_query_pages_after_the_lag() {
    let client = Client::zuora(|options| options.alternatives.lag_ms = 60_000).await;
    let created = client.post(CREATE, create((0..3).map(usage))).await.json();
    let url = "/object-query/usages?filter[]=accountnumber.EQ:a7&filter[]=startdatetime.GE:2026-03-04T10:00:00Z&pageSize=2";
    assert_eq!(client.get(url).await.json(), json!({"data": []}));
    wait_s(60).await;
    let first = client.get(url).await;
    assert_eq!(first.column("/data", "/uOM"), json!(["GB", "GB"]));
    let second = client
        .get(&format!(
            "{url}&cursor={}",
            first.json()["nextPage"].as_str().unwrap()
        ))
        .await;
    assert_eq!(
        (
            second.column("/data", "/uniqueKey"),
            second.json().get("nextPage")
        ),
        (json!(["2"]), None)
    );
    let one = client
        .get(&format!(
            "/v1/object/usage/{}",
            created[1]["Id"].as_str().unwrap()
        ))
        .await;
    assert_eq!(one.json()["UniqueKey"], "1");
    assert_eq!(
        client
            .get("/v1/usage/accounts/A7")
            .await
            .column("/usage", "/uniqueKey"),
        json!(["2", "1", "0"])
    );
}

#[tokio::test(start_paused = true)]
async fn object_query_filters_only_on_indexed_custom_fields() {
    for (switch, found) in [
        (CustomFields::Indexed, json!("1")),
        (CustomFields::Unindexed, json!(null)),
    ] {
        let client =
            Client::zuora(|options| options.alternatives.tenant.custom_fields = switch).await;
        client
            .post(
                CREATE,
                create([usage(0), changed(usage(1), json!({"Marker__c": "m1"}))]),
            )
            .await;
        let reply = client
            .get("/object-query/usages?filter[]=marker__c.IN:[m0,m1]")
            .await;
        assert_eq!(reply.json()["data"][0]["uniqueKey"], found);
        assert_eq!(
            zoql(
                &client,
                "select Marker__c from Usage where Marker__c = 'm1'"
            )
            .await
            .column("/records", "/Marker__c"),
            json!(["m1"])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn long_replies_are_compressed_on_request() {
    let client = Client::zuora(|_| {}).await.with("accept-encoding", "gzip");
    assert_eq!(
        client
            .post(CREATE, create([usage("short")]))
            .await
            .column("", "/Success"),
        json!([true])
    );
    let long = client.post(CREATE, create((0..50).map(usage))).await;
    assert_eq!(long.headers["content-encoding"], "gzip");
    let results: Vec<serde_json::Value> =
        serde_json::from_reader(flate2::read::GzDecoder::new(&long.body[..])).unwrap();
    assert_eq!(results.len(), 50);
}
