//! The bytes under a reader: shared access, the unpacking limit, and who is to blame for an error.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::refusal::Refusal;

/// A file, or anything that reads like one.
pub trait Source: Read + Seek + Send {}

impl<T: Read + Seek + Send> Source for T {}

pub(crate) type Stream = Box<dyn Read + Send>;

pub(crate) const CHUNK_BYTES: usize = 64 * 1024;

/// Remembers a failure of the storage. Parsers rewrap or swallow errors, so theirs cannot tell.
#[derive(Clone, Default)]
pub(crate) struct StorageWatch(Arc<OnceLock<String>>);

impl StorageWatch {
    fn note<T>(&self, action: &str, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| {
            if error.kind() != io::ErrorKind::Interrupted {
                self.0.get_or_init(|| format!("cannot {action}: {error}"));
            }
        })
    }

    /// Puts the storage's failure, if there was one, in place of what a parser made of it.
    pub fn blame<T>(&self, result: Result<T, Refusal>) -> Result<T, Refusal> {
        match self.0.get() {
            Some(reason) => Err(Refusal {
                reason: reason.clone(),
                is_io: true,
            }),
            None => result,
        }
    }
}

/// One of several independent positions in a source.
#[derive(Clone)]
pub(crate) struct SharedFile {
    inner: Arc<Mutex<Positioned>>,
    watch: StorageWatch,
    position: u64,
    len: u64,
}

struct Positioned {
    source: Box<dyn Source>,
    /// Saves needless seeks, each of which may cost a remote source a request.
    position: u64,
}

impl SharedFile {
    pub fn new(mut source: Box<dyn Source>, watch: &StorageWatch) -> io::Result<Self> {
        let len = watch.note("read the file", source.seek(SeekFrom::End(0)))?;
        let inner = Arc::new(Mutex::new(Positioned {
            source,
            position: len,
        }));
        Ok(Self {
            inner,
            watch: watch.clone(),
            position: 0,
            len,
        })
    }

    /// Copies a stream to a temporary file, for the formats that are read from their end.
    pub fn spool(mut stream: Stream, watch: &StorageWatch) -> io::Result<Self> {
        const ACTION: &str = "write a temporary file";
        let mut file = watch.note(ACTION, tempfile::tempfile())?;
        let mut chunk = Vec::new();
        while read_up_to(&mut stream, CHUNK_BYTES, &mut chunk)? > 0 {
            watch.note(ACTION, file.write_all(&chunk))?;
            chunk.clear();
        }
        Self::new(Box::new(file), watch)
    }

    pub fn size(&self) -> u64 {
        self.len
    }

    pub fn at(&self, position: u64) -> Self {
        Self {
            position,
            ..self.clone()
        }
    }

    fn read_source(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut inner = self.inner.lock().unwrap_or_else(PoisonError::into_inner);
        if inner.position != self.position {
            inner.position = inner.source.seek(SeekFrom::Start(self.position))?;
        }
        match inner.source.read(buffer)? {
            0 => Err(io::Error::other("it ended before its stated size")),
            count => {
                inner.position += count as u64;
                Ok(count)
            }
        }
    }
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A file that is still being written is read as far as it reached when it was opened.
        let len = self
            .len
            .saturating_sub(self.position)
            .min(buffer.len() as u64);
        let buffer = &mut buffer[..len as usize];
        if buffer.is_empty() {
            return Ok(0);
        }
        let count = self.watch.note("read the file", self.read_source(buffer))?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for SharedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Appends `count` bytes, or fewer at the end of the stream.
pub(crate) fn read_up_to(
    stream: &mut impl Read,
    count: usize,
    out: &mut Vec<u8>,
) -> io::Result<usize> {
    out.reserve(count);
    stream.take(count as u64).read_to_end(out)
}

/// How much one file may still unpack to, across all its layers and members.
#[derive(Clone)]
pub(crate) struct Allowance {
    used: Arc<AtomicU64>,
    limit: u64,
}

impl Allowance {
    pub fn new(limit: u64) -> Self {
        Self {
            used: Arc::default(),
            limit,
        }
    }

    pub fn spend(&self, bytes: u64) -> Result<(), Refusal> {
        if bytes > self.limit || self.used.fetch_add(bytes, Ordering::Relaxed) + bytes > self.limit
        {
            return Err(Refusal::new(format!(
                "the file unpacks to more than {} MiB, the limit for its size; split it",
                self.limit >> 20
            )));
        }
        Ok(())
    }

    pub fn meter(&self, stream: impl Read + Send + 'static) -> Stream {
        Box::new(Metered {
            stream,
            allowance: self.clone(),
        })
    }
}

struct Metered<R> {
    stream: R,
    allowance: Allowance,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.allowance
            .spend(count as u64)
            .map_err(io::Error::other)?;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_share_one_allowance() {
        let allowance = Allowance::new(3 << 20);
        let unpack = || {
            io::copy(
                &mut allowance.meter(io::repeat(0).take(2 << 20)),
                &mut io::sink(),
            )
        };
        assert_eq!(unpack().unwrap(), 2 << 20);
        let refusal = Refusal::from(unpack().unwrap_err());
        assert!(
            refusal
                .reason
                .starts_with("the file unpacks to more than 3 MiB")
        );
    }
}
