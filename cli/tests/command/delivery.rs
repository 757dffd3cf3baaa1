//! What every destination does with a file.

use crate::bench::outcomes;
use crate::destination::{Destination, for_each_destination, once_each, usage};

for_each_destination!(a_file_is_billed_once);

fn a_file_is_billed_once(destination: Destination) {
    let bench = destination.bench(&[]);
    bench.write("usage.csv", usage(1..=120));
    let receipt = bench.run("run usage usage.csv --json").exits(0).receipt();
    assert_eq!(outcomes(&receipt), "120 delivered");
    assert_eq!(receipt["quantity"]["MEGABYTE"]["delivered"], "7260");
    assert_eq!(bench.billed(), once_each(1..=120));
    assert_eq!(bench.state_lines("receipts"), [receipt]);
    assert_eq!(bench.simulator.violations(), []);
}
