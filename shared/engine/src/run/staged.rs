//! A run with its manifest read, ready to have its windows opened.

use std::sync::Arc;

use bytes::Bytes;
use meterpost_core::{KeyKind, key_parts};

use super::files::unbilled_files;
use crate::identity::{key_of_values, source_stem};
use crate::keys::TableStore;
use crate::stored::accruals::Accruals;
use crate::stored::manifest::{Manifest, Reasons, Verdicts};
use crate::stored::row::{StagedRow, Treatment, WireForm};
use crate::stored::run::{Plan, Resolution, Run, ShownRows, Source};
use crate::stored::work::Blob;
use crate::stored::{Numbers, damaged_work_file, missing_files, to_work_file};
use crate::vendor::{Encode, Rules, Shape};
use crate::{Engine, Error, Key, Markers, Outcome, Records, Result, RunId};

/// What a run is for. It decides which checks admit it, and what its passes and its close do.
#[derive(Debug, Clone)]
pub enum RunKind {
    /// Bills a source's records, and claims their keys.
    Usage,
    /// Asks a vendor about each record. It bills nothing, so it claims no keys.
    Query,
    /// Bills aggregates' differences, for the first time or in a replay.
    Flush,
    /// Withdraws records and changes the ledger, as `undo` or `restate` planned. It has no rows.
    Correction,
    /// Bills what a restatement adds from one file.
    Replacement,
    /// Bills a correction's differences for invoiced usage.
    Offsets,
    /// A closed run that `resolve` has opened again. It sends nothing, and can only free keys.
    Resolution(Resolution),
}

impl RunKind {
    fn of(run: &Run, rules: Rules) -> Self {
        match &run.resolution {
            Some(resolution) => Self::Resolution(resolution.clone()),
            None if rules.shape == Shape::Queries => Self::Query,
            None if run.correction.is_some() => Self::Correction,
            None if run.offsets.is_some() => Self::Offsets,
            None if run.replacement.is_some() => Self::Replacement,
            None if run.plan.is_flush => Self::Flush,
            None => Self::Usage,
        }
    }

    pub fn is_query(&self) -> bool {
        matches!(self, Self::Query)
    }

    pub fn is_resolution(&self) -> bool {
        matches!(self, Self::Resolution(_))
    }
}

/// What never changes while a run is active. All else is read from its [`Run`].
pub struct RunFacts {
    pub id: RunId,
    pub kind: RunKind,
    pub stream: String,
    pub source: Source,
    pub plan: Plan,
    pub refusal: Option<String>,
    pub reopenings: u32,
    /// `where` may have looked at a misspelt field, and the source cannot come again. So a refusal
    /// makes errors of its filtered records too.
    pub may_be_misfiltered: bool,
    /// Its windows are open once more, for the rows that repeat others of the run.
    pub settles_copies: bool,
}

pub struct StagedRun {
    pub run: RunFacts,
    pub work: TableStore,
    pub manifest: Manifest,
    pub verdicts: Verdicts,
    pub withheld: Numbers,
    pub encoder: Arc<dyn Encode>,
    pub rules: Rules,
    pub markers: Markers,
    pub stem: Key,
}

impl StagedRun {
    pub async fn read(engine: &Engine, run: Run) -> Result<Self> {
        let encoder = engine.encoder(&run.plan)?;
        let work = engine.table_store(run.work.folder()?);
        let manifest = work
            .folder
            .load(
                run.work
                    .manifest
                    .as_ref()
                    .ok_or_else(|| damaged_work_file("the run has no manifest"))?,
            )
            .await?;
        let verdicts = match &run.work.verdicts {
            Some(blob) => work.folder.load(blob).await?,
            None => Verdicts::default(),
        };
        Ok(Self::new(run, work, manifest, verdicts, encoder))
    }

    pub fn new(
        run: Run,
        work: TableStore,
        manifest: Manifest,
        verdicts: Verdicts,
        encoder: Arc<dyn Encode>,
    ) -> Self {
        let rules = encoder.rules();
        Self {
            markers: Markers::new(&run.plan.first_name),
            stem: source_stem(&run.plan.first_name, run.source.hash),
            withheld: verdicts.withheld(),
            run: RunFacts {
                id: run.id,
                kind: RunKind::of(&run, rules),
                may_be_misfiltered: !run.work.source_fields.lacked.is_empty()
                    && run.cannot_come_again(),
                settles_copies: run.work.settles_copies && run.resolution.is_none(),
                stream: run.stream,
                source: run.source,
                plan: run.plan,
                refusal: run.refusal,
                reopenings: run.reopenings,
            },
            work,
            manifest,
            verdicts,
            encoder,
            rules,
        }
    }

