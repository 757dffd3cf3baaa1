//! Gathers a plan. `undo` and `restate` say what is to become of each record; this works out the rest.

use std::collections::{BTreeMap, BTreeSet};

use meterpost_core::{KeyKind, Sum};
use xxhash_rust::xxh3::xxh3_128;

use super::aggregates::Member;
use super::keys::KeyChange;
use super::plan::{AccountChange, CorrectionPlan, MemoLine, PlanSummary};
use super::records::{Form, Place, Record};
use super::scope::Scope;
use super::sent::{Case, Wish};
use crate::operate::books::Books;
use crate::receipt::Corrected;
use crate::run::StagedRun;
use crate::spool::SortedSpool;
use crate::stored::aggregate::AggregateId;
use crate::stored::correction::{
    Changes, Choice, Correction, PAGE_WITHDRAWALS, Replacement, SourceFile, Withdrawal,
};
use crate::stored::manifest::Manifest;
use crate::stored::run::{Origin, Run, Source};
use crate::stored::work::INLINE_IN_DOCUMENT_BYTES;
use crate::stored::{Numbers, append, to_work_file};
use crate::{Engine, Key, Result, RunId};

/// A restated file.
pub struct NewFile {
    pub run: Run,
    pub staged: StagedRun,
    pub choice: Choice,
    /// The added rows that take the place of a record which is withdrawn.
    pub replacing: Numbers,
}

pub struct Planner<'a> {
    pub engine: &'a Engine,
    pub books: &'a Books<'a>,
    pub scope: &'a Scope,
    pub run: &'a Run,
    /// An undo has none.
    pub files: BTreeMap<RunId, NewFile>,
    pub changes: Changes,
    pub keys: SortedSpool<KeyChange>,
    /// Single records, by account.
    pub cases: SortedSpool<Case>,
    pub differences: SortedSpool<Case>,
    /// By aggregate.
    pub members: SortedSpool<Member>,
    /// The aggregates that are worked out again.
    pub aggregates: BTreeSet<AggregateId>,
    pub withdrawals: SortedSpool<Withdrawal>,
    pub summary: PlanSummary,
    accounts: BTreeMap<(String, String), AccountChange>,
    memo: SortedSpool<MemoLine>,
    /// The same in any order.
    touched: u128,
}

impl Engine {
    pub(super) fn new_correction(&self, books: &Books<'_>, name: String) -> Run {
        let source = Source {
            name: crate::stored::run::shortened(name),
            by_command: true,
            ..Source::default()
        };
        let mut run = self.new_run(self.new_id(), books.route, source, Origin::Correction);
        run.tenant = Some(books.tenant);
        run.plan.responses_queue = None;
        run.plan.responses_stream = None;
        run
    }
}

impl<'a> Planner<'a> {
    pub fn new(engine: &'a Engine, books: &'a Books<'a>, scope: &'a Scope, run: &'a Run) -> Self {
        Self {
            engine,
            books,
            scope,
            run,
            files: BTreeMap::new(),
            changes: Changes::default(),
            keys: SortedSpool::default(),
            cases: SortedSpool::default(),
            differences: SortedSpool::default(),
            members: SortedSpool::default(),
            aggregates: BTreeSet::new(),
            withdrawals: SortedSpool::default(),
            summary: PlanSummary {
                hash: String::new(),
                stream: run.stream.clone(),
                tenant: books.tenant_name.clone(),
                changes_anything: false,
                accounts: Vec::new(),
                unchanged: 0,
                left_out: 0,
                withdrawals: 0,
                closed_errors: 0,
                memo_lines: 0,
                removes_most: false,
                repeated_by: Vec::new(),
                spends_markers: false,
            },
            accounts: BTreeMap::new(),
            memo: SortedSpool::default(),
            touched: 0,
        }
    }

    pub fn is_undo(&self) -> bool {
        self.files.is_empty()
    }

