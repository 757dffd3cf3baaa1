//! Checks what a correction adds as far as the vendor allows, before anything is withdrawn for it.

use std::collections::BTreeSet;

use meterpost_core::Sum;

use super::accounts::Effect;
use super::aggregates::Member;
use super::keys::{Action, KeyChange};
use super::memo::LATE;
use super::pairing::{item_of, single_record, wire_rows};
use super::planner::{NewFile, Planner};
use super::records::{Accruer, Place};
use super::refuse;
use crate::stored::aggregate::{AggregateId, Group};
use crate::stored::correction::Subject;
use crate::stored::row::{StagedRow, WireForm};
use crate::vendor::{Item, Occasion, Prospect};
use crate::{Key, Result};

type Row<'a> = (StagedRow<'a>, WireForm<'a>);

impl Planner<'_> {
    pub async fn rehearse(&mut self) -> Result<()> {
        let mut files = std::mem::take(&mut self.files);
        for file in files.values_mut() {
            self.rehearse_file(file).await?;
        }
        self.files = files;
        Ok(())
    }

    pub async fn rehearse_file(&mut self, file: &mut NewFile) -> Result<()> {
        if file.choice.added.is_empty() {
            return Ok(());
        }
        let windows = file.staged.manifest.windows.iter();
        let segments: Vec<_> = windows.flat_map(|window| window.segments.clone()).collect();
        for segment in segments {
            let segment = file.staged.segment(&segment).await?;
            let mut rows = wire_rows(&segment)?;
            rows.retain(|(row, _)| file.choice.added.contains(row.ordinal));
            self.check_catalog(file, &rows).await?;
            self.note_groups(file, &rows)?;
            rows.retain(|(row, wire)| !wire.accrues() && file.choice.added.contains(row.ordinal));
            self.check_markers(file, &rows).await?;
            rows.retain(|(row, _)| file.replacing.contains(row.ordinal));
            self.ask_for_objections(file, &rows).await?;
        }
        Ok(())
    }

    /// A new record in an invoiced period is not sent, and is listed with the differences.
    async fn check_catalog(&mut self, file: &mut NewFile, rows: &[Row<'_>]) -> Result<()> {
        let items: Vec<Item<'_>> = rows.iter().map(|(_, wire)| item_of(wire)).collect();
        let prospects = self.prospects(&items).await?;
        for (((row, wire), item), prospect) in rows.iter().zip(items).zip(prospects) {
            let is_late = match prospect {
                Prospect::Unbillable(why) | Prospect::Late { reason: why, .. }
                    if file.run.offsets.is_some() =>
                {
                    return refuse(format_args!("an offset would not be invoiced: {why}"));
                }
                Prospect::Unbillable(why) => {
                    let name = &file.run.source.name;
                    return refuse(format_args!("{name}, line {}: {why}", row.line));
                }
                Prospect::Late { .. } => true,
                _ => self.closed.has_row(Place::new(file.run.id, row.ordinal)),
            };
            // What it replaces was on no invoice either, so the stream's `late` decides again.
            if !is_late || wire.accrues() || file.replacing.contains(row.ordinal) {
                continue;
            }
            file.choice.added.remove(row.ordinal);
            let late = single_record(&self.scope.reader, &file.staged, row.ordinal, item)?;
            self.note(&late, Effect::Late(item.quantity))?;
            self.note_gap(&late, Subject::New, (Sum::ZERO, item.quantity.into()), LATE)?;
            self.change_key(KeyChange {
                key: file.staged.key(row),
                action: Action::BarNew,
                owner: None,
            })?;
        }
        Ok(())
    }

    /// An aggregate that is new has nothing else to say what it stands for.
    fn note_groups(&mut self, file: &NewFile, rows: &[Row<'_>]) -> Result<()> {
        let reader = &self.scope.reader;
        let mut accruer = Accruer::new(&file.run, reader);
        for (row, wire) in rows.iter().filter(|(_, wire)| wire.accrues()) {
            let members = String::from_utf8_lossy(wire.members);
            let group = Group {
                lane: wire.lane,
                unit: reader.names_in(&members)?.1,
                ..accruer.group(row.charge(), &members, item_of(wire).start)?
            };
            let id = AggregateId::new(&file.run.plan, &group);
            self.members.push(id.0, &Member::Group(group))?;
        }
        Ok(())
    }

    /// The engine renews its own markers. It cannot renew a user's.
    async fn check_markers(&self, file: &NewFile, rows: &[Row<'_>]) -> Result<()> {
        let marked = rows.iter().filter(|(_, wire)| !wire.marker.is_empty());
        let mut marked: Vec<_> = marked
            .map(|(row, wire)| (Key::of_users_marker(wire.marker), row.line, wire.marker))
            .collect();
        marked.sort();
        let keys: Vec<Key> = marked.iter().map(|(key, ..)| *key).collect();
        let store = self.engine.key_store(self.books.tenant);
        let entries = store.find(&self.scope.tenant.tables, &keys).await?;
        for ((_, line, marker), entry) in marked.into_iter().zip(entries) {
            if entry.is_some_and(|entry| !entry.kind.is_free()) {
                return refuse(format_args!(
                    "{}, line {line}: the vendor has had a record with the marker `{marker}`, and may remember it \
                     once that is withdrawn; give each changed row a new marker",
                    file.run.source.name
                ));
            }
        }
        Ok(())
    }

    async fn ask_for_objections(&self, file: &NewFile, rows: &[Row<'_>]) -> Result<()> {
        let lanes = rows.chunk_by(|one, next| one.1.lane == next.1.lane);
        let requests: Vec<_> = lanes
            .flat_map(|lane| lane.chunks(file.staged.rules.request_records_max))
            .collect();
        for rows in requests {
            // Markers that no record has, as the old ones are still taken.
            let mut markers = vec![String::new(); rows.len()];
            for (marker, (row, _)) in markers.iter_mut().zip(rows) {
                let key = Key::of("rehearsal", &[file.run.id.to_string().as_bytes()])
                    .numbered(row.ordinal);
                file.staged.markers.write(key, marker);
            }
            let mut items = Vec::new();
            for (marker, (_, wire)) in markers.iter().zip(rows) {
                items.push(Item {
                    marker,
                    ..item_of(wire)
                });
            }
            let Some(why) = self.books.objection(&items).await? else {
                continue;
            };
            return match file.run.offsets {
                Some(_) => refuse(format_args!("the vendor would refuse an offset: {why}")),
                None => refuse(format_args!(
                    "the vendor would refuse a changed record of {}, at or after line {}: {why}",
                    file.run.source.name, rows[0].0.line
                )),
            };
        }
        Ok(())
    }

    /// One for each item.
    pub async fn prospects(&self, items: &[Item<'_>]) -> Result<Vec<Prospect>> {
        let Some(catalog) = self.books.call().catalog() else {
            return Ok(vec![Prospect::Unknown; items.len()]);
        };
        let dialect = self.books.route.dialect();
        let when = Occasion {
            arrived: self.run.id.time(),
            now: self.run.id.time(),
        };
        let unread = catalog
            .prospects(dialect, items, when)
            .into_iter()
            .filter_map(|prospect| match prospect {
                Prospect::Unread(account) => Some(account),
                _ => None,
            });
        let unread = Vec::from_iter(BTreeSet::from_iter(unread));
        if !unread.is_empty() {
            self.books.ask(|| catalog.read(&unread, when)).await?;
        }
        Ok(catalog.prospects(dialect, items, when))
    }
}
