//! One deployment of `template.yaml`, whose table and functions are named after the stack.

use std::path::Path;
use std::sync::Arc;

use aws_sdk_lambda::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_lambda::primitives::Blob;
use aws_sdk_lambda::types::InvocationType;
use meterpost_engine::ports::{Ledger, Objects};
use meterpost_engine::{Error, Result};
use meterpost_formats::is_skipped;
use serde::{Deserialize, Serialize};

use crate::bucket::Bucket;
use crate::failure::failed;
use crate::ledger::Table;
use crate::upload::Upload;
use crate::{Aws, inbox};

/// On the table.
const BUCKET_TAG: &str = "meterpost:bucket";
pub(crate) const NOT_FOUND: Option<&str> = Some("ResourceNotFoundException");
/// Lambda's temporary disk holds 10 GiB. A smaller file is refused too if staging it fills the rest.
pub(crate) const FILE_BYTES_MAX: u64 = 8 << 30;

#[derive(Clone)]
pub struct Stack {
    pub(crate) aws: Aws,
    pub(crate) name: String,
    pub(crate) bucket: String,
}

/// The event that asks a function to deliver what is due.
#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Wake {
    /// How many deliveries in a row have each woken the next.
    pub hops: u8,
    /// A person asks, so paused connections are tried at once.
    pub probe: bool,
}

impl Stack {
    pub async fn connect(aws: &Aws, name: &str) -> Result<Self> {
        let (dynamodb, table) = (aws.dynamodb().await?, table_name(name));
        let region = aws
            .config()
            .await?
            .region()
            .map(ToString::to_string)
            .unwrap_or_default();
        let action = format!("find the stack `{name}` in {region}");
        let missing = || {
            Error::WrongCall(format!(
                "there is no meterpost stack `{name}` in this account in {region}; deploy it, or check AWS_PROFILE and AWS_REGION"
            ))
        };
        let arn = match dynamodb.describe_table().table_name(table).send().await {
            Ok(reply) => reply.table.and_then(|table| table.table_arn),
            Err(error) if error.code() == NOT_FOUND => return Err(missing()),
            Err(error) => return Err(failed(action, &error)),
        };
        let mut tags = dynamodb.list_tags_of_resource().set_resource_arn(arn);
        loop {
            let page = tags
                .clone()
                .send()
                .await
                .map_err(|error| failed(&action, &error))?;
            if let Some(tag) = page.tags().iter().find(|tag| tag.key == BUCKET_TAG) {
                return Ok(Self {
                    aws: aws.clone(),
                    name: name.into(),
                    bucket: tag.value.clone(),
                });
            }
            tags = tags.next_token(page.next_token.ok_or_else(missing)?);
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn bucket(&self) -> &str {
        &self.bucket
    }

    pub fn objects(&self) -> Arc<dyn Objects> {
        Arc::new(Bucket {
            aws: self.aws.clone(),
            name: self.bucket.clone(),
            folder: String::new(),
        })
    }

    pub fn ledger(&self) -> Arc<dyn Ledger> {
        Arc::new(Table {
            aws: self.aws.clone(),
            name: table_name(&self.name),
        })
    }

    /// Drops a local file in a stream's inbox. Once the function has staged or refused it,
    /// `Engine::staged_before` knows the id that this returns. Each call makes a run of its own.
    pub async fn upload(
        &self,
        vendor: &str,
        stream: &str,
        file_name: &str,
        path: &Path,
        by: Option<&str>,
    ) -> Result<String> {
        let refused = |reason: &dyn std::fmt::Display| {
            Error::WrongCall(format!("cannot upload {}: {reason}", path.display()))
        };
        let (full_path, metadata) = (path.canonicalize(), path.metadata());
        let metadata = metadata.map_err(|cause| refused(&cause))?;
        if !metadata.is_file() {
            return Err(refused(&"it is not a regular file"));
        }
        if metadata.len() > FILE_BYTES_MAX {
            return Err(refused(&too_large()));
        }
        if is_skipped(file_name) {
            return Err(refused(
                &"a stack skips files with this name, as they hold no usage; rename it",
            ));
        }
        let request = self.aws.lambda().await?.get_function_configuration();
        let found = request
            .function_name(self.function_name(vendor))
            .send()
            .await;
        found.map_err(|error| self.function_failed("find", vendor, &error))?;

        let key = inbox::command_key(
            vendor,
            stream,
            &full_path.map_err(|cause| refused(&cause))?,
            file_name,
        );
        let upload = Upload {
            s3: self.aws.s3().await?,
            bucket: &self.bucket,
            key: &key,
            path,
            metadata,
            by,
        };
        let version = upload.send().await?.filter(|version| version != "null");
        version.map(|version| inbox::version_id(&self.bucket, &key, &version)).ok_or_else(|| {
            Error::WrongCall(format!(
                "{} is uploaded, but its run cannot be followed: versioning is off on the bucket {}",
                path.display(),
                self.bucket
            ))
        })
    }

    /// Asks a vendor's function to deliver what is due, and does not wait for it.
    pub async fn wake(&self, vendor: &str) -> Result<()> {
        self.send_wake(
            vendor,
            Wake {
                hops: 0,
                probe: true,
            },
        )
        .await
    }

    pub(crate) async fn send_wake(&self, vendor: &str, wake: Wake) -> Result<()> {
        let request = (self.aws.lambda().await?.invoke())
            .function_name(self.function_name(vendor))
            .invocation_type(InvocationType::Event)
            .payload(Blob::new(serde_json::json!({ "wake": wake }).to_string()));
        request
            .send()
            .await
            .map(drop)
            .map_err(|error| self.function_failed("wake", vendor, &error))
    }

    pub(crate) fn function_name(&self, vendor: &str) -> String {
        format!("{}-{vendor}", self.name)
    }

    pub(crate) fn function_failed<E>(&self, verb: &str, vendor: &str, error: &SdkError<E>) -> Error
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        if error.code() == NOT_FOUND {
            return Error::WrongCall(format!(
                "the stack `{}` has no {vendor} function; deploy it with that function turned on",
                self.name
            ));
        }
        failed(
            format_args!("{verb} the function {}", self.function_name(vendor)),
            error,
        )
    }
}

fn table_name(stack: &str) -> String {
    format!("{stack}-ledger")
}

pub(crate) fn too_large() -> String {
    format!(
        "it is larger than the {} GiB that a function reads; compress or split it",
        FILE_BYTES_MAX >> 30
    )
}
