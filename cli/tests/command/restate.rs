//! `restate`.

use std::collections::BTreeMap;

use meterpost_core::{Decimal, Sum};
use meterpost_simulator::{Account, Booked, Charge, Latency, Options};

use crate::bench::{Bench, Ran, outcomes};
use crate::crashes::kill_at_random;
use crate::destination::{Destination, HEADER, for_each_destination};
use crate::operate::{ACCOUNTS, text};
use crate::operate_close::statement;
use crate::undo::{YES, bench, sum};

for_each_destination!(
    only_what_differs_is_touched,
    sums_and_a_monthly_peak_follow_the_new_file,
    killed_restatements_end_with_the_new_files_totals,
    nothing_invoiced_changes_and_the_memo_holds_the_difference,
    a_record_that_someone_deleted_or_changed_is_mended,
);

pub const WEEK: &str = "restate usage new.csv --from 2026-03-02 --to 2026-03-08";
pub const DAILY: &str = "aggregate: { every: 1d }";
pub const PEAK: &str = "aggregate: { every: 1mo, cycle_day: 1, take: max }";

/// An id, which also gives the account and the day, and a quantity.
type Row = (u32, i64);

pub fn old_rows() -> Vec<Row> {
    (1..=100).map(|id| (id, i64::from(id) * 10)).collect()
}

/// Three rows are changed, three removed and three new.
pub fn new_rows() -> Vec<Row> {
    let kept = old_rows()
        .into_iter()
        .filter(|(id, _)| ![7, 52, 100].contains(id));
    let change = |(id, quantity)| match id {
        14 | 99 => (id, 3),
        48 => (id, quantity + 5),
        _ => (id, quantity),
    };
    kept.map(change)
        .chain([(105, 1), (106, 2), (111, 4)])
        .collect()
}

fn account(id: u32) -> String {
    format!("A-{}", id % 3)
}

pub fn file(rows: &[Row]) -> String {
    let line = |(id, quantity): &Row| {
        format!(
            "e{id},{},MEGABYTE,{quantity},2026-03-0{}T10:00:00Z\n",
            account(*id),
            2 + id % 7
        )
    };
    HEADER.to_owned() + &rows.iter().map(line).collect::<String>()
}

pub fn truth(rows: &[Row], setting: &str) -> BTreeMap<String, Sum> {
    let mut totals = BTreeMap::<String, i64>::new();
    for (id, quantity) in rows {
        let total = totals.entry(account(*id)).or_default();
        *total = if setting == PEAK {
            *quantity.max(total)
        } else {
            *total + quantity
        };
    }
    totals
        .into_iter()
        .map(|(account, total)| (account, Decimal::from(total).into()))
        .collect()
}

pub fn bill_old(bench: &Bench) {
    bench.write("old.csv", file(&old_rows()));
    bench.write("new.csv", file(&new_rows()));
    bench.run("run usage old.csv").exits(0);
}

/// Gives Zuora's catalog the three accounts.
pub fn subscribe(bench: &Bench) {
    let since = "2026-01-01".parse().unwrap();
    let charge = |id| Charge::new(&format!("C-{id}"), "MEGABYTE", since);
    let accounts = (0..3).map(|id| Account::new(&account(id), [charge(id)]));
    bench.simulator.set_accounts(accounts);
}

fn before(bench: &Bench, day: &str) -> Vec<Booked> {
    let end = format!("{day}T00:00:00Z").parse().unwrap();
    let mut books = bench.simulator.books();
    books.retain(|record| record.start < end);
    books
}

/// Returns the records before that day, which are now invoiced.
pub fn invoice_until(bench: &Bench, day: &str) -> Vec<Booked> {
    bench.simulator.bill_run(day.parse().unwrap());
    for record in before(bench, day) {
        bench.simulator.mark_billed(Some(&record.id)).unwrap();
    }
    before(bench, day)
}

fn standing_ids(bench: &Bench) -> Vec<String> {
    let books = bench.simulator.books().into_iter();
    books
        .filter(|record| !record.voided)
        .map(|record| record.id)
        .collect()
}

