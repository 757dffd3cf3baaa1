//! A stack's dead letters, in the same words wherever they are shown.

use meterpost_aws::DeadLetters;

use super::count;
use crate::context::shell_words;

pub fn dead_letters(queue: &DeadLetters) -> String {
    format!(
        "The {} function's dead-letter queue holds {} with usage that is not billed",
        queue.vendor,
        count(queue.messages, "message")
    )
}

/// The command that gives them to the function again.
pub fn redrive(queue: &DeadLetters) -> String {
    shell_words([
        "aws",
        "sqs",
        "start-message-move-task",
        "--source-arn",
        &queue.queue_arn,
    ])
}
