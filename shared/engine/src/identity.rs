//! Run ids, record keys and markers. All three are stored, and markers stand in vendors' books,
//! so none of these recipes may change.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds since 1970 and 21 random bits, so that ids sort by time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub(crate) u64);

const RANDOM_BITS: u32 = 21;
const SECOND: u64 = 1000 << RANDOM_BITS;

impl RunId {
    pub fn new(now: Timestamp, random: u64) -> Self {
        Self((now.as_millisecond() as u64) << RANDOM_BITS | random >> (64 - RANDOM_BITS))
    }

    pub fn time(self) -> Timestamp {
        Timestamp::from_millisecond((self.0 >> RANDOM_BITS) as i64).expect("43 bits are in range")
    }

    /// The folder of its logs and its receipt.
    pub fn date(self) -> jiff::civil::Date {
        Offset::UTC.to_datetime(self.time()).date()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{}-{:08x}",
            self.time().strftime("%Y%m%d-%H%M%S"),
            self.0 % SECOND
        )
    }
}

impl FromStr for RunId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (time, rest) = text.rsplit_once('-')?;
            let time = jiff::civil::DateTime::strptime("%Y%m%d-%H%M%S", time).ok()?;
            let seconds = u64::try_from(Offset::UTC.to_timestamp(time).ok()?.as_second()).ok()?;
            let rest = u64::from_str_radix(rest, 16)
                .ok()
                .filter(|rest| *rest < SECOND)?;
            Some(Self(seconds.checked_mul(SECOND)?.checked_add(rest)?))
        };
        parse().ok_or_else(|| {
            format!("`{text}` is no run id; one looks like 20260304-101500-0a1b2c3d")
        })
    }
}

/// 128 bits that stand for a record, a file or a marker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub [u8; 16]);

impl Key {
    /// Hashes parts for one purpose. Each is length-prefixed: `a-b`, `c` is not `a`, `b-c`.
    pub fn of(purpose: &str, parts: &[&[u8]]) -> Self {
        // One call on one buffer costs half of what blake3's incremental interface does.
        thread_local!(static BUFFER: std::cell::RefCell<Vec<u8>> = const { std::cell::RefCell::new(Vec::new()) });
        BUFFER.with_borrow_mut(|buffer| {
            buffer.clear();
            for part in std::iter::once(&purpose.as_bytes()).chain(parts) {
                buffer.extend_from_slice(&(part.len() as u32).to_le_bytes());
                buffer.extend_from_slice(part);
            }
            Self::from_hash(blake3::hash(buffer))
        })
    }