fn only_what_differs_is_touched(destination: Destination) {
    for key in ["key: [id]", "key: content", "key: source"] {
        let bench = bench(destination, &[key]);
        bill_old(&bench);
        let before = standing_ids(&bench);
        let (plan, receipts) = bench.correct(WEEK, 0);
        assert_eq!(
            (&plan["withdrawals"], &plan["unchanged"]),
            (&6.into(), &94.into()),
            "{key}"
        );
        assert_eq!(outcomes(&receipts[1]), "6 delivered, 94 duplicate");
        assert_eq!(bench.totals(), truth(&new_rows(), key));
        for line in plan["accounts"].as_array().unwrap() {
            let [now, after] =
                ["now", "after"].map(|name| sum(line[name].to_string().trim_matches('"')));
            let account = text(&line["account"]);
            assert_eq!(
                (now, after),
                (truth(&old_rows(), key)[&account], bench.totals()[&account])
            );
        }
        assert_eq!(
            standing_ids(&bench)
                .iter()
                .filter(|id| before.contains(id))
                .count(),
            94
        );
        bench.reconcile(ACCOUNTS, 0);
        statement(&bench, "A-1");

        assert_eq!(bench.correct(WEEK, 0).0["changes_anything"], false);
        assert_eq!(bench.deliver("new.csv", 0), "100 duplicate", "{key}");
        bench.run("run usage old.csv").exits(1);
        assert_eq!(bench.totals(), truth(&new_rows(), key));

        bench.correct(&WEEK.replace("new.csv", "old.csv"), 0);
        assert_eq!(bench.totals(), truth(&old_rows(), key));
        assert_eq!(bench.simulator.violations(), []);
    }
}

fn sums_and_a_monthly_peak_follow_the_new_file(destination: Destination) {
    for (setting, key) in [(DAILY, "key: [id]"), (PEAK, "key: source")] {
        let bench = bench(destination, &[setting, key]);
        bill_old(&bench);
        let before = standing_ids(&bench);
        bench.correct(WEEK, 0);
        assert_eq!(bench.totals(), truth(&new_rows(), setting));
        let untouched = standing_ids(&bench)
            .iter()
            .filter(|id| before.contains(id))
            .count();
        assert_eq!(untouched, if setting == PEAK { 1 } else { 16 });
        assert!(
            bench
                .billed()
                .iter()
                .all(|quantity| !quantity.starts_with('-'))
        );
        bench.reconcile(ACCOUNTS, 0);
        statement(&bench, "A-1");
        assert_eq!(bench.correct(WEEK, 0).0["changes_anything"], false);
        bench.run("run usage old.csv").exits(1);
        assert_eq!(bench.totals(), truth(&new_rows(), setting));
    }
}

#[test]
fn a_peak_counts_the_days_that_are_not_restated() {
    let bench = bench(Destination::Usage, &[PEAK]);
    bench.write("old.csv", file(&[(21, 90), (3, 40)]));
    bench.run("run usage old.csv").exits(0);
    bench.write("new.csv", file(&[(21, 9), (3, 77)]));
    let (plan, _) = bench.correct("restate usage new.csv --from 2026-03-02 --to 2026-03-02", 0);
    assert_eq!(
        (bench.billed(), &plan["left_out"]),
        (vec!["40".to_owned()], &1.into())
    );
}

fn killed_restatements_end_with_the_new_files_totals(destination: Destination) {
    let mut random = fastrand::Rng::with_seed(destination as u64);
    for setting in ["key: content", DAILY] {
        let bench = Bench::with(Options {
            latency: Latency::all(3),
            ..Options::default()
        });
        bench.streams(&destination.stream("usage", &[setting]));
        bench.reconfigure("settle: 50ms", "settle: 250ms");
        bill_old(&bench);
        let writes = bench.writes();
        let mut first = bench.spawn(&format!("{WEEK} {YES}"));
        while bench.writes() == writes && first.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        first.kill().unwrap();
        assert_eq!(first.wait().unwrap().code(), None);
        for _ in 0..4 {
            kill_at_random(&bench, bench.spawn(&format!("{WEEK} {YES}")), &mut random);
        }
        bench.correct(WEEK, 0);
        assert_eq!(bench.totals(), truth(&new_rows(), setting));
        bench.run("status").exits(0);
        bench.reconcile(ACCOUNTS, 0);
    }
}

fn nothing_invoiced_changes_and_the_memo_holds_the_difference(destination: Destination) {
    for setting in ["key: [id]", "key: content", DAILY] {
        let bench = bench(destination, &[setting]);
        subscribe(&bench);
        bill_old(&bench);
        let invoiced = invoice_until(&bench, "2026-03-06");

        bench.correct(&format!("{WEEK} --memo memo.csv"), 1);
        assert_eq!(before(&bench, "2026-03-06"), invoiced, "{setting}");
        let mut totals = bench.totals();
        for (account, difference) in bench.memo() {
            *totals.get_mut(&account).unwrap() += difference;
        }
        assert_eq!(totals, truth(&new_rows(), setting), "{setting}");
    }
}

