//! Exit statuses, pipes and terminals.

use std::io::pipe;

use crate::bench::{Ran, json_lines};
use crate::destination::{Destination, once_each, usage};

#[test]
fn a_wrong_call_exits_with_2_and_leaves_no_trace() {
    let bench = Destination::Usage.bench(&[]);
    bench.write("usage.csv", usage(1..=3));
    bench
        .run("run usgae usage.csv")
        .exits(2)
        .says("did you mean `usage`?");
    bench
        .run("run usage usage.csv missing.csv")
        .exits(2)
        .says("cannot read missing.csv");
    bench.run("run usage .").exits(2).says("it is a folder");
    bench.run("run usage").exits(2);
    let error = bench
        .run("run usage usage.csv --json --config other.yaml")
        .exits(2)
        .stderr;
    assert_eq!(json_lines(&error)[0]["mistakes"][0]["file"], "other.yaml");
    let error = bench.run("run usage --json").exits(2).stderr;
    assert!(
        json_lines(&error)[0]["error"]
            .to_string()
            .contains("<FILE>")
    );
    let mut without_secret = bench.command("run usage usage.csv");
    let output = without_secret.env_remove("METERPOST_SECRET_ZUORA").output();
    Ran::from(output.unwrap())
        .exits(2)
        .says("set METERPOST_SECRET_ZUORA");
    assert!(!bench.path(".meterpost").exists());
}

#[test]
fn a_receipt_reads_as_a_table() {
    let bench = Destination::Usage.bench(&[]);
    bench.write(
        "usage.csv",
        usage([1000, 20]) + "e3,,GB,0.5,2026-03-04T10:00:00Z\n",
    );
    let shown = bench.run("run usage usage.csv").exits(1).stdout;
    let id = bench.state_lines("receipts")[0]["run"].take();
    let expected = "\
usage.csv → usage: complete (run ID)
            read  delivered  rejected
  records      3          2         1
  GB         0.5          0       0.5
  MEGABYTE  1020       1020         0
  2 records went unchecked, as the vendor's catalog could not tell.
  Next: meterpost errors ID
";
    assert_eq!(shown.replace(id.as_str().unwrap(), "ID"), expected);
}

#[test]
fn a_closed_pipe_is_no_failure_and_ends_no_delivery() {
    let bench = Destination::Usage.bench(&[]);
    bench.write("usage.csv", usage(1..=600));
    for words in [
        "preview usage usage.csv",
        "run usage usage.csv",
        "status",
        "completions zsh",
    ] {
        let (_, closed) = pipe().unwrap();
        let ran = Ran::from(bench.command(words).stdout(closed).output().unwrap());
        assert_eq!(ran.exits(0).stderr, "");
    }
    assert_eq!(bench.billed(), once_each(1..=600));
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_is_lost_is_a_failure() {
    let bench = Destination::Usage.bench(&[]);
    bench.write("usage.csv", usage(1..=3));
    let full = std::fs::File::options()
        .write(true)
        .open("/dev/full")
        .unwrap();
    let output = bench
        .command("preview usage usage.csv")
        .stdout(full)
        .output();
    Ran::from(output.unwrap())
        .exits(1)
        .says("cannot write the output");
}

#[cfg(unix)]
#[test]
fn users_text_cannot_drive_a_terminal() {
    let (bench, escapes) = (Destination::Usage.bench(&[]), "\u{1b}[2J\u{9b}1m\u{202e}\r");
    let name = format!("a{escapes}.csv");
    let rows = usage(1..=2).replace("MEGABYTE,1,", "M\u{9b}1m\u{202e}B,1,");
    bench.write(
        &name,
        rows.replace("MEGABYTE,2,", &format!("\"M{escapes}B\",\"x{escapes}y\",")),
    );
    let with_file =
        ["run usage", "preview usage", "init --to zuora"].map(|words| format!("{words} '{name}'"));
    for words in with_file
        .into_iter()
        .chain(["status".into(), format!("run '{escapes}' x")])
    {
        for option in ["", "--json"] {
            let ran = bench.run(&format!("{words} {option}"));
            let shown = ran.stdout + &ran.stderr;
            assert!(shown.contains("\\u"), "{words:?}: {shown:?}");
            assert!(
                !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']),
                "{words:?}: {shown:?}"
            );
        }
    }
    assert_eq!(
        bench.run("status --json").json()[0]["recent"][0]["source"],
        *name
    );
}
