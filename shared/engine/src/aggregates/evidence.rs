//! A Parquet row for each accrued record, in place of a log line.

use std::sync::Arc;

use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::data_type::Int64Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use xxhash_rust::xxh3::xxh3_64;
use zstd::bulk::Compressor;

use super::text_column::TextColumn;
use crate::run::StagedRun;
use crate::stored::accruals::{Accruals, RowSource};
use crate::stored::run::Evidence;
use crate::stored::work::Folder;
use crate::{Error, Result};

const EVIDENCE_VERSION: u8 = 1;
const PART_BYTES: usize = 8 << 20;
const ZSTD_LEVEL: i32 = 1;
const SCHEMA: &str = "message accrued {
    required int64 ordinal;
    required int64 line;
    optional binary member (STRING);
    required binary key (STRING);
    optional binary charge (STRING);
    required binary fields (STRING);
    required int64 start_time (TIMESTAMP(MILLIS, true));
    optional int64 end_time (TIMESTAMP(MILLIS, true));
    optional binary quantity (STRING);
    optional binary counted (STRING);
}";

pub struct EvidenceWriter<'a> {
    folder: Folder,
    staged: &'a StagedRun,
    file: Option<SerializedFileWriter<Vec<u8>>>,
    evidence: Evidence,
    columns: Columns,
}

#[derive(Default)]
struct Columns {
    ordinal: Vec<i64>,
    line: Vec<i64>,
    member: TextColumn,
    key: TextColumn,
    charge: TextColumn,
    fields: TextColumn,
    start: Vec<i64>,
    end: Vec<i64>,
    /// For each row, whether it has an end.
    end_levels: Vec<i16>,
    quantity: TextColumn,
    counted: TextColumn,
}

impl Columns {
    fn gather(&mut self, staged: &StagedRun, accruals: &Accruals<'_>) -> Result<()> {
        let plan = &staged.run.plan;
        let has_parts = plan.has_parts();
        let has_names = plan.charge_name(0).is_some();
        let mut scratch = String::new();
        let mut records = accruals.records();
        while let Some(accrual) = records.next_record()? {
            if staged.withheld.contains(accrual.ordinal) {
                continue;
            }
            let place = records.row;
            let series = &accruals.series[usize::from(accrual.series)];
            let key =
                || staged.key(&accrual.as_row(*series, place, RowSource::default(), has_parts));
            let member = &staged.manifest.layouts[place.layout as usize].member;
            self.ordinal.push(accrual.ordinal.into());
            self.line.push(place.line as i64);
            self.member
                .push_bytes(member.as_ref().map(String::as_bytes));
            self.key
                .push_bytes(Some(staged.key_text(place.key_values, key, &mut scratch)));
            self.charge.push_entry(has_names.then_some(series.charge));
            self.fields.push_entry(Some(accrual.series));
            self.start.push(accrual.start_ms);
            self.end.extend(accrual.end_ms);
            self.end_levels.push(accrual.end_ms.is_some().into());
            (self.quantity).push(accrual.raw_quantity, |quantity, out| quantity.write(out));
            self.counted.push_bytes(accrual.counted);
        }
        if self.ordinal.is_empty() {
            return Ok(());
        }
        for name in plan
            .charges
            .iter()
            .filter_map(|charge| charge.name.as_ref())
        {
            self.charge
                .define(|out| out.extend_from_slice(name.as_bytes()));
        }
        for series in &accruals.series {
            self.fields.define(|out| {
                out.push(b'{');
                out.extend_from_slice(series.members);
                out.push(b'}');
            });
        }
        Ok(())
    }

    /// Leaves them empty.
    fn write(&mut self, file: &mut SerializedFileWriter<Vec<u8>>) -> Result<(), ParquetError> {
        let schema = file.schema_descr().clone();
        let mut compressor = Compressor::new(ZSTD_LEVEL)?;
        let mut zstd = |texts: &mut TextColumn, place, group: &mut RowGroup<'_>| {
            texts.write(schema.column(place), Some(&mut compressor), group)
        };
        let mut group = file.next_row_group()?;
        write_numbers(&mut self.ordinal, None, &mut group)?;
        write_numbers(&mut self.line, None, &mut group)?;
        zstd(&mut self.member, 2, &mut group)?;
        zstd(&mut self.key, 3, &mut group)?;
        zstd(&mut self.charge, 4, &mut group)?;
        zstd(&mut self.fields, 5, &mut group)?;
        write_numbers(&mut self.start, None, &mut group)?;
        write_numbers(&mut self.end, Some(&self.end_levels), &mut group)?;
        self.end_levels.clear();
        // Packing would save five bytes a row, and cost a twentieth of the run's time.
        self.quantity.write(schema.column(8), None, &mut group)?;
        zstd(&mut self.counted, 9, &mut group)?;
        group.close().map(drop)
    }
}

type RowGroup<'a> = SerializedRowGroupWriter<'a, Vec<u8>>;

fn write_numbers(
    numbers: &mut Vec<i64>,
    levels: Option<&[i16]>,
    group: &mut RowGroup<'_>,
) -> Result<(), ParquetError> {
    let mut column = group.next_column()?.expect("the schema has each column");
    column
        .typed::<Int64Type>()
        .write_batch(numbers, levels, None)?;
    numbers.clear();
    column.close()
}

impl<'a> EvidenceWriter<'a> {
    pub fn new(folder: Folder, staged: &'a StagedRun) -> Self {
        Self {
            folder,
            staged,
            file: None,
            evidence: Evidence::default(),
            columns: Columns::default(),
        }
    }

    /// Those that are not withheld become a row group.
    pub async fn add(&mut self, accruals: &Accruals<'_>) -> Result<()> {
        self.columns.gather(self.staged, accruals)?;
        if self.columns.ordinal.is_empty() {
            return Ok(());
        }
        self.evidence.records += self.columns.ordinal.len() as u64;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(new_file(self.staged).map_err(unwritable)?),
        };
        self.columns.write(file).map_err(unwritable)?;
        if file.bytes_written() >= PART_BYTES {
            self.end_part().await?;
        }
        Ok(())
    }

    async fn end_part(&mut self) -> Result<()> {
        let Some(file) = self.file.take() else {
            return Ok(());
        };
        let bytes = file.into_inner().map_err(unwritable)?;
        let name = Evidence::part_name(self.staged.run.id, self.evidence.checksums.len());
        self.evidence
            .checksums
            .push(format!("{:016x}", xxh3_64(&bytes)));
        self.folder.put(&name, bytes.into()).await
    }

    pub async fn finish(mut self) -> Result<Evidence> {
        self.end_part().await?;
        Ok(self.evidence)
    }
}

fn new_file(staged: &StagedRun) -> Result<SerializedFileWriter<Vec<u8>>, ParquetError> {
    let charges = serde_json::to_string(&staged.run.plan.charges).expect("charges have text keys");
    let metadata = [
        ("version", EVIDENCE_VERSION.to_string()),
        ("source", staged.run.source.name.clone()),
        ("charges", charges),
    ];
    let properties = WriterProperties::builder()
        .set_key_value_metadata(Some(
            metadata
                .map(|(name, value)| KeyValue::new(name.into(), value))
                .into(),
        ))
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_write_batch_size(8192)
        .set_offset_index_disabled(true)
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::DELTA_BINARY_PACKED);
    SerializedFileWriter::new(
        Vec::new(),
        Arc::new(parse_message_type(SCHEMA)?),
        Arc::new(properties.build()),
    )
}

fn unwritable(cause: ParquetError) -> Error {
    Error::store("write the evidence of accrued records", cause)
}
