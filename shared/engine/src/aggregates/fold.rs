//! Folds a run's accrued records into parts of aggregates, in bounded memory.

use std::collections::hash_map::Entry as Place;
use std::ops::Range;

use jiff::Timestamp;
use meterpost_core::{Charge, Decimal, Measure, PeriodCache, Sum, Take};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::evidence::EvidenceWriter;
use super::table::{AggregateStore, Entry, Older};
use crate::Result;
use crate::hashed::ByHash;
use crate::run::StagedRun;
use crate::stored::accruals::{Accrual, Accruals, Records, Series};
use crate::stored::aggregate::{
    Aggregate, AggregateId, AggregateTable, Due, Flushed, Group, Position,
};
use crate::stored::row::staged_time;
use crate::stored::run::{Evidence, Run};
use crate::stored::work::Folder;
use crate::stored::{Numbers, damaged_work_file};

/// Past this, what has been gathered becomes a table.
const MEMORY_BYTES_MAX: usize = 24 << 20;

/// Writes the evidence of the run's accrued records, and adds them to `waiting` if it is given.
/// Doing it again writes the same evidence.
pub async fn fold_run(
    store: &AggregateStore<'_>,
    mut waiting: Option<&mut Vec<AggregateTable>>,
    run: &Run,
    staged: &StagedRun,
    evidence: Folder,
) -> Result<Evidence> {
    let mut evidence = EvidenceWriter::new(evidence, staged);
    let mut fold = Fold {
        run,
        periods: (run.plan.charges.iter())
            .map(|charge| Some(PeriodCache::new(&charge.aggregate.as_ref()?.periods)))
            .collect(),
        places: ByHash::default(),
        parts: Vec::new(),
        values: Vec::new(),
        bytes: 0,
    };
    let Range { start, end } = run.work.accruing;
    for window in &staged.manifest.windows[start as usize..end as usize] {
        for segment in &window.segments {
            let segment = staged.work.folder.bytes(segment).await?;
            let accruals = Accruals::read(&segment)?
                .ok_or_else(|| damaged_work_file("a window that accrues has other rows"))?;
            if let Some(waiting) = &mut waiting {
                let mut records = accruals.records();
                while fold.add_until_full(&accruals.series, &mut records, &staged.withheld)? {
                    fold.spill(store, waiting).await?;
                }
            }
            evidence.add(&accruals).await?;
            // Lets other runs' replies in.
            tokio::task::yield_now().await;
        }
    }
    if let Some(waiting) = waiting {
        fold.spill(store, waiting).await?;
    }
    evidence.finish().await
}

struct Fold<'a> {
    run: &'a Run,
    /// For each charge that accrues.
    periods: Vec<Option<PeriodCache<'a>>>,
    /// Places in `parts`, by a hash of charge, period and members.
    places: ByHash<u32>,
    parts: Vec<Part>,
    /// Counted values, with the places of their parts. They repeat until they are sorted.
    values: Vec<(u32, [u8; 16])>,
    bytes: usize,
}

/// One aggregate's records so far.
struct Part {
    /// Sums are scaled only once, from here.
    raw_total: Sum,
    records: u64,
    first_start_ms: i64,
    last_end_ms: Option<i64>,
    /// For the kinds that pick one record.
    picked: Option<Box<Measure>>,
    charge: u16,
    unit: u16,
    lane: u64,
    members: Box<str>,
}

