//! The buckets that `logs:` names, each reached with its own credentials.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use aws_config::Region;
use aws_config::sts::AssumeRoleProvider;
use aws_sdk_s3::config::{Credentials, SharedCredentialsProvider};
use meterpost_core::LogPlace;
use meterpost_engine::ports::{LogPlaces, Objects};
use meterpost_engine::{Error, Result};
use secrecy::ExposeSecret;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::Aws;
use crate::bucket::Bucket;

/// After this, a secret is read again, so that rotated keys are picked up.
const KEPT_FOR: Duration = Duration::from_secs(300);

pub(crate) type OpenPlaces = Mutex<HashMap<LogPlace, (Instant, Arc<dyn Objects>)>>;

#[derive(Deserialize)]
struct AccessKeys {
    #[serde(alias = "AccessKeyId", alias = "aws_access_key_id")]
    access_key_id: String,
    #[serde(alias = "SecretAccessKey", alias = "aws_secret_access_key")]
    secret_access_key: String,
    #[serde(alias = "SessionToken", alias = "aws_session_token")]
    session_token: Option<String>,
}

#[async_trait]
impl LogPlaces for Aws {
    async fn open(&self, place: &LogPlace) -> Result<Arc<dyn Objects>> {
        let mut open = self.open_places().lock().await;
        if let Some((opened, objects)) = open.get(place)
            && opened.elapsed() < KEPT_FOR
        {
            return Ok(objects.clone());
        }
        let own = self.config().await?;
        let mut config = own.to_builder();
        if let Some(region) = &place.region {
            config = config.region(Region::new(region.clone()));
        }
        if let Some(role) = &place.role {
            let assumed = AssumeRoleProvider::builder(role)
                .session_name("meterpost")
                .configure(own);
            config =
                config.credentials_provider(SharedCredentialsProvider::new(assumed.build().await));
        }
        if let Some(secret) = &place.secret {
            config = config.credentials_provider(SharedCredentialsProvider::new(
                self.access_keys(secret).await?,
            ));
        }
        let objects = Arc::new(Bucket {
            aws: Aws::with_config(config.build()),
            name: place.bucket.clone(),
            folder: place.prefix.clone(),
        });
        open.insert(place.clone(), (Instant::now(), objects.clone()));
        Ok(objects)
    }
}

impl Aws {
    async fn access_keys(&self, secret: &str) -> Result<Credentials> {
        // The parser's message could quote the secret.
        let keys: AccessKeys = serde_json::from_str(self.secret(secret).await?.expose_secret())
            .map_err(|_| {
                Error::WrongCall(format!(
                    "the secret {secret} must be JSON with `access_key_id` and `secret_access_key`"
                ))
            })?;
        Ok(Credentials::new(
            keys.access_key_id,
            keys.secret_access_key,
            keys.session_token,
            None,
            "secret",
        ))
    }
}
