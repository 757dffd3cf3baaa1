//! Runs the real engine and the real vendor clients against the simulators, on virtual time and
//! with no sockets. One seed decides a [`Scenario`] and everything that then happens in it.
//!
//! A history has three acts: usage arrives under faults; the faults stop and every run must
//! finish; then all usage is sent again, after which every good record must be billed once. Some
//! have a fourth, in which that bill is corrected.

mod books;
mod catalog;
mod check;
mod configuration;
mod correction;
mod hosts;
mod machine;
mod operator;
mod scenario;
mod stores;
mod story;
mod usage;
mod world;

use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use meterpost_simulator::Booked;

pub use catalog::Catalog;
pub use check::{Breach, Promise};
pub use correction::{Correction, Moment};
pub use scenario::{Biller, Event, Hazards, Home, Keys, Scenario, Stream, Take};
pub use usage::{Flaw, Row, Upload};
pub use world::Counts;

/// What one history left behind.
#[derive(Debug, Default)]
pub struct History {
    pub breaches: Vec<Breach>,
    pub counts: Counts,
    /// When each request left, and its path.
    pub requests: Vec<(Duration, String)>,
    /// The bucket's files that are text, then the ledger and the books.
    pub dump: String,
}

/// Plays a scenario on this thread. Only with `dump` does the history have one.
pub fn play(scenario: &Scenario, dump: bool) -> History {
    on_virtual_time(story::tell(scenario.clone(), dump))
}

/// Plays the first act. The history's `dump` is all that is stored by then, for [`take_over`].
pub fn leave_behind(scenario: &Scenario) -> History {
    on_virtual_time(story::tell_first_act(scenario.clone()))
}

/// Plays the other two acts, on what any release left behind. The vendors' books start empty, so
/// they hold only what this release sends.
pub fn take_over(scenario: &Scenario, stored: &str) -> History {
    on_virtual_time(story::tell_rest(scenario.clone(), stored))
}

/// Undoes these streams' runs among what any release left behind, and then sends all usage again.
/// Returns the books after each of the two steps.
pub fn undo_stored(
    scenario: &Scenario,
    stored: &str,
    streams: &[usize],
) -> Result<[Vec<Booked>; 2], Vec<Breach>> {
    virtual_time().block_on(Box::pin(story::tell_undo(
        scenario.clone(),
        stored,
        streams,
    )))
}

fn virtual_time() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime without I/O always starts")
}

fn on_virtual_time(story: impl Future<Output = History>) -> History {
    let runtime = virtual_time();
    // A debug build copies a future through each frame, and a story is large.
    let story = Box::pin(story);
    let played = AssertUnwindSafe(|| runtime.block_on(story));
    catch_unwind(played).unwrap_or_else(|_| History {
        breaches: vec![Breach::new(Promise::Finishes, "the simulation panicked")],
        ..History::default()
    })
}

/// What many seeds showed.
#[derive(Debug, Default)]
pub struct Campaign {
    pub counts: Counts,
    pub failures: Vec<u64>,
}

/// Plays what `draw` makes of each seed, on `threads` threads. A failure is printed at once.
pub fn campaign(seeds: Range<u64>, threads: usize, draw: fn(u64) -> Scenario) -> Campaign {
    let (next, campaign) = (AtomicU64::new(seeds.start), Mutex::new(Campaign::default()));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|seed| *seed < seeds.end) {
            let history = play(&draw(seed), false);
            let mut campaign = world::lock(&campaign);
            campaign.counts.merge(&history.counts);
            if !history.breaches.is_empty() {
                println!("seed {seed}: {} breach(es)", history.breaches.len());
                for breach in history.breaches.iter().take(3) {
                    println!("  {breach}");
                }
                campaign.failures.push(seed);
            }
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let mut campaign = campaign.into_inner().expect("panics are caught");
    campaign.failures.sort_unstable();
    campaign
}

impl fmt::Display for Campaign {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.counts)?;
        writeln!(out, "\n{} seed(s) failed", self.failures.len())?;
        for seed in &self.failures {
            writeln!(out, "  to see one, add: --replay {seed}")?;
        }
        Ok(())
    }
}
