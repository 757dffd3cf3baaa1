//! `meterpost init`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use serde_json::json;

use crate::context::Context;
use crate::exit::Exit;
use crate::input::InputFile;
use crate::print::count;
use crate::proposal::{Proposal, Reading, Target};

const EXAMPLES: &str = "\
Examples:
  meterpost init usage.csv --to zuora
  meterpost init events.json --to gotransverse --records data.events
  meterpost init usage.xlsx --to zuora-active-rating --stream api-calls";

/// Propose a commented configuration from a sample file
///
/// It prints the proposal, and saves it unless the configuration exists. Each guess that you
/// should confirm, and each thing that a sample cannot show, is marked TODO.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    file: PathBuf,
    /// Where the records go
    #[arg(long, value_name = "VENDOR")]
    to: Target,
    /// The stream's name. It becomes part of each record's key, so choose one that lasts
    #[arg(long, default_value = "usage", value_parser = stream_name)]
    stream: String,
    #[command(flatten)]
    reading: Reading,
}

pub fn execute(arguments: Arguments, context: &Context) -> Result<Exit> {
    let out = &context.out;
    let file = InputFile::find(&arguments.file)?.with_folders(&context.config);
    let proposal = Proposal::new(&file, arguments.to, &arguments.stream, &arguments.reading)?;
    let (text, config) = (proposal.text(), context.config.display());
    let saved = match File::create_new(&context.config) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(false),
        created => created
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .map(|()| true),
    };
    let saved = saved.with_context(|| format!("cannot write {config}"))?;
    if out.is_json() {
        out.json(&json!({ "configuration": text, "todo": proposal.todo, "saved": saved }));
        return Ok(Exit::Well);
    }
    out.raw(text.as_bytes());
    out.aside("");
    out.aside(match saved {
        true => format!("Saved as {config}."),
        false => format!("{config} exists, so nothing was saved."),
    });
    let preview = context.command(&[
        "preview",
        &arguments.stream,
        &arguments.file.to_string_lossy(),
    ]);
    out.aside(format_args!(
        "Next: settle the {}, then run: {preview}",
        count(proposal.todo.len(), "TODO")
    ));
    Ok(Exit::Well)
}

fn stream_name(name: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let fits = (1..=64).contains(&name.len()) && name.bytes().all(is_allowed);
    fits.then(|| name.into())
        .ok_or("use 1 to 64 of A-Z, a-z, 0-9, `_` and `-`")
}
