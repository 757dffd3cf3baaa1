//! Credentials from Secrets Manager.

use async_trait::async_trait;
use aws_sdk_secretsmanager::error::ProvideErrorMetadata;
use meterpost_engine::ports::Secrets;
use meterpost_engine::{Error, Result};
use secrecy::SecretString;

use crate::Aws;
use crate::failure::failed;

/// Failures that waiting does not end.
const LASTING: &[&str] = &[
    "AccessDeniedException",
    "DecryptionFailure",
    "InvalidParameterException",
    "InvalidRequestException",
    "ResourceNotFoundException",
    "ValidationException",
];

impl Aws {
    pub(crate) async fn secret(&self, name: &str) -> Result<SecretString> {
        let request = self
            .secrets_manager()
            .await?
            .get_secret_value()
            .secret_id(name);
        let reply = request.send().await.map_err(|error| {
            let failure = failed(format_args!("read the secret {name}"), &error);
            match error.code() {
                Some(code) if LASTING.contains(&code) => Error::WrongCall(failure.to_string()),
                _ => failure,
            }
        })?;
        reply.secret_string.map(Into::into).ok_or_else(|| {
            Error::WrongCall(format!(
                "the secret {name} is binary; store it as JSON text"
            ))
        })
    }
}

#[async_trait]
impl Secrets for Aws {
    async fn get(&self, connection: &str, name: Option<&str>) -> Result<SecretString> {
        let name = name.ok_or_else(|| {
            Error::WrongCall(format!(
                "connection `{connection}` needs `secret`: the name or ARN of its credentials in Secrets Manager"
            ))
        })?;
        self.secret(name).await
    }
}
