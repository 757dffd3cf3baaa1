//! `fields`, `charges` and `split`, from a file to the vendor's books.

use serde_json::{Value, json};

use crate::bench::{Bench, outcomes};
use crate::destination::{Destination, for_each_destination};
use crate::operate::text;

for_each_destination!(
    tokens_less_cached_are_billed_once_under_any_key,
    calls_are_billed_in_increments_of_six_seconds,
    sessions_are_cut_at_a_months_end_and_a_change_of_clocks,
    pieces_are_summed_in_their_own_months,
);

pub const KEYS: [&[&str]; 3] = [
    &["key: [id]"],
    &["key: content"],
    &["key: source", "max_rejected: 9"],
];
const TOKENS: &str = "\
id,account,input,cached,output,time
r1,A-1,3000,1000,500,2026-03-04T10:00:00Z
r2,A-2,7250,250,0,2026-03-04T11:00:00Z
r3,A-1,9000,n/a,1250,2026-03-04T12:00:00Z
";
const LLM: [&str; 5] = [
    "fields: { uncached: input - cached }",
    "map: { ACCOUNT, START: time }",
    "charges:",
    "  input: { map: { UNIT: { value: MEGABYTE }, QUANTITY: { from: uncached, divide: 1000 } } }",
    "  output: { where: { output: { above: 0 } }, map: { UNIT: { value: GIGABYTE }, QUANTITY: { from: output, divide: 1000 } } }",
];
const VM: [&str; 3] = [
    "split: { from: started, to: stopped, every: 1d }",
    "fields: { minutes: 'ceil(seconds(started, stopped) / 60)' }",
    "map: { ACCOUNT, UNIT: { value: MINUTE }, QUANTITY: minutes, START: started }",
];

impl Destination {
    /// Puts the vendor's own names for `ACCOUNT`, `UNIT`, `QUANTITY` and `START`.
    pub fn metered(self, name: &str, settings: &[&str]) -> String {
        let names = match self {
            Self::Usage => ["AccountNumber: account", "UOM", "Quantity", "StartDateTime"],
            Self::ActiveRating => [
                "accountNumber: account, tag: { template: 'AccountNumber:{account}' }",
                "unitOfMeasure",
                "quantity",
                "startDateTime",
            ],
            Self::Gotransverse => [
                "service_resource_identifier: account, description: { value: Data }",
                "usage_uom",
                "usage_amount",
                "start_time",
            ],
        };
        let words = ["ACCOUNT", "UNIT", "QUANTITY", "START"]
            .into_iter()
            .zip(names);
        words.fold(self.stream(name, settings), |text, (word, name)| {
            text.replace(word, name)
        })
    }
}

impl Bench {
    /// The stream `usage`, at a tenant in Berlin.
    pub fn meter(&self, destination: Destination, settings: &[&[&str]]) {
        self.streams(&destination.metered("usage", &settings.concat()));
        let config = self
            .read("meterpost.yaml")
            .replace("timezone: UTC", "timezone: Europe/Berlin");
        self.write("meterpost.yaml", config);
    }

    /// Each record in the books as `START QUANTITY`, in order.
    fn dated(&self) -> Vec<String> {
        let books = self.simulator.books().into_iter();
        let mut lines: Vec<_> = books
            .map(|it| format!("{} {}", it.start, it.quantity))
            .collect();
        lines.sort();
        lines
    }
}

fn metering(destination: Destination, settings: &[&[&str]]) -> Bench {
    let bench = Bench::new();
    bench.meter(destination, settings);
    bench
}

fn tokens_less_cached_are_billed_once_under_any_key(destination: Destination) {
    for key in KEYS {
        let bench = metering(destination, &[&LLM, key]);
        bench.write("usage.csv", TOKENS);
        let receipt = bench.run("run usage usage.csv --json").exits(1).receipt();
        assert_eq!(outcomes(&receipt), "4 delivered, 1 filtered, 1 rejected");
        assert_eq!(
            (&receipt["rows"], &receipt["records"]["read"]),
            (&json!(3), &json!(6))
        );
        assert_eq!(receipt["quantity"]["MEGABYTE"]["delivered"], "9");
        assert_eq!(bench.billed(), ["0.5", "1.25", "2", "7"]);
        assert_eq!(
            bench.deliver("usage.csv", 1),
            "4 duplicate, 1 filtered, 1 rejected"
        );

        let run = text(&receipt["run"]);
        let errors = bench.errors_csv(&run);
        assert!(
            errors.contains(",meterpost_charge,meterpost_reason,") && errors.contains(",input,")
        );
        // Only the error's own charge goes again, whatever else the fix changes.
        let fixed = errors.replace("n/a,1250", "4000,7777");
        assert_eq!(bench.replay(&run, &fixed, 0), "1 delivered", "{key:?}");
        assert_eq!(bench.replay(&run, &fixed, 0), "1 duplicate", "{key:?}");
        bench.run(&format!("errors {run}")).says("has 0 rejected");
        assert_eq!(bench.billed(), ["0.5", "1.25", "2", "5", "7"]);
        assert_eq!(
            bench.reconcile("--account A-1,A-2", 0)["counts"]["matched"],
            5
        );
    }
}

