//! One leaf column, decoded a batch at a time, with its values turned into cells.

use ethnum::I256;
use jiff::Timestamp;
use jiff::tz::Offset;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type, Int96Type,
};
use parquet::schema::types::ColumnDescriptor;

use super::damaged;
use crate::record::append;
use crate::{Cell, Refusal};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const SECONDS_PER_DAY: i64 = 86_400;
/// The most that a 256-bit decimal holds.
const MAX_DECIMAL_DIGITS: usize = 77;

/// What a column's stored numbers or bytes stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Meaning {
    Plain,
    Text,
    Unsigned,
    Decimal { scale: usize },
    Date,
    TimeOfDay { per_second: i64 },
    Timestamp { per_second: i64, is_utc: bool },
    Uuid,
}

impl Meaning {
    fn of(column: &ColumnDescriptor) -> Self {
        let per_second = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000,
            TimeUnit::MICROS => 1_000_000,
            TimeUnit::NANOS => NANOS_PER_SECOND,
        };
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) => Self::Timestamp {
                per_second: per_second(&time.unit),
                is_utc: time.is_adjusted_to_u_t_c,
            },
            (Some(LogicalType::Time(time)), _) => Self::TimeOfDay {
                per_second: per_second(&time.unit),
            },
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (_, ConvertedType::UTF8 | ConvertedType::ENUM | ConvertedType::JSON) => Self::Text,
            (_, ConvertedType::DECIMAL) => Self::Decimal {
                scale: column.type_scale().unsigned_abs() as usize,
            },
            (_, ConvertedType::DATE) => Self::Date,
            (_, ConvertedType::TIME_MILLIS) => Self::TimeOfDay { per_second: 1_000 },
            (_, ConvertedType::TIME_MICROS) => Self::TimeOfDay {
                per_second: 1_000_000,
            },
            (_, ConvertedType::TIMESTAMP_MILLIS) => Self::Timestamp {
                per_second: 1_000,
                is_utc: true,
            },
            (_, ConvertedType::TIMESTAMP_MICROS) => Self::Timestamp {
                per_second: 1_000_000,
                is_utc: true,
            },
            (_, ConvertedType::UINT_32 | ConvertedType::UINT_64) => Self::Unsigned,
            _ => Self::Plain,
        }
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
    pub fn new(reader: ColumnReader, descriptor: &ColumnDescriptor) -> Result<Self, Refusal> {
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
        let meaning = Meaning::of(descriptor);
        if matches!(meaning, Meaning::Decimal { scale } if scale > MAX_DECIMAL_DIGITS) {
            return Err(wide_decimal());
        }
        Ok(Self {
            values,
            meaning,
            levels: Levels::default(),
            next_value: 0,
            scratch: String::new(),
        })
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
                .map(|value| bytes_cell(value.data(), meaning, true, out))
                .transpose()?,
            Values::Fixed(typed) => typed
                .1
                .get(index)
                .map(|value| bytes_cell(value.data(), meaning, false, out))
                .transpose()?,
        };
        cell.ok_or_else(uneven)
    }
}

pub(super) fn uneven() -> Refusal {
    damaged("its columns do not have the same rows")
}

fn wide_decimal() -> Refusal {
    Refusal::new(format!(
        "a Parquet decimal has more than {MAX_DECIMAL_DIGITS} digits"
    ))
}

fn integer_cell(value: i64, meaning: Meaning, out: &mut String) -> Cell<'_> {
    let mut digits = itoa::Buffer::new();
    let split = |per_second: i64| {
        (
            value.div_euclid(per_second),
            value.rem_euclid(per_second) * (NANOS_PER_SECOND / per_second),
        )
    };
    match meaning {
        Meaning::Unsigned => decimal_cell(digits.format(value.cast_unsigned()), 0, out),
        Meaning::Decimal { scale } => decimal_cell(digits.format(value), scale, out),
        Meaning::Date => time_cell((value.saturating_mul(SECONDS_PER_DAY), 0), false, out),
        Meaning::Timestamp { per_second, is_utc } => time_cell(split(per_second), is_utc, out),
        Meaning::TimeOfDay { per_second } => {
            match timestamp(split(per_second)) {
                Some(at) => append(out, format_args!("{}", Offset::UTC.to_datetime(at).time())),
                None => append(out, format_args!("#TIME({value})")),
            }
            Cell::Text(out)
        }
        _ => decimal_cell(digits.format(value), 0, out),
    }
}

