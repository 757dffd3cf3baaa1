//! Held runs and silent streams on a stack.

use anyhow::Result;
use meterpost_engine::Status;
use meterpost_simulator::Options;
use meterpost_tests::emulator::{Site, eventually};
use serde_json::json;

use crate::usage::{HEADER, logged, zuora};

fn time(day: u32) -> String {
    format!("2026-03-{day:02}T10:00:00Z")
}

fn csv(days: impl IntoIterator<Item = u32>, amount: u32) -> String {
    days.into_iter().fold(HEADER.into(), |text, day| {
        text + &format!("r{day},A1,{amount},{}\n", time(day))
    })
}

#[tokio::test]
async fn a_huge_day_is_held_and_a_silent_one_is_reported() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let streams = zuora("calls", &["max_growth: 5x", "max_silence: 2s"]);
    let deployed = site.deploy(&site.configuration(&streams), &[]).await?;
    let await_metric = async |name: &str, value: u64| {
        eventually(name, async || {
            deployed.tick("zuora").await?;
            let lines = site.aws.log_lines().await?.into_iter();
            let states = lines.filter(|line| line["message"] == "state");
            let latest = states.max_by_key(|state| state["_aws"]["Timestamp"].as_u64());
            Ok(latest.filter(|state| state[name] == value))
        })
        .await
    };
    let await_held = async || {
        eventually("a held run", async || {
            let mut receipts = deployed.receipts().await?.into_iter();
            let held = receipts.find(|receipt| receipt.status == Status::Held);
            Ok(held.map(|receipt| receipt.run.to_string()))
        })
        .await
    };
    let drop_file = async |name: &str, content: String| {
        let path = format!("zuora/calls/{name}.csv");
        deployed.drop_file(&path, content).await
    };
    let billed = || site.vendors.books().len();

    drop_file("week", csv(1..=7, 10)).await?;
    deployed.finished(1).await?;
    drop_file("huge", csv([8], 500)).await?;
    let run = await_held().await?;
    assert_eq!(await_metric("HeldRuns", 1).await?["OldestPendingAge"], 0);
    let takes_no_lease = async || {
        let before = site.aws.calls().await?.len();
        deployed.tick("zuora").await?;
        let calls = site.aws.calls().await?.split_off(before);
        Ok(!calls.is_empty() && calls.iter().all(|call| call.write_units == 0))
    };
    deployed
        .until("a tick that only reads", takes_no_lease)
        .await?;

    drop_file("next", csv([9], 10)).await?;
    (deployed.until("the next day", async || Ok(billed() == 8))).await?;
    let (exit, printed) = deployed.run(&["resume", &run, "--note", "Fine"]).await?;
    assert_eq!((exit, billed()), (0, 9), "{printed}");
    await_metric("HeldRuns", 0).await?;

    let message = json!({"id": "m1", "account": "A1", "amount": 900, "time": time(10)});
    deployed.send("zuora", None, &message.to_string()).await?;
    let (exit, printed) = deployed.run(&["cancel", &await_held().await?]).await?;
    assert_eq!((exit, billed()), (0, 9), "{printed}");
    let errors = deployed.json_lines("logs/calls/Error/").await?;
    assert_eq!(logged(&errors).len(), 1);

    let state = await_metric("SilentStreams", 1).await?;
    assert_eq!(state["silences"][0]["stream"], "calls");
    Ok(())
}
