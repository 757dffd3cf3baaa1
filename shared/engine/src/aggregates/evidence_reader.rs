//! Reads a run's evidence back, a row group at a time.

use std::ops::Range;

use bytes::Bytes;
use jiff::Timestamp;
use meterpost_core::{Aggregate, Decimal};
use parquet::column::reader::get_typed_column_reader;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use xxhash_rust::xxh3::xxh3_64;

use crate::stored::aggregate::{AggregateId, Group};
use crate::stored::run::{Evidence, Plan, Run};
use crate::stored::work::Folder;
use crate::vendor::Item;
use crate::{Engine, Error, Result};

pub struct EvidenceReader<'a> {
    run: &'a Run,
    folder: Folder,
    next_part: usize,
    /// The part that is being read, and its row groups that are left.
    part: Option<(SerializedFileReader<Bytes>, Range<usize>)>,
    object_key: String,
    records: u64,
}

/// Some of a run's accrued records.
pub struct Batch<'a> {
    plan: &'a Plan,
    /// The object that holds them.
    pub object_key: String,
    rows: usize,
    ordinal: Vec<Option<i64>>,
    line: Vec<Option<i64>>,
    member: Vec<Option<ByteArray>>,
    key: Vec<Option<ByteArray>>,
    charge: Vec<Option<ByteArray>>,
    fields: Vec<Option<ByteArray>>,
    start: Vec<Option<i64>>,
    end: Vec<Option<i64>>,
    quantity: Vec<Option<ByteArray>>,
    counted: Vec<Option<ByteArray>>,
}

pub struct Accrued<'a> {
    plan: &'a Plan,
    pub settings: &'a Aggregate,
    pub ordinal: u32,
    pub line: u64,
    /// The file within an archive.
    pub member: Option<&'a str>,
    /// As people know it: its fields' values, or else its marker.
    pub key: &'a str,
    /// A place in [`Plan::charges`].
    pub charge: usize,
    /// As in [`Group::members`].
    pub members: &'a str,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    /// Before `multiply` and `divide`.
    pub raw_quantity: Option<Decimal>,
    /// Under `take: distinct`.
    pub counted: Option<&'a [u8]>,
}

impl<'a> EvidenceReader<'a> {
    /// A run without evidence has no batches.
    pub fn new(engine: &Engine, run: &'a Run) -> Self {
        Self {
            run,
            folder: engine.folder(Evidence::folder(&run.stream)),
            next_part: 0,
            part: None,
            object_key: String::new(),
            records: 0,
        }
    }

    /// Fails on a part that is missing or changed, before it gives any record of that part.
    pub async fn next_batch(&mut self) -> Result<Option<Batch<'a>>> {
        let Some(evidence) = &self.run.evidence else {
            return Ok(None);
        };
        loop {
            if let Some((file, groups)) = &mut self.part
                && let Some(group) = groups.next()
            {
                let batch = (file.get_row_group(group))
                    .and_then(|group| Batch::read(&self.run.plan, &self.object_key, &*group))
                    .map_err(|cause| damaged(&self.object_key, cause))?;
                self.records += batch.rows as u64;
                return Ok(Some(batch));
            }
            self.part = None;
            match evidence.checksums.get(self.next_part) {
                Some(checksum) => self.open_next_part(checksum).await?,
                None if self.records == evidence.records => return Ok(None),
                None => {
                    return Err(Error::Unreadable(format!(
                        "run {} accrued {} record(s), and its evidence holds {}",
                        self.run.id, evidence.records, self.records
                    )));
                }
            }
        }
    }

    async fn open_next_part(&mut self, checksum: &str) -> Result<()> {
        let name = Evidence::part_name(self.run.id, self.next_part);
        self.object_key = self.folder.key(&name);
        let bytes = self.folder.get(&name).await?;
        if format!("{:016x}", xxh3_64(&bytes)) != checksum {
            return Err(damaged(&self.object_key, "it fails its checksum"));
        }
        let file =
            SerializedFileReader::new(bytes).map_err(|cause| damaged(&self.object_key, cause))?;
        let groups = 0..file.num_row_groups();
        self.part = Some((file, groups));
        self.next_part += 1;
        Ok(())
    }
}

