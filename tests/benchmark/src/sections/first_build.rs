//! What a new user's first `sam build` takes.

use std::env::{join_paths, split_paths, var_os, vars_os};

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::process::{binary, checkout, finish, measured};
use crate::report::Report;

/// Half of what 0.1.0 took.
const TARGET_MINUTES: f64 = 12.5;

pub async fn measure(report: &mut Report) -> Result<()> {
    let clone = tempfile::tempdir()?;
    let mut git = Command::new("git");
    git.args(["clone", "--quiet"])
        .arg(checkout())
        .arg(clone.path());
    let mut install = Command::new(checkout().join("scripts/tools"));
    for command in [&mut git, install.arg("sam")] {
        ensure!(command.status().await?.success(), "{command:?} failed");
    }

    let command_folder = binary("meterpost")?.with_file_name("");
    let path = var_os("PATH").unwrap_or_default();
    let first = [checkout().join(".tools/sam/bin"), command_folder];
    let mut sam = measured(["sam", "build"])?;
    sam.envs(vars_os())
        .env(
            "PATH",
            join_paths(first.into_iter().chain(split_paths(&path)))?,
        )
        .env("PWD", clone.path())
        .env("SAM_CLI_TELEMETRY", "0")
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("ZIG_GLOBAL_CACHE_DIR", clone.path().join("zig"))
        .env_remove("CARGO_TARGET_DIR");
    let ended = finish(sam.current_dir(&clone)).await?;
    ensure!(ended.status == Some(0), "{}{}", ended.output, ended.errors);
    let minutes = (ended.used.cpu_s / 6.0).ceil() / 10.0;
    report.target(
        "The first `sam build`",
        &format!("{TARGET_MINUTES} CPU-minutes"),
        format!("{minutes} CPU-minutes"),
        minutes <= TARGET_MINUTES,
    );
    Ok(())
}
