//! Files in the stack's inbox.

use anyhow::Result;
use meterpost_engine::{Status, UNROUTED};
use meterpost_simulator::Options;
use meterpost_tests::emulator::{Site, eventually};
use serde_json::{Value, json};

use crate::usage::{assert_billed_once, csv, logged, notification, row, totals, zuora};

/// The sum of a metric, from the lines that declare it as CloudWatch requires.
fn metric(lines: &[Value], name: &str) -> u64 {
    let declares = |line: &&Value| {
        let declared = line["_aws"]["CloudWatchMetrics"][0]["Metrics"].as_array();
        declared.is_some_and(|metrics| metrics.iter().any(|metric| metric["Name"] == name))
    };
    let value = |line: &Value| {
        assert_eq!(
            (&line["Stack"], &line["Vendor"]),
            (&json!("meterpost"), &json!("zuora"))
        );
        line[name].as_u64().unwrap()
    };
    lines.iter().filter(declares).map(value).sum()
}

#[tokio::test]
async fn a_dropped_file_is_billed_once_however_often_it_comes() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let deployed = site
        .deploy(&site.configuration(&zuora("calls", &[])), &[])
        .await?;
    let file = csv(1..121) + &row(121, "UNKNOWN-1") + "r122,A1,many,2026-03-04T10:00:00Z\n";

    deployed
        .drop_file("zuora/calls/dt=05/May use+é%41.csv", file.clone())
        .await?;
    for skipped in ["", "_SUCCESS", ".part-0.csv.crc", "_temporary/0/part-0.csv"] {
        let path = format!("zuora/calls/dt=05/{skipped}");
        deployed.drop_file(&path, csv(200..203)).await?;
    }
    let receipts = deployed.settled().await?;
    assert_eq!((receipts.len(), totals(&receipts)), (1, [120, 0, 2]));
    assert_eq!(receipts[0].source, "dt=05/May use+é%41.csv");
    assert_eq!(
        logged(&deployed.json_lines("logs/calls/Success/").await?).len(),
        120
    );
    let errors = deployed.json_lines("logs/calls/Error/").await?;
    let mut keys: Vec<_> = logged(&errors)
        .iter()
        .map(|record| record["key"].to_string())
        .collect();
    keys.sort();
    assert_eq!(keys, ["\"r121\"", "\"r122\""]);

    let bucket = deployed.stack.bucket();
    for (folder, expected) in [
        ("logs/", "application/x-ndjson"),
        ("receipts/", "application/json"),
    ] {
        let key = site.aws.keys(bucket, folder).await?.remove(0);
        let object = site
            .aws
            .s3
            .head_object()
            .bucket(bucket)
            .key(key)
            .send()
            .await?;
        assert_eq!(object.content_type(), Some(expected));
    }

    // Another upload is another run, and another notification of it is not.
    let copy = deployed.drop_file("zuora/calls/copy.csv", file).await?;
    for _ in 0..3 {
        deployed
            .send("zuora", None, &notification(deployed.stack.bucket(), &copy))
            .await?;
    }
    let receipts = deployed.settled().await?;
    assert_eq!((receipts.len(), totals(&receipts[1..])), (2, [0, 120, 2]));
    assert_billed_once(&site, 1..121);

    let lines = eventually("both runs' metrics", async || {
        let lines = site.aws.log_lines().await?;
        Ok(
            (metric(&lines, "DuplicateRecords") > 0 && metric(&lines, "DeliveredRecords") > 0)
                .then_some(lines),
        )
    })
    .await?;
    let sums = [
        "DeliveredRecords",
        "DuplicateRecords",
        "UnbilledRecords",
        "RefusedRuns",
    ];
    assert_eq!(sums.map(|name| metric(&lines, name)), [120, 120, 4, 0]);
    let everything = format!("{lines:?} {:?}", deployed.json_lines("logs/").await?);
    for secret in site
        .vendors
        .issued_tokens()
        .iter()
        .map(String::as_str)
        .chain(["simulated-zuora-secret"])
    {
        assert!(!everything.contains(secret));
    }
    Ok(())
}

#[tokio::test]
async fn files_that_cannot_be_read_get_refused_receipts() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let deployed = site
        .deploy(&site.configuration(&zuora("calls", &[])), &[])
        .await?;
    let announce = async |key: &str, size: u64| {
        let object =
            json!({"key": format!("inbox/zuora/calls/{key}"), "size": size, "eTag": "0123"});
        deployed
            .send(
                "zuora",
                None,
                &notification(deployed.stack.bucket(), &object),
            )
            .await
    };
    deployed.drop_file("zuora/cals/typo.csv", csv(1..3)).await?;
    deployed
        .drop_file("zuora/calls/cut.json", r#"[{"id": "r1"}, {"id"#)
        .await?;
    announce("vanished.csv", 10).await?;
    announce("huge.csv", 9 << 30).await?;

    let receipts = deployed.settled().await?;
    assert_eq!(receipts.len(), 4);
    for (source, stream, reason) in [
        ("typo.csv", UNROUTED, r#"STREAM is one of ["calls"]"#),
        ("cut.json", "calls", "JSON"),
        ("vanished.csv", "calls", "deleted or replaced"),
        ("huge.csv", "calls", "larger than the 8 GiB"),
    ] {
        let receipt = receipts
            .iter()
            .find(|receipt| receipt.source.ends_with(source))
            .unwrap();
        assert_eq!(
            (receipt.status, receipt.stream.as_str()),
            (Status::Refused, stream)
        );
        assert!(
            receipt.reason.as_ref().unwrap().contains(reason),
            "{receipt:?}"
        );
    }
    assert_eq!(metric(&site.aws.log_lines().await?, "RefusedRuns"), 4);
    assert_billed_once(&site, 0..0);
    Ok(())
}

#[tokio::test]
async fn the_schedule_reports_a_pause_and_a_stop() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let streams = zuora("strict", &["on_error: stop"]) + &zuora("calls", &[]);
    let deployed = site.deploy(&site.configuration(&streams), &[]).await?;
    let state_with = async |name: &str| {
        eventually(name, async || {
            deployed.tick("zuora").await?;
            let lines = site.aws.log_lines().await?;
            let mut states = lines.into_iter().filter(|line| line["message"] == "state");
            Ok(states.find(|state| metric(std::slice::from_ref(state), name) == 1))
        })
        .await
    };

    deployed
        .drop_file(
            "zuora/strict/bad.csv",
            csv(1..4) + "r4,A1,many,2026-03-04T10:00:00Z\n",
        )
        .await?;
    let state = state_with("StoppedStreams").await?;
    assert_eq!(state["stops"][0]["stream"], "strict");
    assert!(state["PendingRecords"].as_u64() >= Some(3), "{state}");

    site.vendors.rotate_secrets();
    deployed
        .drop_file("zuora/calls/good.csv", csv(11..14))
        .await?;
    assert_eq!(
        state_with("PausedConnections").await?["pauses"][0]["connection"],
        "zuora"
    );

    let rotated =
        json!({"SecretId": "meterpost/zuora", "SecretString": site.vendors.zuora_secret()});
    site.aws
        .call("secretsmanager", "put_secret_value", rotated)
        .await?;
    eventually("the new secret to be used", async || {
        deployed.stack.wake("zuora").await?;
        Ok((site.vendors.books().len() >= 3).then_some(()))
    })
    .await?;
    assert_billed_once(&site, 11..14);
    Ok(())
}
