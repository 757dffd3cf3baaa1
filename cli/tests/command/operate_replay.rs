//! `errors` and `replay`.

use meterpost_simulator::{Fault, Stored};
use serde_json::json;

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, for_each_destination, once_each, usage};
use crate::operate::{ACCOUNTS, text, usage_with_unknown, with_accounts_fixed};
use crate::queries::{chain, customers_usage};

for_each_destination!(
    a_repeated_replay_bills_nothing_twice_under_any_key,
    failed_records_go_again_as_they_were,
);

fn a_repeated_replay_bills_nothing_twice_under_any_key(destination: Destination) {
    for key in [
        &["key: [id, account]"][..],
        &["key: content"],
        &["key: source", "max_rejected: 2"],
    ] {
        let bench = destination.bench(key);
        let run = bench.run_file(usage_with_unknown(4, |row| row > 2), 1);
        let errors = bench.errors_csv(&run);
        let fixed = with_accounts_fixed(&errors);
        assert_eq!(bench.replay(&run, &fixed, 0), "2 delivered", "{key:?}");
        let writes = bench.writes();

        assert_eq!(bench.replay(&run, &fixed, 0), "2 duplicate", "{key:?}");
        bench
            .run(&format!("replay {run}"))
            .exits(0)
            .says("nothing to replay");
        bench.write("other.csv", fixed.replace(",A-", ",B-"));
        bench
            .run(&format!("replay {run} other.csv"))
            .says("complete");
        bench.run("run usage usage.csv").says("complete");
        assert_eq!(
            (bench.writes(), bench.billed()),
            (writes, once_each(1..=4)),
            "{key:?}"
        );
        bench.reconcile(ACCOUNTS, 0);
    }
}

fn failed_records_go_again_as_they_were(destination: Destination) {
    let bench = destination.bench(&["retry: { times: 0 }"]);
    let outage = Fault::ServerError {
        status: 503,
        stored: Stored::Nothing,
    };
    bench.simulator.script(destination.vendor(), [outage]);
    let run = bench.run_file(usage([3, 6]), 1);
    let errors = bench.run(&format!("errors {run} --json")).exits(0).json();
    let listed: Vec<_> = errors
        .iter()
        .map(|error| json!([error["line"], error["key"], error["outcome"]]))
        .collect();
    assert_eq!(
        listed,
        [json!([2, "e3", "failed"]), json!([3, "e6", "failed"])]
    );
    let replay = bench
        .run(&format!("replay {run} --json"))
        .exits(0)
        .receipt();
    assert_eq!(
        (outcomes(&replay), text(&replay["parent"])),
        ("2 delivered".into(), run)
    );
    assert_eq!(bench.billed(), ["3", "6"]);
}

#[test]
fn a_fix_keeps_before_and_after_and_the_source_may_be_mended_too() {
    let bench = Destination::Usage.bench(&["key: [id, account]"]);
    let run = bench.run_file(usage_with_unknown(2, |row| row == 2), 1);
    bench.replay(&run, with_accounts_fixed(&bench.errors_csv(&run)), 0);
    let [change] = &bench.state_lines("replays/usage")[..] else {
        panic!("one record was fixed");
    };
    assert_eq!(
        json!([
            change["line"],
            change["before"]["account"],
            change["after"]["account"]
        ]),
        json!([3, "UNKNOWN-2-A-2", "A-2"])
    );
    bench.write("usage.csv", usage(1..=2));
    assert_eq!(bench.deliver("usage.csv", 0), "2 duplicate");
}

#[test]
fn a_record_that_had_no_key_is_billed_once_whatever_key_it_is_given() {
    let bench = Destination::Usage.bench(&[]);
    let run = bench.run_file(usage([1]).replace("e1", ""), 1);
    let errors = bench.errors_csv(&run);
    assert_eq!(
        bench.replay(&run, errors.replace("\n,", "\nx,"), 0),
        "1 delivered"
    );
    assert_eq!(
        bench.replay(&run, errors.replace("\n,", "\ny,"), 0),
        "1 duplicate"
    );
    assert_eq!(bench.billed(), ["1"]);
}

#[test]
fn errors_lists_what_replays_have_left() {
    let bench = Destination::Usage.bench(&[]);
    let run = bench.run_file(usage_with_unknown(3, |_| true), 1);
    let fixed = with_accounts_fixed(&bench.errors_csv(&run));
    let first_row: String = fixed.split_inclusive('\n').take(2).collect();
    bench.write("fixed.csv", first_row);
    bench
        .run(&format!("replay {run} fixed.csv"))
        .exits(0)
        .says("no row for 2 other records");
    let keys = |option: &str| {
        let errors = bench.run(&format!("errors {run} --json {option}")).json();
        Vec::from_iter(errors.iter().map(|error| text(&error["key"])))
    };
    assert_eq!(keys(""), ["e2", "e3"]);
    assert_eq!(keys("--all"), ["e1", "e2", "e3"]);
    bench
        .run(&format!("errors {run} --output fixed.csv"))
        .exits(2)
        .says("may hold fixes");
}

