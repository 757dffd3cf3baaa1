//! `meterpost completions`.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::context::Context;
use crate::exit::Exit;

const EXAMPLES: &str = "\
Examples:
  meterpost completions bash > ~/.local/share/bash-completion/completions/meterpost
  meterpost completions zsh > ~/.zfunc/_meterpost
  meterpost completions fish > ~/.config/fish/completions/meterpost.fish";

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    shell: Shell,
}

pub fn execute(Arguments { shell }: Arguments, context: &Context) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut crate::Arguments::command(),
        "meterpost",
        &mut script,
    );
    if context.out.is_json() {
        context
            .out
            .json(&serde_json::json!({ "script": str::from_utf8(&script)? }));
    } else {
        context.out.raw(&script);
    }
    Ok(Exit::Well)
}
