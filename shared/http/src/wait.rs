//! How long a reply asks us to hold off.

use std::time::Duration;

use http::HeaderMap;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};

/// No vendor's quota has a longer window.
const WAIT_MAX: Duration = Duration::from_secs(24 * 3600);
const MINUTE: Duration = Duration::from_secs(60);

pub(crate) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

/// The longest of `Retry-After` and the time until a spent rate limit is filled again.
pub(crate) fn asked(headers: &HeaderMap, now: impl FnOnce() -> Timestamp) -> Option<Duration> {
    let text = |name| text(headers, name);
    let retry_after = text("retry-after").and_then(|after| {
        seconds(after).or_else(|| {
            // The server's own clock is the better base, as ours may be off.
            let now = text("date").and_then(date).unwrap_or_else(now);
            Some(
                date(after)?
                    .duration_since(now)
                    .try_into()
                    .unwrap_or_default(),
            )
        })
    });
    let spent = |name| text(name) == Some("0");
    let reset = spent("ratelimit-remaining")
        .then(|| text("ratelimit-reset").and_then(seconds).unwrap_or(MINUTE));
    let next_minute = spent("x-ratelimit-remaining-minute").then_some(MINUTE);
    retry_after
        .max(reset)
        .max(next_minute)
        .map(|wait| wait.min(WAIT_MAX))
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}

fn date(text: &str) -> Option<Timestamp> {
    DateTimeParser::new()
        .relaxed_weekday(true)
        .parse_timestamp(text)
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    type Header = (&'static str, &'static str);

    #[test]
    fn reads_each_way_of_asking() {
        let soon = ("retry-after", "Wed, 04 Mar 2026 10:01:30 GMT");
        let cases: [(&[Header], Option<u64>); 10] = [
            (&[], None),
            (&[("retry-after", "120")], Some(120)),
            (&[("retry-after", "-1")], None),
            (&[("retry-after", "99999999999")], Some(86_400)),
            (&[soon], Some(90)),
            (&[soon, ("date", "Wed, 04 Mar 2026 10:01:00 GMT")], Some(30)),
            (&[("retry-after", "Wed, 04 Mar 2026 09:00:00 GMT")], Some(0)),
            (
                &[("ratelimit-remaining", "7"), ("ratelimit-reset", "50")],
                None,
            ),
            (
                &[
                    ("ratelimit-remaining", "0"),
                    ("ratelimit-reset", "3000"),
                    ("retry-after", "5"),
                ],
                Some(3000),
            ),
            (&[("x-ratelimit-remaining-minute", "0")], Some(60)),
        ];
        for (pairs, expected) in cases {
            let headers = pairs
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect();
            let wait = asked(&headers, || "2026-03-04T10:00:00Z".parse().unwrap());
            assert_eq!(wait, expected.map(Duration::from_secs), "{pairs:?}");
        }
    }
}
