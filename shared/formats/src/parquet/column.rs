//! One leaf column, decoded a batch at a time, with its values turned into cells.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type, Int96Type,
};
use parquet::schema::types::ColumnDescriptor;

use super::damage::{damaged, uneven};
use crate::cell::Cell;
use crate::refusal::Refusal;
use crate::typed::{
    Meaning, NANOS_PER_SECOND, bytes_cell, float_cell, integer_cell, legacy_timestamp,
};

pub(super) fn meaning(column: &ColumnDescriptor) -> Meaning {
    let per_second = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 1_000,
        TimeUnit::MICROS => 1_000_000,
        TimeUnit::NANOS => NANOS_PER_SECOND,
    };
    match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Timestamp(time)), _) => Meaning::Timestamp {
            per_second: per_second(&time.unit),
            is_utc: time.is_adjusted_to_u_t_c,
        },
        (Some(LogicalType::Time(time)), _) => Meaning::TimeOfDay {
            per_second: per_second(&time.unit),
        },
        (Some(LogicalType::Float16), _) => Meaning::Float16,
        (Some(LogicalType::Uuid), _) => Meaning::Uuid,
        (_, ConvertedType::UTF8 | ConvertedType::ENUM | ConvertedType::JSON) => Meaning::Text,
        (_, ConvertedType::DECIMAL) => Meaning::Decimal {
            scale: column.type_scale().unsigned_abs() as usize,
        },
        (_, ConvertedType::DATE) => Meaning::Date,
        (_, ConvertedType::TIME_MILLIS) => Meaning::TimeOfDay { per_second: 1_000 },
        (_, ConvertedType::TIME_MICROS) => Meaning::TimeOfDay {
            per_second: 1_000_000,
        },
        (_, ConvertedType::TIMESTAMP_MILLIS) => Meaning::Timestamp {
            per_second: 1_000,
            is_utc: true,
        },
        (_, ConvertedType::TIMESTAMP_MICROS) => Meaning::Timestamp {
            per_second: 1_000_000,
            is_utc: true,
        },
        (_, ConvertedType::UINT_32 | ConvertedType::UINT_64) => Meaning::Unsigned,
        _ if column.physical_type() == Type::FIXED_LEN_BYTE_ARRAY => Meaning::Fixed,
        _ => Meaning::Plain,
    }
}

/// A reader of one physical type, and the values of its batch.
struct Typed<T: DataType>(ColumnReaderImpl<T>, Vec<T::T>);

impl<T: DataType> Typed<T> {
    fn read(&mut self, rows: usize, levels: &mut Levels) -> Result<(usize, usize, usize), Refusal> {
        self.1.clear();
        self.0
            .read_records(
                rows,
                Some(&mut levels.definition),
                Some(&mut levels.repetition),
                &mut self.1,
            )
            .map_err(damaged)
    }
}

enum Values {
    Bool(Typed<BoolType>),
    Int32(Typed<Int32Type>),
    Int64(Typed<Int64Type>),
    Int96(Typed<Int96Type>),
    Float(Typed<FloatType>),
    Double(Typed<DoubleType>),
    Bytes(Typed<ByteArrayType>),
    Fixed(Typed<FixedLenByteArrayType>),
}

/// Parquet's account of nulls and lists: an entry per value, null or empty list.
#[derive(Default)]
struct Levels {
    definition: Vec<i16>,
    repetition: Vec<i16>,
    len: usize,
    next: usize,
}

pub(super) struct Column {
    values: Values,
    meaning: Meaning,
    levels: Levels,
    next_value: usize,
    scratch: String,
}

