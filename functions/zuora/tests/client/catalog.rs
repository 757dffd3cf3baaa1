//! What the catalog says of a record, held against what the simulator would invoice.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp, civil::date};
use meterpost_engine::vendor::{AccountName, Occasion, Prospect, Trouble};
use meterpost_simulator::{Account, Charge, Fault, Options, Vendor, ZuoraApis};
use serde_json::{Value, json};

use crate::rig::{Api, Rig, Row, assert_says, items, sleep, switched};

/// The simulator's own zone.
const ZONE: &str = "timezone: Etc/GMT+8";

fn accounts() -> Vec<Account> {
    let charge = |more: Value| {
        let mut charge = json!({"number": "C-1", "unit": "MEGABYTE", "from": "2026-01-01"});
        charge
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        charge
    };
    let account = |number: &str, charges: &[Value]| json!({"number": number, "subscriptions": [{"number": format!("S-{number}"), "earlier_versions": 2, "charges": charges}]});
    let invoiced = json!({"invoiced_until": "2026-03-01", "changes": ["2026-01-20", "2026-02-10", "2026-03-20"]});
    serde_json::from_value(json!([
        account("open", &[charge(json!({})), charge(json!({"number": "C-2", "unit": "Each"}))]),
        account("invoiced", &[charge(invoiced)]),
        account("ended", &[charge(json!({"until": "2026-03-01", "invoiced_until": "2026-03-01"}))]),
        account("removed", &[charge(json!({"until": "2026-03-10", "removed": true})), charge(json!({"number": "C-2", "unit": "Each"}))]),
        account("on-demand", &[charge(json!({"on_demand": true, "invoiced_until": "2026-03-10"}))]),
        {"number": "child", "parent": "open", "subscriptions": [{"number": "S-child", "charges": [charge(json!({"unit": "Each"}))]}]},
        {"number": "bare"},
    ]))
    .unwrap()
}

fn rig(options: Options, connection: &str, stream: &str) -> Rig {
    let rig = Rig::new(options, Vendor::Zuora, connection, stream);
    rig.simulator.set_accounts(accounts());
    rig
}

fn usage_rig(connection: &str) -> Rig {
    rig(Options::default(), connection, &Api::Usage.stream(""))
}

fn at(rig: &Rig, account: &str, time: &str) -> Row {
    rig.row(1, json!({"account": account, "time": time}))
}

/// As a run that has just arrived gets them.
async fn try_prospects(rig: &Rig, rows: &[Row]) -> Result<Vec<Prospect>, Trouble> {
    sleep(1).await;
    let now = rig.simulator.now();
    let when = Occasion { arrived: now, now };
    let catalog = rig.call.catalog().unwrap();
    let prospects = || catalog.prospects(rig.route().dialect(), &items(rows), when);
    let unread = prospects()
        .into_iter()
        .filter_map(|prospect| match prospect {
            Prospect::Unread(account) => Some(account),
            _ => None,
        });
    for accounts in Vec::from_iter(BTreeSet::from_iter(unread)).chunks(1000) {
        catalog.read(accounts, when).await?;
    }
    Ok(prospects())
}

async fn prospect(rig: &Rig, row: Row) -> Prospect {
    try_prospects(rig, &[row]).await.unwrap().remove(0)
}

fn queries(rig: &Rig) -> u64 {
    rig.simulator.stats().zuora.reads
}

