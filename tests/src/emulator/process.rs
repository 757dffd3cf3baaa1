//! The emulator's process, and what it reports of the functions that it runs.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_s3::config::{Credentials, SharedCredentialsProvider};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Call, Invocation, eventually};

const REGION: &str = "us-east-1";
/// The emulator's name and password for the account's owner.
const ROOT_KEY: &str = "test";
/// Another process can take a free port before the emulator does.
const START_ATTEMPTS: u32 = 3;

pub struct Emulator {
    pub s3: aws_sdk_s3::Client,
    pub sqs: aws_sdk_sqs::Client,
    config: SdkConfig,
    url: String,
    process: Child,
    log: NamedTempFile,
    http: reqwest::Client,
}

/// Runs one of the scripts beside this file.
pub(super) fn python(script: &str) -> Command {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(tests.join("../.tools/emulator/bin/python"));
    command.arg(tests.join("src/emulator").join(script));
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

/// What a script prints, or its complaint.
pub(super) async fn answer<T: DeserializeOwned>(script: Command) -> Result<T> {
    let ended = tokio::process::Command::from(script).output().await?;
    ensure!(
        ended.status.success(),
        "{}",
        String::from_utf8_lossy(&ended.stderr)
    );
    Ok(serde_json::from_slice(&ended.stdout)?)
}

fn sdk_config(url: &str, credentials: Credentials) -> SdkConfig {
    SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(REGION))
        .endpoint_url(url)
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .build()
}

impl Emulator {
    pub async fn start() -> Result<Self> {
        let mut attempt = 1;
        loop {
            match Self::start_once().await {
                Err(_) if attempt < START_ATTEMPTS => attempt += 1,
                started => return started,
            }
        }
    }

    async fn start_once() -> Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        let log = NamedTempFile::new()?;
        let process = python("serve.py")
            .args(["--tethered", "--port", &port.to_string()])
            .env("LOG_LEVEL", "WARNING")
            .stdin(Stdio::piped())
            .stdout(log.as_file().try_clone()?)
            .stderr(log.as_file().try_clone()?)
            .spawn()
            .context("the emulator is not installed; run scripts/tools emulator")?;
        let url = format!("http://127.0.0.1:{port}");
        let config = sdk_config(
            &url,
            Credentials::new(ROOT_KEY, ROOT_KEY, None, None, "owner"),
        );
        let mut emulator = Self {
            s3: aws_sdk_s3::Client::new(&config),
            sqs: aws_sdk_sqs::Client::new(&config),
            config,
            url,
            process,
            log,
            http: reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .build()?,
        };
        eventually("the emulator", async || {
            if emulator.process.try_wait()?.is_some() {
                bail!("the emulator ended: {}", emulator.own_log());
            }
            Ok(emulator.calls().await.ok())
        })
        .await?;
        Ok(emulator)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The account's owner, who may do anything.
    pub fn config(&self) -> SdkConfig {
        self.config.clone()
    }

    /// A user, or with twelve digits as the key, the owner of that other account.
    pub fn s3_as(&self, [key, secret]: &[String; 2]) -> aws_sdk_s3::Client {
        let credentials = Credentials::new(key, secret, None, None, "user");
        aws_sdk_s3::Client::new(&sdk_config(&self.url, credentials))
    }

    /// Acts in the role of a function that has run.
    pub(super) async fn config_of(&self, function: &str) -> Result<SdkConfig> {
        let [key, secret, token]: [String; 3] = self.ask(&format!("roles/{function}")).await?;
        Ok(sdk_config(
            &self.url,
            Credentials::new(key, secret, Some(token), None, "function"),
        ))
    }

    /// Makes another process the account's owner.
    pub fn environment(&self) -> [(&str, &str); 5] {
        [
            ("AWS_ENDPOINT_URL", &self.url),
            ("AWS_REGION", REGION),
            ("AWS_ACCESS_KEY_ID", ROOT_KEY),
            ("AWS_SECRET_ACCESS_KEY", ROOT_KEY),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]
    }

    pub async fn calls(&self) -> Result<Vec<Call>> {
        self.ask("calls").await
    }

    pub async fn invocations(&self) -> Result<Vec<Invocation>> {
        self.ask("invocations").await
    }

    /// Those of every stack, each with its `ResourceType` and its resolved `Properties`.
    pub async fn resources(&self) -> Result<Vec<Value>> {
        self.ask("resources").await
    }

    /// No invocation is under way.
    pub async fn is_quiet(&self) -> Result<bool> {
        Ok(self.ask::<usize>("running").await? == 0)
    }

    /// What the functions logged. A line that is not JSON is an error.
    pub async fn log_lines(&self) -> Result<Vec<Value>> {
        let invocations = self.invocations().await?;
        let lines = invocations
            .iter()
            .flat_map(|invocation| invocation.log.lines());
        lines
            .map(|line| serde_json::from_str(line).with_context(|| format!("not JSON: {line}")))
            .collect()
    }

    /// From now on, the deployed functions get batches as large and as late as Lambda would make them.
    pub async fn gather_batches(&self) -> Result<()> {
        self.ask("gather").await
    }

    /// Sends SIGKILL to every function's process, and counts those that were in an invocation.
    pub async fn kill_functions(&self) -> Result<usize> {
        self.ask("kill").await
    }

    async fn ask<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let reply = self
            .http
            .post(format!("{}/_harness/{name}", self.url))
            .send()
            .await?;
        Ok(serde_json::from_slice(
            &reply.error_for_status()?.bytes().await?,
        )?)
    }

    pub(super) fn own_log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap_or_default()
    }
}

impl Drop for Emulator {
    /// Waiting closes its input, at which it stops its functions and then itself.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
