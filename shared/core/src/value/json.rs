//! Values as they go on the wire.

use jiff::{Timestamp, tz::Offset};

/// Appends `text` as a JSON string, quotes included.
#[inline]
pub fn write_json_text(text: &str, out: &mut Vec<u8>) {
    if needs_escapes(text.as_bytes()) {
        serde_json::to_writer(out, text).expect("writing text to memory cannot fail");
    } else {
        out.reserve(text.len() + 2);
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

/// Looks at eight bytes at a time, as most texts are too short for the compiler's own vectors.
#[inline]
fn needs_escapes(text: &[u8]) -> bool {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    let Some(last) = text.last_chunk() else {
        return text
            .iter()
            .any(|byte| matches!(byte, ..0x20 | b'"' | b'\\'));
    };
    let below = |word: u64, limit: u64| word.wrapping_sub(EACH * limit) & !word;
    let marks = |bytes: &[u8; 8]| {
        let word = u64::from_le_bytes(*bytes);
        let equal = |byte: u8| below(word ^ (EACH * u64::from(byte)), 1);
        below(word, 0x20) | equal(b'"') | equal(b'\\')
    };
    let words = text.as_chunks().0.iter();
    words.fold(marks(last), |found, word| found | marks(word)) & (EACH * 0x80) != 0
}

/// Appends `2026-03-04T10:00:00+00:00`, without quotes, with milliseconds unless they are zero.
///
/// The year is 0 or later, as that of every mapped time is.
pub fn write_time(time: Timestamp, out: &mut Vec<u8>) {
    let civil = Offset::UTC.to_datetime(time);
    let mut text = *b"0000-00-00T00:00:00.000";
    let year = civil.year().unsigned_abs();
    let millisecond = civil.millisecond().unsigned_abs();
    let pairs = [
        (0, (year / 100) as u8),
        (2, (year % 100) as u8),
        (5, civil.month() as u8),
        (8, civil.day() as u8),
        (11, civil.hour() as u8),
        (14, civil.minute() as u8),
        (17, civil.second() as u8),
        (20, (millisecond / 10) as u8),
    ];
    for (at, pair) in pairs {
        text[at] += pair / 10;
        text[at + 1] += pair % 10;
    }
    text[22] += (millisecond % 10) as u8;
    out.extend_from_slice(if millisecond == 0 { &text[..19] } else { &text });
    out.extend_from_slice(b"+00:00");
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_character_at_each_place_is_written_as_serde_writes_it() {
        for (length, odd) in
            (0..20).flat_map(|length| ('\0'..='\u{ff}').map(move |odd| (length, odd)))
        {
            for place in 0..=length {
                let (mut text, mut written) = ("a".repeat(length), Vec::new());
                text.insert(place, odd);
                super::write_json_text(&text, &mut written);
                assert_eq!(written, serde_json::to_vec(&text).unwrap());
            }
        }
    }
}
