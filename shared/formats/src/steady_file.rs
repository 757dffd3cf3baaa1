//! A file that may be written to while it is read, which would give a mixture of two contents.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

/// Fails every read once the file has changed. Its clones share one position.
#[derive(Clone)]
pub struct SteadyFile {
    file: Arc<File>,
    opened: Metadata,
}

impl SteadyFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self {
            opened: file.metadata()?,
            file: file.into(),
        })
    }

    pub fn written(&self) -> Option<SystemTime> {
        self.opened.modified().ok()
    }

    pub fn check(&self) -> io::Result<()> {
        ensure_unchanged(&self.opened, &self.file.metadata()?)
    }
}

impl Read for SteadyFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.check().map(|()| count)
    }
}

impl Seek for SteadyFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

pub fn ensure_unchanged(before: &Metadata, now: &Metadata) -> io::Result<()> {
    if before.len() == now.len() && before.modified().ok() == now.modified().ok() {
        return Ok(());
    }
    Err(io::Error::other(
        "it changed while it was read; send it again once it is complete",
    ))
}
