//! Records per CPU-second, beside the Python peer.

use anyhow::{Result, ensure};

use crate::laptop::Laptop;
use crate::process::Used;
use crate::report::{Report, at_least, rounded};
use crate::streams::zuora;
use crate::usage::{Input, Shape};

/// The two sides take turns, and each one's best round counts.
pub const ROUNDS: usize = 3;
const PEER: &str = "post_usage.py";
const KEYS: Option<&str> = Some("keys.sqlite");

const CASES: [(&str, f64); 3] = [
    ("CSV to Zuora, `key: source`, records per CPU-second", 3.0),
    ("The same with `key: [id]`, new records", 2.0),
    ("The same with `key: [id]`, all repeats", 2.0),
];

pub async fn measure(rows: u64, report: &mut Report) -> Result<()> {
    let input = Shape::Plain.file(0..rows)?;
    // In another order, so that nothing but the keys shows them to be repeats.
    let repeats = Input::create("again.csv", |out| {
        Shape::Plain.write_csv((0..rows).rev(), out)
    })?;
    let mut best = [[f64::MAX; 2]; CASES.len()];
    for _ in 0..ROUNDS {
        let mut note = |case: usize, used: [Used; 2]| {
            best[case] = [0, 1].map(|side| best[case][side].min(used[side].cpu_s));
        };
        for (case, key) in ["source", "[id]"].into_iter().enumerate() {
            let (ours, peers) = (
                Laptop::new(&zuora(key)).await?,
                Laptop::new(&zuora(key)).await?,
            );
            let keeps_keys = case == 1;
            note(
                case,
                [
                    ours.run(&[input.path()], rows, "delivered").await?,
                    peers
                        .run_peer(PEER, input.path(), KEYS.filter(|_| keeps_keys), rows)
                        .await?,
                ],
            );
            if keeps_keys {
                note(
                    2,
                    [
                        ours.run(&[repeats.path()], rows, "duplicate").await?,
                        peers.run_peer(PEER, repeats.path(), KEYS, 0).await?,
                    ],
                );
            }
            ensure!(
                ours.vendors.totals() == peers.vendors.totals(),
                "the two billed different totals"
            );
        }
    }
    for ((what, target), [ours, peers]) in CASES.into_iter().zip(best) {
        let measured = ratio(rows, ours, peers);
        report.target(
            what,
            &format!("{target}x the peer"),
            measured,
            peers / ours >= target,
        );
    }
    Ok(())
}

/// Of two sides' CPU-seconds for the same rows.
pub fn ratio(rows: u64, ours: f64, peers: f64) -> String {
    let rate = |cpu_s| rounded(rows as f64 / cpu_s);
    format!(
        "{}x: {} against {}",
        at_least(peers / ours, 2),
        rate(ours),
        rate(peers)
    )
}
