//! Pairs restated records with billed ones: first by key, and what is left by content.

use std::collections::BTreeMap;

use meterpost_core::Take;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::keys::{Action, KeyChange};
use super::old_errors::OpenError;
use super::planner::{NewFile, Planner};
use super::reader::RecordReader;
use super::records::{AccruedRecord, Accruer, Form, NO_MARKER, Place, Record, Single};
use super::refuse;
use super::restate::Selection;
use super::scope::{overlap, widened};

use crate::identity::source_stem;
use crate::keys::{KEYS_PER_LOOK_UP, Kind};
use crate::run::StagedRun;
use crate::spool::SortedSpool;
use crate::stored::damaged_work_file;
use crate::stored::row::{StagedRow, Treatment, WireForm, read_rows};
use crate::stored::run::{Run, Span};
use crate::vendor::Item;
use crate::{Key, Result, RunId};

#[derive(Serialize, Deserialize)]
struct NewRow {
    key: Key,
    line: u64,
    /// The index has its key, as a record's or as a withdrawn one's.
    is_known: bool,
    record: Record,
}

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly all are rows")]
enum Keyed {
    Row(NewRow),
    /// An open error of the restated days.
    Error(OpenError),
}

pub struct Pairing<'a, 'plan> {
    planner: &'a mut Planner<'plan>,
    selection: &'a Selection<'a>,
    by_key: SortedSpool<Keyed>,
    /// Both by the billed record's place.
    billed: SortedSpool<Record>,
    claiming: SortedSpool<(Place, NewRow)>,
    /// Both by content.
    unclaimed: SortedSpool<Record>,
    unpaired: SortedSpool<NewRow>,
    /// By stem: the billed rows of files under `key: source`, for which version 1 stored no keys.
    source_rows: BTreeMap<Key, BTreeMap<RunId, RoaringBitmap>>,
}

/// Each row of a segment that is to be sent or to accrue.
pub fn wire_rows(segment: &[u8]) -> Result<Vec<(StagedRow<'_>, WireForm<'_>)>> {
    let mut rows = Vec::new();
    for row in read_rows(segment)? {
        let mut row = row?;
        if let Treatment::Send(wire) = std::mem::replace(&mut row.treatment, Treatment::Filtered) {
            rows.push((row, wire));
        }
    }
    Ok(rows)
}

pub fn item_of<'a>(wire: &WireForm<'a>) -> Item<'a> {
    wire.item(match wire.marker {
        "" => NO_MARKER,
        users => users,
    })
}

pub fn single_record(
    reader: &RecordReader,
    staged: &StagedRun,
    ordinal: u32,
    item: Item<'_>,
) -> Result<Record> {
    let mut json = Vec::with_capacity(item.members.len() + 200);
    staged.encoder.write_record(&item, "marker", &mut json);
    let json = str::from_utf8(&json).map_err(|_| damaged_work_file("a row is not text"))?;
    reader.single(Place::new(staged.run.id, ordinal), json, item.marker)
}

impl<'a, 'plan> Pairing<'a, 'plan> {
    pub fn new(planner: &'a mut Planner<'plan>, selection: &'a Selection<'a>) -> Self {
        Self {
            planner,
            selection,
            by_key: SortedSpool::default(),
            billed: SortedSpool::default(),
            claiming: SortedSpool::default(),
            unclaimed: SortedSpool::default(),
            unpaired: SortedSpool::default(),
            source_rows: BTreeMap::new(),
        }
    }

    pub async fn pair(mut self) -> Result<()> {
        self.read_files().await?;
        self.read_billed().await?;
        self.find_owners().await?;
        self.pair_by_key().await?;
        self.pair_by_content()
    }

