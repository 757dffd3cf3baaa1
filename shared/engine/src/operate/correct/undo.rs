//! Plans to take back all that some runs billed or accrued.

use std::collections::BTreeMap;

use jiff::civil::Date;

use super::plan::CorrectionPlan;
use super::planner::{Coverage, Planner};
use super::records::Form;
use super::refuse;
use super::repeats::Repeats;
use super::scope::{Scope, check_run, widened};
use crate::operate::books::Books;
use crate::spool::SortedSpool;
use crate::stored::run::{Phase, Run, Span};
use crate::{Engine, Result, RunId};

/// A message names this many runs.
const NAMED_MAX: usize = 20;

impl Engine {
    /// It covers the runs' replays too, and the runs that `then` made of them.
    pub async fn plan_undo(
        &self,
        ids: &[RunId],
        offset_on: Option<Date>,
    ) -> Result<CorrectionPlan> {
        let family = self.billing_family(ids).await?;
        let Some(first) = family.values().next() else {
            return refuse("no run that was named has billed or accrued anything");
        };
        if family
            .values()
            .any(|run| run.plan.first_name != first.plan.first_name)
        {
            return refuse(
                "these runs billed through several streams; undo each stream's runs apart",
            );
        }
        let Some(route) = self.setup.route_by_first_name(&first.plan.first_name) else {
            return refuse(format_args!(
                "the stream `{}` has left the configuration; put it back first",
                first.stream
            ));
        };
        let books = Books::open(self, route).await?;
        for run in family.values() {
            if run.tenant != Some(books.tenant) {
                return refuse(format_args!(
                    "run {} went to another tenant than `{}`, where its stream goes now",
                    run.id, books.tenant_name
                ));
            }
            if run.offsets.is_some() && offset_on.is_some() {
                return refuse(format_args!(
                    "run {} holds offsets, which are not offset in turn; restate the days that they are for",
                    run.id
                ));
            }
            check_run(run, route.dialect())?;
        }
        let offset_time = self.offset_time(&books, offset_on)?;
        let spans = family
            .values()
            .flat_map(|run| [run.span.map(|span| widened(span, &run.plan)), run.offsets]);
        let reach = spans.flatten().reduce(Span::join);
        let reach = reach.expect("what bills has a span");
        let scope = Scope::read(self, &books, reach, offset_on.is_some()).await?;

        let run = self.new_correction(&books, format!("undo of {}", names(ids.iter().copied())));
        let coverage = Coverage::Runs(family.keys().copied().collect());
        let mut planner = Planner::new(self, &books, &scope, &run, coverage);
        planner.offset_time = offset_time;
        let gathered = self.undo_family(&mut planner, ids).await;
        planner.finish(gathered).await
    }

    async fn undo_family(&self, planner: &mut Planner<'_>, named: &[RunId]) -> Result<()> {
        let scope = planner.scope;
        let (family, others): (Vec<&Run>, Vec<&Run>) =
            scope.runs.iter().partition(|run| planner.is_undone(run.id));
        let repeats = |run: &&Run| {
            run.tally.records.duplicate > 0
                && family.first().is_some_and(|first| run.id > first.id)
                && !named.contains(&run.id)
        };
        let repeaters: Vec<&Run> = others.iter().copied().filter(repeats).collect();
        let has_offsets = scope.runs.iter().any(|run| run.offsets.is_some());
        let mut undone = SortedSpool::default();
        for run in &family {
            self.all_records(scope, run, &mut |record| {
                if scope.is_live(record.place) {
                    if !repeaters.is_empty() {
                        undone.push(record.name, &record.place)?;
                    }
                    return planner.take_back(record, None);
                }
                // The offset that went with its taking may have failed.
                if let (Form::Accrued(share), true) = (&record.form, has_offsets) {
                    planner.aggregates.insert(share.id);
                }
                Ok(())
            })
            .await?;
            planner.close_all_errors(run).await?;
        }
        if family.iter().any(|run| run.tally.records.accrued > 0) {
            let has_members = |run: &&Run| {
                run.plan.dialect == scope.dialect() && (run.plan.is_flush || run.evidence.is_some())
            };
            for run in others.into_iter().filter(has_members) {
                self.live_records(scope, run, &mut |record| planner.pass_over(record))
                    .await?;
                planner.note_flush_errors(run).await?;
            }
        }
        planner.repeats = Repeats::find(self, &repeaters, undone).await?;
        Ok(())
    }

    /// Those of the runs, their replays and their hand-overs that have billed anything.
    async fn billing_family(&self, ids: &[RunId]) -> Result<BTreeMap<RunId, Run>> {
        let mut unread = ids.to_vec();
        let mut family = BTreeMap::new();
        while let Some(id) = unread.pop() {
            if !ids.contains(&id) && self.find_run(id).await?.is_none() {
                return refuse(format_args!(
                    "run {id}, which takes these records over, has not begun; see `meterpost status`"
                ));
            }
            let run = self.named_run(id).await?;
            if run.correction.is_some() {
                return refuse(format_args!(
                    "run {id} is a correction, and what it withdrew is gone; run or restate the earlier files again"
                ));
            }
            if run.plan.is_flush {
                return self.refuse_flush(&run).await;
            }
            if run.phase != Phase::Closed {
                return refuse(format_args!(
                    "run {id} is not finished; wait for it, or cancel it if it has not begun"
                ));
            }
            unread.extend(self.replays_of(id).await?);
            let Some(then) = &run.plan.then else {
                let records = &run.tally.records;
                let bills = records.delivered + records.accrued + records.in_doubt > 0;
                if bills && self.encoder(&run.plan)?.rules().shape != crate::vendor::Shape::Queries
                {
                    family.insert(id, run);
                }
                continue;
            };
            let next = self
                .setup
                .routes
                .get(&then.stream)
                .map_or(&*then.stream, |route| route.first_name());
            for &child in &run.children {
                let found = self.find_run(child).await?.map(|(_, child)| child.data);
                if found.is_none_or(|child| {
                    child.stream == then.stream || child.plan.first_name == next
                }) {
                    unread.push(child);
                }
            }
        }
        Ok(family)
    }

    async fn refuse_flush<T>(&self, flush: &Run) -> Result<T> {
        let mut runs = Vec::new();
        let route = self.setup.route_by_first_name(&flush.plan.first_name);
        if let (Some(route), Some(span), Some(tenant)) = (route, flush.span, flush.tenant) {
            let periods = widened(span, &route.plan(self.now()));
            runs = self
                .runs_within(tenant, &flush.plan.first_name, periods)
                .await?;
        }
        let accruing = runs
            .iter()
            .rev()
            .filter(|run| run.evidence.is_some() && run.id <= flush.id);
        refuse(format_args!(
            "run {} is a flush, which only sends what other runs accrued. Undo those of them that are wrong: {}",
            flush.id,
            names(accruing.map(|run| run.id))
        ))
    }
}

fn names(ids: impl Iterator<Item = RunId>) -> String {
    let mut names: Vec<_> = ids.take(NAMED_MAX + 1).map(|id| id.to_string()).collect();
    if let Some(one_more) = names.get_mut(NAMED_MAX) {
        *one_more = "…".into();
    }
    names.join(" ")
}
