//! `demo`, `init`, `check`, `preview`, `simulator` and help.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde_json::{Value, json};

use crate::bench::{Bench, Ran, files_under, json_lines};
use crate::destination::{Destination, for_each_destination, usage};

for_each_destination!(
    preview_shows_what_a_run_sends,
    check_tries_the_credentials_with_reads
);

#[test]
fn the_demo_bills_every_example() {
    let bench = Bench::new();
    let mut lines = bench.run("demo --json").exits(0).json();
    let billed = lines.pop().unwrap()["billed"].take();
    let words = |sum: &Value| {
        ["vendor", "account", "quantity", "unit"]
            .map(|name| sum[name].as_str().unwrap())
            .join(" ")
    };
    assert_eq!(
        billed
            .as_array()
            .unwrap()
            .iter()
            .map(words)
            .collect::<Vec<_>>(),
        [
            "Gotransverse sim-0001 49.45 MEGABYTE",
            "Gotransverse sim-0002 719.25 MEGABYTE",
            "Gotransverse sim-0003 0.096 MEGABYTE",
            "Zuora A-00000001 1250 Each",
            "Zuora A-00000001 120.85 GB",
            "Zuora A-00000002 310 Each",
            "Zuora A-00000002 4.1 GB",
            "Zuora A-00000003 9040 Each",
            "Zuora A-00000003 0.375 GB",
            "Zuora A-00000011 1.78 Hour",
            "Zuora A-00000012 3.52 Hour",
            "Zuora A-00000017 79.5 kWh",
            "Zuora A-00000021 0.18 InputMTok",
            "Zuora A-00000021 0.039 OutputMTok",
            "Zuora A-00000021 3 Seat",
            "Zuora A-00000022 0.055 InputMTok",
            "Zuora A-00000022 1 Seat",
            "Zuora A-00000023 19.375 kWh",
            "Zuora A-00000042 1204.8 kWh",
        ]
    );
    bench
        .run("demo")
        .exits(0)
        .says("Line 9: Quantity needs a value")
        .says("1204.8")
        .says("2026-03-04 to 2026-03-05: clean");
    assert_eq!(files_under(&bench.path("")).len(), 0);

    // An example that the demo leaves out would go untested.
    let examples = files_under(&Path::new(env!("EMBEDDED")).join("examples"));
    for config in examples
        .iter()
        .filter(|path| path.ends_with("meterpost.yaml"))
    {
        let text = fs::read_to_string(config).unwrap();
        let is_run = |receipt: &Value| {
            text.contains(&format!("  {}:\n", receipt["stream"].as_str().unwrap()))
        };
        assert!(lines.iter().any(is_run), "{config:?}");
    }
}

