//! `meterpost layer`.

use std::path::PathBuf;

use anyhow::Result;

use crate::context::Context;
use crate::exit::Exit;
use crate::expectations::{print_results, run_tests};

/// Check and test the configuration, and write the Lambda layer that carries it. `sam build` calls this.
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Arguments {
    folder: PathBuf,
}

pub async fn execute(Arguments { folder }: Arguments, context: &Context) -> Result<Exit> {
    let setup = context.setup()?;
    let tests = run_tests(context, &setup).await?;
    print_results(&context.out, &tests);
    if tests.iter().any(|test| !test.ok) {
        return Ok(Exit::Attention);
    }
    meterpost_aws::write_layer(&setup.config, &folder)?;
    Ok(Exit::Well)
}
