//! What the vendor's catalog, `late` and write-offs have made of a run's rows, by ordinal.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Numbers;
use super::manifest::Occurrences;
use super::run::Run;

/// Reasons name accounts, so past this many the rows share one, and memory stays bounded.
const REASONS_MAX: usize = 20_000;
const SHARED_REASON: &str = "the vendor's catalog shows that it would not be invoiced; \
    a replay gives the cause for more of the records";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Finding {
    Rejected(String),
    /// It goes with this start.
    Moved {
        start_ms: i64,
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    /// A check that is interrupted goes on after these. A finished one has none.
    pub windows_done: u32,
    /// They go, though the catalog cannot tell whether they will be invoiced.
    pub unchecked: Numbers,
    pub rejected: Numbers,
    pub moved: Numbers,
    /// For each rejected or moved row, a place in `distinct`.
    places: Occurrences,
    distinct: Vec<Finding>,
    #[serde(skip)]
    known: BTreeMap<Finding, u32>,
}

impl Findings {
    pub fn add(&mut self, ordinal: u32, mut finding: Finding) {
        let is_past_limit =
            self.distinct.len() >= REASONS_MAX && !self.known.contains_key(&finding);
        match &mut finding {
            Finding::Rejected(reason) => {
                self.rejected.insert(ordinal);
                if is_past_limit {
                    *reason = SHARED_REASON.into();
                }
            }
            Finding::Moved { .. } => drop(self.moved.insert(ordinal)),
        }
        let place = self.known.entry(finding).or_insert_with_key(|finding| {
            self.distinct.push(finding.clone());
            self.distinct.len() as u32 - 1
        });
        self.places.set(ordinal, *place);
    }

    /// They change what is sent, or are those of a check that is not finished.
    pub fn must_be_kept(&self) -> bool {
        !self.distinct.is_empty() || self.windows_done > 0
    }

    pub fn rejection(&self, ordinal: u32) -> Option<&str> {
        match self.among(&self.rejected, ordinal)? {
            Finding::Rejected(reason) => Some(reason),
            _ => None,
        }
    }

    #[inline]
    pub fn moved_start_ms(&self, ordinal: u32) -> Option<i64> {
        self.among(&self.moved, ordinal)?.start_ms()
    }

    /// Gives the run its counts, and a span that takes in the days that rows have moved to.
    pub fn note_in(&self, run: &mut Run) {
        run.tally.unchecked = self.unchecked.len();
        run.tally.moved = self.moved.len();
        let latest = self.distinct.iter().filter_map(Finding::start_ms).max();
        if let Some(latest) = latest.and_then(|ms| Timestamp::from_millisecond(ms).ok()) {
            run.widen_span(latest, latest);
        }
    }

    #[inline]
    fn among(&self, rows: &Numbers, ordinal: u32) -> Option<&Finding> {
        (rows.contains(ordinal)).then(|| &self.distinct[self.places.get(ordinal) as usize])
    }
}

impl Finding {
    fn start_ms(&self) -> Option<i64> {
        match self {
            Self::Moved { start_ms } => Some(*start_ms),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_past_the_limit_share_a_reason_and_still_move() {
        let mut findings = Findings::default();
        let rows = REASONS_MAX as u32 + 100;
        for ordinal in 0..rows {
            findings.add(ordinal, Finding::Rejected(format!("account {ordinal}")));
        }
        findings.add(rows, Finding::Rejected("account 7".into()));
        findings.add(rows + 1, Finding::Moved { start_ms: 5 });
        assert_eq!(findings.distinct.len(), REASONS_MAX + 2);
        assert_eq!(findings.rejection(19_999), Some("account 19999"));
        assert_eq!(findings.rejection(rows - 1), Some(SHARED_REASON));
        assert_eq!(findings.rejection(rows), Some("account 7"));
        assert_eq!(findings.moved_start_ms(rows + 1), Some(5));
        assert_eq!(findings.moved_start_ms(rows), None);
    }
}
