//! Avro's container files.

use std::collections::HashMap;
use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use apache_avro::Schema;
use apache_avro::schema::{Name, RecordField, ResolvedSchema};
use apache_avro::types::Value;

use crate::cell::{Cell, append};
use crate::header::Header;
use crate::json_text::{ObjectWriter, write_cell};
use crate::layout::{Layout, Packing};
use crate::limits::{MAX_AVRO_BLOCK_BYTES, MAX_RECORD_BYTES, check_nesting, record_too_large};
use crate::path::Wanted;
use crate::record::{Opened, Record, Rows};
use crate::refusal::Refusal;
use crate::source::{CHUNK_BYTES, SharedFile};
use crate::typed::{Meaning, big_decimal_cell, bytes_cell, float_cell, integer_cell};

/// The header and each block end with the same marker.
const MARKER_BYTES: usize = 16;

fn damaged(cause: impl std::fmt::Display) -> Refusal {
    Refusal::damaged("Avro file", cause)
}

pub(crate) fn open(file: SharedFile, wanted: &[Wanted]) -> Result<Opened, Refusal> {
    apache_avro::util::max_allocation_bytes(MAX_AVRO_BLOCK_BYTES);
    let position = Arc::<AtomicU64>::default();
    let values = apache_avro::Reader::new(Counted {
        bytes: BufReader::with_capacity(CHUNK_BYTES, file.at(0)),
        position: position.clone(),
    })
    .map_err(damaged)?;
    // The crate takes a cut within a block's count for the end of the file.
    let marker_before = |end: u64| {
        let mut marker = [0; MARKER_BYTES];
        let read = file.at(end - MARKER_BYTES as u64).read_exact(&mut marker);
        read.map(|()| marker)
    };
    if marker_before(position.load(Ordering::Relaxed))? != marker_before(file.size())? {
        return Err(damaged("it does not end with a whole block"));
    }
    let Schema::Record(root) = values.writer_schema() else {
        return Err(Refusal::new(
            "the Avro file's schema is not that of a record",
        ));
    };
    let fields = root.fields.clone();
    let resolved = ResolvedSchema::new(values.writer_schema()).map_err(damaged)?;
    let types = resolved.get_names().iter();
    let types = types
        .map(|(name, schema)| (name.clone(), Schema::clone(schema)))
        .collect();
    let columns: Vec<_> = fields.iter().map(|field| field.name.clone()).collect();
    let header = Header::new(&columns, wanted)?;
    let layout = Layout {
        member: None,
        columns: header.distinct_names(),
        packing: Packing::Cells,
    };
    let rows = AvroRows {
        values,
        position,
        size: file.size(),
        fields,
        types,
        header,
        line: 0,
        scratch: String::new(),
    };
    Ok(Some((layout, Box::new(rows))))
}

struct Counted {
    bytes: BufReader<SharedFile>,
    position: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.position.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

struct AvroRows {
    values: apache_avro::Reader<'static, Counted>,
    position: Arc<AtomicU64>,
    size: u64,
    fields: Vec<RecordField>,
    types: HashMap<Name, Schema>,
    header: Header,
    line: u64,
    scratch: String,
}

impl Rows for AvroRows {
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        let values = loop {
            let before = self.position.load(Ordering::Relaxed);
            match self.values.next().transpose().map_err(damaged)? {
                Some(Value::Record(values)) => break values,
                None if before == self.size => return Ok(false),
                // The crate also stops at an empty block.
                None if self.position.load(Ordering::Relaxed) > before => {}
                _ => return Err(damaged("a block cannot be read")),
            }
        };
        self.line += 1;
        record.begin(self.line, "");
        for ((_, value), field) in values.iter().zip(&self.fields) {
            let typed = Typed {
                value,
                schema: &field.schema,
                types: &self.types,
                depth: 1,
            };
            record.row.push(typed.cell(&mut self.scratch)?);
            if record.row.text.len() > MAX_RECORD_BYTES {
                return Err(record_too_large(self.line, ""));
            }
        }
        self.header.pick(record);
        Ok(true)
    }
}

/// A value with its schema, which alone knows a decimal's scale.
#[derive(Clone, Copy)]
struct Typed<'a> {
    value: &'a Value,
    schema: &'a Schema,
    types: &'a HashMap<Name, Schema>,
    depth: usize,
}

