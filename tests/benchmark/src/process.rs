//! What another process uses.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use wait4::Wait4;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Used {
    /// User and system.
    pub cpu_s: f64,
    pub wall_s: f64,
    pub peak_mib: f64,
}

pub struct Ended {
    pub used: Used,
    pub status: Option<i32>,
    pub output: String,
    pub errors: String,
}

/// One of the workspace's programs, built beside this one.
pub fn binary(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The Python of a set of tools, and one of the peers.
pub fn peer(tools: &str, script: &str) -> [PathBuf; 2] {
    [
        checkout().join(format!(".tools/{tools}/bin/python")),
        checkout().join("tests/benchmark/peers").join(script),
    ]
}

/// A child's peak memory starts at its parent's, so a fresh copy of this program is the parent.
pub fn measured(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--").args(words).env_clear();
    Ok(command)
}

pub async fn finish(command: &mut Command) -> Result<Ended> {
    let ended = command.output().await?;
    let errors = String::from_utf8(ended.stderr)?;
    let last_line = errors.lines().last().unwrap_or_default();
    Ok(Ended {
        used: serde_json::from_str(last_line).with_context(|| errors.clone())?,
        status: ended.status.code(),
        output: String::from_utf8(ended.stdout)?,
        errors,
    })
}

/// Returns its exit status.
pub fn run_and_report(words: &[OsString]) -> Result<i32> {
    let started = Instant::now();
    let child = std::process::Command::new(&words[0])
        .args(&words[1..])
        .spawn();
    let ended = child
        .with_context(|| format!("cannot start {:?}", words[0]))?
        .wait4()?;
    let (usage, status) = (ended.rusage, ended.status.code().context("it was killed")?);
    let used = Used {
        cpu_s: (usage.utime + usage.stime).as_secs_f64(),
        wall_s: started.elapsed().as_secs_f64(),
        peak_mib: usage.maxrss as f64 / f64::from(1 << 20),
    };
    eprintln!("\n{}", serde_json::to_string(&used)?);
    Ok(status)
}
