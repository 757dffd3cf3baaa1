//! Each vendor's function at work.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use meterpost_simulator::{Fault, Latency, Options, Vendor};
use meterpost_tests::emulator::Site;
use serde_json::Value;

use crate::usage::{
    HEADER, active_rating, assert_billed_once, csv, gotransverse, row, through_sap, totals,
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