/// Puts the decimal point `scale` digits from the right.
fn decimal_cell<'a>(integer: &str, scale: usize, out: &'a mut String) -> Cell<'a> {
    let digits = integer.trim_start_matches('-');
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.push_str(&integer[..integer.len() - digits.len()]);
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', scale - fraction.len()));
        out.push_str(fraction);
    }
    Cell::Number(out)
}

/// The shortest digits that mean this number. NaN and infinity are text, since JSON has neither.
fn float_cell(value: impl std::fmt::Display, is_finite: bool, out: &mut String) -> Cell<'_> {
    append(out, format_args!("{value}"));
    if is_finite {
        Cell::Number(out)
    } else {
        Cell::Text(out)
    }
}

fn timestamp((seconds, nanos): (i64, i64)) -> Option<Timestamp> {
    Timestamp::new(seconds, nanos.try_into().ok()?).ok()
}

fn time_cell(since_1970: (i64, i64), is_utc: bool, out: &mut String) -> Cell<'_> {
    match timestamp(since_1970) {
        Some(at) if is_utc => Cell::Instant(at),
        Some(at) => Cell::Civil(Offset::UTC.to_datetime(at)),
        None => distant_time_cell(since_1970, is_utc, out),
    }
}

/// 9999-12-31, a common "no end", is a day past the last `Timestamp`.
fn distant_time_cell((seconds, nanos): (i64, i64), is_utc: bool, out: &mut String) -> Cell<'_> {
    const SHIFT: i64 = 2 * SECONDS_PER_DAY;
    let earlier =
        timestamp((seconds.saturating_sub(SHIFT), nanos)).map(|at| Offset::UTC.to_datetime(at));
    match earlier.and_then(|at| at.checked_add(jiff::SignedDuration::from_secs(SHIFT)).ok()) {
        Some(civil) if !is_utc => return Cell::Civil(civil),
        Some(civil) => append(out, format_args!("{civil}Z")),
        None => append(out, format_args!("#DATE({seconds})")),
    }
    Cell::Text(out)
}

/// INT96, as Spark and Hive write it: nanoseconds of the day in UTC, then the Julian day.
fn legacy_timestamp<'a>(words: &[u32], out: &'a mut String) -> Cell<'a> {
    const JULIAN_DAY_OF_1970: i64 = 2_440_588;
    let nanos = i64::from(words[0]) | i64::from(words[1]) << 32;
    let seconds = (i64::from(words[2]) - JULIAN_DAY_OF_1970) * SECONDS_PER_DAY
        + nanos.div_euclid(NANOS_PER_SECOND);
    time_cell((seconds, nanos.rem_euclid(NANOS_PER_SECOND)), true, out)
}

/// Older writers leave text unmarked, so bytes of varying length that are UTF-8 are taken as text.
#[inline]
fn bytes_cell<'a>(
    bytes: &'a [u8],
    meaning: Meaning,
    may_be_text: bool,
    out: &'a mut String,
) -> Result<Cell<'a>, Refusal> {
    match meaning {
        Meaning::Text => {
            return str::from_utf8(bytes)
                .map(Cell::Text)
                .map_err(|_| damaged("a text column is not UTF-8"));
        }
        Meaning::Decimal { scale } => return big_decimal_cell(bytes, scale, out),
        Meaning::Uuid => {}
        _ if may_be_text && let Ok(text) = str::from_utf8(bytes) => return Ok(Cell::Text(text)),
        _ => out.push_str("0x"),
    }
    for (index, byte) in bytes.iter().enumerate() {
        let dash = if meaning == Meaning::Uuid && matches!(index, 4 | 6 | 8 | 10) {
            "-"
        } else {
            ""
        };
        append(out, format_args!("{dash}{byte:02x}"));
    }
    Ok(Cell::Text(out))
}

/// Reads a big-endian two's complement integer.
fn big_decimal_cell<'a>(
    bytes: &[u8],
    scale: usize,
    out: &'a mut String,
) -> Result<Cell<'a>, Refusal> {
    let is_negative = bytes.first().is_some_and(|first| *first >= 0x80);
    let mut extended = [if is_negative { 0xff } else { 0 }; 32];
    let start = extended
        .len()
        .checked_sub(bytes.len())
        .ok_or_else(wide_decimal)?;
    extended[start..].copy_from_slice(bytes);
    let value = I256::from_be_bytes(extended);
    Ok(match i128::try_from(value) {
        Ok(value) => decimal_cell(itoa::Buffer::new().format(value), scale, out),
        Err(_) => decimal_cell(&value.to_string(), scale, out),
    })
}
