//! `undo` and `restate` on a stack, by a user who has only the stack's operator policy.

use std::fs;

use anyhow::Result;
use meterpost_simulator::Options;
use meterpost_tests::emulator::Site;

use crate::close::{RECONCILE, meterpost};
use crate::usage::{assert_billed_once, csv, zuora};

#[tokio::test]
async fn a_run_is_undone_and_a_day_restated_by_the_function() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let streams = zuora("calls", &[]);
    let configuration = site
        .configuration(&streams)
        .replace("type: zuora,", "type: zuora, timezone: UTC,");
    let deployed = site.deploy(&configuration, &[]).await?;
    deployed
        .drop_file(
            "zuora/calls/march.csv",
            csv(1..61).replace(",2026", "000,2026"),
        )
        .await?;
    let run = deployed.finished(1).await?[0].run;

    let undone = meterpost(&deployed, &format!("undo {run} --note divisor --yes"), 0).await?;
    assert_eq!(undone["plan"]["withdrawals"], 60);
    assert_eq!(site.vendors.books(), []);
    deployed
        .drop_file("zuora/calls/again.csv", csv(1..61))
        .await?;
    deployed.finished(3).await?;
    assert_billed_once(&site, 1..61);

    fs::write(site.folder.path().join("new.csv"), csv(4..64))?;
    let words = "restate calls new.csv --from 2026-03-04 --to 2026-03-04 --note export --yes";
    assert_eq!(
        meterpost(&deployed, words, 0).await?["plan"]["unchanged"],
        57
    );
    assert_billed_once(&site, 4..64);
    assert_eq!(
        meterpost(&deployed, RECONCILE, 0).await?["counts"]["matched"],
        60
    );
    Ok(())
}
