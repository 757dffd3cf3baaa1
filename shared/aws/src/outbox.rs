//! `responses`, sent to an SQS queue.

use std::time::Duration;

use async_trait::async_trait;
use aws_config::Region;
use aws_sdk_sqs::types::SendMessageBatchRequestEntry as Entry;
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
        futures::stream::iter(batches(messages, queue.ends_with(".fifo")))
            .map(Ok)
            .try_for_each_concurrent(BATCHES_AT_ONCE, |batch| self.send_batch(queue, batch))
            .await
    }
}

impl Aws {
    async fn send_batch(&self, queue: &str, mut entries: Vec<Entry>) -> Result<()> {
        let (action, mut attempt) = (format!("send responses to {queue}"), 1);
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

fn batches(messages: &[Outgoing<'_>], fifo: bool) -> Vec<Vec<Entry>> {
    let (mut batches, mut bytes) = (Vec::<Vec<Entry>>::new(), 0);
    for (index, message) in messages.iter().enumerate() {
        // JSON allows these two in a string, and SQS refuses them.
        let body = message
            .body
            .replace('\u{fffe}', "\\ufffe")
            .replace('\u{ffff}', "\\uffff");
        let length = body.len();
        // Responses have no order, so each is a group of its own and none holds up another.
        let fifo_id = fifo.then(|| message.id.to_owned());
        let entry = Entry::builder()
            .id(index.to_string())
            .message_body(body)
            .set_message_group_id(fifo_id.clone())
            .set_message_deduplication_id(fifo_id)
            .build()
            .expect("it has an id and a body");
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
        let messages: Vec<_> = bodies
            .iter()
            .map(|body| Outgoing { id: "a", body })
            .collect();
        let sizes: Vec<_> = batches(&messages, false).iter().map(Vec::len).collect();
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
