//! A Parquet row for each accrued record, in place of a log line.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use xxhash_rust::xxh3::xxh3_64;

use crate::run::StagedRun;
use crate::stored::row::{StagedRow, WireForm};
use crate::stored::run::Evidence;
use crate::stored::work::Folder;
use crate::{Error, Result};

const EVIDENCE_VERSION: u8 = 1;
const PART_BYTES: usize = 8 << 20;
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
    key: String,
    ordinal: Column<i64>,
    line: Column<i64>,
    member: Texts,
    keys: Texts,
    charge: Texts,
    fields: Texts,
    start: Column<i64>,
    end: Column<i64>,
    quantity: Texts,
    counted: Texts,
}

/// A row group's values, and for each row whether it has one.
#[derive(Default)]
struct Column<T> {
    values: Vec<T>,
    levels: Vec<i16>,
}

impl<T> Column<T> {
    #[inline]
    fn push(&mut self, value: Option<T>) {
        self.levels.push(value.is_some().into());
        self.values.extend(value);
    }

    fn write<Type: DataType<T = T>>(
        &mut self,
        group: &mut SerializedRowGroupWriter<'_, Vec<u8>>,
    ) -> Result<(), ParquetError> {
        let mut column = group.next_column()?.expect("the schema has each column");
        column
            .typed::<Type>()
            .write_batch(&self.values, Some(&self.levels), None)?;
        self.values.clear();
        self.levels.clear();
        column.close()
    }
}

/// Its values share one buffer.
#[derive(Default)]
struct Texts {
    bytes: Vec<u8>,
    places: Column<Range<u32>>,
}

impl Texts {
    #[inline]
    fn push<T>(&mut self, value: Option<T>, write: impl FnOnce(T, &mut Vec<u8>)) {
        let start = self.bytes.len() as u32;
        let written = value.map(|value| write(value, &mut self.bytes));
        self.places
            .push(written.map(|()| start..self.bytes.len() as u32));
    }

    #[inline]
    fn push_bytes(&mut self, text: Option<&[u8]>) {
        self.push(text, |text, out| out.extend_from_slice(text));
    }

    fn write(
        &mut self,
        group: &mut SerializedRowGroupWriter<'_, Vec<u8>>,
    ) -> Result<(), ParquetError> {
        let bytes = Bytes::copy_from_slice(&self.bytes);
        self.bytes.clear();
        let text = |place: Range<u32>| {
            ByteArray::from(bytes.slice(place.start as usize..place.end as usize))
        };
        let values = self.places.values.drain(..).map(text).collect();
        let levels = std::mem::take(&mut self.places.levels);
        Column { values, levels }.write::<ByteArrayType>(group)
    }
}

impl<'a> EvidenceWriter<'a> {
    pub fn new(folder: Folder, staged: &'a StagedRun) -> Self {
        Self {
            folder,
            staged,
            file: None,
            evidence: Evidence::default(),
            key: String::new(),
            ordinal: Column::default(),
            line: Column::default(),
            member: Texts::default(),
            keys: Texts::default(),
            charge: Texts::default(),
            fields: Texts::default(),
            start: Column::default(),
            end: Column::default(),
            quantity: Texts::default(),
            counted: Texts::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, row: &StagedRow<'_>, wire: &WireForm<'_>) {
        let staged = self.staged;
        let member = staged.manifest.layouts[row.layout as usize]
            .member
            .as_deref();
        self.key.clear();
        staged.write_key_text(row, &mut self.key);
        self.ordinal.push(Some(row.ordinal.into()));
        self.line.push(Some(row.line as i64));
        self.member.push_bytes(member.map(str::as_bytes));
        self.keys.push_bytes(Some(self.key.as_bytes()));
        self.charge
            .push_bytes(staged.run.plan.charge_name(row.charge()).map(str::as_bytes));
        self.fields.push(Some(wire.members), |members, out| {
            out.push(b'{');
            out.extend_from_slice(members);
            out.push(b'}');
        });
        self.start.push(Some(wire.start_ms));
        self.end.push(wire.end_ms);
        self.quantity
            .push(row.raw_quantity, |quantity, out| quantity.write(out));
        self.counted
            .push_bytes(wire.counted.filter(|value| !value.is_empty()));
        self.evidence.records += 1;
    }

    pub async fn end_group(&mut self) -> Result<()> {
        if !self.ordinal.levels.is_empty() && self.write_group().map_err(unwritable)? >= PART_BYTES
        {
            self.end_part().await?;
        }
        Ok(())
    }

    /// Returns the size of the part so far.
    fn write_group(&mut self) -> Result<usize, ParquetError> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(new_file(self.staged)?),
        };
        let mut group = file.next_row_group()?;
        self.ordinal.write::<Int64Type>(&mut group)?;
        self.line.write::<Int64Type>(&mut group)?;
        self.member.write(&mut group)?;
        self.keys.write(&mut group)?;
        self.charge.write(&mut group)?;
        self.fields.write(&mut group)?;
        self.start.write::<Int64Type>(&mut group)?;
        self.end.write::<Int64Type>(&mut group)?;
        self.quantity.write(&mut group)?;
        self.counted.write(&mut group)?;
        group.close()?;
        Ok(file.bytes_written())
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
    let mut properties = WriterProperties::builder()
        .set_key_value_metadata(Some(
            metadata
                .map(|(name, value)| KeyValue::new(name.into(), value))
                .into(),
        ))
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_write_batch_size(8192)
        .set_dictionary_enabled(false);
    for name in ["member", "charge", "fields"] {
        properties = properties.set_column_dictionary_enabled(name.into(), true);
    }
    for name in ["ordinal", "line", "start_time", "end_time"] {
        properties = properties.set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
    }
    SerializedFileWriter::new(
        Vec::new(),
        Arc::new(parse_message_type(SCHEMA)?),
        Arc::new(properties.build()),
    )
}

fn unwritable(cause: ParquetError) -> Error {
    Error::store("write the evidence of accrued records", cause)
}
