//! Zuora's connections, and its Usage API.

use std::time::Duration;

use meterpost_engine::vendor::Trouble;
use meterpost_simulator::alternatives::{BadEntity, EntityIds};
use meterpost_simulator::{
    self as simulator, Entity, Fault, NewRecord, Options, Vendor, ZuoraApis,
};
use serde_json::{Value, json};

use crate::rig::{Api, Rig, START, address, assert_says, kind, mistakes, record, sleep, switched};

fn rig(options: Options, connection: &str, more: &str) -> Rig {
    Rig::new(options, Vendor::Zuora, connection, &Api::Usage.stream(more))
}

fn with_custom(options: Options, custom: &str) -> Rig {
    Rig::new(
        options,
        Vendor::Zuora,
        "",
        &format!("{}, custom: {{{custom}}}", Api::Usage.stream("")),
    )
}

#[test]
fn environments_have_their_hosts() {
    for (setting, host) in [
        ("environment: us1-production", "rest.na"),
        ("environment: us1-api-sandbox", "rest.sandbox.na"),
        ("environment: us1-central-sandbox", "rest.test"),
        ("environment: us2-production", "rest"),
        ("environment: us2-api-sandbox", "rest.apisandbox"),
        ("environment: us2-central-sandbox", "rest.test"),
        ("environment: eu-production", "rest.eu"),
        ("environment: eu-api-sandbox", "rest.sandbox.eu"),
        ("environment: eu-central-sandbox", "rest.test.eu"),
        ("environment: apac-production", "rest.ap"),
        ("environment: apac-central-sandbox", "rest.test.ap"),
        ("url: 'https://rest.eu.zuora.com/v1/'", "rest.eu"),
    ] {
        assert_eq!(
            address(&format!("type: zuora, {setting}"), Api::Usage),
            format!("https://{host}.zuora.com")
        );
    }
}

