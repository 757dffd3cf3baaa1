//! Runs that are held for a person, and streams that fall silent.

use std::time::Duration;

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, for_each_destination};

for_each_destination!(
    a_day_far_above_the_usual_is_held_until_it_is_resumed,
    a_file_that_another_stream_has_billed_is_held
);

/// Each row is an id, a day of March and a quantity.
fn csv(rows: &[(&str, u32, u32)]) -> String {
    let rows = rows.iter().map(|(id, day, quantity)| {
        format!("{id},A-1,MEGABYTE,{quantity},2026-03-{day:02}T10:00:00Z\n")
    });
    format!("id,account,unit,quantity,time\n{}", String::from_iter(rows))
}

/// Has taken in 10 on each of the first seven days.
fn after_a_week(destination: Destination, more: &[&str]) -> Bench {
    let bench = destination.bench(&[&["max_growth: 5x"], more].concat());
    let ids = ["a", "b", "c", "d", "e", "f", "g"];
    let rows = Vec::from_iter(ids.into_iter().zip(1..).map(|(id, day)| (id, day, 10)));
    bench.write("week.csv", csv(&rows));
    bench.run("run usage week.csv").exits(0);
    bench
}

fn bills(bench: &Bench, rows: &[(&str, u32, u32)]) -> String {
    bench.write("day.csv", csv(rows));
    bench.deliver("day.csv", 0)
}

/// Gives the run's id.
#[track_caller]
fn is_held(bench: &Bench, stream: &str, rows: &[(&str, u32, u32)], reason: &str) -> String {
    let writes = bench.writes();
    bench.write("held.csv", csv(rows));
    let ran = bench.run(&format!("run {stream} held.csv --json"));
    let receipt = ran.exits(1).says(reason).receipt();
    assert_eq!(receipt["status"], "held");
    assert_eq!(bench.writes(), writes);
    receipt["run"].as_str().unwrap().into()
}

fn a_day_far_above_the_usual_is_held_until_it_is_resumed(destination: Destination) {
    let bench = after_a_week(destination, &[]);
    let reason = "on 2026-03-08 would total 500, and `max_growth` allows 5x the usual 10";
    let run = is_held(&bench, "usage", &[("big", 8, 500)], reason);
    let stored = bench.state_lines("receipts");
    assert!(stored.iter().any(|receipt| receipt["status"] == "held"));
    (bench.run("status").exits(1).says(reason))
        .says(&format!("meterpost resume {run}"))
        .says(&format!("meterpost cancel {run}"));
    bench.run("report").exits(0);
    assert!(bench.read("report.html").contains(reason));

    assert_eq!(bills(&bench, &[("next", 9, 11)]), "1 delivered");
    bench.run("resume usage").exits(1).says("held");
    assert_eq!(bench.billed().len(), 8);

    let resumed = bench.run(&format!("resume {run} --note 'A launch' --json"));
    let receipt = resumed.exits(0).receipt();
    assert_eq!(outcomes(&receipt), "1 delivered");
    assert_eq!(receipt["released"]["note"], "A launch");
    assert_eq!(bills(&bench, &[("more", 8, 600)]), "1 delivered");
    assert_eq!(bench.billed()[7..], ["11", "500", "600"]);
    bench.run("status").exits(0);
    let again = bench.run(&format!("resume {run}"));
    again.exits(2).says("is not held");
}

#[test]
fn small_files_add_up_and_one_resume_lets_their_day_go() {
    let bench = after_a_week(Destination::Usage, &[]);
    assert_eq!(bills(&bench, &[("h", 8, 30)]), "1 delivered");
    let overlapping = [("h", 8, 30), ("i", 8, 20)];
    assert_eq!(bills(&bench, &overlapping), "1 delivered, 1 duplicate");
    let first = is_held(&bench, "usage", &[("j", 8, 1)], "would total 51");
    is_held(&bench, "usage", &[("k", 8, 2)], "would total 52");
    let other_day = is_held(&bench, "usage", &[("l", 9, 99)], "would total 99");

    let resumed = bench.run(&format!("resume {first} --json")).exits(0);
    assert_eq!(resumed.receipts().len(), 2);
    bench.run("status").exits(1).says(&other_day);
}

#[test]
fn a_cancelled_file_has_claimed_no_key() {
    let bench = after_a_week(Destination::Usage, &[]);
    let run = is_held(&bench, "usage", &[("h", 8, 10_000)], "max_growth");
    bench.run(&format!("cancel {run}")).exits(0);
    assert_eq!(bills(&bench, &[("h", 8, 10)]), "1 delivered");
    bench.run("status").exits(0);
}

