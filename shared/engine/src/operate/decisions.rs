//! What people have decided about a bill: corrections, write-offs, and held runs that were let go.

use jiff::Timestamp;
use serde::Serialize;

use crate::stored::run::Run;
use crate::{Corrected, RunId};

const LISTED_MAX: usize = 100;

#[derive(Debug, Default, Serialize)]
pub struct Decisions {
    pub count: u64,
    /// Those of the newest runs.
    pub listed: Vec<Decision>,
}

#[derive(Debug, Serialize)]
pub struct Decision {
    pub run: RunId,
    pub stream: String,
    /// The run's file, or what a correction covers.
    pub source: String,
    pub at: Timestamp,
    pub by: Option<String>,
    pub note: Option<String>,
    #[serde(flatten)]
    pub kind: DecisionKind,
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum DecisionKind {
    Correction { correction: Corrected },
    WriteOff { records: u64 },
    Release { held_for: String },
}

impl Decisions {
    pub(super) fn add(&mut self, run: &Run) {
        let mut add = |at, by, note, kind| {
            self.count += 1;
            if self.listed.len() < LISTED_MAX {
                self.listed.push(Decision {
                    run: run.id,
                    stream: run.stream.clone(),
                    source: run.source.name.clone(),
                    at,
                    by,
                    note,
                    kind,
                });
            }
        };
        for one in run.write_offs.iter().rev().map(|one| one.decision.clone()) {
            let records = one.records;
            add(
                one.at,
                one.by,
                Some(one.note),
                DecisionKind::WriteOff { records },
            );
        }
        if let Some(release) = run
            .hold
            .as_ref()
            .and_then(|_| run.receipt(run.id.time()).released)
        {
            let held_for = release.held_for;
            add(
                release.at,
                release.by,
                release.note,
                DecisionKind::Release { held_for },
            );
        }
        if let Some(stored) = run.correction.as_ref().filter(|_| run.refusal.is_none()) {
            let correction = stored.report.clone();
            let by = Some(correction.by.clone());
            let note = Some(correction.note.clone());
            add(
                run.id.time(),
                by,
                note,
                DecisionKind::Correction { correction },
            );
        }
    }
}
