//! Files that a command writes for people.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use anyhow::Result;

use crate::exit::wrong_call;
use crate::print::Output;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Delimiter {
    #[value(alias = ",")]
    Comma = b',' as isize,
    /// For Excel where the decimal mark is a comma
    #[value(alias = ";")]
    Semicolon = b';' as isize,
}

/// Replaces any file of that name.
pub fn create(path: &Path) -> Result<BufWriter<File>> {
    opened(path, File::create(path))
}

/// For a file that a person may since have worked on.
pub fn create_new(path: &Path) -> Result<BufWriter<File>> {
    opened(path, File::create_new(path))
}

fn opened(path: &Path, file: io::Result<File>) -> Result<BufWriter<File>> {
    file.map(BufWriter::new).map_err(|cause| {
        let why = match cause.kind() {
            ErrorKind::AlreadyExists => {
                "it exists, and may hold fixes; remove it, or name another".into()
            }
            _ => cause.to_string(),
        };
        wrong_call(format!("cannot write {}: {why}", path.display()))
    })
}

/// Standard output as a file, for bytes that go to no terminal.
pub struct Piped<'a>(pub &'a Output);

impl Write for Piped<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.raw(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
