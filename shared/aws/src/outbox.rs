//! Sends messages, such as `responses`, to an SQS queue.

use std::time::Duration;

use async_trait::async_trait;
use aws_config::Region;
use aws_sdk_sqs::types::SendMessageBatchRequestEntry as Entry;
use aws_sdk_sqs::types::builders::SendMessageBatchRequestEntryBuilder as Draft;
use futures::{StreamExt, TryStreamExt};
use meterpost_engine::ports::{MESSAGE_BYTES_MAX, Outbox, Outgoing};
use meterpost_engine::{Error, Result};

use crate::Aws;
use crate::failure::failed;

pub(crate) const BATCH_MESSAGES_MAX: usize = 10;
const BATCHES_AT_ONCE: usize = 16;
const ATTEMPTS: u32 = 4;

#[async_trait]
impl Outbox for Aws {
    async fn send(&self, queue: &str, messages: &[Outgoing<'_>]) -> Result<()> {
        let drafts = messages.iter().map(|message| {
            // JSON allows these two in a string, and SQS refuses them.
            let body = message
                .body
                .replace('\u{fffe}', "\\ufffe")
                .replace('\u{ffff}', "\\uffff");
            // Responses have no order, so each is a group of its own and none holds up another.
            let fifo_id = queue.ends_with(".fifo").then(|| message.id.to_owned());
            Entry::builder()
                .message_body(body)
                .set_message_group_id(fifo_id.clone())
                .set_message_deduplication_id(fifo_id)
        });
        self.send_messages(queue, drafts.collect()).await
    }
}

impl Aws {
    /// Each draft has a body, and no id yet.
    pub(crate) async fn send_messages(&self, queue: &str, drafts: Vec<Draft>) -> Result<()> {
        futures::stream::iter(batches(drafts))
            .map(Ok)
            .try_for_each_concurrent(BATCHES_AT_ONCE, |batch| self.send_batch(queue, batch))
            .await
    }

    async fn send_batch(&self, queue: &str, mut entries: Vec<Entry>) -> Result<()> {
        let action = format!("send messages to {queue}");
        let mut attempt = 1;
        loop {
            let request = self.sqs().await?.send_message_batch().queue_url(queue);
            let mut request = request.set_entries(Some(entries.clone())).customize();
            if let Some(region) = region_of(queue) {
                request = request.config_override(aws_sdk_sqs::Config::builder().region(region));
            }
            let reply = request
                .send()
                .await
                .map_err(|error| failed(&action, &error))?;
            let Some(worst) = reply.failed.iter().max_by_key(|entry| entry.sender_fault) else {
                return Ok(());
            };
            if worst.sender_fault || attempt == ATTEMPTS {
                let message = worst.message().unwrap_or_default();
                return Err(Error::store(
                    action,
                    format_args!("{}: {message}", worst.code),
                ));
            }
            entries.retain(|entry| reply.failed.iter().any(|failed| failed.id == entry.id));
            tokio::time::sleep(Duration::from_millis(50 << attempt)).await;
            attempt += 1;
        }
    }
}

/// The SDK calls its own region, whatever the queue's address says.
fn region_of(queue: &str) -> Option<Region> {
    let (region, rest) = queue.strip_prefix("https://sqs.")?.split_once('.')?;
    rest.starts_with("amazonaws.")
        .then(|| Region::new(region.to_owned()))
}

fn batches(drafts: Vec<Draft>) -> Vec<Vec<Entry>> {
    let mut batches = Vec::<Vec<Entry>>::new();
    let mut bytes = 0;
    for (index, draft) in drafts.into_iter().enumerate() {
        let entry = draft.id(index.to_string()).build();
        let entry = entry.expect("it has an id and a body");
        let length = entry.message_body.len();
        match batches.last_mut() {
            Some(batch)
                if batch.len() < BATCH_MESSAGES_MAX && bytes + length <= MESSAGE_BYTES_MAX =>
            {
                batch.push(entry);
                bytes += length;
            }
            _ => {
                batches.push(vec![entry]);
                bytes = length;
            }
        }
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_are_cut_by_count_and_by_size() {
        let large = "x".repeat(600_000);
        let bodies = [&["{}"; 12][..], &[large.as_str(); 2]].concat();
        let drafts = (bodies.into_iter()).map(|body| Entry::builder().message_body(body));
        let sizes: Vec<_> = batches(drafts.collect()).iter().map(Vec::len).collect();
        assert_eq!(sizes, [10, 3, 1]);
    }

    #[test]
    fn a_queue_is_called_in_its_own_region() {
        let queue = "https://sqs.eu-west-1.amazonaws.com/123456789012/outcomes";
        assert_eq!(region_of(queue), Some(Region::new("eu-west-1")));
        assert_eq!(
            region_of("http://127.0.0.1:4566/123456789012/outcomes"),
            None
        );
    }
}
