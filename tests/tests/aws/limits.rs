//! Files that need more time or disk than a function has.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use meterpost_engine::{Receipt, Status};
use meterpost_simulator::Options;
use meterpost_tests::emulator::{Deployment, Site};
use serde_json::json;

use crate::usage::{
    HEADER, assert_billed_once, csv, gotransverse, notification, row, wide_csv, zuora,
};

const TOO_SLOW: &str = "within one invocation";

fn gzip(text: &str) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes())?;
    Ok(encoder.finish()?)
}

/// Ninety million rows.
fn endless_file() -> Result<Vec<u8>> {
    let rows = gzip(&row(1, "A1").repeat(30_000))?;
    Ok([gzip(HEADER)?, rows.repeat(3000)].concat())
}

/// Waits for the end, and gives the names of the files that were refused for this reason.
async fn refused(deployed: &Deployment<'_>, vendor: &str, reason: &str) -> Result<Vec<String>> {
    let receipts = deployed.settled().await?;
    let dead_letters = deployed.output(vendor, "DeadLetterQueueUrl");
    let aws = &deployed.site.aws;
    let log = json!(aws.log_lines().await?);
    assert_eq!(aws.receive_all(dead_letters).await?, [""; 0], "{log}");
    let is_refused = |run: &Receipt| {
        run.status == Status::Refused && run.reason.as_ref().unwrap().contains(reason)
    };
    let refused = receipts.into_iter().filter(is_refused);
    let mut names: Vec<_> = refused.map(|run| run.source).collect();
    names.sort();
    Ok(names)
}

/// A file gets as many receives as a refusal for slowness needs, and none to waste.
async fn hurry(deployed: &Deployment<'_>, vendor: &str) -> Result<()> {
    let url = deployed.output(vendor, "DeadLetterQueueUrl");
    let name = url.rsplit('/').next().unwrap();
    let arn = format!("arn:aws:sqs:us-east-1:000000000000:{name}");
    let policy = json!({"deadLetterTargetArn": arn, "maxReceiveCount": 3}).to_string();
    deployed
        .set_queue_attribute(vendor, "RedrivePolicy", &policy)
        .await?;
    deployed
        .set_queue_attribute(vendor, "VisibilityTimeout", "10")
        .await
}

async fn is_refused_in_time(vendor: &str, stream: &str) -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let configuration = site.configuration(stream);
    let deployed = site.deploy(&configuration, &[("Timeout", "8")]).await?;
    hurry(&deployed, vendor).await?;
    let path = format!("{vendor}/calls/endless.csv.gz");
    deployed.drop_file(&path, endless_file()?).await?;
    assert_eq!(
        refused(&deployed, vendor, TOO_SLOW).await?,
        ["endless.csv.gz"]
    );
    assert_billed_once(&site, 0..0);
    Ok(())
}

#[tokio::test]
async fn a_file_that_takes_too_long_to_sort_is_refused() -> Result<()> {
    is_refused_in_time("gotransverse", &gotransverse("calls")).await
}

#[tokio::test]
async fn a_file_that_takes_too_long_to_hash_is_refused() -> Result<()> {
    is_refused_in_time("zuora", &zuora("calls", &[]).replace("[id]", "source")).await
}

#[tokio::test]
async fn files_that_wait_behind_slow_ones_lose_no_receives() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    site.aws.create_bucket("exports").await?;
    let configuration = site.configuration(&zuora("calls", &["files: s3://exports/usage"]));
    let parameters = [("Timeout", "8"), ("SourceBucket", "exports")];
    let deployed = site.deploy(&configuration, &parameters).await?;
    hurry(&deployed, "zuora").await?;
    let mut news = Vec::new();
    for (key, content) in [
        ("usage/a.csv.gz", endless_file()?),
        ("usage/b.csv.gz", endless_file()?),
        // As large as the others, so that it does not go first.
        ("usage/c.csv", wide_csv(1..50).into()),
    ] {
        let object = site.aws.put("exports", key, content).await?;
        news.push(notification("exports", &object));
    }
    let queue = deployed.output("zuora", "QueueUrl");
    site.aws.send_together(queue, &news).await?;
    assert_eq!(
        refused(&deployed, "zuora", TOO_SLOW).await?,
        ["a.csv.gz", "b.csv.gz"]
    );
    assert_billed_once(&site, 1..50);
    Ok(())
}

#[tokio::test]
async fn a_file_that_fills_the_disk_is_refused_at_once() -> Result<()> {
    let mut site = Site::start(Options::default()).await?;
    // No file of the function's may pass 6 MiB.
    let wrapper = site.folder.path().join("meterpost-gotransverse");
    let binary = site.binaries.join("meterpost-gotransverse");
    let script = format!("#!/bin/sh\ntrap '' XFSZ\nulimit -f 12288\nexec {binary:?}\n");
    std::fs::write(&wrapper, script)?;
    std::fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o755))?;
    site.binaries = site.folder.path().into();
    let configuration = site.configuration(&gotransverse("events"));
    let deployed = site.deploy(&configuration, &[]).await?;
    hurry(&deployed, "gotransverse").await?;

    let wide = wide_csv(1..200);
    for (name, content) in [
        ("sorted.csv.gz", gzip(&wide)?),
        ("copied.csv", wide.into()),
        ("small.csv", csv(1..6).into()),
    ] {
        let path = format!("gotransverse/events/{name}");
        deployed.drop_file(&path, content).await?;
    }
    assert_eq!(
        refused(&deployed, "gotransverse", "fills the function's disk").await?,
        ["copied.csv", "sorted.csv.gz"]
    );
    assert_billed_once(&site, 1..6);
    Ok(())
}
