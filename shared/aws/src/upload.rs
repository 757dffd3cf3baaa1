//! Copies a local file to S3, a few parts at a time.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::SeekFrom;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{ChecksumAlgorithm, CompletedMultipartUpload, CompletedPart};
use futures::{StreamExt, TryStreamExt};
use meterpost_engine::{Error, Result};
use meterpost_formats::ensure_unchanged;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use crate::account::timeouts;
use crate::failure::failed;

/// S3's 10,000 parts then hold more than any file that is read.
const PART_BYTES: u64 = 8 << 20;
const UPLOADER: &str = "meterpost-by";
const UPLOADER_BYTES_MAX: usize = 256;
const PARTS_AT_ONCE: usize = 4;
/// Allows for a slow uplink.
const PART_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) struct Upload<'a> {
    pub s3: &'a aws_sdk_s3::Client,
    pub bucket: &'a str,
    pub key: &'a str,
    pub path: &'a Path,
    /// The file's, from before any of it was read.
    pub metadata: Metadata,
    pub by: Option<&'a str>,
}

/// From an object's metadata.
pub(crate) fn uploader(metadata: &HashMap<String, String>) -> Option<String> {
    Some(
        percent_decode_str(metadata.get(UPLOADER)?)
            .decode_utf8_lossy()
            .into(),
    )
}

impl Upload<'_> {
    /// Returns the new object's version. Nothing appears in the bucket until all of it is there.
    pub async fn send(&self) -> Result<Option<String>> {
        let size = self.metadata.len();
        if size > PART_BYTES {
            return self.send_in_parts(size).await;
        }
        let request = self.s3.put_object().bucket(self.bucket).key(self.key);
        let request = request.set_metadata(self.object_metadata());
        let request = request.body(self.read(0..size).await?).customize();
        let sent = request.config_override(patient()).send().await;
        Ok(sent
            .map_err(|error| failed(self.action(), &error))?
            .version_id)
    }

    /// The bucket's lifecycle rule removes the parts of an upload that fails.
    async fn send_in_parts(&self, size: u64) -> Result<Option<String>> {
        let request = self
            .s3
            .create_multipart_upload()
            .bucket(self.bucket)
            .key(self.key);
        let sent = request
            .checksum_algorithm(ChecksumAlgorithm::Crc32)
            .set_metadata(self.object_metadata())
            .send()
            .await;
        let id = sent
            .map_err(|error| failed(self.action(), &error))?
            .upload_id
            .unwrap_or_default();
        let parts = futures::stream::iter((0..size.div_ceil(PART_BYTES)).zip(1..))
            .map(|(index, number)| {
                self.send_part(
                    &id,
                    number,
                    index * PART_BYTES..size.min((index + 1) * PART_BYTES),
                )
            })
            .buffered(PARTS_AT_ONCE)
            .try_collect()
            .await?;
        let request = (self.s3.complete_multipart_upload())
            .bucket(self.bucket)
            .key(self.key)
            .upload_id(&id)
            .multipart_upload(
                CompletedMultipartUpload::builder()
                    .set_parts(Some(parts))
                    .build(),
            );
        let sent = request.customize().config_override(patient()).send().await;
        Ok(sent
            .map_err(|error| failed(self.action(), &error))?
            .version_id)
    }

    async fn send_part(&self, id: &str, number: i32, range: Range<u64>) -> Result<CompletedPart> {
        let request = (self.s3.upload_part())
            .bucket(self.bucket)
            .key(self.key)
            .upload_id(id)
            .part_number(number)
            .checksum_algorithm(ChecksumAlgorithm::Crc32)
            .body(self.read(range).await?);
        let sent = request.customize().config_override(patient()).send().await;
        let reply = sent.map_err(|error| failed(self.action(), &error))?;
        let part = CompletedPart::builder()
            .part_number(number)
            .set_e_tag(reply.e_tag);
        Ok(part.set_checksum_crc32(reply.checksum_crc32).build())
    }

    async fn read(&self, range: Range<u64>) -> Result<ByteStream> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let read = async {
            let mut file = tokio::fs::File::open(self.path).await?;
            file.seek(SeekFrom::Start(range.start)).await?;
            file.read_exact(&mut bytes).await?;
            ensure_unchanged(&self.metadata, &file.metadata().await?)
        };
        read.await
            .map_err(|cause| Error::store(self.action(), cause))?;
        Ok(bytes.into())
    }

    /// It travels as a header, which takes only some ASCII.
    fn object_metadata(&self) -> Option<HashMap<String, String>> {
        let by = self.by?;
        let by = utf8_percent_encode(
            &by[..by.floor_char_boundary(UPLOADER_BYTES_MAX)],
            NON_ALPHANUMERIC,
        );
        Some([(UPLOADER.into(), by.to_string())].into())
    }

    fn action(&self) -> String {
        format!(
            "upload {} to the bucket {}",
            self.path.display(),
            self.bucket
        )
    }
}

fn patient() -> aws_sdk_s3::config::Builder {
    aws_sdk_s3::Config::builder().timeout_config(timeouts(PART_TIMEOUT))
}
