//! Requests, replies, and JSON whose numbers stay text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::decimal::Decimal;
use crate::faults::Fault;
use crate::routes::Endpoint;

pub(crate) type Reply = http::Response<Bytes>;
/// Both sides are replies; `Err` lets a handler refuse early with `?`.
pub(crate) type Answer<T = Reply> = Result<T, Box<Reply>>;

/// One request on its way through the simulator.
pub(crate) struct Call {
    pub endpoint: &'static Endpoint,
    /// Counts requests in order of arrival.
    pub serial: u64,
    /// The decoded `{id}` of the path.
    pub id: String,
    pub uri: http::Uri,
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub fault: Fault,
    /// What the vendor counts concurrent requests by: a Zuora entity or an SRID.
    pub lane: String,
    /// When the work takes effect.
    pub lands: Instant,
}

impl Call {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn param(&self, name: &str) -> Option<&str> {
        self.params(name).next()
    }

    pub(crate) fn params<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.query
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// A whole-number parameter, or `None` if it is malformed or out of range.
    pub(crate) fn number(
        &self,
        name: &str,
        default: usize,
        range: impl std::ops::RangeBounds<usize>,
    ) -> Option<usize> {
        let number = self
            .param(name)
            .map_or(Some(default), |text| text.parse().ok());
        number.filter(|number| range.contains(number))
    }

    pub(crate) fn form(&self, name: &str) -> Option<Cow<'_, str>> {
        url::form_urlencoded::parse(&self.body)
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
    }

    /// Equal for two requests with the same address and body.
    pub(crate) fn fingerprint(&self) -> u64 {
        use std::hash::{DefaultHasher, Hash, Hasher};
        let mut hasher = DefaultHasher::new();
        (self.uri.path(), &self.query, &self.body).hash(&mut hasher);
        hasher.finish()
    }
}

pub(crate) fn reply(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Reply::new(body.into());
    *reply.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    reply
        .headers_mut()
        .insert("content-type", HeaderValue::from_static(content_type));
    reply
}

pub(crate) fn json(status: u16, body: impl Serialize) -> Reply {
    reply(
        status,
        "application/json",
        serde_json::to_vec(&body).expect("replies have text keys"),
    )
}

pub(crate) fn empty(status: u16) -> Reply {
    reply(status, "text/plain", "")
}

pub(crate) fn html(status: u16) -> Reply {
    reply(
        status,
        "text/html",
        format!("<html><body><h1>Error {status}</h1></body></html>"),
    )
}

pub(crate) fn set_header(reply: &mut Reply, name: &'static str, value: impl ToString) {
    if let Ok(value) = HeaderValue::try_from(value.to_string()) {
        reply.headers_mut().insert(name, value);
    }
}

pub(crate) fn uuid(kind: u32, number: u64) -> String {
    format!("{kind:08x}-0000-4000-8000-{number:012x}")
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The content of a JSON string, or `None` for any other value.
pub(crate) fn string(value: &RawValue) -> Option<Cow<'_, str>> {
    let json = value.get();
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') {
        serde_json::from_str(json).ok().map(Cow::Owned)
    } else {
        Some(Cow::Borrowed(inner))
    }
}

/// A string's content, or any other value as it was written.
pub(crate) fn text(value: &RawValue) -> Cow<'_, str> {
    string(value).unwrap_or(Cow::Borrowed(value.get()))
}

/// A JSON object as received, in order, without its nulls.
#[derive(Default)]
pub(crate) struct Object<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Object<'a> {
    pub(crate) fn parse(json: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    pub(crate) fn of(value: &'a RawValue) -> Option<Self> {
        serde_json::from_str(value.get()).ok()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| *value)
    }

    /// An empty value counts as a missing one.
    pub(crate) fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        self.get(name).map(text).filter(|text| !text.is_empty())
    }

    pub(crate) fn array(&self, name: &str) -> Option<Vec<&'a RawValue>> {
        serde_json::from_str(self.get(name)?.get()).ok()
    }

    /// Names the first field that is longer than its limit.
    pub(crate) fn too_long(&self, limits: &[(&str, usize)]) -> Option<String> {
        self.0.iter().find_map(|(name, value)| {
            let (_, limit) = limits.iter().find(|(field, _)| field == name)?;
            (value.get().len() > *limit && text(value).chars().count() > *limit)
                .then(|| format!("{name} is longer than {limit} characters"))
        })
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(8);
                while let Some((Text(name), value)) = map.next_entry::<Text, &RawValue>()? {
                    if value.get() != "null" {
                        members.push((name, value));
                    }
                }
                Ok(Object(members))
            }
        }
        deserializer.deserialize_map(Members)
    }
}

/// A JSON object to send. Unlike `serde_json::Value`, it holds decimals exactly.
#[derive(Default, Serialize)]
pub(crate) struct Fields(pub BTreeMap<String, Box<RawValue>>);

impl Fields {
    pub(crate) fn of(object: &Object) -> Self {
        Self(
            object
                .0
                .iter()
                .map(|(name, value)| (name.to_string(), (*value).to_owned()))
                .collect(),
        )
    }

    pub(crate) fn with(mut self, name: &str, value: impl Serialize) -> Self {
        let value = serde_json::value::to_raw_value(&value).expect("replies have text keys");
        self.0.insert(name.to_owned(), value);
        self
    }

    pub(crate) fn with_number(self, name: &str, number: Decimal) -> Self {
        self.with(
            name,
            RawValue::from_string(number.to_string()).expect("a decimal is a JSON number"),
        )
    }

    pub(crate) fn without_nulls(mut self) -> Self {
        self.0.retain(|_, value| value.get() != "null");
        self
    }
}
