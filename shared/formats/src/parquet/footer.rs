//! Reads a Parquet file's footer, and checks that it describes the whole file.

use std::io::Read;

use parquet::file::metadata::{ColumnChunkMetaData, ParquetStatisticsPolicy::SkipAll};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::serialized_reader::ReadOptionsBuilder;

use super::damage::damaged;
use crate::limits::MAX_PARQUET_FOOTER_BYTES;
use crate::refusal::Refusal;
use crate::source::SharedFile;

const MAGIC: &[u8; 4] = b"PAR1";

pub(super) fn read(file: SharedFile) -> Result<SerializedFileReader<SharedFile>, Refusal> {
    let start = footer_start(&file)?;
    let options = ReadOptionsBuilder::new()
        .with_column_stats_policy(SkipAll)
        .with_encoding_stats_policy(SkipAll)
        .with_size_stats_policy(SkipAll)
        .build();
    let reader = SerializedFileReader::new_with_options(file.clone(), options).map_err(damaged)?;
    let metadata = reader.metadata();
    let (mut rows, mut data_end) = (0, MAGIC.len() as u64);
    for group in metadata.row_groups() {
        rows += i128::from(group.num_rows());
        for chunk in group.columns() {
            let end = end_of(chunk).ok_or_else(|| damaged("a column lies outside the file"))?;
            data_end = data_end.max(end);
        }
    }
    if rows != i128::from(metadata.file_metadata().num_rows()) {
        return Err(damaged("its row groups do not add up to its row count"));
    }
    // The last footer of joined files points into the first file, which may well decode.
    if let Some(seam) = start.checked_sub(data_end + MAGIC.len() as u64)
        && eight_bytes_at(&file, seam)? == [*MAGIC; 2].as_flattened()
    {
        return Err(damaged("it is several files joined into one"));
    }
    Ok(reader)
}

fn footer_start(file: &SharedFile) -> Result<u64, Refusal> {
    let tail_start = file.size().saturating_sub(8);
    let [a, b, c, d, magic @ ..] = eight_bytes_at(file, tail_start)?;
    let len = u64::from(u32::from_le_bytes([a, b, c, d]));
    let start = tail_start
        .checked_sub(len)
        .filter(|_| magic == *MAGIC)
        .ok_or_else(|| damaged("it does not end with its footer"))?;
    if len > MAX_PARQUET_FOOTER_BYTES {
        return Err(Refusal::new(format!(
            "the Parquet footer is larger than the limit of {} MiB; write fewer, larger row groups",
            MAX_PARQUET_FOOTER_BYTES >> 20
        )));
    }
    Ok(start)
}

/// Where a column's pages, indexes and filter end. `None` for negative numbers, on which the crate panics.
fn end_of(chunk: &ColumnChunkMetaData) -> Option<u64> {
    let end = |start: Option<i64>, len: i64| {
        Some(u64::try_from(start.unwrap_or(0)).ok()? + u64::try_from(len).ok()?)
            .filter(|end| i64::try_from(*end).is_ok())
    };
    let first_page = chunk
        .dictionary_page_offset()
        .unwrap_or(chunk.data_page_offset());
    let extras = [
        (chunk.column_index_offset(), chunk.column_index_length()),
        (chunk.offset_index_offset(), chunk.offset_index_length()),
        (chunk.bloom_filter_offset(), chunk.bloom_filter_length()),
    ];
    end(Some(chunk.data_page_offset()), 0)?;
    extras
        .into_iter()
        .filter_map(|(start, len)| end(start, len?.into()))
        .chain([end(Some(first_page), chunk.compressed_size())?])
        .max()
}

fn eight_bytes_at(file: &SharedFile, position: u64) -> Result<[u8; 8], Refusal> {
    let mut bytes = [0; 8];
    file.at(position).read_exact(&mut bytes).map_err(damaged)?;
    Ok(bytes)
}
