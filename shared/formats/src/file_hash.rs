//! A file's identity under `key: source`.
//!
//! Ledgers and vendors' books hold these hashes, so any change to the bytes that are hashed bills old
//! usage again. They are the unpacked bytes of each file in turn, and of a text without what an editor
//! or a transfer changes: carriage returns, a UTF-8 byte-order mark and line ends at its end. No setting
//! plays a part, or changing it would change the hash.

use std::io::{Cursor, Read};

use blake3::Hasher;

use crate::Refusal;
use crate::archive::Archive;
use crate::detect::{self, HEAD_BYTES, Signature, is_skipped};
use crate::limits::{MAX_WRAPPERS, unpacked_bytes_for};
use crate::source::{Allowance, CHUNK_BYTES, SharedFile, Source, StorageWatch, Stream, read_up_to};

/// Gives the source back, to be read. Only a failure of the storage is an error: the reader refuses
/// what cannot be unpacked, and knows better why.
pub fn file_hash(source: Box<dyn Source>) -> Result<(blake3::Hash, Box<dyn Source>), Refusal> {
    let watch = StorageWatch::default();
    let file = watch.blame(SharedFile::new(source, &watch).map_err(Refusal::from))?;
    let mut layers = Layers {
        hasher: Hasher::new(),
        allowance: Allowance::new(unpacked_bytes_for(file.size())),
        watch,
    };
    let _ = layers.enter(Box::new(file.clone()), Some(file.clone()), 0);
    layers
        .watch
        .blame(Ok((layers.hasher.finalize(), Box::new(file))))
}

struct Layers {
    hasher: Hasher,
    allowance: Allowance,
    watch: StorageWatch,
}

impl Layers {
    fn enter(
        &mut self,
        mut stream: Stream,
        file: Option<SharedFile>,
        wrappers: usize,
    ) -> Result<(), Refusal> {
        let mut head = Vec::new();
        if wrappers > MAX_WRAPPERS || read_up_to(&mut stream, HEAD_BYTES, &mut head)? == 0 {
            return Ok(());
        }
        let signature = detect::signature(&head)?;
        let head = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&head).to_vec();
        let stream: Stream = Box::new(Cursor::new(head).chain(stream));
        match signature {
            Signature::Gzip | Signature::Zstd => self.enter(
                self.allowance.unpack(signature, stream)?,
                None,
                wrappers + 1,
            ),
            Signature::Zip => {
                let file = file.map_or_else(|| SharedFile::spool(stream, &self.watch), Ok)?;
                let mut archive = Archive::open(&file, &self.allowance)?;
                while let Some(member) = archive.next_member()? {
                    // A workbook's properties say when it was saved.
                    if !is_skipped(&member.name) && !member.name.starts_with("docProps/") {
                        self.enter(member.stream, None, wrappers + 1)?;
                    }
                }
                Ok(())
            }
            Signature::Parquet => Ok(self.hasher.update_reader(stream).map(drop)?),
            Signature::None => self.add_text(stream),
        }
    }

    fn add_text(&mut self, mut stream: Stream) -> Result<(), Refusal> {
        let (mut chunk, mut text, mut line_ends) = (Vec::new(), Vec::new(), 0);
        while read_up_to(&mut stream, CHUNK_BYTES, &mut chunk)? > 0 {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\r', &chunk).chain([chunk.len()]) {
                text.extend_from_slice(&chunk[start..end]);
                start = end + 1;
            }
            // Line ends count only once something follows them.
            let kept = text
                .iter()
                .rposition(|byte| *byte != b'\n')
                .map_or(0, |last| last + 1);
            if kept > 0 {
                self.hasher
                    .update_reader(std::io::repeat(b'\n').take(std::mem::take(&mut line_ends)))?;
                self.hasher.update(&text[..kept]);
            }
            line_ends += (text.len() - kept) as u64;
            chunk.clear();
            text.clear();
        }
        self.hasher.update(b"\n");
        Ok(())
    }
}
