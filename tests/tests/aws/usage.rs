//! Made-up usage in which each record's quantity is its number, so the books show any repeat.

use std::ops::Range;

use meterpost_engine::{Receipt, Status};
use meterpost_tests::emulator::Site;
use serde_json::{Value, json};

pub const HEADER: &str = "id,account,amount,time\n";
pub const TIME: &str = "2026-03-04T10:00:00Z";

const ZUORA_MAP: &str =
    "{ AccountNumber: account, UOM: { value: Each }, Quantity: amount, StartDateTime: time }";

/// A stream's lines in a configuration. `more` holds further settings, one a line.
fn stream(name: &str, settings: &[&str], more: &[&str]) -> String {
    let common = ["key: [id]", "retry: { first_wait: 20ms }"];
    let lines = settings.iter().chain(&common).chain(more);
    lines.fold(format!("  {name}:\n"), |text, line| {
        text + "    " + line + "\n"
    })
}

pub fn zuora(name: &str, more: &[&str]) -> String {
    stream(
        name,
        &["connection: zuora", &format!("map: {ZUORA_MAP}")],
        more,
    )
}

pub fn active_rating(name: &str, more: &[&str]) -> String {
    let map = "map: { accountNumber: account, tag: { template: 'AccountNumber:{account}' }, \
        unitOfMeasure: { value: Each }, quantity: amount, startDateTime: time }";
    stream(
        name,
        &["connection: zuora", "api: active-rating", map],
        more,
    )
}

pub fn gotransverse(name: &str) -> String {
    let map = "map: { service_resource_identifier: account, description: id, \
        usage_uom: { value: MEGABYTE }, usage_amount: amount, start_time: time }";
    stream(name, &["connection: gotransverse", map], &[])
}

/// `name` looks each record's customer up at SAP, and `name`-billed bills the account found there.
pub fn through_sap(name: &str) -> String {
    let (billed, found) = (
        format!("{name}-billed"),
        "'SAPSBQueryResponse.externalObjectReferences[0].externalId'",
    );
    let query = ["connection: sap", "query: customer", "id: account"];
    stream(name, &query, &[&format!("then: {billed}")])
        + &zuora(&billed, &[]).replace("AccountNumber: account", &format!("AccountNumber: {found}"))
}

/// One of 100 customers that the simulated SAP knows.
pub fn customer(number: u64) -> String {
    (4_000_000_001 + number % 100).to_string()
}

pub fn row(number: u64, account: &str) -> String {
    format!("r{number},{account},{number},{TIME}\n")
}

pub fn csv(numbers: Range<u64>) -> String {
    numbers.fold(HEADER.into(), |text, number| {
        text + &row(number, &customer(number))
    })
}

/// 100 KB a row.
pub fn wide_csv(numbers: Range<u64>) -> String {
    csv(numbers).replace('\n', &format!(",{}\n", "x".repeat(100_000)))
}

pub fn record(number: u64) -> Value {
    json!({"id": format!("r{number}"), "account": customer(number), "amount": number, "time": TIME})
}

/// What S3 sends for an object, as `Emulator::put` describes it.
pub fn notification(bucket: &str, object: &Value) -> String {
    let record = json!({"eventSource": "aws:s3", "eventName": "ObjectCreated:Put",
        "s3": {"bucket": {"name": bucket}, "object": object}});
    json!({"Records": [record]}).to_string()
}

/// The vendors hold exactly these records, and saw no rule broken.
#[track_caller]
pub fn assert_billed_once(site: &Site, numbers: Range<u64>) {
    let books = site.vendors.books();
    let mut billed: Vec<u64> = books
        .iter()
        .map(|booked| booked.quantity.parse().unwrap())
        .collect();
    billed.sort_unstable();
    let twice: Vec<_> = billed
        .windows(2)
        .filter(|pair| pair[0] == pair[1])
        .take(10)
        .collect();
    assert!(twice.is_empty(), "billed twice: {twice:?}");
    let missing: Vec<_> = numbers
        .clone()
        .filter(|number| billed.binary_search(number).is_err())
        .take(10)
        .collect();
    assert!(missing.is_empty(), "not billed: {missing:?}");
    assert_eq!(
        billed.len(),
        numbers.count(),
        "other records were billed too"
    );
    assert_eq!(site.vendors.violations(), []);
}

/// Delivered, duplicate and rejected records, of runs that are all complete with nothing else.
#[track_caller]
pub fn totals(receipts: &[Receipt]) -> [u64; 3] {
    receipts.iter().fold([0; 3], |sums, receipt| {
        let records = receipt.records;
        let terms = [records.delivered, records.duplicate, records.rejected];
        assert_eq!(
            (receipt.status, terms.iter().sum()),
            (Status::Complete, records.read),
            "{receipt:?}"
        );
        [0, 1, 2].map(|term| sums[term] + terms[term])
    })
}

/// The records that log lines list.
pub fn logged(lines: &[Value]) -> Vec<&Value> {
    lines
        .iter()
        .flat_map(|line| line["records"].as_array().unwrap())
        .collect()
}
