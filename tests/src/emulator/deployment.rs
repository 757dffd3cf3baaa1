//! A deployed stack, as its users meet it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use aws_config::SdkConfig;
use aws_sdk_lambda::types::InvocationType;
use meterpost_aws::Stack;
use meterpost_engine::Receipt;
use meterpost_engine::ports::{Document, Scan};
use serde_json::{Value, json};

use super::account::put;
use super::site::capitalised;
use super::{Activity, STACK, Site, eventually};

/// What the schedule sends.
pub const TICK: &str = r#"{"tick":{}}"#;

pub struct Deployment<'a> {
    pub site: &'a Site,
    pub stack: Stack,
    pub(super) outputs: BTreeMap<String, String>,
    /// The keys of a user with the stack's operator policy, who drops files and runs the command.
    pub(super) operator: [String; 2],
    pub(super) vendors: Vec<&'static str>,
}

impl Deployment<'_> {
    /// One of the template's outputs for a function, such as `QueueUrl`.
    pub fn output(&self, vendor: &str, name: &str) -> &str {
        &self.outputs[&format!("{}{name}", capitalised(vendor))]
    }

    /// `path` is such as `zuora/calls/may.csv`. Returns the object as a notification describes it.
    pub async fn drop_file(&self, path: &str, content: impl Into<Vec<u8>>) -> Result<Value> {
        let key = format!("inbox/{path}");
        let s3 = self.site.aws.s3_as(&self.operator);
        put(&s3, self.stack.bucket(), &key, content).await
    }

    pub async fn send(&self, vendor: &str, stream: Option<&str>, body: &str) -> Result<()> {
        self.site
            .aws
            .send(self.output(vendor, "QueueUrl"), stream, body)
            .await
    }

    /// Sets an attribute of a function's queue, for a test that cannot wait as long as a stack would.
    pub async fn set_queue_attribute(&self, vendor: &str, name: &str, value: &str) -> Result<()> {
        let request = self.site.aws.sqs.set_queue_attributes();
        let request = request.queue_url(self.output(vendor, "QueueUrl"));
        request.attributes(name.into(), value).send().await?;
        Ok(())
    }

    /// Each line of each object in a folder of the stack's bucket.
    pub async fn json_lines(&self, prefix: &str) -> Result<Vec<Value>> {
        self.site.aws.json_lines(self.stack.bucket(), prefix).await
    }

    /// Oldest first.
    pub async fn receipts(&self) -> Result<Vec<Receipt>> {
        let receipts = self
            .json_lines("receipts/")
            .await?
            .into_iter()
            .map(serde_json::from_value);
        let mut receipts: Vec<Receipt> = receipts.collect::<Result<_, _>>()?;
        receipts.sort_by_key(|receipt| receipt.run);
        Ok(receipts)
    }

    /// Waits until every queue is empty and every run and invocation has ended, and gives all receipts.
    pub async fn settled(&self) -> Result<Vec<Receipt>> {
        // Twice, as work moves from one function to another.
        let is_done = async || Ok(self.is_idle().await? && self.is_idle().await?);
        self.until("the stack to finish its work", is_done).await?;
        self.receipts().await
    }

    /// Waits, and if in vain, shows the open work and the last logs.
    pub async fn until(
        &self,
        what: &str,
        mut holds: impl AsyncFnMut() -> Result<bool>,
    ) -> Result<()> {
        let waited = eventually(what, async || Ok(holds().await?.then_some(())));
        let Err(error) = waited.await else {
            return Ok(());
        };
        let mut lines = Vec::new();
        for vendor in &self.vendors {
            let open = self.open_documents(vendor).await?;
            lines.extend(
                open.iter()
                    .map(|document| format!("{}: {}", document.id, document.body)),
            );
        }
        let logs = self
            .site
            .aws
            .invocations()
            .await?
            .into_iter()
            .map(|ended| ended.log);
        lines.extend(logs.filter(|log| !log.is_empty()).rev().take(10));
        lines.push(self.site.aws.own_log());
        Err(error.context(lines.join("\n")))
    }

    /// As `settled`, for work that takes a detour before it reaches a queue.
    pub async fn finished(&self, runs: usize) -> Result<Vec<Receipt>> {
        let ask =
            async || Ok(Some(self.settled().await?).filter(|receipts| receipts.len() >= runs));
        eventually("more receipts", ask).await
    }

    pub async fn is_idle(&self) -> Result<bool> {
        for vendor in &self.vendors {
            if !self
                .site
                .aws
                .is_empty(self.output(vendor, "QueueUrl"))
                .await?
            {
                return Ok(false);
            }
            let open = self.open_documents(vendor).await?;
            if open.iter().any(|document| {
                document.id.starts_with("run/") || document.id.starts_with("handover/")
            }) {
                return Ok(false);
            }
        }
        self.site.aws.is_quiet().await
    }

    /// What the functions do about `work`, such as a drop or a message, until all is settled.
    /// It turns the schedule off, whose ticks would be counted too.
    pub async fn activity<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Activity> {
        let aws = &self.site.aws;
        let listed = aws.call("events", "list_rules", json!({})).await?;
        for rule in listed["Rules"].as_array().context("no rules")? {
            if rule["State"] == "ENABLED" && rule["ScheduleExpression"].is_string() {
                let name = json!({"Name": rule["Name"]});
                aws.call("events", "disable_rule", name).await?;
            }
        }
        self.settled().await?;
        let before = (aws.calls().await?.len(), aws.invocations().await?.len());
        work.await?;
        self.settled().await?;
        Ok(Activity {
            calls: aws.calls().await?.split_off(before.0),
            invocations: aws.invocations().await?.split_off(before.1),
        })
    }

    /// The start of a vendor's open work in the ledger.
    pub async fn open_documents(&self, vendor: &str) -> Result<Vec<Document>> {
        let scan = Scan {
            after: None,
            descending: false,
            limit: 20,
        };
        Ok(self
            .stack
            .ledger()
            .scan(&format!("open/{vendor}"), scan)
            .await?)
    }

    /// Does now what the schedule does each minute, and waits for the function's answer.
    pub async fn tick(&self, vendor: &str) -> Result<()> {
        let request = aws_sdk_lambda::Client::new(&self.site.aws.config()).invoke();
        let reply = (request.function_name(format!("{STACK}-{vendor}")))
            .invocation_type(InvocationType::RequestResponse)
            .payload(TICK.as_bytes().into())
            .send()
            .await?;
        let payload = reply.payload.context("no answer")?.into_inner();
        ensure!(
            reply.function_error.is_none(),
            "{}",
            String::from_utf8_lossy(&payload)
        );
        Ok(())
    }

    /// The credentials that the emulator gave a function, which must have run.
    pub async fn as_function(&self, vendor: &str) -> Result<SdkConfig> {
        self.site.aws.config_of(&format!("{STACK}-{vendor}")).await
    }

    /// The `meterpost` command, in the folder of the deployed configuration.
    pub fn command(&self) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(self.site.binaries.join("meterpost"));
        command
            .current_dir(&self.site.folder)
            .env_clear()
            .envs(self.site.aws.environment())
            .env("AWS_ACCESS_KEY_ID", &self.operator[0])
            .env("AWS_SECRET_ACCESS_KEY", &self.operator[1]);
        command.kill_on_drop(true);
        command
    }

    /// Runs the command, and gives its exit status and all that it printed.
    pub async fn run(&self, words: &[&str]) -> Result<(i32, String)> {
        let ended = self.command().args(words).output().await?;
        let printed = String::from_utf8([ended.stdout, ended.stderr].concat())?;
        Ok((ended.status.code().context("it was killed")?, printed))
    }
}
