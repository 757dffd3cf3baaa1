//! A file that the user names on the command line.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::exit::wrong_call;

pub struct InputFile {
    pub path: PathBuf,
    /// Without its folder, as receipts show it.
    pub name: String,
    /// The same from any working folder.
    pub place: String,
}

impl InputFile {
    /// Fails unless it can be read.
    pub fn find(path: &Path) -> Result<Self> {
        let metadata = path.metadata().map_err(|cause| unreadable(path, cause))?;
        if metadata.is_dir() {
            return Err(unreadable(path, "it is a folder; name the files in it"));
        }
        if !metadata.is_file() {
            return Err(unreadable(
                path,
                "it is read twice, so save it as a file first",
            ));
        }
        let place = path
            .canonicalize()
            .map_err(|cause| unreadable(path, cause))?;
        let input = Self {
            path: path.into(),
            name: path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            place: place.to_string_lossy().into(),
        };
        input.open().map(|_| input)
    }

    pub fn open(&self) -> Result<Box<File>> {
        let file = File::open(&self.path).map_err(|cause| unreadable(&self.path, cause))?;
        Ok(Box::new(file))
    }
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> anyhow::Error {
    wrong_call(format!("cannot read {}: {cause}", path.display()))
}
