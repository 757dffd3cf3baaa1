//! Records per CPU-second, beside an earlier release.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::cpu::{ROUNDS, ratio};
use crate::laptop::Laptop;
use crate::report::Report;
use crate::streams::{sap_then_zuora, zuora};
use crate::usage::Shape;

const VARIABLE: &str = "METERPOST_EARLIER";

pub async fn measure(rows: u64, report: &mut Report) -> Result<()> {
    let earlier = std::env::var_os(VARIABLE).map(PathBuf::from);
    let earlier = earlier.with_context(|| format!("set {VARIABLE} to that release's command"))?;
    let plain = Shape::Plain.file(0..rows)?;
    let customers = Shape::Customers(100).file(0..rows)?;
    for (what, streams, input, target) in [
        ("CSV to Zuora, `key: source`", zuora("source"), &plain, 1.0),
        ("The same with `key: [id]`", zuora("[id]"), &plain, 1.0),
        ("SAP, then Zuora", sap_then_zuora(), &customers, 2.0),
    ] {
        // This release, this release without the catalog, and the earlier one.
        let mut best = [f64::MAX; 3];
        for _ in 0..ROUNDS {
            let mut sides = Vec::new();
            for _ in &best {
                sides.push(Laptop::new(&streams).await?);
            }
            sides[1].reconfigure("type: zuora,", "type: zuora, catalog: false,")?;
            sides[2].program = earlier.canonicalize()?;
            for (side, best) in sides.iter().zip(&mut best) {
                let used = side.run(&[input.path()], rows, "delivered").await?;
                *best = used.cpu_s.min(*best);
                ensure!(
                    side.vendors.totals() == sides[0].vendors.totals(),
                    "the two billed different totals"
                );
            }
        }
        let [ours, without_catalog, earlier] = best;
        report.target(
            what,
            &format!("{target}x the earlier release"),
            ratio(rows, ours, earlier),
            earlier / ours >= target,
        );
        report.beside_targets(
            "with `catalog: false`",
            &ratio(rows, without_catalog, earlier),
        );
    }
    Ok(())
}