#[test]
fn mistakes_name_their_cause() {
    let usage = Api::Usage.stream("");
    for (connection, stream, cause) in [
        ("", &*usage, "environment"),
        (
            "environment: apac-api-sandbox",
            &usage,
            "apac-central-sandbox",
        ),
        (
            "environment: eu-production, url: 'https://vendor.test'",
            &usage,
            "keep one",
        ),
        ("url: 'http://vendor.test'", &usage, "plain http"),
        (
            "environment: eu-production, concurrency: 81",
            &usage,
            "Performance Booster",
        ),
        (
            "environment: eu-production, marker: 'a from Account'",
            &usage,
            "letters, digits",
        ),
        (
            "environment: eu-production",
            &Api::Usage.stream("Descripton: note"),
            "Description",
        ),
        (
            "environment: eu-production",
            "map: {UOM: u, Quantity: q, StartDateTime: t}",
            "AccountNumber",
        ),
        (
            "environment: eu-production, marker: Ref",
            &format!("{usage}, custom: {{ref: id}}"),
            "the connection's `marker`",
        ),
    ] {
        assert_says(
            mistakes(&format!("type: zuora, {connection}"), stream),
            cause,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_has_its_documented_form() {
    let rig = with_custom(
        Options::default(),
        "Site: unit, Done__c: {value: 1, type: number}",
    );
    let rules = rig.route().encoder.rules();
    assert_eq!(
        (
            rules.check_first_run,
            rules.refuses_repeats,
            rules.key_memory
        ),
        (true, false, Some(Duration::from_secs(23 * 3600)))
    );
    assert_eq!(rig.destination().concurrency(), 20);
    rig.send_under(
        "run-1",
        &[rig.row(1, json!({"time": "2026-03-04T11:00:00.25+01:00"}))],
    )
    .await;
    let request = &rig.requests("/create")[0];
    assert_eq!(
        request.uri(),
        "https://vendor.test/v1/action/create?rejectUnknownFields=true"
    );
    assert_eq!(request.headers()["idempotency-key"], "run-1");
    assert_eq!(request.headers()["x-zuora-wsdl-version"], "114");
    assert!(!request.headers().contains_key("zuora-entity-ids"));
    let expected = json!({"type": "Usage", "objects": [{
        "AccountNumber": "4000000017", "UOM": "MEGABYTE", "Quantity": 1.5, "StartDateTime": "2026-03-04T10:00:00.250+00:00",
        "Site__c": "MEGABYTE", "Done__c": 1, "UniqueKey": "mp0123abcd-00000000000000000000000000000001",
    }]});
    assert_eq!(
        serde_json::from_slice::<Value>(request.body()).unwrap(),
        expected
    );
}

#[tokio::test(start_paused = true)]
async fn a_dynamic_charge_gets_the_wsdl_version_that_has_it() {
    let rig = rig(
        Options::default(),
        "",
        "ProductRatePlanChargeNumber: {value: P-1}",
    );
    assert_eq!(rig.outcome(&rig.rows(1)).await, "accepted");
    assert_eq!(
        rig.simulator.books()[0].fields["ProductRatePlanChargeNumber"],
        "P-1"
    );
}

#[tokio::test(start_paused = true)]
async fn values_up_to_each_limit_are_booked_and_others_rejected_before_sending() {
    let rig = rig(
        Options::default(),
        "",
        "Description: {from: note, default: none}",
    );
    for (id, (field, fits, beyond)) in (1..).zip([
        ("account", "é".repeat(50), "é".repeat(51)),
        ("note", "x".repeat(200), "x".repeat(201)),
        ("note", "two\nlines".into(), "a\u{1}b".into()),
        ("quantity", "9999999999999".into(), "10000000000000".into()),
        ("quantity", "0.123456789".into(), "0.1234567891".into()),
        (
            "quantity",
            "123456.123456789".into(),
            "1234567.123456789".into(),
        ),
    ]) {
        assert_eq!(
            rig.outcome(&[rig.row(id, json!({field: fits}))]).await,
            "accepted",
            "{fits}"
        );
        assert!(
            rig.prepare(&record(id, json!({field: beyond}))).is_err(),
            "{beyond}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn each_row_has_its_own_result() {
    let rig = Api::Usage.rig(Options::default());
    let failed = |code| json!({"Success": false, "Errors": [{"Code": code, "Message": "…"}]});
    let cases = [
        (json!({"Success": true, "Id": "8a"}), "accepted"),
        (json!({"Success": true}), "unknown"),
        (json!({"Success": false}), "unknown"),
        (failed("LOCK_COMPETITION"), "deferred"),
        (failed("REQUEST_EXCEEDED_RATE"), "deferred"),
        (failed("TRANSACTION_TIMEOUT"), "unknown"),
        (failed("MISSING_REQUIRED_VALUE"), "rejected"),
        (failed("DUPLICATE_VALUE"), "held"),
        (failed("INVALID_VALUE"), "held"),
        (failed("NEW_CODE"), "held"),
    ];
    rig.answer(
        "/create",
        200,
        Value::from_iter(cases.iter().map(|(row, _)| row.clone())),
    );
    assert_eq!(
        rig.outcome(&rig.rows(cases.len())).await,
        cases.map(|(_, kind)| kind).join(" ")
    );
    assert_eq!(rig.outcome(&rig.rows(2)).await, "Unknown");
}

#[tokio::test(start_paused = true)]
async fn a_whole_call_fails_in_many_shapes() {
    let rig = Api::Usage.rig(Options::default());
    let reasons =
        |code: Value| json!({"success": false, "reasons": [{"code": code, "message": "…"}]});
    for (status, body, expected) in [
        (
            500,
            json!({"faultcode": "fns:INVALID_VALUE", "faultstring": "…"}),
            "Suspect",
        ),
        (
            500,
            json!({"FaultCode": "INVALID_TYPE", "FaultMessage": "…"}),
            "Suspect",
        ),
        (500, json!({"faultcode": "fns:UNKNOWN_ERROR"}), "Unknown"),
        (500, json!({"faultcode": "fns:LOCK_COMPETITION"}), "Unknown"),
        (400, json!({"faultcode": "fns:API_DISABLED"}), "Blocked"),
        (
            200,
            json!({"Success": false, "Errors": [{"Code": "REQUEST_EXCEEDED_RATE"}]}),
            "Deferred",
        ),
        (200, reasons(json!("90000020")), "Blocked"),
        (200, reasons(json!(50_000_060)), "Unknown"),
        (409, json!([{"Success": true, "Id": "8a"}]), "Running"),
        (409, reasons(json!(50_000_050)), "Running"),
        (422, json!({}), "Unknown"),
    ] {
        rig.answer("/create", status, &body);
        assert_eq!(rig.outcome(&rig.rows(1)).await, expected, "{status} {body}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_is_cut_short_is_not_held_against_a_record() {
    for (api, path) in [(Api::Usage, "/create"), (Api::Rating, "/usage")] {
        let rig = api.rig(Options::default());
        for (body, expected) in [
            (r#"{"faultcode":"fns:INVALID_VALUE","faults"#, "Unknown"),
            ("<html>Bad Request</html>", "Suspect"),
        ] {
            rig.answer(path, 400, body);
            assert_eq!(rig.outcome(&rig.rows(1)).await, expected, "{api:?} {body}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_in_use_is_running_and_later_replays_its_reply() {
    let rig = Api::Usage.rig(Options::default());
    rig.simulator
        .script(Vendor::Zuora, [Fault::Slow { delay_ms: 150_000 }]);
    let rows = rig.rows(1);
    for (wait_s, status, expected) in [
        (0, 504, "Running"),
        (0, 409, "Running"),
        (60, 200, "accepted"),
    ] {
        sleep(wait_s).await;
        let attempt = rig.send_under("same", &rows).await;
        assert_eq!(
            (attempt.status, &*kind(&attempt.answer)),
            (Some(status), expected)
        );
    }
    assert_eq!(rig.simulator.books().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_spent_quota_blocks_until_it_is_filled_again() {
    for api in [Api::Usage, Api::Rating] {
        let rig = api.rig(Options::default());
        rig.simulator
            .script(Vendor::Zuora, [Fault::SpentQuota { reset_s: 3000 }]);
        let attempt = rig.send(&rig.rows(1)).await;
        assert_eq!(
            (&*kind(&attempt.answer), attempt.wait),
            ("Blocked", Some(Duration::from_secs(3000)))
        );
        sleep(3000).await;
        assert_eq!(rig.outcome(&rig.rows(1)).await, "accepted");
    }
}

#[tokio::test(start_paused = true)]
async fn the_api_that_a_tenant_lacks_blocks() {
    for (api, zuora_apis) in [
        (Api::Usage, ZuoraApis::ActiveRating),
        (Api::Rating, ZuoraApis::Usage),
    ] {
        let rig = api.rig(Options {
            zuora_apis,
            ..Options::default()
        });
        assert_eq!(rig.outcome(&rig.rows(1)).await, "Blocked");
        assert!(matches!(rig.probe().await, Err(Trouble::Blocked(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_without_unique_key_blocks_until_a_custom_field_carries_the_marker() {
    for unavailable in ["dropped", "invalid_field"] {
        let options = switched(
            json!({"tenant": {"unique_key": "missing"}, "zuora": {"unavailable_key": unavailable}}),
        );
        let plain = rig(options.clone(), "", "");
        for rig in [&plain, &with_custom(options.clone(), "Site: unit")] {
            let answer = rig.send(&rig.rows(2)).await.answer;
            assert_eq!(kind(&answer), "Blocked");
            assert_says(answer, "`marker`");
            assert_says(rig.probe().await, "`marker`");
            assert_says(rig.list(None).await, "`marker`");
            assert_eq!(rig.findings(&rig.rows(1)).await, "absent");
        }
        let custom = rig(options, "marker: Meterpost", "");
        let rows = custom.rows(2);
        assert_eq!(custom.outcome(&rows[..1]).await, "accepted");
        assert_eq!(
            custom.simulator.books()[0].fields["Meterpost__c"],
            rows[0].marker
        );
        assert_eq!(custom.findings(&rows).await, "same absent");
    }
}

#[tokio::test(start_paused = true)]
async fn a_custom_field_that_the_tenant_lacks_rejects_only_its_records() {
    let rig = with_custom(
        Options {
            custom_fields: Some(vec![]),
            ..Options::default()
        },
        "Site: site",
    );
    let [with, without] =
        [json!("Kiel"), json!(null)].map(|site| rig.row(1, json!({"site": site})));
    assert_eq!(
        rig.outcome(&[with.clone(), without.clone()]).await,
        "Refused"
    );
    assert_says(
        rig.send(&[with]).await.answer,
        "Rejected(\"this tenant lacks one of the fields Site__c",
    );
    assert_eq!(rig.outcome(&[without]).await, "accepted");
}

#[tokio::test(start_paused = true)]
async fn an_entity_is_chosen_by_name_or_id_and_is_part_of_the_tenant() {
    let nordic = Entity::numbered(2, "Nordic");
    for (&bad_entity, &entity_ids) in BadEntity::ALL.iter().zip(EntityIds::ALL.iter().cycle()) {
        let mut options = Options {
            entities: vec![Entity::numbered(1, "Global"), nordic.clone()],
            ..Options::default()
        };
        (
            options.alternatives.zuora.bad_entity,
            options.alternatives.zuora.entity_ids,
        ) = (bad_entity, entity_ids);
        for entity in [
            "Nordic",
            "nordic",
            &nordic.id,
            "8A80E000-0000-4000-8000-000000000002",
        ] {
            let rig = rig(options.clone(), &format!("entity: {entity}"), "");
            assert_eq!(
                rig.call.identify().await.unwrap(),
                format!("vendor.test/7/{}", nordic.id)
            );
            assert_eq!(rig.outcome(&rig.rows(1)).await, "accepted");
            assert_eq!(rig.simulator.books()[0].entity.as_deref(), Some("Nordic"));
        }
        for connection in ["", "entity: Baltic"] {
            let rig = rig(options.clone(), connection, "");
            let answer = rig.send(&rig.rows(1)).await.answer;
            assert_eq!(kind(&answer), "Blocked");
            assert_says(answer, "`Nordic`");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn naming_the_only_entity_changes_no_tenant() {
    let tenant = async |connection| {
        rig(Options::default(), connection, "")
            .call
            .identify()
            .await
            .unwrap()
    };
    assert_eq!(tenant("entity: Global").await, tenant("").await);
}

#[tokio::test(start_paused = true)]
async fn an_unmarked_look_alike_is_unclear_and_a_marked_one_is_not() {
    let rig = Api::Usage.rig(Options::default());
    for (quantity, marker) in [("1.5", None), ("2.5", Some("someone-elses"))] {
        let record = NewRecord::new(
            simulator::Api::Usage,
            "4000000017",
            "MEGABYTE",
            quantity,
            START.parse().unwrap(),
        );
        rig.simulator
            .add(NewRecord {
                marker: marker.map(String::from),
                ..record
            })
            .unwrap();
    }
    let rows = rig.rows(3);
    assert_eq!(rig.findings(&rows).await, "unclear absent absent");
    rig.send(&rows[..1]).await;
    assert_eq!(rig.findings(&rows).await, "same absent absent");
}

#[tokio::test(start_paused = true)]
async fn a_read_back_in_crowded_books_finds_each_record() {
    let mut options = Options::default();
    options.limits.zoql_page_size = 4;
    let rig = Api::Usage.rig(options);
    let row = |id| {
        rig.row(id, json!({"account": format!("A{}", id % 3), "time": format!("2026-03-04T1{}:00:00Z", id % 2)}))
    };
    let rows: Vec<_> = (0..100).map(row).collect();
    rig.send(&rows[..50]).await;
    rig.send(&rows[50..96]).await;
    assert_eq!(
        rig.findings(&rows[92..]).await,
        "same same same same absent absent absent absent"
    );
}

#[tokio::test(start_paused = true)]
async fn an_account_stays_text_in_zoql() {
    let rig = Api::Usage.rig(Options::default());
    for (id, account) in (1..).zip(["O'Neill", r"back\", r"\' or UOM = 'MEGABYTE", "\"q\" & é"]) {
        let rows = [rig.row(id, json!({"account": account}))];
        assert_eq!(rig.findings(&rows).await, "absent");
        rig.send(&rows).await;
        assert_eq!(rig.findings(&rows).await, "same");
        let query = rig.requests("/query").pop().unwrap();
        let reply = rig.simulator.exchange(query).await.unwrap();
        assert_eq!(
            serde_json::from_slice::<Value>(reply.body()).unwrap()["size"],
            1,
            "{account}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_optional_field_is_booked_and_an_account_id_reads_back() {
    let fields = [
        "AccountId",
        "ChargeId",
        "ChargeNumber",
        "Description",
        "SubscriptionId",
        "SubscriptionNumber",
        "UniqueKey",
    ];
    let map = fields.map(|field| format!("{field}: {field}")).join(", ");
    let stream = format!(
        "map: {{UOM: unit, Quantity: quantity, StartDateTime: time, EndDateTime: end, {map}}}"
    );
    let rig = Rig::new(Options::default(), Vendor::Zuora, "", &stream);
    let mut changes = Value::from_iter(fields.map(|field| (field, format!("my-{field}"))));
    changes["end"] = "2026-03-04T11:00:00Z".into();
    let rows = [rig.row(1, changes.clone())];
    assert_eq!(rig.outcome(&rows).await, "accepted");
    let booked = &rig.simulator.books()[0];
    for field in fields {
        assert_eq!(booked.fields[field], changes[field]);
    }
    assert_eq!(booked.fields["EndDateTime"], "2026-03-04T11:00:00+00:00");
    assert_eq!(rig.findings(&rows).await, "same");
}

#[tokio::test(start_paused = true)]
async fn the_last_call_of_a_quota_asks_for_a_wait() {
    let mut options = Options::default();
    options.limits.zuora_per_minute = 2;
    let rig = Api::Usage.rig(options);
    for (id, wait) in [(1, None), (2, Some(Duration::from_secs(60)))] {
        let attempt = rig.send(&[rig.row(id, json!({}))]).await;
        assert_eq!((&*kind(&attempt.answer), attempt.wait), ("accepted", wait));
    }
}
