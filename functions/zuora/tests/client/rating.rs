//! Zuora's Active Rating.

use meterpost_engine::vendor::Trouble;
use meterpost_simulator::{Options, Vendor};
use serde_json::{Value, json};

use crate::rig::{Api, Rig, START, assert_says, record, switched};

#[tokio::test(start_paused = true)]
async fn a_request_has_its_documented_form() {
    let stream = format!(
        "{}, custom: {{site__c: unit, rack: unit}}",
        Api::Rating.stream("groupId: id")
    );
    let rig = Rig::new(Options::default(), Vendor::Zuora, "", &stream);
    let rules = rig.route().encoder.rules();
    assert_eq!(
        (
            rules.check_first_run,
            rules.refuses_repeats,
            rules.key_memory
        ),
        (false, true, None)
    );
    rig.send(&rig.rows(1)).await;
    let request = &rig.requests("/usage")[0];
    assert_eq!(
        request.headers()["content-type"],
        "application/vnd.zuora.usage-bulk+json"
    );
    let expected = json!({"data": [{
        "accountNumber": "4000000017", "tag": "AccountNumber:4000000017", "unitOfMeasure": "MEGABYTE", "quantity": 1.5,
        "startDateTime": "2026-03-04T10:00:00+00:00", "groupId": "1", "uniqueKey": "mp0123abcd-00000000000000000000000000000001",
        "customFields": {"site__c": "MEGABYTE", "rack": "MEGABYTE"},
    }]});
    assert_eq!(
        serde_json::from_slice::<Value>(request.body()).unwrap(),
        expected
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_bulk_call_is_suspect_and_a_read_back_shows_what_it_stored() {
    for (bulk_failure, stored) in [
        ("nothing", "absent absent absent"),
        ("earlier_rows", "same absent absent"),
        ("good_rows", "same absent same"),
    ] {
        let rig = Api::Rating.rig(switched(json!({"zuora": {"bulk_failure": bulk_failure}})));
        let mut rows = rig.rows(3);
        rows[1] = rig.row(2, json!({"account": "UNKNOWN"}));
        assert_eq!(rig.outcome(&rows).await, "Suspect");
        assert_eq!(rig.findings(&rows).await, stored);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeat_is_suspect_and_bills_nothing() {
    let rig = Api::Rating.rig(Options::default());
    rig.send(&rig.rows(2)).await;
    assert_eq!(rig.outcome(&rig.rows(2)).await, "Suspect");
    assert_eq!(rig.simulator.books().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_tag_must_have_its_form_and_its_own_account() {
    let stream = Api::Rating
        .stream("")
        .replace(r#"{template: "AccountNumber:{account}"}"#, "tag");
    let rig = Rig::new(Options::default(), Vendor::Zuora, "", &stream);
    let prepare = |tag| rig.prepare(&record(1, json!({"tag": tag})));
    assert!(prepare("ChargeNumber:C-7").is_ok());
    assert_says(prepare("C-7"), "is not a number after");
    assert_says(prepare("AccountNumber:A8"), "names another account");
}

#[tokio::test(start_paused = true)]
async fn a_marker_stays_text_in_a_filter_or_is_rejected() {
    let rig = Rig::new(
        Options::default(),
        Vendor::Zuora,
        "",
        &Api::Rating.stream("uniqueKey: key"),
    );
    for key in ["a') or (status in ('Pending", r"a\"] {
        assert_says(
            rig.prepare(&record(1, json!({"key": key}))),
            "could not be looked up",
        );
    }
    let rows: Vec<_> = (0..50)
        .map(|id| {
            rig.row(
                id,
                json!({"key": format!("{id}&page=9#+%20,) {}", "é".repeat(30))}),
            )
        })
        .collect();
    rig.send(&rows[1..]).await;
    assert_eq!(
        rig.findings(&rows).await,
        format!("absent{}", " same".repeat(49))
    );
    assert!(
        rig.requests("/query")
            .iter()
            .all(|request| request.uri().to_string().len() < 8000)
    );
}

#[tokio::test(start_paused = true)]
async fn a_search_whose_filter_is_ignored_proves_nothing() {
    let rig = Api::Rating.rig(Options::default());
    let other = json!({"uniqueKey": "k", "accountNumber": "A", "unitOfMeasure": "GB", "quantity": 1, "startDateTime": START});
    rig.answer("/query", 200, json!({"data": [other]}));
    assert!(matches!(
        rig.find(&rig.rows(1)).await,
        Err(Trouble::Impossible(_))
    ));
}

#[tokio::test(start_paused = true)]
async fn custom_names_work_as_the_tenant_spells_them() {
    for (custom_names, name) in [("suffixed", "site__c"), ("bare", "site")] {
        let options = switched(json!({"zuora": {"custom_names": custom_names}}));
        let stream = format!("{}, custom: {{{name}: unit}}", Api::Rating.stream(""));
        let rig = Rig::new(options, Vendor::Zuora, "", &stream);
        assert_eq!(rig.outcome(&rig.rows(1)).await, "accepted");
        assert_eq!(rig.simulator.books()[0].fields[name], "MEGABYTE");
    }
}

#[tokio::test(start_paused = true)]
async fn the_reply_to_one_record_may_be_bare() {
    let rig = Api::Rating.rig(switched(json!({"zuora": {"lone_reply": "bare"}})));
    assert_eq!(rig.outcome(&rig.rows(1)).await, "accepted");
    rig.answer("/usage", 200, json!({"id": "1"}));
    assert_eq!(rig.outcome(&rig.rows(2)).await, "Unknown");
}
