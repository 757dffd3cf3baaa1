//! `meterpost schema`.

use anyhow::Result;

use crate::context::Context;
use crate::exit::Exit;

const SCHEMA: &str = include_str!(concat!(env!("EMBEDDED"), "/meterpost.schema.json"));

const EXAMPLES: &str = "\
Examples:
  meterpost schema > meterpost.schema.json

Then begin the configuration with:
  # yaml-language-server: $schema=meterpost.schema.json";

/// Print the configuration's JSON Schema, for editors
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {}

pub fn execute(_: Arguments, context: &Context) -> Result<Exit> {
    if context.out.is_json() {
        context
            .out
            .json(&serde_json::from_str::<serde_json::Value>(SCHEMA)?);
    } else {
        context.out.raw(SCHEMA.as_bytes());
    }
    Ok(Exit::Well)
}
