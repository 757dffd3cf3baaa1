//! A configuration's `tests`, and `preview` of several files and against another configuration.

use std::path::Path;

use serde_json::json;

use crate::bench::{Bench, files_under, json_lines};
use crate::destination::{Destination, for_each_destination, usage};

for_each_destination!(swapped_charges_show_for_each_account_the_largest_first);

const STREAM: [&str; 8] = [
    "fields: { uncached: input - cached }",
    "map: { ACCOUNT, START: time }",
    "aggregate: { every: 1d }",
    "not_before: 36500d",
    "charges:",
    "  input: { map: { UNIT: { value: MEGABYTE }, QUANTITY: { from: uncached, divide: 1000, round: 1 } } }",
    "  output: { map: { UNIT: { value: GIGABYTE }, QUANTITY: { from: output, divide: 1000, round: 1 } } }",
    "  seats: { map: { UNIT: { value: COUNT } }, aggregate: { every: 1d, take: distinct, of: user } }",
];
const FIRST: &str = "\
id,account,user,input,cached,output,time
r1,A-1,ann,3040,1000,500,2026-03-04T10:00:00Z
r2,A-2,bob,9000,0,100,2026-03-04T11:00:00Z
";
const SECOND: &str = "\
id,account,user,input,cached,output,time
r2,A-2,bob,9000,0,100,2026-03-04T11:00:00Z
r3,A-1,cy,40,0,0,2026-03-04T12:00:00Z
";
const TESTS: &str = "\
tests:
  cached-tokens-are-not-input:
    stream: usage
    given:
      - { id: r1, account: A1, user: u, input: 3000, cached: 1000, output: 0, time: 2026-03-04T10:00:00Z }
      - { id: r2, account: A1, user: u, input: 500, cached: 0, output: 7000, time: 2026-03-04T11:00:00Z }
    expect:
      - { AccountNumber: A1 }
      - { UOM: MEGABYTE, Quantity: 2.50, StartDateTime: '2026-03-04T11:00:00+01:00', Description: null }
      - { UOM: GIGABYTE, Quantity: 7 }
";

fn with_files(destination: Destination) -> Bench {
    let bench = Bench::new();
    bench.meter(destination, &[&STREAM]);
    bench.write("first.csv", FIRST);
    bench.write("second.csv", SECOND);
    bench
}

fn edit(bench: &Bench, change: impl Fn(String) -> String) {
    bench.write("meterpost.yaml", change(bench.read("meterpost.yaml")));
}

fn swap_charges(config: String) -> String {
    let marked = config.replace("from: uncached", "from: OTHER");
    marked
        .replace("from: output", "from: uncached")
        .replace("OTHER", "output")
}

