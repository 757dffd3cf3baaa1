//! `--offset-on`, which sends the difference for invoiced usage.

use meterpost_simulator::alternatives::NegativeQuantity;
use meterpost_simulator::{Fault, Latency, Options};

use crate::bench::Bench;
use crate::crashes::kill_at_random;
use crate::destination::{Destination, for_each_destination, usage};
use crate::operate::{ACCOUNTS, text};
use crate::operate_close::statement;
use crate::restate::{
    DAILY, PEAK, WEEK, bill_old, file, invoice_until, new_rows, old_rows, subscribe, truth,
};
use crate::undo::{YES, bench, sum};

for_each_destination!(
    the_difference_is_sent_once_and_later_corrections_know_it,
    killed_commands_send_each_offset_once,
    an_undo_takes_earlier_offsets_into_account,
    new_usage_of_an_invoiced_day_is_listed_or_offset_and_never_sent_as_well,
);

const OFFSET: &str = "--offset-on 2026-03-20";

/// The quantities that are dated on that day.
fn offsets(bench: &Bench) -> Vec<String> {
    let books = bench.simulator.books().into_iter();
    let offsets =
        books.filter(|one| !one.voided && one.start.to_string().starts_with("2026-03-20"));
    let mut quantities: Vec<_> = offsets.map(|one| one.quantity).collect();
    quantities.sort();
    quantities
}

fn the_difference_is_sent_once_and_later_corrections_know_it(destination: Destination) {
    for setting in ["key: [id]", "key: content", "key: source", DAILY, PEAK] {
        let bench = bench(destination, &[setting]);
        subscribe(&bench);
        bill_old(&bench);
        let invoiced = invoice_until(&bench, "2026-03-06");
        let correct = format!("{WEEK} {OFFSET}");
        let (plan, _) = bench.correct(&correct, 0);
        assert_eq!(plan["offsets"], offsets(&bench).len(), "{setting}");
        assert_ne!(plan["offsets"], 0);
        assert_eq!(bench.totals(), truth(&new_rows(), setting), "{setting}");
        for line in plan["accounts"].as_array().unwrap() {
            let after = bench.totals()[&text(&line["account"])];
            assert_eq!(sum(&text(&line["after"])), after, "{setting}");
        }
        bench.reconcile(ACCOUNTS, 0);
        statement(&bench, "A-1");

        let books = bench.simulator.books();
        for words in [&correct, WEEK] {
            assert_eq!(bench.correct(words, 0).0["changes_anything"], false);
        }
        for file in ["old.csv", "new.csv"] {
            bench.run(&format!("run usage {file}"));
        }
        let wider = WEEK.replace("03-08", "03-31");
        bench.correct(&wider, 0);
        assert_eq!(bench.simulator.books(), books, "{setting}");

        bench.correct(&correct.replace("new.csv", "old.csv"), 0);
        assert_eq!(bench.totals(), truth(&old_rows(), setting), "{setting}");
        let books = bench.simulator.books();
        assert!(invoiced.iter().all(|record| books.contains(record)));
        assert_eq!(bench.simulator.violations(), []);
    }
}

fn killed_commands_send_each_offset_once(destination: Destination) {
    let mut random = fastrand::Rng::with_seed(destination as u64);
    let bench = Bench::with(Options {
        latency: Latency::all(3),
        ..Options::default()
    });
    bench.streams(&destination.stream("usage", &[]));
    bench.reconfigure("settle: 50ms", "settle: 250ms");
    let run = bench.run_file(usage(1..=6), 0);
    bench.simulator.mark_billed(None).unwrap();
    bench
        .simulator
        .script(destination.vendor(), [Fault::LostReply]);
    let undo = format!("undo {run} {OFFSET}");
    let writes = bench.writes();
    let mut first = bench.spawn(&format!("{undo} {YES}"));
    while bench.writes() == writes && first.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    first.kill().unwrap();
    first.wait().unwrap();
    for _ in 0..3 {
        kill_at_random(&bench, bench.spawn(&format!("{undo} {YES}")), &mut random);
    }
    bench.correct(&undo, 0);
    assert_eq!(offsets(&bench), ["-5", "-7", "-9"]);
}

fn an_undo_takes_earlier_offsets_into_account(destination: Destination) {
    for setting in ["key: [id]", "key: source", DAILY] {
        let bench = bench(destination, &[setting]);
        let first = bench.first_run(&file(&[(1, 100)]));
        bench.write("more.csv", file(&[(22, 50)]));
        let ran = bench.run("run usage more.csv --json").exits(0);
        let second = text(&ran.receipts()[0]["run"]);
        bench.simulator.mark_billed(None).unwrap();

        for _ in 0..2 {
            bench.correct(&format!("undo {first} {OFFSET}"), 0);
            assert_eq!(offsets(&bench), ["-100"], "{setting}");
        }
        // It is no duplicate, as nothing of it is billed.
        bench.run("run usage usage.csv").exits(1);
        bench.correct(&format!("undo {second} {OFFSET}"), 0);
        assert_eq!(offsets(&bench), ["-100", "-50"], "{setting}");

        bench.write("new.csv", file(&[(1, 7)]));
        bench.correct(&format!("{WEEK} {OFFSET}"), 0);
        assert_eq!(bench.totals()["A-1"], sum("7"), "{setting}");
    }
}