impl<'a> Typed<'a> {
    fn cell(self, out: &'a mut String) -> Result<Cell<'a>, Refusal> {
        const MILLI: i64 = 1_000;
        const MICRO: i64 = 1_000_000;
        const NANO: i64 = 1_000_000_000;
        let instant = |per_second| Meaning::Timestamp {
            per_second,
            is_utc: true,
        };
        let civil = |per_second| Meaning::Timestamp {
            per_second,
            is_utc: false,
        };
        let time_of_day = |per_second| Meaning::TimeOfDay { per_second };
        out.clear();
        Ok(match (self.value, self.schema) {
            (_, Schema::Ref { name }) => {
                let schema = self
                    .types
                    .get(name)
                    .ok_or_else(|| damaged("a type is not defined"))?;
                Self { schema, ..self }.cell(out)?
            }
            (Value::Union(index, value), Schema::Union(union)) => {
                let schema = &union.variants()[*index as usize];
                Self {
                    value,
                    schema,
                    ..self
                }
                .cell(out)?
            }
            (Value::Null, _) => Cell::Null,
            (Value::Boolean(truth), _) => Cell::Bool(*truth),
            (Value::String(text) | Value::Enum(_, text), _) => Cell::Text(text),
            (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => {
                bytes_cell(bytes, Meaning::Fixed, out)?
            }
            (Value::Uuid(uuid), _) => bytes_cell(uuid.as_bytes(), Meaning::Uuid, out)?,
            (Value::Float(number), _) => float_cell(number, number.is_finite(), out),
            (Value::Double(number), _) => float_cell(number, number.is_finite(), out),
            (Value::Decimal(number), Schema::Decimal(decimal)) => {
                let bytes = Vec::try_from(number).map_err(damaged)?;
                big_decimal_cell(&bytes, decimal.scale, out)?
            }
            (Value::BigDecimal(number), _) => float_cell(number, true, out),
            (&Value::Int(number), _) => integer_cell(number.into(), Meaning::Plain, out),
            (&Value::Long(number), _) => integer_cell(number, Meaning::Plain, out),
            (&Value::Date(days), _) => integer_cell(days.into(), Meaning::Date, out),
            (&Value::TimeMillis(time), _) => integer_cell(time.into(), time_of_day(MILLI), out),
            (&Value::TimeMicros(time), _) => integer_cell(time, time_of_day(MICRO), out),
            (&Value::TimestampMillis(time), _) => integer_cell(time, instant(MILLI), out),
            (&Value::TimestampMicros(time), _) => integer_cell(time, instant(MICRO), out),
            (&Value::TimestampNanos(time), _) => integer_cell(time, instant(NANO), out),
            (&Value::LocalTimestampMillis(time), _) => integer_cell(time, civil(MILLI), out),
            (&Value::LocalTimestampMicros(time), _) => integer_cell(time, civil(MICRO), out),
            (&Value::LocalTimestampNanos(time), _) => integer_cell(time, civil(NANO), out),
            (Value::Duration(span), _) => {
                let parts: [u32; 3] = [
                    span.months().into(),
                    span.days().into(),
                    span.millis().into(),
                ];
                let [months, days, millis] = parts;
                append(
                    out,
                    format_args!(r#"{{"months":{months},"days":{days},"milliseconds":{millis}}}"#),
                );
                Cell::Nested(out)
            }
            _ => {
                let mut json = Vec::new();
                self.write_nested(&mut json)?;
                *out = String::from_utf8(json).map_err(damaged)?;
                Cell::Nested(out)
            }
        })
    }

    fn write_nested(self, json: &mut Vec<u8>) -> Result<(), Refusal> {
        let depth = self.depth + 1;
        check_nesting(depth)?;
        let write = |value, schema, json: &mut Vec<u8>| {
            let inner = Typed {
                value,
                schema,
                types: self.types,
                depth,
            };
            inner
                .cell(&mut String::new())
                .map(|cell| write_cell(cell, json))
        };
        let members: Vec<_> = match (self.value, self.schema) {
            (Value::Array(items), Schema::Array(array)) => {
                json.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    json.extend((index > 0).then_some(b','));
                    write(item, &array.items, json)?;
                }
                json.push(b']');
                return Ok(());
            }
            (Value::Record(values), Schema::Record(record)) => (values.iter().zip(&record.fields))
                .map(|((name, value), field)| (name, value, &field.schema))
                .collect(),
            (Value::Map(values), Schema::Map(map)) => {
                let mut members: Vec<_> = values
                    .iter()
                    .map(|(name, value)| (name, value, &*map.types))
                    .collect();
                members.sort_by_key(|member| member.0);
                members
            }
            _ => return Err(damaged("a value does not fit its schema")),
        };
        let mut object = ObjectWriter::new(json);
        for (name, value, schema) in members {
            write(value, schema, object.member(name))?;
        }
        object.finish();
        Ok(())
    }
}
