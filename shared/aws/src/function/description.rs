//! What a function tells the command about itself.

use anyhow::Result;
use aws_sdk_sqs::types::QueueAttributeName as Attribute;

use super::Function;
use crate::digest::digests;
use crate::failure::failed;
use crate::inspection::{DeadLetters, Description, RELEASE};

/// Someone who is looking at the messages hides them for a while.
const COUNTS: [Attribute; 2] = [
    Attribute::ApproximateNumberOfMessages,
    Attribute::ApproximateNumberOfMessagesNotVisible,
];

impl Function {
    pub(super) async fn describe(&self) -> Result<Description> {
        let request = (self.stack.aws.sqs().await?.get_queue_attributes())
            .queue_url(&self.dead_letter_url)
            .set_attribute_names(Some(COUNTS.into()))
            .attribute_names(Attribute::QueueArn);
        let reply = request.send().await;
        let reply = reply.map_err(|error| failed("count the dead letters", &error))?;
        let mut attributes = reply.attributes.unwrap_or_default();
        let mut take = |name| attributes.remove(&name).unwrap_or_default();
        let [visible, hidden] = COUNTS.map(|name| take(name).parse::<u64>());
        Ok(Description {
            release: RELEASE.into(),
            streams: digests(&self.engine.setup().config)?,
            dead_letters: DeadLetters {
                vendor: self.vendor.into(),
                messages: visible? + hidden?,
                queue_arn: take(Attribute::QueueArn),
            },
        })
    }
}
