//! What a user does in the account by hand.

use anyhow::{Context, Result};
use aws_sdk_sqs::types::{MessageAttributeValue, QueueAttributeName, SendMessageBatchRequestEntry};
use serde_json::Value;

use super::Emulator;
use super::process::{answer, python};

impl Emulator {
    /// Calls a service for which there is no client here.
    pub async fn call(&self, service: &str, action: &str, parameters: Value) -> Result<Value> {
        let mut call = python("call.py");
        call.args([self.url(), service, action, &parameters.to_string()]);
        answer(call).await
    }

    /// Returns its ARN.
    pub async fn create_secret(&self, name: &str, json: &str) -> Result<String> {
        let secrets = aws_sdk_secretsmanager::Client::new(&self.config());
        let created = secrets
            .create_secret()
            .name(name)
            .secret_string(json)
            .send()
            .await?;
        created.arn.context("no ARN")
    }

    pub async fn create_bucket(&self, name: &str) -> Result<()> {
        self.s3.create_bucket().bucket(name).send().await?;
        Ok(())
    }

    /// Returns its URL and its ARN.
    pub async fn create_queue(&self, name: &str) -> Result<(String, String)> {
        let created = self.sqs.create_queue().queue_name(name).send().await?;
        let url = created.queue_url.context("no URL")?;
        let arn = self
            .queue_attributes(&url, &[QueueAttributeName::QueueArn])
            .await?;
        Ok((url, arn.concat()))
    }

    /// Returns the object as a notification describes it.
    pub async fn put(&self, bucket: &str, key: &str, content: impl Into<Vec<u8>>) -> Result<Value> {
        put(&self.s3, bucket, key, content).await
    }

    pub async fn keys(&self, bucket: &str, prefix: &str) -> Result<Vec<String>> {
        let request = self.s3.list_objects_v2().bucket(bucket).prefix(prefix);
        let pages = request.into_paginator().send().try_collect().await?;
        let objects = pages
            .into_iter()
            .flat_map(|page| page.contents.unwrap_or_default());
        Ok(objects.filter_map(|object| object.key).collect())
    }

    /// Each line of each object under a prefix.
    pub async fn json_lines(&self, bucket: &str, prefix: &str) -> Result<Vec<Value>> {
        let mut lines = Vec::new();
        for key in self.keys(bucket, prefix).await? {
            let object = self.s3.get_object().bucket(bucket).key(key).send().await?;
            for line in str::from_utf8(&object.body.collect().await?.into_bytes())?.lines() {
                lines.push(serde_json::from_str(line)?);
            }
        }
        Ok(lines)
    }

    pub async fn send(&self, queue: &str, stream: Option<&str>, body: &str) -> Result<()> {
        let mut request = self.sqs.send_message().queue_url(queue).message_body(body);
        if let Some(stream) = stream {
            let value = MessageAttributeValue::builder()
                .data_type("String")
                .string_value(stream);
            request = request.message_attributes("stream", value.build()?);
        }
        request.send().await?;
        Ok(())
    }

    /// In one call, so that they reach a function as one batch.
    pub async fn send_together(&self, queue: &str, bodies: &[impl AsRef<str>]) -> Result<()> {
        let mut request = self.sqs.send_message_batch().queue_url(queue);
        for (id, body) in bodies.iter().enumerate() {
            let entry = SendMessageBatchRequestEntry::builder().id(id.to_string());
            request = request.entries(entry.message_body(body.as_ref()).build()?);
        }
        request.send().await?;
        Ok(())
    }

    /// The bodies of a queue's messages, which it then hides for an hour.
    pub async fn receive_all(&self, queue: &str) -> Result<Vec<String>> {
        let mut bodies = Vec::new();
        loop {
            let request = self.sqs.receive_message().queue_url(queue);
            let reply = request
                .max_number_of_messages(10)
                .visibility_timeout(3600)
                .send()
                .await?;
            if reply.messages().is_empty() {
                return Ok(bodies);
            }
            bodies.extend(
                reply
                    .messages
                    .into_iter()
                    .flatten()
                    .filter_map(|message| message.body),
            );
        }
    }

    /// Counts hidden messages too.
    pub async fn is_empty(&self, queue: &str) -> Result<bool> {
        let counts = [
            QueueAttributeName::ApproximateNumberOfMessages,
            QueueAttributeName::ApproximateNumberOfMessagesNotVisible,
        ];
        let attributes = self.queue_attributes(queue, &counts).await?;
        Ok(attributes.iter().all(|count| count == "0"))
    }

    async fn queue_attributes(
        &self,
        queue: &str,
        names: &[QueueAttributeName],
    ) -> Result<Vec<String>> {
        let request = self.sqs.get_queue_attributes().queue_url(queue);
        let reply = request
            .set_attribute_names(Some(names.to_vec()))
            .send()
            .await?;
        let mut found = reply.attributes.unwrap_or_default();
        names
            .iter()
            .map(|name| found.remove(name).with_context(|| format!("no {name}")))
            .collect()
    }
}

pub(super) async fn put(
    s3: &aws_sdk_s3::Client,
    bucket: &str,
    key: &str,
    content: impl Into<Vec<u8>>,
) -> Result<Value> {
    let content = content.into();
    let size = content.len();
    let request = s3.put_object().bucket(bucket).key(key);
    let put = request.body(content.into()).send().await?;
    Ok(
        serde_json::json!({"key": key, "size": size, "eTag": put.e_tag, "versionId": put.version_id}),
    )
}
