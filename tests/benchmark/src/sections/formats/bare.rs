//! The least that each crate does to hand over every value of a file.

use std::fs::File;
use std::hint::black_box;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::Result;
use parquet::column::reader::get_typed_column_reader;
use parquet::data_type::ByteArrayType;
use parquet::file::reader::{FileReader, SerializedFileReader};
use quick_xml::events::Event;

#[derive(serde::Deserialize)]
#[allow(dead_code, reason = "only the reading is timed")]
struct Row<'a> {
    id: &'a str,
    account: &'a str,
    subscription: &'a str,
    unit: &'a str,
    quantity: &'a str,
    time: &'a str,
    description: &'a str,
}

fn csv_in(text: impl Read) -> Result<u64> {
    let (mut reader, mut record, mut rows) =
        (csv::Reader::from_reader(text), csv::StringRecord::new(), 0);
    while reader.read_record(&mut record)? {
        rows += 1;
    }
    Ok(rows)
}

pub fn csv(path: &Path) -> Result<u64> {
    csv_in(File::open(path)?)
}

pub fn gzip(path: &Path) -> Result<u64> {
    csv_in(flate2::read::GzDecoder::new(File::open(path)?))
}

pub fn zstd(path: &Path) -> Result<u64> {
    csv_in(zstd::Decoder::new(File::open(path)?)?)
}

pub fn zip(path: &Path) -> Result<u64> {
    csv_in(zip::ZipArchive::new(File::open(path)?)?.by_index(0)?)
}

pub fn json_lines(path: &Path) -> Result<u64> {
    std::fs::read_to_string(path)?
        .lines()
        .try_fold(0, |rows, line| {
            black_box(serde_json::from_str::<Row>(line)?);
            Ok(rows + 1)
        })
}

pub fn json(path: &Path) -> Result<u64> {
    Ok(serde_json::from_str::<Vec<Row>>(&std::fs::read_to_string(path)?)?.len() as u64)
}

pub fn parquet(path: &Path) -> Result<u64> {
    let (file, mut values, mut rows) =
        (SerializedFileReader::new(File::open(path)?)?, Vec::new(), 0);
    for group in 0..file.num_row_groups() {
        let group = file.get_row_group(group)?;
        for column in 0..group.num_columns() {
            let mut reader =
                get_typed_column_reader::<ByteArrayType>(group.get_column_reader(column)?);
            while reader.read_records(1024, None, None, &mut values)?.0 > 0 {
                rows += if column == 0 { values.len() as u64 } else { 0 };
                for value in values.drain(..) {
                    black_box(value.as_utf8()?);
                }
            }
        }
    }
    Ok(rows)
}

pub fn xlsx(path: &Path) -> Result<u64> {
    let mut workbook: calamine::Xlsx<_> = calamine::open_workbook(path)?;
    let (mut cells, mut last_row) = (workbook.worksheet_cells_reader("Usage")?, 0);
    while let Some(cell) = cells.next_cell()? {
        last_row = cell.get_position().0;
    }
    Ok(last_row.into())
}

pub fn xml(path: &Path) -> Result<u64> {
    let mut reader = quick_xml::Reader::from_reader(BufReader::new(File::open(path)?));
    let (mut buffer, mut rows) = (Vec::new(), 0);
    loop {
        match reader.read_event_into(&mut buffer)? {
            Event::Start(tag) if tag.name().as_ref() == "record" => rows += 1,
            Event::Eof => return Ok(rows),
            event => drop(black_box(event)),
        }
        buffer.clear();
    }
}
