//! What a function, and a deploy, must refuse.

use anyhow::Result;
use aws_sdk_s3::error::ProvideErrorMetadata;
use meterpost_aws::Aws;
use meterpost_engine::ports::Secrets;
use meterpost_engine::{Status, UNROUTED};
use meterpost_simulator::Options;
use meterpost_tests::emulator::{STACK, Site};

use crate::usage::{
    assert_billed_once, csv, gotransverse, notification, through_sap, totals, zuora,
};

const VENDORS: [&str; 3] = ["zuora", "gotransverse", "sap"];

#[tokio::test]
async fn a_role_reaches_only_what_is_its_own() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let streams = gotransverse("events") + &through_sap("enrich");
    let deployed = site.deploy(&site.configuration(&streams), &[]).await?;
    let bucket = deployed.stack.bucket();
    let put = async |key: &str| site.aws.put(bucket, key, "{}").await;
    for vendor in VENDORS {
        put(&format!("inbox/{vendor}/_SUCCESS")).await?;
        put(&format!("work/{vendor}/file")).await?;
    }
    put("logs/file").await?;

    for role in VENDORS {
        let config = deployed.as_function(role).await?;
        let (secrets, s3) = (
            Aws::with_config(config.clone()),
            aws_sdk_s3::Client::new(&config),
        );
        let expected = |is_own: bool| Some("AccessDenied".to_owned()).filter(|_| !is_own);
        for vendor in VENDORS {
            let secret = secrets
                .get(vendor, Some(&format!("{STACK}/{vendor}")))
                .await;
            let denied = secret
                .map(drop)
                .map_err(|error| error.to_string().contains("AccessDenied"));
            assert_eq!(
                denied,
                if role == vendor { Ok(()) } else { Err(true) },
                "{role} reads {vendor}'s secret"
            );
            for key in [
                format!("inbox/{vendor}/_SUCCESS"),
                format!("work/{vendor}/file"),
            ] {
                let read = s3.get_object().bucket(bucket).key(&key).send().await;
                let code = read.err().map(|error| error.code().unwrap().to_owned());
                assert_eq!(code, expected(role == vendor), "{role} reads {key}");
            }
        }
        let written = s3
            .put_object()
            .bucket(bucket)
            .key(format!("inbox/{role}/file"))
            .send()
            .await;
        assert_eq!(written.unwrap_err().code(), Some("AccessDenied"));
        let deleted = s3
            .delete_object()
            .bucket(bucket)
            .key("logs/file")
            .send()
            .await;
        assert_eq!(deleted.unwrap_err().code(), Some("AccessDenied"));
    }
    Ok(())
}

#[tokio::test]
async fn an_object_outside_every_streams_place_is_never_read() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    site.aws.create_bucket("exports").await?;
    let configuration = site.configuration(&zuora("calls", &["files: s3://exports/usage"]));
    // The role may read all three, so only the function's own check stands in the way.
    let deployed = site
        .deploy(&configuration, &[("SourceBucket", "exports")])
        .await?;
    for (bucket, key) in [
        ("exports", "usage-old/private.csv"),
        ("exports", "inbox/zuora/calls/private.csv"),
        (deployed.stack.bucket(), "work/zuora/private.csv"),
    ] {
        let object = site.aws.put(bucket, key, csv(1..5)).await?;
        deployed
            .send("zuora", Some("calls"), &notification(bucket, &object))
            .await?;
    }
    // Without versioning, a notification is for the bytes that it announced and no others.
    let replaced = site.aws.put("exports", "usage/may.csv", csv(1..5)).await?;
    site.aws.put("exports", "usage/may.csv", csv(5..9)).await?;
    deployed
        .send("zuora", None, &notification("exports", &replaced))
        .await?;

    let receipts = deployed.settled().await?;
    assert!(
        receipts
            .iter()
            .all(|receipt| receipt.status == Status::Refused)
    );
    let mut streams: Vec<_> = receipts
        .iter()
        .map(|receipt| receipt.stream.as_str())
        .collect();
    streams.sort_unstable();
    assert_eq!(streams, [UNROUTED, UNROUTED, UNROUTED, "calls"]);
    let calls = site.aws.calls().await?;
    assert!(calls.iter().any(|call| call.path.ends_with("may.csv")));
    assert!(!calls.iter().any(|call| call.path.ends_with("private.csv")));
    assert_billed_once(&site, 0..0);
    Ok(())
}

#[tokio::test]
async fn a_wrong_configuration_rolls_back_and_data_outlives_the_stack() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let good = site.configuration(&zuora("calls", &[]));
    let deployed = site.deploy(&good, &[]).await?;

    let handing_over = site.configuration(&zuora("calls", &["responses: { stream: events }"]))
        + &gotransverse("events");
    for (wrong, reason) in [
        (handing_over, "the gotransverse function must be deployed"),
        (
            good.replace("stack: meterpost", "stack: production"),
            "belongs to the stack `production`",
        ),
        (
            good.replace("Quantity:", "Quantty:"),
            "did you mean `Quantity`",
        ),
    ] {
        let error = site
            .deploy(&wrong, &[("DeployGotransverse", "false")])
            .await
            .err()
            .expect("it is refused")
            .to_string();
        assert!(error.contains(reason), "{error}");
    }
    deployed
        .drop_file("zuora/calls/usage.csv", csv(1..6))
        .await?;
    assert_eq!(totals(&deployed.settled().await?), [5, 0, 0]);

    for misplaced in [
        "usage.csv",
        "zoura/calls/usage.csv",
        "sap/not-deployed/usage.csv",
    ] {
        let error = deployed.drop_file(misplaced, csv(6..9)).await.unwrap_err();
        assert!(format!("{error:#}").contains("AccessDenied"), "{error:#}");
    }

    site.delete_stack().await?;
    assert!(deployed.stack.wake("zuora").await.is_err());
    assert_eq!(totals(&deployed.receipts().await?), [5, 0, 0]);
    assert!(!deployed.open_documents("zuora").await?.is_empty());
    assert!(
        site.aws
            .is_empty(deployed.output("zuora", "DeadLetterQueueUrl"))
            .await?
    );
    Ok(())
}
