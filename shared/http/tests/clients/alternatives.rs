//! Each client takes a tour under every option of every switch of its vendor, one at a time.
//! A switch must change some reply, or be listed with the reason why it does not.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use meterpost_engine::vendor::{Answer, Trouble};
use meterpost_simulator::{Alternatives, Fault, Options, Stored, Vendor};
use serde_json::{Value, json};

use crate::audit::{audit_findings, send_audited};
use crate::rig::{Api, Rig, Row, Transcript, URL, kind, sleep, switched};
use crate::sap::output;

/// The simulator lists its switches only by drawing them, so a new one joins in by itself.
fn switches(vendor: &str) -> BTreeMap<String, BTreeSet<String>> {
    let mut switches = BTreeMap::<_, BTreeSet<_>>::new();
    for seed in 0..100 {
        let drawn = json!(Alternatives::random(seed, Duration::ZERO));
        for (name, option) in drawn[vendor].as_object().unwrap() {
            let options = switches.entry(name.clone()).or_default();
            options.insert(option.as_str().unwrap().to_owned());
        }
    }
    switches
}

/// Gives the switches that changed no reply. `base` holds those that start off their default.
async fn unheard(
    vendor: &str,
    base: Value,
    tour: impl AsyncFn(Options, &str) -> Transcript,
) -> BTreeSet<String> {
    let plain = switched(json!({vendor: base}));
    let usual = tour(plain.clone(), "the base").await;
    let mut unheard = BTreeSet::new();
    for (name, options) in switches(vendor) {
        let mut is_heard = false;
        for option in options {
            let mut changed = base.clone();
            changed[&name] = option.clone().into();
            let changed = switched(json!({vendor: changed}));
            if changed.alternatives != plain.alternatives {
                is_heard |= tour(changed, &format!("{name}: {option}")).await != usual;
            }
        }
        unheard.extend((!is_heard).then_some(name));
    }
    unheard
}

async fn assert_wrong_secret_blocks(rig: &Rig, case: &str) {
    let uaa =
        json!({"clientid": "id", "clientsecret": "wrong-secret", "url": format!("{URL}/uaa")});
    rig.set_secret(
        json!({"client_id": "00000000-0000-4000-8000-000000000001", "client_secret": "wrong-secret", "api_key": "wrong-secret", "uaa": uaa}),
    );
    let probed = rig.probe().await;
    assert!(
        matches!(probed, Err(Trouble::Blocked(_))),
        "{case}: {probed:?}"
    );
}

async fn billers_tour(api: Api, mut options: Options, case: &str) -> Transcript {
    options.closed_before = Some("2026-01-01T00:00:00Z".parse().unwrap());
    options.units = Some(vec!["MEGABYTE".into()]);
    options.limits.gotransverse_per_second = 5;
    let (rig, case) = (api.rig(options), &format!("{api:?}, {case}"));
    let send =
        async |key: &str, rows: &[Row]| kind(&send_audited(&rig, key, rows, case).await.answer);
    let rows: Vec<_> = [
        json!({}),
        json!({"quantity": "1.1234567", "time": "2026-03-04T10:00:00.750Z"}),
        json!({}),
        json!({"unit": "BYTE"}),
        json!({"unit": "BYTE"}),
        json!({}),
        json!({"quantity": "-2"}),
        json!({"time": "2025-12-31T10:00:00Z"}),
        json!({"unit": "megabyte"}),
        json!({"account": "A\u{7f}7"}),
        json!({}),
    ]
    .into_iter()
    .enumerate()
    .map(|(id, changes)| rig.row(id, changes))
    .collect();

    assert_eq!(
        send("good", &rows[..2]).await,
        "accepted accepted",
        "{case}"
    );
    send("mixed", &rows[2..6]).await;
    for (index, row) in rows[6..10].chunks(1).enumerate() {
        send(&format!("odd-{index}"), row).await;
    }
    let faults = [
        Fault::Throttled {
            retry_after_s: Some(1),
        },
        Fault::ServerError {
            status: 500,
            stored: Stored::Nothing,
        },
        Fault::Slow { delay_ms: 130_000 },
    ];
    for (id, fault) in (20..).zip(faults) {
        rig.simulator.script(api.vendor(), [fault]);
        for _ in 0..2 {
            send(&format!("again-{id}"), &[rig.row(id, json!({}))]).await;
        }
    }
    audit_findings(&rig, &rows, rig.find(&rows).await.unwrap(), case);

    let posted = || {
        rig.simulator
            .books()
            .iter()
            .filter(|booked| !booked.voided)
            .count()
    };
    let before = posted();
    send("repeat", &rows[..2]).await;
    assert!(
        api == Api::Usage || posted() == before,
        "{case}: a repeat was billed"
    );
    let upper = Row {
        marker: rows[0].marker.to_uppercase(),
        ..rows[0].clone()
    };
    send("upper", &[upper]).await;
    send("moved", &[rig.row(1, json!({"account": "other"}))]).await;
    rig.simulator.mark_billed(None).unwrap();
    send("billed", &rows[1..2]).await;

    assert_wrong_secret_blocks(&rig, case).await;
    assert_eq!(rig.simulator.violations(), [], "{case}");
    rig.transcript()
}

