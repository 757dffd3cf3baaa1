//! The transport, with secrets taken out of all that comes back.

use std::{
    sync::{PoisonError, RwLock},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use meterpost_engine::{
    ports::TransportError,
    vendor::{Trouble, Wire},
};

use crate::{Reply, Request, scrub::Scrubber, wait};

/// Every request of a connection waits for its login, so that may not hang for long.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Line {
    pub(crate) wire: Wire,
    pub(crate) timeout: Duration,
    scrubber: RwLock<Scrubber>,
}

impl Line {
    pub(crate) fn new(wire: Wire, timeout: Duration) -> Self {
        Self {
            wire,
            timeout,
            scrubber: RwLock::default(),
        }
    }

    /// Masks `secret` in later replies and errors.
    pub fn hide(&self, secret: &str) {
        self.scrubber
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .hide(secret);
    }

    /// A header that carries `secret` after `prefix`.
    pub fn credential(
        &self,
        name: &'static str,
        prefix: &str,
        secret: &str,
    ) -> Result<HeaderMap, Trouble> {
        self.hide(secret);
        let unusable = |_| {
            Trouble::Blocked(
                "the credentials hold a character that cannot be sent, such as a line break".into(),
            )
        };
        let mut value = HeaderValue::try_from(format!("{prefix}{secret}")).map_err(unusable)?;
        value.set_sensitive(true);
        Ok(HeaderMap::from_iter([(
            http::HeaderName::from_static(name),
            value,
        )]))
    }

    /// A read that is part of logging in.
    pub async fn ask(&self, request: &Request, credentials: &HeaderMap) -> Result<Reply, Trouble> {
        self.ask_unscrubbed(request, credentials)
            .await
            .map(|response| self.scrubbed(response))
    }

    pub(crate) async fn ask_unscrubbed(
        &self,
        request: &Request,
        credentials: &HeaderMap,
    ) -> Result<http::Response<Bytes>, Trouble> {
        self.exchange(request, credentials, self.timeout.min(LOGIN_TIMEOUT))
            .await
            .map_err(passing)
    }

    pub(crate) async fn exchange(
        &self,
        request: &Request,
        credentials: &HeaderMap,
        timeout: Duration,
    ) -> Result<http::Response<Bytes>, TransportError> {
        let request = request.build(credentials).map_err(|error| {
            TransportError::NotSent(format!("cannot form the request: {error}"))
        })?;
        let scrub = |text: String| {
            self.scrub(text.as_bytes())
                .map_or(text, |clean| String::from_utf8_lossy(&clean).into())
        };
        self.wire
            .transport
            .exchange(request, timeout)
            .await
            .map_err(|error| match error {
                TransportError::NotSent(why) => TransportError::NotSent(scrub(why)),
                TransportError::MaybeSent(why) => TransportError::MaybeSent(scrub(why)),
            })
    }

    pub(crate) fn scrubbed(&self, response: http::Response<Bytes>) -> Reply {
        let (mut parts, body) = response.into_parts();
        for value in parts.headers.values_mut() {
            if let Some(clean) = self.scrub(value.as_bytes()) {
                *value = HeaderValue::try_from(clean).expect("a masked header is a header");
            }
        }
        Reply {
            status: parts.status.as_u16(),
            wait: wait::asked(&parts.headers, || self.wire.clock.now()),
            headers: parts.headers,
            body: self.scrub(&body).map_or(body, Bytes::from),
        }
    }

    fn scrub(&self, text: &[u8]) -> Option<Vec<u8>> {
        self.scrubber
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .scrub(text)
    }
}

pub(crate) fn passing(error: TransportError) -> Trouble {
    Trouble::Passing {
        reason: error.to_string(),
        wait: None,
    }
}
