//! Records in a function's queue.

use anyhow::Result;
use meterpost_simulator::Options;
use meterpost_tests::emulator::Site;
use serde_json::json;

use crate::usage::{assert_billed_once, logged, record, totals, zuora};

#[tokio::test]
async fn every_shape_is_billed_once_and_a_bad_message_fails_alone() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let deployed = site
        .deploy(&site.configuration(&zuora("calls", &[])), &[])
        .await?;
    let good = [
        record(1),
        json!([record(2), record(3), {"id": "no usage"}]),
        json!({"payload": record(4)}),
        json!({"payload": {"usageEvents": [record(5), record(6)]}}),
    ]
    .map(|body| body.to_string());

    let batch = [&good[0], &good[1], "{cut off", &good[2], &good[3]];
    let queue = deployed.output("zuora", "QueueUrl");
    site.aws.send_together(queue, &batch).await?;
    deployed
        .send("zuora", Some("cals"), &record(7).to_string())
        .await?;
    assert_eq!(totals(&deployed.settled().await?), [6, 0, 1]);
    let mut dead = site
        .aws
        .receive_all(deployed.output("zuora", "DeadLetterQueueUrl"))
        .await?;
    dead.sort();
    assert_eq!(dead, [record(7).to_string(), "{cut off".into()]);
    let log = format!("{:?}", site.aws.log_lines().await?);
    assert!(
        log.contains("not valid JSON") && log.contains("did you mean `calls`"),
        "{log}"
    );

    for body in &good {
        deployed.send("zuora", Some("calls"), body).await?;
    }
    assert_eq!(totals(&deployed.settled().await?), [6, 6, 2]);
    assert_eq!(
        logged(&deployed.json_lines("logs/calls/Success/").await?).len(),
        6
    );
    assert_billed_once(&site, 1..7);
    Ok(())
}

#[tokio::test]
async fn one_record_is_sent_after_fewer_than_ten_aws_calls() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let deployed = site
        .deploy(&site.configuration(&zuora("calls", &[])), &[])
        .await?;

    // The first finds an empty ledger, and the others a tenant with keys.
    for number in 1..4 {
        // Every process is new, so nothing is cached.
        site.aws.kill_functions().await?;
        let body = record(number).to_string();
        let activity = deployed
            .activity(deployed.send("zuora", None, &body))
            .await?;
        let booked = site.vendors.books().pop().expect("it is billed");
        let early =
            (activity.calls.iter()).filter(|call| call.time_us < booked.stored_at.as_microsecond());
        let early: Vec<_> = early.map(|call| call.action.as_str()).collect();
        let counts = activity.call_counts();
        println!("record {number}: {counts:?}; before it was sent: {early:?}");
        assert!((1..10).contains(&early.len()), "{early:?}");
        assert_eq!(counts[&("lambda", "Invoke")], 1);
        assert!(activity.calls.iter().any(|call| call.write_units > 0));
    }
    assert_billed_once(&site, 1..4);
    Ok(())
}