async fn unheard_by(api: Api, vendor: &str, base: Value) -> BTreeSet<String> {
    let tour = async |options, case: &str| billers_tour(api, options, case).await;
    unheard(vendor, base, tour).await
}

#[track_caller]
fn assert_are(found: BTreeSet<String>, expected: &[&str]) {
    assert_eq!(found, expected.iter().map(|&name| name.into()).collect());
}

#[tokio::test(start_paused = true)]
async fn zuoras_answers_are_true_under_each() {
    let usage = unheard_by(Api::Usage, "zuora", json!({})).await;
    let rating = unheard_by(Api::Rating, "zuora", json!({"bulk_errors": "all"})).await;
    assert_are(
        &usage & &rating,
        &[
            // The client never does what these are about.
            "bulk_maximum",
            "key_filter",
            "long_decimals",
            "other_body",
            "over_fifty",
            "unusual_times",
            // These need another tenant or stream, and have tests of their own.
            "bad_entity",
            "custom_names",
            "earlier_segments",
            "entity_ids",
            "shut_out",
            "unavailable_key",
            "wrong_api",
            "zoql_case",
            // Only a withdrawal meets these, and the tour makes none.
            "deleted_key",
            "deleted_reply",
            "provisional_deletion",
            "refusal_code",
        ],
    );
}

#[tokio::test(start_paused = true)]
async fn gotransverses_answers_are_true_under_each() {
    let base = json!({"bad_event": "unprocessable", "no_match": "not_found"});
    let fail = unheard_by(Api::Events, "gotransverse", base).await;
    let overwrite = unheard_by(Api::Overwrite, "gotransverse", json!({})).await;
    assert_are(
        &fail & &overwrite,
        &[
            // The client never does what these are about.
            "concurrent_key",
            "fractions",
            "in_filter",
            "local_time",
            "missing_key",
            "parallel_srid",
            "repeated_key",
            // These need another tenant or stream, and have tests of their own.
            "failed_overwrite",
            "number_fields",
            "overwrite_billed",
            "unknown_field",
            "voided_key",
            // Only a withdrawal meets these, and the tour makes none.
            "failed_void",
            "void_reply",
        ],
    );
}

async fn queries_tour(mut options: Options, case: &str) -> Transcript {
    (options.sap_customers, options.limits.sap_per_second) = (17, 1);
    let document = ("/subscriptionDocumentId", json!("SB17"));
    let uuid = "7a1c0e51-0000-4000-8000-000000000011";
    let by_uuid = format!("subscription, id: {{value: {uuid}}}");
    // Each with what it gives, the length of its list, and whether a tenant may refuse it.
    let queries = [
        (
            "customers, params: {pageSize: {value: 10}}",
            None,
            Some(17),
            false,
        ),
        (
            "customers, params: {pageSize: {value: 500}}",
            None,
            Some(17),
            true,
        ),
        (
            "customers, params: {pageSize: {value: 5000}}",
            None,
            Some(17),
            true,
        ),
        (
            "subscriptions, params: {customer.id: account}, expect: one",
            Some(&document),
            None,
            false,
        ),
        (
            "subscriptions, params: {customer.id: {value: 9}}",
            None,
            Some(0),
            true,
        ),
        (
            "subscriptions, params: {technicalResourceId: {value: sim-0017}}, expect: one",
            Some(&document),
            None,
            true,
        ),
        (
            r#"subscriptions, params: {$filter: {template: "customer/id eq '{account}'"}}, expect: one"#,
            Some(&document),
            None,
            true,
        ),
        (
            "subscription, id: {value: SB17}",
            Some(&document),
            None,
            true,
        ),
        (&by_uuid, Some(&document), None, true),
        (
            r#"bills, params: {customer.id: account, $filter: {value: "billStatus eq 'OPEN'"}}"#,
            None,
            Some(1),
            true,
        ),
        (
            "usage-records, params: {userTechnicalId: {value: sim-0017}}",
            None,
            Some(3),
            true,
        ),
    ];
    let mut transcript = Transcript::new();
    for (query, value, length, may_be_refused) in queries {
        options.seed += 1;
        let rig = Rig::new(options.clone(), Vendor::Sap, "", &format!("query: {query}"));
        match rig.send(&rig.rows(1)).await.answer {
            Answer::Refused(_) if may_be_refused => {}
            answer @ Answer::Enriched(_) => {
                let result = &output(answer)["SAPSBQueryResponse"];
                assert_eq!(result.as_array().map(Vec::len), length, "{case}: {query}");
                if let Some((pointer, value)) = value {
                    assert_eq!(result.pointer(pointer), Some(value), "{case}: {query}");
                }
            }
            other => panic!("{case}: {query}: {other:?}"),
        }
        sleep(1).await;
        assert_wrong_secret_blocks(&rig, case).await;
        transcript.extend(rig.transcript());
    }
    transcript
}

#[tokio::test(start_paused = true)]
async fn a_sap_query_gives_its_result_or_is_refused_under_each() {
    assert_are(
        unheard("sap", json!({}), queries_tour).await,
        // The client always names a page size, and sends no long URL and no encoded secret.
        &["default_page", "encoded_basic", "long_url"],
    );
}