/// One invoiced record of 100, which should have been 80.
fn overbilled(bench: &Bench) -> String {
    bench.run_file(file(&[(1, 100)]), 0);
    bench.simulator.mark_billed(None).unwrap();
    bench.write("new.csv", file(&[(1, 80)]));
    format!("{WEEK} {OFFSET}")
}

#[test]
fn an_offset_is_traced_mended_and_undone() {
    let bench = bench(Destination::Usage, &[]);
    let correct = overbilled(&bench);
    bench.correct(&correct, 0);
    bench.run("trace e1").says("-20, dated 2026-03-20");
    let id = bench.vendor_id("-20");
    let traced = bench.run(&format!("trace {id}"));
    traced.says("offset for 2026-03-03T10:00:00Z of run");

    bench.simulator.delete(&id).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(60));
    assert_eq!(bench.reconcile(ACCOUNTS, 1)["counts"]["missing"], 1);
    let (_, receipts) = bench.correct(&correct, 0);
    assert_eq!(offsets(&bench), ["-20"]);

    bench.correct(&format!("undo {}", text(&receipts[1]["run"])), 0);
    assert_eq!(bench.billed(), ["100"]);
    bench.correct(&format!("{WEEK} --memo memo.csv"), 1);
    assert_eq!(bench.memo(), [("A-1".into(), sum("-20"))]);
}

#[test]
fn an_offset_that_the_vendor_refuses_is_still_owed() {
    let mut options = Options::default();
    options.alternatives.zuora.negative_quantity = NegativeQuantity::Refused;
    let bench = Bench::with(options);
    bench.streams(&Destination::Usage.stream("usage", &[]));
    let (_, receipts) = bench.correct(&overbilled(&bench), 1);
    assert_eq!(bench.reconcile(ACCOUNTS, 1)["loose_ends"]["count"], 1);
    let replay = format!("replay {}", text(&receipts[1]["run"]));
    bench.run(&replay).exits(2).says("Repeat that correction");

    let (plan, _) = bench.correct(&format!("{WEEK} --memo memo.csv"), 1);
    assert_eq!(plan["closed_errors"], 1);
    assert_eq!(bench.memo(), [("A-1".into(), sum("-20"))]);
    assert_eq!(bench.billed(), ["100"]);
}

#[test]
fn a_day_that_is_not_open_changes_nothing() {
    let bench = bench(Destination::Usage, &[]);
    subscribe(&bench);
    overbilled(&bench);
    invoice_until(&bench, "2026-03-06");
    for (day, message) in [
        ("2026-03-02", "no open period"),
        ("2026-03-05", "would not be invoiced"),
        ("2999-01-01", "two days ahead"),
    ] {
        let ran = bench.run(&format!("{WEEK} --offset-on {day} {YES}"));
        ran.exits(2).says(message);
    }
    assert_eq!(bench.billed(), ["100"]);
    assert_eq!(bench.state_files("work").len(), 0);
}

fn new_usage_of_an_invoiced_day_is_listed_or_offset_and_never_sent_as_well(
    destination: Destination,
) {
    for setting in ["key: [id]", DAILY] {
        let bench = bench(destination, &[setting]);
        if destination != Destination::Gotransverse {
            bench.streams(&destination.stream("usage", &[setting, "late: move"]));
        }
        subscribe(&bench);
        bench.first_run(&file(&[(1, 100)]));
        invoice_until(&bench, "2026-03-06");
        bench.write("new.csv", file(&[(1, 100), (7, 5)]));
        for _ in 0..2 {
            bench.correct(&format!("{WEEK} --memo memo.csv"), 1);
            assert_eq!(bench.memo(), [("A-1".into(), sum("5"))], "{setting}");
            assert_eq!(bench.billed(), ["100"], "{setting}");
        }
        for _ in 0..2 {
            bench.correct(&format!("{WEEK} {OFFSET}"), 0);
            bench.run("run usage new.csv");
            assert_eq!(bench.billed(), ["5", "100"], "{setting}");
        }
        assert_eq!(offsets(&bench), ["5"]);
    }
}

#[test]
fn usage_goes_on_after_an_offset_on_a_later_day_than_any_usage() {
    for setting in ["key: [id]", DAILY] {
        let bench = bench(Destination::Usage, &[setting]);
        bench.write("old.csv", file(&[(1, 100)]));
        bench.run("run usage old.csv").exits(0);
        bench.simulator.mark_billed(None).unwrap();
        bench.write("new.csv", file(&[(1, 80)]));
        bench.correct(&format!("{WEEK} {OFFSET}"), 0);

        let later = "e9,A-1,MEGABYTE,5,2026-03-25T10:00:00Z\n";
        bench.write("later.csv", [crate::destination::HEADER, later].concat());
        bench.run("run usage later.csv").exits(0);
        assert_eq!(bench.totals()["A-1"], sum("85"), "{setting}");
    }
}

#[test]
fn what_a_memo_has_credited_is_not_offset() {
    let bench = bench(Destination::Usage, &[]);
    let offset = overbilled(&bench);
    let (_, receipts) = bench.correct(&format!("{WEEK} --memo memo.csv"), 1);
    let run = text(&receipts[0]["run"]);
    (bench.run(&format!("resolve {run} --write-off --note CM-1"))).exits(0);
    bench.run(&format!("{offset} {YES}")).exits(2).says("CM-1");
    assert_eq!(bench.billed(), ["100"]);
}