impl Column {
    pub fn new(reader: ColumnReader, meaning: Meaning) -> Self {
        let values = match reader {
            ColumnReader::BoolColumnReader(reader) => Values::Bool(Typed(reader, Vec::new())),
            ColumnReader::Int32ColumnReader(reader) => Values::Int32(Typed(reader, Vec::new())),
            ColumnReader::Int64ColumnReader(reader) => Values::Int64(Typed(reader, Vec::new())),
            ColumnReader::Int96ColumnReader(reader) => Values::Int96(Typed(reader, Vec::new())),
            ColumnReader::FloatColumnReader(reader) => Values::Float(Typed(reader, Vec::new())),
            ColumnReader::DoubleColumnReader(reader) => Values::Double(Typed(reader, Vec::new())),
            ColumnReader::ByteArrayColumnReader(reader) => Values::Bytes(Typed(reader, Vec::new())),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                Values::Fixed(Typed(reader, Vec::new()))
            }
        };
        Self {
            values,
            meaning,
            levels: Levels::default(),
            next_value: 0,
            scratch: String::new(),
        }
    }

    /// Decodes up to `rows` more rows, and returns how many there were.
    pub fn load(&mut self, rows: usize) -> Result<usize, Refusal> {
        let levels = &mut self.levels;
        if levels.next != levels.len {
            return Err(uneven());
        }
        levels.definition.clear();
        levels.repetition.clear();
        let (rows, _, len) = match &mut self.values {
            Values::Bool(typed) => typed.read(rows, levels),
            Values::Int32(typed) => typed.read(rows, levels),
            Values::Int64(typed) => typed.read(rows, levels),
            Values::Int96(typed) => typed.read(rows, levels),
            Values::Float(typed) => typed.read(rows, levels),
            Values::Double(typed) => typed.read(rows, levels),
            Values::Bytes(typed) => typed.read(rows, levels),
            Values::Fixed(typed) => typed.read(rows, levels),
        }?;
        (levels.len, levels.next, self.next_value) = (len, 0, 0);
        Ok(rows)
    }

    /// How many of the optional or repeated fields on the way to the next entry are present.
    #[inline]
    pub fn definition(&self) -> i16 {
        self.levels
            .definition
            .get(self.levels.next)
            .copied()
            .unwrap_or(0)
    }

    /// The depth of the list that the next entry continues. 0 starts a row.
    pub fn repetition(&self) -> i16 {
        self.levels
            .repetition
            .get(self.levels.next)
            .copied()
            .unwrap_or(0)
    }

    /// Passes an entry that has no value.
    #[inline]
    pub fn skip(&mut self) {
        self.levels.next += 1;
    }

    #[inline]
    pub fn take(&mut self) -> Result<Cell<'_>, Refusal> {
        let (index, meaning, out) = (self.next_value, self.meaning, &mut self.scratch);
        self.levels.next += 1;
        self.next_value += 1;
        out.clear();
        let cell = match &self.values {
            Values::Bool(typed) => typed.1.get(index).map(|&value| Cell::Bool(value)),
            Values::Int32(typed) => typed.1.get(index).map(|&value| match meaning {
                Meaning::Unsigned => integer_cell(value.cast_unsigned().into(), meaning, out),
                _ => integer_cell(value.into(), meaning, out),
            }),
            Values::Int64(typed) => typed
                .1
                .get(index)
                .map(|&value| integer_cell(value, meaning, out)),
            Values::Int96(typed) => typed
                .1
                .get(index)
                .map(|value| legacy_timestamp(value.data(), out)),
            Values::Float(typed) => typed
                .1
                .get(index)
                .map(|value| float_cell(value, value.is_finite(), out)),
            Values::Double(typed) => typed
                .1
                .get(index)
                .map(|value| float_cell(value, value.is_finite(), out)),
            Values::Bytes(typed) => typed
                .1
                .get(index)
                .map(|value| bytes_cell(value.data(), meaning, out))
                .transpose()?,
            Values::Fixed(typed) => typed
                .1
                .get(index)
                .map(|value| bytes_cell(value.data(), meaning, out))
                .transpose()?,
        };
        cell.ok_or_else(uneven)
    }
}
