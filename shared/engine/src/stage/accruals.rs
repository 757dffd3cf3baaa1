//! Puts the records that accrue into windows. Those of one series are prepared only once.

use std::ops::Range;

use super::splitter::INLINE_SEGMENT_BYTES;
use crate::Result;
use crate::hashed::ByHash;
use crate::stored::accruals::{Accrual, AccrualsWriter, RowPlace, RowSource, Series};
use crate::stored::manifest::WindowPlan;
use crate::stored::work::Folder;

/// Past this, the series that are known are forgotten.
const SERIES_BYTES_MAX: usize = 8 << 20;

#[derive(Default)]
pub struct AccrualWindows {
    /// Places in `series`, by [`Mapped::series_hash`](meterpost_core::Mapped::series_hash).
    places: ByHash<u32>,
    series: Vec<KnownSeries>,
    identities: Vec<u8>,
    members: Vec<u8>,
    writer: AccrualsWriter,
    /// The segment that is being filled has the current row.
    has_row: bool,
    unstored: Vec<AccrualsWriter>,
    windows: Vec<WindowPlan>,
}

struct KnownSeries {
    charge: u16,
    unit: u16,
    lane: u64,
    identity: Range<u32>,
    members: Range<u32>,
    /// The last window that had it, and its number there.
    listed: Option<(u32, u16)>,
}

/// Good until the next series is learnt.
#[derive(Clone, Copy)]
pub struct SeriesPlace(u32);

impl AccrualWindows {
    #[inline(always)]
    pub fn find(&self, hash: u128) -> Option<SeriesPlace> {
        self.places.get(&hash).copied().map(SeriesPlace)
    }

    pub fn learn(
        &mut self,
        hash: u128,
        series: Series<'_>,
        write_identity: impl FnOnce(&mut Vec<u8>),
    ) -> SeriesPlace {
        let entries = self.series.len() * (size_of::<KnownSeries>() + size_of::<(u128, u32)>());
        if entries + self.identities.len() + self.members.len() >= SERIES_BYTES_MAX {
            self.places.clear();
            self.series.clear();
            self.identities.clear();
            self.members.clear();
        }
        let identity_start = self.identities.len() as u32;
        write_identity(&mut self.identities);
        let members_start = self.members.len() as u32;
        self.members.extend_from_slice(series.members);
        let place = self.series.len() as u32;
        self.places.insert(hash, place);
        self.series.push(KnownSeries {
            charge: series.charge,
            unit: series.unit,
            lane: series.lane,
            identity: identity_start..self.identities.len() as u32,
            members: members_start..self.members.len() as u32,
            listed: None,
        });
        SeriesPlace(place)
    }

    /// With its identity.
    #[inline(always)]
    pub fn series(&self, place: SeriesPlace) -> (Series<'_>, &[u8]) {
        let known = &self.series[place.0 as usize];
        let identity = part(&self.identities, &known.identity);
        (known.with(&self.members), identity)
    }

    #[inline(always)]
    pub fn begin_row(&mut self) {
        self.has_row = false;
    }

    /// This gives `accrual` its series' number.
    #[inline(always)]
    pub fn push(
        &mut self,
        place: SeriesPlace,
        row: (RowPlace<'_>, RowSource<'_>),
        mut accrual: Accrual<'_>,
    ) {
        let window = (self.windows.len() + self.unstored.len()) as u32;
        let known = &mut self.series[place.0 as usize];
        accrual.series = match known.listed {
            Some((listed_in, number)) if listed_in == window => number,
            _ => {
                let number = self.writer.add_series(known.with(&self.members));
                known.listed = Some((window, number));
                number
            }
        };
        let row = Some(row).filter(|_| !std::mem::replace(&mut self.has_row, true));
        self.writer.push(row, &accrual, known.members.len());
        if self.writer.is_full() {
            self.end_window();
        }
    }

    #[cold]
    fn end_window(&mut self) {
        self.unstored.push(std::mem::take(&mut self.writer));
        self.has_row = false;
    }

    #[inline(always)]
    pub fn has_segments(&self) -> bool {
        !self.unstored.is_empty()
    }

    pub async fn store_segments(&mut self, work: &Folder) -> Result<()> {
        if let Some(sizes) = self.unstored.last().map(AccrualsWriter::sizes) {
            self.store(work, 0).await?;
            // Only now, so that it gets the memory of the one that was stored.
            self.writer.reserve(sizes);
        }
        Ok(())
    }

    async fn store(&mut self, work: &Folder, inline_bytes_max: usize) -> Result<()> {
        for writer in std::mem::take(&mut self.unstored) {
            let bytes = writer.expanded_bytes() as u32;
            let name = format!("accruing-{}", self.windows.len());
            self.windows.push(WindowPlan {
                segments: vec![writer.store(work, name, inline_bytes_max).await?],
                bytes,
                set_aside: true,
                ..WindowPlan::default()
            });
        }
        Ok(())
    }

    /// Appends its windows to `all`.
    pub async fn finish(mut self, work: &Folder, all: &mut Vec<WindowPlan>) -> Result<()> {
        let is_only = self.windows.is_empty() && self.unstored.is_empty();
        if !self.writer.is_empty() {
            self.unstored.push(std::mem::take(&mut self.writer));
        }
        let inline_bytes_max = if is_only { INLINE_SEGMENT_BYTES } else { 0 };
        self.store(work, inline_bytes_max).await?;
        all.append(&mut self.windows);
        Ok(())
    }
}

impl KnownSeries {
    #[inline(always)]
    fn with<'a>(&self, members: &'a [u8]) -> Series<'a> {
        Series {
            charge: self.charge,
            unit: self.unit,
            lane: self.lane,
            members: part(members, &self.members),
        }
    }
}

#[inline(always)]
fn part<'a>(bytes: &'a [u8], range: &Range<u32>) -> &'a [u8] {
    &bytes[range.start as usize..range.end as usize]
}
