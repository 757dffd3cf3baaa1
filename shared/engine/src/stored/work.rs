//! A run's private files. Small ones travel inside whatever refers to them, which saves a call.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::work_file::{from_work_file, with_checksum, without_checksum, work_file_body};
use super::{Packed, WorkData};
use crate::ports::Objects;
use crate::{Error, Result, RunId};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Blob {
    Inline(Packed),
    File(String),
}

#[derive(Clone)]
pub struct Folder {
    pub objects: Arc<dyn Objects>,
    /// Ends with `/`.
    pub prefix: String,
}

impl Folder {
    pub fn new(objects: &Arc<dyn Objects>, prefix: impl Into<String>) -> Self {
        Self {
            objects: objects.clone(),
            prefix: prefix.into(),
        }
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.objects.put(&self.key(name), bytes).await
    }

    pub async fn get(&self, name: &str) -> Result<Bytes> {
        let key = self.key(name);
        let bytes = self.objects.get(&key).await?;
        bytes.ok_or_else(|| Error::lost_file(&key, "is missing"))
    }

    /// Stores a work file, with its checksum.
    pub async fn put_checked(&self, name: &str, file: Vec<u8>) -> Result<()> {
        self.put(name, with_checksum(file, &self.key(name))).await
    }

    /// The checksum of whatever refers to an inline file covers that too.
    pub async fn store(
        &self,
        name: String,
        file: Vec<u8>,
        inline_bytes_max: usize,
    ) -> Result<Blob> {
        if file.len() <= inline_bytes_max {
            return Ok(Blob::Inline(Packed(file.into())));
        }
        self.put_checked(&name, file).await?;
        Ok(Blob::File(name))
    }

    /// A work file that has passed its checksum.
    pub async fn bytes(&self, blob: &Blob) -> Result<Bytes> {
        match blob {
            Blob::Inline(Packed(file)) => Ok(file.clone()),
            Blob::File(name) => without_checksum(self.get(name).await?, &self.key(name)),
        }
    }

    pub async fn load<T: WorkData>(&self, blob: &Blob) -> Result<T> {
        let name = match blob {
            Blob::Inline(_) => "(inline)",
            Blob::File(name) => name,
        };
        from_work_file(&self.bytes(blob).await?, &self.key(name))
    }

    /// The body of a work file that holds JSON Lines, or a part of a source.
    pub async fn get_lines(&self, name: &str) -> Result<Bytes> {
        let stored = self.get(name).await?;
        // Version 1 stored the bare lines.
        if stored.starts_with(b"{") {
            return Ok(stored);
        }
        let file = without_checksum(stored, &self.key(name))?;
        Ok(file.slice_ref(work_file_body(&file)?.1))
    }

    /// The names that start with `start`, in order.
    pub async fn names(&self, start: &str) -> Result<Vec<String>> {
        let keys = self.objects.list(&self.key(start)).await?;
        Ok(keys
            .into_iter()
            .map(|mut key| key.split_off(self.prefix.len()))
            .collect())
    }
}

/// A folder whose files all belong to one run. No other kind can be deleted whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RunFolder(String);

impl RunFolder {
    /// `parent` is where all such folders of a vendor or a stream stand, such as `work/zuora`.
    pub fn new(parent: &str, run: RunId, ending: impl Display) -> Self {
        Self(format!("{parent}/{run}{ending}/"))
    }

    pub async fn clear(&self, objects: &dyn Objects) -> Result<()> {
        objects.delete(&objects.list(&self.0).await?).await
    }
}

impl TryFrom<String> for RunFolder {
    type Error = String;

    fn try_from(prefix: String) -> Result<Self, String> {
        let name = (prefix.strip_suffix('/')).and_then(|path| path.rsplit('/').next());
        let run = name.and_then(|name| name.split('.').next()?.parse::<RunId>().ok());
        match run {
            Some(_) => Ok(Self(prefix)),
            None => Err(format!("`{prefix}` is no run's folder")),
        }
    }
}

impl From<&RunFolder> for String {
    fn from(folder: &RunFolder) -> Self {
        folder.0.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_runs_own_folder_can_be_read_as_one() {
        let folder = RunFolder::new("work/zuora", RunId(7), ".then");
        assert_eq!(String::from(&folder).try_into(), Ok(folder));
        for prefix in ["", "/", "work/", "work/zuora/", "keys/0a1b/"] {
            assert!(serde_json::from_value::<RunFolder>(prefix.into()).is_err());
        }
    }
}
