//! One module for each command: its `Arguments`, with their help, and `execute`.

mod resume;
mod run;

use anyhow::Result;

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    Run(run::Arguments),
    Resume(resume::Arguments),
}

impl Command {
    pub async fn execute(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Run(arguments) => run::execute(arguments, context).await,
            Self::Resume(arguments) => resume::execute(arguments, context).await,
        }
    }
}
