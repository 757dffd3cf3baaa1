//! `undo` and `restate` on a stack, by a user who has only the stack's operator policy.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::Result;
use meterpost_simulator::{Account, Charge, Latency, Options};
use meterpost_tests::emulator::Site;

use crate::close::{RECONCILE, meterpost};
use crate::interruptions::{expire_leases, lease_holders};
use crate::usage::{HEADER, assert_billed_once, csv, zuora};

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

/// A stream, which bills the unit of its name, and its settings.
const STREAMS: [(&str, &[&str]); 3] = [
    ("singles", &[]),
    ("daily", &["aggregate: { every: 1d }"]),
    (
        "peak",
        &["aggregate: { every: 1mo, cycle_day: 1, take: max }"],
    ),
];

/// An id, which also gives the account and the day, and a quantity.
type Row = (i64, i64);

/// Each revision changes three rows in a hundred, removes three and adds three.
fn week(revision: i64) -> Vec<Row> {
    let kept = (1..=200 + 6 * revision).filter(|id| id % 33 >= revision || *id > 200);
    let quantity = |id| {
        if id % 33 == 32 {
            id + 500 / (revision + 1)
        } else {
            id
        }
    };
    kept.map(|id| (id, quantity(id))).collect()
}

fn file(rows: &[Row]) -> String {
    let line = |(id, quantity): &Row| {
        format!(
            "r{id},A-{},{quantity},2026-03-0{}T10:00:00Z\n",
            id % 5,
            2 + id % 7
        )
    };
    HEADER.to_owned() + &rows.iter().map(line).collect::<String>()
}

/// By account.
fn truth(stream: &str, rows: &[Row]) -> BTreeMap<String, i64> {
    let mut totals = BTreeMap::<String, i64>::new();
    for (id, quantity) in rows {
        let total = totals.entry(format!("A-{}", id % 5)).or_default();
        *total = if stream == "peak" {
            *quantity.max(total)
        } else {
            *total + quantity
        };
    }
    totals
}

fn billed(site: &Site, stream: &str) -> Result<BTreeMap<String, i64>> {
    let mut totals = BTreeMap::new();
    for record in site
        .vendors
        .books()
        .into_iter()
        .filter(|record| record.unit == stream)
    {
        *totals.entry(record.account).or_default() += record.quantity.parse::<i64>()?;
    }
    Ok(totals)
}

#[tokio::test]
async fn a_week_is_restated_through_kills_and_again_once_half_is_invoiced() -> Result<()> {
    let site = Site::start(Options {
        latency: Latency::all(60),
        ..Options::default()
    })
    .await?;
    let since = "2026-01-01".parse()?;
    let charges = || STREAMS.map(|(name, _)| Charge::new(&format!("C-{name}"), name, since));
    (site.vendors).set_accounts((0..5).map(|id| Account::new(&format!("A-{id}"), charges())));
    let streams = STREAMS.map(|(name, more)| zuora(name, more).replace("Each", name));
    let configuration = site.configuration(&streams.concat());
    let configuration = configuration.replace("type: zuora,", "type: zuora, timezone: UTC,");
    let deployed = site.deploy(&configuration, &[]).await?;
    let folder = site.folder.path();
    for revision in 0..3 {
        fs::write(
            folder.join(format!("{revision}.csv")),
            file(&week(revision)),
        )?;
    }
    let restate = |stream, revision| {
        format!(
            "restate {stream} {revision}.csv --from 2026-03-02 --to 2026-03-08 --note export --yes"
        )
    };

    for (stream, _) in STREAMS {
        meterpost(&deployed, &format!("run {stream} 0.csv"), 0).await?;
        let before = site.vendors.books();
        let writes = site.vendors.stats().zuora.writes;
        let killing = async {
            while site.vendors.stats().zuora.writes == writes {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            assert!(site.aws.kill_functions().await? > 0);
            expire_leases(&deployed, &["zuora"], &lease_holders(&deployed).await?).await
        };
        let words = restate(stream, 1);
        let (planned, ()) = tokio::try_join!(meterpost(&deployed, &words, 0), killing)?;
        assert_eq!(billed(&site, stream)?, truth(stream, &week(1)), "{stream}");
        let books = site.vendors.books();
        let gone = before
            .iter()
            .filter(|record| !books.contains(record))
            .count();
        assert_eq!(planned["plan"]["withdrawals"], gone, "{stream}");
        assert!(stream != "singles" || gone == 12);
    }
    meterpost(&deployed, "reconcile --from 2026-03-02 --to 2026-03-08", 0).await?;

    site.vendors.bill_run("2026-03-06".parse()?);
    let invoiced = || {
        Vec::from_iter(
            site.vendors
                .books()
                .into_iter()
                .filter(|record| record.billed),
        )
    };
    let before = invoiced();
    for (stream, _) in STREAMS {
        let right = truth(stream, &week(2));
        meterpost(&deployed, &(restate(stream, 2) + " --memo memo.csv"), 1).await?;
        let mut totals = billed(&site, stream)?;
        for line in fs::read_to_string(folder.join("memo.csv"))?.lines().skip(1) {
            let cells: Vec<_> = line.split(',').collect();
            *totals.entry(cells[0].into()).or_default() += cells[5].parse::<i64>()?;
        }
        assert_eq!(totals, right, "{stream}");
        meterpost(
            &deployed,
            &(restate(stream, 2) + " --offset-on 2026-03-20"),
            0,
        )
        .await?;
        assert_eq!(billed(&site, stream)?, right, "{stream}");
    }
    assert!(!before.is_empty() && invoiced() == before);
    Ok(())
}
