//! What a company sets on a deploy. The emulator acts on few of these, so this follows them
//! through the templates.

use anyhow::Result;
use meterpost_simulator::Options;
use meterpost_tests::emulator::{Site, TICK};
use serde_json::json;

use crate::usage::{assert_billed_once, csv, totals, zuora};

const TOPIC: &str = "arn:aws:sns:us-east-1:000000000000:on-call";
const ALARMS_PAGE: &str = include_str!("../../../docs/alarms.md");

#[tokio::test]
async fn a_companys_settings_reach_every_resource_and_usage_is_still_billed() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let aws = &site.aws;
    let key = aws.call("kms", "create_key", json!({})).await?;
    let key = key["KeyMetadata"]["Arn"].as_str().unwrap();
    let policy = json!({"Version": "2012-10-17",
        "Statement": [{"Effect": "Allow", "NotAction": "iam:*", "Resource": "*"}]});
    let policy = json!({"PolicyName": "boundary", "PolicyDocument": policy.to_string()});
    let boundary = aws.call("iam", "create_policy", policy).await?;
    let boundary = boundary["Policy"]["Arn"].as_str().unwrap();
    let secret = site.vendors.zuora_secret();
    let secret = aws.create_secret("finance/billing", &secret).await?;
    let configuration = site.configuration(&zuora("calls", &[]));
    let parameters = [
        ("ZuoraSecretArns", &*secret),
        ("BucketName", "usage"),
        ("KmsKeyArn", key),
        ("SubnetIds", "subnet-1,subnet-2"),
        ("SecurityGroupIds", "sg-1"),
        ("PermissionsBoundaryArn", boundary),
        ("LogRetentionDays", "400"),
        ("AlarmTopicArn", TOPIC),
    ];
    let configuration = configuration.replace("meterpost/zuora", &secret);
    let deployed = site.deploy(&configuration, &parameters).await?;
    deployed.drop_file("zuora/calls/a.csv", csv(1..4)).await?;
    assert_eq!(totals(&deployed.settled().await?), [3, 0, 0]);
    assert_billed_once(&site, 1..4);

    let resources = aws.resources().await?;
    let of = |kind: &str| -> Vec<_> {
        let found = resources
            .iter()
            .filter(|resource| resource["ResourceType"] == kind);
        found.map(|resource| &resource["Properties"]).collect()
    };
    let bucket_key = "/BucketEncryption/ServerSideEncryptionConfiguration/0/ServerSideEncryptionByDefault/KMSMasterKeyID";
    for (kind, path, values) in [
        ("AWS::S3::Bucket", bucket_key, json!([key])),
        ("AWS::S3::Bucket", "/BucketName", json!(["usage"])),
        (
            "AWS::DynamoDB::Table",
            "/SSESpecification/KMSMasterKeyId",
            json!([key]),
        ),
        ("AWS::SQS::Queue", "/KmsMasterKeyId", json!([key, key])),
        ("AWS::Logs::LogGroup", "/KmsKeyId", json!([key])),
        ("AWS::Logs::LogGroup", "/RetentionInDays", json!(["400"])),
        (
            "AWS::Lambda::Function",
            "/VpcConfig/SubnetIds",
            json!([["subnet-1", "subnet-2"]]),
        ),
        ("AWS::Events::Rule", "/Targets/0/Input", json!([TICK])),
        ("AWS::IAM::Role", "/PermissionsBoundary", json!([boundary])),
    ] {
        let found: Vec<_> = of(kind)
            .iter()
            .map(|properties| properties.pointer(path))
            .collect();
        assert_eq!(json!(found), values, "{path} of {kind}");
    }

    deployed.tick("zuora").await?;
    let lines = aws.log_lines().await?;
    let alarms = of("AWS::CloudWatch::Alarm");
    assert_eq!(alarms.len(), ALARMS_PAGE.matches("\n## `").count());
    for alarm in alarms {
        let [name, metric] =
            ["AlarmName", "MetricName"].map(|member| alarm[member].as_str().unwrap());
        assert_eq!(alarm["AlarmActions"], json!([TOPIC]));
        let heading = name.replace("meterpost-zuora-", "## `") + "`";
        assert!(ALARMS_PAGE.contains(&heading), "{name} is not explained");
        let is_written = lines.iter().any(|line| line[metric].is_number());
        assert_eq!(is_written, alarm["Namespace"] == "meterpost", "{metric}");
    }
    Ok(())
}