    /// A billed record that the correction does not cover. Its aggregate may still need it.
    pub fn pass_over(&mut self, old: Record) -> Result<()> {
        match &old.form {
            Form::Accrued(share) => self.members.push(share.id.0, &Member::Stays(old)),
            Form::Single(single) => match single.aggregate {
                Some(id) => self.differences.push(
                    id.0,
                    &Case {
                        old,
                        wish: Wish::Difference,
                    },
                ),
                None => Ok(()),
            },
        }
    }

    /// A billed record, and the restated one that says the same.
    pub fn keep(&mut self, old: Record, twin: Record) -> Result<()> {
        let Form::Accrued(share) = &old.form else {
            return self.look_up(old, Wish::Keep(twin));
        };
        self.aggregates.insert(share.id);
        self.repeat(twin.place);
        self.summary.unchanged += 1;
        self.pass_over(old)
    }

    pub fn take_back(&mut self, old: Record, new: Option<Record>) -> Result<()> {
        let Form::Accrued(share) = &old.form else {
            return self.look_up(old, Wish::TakeBack(new));
        };
        let id = share.id;
        self.aggregates.insert(id);
        self.members.push(
            id.0,
            &Member::Goes {
                record: old,
                is_replaced: new.is_some(),
            },
        )?;
        new.map_or(Ok(()), |new| self.add(new, true))
    }

    pub fn add(&mut self, new: Record, replaces: bool) -> Result<()> {
        self.touch(&("add", new.content));
        self.file(new.place).choice.added.insert(new.place.ordinal);
        if replaces {
            self.file(new.place).replacing.insert(new.place.ordinal);
        }
        let account = self.account(&new.account, &new.unit);
        *(if replaces {
            &mut account.changed
        } else {
            &mut account.added
        }) += 1;
        match &new.form {
            Form::Single(single) => account.after += single.quantity,
            Form::Accrued(share) => {
                self.aggregates.insert(share.id);
                self.members.push(share.id.0, &Member::Comes(new))?;
            }
        }
        Ok(())
    }

    /// A restated row that is billed already.
    pub fn repeat(&mut self, place: Place) {
        self.file(place).choice.duplicate.insert(place.ordinal);
    }

    pub fn file(&mut self, place: Place) -> &mut NewFile {
        self.files
            .get_mut(&place.run())
            .expect("new rows are from the files")
    }

    pub fn note_taken(&mut self, place: Place) {
        self.touch(&("take", place));
        self.changes
            .runs
            .entry(place.run())
            .or_default()
            .rows
            .insert(place.ordinal);
    }

    pub fn is_taken(&self, place: Place) -> bool {
        (self.changes.runs.get(&place.run()))
            .is_some_and(|taken| taken.rows.contains(place.ordinal))
    }

    pub fn close_error(&mut self, place: Place) {
        self.touch(&("close", place));
        self.summary.closed_errors += 1;
        self.changes
            .runs
            .entry(place.run())
            .or_default()
            .errors
            .insert(place.ordinal);
    }

    pub fn account(&mut self, account: &str, unit: &str) -> &mut AccountChange {
        self.accounts
            .entry((account.into(), unit.into()))
            .or_insert_with(|| AccountChange {
                account: account.into(),
                unit: unit.into(),
                ..AccountChange::default()
            })
    }

    /// Lists a difference that cannot be made at the vendor.
    pub fn note_memo(
        &mut self,
        record: &Record,
        billed: Sum,
        right: Sum,
        reason: &str,
    ) -> Result<()> {
        if billed == right {
            return Ok(());
        }
        let line = MemoLine {
            account: record.account.clone(),
            unit: record.unit.clone(),
            start: record.start(),
            billed,
            right,
            reason: reason.into(),
        };
        self.touch(&line);
        self.account(&record.account, &record.unit).memo += right - billed;
        self.summary.memo_lines += 1;
        self.memo.push(line.start.as_millisecond() as u128, &line)
    }

    pub fn touch(&mut self, what: &impl serde::Serialize) {
        let mut bytes = Vec::new();
        append(what, &mut bytes);
        self.touched = self.touched.wrapping_add(xxh3_128(&bytes));
    }

