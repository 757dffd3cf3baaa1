use std::process::ExitCode;

use clap::Parser;
use meterpost_simulation::{Scenario, campaign, play};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Plays seeded histories of faults, and checks each against the vendors' books.
#[derive(Parser)]
struct Arguments {
    /// How many seeds to play
    #[arg(default_value_t = 1000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Default: one for each core
    #[arg(long)]
    threads: Option<usize>,
    /// Ends every history in a correction, and not only each fifth
    #[arg(long)]
    corrections: bool,
    /// Plays this seed alone, and prints its scenario, logs, receipts, ledger and books
    #[arg(long, value_name = "SEED")]
    replay: Option<u64>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let draw = match arguments.corrections {
        true => Scenario::correcting,
        false => Scenario::random,
    };
    let passed = if let Some(seed) = arguments.replay {
        let scenario = draw(seed);
        let history = play(&scenario, true);
        print!("{scenario}\n{}\n{}", history.dump, history.counts);
        for breach in &history.breaches {
            println!("{breach}");
        }
        history.breaches.is_empty()
    } else {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let campaign = campaign(
            arguments.from..arguments.from + arguments.seeds,
            arguments.threads.unwrap_or(cores),
            draw,
        );
        print!("{campaign}");
        campaign.failures.is_empty()
    };
    ExitCode::from(u8::from(!passed))
}
