//! Gathers a plan. `undo` and `restate` say what is to become of each record; this works out the rest.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use meterpost_core::{Decimal, KeyKind};
use roaring::RoaringBitmap;
use serde::Serialize;

use super::accounts::{Accounts, Effect};
use super::aggregates::Member;
use super::closed::ClosedPeriods;
use super::keys::KeyChange;
use super::memo::{Gap, hash_of};
use super::plan::{CorrectionPlan, PlanSummary};
use super::records::{Form, Place, Record};
use super::repeats::Repeats;
use super::restate::Selection;
use super::scope::Scope;
use super::sent::{Case, Wish};
use crate::operate::books::Books;
use crate::receipt::Corrected;
use crate::run::StagedRun;
use crate::spool::SortedSpool;
use crate::stored::aggregate::AggregateId;
use crate::stored::correction::{
    Changes, Choice, Correction, List, PAGE_WITHDRAWALS, Replacement, SourceFile, Subject,
    Withdrawal,
};
use crate::stored::manifest::Manifest;
use crate::stored::run::{Origin, Run, Source};
use crate::stored::{Numbers, WorkData, to_work_file};
use crate::{Engine, Key, Result, RunId};

/// A restated file, or the offsets.
pub struct NewFile {
    pub run: Run,
    pub staged: StagedRun,
    pub choice: Choice,
    /// The added rows that take the place of a record which is withdrawn.
    pub replacing: Numbers,
}

impl NewFile {
    pub fn new(run: Run, staged: StagedRun) -> Self {
        Self {
            run,
            staged,
            choice: Choice::default(),
            replacing: Numbers::default(),
        }
    }
}

/// The usage that a plan works out again.
pub enum Coverage<'a> {
    Runs(BTreeSet<RunId>),
    Days(&'a Selection<'a>),
}

