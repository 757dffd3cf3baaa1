//! Holds a run's rows against the vendor's catalog, and decides what becomes of late ones.

use std::borrow::Cow;
use std::collections::BTreeSet;

use jiff::Timestamp;
use meterpost_core::{Decimal, Late};

use super::StagedRun;
use crate::Result;
use crate::ordinals::Stretches;
use crate::stored::Numbers;
use crate::stored::accruals::Accruals;
use crate::stored::findings::{Finding, Findings};
use crate::stored::manifest::Verdicts;
use crate::stored::row::{Treatment, read_rows, staged_time};
use crate::stored::run::Plan;
use crate::vendor::{AccountName, Catalog, Item, Occasion, Prospect};

/// No more windows are opened for more accounts once so many rows or findings wait.
const WAITING_MAX: usize = 50_000;
/// What is made of so many rows stays in the processor's cache.
const ROWS_AT_ONCE: usize = 256;

pub struct Screening<'a> {
    staged: &'a StagedRun,
    /// The rows that are not sent anyway.
    pub withheld: Numbers,
    late: Late,
    not_before: Option<Timestamp>,
    catalog: Option<(&'a dyn Catalog, Occasion)>,
    /// Of the windows that have been opened and are not done.
    windows: u32,
    found: Vec<(u32, Finding)>,
    unchecked: Stretches,
    waiting: Candidates<'static>,
    unread: BTreeSet<AccountName>,
}

/// Rows that are to be sent.
#[derive(Default)]
struct Candidates<'a> {
    subjects: Vec<Subject<'a>>,
    rows: Vec<Candidate>,
}

/// What some rows have in common, but for their starts.
struct Subject<'a> {
    members: Cow<'a, [u8]>,
    /// Its aggregate's difference is what can be late.
    accrues: bool,
    moved_to: Option<Timestamp>,
}

#[derive(Clone, Copy)]
struct Candidate {
    ordinal: u32,
    subject: u32,
    start_ms: i64,
}

/// What becomes of a subject's rows that start before `until_ms`.
struct Ruling {
    until_ms: i64,
    /// As this one of the subjects that wait for their accounts to be read.
    waits_as: Option<u32>,
    finding: Option<Finding>,
    is_unchecked: bool,
}

