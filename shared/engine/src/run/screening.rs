//! Holds a run's rows against the vendor's catalog, and decides what becomes of late ones.

use std::collections::BTreeSet;

use jiff::Timestamp;
use meterpost_core::{Decimal, Late};

use super::StagedRun;
use crate::Result;
use crate::stored::Numbers;
use crate::stored::findings::Finding;
use crate::stored::manifest::Verdicts;
use crate::stored::row::{StagedRow, Treatment, split_segment};
use crate::stored::run::Plan;
use crate::vendor::{AccountName, Catalog, Item, Occasion, Prospect};

pub struct Screening<'a> {
    pub staged: &'a StagedRun,
    /// The rows that are not sent anyway.
    pub withheld: Numbers,
    pub late: Late,
    pub not_before: Option<Timestamp>,
    pub catalog: Option<(&'a dyn Catalog, Occasion)>,
}

/// A row that is to be sent.
struct Candidate {
    ordinal: u32,
    /// Its aggregate's difference is what can be late.
    accrues: bool,
    moved_to: Option<Timestamp>,
}

impl Screening<'_> {
    /// Whether any row can get a finding.
    pub fn is_needed(&self) -> bool {
        (self.catalog.is_some() || self.first_open().is_some())
            && !self.staged.manifest.sendable.is_subset(&self.withheld)
    }

    /// A window's findings, without those for the accounts that it adds to `unread`.
    pub async fn window(
        &self,
        number: u32,
        unread: &mut BTreeSet<AccountName>,
    ) -> Result<Vec<(u32, Finding)>> {
        let staged = self.staged;
        let window = &staged.manifest.windows[number as usize];
        let mut findings = Vec::new();
        // Rows that accrue are set aside too.
        let may_hold_any = !window.set_aside || staged.run.plan.accrues();
        for segment in window.segments.iter().filter(|_| may_hold_any) {
            let segment = staged.work.folder.bytes(segment).await?;
            let (candidates, items) = self.candidates(&segment, &mut findings)?;
            let prospects = match self.catalog {
                Some((catalog, when)) => catalog.prospects(&staged.run.plan.dialect, &items, when),
                None => vec![Prospect::Billable; items.len()],
            };
            for (row, prospect) in candidates.iter().zip(prospects) {
                match prospect {
                    Prospect::Unread(account) => drop(unread.insert(account)),
                    prospect => {
                        let found = decide(self.late, row, prospect).into_iter().flatten();
                        findings.extend(found.map(|finding| (row.ordinal, finding)));
                    }
                }
            }
        }
        Ok(findings)
    }

    fn candidates<'row>(
        &self,
        segment: &'row [u8],
        findings: &mut Vec<(u32, Finding)>,
    ) -> Result<(Vec<Candidate>, Vec<Item<'row>>)> {
        let first_open = self.first_open();
        let mut candidates = Vec::new();
        let mut items = Vec::new();
        for row in split_segment(segment)? {
            let row = StagedRow::read(row)?;
            let Treatment::Send(wire) = row.treatment else {
                continue;
            };
            if self.withheld.contains(row.ordinal) {
                // Its key may be free by the time that an interrupted check goes on.
                findings.push((row.ordinal, Finding::Unchecked));
                continue;
            }
            let start =
                Timestamp::from_millisecond(wire.start_ms).expect("it was a timestamp when staged");
            let moved_to = first_open.filter(|first| start < *first && !wire.accrues());
            candidates.push(Candidate {
                ordinal: row.ordinal,
                accrues: wire.accrues(),
                moved_to,
            });
            items.push(Item {
                members: wire.members,
                quantity: Decimal::ZERO,
                start: moved_to.unwrap_or(start),
                end: None,
                marker: "",
                update: false,
            });
        }
        Ok((candidates, items))
    }

    /// Where `not_before` moves rows to: a whole second, as a vendor may drop a fraction.
    fn first_open(&self) -> Option<Timestamp> {
        let limit = self.not_before.filter(|_| self.late == Late::Move)?;
        Timestamp::from_second(limit.as_second() + i64::from(limit.subsec_nanosecond() > 0)).ok()
    }
}

impl StagedRun {
    /// As [`Self::with_verdicts`], and with what `late` moves, as far as that needs no vendor.
    pub async fn with_moves(self, mut verdicts: Verdicts, plan: &Plan) -> Result<Self> {
        let screening = Screening {
            staged: &self,
            withheld: verdicts.withheld(),
            late: plan.late,
            not_before: plan.not_before,
            catalog: None,
        };
        if screening.is_needed() {
            for window in 0..self.manifest.windows.len() as u32 {
                for (ordinal, finding) in screening.window(window, &mut BTreeSet::new()).await? {
                    verdicts.findings.add(ordinal, finding);
                }
            }
        }
        Ok(self.with_verdicts(verdicts))
    }
}

fn decide(late: Late, row: &Candidate, prospect: Prospect) -> [Option<Finding>; 2] {
    let moved = |start: Option<Timestamp>| {
        start.map(|start| Finding::Moved {
            start_ms: start.as_millisecond(),
        })
    };
    let rejected = |reason| [Some(Finding::Rejected(reason)), None];
    match prospect {
        Prospect::Billable => [moved(row.moved_to), None],
        Prospect::Unknown | Prospect::Unread(_) => [moved(row.moved_to), Some(Finding::Unchecked)],
        Prospect::Unbillable(reason) => rejected(reason),
        Prospect::Late { .. } if row.accrues => [None, None],
        Prospect::Late { reason, open_from } => match (late, open_from) {
            (Late::Send, Some(_)) => [None, None],
            // No later invoice is due, on which even such a tenant could bill it.
            (Late::Send, None) => [None, Some(Finding::Unchecked)],
            (Late::Move, Some(_)) => [moved(open_from), None],
            (Late::Reject, Some(_)) => rejected(format!(
                "late: {reason}. With `late: move` it is dated on the first open day; if the tenant bills late usage, set `late: send`"
            )),
            (_, None) => rejected(format!("late: {reason}, and no later day is open")),
        },
    }
}
