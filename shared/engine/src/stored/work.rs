//! A run's private files. Small ones travel inside whatever refers to them, which saves a call.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Packed, from_work_file};
use crate::ports::Objects;
use crate::{Error, Result};

/// A document is written several times and billed by the kilobyte, so past this an object is cheaper.
pub const INLINE_IN_DOCUMENT_BYTES: usize = 1536;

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
        bytes.ok_or_else(|| Error::Unreadable(format!("the file {key} is missing")))
    }

    pub async fn store(&self, name: String, bytes: Bytes, inline_bytes_max: usize) -> Result<Blob> {
        if bytes.len() <= inline_bytes_max {
            return Ok(Blob::Inline(Packed(bytes)));
        }
        self.put(&name, bytes).await?;
        Ok(Blob::File(name))
    }

    pub async fn bytes(&self, blob: &Blob) -> Result<Bytes> {
        match blob {
            Blob::Inline(Packed(bytes)) => Ok(bytes.clone()),
            Blob::File(name) => self.get(name).await,
        }
    }

    pub async fn load<T: DeserializeOwned>(&self, blob: &Blob) -> Result<T> {
        from_work_file(&self.bytes(blob).await?)
    }

    /// The names that start with `start`, in order.
    pub async fn names(&self, start: &str) -> Result<Vec<String>> {
        let keys = self.objects.list(&self.key(start)).await?;
        Ok(keys
            .into_iter()
            .map(|mut key| key.split_off(self.prefix.len()))
            .collect())
    }

    pub async fn clear(&self) -> Result<()> {
        let keys = self.objects.list(&self.prefix).await?;
        self.objects.delete(&keys).await
    }
}
