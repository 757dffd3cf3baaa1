//! Stages one batch from the function's queue. Each message succeeds or fails alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use aws_lambda_events::sqs::{SqsBatchResponse, SqsMessage};
use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry as Entry, MessageAttributeValue,
    SendMessageBatchRequestEntry,
};
use jiff::Timestamp;
use meterpost_engine::{Error, Message, Receipt};
use meterpost_formats::message_records;

use super::Function;
use super::files::{Allowance, OUT_OF_TIME, Taken};
use super::message::{Announced, Content, content};
use crate::failure::failed;
use crate::outbox::BATCH_MESSAGES_MAX;

/// Doubles with each receive, so that the queue's ten receives span about an hour.
const FIRST_WAIT_S: u64 = 5;
const WAIT_MAX: Duration = Duration::from_secs(900);
/// The attribute that counts how often news of a file has been put back.
const POSTPONED: &str = "meterpost-postponed";

/// Why a message stays in the queue.
enum Setback {
    /// Trying again will not help, so it is hurried on to the dead-letter queue.
    Unusable(String),
    Passing(String),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error {
            Error::WrongCall(reason) => Self::Unusable(reason),
            other => Self::Passing(other.to_string()),
        }
    }
}

struct Batch<'a> {
    function: &'a Function,
    messages: &'a [SqsMessage],
    /// By the message's place in the batch.
    setbacks: BTreeMap<usize, Setback>,
    /// A run was staged since the last wake.
    is_due: bool,
}

impl Function {
    pub(super) async fn take_batch(
        &self,
        messages: &[SqsMessage],
        deadline: Timestamp,
    ) -> Result<SqsBatchResponse> {
        // A failure could not be reported without an id, and the message would be deleted.
        let ids = messages.iter().map(|message| message.message_id.as_deref());
        let ids: Vec<_> = ids.collect::<Option<_>>().context(
            "these are not messages from SQS; send S3's notifications to the function's queue",
        )?;
        let allowance = Allowance::until(deadline);
        let contents: Vec<_> = messages.iter().map(content).collect();
        let mut batch = Batch {
            function: self,
            messages,
            setbacks: BTreeMap::new(),
            is_due: false,
        };
        let (mut streams, mut files) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (index, content) in contents.iter().enumerate() {
            let sorted = match content {
                Ok(Content::Files(announced)) => {
                    files.extend(announced.iter().map(|file| (index, file)));
                    Ok(())
                }
                Ok(Content::Records { stream, json }) => self
                    .read_records(ids[index], sent(&messages[index]), stream.as_deref(), json)
                    .map(|(stream, message)| {
                        streams.entry(stream).or_default().push((index, message))
                    }),
                Err(reason) => Err(reason.clone()),
            };
            if let Err(reason) = sorted {
                batch.setbacks.insert(index, Setback::Unusable(reason));
            }
        }
        for (stream, messages) in streams {
            batch.stage_records(stream, messages).await;
        }
        batch.stage_files(files, allowance).await;
        batch.wake().await;
        batch.return_failures().await;
        let mut reply = SqsBatchResponse::default();
        batch
            .setbacks
            .keys()
            .for_each(|&index| reply.add_failure(ids[index]));
        Ok(reply)
    }

    fn read_records<'a>(
        &'a self,
        id: &'a str,
        sent: Option<Timestamp>,
        stream: Option<&'a str>,
        json: &'a str,
    ) -> Result<(&'a str, Message<'a>), String> {
        let records = message_records(json).map_err(|refusal| refusal.reason)?;
        let streams: Vec<_> = self
            .engine
            .setup()
            .routes
            .keys()
            .map(String::as_str)
            .collect();
        let stream = match (stream, &streams[..]) {
            (Some(stream), _) | (None, &[stream]) => stream,
            (None, _) => {
                return Err(format!(
                    "the message needs the attribute `stream`; this function has {}",
                    serde_json::json!(streams)
                ));
            }
        };
        Ok((stream, Message { id, sent, records }))
    }
}

fn sent(message: &SqsMessage) -> Option<Timestamp> {
    Timestamp::from_millisecond(message.attributes.get("SentTimestamp")?.parse().ok()?).ok()
}

