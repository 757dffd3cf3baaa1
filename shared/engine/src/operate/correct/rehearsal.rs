//! Checks what a restatement adds as far as the vendor allows, before anything is withdrawn for it.

use std::collections::BTreeSet;

use meterpost_core::Sum;

use super::pairing::{item_of, single_record, wire_rows};
use super::planner::{NewFile, Planner};
use super::records::Record;
use super::refuse;
use crate::vendor::{Item, Occasion, Prospect};
use crate::{Key, Result};

impl Planner<'_> {
    /// A new record in an invoiced period is not sent, and is listed with the differences.
    pub async fn rehearse(&mut self) -> Result<()> {
        let mut files = std::mem::take(&mut self.files);
        for file in files
            .values_mut()
            .filter(|file| !file.choice.added.is_empty())
        {
            let windows = file.staged.manifest.windows.iter();
            let segments: Vec<_> = windows.flat_map(|window| window.segments.clone()).collect();
            for segment in segments {
                let segment = file.staged.segment(&segment).await?;
                for late in self.check_segment(file, &segment).await? {
                    file.choice.added.remove(late.place.ordinal);
                    let quantity = late.as_single().quantity;
                    let account = self.account(&late.account, &late.unit);
                    account.after -= quantity;
                    account.added -= 1;
                    account.invoiced += 1;
                    self.note_memo(&late, Sum::ZERO, quantity.into(), "its period is invoiced")?;
                }
            }
        }
        self.files = files;
        Ok(())
    }

    /// Returns the late records.
    async fn check_segment(&self, file: &NewFile, segment: &[u8]) -> Result<Vec<Record>> {
        let mut rows = wire_rows(segment)?;
        rows.retain(|(row, _)| file.choice.added.contains(row.ordinal));
        let items: Vec<Item<'_>> = rows.iter().map(|(_, wire)| item_of(wire)).collect();
        let name = &file.run.source.name;

        let mut late = Vec::new();
        for (((row, wire), item), prospect) in
            rows.iter().zip(&items).zip(self.prospects(&items).await?)
        {
            match prospect {
                Prospect::Unbillable(why) => {
                    return refuse(format_args!("{name}, line {}: {why}", row.line));
                }
                // What it replaces was on no invoice either, so the stream's `late` decides again.
                Prospect::Late { .. }
                    if !wire.accrues() && !file.replacing.contains(row.ordinal) =>
                {
                    late.push(single_record(&file.staged, row.ordinal, *item)?);
                }
                _ => {}
            }
        }

        rows.retain(|(row, wire)| !wire.accrues() && file.replacing.contains(row.ordinal));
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
            if let Some(why) = self.books.objection(&items).await? {
                return refuse(format_args!(
                    "the vendor would refuse a changed record of {name}, at or after line {}: {why}",
                    rows[0].0.line
                ));
            }
        }
        Ok(late)
    }

    /// Empty without a catalog.
    async fn prospects(&self, items: &[Item<'_>]) -> Result<Vec<Prospect>> {
        let Some(catalog) = self.books.call().catalog() else {
            return Ok(Vec::new());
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