fn calls_are_billed_in_increments_of_six_seconds(destination: Destination) {
    let bench = metering(
        destination,
        &[&[
            "fields: { minutes: 'ceil(seconds(answered, ended) / 6) * 6 / 60' }",
            "map: { ACCOUNT, UNIT: { value: MINUTE }, QUANTITY: minutes, START: answered }",
        ]],
    );
    let call = |ended| json!({ "id": ended, "account": "A-1", "answered": "2026-03-04T10:00:00Z", "ended": format!("2026-03-04T10:{ended}Z") });
    let calls =
        ["00:01", "00:06", "00:06.001", "01:00", "01:01", "59:59"].map(|it| call(it).to_string());
    bench.write("calls.jsonl", calls.join("\n"));
    assert_eq!(bench.deliver("calls.jsonl", 0), "6 delivered");
    assert_eq!(bench.billed(), ["0.1", "0.1", "0.2", "1", "1.1", "60"]);
}

fn sessions_are_cut_at_a_months_end_and_a_change_of_clocks(destination: Destination) {
    for key in KEYS {
        let bench = metering(destination, &[&VM, key]);
        let rows = "id,account,started,stopped\ns1,A-1,2026-03-28T23:29:30+01:00,2026-04-01T00:10:01+02:00\n";
        bench.write("usage.csv", rows);
        assert_eq!(bench.deliver("usage.csv", 0), "5 delivered");
        assert_eq!(bench.deliver("usage.csv", 0), "5 duplicate");
        let days = [
            "2026-03-28T22:29:30Z 31",
            "2026-03-28T23:00:00Z 1380",
            "2026-03-29T22:00:00Z 1440",
            "2026-03-30T22:00:00Z 1440",
            "2026-03-31T22:00:00Z 11",
        ];
        assert_eq!(bench.dated(), days, "{key:?}");
    }
}

fn pieces_are_summed_in_their_own_months(destination: Destination) {
    let monthly = ["aggregate: { every: 1mo, cycle_day: 1 }"];
    let bench = metering(destination, &[&VM, &monthly]);
    let session = |id, started, stopped| {
        format!(
            "<vm><id>{id}</id><account>A-1</account><started>{started}</started><stopped>{stopped}</stopped></vm>"
        )
    };
    let long = session(
        "s1",
        "2026-03-29T00:00:00+01:00",
        "2026-04-01T00:10:00+02:00",
    );
    let short = session("s2", "2026-03-31T21:58:00Z", "2026-03-31T22:03:00Z");
    bench.write("vms.xml", format!("<vms>{long}{short}</vms>"));
    bench.run("run usage vms.xml").exits(0);
    // In March, a day of 23 hours, two of 24, and two minutes.
    assert_eq!(
        bench.dated(),
        ["2026-03-28T23:00:00Z 4262", "2026-03-31T22:00:00Z 13"]
    );
}

const OPEN: &str = "\
id,account,started,stopped
s1,A-1,2026-03-04T22:00:00Z,never
s2,A-2,2026-03-10T22:30:00Z,never
";

#[test]
fn a_session_that_gets_its_end_in_a_replay_is_split_and_billed_once() {
    for key in KEYS {
        let bench = metering(Destination::Usage, &[&VM, key]);
        let run = bench.run_file(OPEN, 1);
        let errors = bench.errors_csv(&run);
        let only = |id: &str, end: &str| {
            let lines = errors.lines().enumerate();
            let kept = lines.filter(|(number, line)| *number == 0 || line.starts_with(id));
            kept.map(|(_, line)| line.replacen("never", end, 1) + "\n")
                .collect::<String>()
        };
        bench.simulator.set_unknown(["A-1"]);
        bench.write("first.csv", only("s1", "2026-03-04T23:20:00Z"));
        let refused = bench
            .run(&format!("replay {run} first.csv --json"))
            .exits(1)
            .receipt();
        assert_eq!(outcomes(&refused), "2 rejected");
        let second = only("s2", "2026-03-10T23:05:00Z");
        assert_eq!(bench.replay(&run, &second, 0), "2 delivered");
        assert_eq!(bench.replay(&run, &second, 0), "2 duplicate");

        // The pieces that one replay added do not settle those of another.
        bench.simulator.set_unknown([""; 0]);
        let again = bench.run(&format!("replay {} --json", text(&refused["run"])));
        assert_eq!(outcomes(&again.exits(0).receipt()), "2 delivered");
        bench.run(&format!("errors {run}")).says("has 0 rejected");

        // Fixed a second time, on another day, it is still the one session.
        let moved = only("s2", "2026-03-20T22:40:00Z").replace("03-10T22:30", "03-20T22:30");
        bench.write("moved.csv", moved);
        bench
            .run(&format!("replay {run} moved.csv"))
            .says("complete");
        assert_eq!(bench.billed(), ["5", "20", "30", "60"], "{key:?}");
    }
}

