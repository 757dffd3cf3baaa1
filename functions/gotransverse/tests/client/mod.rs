//! Gotransverse's events, keys and overwrites.

use meterpost_engine::vendor::Shape;
use meterpost_simulator::{Latency, Options, Vendor};
use serde_json::{Value, json};

use crate::rig::{Api, Rig, Row, START, address, assert_says, mistakes, record, sleep, switched};

fn tenant(switches: Value) -> Options {
    switched(json!({"gotransverse": switches}))
}

fn with_own_keys(options: Options) -> Rig {
    Rig::new(
        options,
        Vendor::Gotransverse,
        "",
        &Api::Events.stream("reference_id: reference, sequence_id: sequence"),
    )
}

fn keyed(rig: &Rig, reference: &str, sequence: &str) -> Row {
    rig.row(1, json!({"reference": reference, "sequence": sequence}))
}

fn update(rig: &Rig, id: usize, changes: Value) -> Row {
    Row {
        update: true,
        ..rig.row(id, changes)
    }
}

fn posted(rig: &Rig) -> Vec<String> {
    rig.simulator
        .books()
        .into_iter()
        .filter(|booked| !booked.voided)
        .map(|booked| booked.quantity)
        .collect()
}

#[test]
fn settings_give_the_address_or_a_mistake() {
    for setting in [
        "environment: sandbox, host: acme.test",
        "host: 'https://acme.test/'",
        "url: 'https://acme.test/billing/2/'",
    ] {
        assert_eq!(
            address(&format!("type: gotransverse, {setting}"), Api::Events),
            "https://acme.test/billing/2"
        );
    }
    for (setting, more, cause) in [
        ("environment: production", "", "host"),
        ("environment: staging, host: acme.test", "", "sandbox"),
        ("host: acme.test, concurrency: 11", "", "is over 10"),
        (
            "host: acme.test",
            "number01: a, number1: b",
            "are one field",
        ),
    ] {
        assert_says(
            mistakes(
                &format!("type: gotransverse, {setting}"),
                &Api::Events.stream(more),
            ),
            cause,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_fail_refuses_repeats_and_stops_at_a_held_event() {
    for (api, is_fail) in [(Api::Events, true), (Api::Overwrite, false)] {
        let rig = api.rig(Options::default());
        let rules = rig.route().encoder.rules();
        assert_eq!(
            (
                rules.shape,
                rules.request_records_max,
                rig.destination().concurrency()
            ),
            (Shape::Lanes, 50, 10)
        );
        assert_eq!(
            (
                rules.refuses_repeats,
                rules.stop_at_held,
                rules.check_first_run
            ),
            (is_fail, is_fail, false)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_vendors_own_names_pass_through_typed_and_in_whole_seconds() {
    let rig = Rig::new(
        tenant(json!({"fractions": "refused"})),
        Vendor::Gotransverse,
        "",
        "on_existing: fail",
    );
    let source = json!({
        "id": 1, "service_resource_identifier": "sim-1", "description": "data", "usage_uom": "BYTE", "usage_amount": "12.5",
        "start_time": "2026-03-04T10:00:00.9Z", "sequence_id": 7, "text01": 5, "number02": "0.25", "boolean03": "yes", "date04": "2026-03-01T00:00:00.5Z",
    });
    let rows = [rig.prepare(&source).unwrap()];
    let expected = json!({"mode": "FAIL_ON_EXISTING", "usage_events": [{
        "service_resource_identifier": "sim-1", "description": "data", "usage_uom": "BYTE", "usage_amount": 12.5,
        "start_time": "2026-03-04T10:00:00+00:00", "end_time": "2026-03-04T10:00:00+00:00",
        "reference_id": rows[0].marker, "sequence_id": "7",
        "text01": "5", "number02": 0.25, "boolean03": true, "date04": "2026-03-01T00:00:00+00:00",
    }]});
    assert_eq!(
        serde_json::from_str::<Value>(&rig.body(&rows)).unwrap(),
        expected
    );
    assert_eq!(rig.outcome(&rows).await, "accepted");
    assert_eq!(rig.findings(&rows).await, "same");
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_is_held_or_suspect_whatever_the_reply_says() {
    for (duplicate, expected) in [
        ("erred", "held accepted"),
        ("unprocessable", "Suspect"),
        ("conflict", "Suspect"),
        ("bad_request", "Suspect"),
    ] {
        for error_fields in ["code_and_message", "nested", "message_only", "none"] {
            let rig = Api::Events.rig(tenant(json!({"duplicate": duplicate, "error_fields": error_fields, "result_order": "any"})));
            rig.send(&rig.rows(1)).await;
            assert_eq!(rig.outcome(&rig.rows(2)).await, expected);
            assert_eq!(rig.findings(&rig.rows(1)).await, "same");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_stays_text_in_a_look_up() {
    let rig = with_own_keys(tenant(json!({"no_match": "not_found"})));
    let rows = [
        ("a&sequence_id=2", "1"),
        ("a", "2"),
        ("a#2", "1"),
        ("a", "1"),
        ("é +%20/?", "#&"),
    ]
    .map(|(reference, sequence)| keyed(&rig, reference, sequence));
    for row in rows.chunks(1) {
        assert_eq!(rig.findings(row).await, "absent");
        assert_eq!(rig.outcome(row).await, "accepted");
        assert_eq!(rig.findings(row).await, "same");
    }
    assert_says(
        rig.prepare(&record(
            1,
            json!({"reference": "x".repeat(51), "sequence": "1"}),
        )),
        "reference_id",
    );
}

#[tokio::test(start_paused = true)]
async fn a_result_is_not_given_to_an_event_with_a_longer_reference() {
    let rig = with_own_keys(Options::default());
    rig.answer(
        "/bulk",
        200,
        json!({"rated_events": [{"id": "5", "reference_id": "cdr-1"}]}),
    );
    assert_eq!(
        rig.outcome(&[keyed(&rig, "cdr-1", "7"), keyed(&rig, "cdr-10", "7")])
            .await,
        "Unknown"
    );
}

#[tokio::test(start_paused = true)]
async fn once_a_tenant_has_cut_a_key_short_nothing_counts_as_absent() {
    let rig = Api::Events.rig(Options::default());
    rig.answer("/bulk", 200, json!({"rated_events": [{"id": "5", "reference_id": "mp0123abcd-0000", "sequence_id": "1"}]}));
    assert_eq!(rig.outcome(&rig.rows(1)).await, "accepted");
    assert_eq!(rig.findings(&rig.rows(1)).await, "unclear");
}

#[tokio::test(start_paused = true)]
async fn an_update_replaces_its_event_and_is_told_from_the_earlier_version() {
    let rig = Rig::new(
        Options::default(),
        Vendor::Gotransverse,
        "",
        &Api::Overwrite.stream("text01: note"),
    );
    rig.send(&[rig.row(1, json!({"note": "old"}))]).await;
    let corrected = [update(&rig, 1, json!({"note": "new"}))];
    assert_eq!(rig.findings(&corrected).await, "other");
    assert_eq!(rig.outcome(&corrected).await, "accepted");
    assert_eq!(rig.findings(&corrected).await, "same");
    assert_eq!(posted(&rig), ["1.5"]);
}

#[tokio::test(start_paused = true)]
async fn a_billed_event_is_never_overwritten_even_if_the_ledger_does_not_know_it() {
    for overwrite_billed in ["erred", "refused", "second_event"] {
        for (duplicate, is_known) in [("erred", true), ("erred", false), ("conflict", false)] {
            let rig = Api::Overwrite.rig(tenant(
                json!({"overwrite_billed": overwrite_billed, "duplicate": duplicate}),
            ));
            rig.send(&rig.rows(2)).await;
            rig.simulator
                .mark_billed(Some(&rig.simulator.books()[0].id))
                .unwrap();
            let mut rows = [1, 2, 3].map(|id| rig.row(id, json!({"quantity": id * 10})));
            (rows[0].update, rows[1].update) = (is_known, is_known);
            assert_eq!(rig.outcome(&rows).await, "rejected accepted accepted");
            assert_eq!(posted(&rig), ["1.5", "20", "30"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_that_would_fail_does_not_void_its_event() {
    for (bad_event, expected) in [("erred", "rejected"), ("unprocessable", "Refused")] {
        let rig = Api::Overwrite.rig(tenant(json!({"failed_overwrite": "old_voided", "amounts": "positive_only", "bad_event": bad_event})));
        rig.send(&rig.rows(1)).await;
        assert_eq!(
            rig.outcome(&[update(&rig, 1, json!({"quantity": "-1"}))])
                .await,
            expected
        );
        assert_eq!(posted(&rig), ["1.5"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_cannot_move_an_event_to_another_service() {
    let rig = Api::Overwrite.rig(tenant(json!({"key_scope": "srid"})));
    rig.send(&rig.rows(1)).await;
    assert_says(
        rig.send(&[update(&rig, 1, json!({"account": "other", "time": START}))])
            .await
            .answer,
        "might be billed beside",
    );
    assert_eq!(posted(&rig), ["1.5"]);
}

#[tokio::test(start_paused = true)]
async fn new_events_need_no_look_up_once_rehearsals_have_proved_to_check_keys() {
    for (simulated_keys, expected) in [("checked", 0), ("unchecked", 50)] {
        let rig = Api::Overwrite.rig(tenant(json!({"simulated_keys": simulated_keys})));
        let rows = rig.rows(51);
        rig.send(&rows[..1]).await;
        let before = rig.requests("/usage-events").len();
        rig.send(&rows[1..]).await;
        assert_eq!(posted(&rig).len(), 51);
        assert_eq!(rig.requests("/usage-events").len() - before, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn open_events_are_replaced_and_billed_ones_are_not_whatever_the_checks_support() {
    for closed_alone in ["works", "ignored", "refused", "matches_nothing"] {
        for (simulated_keys, is_known) in
            [("checked", true), ("unchecked", true), ("unchecked", false)]
        {
            let rig = Api::Overwrite.rig(tenant(json!({
                "closed_alone": closed_alone, "simulated_keys": simulated_keys, "overwrite_billed": "second_event",
            })));
            rig.send(&rig.rows(2)).await;
            let first = &rig.simulator.books()[0].id;
            rig.simulator.mark_billed(Some(first)).unwrap();
            let rows = [1, 2].map(|id| Row {
                update: is_known,
                ..rig.row(id, json!({"quantity": id * 10}))
            });
            let case = format!("{closed_alone} {simulated_keys} {is_known}");
            assert_eq!(rig.outcome(&rows).await, "rejected accepted", "{case}");
            assert_eq!(posted(&rig), ["1.5", "20"], "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_stays_where_nothing_shows_whether_it_is_billed() {
    let rig = Api::Overwrite.rig(tenant(json!({"closed_alone": "ignored"})));
    rig.send(&rig.rows(1)).await;
    rig.answer("/service-periods/open-4000000017", 404, "");
    let answer = rig
        .send(&[update(&rig, 1, json!({"quantity": 7}))])
        .await
        .answer;
    assert_says(answer, "Rejected(\"the stored event cannot be checked");
    assert_eq!(posted(&rig), ["1.5"]);
}

#[tokio::test(start_paused = true)]
async fn an_update_waits_for_its_event_to_show_where_rehearsals_check_no_keys() {
    let switches = json!({"lag_ms": 170_000, "gotransverse": {"simulated_keys": "unchecked"}});
    let rig = Api::Overwrite.rig(switched(switches));
    rig.send(&rig.rows(1)).await;
    let rows = [update(&rig, 1, json!({"quantity": 7}))];
    assert_eq!(rig.outcome(&rows).await, "deferred");
    sleep(170).await;
    assert_eq!(rig.outcome(&rows).await, "accepted");
    assert_eq!(posted(&rig), ["7"]);
}

#[tokio::test(start_paused = true)]
async fn a_number_field_that_the_tenant_would_drop_blocks_before_anything_is_billed() {
    for api in [Api::Events, Api::Overwrite] {
        for (number_fields, name, taken) in [
            ("padded", "number2", "number02"),
            ("unpadded", "number02", "number2"),
        ] {
            let options = tenant(json!({"number_fields": number_fields}));
            let stream = api.stream(&format!("{name}: quantity"));
            let rig = Rig::new(options, Vendor::Gotransverse, "", &stream);
            let answer = rig.send(&rig.rows(2)).await.answer;
            assert_says(
                answer,
                &format!("Blocked(\"this tenant drops `{name}` and takes `{taken}`"),
            );
            assert_eq!(posted(&rig).len(), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_is_not_billed_beside_an_event_that_does_not_show_yet() {
    for (key_scope, changes, expected, quantity) in [
        ("srid", json!({"account": "other"}), "rejected", "1.5"),
        ("tenant", json!({"sequence": "2"}), "rejected", "1.5"),
        ("tenant", json!({"account": "other"}), "accepted", "7"),
        ("srid", json!({}), "accepted", "7"),
    ] {
        for duplicate in ["erred", "conflict"] {
            let switches = json!({"lag_ms": 170_000, "gotransverse": {"key_scope": key_scope, "duplicate": duplicate}});
            let stream = Api::Overwrite.stream("sequence_id: {from: sequence, default: 1}");
            let rig = Rig::new(switched(switches), Vendor::Gotransverse, "", &stream);
            rig.send(&rig.rows(1)).await;
            assert_eq!(rig.findings(&rig.rows(1)).await, "absent");
            let corrected = Row {
                quantity: "7".parse().unwrap(),
                ..update(&rig, 1, changes.clone())
            };
            assert_eq!(rig.outcome(&[corrected]).await, expected, "{changes}");
            assert_eq!(posted(&rig), [quantity]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_that_a_rehearsal_leaves_out_is_kept_back() {
    let rig = Api::Overwrite.rig(Options::default());
    for row in rig.rows(2) {
        rig.send(&[row]).await;
    }
    let rows = [1, 2].map(|id| update(&rig, id, json!({"quantity": id * 10})));
    let rated = json!({"id": "5", "reference_id": rows[1].marker, "sequence_id": "1"});
    rig.answer("/simulate/bulk", 200, json!({"rated_events": [rated]}));
    assert_eq!(rig.outcome(&rows).await, "deferred accepted");
    assert_eq!(posted(&rig), ["1.5", "20"]);
}

#[tokio::test(start_paused = true)]
async fn number_fields_work_as_the_tenant_spells_them() {
    for (number_fields, name) in [("padded", "number01"), ("unpadded", "number1")] {
        let options =
            tenant(json!({"number_fields": number_fields, "unknown_field": "bad_request"}));
        let stream = Api::Overwrite.stream(&format!("{name}: quantity"));
        let rig = Rig::new(options, Vendor::Gotransverse, "", &stream);
        assert_eq!(rig.outcome(&rig.rows(1)).await, "accepted");
        assert_eq!(rig.findings(&[update(&rig, 1, json!({}))]).await, "same");
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_brings_back_a_voided_event_only_while_its_key_is_taken() {
    for (voided_key, expected, quantities) in [
        ("free", "rejected", &["2.5"][..]),
        ("taken", "accepted", &["2.5", "7"]),
    ] {
        let rig = Api::Overwrite.rig(tenant(json!({"voided_key": voided_key})));
        for row in rig.rows(2) {
            rig.send(&[row]).await;
        }
        let mut void = rig.requests("/bulk").pop().unwrap();
        *void.uri_mut() = format!("{}-void", void.uri()).parse().unwrap();
        let event = json!({"id": rig.simulator.books()[0].id});
        *void.body_mut() = json!({"mode": "BY_ID", "usage_events": [event]})
            .to_string()
            .into();
        assert_eq!(rig.simulator.exchange(void).await.unwrap().status(), 200);
        assert_eq!(rig.findings(&rig.rows(1)).await, "absent");
        assert_eq!(
            rig.outcome(&[update(&rig, 1, json!({"quantity": 7}))])
                .await,
            expected
        );
        assert_eq!(posted(&rig), quantities);
    }
}

#[tokio::test(start_paused = true)]
async fn updates_at_a_slow_tenant_are_halved_until_their_checks_fit() {
    let options = Options {
        latency: Latency::all(4000),
        ..Options::default()
    };
    let rig = Rig::new(
        options,
        Vendor::Gotransverse,
        "timeout: 10s",
        &Api::Overwrite.stream(""),
    );
    rig.send(&rig.rows(2)).await;
    let rows = [1, 2].map(|id| update(&rig, id, json!({"quantity": id * 10})));
    assert_eq!(rig.outcome(&rows).await, "Refused");
    assert_eq!(posted(&rig), ["1.5", "2.5"]);
    for row in rows.chunks(1) {
        assert_eq!(rig.outcome(row).await, "accepted");
    }
    assert_eq!(posted(&rig), ["10", "20"]);
}