    async fn read_files(&mut self) -> Result<()> {
        let mut has_any = false;
        let reader = &self.planner.scope.reader;
        for NewFile { run, staged, .. } in self.planner.files.values() {
            let mut accruer = Accruer::new(run, reader);
            for segment in staged
                .manifest
                .windows
                .iter()
                .flat_map(|window| &window.segments)
            {
                let segment = staged.segment(segment).await?;
                for (row, wire) in wire_rows(&segment)? {
                    let item = item_of(&wire);
                    let record = match wire.counted {
                        None => single_record(reader, staged, row.ordinal, item)?,
                        Some(counted) => accruer.record(&AccruedRecord {
                            ordinal: row.ordinal,
                            key: "",
                            charge: row.charge(),
                            members: &String::from_utf8_lossy(wire.members),
                            start: item.start,
                            end_ms: wire.end_ms,
                            raw_quantity: row.raw_quantity,
                            counted,
                        })?,
                    };
                    has_any |= self.selection.has_day(item.start);
                    let key = staged.key(&row);
                    let row = NewRow {
                        key,
                        line: row.line,
                        is_known: false,
                        record,
                    };
                    self.by_key.push(key.value(), &Keyed::Row(row))?;
                }
            }
        }
        match has_any {
            true => Ok(()),
            false => refuse(
                "the files hold no record from those days; check the files and the days, or use `meterpost undo`",
            ),
        }
    }

    async fn read_billed(&mut self) -> Result<()> {
        let Self {
            planner,
            selection,
            by_key,
            billed,
            source_rows,
            ..
        } = self;
        let (engine, scope) = (planner.engine, planner.scope);
        for run in scope.runs.iter().filter(|run| run.offsets.is_none()) {
            let stem = run
                .plan
                .keeps_rows()
                .then(|| source_stem(&run.plan.first_name, run.source.hash));
            engine
                .live_records(scope, run, &mut |record| {
                    planner.note_billed(&record)?;
                    if let Form::Single(Single {
                        aggregate: Some(id),
                        ..
                    }) = record.form
                    {
                        planner
                            .aggregates
                            .extend(selection.has(&record).then_some(id));
                        return planner.pass_over(record);
                    }
                    if !selection.has(&record) {
                        check_grouping(planner, selection, run, &record)?;
                    }
                    if let Some(stem) = stem {
                        source_rows
                            .entry(stem)
                            .or_default()
                            .entry(run.id)
                            .or_default()
                            .insert(record.place.ordinal);
                    }
                    billed.push(record.place.rank(), &record)
                })
                .await?;
            match run.plan.is_flush {
                true => planner.note_flush_errors(run).await?,
                false => {
                    planner
                        .close_errors_in(run, selection, &mut |key, error| {
                            by_key.push(key.value(), &Keyed::Error(error))
                        })
                        .await?
                }
            }
        }
        Ok(())
    }

    /// Asks the index which billed record has each row's key.
    async fn find_owners(&mut self) -> Result<()> {
        let scope = self.planner.scope;
        let store = self.planner.engine.key_store(self.planner.books.tenant);
        let mut by_key = std::mem::take(&mut self.by_key).sorted()?;
        while by_key.next_key().is_some() {
            let (keys, rows) =
                by_key.next_groups(KEYS_PER_LOOK_UP, |rows| self.first_of_key(rows))?;
            let entries = store.find(&scope.tenant.tables, &keys).await?;
            for ((key, (row, errors)), entry) in keys.into_iter().zip(rows).zip(entries) {
                let standing = entry.filter(|entry| !entry.kind.is_free());
                let mut files = self.source_rows.get(&key.numbered(0)).into_iter().flatten();
                let of_file = files.find(|(_, rows)| rows.contains(key.number()));
                let owner = (standing
                    .and_then(|entry| Some(Place::new(entry.run?, entry.ordinal))))
                .or(of_file.map(|(run, _)| Place::new(*run, key.number())));
                let is_written_off = entry.is_some_and(|entry| entry.kind == Kind::WrittenOff);
                // A write-off stands while the files hold its row.
                if !is_written_off || row.is_none() {
                    errors
                        .into_iter()
                        .for_each(|error| self.planner.close_restated_error(error));
                }
                let Some(mut row) = row else {
                    if !is_written_off && standing.is_none() && owner.is_none() {
                        self.planner.change_key(KeyChange {
                            key,
                            action: Action::Remove,
                            owner: None,
                        })?;
                    }
                    continue;
                };
                row.is_known =
                    owner.is_some() || entry.is_some_and(|entry| entry.kind == Kind::Removed);
                match owner {
                    Some(owner) => self.claiming.push(owner.rank(), &(owner, row))?,
                    None if !self.selection.has(&row.record) => self.planner.summary.left_out += 1,
                    None if is_written_off => self.planner.summary.written_off += 1,
                    None if standing.is_some() => {
                        return refuse(format_args!(
                            "{} has a key that was adopted, and no log says what it billed",
                            self.name(&row)
                        ));
                    }
                    None => self.unpaired.push(row.record.content, &row)?,
                }
            }
        }
        Ok(())
    }

