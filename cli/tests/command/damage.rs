//! A damaged state folder, or a file that changes under its reader, never changes a bill.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::bench::Bench;
use crate::destination::{Destination, once_each, usage};

fn largest(bench: &Bench, folder: &str) -> PathBuf {
    let size = |file: &PathBuf| file.metadata().unwrap().len();
    (bench.state_files(folder).into_iter().max_by_key(size)).unwrap()
}

/// As messages name it.
fn name_of(bench: &Bench, file: &Path) -> String {
    let name = file.strip_prefix(bench.path(".meterpost")).unwrap();
    name.to_str().unwrap().into()
}

#[test]
fn a_damaged_key_table_stops_a_run_until_it_is_restored() {
    let bench = Destination::Usage.bench(&[]);
    bench.write("usage.csv", usage(1..=3_000));
    assert_eq!(bench.deliver("usage.csv", 0), "3000 delivered");
    let table = largest(&bench, "keys");
    let sound = fs::read(&table).unwrap();
    let mut wiped = sound.clone();
    wiped[8192..][..4096].fill(0);
    for damaged in [&wiped, &sound[..8192]] {
        fs::write(&table, damaged).unwrap();
        (bench.run("run usage usage.csv").exits(1)).says(&name_of(&bench, &table));
    }
    fs::write(&table, sound).unwrap();
    assert_eq!(bench.deliver("usage.csv", 0), "3000 duplicate");
    assert_eq!(bench.billed(), once_each(1..=3_000));
}

#[test]
fn a_changed_digit_in_a_work_file_is_not_billed() {
    let bench = Destination::Usage.bench(&[]);
    bench.write("first.csv", usage([1]));
    bench.deliver("first.csv", 0);
    // Without its keys the next run stays staged.
    let table = largest(&bench, "keys");
    let keys = fs::read(&table).unwrap();
    fs::write(&table, "").unwrap();
    bench.write("usage.csv", usage(2..=2_000));
    bench.run("run usage usage.csv").exits(1);
    fs::write(&table, keys).unwrap();

    let rows = largest(&bench, "work");
    let sound = fs::read(&rows).unwrap();
    let mut changed = sound.clone();
    let account = (sound.windows(5).position(|bytes| bytes == b"\"A-1\"")).unwrap();
    changed[account + 3] = b'2';
    fs::write(&rows, changed).unwrap();
    (bench.run("run usage usage.csv").exits(1)).says(&name_of(&bench, &rows));
    assert_eq!(bench.billed(), ["1"]);
    fs::write(&rows, sound).unwrap();
    assert_eq!(bench.deliver("usage.csv", 0), "1999 delivered");
}

#[test]
fn a_file_that_is_overwritten_while_it_is_read_is_refused() {
    let bench = Destination::Usage.bench(&[]);
    let content = usage(1..=400_000);
    bench.write("usage.csv", &content);
    let changed = content.replace("A-", "B-");
    let file = fs::File::options()
        .write(true)
        .open(bench.path("usage.csv"));
    let ran = std::thread::scope(|scope| {
        let running = scope.spawn(|| bench.run("run usage usage.csv"));
        // The first work file is stored after a fortieth of the rows.
        while !bench.path(".meterpost/work").exists() && !running.is_finished() {
            std::thread::sleep(Duration::from_millis(2));
        }
        file.unwrap().write_all(changed.as_bytes()).unwrap();
        running.join().unwrap()
    });
    ran.exits(1)
        .says("refused")
        .says("changed while it was read");
    assert_eq!(bench.writes(), 0);
}

/// Without its keys, the run of `usage.csv` stays staged.
fn leave_staged(bench: &Bench, content: String) {
    bench.write("first.csv", usage([1]));
    bench.run("run usage first.csv").exits(0);
    let tables = bench.state_files("keys").into_iter();
    let mut tables = tables.filter(|file| name_of(bench, file).contains("/tables/"));
    let table = tables.next().unwrap();
    let keys = fs::read(&table).unwrap();
    fs::write(&table, "").unwrap();
    bench.write("usage.csv", content);
    bench.run("run usage usage.csv").exits(1);
    fs::write(&table, keys).unwrap();
}

#[test]
fn a_run_that_has_lost_the_source_rows_of_its_accruals_can_be_cancelled() {
    let bench = Destination::Usage.bench(&["aggregate: { every: 1d }"]);
    leave_staged(&bench, usage(1..=6_000));
    let files = bench.state_files("work").into_iter();
    let mut sources = files.filter(|file| name_of(&bench, file).ends_with("-sources"));
    let sources = sources.next().unwrap();
    fs::remove_file(&sources).unwrap();
    let name = name_of(&bench, &sources);
    bench.run("run usage usage.csv").exits(1).says(&name);
    let run = name.split(['/', '.']).nth(2).unwrap();
    bench.run(&format!("cancel {run}"));
    let again = bench.run("run usage usage.csv --json").receipts();
    assert!((again.iter()).any(|receipt| receipt["records"]["accrued"] == 5_999));
}

#[test]
fn an_outdated_run_of_a_file_late_in_a_long_list_is_read_again() {
    let bench = Destination::Usage.bench(&[]);
    leave_staged(&bench, usage([2]));
    bench.reconfigure("UOM: unit", "UOM: { value: GIGABYTE }");
    bench.write("empty.csv", usage([]));
    let others = "empty.csv ".repeat(1_000);
    bench.run(&format!("run usage {others} usage.csv"));
    let books = bench.simulator.books();
    let units = Vec::from_iter(books.iter().map(|record| &record.unit));
    assert_eq!(units, ["MEGABYTE", "GIGABYTE"]);
}
