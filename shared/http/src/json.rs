//! JSON as vendors write it, read and written without floats.

use jiff::Timestamp;
use meterpost_core::{Decimal, write_time};
use meterpost_engine::vendor::{Item, Trouble};
use meterpost_formats::ObjectWriter;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::value::RawValue;

/// An id or a code, which may come as a string or as a number.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(input)?.get();
        match raw.as_bytes()[0] {
            b'"' => serde_json::from_str(raw).map(Text).map_err(Error::custom),
            b'{' | b'[' | b'n' => Err(Error::custom("expected text or a number")),
            _ => Ok(Text(raw.into())),
        }
    }
}

/// Text that is there and is not empty.
pub fn filled(text: Option<Text>) -> Option<String> {
    text.map(|text| text.0).filter(|text| !text.is_empty())
}

/// For `deserialize_with`: a number, quoted or not, to its last digit.
pub fn decimal<'de, D: Deserializer<'de>>(input: D) -> Result<Decimal, D::Error> {
    Text::deserialize(input)?.0.parse().map_err(Error::custom)
}

/// Reads the members of each item, which are stored without their braces.
pub fn read_members<T: DeserializeOwned>(items: &[Item<'_>]) -> Result<Vec<T>, Trouble> {
    let read = items
        .iter()
        .map(|item| serde_json::from_slice(&[b"{", item.members, b"}"].concat()));
    read.collect::<Result<_, _>>()
        .map_err(|error| Trouble::Impossible(format!("a stored record cannot be read: {error}")))
}

/// Reads a request that a log holds.
pub fn read_logged<'a, T: Deserialize<'a>>(body: &'a str) -> Result<T, String> {
    serde_json::from_str(body).map_err(|error| format!("a logged request cannot be read: {error}"))
}

/// Writes nothing for no time.
#[inline]
pub fn add_time(record: &mut ObjectWriter<'_>, name: &str, time: Option<Timestamp>) {
    if let Some(time) = time {
        let out = record.member(name);
        out.push(b'"');
        write_time(time, out);
        out.push(b'"');
    }
}
