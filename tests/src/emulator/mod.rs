//! The real template and binaries on MiniStack, with IAM enforced, against the simulated vendors.
//!
//! An [`Emulator`] is an AWS account and a [`Site`] adds the vendors; [`Site::deploy`] gives a
//! [`Deployment`]. Everything listens on loopback and ends with the value that owns it.

mod account;
mod activity;
mod deployment;
mod process;
mod site;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

pub use self::activity::{Activity, Call, Invocation};
pub use self::deployment::{Deployment, TICK};
pub use self::process::Emulator;
pub use self::site::{STACK, Site, built_binaries};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

/// Asks until there is an answer.
pub async fn eventually<T>(
    what: &str,
    mut ask: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        // Asking takes the CPU from what is being waited for.
        let pause =
            (started.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_secs(1));
        tokio::time::sleep(pause).await;
    }
    bail!("gave up waiting for {what}")
}
