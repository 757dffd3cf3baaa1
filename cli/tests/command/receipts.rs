//! What receipts, logs and responses show.

use serde_json::json;

use crate::bench::Bench;
use crate::destination::{Destination, HEADER, for_each_destination, once_each, usage};
use crate::operate::{text, usage_with_unknown, with_accounts_fixed};

for_each_destination!(
    a_response_has_the_vendors_reply_for_its_record,
    a_second_drop_does_not_list_what_the_vendor_refused_and_a_replay_billed,
);

fn a_second_drop_does_not_list_what_the_vendor_refused_and_a_replay_billed(
    destination: Destination,
) {
    let bench = destination.bench(&[]);
    let file = usage_with_unknown(3, |number| number == 2);
    let run = bench.run_file(&file, 1);
    let fixed = with_accounts_fixed(&bench.errors_csv(&run));
    assert_eq!(bench.replay(&run, fixed, 0), "1 delivered");
    assert_eq!(bench.deliver("usage.csv", 0), "3 duplicate");

    // Another file may mean something else by that key.
    bench.write("other.csv", file.replace("MEGABYTE,2", "MEGABYTE,20"));
    assert_eq!(bench.deliver("other.csv", 1), "2 duplicate, 1 rejected");
    assert_eq!(bench.billed(), once_each(1..=3));
}

fn a_response_has_the_vendors_reply_for_its_record(destination: Destination) {
    let bench = Bench::new();
    // It rejects every response, so its Error log shows each one whole.
    let audit = Destination::Usage.stream("audit", &[]);
    bench.streams(&(destination.stream("usage", &["responses: { stream: audit }"]) + &audit));
    let unsendable =
        "e8,UNKNOWN-8,MEGABYTE,8,2026-03-04T10:00:00Z\ne9,A-1,MEGABYTE,lots,2026-03-04T10:00:00Z\n";
    bench.write("usage.csv", usage(1..=6) + unsendable);
    bench.run("run usage usage.csv").exits(1);
    let logged = bench.logged("audit/Error");
    let responses: Vec<_> = logged.iter().map(|logged| &logged["record"]).collect();
    assert_eq!(responses.len(), 8);
    for response in &responses[..6] {
        let reply = &response["reply"];
        let id = reply
            .get("id")
            .or(reply.get("Id"))
            .map(|id| id.to_string().replace('"', ""));
        assert_eq!(id, Some(text(&response["vendor_id"])), "{response}");
    }
    // The books settle the one, and the other is never sent.
    for response in &responses[6..] {
        assert_eq!(response.get("reply"), Some(&json!(null)), "{response}");
    }
}

#[test]
fn each_unsent_record_has_a_line_of_its_own() {
    let bench = Destination::Usage.bench(&[]);
    bench.run_file(usage(1..=3), 0);
    bench.run_file(
        usage(1..=3) + &usage(4..=6).replace("2026", "soon")[HEADER.len()..],
        1,
    );
    for (log, keys) in [
        ("Skipped", ["e1", "e2", "e3"]),
        ("Error", ["e4", "e5", "e6"]),
    ] {
        let lines = bench.state_lines(&format!("logs/usage/{log}"));
        assert_eq!(lines.len(), keys.len());
        for (line, key) in lines.iter().zip(keys) {
            let records = line["records"].as_array().unwrap();
            let found = json!([
                line["kind"],
                line["source"],
                records.len(),
                records[0]["key"]
            ]);
            assert_eq!(found, json!(["unsent", "usage.csv", 1, key]));
        }
    }
}

#[test]
fn a_total_of_thirds_has_no_noise() {
    let bench = Destination::Usage.bench(&[]);
    let thirds = ": { from: quantity, divide: 3, round: 2 },";
    bench.config(&bench.read("meterpost.yaml").replace(": quantity,", thirds));
    let rows = (1..=6).map(|id| format!("e{id},A-1,GB,1,2026-03-04T10:00:00Z\n"));
    bench.write("usage.csv", HEADER.to_owned() + &rows.collect::<String>());
    let totals =
        || bench.run("run usage usage.csv --json").exits(0).receipt()["quantity"]["GB"].take();
    assert_eq!(
        totals(),
        json!({ "read": "2", "delivered": "1.98", "rounding": "0.02" })
    );
    assert_eq!(totals(), json!({ "read": "2", "duplicate": "2" }));
}