impl Fold<'_> {
    /// `true`: memory is full, and there may be more records.
    fn add_until_full(
        &mut self,
        series: &[Series<'_>],
        records: &mut Records<'_>,
        withheld: &Numbers,
    ) -> Result<bool> {
        // For each series, the period of its last record and that one's place in `parts`.
        let mut recent = vec![(i64::MIN, 0); series.len()];
        while self.bytes < MEMORY_BYTES_MAX {
            let Some(accrual) = records.next_record()? else {
                return Ok(false);
            };
            if withheld.contains(accrual.ordinal) {
                continue;
            }
            let series = &series[usize::from(accrual.series)];
            let periods = self.periods[usize::from(series.charge)].as_mut();
            let period =
                (periods.expect("only such a charge accrues")).start(staged_time(accrual.start_ms));
            let recent = &mut recent[usize::from(accrual.series)];
            if recent.0 != period {
                *recent = (period, self.place_of(series, period));
            }
            self.add(recent.1, &accrual);
        }
        Ok(true)
    }

    fn place_of(&mut self, series: &Series<'_>, period: i64) -> u32 {
        let seed = period as u64 ^ u64::from(series.charge) << 48;
        match self.places.entry(xxh3_128_with_seed(series.members, seed)) {
            Place::Occupied(place) => *place.get(),
            Place::Vacant(place) => {
                self.bytes += 2 * (size_of::<Part>() + 32) + series.members.len();
                self.parts.push(Part {
                    raw_total: Sum::ZERO,
                    records: 0,
                    first_start_ms: i64::MAX,
                    last_end_ms: None,
                    picked: None,
                    charge: series.charge,
                    unit: series.unit,
                    lane: series.lane,
                    members: String::from_utf8_lossy(series.members).into(),
                });
                *place.insert(self.parts.len() as u32 - 1)
            }
        }
    }

    #[inline(always)]
    fn add(&mut self, place: u32, accrual: &Accrual<'_>) {
        let part = &mut self.parts[place as usize];
        let charge = &self.run.plan.charges[usize::from(part.charge)];
        part.records += 1;
        part.first_start_ms = part.first_start_ms.min(accrual.start_ms);
        part.last_end_ms = part.last_end_ms.max(accrual.end_ms);
        let raw = accrual.raw_quantity.unwrap_or(Decimal::ZERO);
        match take_of(charge) {
            Take::Sum | Take::Average => part.raw_total += raw,
            Take::Distinct => {
                let hash = xxh3_128(accrual.counted.unwrap_or_default()).max(1);
                self.values.push((place, hash.to_be_bytes()));
                self.bytes += 2 * size_of::<(u32, [u8; 16])>();
            }
            take => {
                let mut measure =
                    Measure::new(take, charge.scaling.scale(raw.into()), 1, accrual.start_ms);
                if let Some(picked) = part.picked.take() {
                    measure = picked.combine(measure);
                }
                part.picked = Some(measure.into());
            }
        }
    }

    async fn spill(
        &mut self,
        store: &AggregateStore<'_>,
        waiting: &mut Vec<AggregateTable>,
    ) -> Result<()> {
        self.places.clear();
        self.bytes = 0;
        let mut values = std::mem::take(&mut self.values);
        values.sort_unstable();
        values.dedup();
        let mut parts = std::mem::take(&mut self.parts);
        let id = |part: &Part| AggregateId::new(&self.run.plan, &self.group(part));
        let mut order: Vec<_> = parts.iter().map(id).zip(0u32..).collect();
        order.sort_unstable();
        let now = store.clock.now();
        let mut writer = store.writer();
        for (id, place) in order {
            let aggregate = Some(self.aggregate(&mut parts[place as usize], now));
            writer
                .push(&Entry {
                    position: id.into(),
                    aggregate,
                })
                .await?;
            let first = values.partition_point(|(owner, _)| *owner < place);
            for (_, hash) in values[first..]
                .iter()
                .take_while(|(owner, _)| *owner == place)
            {
                let position = Position {
                    id,
                    value: u128::from_be_bytes(*hash),
                };
                writer
                    .push(&Entry {
                        position,
                        aggregate: None,
                    })
                    .await?;
            }
        }
        drop((parts, values));
        store.add(waiting, writer, Older::Combined).await
    }

    fn group(&self, part: &Part) -> Group {
        let charge = &self.run.plan.charges[usize::from(part.charge)];
        Group {
            charge: charge.name.clone(),
            take: take_of(charge),
            period: settings_of(charge)
                .periods
                .around(staged_time(part.first_start_ms)),
            members: part.members.to_string(),
            lane: part.lane,
            unit: self.run.tally.units[usize::from(part.unit)].0.clone(),
        }
    }

    fn aggregate(&self, part: &mut Part, now: Timestamp) -> Aggregate {
        let charge = &self.run.plan.charges[usize::from(part.charge)];
        let group = self.group(part);
        let total = || {
            Measure::new(
                group.take,
                charge.scaling.scale(part.raw_total.into()),
                part.records,
                0,
            )
        };
        let measure = part.picked.take().map_or_else(total, |picked| *picked);
        let due = match settings_of(charge).wait {
            None => Due {
                on_command: Timestamp::UNIX_EPOCH,
                on_schedule: now,
            },
            Some(wait) => {
                let on_command = group.period.end + wait;
                Due {
                    on_command,
                    on_schedule: if now <= on_command {
                        on_command
                    } else {
                        now + wait
                    },
                }
            }
        };
        Aggregate {
            group,
            measure,
            rounding: charge.scaling.rounding(),
            records: part.records,
            first_start_ms: part.first_start_ms,
            last_end_ms: part.last_end_ms,
            due,
            flushed: Flushed::default(),
        }
    }
}

fn settings_of(charge: &Charge) -> &meterpost_core::Aggregate {
    charge
        .aggregate
        .as_ref()
        .expect("only such a charge accrues")
}

fn take_of(charge: &Charge) -> Take {
    settings_of(charge).take
}
