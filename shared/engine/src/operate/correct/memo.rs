//! The differences that no withdrawal can make. Each is listed for a credit memo, or sent as an offset.

use std::collections::BTreeMap;

use meterpost_core::Sum;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::accounts::Effect;
use super::planner::Planner;
use super::records::{Place, Record};
use crate::Result;
use crate::spool::{InOrder, SortedSpool};
use crate::stored::append;
use crate::stored::correction::{MemoLine, Subject};

pub const INVOICED: &str = "invoiced";
pub const LATE: &str = "its period is invoiced";
pub const EARLIER_OFFSET: &str = "an earlier offset";

#[derive(Serialize, Deserialize)]
pub struct Gap {
    pub line: MemoLine,
    /// An offset's fields but for its quantity, times and marker.
    pub members: Vec<u8>,
}

impl Gap {
    /// Nobody knows what a record that has lost its marker now bills.
    fn can_be_offset(&self) -> bool {
        [INVOICED, LATE, EARLIER_OFFSET].contains(&&*self.line.reason)
    }

    fn join(&mut self, other: Self) {
        self.line.billed += other.line.billed;
        self.line.right += other.line.right;
        if !other.can_be_offset() || self.line.reason == EARLIER_OFFSET {
            self.line.reason = other.line.reason;
        }
    }
}

pub fn hash_of(what: &impl Serialize) -> u128 {
    let mut bytes = Vec::with_capacity(128);
    append(what, &mut bytes);
    xxh3_128(&bytes)
}

impl Planner<'_> {
    /// Of a single record. Those with the same start and the same other fields make one line.
    pub fn note_gap(
        &mut self,
        record: &Record,
        subject: Subject,
        (billed, right): (Sum, Sum),
        reason: &str,
    ) -> Result<()> {
        let single = record.as_single();
        let gap = Gap {
            line: record.memo_line(subject, billed, right, reason),
            members: single.members.clone(),
        };
        let key = u128::from(single.fields) << 64 | u128::from(record.start_ms as u64);
        self.gaps.push(key, &gap)
    }

    /// Returns the memo's lines and the offsets to send, both by time.
    pub fn close_gaps(&mut self) -> Result<(InOrder<MemoLine>, InOrder<Gap>)> {
        let mut memo = SortedSpool::default();
        let mut offsets = SortedSpool::default();
        let mut gaps = std::mem::take(&mut self.gaps).sorted()?;
        while let Some(key) = gaps.next_key() {
            for gap in net(&mut gaps, key)? {
                let line = &gap.line;
                let time = line.start.as_millisecond() as u128;
                let effect = if self.offset_time.is_some() && gap.can_be_offset() {
                    self.touch(&("offset", line, &gap.members, self.offset_time));
                    self.summary.offsets += 1;
                    offsets.push(time, &gap)?;
                    Effect::Offset(line.difference())
                } else {
                    self.touch(line);
                    self.listed = self.listed.wrapping_add(hash_of(line));
                    self.summary.memo_lines += 1;
                    memo.push(time, line)?;
                    Effect::Memo(line.difference())
                };
                self.accounts.note(&line.account, &line.unit, effect)?;
            }
        }
        Ok((memo.sorted()?, offsets.sorted()?))
    }

    /// This plan works out again what earlier ones listed. Returns those lines' hashes, added up.
    pub async fn close_earlier_lines(&mut self) -> Result<u128> {
        let mut closed = 0u128;
        for correction in &self.scope.corrections {
            let engine = self.engine;
            let mut close = |number, line: MemoLine| {
                if self.covers(line.subject, line.start, &line.account) {
                    closed = closed.wrapping_add(hash_of(&line));
                    self.close(Place::new(correction.id, number));
                }
                Ok(())
            };
            engine.open_memo(correction, &mut close).await?;
        }
        Ok(closed)
    }
}

/// One line for each subject, as an undo of one run must find that run's offsets.
fn net(gaps: &mut InOrder<Gap>, key: u128) -> Result<Vec<Gap>> {
    let mut subjects = BTreeMap::<Subject, Gap>::new();
    while let Some(gap) = gaps.next_with(key)? {
        match subjects.get_mut(&gap.line.subject) {
            Some(earlier) => earlier.join(gap),
            None => drop(subjects.insert(gap.line.subject, gap)),
        }
    }
    // Where keys do not pair them, a changed record is one that goes and one that is new.
    if subjects.len() == 2
        && let Some(new) = subjects.remove(&Subject::New)
        && let Some(old) = subjects.values_mut().next()
    {
        old.join(new);
    }
    let total: Sum = subjects.values().map(|gap| gap.line.difference()).sum();
    subjects.retain(|_, gap| !total.is_zero() && !gap.line.difference().is_zero());
    Ok(subjects.into_values().collect())
}