impl<'a> Batch<'a> {
    fn read(
        plan: &'a Plan,
        object_key: &str,
        group: &dyn RowGroupReader,
    ) -> Result<Self, ParquetError> {
        let numbers = |name| column::<Int64Type>(group, name);
        let texts = |name| column::<ByteArrayType>(group, name);
        Ok(Self {
            plan,
            object_key: object_key.into(),
            rows: group.metadata().num_rows() as usize,
            ordinal: numbers("ordinal")?,
            line: numbers("line")?,
            member: texts("member")?,
            key: texts("key")?,
            charge: texts("charge")?,
            fields: texts("fields")?,
            start: numbers("start_time")?,
            end: numbers("end_time")?,
            quantity: texts("quantity")?,
            counted: texts("counted")?,
        })
    }

    pub fn records(&self) -> impl Iterator<Item = Result<Accrued<'_>>> {
        self.records_with(|_| true)
    }

    /// Those whose [`Accrued::members`] are wanted. The others cost next to nothing.
    pub fn records_with(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = Result<Accrued<'_>>> {
        let unreadable = || damaged(&self.object_key, "a row cannot be read");
        let rows = (0..self.rows).filter(move |row| self.members(*row).is_none_or(&is_wanted));
        rows.map(move |row| self.record(row).ok_or_else(unreadable))
    }

    fn members(&self, row: usize) -> Option<&str> {
        text(&self.fields[row])?
            .strip_prefix('{')?
            .strip_suffix('}')
    }

    fn record(&self, row: usize) -> Option<Accrued<'_>> {
        let time = |cell: Option<i64>| Timestamp::from_millisecond(cell?).ok();
        let charge =
            text(&self.charge[row]).map_or(Some(0), |name| self.plan.charge_named(name))?;
        Some(Accrued {
            plan: self.plan,
            settings: self.plan.charges.get(charge)?.aggregate.as_ref()?,
            ordinal: self.ordinal[row]?.try_into().ok()?,
            line: self.line[row]?.try_into().ok()?,
            member: text(&self.member[row]),
            key: text(&self.key[row])?,
            charge,
            members: self.members(row)?,
            start: time(self.start[row])?,
            end: time(self.end[row]),
            raw_quantity: (text(&self.quantity[row]).map(str::parse).transpose()).ok()?,
            counted: self.counted[row].as_ref().map(ByteArray::data),
        })
    }
}

impl Accrued<'_> {
    pub fn charge_name(&self) -> Option<&str> {
        self.plan.charge_name(self.charge)
    }

    /// After `multiply` and `divide`. Only its aggregate is rounded.
    pub fn quantity(&self) -> Option<Decimal> {
        self.plan.scaling_of(self.charge).read(self.raw_quantity?)
    }

    /// The aggregate that it joined. A replay may since have moved it.
    pub fn aggregate(&self) -> AggregateId {
        let group = Group {
            charge: self.charge_name().map(String::from),
            take: self.settings.take,
            period: self.settings.periods.around(self.start),
            members: self.members.into(),
            // These two follow from the members, and are no part of an id.
            lane: 0,
            unit: String::new(),
        };
        AggregateId::new(self.plan, &group)
    }

    /// As it would be sent alone.
    pub fn item(&self) -> Item<'_> {
        Item {
            members: self.members.as_bytes(),
            quantity: self.quantity().unwrap_or(Decimal::ZERO),
            start: self.start,
            end: self.end,
            marker: "",
            update: false,
        }
    }
}

fn text(cell: &Option<ByteArray>) -> Option<&str> {
    cell.as_ref()?.as_utf8().ok()
}

/// A cell for each row.
fn column<Type: DataType>(
    group: &dyn RowGroupReader,
    name: &str,
) -> Result<Vec<Option<Type::T>>, ParquetError> {
    let metadata = group.metadata();
    let rows = metadata.num_rows() as usize;
    let mut columns = metadata.schema_descr().columns().iter().enumerate();
    let (place, description) = columns
        .find(|(_, column)| {
            column.name() == name && column.physical_type() == Type::get_physical_type()
        })
        .ok_or_else(|| ParquetError::General(format!("it has no column `{name}`")))?;
    let mut values = Vec::new();
    let mut levels = Vec::new();
    let mut reader = get_typed_column_reader::<Type>(group.get_column_reader(place)?);
    reader.read_records(rows, Some(&mut levels), None, &mut values)?;
    let is_required = description.max_def_level() == 0;
    let mut values = values.into_iter();
    let cell = |row| (is_required || levels.get(row) == Some(&1)).then(|| values.next())?;
    Ok((0..rows).map(cell).collect())
}

fn damaged(object_key: &str, cause: impl std::fmt::Display) -> Error {
    Error::Unreadable(format!("the evidence {object_key} is damaged: {cause}"))
}
