//! A file's identity under `key: source`.
//!
//! Ledgers and vendors' books hold these hashes, so any change to the bytes that are hashed bills old
//! usage again. They are the unpacked bytes of each file in turn, and of a text without what an editor
//! or a transfer changes: carriage returns, a UTF-8 byte-order mark and line ends at its end. No setting
//! plays a part, or changing it would change the hash.

use std::io;

use blake3::Hasher;

use crate::detect::{is_by_product, is_skipped};
use crate::file_path::{self, reads_path};
use crate::layers::{Content, Layers};
use crate::limits::check_empty_lines;
use crate::options::InputOptions;
use crate::path::Wanted;
use crate::reader::Reader;
use crate::refusal::Refusal;
use crate::source::{CHUNK_BYTES, Source, Stream, read_up_to};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Gives the source back, to be read. What cannot be unpacked is no error here: the reader refuses
/// it, and knows better why.
pub fn file_hash(source: Box<dyn Source>) -> Result<(blake3::Hash, Box<dyn Source>), Refusal> {
    let mut layers = Layers::new(source)?;
    let mut hasher = Hasher::new();
    // A workbook's properties say when it was saved.
    let skips = |name: &str| is_by_product(name) || name.starts_with("docProps/");
    while let Ok(Some(content)) = layers.next(skips) {
        let added = match content {
            Content::Text(head, stream) => add_text(&head, stream, &mut hasher)?,
            Content::Parquet(file) | Content::Avro(file) => hasher.update_reader(file).map(drop),
            Content::Zip(_, archive) => {
                layers.enter(archive);
                Ok(())
            }
            Content::TooDeep => Ok(()),
        };
        if added.is_err() {
            break;
        }
    }
    let Layers { source, watch, .. } = layers;
    watch.blame(Ok((hasher.finalize(), Box::new(source))))
}

/// The inner error is one of unpacking.
fn add_text(
    head: &[u8],
    mut stream: Stream,
    hasher: &mut Hasher,
) -> Result<io::Result<()>, Refusal> {
    let mut chunk = Vec::new();
    let mut without_returns = Vec::new();
    let mut start = if head.starts_with(BYTE_ORDER_MARK) {
        BYTE_ORDER_MARK.len()
    } else {
        0
    };
    let mut line_ends = 0;
    loop {
        match read_up_to(&mut stream, CHUNK_BYTES, &mut chunk) {
            Ok(0) => break,
            Ok(_) => {}
            Err(error) => return Ok(Err(error)),
        }
        let mut text = &chunk[start..];
        if memchr::memchr(b'\r', text).is_some() {
            for end in memchr::memchr_iter(b'\r', &chunk).chain([chunk.len()]) {
                without_returns.extend_from_slice(&chunk[start..end]);
                start = end + 1;
            }
            text = &without_returns;
        }
        // Line ends count only once something follows them.
        let kept = text
            .iter()
            .rposition(|byte| *byte != b'\n')
            .map_or(0, |last| last + 1);
        if kept > 0 {
            hasher.update(&vec![b'\n'; std::mem::take(&mut line_ends) as usize]);
            hasher.update(&text[..kept]);
        }
        line_ends += (text.len() - kept) as u64;
        check_empty_lines(line_ends.saturating_sub(1))?;
        chunk.clear();
        without_returns.clear();
        start = 0;
    }
    hasher.update(b"\n");
    Ok(Ok(()))
}

/// The hash of the `_path` fields that the source's records get, which tells apart equal files in two
/// partitions. `None` if they get none. Gives the source back, to be read.
pub fn path_hash(
    source: Box<dyn Source>,
    name: &str,
    options: &InputOptions,
    wanted: &[Wanted],
) -> Result<(Option<blake3::Hash>, Box<dyn Source>), Refusal> {
    if !reads_path(wanted) {
        return Ok((None, source));
    }
    let mut layers = Layers::new(source)?;
    let mut reader = Reader::open(Box::new(layers.source.clone()), name, options, wanted)?;
    // Some logs have a `_path` of their own.
    let mut has_own = false;
    while let Some(record) = reader.next_record()? {
        if record.fault().is_none() {
            has_own = !record.has_supplied_fields();
            break;
        }
    }
    let mut hasher = Hasher::new();
    while !has_own && let Some(content) = layers.next(is_skipped)? {
        match content {
            Content::Zip(_, archive) if !archive.is_workbook()? => layers.enter(archive),
            _ => {
                let fields = file_path::fields(name, layers.place.member.as_deref(), wanted);
                let mut members: Vec<_> = fields.iter().map(|field| &field.member).collect();
                members.sort();
                for member in members {
                    hasher.update(member.as_bytes());
                }
            }
        }
    }
    let hash = (hasher.count() > 0).then(|| hasher.finalize());
    layers.watch.blame(Ok((hash, Box::new(layers.source))))
}