    pub fn with_verdicts(self, verdicts: Verdicts) -> Self {
        Self {
            withheld: verdicts.withheld(),
            verdicts,
            ..self
        }
    }

    pub fn rejected(&self, verdicts: &Verdicts) -> u64 {
        (&*self.manifest.rejected - &*verdicts.duplicate).union_len(&verdicts.rejected())
    }

    pub fn too_many_rejected(&self, verdicts: &Verdicts) -> Option<String> {
        // A row that conflicts is billed, so no corrected file is wanted for it.
        let rejected =
            self.rejected(verdicts) - verdicts.conflict.difference_len(&verdicts.duplicate);
        let allowed = self.run.plan.max_rejected;
        let first = self
            .manifest
            .first_rejection
            .as_deref()
            .unwrap_or("a marker that another record has");
        (self.run.plan.key == KeyKind::Source && rejected > allowed).then(|| {
            format!("{rejected} record(s) are rejected, and under `key: source` `max_rejected` allows {allowed}. The first: {first}")
        })
    }

    /// `keys` are sorted.
    pub async fn claims_any(&self, keys: &[Key]) -> Result<bool> {
        let claims = std::slice::from_ref(&self.manifest.claims);
        Ok((self.work.find(claims, keys).await?.iter()).any(Option::is_some))
    }

    /// Whether nothing at the vendor would stop its usage from being billed again. One that refuses
    /// repeated markers still takes the same rows in a sum with other members.
    pub fn could_repeat(&self) -> bool {
        let plan = &self.run.plan;
        self.rules.check_first_run || plan.sums || plan.accrues() || plan.is_flush
    }

    /// The rows that were sent, or were to be, and are certainly not billed. All its windows are done.
    pub async fn unbilled(&self, records: Records) -> Result<Numbers> {
        let mut unbilled = Numbers::default();
        let sent_errors =
            (records.rejected + records.failed).saturating_sub(self.rejected(&self.verdicts));
        if sent_errors == 0 {
            return Ok(unbilled);
        }
        let work = &self.work.folder;
        let start = unbilled_files(self.run.reopenings);
        for name in work.names(&start).await? {
            *unbilled |= work.load::<Numbers>(&Blob::File(name)).await?.0;
        }
        if unbilled.len() < sent_errors && !self.run.kind.is_resolution() {
            return Err(missing_files(&work.key(&start)));
        }
        Ok(unbilled)
    }

    /// `None`: the books may show any of its rows.
    pub async fn shown_rows(&self, shown: Option<&ShownRows>) -> Result<Option<Numbers>> {
        match shown.map(|shown| &shown.rows) {
            Some(Some(rows)) => self.work.folder.load(rows).await.map(Some),
            Some(None) => Ok(None),
            None => Ok(Some(Numbers::default())),
        }
    }

    /// All its rows, for [`read_rows`](crate::stored::row::read_rows).
    pub async fn segment(&self, segment: &Blob) -> Result<Bytes> {
        self.segment_with(segment, |_| true).await
    }

    /// Without the rows that simply accrue, as they need neither a log line nor a response.
    pub async fn segment_to_settle(&self, segment: &Blob) -> Result<Bytes> {
        let needs_all = self.run.refusal.is_some() || self.run.plan.responds();
        self.segment_with(segment, |ordinal| {
            needs_all || self.withheld.contains(ordinal)
        })
        .await
    }

    async fn segment_with(
        &self,
        segment: &Blob,
        is_wanted_accrual: impl Fn(u32) -> bool,
    ) -> Result<Bytes> {
        let folder = &self.work.folder;
        let segment = folder.bytes(segment).await?;
        let Some(accruals) = Accruals::read(&segment)? else {
            return Ok(segment);
        };
        let expanded = accruals.expand(folder, self.run.plan.has_parts(), is_wanted_accrual);
        Ok(expanded.await?.into())
    }

    pub fn sends_nothing(&self, window: u32) -> bool {
        self.manifest.windows[window as usize].set_aside
            || self.run.refusal.is_some()
            || self.run.settles_copies
    }

