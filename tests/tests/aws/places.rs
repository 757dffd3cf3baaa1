//! Buckets that the user already has: `files` and `logs`.

use anyhow::Result;
use meterpost_simulator::Options;
use meterpost_tests::emulator::{Site, eventually};
use serde_json::json;

use crate::usage::{assert_billed_once, csv, logged, notification, totals, zuora};

const TOPIC: &str = "arn:aws:sns:us-east-1:000000000000:exports";
const RULE: &str = "arn:aws:events:us-east-1:000000000000:rule/exports";

#[tokio::test]
async fn an_existing_bucket_is_read_however_it_announces_its_files() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let (aws, configuration) = (
        &site.aws,
        site.configuration(&zuora("calls", &["files: s3://exports/usage"])),
    );
    aws.create_bucket("exports").await?;
    let deploy = async |relay| {
        let parameters = [
            ("SourceBucket", "exports"),
            ("SourcePrefix", "usage/"),
            ("SourceRelayArn", relay),
        ];
        site.deploy(&configuration, &parameters).await
    };
    let notify = async |settings| {
        let settings = json!({"Bucket": "exports", "NotificationConfiguration": settings});
        aws.call("s3", "put_bucket_notification_configuration", settings)
            .await
    };
    let events = ["s3:ObjectCreated:*"];

    let deployed = deploy(TOPIC).await?;
    let queue = deployed.output("zuora", "QueueArn");
    notify(json!({"QueueConfigurations": [{"QueueArn": queue, "Events": events}]})).await?;
    aws.put("exports", "usage/dt=05/May use+1.csv", csv(1..11))
        .await?;
    assert_eq!(totals(&deployed.settled().await?), [10, 0, 0]);

    let policy = json!({"Statement": [{"Effect": "Allow", "Principal": {"Service": "s3.amazonaws.com"},
        "Action": "sns:Publish", "Resource": TOPIC}]});
    aws.call(
        "sns",
        "create_topic",
        json!({"Name": "exports", "Attributes": {"Policy": policy.to_string()}}),
    )
    .await?;
    aws.call(
        "sns",
        "subscribe",
        json!({"TopicArn": TOPIC, "Protocol": "sqs", "Endpoint": queue}),
    )
    .await?;
    notify(json!({"TopicConfigurations": [{"TopicArn": TOPIC, "Events": events}]})).await?;
    aws.put("exports", "usage/dt=05/May use+2.csv", csv(11..21))
        .await?;
    assert_eq!(totals(&deployed.finished(2).await?), [20, 0, 0]);

    let deployed = deploy(RULE).await?;
    let pattern = json!({"source": ["aws.s3"]}).to_string();
    aws.call(
        "events",
        "put_rule",
        json!({"Name": "exports", "EventPattern": pattern}),
    )
    .await?;
    aws.call(
        "events",
        "put_targets",
        json!({"Rule": "exports", "Targets": [{"Id": "1", "Arn": queue}]}),
    )
    .await?;
    notify(json!({"EventBridgeConfiguration": {}})).await?;
    aws.put("exports", "usage/dt=05/May use+3.csv", csv(21..31))
        .await?;

    let sources: Vec<_> = deployed
        .finished(3)
        .await?
        .into_iter()
        .map(|receipt| receipt.source)
        .collect();
    assert_eq!(
        sources,
        [1, 2, 3].map(|number| format!("dt=05/May use+{number}.csv"))
    );
    assert_billed_once(&site, 1..31);
    Ok(())
}

