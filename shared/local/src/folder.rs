//! Objects as files.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use meterpost_engine::ports::Objects;
use meterpost_engine::{Error, Result};
use tempfile::{NamedTempFile, TempPath};

use crate::grouped::Grouped;
use crate::{blocking, uncached, unless_missing};

/// Files are written here and then renamed, so that no reader sees half of one.
const INCOMING: &str = ".incoming";
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// A larger file is worth a thread of its own.
const SMALL_BYTES_MAX: usize = 64 << 10;
/// Syncing the whole file system also waits for other programs' writes, so few files are synced singly.
#[cfg(target_os = "linux")]
const SYNCED_TOGETHER_MIN: usize = 16;

#[derive(Clone)]
pub struct Folder {
    root: PathBuf,
    durable: bool,
    small_writes: Arc<Grouped<(PathBuf, Bytes), ()>>,
}

impl Folder {
    pub fn open(root: &Path) -> Result<Self> {
        let incoming = root.join(INCOMING);
        let mut builder = DirBuilder::new();
        // Logs hold customers' usage.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let failed = |cause| Error::store(format_args!("use the folder {}", root.display()), cause);
        builder.recursive(true).create(&incoming).map_err(failed)?;
        for entry in fs::read_dir(&incoming).map_err(failed)?.flatten() {
            let age = entry
                .metadata()
                .and_then(|data| data.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > ABANDONED_AFTER) {
                // Another process may have got there first.
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(Self::at(root))
    }

    /// Neither makes nor tidies it.
    pub(crate) fn at(root: &Path) -> Self {
        Self {
            root: root.into(),
            durable: true,
            small_writes: Grouped::new(),
        }
    }

    /// For files that nobody will want after a crash.
    pub fn scratch(root: &Path) -> Result<Self> {
        Ok(Self {
            durable: false,
            ..Self::open(root)?
        })
    }

    async fn with<T: Send + 'static>(
        &self,
        action: &'static str,
        key: &str,
        work: impl FnOnce(&Self, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (folder, path) = (self.clone(), self.root.join(key));
        blocking(move || work(&folder, &path).map_err(|cause| failed(action, &path, &cause))).await
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.put_in_place(self.write_incoming(bytes)?, path)
    }

    fn write_all(&self, files: Vec<(PathBuf, Bytes)>) -> Vec<Result<()>> {
        #[cfg(target_os = "linux")]
        if self.durable && files.len() >= SYNCED_TOGETHER_MIN {
            return (self.write_together(&files)).unwrap_or_else(|cause| {
                vec![Err(failed("write to", &self.root, &cause)); files.len()]
            });
        }
        let write = |(path, bytes): &(PathBuf, Bytes)| {
            (self.write(path, bytes)).map_err(|cause| failed("write", path, &cause))
        };
        files.iter().map(write).collect()
    }

    /// Two syncs serve all the files: one for their content, and then one for their names.
    #[cfg(target_os = "linux")]
    fn write_together(&self, files: &[(PathBuf, Bytes)]) -> io::Result<Vec<Result<()>>> {
        // A sync reports the errors that came after this was opened.
        let file_system = File::open(&self.root)?;
        let unsynced = Self {
            durable: false,
            ..self.clone()
        };
        let incoming = Vec::from_iter(
            files
                .iter()
                .map(|(_, bytes)| unsynced.write_incoming(bytes)),
        );
        rustix::fs::syncfs(&file_system)?;
        let placed = files.iter().zip(incoming).map(|((path, _), file)| {
            let placed = file.and_then(|file| unsynced.put_in_place(file, path));
            placed.map_err(|cause| failed("write", path, &cause))
        });
        let placed = placed.collect();
        rustix::fs::syncfs(&file_system)?;
        Ok(placed)
    }

    fn write_incoming(&self, bytes: &[u8]) -> io::Result<TempPath> {
        let file = NamedTempFile::new_in(self.root.join(INCOMING))?;
        uncached::write(file.as_file(), bytes)?;
        if self.durable {
            file.as_file().sync_data()?;
        }
        Ok(file.into_temp_path())
    }

    fn put_in_place(&self, mut file: TempPath, path: &Path) -> io::Result<()> {
        let parent = path.parent().expect("it is under the root");
        // A delete in another process may prune the folder between its making and the rename.
        for attempts_left in (0..5).rev() {
            match file.persist(path) {
                Ok(_) => break,
                Err(failed) if failed.error.kind() == ErrorKind::NotFound && attempts_left > 0 => {
                    file = failed.path
                }
                Err(failed) => return Err(failed.error),
            }
            unless_missing(self.make_folder(parent))?;
        }
        self.sync_folder(parent)
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        let parent = path.parent().expect("it is under the root");
        if !parent.exists() {
            self.make_folder(parent)?;
        }
        match fs::create_dir(path) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(cause),
            _ => self.sync_folder(parent),
        }
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        if self.durable && cfg!(unix) {
            File::open(path)?.sync_all()
        } else {
            Ok(())
        }
    }
}

fn failed(action: &str, path: &Path, cause: &io::Error) -> Error {
    Error::store(format_args!("{action} {}", path.display()), cause)
}

/// Adds the keys under `path`, which is the folder of keys that begin with `base`.
fn gather(path: &Path, base: &str, start: &str, keys: &mut Vec<String>) -> io::Result<()> {
    for entry in unless_missing(fs::read_dir(path))?.into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name();
        // File managers leave hidden files, and the engine makes none.
        match name
            .to_str()
            .filter(|name| name.starts_with(start) && !name.starts_with('.'))
        {
            Some(name) if entry.file_type()?.is_dir() => {
                gather(&entry.path(), &format!("{base}{name}/"), "", keys)?
            }
            Some(name) => keys.push(format!("{base}{name}")),
            None => {}
        }
    }
    Ok(())
}

