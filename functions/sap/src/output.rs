//! What a query adds to its records. Existing consumers read these names, as they are spelled here.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::HeaderMap;
use meterpost_engine::vendor::{Answer, Attempt};
use meterpost_http::Reply;
use serde_json::{Value, value::RawValue};

use crate::client::Failure;

/// Leaves room for the record itself within the 1 MiB that the next stream reads.
pub const RESPONSE_BYTES_MAX: usize = 900 << 10;

pub struct Output {
    /// The reply to the first request, for its status and headers.
    pub first: Reply,
    /// JSON on one line.
    pub response: Vec<u8>,
}

pub fn too_large(reply: Reply) -> Failure {
    Failure::refused(
        reply,
        format!(
            "the result is larger than the limit of {} KiB; narrow it with `params`",
            RESPONSE_BYTES_MAX >> 10
        ),
    )
}

impl Output {
    pub fn into_attempt(self, request: &[u8], nest_under: Option<String>) -> Attempt {
        let response = Bytes::from(self.response);
        let members = [
            (
                "SAPSBSQueryStatusCode",
                self.first.status.to_string().into(),
            ),
            (
                "SAPSBQueryResponseHeaders",
                headers(&self.first.headers).to_string().into(),
            ),
            ("SAPSBQueryResponse", response.clone()),
            ("SAPSBQueryRequest", Bytes::copy_from_slice(request)),
        ];
        let members = match nest_under {
            Some(name) => {
                let labelled =
                    members.map(|(name, value)| [b"\"", name.as_bytes(), b"\":", &value].concat());
                vec![(
                    name,
                    [b"{", &labelled.join(&b',')[..], b"}"].concat().into(),
                )]
            }
            None => members.map(|(name, value)| (name.into(), value)).into(),
        };
        Reply {
            body: response,
            ..self.first
        }
        .into_attempt(Answer::Enriched(members))
    }
}

fn headers(headers: &HeaderMap) -> Value {
    let mut texts = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in headers
        .iter()
        .filter(|(name, _)| !name.as_str().contains("cookie"))
    {
        texts
            .entry(name.as_str())
            .or_default()
            .push(String::from_utf8_lossy(value.as_bytes()));
    }
    let typed = |text: String| {
        // A consumer may hold numbers as doubles, which would change a longer one.
        let number = text
            .parse::<i64>()
            .ok()
            .filter(|number| text.len() <= 15 && number.to_string() == text);
        number.map_or(text.into(), Value::from)
    };
    texts
        .into_iter()
        .map(|(name, values)| (name, typed(values.join(", "))))
        .collect()
}

/// Drops the space between tokens and touches nothing else, so that numbers keep their digits.
pub fn one_line(json: &RawValue) -> Vec<u8> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let keeps = |byte: &u8| {
        is_quoted ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_quoted || !byte.is_ascii_whitespace()
    };
    json.get().bytes().filter(keeps).collect()
}
