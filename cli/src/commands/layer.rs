//! `meterpost layer`.

use std::path::PathBuf;

use anyhow::Result;

use crate::context::Context;
use crate::exit::Exit;

/// Check the configuration, and write the Lambda layer that carries it. `sam build` calls this.
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Arguments {
    folder: PathBuf,
}

pub fn execute(Arguments { folder }: Arguments, context: &Context) -> Result<Exit> {
    meterpost_aws::write_layer(&context.setup()?.config, &folder)?;
    Ok(Exit::Well)
}
