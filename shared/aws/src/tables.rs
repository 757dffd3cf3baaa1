//! The tables that a mapping names in S3.

use async_trait::async_trait;
use bytes::Bytes;
use meterpost_core::TableAddress;
use meterpost_engine::ports::Tables;
use meterpost_engine::{Error, Result};

use crate::Aws;
use crate::bucket::read_body;
use crate::failure::failed;

const TABLE_BYTES_MAX: i64 = 64 << 20;

/// Without versioning, an object has no version id, or the id `null`.
fn version(id: Option<&str>, etag: Option<&str>) -> String {
    let version = id.filter(|id| *id != "null").or(etag);
    version.unwrap_or_default().trim_matches('"').into()
}

#[async_trait]
impl Tables for Aws {
    async fn version(&self, table: &TableAddress) -> Result<String> {
        let request = self.s3().await?.head_object().bucket(&table.bucket);
        let reply = request.key(&table.key).send().await;
        let reply = reply.map_err(|error| failed(format_args!("read {table}"), &error))?;
        Ok(version(reply.version_id(), reply.e_tag()))
    }

    async fn read(&self, table: &TableAddress) -> Result<(String, Bytes)> {
        let action = format!("read {table}");
        let request = self.s3().await?.get_object().bucket(&table.bucket);
        let reply = request.key(&table.key).send().await;
        let reply = reply.map_err(|error| failed(&action, &error))?;
        if reply.content_length() > Some(TABLE_BYTES_MAX) {
            let limit = TABLE_BYTES_MAX >> 20;
            let cause = format!("it is larger than {limit} MiB; compress it, or drop columns");
            return Err(Error::store(action, cause));
        }
        let version = version(reply.version_id(), reply.e_tag());
        Ok((version, read_body(&action, reply.body).await?))
    }
}
