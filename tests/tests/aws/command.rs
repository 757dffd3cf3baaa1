//! The command on a configuration with `stack`.

use anyhow::Result;
use meterpost_engine::Receipt;
use meterpost_simulator::Options;
use meterpost_tests::emulator::{Site, built_binaries};

use crate::usage::{assert_billed_once, csv, row, through_sap, totals, zuora};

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
    let padding = format!(",{}\n", "x".repeat(100_000));
    assert_eq!(
        run("calls", "wide.csv", csv(61..161).replace('\n', &padding)).await?,
        (Some(0), [100, 0, 0])
    );

    assert_billed_once(&site, 1..161);
    assert_eq!(deployed.settled().await?.len(), 5);
    assert!(!site.folder.path().join(".meterpost").exists());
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
