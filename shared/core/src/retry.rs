//! When to try again.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A stream's `retry`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    pub times: u32,
    pub first_wait: Duration,
}

impl Default for Retry {
    fn default() -> Retry {
        Retry {
            times: 12,
            first_wait: Duration::from_secs(1),
        }
    }
}

impl Retry {
    /// No retry starts later than this after the first failure.
    pub const WINDOW: Duration = Duration::from_secs(68 * 60);
    /// The schedule that starts a retry runs once a minute, so the last one is due this much sooner.
    const LATENESS_MAX: Duration = Duration::from_secs(90);

    /// The time of the attempt that follows failure number `failures` (from 1), or `None` when the
    /// retries are used up. The wait doubles, and `random` takes up to a quarter off it.
    ///
    /// `at_least` is the vendor's `Retry-After`. One that outlasts the window ends the retries.
    pub fn next(
        &self,
        failures: u32,
        first_failure: Timestamp,
        now: Timestamp,
        at_least: Option<Duration>,
        random: u64,
    ) -> Option<Timestamp> {
        let deadline = first_failure
            .checked_add(Retry::WINDOW - Retry::LATENESS_MAX)
            .ok()?;
        let left = Duration::try_from(deadline.duration_since(now)).ok()?;
        let at_least = at_least.unwrap_or_default();
        if failures > self.times || left.is_zero() || at_least > left {
            return None;
        }
        let full = self
            .first_wait
            .saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        let jitter = full / 4096 * (random % 1024) as u32;
        now.checked_add((full - jitter).clamp(at_least, left)).ok()
    }
}
