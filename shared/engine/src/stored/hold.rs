//! Why a queued run waits for a person's word, and that word.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::DocumentId;
use super::run::{Phase, Run};
use crate::{Key, Release, RunId, Status};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hold {
    pub reason: String,
    /// All that it has been held for. A run that is let go is held again only for something else.
    pub causes: BTreeSet<HoldCause>,
    /// `None` while it is held.
    pub word: Option<Word>,
    /// How many it has been given, so that a worker can tell the run from the one that it held.
    pub words: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldCause {
    Growth { unit: String, day: Date },
    BilledByOtherStream,
    Table,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Word {
    Resume {
        at: Timestamp,
        by: Option<String>,
        note: Option<String>,
    },
    /// A worker refuses it, which keeps its records as errors.
    Cancel,
    /// The table that it waited for can be read.
    Mended,
}

impl Run {
    pub fn is_held(&self) -> bool {
        self.phase == Phase::Queued && self.hold.as_ref().is_some_and(|hold| hold.word.is_none())
    }

    /// It is held and its receipt says so, or it has yet to be staged.
    pub fn needs_no_worker(&self) -> bool {
        match self.is_held() {
            true => matches!(self.work.reported, Some((Status::Held, _))),
            false => self.work.unmapped_parts.is_some(),
        }
    }

    /// How often a person has made it new work for a worker.
    pub fn orders(&self) -> u32 {
        self.reopenings + self.hold.as_ref().map_or(0, |hold| hold.words)
    }

    pub(super) fn release(&self) -> Option<Release> {
        let hold = self.hold.as_ref()?;
        let Word::Resume { at, by, note } = hold.word.as_ref()? else {
            return None;
        };
        Some(Release {
            held_for: hold.reason.clone(),
            at: *at,
            by: by.clone(),
            note: note.clone(),
        })
    }
}

/// The run that last billed a file with certain mapped records to a tenant.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BilledFile {
    pub first_name: String,
    pub run: RunId,
}

impl BilledFile {
    pub fn document(tenant: Key, digest: Key) -> DocumentId {
        DocumentId::new(format!("billed/{tenant}"), digest)
    }
}