#[test]
fn an_error_names_its_piece_and_a_replay_bills_what_a_fix_adds_beyond_it() {
    for key in KEYS {
        let bench = metering(Destination::Usage, &[&VM, key, &["not_before: 2026-03-05"]]);
        let rows = "id,account,started,stopped\ns1,A-1,2026-03-04T22:00:00Z,2026-03-04T23:20:00Z\n";
        let run = bench.run_file(rows, 1);
        let error = bench.run(&format!("errors {run} --json")).json().remove(0);
        assert_eq!(error["piece"], "2026-03-04T00:00:00+01:00");

        bench.meter(Destination::Usage, &[&VM, key]);
        let fixed =
            bench
                .errors_csv(&run)
                .replacen("2026-03-04T22:00:00Z", "2026-03-03T22:53:00Z", 1);
        assert_eq!(bench.replay(&run, fixed, 0), "2 delivered");
        assert_eq!(bench.billed(), ["7", "20", "1440"], "{key:?}");
    }
}

#[test]
fn a_change_that_gives_old_usage_new_keys_is_refused() {
    let tokens = TOKENS.replace("n/a", "0");
    let bench = metering(Destination::Usage, &[&LLM]);
    bench.run_file(&tokens, 0);
    let refuses = |settings: &[&[&str]], cause: &str| {
        bench.meter(Destination::Usage, settings);
        bench
            .run("run usage usage.csv")
            .exits(1)
            .says(cause)
            .says("could be billed again");
    };
    let renamed = LLM[3].replace("input:", "prompt:");
    refuses(
        &[&LLM[..3], &[&renamed, LLM[4]]],
        "the charge `prompt` is new",
    );
    let plain = "map: { ACCOUNT, UNIT: { value: MEGABYTE }, QUANTITY: input, START: time }";
    refuses(&[&[plain]], "no longer has `charges`");
    let other_key = "fields: { id: upper(id), uncached: input - cached }";
    refuses(
        &[&[other_key], &LLM[1..]],
        "what `key` is made from has changed",
    );

    bench.meter(Destination::Usage, &[&LLM[..4]]);
    assert_eq!(bench.deliver("usage.csv", 0), "3 duplicate");
    bench.meter(Destination::Usage, &[&LLM[..3], &[LLM[4], LLM[3]]]);
    assert_eq!(bench.deliver("usage.csv", 0), "5 duplicate, 1 filtered");
    bench.meter(
        Destination::Usage,
        &[&LLM[..3], &[&renamed, "not_before: 2026-03-05"]],
    );
    bench.write(
        "later.csv",
        tokens.replace("03-04T12", "03-05T12").replace("r3", "r4"),
    );
    assert_eq!(bench.deliver("later.csv", 1), "1 delivered, 2 rejected");
}

#[test]
fn time_that_was_billed_in_longer_pieces_is_not_billed_again() {
    let session = "id,account,started,stopped\ns1,A-1,2026-03-04T22:00:00Z,2026-03-06T10:00:00Z\n";
    let monthly = "split: { from: started, to: stopped, every: 1mo, cycle_day: 1 }";
    for (before, refusal) in [
        (
            &[monthly][..],
            "`split` has changed from every month from day 1 in Europe/Berlin to every day",
        ),
        (&[], "may have been billed whole"),
    ] {
        let bench = metering(Destination::Usage, &[before, &VM[1..]]);
        bench.run_file(session, 0);
        bench.meter(Destination::Usage, &[&VM, &["not_before: 2026-03-05"]]);
        bench.run("run usage usage.csv").exits(1).says(refusal);
        assert_eq!(bench.billed(), ["2160"]);
    }
}

#[test]
fn lost_keys_are_adopted_under_any_key() {
    for key in KEYS {
        let bench = metering(Destination::Usage, &[&LLM, key]);
        bench.run_file(TOKENS.replace("n/a", "0"), 0);
        std::fs::remove_dir_all(bench.path(".meterpost")).unwrap();
        bench.run("adopt usage --from 2026-03-01").exits(0);
        assert_eq!(
            bench.deliver("usage.csv", 0),
            "5 duplicate, 1 filtered",
            "{key:?}"
        );
    }
}

