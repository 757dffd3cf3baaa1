//! A file that the user names on the command line.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use meterpost_engine::{Arrival, Setup};
use meterpost_formats::{SteadyFile, is_skipped, reads_path};

use crate::context::Context;
use crate::exit::wrong_call;
use crate::print::count;

pub struct InputFile {
    pub path: PathBuf,
    /// As receipts show it. It has folders only for a stream that reads `_path`.
    pub name: String,
    /// The same from any working folder.
    pub place: String,
    pub bytes: u64,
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
            bytes: metadata.len(),
        };
        input.open().map(|_| input)
    }

    /// Names the file as the stream needs it.
    pub fn for_stream(path: &Path, stream: &str, setup: &Setup, context: &Context) -> Result<Self> {
        let wanted = setup.route(stream)?.mapping.wanted();
        let file = Self::find(path)?;
        Ok(match reads_path(wanted) {
            true => file.with_folders(&context.config),
            false => file,
        })
    }

    /// Leaves out the by-products that a pattern such as `export/*` takes in, and says so.
    pub fn all_for_stream(
        paths: &[PathBuf],
        stream: &str,
        setup: &Setup,
        context: &Context,
    ) -> Result<Vec<Self>> {
        let is_by_product = |path: &&PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            match path.is_dir() {
                true => is_skipped(&format!("{name}/part")),
                false => path.exists() && is_skipped(&name),
            }
        };
        let (skipped, kept): (Vec<_>, Vec<_>) = paths.iter().partition(is_by_product);
        if let Some(first) = skipped.first() {
            if kept.is_empty() {
                return Err(unreadable(
                    first,
                    "files of this name hold no usage, and are skipped; rename it if it does",
                ));
            }
            context.out.note(format_args!(
                "Skipped {} without usage, such as {}.",
                count(skipped.len(), "file"),
                first.display()
            ));
        }
        kept.iter()
            .map(|path| Self::for_stream(path, stream, setup, context))
            .collect()
    }

    /// Its path from the configuration's folder on, which is the same from any working folder.
    pub fn with_folders(self, config: &Path) -> Self {
        let folder_of = |file: &Path| Path::new(".").join(file.parent()?).canonicalize().ok();
        let folder = folder_of(&self.path).unwrap_or_default();
        let within = folder_of(config).and_then(|root| folder.strip_prefix(root).ok());
        let names = within
            .unwrap_or(&folder)
            .components()
            .filter_map(|part| match part {
                Component::Normal(name) => Some(name.to_string_lossy() + "/"),
                _ => None,
            });
        Self {
            name: String::from_iter(names) + &self.name,
            ..self
        }
    }

    pub fn open(&self) -> Result<Box<SteadyFile>> {
        let file = SteadyFile::open(&self.path).map_err(|cause| unreadable(&self.path, cause))?;
        Ok(Box::new(file))
    }

    pub fn arrival(&self, opened: &SteadyFile) -> Arrival<'_> {
        Arrival {
            name: &self.name,
            place: &self.place,
            upload: None,
            by: None,
            written: opened.written().and_then(|time| time.try_into().ok()),
        }
    }

    /// Fails if it has been written to since it was opened.
    pub fn check(&self, opened: &SteadyFile) -> Result<()> {
        (opened.check()).map_err(|change| unreadable(&self.path, change))
    }
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> anyhow::Error {
    wrong_call(format!("cannot read {}: {cause}", path.display()))
}
