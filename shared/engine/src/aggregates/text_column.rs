//! A row group's column of texts, as one Parquet page. The crate's own writer takes each value as a
//! counted buffer and looks it up anew, which took longer than reading the source.

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

use crate::stored::fixed::{Fixed, sized};

/// Its values are either all texts or all numbers of entries in its dictionary.
#[derive(Default)]
pub struct TextColumn {
    /// Texts behind their lengths, which is Parquet's plain encoding, or 16 bits for each number.
    values: Vec<u8>,
    dictionary: Vec<u8>,
    entries: u32,
    /// The row at which each stretch starts that has values, or has none.
    stretches: Vec<(u32, bool)>,
    rows: u32,
}

impl TextColumn {
    /// Adds the dictionary's next entry, for this row group.
    pub fn define(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        sized(&mut self.dictionary, write);
        self.entries += 1;
    }

    #[inline(always)]
    pub fn push_entry(&mut self, number: Option<u16>) {
        self.count(number.is_some());
        if let Some(number) = number {
            number.put(&mut self.values);
        }
    }

    #[inline(always)]
    pub fn push<T>(&mut self, value: Option<T>, write: impl FnOnce(T, &mut Vec<u8>)) {
        self.count(value.is_some());
        if let Some(value) = value {
            sized(&mut self.values, |out| write(value, out));
        }
    }

    #[inline(always)]
    pub fn push_bytes(&mut self, text: Option<&[u8]>) {
        self.push(text, |text, out| out.extend_from_slice(text));
    }

    #[inline(always)]
    fn count(&mut self, has_value: bool) {
        if self.stretches.last().is_none_or(|last| last.1 != has_value) {
            self.stretches.push((self.rows, has_value));
        }
        self.rows += 1;
    }

    /// Leaves it empty.
    pub fn write(
        &mut self,
        column: ColumnDescPtr,
        mut compressor: Option<&mut Compressor<'static>>,
        group: &mut SerializedRowGroupWriter<'_, Vec<u8>>,
    ) -> Result<()> {
        let compression = match compressor {
            Some(_) => Compression::ZSTD(ZstdLevel::default()),
            None => Compression::UNCOMPRESSED,
        };
        let mut compress = |bytes: Vec<u8>| -> Result<Bytes> {
            Ok(match &mut compressor {
                Some(compressor) => compressor.compress(&bytes)?.into(),
                None => bytes.into(),
            })
        };
        let mut chunk = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut chunk);
        let mut uncompressed_size = 0;
        let mut encoding = Encoding::PLAIN;
        let mut dictionary_offset = None;
        if self.entries > 0 {
            let size = self.dictionary.len();
            let page = Page::DictionaryPage {
                buf: compress(std::mem::take(&mut self.dictionary))?,
                num_values: self.entries,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            let written = pages.write_page(CompressedPage::new(page, size))?;
            uncompressed_size += written.uncompressed_size;
            encoding = Encoding::RLE_DICTIONARY;
            dictionary_offset = Some(0);
        }
        let data = self.data_page(column.max_def_level() > 0);
        let size = data.len();
        let page = Page::DataPage {
            buf: compress(data)?,
            num_values: self.rows,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let written = pages.write_page(CompressedPage::new(page, size))?;
        let chunk = Bytes::from(chunk.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(compression)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_num_values(self.rows.into())
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size((uncompressed_size + written.uncompressed_size) as i64)
            .set_dictionary_page_offset(dictionary_offset)
            .set_data_page_offset(written.offset as i64)
            .build()?;
        let closed = ColumnCloseResult {
            bytes_written: chunk.len() as u64,
            rows_written: self.rows.into(),
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        self.values.clear();
        self.stretches.clear();
        self.entries = 0;
        self.rows = 0;
        group.append_column(&chunk, closed)
    }

    /// In Parquet's mix of runs and packed bits, a run's count is doubled, and that of packed groups
    /// of eight is doubled and made odd.
    fn data_page(&self, is_optional: bool) -> Vec<u8> {
        let mut page = Vec::with_capacity(self.values.len() + 64);
        if is_optional {
            let ends = self.stretches.iter().skip(1).map(|(start, _)| *start);
            sized(&mut page, |out| {
                for (&(start, has_value), end) in self.stretches.iter().zip(ends.chain([self.rows]))
                {
                    put_varint((end - start) as usize * 2, out);
                    out.push(has_value.into());
                }
            });
        }
        if self.entries == 0 {
            page.extend_from_slice(&self.values);
            return page;
        }
        // Eight numbers of so many bits.
        const GROUP_BYTES: usize = u16::BITS as usize;
        // Some readers keep a whole stretch of groups in memory, and expect no more than writers give.
        const GROUPS_MAX: usize = 63;
        page.push(u16::BITS as u8);
        for numbers in self.values.chunks(GROUPS_MAX * GROUP_BYTES) {
            let groups = numbers.len().div_ceil(GROUP_BYTES);
            put_varint(groups * 2 + 1, &mut page);
            page.extend_from_slice(numbers);
            page.resize(page.len() + groups * GROUP_BYTES - numbers.len(), 0);
        }
        page
    }
}

fn put_varint(number: usize, out: &mut Vec<u8>) {
    crate::stored::append(&number, out);
}
