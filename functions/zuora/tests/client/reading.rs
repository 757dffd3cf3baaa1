//! Reading Zuora's books, at tenants that show a record otherwise than it was sent.

use jiff::{SignedDuration, Timestamp};
use meterpost_engine::vendor::Trouble;
use meterpost_simulator::{self as simulator, NewRecord, Options, Vendor};
use serde_json::{Value, json};

use crate::rig::{Api, Rig, START, assert_says, kind, switched};

fn add_unmarked(rig: &Rig, account: &str, quantity: &str, start: Timestamp) {
    let record = NewRecord::new(simulator::Api::Usage, account, "MEGABYTE", quantity, start);
    rig.simulator.add(record).unwrap();
}

/// The rows of every reply to a query so far.
fn rows_read(rig: &Rig) -> usize {
    let rows = |body: &[u8]| {
        let reply: Value = serde_json::from_slice(body).unwrap();
        (reply["records"].as_array().or(reply["data"].as_array())).map_or(0, Vec::len)
    };
    rig.transcript().iter().map(|(_, _, body)| rows(body)).sum()
}

#[tokio::test(start_paused = true)]
async fn a_record_is_found_however_the_tenant_spells_its_account() {
    for api in [Api::Usage, Api::Rating] {
        let rig = api.rig(switched(
            json!({"zuora": {"account_spelling": "lower_case"}}),
        ));
        let rows = [(1, "A-7"), (2, "Ærø_5%"), (3, "B-7")]
            .map(|(id, account)| rig.row(id, json!({"account": account})));
        rig.send(&rows[..1]).await;
        assert_eq!(rig.findings(&rows[..1]).await, "same");
        rig.send(&rows[1..2]).await;
        assert_eq!(rig.findings(&rows).await, "same same absent");
        assert_eq!(rig.list(Some("A-7")).await.unwrap().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_is_ours_when_the_tenant_has_rounded_it_to_its_unit() {
    for api in [Api::Usage, Api::Rating] {
        for shown_quantity in ["rounded_up", "rounded_down"] {
            for unit_places in [0, 2] {
                let rig = api.rig(Options {
                    unit_places,
                    ..switched(json!({"zuora": {"shown_quantity": shown_quantity}}))
                });
                let rows = [(1, "1.2345"), (2, "-0.005"), (3, "9.999")]
                    .map(|(id, quantity)| rig.row(id, json!({"quantity": quantity})));
                rig.send(&rows).await;
                assert_eq!(rig.findings(&rows).await, "same same same");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quantity_with_fewer_places_than_its_unit_was_changed_and_not_rounded() {
    for api in [Api::Usage, Api::Rating] {
        // The unit has one place, so the last is not rounded either.
        for (sent, changed) in [("1.5", "2"), ("6.96", "6"), ("1.375", "1.37")] {
            let rig = api.rig(Options::default());
            let rows = [rig.row(1, json!({"quantity": sent}))];
            rig.send(&rows).await;
            let id = &rig.simulator.books()[0].id;
            rig.simulator.change_quantity(id, changed).unwrap();
            assert_eq!(rig.findings(&rows).await, "other", "{sent}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unmarked_look_alike_is_unclear_when_it_is_rounded_and_spelt_otherwise() {
    let switches = json!({"shown_quantity": "rounded_up", "account_spelling": "lower_case"});
    let rig = Api::Usage.rig(switched(json!({"zuora": switches})));
    add_unmarked(&rig, "A7", "1.25", START.parse().unwrap());
    let rows = [rig.row(1, json!({"account": "A7", "quantity": "1.25"}))];
    assert_eq!(rig.findings(&rows).await, "unclear");
}

#[tokio::test(start_paused = true)]
async fn settling_a_lost_reply_reads_about_what_its_request_held() {
    const HELD: usize = 30_000;
    // The account and the second of each record: over a month, at one midnight, and all of one account.
    type Shape = fn(usize) -> (usize, usize);
    let shapes: [(Shape, bool); 4] = [
        (|id| (id % 307, id * 86), true),
        (|id| (id, 0), true),
        (|id| (0, id * 86), true),
        (|_| (0, 0), false),
    ];
    let first: Timestamp = START.parse().unwrap();
    for (number, (shape, has_few_per_second)) in shapes.into_iter().enumerate() {
        let rig = Api::Usage.rig(Options::default());
        let place = |id| {
            let (account, second) = shape(id);
            let start = first + SignedDuration::from_secs(second as i64);
            (format!("A-{account:08}"), start)
        };
        for id in 0..HELD {
            let (account, start) = place(id);
            add_unmarked(&rig, &account, &format!("{id}.2"), start);
        }
        let row = |id| {
            let (account, start) = place(id);
            rig.row(id, json!({"account": account, "time": start}))
        };
        let rows: Vec<_> = (0..HELD).step_by(HELD / 50).map(row).collect();
        if has_few_per_second {
            assert_eq!(rig.findings(&rows).await, ["absent"; 50].join(" "));
            assert_eq!(rows_read(&rig), 50, "shape {number}");
        }
        rig.send(&rows).await;
        let rows_before = rows_read(&rig);
        assert_eq!(rig.findings(&rows).await, ["same"; 50].join(" "));
        assert_eq!(rows_read(&rig) - rows_before, 50, "shape {number}");
        let queries = rig.simulator.stats().zuora.reads;
        assert!(queries <= 3, "shape {number}: {queries} queries");
    }
}

#[tokio::test(start_paused = true)]
async fn a_custom_marker_finds_records_that_differ_in_nothing_else() {
    let stream = Api::Usage.stream("");
    let rig = Rig::new(
        Options::default(),
        Vendor::Zuora,
        "marker: Meterpost",
        &stream,
    );
    let rows: Vec<_> = (0..100)
        .map(|id| rig.row(id, json!({"quantity": 1})))
        .collect();
    rig.send(&rows[..50]).await;
    rig.send(&rows[50..]).await;
    assert_eq!(rig.findings(&rows[98..]).await, "same same");
    assert_eq!(rows_read(&rig), 2);
}

#[tokio::test(start_paused = true)]
async fn the_longest_accounts_keep_each_query_within_zoqls_limits() {
    let rig = Api::Usage.rig(Options::default());
    let changes = json!({"account": "'".repeat(50), "time": "2026-03-04T10:00:00.5Z"});
    let rows: Vec<_> = (0..50).map(|id| rig.row(id, changes.clone())).collect();
    rig.send(&rows).await;
    assert_eq!(rig.findings(&rows).await, ["same"; 50].join(" "));
}

#[tokio::test(start_paused = true)]
async fn usage_that_a_prepaid_balance_covers_is_not_invoiced_yet() {
    for uninvoiced_status in ["pending", "processed", "starred"] {
        let rig = Api::Usage.rig(switched(
            json!({"zuora": {"uninvoiced_status": uninvoiced_status}}),
        ));
        for rows in rig.rows(250).chunks(50) {
            rig.send(rows).await;
        }
        let invoiced = &rig.simulator.books()[240].id;
        rig.simulator.mark_billed(Some(invoiced)).unwrap();
        let listed = rig.list(None).await.unwrap();
        assert_eq!(listed.len(), 250);
        assert!(listed.iter().all(|usage| usage.billed != Some(true)));
        let unknown = listed.iter().filter(|usage| usage.billed.is_none());
        let ids: Vec<_> = unknown.filter_map(|usage| usage.id.as_deref()).collect();
        let books = rig.call.read_back().unwrap();
        let found = books.invoiced(rig.route().dialect(), &ids).await.unwrap();
        assert_eq!(Vec::from_iter(&found), [invoiced]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_address_blocks_writes_and_reads() {
    for api in [Api::Usage, Api::Rating] {
        for shut_out in ["address_fault500", "address_fault400"] {
            let rig = api.rig(switched(json!({"zuora": {"shut_out": shut_out}})));
            rig.simulator.set_outage(true);
            let rows = rig.rows(1);
            let answer = rig.send(&rows).await.answer;
            assert_eq!(kind(&answer), "Blocked");
            assert_says(answer, "allowed IP addresses");
            assert!(matches!(rig.probe().await, Err(Trouble::Blocked(_))));
            assert!(matches!(rig.find(&rows).await, Err(Trouble::Blocked(_))));
            assert!(matches!(rig.list(None).await, Err(Trouble::Blocked(_))));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_refuses_even_the_simplest_query_is_blocked_whatever_it_says() {
    for api in [Api::Usage, Api::Rating] {
        let rig = api.rig(Options::default());
        rig.answer("/query", 400, json!({"faultcode": "fns:INVALID_VALUE"}));
        assert!(matches!(
            rig.find(&rig.rows(1)).await,
            Err(Trouble::Blocked(_))
        ));
        assert!(matches!(rig.list(None).await, Err(Trouble::Blocked(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn active_rating_lists_a_day_without_reading_the_others() {
    let rig = Api::Rating.rig(Options::default());
    let times = [
        "2026-03-03T23:59:59Z",
        "2026-03-04T00:00:00Z",
        "2026-03-05T00:00:01Z",
    ];
    let rows: Vec<_> = (0..)
        .zip(times)
        .map(|(id, time)| rig.row(id, json!({"time": time})))
        .collect();
    rig.send(&rows).await;
    let before = rows_read(&rig);
    assert_eq!(rig.list(None).await.unwrap().len(), 1);
    assert_eq!(rows_read(&rig) - before, 1);
}
