//! SAP's queries, pages and output.

use std::collections::BTreeSet;
use std::time::Duration;

use meterpost_engine::vendor::Answer;
use meterpost_simulator::{Alternatives, Fault, Faults, Options, Stored, Vendor};
use serde_json::{Value, json};

use crate::rig::{
    Api, Rig, address, assert_says, kind, mistakes, record, response, sleep, switched,
};

fn rig(options: Options, stream: &str) -> Rig {
    Rig::new(options, Vendor::Sap, "", stream)
}

pub fn output(answer: Answer) -> Value {
    let Answer::Enriched(members) = answer else {
        panic!("{answer:?}")
    };
    members
        .into_iter()
        .map(|(name, json)| {
            assert!(!json.contains(&b'\n'));
            (name, serde_json::from_slice::<Value>(&json).unwrap())
        })
        .collect()
}

async fn ask(rig: &Rig, changes: Value) -> Answer {
    rig.send(&[rig.row(1, changes)]).await.answer
}

async fn result(rig: &Rig, changes: Value) -> Value {
    output(ask(rig, changes).await)["SAPSBQueryResponse"].take()
}

#[test]
fn settings_give_the_address_or_a_mistake() {
    for setting in [
        "tenant: Acme, region: eu10",
        "url: 'https://acme.eu10.revenue.cloud.sap'",
        "url: 'https://acme.eu10.revenue.cloud.sap/api/'",
    ] {
        assert_eq!(
            address(&format!("type: sap, {setting}"), Api::Customer),
            "https://acme.eu10.revenue.cloud.sap/api"
        );
    }
    assert_says(
        mistakes(
            "type: sap, tenant: 'elsewhere.test/', region: eu10",
            "query: bills",
        ),
        "subdomain",
    );
    for (stream, cause) in [
        ("query: custmer", "customer"),
        ("query: customer", "`id`"),
        ("query: bills, id: account", "narrow a list"),
        (
            "query: bills, params: {$filter: condition}",
            "cannot supply a whole",
        ),
        (
            "query: bills, params: {$Filter: condition}",
            "cannot supply a whole",
        ),
        (
            r#"query: bills, params: {$filter: {template: "a eq '{b?}'"}}"#,
            "is optional",
        ),
        (
            r#"query: bills, params: {$filter: {template: "a eq '{b}"}}"#,
            "no partner",
        ),
    ] {
        assert_says(
            mistakes("type: sap, tenant: acme, region: eu10", stream),
            cause,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn each_of_the_seven_queries_gives_its_resource() {
    let options = Options {
        sap_customers: 20,
        ..Options::default()
    };
    for (stream, pointer, expected) in [
        (
            "query: customers",
            "/19/customerNumber",
            json!("4000000020"),
        ),
        (
            "query: customer, id: account",
            "/customerNumber",
            json!("4000000017"),
        ),
        (
            "query: subscriptions, params: {customer.id: account}",
            "/0/subscriptionDocumentId",
            json!("SB17"),
        ),
        (
            "query: subscription, id: {value: SB17}",
            "/customer/id",
            json!("4000000017"),
        ),
        (
            "query: bills, params: {customer.id: account}",
            "/1/documentNumber",
            json!(500_017),
        ),
        (
            "query: bill, id: {value: 500017}",
            "/billStatus",
            json!("CLOSED"),
        ),
        ("query: bill, id: {value: 500000}", "", json!(null)),
        (
            "query: usage-records, params: {userTechnicalId: {value: sim-0017}}",
            "/2/subscriptionNumber",
            json!(17),
        ),
    ] {
        let rig = rig(options.clone(), stream);
        assert_eq!(
            result(&rig, json!({})).await.pointer(pointer),
            Some(&expected),
            "{stream}"
        );
        assert_eq!(rig.probe().await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn the_output_has_the_names_that_consumers_read() {
    let expected = json!({
        "SAPSBSQueryStatusCode": 200,
        "SAPSBQueryResponseHeaders": {"x-count": 12, "x-id": "007", "x-long": "12345678901234567890", "vary": "a, b"},
        "SAPSBQueryResponse": {"name": "a \" b"},
        "SAPSBQueryRequest": {"url": "https://vendor.test/api/business-partner/v3/customers/4000000017", "params": {"expand": "markets"}},
    });
    for (nest, expected) in [
        ("", expected.clone()),
        ("as: buyer", json!({"buyer": expected})),
    ] {
        let rig = rig(
            Options::default(),
            &format!(
                "query: customer, id: account, params: {{expand: {{value: markets}}}}, {nest}"
            ),
        );
        rig.intercept(|request| {
            let mut reply = response(200, "{\n  \"name\": \"a \\\" b\"\n}");
            for (name, value) in [
                ("X-Count", "12"),
                ("X-Id", "007"),
                ("X-Long", "12345678901234567890"),
                ("Vary", "a"),
                ("Vary", "b"),
                ("Set-Cookie", "s=1"),
            ] {
                reply.headers_mut().append(
                    name.parse::<http::HeaderName>().unwrap(),
                    value.parse().unwrap(),
                );
            }
            request.uri().query().map(|_| Ok(reply))
        });
        assert_eq!(output(ask(&rig, json!({})).await), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn numbers_keep_their_digits() {
    let rig = Api::Customer.rig(Options::default());
    rig.answer(
        "/4000000017",
        200,
        r#"{"amount": 0.10000000000000000000010}"#,
    );
    assert_says(ask(&rig, json!({})).await, ":0.10000000000000000000010}");
}

#[tokio::test(start_paused = true)]
async fn a_list_is_whole_or_deferred_under_mixed_alternatives_and_faults() {
    let mut whole = 0;
    for seed in 0..40 {
        let (query, id, per_customer) = [
            ("customers", "customerNumber", 1),
            ("subscriptions", "subscriptionId", 1),
            ("bills", "id", 2),
        ][seed as usize % 3];
        let sap_customers = 20 + seed as u32 % 2 * 3;
        let faults = Faults {
            huge_bytes: 100,
            ..Faults::each(0.01)
        };
        let alternatives = Alternatives::random(seed, Duration::ZERO);
        let rig = rig(
            Options {
                seed,
                sap_customers,
                faults,
                alternatives,
                ..Options::default()
            },
            &format!("query: {query}, params: {{pageSize: {{value: 10}}}}"),
        );
        match ask(&rig, json!({})).await {
            Answer::Deferred(_) => {}
            answer => {
                let list = output(answer)["SAPSBQueryResponse"]
                    .as_array()
                    .unwrap()
                    .clone();
                let ids: BTreeSet<_> = list.iter().map(|result| result[id].to_string()).collect();
                assert_eq!(
                    [list.len(), ids.len()],
                    [sap_customers as usize * per_customer; 2],
                    "seed {seed}"
                );
                whole += 1;
            }
        }
    }
    assert!(whole >= 25, "only {whole} lists were read");
}

#[tokio::test(start_paused = true)]
async fn a_page_size_that_is_silently_cut_loses_nothing() {
    let options = Options {
        sap_customers: 230,
        ..switched(json!({"sap": {"oversized_page": "cut", "count_headers": "on_request"}}))
    };
    let rig = rig(
        options,
        "query: customers, params: {pageSize: {value: 500}}",
    );
    assert_eq!(result(&rig, json!({})).await.as_array().unwrap().len(), 230);
}

#[tokio::test(start_paused = true)]
async fn a_page_number_asks_for_that_page_alone() {
    let options = Options {
        sap_customers: 25,
        ..switched(json!({"sap": {"no_match": "not_found"}}))
    };
    let rig = rig(options, "query: customers, params: {pageNumber: page}");
    let page = result(&rig, json!({"page": 2})).await;
    assert_eq!(
        (page.as_array().unwrap().len(), &page[0]["customerNumber"]),
        (10, &json!("4000000011"))
    );
    assert_eq!(rig.requests("/customers").len(), 1);
    assert_eq!(kind(&ask(&rig, json!({"page": 4})).await), "Refused");
}

#[tokio::test(start_paused = true)]
async fn a_list_past_a_limit_rejects_its_record() {
    for count_headers in ["sent", "on_request"] {
        for (sap_customers, expected) in [(200, "Enriched"), (201, "limit of 100 pages")] {
            let options = Options {
                sap_customers,
                ..switched(json!({"sap": {"count_headers": count_headers}}))
            };
            assert_says(
                ask(
                    &rig(options, "query: customers, params: {pageSize: {value: 2}}"),
                    json!({}),
                )
                .await,
                expected,
            );
        }
    }
    let rig = rig(Options::default(), "query: bills");
    rig.answer("/bills", 200, json!([{"text": "x".repeat(1 << 20)}]));
    assert_says(
        ask(&rig, json!({})).await,
        "Refused(\"the result is larger than the limit of 900 KiB",
    );
}

#[tokio::test(start_paused = true)]
async fn expect_one_unwraps_one_result_and_rejects_any_other_number() {
    for no_match in ["empty", "no_content", "not_found"] {
        let options = Options {
            sap_customers: 20,
            ..switched(json!({"sap": {"no_match": no_match, "unknown_parameter": "ignored"}}))
        };
        let one = rig(
            options.clone(),
            "query: subscriptions, params: {customer.id: account}, expect: one",
        );
        assert_eq!(
            result(&one, json!({})).await["subscriptionDocumentId"],
            "SB17"
        );
        assert_says(
            ask(&one, json!({"account": "9"})).await,
            "SAP found nothing",
        );
        let ignored = rig(
            options,
            "query: subscriptions, params: {custmer: account}, expect: one",
        );
        assert_says(
            ask(&ignored, json!({})).await,
            "Refused(\"`expect: one`, but SAP found 20",
        );
    }
}

#[tokio::test(start_paused = true)]
async fn no_outcome_is_unknown() {
    let rig = Api::Customer.rig(Options::default());
    for fault in [
        Fault::Refused,
        Fault::LostReply,
        Fault::Unreadable,
        Fault::Slow { delay_ms: 130_000 },
        Fault::Throttled {
            retry_after_s: None,
        },
        Fault::ServerError {
            status: 504,
            stored: Stored::All,
        },
    ] {
        rig.simulator.script_reads(Vendor::Sap, [fault.clone()]);
        assert_eq!(kind(&ask(&rig, json!({})).await), "Deferred", "{fault:?}");
        sleep(10).await;
    }
    for (status, expected) in [
        (400, "Refused"),
        (401, "Blocked"),
        (403, "Blocked"),
        (404, "Refused"),
        (409, "Deferred"),
        (414, "Refused"),
        (501, "Refused"),
    ] {
        rig.answer("/4000000017", status, "");
        assert_eq!(kind(&ask(&rig, json!({})).await), expected, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_value_never_widens_a_query() {
    for stream in [
        "query: customer, id: account",
        "query: bills, params: {customer.id: account}",
        "query: bills, params: {customer.id: {from: account, trim: false}}",
        r#"query: bills, params: {customer.id: {template: "{account?}"}}"#,
        r#"query: bills, params: {$filter: {template: "customer/id eq '{account}'"}}"#,
    ] {
        let rig = rig(Options::default(), stream);
        for account in [json!(""), json!("  "), json!(null)] {
            assert!(
                rig.prepare(&record(1, json!({"account": account})))
                    .is_err(),
                "{stream}: {account}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn record_text_stays_text_in_a_path_and_a_parameter() {
    let by_id = Api::Customer.rig(Options::default());
    for account in ["..", ".", "../../bill/v2/bills", "a/", r"..\x", "..;x"] {
        assert_says(
            by_id.prepare(&record(1, json!({"account": account}))),
            "is no id",
        );
    }
    ask(&by_id, json!({"account": "a/b?c#d %2e\r\né"})).await;
    assert_eq!(
        by_id.requests("").pop().unwrap().uri(),
        "https://vendor.test/api/business-partner/v3/customers/a%2Fb%3Fc%23d%20%252e%0D%0A%C3%A9"
    );
    assert_says(
        by_id.prepare(&record(1, json!({"account": "é".repeat(1400)}))),
        "limit of 8000 bytes",
    );

    let list = rig(
        Options {
            sap_customers: 20,
            ..Options::default()
        },
        "query: subscriptions, params: {customer.id: account}",
    );
    assert_eq!(
        result(&list, json!({"account": "4000000017&pageSize=1"})).await,
        json!([])
    );
}

#[tokio::test(start_paused = true)]
async fn record_text_stays_text_in_a_filter() {
    let stream = r#"query: bills, params: {$filter: {template: "customer/id eq '{account}' and createdAt ge {since}"}}"#;
    let rig = rig(
        Options {
            sap_customers: 20,
            ..Options::default()
        },
        stream,
    );
    let since = "2020-01-01T00:00:00Z";
    assert_eq!(
        result(&rig, json!({"since": since}))
            .await
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(
        result(
            &rig,
            json!({"since": since, "account": "x' or billStatus eq 'OPEN"})
        )
        .await,
        json!([])
    );
    assert_says(
        rig.prepare(&record(1, json!({"since": since, "account": r"x\"}))),
        "backslash",
    );
    assert_says(
        rig.prepare(&record(1, json!({"since": "1 or billStatus ne null"}))),
        "text needs quotes",
    );
}

#[tokio::test(start_paused = true)]
async fn the_token_goes_to_no_address_but_the_connections() {
    let rig = Api::Customer.rig(Options::default());
    for url in [
        "https://elsewhere.test/api/x",
        "https://vendor.test/api.elsewhere.test/x",
    ] {
        let mut rows = rig.rows(1);
        rows[0].members = json!({"url": url, "params": {}}).to_string().into();
        assert_eq!(rig.outcome(&rows).await, "Blocked");
    }
    assert!(rig.requests("").is_empty());
}

const EXPANDED_BILL: &str =
    "query: bill, id: {value: 500017}, params: {expand: {value: usageRecords}}";

#[tokio::test(start_paused = true)]
async fn a_bill_comes_with_all_its_usage_records() {
    for sap_records_per_charge in [100, 101, 200, 250] {
        let options = Options {
            sap_records_per_charge,
            ..Options::default()
        };
        let bill = result(&rig(options, EXPANDED_BILL), json!({})).await;
        let charge = &bill["billItems"][0]["charges"][0];
        let records = charge["usageRecords"].as_array().unwrap();
        let ids: BTreeSet<_> = records.iter().map(|record| record["id"].as_str()).collect();
        assert_eq!([records.len(), ids.len()], [sap_records_per_charge; 2]);
        assert_eq!(charge["usageRecords@nextLink"], Value::Null);
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_that_cannot_be_completed_rejects_its_record() {
    let linked = |link| json!({"billItems": [{"credits": [{"usageRecords": [], "usageRecords@nextLink": link}]}]});
    for bill in [
        linked("https://elsewhere.test/bills/1/usageRecords"),
        linked("bills/../../usageRecords"),
        json!({"eventLog": [], "eventLog@nextLink": "bills/1/eventLog"}),
    ] {
        let rig = rig(Options::default(), EXPANDED_BILL);
        rig.answer("/500017", 200, bill);
        assert_says(
            ask(&rig, json!({})).await,
            "Refused(\"SAP gave only the start of a list",
        );
        assert_eq!(rig.requests("").len(), 2);
    }
    let options = Options {
        sap_records_per_charge: 4000,
        ..Options::default()
    };
    assert_says(
        ask(&rig(options, EXPANDED_BILL), json!({})).await,
        "limit of 900 KiB",
    );
}

#[tokio::test(start_paused = true)]
async fn a_parameter_with_several_values_is_repeated() {
    let options = Options {
        sap_customers: 3,
        ..Options::default()
    };
    let stream =
        "query: bills, params: {sort: {value: ['billingDate,desc', 'documentNumber,asc']}}";
    let output = output(ask(&rig(options, stream), json!({})).await);
    let bills = output["SAPSBQueryResponse"].as_array().unwrap();
    assert_eq!(
        Value::from_iter(bills.iter().map(|bill| bill["documentNumber"].clone())),
        json!([500_004, 500_005, 500_006, 500_001, 500_002, 500_003])
    );
    assert_eq!(
        output["SAPSBQueryRequest"]["params"],
        json!({"sort": ["billingDate,desc", "documentNumber,asc"]})
    );
}

#[tokio::test(start_paused = true)]
async fn a_condition_that_sap_ignores_rejects_its_records() {
    let options = Options {
        sap_customers: 20,
        ..switched(json!({"sap": {"unknown_parameter": "ignored", "filter": "ignored"}}))
    };
    for (params, name) in [
        ("custmer.id: account", "custmer.id"),
        (
            r#"$filter: {template: "customer/id eq '{account}'"}"#,
            "$filter",
        ),
    ] {
        let rig = rig(
            options.clone(),
            &format!("query: subscriptions, params: {{{params}}}"),
        );
        for _ in 0..2 {
            assert_says(
                ask(&rig, json!({})).await,
                &format!("Refused(\"SAP ignores the parameter `{name}`"),
            );
        }
    }
    let heeded = rig(
        options,
        "query: subscriptions, params: {customer.id: account}",
    );
    for _ in 0..3 {
        assert_eq!(
            result(&heeded, json!({})).await.as_array().unwrap().len(),
            1
        );
    }
    assert_eq!(heeded.requests("/subscriptions").len(), 4);
}
