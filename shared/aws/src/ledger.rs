//! The ledger in one DynamoDB table.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::types::{AttributeValue, Delete, Put, TransactWriteItem};
use meterpost_engine::ports::{Action, Change, Clock, Document, Expect, Ledger, Scan, SystemClock};
use meterpost_engine::{Error, Result};

use crate::Aws;
use crate::failure::failed;

// None of these is a reserved word, so expressions can name them directly.
const PARTITION: &str = "pk";
const ID: &str = "id";
const REVISION: &str = "revision";
const BODY: &str = "body";

/// The SDK does not repeat a transaction that met another one. The waits add up to 5 s at most.
const COMMIT_ATTEMPTS: u32 = 9;
const FIRST_WAIT_MS: u64 = 20;

type Item = HashMap<String, AttributeValue>;

pub(crate) struct Table {
    pub aws: Aws,
    pub name: String,
}

impl Table {
    fn action(&self, verb: &str) -> String {
        format!("{verb} the table {}", self.name)
    }

    fn document(&self, mut item: Item) -> Result<Document> {
        if let (
            Some(AttributeValue::S(id)),
            Some(AttributeValue::N(revision)),
            Some(AttributeValue::S(body)),
        ) = (item.remove(ID), item.remove(REVISION), item.remove(BODY))
            && let Ok(revision) = revision.parse()
        {
            return Ok(Document { id, revision, body });
        }
        Err(Error::Unreadable(format!(
            "the table {} holds an item that meterpost did not write",
            self.name
        )))
    }

    fn write(&self, change: &Change) -> TransactWriteItem {
        let (condition, values) = match change.expect {
            Expect::Anything => (None, None),
            Expect::Absent => (Some(format!("attribute_not_exists({ID})")), None),
            Expect::Revision(revision) => (
                Some(format!("{REVISION} = :revision")),
                Some(Item::from([(":revision".into(), number(revision))])),
            ),
        };
        let mut item = key(&change.partition, &change.id);
        let write = match &change.action {
            Action::Put { revision, body } => {
                item.extend([
                    (REVISION.into(), number(*revision)),
                    (BODY.into(), text(body)),
                ]);
                let put = Put::builder()
                    .table_name(&self.name)
                    .set_item(Some(item))
                    .set_condition_expression(condition)
                    .set_expression_attribute_values(values);
                TransactWriteItem::builder().put(put.build().expect("it has a table and an item"))
            }
            Action::Delete => {
                let delete = Delete::builder()
                    .table_name(&self.name)
                    .set_key(Some(item))
                    .set_condition_expression(condition)
                    .set_expression_attribute_values(values);
                TransactWriteItem::builder()
                    .delete(delete.build().expect("it has a table and a key"))
            }
        };
        write.build()
    }
}

#[async_trait]
impl Ledger for Table {
    /// A document is written several times, and billed by the kilobyte.
    fn inline_bytes_max(&self) -> usize {
        1536
    }

    async fn get(&self, partition: &str, id: &str) -> Result<Option<Document>> {
        let request = self.aws.dynamodb().await?.get_item().table_name(&self.name);
        let sent = request
            .set_key(Some(key(partition, id)))
            .consistent_read(true)
            .send()
            .await;
        let reply = sent.map_err(|error| failed(self.action("read"), &error))?;
        reply.item.map(|item| self.document(item)).transpose()
    }

    async fn scan(&self, partition: &str, scan: Scan<'_>) -> Result<Vec<Document>> {
        let mut start = scan.after.map(|id| key(partition, id));
        let mut documents = Vec::new();
        // A page also ends at 1 MB.
        while documents.len() < scan.limit {
            let request = (self.aws.dynamodb().await?.query())
                .table_name(&self.name)
                .key_condition_expression(format!("{PARTITION} = :partition"))
                .expression_attribute_values(":partition", text(partition))
                .set_exclusive_start_key(start)
                .scan_index_forward(!scan.descending)
                .limit(i32::try_from(scan.limit - documents.len()).unwrap_or(i32::MAX))
                .consistent_read(true);
            let page = request
                .send()
                .await
                .map_err(|error| failed(self.action("read"), &error))?;
            for item in page.items.unwrap_or_default() {
                documents.push(self.document(item)?);
            }
            start = page.last_evaluated_key.filter(|key| !key.is_empty());
            if start.is_none() {
                break;
            }
        }
        Ok(documents)
    }

    /// Even one change goes as a transaction, as only those take a token. Without it, a repeat
    /// after a lost reply would fail on its own write, or overwrite a later one.
    async fn commit(&self, changes: &[Change]) -> Result<bool> {
        if changes.is_empty() {
            return Ok(true);
        }
        let token = format!("{:016x}{:016x}", SystemClock.random(), SystemClock.random());
        let mut attempt = 1;
        loop {
            let request = (self.aws.dynamodb().await?.transact_write_items())
                .client_request_token(&token)
                .set_transact_items(Some(
                    changes.iter().map(|change| self.write(change)).collect(),
                ));
            let Err(error) = request.send().await else {
                return Ok(true);
            };
            match error.as_service_error().and_then(Setback::of) {
                Some(Setback::Unmet) => return Ok(false),
                Some(Setback::Busy) if attempt < COMMIT_ATTEMPTS => {}
                _ => return Err(failed(self.action("write"), &error)),
            }
            let wait_ms = SystemClock.random() % (FIRST_WAIT_MS << (attempt - 1));
            tokio::time::sleep(Duration::from_millis(wait_ms)).await;
            attempt += 1;
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Setback {
    /// An expectation does not hold.
    Unmet,
    Busy,
}

impl Setback {
    fn of(error: &TransactWriteItemsError) -> Option<Self> {
        let TransactWriteItemsError::TransactionCanceledException(cancelled) = error else {
            return error
                .is_transaction_in_progress_exception()
                .then_some(Self::Busy);
        };
        let has_reason = |codes: &[&str]| {
            let mut found = cancelled
                .cancellation_reasons()
                .iter()
                .filter_map(|reason| reason.code());
            found.any(|code| codes.contains(&code))
        };
        // Busy comes first: the other transaction may be this one's earlier attempt.
        if has_reason(&[
            "TransactionConflict",
            "ThrottlingError",
            "ProvisionedThroughputExceeded",
        ]) {
            return Some(Self::Busy);
        }
        has_reason(&["ConditionalCheckFailed"]).then_some(Self::Unmet)
    }
}

fn key(partition: &str, id: &str) -> Item {
    Item::from([(PARTITION.into(), text(partition)), (ID.into(), text(id))])
}

fn text(text: &str) -> AttributeValue {
    AttributeValue::S(text.into())
}

fn number(number: u64) -> AttributeValue {
    AttributeValue::N(number.to_string())
}
