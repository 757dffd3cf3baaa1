//! Shows what sources would send. It stages, judges and flushes as runs do, from an empty ledger.

mod compare;
mod show;

use meterpost_core::Decimal;
use meterpost_formats::JsonRecords;

pub use self::compare::{Bill, Change};
use crate::aggregates::{Difference, fold_run};
use crate::keys::{Input, Judge, KeyEntry, KeyTable, Kind, merge_into_index};
use crate::run::StagedRun;
use crate::setup::Route;
use crate::stage::{StageError, Stager, hash_content};
use crate::stored::aggregate::{Reach, StreamAggregates};
use crate::stored::row::StagedRow;
use crate::stored::run::{Evidence, Origin, Run, Source};
use crate::{Engine, Key, Receipt, Result, Status};

pub enum Previewed<'a> {
    Record(Sent<'a>),
    Rejected {
        line: u64,
        member: Option<&'a str>,
        charge: Option<&'a str>,
        reason: &'a str,
    },
}

/// A record, an aggregate or a query.
pub struct Sent<'a> {
    /// One JSON object, as the vendor would get it.
    pub json: &'a [u8],
    pub charge: Option<&'a str>,
    /// As a receipt names it.
    pub unit: &'a str,
    pub quantity: Decimal,
    pub marker: &'a str,
    /// Its source would be refused, so it is not sent after all.
    pub is_refused: bool,
}

/// Takes what a preview shows. An error ends it.
pub type Show<'a> = &'a mut (dyn FnMut(Previewed<'_>) -> Result<()> + Send);

/// Each receipt counts as delivered what would be sent.
pub struct Preview<'a> {
    engine: &'a Engine,
    route: &'a Route,
    /// Stands in for a tenant.
    id: Key,
    index: Vec<KeyTable>,
    /// The last source, whose keys are indexed only if another follows.
    unindexed: Option<StagedRun>,
    source_fields: Vec<String>,
    aggregates: Option<StreamAggregates>,
}

impl Engine {
    /// Uses no ledger and no vendor. Its files go to this engine's objects, so give it a scratch folder.
    pub fn preview(&self, stream: &str) -> Result<Preview<'_>> {
        Ok(Preview {
            engine: self,
            route: self.setup.route(stream)?,
            id: Key::from_value(self.random().into()),
            index: Vec::new(),
            unindexed: None,
            source_fields: Vec::new(),
            aggregates: None,
        })
    }
}

