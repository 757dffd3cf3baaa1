//! Parquet, read through its column readers. The crate's row interface allocates for every value,
//! and loses nanoseconds and whether a time is in UTC.

mod column;
mod damage;
mod footer;
mod shape;

use std::io::{BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use column::Column;
use damage::{damaged, uneven};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use shape::{Above, Shape};

use crate::header::Header;
use crate::layout::{Layout, Packing};
use crate::limits::{MAX_RECORD_BYTES, check_columns, record_too_large};
use crate::path::Wanted;
use crate::record::{Opened, Record, Rows};
use crate::refusal::Refusal;
use crate::source::SharedFile;
use crate::typed::{Meaning, check_scale};

const BATCH_ROWS: usize = 256;

pub(crate) fn open(file: SharedFile, wanted: &[Wanted]) -> Result<Opened, Refusal> {
    let file = Arc::new(footer::read(file)?);
    let schema = file.metadata().file_metadata().schema_descr();
    check_columns(schema.num_columns())?;
    let meanings: Vec<_> = schema
        .columns()
        .iter()
        .map(|leaf| column::meaning(leaf))
        .collect();
    let as_keyed = |meaning: &Meaning| match meaning {
        Meaning::Fixed | Meaning::Float16 => Meaning::Opaque,
        other => *other,
    };
    let keyed: Vec<_> = meanings.iter().map(as_keyed).collect();
    let keyed = (keyed != meanings).then(|| ParquetRows::new(&file, keyed, wanted).map(Box::new));
    let rows = ParquetRows {
        keyed: keyed.transpose()?,
        ..ParquetRows::new(&file, meanings, wanted)?
    };
    let layout = Layout {
        member: None,
        columns: rows.header.distinct_names(),
        packing: Packing::Cells,
    };
    Ok(Some((layout, Box::new(rows))))
}

struct ParquetRows {
    file: Arc<SerializedFileReader<SharedFile>>,
    /// One for each leaf column.
    meanings: Vec<Meaning>,
    /// The same rows for [`Record::as_keyed`], where they differ.
    keyed: Option<Box<Self>>,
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
        if let Some(rows) = &mut self.keyed {
            let layout = record.layout().clone();
            rows.read(record.keyed.get_or_insert_with(|| {
                let mut keyed = Box::<Record>::default();
                keyed.set_layout(Layout::clone(&layout));
                keyed
            }))?;
        }
        Ok(true)
    }
}

impl ParquetRows {
    fn new(
        file: &Arc<SerializedFileReader<SharedFile>>,
        meanings: Vec<Meaning>,
        wanted: &[Wanted],
    ) -> Result<Self, Refusal> {
        for meaning in &meanings {
            if let Meaning::Decimal { scale } = meaning {
                check_scale(*scale)?;
            }
        }
        let fields = file.metadata().file_metadata().schema().get_fields();
        let names: Vec<String> = fields.iter().map(|field| field.name().to_owned()).collect();
        let mut next_leaf = 0;
        let shapes = fields
            .iter()
            .map(|field| Shape::new(field, None, Above::default(), &mut next_leaf));
        Ok(Self {
            file: file.clone(),
            meanings,
            keyed: None,
            header: Header::new(&names, wanted)?,
            shapes: shapes.collect::<Result<_, _>>()?,
            columns: Vec::new(),
            next_group: 0,
            left_in_group: 0,
            left_in_batch: 0,
            line: 0,
            json: Vec::new(),
        })
    }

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
        if group.num_columns() != self.meanings.len() {
            return Err(uneven());
        }
        for (index, meaning) in self.meanings.iter().enumerate() {
            let reader = group.get_column_reader(index).map_err(damaged)?;
            self.columns.push(Column::new(reader, *meaning));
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