    /// With its errors. The other rows with this key must say the same, and are duplicates.
    fn first_of_key(
        &mut self,
        rows: impl Iterator<Item = Result<Keyed>>,
    ) -> Result<(Option<NewRow>, Vec<OpenError>)> {
        let mut first: Option<NewRow> = None;
        let mut errors = Vec::new();
        for row in rows {
            match (&first, row?) {
                (_, Keyed::Error(error)) => errors.push(error),
                (None, Keyed::Row(row)) => first = Some(row),
                (Some(first), Keyed::Row(row))
                    if !self.selection.has(&first.record) && !self.selection.has(&row.record) =>
                {
                    self.planner.summary.left_out += 1;
                }
                (Some(first), Keyed::Row(row)) if first.record.content == row.record.content => {
                    self.planner.repeat(row.record.place)
                }
                (Some(first), Keyed::Row(row)) => {
                    return refuse(format_args!(
                        "{} and {} have one key and other values",
                        self.name(first),
                        self.name(&row)
                    ));
                }
            }
        }
        Ok((first, errors))
    }

    async fn pair_by_key(&mut self) -> Result<()> {
        let mut billed = std::mem::take(&mut self.billed).sorted()?;
        let mut claiming = std::mem::take(&mut self.claiming).sorted()?;
        while let Some(rank) = billed
            .next_key()
            .into_iter()
            .chain(claiming.next_key())
            .min()
        {
            let old = billed.next_with(rank)?;
            let mut rows = Vec::new();
            while let Some((owner, row)) = claiming.next_with(rank)? {
                let is_selected = self.selection.has(&row.record);
                if is_selected != old.as_ref().is_some_and(|old| self.selection.has(old)) {
                    return self.refuse_crossing(&row, owner, old.as_ref()).await;
                }
                match is_selected {
                    true => rows.push(row),
                    false => self.planner.summary.left_out += 1,
                }
            }
            let Some(old) = old else { continue };
            if !self.selection.has(&old) {
                self.planner.pass_over(old)?;
                continue;
            }
            // A record has several keys after a fix or a restatement, and still stands for one row.
            rows.sort_by_key(|row| row.record.content == old.content);
            match rows.pop() {
                None => self.unclaimed.push(old.content, &old)?,
                Some(row) => {
                    let is_same = row.record.content == old.content;
                    if !is_same || self.planner.may_mend(&old) {
                        self.free_key(&row, Some(old.place))?;
                    }
                    match is_same {
                        true => self.planner.keep(old, row.record)?,
                        false => self.planner.take_back(old, Some(row.record))?,
                    }
                }
            }
            rows.iter()
                .try_for_each(|row| self.unpaired.push(row.record.content, row))?;
        }
        Ok(())
    }