    /// Whether this opening of its window gives a row its outcome.
    #[inline]
    pub fn is_due(&self, ordinal: u32) -> bool {
        self.verdicts.copies.contains(ordinal) == self.run.settles_copies
    }

    /// They take the place of the general reason that [`Self::treatment`] gives.
    pub async fn conflict_reasons(&self, window: u32, segment: usize) -> Result<Reasons> {
        match self.verdicts.reasons.get(&(window, segment as u32)) {
            Some(file) => self.work.folder.load(file).await,
            None => Ok(Reasons::default()),
        }
    }

    /// `None`: every row is new.
    pub async fn store_verdicts(
        &self,
        engine: &Engine,
        verdicts: &Verdicts,
    ) -> Result<Option<Blob>> {
        if verdicts.is_empty() {
            return Ok(None);
        }
        let name = format!("verdicts-{:08x}", engine.random() as u32);
        let stored =
            (self.work.folder).store(name, to_work_file(verdicts), engine.inline_bytes_max());
        stored.await.map(Some)
    }

    pub fn key(&self, row: &StagedRow<'_>) -> Key {
        match (row.key, self.manifest.occurrences.get(row.ordinal)) {
            (None, _) if row.key_values.is_empty() => self.stem.numbered(row.ordinal),
            (None, _) => {
                let plan = &self.run.plan;
                let part = row.part.map(|part| part.key_bytes(plan));
                key_of_values(&plan.first_name, row.key_values).of_part(&part.unwrap_or_default())
            }
            (Some(key), 0) => key,
            (Some(key), occurrence) => key.numbered(occurrence),
        }
    }

    /// The key as people know it, in UTF-8: its fields' values, or else its marker.
    #[inline(always)]
    pub fn key_text<'a>(
        &self,
        values: &'a [u8],
        key: impl FnOnce() -> Key,
        scratch: &'a mut String,
    ) -> &'a [u8] {
        scratch.clear();
        match values {
            [] => self.markers.write(key(), scratch),
            // One short part, as most keys are.
            [length, part @ ..] if usize::from(*length) == part.len() && *length < 0x80 => {
                return part;
            }
            values => *scratch = key_parts(values).join(","),
        }
        scratch.as_bytes()
    }

    /// The row's wire form, or the outcome that it has without being sent, and why.
    #[inline(always)]
    pub fn treatment<'a, 'row>(
        &'a self,
        row: &'row StagedRow<'a>,
    ) -> Result<&'row WireForm<'a>, (Outcome, &'a str)> {
        let is_withheld = self.withheld.contains(row.ordinal);
        match &row.treatment {
            Treatment::Filtered => match &self.run.refusal {
                Some(refusal) if self.run.may_be_misfiltered => Err((Outcome::Rejected, refusal)),
                _ => Err((Outcome::Filtered, "")),
            },
            _ if is_withheld && self.verdicts.duplicate.contains(row.ordinal) => {
                Err((Outcome::Duplicate, ""))
            }
            _ if is_withheld && self.verdicts.left_out.contains(row.ordinal) => {
                Err((Outcome::Filtered, "the restatement left it out"))
            }
            Treatment::Rejected(reason) => Err((Outcome::Rejected, reason)),
            _ if is_withheld && self.verdicts.moved.contains(row.ordinal) => {
                Err((Outcome::Accrued, ""))
            }
            Treatment::Send(_) if is_withheld => {
                Err((Outcome::Rejected, self.verdicts.rejection(row.ordinal)))
            }
            Treatment::Send(wire) => match &self.run.refusal {
                Some(refusal) => Err((Outcome::Rejected, refusal)),
                None if wire.accrues() => Err((Outcome::Accrued, "")),
                None => Ok(wire),
            },
        }
    }
}

impl Engine {
    /// A dialect says all that encoding needs, so any connection to the vendor will do.
    pub(crate) fn encoder(&self, plan: &Plan) -> Result<Arc<dyn Encode>> {
        let mut endpoints = self
            .setup
            .endpoints
            .values()
            .filter(|endpoint| endpoint.connection.vendor == plan.vendor);
        let endpoint = endpoints.next().ok_or_else(|| {
            Error::WrongCall(format!("no connection has `type: {}`", plan.vendor))
        })?;
        endpoint
            .destination
            .encoder(&plan.dialect)
            .map_err(Error::Unreadable)
    }
}
