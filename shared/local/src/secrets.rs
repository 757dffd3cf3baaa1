//! Credentials from the environment.

use std::sync::Arc;

use async_trait::async_trait;
use meterpost_engine::ports::Secrets;
use meterpost_engine::{Error, Result};
use secrecy::SecretString;

pub struct EnvironmentSecrets {
    /// Is asked for a connection's named `secret` where no variable is set.
    pub named: Arc<dyn Secrets>,
}

pub fn secret_variable(connection: &str) -> String {
    format!(
        "METERPOST_SECRET_{}",
        connection.to_ascii_uppercase().replace('-', "_")
    )
}

#[async_trait]
impl Secrets for EnvironmentSecrets {
    async fn get(&self, connection: &str, name: Option<&str>) -> Result<SecretString> {
        let variable = secret_variable(connection);
        let advice =
            format!("set {variable} to the credentials of connection `{connection}`, as JSON");
        match std::env::var(&variable) {
            Ok(json) if !json.is_empty() => Ok(json.into()),
            _ if name.is_none() => Err(Error::WrongCall(advice)),
            // On a laptop a secret that cannot be fetched is nearly always missing AWS credentials.
            _ => self
                .named
                .get(connection, name)
                .await
                .map_err(|error| Error::WrongCall(format!("{error}; or {advice}"))),
        }
    }
}
