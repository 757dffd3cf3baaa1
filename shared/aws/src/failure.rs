//! Says why an AWS call failed. The SDK's own `Display` stops at "service error".

use std::error::Error as StdError;
use std::fmt::Display;

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use meterpost_engine::Error;

pub(crate) fn failed<E>(action: impl Display, error: &SdkError<E>) -> Error
where
    E: ProvideErrorMetadata + StdError + 'static,
{
    let cause = match (error.code(), error.message(), error.raw_response()) {
        (Some(code), Some(message), _) => format!("{code}: {message}"),
        (Some(code), None, _) => code.into(),
        (None, _, Some(reply)) => format!("HTTP {}: {}", reply.status().as_u16(), chain(error)),
        (None, _, None) => chain(error),
    };
    Error::store(action, cause)
}

/// An error with its causes.
pub(crate) fn chain(error: &(dyn StdError + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let mut causes: Vec<_> = causes.map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}