#[test]
fn a_proposal_previews_its_own_sample() {
    for (target, quantity) in [
        ("zuora", "Quantity"),
        ("zuora-active-rating", "quantity"),
        ("gotransverse", "usage_amount"),
    ] {
        let bench = Bench::new();
        let sample = "Event ID;Customer no;Unit price;Unit;Qty: used;Start\n\
            e1;004217;9,99;MEGABYTE;1.234,5;2026-03-04T10:00:00Z\n\
            e2;004217;9,99;MEGABYTE;2,25;2026-03-04T11:00:00Z\n";
        bench.write("my usage.csv", sample);
        let ran = bench
            .run(&format!("init 'my usage.csv' --to {target}"))
            .exits(0);
        let ran = ran
            .says(r#"key: ["Event ID"]"#)
            .says("meterpost preview usage 'my usage.csv'");
        assert_eq!(ran.stdout, bench.read("meterpost.yaml"));
        let ran = bench
            .run("preview usage 'my usage.csv'")
            .exits(0)
            .says(r#""004217""#);
        assert_eq!(
            ran.json()[0][quantity].to_string().trim_matches('"'),
            "1234.5"
        );
    }
}

#[test]
fn a_proposal_finds_nested_fields_and_queries() {
    let bench = Bench::new();
    let event = r#"{"uuid":"u1","customer":{"ids":[7]},"metric":"GB","value":2,"at":1772618400}"#;
    bench.write(
        "events.json",
        format!(r#"{{"data":{{"events":[{event}]}}}}"#),
    );
    bench
        .run("init events.json --to zuora --records data.events --stream api")
        .exits(0);
    let record = bench
        .run("preview api events.json")
        .exits(0)
        .json()
        .remove(0);
    assert_eq!(
        (&record["AccountNumber"], &record["UOM"]),
        (&json!("7"), &json!("GB"))
    );

    bench
        .run("init events.json --to sap --records data.events -c sap.yaml")
        .exits(0);
    bench
        .run("preview usage events.json -c sap.yaml")
        .exits(0)
        .says("/customers/7");
}

#[test]
fn a_proposal_guesses_nothing_that_would_change_a_bill() {
    let bench = Bench::new();
    bench.write(
        "usage.csv",
        "account,unit,quantity,date\nA-1,GB,\"1,234\",03/04/2026\n",
    );
    bench
        .run("init usage.csv --to zuora")
        .exits(0)
        .says("key: content");
    for setting in ["date_format", "timezone", "decimal"] {
        bench
            .run("preview usage usage.csv")
            .exits(1)
            .says(&format!("`input.{setting}`"));
        bench.config(
            &bench
                .read("meterpost.yaml")
                .replace(&format!("      # {setting}:"), &format!("      {setting}:")),
        );
    }
    bench
        .run("preview usage usage.csv")
        .exits(0)
        .says("2026-04-03");

    // A day past the twelfth settles the order. What exists is never replaced.
    let before = bench.read("meterpost.yaml");
    bench.write(
        "usage.csv",
        "account,quantity,date\nA-1,1,03/04/2026\nA-1,1,03/25/2026\n",
    );
    let ran = bench
        .run("init usage.csv --to zuora")
        .exits(0)
        .says("nothing was saved");
    bench.write(
        "new.yaml",
        &ran.says("\n      date_format: MM/DD/YYYY").stdout,
    );
    assert_eq!(bench.read("meterpost.yaml"), before);
    bench.run("check -c new.yaml").exits(2).says("UOM");
}

#[test]
fn a_proposal_takes_no_charge_for_a_key() {
    let bench = Bench::new();
    bench.write(
        "usage.csv",
        "ACCOUNT_ID,UOM,QTY,STARTDATE,CHARGE_ID,EVENT_NAME\nA-1,GB,2,03/25/2026,C-1,call\n",
    );
    bench
        .run("init usage.csv --to zuora")
        .exits(0)
        .says("key: content")
        .says("StartDateTime: STARTDATE")
        .says("# ChargeNumber: CHARGE_ID");
}

#[test]
fn a_sample_whose_records_would_be_missed_gets_no_proposal() {
    let bench = Bench::new();
    bench.write("bare.csv", "A-1,5,2026-03-04\nA-2,6,2026-03-05\n");
    bench
        .run("init bare.csv --to zuora")
        .exits(1)
        .says("`--columns`");
    assert!(!bench.path("meterpost.yaml").exists());
}

#[test]
fn check_reports_all_mistakes_with_their_lines() {
    let bench = Bench::new();
    bench.run("check").exits(2).says("meterpost init");
    bench.streams(&Destination::Usage.stream("usage", &["on_eror: stop", "remember: soon"]));
    bench
        .run("check")
        .exits(2)
        .says("meterpost.yaml:11: unknown setting `on_eror`; did you mean `on_error`?")
        .says("2 mistakes");
    let report = bench.run("check --json").exits(2).json().remove(0);
    let lines: Vec<_> = report["mistakes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|mistake| &mistake["line"])
        .collect();
    assert_eq!(lines, [11, 12]);
}

fn check_tries_the_credentials_with_reads(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.run("check").exits(0).says("no mistakes");
    assert_eq!(bench.simulator.stats(), Default::default());
    bench.run("check --connect").exits(0).says("`sap` works");

    let mut with_old_secrets = bench.command("check --connect");
    bench.simulator.rotate_secrets();
    let ran = Ran::from(with_old_secrets.output().unwrap()).exits(1);
    assert_eq!(
        ran.stdout.matches("does not work").count(),
        3,
        "{}",
        ran.stdout
    );
    assert!(!ran.stdout.contains("simulated"));

    let without_secret = bench
        .command("check --connect")
        .env_remove("METERPOST_SECRET_SAP")
        .output();
    Ran::from(without_secret.unwrap())
        .exits(1)
        .says("set METERPOST_SECRET_SAP");
    assert_eq!((bench.writes(), bench.state_files("").len()), (0, 0));
}

fn preview_shows_what_a_run_sends(destination: Destination) {
    let bench = destination.bench(&[]);
    let bad = "b1,A-1,MEGABYTE,few,2026-03-04T10:00:00Z\nb2,,MEGABYTE,5,2026-03-04T10:00:00Z\nb3,A-1,MEGABYTE,many,2026-03-04T10:00:00Z\n";
    bench.write("usage.csv", usage([1, 2, 3, 1]) + bad);
    let ran = bench.run("preview usage usage.csv").exits(1);
    let mut shown = ran
        .says("2 records rejected (line 6, line 8)")
        .says("1 record rejected (line 7)")
        .json();
    let summary = json_lines(&bench.run("preview usage usage.csv --json").stderr).remove(0);
    assert_eq!(bench.simulator.stats(), Default::default());
    assert!(!bench.path(".meterpost").exists());

    let receipt = bench.run("run usage usage.csv --json").exits(1).receipt();
    assert_eq!(
        (&summary["records"], &summary["quantity"]),
        (&receipt["records"], &receipt["quantity"])
    );
    let books = bench.simulator.books().into_iter();
    let mut sent: Vec<Value> = books
        .map(|record| serde_json::from_str(&record.json).unwrap())
        .collect();
    shown.sort_by_key(Value::to_string);
    sent.sort_by_key(Value::to_string);
    assert_eq!((shown.len(), shown), (3, sent));
}

#[test]
fn the_simulator_serves_where_it_says() {
    let bench = Destination::Usage.bench(&[]);
    let mut simulator =
        bench.spawn(r#"simulator --port 0 --json --options '{"tenant_id":"4711"}'"#);
    let mut line = String::new();
    BufReader::new(simulator.stdout.take().unwrap())
        .read_line(&mut line)
        .unwrap();
    let served = json_lines(&line).remove(0);
    bench.config(
        &bench
            .read("meterpost.yaml")
            .replace(&bench.url, served["url"].as_str().unwrap()),
    );
    let secret = served["secrets"]["sap"].as_str().unwrap();
    let checked = bench
        .command("check --connect")
        .env("METERPOST_SECRET_SAP", secret)
        .output();
    simulator.kill().unwrap();
    simulator.wait().unwrap();
    Ran::from(checked.unwrap()).exits(0).says("4711");

    let taken = bench.url.rsplit(':').next().unwrap();
    bench
        .run(&format!("simulator --port {taken}"))
        .exits(2)
        .says("--port");
    bench
        .run(r#"simulator --options '{"fautls":{}}'"#)
        .exits(2)
        .says("fautls");
}

#[test]
fn every_command_has_help_with_examples_and_is_completed() {
    let bench = Bench::new();
    let help = bench.run("--help").exits(0).stdout;
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| !["", "help"].contains(name)).collect();
    assert!(names.contains(&"run"));
    let script = bench.run("completions bash").exits(0).stdout;
    for name in names {
        bench
            .run(&format!("{name} --help"))
            .exits(0)
            .says(&format!("  meterpost {name}"));
        assert!(script.contains(&format!("meterpost,{name})")), "{name}");
    }
    let schema: Value = serde_json::from_str(&bench.run("schema").exits(0).stdout).unwrap();
    assert!(schema["properties"]["streams"].is_object());
}

#[test]
fn init_asks_about_a_point_that_may_mark_thousands() {
    for (quantity, is_asked) in [("2.000", true), ("2.5", false), ("2000", false)] {
        let bench = Bench::new();
        let row = format!("e1;A-1;GB;{quantity};2026-03-04T10:00:00Z");
        bench.write(
            "usage.csv",
            format!("id;account;unit;quantity;time\n{row}\n"),
        );
        let proposal = bench.run("init usage.csv --to zuora").exits(0).stdout;
        assert_eq!(proposal.contains("# decimal:"), is_asked, "{proposal}");
    }
}

#[test]
fn a_configuration_that_cannot_be_read_is_one_mistake() {
    let bench = Bench::new();
    bench.write("meterpost.yaml", b"# M\xfcller\n");
    bench
        .run("check")
        .exits(2)
        .says("not in UTF-8")
        .says("has 1 mistake");
}
