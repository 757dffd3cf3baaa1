//! The progress bar. It is drawn on standard error, and only on a terminal.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use meterpost_engine::ports::Observer;
use meterpost_engine::{Receipt, Records, RunId};

use crate::print::{count, harmless};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
const SPINNER: &str = "{spinner} {wide_msg}";
const BAR: &str = "{spinner} {bar:30} {human_pos}/{human_len} records  {elapsed}  {wide_msg}";

#[derive(Default)]
pub struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    bar: Option<ProgressBar>,
    /// The runs that the bar covers. A delivery moves other commands' runs too.
    runs: BTreeMap<RunId, Records>,
    /// Over all of `runs`, which may be too many to sum at each step.
    read: u64,
    pending: u64,
    /// In requests that got a 2xx. It moves the bar between checkpoints, which may be far apart.
    answered: u64,
}

impl Progress {
    /// Shows work that has no known length.
    pub fn busy(&self, doing: &str) {
        let mut state = self.state();
        state.bar(SPINNER).set_message(harmless(doing).into_owned());
    }

    /// Adds runs to the bar, or brings them up to date.
    pub fn show<'a>(&self, receipts: impl IntoIterator<Item = &'a Receipt>) {
        let mut state = self.state();
        for Receipt { run, records, .. } in receipts {
            let before = state.runs.insert(*run, *records).unwrap_or_default();
            state.read = state.read + records.read - before.read;
            state.pending = state.pending + records.pending - before.pending;
        }
        state.draw();
    }

    /// Call it before printing. The next progress brings the bar back.
    pub fn hide(&self) {
        if let Some(bar) = self.state().bar.take() {
            bar.finish_and_clear();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no panic under the lock")
    }
}

impl State {
    fn draw(&mut self) {
        let (read, settled) = (self.read, self.read - self.pending);
        let position = self.answered.clamp(settled, read);
        let bar = self.bar(BAR);
        bar.set_message("");
        bar.set_length(read);
        bar.set_position(position);
    }

    fn bar(&mut self, template: &str) -> &ProgressBar {
        let bar = self.bar.get_or_insert_with(|| {
            let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
            if !bar.is_hidden() {
                bar.enable_steady_tick(REDRAW_EVERY);
            }
            bar
        });
        bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        bar
    }
}

impl Observer for Progress {
    fn reading(&self, source: &str, records: u64) {
        self.busy(&format!("Reading {source}: {}", count(records, "record")));
    }

    fn requested(&self, _: &str, records: usize, status: Option<u16>, _: Duration) {
        if matches!(status, Some(200..300)) {
            let mut state = self.state();
            state.answered += records as u64;
            if let Some(bar) = &state.bar {
                bar.set_position(state.answered.max(bar.position()).min(state.read));
            }
        }
    }

    fn progressed(&self, receipt: &Receipt) {
        if self.state().runs.contains_key(&receipt.run) {
            self.show([receipt]);
        }
    }
}