#[test]
fn rejected_records_count_only_once_they_are_billed() {
    let bench = after_a_week(Destination::Usage, &[]);
    let rows = csv(&[("h", 8, 40), ("i", 8, 1)]);
    bench.write("day.csv", rows.replacen("A-1", "UNKNOWN-1", 1));
    assert_eq!(bench.deliver("day.csv", 1), "1 delivered, 1 rejected");
    assert_eq!(bills(&bench, &[("h", 8, 40)]), "1 delivered");
}

#[test]
fn a_cancelled_replay_keeps_its_records_as_errors() {
    let bench = after_a_week(Destination::Usage, &[]);
    bench.write("day.csv", csv(&[("h", 8, 40)]).replace(",40,", ",many,"));
    let receipt = bench.run("run usage day.csv --json").exits(1).receipt();
    let run = receipt["run"].as_str().unwrap();
    bench.run(&format!("errors {run} --output errors.csv"));
    let fixed = bench.read("errors.csv").replace(",many,", ",4000,");
    bench.write("errors.csv", fixed);
    let replay = bench.run(&format!("replay {run} errors.csv --json"));
    let replay = replay.exits(1).says("max_growth").receipt();

    let cancel = format!("cancel {} --json", replay["run"].as_str().unwrap());
    let cancelled = bench.run(&cancel).exits(0).receipt();
    assert_eq!(cancelled["status"], "refused");
    assert_eq!(outcomes(&cancelled), "1 rejected");
    let errors = bench.state_lines("logs/usage/Error");
    assert!(format!("{errors:?}").contains("cancelled while it was held"));
    assert_eq!(bench.billed().len(), 7);
}

#[test]
fn a_run_is_held_before_it_accrues() {
    let bench = after_a_week(Destination::Usage, &["aggregate: { every: 1d }"]);
    let run = is_held(&bench, "usage", &[("big", 8, 500)], "max_growth");
    bench.run("flush usage --all").exits(0);
    assert_eq!(bench.billed().len(), 7);
    bench.run(&format!("resume {run}")).exits(0);
    assert_eq!(bench.billed()[7..], ["500"]);
}

fn a_file_that_another_stream_has_billed_is_held(destination: Destination) {
    let bench = Bench::new();
    let other = destination.stream("other", &["key: content"]);
    bench.streams(&(destination.stream("usage", &[]) + &other));
    assert_eq!(bills(&bench, &[("a", 1, 1), ("b", 2, 2)]), "2 delivered");

    let reordered = [("y", 2, 2), ("x", 1, 1)];
    let reason = "stream `usage` has billed the same records";
    let run = is_held(&bench, "other", &reordered, reason);
    bench.write("alike.csv", csv(&[("a", 1, 2), ("b", 2, 1)]));
    bench.run("run other alike.csv").exits(0);
    bench.run(&format!("resume {run}")).exits(0);
    assert_eq!(bench.billed().len(), 6);
    assert_eq!(bills(&bench, &[("a", 1, 1), ("b", 2, 2)]), "2 duplicate");
}

#[test]
fn only_new_usage_ends_a_silence() {
    let bench = Destination::Usage.bench(&["max_silence: 3s"]);
    bench.run("status").exits(0);
    assert_eq!(bills(&bench, &[("a", 1, 1)]), "1 delivered");
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(bills(&bench, &[("a", 1, 1)]), "1 duplicate");
    let line = "has had no new usage since";
    bench.run("status").exits(1).says(line);
    bench.run("report").exits(0).says(line);
    let page = bench.read("report.html");
    assert!(page.contains(line) && !page.contains("No loose ends"));

    assert_eq!(bills(&bench, &[("b", 2, 1)]), "1 delivered");
    bench.run("status").exits(0);
}

#[test]
fn init_proposes_both_limits_and_check_refuses_wrong_ones() {
    let bench = Bench::new();
    bench.write("day.csv", csv(&[("a", 1, 1)]));
    let proposed = bench.run("init day.csv --to zuora").exits(0);
    proposed.says("max_growth: 5x").says("max_silence: 26h");
    for wrong in ["max_growth: 5", "max_growth: 1x", "max_silence: 26"] {
        bench.streams(&Destination::Usage.stream("usage", &[wrong]));
        bench.run("check").exits(2).says("such as");
    }
}