#[async_trait]
impl Objects for Folder {
    async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        if bytes.len() > SMALL_BYTES_MAX {
            return (self.with("write", key, move |folder, path| folder.write(path, &bytes))).await;
        }
        let folder = self.clone();
        let file = (self.root.join(key), bytes);
        (self
            .small_writes
            .run(file, move |files| folder.write_all(files)))
        .await
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let path = self.root.join(key);
        let unreadable = |cause| failed("read", &path, &cause);
        let Some(file) = unless_missing(File::open(&path)).map_err(unreadable)? else {
            return Ok(None);
        };
        let length = file.metadata().map_err(unreadable)?.len() as usize;
        let read = uncached::reader(file, length);
        match length <= SMALL_BYTES_MAX {
            true => read().map_err(unreadable),
            false => self.with("read", key, move |_, _| read()).await,
        }
        .map(Some)
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        let length = range.end - range.start;
        let mut bytes = Vec::with_capacity(length as usize);
        let read = self.with("read", key, move |_, path| {
            if let Some(mut file) = unless_missing(File::open(path))? {
                file.seek(SeekFrom::Start(range.start))?;
                file.take(length).read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        });
        match read.await? {
            bytes if bytes.len() as u64 == length => Ok(bytes.into()),
            _ => Err(Error::lost_file(key, "is missing or cut short")),
        }
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let (base, start) = prefix.split_at(prefix.rfind('/').map_or(0, |slash| slash + 1));
        let (owned_base, start) = (base.to_owned(), start.to_owned());
        self.with("list", base, move |_, path| {
            let mut keys = Vec::new();
            gather(path, &owned_base, &start, &mut keys)?;
            keys.sort();
            Ok(keys)
        })
        .await
    }

    async fn delete(&self, keys: &[String]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let keys = keys.to_vec();
        self.with("delete from", "", move |_, root| {
            for key in &keys {
                unless_missing(fs::remove_file(root.join(key)))?;
                // Folders go with their last file, but for the two top levels, which stay in use.
                let folders = Path::new(key)
                    .ancestors()
                    .skip(1)
                    .filter(|folder| folder.components().count() > 2);
                for folder in folders {
                    if fs::remove_dir(root.join(folder)).is_err() {
                        break;
                    }
                }
            }
            Ok(())
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_are_written_together_succeed_and_fail_alone() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::open(root.path()).unwrap();
        fs::write(root.path().join("7"), "it is no folder").unwrap();
        let file = |number: u8| {
            (
                root.path().join(format!("{number}/new/file")),
                Bytes::from(vec![number]),
            )
        };
        let files = Vec::from_iter((0..40).map(file));
        for ((path, bytes), result) in files.iter().zip(folder.write_all(files.clone())) {
            assert_eq!(result.is_err(), bytes[0] == 7);
            assert_eq!(fs::read(path).ok(), result.ok().map(|()| bytes.to_vec()));
        }
        assert_eq!(fs::read_dir(root.path().join(INCOMING)).unwrap().count(), 0);
    }
}
