//! The members of a ZIP archive, as streams.

use std::io::{self, BufReader, Read};

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use zip::{CompressionMethod, ZipArchive};

use crate::refusal::Refusal;
use crate::source::{Allowance, SharedFile, Stream};

pub(crate) struct Archive {
    zip: ZipArchive<BufReader<SharedFile>>,
    file: SharedFile,
    next_index: usize,
}

pub(crate) struct Member {
    pub name: String,
    pub size: u64,
    pub stream: Stream,
}

fn damaged(cause: impl std::fmt::Display) -> Refusal {
    Refusal::damaged("ZIP archive", cause)
}

impl Archive {
    pub fn open(file: &SharedFile, allowance: &Allowance) -> Result<Self, Refusal> {
        let mut zip = ZipArchive::new(BufReader::new(file.at(0))).map_err(damaged)?;
        // Each of these hides a member, or shows one twice.
        if zip.offset() != 0 {
            return Err(damaged("there is data before its first member"));
        }
        if zip.has_duplicate_names() || zip.has_overlapping_entries().map_err(damaged)? {
            return Err(damaged("two members share a name or their data"));
        }
        if !ends_with_directory(file, zip.comment().len())? {
            return Err(damaged("there is data after its end"));
        }
        // Members are held to their stated sizes, so a file past the limit is refused unread.
        for index in 0..zip.len() {
            allowance.spend(zip.by_index_data(index).map_err(damaged)?.size())?;
        }
        Ok(Self {
            zip,
            file: file.clone(),
            next_index: 0,
        })
    }

    /// Other office documents are archives too, but their parts are no usage files.
    pub fn is_workbook(&self) -> Result<bool, Refusal> {
        let has = |name| self.zip.index_for_name(name).is_some();
        if has("xl/workbook.xml") {
            return Ok(true);
        }
        if has("[Content_Types].xml") || has("META-INF/manifest.xml") || has("Index/Document.iwa") {
            return Err(Refusal::new(
                "the file is an office document other than XLSX; save it as XLSX or CSV",
            ));
        }
        Ok(false)
    }

    /// The stream is made here because the `zip` crate's own would borrow the archive.
    pub fn next_member(&mut self) -> Result<Option<Member>, Refusal> {
        if self.next_index == self.zip.len() {
            return Ok(None);
        }
        let entry = self.zip.by_index_raw(self.next_index).map_err(damaged)?;
        self.next_index += 1;
        let name = entry.name().map_err(damaged)?.into_owned();
        let start = entry
            .data_start()
            .ok_or_else(|| damaged("a member has no data"))?;
        let stored = self.file.at(start).take(entry.compressed_size());
        let stream: Stream = match entry.compression() {
            _ if entry.encrypted() => {
                return Err(Refusal::new(format!("`{name}` is protected by a password")));
            }
            CompressionMethod::Stored => Box::new(stored),
            CompressionMethod::Deflated => Box::new(DeflateDecoder::new(stored)),
            other => {
                return Err(Refusal::new(format!(
                    "`{name}` is compressed with {other}; ZIP members must use Deflate"
                )));
            }
        };
        let size = entry.size();
        let stream = Box::new(Verified {
            stream: CrcReader::new(stream),
            crc: entry.crc32(),
            left: size,
        });
        Ok(Some(Member { name, size, stream }))
    }
}

/// Whether the end-of-directory record and its comment are the last bytes of the file.
fn ends_with_directory(file: &SharedFile, comment_len: usize) -> io::Result<bool> {
    const END_RECORD_BYTES: u64 = 22;
    let mut signature = [0; 4];
    file.at(file
        .size()
        .saturating_sub(END_RECORD_BYTES + comment_len as u64))
        .read_exact(&mut signature)?;
    Ok(&signature == b"PK\x05\x06")
}

/// Holds a member to its stated size and checksum.
struct Verified {
    stream: CrcReader<Stream>,
    crc: u32,
    left: u64,
}

impl Read for Verified {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        let is_end = count == 0 && !buffer.is_empty();
        if count as u64 > self.left
            || (is_end && (self.left > 0 || self.stream.crc().sum() != self.crc))
        {
            return Err(io::Error::other(damaged(
                "a member does not match its size and checksum",
            )));
        }
        self.left -= count as u64;
        Ok(count)
    }
}
