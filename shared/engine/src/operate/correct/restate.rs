//! Plans to make some days agree with some files.

use std::ops::Range;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};

use super::pairing::Pairing;
use super::plan::CorrectionPlan;
use super::planner::{Coverage, NewFile, Planner};
use super::records::Record;
use super::refuse;
use super::scope::{Scope, widened};
use crate::operate::books::Books;
use crate::run::StagedRun;
use crate::stage::{StageError, hash_content};
use crate::stored::run::{Origin, Span};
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
    /// Looks up the records that stay, however many they are.
    pub looks_up_all: bool,
    /// A day of an open period, on which the differences for invoiced usage are sent.
    pub offset_on: Option<Date>,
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
        let books = Books::open(self, route).await?;
        let selection = Selection {
            days: books.endpoint.days(from, to)?,
            accounts: asked.accounts,
        };
        let offset_time = self.offset_time(&books, asked.offset_on)?;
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
        let scope = Scope::read(self, &books, reach, offset_time.is_some()).await?;
        scope.check_nothing_adopted(days)?;

        let names: Vec<_> = files.iter().map(|file| file.arrival.name).collect();
        let run = self.new_correction(
            &books,
            format!("restatement of {from} to {to} by {}", names.join(", ")),
        );
        let mut planner = Planner::new(self, &books, &scope, &run, Coverage::Days(&selection));
        planner.offset_time = offset_time;
        planner.looks_up_all = asked.looks_up_all;
        planner.changes.regrouped = Some(days);
        let gathered = async {
            self.stage_restated(&mut planner, files).await?;
            Pairing::new(&mut planner, &selection).pair().await
        };
        let gathered = gathered.await;
        planner.finish(gathered).await
    }

    /// Refuses now whatever a file's admission could refuse once the old records are gone.
    async fn stage_restated(
        &self,
        planner: &mut Planner<'_>,
        files: Vec<RestatedFile<'_>>,
    ) -> Result<()> {
        let (books, scope) = (planner.books, planner.scope);
        let route = books.route;
        let state = TenantState::new(scope.tenant.clone());
        for RestatedFile { arrival, file } in files {
            let name = arrival.name;
            let read = async {
                let (hash, file) = hash_content(route, &route.plan(self.now()), name, file)?;
                let mut run = self.new_run(self.new_id(), route, arrival.source(), Origin::Upload);
                run.source.hash = hash;
                run.tenant = Some(books.tenant);
                planner.begun.push(run.clone());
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
            planner.files.insert(run.id, NewFile::new(run, staged));
        }
        Ok(())
    }
}
