//! The command on a configuration with `stack`.

use std::time::Duration;

use anyhow::Result;
use meterpost_engine::Receipt;
use meterpost_simulator::Options;
use meterpost_tests::emulator::{Site, built_binaries, eventually};
use serde_json::json;
use tokio::time::timeout;

use crate::usage::{assert_billed_once, csv, customer, row, through_sap, totals, wide_csv, zuora};

#[tokio::test]
async fn run_uploads_and_follows_and_the_stack_does_the_sending() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let streams = zuora("calls", &[]) + &through_sap("enrich");
    let deployed = site.deploy(&site.configuration(&streams), &[]).await?;
    let run = async |stream: &str, name: &str, content: String| {
        std::fs::write(site.folder.path().join(name), content)?;
        let ended = deployed
            .command()
            .args(["run", stream, name, "--json"])
            .output()
            .await?;
        eprint!("{}", String::from_utf8_lossy(&ended.stderr));
        let receipts = serde_json::Deserializer::from_slice(&ended.stdout).into_iter();
        let receipts: Vec<Receipt> = receipts.collect::<Result<_, _>>()?;
        assert_eq!(receipts[0].source, name);
        anyhow::Ok((ended.status.code(), totals(&receipts)))
    };

    assert_eq!(
        run("calls", "may usage+.csv", csv(1..51)).await?,
        (Some(0), [50, 0, 0])
    );
    let again = csv(1..51) + &row(99, "UNKNOWN-1");
    assert_eq!(
        run("calls", "may usage+.csv", again).await?,
        (Some(1), [0, 50, 1])
    );
    assert_eq!(
        run("enrich", "sap.csv", csv(51..61)).await?,
        (Some(0), [20, 0, 0])
    );
    // Past 8 MiB it goes up in parts, and the function reads it from its disk.
    assert_eq!(
        run("calls", "wide.csv", wide_csv(61..161)).await?,
        (Some(0), [100, 0, 0])
    );

    assert_billed_once(&site, 1..161);
    assert_eq!(deployed.settled().await?.len(), 5);
    assert!(!site.folder.path().join(".meterpost").exists());
    Ok(())
}

#[tokio::test]
async fn nothing_is_billed_under_a_configuration_that_is_not_deployed() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let configuration = site.configuration(&zuora("calls", &[]));
    let deployed = site.deploy(&configuration, &[]).await?;
    site.vendors.set_unknown([customer(3)]);
    deployed.drop_file("zuora/calls/a.csv", csv(1..4)).await?;
    let run = deployed.settled().await?[0].run.to_string();
    site.vendors.set_unknown([""; 0]);

    let edited = configuration.replace(
        "Quantity: amount",
        "Quantity: { from: amount, multiply: 10 }",
    );
    std::fs::write(site.config_path(), edited)?;
    std::fs::write(site.folder.path().join("b.csv"), csv(4..6))?;
    for (words, expected) in [
        (&["replay", &run][..], 2),
        (&["run", "calls", "b.csv"], 2),
        (&["adopt", "calls", "--from", "2026-03-01"], 2),
        (&["check", "--connect"], 1),
        (&["status"], 0),
        (&["errors", &run], 0),
        (&["report"], 0),
        (&["resume", "calls"], 0),
    ] {
        let (exit, printed) = deployed.run(words).await?;
        let is_told =
            printed.contains("differs from the one deployed") && printed.contains("`calls`");
        assert!(
            exit == expected && is_told,
            "{words:?} gave {exit}: {printed}"
        );
    }
    assert_billed_once(&site, 1..3);

    std::fs::write(
        site.config_path(),
        format!("# As deployed\n{configuration}"),
    )?;
    for words in [&["check", "--connect"], &["replay", &run]] {
        let (exit, printed) = deployed.run(words).await?;
        assert!(exit == 0 && !printed.contains("differs"), "{printed}");
    }
    assert_billed_once(&site, 1..4);
    Ok(())
}

#[tokio::test]
async fn status_and_report_tell_of_dead_letters() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let configuration = site.configuration(&zuora("calls", &[]));
    let deployed = site.deploy(&configuration, &[]).await?;
    deployed.drop_file("zuora/calls/a.csv", csv(1..4)).await?;
    deployed.settled().await?;
    let page = async || {
        assert_eq!(deployed.run(&["report"]).await?.0, 0);
        anyhow::Ok(std::fs::read_to_string(
            site.folder.path().join("report.html"),
        )?)
    };
    assert_eq!(deployed.run(&["status"]).await?.0, 0);
    assert!(page().await?.contains("No loose ends"));

    let queue = deployed.output("zuora", "DeadLetterQueueUrl");
    site.aws.send_together(queue, &["{cut", "{off"]).await?;
    let (exit, status) = deployed.run(&["status"]).await?;
    assert_eq!(exit, 1, "{status}");
    for text in [status, page().await?] {
        assert!(
            text.contains("dead-letter queue holds 2 messages"),
            "{text}"
        );
        assert!(text.contains("--source-arn arn:aws:sqs:"), "{text}");
        assert!(!text.contains("No loose ends"));
    }
    Ok(())
}

#[tokio::test]
async fn run_stops_waiting_for_a_file_that_the_stack_has_given_up_on() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let configuration = site.configuration(&zuora("calls", &[]));
    let deployed = site.deploy(&configuration, &[]).await?;
    // The test takes the notification where ten failures would have put it.
    let listed = site
        .aws
        .call("lambda", "list_event_source_mappings", json!({}))
        .await?;
    let off = json!({"UUID": listed["EventSourceMappings"][0]["UUID"], "Enabled": false});
    site.aws
        .call("lambda", "update_event_source_mapping", off)
        .await?;
    let give_up = async {
        let news = eventually("the notification", async || {
            let bodies = site
                .aws
                .receive_all(deployed.output("zuora", "QueueUrl"))
                .await?;
            Ok(bodies.into_iter().find(|body| body.contains("a.csv")))
        });
        let queue = deployed.output("zuora", "DeadLetterQueueUrl");
        site.aws.send(queue, None, &news.await?).await
    };

    std::fs::write(site.folder.path().join("a.csv"), csv(1..4))?;
    let run = timeout(
        Duration::from_secs(120),
        deployed.run(&["run", "calls", "a.csv"]),
    );
    let (ended, given_up) = tokio::join!(run, give_up);
    given_up?;
    let (exit, printed) = ended??;
    assert!(
        exit == 1 && printed.contains("has not read a.csv"),
        "{printed}"
    );
    Ok(())
}

#[test]
fn a_mistake_in_the_configuration_fails_the_build_of_the_layer() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let shipped = include_str!("../../../infra/meterpost.yaml");
    let build = |configuration: &str| {
        std::fs::write(folder.path().join("meterpost.yaml"), configuration)?;
        let mut command = std::process::Command::new(built_binaries()?.join("meterpost"));
        let ended = command
            .current_dir(&folder)
            .args(["layer", "built"])
            .output()?;
        let is_built = folder.path().join("built").exists();
        anyhow::Ok((
            ended.status.code(),
            is_built,
            String::from_utf8(ended.stderr)?,
        ))
    };
    let (status, is_built, complaint) = build(&shipped.replace("Quantity", "Quantty"))?;
    assert_eq!((status, is_built), (Some(2), false));
    assert!(complaint.contains("did you mean `Quantity`"), "{complaint}");
    assert_eq!(build(shipped)?, (Some(0), true, String::new()));
    Ok(())
}
