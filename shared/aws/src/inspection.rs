//! What only a stack's functions know: the configuration that they bill under, and their dead letters.

use std::collections::BTreeSet;

use aws_sdk_lambda::error::ProvideErrorMetadata;
use aws_sdk_lambda::primitives::Blob;
use meterpost_engine::{Error, Result, Setup};
use serde::{Deserialize, Serialize};

use crate::Stack;
use crate::digest::{Digests, digests};
use crate::stack::NOT_FOUND;

pub(crate) const RELEASE: &str = env!("CARGO_PKG_VERSION");
const DESCRIBE: &str = r#"{"describe":{}}"#;
const STREAMS_NAMED_MAX: usize = 5;

/// A function's answer to [`DESCRIBE`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    pub release: String,
    pub streams: Digests,
    pub dead_letters: DeadLetters,
}

/// Messages, or news of files, that a function has given up on. Their usage is not billed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeadLetters {
    pub vendor: String,
    /// As near as SQS counts them.
    pub messages: u64,
    pub queue_arn: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Inspection {
    /// How the local configuration differs from the deployed one.
    pub difference: Option<String>,
    /// Only the queues that hold any.
    pub dead_letters: Vec<DeadLetters>,
    /// Why a function gave no answer, so that the other two may be incomplete.
    pub unanswered: Option<String>,
}

impl Inspection {
    pub fn dead_messages(&self) -> u64 {
        self.dead_letters.iter().map(|queue| queue.messages).sum()
    }
}

impl Stack {
    /// Asks every function, as a deploy that is under way changes one at a time.
    pub async fn inspect(&self, setup: &Setup) -> Result<Inspection> {
        let local = digests(&setup.config)?;
        let asked = setup.vendors.iter().map(|vendor| self.describe(vendor));
        let answers = futures::future::join_all(asked).await;
        let mut answers = answers.into_iter().filter_map(Result::transpose).peekable();
        let mut inspection = Inspection::default();
        if answers.peek().is_none() {
            inspection.unanswered = Some(format!("the stack `{}` has no functions", self.name));
        }
        for answer in answers {
            match answer {
                Ok(deployed) => {
                    let found = self.difference(&local, &deployed);
                    inspection.difference = inspection.difference.or(found);
                    if deployed.dead_letters.messages > 0 {
                        inspection.dead_letters.push(deployed.dead_letters);
                    }
                }
                Err(error) => inspection.unanswered = Some(error.to_string()),
            }
        }
        Ok(inspection)
    }

    /// `None`: that function is turned off.
    async fn describe(&self, vendor: &str) -> Result<Option<Description>> {
        let name = self.function_name(vendor);
        let request = self.aws.lambda().await?.invoke().function_name(&name);
        let answer = match request.payload(Blob::new(DESCRIBE)).send().await {
            Ok(reply) => reply.payload.unwrap_or_default().into_inner(),
            Err(error) if error.code() == NOT_FOUND => return Ok(None),
            Err(error) => return Err(self.function_failed("ask", vendor, &error)),
        };
        serde_json::from_slice(&answer).map_err(|_| {
            Error::store(
                format_args!("ask the function {name}, which is broken or of an earlier release"),
                String::from_utf8_lossy(&answer),
            )
        })
    }

    fn difference(&self, local: &Digests, deployed: &Description) -> Option<String> {
        if deployed.release != RELEASE {
            return Some(format!(
                "the stack `{}` runs meterpost {}, and this command is {RELEASE}",
                self.name, deployed.release
            ));
        }
        let streams = local.keys().chain(deployed.streams.keys());
        let differing: BTreeSet<_> = streams
            .filter(|stream| local.get(*stream) != deployed.streams.get(*stream))
            .collect();
        let named = differing.iter().take(STREAMS_NAMED_MAX);
        let mut named: Vec<_> = named.map(|stream| format!("`{stream}`")).collect();
        named.extend((differing.len() > STREAMS_NAMED_MAX).then(|| "and more".into()));
        (!named.is_empty()).then(|| {
            format!(
                "this configuration differs from the one deployed to the stack `{}`, in stream {}",
                self.name,
                named.join(", ")
            )
        })
    }
}
