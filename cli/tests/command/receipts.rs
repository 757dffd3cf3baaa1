//! What receipts, logs and responses show.

use serde_json::json;

use crate::destination::{Destination, HEADER};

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