impl<'a> Screening<'a> {
    pub fn new(
        staged: &'a StagedRun,
        withheld: Numbers,
        plan: &Plan,
        catalog: Option<(&'a dyn Catalog, Occasion)>,
    ) -> Self {
        Self {
            staged,
            withheld,
            late: plan.late,
            not_before: plan.not_before,
            catalog,
            windows: 0,
            found: Vec::new(),
            unchecked: Stretches::default(),
            waiting: Candidates::default(),
            unread: BTreeSet::new(),
        }
    }

    /// Whether any row can get a finding.
    pub fn is_needed(&self) -> bool {
        (self.catalog.is_some() || self.first_open().is_some())
            && !self.staged.manifest.sendable.is_subset(&self.withheld)
    }

    /// Adds whole windows to `findings`, until some accounts must be read first. With none, all are done.
    /// It looks ahead until it has `accounts_wanted`, so that the reads are full ones.
    pub async fn advance(
        &mut self,
        findings: &mut Findings,
        accounts_wanted: usize,
    ) -> Result<BTreeSet<AccountName>> {
        let waiting = std::mem::take(&mut self.waiting);
        self.screen(waiting);
        loop {
            if self.unread.is_empty() {
                findings.windows_done += std::mem::take(&mut self.windows);
                *findings.unchecked |= self.unchecked.take().0;
                for (ordinal, finding) in self.found.drain(..) {
                    findings.add(ordinal, finding);
                }
            }
            let has_enough = self.unread.len() >= accounts_wanted
                || self.waiting.rows.len() + self.found.len() >= WAITING_MAX;
            let next = findings.windows_done + self.windows;
            if has_enough || next as usize == self.staged.manifest.windows.len() {
                return Ok(std::mem::take(&mut self.unread));
            }
            self.open_window(next).await?;
            self.windows += 1;
            // Lets other runs' replies in.
            tokio::task::yield_now().await;
        }
    }

    async fn open_window(&mut self, number: u32) -> Result<()> {
        let staged = self.staged;
        let window = &staged.manifest.windows[number as usize];
        // Rows that accrue are set aside too.
        let may_hold_any = !window.set_aside || staged.run.plan.accrues();
        for segment in window.segments.iter().filter(|_| may_hold_any) {
            let segment = staged.work.folder.bytes(segment).await?;
            match Accruals::read(&segment)? {
                Some(accruals) => self.screen_accruals(&accruals)?,
                None => self.screen_rows(&segment)?,
            }
        }
        Ok(())
    }

    fn screen_accruals(&mut self, accruals: &Accruals<'_>) -> Result<()> {
        let subjects = accruals.series.iter().map(|series| Subject {
            members: series.members.into(),
            accrues: true,
            moved_to: None,
        });
        let mut candidates = Candidates {
            subjects: subjects.collect(),
            rows: Vec::new(),
        };
        let mut records = accruals.records();
        while let Some(accrual) = records.next_record()? {
            if self.is_candidate(accrual.ordinal) {
                candidates.rows.push(Candidate {
                    ordinal: accrual.ordinal,
                    subject: accrual.series.into(),
                    start_ms: accrual.start_ms,
                });
            }
        }
        self.screen(candidates);
        Ok(())
    }

    fn screen_rows(&mut self, segment: &[u8]) -> Result<()> {
        let first_open = self.first_open();
        let room = || Candidates {
            subjects: Vec::with_capacity(ROWS_AT_ONCE),
            rows: Vec::with_capacity(ROWS_AT_ONCE),
        };
        let mut candidates = room();
        for row in read_rows(segment)? {
            if candidates.rows.len() == ROWS_AT_ONCE {
                self.screen(std::mem::replace(&mut candidates, room()));
            }
            let row = row?;
            if let Treatment::Send(wire) = row.treatment
                && self.is_candidate(row.ordinal)
            {
                let moved_to = first_open.filter(|first| wire.start_ms < first.as_millisecond());
                candidates.rows.push(Candidate {
                    ordinal: row.ordinal,
                    subject: candidates.subjects.len() as u32,
                    start_ms: moved_to.map_or(wire.start_ms, Timestamp::as_millisecond),
                });
                candidates.subjects.push(Subject {
                    members: wire.members.into(),
                    accrues: false,
                    moved_to,
                });
            }
        }
        self.screen(candidates);
        Ok(())
    }

    #[inline(always)]
    fn is_candidate(&mut self, ordinal: u32) -> bool {
        let is_withheld = self.withheld.contains(ordinal);
        if is_withheld {
            // Its key may be free by the time that an interrupted check goes on.
            self.unchecked.insert(ordinal);
        }
        !is_withheld
    }

    /// The answer for a subject's earliest row holds for its later ones too, up to the next change.
    fn screen(&mut self, Candidates { subjects, mut rows }: Candidates<'_>) {
        while !rows.is_empty() {
            let mut earliest_ms = vec![i64::MAX; subjects.len()];
            for row in &rows {
                let earliest_ms = &mut earliest_ms[row.subject as usize];
                *earliest_ms = row.start_ms.min(*earliest_ms);
            }
            let rulings = self.rulings(&subjects, &earliest_ms);
            rows.retain(|&row| {
                let ruling = rulings[row.subject as usize].as_ref();
                let ruling = ruling.expect("a subject with rows has one");
                if row.start_ms >= ruling.until_ms {
                    return true;
                }
                if let Some(subject) = ruling.waits_as {
                    self.waiting.rows.push(Candidate { subject, ..row });
                }
                if let Some(finding) = &ruling.finding {
                    self.found.push((row.ordinal, finding.clone()));
                }
                if ruling.is_unchecked {
                    self.unchecked.insert(row.ordinal);
                }
                false
            });
        }
    }

    /// One for each subject that has an earliest start.
    fn rulings(&mut self, subjects: &[Subject<'_>], earliest_ms: &[i64]) -> Vec<Option<Ruling>> {
        let all = || subjects.iter().zip(earliest_ms.iter().copied());
        let asked = all().filter(|(_, start_ms)| *start_ms != i64::MAX);
        let mut items = asked.map(|(subject, start_ms)| Item {
            members: &subject.members,
            quantity: Decimal::ZERO,
            start: staged_time(start_ms),
            end: None,
            marker: "",
            update: false,
        });
        let catalog = self.catalog;
        let dialect = &self.staged.run.plan.dialect;
        let next_outlooks = || {
            let items = Vec::from_iter(items.by_ref().take(ROWS_AT_ONCE));
            (!items.is_empty()).then(|| match catalog {
                Some((catalog, when)) => catalog.outlooks(dialect, &items, when),
                None => vec![(Prospect::Billable, Timestamp::MAX); items.len()],
            })
        };
        let mut outlooks = std::iter::from_fn(next_outlooks).flatten();
        let ruling = |(subject, start_ms): (&Subject<'_>, i64)| {
            (start_ms != i64::MAX).then_some(())?;
            let (prospect, until) = outlooks.next()?;
            let mut ruling = Ruling {
                until_ms: until.as_millisecond().max(start_ms + 1),
                waits_as: None,
                finding: None,
                is_unchecked: false,
            };
            if let Prospect::Unread(account) = prospect {
                self.unread.insert(account);
                ruling.waits_as = Some(self.waiting.subjects.len() as u32);
                self.waiting.subjects.push(Subject {
                    members: subject.members.to_vec().into(),
                    ..*subject
                });
            } else {
                (ruling.finding, ruling.is_unchecked) = decide(self.late, subject, prospect);
            }
            Some(ruling)
        };
        all().map(ruling).collect()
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
        let mut screening = Screening::new(&self, verdicts.withheld(), plan, None);
        if screening.is_needed() {
            screening
                .advance(&mut verdicts.findings, usize::MAX)
                .await?;
        }
        Ok(self.with_verdicts(verdicts))
    }
}

/// With whether it goes unchecked.
fn decide(late: Late, row: &Subject<'_>, prospect: Prospect) -> (Option<Finding>, bool) {
    let moved = |start: Option<Timestamp>| {
        start.map(|start| Finding::Moved {
            start_ms: start.as_millisecond(),
        })
    };
    let rejected = |reason| (Some(Finding::Rejected(reason)), false);
    match prospect {
        Prospect::Billable => (moved(row.moved_to), false),
        Prospect::Unknown | Prospect::Unread(_) => (moved(row.moved_to), true),
        Prospect::Unbillable(reason) => rejected(reason),
        Prospect::Late { .. } if row.accrues => (None, false),
        Prospect::Late { reason, open_from } => match (late, open_from) {
            (Late::Send, Some(_)) => (None, false),
            // No later invoice is due, on which even such a tenant could bill it.
            (Late::Send, None) => (None, true),
            (Late::Move, Some(_)) => (moved(open_from), false),
            (Late::Reject, Some(_)) => rejected(format!(
                "late: {reason}. With `late: move` it is dated on the first open day; if the tenant bills late usage, set `late: send`"
            )),
            (_, None) => rejected(format!("late: {reason}, and no later day is open")),
        },
    }
}
