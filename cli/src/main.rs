//! The meterpost command. It parses and prints; the engine decides.

mod commands;
mod context;
mod correction;
mod exit;
mod expectations;
mod export;
mod follow;
mod home;
mod input;
mod print;
mod progress;
mod proposal;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::context::{CONFIG_DEFAULT, Context};
use crate::exit::{Exit, wrong_call};
use crate::print::Output;

const _: () = meterpost_engine::safeguard::assert_no_switches();

const EXAMPLES: &str = "\
Examples:
  meterpost demo                          See it work, with no account anywhere
  meterpost init usage.csv --to zuora     Propose a configuration from a sample
  meterpost preview usage usage.csv       Show what would be sent
  meterpost run usage usage.csv           Send it
  meterpost status                        See what needs attention

Exit status:
  0  All is well
  1  Something was rejected, failed, refused, stopped or left in doubt, or differs
  2  The call or the configuration is wrong";

/// Posts usage to Zuora and Gotransverse. Each record is billed once, or listed with the reason why not.
#[derive(Parser)]
#[command(name = "meterpost", version, after_help = EXAMPLES, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The configuration
    #[arg(long, short, global = true, value_name = "FILE", default_value = CONFIG_DEFAULT)]
    #[arg(help_heading = "Global options")]
    config: PathBuf,
    /// Print JSON, one object a line
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
}

/// They wait for the disk. More only take memory.
const BLOCKING_THREADS_MAX: usize = 8;

fn main() -> ExitCode {
    // Handing each reply from one thread to another costs more than reading it.
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder
        .enable_all()
        .max_blocking_threads(BLOCKING_THREADS_MAX);
    builder
        .build()
        .expect("cannot start a runtime")
        .block_on(run())
}

async fn run() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() && std::env::args_os().any(|word| word == "--json") => {
            let text = error.to_string();
            let error = wrong_call(text.trim().trim_start_matches("error: "));
            return Exit::report(&error, &Output::new(true)).into();
        }
        Err(error) => error.exit(),
    };
    let context = Context {
        config: arguments.config,
        out: Output::new(arguments.json),
    };
    let ended = arguments.command.execute(&context).await;
    let ended = ended.and_then(|exit| context.out.finish().map(|()| exit));
    ended
        .unwrap_or_else(|error| Exit::report(&error, &context.out))
        .into()
}
