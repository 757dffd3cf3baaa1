//! Objects in a folder of an S3 bucket.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{Delete, ObjectIdentifier};
use bytes::Bytes;
use meterpost_engine::ports::Objects;
use meterpost_engine::{Error, Result};

use crate::Aws;
use crate::failure::{chain, failed};

const DELETE_KEYS_MAX: usize = 1000;
/// The SDK's time-outs end with a reply's headers.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Bucket {
    pub aws: Aws,
    pub name: String,
    /// Empty, or ends in `/`.
    pub folder: String,
}

impl Bucket {
    fn full_key(&self, key: &str) -> String {
        format!("{}{key}", self.folder)
    }

    fn action(&self, verb: &str, key: &str) -> String {
        format!("{verb} s3://{}/{}{key}", self.name, self.folder)
    }

    async fn read(&self, key: &str, range: Option<String>) -> Result<Option<Bytes>> {
        let request = self.aws.s3().await?.get_object().bucket(&self.name);
        match request
            .key(self.full_key(key))
            .set_range(range)
            .send()
            .await
        {
            Ok(reply) => read_body(&self.action("read", key), reply.body)
                .await
                .map(Some),
            Err(error) if error.code() == Some("NoSuchKey") => Ok(None),
            Err(error) => Err(failed(self.action("read", key), &error)),
        }
    }
}

pub(crate) async fn read_body(action: &str, body: ByteStream) -> Result<Bytes> {
    match tokio::time::timeout(BODY_TIMEOUT, body.collect()).await {
        Ok(Ok(body)) => Ok(body.into_bytes()),
        Ok(Err(error)) => Err(Error::store(action, chain(&error))),
        Err(late) => Err(Error::store(action, late)),
    }
}

fn content_type(key: &str) -> &'static str {
    match key.rsplit_once('.') {
        Some((_, "json")) => "application/json",
        Some((_, "jsonl")) => "application/x-ndjson",
        Some((_, "parquet")) => "application/vnd.apache.parquet",
        _ => "application/octet-stream",
    }
}

#[async_trait]
impl Objects for Bucket {
    async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        let request = self.aws.s3().await?.put_object().bucket(&self.name);
        let sent = request
            .key(self.full_key(key))
            .content_type(content_type(key))
            .body(ByteStream::from(bytes))
            .send()
            .await;
        sent.map(drop)
            .map_err(|error| failed(self.action("write", key), &error))
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.read(key, None).await
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        // HTTP cannot say "no bytes", and S3 answers a range that it cannot parse with all of them.
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let header = format!("bytes={}-{}", range.start, range.end - 1);
        let bytes = self.read(key, Some(header)).await?;
        bytes
            .filter(|bytes| bytes.len() as u64 == range.end - range.start)
            .ok_or_else(|| Error::lost_file(key, "is missing or cut short"))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let request = self.aws.s3().await?.list_objects_v2().bucket(&self.name);
        let mut pages = request
            .prefix(self.full_key(prefix))
            .into_paginator()
            .send();
        let mut keys = Vec::new();
        while let Some(page) = pages.next().await {
            let page = page.map_err(|error| failed(self.action("list", prefix), &error))?;
            let found = page
                .contents()
                .iter()
                .filter_map(|object| object.key()?.strip_prefix(&self.folder));
            keys.extend(found.map(String::from));
        }
        Ok(keys)
    }

    async fn delete(&self, keys: &[String]) -> Result<()> {
        for keys in keys.chunks(DELETE_KEYS_MAX) {
            let objects = keys.iter().map(|key| {
                ObjectIdentifier::builder()
                    .key(self.full_key(key))
                    .build()
                    .expect("it has a key")
            });
            let delete = Delete::builder()
                .set_objects(Some(objects.collect()))
                .quiet(true);
            let request = self.aws.s3().await?.delete_objects().bucket(&self.name);
            let sent = request
                .delete(delete.build().expect("it has objects"))
                .send()
                .await;
            let reply = sent.map_err(|error| failed(self.action("delete", &keys[0]), &error))?;
            if let Some(error) = reply.errors().first() {
                let [key, code, message] =
                    [error.key(), error.code(), error.message()].map(Option::unwrap_or_default);
                return Err(Error::store(
                    format_args!("delete s3://{}/{key}", self.name),
                    format_args!("{code}: {message}"),
                ));
            }
        }
        Ok(())
    }
}
