//! A custom resource: a deploy asks each function whether it can work, and rolls back if not.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use aws_sdk_s3::error::ProvideErrorMetadata;
use bytes::Bytes;
use meterpost_core::Responses;
use meterpost_engine::Setup;
use meterpost_engine::ports::Transport;
use serde::Deserialize;

use super::Function;

const ATTEMPTS: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(10);
/// CloudFormation takes 4,096 bytes in all, and JSON may double a text's length.
const REASON_BYTES_MAX: usize = 1500;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DeployCheck {
    request_type: String,
    #[serde(rename = "ResponseURL")]
    response_url: String,
    stack_id: String,
    request_id: String,
    logical_resource_id: String,
    resource_properties: Properties,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Properties {
    /// The vendors whose functions the stack has, comma-separated.
    functions: String,
}

impl DeployCheck {
    pub(super) async fn answer(
        &self,
        function: Result<&Function, &String>,
        transport: &dyn Transport,
    ) -> Result<()> {
        let fault = match function {
            // A broken configuration must not keep its stack from being deleted.
            _ if self.request_type == "Delete" => None,
            Err(fault) => Some(fault.clone()),
            Ok(function) => match self.dead_end(function.engine.setup()) {
                None => (self.check_bucket(function).await.err()).map(|why| format!("{why:#}")),
                fault => fault,
            },
        };
        let reason = fault.as_deref().unwrap_or_default();
        let body = serde_json::json!({
            "Status": if fault.is_some() { "FAILED" } else { "SUCCESS" },
            "Reason": reason[..reason.floor_char_boundary(REASON_BYTES_MAX)],
            "PhysicalResourceId": self.logical_resource_id,
            "StackId": self.stack_id,
            "RequestId": self.request_id,
            "LogicalResourceId": self.logical_resource_id,
        });
        let request = http::Request::put(&self.response_url).body(Bytes::from(body.to_string()))?;
        let mut attempt = 1;
        loop {
            let failure = match transport.exchange(request.clone(), TIMEOUT).await {
                Ok(reply) if reply.status().is_success() => return Ok(()),
                Ok(reply) => anyhow!("HTTP {}", reply.status()),
                Err(error) => error.into(),
            };
            if attempt == ATTEMPTS {
                return Err(failure).context("cannot answer CloudFormation");
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            attempt += 1;
        }
    }

    /// CloudFormation makes a bucket after the functions, so one that is missing now is a new one.
    /// The ledger would name files that it lacks. A rollback passes, as its bucket exists.
    async fn check_bucket(&self, Function { stack, engine, .. }: &Function) -> Result<()> {
        let request = stack.aws.s3().await?.list_objects_v2();
        let listed = request.bucket(&stack.bucket).max_keys(1).send().await;
        if listed.is_err_and(|error| error.code() == Some("NoSuchBucket")) {
            ensure!(
                self.request_type == "Create" && engine.recent(1).await?.is_empty(),
                "the stack cannot move to the bucket {}, as its ledger names files in the one that it has; put `BucketName` back as it was",
                stack.bucket
            );
        }
        Ok(())
    }

    /// Records that are handed to a missing function would wait with no alarm to watch them.
    fn dead_end(&self, Setup { config, routes, .. }: &Setup) -> Option<String> {
        routes.iter().find_map(|(name, route)| {
            let responses = match &route.stream.responses {
                Some(Responses::Stream(target)) => Some(target),
                _ => None,
            };
            route.stream.then.iter().chain(responses).find_map(|target| {
                let vendor = &config.connection(&config.stream(target)?.connection)?.vendor;
                let mut deployed = self.resource_properties.functions.split(',');
                deployed.all(|function| function != vendor).then(|| {
                    format!("stream `{name}` hands records to `{target}`, so the {vendor} function must be deployed too")
                })
            })
        })
    }
}
