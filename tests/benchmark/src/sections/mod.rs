mod capacity;
mod cold_start;
mod corrections;
mod cost;
mod cpu;
mod earlier;
mod first_build;
mod formats;
mod interfaces;
mod limits;
mod memory;
mod meters;
mod small_runs;
mod statements;
mod wide;

use anyhow::Result;

use crate::report::Report;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Section {
    /// Records per CPU-second, beside the Python peer
    Cpu,
    /// Aggregates beside DuckDB, and their memory
    Meters,
    /// How much of what slow vendors allow is used
    Limits,
    /// Peak memory and time at ten times the rows
    Memory,
    /// One account's month out of ten times the rows
    Statements,
    /// Plans for `restate` and `undo`, beside the run
    Corrections,
    /// From exec to the first AWS call, beside boto3
    ColdStart,
    /// AWS calls and their cost, on the emulator
    Cost,
    /// A lost reply, runs of one record, and many small files
    SmallRuns,
    /// The ledger's units for a steady flow of messages, on the emulator
    Capacity,
    /// Records per CPU-second, beside the command that METERPOST_EARLIER names
    Earlier,
    /// CPU time of `sam build` in a fresh clone of the last commit
    FirstBuild,
    /// Each format, beside its crate alone
    Formats,
    /// Other mappings, vendors, inputs and commands
    Wide,
    /// A small and a large run on a ledger of fifty times the rows
    FullLedger,
    /// Each vendor and kind of meter through an S3 drop and SQS, on the emulator
    Interfaces,
}

impl Section {
    pub const WITH_TARGETS: &[Self] = &[
        Self::Cpu,
        Self::Meters,
        Self::Limits,
        Self::Memory,
        Self::Statements,
        Self::Corrections,
        Self::ColdStart,
        Self::Cost,
        Self::SmallRuns,
        Self::Capacity,
    ];

    pub async fn measure(self, rows: u64, report: &mut Report) -> Result<()> {
        match self {
            Self::Cpu => cpu::measure(rows, report).await,
            Self::Meters => meters::measure(rows * 2, report).await,
            Self::Limits => limits::measure(rows, report).await,
            Self::Memory => memory::measure(rows, report).await,
            Self::Statements => statements::measure(rows * 10, report).await,
            Self::Corrections => corrections::measure(rows, report).await,
            Self::ColdStart => cold_start::measure(report).await,
            Self::Cost => cost::measure(rows, report).await,
            Self::SmallRuns => small_runs::measure(rows / 100, report).await,
            Self::Capacity => capacity::measure(report).await,
            Self::Earlier => earlier::measure(rows / 2, report).await,
            Self::FirstBuild => first_build::measure(report).await,
            Self::Formats => formats::measure(rows / 5, report).await,
            Self::Wide => wide::measure(rows / 5, report).await,
            Self::FullLedger => wide::measure_full_ledger(rows, report).await,
            Self::Interfaces => interfaces::measure(rows / 10, report).await,
        }
    }
}
