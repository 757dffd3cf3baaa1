//! Walks through a source's compression and archives to each file in it.

use std::io::{BufReader, Cursor, Read};

use bzip2::read::MultiBzDecoder;
use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;

use crate::archive::Archive;
use crate::detect::{self, HEAD_BYTES, Signature};
use crate::limits::{MAX_WRAPPERS, MAX_XZ_MEMORY_BYTES, check_file_size, unpacked_bytes_for};
use crate::refusal::Refusal;
use crate::source::{Allowance, CHUNK_BYTES, SharedFile, Source, StorageWatch, Stream, read_up_to};

/// What is inside all compression.
pub(crate) enum Content {
    /// Its first bytes, and all of them.
    Text(Vec<u8>, Stream),
    Parquet(SharedFile),
    Avro(SharedFile),
    /// A workbook, or an archive to [enter](Layers::enter).
    Zip(SharedFile, Archive),
    /// It lies under more layers than the limit.
    TooDeep,
}

pub(crate) struct Layers {
    pub source: SharedFile,
    pub watch: StorageWatch,
    /// Of the file that is being opened or read.
    pub place: Place,
    allowance: Allowance,
    has_begun: bool,
    /// The archives that are being read, outermost first.
    archives: Vec<(Archive, Place)>,
}

/// Where a file lies within the source.
#[derive(Clone, Default)]
pub(crate) struct Place {
    pub member: Option<String>,
    wrappers: usize,
}

impl Layers {
    pub fn new(source: Box<dyn Source>) -> Result<Self, Refusal> {
        let watch = StorageWatch::default();
        let source = watch.blame(SharedFile::new(source, &watch).map_err(Refusal::from))?;
        check_file_size(source.size())?;
        Ok(Self {
            allowance: Allowance::new(unpacked_bytes_for(source.size())),
            source,
            watch,
            place: Place::default(),
            has_begun: false,
            archives: Vec::new(),
        })
    }

    /// The next file that has anything in it. `skips` is asked about each member of an archive.
    pub fn next(
        &mut self,
        mut skips: impl FnMut(&str) -> bool,
    ) -> Result<Option<Content>, Refusal> {
        if !std::mem::replace(&mut self.has_begun, true) {
            return self.unpack(Box::new(self.source.clone()));
        }
        while let Some((archive, place)) = self.archives.last_mut() {
            self.place.clone_from(place);
            match archive.next_member()? {
                None => drop(self.archives.pop()),
                Some(member) if skips(&member.name) => {}
                Some(member) => {
                    self.place = Place {
                        member: Some(within(place.member.as_deref(), &member.name)),
                        wrappers: place.wrappers + 1,
                    };
                    if let Some(content) = self.unpack(member.stream)? {
                        return Ok(Some(content));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Goes on with the members of the archive that was just given.
    pub fn enter(&mut self, archive: Archive) {
        self.archives.push((archive, self.place.clone()));
    }

    fn unpack(&mut self, mut stream: Stream) -> Result<Option<Content>, Refusal> {
        while self.place.wrappers <= MAX_WRAPPERS {
            let mut head = Vec::new();
            if read_up_to(&mut stream, HEAD_BYTES, &mut head)? == 0 {
                return Ok(None);
            }
            let whole: Stream = Box::new(Cursor::new(head.clone()).chain(stream));
            let seekable = |whole| match self.place.wrappers {
                0 => Ok(self.source.clone()),
                _ => SharedFile::spool(whole, &self.watch),
            };
            stream = match detect::signature(&head)? {
                Signature::Gzip => self.allowance.meter(MultiGzDecoder::new(whole)),
                Signature::Zstd => self.allowance.meter(zstd::Decoder::new(whole)?),
                Signature::Bzip2 => self.allowance.meter(MultiBzDecoder::new(whole)),
                Signature::Xz => self.allowance.meter(XzReader::new_mem_limit(
                    BufReader::with_capacity(CHUNK_BYTES, whole),
                    true,
                    (MAX_XZ_MEMORY_BYTES >> 10) as u32,
                )),
                Signature::Zip => {
                    let file = seekable(whole)?;
                    let archive = Archive::open(&file, &self.allowance)?;
                    return Ok(Some(Content::Zip(file, archive)));
                }
                Signature::Parquet => return Ok(Some(Content::Parquet(seekable(whole)?))),
                Signature::Avro => return Ok(Some(Content::Avro(seekable(whole)?))),
                Signature::None => return Ok(Some(Content::Text(head, whole))),
            };
            self.place.wrappers += 1;
        }
        Ok(Some(Content::TooDeep))
    }
}

pub(crate) fn within(outer: Option<&str>, name: &str) -> String {
    outer.map_or_else(|| name.to_owned(), |outer| format!("{outer}/{name}"))
}