#[test]
fn swapping_two_charges_fails_their_test_and_the_layer() {
    let bench = with_files(Destination::Usage);
    // An age would fail a test as it grows old.
    edit(&bench, |config| config.replace("36500d", "1d") + TESTS);
    bench.run("check").exits(0).says("1 test passed.");
    edit(&bench, swap_charges);
    let failed = bench
        .run("check")
        .exits(1)
        .says("the test `cached-tokens-are-not-input` fails");
    let failed = failed.says("expected  { Quantity: 7, UOM: GIGABYTE }");
    failed
        .says(r#""UOM":"MEGABYTE","Quantity":7,"#)
        .says("1 of 1 test failed.");
    let result = bench.run("check --json").exits(1).json().remove(0);
    assert_eq!(
        json!([result["ok"], result["tests"][0]["ok"]]),
        json!([false, false])
    );
    bench.run("layer out").exits(1).says("fails");
    assert!(!bench.path("out").exists() && !bench.path(".meterpost").exists());
    assert_eq!(bench.writes(), 0);
}

#[test]
fn a_test_fails_on_any_record_or_rejection_that_it_does_not_expect() {
    let bench = Destination::Usage.bench(&[]);
    bench.write(
        "data/usage.csv",
        usage(1..=2) + "e3,A-0,MEGABYTE,x,2026-03-04T10:00:00Z\n",
    );
    let config = bench.read("meterpost.yaml");
    let check = |settings: &str, exit| {
        bench.write(
            "meterpost.yaml",
            format!("{config}tests:\n  t: {{ stream: usage, {settings} }}\n"),
        );
        bench.run("check").exits(exit)
    };
    let file = "given: data/usage.csv";
    check(
        &format!("{file}, rejected: 1, expect: [{{ Quantity: 2 }}, {{ Quantity: 1 }}]"),
        0,
    );
    check(
        &format!("{file}, expect: [{{ Quantity: 2 }}, {{ Quantity: 1 }}]"),
        1,
    )
    .says("rejected  line 4: Quantity");
    check(
        &format!("{file}, rejected: 1, expect: [{{ Quantity: 2 }}]"),
        1,
    )
    .says("and got 2 sent");
    check(
        &format!("{file}, rejected: 1, expect: [{{ Quantity: 2 }}, {{ Quantity: 2 }}]"),
        1,
    );
    check(
        &format!("{file}, rejected: 1, expect: [{{ Quantiti: 2 }}, {{}}]"),
        1,
    );
    check("given: gone.csv, expect: []", 1).says("cannot read");
    check("given: [], expect: []", 2).says("at least one record or file");
    check(file, 2).says("`expect` is missing");
}

#[test]
fn every_example_carries_tests_that_pass() {
    let examples = files_under(&Path::new(env!("EMBEDDED")).join("examples"));
    let configs = examples
        .iter()
        .filter(|path| path.ends_with("meterpost.yaml"));
    let bench = Bench::new();
    let check = |config: &std::path::PathBuf| {
        bench
            .run(&format!("check --config '{}'", config.display()))
            .exits(0)
            .says(" passed.")
    };
    assert!(configs.map(check).count() >= 4);
}

#[test]
fn several_files_are_previewed_as_a_run_bills_them() {
    let bench = with_files(Destination::Usage);
    let previewed = bench
        .run("preview usage first.csv second.csv --json")
        .exits(0);
    let summaries = json_lines(&previewed.stderr);
    assert_eq!(summaries[1]["records"]["duplicate"], 3);
    assert_eq!(
        summaries[1]["charges"],
        json!([
            { "charge": "input", "unit": "MEGABYTE", "records": 2, "quantity": "11.1" },
            { "charge": "output", "unit": "GIGABYTE", "records": 2, "quantity": "0.6" },
            { "charge": "seats", "unit": "COUNT", "records": 2, "quantity": "3" },
        ])
    );
    let mut shown: Vec<_> = previewed
        .json()
        .iter()
        .map(|it| it["Quantity"].to_string())
        .collect();
    shown.sort();
    bench.run("run usage first.csv second.csv").exits(0);
    assert_eq!(shown, bench.billed());
}

fn swapped_charges_show_for_each_account_the_largest_first(destination: Destination) {
    let bench = with_files(destination);
    bench.write("old.yaml", bench.read("meterpost.yaml"));
    let against = "preview usage first.csv second.csv --against old.yaml";
    bench.run(against).exits(0).says("Both bill the same");
    edit(&bench, |config| {
        swap_charges(config).replace("  usage:\n", "  tokens:\n    was: usage\n")
    });
    let against = against.replace("usage", "tokens");
    bench.run(&against).exits(1).says("4 differences");
    let changes = bench.run(&format!("{against} --json")).exits(1).json();
    let line = |change: &serde_json::Value| {
        let names = ["account", "charge", "old", "new", "difference"];
        names.map(|name| change[name].as_str().unwrap()).join(" ")
    };
    let mut lines: Vec<_> = changes.iter().map(line).collect();
    lines.chunks_mut(2).for_each(<[_]>::sort);
    assert_eq!(
        lines,
        [
            "A-2 input 9 0.1 -8.9",
            "A-2 output 0.1 9 8.9",
            "A-1 input 2.1 0.5 -1.6",
            "A-1 output 0.5 2.1 1.6"
        ]
    );
}

#[test]
fn a_corrected_record_counts_once_in_a_comparison() {
    let bench = Destination::Gotransverse.bench(&["on_existing: overwrite"]);
    bench.write("old.yaml", bench.read("meterpost.yaml"));
    edit(&bench, |config| {
        config.replace(
            "amount: quantity",
            "amount: { from: quantity, multiply: 2 }",
        )
    });
    bench.write("first.csv", usage([3]));
    bench.write("second.csv", usage([3]).replace(",3,", ",5,"));
    let compared = bench.run("preview usage first.csv second.csv --against old.yaml --json");
    let change = compared.exits(1).json().remove(0);
    assert_eq!(json!([change["old"], change["new"]]), json!(["5", "10"]));
}