#[test]
fn a_replay_takes_the_current_mapping_and_new_columns() {
    let bench = Destination::Usage.bench(&[]);
    let run = bench.run_file(usage_with_unknown(2, |_| true), 1);
    let map = "map: { AccountNumber: payer, UOM: unit, Quantity: quantity, StartDateTime: time }";
    bench.streams(&Destination::Usage.stream("usage", &[map, "where: { id: { not: [e1] } }"]));
    let fixed = format!("meterpost_id,payer\n{run}#0,\n{run}#1,B-7\n");
    assert_eq!(bench.replay(&run, fixed, 0), "1 delivered, 1 filtered");
    let booked = bench.simulator.books().remove(0);
    assert_eq!((&*booked.account, &*booked.quantity), ("B-7", "2"));
    bench
        .run(&format!("errors {run}"))
        .says("0 rejected or failed records left");
}

#[test]
fn an_unreadable_row_goes_once_it_is_mended_and_its_fault_is_emptied() {
    let json =
        r#"{"id":"e1","account":"A-1","unit":"GB","quantity":oops,"time":"2026-03-04T10:00:00Z"}"#;
    let sound = json.replace("e1", "e2").replace("oops", "2");
    for (name, content, (broken, mended)) in [
        (
            "a.csv",
            usage(1..=2).replacen("Z\n", "Z,stray\n", 1),
            (r#""[""stray""]""#, ""),
        ),
        ("a.jsonl", format!("{json}\n{sound}\n"), ("oops", "1")),
    ] {
        let bench = Destination::Usage.bench(&[]);
        bench.write(name, content);
        let run = text(
            &bench
                .run(&format!("run usage {name} --json"))
                .exits(1)
                .receipt()["run"],
        );
        let errors = bench
            .run(&format!("errors {run}"))
            .says("empty its `_fault` cell");
        let fixed = errors.stdout.replace(broken, mended);
        assert_eq!(bench.replay(&run, &fixed, 1), "1 rejected");
        let fault = text(&bench.logged("usage/Error")[0]["record"]["_fault"]);
        assert_eq!(
            bench.replay(&run, fixed.replacen(&fault, "", 1), 0),
            "1 delivered"
        );
        assert_eq!(bench.billed(), once_each(1..=2));
    }
}

#[test]
fn a_fixed_file_with_a_stray_row_sends_nothing() {
    let bench = Destination::Usage.bench(&[]);
    let other = bench.run_file(usage([9]), 0);
    let run = bench.run_file(usage_with_unknown(3, |row| row > 1), 1);
    let fixed = with_accounts_fixed(&bench.errors_csv(&run));
    let last = fixed.lines().last().unwrap();
    for (content, message) in [
        (
            format!("{fixed}{last}\r\n"),
            "line 4: an earlier row has the same id",
        ),
        (
            fixed.replace("#2", "#0"),
            "line 3: the run has no rejected or failed record",
        ),
        (
            fixed.replace(&format!("{run}#2"), ""),
            "New usage goes in with `meterpost run`",
        ),
        (fixed.replace(&run, &other), "line 2: this row is from run"),
        (usage(2..=3), "it needs the column `meterpost_id`"),
    ] {
        bench.write("fixed.csv", content);
        bench
            .run(&format!("replay {run} fixed.csv"))
            .exits(2)
            .says(message);
    }
    assert_eq!(bench.billed(), ["1", "9"]);
    assert!(bench.state_files("work").is_empty() && bench.state_files("replays").is_empty());
}

#[test]
fn a_replay_does_not_follow_its_stream_to_another_tenant() {
    let (bench, production) = (Destination::Usage.bench(&[]), Bench::new());
    bench.simulator.set_unknown(["A-1"]);
    let run = bench.run_file(usage([1]), 1);
    bench.config(
        &bench
            .read("meterpost.yaml")
            .replace(&bench.url, &production.url),
    );
    bench
        .run(&format!("replay {run}"))
        .exits(2)
        .says("its stream now goes to");
    assert_eq!(production.writes(), 0);
}

#[test]
fn a_replay_does_not_undo_a_later_correction() {
    let bench = Destination::Gotransverse.bench(&["on_existing: overwrite"]);
    bench.simulator.set_unknown(["A-1"]);
    let run = bench.run_file(usage([1]), 1);
    bench.simulator.set_unknown([""; 0]);
    bench.run_file(usage([1]).replace("MEGABYTE,1", "MEGABYTE,5"), 0);
    bench
        .run(&format!("replay {run}"))
        .exits(2)
        .says("which this replay would undo");
    assert_eq!(bench.billed(), ["5"]);
}

#[test]
fn a_query_fixed_in_two_ways_reaches_the_biller_once() {
    let bench = Bench::new();
    bench.streams(&chain(Destination::Usage, "").replace("[id]", "[id, customer]"));
    bench.write(
        "usage.csv",
        customers_usage([1], 1) + "e2,17,MEGABYTE,2,2026-03-04T10:00:00Z\n",
    );
    let run = text(&bench.run("run enrich usage.csv --json").exits(1).receipts()[0]["run"]);
    let errors = bench.errors_csv(&run);
    let fixed = |customer: &str| errors.replace("e2,17", &format!("e2,{customer}"));
    assert_eq!(bench.replay(&run, fixed("18"), 1), "1 rejected");
    assert_eq!(
        bench.replay(&run, fixed("4000000002"), 0),
        "1 delivered; 1 delivered"
    );
    assert_eq!(bench.replay(&run, fixed("4000000003"), 0), "");
    assert_eq!(bench.billed(), once_each(1..=2));
}
