//! Closes the errors of corrected usage, so that no later replay bills them beside the truth.

use futures::TryStreamExt;
use jiff::Timestamp;
use meterpost_formats::JsonRecords;
use serde::{Deserialize, Serialize};

use super::aggregates::{Member, WrittenOff};
use super::planner::Planner;
use super::records::Place;
use super::restate::Selection;
use crate::logs::Log;
use crate::logs::read::Logged;
use crate::stored::aggregate::AggregateId;
use crate::stored::run::Run;
use crate::vendor::Usage;
use crate::{Key, Result};

#[derive(Serialize, Deserialize)]
pub struct OpenError {
    place: Place,
    is_written_off: bool,
}

impl Planner<'_> {
    pub fn close_restated_error(&mut self, error: OpenError) {
        self.summary.closed_write_offs += u64::from(error.is_written_off);
        self.close_error(error.place);
    }

    /// Each error that no correction has closed, with its usage if it was sent.
    pub async fn open_errors(
        &mut self,
        run: &Run,
        each: &mut (impl FnMut(&mut Self, &Logged<'_>, Option<&Usage>) -> Result<()> + Send),
    ) -> Result<()> {
        if run.tally.records.rejected + run.tally.records.failed == 0 {
            return Ok(());
        }
        let (engine, scope) = (self.engine, self.scope);
        let encoder = engine.encoder(&run.plan)?;
        let closed = scope
            .withdrawn
            .get(&run.id)
            .map(|withdrawn| &withdrawn.errors);
        let mut parts = engine.read_log(&[run], Log::Error).await?;
        while let Some(part) = parts.try_next().await? {
            for line in part.lines() {
                let line = line?;
                let usage = line.usage(&*encoder)?;
                for logged in line
                    .records
                    .iter()
                    .filter(|logged| logged.outcome.is_unbilled())
                {
                    if closed.is_none_or(|closed| !closed.contains(logged.ordinal)) {
                        each(self, logged, logged.item.and_then(|item| usage.get(item)))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// An undone file comes again whole, with the rows that were errors.
    pub async fn close_all_errors(&mut self, run: &Run) -> Result<()> {
        self.open_errors(run, &mut |planner, logged, _| {
            planner.close_error(Place::new(run.id, logged.ordinal));
            Ok(())
        })
        .await
    }

    /// They are closed if their aggregate is worked out again.
    pub async fn note_flush_errors(&mut self, run: &Run) -> Result<()> {
        if !run.plan.is_flush {
            return Ok(());
        }
        let encoder = self.engine.encoder(&run.plan)?;
        self.open_errors(run, &mut |planner, logged, usage| {
            let Some(key) = logged.identity else {
                return Ok(());
            };
            let place = Place::new(run.id, logged.ordinal);
            let written_off = (run.write_off_of(logged.ordinal)).and_then(|_| {
                usage
                    .cloned()
                    .or_else(|| logged.unsent_difference(&*encoder, run))
            });
            let member = match written_off {
                Some(Usage { quantity, .. }) => Member::WrittenOff(WrittenOff {
                    place,
                    key,
                    quantity,
                }),
                None => Member::Error(place),
            };
            planner.members.push(AggregateId::of_key(key).0, &member)
        })
        .await
    }

    /// Leaves each that has a key to `keyed`. An error with no readable time goes by its run's other rows.
    pub async fn close_errors_in(
        &mut self,
        run: &Run,
        selection: &Selection<'_>,
        keyed: &mut (impl FnMut(Key, OpenError) -> Result<()> + Send),
    ) -> Result<()> {
        let mapping = &self.books.route.mapping;
        let mut parser = JsonRecords::new(mapping.wanted());
        let mut mapper = mapping.mapper(self.engine.now());
        let is_within = run
            .span
            .is_some_and(|span| selection.has_day(span.first) && selection.has_day(span.last));
        self.open_errors(run, &mut |planner, logged, usage| {
            let mut start: Option<Timestamp> = usage.map(|usage| usage.start);
            let mut account =
                usage.and_then(|usage| usage.account.clone().or(usage.account_id.clone()));
            if let Some(source) = logged.record.filter(|_| usage.is_none()) {
                let record = parser.parse(source.get().as_bytes(), logged.line);
                mapper.begin(record);
                if mapper.next(record).is_some() {
                    start = logged
                        .piece()
                        .map(|piece| piece.period)
                        .max(mapper.mapped().start());
                    account = mapper.mapped().account().map(String::from);
                }
            }
            if start.map_or(is_within, |start| selection.has_day(start))
                && selection.has_account(&account.unwrap_or_default())
            {
                let error = OpenError {
                    place: Place::new(run.id, logged.ordinal),
                    is_written_off: run.write_off_of(logged.ordinal).is_some(),
                };
                match logged.identity {
                    Some(key) => keyed(key, error)?,
                    None => planner.close_restated_error(error),
                }
            }
            Ok(())
        })
        .await
    }
}
