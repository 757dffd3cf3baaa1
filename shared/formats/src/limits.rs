//! The sizes past which a source is refused.

use crate::refusal::Refusal;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// A file as it is stored.
pub const MAX_FILE_BYTES: u64 = 20 * GIB;
/// All that compression and archives unpack from one file.
pub const MAX_UNPACKED_BYTES: u64 = 200 * GIB;
/// How many times its own size a file may unpack to, once past [`ALWAYS_UNPACKED_BYTES`].
pub const MAX_EXPANSION: u64 = 1000;
/// What any file may unpack to, however small it is.
pub const ALWAYS_UNPACKED_BYTES: u64 = GIB;
/// Layers of compression and archives around a file.
pub const MAX_WRAPPERS: usize = 4;
/// One row, JSON object or XML element.
pub const MAX_RECORD_BYTES: usize = MIB as usize;
/// Levels of JSON, XML or Parquet nesting.
pub const MAX_NESTING: usize = 64;
/// Columns of a table, or members of a record.
pub const MAX_COLUMNS: usize = 4096;
/// How many rows, not counting empty ones, are searched for the header.
pub const MAX_HEADER_ROWS: usize = 50;
/// Empty lines, one after another. A spreadsheet can leave a million.
pub const MAX_EMPTY_LINES: u64 = 2_000_000;
/// Each part of a workbook that is held in memory, such as its shared text. Sheets are streamed.
pub const MAX_WORKBOOK_PART_BYTES: u64 = 128 * MIB;
/// A Parquet file's list of its row groups and columns, which is held in memory.
pub const MAX_PARQUET_FOOTER_BYTES: u64 = 16 * MIB;
/// A block of an Avro file, unpacked, which is held in memory.
pub const MAX_AVRO_BLOCK_BYTES: usize = 128 * MIB as usize;
/// What xz may hold in memory. Its strongest preset needs 65 MiB.
pub const MAX_XZ_MEMORY_BYTES: u64 = 128 * MIB;

pub fn check_file_size(bytes: u64) -> Result<(), Refusal> {
    if bytes > MAX_FILE_BYTES {
        return Err(Refusal::new(format!(
            "the file is larger than the limit of {} GiB; split it",
            MAX_FILE_BYTES >> 30
        )));
    }
    Ok(())
}

pub(crate) fn check_empty_lines(count: u64) -> Result<(), Refusal> {
    if count > MAX_EMPTY_LINES {
        return Err(Refusal::new(format!(
            "there are more empty lines in a row than the limit of {MAX_EMPTY_LINES}"
        )));
    }
    Ok(())
}

pub(crate) fn unpacked_bytes_for(file_bytes: u64) -> u64 {
    let expanded = file_bytes.saturating_mul(MAX_EXPANSION);
    expanded.clamp(ALWAYS_UNPACKED_BYTES, MAX_UNPACKED_BYTES)
}

pub(crate) fn record_too_large(line: u64, hint: &str) -> Refusal {
    let mib = MAX_RECORD_BYTES >> 20;
    Refusal::new(format!(
        "the record at line {line} is larger than the limit of {mib} MiB{hint}"
    ))
}

pub(crate) fn check_nesting(depth: usize) -> Result<(), Refusal> {
    if depth > MAX_NESTING {
        return Err(Refusal::new(format!(
            "the nesting is deeper than the limit of {MAX_NESTING} levels"
        )));
    }
    Ok(())
}

#[inline]
pub(crate) fn check_columns(count: usize) -> Result<(), Refusal> {
    if count > MAX_COLUMNS {
        return Err(Refusal::new(format!(
            "there are more columns than the limit of {MAX_COLUMNS}"
        )));
    }
    Ok(())
}
