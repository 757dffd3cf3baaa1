//! Puts a run's staged rows into windows, and writes its work files.

use std::collections::HashMap;
use std::io;

use super::SORT_MEMORY_BYTES;
use super::accruals::AccrualWindows;
use super::claims::Claims;
use super::splitter::WindowSplitter;
use crate::keys::TableStore;
use crate::sorter::Sorter;
use crate::stored::manifest::Manifest;
use crate::stored::row::{StagedRow, Treatment};
use crate::stored::run::Run;
use crate::stored::to_work_file;
use crate::vendor::Shape;
use crate::{Engine, Quantities, Result};

/// A receipt totals this many units by name, and any others together.
const UNITS_MAX: usize = 250;
const UNIT_BYTES_MAX: usize = 100;
const OTHER_UNITS: &str = "(other)";
/// So few are found more quickly by comparing than by hashing.
const FEW_UNITS: usize = 8;

pub struct RowWriter {
    work: TableStore,
    inline_bytes_max: usize,
    /// Brings each lane or query together. Without it rows keep their order.
    sorter: Option<Sorter>,
    to_send: WindowSplitter,
    pub accruing: AccrualWindows,
    set_aside: WindowSplitter,
    units: HashMap<String, u16>,
    encoded: Vec<u8>,
}

impl RowWriter {
    pub fn new(engine: &Engine, run: &Run, shape: Shape) -> Self {
        Self {
            work: engine.table_store(run.work.folder().expect("a new run has one")),
            inline_bytes_max: engine.inline_bytes_max(),
            sorter: (shape != Shape::Batches).then(|| Sorter::new(SORT_MEMORY_BYTES)),
            to_send: WindowSplitter::to_send(shape),
            accruing: AccrualWindows::default(),
            set_aside: WindowSplitter::set_aside(),
            units: HashMap::new(),
            encoded: Vec::new(),
        }
    }

    /// Its place in the run's tally.
    #[inline]
    pub fn unit_number(&mut self, run: &mut Run, unit: &str) -> u16 {
        let units = &mut run.tally.units;
        let few = units
            .iter()
            .take(FEW_UNITS)
            .position(|(name, _)| name == unit);
        if let Some(number) = few
            .map(|number| number as u16)
            .or_else(|| self.units.get(unit).copied())
        {
            return number;
        }
        let has_room = units.len() < UNITS_MAX && unit.len() <= UNIT_BYTES_MAX;
        let unit = if has_room { unit } else { OTHER_UNITS };
        *self.units.entry(unit.into()).or_insert_with(|| {
            units.push((unit.into(), Quantities::default()));
            units.len() as u16 - 1
        })
    }

    #[inline]
    pub fn push(&mut self, run: &mut Run, row: &StagedRow<'_>) -> io::Result<()> {
        run.tally.read(&row.amount(&run.plan));
        match (&row.treatment, &mut self.sorter) {
            (Treatment::Send(wire), Some(sorter)) => {
                self.encoded.clear();
                row.write(&mut self.encoded);
                let rank = u128::from(wire.lane) << 64 | u128::from(wire.group);
                sorter.push((rank, row.ordinal), &self.encoded)?;
            }
            (Treatment::Send(_), None) => row.write(self.to_send.make_room(0, 0)),
            _ => row.write(self.set_aside.make_room(0, 0)),
        }
        Ok(())
    }

    #[inline]
    pub fn has_segments(&self) -> bool {
        self.to_send.has_segments() || self.accruing.has_segments() || self.set_aside.has_segments()
    }

    pub async fn store_segments(&mut self) -> Result<()> {
        let folder = &self.work.folder;
        self.to_send.store_segments(folder).await?;
        self.accruing.store_segments(folder).await?;
        self.set_aside.store_segments(folder).await
    }

    /// Writes the rest of the work files. The run is then ready to commit.
    pub async fn finish(
        mut self,
        mut run: Run,
        mut manifest: Manifest,
        claims: Claims,
    ) -> Result<Run> {
        let folder = &self.work.folder;
        run.work.digest = claims.digest.key().filter(|_| !run.cannot_come_again());
        (manifest.claims, manifest.occurrences) = claims.finish(&run.plan, &self.work).await?;
        if let Some(sorter) = self.sorter {
            let mut sorted = sorter.finish()?;
            while let Some(((rank, _), row)) = sorted.next_record()? {
                self.to_send
                    .make_room((rank >> 64) as u64, rank as u64)
                    .extend_from_slice(row);
                if self.to_send.has_segments() {
                    self.to_send.store_segments(folder).await?;
                }
            }
        }
        // Rejections come first, so that the log names them while the rest is still on its way.
        let windows = &mut manifest.windows;
        self.set_aside.finish(folder, windows).await?;
        self.to_send.finish(folder, windows).await?;
        let first_accruing = windows.len() as u32;
        self.accruing.finish(folder, windows).await?;
        run.work.accruing = first_accruing..windows.len() as u32;
        run.work.unopened.insert_range(0..windows.len() as u32);
        let stored = folder.store(
            "notes".into(),
            to_work_file(&manifest),
            self.inline_bytes_max,
        );
        run.work.manifest = Some(stored.await?);
        Ok(run)
    }
}
