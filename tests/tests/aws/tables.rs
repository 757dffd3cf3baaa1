//! Tables in S3, which change without a deploy.

use anyhow::Result;
use meterpost_engine::Status;
use meterpost_simulator::Options;
use meterpost_tests::emulator::{Site, eventually};
use serde_json::json;

use crate::usage::{HEADER, TIME, logged, row, totals, zuora};

const TABLE: &str = "s3://crm/accounts.csv";

#[tokio::test]
async fn a_table_is_read_at_its_current_version_and_a_bad_one_loses_nothing() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    site.aws.create_bucket("crm").await?;
    let form = format!("{{ table: '{TABLE}', match: {{ customer: account }}, take: number }}");
    let streams = zuora("calls", &[]).replace("Number: account", &format!("Number: {form}"));
    let parameters = [("TableArns", "arn:aws:s3:::crm/*")];
    let configuration = site.configuration(&streams);
    let deployed = site.deploy(&configuration, &parameters).await?;
    let put_table = async |text: &str| site.aws.put("crm", "accounts.csv", text).await;
    let drop_file = async |number: u64| {
        let path = format!("zuora/calls/{number}.csv");
        let content = format!("{HEADER}{}", row(number, "c1"));
        deployed.drop_file(&path, content).await
    };
    let send = async |number: u64| {
        let record = json!({"id": number, "account": "c1", "amount": number, "time": TIME});
        deployed.send("zuora", None, &record.to_string()).await
    };
    let await_held = async |count: usize| {
        eventually("held runs", async || {
            let mut receipts = deployed.receipts().await?;
            receipts.retain(|receipt| receipt.status == Status::Held);
            Ok((receipts.len() == count).then_some(receipts))
        })
        .await
    };
    let await_billed = async |count: usize| {
        let is_billed = async || {
            deployed.tick("zuora").await?;
            Ok(site.vendors.books().len() == count)
        };
        deployed.until("the records", is_billed).await?;
        deployed.settled().await
    };

    drop_file(1).await?;
    let missing = await_held(1).await?.remove(0);
    assert!(missing.reason.unwrap().contains(TABLE));
    put_table("customer,nmuber\nc1,A-1\n").await?;
    send(2).await?;
    let faulty = await_held(2).await?.remove(1);
    assert!(faulty.reason.unwrap().contains("`number`"));
    let (exit, printed) = deployed.run(&["resume", &missing.run.to_string()]).await?;
    assert!(exit == 1 && printed.contains("`number`"), "{printed}");

    put_table("customer,number\nc1,A-1\n").await?;
    assert_eq!(totals(&await_billed(2).await?), [2, 0, 0]);
    put_table("customer,number\nc1,A-2\n").await?;
    drop_file(3).await?;
    let receipts = await_billed(3).await?;
    let versions = Vec::from_iter(receipts.iter().map(|receipt| &receipt.tables[TABLE]));
    assert!(versions[0] == versions[1] && versions[1] != versions[2]);
    let books = site.vendors.books().into_iter();
    let accounts = Vec::from_iter(books.map(|booked| booked.account));
    assert_eq!(accounts, ["A-1", "A-1", "A-2"]);

    put_table("customer,number\n").await?;
    send(4).await?;
    let empty = await_held(1).await?.remove(0);
    let (exit, printed) = deployed.run(&["cancel", &empty.run.to_string()]).await?;
    assert!(exit == 0 && printed.contains("refused"), "{printed}");
    let errors = deployed.json_lines("logs/calls/Error/").await?;
    assert_eq!(logged(&errors)[0]["record"]["amount"], 4);
    deployed.settled().await?;
    assert!(deployed.json_lines("work/").await?.is_empty());
    Ok(())
}
