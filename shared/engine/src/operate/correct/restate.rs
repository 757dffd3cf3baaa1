//! Plans to make some days agree with some files.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};

use super::pairing::Pairing;
use super::plan::CorrectionPlan;
use super::planner::{NewFile, Planner};
use super::records::Record;
use super::refuse;
use super::scope::{Scope, widened};
use crate::operate::books::Books;
use crate::run::StagedRun;
use crate::stage::{StageError, hash_content};
use crate::stored::run::{Origin, Run, Span};
use crate::tenant::state::TenantState;
use crate::tenant::stream_change::check_stream_change;
use crate::{Arrival, Engine, Result};

/// Each becomes a run, and all are committed at once.
const FILES_MAX: usize = 90;

#[derive(Debug, Clone, Copy)]
pub struct Restatement<'a> {
    pub stream: &'a str,
    /// Days in the tenant's time zone, both included.
    pub from: Date,
    pub to: Date,
    /// As they are mapped. Empty: all.
    pub accounts: &'a [String],
    /// Also looks up records that stay, where each takes a request of its own.
    pub looks_up_all: bool,
}

pub struct RestatedFile<'a> {
    pub arrival: Arrival<'a>,
    pub file: Box<dyn meterpost_formats::Source>,
}

/// The records that a restatement covers.
pub struct Selection<'a> {
    pub days: Range<Timestamp>,
    accounts: &'a [String],
}

impl Selection<'_> {
    pub fn has_day(&self, time: Timestamp) -> bool {
        self.days.contains(&time)
    }

    pub fn has_account(&self, account: &str) -> bool {
        self.accounts.is_empty() || self.accounts.iter().any(|name| name == account)
    }

    pub fn has(&self, record: &Record) -> bool {
        self.has_day(record.start()) && self.has_account(&record.account)
    }

    pub fn span(&self) -> Span {
        Span {
            first: self.days.start,
            last: self.days.end - SignedDuration::from_millis(1),
        }
    }
}

impl Engine {
    pub async fn plan_restatement(
        &self,
        asked: Restatement<'_>,
        files: Vec<RestatedFile<'_>>,
    ) -> Result<CorrectionPlan> {
        let Restatement { from, to, .. } = asked;
        let current = self.current_route(self.setup.route(asked.stream)?).await?;
        let route = &*current;
        if to < from {
            return refuse(format_args!(
                "the days end on {to}, before they start on {from}"
            ));
        }
        if !(1..=FILES_MAX).contains(&files.len()) {
            return refuse(format_args!(
                "a restatement takes 1 to {FILES_MAX} files; restate fewer days at a time"
            ));
        }
        let plan = route.plan(self.now());
        if plan.users_markers {
            return refuse(
                "the stream maps its own markers, and a vendor may refuse one that was withdrawn; `meterpost undo` the \
                 runs, and send the records again under new markers",
            );
        }
        let books = Books::open(self, route).await?;
        let selection = Selection {
            days: books.endpoint.days(from, to)?,
            accounts: asked.accounts,
        };
        // Earlier runs may have had longer periods.
        let days = selection.span();
        let runs = self
            .runs_within(books.tenant, &plan.first_name, days)
            .await?;
        let plans = runs.iter().map(|run| &run.plan).chain([&plan]);
        let reach = plans.map(|plan| widened(days, plan)).fold(days, Span::join);
        if runs
            .iter()
            .all(|run| run.span.is_none() || run.refusal.is_some())
        {
            return refuse(format_args!(
                "stream `{}` has had no usage from {from} to {to} at this tenant; check the days, or send new usage with \
                 `meterpost run`",
                asked.stream
            ));
        }
        let scope = Scope::read(self, &books, reach).await?;
        let stream = scope.tenant.streams.get(&plan.first_name);
        if let Some(until) = stream
            .and_then(|stream| stream.adopted_until)
            .filter(|until| *until >= days.first)
        {
            return refuse(format_args!(
                "usage up to {until} was adopted, and no log says what it holds; restate only later days"
            ));
        }

        let names: Vec<_> = files.iter().map(|file| file.arrival.name).collect();
        let run = self.new_correction(
            &books,
            format!("restatement of {from} to {to} by {}", names.join(", ")),
        );
        let mut begun = vec![run.clone()];
        let planned = async {
            let mut planner = Planner::new(self, &books, &scope, &run);
            planner.files = self
                .stage_restated(&books, &scope, files, &mut begun)
                .await?;
            planner.changes.regrouped = Some(days);
            Pairing::new(&mut planner, &selection).pair().await?;
            planner.finish(asked.looks_up_all).await
        };
        let planned = planned.await;
        if planned.is_err() {
            self.discard_runs(begun.iter().collect()).await;
        }
        planned
    }

    /// Refuses now whatever a file's admission could refuse once the old records are gone.
    async fn stage_restated(
        &self,
        books: &Books<'_>,
        scope: &Scope,
        files: Vec<RestatedFile<'_>>,
        begun: &mut Vec<Run>,
    ) -> Result<BTreeMap<crate::RunId, NewFile>> {
        let route = books.route;
        let state = TenantState::new(scope.tenant.clone());
        let mut staged_files = BTreeMap::new();
        for RestatedFile { arrival, file } in files {
            let name = arrival.name;
            let read = async {
                let (hash, file) = hash_content(route, &route.plan(self.now()), name, file)?;
                let mut run = self.new_run(self.new_id(), route, arrival.source(), Origin::Upload);
                run.source.hash = hash;
                run.tenant = Some(books.tenant);
                begun.push(run.clone());
                self.read_file(route, run, file).await
            };
            let run = match read.await {
                Ok(run) => run,
                Err(StageError::Refused(reason)) => {
                    return refuse(format_args!("{name}: {reason}"));
                }
                Err(StageError::Failed(error)) => return Err(error),
            };
            let staged = StagedRun::read(self, run.clone()).await?;
            if let Some(first) = &staged.manifest.first_rejection {
                return refuse(format_args!(
                    "{name} has {} rejected record(s), which would count as removed; `meterpost preview` lists them. \
                     The first: {first}",
                    staged.manifest.rejected.len()
                ));
            }
            let stream = scope.tenant.streams.get(&run.plan.first_name);
            let known_fields = stream.map_or(&[][..], |stream| &stream.source_fields);
            let unknown = stream.and_then(|stream| Some(stream.unknown.as_ref()?.reason.clone()));
            let refusal = (run.work.source_fields.refusal(known_fields))
                .or(check_stream_change(&run, &state).err());
            if let Some(reason) = refusal.or(unknown) {
                return refuse(format_args!("{name}: {reason}"));
            }
            let file = NewFile {
                run,
                staged,
                choice: Default::default(),
                replacing: Default::default(),
            };
            staged_files.insert(file.run.id, file);
        }
        Ok(staged_files)
    }
}