fn a_record_that_someone_deleted_or_changed_is_mended(destination: Destination) {
    for setting in ["key: [id]", DAILY] {
        let bench = bench(destination, &[setting]);
        let rows = [(1, 10), (2, 20), (3, 30)];
        bench.write("new.csv", file(&rows));
        bench.run("run usage new.csv").exits(0);
        bench.simulator.delete(&bench.vendor_id("10")).unwrap();
        bench
            .simulator
            .change_quantity(&bench.vendor_id("20"), "99")
            .unwrap();
        std::thread::sleep(std::time::Duration::from_millis(60));
        bench.correct(&format!("{WEEK} --look-up-all"), 0);
        assert_eq!(bench.billed(), ["10", "20", "30"]);
        bench.reconcile(ACCOUNTS, 0);
    }
}

#[test]
fn a_wrong_file_or_range_changes_nothing() {
    let bench = bench(Destination::Usage, &[]);
    bill_old(&bench);
    let writes = bench.writes();
    let good = file(&new_rows());
    for (content, days, message) in [
        (
            good.replace(",20,", ",x,"),
            "02 --to 2026-03-08",
            "would count as removed",
        ),
        (good.clone(), "20 --to 2026-03-21", "has had no usage"),
        (good.clone(), "08 --to 2026-03-02", "before they start"),
        (
            file(&[(1, 10)]),
            "05 --to 2026-03-06",
            "no record from those days",
        ),
        (
            file(&[(1, 10), (1, 11)]),
            "02 --to 2026-03-08",
            "one key and other values",
        ),
        (
            good.replace("10,2026-03-03", "10,2026-03-05"),
            "05 --to 2026-03-06",
            "--from 2026-03-0",
        ),
    ] {
        bench.write("new.csv", content);
        let ran = bench.run(&format!(
            "restate usage new.csv --from 2026-03-{days} {YES}"
        ));
        ran.exits(2).says(message).says("Nothing was changed");
    }
    bench.write("new.csv", file(&old_rows()[..10]));
    let shown = bench.run(&format!("{WEEK} --note test")).exits(0);
    assert!(shown.stdout.starts_with("This plan removes most"));
    assert_eq!(
        (bench.writes(), bench.state_files("work").len()),
        (writes, 0)
    );
}

#[test]
fn a_plan_is_not_applied_once_more_usage_has_come() {
    let bench = bench(Destination::Usage, &[DAILY]);
    bench.write("old.csv", file(&[(1, 100)]));
    bench.write("new.csv", file(&[(1, 80)]));
    bench.write("more.csv", file(&[(22, 5)]));
    bench.run("run usage old.csv").exits(0);
    let hash = || {
        text(
            &bench
                .run(&format!("{WEEK} --note test --json"))
                .exits(0)
                .json()[0]["plan"]["hash"],
        )
    };
    let first = hash();
    assert_eq!(first, hash());
    bench.run("run usage more.csv").exits(0);
    bench.run(&format!("{WEEK} {YES} --plan {first}")).exits(2);
    assert_eq!(bench.billed(), ["5", "100"]);
    bench.correct(&format!("{WEEK} --plan {}", hash()), 0);
    assert_eq!(bench.billed(), ["80"]);
}

#[test]
fn an_account_narrows_it() {
    let bench = bench(Destination::Usage, &["key: source"]);
    bill_old(&bench);
    bench.correct(&format!("{WEEK} --account A-0"), 0);
    let mut expected = truth(&old_rows(), "");
    expected.insert("A-0".into(), truth(&new_rows(), "")["A-0"]);
    assert_eq!(bench.totals(), expected);
}

#[test]
fn a_changed_record_that_the_vendor_would_refuse_voids_nothing() {
    let bench = bench(Destination::Gotransverse, &[]);
    bill_old(&bench);
    bench.write(
        "new.csv",
        file(&new_rows()).replace("e14,A-2", "e14,UNKNOWN"),
    );
    bench
        .run(&format!("{WEEK} {YES}"))
        .exits(2)
        .says("would refuse");
    assert_eq!(bench.totals(), truth(&old_rows(), ""));
}

#[test]
fn old_errors_of_those_days_cannot_be_replayed() {
    let bench = bench(Destination::Usage, &["key: content"]);
    bench.simulator.set_unknown(["A-2"]);
    let run = bench.run_file(file(&[(1, 10), (2, 20)]), 1);
    bench.simulator.set_unknown([""; 0]);
    bench.write("new.csv", file(&[(1, 10), (2, 21)]));
    assert_eq!(bench.correct(WEEK, 0).0["closed_errors"], 1);
    bench.run(&format!("replay {run}")).exits(0);
    assert_eq!(bench.deliver("usage.csv", 1), "1 duplicate, 1 rejected");
    assert_eq!(bench.billed(), ["10", "21"]);
}