impl Preview<'_> {
    pub async fn add_file(
        &mut self,
        name: &str,
        file: Box<dyn meterpost_formats::Source>,
        show: Show<'_>,
    ) -> Result<Receipt> {
        let engine = self.engine;
        let route = &*engine.current_route(self.route).await?;
        let hashed = hash_content(route, &route.plan(engine.now()), name, file);
        let hash = hashed.as_ref().map(|(hash, _)| *hash).unwrap_or_default();
        let run = self.new_run(name, hash);
        let unread = run.receipt(engine.now());
        let read = async { engine.read_file(route, run, hashed?.1).await };
        self.add(read.await, unread, show).await
    }

    /// `records` are JSON objects. They need only the fields that matter to them.
    pub async fn add_records(
        &mut self,
        name: &str,
        records: &[String],
        show: Show<'_>,
    ) -> Result<Receipt> {
        let engine = self.engine;
        let route = &*engine.current_route(self.route).await?;
        let texts: Vec<_> = records.iter().map(String::as_bytes).collect();
        let run = self.new_run(name, Key::of("records", &texts));
        let unread = run.receipt(engine.now());
        let read = async {
            let mut stager = Stager::new(engine, route, run);
            let mut parser = JsonRecords::new(route.mapping.wanted());
            for (text, line) in texts.iter().zip(1..) {
                stager.push_read(parser.parse(text, line))?;
                stager.store_segments().await?;
            }
            let mut run = stager.finish().await?;
            run.work.source_fields.lacked.clear();
            Ok(run)
        };
        self.add(read.await, unread, show).await
    }

    /// Shows the flush that would bill the aggregates, if these sources were their only usage.
    pub async fn finish(self, show: Show<'_>) -> Result<Option<Receipt>> {
        let Some(aggregates) = &self.aggregates else {
            return Ok(None);
        };
        let engine = self.engine;
        let store = engine.aggregate_store(self.id);
        let mut charges = Vec::new();
        let note = |difference: &Difference| {
            let mut known = self.route.mapping.charges().iter();
            let charge = known.position(|charge| charge.name == difference.group.charge);
            charges.push(charge.unwrap_or(0) as u8);
        };
        let staged = engine.stage_flush(engine.new_id(), &store, aggregates, Reach::All, note);
        let (_, Some(mut flush)) = staged.await? else {
            return Ok(None);
        };
        let staged = StagedRun::read(engine, flush.clone()).await?;
        let plan = self.route.plan(engine.now());
        let staged = staged.with_moves(Default::default(), &plan).await?;
        let charge_of = |row: &StagedRow<'_>| charges[row.ordinal as usize].into();
        self.show_run(&mut flush, &staged, false, charge_of, show)
            .await?;
        Ok(Some(ended(flush.receipt(engine.now()), None)))
    }

    fn new_run(&self, name: &str, hash: Key) -> Run {
        let source = Source {
            name: name.into(),
            hash,
            by_command: true,
            ..Source::default()
        };
        (self.engine).new_run(self.engine.new_id(), self.route, source, Origin::Upload)
    }

    async fn add(
        &mut self,
        read: Result<Run, StageError>,
        unread: Receipt,
        show: Show<'_>,
    ) -> Result<Receipt> {
        let engine = self.engine;
        let mut run = match read {
            Ok(run) => run,
            Err(StageError::Refused(reason)) => return Ok(ended(unread, Some(reason))),
            Err(StageError::Failed(error)) => return Err(error),
        };
        let (staged, refusal) = self.judge(&run).await?;
        self.show_run(
            &mut run,
            &staged,
            refusal.is_some(),
            |row| row.charge(),
            show,
        )
        .await?;
        if refusal.is_none() {
            run.work.source_fields.add_to(&mut self.source_fields);
            self.accrue(&run, &staged).await?;
            self.unindexed = Some(staged);
        }
        Ok(ended(run.receipt(engine.now()), refusal))
    }

    /// With the reason why the run would be refused, if any.
    async fn judge(&mut self, run: &Run) -> Result<(StagedRun, Option<String>)> {
        let engine = self.engine;
        self.index_last_source().await?;
        let staged = StagedRun::read(engine, run.clone()).await?;
        let forgotten = (run.plan.remember).and_then(|age| engine.now().checked_sub(age).ok());
        let keys = engine.key_store(self.id);
        let judge = Judge::new(run, forgotten);
        let judged = judge.judge(&staged.work, &staged.manifest.claims, &keys, &self.index);
        let judgement = judged.await?;
        let mut verdicts = judgement.verdicts;
        // All that is sent counts as billed, so no copy waits for an outcome.
        verdicts.copies.clear();
        let overlap =
            "it and an earlier file begin with the same rows, which `key: source` would bill twice";
        let too_many = || {
            staged
                .too_many_rejected(&verdicts)
                .filter(|_| !staged.run.kind.is_query())
        };
        let refusal = (run.work.source_fields.refusal(&self.source_fields))
            .or(judgement.repeats.file.map(|_| overlap.into()))
            .or_else(too_many);
        Ok((staged.with_moves(verdicts, &run.plan).await?, refusal))
    }

    async fn index_last_source(&mut self) -> Result<()> {
        let Some(staged) = self.unindexed.take() else {
            return Ok(());
        };
        let claims = &staged.manifest.claims;
        let kept = |claim: KeyEntry| {
            let is_kept = match claim.kind {
                Kind::Probe | Kind::Mended | Kind::Spelling => false,
                Kind::Beginning | Kind::Whole => true,
                _ => !staged.withheld.contains(claim.ordinal),
            };
            is_kept.then_some(KeyEntry {
                run: Some(staged.run.id),
                minute: 0,
                ..claim
            })
        };
        let keys = self.engine.key_store(self.id);
        let inputs = vec![Input::new(&staged.work, claims, kept)];
        let clock = &*self.engine.ports.clock;
        self.index = merge_into_index(&keys, &self.index, inputs, clock).await?;
        Ok(())
    }

    async fn accrue(&mut self, run: &Run, staged: &StagedRun) -> Result<()> {
        if !run.plan.accrues() {
            return Ok(());
        }
        let store = self.engine.aggregate_store(self.id);
        let new = || StreamAggregates::new(self.id, &run.stream, &run.plan);
        let waiting = &mut self.aggregates.get_or_insert_with(new).waiting;
        let evidence = self.engine.folder(Evidence::folder(&run.stream));
        fold_run(&store, Some(waiting), run, staged, evidence).await?;
        Ok(())
    }
}

fn ended(receipt: Receipt, refusal: Option<String>) -> Receipt {
    Receipt {
        status: match refusal {
            Some(_) => Status::Refused,
            None => Status::Complete,
        },
        reason: refusal,
        ..receipt
    }
}
