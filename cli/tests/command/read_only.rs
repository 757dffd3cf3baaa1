//! A state folder that its reader may not write to, such as a backup or another user's.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use rusqlite::Connection;

use crate::bench::{Bench, Ran};
use crate::destination::{Destination, once_each, usage};

const NOBODY: u32 = 65534;

fn chmod(bench: &Bench, mode: &str, path: &str) {
    let mut chmod = bench.program("/bin/chmod");
    assert!(chmod.args(["-R", mode, path]).status().unwrap().success());
}

/// Permissions do not bind root, who reads as another user, with a copy that this user can reach.
fn as_reader(bench: &Bench, words: &str) -> Ran {
    let mut command = bench.command(words);
    if bench.path(".").metadata().unwrap().uid() == 0 {
        let copy = bench.path("meterpost");
        if !copy.exists() {
            let mut cp = bench.program("/bin/cp");
            assert!(
                cp.arg(command.get_program())
                    .arg(&copy)
                    .status()
                    .unwrap()
                    .success()
            );
        }
        command = bench.program(copy.to_str().unwrap());
        command.args(words.split(' ')).uid(NOBODY).gid(NOBODY);
    }
    command.output().unwrap().into()
}

fn assert_readable(bench: &Bench, run: &str) {
    bench.write("more.csv", usage([9]));
    chmod(bench, "a+rX", ".");
    chmod(bench, "a-w", ".meterpost");
    as_reader(bench, "status").exits(0).says(run);
    as_reader(bench, "trace e2").exits(0).says(run);
    as_reader(bench, "report --json")
        .exits(0)
        .says(r#""delivered":3"#);
    as_reader(bench, "run usage more.csv")
        .exits(1)
        .says("Permission denied");
    chmod(bench, "u+w", ".meterpost");
    assert_eq!(bench.billed(), once_each(1..=3));
}

#[test]
fn a_ledger_that_nobody_has_open_is_read() {
    let bench = Destination::Usage.bench(&[]);
    let run = bench.run_file(usage(1..=3), 0);
    assert_readable(&bench, &run);
}

#[test]
fn commits_that_are_only_in_the_write_ahead_log_are_read() {
    let bench = Destination::Usage.bench(&[]);
    bench.run("status").exits(0);
    // While this is open, no command moves the log into the ledger's own file.
    let other = Connection::open(bench.path(".meterpost/ledger.sqlite")).unwrap();
    other
        .query_row("SELECT count(*) FROM documents", [], |_| Ok(()))
        .unwrap();
    let run = bench.run_file(usage(1..=3), 0);
    assert!(
        bench
            .path(".meterpost/ledger.sqlite-wal")
            .metadata()
            .unwrap()
            .len()
            > 0
    );
    assert_readable(&bench, &run);

    fs::remove_file(bench.path(".meterpost/ledger.sqlite-shm")).unwrap();
    assert_readable(&bench, &run);
}
