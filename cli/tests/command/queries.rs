//! SAP queries, alone and handed over to a biller.

use meterpost_simulator::{Fault, Stored, Vendor};

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, for_each_destination, once_each};

for_each_destination!(enriched_records_are_billed_once_under_saps_value);

const ACCOUNT: &str = "SAPSBQueryResponse.externalObjectReferences[0].externalId";

/// The stream `enrich`, which hands its records to `usage`.
pub fn chain(destination: Destination, settings: &str) -> String {
    let biller = destination.stream("usage", &["retry: { times: 12, first_wait: 5ms }"]);
    let biller = biller
        .replace(": account,", &format!(": '{ACCOUNT}',"))
        .replace("{account}", &format!("{{{ACCOUNT}}}"));
    format!(
        "  enrich: {{ connection: sap, key: [id], query: customer, id: customer, then: usage, {settings} }}\n{biller}"
    )
}

/// Row `n` has the quantity `n`, and belongs to SAP's customer `n % customers + 1`.
pub fn customers_usage(numbers: impl IntoIterator<Item = u32>, customers: u32) -> String {
    let row = |number: u32| {
        format!(
            "e{number},{},MEGABYTE,{number},2026-03-04T10:00:00Z\n",
            4_000_000_001 + number % customers
        )
    };
    "id,customer,unit,quantity,time\n".to_owned()
        + &numbers.into_iter().map(row).collect::<String>()
}

pub fn assert_accounts_are_saps(bench: &Bench, customers: u32) {
    for record in bench.simulator.books() {
        let customer = record.quantity.parse::<u32>().unwrap() % customers + 1;
        assert_eq!(record.account, format!("A-{customer:08}"));
    }
}

fn all_outcomes(bench: &Bench, words: &str, exit: i32) -> Vec<String> {
    bench
        .run(words)
        .exits(exit)
        .receipts()
        .iter()
        .map(outcomes)
        .collect()
}

fn enriched_records_are_billed_once_under_saps_value(destination: Destination) {
    let bench = Bench::new();
    bench.streams(&chain(destination, "retry: { times: 3, first_wait: 5ms }"));
    bench.write(
        "usage.csv",
        customers_usage(1..=20, 4) + "lost,17,MEGABYTE,99,2026-03-04T10:00:00Z\n",
    );
    let outage = Fault::ServerError {
        status: 503,
        stored: Stored::Nothing,
    };
    bench
        .simulator
        .script_reads(Vendor::Sap, [outage, Fault::LostReply]);
    let run = "run enrich usage.csv --json";
    assert_eq!(
        all_outcomes(&bench, run, 1),
        ["20 delivered, 1 rejected", "20 delivered"]
    );
    assert_eq!(bench.simulator.stats().sap.faults, 2);
    assert_eq!(bench.logged("enrich/Error")[0]["record"]["customer"], "17");
    let enriched = bench.state_lines("enriched/enrich");
    assert_eq!(enriched.len(), 20);
    assert!(
        enriched
            .iter()
            .all(|record| record["SAPSBSQueryStatusCode"] == 200)
    );

    assert_eq!(
        all_outcomes(&bench, run, 1),
        ["20 delivered, 1 rejected", "20 duplicate"]
    );
    assert_eq!(bench.billed(), once_each(1..=20));
    assert_accounts_are_saps(&bench, 4);
    crate::delivery::assert_holds_no_secret(&bench);
}

#[test]
fn a_stopped_query_hands_nothing_over_until_resume() {
    let bench = Bench::new();
    bench.streams(&chain(Destination::Usage, "on_error: stop"));
    bench.write(
        "usage.csv",
        customers_usage(1..=3, 2) + "blank,,MEGABYTE,99,2026-03-04T10:00:00Z\n",
    );
    assert_eq!(
        all_outcomes(&bench, "run enrich usage.csv --json", 1),
        ["1 rejected, 3 pending"]
    );
    assert_eq!(bench.writes(), 0);
    assert_eq!(
        all_outcomes(&bench, "resume enrich --json", 1),
        ["3 delivered, 1 rejected", "3 delivered"]
    );
    assert_eq!(bench.billed(), once_each(1..=3));
}

#[test]
fn a_query_whose_retries_run_out_fails_only_its_records() {
    let bench = Bench::new();
    bench.streams(&chain(Destination::Usage, "retry: { times: 0 }"));
    bench.write("usage.csv", customers_usage(1..=4, 2));
    bench.simulator.script_reads(
        Vendor::Sap,
        [Fault::Throttled {
            retry_after_s: None,
        }],
    );
    let run = "run enrich usage.csv --json";
    assert_eq!(
        all_outcomes(&bench, run, 1),
        ["2 delivered, 2 failed", "2 delivered"]
    );
    assert_eq!(
        all_outcomes(&bench, run, 0),
        ["4 delivered", "2 delivered, 2 duplicate"]
    );
    assert_eq!(bench.billed(), once_each(1..=4));
}
