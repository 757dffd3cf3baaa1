//! Parquet, read through its column readers. The crate's row interface allocates for every value,
//! and loses nanoseconds and whether a time is in UTC.

mod column;
mod footer;
mod shape;

use std::io::{BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use column::{Column, uneven};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use shape::{Above, Shape};

use crate::header::Header;
use crate::limits::{MAX_RECORD_BYTES, check_columns, record_too_large};
use crate::reader::{Opened, Rows};
use crate::source::SharedFile;
use crate::{Layout, Packing, Record, Refusal, Wanted};

const BATCH_ROWS: usize = 256;

fn damaged(cause: impl std::fmt::Display) -> Refusal {
    Refusal::damaged("Parquet file", cause)
}

pub(crate) fn open(file: SharedFile, wanted: &[Wanted]) -> Result<Opened, Refusal> {
    let file = footer::read(file)?;
    let schema = file.metadata().file_metadata().schema_descr();
    check_columns(schema.num_columns())?;
    let fields = schema.root_schema().get_fields();
    let names: Vec<String> = fields.iter().map(|field| field.name().to_owned()).collect();
    let header = Header::new(&names, wanted)?;
    let mut next_leaf = 0;
    let shapes = fields
        .iter()
        .map(|field| Shape::new(field, None, Above::default(), &mut next_leaf));
    let shapes = shapes.collect::<Result<_, _>>()?;

    let layout = Layout {
        member: None,
        columns: header.distinct_names(),
        packing: Packing::Cells,
    };
    let rows = ParquetRows {
        file,
        header,
        shapes,
        columns: Vec::new(),
        next_group: 0,
        left_in_group: 0,
        left_in_batch: 0,
        line: 0,
        json: Vec::new(),
    };
    Ok(Some((layout, Box::new(rows))))
}

struct ParquetRows {
    file: SerializedFileReader<SharedFile>,
    header: Header,
    shapes: Vec<Shape>,
    columns: Vec<Column>,
    next_group: usize,
    left_in_group: usize,
    left_in_batch: usize,
    line: u64,
    json: Vec<u8>,
}

impl Rows for ParquetRows {
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        if self.left_in_batch == 0 && !self.load_batch()? {
            return Ok(false);
        }
        self.left_in_batch -= 1;
        self.line += 1;
        record.begin(self.line, "");
        for shape in &self.shapes {
            shape.push(&mut self.columns, &mut record.row, &mut self.json)?;
            if record.row.text.len() > MAX_RECORD_BYTES {
                return Err(record_too_large(self.line, ""));
            }
        }
        self.header.pick(record);
        Ok(true)
    }
}

impl ParquetRows {
    fn load_batch(&mut self) -> Result<bool, Refusal> {
        while self.left_in_group == 0 {
            // A column that goes on past its group's row count holds rows that would be lost.
            self.load_columns(1, 0)?;
            self.columns.clear();
            if self.next_group == self.file.num_row_groups() {
                return Ok(false);
            }
            self.open_group()?;
        }
        self.left_in_batch = self.left_in_group.min(BATCH_ROWS);
        self.left_in_group -= self.left_in_batch;
        self.load_columns(self.left_in_batch, self.left_in_batch)?;
        Ok(true)
    }

    fn load_columns(&mut self, asked: usize, expected: usize) -> Result<(), Refusal> {
        for column in &mut self.columns {
            // The crate panics on some damaged pages. A refused file's columns are not used again.
            let loaded = catch_unwind(AssertUnwindSafe(|| column.load(asked)));
            if loaded.map_err(|_| damaged("a page cannot be decoded"))?? != expected {
                return Err(uneven());
            }
        }
        Ok(())
    }

    fn open_group(&mut self) -> Result<(), Refusal> {
        let group = self.file.get_row_group(self.next_group).map_err(damaged)?;
        self.next_group += 1;
        self.left_in_group = group.metadata().num_rows().try_into().map_err(damaged)?;
        for (index, chunk) in group.metadata().columns().iter().enumerate() {
            self.columns.push(Column::new(
                group.get_column_reader(index).map_err(damaged)?,
                chunk.column_descr(),
            )?);
        }
        Ok(())
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(BufReader::with_capacity(1024, self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        if length as u64 > self.size().saturating_sub(start) {
            return Err(ParquetError::EOF("a page lies outside the file".to_owned()));
        }
        let mut bytes = vec![0; length];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
