//! The runs that still want a person before a period can be closed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::silence::Silence;
use crate::stored::run::{GivenUp, Origin, Phase, Run};
use crate::{Engine, Key, Receipt, Result, RunId};

const LISTED_MAX: usize = 50;

#[derive(Debug, Default, Serialize)]
pub struct LooseEnds {
    pub count: u64,
    /// The first of them: open runs, then the newest.
    pub runs: Vec<LooseEnd>,
    pub silences: Vec<Silence>,
    /// By the run that they replay.
    #[serde(skip)]
    replays: BTreeMap<RunId, Mended>,
    /// By run, as [`LooseEnd::undone_duplicates`].
    #[serde(skip)]
    repeats: BTreeMap<RunId, u64>,
    /// Each stands for a stream and a file's content.
    #[serde(skip)]
    files: BTreeSet<Key>,
    /// Each stands for a stream and what a correction was asked to cover.
    #[serde(skip)]
    corrections: BTreeSet<Key>,
}

/// A run that is unfinished or refused, or has records in doubt or errors left.
#[derive(Debug, Serialize)]
pub struct LooseEnd {
    #[serde(flatten)]
    pub receipt: Receipt,
    /// Rejected and failed records that no replay is known to have settled, and nobody has written off.
    pub errors_left: u64,
    /// It counted them as duplicates of records that an undo has taken back, and nothing has billed since.
    pub undone_duplicates: u64,
    /// Of a correction: what it could not make right at the vendor, and nobody has credited.
    pub uncredited: u64,
}

/// Replays may cover the same records, so each term is only a lower bound.
#[derive(Debug, Clone, Copy, Default)]
struct Mended {
    /// No record is delivered or accrued twice, so these add up.
    delivered: u64,
    /// Also counts duplicates and filtered records.
    by_best_replay: u64,
}

/// What a run has left to do, before write-offs.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Left {
    /// At most so many.
    pub errors: u64,
    undone_duplicates: u64,
    pub uncredited: u64,
    /// It is unfinished or refused, or has records in doubt.
    needs_person: bool,
}

impl LooseEnds {
    /// A correction comes before the runs that it has left something to.
    pub(super) async fn note_correction(&mut self, engine: &Engine, run: &Run) -> Result<()> {
        for (repeater, records) in engine.unbilled_repeats(run).await? {
            let known = self.repeats.entry(repeater).or_default();
            *known = records.max(*known);
        }
        Ok(())
    }

    /// Takes the runs newest first.
    pub(super) fn left_of(&mut self, run: &Run) -> Left {
        let (records, mended) = (&run.tally.records, self.replays.remove(&run.id));
        let mended = mended.unwrap_or_default();
        let errors = records.rejected + records.failed;
        let mut errors_left = errors.saturating_sub(mended.delivered.max(mended.by_best_replay));
        // A correction that was refused has changed nothing.
        let mut is_refused = !run.logs_every_row() && !run.is_written_off() && !run.is_correcting();
        let mut has_doubts = records.in_doubt > 0;
        if self.is_repeated_later(run) {
            (errors_left, is_refused) = (0, false);
            has_doubts &= run.given_up != Some(GivenUp::Sending);
        }
        if let Origin::Replay(parent) = run.origin {
            let parents = self.replays.entry(parent).or_default();
            parents.delivered += records.delivered + records.accrued + mended.delivered;
            let settled = records.read - records.pending - records.in_doubt - errors_left;
            parents.by_best_replay = parents.by_best_replay.max(settled);
            // They stand under the run that first read them.
            errors_left = 0;
        }
        Left {
            errors: errors_left,
            undone_duplicates: self.repeats.remove(&run.id).unwrap_or(0),
            uncredited: self.still_kept(run),
            needs_person: is_refused || run.phase != Phase::Closed || has_doubts,
        }
    }

    pub(super) fn list(&mut self, run: &Run, left: Left, now: Timestamp) {
        let [errors_left, undone_duplicates, uncredited] = match run.is_written_off() {
            true => [0; 3],
            false => [left.errors, left.undone_duplicates, left.uncredited],
        };
        if left.needs_person || errors_left + undone_duplicates + uncredited > 0 {
            self.count += 1;
            if self.runs.len() < LISTED_MAX {
                self.runs.push(LooseEnd {
                    receipt: run.receipt(now),
                    errors_left,
                    undone_duplicates,
                    uncredited,
                });
            }
        }
    }

    /// The withdrawals that the vendor refused. A repeat of the command has them in its memo.
    fn still_kept(&mut self, run: &Run) -> u64 {
        let Some(correction) = run.correction.as_ref().filter(|_| run.refusal.is_none()) else {
            return 0;
        };
        let asked = [&run.plan.first_name, &run.source.name].map(String::as_bytes);
        match self.corrections.insert(Key::of("correction", &asked)) {
            true => correction.report.kept,
            false => 0,
        }
    }

    /// A later run of the same file has tried its errors again, and has those that are left.
    fn is_repeated_later(&mut self, run: &Run) -> bool {
        if run.origin != Origin::Upload || run.source.messages {
            return false;
        }
        let file = Key::of(
            "file",
            &[run.plan.first_name.as_bytes(), &run.source.hash.0],
        );
        match (run.phase, &run.refusal) {
            (Phase::Closed, None) => !self.files.insert(file),
            _ => self.files.contains(&file),
        }
    }
}