pub struct Planner<'a> {
    pub engine: &'a Engine,
    pub books: &'a Books<'a>,
    pub scope: &'a Scope,
    pub run: &'a Run,
    coverage: Coverage<'a>,
    /// The start of its offsets, if it sends any.
    pub offset_time: Option<Timestamp>,
    pub looks_up_all: bool,
    /// The runs whose files go if the plan fails.
    pub begun: Vec<Run>,
    pub files: BTreeMap<RunId, NewFile>,
    pub changes: Changes,
    pub keys: SortedSpool<KeyChange>,
    /// The invoiced records that offsets correct.
    pub barred: BTreeMap<RunId, RoaringBitmap>,
    pub repeats: Repeats,
    pub closed: ClosedPeriods,
    /// Single records.
    pub cases: SortedSpool<Case>,
    pub kept_singles: usize,
    /// By aggregate.
    pub members: SortedSpool<Member>,
    /// The aggregates that are worked out again.
    pub aggregates: BTreeSet<AggregateId>,
    pub withdrawals: SortedSpool<Withdrawal>,
    pub gaps: SortedSpool<Gap>,
    pub summary: PlanSummary,
    pub accounts: Accounts,
    /// The hashes of the memo's lines, added up.
    pub listed: u128,
    /// Those of all that it does.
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
    pub fn new(
        engine: &'a Engine,
        books: &'a Books<'a>,
        scope: &'a Scope,
        run: &'a Run,
        coverage: Coverage<'a>,
    ) -> Self {
        Self {
            engine,
            books,
            scope,
            run,
            coverage,
            offset_time: None,
            looks_up_all: false,
            begun: vec![run.clone()],
            files: BTreeMap::new(),
            changes: Changes::default(),
            keys: SortedSpool::default(),
            barred: BTreeMap::new(),
            repeats: Repeats::default(),
            closed: ClosedPeriods::default(),
            cases: SortedSpool::default(),
            kept_singles: 0,
            members: SortedSpool::default(),
            aggregates: BTreeSet::new(),
            withdrawals: SortedSpool::default(),
            gaps: SortedSpool::default(),
            summary: PlanSummary {
                stream: run.stream.clone(),
                tenant: books.tenant_name.clone(),
                ..PlanSummary::default()
            },
            accounts: Accounts::default(),
            listed: 0,
            touched: 0,
        }
    }

    pub fn is_undo(&self) -> bool {
        matches!(self.coverage, Coverage::Runs(_))
    }

    pub fn is_undone(&self, run: RunId) -> bool {
        matches!(&self.coverage, Coverage::Runs(runs) if runs.contains(&run))
    }

    /// Whether the plan works out again an earlier one's difference.
    pub fn covers(&self, subject: Subject, start: Timestamp, account: &str) -> bool {
        match (subject, &self.coverage) {
            (Subject::Aggregate(id), _) => self.aggregates.contains(&id),
            (_, Coverage::Days(days)) => days.has_day(start) && days.has_account(account),
            (Subject::Run(run), Coverage::Runs(runs)) => runs.contains(&run),
            (Subject::New, Coverage::Runs(_)) => false,
        }
    }

    /// As [`Self::covers`], and takes in an aggregate of its days that has no record left.
    pub fn cover(&mut self, subject: Subject, start: Timestamp, account: &str) -> bool {
        if let Subject::Aggregate(id) = subject
            && self.covers(Subject::New, start, account)
        {
            self.aggregates.insert(id);
        }
        self.covers(subject, start, account)
    }

    /// A billed record that the correction does not cover. Its aggregate may still need it.
    pub fn pass_over(&mut self, old: Record) -> Result<()> {
        match &old.form {
            Form::Accrued(share) => self.members.push(share.id.0, &Member::Stays(old)),
            Form::Single(single) => match single.aggregate {
                Some(id) => self.members.push(id.0, &Member::Sent(old)),
                None => Ok(()),
            },
        }
    }

    /// A billed record, and the restated one that says the same.
    pub fn keep(&mut self, old: Record, twin: Record) -> Result<()> {
        let Form::Accrued(share) = &old.form else {
            return self.keep_single(old, twin);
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
        } else {
            self.note_new(&new)?;
        }
        let quantity = match &new.form {
            Form::Single(single) => single.quantity,
            Form::Accrued(_) => Decimal::ZERO,
        };
        self.note(&new, Effect::Comes { quantity, replaces })?;
        let Form::Accrued(share) = &new.form else {
            return Ok(());
        };
        self.aggregates.insert(share.id);
        self.members.push(share.id.0, &Member::Comes(new))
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

    pub fn bar(&mut self, place: Place) {
        if self.offset_time.is_some() {
            let ordinals = self.barred.entry(place.run()).or_default();
            ordinals.insert(place.ordinal);
        }
    }

    pub fn is_barred(&self, place: Place) -> bool {
        (self.barred.get(&place.run())).is_some_and(|ordinals| ordinals.contains(place.ordinal))
    }

    pub fn close_error(&mut self, place: Place) {
        self.touch(&("close", place));
        self.summary.closed_errors += 1;
        self.close(place);
    }

    /// An error, or a line of an earlier memo.
    pub fn close(&mut self, place: Place) {
        let taken = self.changes.runs.entry(place.run()).or_default();
        taken.errors.insert(place.ordinal);
    }

    pub fn note(&mut self, record: &Record, effect: Effect) -> Result<()> {
        self.accounts.note(&record.account, &record.unit, effect)
    }

    pub fn touch(&mut self, what: &impl Serialize) {
        self.touched = self.touched.wrapping_add(hash_of(what));
    }

    /// A plan that fails, as its gathering may have, leaves no files.
    pub async fn finish(mut self, gathered: Result<()>) -> Result<CorrectionPlan> {
        let planned = match gathered {
            Ok(()) => self.decide_all().await,
            Err(error) => Err(error),
        };
        if planned.is_err() {
            self.engine.discard_runs(self.begun.iter().collect()).await;
        }
        planned
    }

    /// Asks the vendor, works the aggregates out, and writes the plan's files.
    async fn decide_all(&mut self) -> Result<CorrectionPlan> {
        self.read_offsets().await?;
        self.decide_singles().await?;
        self.find_closed_periods().await?;
        self.rehearse().await?;
        self.decide_aggregates().await?;
        let (lines, offsets) = self.close_gaps()?;
        self.stage_offsets(offsets).await?;
        self.note_files();
        self.changes.keys = self.write_keys().await?;
        self.summary.repeated_by = self.repeats.runs(|place| self.is_taken(place));
        let replacements = self.replacements().await?;
        let changes = &self.changes;
        let changes_nothing = changes.runs.is_empty()
            && changes.aggregates.is_empty()
            && changes.keys.entries == 0
            && replacements.is_empty();
        // A memo that is new goes into the ledger, and is a loose end there.
        let has_same_memo = self.close_earlier_lines().await? == self.listed;
        self.summary.changes_anything = !(changes_nothing && has_same_memo);

        let id = self.run.id;
        let mut memo = SortedSpool::default();
        let lines = lines.map(|line| line.and_then(|line| memo.push(0, &line).map(|()| line)));
        let memo_file = |page| List::Memo.page_file(id, page);
        let memo_pages = self
            .write_pages(lines, List::PAGE_ENTRIES, memo_file)
            .await?;
        let repeats = self.repeats.take_keys()?;
        let repeats_file = |page| List::Repeats.page_file(id, page);
        let repeat_pages = self
            .write_pages(repeats, List::PAGE_ENTRIES, repeats_file)
            .await?;
        let withdrawals = std::mem::take(&mut self.withdrawals).sorted()?;
        let pages = self
            .write_pages(
                withdrawals,
                PAGE_WITHDRAWALS as usize,
                Correction::page_file,
            )
            .await?;

        let scope = self.scope;
        let (total, accounts) = std::mem::take(&mut self.accounts).finish()?;
        let mut summary = std::mem::take(&mut self.summary);
        let hash = Key::of("plan", &[&scope.basis.0, &self.touched.to_le_bytes()]);
        summary.hash = hash.to_string()[..12].into();
        let staying = summary.unchanged + total.changed + total.invoiced;
        summary.removes_most = !self.is_undo() && total.removed > staying;
        let repeated_by = summary.repeated_by.iter().copied();
        let report = Corrected {
            by: String::new(),
            note: String::new(),
            plan: summary.hash.clone(),
            added: total.added,
            changed: total.changed,
            removed: total.removed,
            memo_lines: summary.memo_lines,
            withdrawn: 0,
            kept: 0,
            pending: summary.withdrawals,
            why_kept: None,
            repeated_by: repeated_by.take(Corrected::RUNS_MAX).collect(),
        };

        let folder = self.engine.folder(self.run.work.folder()?);
        let mut run = self.run.clone();
        run.span = Some(scope.reach);
        run.children = replacements.iter().map(|run| run.id).collect();
        let manifest = to_work_file(&Manifest::default());
        let stored = folder.store("notes".into(), manifest, self.engine.inline_bytes_max());
        run.work.manifest = Some(stored.await?);
        run.correction = Some(Correction {
            report,
            basis: scope.basis,
            changes: folder
                .store("changes".into(), to_work_file(&self.changes), 0)
                .await?,
            pages,
            kept: Numbers::default(),
            progress: Default::default(),
            memo_pages,
            repeat_pages,
        });
        Ok(CorrectionPlan {
            summary,
            accounts,
            memo: memo.sorted()?,
            run,
            replacements,
        })
    }

    /// Returns how many there are.
    async fn write_pages<T>(
        &self,
        mut entries: impl Iterator<Item = Result<T>>,
        per_page: usize,
        name: impl Fn(u32) -> String,
    ) -> Result<u32>
    where
        Vec<T>: WorkData + Serialize,
    {
        let folder = self.engine.folder(self.run.work.folder()?);
        let mut pages = 0;
        loop {
            let page: Vec<T> = entries.by_ref().take(per_page).collect::<Result<_>>()?;
            if page.is_empty() {
                return Ok(pages);
            }
            folder
                .put_checked(&name(pages), to_work_file(&page))
                .await?;
            pages += 1;
        }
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
            .filter(|run| scope.live_records(run) > taken(run) || self.barred.contains_key(&run.id))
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
            if choice.added.is_empty() && run.offsets.is_none() {
                self.engine.discard_runs(vec![&run]).await;
                continue;
            }
            let stored = staged.work.folder.store(
                "choice".into(),
                to_work_file(&choice),
                self.engine.inline_bytes_max(),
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