#[test]
fn a_period_is_grouped_anew_only_as_a_whole() {
    let bench = bench(Destination::Usage, &[PEAK]);
    let rows = [(21, 5), (3, 7), (24, 9)];
    bench.write("new.csv", file(&rows));
    bench.run("run usage new.csv").exits(0);
    bench.reconfigure("every: 1mo, cycle_day: 1", "every: 1d");
    let part = format!("restate usage new.csv --from 2026-03-02 --to 2026-03-02 {YES}");
    bench
        .run(&part)
        .exits(2)
        .says("--from 2026-03-01 --to 2026-03-31");
    bench.correct("restate usage new.csv --from 2026-03-01 --to 2026-03-31", 0);
    assert_eq!(bench.billed(), ["5", "9"]);
    bench.write("more.csv", file(&[(42, 6)]));
    bench.run("run usage more.csv").exits(0);
    assert_eq!(bench.billed(), ["1", "5", "9"]);
}

#[test]
fn a_new_divisor_changes_every_charge_and_piece() {
    let bench = Bench::new();
    bench.streams(
        "  usage:
    connection: zuora
    key: source
    split: { from: started, to: stopped, every: 1d }
    fields: { quantity: 'seconds(started, stopped)' }
    map: { AccountNumber: account, Quantity: quantity, StartDateTime: started }
    charges:
      single: { map: { UOM: { value: Second } } }
      summed: { map: { UOM: { value: Sum } }, aggregate: { every: 1d } }
",
    );
    bench.write(
        "new.csv",
        "account,started,stopped\nA-1,2026-03-02T23:00:00Z,2026-03-03T02:00:00Z\n",
    );
    bench.run("run usage new.csv").exits(0);
    bench.divide_quantity();
    bench.correct("restate usage new.csv --from 2026-03-03 --to 2026-03-03", 0);
    assert_eq!(bench.billed(), ["7.2", "7.2", "3600", "3600"]);
    bench.correct(WEEK, 0);
    assert_eq!(bench.billed(), ["3.6", "3.6", "7.2", "7.2"]);
}

#[test]
fn a_stream_with_its_own_markers_needs_new_ones_for_changed_rows() {
    for (destination, before, after) in [
        (
            Destination::Usage,
            "UOM: unit,",
            "UOM: unit, UniqueKey: id,",
        ),
        (
            Destination::Gotransverse,
            "usage_uom: unit,",
            "usage_uom: unit, reference_id: id, sequence_id: { value: '7' },",
        ),
    ] {
        let bench = bench(destination, &[]);
        bench.reconfigure(before, after);
        bill_old(&bench);
        let ran = bench.run(&format!("{WEEK} {YES}"));
        ran.exits(2).says("give each changed row a new marker");
        assert_eq!(bench.totals(), truth(&old_rows(), ""));

        let renamed = ["e14,", "e48,", "e99,"].iter();
        let renamed = renamed.fold(file(&new_rows()), |text, id| {
            text.replace(id, &format!("v2-{id}"))
        });
        bench.write("new.csv", renamed);
        assert_eq!(bench.correct(WEEK, 0).0["unchanged"], 94);
        assert_eq!(bench.totals(), truth(&new_rows(), ""));
    }
}

#[test]
fn the_vendors_calls_grow_with_what_differs() {
    let bench = bench(Destination::Gotransverse, &[]);
    let mut rows: Vec<Row> = (1..=150).map(|id| (id, id.into())).collect();
    bench.run_file(file(&rows), 0);
    bench.simulator.delete(&bench.vendor_id("1")).unwrap();
    rows.pop();
    bench.write("new.csv", file(&rows));
    let requests = || bench.simulator.stats().gotransverse.reads;
    let before = requests();
    assert_eq!(bench.correct(WEEK, 0).0["not_looked_up"], 149);
    assert!(requests() - before < 20, "{}", requests() - before);

    bench.correct(&format!("{WEEK} --look-up-all"), 0);
    assert_eq!(bench.totals(), truth(&rows, ""));
}

#[test]
fn a_file_that_changes_while_it_is_read_changes_nothing() {
    let bench = bench(Destination::Usage, &[]);
    bill_old(&bench);
    let mut restating = bench.spawn(&format!("{WEEK} {YES}"));
    let growing = std::fs::File::options()
        .append(true)
        .open(bench.path("new.csv"));
    let mut growing = growing.unwrap();
    while restating.try_wait().unwrap().is_none() {
        std::io::Write::write_all(&mut growing, b"\n").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let ran = Ran::from(restating.wait_with_output().unwrap());
    ran.exits(2).says("new.csv: it changed while it was read");
    assert_eq!(bench.totals(), truth(&old_rows(), ""));
    assert_eq!(bench.state_files("work").len(), 0);
}