    /// Asks the vendor, works the aggregates out, and writes the plan's files.
    pub async fn finish(mut self, looks_up_all: bool) -> Result<CorrectionPlan> {
        self.decide_singles(looks_up_all).await?;
        self.decide_aggregates().await?;
        self.rehearse().await?;
        self.note_files();
        self.changes.keys = self.write_keys().await?;

        let folder = self.engine.folder(self.run.work.folder()?);
        let mut withdrawals = std::mem::take(&mut self.withdrawals).sorted()?;
        let mut pages = 0;
        while withdrawals.next_key().is_some() {
            let page = withdrawals.next_batch(PAGE_WITHDRAWALS as usize)?;
            folder
                .put_checked(&Correction::page_file(pages), to_work_file(&page))
                .await?;
            pages += 1;
        }
        let replacements = self.replacements().await?;

        let Self {
            mut summary,
            changes,
            scope,
            ..
        } = self;
        let hash = Key::of("plan", &[&scope.basis.0, &self.touched.to_le_bytes()]);
        summary.hash = hash.to_string()[..12].into();
        summary.accounts = self.accounts.into_values().collect();
        summary.changes_anything =
            !(changes.runs.is_empty() && changes.aggregates.is_empty() && replacements.is_empty())
                || changes.keys.entries > 0;
        let total =
            |term: fn(&AccountChange) -> u64| summary.accounts.iter().map(term).sum::<u64>();
        let report = Corrected {
            by: String::new(),
            note: String::new(),
            plan: summary.hash.clone(),
            added: total(|account| account.added),
            changed: total(|account| account.changed),
            removed: total(|account| account.removed),
            memo_lines: summary.memo_lines,
            withdrawn: 0,
            kept: 0,
            pending: summary.withdrawals,
            why_kept: None,
            repeated_by: summary
                .repeated_by
                .iter()
                .copied()
                .take(Corrected::RUNS_MAX)
                .collect(),
        };
        let staying = summary.unchanged + report.changed + total(|account| account.invoiced);
        summary.removes_most = changes.regrouped.is_some() && report.removed > staying;

        let mut run = self.run.clone();
        run.span = Some(scope.reach);
        run.children = replacements.iter().map(|run| run.id).collect();
        let manifest = to_work_file(&Manifest::default());
        run.work.manifest = Some(
            folder
                .store("notes".into(), manifest, INLINE_IN_DOCUMENT_BYTES)
                .await?,
        );
        run.correction = Some(Correction {
            report,
            basis: scope.basis,
            changes: folder
                .store("changes".into(), to_work_file(&changes), 0)
                .await?,
            pages,
            kept: Numbers::default(),
            progress: Default::default(),
        });
        Ok(CorrectionPlan {
            summary,
            memo: self.memo.sorted()?,
            run,
            replacements,
        })
    }

    fn note_files(&mut self) {
        let scope = self.scope;
        let taken = |run: &Run| {
            self.changes
                .runs
                .get(&run.id)
                .map_or(0, |taken| taken.rows.len())
        };
        let runs = || {
            scope
                .runs
                .iter()
                .filter(|run| run.plan.key == KeyKind::Source)
        };
        let still_billed: BTreeSet<Key> = runs()
            .filter(|run| scope.live_records(run) > taken(run))
            .map(|run| run.source.hash)
            .collect();
        let files = runs().filter(|run| taken(run) > 0).map(|run| SourceFile {
            run: run.id,
            place: run.source.place,
            hash: run.source.hash,
            keeps_rows: run.plan.keeps_rows(),
            is_forgotten: self.is_undo() && !still_billed.contains(&run.source.hash),
        });
        self.changes.files = files.collect();
    }

    /// A file that adds nothing needs no run.
    async fn replacements(&mut self) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        for NewFile {
            mut run,
            staged,
            choice,
            ..
        } in std::mem::take(&mut self.files).into_values()
        {
            if choice.added.is_empty() {
                self.engine.discard_runs(vec![&run]).await;
                continue;
            }
            let stored = staged.work.folder.store(
                "choice".into(),
                to_work_file(&choice),
                INLINE_IN_DOCUMENT_BYTES,
            );
            run.replacement = Some(Replacement {
                correction: self.run.id,
                choice: stored.await?,
            });
            runs.push(run);
        }
        Ok(runs)
    }
}
