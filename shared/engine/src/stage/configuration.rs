//! Keeps each configuration that has staged a run under its hash.

use std::io;
use std::sync::atomic::Ordering;

use crate::configuration::joined;
use crate::{Engine, Error, Result};

impl Engine {
    /// Asks the store once in a process.
    pub(crate) async fn keep_configuration(&self) -> Result<()> {
        let is_kept = self.has_kept_configuration.load(Ordering::Relaxed);
        let Some(hash) = self.setup.hash.filter(|_| !is_kept) else {
            return Ok(());
        };
        let files = self.setup.config.files();
        let folder = self.folder(format!("configurations/{hash}/"));
        if folder.names("").await?.len() < files.len() {
            let unreadable = |cause| Error::store("read the configuration", cause);
            let contents: io::Result<Vec<_>> = files.iter().map(std::fs::read).collect();
            let contents = contents.map_err(unreadable)?;
            let hashes = Vec::from_iter(contents.iter().map(|bytes| blake3::hash(bytes)));
            if joined(&hashes) != hash {
                return Err(unreadable(io::Error::other(
                    "it has changed meanwhile; try again",
                )));
            }
            for (place, (path, bytes)) in files.iter().zip(contents).enumerate() {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                folder.put(&format!("{place}-{name}"), bytes.into()).await?;
            }
        }
        self.has_kept_configuration.store(true, Ordering::Relaxed);
        Ok(())
    }
}
