//! A month-end close on a stack, by a user who has only the stack's operator policy.

use std::fs;

use anyhow::Result;
use meterpost_simulator::{Api, Fault, NewRecord, Options, Stored, Vendor};
use meterpost_tests::emulator::{Deployment, STACK, Site};
use serde_json::{Value, json};

use crate::usage::{HEADER, TIME, assert_billed_once, csv, customer, row, totals, zuora};

#[path = "../../../cli/tests/command/operate_story.rs"]
mod story;

pub const RECONCILE: &str = "reconcile calls --from 2026-03-01 --to 2026-03-31";

fn configuration(site: &Site) -> String {
    let configuration = site.configuration(&zuora("calls", &[]));
    configuration.replace("type: zuora,", "type: zuora, timezone: UTC,")
}

/// The first line that the command prints with `--json`.
pub async fn meterpost(deployed: &Deployment<'_>, words: &str, exit: i32) -> Result<Value> {
    let mut command = deployed.command();
    // The operator policy opens no vendor's secret.
    command.env(
        "METERPOST_SECRET_ZUORA",
        deployed.site.vendors.zuora_secret(),
    );
    let ended = command
        .args(words.split(' '))
        .arg("--json")
        .output()
        .await?;
    let printed = String::from_utf8(ended.stdout)?;
    let remarks = String::from_utf8(ended.stderr)?;
    assert_eq!(
        ended.status.code(),
        Some(exit),
        "{words}\n{printed}{remarks}"
    );
    Ok(serde_json::from_str(
        printed.lines().next().unwrap_or("null"),
    )?)
}

/// The story waits for each command on this thread, and the vendor answers on another.
#[tokio::test(flavor = "multi_thread")]
async fn a_month_is_closed_as_the_manual_says() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let configuration = (site.configuration(story::STREAMS))
        .replace("type: zuora,", "type: zuora, timezone: Europe/Berlin,");
    let deployed = site.deploy(&configuration, &[]).await?;
    let command = || {
        let mut command = deployed.command().into_std();
        command.env("METERPOST_SECRET_ZUORA", site.vendors.zuora_secret());
        command
    };
    let operator = story::Operator {
        command: &command,
        folder: site.folder.path(),
        vendor: &site.vendors,
    };
    operator.close_march();

    let runs = deployed.receipts().await?.len();
    deployed
        .drop_file("zuora/egres/march.csv", csv(1..2))
        .await?;
    deployed.finished(runs + 1).await?;
    let reconcile = RECONCILE.replace(" calls", "");
    let misfiled = &meterpost(&deployed, &reconcile, 1).await?["loose_ends"]["runs"][0];
    assert_eq!(misfiled["stream"], "_unrouted");
    let run = misfiled["run"].as_str().unwrap();
    meterpost(
        &deployed,
        &format!("resolve {run} --write-off --note copy"),
        0,
    )
    .await?;
    meterpost(&deployed, &reconcile, 0).await?;
    Ok(())
}

#[tokio::test]
async fn errors_are_fixed_and_replayed_and_reconcile_names_three_edits() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let deployed = site.deploy(&configuration(&site), &[]).await?;
    let rows = (1..121).map(|number| match number % 4 {
        0 => row(number, &format!("UNKNOWN-{}", customer(number))),
        _ => row(number, &customer(number)),
    });
    let file = HEADER.to_owned() + &rows.collect::<String>();
    deployed.drop_file("zuora/calls/march.csv", file).await?;
    let receipts = deployed.finished(1).await?;
    assert_eq!(totals(&receipts), [90, 0, 30]);

    let run = receipts[0].run;
    let report = meterpost(&deployed, "report", 0).await?;
    assert_eq!(report["loose_ends"]["runs"][0]["errors_left"], 30);
    let exported = meterpost(&deployed, &format!("errors {run} --output errors.csv"), 0).await?;
    assert_eq!(exported["records"], 30);
    let errors = site.folder.path().join("errors.csv");
    fs::write(
        &errors,
        fs::read_to_string(&errors)?.replace("UNKNOWN-", ""),
    )?;
    for outcome in ["delivered", "duplicate"] {
        let replay = meterpost(&deployed, &format!("replay {run} errors.csv"), 0).await?;
        assert_eq!(replay["records"][outcome], 30);
    }
    assert_billed_once(&site, 1..121);
    assert_eq!(
        meterpost(&deployed, RECONCILE, 0).await?["counts"]["matched"],
        120
    );

    let books = site.vendors.books();
    let booked = |quantity| {
        books
            .iter()
            .find(|booked| booked.quantity == quantity)
            .unwrap()
    };
    let (deleted, changed) = (booked("7"), booked("8"));
    let trace = meterpost(&deployed, "trace r8", 0).await?;
    let replayed = &trace["records"][0]["steps"][1];
    assert_eq!(
        json!([replayed["fix"]["after"]["account"], replayed["vendor_id"]]),
        json!([customer(8), changed.id])
    );

    site.vendors.delete(&deleted.id).unwrap();
    site.vendors.change_quantity(&changed.id, "0.5").unwrap();
    let extra = NewRecord::new(Api::Usage, "A-1", "Each", "1000", deleted.start);
    let added = site.vendors.add(extra).unwrap();
    let reconciled = meterpost(&deployed, RECONCILE, 1).await?;
    let differences = reconciled["differences"].as_array().unwrap().iter();
    let named = differences.map(|found| ["kind", "key", "vendor_id"].map(|name| &found[name]));
    assert_eq!(
        json!(Vec::from_iter(named)),
        json!([
            ["missing", "r7", deleted.id],
            ["changed", "r8", changed.id],
            ["extra", null, added]
        ])
    );
    assert!(!site.folder.path().join(".meterpost").exists());
    Ok(())
}

