//! Each vendor's function at work.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use meterpost_simulator::{Fault, Latency, Options, Vendor};
use meterpost_tests::emulator::Site;
use serde_json::{Value, json};

use crate::usage::{
    HEADER, active_rating, assert_billed_once, csv, gotransverse, row, through_sap, totals, zuora,
};

#[tokio::test]
async fn files_dropped_at_once_keep_gotransverses_rules_and_fill_its_lanes() -> Result<()> {
    let site = Site::start(Options {
        latency: Latency::all(100),
        ..Options::default()
    })
    .await?;
    let deployed = site
        .deploy(&site.configuration(&gotransverse("events")), &[])
        .await?;
    // Every SRID has some events in every file, and the first few have most.
    let mut files = [HEADER; 4].map(String::from);
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..20_000 {
        let srid = if number < 1200 {
            number / 4
        } else {
            random.u64(..300).pow(3) / 90_000
        };
        files[number as usize % 4] += &row(number + 1, &format!("sim-{srid}"));
    }
    let drop = async |(index, file)| {
        deployed
            .drop_file(&format!("gotransverse/events/{index}.csv"), file)
            .await
    };
    try_join_all(files.into_iter().enumerate().map(drop)).await?;

    assert_eq!(totals(&deployed.settled().await?), [20_000, 0, 0]);
    assert_billed_once(&site, 1..20_001);
    let srids: BTreeSet<_> = site
        .vendors
        .books()
        .into_iter()
        .map(|booked| booked.account)
        .collect();
    assert_eq!(srids.len(), 300);
    assert_eq!(site.vendors.stats().gotransverse.peak_writes_in_flight, 10);
    Ok(())
}

#[tokio::test]
async fn rows_are_enriched_with_one_sap_call_a_customer_and_billed_by_another_function()
-> Result<()> {
    let site = Site::start(Options::default()).await?;
    let deployed = site
        .deploy(&site.configuration(&through_sap("enrich")), &[])
        .await?;
    deployed
        .drop_file("sap/enrich/usage.csv", csv(1..10_001))
        .await?;

    let receipts = deployed.settled().await?;
    assert_eq!((receipts.len(), totals(&receipts)), (2, [20_000, 0, 0]));
    assert_eq!(site.vendors.stats().sap.reads, 100);
    assert_billed_once(&site, 1..10_001);
    for booked in site.vendors.books() {
        assert_eq!(
            booked.account,
            format!("A-{:08}", booked.quantity.parse::<u64>()? % 100 + 1)
        );
    }
    let calls = site.aws.calls().await?;
    assert!(
        calls
            .iter()
            .any(|call| call.path.contains("meterpost-zuora/invocations")),
        "nobody woke Zuora's function"
    );
    Ok(())
}

#[tokio::test]
async fn active_rating_bills_once_when_replies_are_lost_and_responds_for_every_record() -> Result<()>
{
    let site = Site::start(Options::default()).await?;
    let (queue, arn) = site.aws.create_queue("outcomes").await?;
    let stream = active_rating("rated", &[&format!("responses: {{ queue: '{queue}' }}")]);
    let deployed = site
        .deploy(&site.configuration(&stream), &[("ResponseQueueArns", &arn)])
        .await?;
    site.vendors.script(
        Vendor::Zuora,
        [Fault::LostReply, Fault::Pass, Fault::LostReply],
    );
    deployed
        .drop_file(
            "zuora/rated/usage.csv",
            csv(1..301) + "r301,A1,many,2026-03-04T10:00:00Z\n",
        )
        .await?;

    assert_eq!(totals(&deployed.settled().await?), [300, 0, 1]);
    assert!(site.vendors.stats().zuora.faults > 0);
    assert_billed_once(&site, 1..301);
    let responses = site.aws.receive_all(&queue).await?;
    let responses = responses
        .iter()
        .map(|body| serde_json::from_str(body))
        .collect::<Result<Vec<Value>, _>>()?;
    let ids = |status: &str| -> BTreeSet<_> {
        let with_status = responses
            .iter()
            .filter(|response| response["status"] == status);
        with_status
            .map(|response| response["vendor_id"].as_str().map(String::from))
            .collect()
    };
    assert_eq!(responses.len(), 301);
    assert_eq!(
        ids("delivered"),
        site.vendors
            .books()
            .into_iter()
            .map(|booked| Some(booked.id))
            .collect()
    );
    assert_eq!(ids("rejected"), [None].into());
    Ok(())
}

#[tokio::test]
async fn a_warm_function_sees_a_bill_run_and_sends_only_what_zuora_invoices() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let account = |number, unit, until: Option<&str>| {
        let charge = json!({"number": "C-1", "unit": unit, "from": "2026-01-01", "until": until});
        json!({"number": number, "subscriptions": [{"number": "S-1", "charges": [charge]}]})
    };
    let accounts = [
        account("good", "Each", None),
        account("other-unit", "GB", None),
        account("ended", "Each", Some("2026-02-01")),
    ];
    let edit = |edit| {
        site.vendors
            .edit(serde_json::from_value(edit).unwrap())
            .unwrap()
    };
    edit(json!({"edit": "set_accounts", "accounts": accounts}));
    let streams = zuora("strict", &[]) + &zuora("moving", &["late: move"]);
    let deployed = site.deploy(&site.configuration(&streams), &[]).await?;
    let file = |rows: &[(u64, &str)]| {
        let rows = rows.iter().map(|(number, account)| row(*number, account));
        HEADER.to_owned() + &String::from_iter(rows)
    };

    let first = file(&[(1, "good"), (7, "other-unit"), (8, "ended")]);
    deployed.drop_file("zuora/strict/a.csv", first).await?;
    deployed.finished(1).await?;
    edit(json!({"edit": "bill_run", "until": "2026-04-01"}));
    for (runs, (path, number)) in (2..).zip([("strict/b", 9), ("moving/c", 2), ("moving/d", 2)]) {
        let late = file(&[(number, "good")]);
        deployed
            .drop_file(&format!("zuora/{path}.csv"), late)
            .await?;
        deployed.finished(runs).await?;
    }

    let books = site.vendors.books();
    let billed = books
        .iter()
        .map(|booked| (&*booked.quantity, booked.billable));
    assert_eq!(Vec::from_iter(billed), [("1", true), ("2", true)]);
    let errors = Value::from(deployed.json_lines("logs/strict/Error/").await?).to_string();
    for cause in [
        "only in `GB`",
        "until before 2026-02-01",
        "late: Zuora has invoiced",
    ] {
        assert!(errors.contains(cause), "{cause} is not in {errors}");
    }
    Ok(())
}
