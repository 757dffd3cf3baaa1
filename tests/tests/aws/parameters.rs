//! What a company sets on a deploy. The emulator keeps these settings; most of them it does not act on.

use anyhow::Result;
use meterpost_simulator::Options;
use meterpost_tests::emulator::Site;
use serde_json::{Value, json};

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

    let role = deployed.output("zuora", "RoleArn").rsplit('/').next();
    let queue =
        |name| json!({"QueueUrl": deployed.output("zuora", name), "AttributeNames": ["All"]});
    let expected = json!([
        ["s3", "get_bucket_encryption", {"Bucket": "usage"},
            {"/ServerSideEncryptionConfiguration/Rules/0/ApplyServerSideEncryptionByDefault/KMSMasterKeyID": key}],
        ["dynamodb", "describe_table", {"TableName": "meterpost-ledger"},
            {"/Table/SSEDescription/KMSMasterKeyArn": key}],
        ["sqs", "get_queue_attributes", queue("QueueUrl"), {"/Attributes/KmsMasterKeyId": key}],
        ["sqs", "get_queue_attributes", queue("DeadLetterQueueUrl"), {"/Attributes/KmsMasterKeyId": key}],
        ["logs", "describe_log_groups", {"logGroupNamePrefix": "/aws/lambda/meterpost-zuora"},
            {"/logGroups/0/retentionInDays": 400, "/logGroups/0/kmsKeyId": key}],
        ["lambda", "list_functions", {},
            {"/Functions/0/VpcConfig/SubnetIds": ["subnet-1", "subnet-2"], "/Functions/1": null}],
        ["iam", "get_role", {"RoleName": role},
            {"/Role/PermissionsBoundary/PermissionsBoundaryArn": boundary}],
    ]);
    let expected: Vec<(String, String, Value, serde_json::Map<_, _>)> =
        serde_json::from_value(expected)?;
    for (service, action, request, members) in expected {
        let reply = aws.call(&service, &action, request).await?;
        for (path, value) in &members {
            assert_eq!(
                reply.pointer(path).unwrap_or_default(),
                value,
                "{path} of {reply}"
            );
        }
    }

    deployed.tick("zuora").await?;
    let lines = aws.log_lines().await?;
    let alarms = aws.call("cloudwatch", "describe_alarms", json!({})).await?;
    let alarms = alarms["MetricAlarms"].as_array().unwrap();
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
