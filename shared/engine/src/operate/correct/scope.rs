//! The runs that a correction depends on.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::reader::RecordReader;
use super::records::Place;
use super::refuse;
use crate::operate::accruals::Moves;
use crate::operate::books::Books;
use crate::operate::history::History;
use crate::stored::aggregate::{AggregateId, StreamAggregates};
use crate::stored::correction::Withdrawn;
use crate::stored::run::{Origin, Phase, Plan, Run, Span};
use crate::stored::tenant::Tenant;
use crate::vendor::FUTURE_MAX;
use crate::{Engine, Key, Result, RunId};

pub struct Scope {
    /// The corrected usage, widened to its aggregates' periods.
    pub reach: Span,
    /// The stream's finished runs that may have usage there, oldest first.
    pub runs: Vec<Run>,
    /// The earlier corrections there.
    pub corrections: Vec<Run>,
    pub basis: Key,
    pub withdrawn: BTreeMap<RunId, Withdrawn>,
    pub tenant: Tenant,
    pub aggregates: Option<StreamAggregates>,
    /// Of sums whose records a replay's fix has given to other aggregates.
    pub moves: Moves,
    /// The account and the unit of each of those others.
    pub moved_to: BTreeMap<AggregateId, (String, String)>,
    pub reader: RecordReader,
    plan: Plan,
}

impl Scope {
    /// The runs are read before the state, so that any change in between shows in the basis.
    pub async fn read(
        engine: &Engine,
        books: &Books<'_>,
        reach: Span,
        offsets: bool,
    ) -> Result<Self> {
        let plan = books.route.plan(engine.now());
        let mut runs = engine
            .runs_within(books.tenant, &plan.first_name, reach)
            .await?;
        let is_only_queued = |run: &Run| {
            run.phase == Phase::Queued && !run.is_correcting() && run.origin != Origin::Flush
        };
        runs.retain(|run| !is_only_queued(run));
        if let Some(open) = runs.iter().find(|run| run.phase != Phase::Closed) {
            return refuse(format_args!(
                "run {} has usage for the same days and is not finished; see `meterpost status`",
                open.id
            ));
        }
        let basis = basis_of(&runs);
        runs.retain(Run::logs_every_row);
        let (corrections, runs) = runs.into_iter().partition(|run| run.correction.is_some());

        let tenant = books
            .stored_tenant()
            .await?
            .map(|stored| stored.data)
            .unwrap_or_default();
        let document = StreamAggregates::new(books.tenant, "", &plan).document();
        let mut scope = Self {
            reach,
            runs,
            corrections,
            basis,
            withdrawn: engine.withdrawals(reach.first - FUTURE_MAX).await?,
            tenant,
            aggregates: document
                .get(engine.ledger())
                .await?
                .map(|stored| stored.data),
            moves: Moves::new(),
            moved_to: BTreeMap::new(),
            reader: RecordReader::new(books.route, offsets)?,
            plan,
        };
        scope.check_stream(engine)?;
        scope.read_moves(engine).await?;
        Ok(scope)
    }

    async fn read_moves(&mut self, engine: &Engine) -> Result<()> {
        let may_have_moved = |run: &Run| run.plan.is_flush && run.is_replay();
        let stored = self.aggregates.as_ref();
        let Some(stored) = stored.filter(|_| self.runs.iter().any(may_have_moved)) else {
            return Ok(());
        };
        let Span { first, last } = self.reach;
        for (id, moves) in engine.moves(stored, first, last).await? {
            for made in &moves {
                // A peak or a count also stays where it was, and would come back with the next fix.
                if let Some(to) = engine.accrual(stored, made.to).await?
                    && to.aggregate.measure.emptied().is_some()
                {
                    let names = self.reader.names_in(&to.aggregate.group.members)?;
                    self.moved_to.insert(made.to, names);
                    self.moves.entry(id).or_default().push(*made);
                }
            }
        }
        Ok(())
    }

    pub fn dialect(&self) -> &str {
        &self.plan.dialect
    }

    pub fn check_nothing_adopted(&self, span: Span) -> Result<()> {
        let stream = self.tenant.streams.get(&self.plan.first_name);
        match stream.and_then(|stream| stream.adopted_until) {
            Some(until) if until >= span.first => refuse(format_args!(
                "usage up to {until} was adopted, and no log says what it holds; restate or offset only later days"
            )),
            _ => Ok(()),
        }
    }

