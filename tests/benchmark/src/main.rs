//! Measures the release binaries, with the ledger, logs and result checks on. The vendors are
//! simulated in this process, which is not counted.

mod bill;
mod laptop;
mod process;
mod report;
mod sections;
mod stack;
mod streams;
mod usage;

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::sections::Section;

/// Prints meterpost's measured speed, memory and cost as Markdown tables.
#[derive(Parser)]
struct Arguments {
    /// Default: those that have targets
    sections: Vec<Section>,
    /// The size of the main file. Other inputs keep their proportion to it.
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,
    /// Runs this command, and adds a line with what it used
    #[arg(last = true, hide = true)]
    measure: Vec<OsString>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if !arguments.measure.is_empty() {
        std::process::exit(process::run_and_report(&arguments.measure)?);
    }
    ensure!(arguments.rows >= 10_000, "--rows is at least 10000");
    let sections = match &arguments.sections[..] {
        [] => Section::WITH_TARGETS,
        chosen => chosen,
    };
    tokio::runtime::Runtime::new()?.block_on(async {
        let mut report = report::Report::default();
        for section in sections {
            section.measure(arguments.rows, &mut report).await?;
        }
        Ok(())
    })
}
