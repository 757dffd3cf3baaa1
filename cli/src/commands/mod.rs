//! One module for each command: its `Arguments`, with their help, and `execute`.

mod adopt;
mod cancel;
mod check;
mod completions;
mod demo;
mod errors;
mod flush;
mod init;
mod layer;
mod preview;
mod reconcile;
mod replay;
mod report;
mod resolve;
mod restate;
mod resume;
mod run;
mod schema;
mod simulator;
mod statement;
mod status;
mod trace;
mod undo;

use anyhow::Result;

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Arguments),
    Init(init::Arguments),
    Check(check::Arguments),
    Preview(preview::Arguments),
    Run(run::Arguments),
    Flush(flush::Arguments),
    Status(status::Arguments),
    Trace(trace::Arguments),
    Report(report::Arguments),
    Errors(errors::Arguments),
    Replay(replay::Arguments),
    Resolve(resolve::Arguments),
    Resume(resume::Arguments),
    Cancel(cancel::Arguments),
    Undo(undo::Arguments),
    Restate(restate::Arguments),
    Reconcile(reconcile::Arguments),
    Adopt(adopt::Arguments),
    Simulator(simulator::Arguments),
    Schema(schema::Arguments),
    Completions(completions::Arguments),
    Layer(layer::Arguments),
}

impl Command {
    pub async fn execute(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Demo(arguments) => demo::execute(arguments, context).await,
            Self::Init(arguments) => init::execute(arguments, context),
            Self::Check(arguments) => check::execute(arguments, context).await,
            Self::Preview(arguments) => preview::execute(arguments, context).await,
            Self::Run(arguments) => run::execute(arguments, context).await,
            Self::Flush(arguments) => flush::execute(arguments, context).await,
            Self::Status(arguments) => status::execute(arguments, context).await,
            Self::Trace(arguments) => trace::execute(arguments, context).await,
            Self::Report(arguments) => report::execute(arguments, context).await,
            Self::Errors(arguments) => errors::execute(arguments, context).await,
            Self::Replay(arguments) => replay::execute(arguments, context).await,
            Self::Resolve(arguments) => resolve::execute(arguments, context).await,
            Self::Resume(arguments) => resume::execute(arguments, context).await,
            Self::Cancel(arguments) => cancel::execute(arguments, context).await,
            Self::Undo(arguments) => undo::execute(arguments, context).await,
            Self::Restate(arguments) => restate::execute(arguments, context).await,
            Self::Reconcile(arguments) => reconcile::execute(arguments, context).await,
            Self::Adopt(arguments) => adopt::execute(arguments, context).await,
            Self::Simulator(arguments) => simulator::execute(arguments, context).await,
            Self::Schema(arguments) => schema::execute(arguments, context),
            Self::Completions(arguments) => completions::execute(arguments, context),
            Self::Layer(arguments) => layer::execute(arguments, context).await,
        }
    }
}
