//! Says of each conflict which field differs, what was billed and what came now.
//!
//! Keys hold only hashes, so the values come from the earlier runs' logs or evidence, and from this run's rows.
//! Sorting brings the two together: each log is read once, and memory is bounded.

mod billed;
mod values;

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use self::billed::billed_values;
use self::values::{BillingFields, Values};
use crate::keys::Conflict;
use crate::run::StagedRun;
use crate::spool::{InOrder, SortedSpool};
use crate::stored::manifest::{Reasons, SegmentPlace};
use crate::stored::row::{Treatment, read_rows};
use crate::stored::to_work_file;
use crate::stored::work::Blob;
use crate::{Engine, Result, RunId};

const INLINE_REASONS_BYTES: usize = 512;

pub struct Explainer<'a> {
    engine: &'a Engine,
    staged: &'a StagedRun,
    fields: BillingFields,
    /// Conflicts that are not explained by then keep the general reason.
    is_out_of_time: &'a (dyn Fn() -> bool + Sync),
}

/// A conflict, with what is known of the record that came first.
#[derive(Serialize, Deserialize)]
struct Earlier {
    conflict: Conflict,
    values: Option<Values>,
}

/// Takes a record's ordinal and values.
type Found<'a> = &'a mut (dyn FnMut(u32, Values) -> Result<()> + Send);

impl<'a> Explainer<'a> {
    pub fn new(
        engine: &'a Engine,
        staged: &'a StagedRun,
        is_out_of_time: &'a (dyn Fn() -> bool + Sync),
    ) -> Self {
        let route = engine
            .setup
            .route_by_first_name(&staged.run.plan.first_name);
        Self {
            engine,
            staged,
            fields: route.map(BillingFields::of).unwrap_or_default(),
            is_out_of_time,
        }
    }

    /// Stores the reasons with the run's files. `conflicts` are sorted by [`Conflict::rank`].
    pub async fn explain(
        &self,
        conflicts: SortedSpool<Conflict>,
    ) -> Result<BTreeMap<SegmentPlace, Blob>> {
        let mut conflicts = conflicts.sorted()?;
        let mut earlier = SortedSpool::default();
        let mut ordinals = RoaringBitmap::new();
        while conflicts.next_key().is_some() && !(self.is_out_of_time)() {
            self.add_next_run(&mut conflicts, &mut earlier, &mut ordinals)
                .await?;
        }
        if ordinals.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut current = SortedSpool::default();
        self.own_values(&ordinals, &mut |place, ordinal, values| {
            current.push(ordinal.into(), &(ordinal, place, values))
        })
        .await?;

        let mut earlier = earlier.sorted()?;
        let mut reasons = SortedSpool::default();
        for row in current.sorted()?.take_while(|_| !(self.is_out_of_time)()) {
            let (ordinal, place, values) = row?;
            if let Some(earlier) = earlier.skip_to(ordinal.into())? {
                let rank = u128::from(place.0) << 32 | u128::from(place.1);
                reasons.push(rank, &(place, ordinal, earlier.reason(&values)))?;
            }
        }
        self.store(reasons.sorted()?).await
    }