impl Batch<'_> {
    /// Each file comes with its message's place in the batch.
    async fn stage_files(&mut self, mut files: Vec<(usize, &Announced)>, allowance: Allowance) {
        let messages = self.messages;
        // What has waited longest gets the whole invocation. Otherwise small waits for nothing large.
        files.sort_by_key(|&(index, file)| {
            let waited = (receives(&messages[index]), postponements(&messages[index]));
            (Reverse(waited), file.is_large())
        });
        let mut postponed = BTreeSet::new();
        for (turn, (index, file)) in files.into_iter().enumerate() {
            if file.is_large() {
                self.wake().await;
            }
            let taken = (self.function).take_file(file, allowance, receives(&messages[index]));
            match taken.await {
                Ok(Taken::Run(receipt)) => self.is_due |= !receipt.is_finished(),
                Ok(Taken::Skipped) => {}
                // The first always uses up a receive, so no batch goes round for ever.
                Ok(Taken::Postponed) if turn == 0 => self.try_again(index, OUT_OF_TIME),
                Ok(Taken::Postponed) => drop(postponed.insert(index)),
                // Whatever kept a file from being read, its notification is sound.
                Err(error) => self.try_again(index, error),
            }
        }
        postponed.retain(|index| !self.setbacks.contains_key(index));
        self.put_back(postponed).await;
    }

    /// Sends copies in their place. A message that failed instead would use up one of its receives
    /// without having had a turn, and a long backlog would end in the dead-letter queue.
    async fn put_back(&mut self, indexes: BTreeSet<usize>) {
        let copies = indexes.iter().map(|&index| {
            let message = &self.messages[index];
            let count = MessageAttributeValue::builder()
                .data_type("Number")
                .string_value(postponements(message).saturating_add(1).to_string());
            SendMessageBatchRequestEntry::builder()
                .set_message_body(message.body.clone())
                .message_attributes(POSTPONED, count.build().expect("it has a type"))
        });
        let Function {
            stack, queue_url, ..
        } = self.function;
        if let Err(error) = stack.aws.send_messages(queue_url, copies.collect()).await {
            for index in indexes {
                self.try_again(index, &error);
            }
        }
    }

    fn try_again(&mut self, index: usize, reason: impl ToString) {
        self.setbacks
            .insert(index, Setback::Passing(reason.to_string()));
    }

    /// Makes one run of them, or one each where some message spoils that.
    async fn stage_records(&mut self, stream: &str, messages: Vec<(usize, Message<'_>)>) {
        let engine = &self.function.engine;
        let (indexes, messages): (Vec<_>, Vec<_>) = messages.into_iter().unzip();
        match engine.stage_messages(stream, &messages).await {
            Err(Error::WrongCall(_)) if messages.len() > 1 => {
                for (index, message) in indexes.into_iter().zip(messages) {
                    self.note(&[index], engine.stage_messages(stream, &[message]).await);
                }
            }
            staged => self.note(&indexes, staged),
        }
    }

    fn note(&mut self, indexes: &[usize], staged: meterpost_engine::Result<Receipt>) {
        match staged {
            Ok(receipt) => self.is_due |= !receipt.is_finished(),
            Err(error) => {
                let setbacks = indexes.iter().map(|&index| (index, error.clone().into()));
                self.setbacks.extend(setbacks);
            }
        }
    }

    async fn wake(&mut self) {
        if std::mem::take(&mut self.is_due) {
            self.function.wake(self.function.vendor, 0).await;
        }
    }

    /// Left alone, a failed message would stay hidden for as long as an invocation may last.
    async fn return_failures(&self) {
        let entries = self.setbacks.iter().map(|(&index, setback)| {
            let message = &self.messages[index];
            let (id, receives) = (message.message_id.as_deref(), receives(message));
            let wait_s = match setback {
                Setback::Unusable(reason) => {
                    tracing::warn!(message_id = id, receives, reason, "unusable message");
                    0
                }
                Setback::Passing(reason) => {
                    tracing::warn!(message_id = id, receives, reason, "message is tried again");
                    (FIRST_WAIT_S << receives.min(10)).min(WAIT_MAX.as_secs())
                }
            };
            Entry::builder()
                .id(index.to_string())
                .receipt_handle(message.receipt_handle.as_deref().unwrap_or_default())
                .visibility_timeout(wait_s as i32)
                .build()
                .expect("it has an id and a handle")
        });
        for entries in entries.collect::<Vec<_>>().chunks(BATCH_MESSAGES_MAX) {
            if let Err(error) = self.change_visibility(entries).await {
                return tracing::warn!(%error, "failed messages wait for the queue's time-out");
            }
        }
    }

    async fn change_visibility(&self, entries: &[Entry]) -> meterpost_engine::Result<()> {
        let sqs = self.function.stack.aws.sqs().await?;
        let request = (sqs.change_message_visibility_batch())
            .queue_url(&self.function.queue_url)
            .set_entries(Some(entries.to_vec()));
        let sent = request.send().await;
        sent.map(drop)
            .map_err(|error| failed("return messages to the queue", &error))
    }
}

fn receives(message: &SqsMessage) -> u32 {
    let count = message.attributes.get("ApproximateReceiveCount");
    count.and_then(|count| count.parse().ok()).unwrap_or(1)
}

fn postponements(message: &SqsMessage) -> u32 {
    let count = message.message_attributes.get(POSTPONED);
    count
        .and_then(|count| count.string_value.as_ref()?.parse().ok())
        .unwrap_or(0)
}
