//! Invocations that run out of time, and processes that are killed.

use std::time::Duration;

use anyhow::Result;
use meterpost_engine::ports::{Action, Change, Expect};
use meterpost_simulator::{Faults, Latency, Options};
use meterpost_tests::emulator::{Deployment, Site};
use serde_json::Value;

use crate::usage::{
    assert_billed_once, csv, gotransverse, logged, record, through_sap, totals, zuora,
};

const VENDORS: [&str; 3] = ["zuora", "gotransverse", "sap"];

#[tokio::test]
async fn a_run_goes_on_in_the_next_invocation() -> Result<()> {
    let site = Site::start(Options {
        latency: Latency::all(500),
        ..Options::default()
    })
    .await?;
    // Thirty requests, one at a time, cannot fit in ten seconds.
    let configuration = site
        .configuration(&zuora("calls", &[]))
        .replace("settle:", "concurrency: 1, settle:");
    let deployed = site.deploy(&configuration, &[("Timeout", "10")]).await?;
    deployed
        .drop_file("zuora/calls/usage.csv", csv(1..1501))
        .await?;

    assert_eq!(totals(&deployed.settled().await?), [1500, 0, 0]);
    assert_eq!(
        logged(&deployed.json_lines("logs/calls/Success/").await?).len(),
        1500
    );
    assert_billed_once(&site, 1..1501);
    let calls = site.aws.calls().await?;
    assert!(
        calls.iter().filter(|call| call.action == "Invoke").count() > 1,
        "it never woke itself"
    );
    Ok(())
}

/// `METERPOST_KILLS` sets their number, and `METERPOST_SEED` the faults and the waits between.
#[tokio::test]
async fn killed_functions_lose_and_double_nothing() -> Result<()> {
    let setting =
        |name, default| std::env::var(name).map_or(Ok(default), |text| text.parse::<u64>());
    let (wanted, seed) = (
        setting("METERPOST_KILLS", 5)?,
        setting("METERPOST_SEED", 1)?,
    );
    let site = Site::start(Options {
        seed,
        latency: Latency::all(40),
        ..Options::default()
    })
    .await?;
    let streams = zuora("calls", &[]) + &gotransverse("events") + &through_sap("enrich");
    let deployed = site
        .deploy(&site.configuration(&streams), &[("Timeout", "20")])
        .await?;
    for vendor in VENDORS {
        deployed
            .set_queue_attribute(vendor, "VisibilityTimeout", "20")
            .await?;
    }
    site.vendors.set_faults(Faults {
        lost_request: 0.02,
        lost_reply: 0.04,
        error_stored: 0.02,
        error_unstored: 0.02,
        error_partly_stored: 0.02,
        throttled: 0.02,
        retry_after_s: 1,
        passing_rows: 0.02,
        expire_token: 0.01,
        ..Faults::default()
    });

    let (mut random, mut next, mut kills) = (fastrand::Rng::with_seed(seed), 1, 0);
    for round in 0.. {
        let folder = ["zuora/calls", "gotransverse/events", "sap/enrich"][round % 3];
        let count = if round % 3 == 0 { 400 } else { 40 };
        deployed
            .drop_file(&format!("{folder}/{round}.csv"), csv(next..next + count))
            .await?;
        deployed
            .send("zuora", Some("calls"), &record(next + count).to_string())
            .await?;
        next += count + 1;
        // Short waits strike staging and the first commits; long ones let recovery get somewhere.
        let longest_ms = if random.bool() { 400 } else { 3000 };
        tokio::time::sleep(Duration::from_millis(random.u64(..longest_ms))).await;

        let holders = lease_holders(&deployed).await?;
        kills += u64::from(site.aws.kill_functions().await? > 0);
        if kills >= wanted {
            // These last leases run out by themselves.
            break;
        }
        expire_leases(&deployed, &VENDORS, &holders).await?;
    }

    // Many kills leave a long backlog, so only a lack of progress is a failure.
    while !deployed.is_idle().await? {
        let billed = site.vendors.books().len();
        let moves_on = async || {
            // In place of the schedule, which would take minutes.
            for vendor in VENDORS {
                deployed.stack.wake(vendor).await?;
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
            Ok(deployed.is_idle().await? || site.vendors.books().len() > billed)
        };
        deployed.until("the backlog to shrink", moves_on).await?;
        println!("{billed} of {} billed", next - 1);
    }
    let mut receipts = deployed.settled().await?;
    receipts.retain(|receipt| receipt.stream != "enrich");
    let [delivered, _repeated_messages, rejected] = totals(&receipts);
    assert_eq!((delivered, rejected), (next - 1, 0));
    assert_billed_once(&site, 1..next);
    let mut successes = 0;
    for stream in ["calls", "events", "enrich-billed"] {
        successes += logged(
            &deployed
                .json_lines(&format!("logs/{stream}/Success/"))
                .await?,
        )
        .len();
    }
    assert_eq!(successes as u64, delivered);
    println!(
        "{kills} kills, {delivered} records, {} runs",
        receipts.len()
    );
    Ok(())
}

pub async fn lease_holders(deployed: &Deployment<'_>) -> Result<Vec<u64>> {
    let mut holders = Vec::new();
    for vendor in VENDORS {
        for document in deployed.open_documents(vendor).await? {
            let body: Value = serde_json::from_str(&document.body)?;
            holders.extend(body["data"]["lease"]["holder"].as_u64());
        }
    }
    Ok(holders)
}

/// Spares the wait for the deadlines of holders that are known to be dead.
pub async fn expire_leases(
    deployed: &Deployment<'_>,
    vendors: &[&str],
    dead: &[u64],
) -> Result<()> {
    for vendor in vendors {
        for document in deployed.open_documents(vendor).await? {
            let mut body: Value = serde_json::from_str(&document.body)?;
            if body["data"]["lease"]["holder"]
                .as_u64()
                .is_some_and(|holder| dead.contains(&holder))
            {
                body["data"]["lease"]["until"] = "2000-01-01T00:00:00Z".into();
                // That version has no checksum for this edit to break.
                body["version"] = 1.into();
                let change = Change {
                    partition: format!("open/{vendor}"),
                    id: document.id,
                    expect: Expect::Revision(document.revision),
                    action: Action::Put {
                        revision: document.revision,
                        body: body.to_string(),
                    },
                };
                deployed.stack.ledger().commit(&[change]).await?;
            }
        }
        deployed.stack.wake(vendor).await?;
    }
    Ok(())
}