#[tokio::test]
async fn a_write_off_makes_the_close_clean_and_the_configuration_is_kept() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let deployed = site.deploy(&configuration(&site), &[]).await?;
    let file = csv(1..3) + &row(3, "UNKNOWN-3");
    deployed.drop_file("zuora/calls/march.csv", file).await?;
    let receipt = deployed.finished(1).await?.remove(0);
    let hash = receipt.configuration.expect("it names its configuration");
    let kept = site
        .aws
        .keys(deployed.stack.bucket(), "configurations/")
        .await?;
    assert_eq!(kept, [format!("configurations/{hash}/0-meterpost.yaml")]);

    meterpost(&deployed, RECONCILE, 1).await?;
    let write_off = format!("resolve {} --write-off --note test", receipt.run);
    meterpost(&deployed, &write_off, 0).await?;
    assert_eq!(deployed.receipts().await?[0].write_offs[0].records, 1);
    let total = &meterpost(&deployed, RECONCILE, 0).await?["units"]["Each"];
    let quantities = ["source", "written_off", "vendor"].map(|name| &total[name]);
    assert_eq!(quantities, ["6", "3", "3"]);
    let statement = format!(
        "trace --account {} --from 2026-03-01 --to 2026-03-31",
        customer(2)
    );
    assert_eq!(meterpost(&deployed, &statement, 0).await?["key"], "r2");
    Ok(())
}

#[tokio::test]
async fn a_stack_adopts_what_a_laptop_sent() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let (folder, on_stack) = (site.folder.path(), configuration(&site));
    let deployed = site.deploy(&on_stack, &[]).await?;
    let on_laptop = on_stack.replace(&format!("stack: {STACK}"), "state: laptop");
    fs::write(folder.join("laptop.yaml"), on_laptop)?;
    fs::write(folder.join("trial.csv"), csv(1..21))?;
    meterpost(&deployed, "run calls trial.csv --config laptop.yaml", 0).await?;

    fs::write(folder.join("march.csv"), csv(1..31))?;
    let refused = meterpost(&deployed, "run calls march.csv", 1).await?;
    assert_eq!(refused["status"], "refused");
    let adoption = meterpost(&deployed, "adopt calls --from 2026-03-01", 0).await?;
    assert_eq!(adoption["adopted"], 20);
    let records = &meterpost(&deployed, "run calls march.csv", 0).await?["records"];
    assert_eq!([&records["duplicate"], &records["delivered"]], [20, 10]);

    assert_billed_once(&site, 1..31);
    let counts = &meterpost(&deployed, RECONCILE, 0).await?["counts"];
    assert_eq!([&counts["adopted"], &counts["matched"]], [20, 10]);
    Ok(())
}

#[tokio::test]
async fn the_stack_carries_out_a_decision_on_a_record_in_doubt() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let deployed = site.deploy(&configuration(&site), &[]).await?;
    let twin = NewRecord::new(Api::Usage, &customer(1), "Each", "1", TIME.parse()?);
    site.vendors.add(twin).unwrap();
    let failure = Fault::ServerError {
        status: 500,
        stored: Stored::Nothing,
    };
    site.vendors.script(Vendor::Zuora, [failure]);
    deployed
        .drop_file("zuora/calls/march.csv", csv(1..2))
        .await?;
    let receipt = deployed.finished(1).await?.remove(0);
    assert_eq!(receipt.records.in_doubt, 1);

    let decision = format!("resolve {} --billed --key r1", receipt.run);
    assert_eq!(
        meterpost(&deployed, &decision, 0).await?["records"]["delivered"],
        1
    );
    meterpost(&deployed, RECONCILE, 0).await?;
    assert_billed_once(&site, 1..2);
    Ok(())
}