#[tokio::test]
async fn another_accounts_bucket_is_read_once_its_owner_allows_it() -> Result<()> {
    const OWNER: &str = "111122223333";
    let site = Site::start(Options::default()).await?;
    let owner = site.aws.s3_as(&[OWNER.into(), "test".into()]);
    owner.create_bucket().bucket("exports").send().await?;
    let configuration = site.configuration(&zuora("calls", &["files: s3://exports/usage"]));
    let parameters = [("SourceBucket", "exports"), ("SourceAccount", OWNER)];
    let deployed = site.deploy(&configuration, &parameters).await?;
    let put = owner.put_object().bucket("exports").key("usage/may.csv");
    let put = put.body(csv(1..6).into_bytes().into()).send().await?;
    let object = json!({"key": "usage/may.csv", "eTag": put.e_tag});
    deployed
        .send("zuora", None, &notification("exports", &object))
        .await?;
    eventually("the read to be denied", async || {
        let log = format!("{:?}", site.aws.log_lines().await?);
        Ok(log.contains("AccessDenied").then_some(()))
    })
    .await?;

    // Across accounts the emulator knows no roles, so this names the whole account.
    let policy = json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow",
        "Principal": {"AWS": "arn:aws:iam::000000000000:root"},
        "Action": ["s3:GetObject", "s3:GetObjectVersion", "s3:ListBucket"],
        "Resource": ["arn:aws:s3:::exports", "arn:aws:s3:::exports/usage/*"]}]});
    let allow = owner.put_bucket_policy().bucket("exports");
    allow.policy(policy.to_string()).send().await?;
    assert_eq!(totals(&deployed.settled().await?), [5, 0, 0]);
    assert_billed_once(&site, 1..6);
    Ok(())
}

#[tokio::test]
async fn logs_go_elsewhere_by_grant_by_role_or_by_keys() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let aws = &site.aws;
    aws.create_bucket("audit").await?;
    let may_write = |folder| {
        let resource = format!("arn:aws:s3:::audit/{folder}/*");
        json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:PutObject", "Resource": resource}]})
            .to_string()
    };
    let trust = json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole",
        "Principal": {"AWS": "arn:aws:iam::000000000000:root"}}]});
    let role = json!({"RoleName": "audit", "AssumeRolePolicyDocument": trust.to_string()});
    let role = aws.call("iam", "create_role", role).await?;
    let role = role["Role"]["Arn"].as_str().unwrap();
    let policy =
        json!({"RoleName": "audit", "PolicyName": "write", "PolicyDocument": may_write("role")});
    aws.call("iam", "put_role_policy", policy).await?;
    aws.call("iam", "create_user", json!({"UserName": "audit"}))
        .await?;
    let policy =
        json!({"UserName": "audit", "PolicyName": "write", "PolicyDocument": may_write("keys")});
    aws.call("iam", "put_user_policy", policy).await?;
    let keys = aws
        .call("iam", "create_access_key", json!({"UserName": "audit"}))
        .await?;
    let secret = aws
        .create_secret("audit-keys", &keys["AccessKey"].to_string())
        .await?;

    let streams = [
        zuora("grant", &["logs: s3://audit/grant"]),
        zuora(
            "role",
            &[&format!("logs: {{ to: s3://audit/role, role: '{role}' }}")],
        ),
        zuora(
            "keys",
            &["logs: { to: s3://audit/keys, secret: audit-keys }"],
        ),
    ];
    let parameters = [
        ("LogFolderArns", "arn:aws:s3:::audit/grant/*"),
        ("LogRoleArns", role),
        ("ZuoraSecretArns", &secret),
    ];
    let deployed = site
        .deploy(&site.configuration(&streams.concat()), &parameters)
        .await?;
    for (stream, numbers) in [("grant", 1..11), ("role", 11..21), ("keys", 21..31)] {
        deployed
            .drop_file(&format!("zuora/{stream}/usage.csv"), csv(numbers))
            .await?;
        deployed.settled().await?;
        let lines = aws
            .json_lines("audit", &format!("{stream}/{stream}/Success/"))
            .await?;
        assert_eq!(logged(&lines).len(), 10, "{stream}");
    }
    assert!(deployed.json_lines("logs/").await?.is_empty());
    assert_billed_once(&site, 1..31);
    Ok(())
}
