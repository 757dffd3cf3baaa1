//! Aggregates on a stack, against values that are computed here.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use meterpost_simulator::Options;
use meterpost_tests::emulator::Site;
use serde_json::json;

use crate::close::meterpost;
use crate::usage::zuora;

const ACCOUNTS: u64 = 10;

const METERS: &str = "  meters:
    connection: zuora
    key: [id]
    fields: { uncached: tokens - cached }
    map: { AccountNumber: account, StartDateTime: time }
    aggregate: { every: 1d, wait: 2h }
    charges:
      tokens:
        map: { UOM: { value: Token }, Quantity: uncached }
      peak:
        map: { UOM: { value: GB }, Quantity: stored }
        aggregate: { every: 1mo, cycle_day: 1, take: max, wait: 2h }
      seats:
        map: { UOM: { value: Seat } }
        aggregate: { every: 1mo, cycle_day: 1, take: distinct, of: user, wait: 2h }
";

fn configuration(site: &Site, streams: &str) -> String {
    let configuration = site.configuration(streams);
    configuration.replace("type: zuora,", "type: zuora, timezone: UTC,")
}

/// By account and unit: the vendor's records, and their total.
fn booked(site: &Site) -> BTreeMap<(String, String), (usize, u64)> {
    assert_eq!(site.vendors.violations(), []);
    let mut totals = BTreeMap::<_, (usize, u64)>::new();
    for record in site.vendors.books() {
        let (records, total) = totals.entry((record.account, record.unit)).or_default();
        *records += 1;
        *total += record.quantity.parse::<u64>().unwrap();
    }
    totals
}

/// `METERPOST_MESSAGES` sets how many are sent.
#[tokio::test]
async fn single_messages_give_a_record_for_each_account_by_the_schedule() -> Result<()> {
    let messages: u64 = std::env::var("METERPOST_MESSAGES").map_or(Ok(30), |text| text.parse())?;
    // The day is over, so the schedule gathers its records for this long after the first.
    let wait = Duration::from_secs(20 + messages / 4);
    let aggregate = format!("aggregate: {{ every: 1d, wait: {}s }}", wait.as_secs());
    let site = Site::start(Options::default()).await?;
    let configuration = configuration(&site, &zuora("calls", &[&aggregate]));
    let deployed = site.deploy(&configuration, &[]).await?;
    site.aws.gather_batches().await?;

    let mut expected = BTreeMap::new();
    for number in 0..messages {
        let account = format!("A-{}", number % ACCOUNTS);
        let time = format!("2026-03-04T{:02}:00:00Z", number % 24);
        let record = json!({"id": number, "account": account, "amount": number + 1, "time": time});
        deployed.send("zuora", None, &record.to_string()).await?;
        expected.entry((account, "Each".into())).or_insert((1, 0)).1 += number + 1;
    }
    let receipts = deployed.settled().await?;
    let all_due = tokio::time::Instant::now() + wait;
    let accrued = receipts.iter().map(|receipt| receipt.records.accrued);
    assert_eq!(accrued.sum::<u64>(), messages);
    deployed.tick("zuora").await?;
    assert_eq!(booked(&site), BTreeMap::new(), "it was sent before `wait`");
    let lines = site.aws.log_lines().await?;
    let values = |name| lines.iter().filter_map(move |line| line[name].as_u64());
    assert_eq!(values("AccruedRecords").sum::<u64>(), messages);
    assert_eq!(values("UnflushedRecords").max(), Some(messages));
    assert_eq!(values("OverdueStreams").max(), Some(0));

    tokio::time::sleep_until(all_due).await;
    deployed.tick("zuora").await?;
    deployed.settled().await?;
    assert_eq!(booked(&site), expected);
    Ok(())
}

struct Request {
    account: String,
    day: u64,
    uncached: u64,
    stored: u64,
    user: u64,
}

/// Later ones have higher peaks, and users of their own.
fn request(number: u64) -> Request {
    Request {
        account: format!("A-{}", number % 3),
        day: 1 + number % 2,
        uncached: 1 + number * 37 % 101,
        stored: number * 53 % 89 + 100 * (number / 120),
        user: number % 7 + 10 * (number / 120),
    }
}

fn requests(numbers: Range<u64>) -> String {
    numbers.fold(
        "id,account,time,tokens,cached,stored,user\n".into(),
        |text, number| {
            let Request {
                account,
                day,
                uncached,
                stored,
                user,
            } = request(number);
            let tokens = uncached + number;
            text + &format!(
                "r{number},{account},2026-03-0{day}T10:00:00Z,{tokens},{number},{stored},u{user}\n"
            )
        },
    )
}

/// As [`booked`], where each aggregate has had so many differences.
fn metered(numbers: Range<u64>, differences: usize) -> BTreeMap<(String, String), (usize, u64)> {
    let mut by_account = BTreeMap::<_, Vec<Request>>::new();
    for request in numbers.map(request) {
        by_account
            .entry(request.account.clone())
            .or_default()
            .push(request);
    }
    let mut totals = BTreeMap::new();
    for (account, all) in by_account {
        let days = BTreeSet::from_iter(all.iter().map(|one| one.day)).len();
        let seats = BTreeSet::from_iter(all.iter().map(|one| one.user)).len();
        for (unit, aggregates, total) in [
            ("Token", days, all.iter().map(|one| one.uncached).sum()),
            ("GB", 1, all.iter().map(|one| one.stored).max().unwrap()),
            ("Seat", 1, seats as u64),
        ] {
            totals.insert(
                (account.clone(), unit.into()),
                (aggregates * differences, total),
            );
        }
    }
    totals
}

#[tokio::test]
async fn overlapping_files_are_metered_once_and_a_late_file_adds_differences() -> Result<()> {
    let site = Site::start(Options::default()).await?;
    let deployed = site.deploy(&configuration(&site, METERS), &[]).await?;
    for (name, numbers) in [
        ("a", 60..120),
        ("b", 0..50),
        ("c", 30..90),
        ("late", 110..140),
    ] {
        fs::write(
            site.folder.path().join(format!("{name}.csv")),
            requests(numbers),
        )?;
    }
    meterpost(&deployed, "run meters a.csv b.csv c.csv", 0).await?;
    assert_eq!(booked(&site), metered(0..120, 1));
    meterpost(&deployed, "run meters late.csv", 0).await?;
    assert_eq!(booked(&site), metered(0..140, 2));

    let trace = meterpost(&deployed, "trace r130", 0).await?;
    assert_eq!(trace["aggregates"].as_array().map(Vec::len), Some(3));
    let reconcile = "reconcile meters --from 2026-03-01 --to 2026-03-31";
    let reconciled = meterpost(&deployed, reconcile, 0).await?;
    assert_eq!(reconciled["counts"]["matched"], 24);
    Ok(())
}