    pub fn from_hash(hash: blake3::Hash) -> Self {
        Self(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
    }

    /// A key made of 96 bits of this one and a count: a row of a file, or a repeat of a row.
    pub fn numbered(mut self, number: u32) -> Self {
        self.0[12..].copy_from_slice(&number.to_be_bytes());
        self
    }

    /// From a row's key, that of one of its records, and back. `part` is from
    /// [`push_record_part`](meterpost_core::push_record_part). The count stays as it is.
    #[inline]
    pub fn of_part(self, part: &[u8]) -> Self {
        match part {
            [] => self,
            _ => Self::from_value(self.value() ^ xxhash_rust::xxh3::xxh3_128(part) << 32),
        }
    }

    pub fn number(self) -> u32 {
        self.value() as u32
    }

    pub fn value(self) -> u128 {
        u128::from_be_bytes(self.0)
    }

    pub fn from_value(value: u128) -> Self {
        Self(value.to_be_bytes())
    }

    /// What a user's own marker claims. A vendor may compare markers without regard to case.
    pub fn of_users_marker(marker: &str) -> Self {
        Self::of("marker", &[marker.to_lowercase().as_bytes()])
    }
}

/// The key of a file's row 0 under `key: source`. The other rows differ only in their number.
pub fn source_stem(first_name: &str, content: Key) -> Key {
    Key::of("source", &[first_name.as_bytes(), &content.0]).numbered(0)
}

/// The key of a row under `key: [fields]`. `values` are as from [`key_bytes`](meterpost_core::key_bytes).
#[inline]
pub fn key_of_values(first_name: &str, values: &[u8]) -> Key {
    Key::of("key", &[first_name.as_bytes(), values])
}

/// Marks a content key as mended in the source. It keeps keys in order, as no count is this high.
pub fn mended_key(key: Key) -> Key {
    key.numbered(key.number() | 1 << 31)
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:032x}", self.value())
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut key = Self::default();
        if text.len() == 32 && faster_hex::hex_decode(text.as_bytes(), &mut key.0).is_ok() {
            return Ok(key);
        }
        Err(format!("`{text}` is not 32 hexadecimal digits"))
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() {
            out.collect_str(self)
        } else {
            out.serialize_bytes(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        if input.is_human_readable() {
            return String::deserialize(input)?
                .parse()
                .map_err(serde::de::Error::custom);
        }
        <&[u8]>::deserialize(input)?
            .try_into()
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

impl Serialize for RunId {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for RunId {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

/// Makes and reads one stream's markers: `mp`, 8 digits for the stream, `-` and the key.
#[derive(Debug, Clone)]
pub struct Markers {
    prefix: String,
}

impl Markers {
    pub const LENGTH: usize = 43;

    pub fn new(first_name: &str) -> Self {
        Self {
            prefix: format!(
                "mp{:08x}-",
                Key::of("stream", &[first_name.as_bytes()]).number()
            ),
        }
    }

    pub fn write(&self, key: Key, out: &mut String) {
        out.push_str(&self.prefix);
        out.push_str(faster_hex::hex_encode(&key.0, &mut [0; 32]).expect("two digits a byte"));
    }

    /// For a key that a correction has freed. `generation` differs each time that happens.
    pub fn renew(generation: u32, marker: &mut String) {
        marker.push('-');
        marker.push_str(&generation.to_string());
    }

    /// 0 if it was never renewed.
    pub fn generation(marker: &str) -> u32 {
        Self::split(marker).1
    }

    fn split(marker: &str) -> (&str, u32) {
        let renewed = marker.split_at_checked(Self::LENGTH);
        let renewed =
            renewed.and_then(|(plain, rest)| Some((plain, rest.strip_prefix('-')?.parse().ok()?)));
        renewed.unwrap_or((marker, 0))
    }

    /// Whether a marker has the form of these, whichever stream it is from.
    pub fn is_any_streams(marker: &str) -> bool {
        let marker = Self::split(marker).0.to_ascii_lowercase();
        let parts = marker
            .strip_prefix("mp")
            .and_then(|rest| rest.split_once('-'));
        parts.is_some_and(|(stream, key)| {
            stream.len() == 8
                && stream.bytes().all(|digit| digit.is_ascii_hexdigit())
                && key.parse::<Key>().is_ok()
        })
    }

    /// The key in a marker, if the marker is one of this stream's.
    pub fn read(&self, marker: &str) -> Option<Key> {
        Self::split(marker)
            .0
            .to_ascii_lowercase()
            .strip_prefix(&self.prefix)?
            .parse()
            .ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn run_ids_read_back_and_sort_by_time_as_text() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut ids: Vec<RunId> = (0..500)
            .map(|_| {
                let time = Timestamp::from_millisecond(1_800_000_000_000 + random.i64(0..5_000));
                RunId::new(time.unwrap(), random.u64(..))
            })
            .collect();
        ids.sort();
        assert!(ids.iter().map(RunId::to_string).is_sorted());
        for id in ids {
            assert_eq!(id.to_string().parse(), Ok(id));
        }
    }

    #[test]
    fn parts_do_not_run_together() {
        assert_ne!(
            Key::of("key", &[b"a-b", b"c"]),
            Key::of("key", &[b"a", b"b-c"])
        );
    }

    #[test]
    fn markers_keep_their_stored_form() {
        let (markers, key) = (
            Markers::new("api-calls"),
            Key::of("key", &[b"api-calls", b"\x02e1"]),
        );
        let mut marker = String::new();
        markers.write(key, &mut marker);
        assert_eq!(marker, "mp0e5503d3-620211d81f9006311cac0e09143a37c6");
        assert_eq!(marker.len(), Markers::LENGTH);
        assert_eq!(markers.read(&marker.to_uppercase()), Some(key));
        assert_eq!(Markers::new("other").read(&marker), None);
        Markers::renew(12, &mut marker);
        assert!(marker.ends_with("c6-12") && Markers::is_any_streams(&marker));
        assert_eq!(
            (markers.read(&marker), Markers::generation(&marker)),
            (Some(key), 12)
        );
    }

    #[test]
    fn the_keys_of_a_rows_records_keep_their_stored_form() {
        let row = Key::of("key", &[b"api-calls", b"\x02e1"]);
        let mut part = Vec::new();
        let period = Timestamp::from_second(1_772_578_800).ok();
        meterpost_core::push_record_part(Some("input"), period, &mut part);
        assert_eq!(
            row.of_part(&part).to_string(),
            "a9d8b457e8fd11834d2bc00b143a37c6"
        );
        assert_eq!(row.of_part(&part).of_part(&part), row);
        assert_eq!(row.of_part(&[]), row);
    }
}