#[tokio::test(start_paused = true)]
async fn each_cause_is_named_with_what_the_account_has() {
    for api in [Api::Usage, Api::Rating] {
        let rig = rig(Options::default(), ZONE, &api.stream(""));
        for (account, unit, time, expected) in [
            ("open", "megabyte", "2026-03-04T10:00:00Z", "Billable"),
            (
                "open",
                "GB",
                "2026-03-04T10:00:00Z",
                "account open bills no usage in `GB`, only in `Each`, `MEGABYTE`",
            ),
            (
                "open",
                "MEGABYTE",
                "2026-01-01T07:59:59Z",
                "on that day, only C-1 from 2026-01-01",
            ),
            ("open", "MEGABYTE", "2026-01-01T08:00:00Z", "Billable"),
            (
                "ended",
                "MEGABYTE",
                "2026-03-01T08:00:00Z",
                "only C-1 from 2026-01-01 until before 2026-03-01",
            ),
            (
                "ended",
                "MEGABYTE",
                "2026-02-04T10:00:00Z",
                "before 2026-03-01\", open_from: None",
            ),
            (
                "invoiced",
                "MEGABYTE",
                "2026-03-01T07:59:59Z",
                "open_from: Some(2026-03-01T08:00:00Z)",
            ),
            ("invoiced", "MEGABYTE", "2026-03-01T08:00:00Z", "Billable"),
            ("removed", "MEGABYTE", "2026-03-04T10:00:00Z", "Billable"),
            ("on-demand", "MEGABYTE", "2026-03-04T10:00:00Z", "Unknown"),
            ("child", "MEGABYTE", "2026-03-04T10:00:00Z", "Unknown"),
            ("bare", "MEGABYTE", "2026-03-04T10:00:00Z", "Unknown"),
            ("no'such", "MEGABYTE", "2026-03-04T10:00:00Z", "Unknown"),
        ] {
            let row = rig.row(1, json!({"account": account, "unit": unit, "time": time}));
            assert_says(prospect(&rig, row).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_names_a_charge_or_a_subscription_is_held_to_it() {
    const ACCOUNT: &str = "8a930000000000000000000000000000";
    const SECOND_CHARGE: &str = "8a960000000000000000000000010000";
    let named =
        |field: &str, value: &str| Api::Usage.stream(&format!("{field}: {{value: '{value}'}}"));
    let tagged = |tag| {
        Api::Rating
            .stream("")
            .replace(r#"template: "AccountNumber:{account}""#, tag)
    };
    let wrong_charge = "charge C-2 of account open bills no usage in `MEGABYTE`, only in `Each`";
    for (stream, expected) in [
        (named("ChargeNumber", "C-1"), "Billable"),
        (named("ChargeNumber", "C-2"), wrong_charge),
        (named("ChargeId", SECOND_CHARGE), wrong_charge),
        (tagged("value: 'ChargeNumber:C-2'"), wrong_charge),
        (tagged("value: 'SubscriptionNumber:S-open'"), "Billable"),
        (named("SubscriptionNumber", "S-ended"), "Unknown"),
        (named("ProductRatePlanChargeNumber", "P-1"), "Unknown"),
        (
            named("AccountId", ACCOUNT).replace("AccountNumber: account, ", ""),
            "Billable",
        ),
    ] {
        let rig = rig(Options::default(), ZONE, &stream);
        assert_says(
            prospect(&rig, at(&rig, "open", "2026-03-04T10:00:00Z")).await,
            expected,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_prospect_agrees_with_the_invoices_whatever_the_configured_zone() {
    let first: Timestamp = "2025-12-31T00:00:00Z".parse().unwrap();
    for (connection, earlier_segments, unknown_max) in [
        (ZONE, "null", 0),
        ("", "own_end", 16),
        ("timezone: Asia/Tokyo", "latest", 16),
    ] {
        let options = switched(json!({"zuora": {"earlier_segments": earlier_segments}}));
        let rig = rig(options, connection, &Api::Usage.stream(""));
        let mut rows = Vec::new();
        for account in ["open", "invoiced", "ended", "removed"] {
            for (day, hour) in [1, 5, 20, 60, 69]
                .into_iter()
                .flat_map(|day| [6, 7, 8, 9].map(|hour| (day, hour)))
            {
                let time = first + SignedDuration::from_hours(24 * day + hour);
                rows.push(rig.row(rows.len(), json!({"account": account, "time": time})));
            }
        }
        let prospects = try_prospects(&rig, &rows).await.unwrap();
        let unknown = prospects
            .iter()
            .filter(|prospect| **prospect == Prospect::Unknown);
        assert!(unknown.count() <= unknown_max, "{connection}");
        for (row, prospect) in rows.into_iter().zip(prospects) {
            let is_invoiced = async |row: Row| {
                rig.send(&[row]).await;
                let booked = rig.simulator.books().pop().unwrap();
                rig.simulator.delete(&booked.id).unwrap();
                booked.billable
            };
            let case = format!("{connection}: {row:?} is {prospect:?}");
            if prospect != Prospect::Unknown {
                assert_eq!(
                    is_invoiced(row.clone()).await,
                    prospect == Prospect::Billable,
                    "{case}"
                );
            }
            if let Prospect::Late {
                open_from: Some(start),
                ..
            } = prospect
            {
                assert!(is_invoiced(Row { start, ..row }).await, "{case}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_accounts_cost_under_500_queries_and_then_none() {
    let options = Options {
        epoch: Some("2026-03-20T00:00:00Z".parse().unwrap()),
        ..Options::default()
    };
    let rig = Rig::new(options, Vendor::Zuora, ZONE, &Api::Usage.stream(""));
    let names: Vec<_> = (0..10_000).map(|number| format!("A{number:08}")).collect();
    let charges = [("C-1", "MEGABYTE"), ("C-2", "Each")]
        .map(|(number, unit)| Charge::new(number, unit, date(2026, 1, 1)));
    rig.simulator
        .set_accounts(names.iter().map(|name| Account::new(name, charges.clone())));
    let first = rig.row(1, json!({"account": names[0]}));
    let members = String::from_utf8(first.members.clone()).unwrap();
    let row = |name| Row {
        members: members.replace(&names[0], name).into(),
        ..first.clone()
    };
    let rows: Vec<_> = names.iter().map(|name| row(name)).collect();
    let mut counts = Vec::new();
    for _ in 0..2 {
        let prospects = try_prospects(&rig, &rows).await.unwrap();
        assert!(
            prospects
                .iter()
                .all(|prospect| *prospect == Prospect::Billable)
        );
        counts.push(queries(&rig));
    }
    assert!(counts[0] < 500 && counts[1] == counts[0], "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn an_earlier_read_neither_rejects_a_record_nor_hides_a_bill_run() {
    let rig = usage_rig(ZONE);
    sleep(2 * 24 * 3600).await;
    let march = || at(&rig, "open", "2026-03-04T10:00:00Z");
    assert_eq!(prospect(&rig, march()).await, Prospect::Billable);
    rig.simulator.bill_run(date(2026, 4, 1));
    assert_says(prospect(&rig, march()).await, "Late");
    // The invoice is reversed.
    rig.simulator.set_accounts(accounts());
    assert_eq!(prospect(&rig, march()).await, Prospect::Billable);
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_shows_within_a_quarter_of_an_hour() {
    let rig = usage_rig(ZONE);
    let row = || at(&rig, "open", "2026-03-31T10:00:00Z");
    assert_eq!(prospect(&rig, row()).await, Prospect::Billable);
    let mut cancelled = accounts().remove(0);
    cancelled.subscriptions[0].charges[0].until = Some(date(2026, 3, 15));
    rig.simulator.set_accounts([cancelled]);
    sleep(15 * 60).await;
    assert_says(prospect(&rig, row()).await, "Unbillable");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_what_is_read_ahead_lets_no_record_go() {
    let denied = switched(json!({"tenant": {"catalog": "denied"}}));
    let rig = rig(denied, ZONE, &Api::Usage.stream(""));
    let (catalog, now) = (rig.call.catalog().unwrap(), rig.simulator.now());
    let when = Occasion { arrived: now, now };
    let accounts = [AccountName::Number("ended".into())];
    catalog.read_ahead(&accounts, when).await.unwrap();
    let rows = [at(&rig, "ended", "2026-03-04T10:00:00Z")];
    let prospects = catalog.prospects(rig.route().dialect(), &items(&rows), when);
    assert_eq!(prospects, accounts.map(Prospect::Unread));
}

#[tokio::test(start_paused = true)]
async fn a_refused_query_lets_records_go_and_a_failed_one_does_not() {
    let denied = switched(json!({"tenant": {"catalog": "denied"}}));
    let only_rating = Options {
        zuora_apis: ZuoraApis::ActiveRating,
        ..Options::default()
    };
    for (api, options) in [(Api::Usage, denied), (Api::Rating, only_rating)] {
        let rig = rig(options, ZONE, &api.stream(""));
        let row = || at(&rig, "ended", "2026-03-04T10:00:00Z");
        assert_eq!(prospect(&rig, row()).await, Prospect::Unknown);
        let before = queries(&rig);
        assert_eq!(prospect(&rig, row()).await, Prospect::Unknown);
        assert_eq!(queries(&rig), before);
        let probed = rig.call.catalog().unwrap().probe().await;
        assert!(matches!(probed, Err(Trouble::Impossible(_))));
    }

    let options = switched(json!({"zuora": {"shut_out": "address_fault400"}}));
    let rig = rig(options, ZONE, &Api::Usage.stream(""));
    let rows = [at(&rig, "ended", "2026-03-04T10:00:00Z")];
    let redirect = Fault::Redirect {
        url: "https://elsewhere.test/".into(),
    };
    for fault in [Fault::Unreadable, redirect] {
        rig.simulator
            .script_reads(Vendor::Zuora, [Fault::Pass, fault]);
        assert!(try_prospects(&rig, &rows).await.is_err());
    }
    rig.simulator.set_outage(true);
    assert!(matches!(
        try_prospects(&rig, &rows).await,
        Err(Trouble::Blocked(_))
    ));
    for damage in [Fault::Unreadable, Fault::Huge { bytes: 100 }] {
        rig.simulator.script_reads(Vendor::Zuora, [damage]);
        assert!(matches!(
            try_prospects(&rig, &rows).await,
            Err(Trouble::Passing { .. })
        ));
    }
    rig.simulator.set_outage(false);
    assert_says(try_prospects(&rig, &rows).await, "Unbillable");
    assert_eq!(rig.call.catalog().unwrap().probe().await, Ok(()));
    assert!(usage_rig("catalog: false").call.catalog().is_none());
}