    /// Takes the conflicts with one earlier run, and finds that run's values for them.
    async fn add_next_run(
        &self,
        conflicts: &mut InOrder<Conflict>,
        earlier: &mut SortedSpool<Earlier>,
        ordinals: &mut RoaringBitmap,
    ) -> Result<()> {
        let mut of_run = SortedSpool::default();
        let mut wanted = RoaringBitmap::new();
        let mut run = None;
        let rank_of_run = |conflicts: &InOrder<Conflict>| Some(conflicts.next_key()? >> 32);
        let first = rank_of_run(conflicts);
        while rank_of_run(conflicts) == first
            && let Some(conflict) = conflicts.next().transpose()?
        {
            run = conflict.earlier_run();
            wanted.insert(conflict.earlier_ordinal);
            of_run.push(conflict.earlier_ordinal.into(), &conflict)?;
        }
        let mut found = SortedSpool::default();
        let mut keep = |ordinal: u32, values| found.push(ordinal.into(), &values);
        match run {
            None => {
                self.own_values(&wanted, &mut |_, ordinal, values| keep(ordinal, values))
                    .await?
            }
            // A conflict stands whether or not its log can still be read.
            Some(run) => (billed_values(self, run, wanted, &mut keep).await).unwrap_or_else(
                |error| tracing::warn!(%run, %error, "cannot read what a run billed"),
            ),
        }
        let mut found = found.sorted()?;
        let mut last: Option<(u32, Option<Values>)> = None;
        for conflict in of_run.sorted()? {
            let conflict = conflict?;
            let ordinal = conflict.earlier_ordinal;
            let values = match last.take().filter(|last| last.0 == ordinal) {
                Some((_, values)) => values,
                None => found.skip_to(ordinal.into())?,
            };
            last = Some((ordinal, values.clone()));
            ordinals.insert(conflict.ordinal);
            earlier.push(conflict.ordinal.into(), &Earlier { conflict, values })?;
        }
        Ok(())
    }

    async fn own_values(
        &self,
        wanted: &RoaringBitmap,
        found: &mut (dyn FnMut(SegmentPlace, u32, Values) -> Result<()> + Send),
    ) -> Result<()> {
        let staged = self.staged;
        for (window, plan) in (0..).zip(&staged.manifest.windows) {
            // The windows of rows that accrue are set aside too.
            if (plan.set_aside && !staged.run.plan.accrues()) || (self.is_out_of_time)() {
                continue;
            }
            for (number, segment) in (0..).zip(&plan.segments) {
                let segment = staged.segment(segment).await?;
                for row in read_rows(&segment)? {
                    let row = row?;
                    if let Treatment::Send(wire) = &row.treatment
                        && wanted.contains(row.ordinal)
                    {
                        let values = self.fields.of_row(staged, &row, wire)?;
                        found((window, number), row.ordinal, values)?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn store(
        &self,
        mut reasons: InOrder<(SegmentPlace, u32, String)>,
    ) -> Result<BTreeMap<SegmentPlace, Blob>> {
        // Fresh names, so that a replaced worker's late write cannot land on its successor's.
        let stem = format!("reasons-{:08x}", self.engine.random() as u32);
        let mut files = BTreeMap::new();
        while !(self.is_out_of_time)()
            && let Some(group) = reasons.next_group()?
        {
            let place = group[0].0;
            let by_ordinal = group.into_iter().map(|(_, ordinal, text)| (ordinal, text));
            let file = to_work_file(&Reasons(by_ordinal.collect()));
            let name = format!("{stem}-{}-{}", place.0, place.1);
            let stored = (self.staged.work.folder).store(name, file, INLINE_REASONS_BYTES);
            files.insert(place, stored.await?);
        }
        Ok(files)
    }
}

impl Earlier {
    fn reason(&self, now: &Values) -> String {
        let first = match (self.conflict.earlier_run(), &self.values) {
            (Some(run), Some(values)) if values.accrues => format!("run {run} counted this key"),
            (Some(run), _) => format!("run {run} billed this key"),
            (None, Some(values)) => format!("line {} has this key", values.line),
            (None, None) => "another row has this key".into(),
        };
        let changes: Vec<_> = (self.values.iter())
            .flat_map(|values| values.changes(now))
            .collect();
        let difference = if changes.is_empty() {
            "other values, which `meterpost trace` shows".into()
        } else {
            changes.join(", and ")
        };
        let order = match self.conflict.is_outdated {
            true => ", from a source that was written no earlier than this one",
            false => "",
        };
        format!(
            "conflict: {first} with {difference}{order}. If this record is the right one, correct \
             the bill with `meterpost restate`"
        )
    }
}

impl Conflict {
    fn earlier_run(&self) -> Option<RunId> {
        self.earlier_run.map(RunId)
    }
}