    fn pair_by_content(mut self) -> Result<()> {
        let mut unclaimed = std::mem::take(&mut self.unclaimed).sorted()?;
        let mut unpaired = std::mem::take(&mut self.unpaired).sorted()?;
        while let Some(content) = unclaimed
            .next_key()
            .into_iter()
            .chain(unpaired.next_key())
            .min()
        {
            let (old, row) = (unclaimed.next_with(content)?, unpaired.next_with(content)?);
            if let Some(row) = row.as_ref().filter(|row| row.is_known) {
                self.free_key(row, None)?;
            }
            match (old, row) {
                (Some(old), Some(NewRow { key, record, .. })) => {
                    let action = Action::Alias(record.place);
                    self.planner.change_key(KeyChange {
                        key,
                        action,
                        owner: Some(old.place),
                    })?;
                    self.planner.keep(old, record)?;
                }
                (Some(old), None) => self.planner.take_back(old, None)?,
                (None, Some(row)) => self.planner.add(row.record, false)?,
                (None, None) => {}
            }
        }
        Ok(())
    }

    /// It counts only if the row turns out to be sent.
    fn free_key(&mut self, row: &NewRow, owner: Option<Place>) -> Result<()> {
        let action = Action::FreeFor(row.record.place);
        self.planner.change_key(KeyChange {
            key: row.key,
            action,
            owner,
        })
    }

    async fn refuse_crossing(
        &self,
        row: &NewRow,
        owner: Place,
        old: Option<&Record>,
    ) -> Result<()> {
        let run = self.planner.engine.named_run(owner.run()).await?;
        let billed = old.map(|old| Span::at(old.start())).or(run.span);
        let needed = billed.into_iter().fold(
            self.selection.span().join(Span::at(row.record.start())),
            Span::join,
        );
        let account = old.filter(|old| old.account != row.record.account);
        refuse(format_args!(
            "{} has a key that run {} billed{}, and only one of the two is covered; restate {}",
            self.name(row),
            run.id,
            account.map_or(String::new(), |old| format!(" to account {}", old.account)),
            self.planner.days_of(needed)
        ))
    }

    fn name(&self, row: &NewRow) -> String {
        format!(
            "{}, line {}",
            self.planner.files[&row.record.place.run()].run.source.name,
            row.line
        )
    }
}

impl Planner<'_> {
    fn days_of(&self, span: Span) -> String {
        let zone = self
            .books
            .endpoint
            .connection
            .timezone
            .as_ref()
            .expect("the days needed it");
        let [first, last] = [span.first, span.last].map(|time| zone.to_datetime(time).date());
        format!("with `--from {first} --to {last}`, for all the accounts concerned")
    }
}

/// A record that stays under another grouping would make a peak or a count be billed twice.
fn check_grouping(
    planner: &Planner<'_>,
    selection: &Selection<'_>,
    run: &Run,
    record: &Record,
) -> Result<()> {
    let today = &planner.run.plan;
    let olds = match &record.form {
        Form::Accrued(share) => &run.plan.charges[share.charge..=share.charge],
        Form::Single(_) => &run.plan.charges[..],
    };
    let is_single = matches!(record.form, Form::Single(_));
    for new in &today.charges {
        let old = olds
            .iter()
            .find(|old| old.name == new.name && old.aggregate.is_none() == is_single);
        // A plan of version 1 has no charges.
        if old.is_none() && !olds.is_empty() {
            continue;
        }
        let [old, new] = [old, Some(new)].map(|charge| {
            let aggregate = charge?.aggregate.as_ref()?;
            Some((aggregate.take, &aggregate.periods, &charge?.grouping))
        });
        if old == new
            || [old, new]
                .iter()
                .flatten()
                .all(|(take, ..)| *take == Take::Sum)
        {
            continue;
        }
        let days = selection.span();
        let needed = widened(days, today).join(widened(days, &run.plan));
        if overlap(needed, Span::at(record.start())) {
            return refuse(format_args!(
                "run {} counted usage from {} under another `aggregate` or mapping, so a peak or a count would be billed \
                 twice; restate {}",
                run.id,
                record.start(),
                planner.days_of(needed)
            ));
        }
    }
    Ok(())
}