/// Each traced record as its charge or piece, and the outcomes of its steps.
#[track_caller]
fn traced(bench: &Bench, words: &str, exit: i32) -> Vec<String> {
    let trace = bench
        .run(&format!("trace {words} --json"))
        .exits(exit)
        .json();
    let story = |record: &Value| {
        let steps = record["steps"].as_array().unwrap().iter();
        let outcomes: Vec<_> = steps.map(|step| text(&step["outcome"])).collect();
        let part = record.get("charge").unwrap_or(&record["piece"]);
        format!("{}: {}", text(part), outcomes.join(", "))
    };
    trace[0]["records"]
        .as_array()
        .unwrap()
        .iter()
        .map(story)
        .collect()
}

#[test]
fn a_key_is_traced_to_each_of_its_records_and_is_settled_when_all_are() {
    let bench = metering(Destination::Usage, &[&LLM]);
    let run = bench.run_file(TOKENS, 1);
    assert_eq!(
        traced(&bench, "r2", 0),
        ["input: delivered", "output: filtered"]
    );
    assert_eq!(
        traced(&bench, "r3", 1),
        ["input: rejected", "output: delivered"]
    );
    bench.replay(&run, bench.errors_csv(&run).replace("n/a,", "0,"), 0);
    assert_eq!(
        traced(&bench, "r3", 0),
        ["input: rejected, delivered", "output: delivered"]
    );

    let bench = metering(Destination::Usage, &[&VM]);
    let run = bench.run_file(OPEN, 1);
    let fixed = bench
        .errors_csv(&run)
        .replacen("never", "2026-03-04T23:20:00Z", 1);
    bench.replay(&run, fixed, 1);
    assert_eq!(
        traced(&bench, "s1", 0),
        [
            "2026-03-04T00:00:00+01:00: rejected, delivered",
            "2026-03-05T00:00:00+01:00: delivered"
        ]
    );
}

#[test]
fn enriched_rows_give_their_charges_once_under_any_key() {
    for key in KEYS {
        let bench = Bench::new();
        let biller = Destination::Usage.metered("usage", &[&LLM[..], key].concat());
        let account = "AccountNumber: 'SAPSBQueryResponse.externalObjectReferences[0].externalId'";
        bench.streams(&format!(
            "  enrich: {{ connection: sap, key: [id], query: customer, id: customer, fields: {{ customer: '4000000000 + account' }}, then: usage }}\n{}",
            biller.replace("AccountNumber: account", account)
        ));
        let rows = TOKENS
            .replace("n/a", "0")
            .replace("r1,A-1", "r1,999999")
            .replace("A-", "");
        bench.write("usage.csv", rows);
        let receipts = bench.run("run enrich usage.csv --json").exits(1).receipts();
        assert_eq!(outcomes(&receipts[1]), "3 delivered, 1 filtered");

        // The late row is the first of its hand-over, as another was of the earlier one.
        let run = text(&receipts[0]["run"]);
        let fixed = bench.errors_csv(&run).replacen("r1,999999", "r1,1", 1);
        assert_eq!(
            bench.replay(&run, fixed, 0),
            "1 delivered; 2 delivered",
            "{key:?}"
        );
        bench.run("run enrich usage.csv").exits(1);
        assert_eq!(bench.billed(), ["0.5", "1.25", "2", "7", "9"], "{key:?}");

        let both = [
            "input: delivered, delivered",
            "output: delivered, delivered",
        ];
        assert_eq!(traced(&bench, &bench.vendor_id("1.25"), 0), both, "{key:?}");
    }
}

#[test]
fn a_response_names_its_charge_and_is_a_row_of_its_own_further_on() {
    let bench = Bench::new();
    let audit = [
        "key: content",
        "map: { AccountNumber: { value: AUDIT }, UOM: charge, Quantity: { value: 1 }, StartDateTime: record.time }",
        "where: { status: delivered }",
    ];
    let usage = Destination::Usage.metered(
        "usage",
        &[&LLM[..], &["responses: { stream: audit }"]].concat(),
    );
    bench.streams(&(usage + &Destination::Usage.stream("audit", &audit)));
    bench.write("usage.csv", TOKENS);
    let run = text(&bench.run("run usage usage.csv --json").exits(1).receipts()[0]["run"]);
    let fixed = bench.errors_csv(&run).replace("n/a,", "0,");
    assert_eq!(bench.replay(&run, fixed, 0), "1 delivered; 1 delivered");
    let books = bench.simulator.books().into_iter();
    let mut audited: Vec<_> = books
        .filter(|it| it.account == "AUDIT")
        .map(|it| it.unit)
        .collect();
    audited.sort();
    assert_eq!(audited, ["input", "input", "input", "output", "output"]);
}
