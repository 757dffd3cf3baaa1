//! Wall time that follows tokio's clock, and the vendors' ways of writing it.

use jiff::tz::Offset;
use jiff::{Timestamp, civil};
use tokio::time::Instant;

pub(crate) struct Clock {
    epoch: Timestamp,
    started: Instant,
}

impl Clock {
    pub(crate) fn starting_at(epoch: Timestamp) -> Self {
        Self {
            epoch,
            started: Instant::now(),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.epoch + self.started.elapsed()
    }
}

/// A time as a client wrote it, with the features that a vendor may refuse.
pub(crate) struct Written {
    pub instant: Timestamp,
    pub has_offset: bool,
    pub zulu: bool,
    pub fraction_digits: usize,
}

impl Written {
    /// A date, or a date and time without an offset, is taken in `zone`.
    pub(crate) fn parse(text: &str, zone: Offset) -> Option<Self> {
        if text.len() != 10 && text.as_bytes().get(10) != Some(&b'T') {
            return None;
        }
        let exact = text.parse::<Timestamp>().ok();
        let local = || {
            zone.to_timestamp(text.parse::<civil::DateTime>().ok()?)
                .ok()
        };
        let fraction = text.split_once('.').map_or("", |(_, rest)| rest);
        Some(Self {
            instant: exact.or_else(local)?,
            has_offset: exact.is_some(),
            zulu: text.ends_with('Z'),
            fraction_digits: fraction.bytes().take_while(u8::is_ascii_digit).count(),
        })
    }
}

pub(crate) fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
