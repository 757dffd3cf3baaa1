//! Copies exactly the announced upload out of S3. Readers seek, so a large one goes to disk.

use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::time::Instant;

use aws_config::Region;
use aws_sdk_s3::error::ProvideErrorMetadata;
use jiff::Timestamp;
use meterpost_engine::{Error, Result};
use meterpost_formats::Source;

use super::message::{Announced, Pin};
use crate::Aws;
use crate::failure::{chain, failed};
use crate::stack::{FILE_BYTES_MAX, too_large};
use crate::upload::uploader;

const IN_MEMORY_BYTES_MAX: u64 = 4 << 20;

pub enum Fetched {
    /// With when it was written, and whose command uploaded it.
    Whole(Box<dyn Source>, Option<Timestamp>, Option<String>),
    /// Deleted, or replaced in a bucket without versioning.
    Gone,
    Unreadable(String),
}

/// A file that fails once the time is up. A timer alone cannot end a reader, which never waits.
pub struct Timed {
    pub source: Box<dyn Source>,
    pub ends: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() >= self.ends {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.source.read(buffer)
    }
}

impl Seek for Timed {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.source.seek(position)
    }
}

impl Announced {
    pub fn is_large(&self) -> bool {
        self.size > IN_MEMORY_BYTES_MAX
    }
}

pub async fn fetch(aws: &Aws, file: &Announced, key: &str) -> Result<Fetched> {
    let action = format!("read s3://{}/{key}", file.bucket);
    let request = aws.s3().await?.get_object().bucket(&file.bucket).key(key);
    let mut request = match &file.pin {
        Pin::Version(version) => request.version_id(version),
        Pin::Tag { etag, .. } => request.if_match(format!("\"{etag}\"")),
    }
    .customize();
    let own_region = aws.config().await?.region();
    let region = file.region.clone().map(Region::new);
    if let Some(region) = region.filter(|region| Some(region) != own_region) {
        request = request.config_override(aws_sdk_s3::Config::builder().region(region));
    }
    let mut reply = match request.send().await {
        Ok(reply) => reply,
        Err(error) => {
            return match error.code() {
                Some("NoSuchKey" | "NoSuchVersion" | "PreconditionFailed") => Ok(Fetched::Gone),
                Some("InvalidObjectState") => Ok(Fetched::Unreadable(
                    "it is archived; restore it and drop it again".into(),
                )),
                _ => Err(failed(action, &error)),
            };
        }
    };
    // The notification's size is only its sender's word.
    let size = reply.content_length.map(i64::unsigned_abs);
    let size = size.ok_or_else(|| Error::store(&action, "S3 did not give its length"))?;
    if size > FILE_BYTES_MAX {
        return Ok(Fetched::Unreadable(too_large()));
    }
    let written =
        (reply.last_modified).and_then(|time| Timestamp::from_nanosecond(time.as_nanos()).ok());
    let by = reply.metadata.as_ref().and_then(uploader);
    // The SDK fails a body that stalls, is cut short or does not match its checksum.
    let broken = |error| Error::store(&action, chain(&error));
    if size <= IN_MEMORY_BYTES_MAX {
        let bytes = reply.body.collect().await.map_err(broken)?.into_bytes();
        return Ok(Fetched::Whole(Box::new(Cursor::new(bytes)), written, by));
    }
    // It has no name, so a killed process leaves nothing on the disk that the next one inherits.
    let mut copy = tempfile::tempfile()?;
    while let Some(bytes) = reply.body.try_next().await.map_err(broken)? {
        copy.write_all(&bytes)?;
    }
    copy.rewind()?;
    Ok(Fetched::Whole(Box::new(copy), written, by))
}
