//! The SDK's clients. Each is built on first use, so a program that never calls AWS pays nothing.

use std::sync::Arc;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, SdkConfig};
use meterpost_engine::{Error, Result};
use tokio::sync::OnceCell;

use crate::log_places::OpenPlaces;

/// The SDK sets no limit on an operation, and a call that hangs would hold a tenant's lease.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(6);
const S3_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
const ATTEMPTS: u32 = 5;

/// An AWS account and region, as the environment names them.
#[derive(Clone, Default)]
pub struct Aws(Arc<Clients>);

#[derive(Default)]
struct Clients {
    config: OnceCell<SdkConfig>,
    dynamodb: OnceCell<aws_sdk_dynamodb::Client>,
    lambda: OnceCell<aws_sdk_lambda::Client>,
    s3: OnceCell<aws_sdk_s3::Client>,
    secrets_manager: OnceCell<aws_sdk_secretsmanager::Client>,
    sqs: OnceCell<aws_sdk_sqs::Client>,
    log_places: OpenPlaces,
}

impl Aws {
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes these settings in place of the environment's.
    pub fn with_config(config: SdkConfig) -> Self {
        Self(Arc::new(Clients {
            config: OnceCell::from(with_limits(config)),
            ..Clients::default()
        }))
    }

    pub(crate) async fn config(&self) -> Result<&SdkConfig> {
        let load =
            || async { with_limits(aws_config::load_defaults(BehaviorVersion::latest()).await) };
        let config = self.0.config.get_or_init(|| Box::pin(load())).await;
        config.region().map(|_| config).ok_or_else(|| {
            Error::WrongCall(
                "no AWS region is set; set AWS_REGION, or AWS_PROFILE to a profile that has one"
                    .into(),
            )
        })
    }

    async fn client<'a, C>(
        &self,
        cell: &'a OnceCell<C>,
        build: fn(&SdkConfig) -> C,
    ) -> Result<&'a C> {
        cell.get_or_try_init(|| async { self.config().await.map(build) })
            .await
    }

    pub(crate) async fn dynamodb(&self) -> Result<&aws_sdk_dynamodb::Client> {
        self.client(&self.0.dynamodb, aws_sdk_dynamodb::Client::new)
            .await
    }

    pub(crate) async fn lambda(&self) -> Result<&aws_sdk_lambda::Client> {
        self.client(&self.0.lambda, aws_sdk_lambda::Client::new)
            .await
    }

    pub(crate) async fn s3(&self) -> Result<&aws_sdk_s3::Client> {
        self.client(&self.0.s3, |config| {
            let settings = aws_sdk_s3::config::Builder::from(config)
                .timeout_config(timeouts(S3_ATTEMPT_TIMEOUT))
                // An emulator has no host name for each bucket.
                .force_path_style(config.endpoint_url().is_some());
            aws_sdk_s3::Client::from_conf(settings.build())
        })
        .await
    }

    pub(crate) async fn secrets_manager(&self) -> Result<&aws_sdk_secretsmanager::Client> {
        self.client(&self.0.secrets_manager, aws_sdk_secretsmanager::Client::new)
            .await
    }

    pub(crate) async fn sqs(&self) -> Result<&aws_sdk_sqs::Client> {
        self.client(&self.0.sqs, aws_sdk_sqs::Client::new).await
    }

    pub(crate) fn open_places(&self) -> &OpenPlaces {
        &self.0.log_places
    }
}

fn with_limits(config: SdkConfig) -> SdkConfig {
    let retries = RetryConfig::standard()
        .with_max_attempts(ATTEMPTS)
        .with_initial_backoff(Duration::from_millis(100));
    config
        .into_builder()
        .retry_config(retries)
        .timeout_config(timeouts(ATTEMPT_TIMEOUT))
        .build()
}

/// An operation has time for three attempts that hang.
pub(crate) fn timeouts(attempt: Duration) -> TimeoutConfig {
    TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(4))
        .operation_attempt_timeout(attempt)
        .operation_timeout(attempt * 3)
        .build()
}
