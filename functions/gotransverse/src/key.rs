//! An event's key, `reference_id` with `sequence_id`, as the one text that is its marker.
//! Markers are stored, so this recipe may not change.

use std::borrow::Cow;

/// For a stream that maps no `sequence_id`: Gotransverse may check only keys that have both parts.
pub const CONSTANT_SEQUENCE: &str = "1";

/// Gotransverse states no length, and may cut a longer key, so that two events would share one.
pub const PART_CHARS_MAX: usize = 50;

/// Such a reference is unique by itself, and a `sequence_id` beside it is an ordinary field.
pub fn is_made_by_engine(reference: &str) -> bool {
    meterpost_engine::Markers::is_any_streams(reference)
}

/// `reference#sequence`, or the reference alone where that says as much.
pub fn join<'a>(reference: &'a str, sequence: &str) -> Cow<'a, str> {
    if sequence == CONSTANT_SEQUENCE && !reference.contains('#') || is_made_by_engine(reference) {
        return reference.into();
    }
    format!(
        "{reference}#{}",
        sequence.replace('%', "%25").replace('#', "%23")
    )
    .into()
}

pub fn split(marker: &str) -> (&str, Cow<'_, str>) {
    match marker.rsplit_once('#') {
        Some((reference, sequence)) => (
            reference,
            sequence.replace("%23", "#").replace("%25", "%").into(),
        ),
        None => (marker, CONSTANT_SEQUENCE.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_comes_back_from_its_marker() {
        let parts = ["a", "1", "#", "a#1", "#1", "%23", "%", "%2523", "é#", "1#1"];
        for reference in parts {
            for sequence in parts {
                assert_eq!(
                    split(&join(reference, sequence)),
                    (reference, sequence.into())
                );
            }
        }
    }

    #[test]
    fn knows_the_engines_markers() {
        let marker = format!("mp0123abcd-{}", "0f".repeat(16));
        assert_eq!(marker.len(), meterpost_engine::Markers::LENGTH);
        assert_eq!(join(&marker, "7"), marker);
        assert_eq!(join("mp0123abcd-0f", "7"), "mp0123abcd-0f#7");
    }
}
