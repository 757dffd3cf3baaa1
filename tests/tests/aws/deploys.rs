//! The ledger and its bucket stay together, and the defaults fit what AWS allows.

use anyhow::Result;
use meterpost_simulator::Options;
use meterpost_tests::emulator::{STACK, Site};
use serde_json::{Value, json};

use crate::usage::{assert_billed_once, csv, totals, zuora};

async fn assert_no_move(site: &Site, configuration: &str) {
    let moved = site
        .deploy(
            configuration,
            &[("BucketName", "elsewhere"), ("Athena", "false")],
        )
        .await;
    let error = moved.err().expect("it is refused").to_string();
    assert!(
        error.contains("cannot move to the bucket elsewhere"),
        "{error}"
    );
}

#[tokio::test]
async fn a_deploy_that_would_replace_the_bucket_rolls_back() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let configuration = site.configuration(&zuora("calls", &[]));
    let deployed = site.deploy(&configuration, &[]).await?;
    deployed.drop_file("zuora/calls/a.csv", csv(1..6)).await?;
    deployed.settled().await?;

    assert_no_move(&site, &configuration).await;
    deployed.drop_file("zuora/calls/b.csv", csv(1..9)).await?;
    assert_eq!(totals(&deployed.settled().await?), [8, 5, 0]);
    assert_billed_once(&site, 1..9);
    Ok(())
}

/// The steps of docs/deploying.md.
#[tokio::test]
async fn a_deleted_stack_comes_back_with_its_ledger() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let configuration = site.configuration(&zuora("calls", &[]));
    let deleted = site.deploy(&configuration, &[]).await?;
    deleted.drop_file("zuora/calls/a.csv", csv(1..6)).await?;
    deleted.settled().await?;
    site.delete_stack().await?;

    let bucket = deleted.stack.bucket();
    let import = json!({
        "StackName": STACK, "ChangeSetName": "import", "ChangeSetType": "IMPORT",
        "TemplateBody": include_str!("../../../infra/kept.yaml"),
        "Parameters": [{"ParameterKey": "BucketName", "ParameterValue": bucket}],
        "ResourcesToImport": [
            {"ResourceType": "AWS::S3::Bucket", "LogicalResourceId": "Bucket",
                "ResourceIdentifier": {"BucketName": bucket}},
            {"ResourceType": "AWS::DynamoDB::Table", "LogicalResourceId": "Ledger",
                "ResourceIdentifier": {"TableName": format!("{STACK}-ledger")}},
        ],
    });
    site.aws
        .call("cloudformation", "create_change_set", import)
        .await?;
    let name = json!({"StackName": STACK, "ChangeSetName": "import"});
    site.aws
        .call("cloudformation", "execute_change_set", name)
        .await?;
    site.await_status(Some("IMPORT_COMPLETE")).await?;

    let deployed = site.deploy(&configuration, &[]).await?;
    deployed.drop_file("zuora/calls/b.csv", csv(1..9)).await?;
    assert_eq!(totals(&deployed.settled().await?), [8, 5, 0]);
    assert_billed_once(&site, 1..9);
    Ok(())
}

/// The emulator enforces none of these rules.
#[tokio::test]
async fn the_defaults_keep_to_the_rules_of_lambda_and_s3() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    site.deploy(&site.configuration(&zuora("calls", &[])), &[])
        .await?;
    let resources = site.aws.resources().await?;
    let property = |path: &str| {
        let mut found = resources
            .iter()
            .filter_map(|resource| resource["Properties"].pointer(path));
        found
            .next()
            .unwrap_or_else(|| panic!("no resource has {path}"))
    };
    let number = |path| property(path).to_string().trim_matches('"').parse::<u32>();

    // Each of three functions also delivers, and a new account may have a concurrency of 10.
    assert!(3 * (number("/ScalingConfig/MaximumConcurrency")? + 1) <= 10);
    let window = number("/MaximumBatchingWindowInSeconds")?;
    assert_eq!((number("/BatchSize")?, window), (1000, 20));
    assert!(number("/VisibilityTimeout")? >= number("/Timeout")? + window);

    let rules = property("/LifecycleConfiguration/Rules")
        .as_array()
        .unwrap();
    let expires = |rule: &&Value| rule.to_string().contains("Expir");
    let prefixes = rules
        .iter()
        .filter(expires)
        .map(|rule| rule["Prefix"].as_str().unwrap());
    for prefix in prefixes.clone() {
        let covered = prefixes.clone().filter(|other| other.starts_with(prefix));
        assert_eq!(
            covered.count(),
            1,
            "the rule for `{prefix}` overlaps another"
        );
    }
    Ok(())
}
