//! Faults of a vendor, and what `on_error` makes of those that last.

use meterpost_simulator::{Fault, Faults, Stored};

use crate::bench::outcomes;
use crate::destination::{Destination, for_each_destination, once_each, row, usage};

for_each_destination!(
    each_passing_fault_ends_in_one_bill,
    spent_retries_fail_records_that_can_go_again,
    retries_can_be_turned_off,
    a_refusal_by_the_vendor_stops_the_stream_until_resume,
    a_bad_row_stops_the_stream_before_anything_is_sent,
    refused_credentials_pause_the_connection,
);

fn each_passing_fault_ends_in_one_bill(destination: Destination) {
    let error = |stored| Fault::ServerError {
        status: 503,
        stored,
    };
    let faults = [
        Fault::Throttled {
            retry_after_s: Some(0),
        },
        error(Stored::Nothing),
        error(Stored::Part),
        error(Stored::All),
        Fault::LostRequest,
        Fault::LostReply,
        Fault::Unreadable,
        Fault::PassingRows,
        Fault::UnclearRows { stored: true },
        Fault::UnclearRows { stored: false },
        Fault::ExpireToken,
    ];
    let bench = destination.bench(&[]);
    for (fault, last) in faults.into_iter().zip((9..).step_by(9)) {
        bench
            .simulator
            .script(destination.vendor(), [fault.clone()]);
        bench.write("usage.csv", usage(last - 8..=last));
        assert_eq!(bench.deliver("usage.csv", 0), "9 delivered", "{fault:?}");
        assert_eq!(bench.billed(), once_each(1..=last), "{fault:?}");
    }
    let stats = bench.simulator.stats();
    assert!(stats.zuora.faults + stats.gotransverse.faults >= 10);
    assert_eq!(bench.logged("usage/Success").len(), 99);
    assert_eq!(bench.simulator.violations(), []);
}

fn spent_retries_fail_records_that_can_go_again(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.write("usage.csv", usage([1]));
    let throttled = Fault::Throttled {
        retry_after_s: Some(0),
    };
    bench
        .simulator
        .script(destination.vendor(), vec![throttled; 4]);
    assert_eq!(bench.deliver("usage.csv", 1), "1 failed");
    assert_eq!(bench.writes(), 4);
    let statuses: Vec<_> = bench
        .state_lines("logs/usage/Error")
        .into_iter()
        .map(|line| line["status"].clone())
        .collect();
    assert_eq!(statuses, [429; 4]);
    assert_eq!(bench.logged("usage/Error")[0]["record"]["id"], "e1");

    assert_eq!(bench.deliver("usage.csv", 0), "1 delivered");
    assert_eq!(bench.billed(), ["1"]);
}

fn retries_can_be_turned_off(destination: Destination) {
    let bench = destination.bench(&["retry: { times: 0 }"]);
    bench.write("usage.csv", usage([1]));
    bench.simulator.set_faults(Faults {
        error_unstored: 1.0,
        on_reads: false,
        on_tokens: false,
        ..Faults::default()
    });
    assert_eq!(bench.deliver("usage.csv", 1), "1 failed");
    assert_eq!((bench.writes(), bench.billed().len()), (1, 0));
}

fn a_refusal_by_the_vendor_stops_the_stream_until_resume(destination: Destination) {
    let bench = destination.bench(&["on_error: stop"]);
    bench.config(
        &bench
            .read("meterpost.yaml")
            .replace("settle:", "concurrency: 1, settle:"),
    );
    bench.simulator.set_unknown(["KILOBYTE"]);
    let refused = "bad,A-1,KILOBYTE,999,2026-03-04T10:00:00Z\n";
    let good = (1..=500).map(row).collect::<String>();
    let good = good.replace("A-0", "A-1").replace("A-2", "A-1");
    bench.write("first.csv", usage([]) + refused + &good);
    bench.write("second.csv", usage(501..=504));
    let first = bench.run("run usage first.csv --json").exits(1).receipt();
    assert_eq!(first["records"]["rejected"], 1);
    // Active Rating refuses a whole request, and others go while it is halved to find the row.
    if destination != Destination::ActiveRating {
        assert!(first["records"]["pending"].as_u64() > Some(0), "{first}");
        assert_eq!(first["status"], "stopped");
    }
    let writes = bench.writes();

    let second = bench.run("run usage second.csv --json").exits(1).receipt();
    assert_eq!(
        (&second["status"], &*outcomes(&second)),
        (&"stopped".into(), "4 pending")
    );
    assert_eq!(bench.writes(), writes);
    bench
        .run("status")
        .exits(1)
        .says("Stream `usage` is stopped")
        .says("Next: meterpost resume usage");

    bench.run("resume usage").says("no longer stopped");
    assert_eq!(bench.billed(), once_each(1..=504));
    assert_eq!(bench.logged("usage/Error").len(), 1);
}

fn a_bad_row_stops_the_stream_before_anything_is_sent(destination: Destination) {
    let bench = destination.bench(&["on_error: stop"]);
    bench.write(
        "usage.csv",
        usage(1..=4) + "bad,A-1,MEGABYTE,,2026-03-04T10:00:00Z\n",
    );
    let stopped = bench.run("run usage usage.csv --json").exits(1).receipt();
    assert_eq!(stopped["status"], "stopped");
    assert_eq!(outcomes(&stopped), "1 rejected, 4 pending");
    assert_eq!(bench.state_lines("receipts").pop(), Some(stopped.clone()));

    // Repeating the command is no way around the stop.
    let again = bench.run("run usage usage.csv --json").exits(1).receipt();
    assert_eq!((&again["run"], bench.writes()), (&stopped["run"], 0));

    let resumed = bench.run("resume usage --json").exits(1).receipt();
    assert_eq!(outcomes(&resumed), "4 delivered, 1 rejected");
    assert_eq!(bench.billed(), once_each(1..=4));
    bench.run("resume usage").exits(0).says("is not stopped");
    bench.run("status").exits(0);
}

fn refused_credentials_pause_the_connection(destination: Destination) {
    let bench = destination.bench(&["retry: { times: 0 }"]);
    bench.write("usage.csv", usage(1..=4));
    let mut with_old_secrets = bench.command("run usage usage.csv --json");
    bench.simulator.rotate_secrets();
    let paused = crate::bench::Ran::from(with_old_secrets.output().unwrap())
        .exits(1)
        .receipt();
    assert_eq!(
        (&paused["status"], &*outcomes(&paused)),
        (&"waiting".into(), "4 pending")
    );
    bench
        .run("status")
        .exits(1)
        .says("is paused")
        .says("Next: meterpost check --connect");

    let resumed = bench.run("resume usage --json").exits(0).receipt();
    assert_eq!(resumed["run"], paused["run"]);
    assert_eq!(bench.billed(), once_each(1..=4));
    bench.run("status").exits(0);
    crate::delivery::assert_holds_no_secret(&bench);
}
