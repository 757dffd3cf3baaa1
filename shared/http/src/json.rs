//! JSON as vendors write it, read and written without floats.

use jiff::Timestamp;
use meterpost_core::{Decimal, write_json_text, write_time};
use meterpost_engine::vendor::{Item, Trouble};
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

/// Writes a record: its stored members, of which it has at least one, and then the others.
pub struct Object<'a>(&'a mut Vec<u8>);

impl<'a> Object<'a> {
    #[inline]
    pub fn begin(members: &[u8], out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        out.extend_from_slice(members);
        Self(out)
    }

    #[inline]
    pub fn text(&mut self, name: &str, text: &str) -> &mut Self {
        write_json_text(text, self.label(name));
        self
    }

    #[inline]
    pub fn number(&mut self, name: &str, number: Decimal) -> &mut Self {
        number.write(self.label(name));
        self
    }

    #[inline]
    pub fn time(&mut self, name: &str, time: Option<Timestamp>) -> &mut Self {
        if let Some(time) = time {
            let out = self.label(name);
            out.push(b'"');
            write_time(time, out);
            out.push(b'"');
        }
        self
    }

    #[inline]
    pub fn end(&mut self) {
        self.0.push(b'}');
    }

    /// Field names are letters, digits and `_`, so they need no escapes.
    #[inline]
    fn label(&mut self, name: &str) -> &mut Vec<u8> {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
        self.0
    }
}