    fn check_stream(&self, engine: &Engine) -> Result<()> {
        let plan = &self.plan;
        if plan.overwrite {
            return refuse(OVERWRITES);
        }
        let Some(stream) = self.tenant.streams.get(&plan.first_name) else {
            return Ok(());
        };
        if let Some(unknown) = stream
            .unknown
            .as_ref()
            .filter(|unknown| overlap(unknown.span, self.reach))
        {
            return refuse(format_args!(
                "{}; `meterpost adopt` comes first",
                unknown.reason
            ));
        }
        let stand_in = Run::new(
            RunId(0),
            "",
            Default::default(),
            Origin::Correction,
            plan.clone(),
        );
        match stream.forgotten_before(&stand_in, engine.now()) {
            Some(forgotten) if forgotten >= self.reach.first => refuse(format_args!(
                "`remember` keeps no keys of usage up to {forgotten}, so it could not be billed again"
            )),
            _ => Ok(()),
        }
    }

    pub fn is_live(&self, place: Place) -> bool {
        (self.withdrawn.get(&place.run()))
            .is_none_or(|withdrawn| !withdrawn.rows.contains(place.ordinal))
    }

    /// How many of a run's records are billed or accrued still.
    pub fn live_records(&self, run: &Run) -> u64 {
        let withdrawn = self
            .withdrawn
            .get(&run.id)
            .map_or(0, |withdrawn| withdrawn.rows.len());
        (run.tally.records.delivered + run.tally.records.accrued).saturating_sub(withdrawn)
    }
}

const OVERWRITES: &str = "under `on_existing: overwrite` a record may have replaced an earlier one, which cannot be \
     brought back; send corrected rows with `meterpost run`";

/// Fails unless all that the run billed can be told record by record, and found through `dialect`.
pub fn check_run(run: &Run, dialect: &str) -> Result<()> {
    let id = run.id;
    let records = &run.tally.records;
    if records.in_doubt > 0 {
        return refuse(format_args!(
            "run {id} has records in doubt; settle them with `meterpost resolve {id}` first"
        ));
    }
    if records.delivered + records.accrued == 0 {
        return Ok(());
    }
    if run.plan.sums {
        return refuse(format_args!(
            "run {id} summed its records before aggregates left evidence, so they cannot be worked out again; \
             correct them at the vendor"
        ));
    }
    if run.plan.overwrite {
        return refuse(OVERWRITES);
    }
    if run.plan.dialect != dialect {
        return refuse(format_args!(
            "run {id} went through another API or version (`{}`) than its stream does now (`{dialect}`); \
             change the stream back for this correction",
            run.plan.dialect
        ));
    }
    Ok(())
}

pub fn overlap(one: Span, other: Span) -> bool {
    one.first <= other.last && other.first <= one.last
}

/// With the whole periods of the plan's aggregates.
pub fn widened(span: Span, plan: &Plan) -> Span {
    let aggregates = plan.charges.iter().flat_map(|charge| &charge.aggregate);
    let periods = aggregates.map(|aggregate| Span {
        first: aggregate.periods.around(span.first).start,
        last: aggregate.periods.around(span.last).end - SignedDuration::from_millis(1),
    });
    periods.fold(span, Span::join)
}

fn basis_of(runs: &[Run]) -> Key {
    let has_effect = |run: &&Run| {
        let records = &run.tally.records;
        let bills = records.delivered + records.accrued + records.in_doubt + records.pending > 0;
        // A flush's differences are accounted for as soon as it exists.
        run.origin == Origin::Flush
            || run.phase != Phase::Queued
                && run.refusal.is_none()
                && (bills || run.correction.is_some())
    };
    let names = runs
        .iter()
        .filter(has_effect)
        .map(|run| format!("{}/{},", run.id, run.reopenings));
    Key::of("basis", &[String::from_iter(names).as_bytes()])
}

impl Engine {
    /// It changes whenever usage within `reach` is billed, accrued, flushed or corrected.
    pub(crate) async fn basis(&self, tenant: Key, first_name: &str, reach: Span) -> Result<Key> {
        Ok(basis_of(
            &self.runs_within(tenant, first_name, reach).await?,
        ))
    }

    /// Oldest first. A run that has only errors has no span, and they may be from any day.
    pub(super) async fn runs_within(
        &self,
        tenant: Key,
        first_name: &str,
        reach: Span,
    ) -> Result<Vec<Run>> {
        let matters = |run: &Run| {
            let errors = run.tally.records.rejected + run.tally.records.failed;
            run.plan.first_name == first_name
                && run.tenant.is_none_or(|own| own == tenant)
                && (run.offsets.is_some_and(|span| overlap(span, reach))
                    || run
                        .span
                        .map_or(errors > 0 || run.origin == Origin::Flush, |span| {
                            overlap(span, reach)
                        }))
        };
        let mut history = History::since(self, reach.first - FUTURE_MAX);
        let mut runs = Vec::new();
        while let Some(page) = history.next_page().await? {
            runs.extend(page.into_iter().filter(matters));
        }
        runs.sort_by_key(|run| run.id);
        Ok(runs)
    }
}
