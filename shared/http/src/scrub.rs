//! Keeps credentials out of replies, as gateways and error pages repeat what they were sent.

use std::collections::VecDeque;

use memchr::memmem::Finder;

const MASK: &[u8] = b"[hidden]";

/// Shorter text is no vendor's credential, and masking it would garble ids and codes.
const SECRET_BYTES_MIN: usize = 6;

/// Room for the current credentials and for those that requests in flight still carry.
const SECRETS_MAX: usize = 12;

const ENTITIES: [(&str, u8); 5] = [
    ("amp", b'&'),
    ("lt", b'<'),
    ("gt", b'>'),
    ("quot", b'"'),
    ("apos", b'\''),
];

#[derive(Default)]
pub(crate) struct Scrubber {
    secrets: VecDeque<Secret>,
}

struct Secret {
    bytes: Vec<u8>,
    /// The letters and digits that it starts with, which no escaping changes.
    start: Finder<'static>,
}

impl Secret {
    /// The length of this secret at the start of `text`, with any of its bytes escaped.
    fn length_in(&self, text: &[u8]) -> Option<usize> {
        if text.starts_with(&self.bytes) {
            return Some(self.bytes.len());
        }
        self.bytes
            .iter()
            .try_fold(0, |at, &byte| match unescape(&text[at..]) {
                Some((meant, length)) if meant == byte => Some(at + length),
                _ => (text.get(at) == Some(&byte)).then_some(at + 1),
            })
    }
}

/// The byte that an escape of JSON, of a URL or of HTML stands for, and the escape's length.
fn unescape(text: &[u8]) -> Option<(u8, usize)> {
    let number = |digits, radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    match text {
        [b'\\', b'u', rest @ ..] => Some((number(rest.get(..4)?, 16)?, 6)),
        [b'\\', byte, ..] => Some((*byte, 2)),
        [b'%', rest @ ..] => Some((number(rest.get(..2)?, 16)?, 3)),
        [b'&', rest @ ..] => {
            let name = &rest[..rest.iter().take(8).position(|&byte| byte == b';')?];
            let byte = match name {
                [b'#', b'x' | b'X', digits @ ..] => number(digits, 16)?,
                [b'#', digits @ ..] => number(digits, 10)?,
                _ => {
                    ENTITIES
                        .iter()
                        .find(|(known, _)| known.as_bytes() == name)?
                        .1
                }
            };
            Some((byte, name.len() + 2))
        }
        _ => None,
    }
}

impl Scrubber {
    pub fn hide(&mut self, secret: &str) {
        let bytes = secret.as_bytes().to_vec();
        if bytes.len() < SECRET_BYTES_MIN {
            return;
        }
        let plain = bytes.iter().take_while(|byte| byte.is_ascii_alphanumeric());
        let start = Finder::new(&bytes[..plain.count()]).into_owned();
        self.secrets.retain(|known| known.bytes != bytes);
        self.secrets.push_front(Secret { bytes, start });
        self.secrets.truncate(SECRETS_MAX);
    }

    /// `None` if `text` holds no secret.
    pub fn scrub(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut found = Vec::new();
        for secret in &self.secrets {
            let mut from = 0;
            while let Some(offset) = text.get(from..).and_then(|rest| secret.start.find(rest)) {
                let start = from + offset;
                let length = secret.length_in(&text[start..]);
                found.extend(length.map(|length| (start, start + length)));
                from = start + length.unwrap_or(1);
            }
        }
        if found.is_empty() {
            return None;
        }
        found.sort_unstable();
        let (mut clean, mut done) = (Vec::new(), 0);
        for (start, end) in found {
            if start >= done {
                clean.extend_from_slice(&text[done..start]);
                clean.extend_from_slice(MASK);
            }
            done = done.max(end);
        }
        clean.extend_from_slice(&text[done..]);
        Some(clean)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_a_secret_however_it_is_spelled() {
        let mut scrubber = Scrubber::default();
        for secret in ["ab/c\"d+e=", "token-1", "token-12", "+100%25sure"] {
            scrubber.hide(secret);
        }
        for spelled in [
            "ab/c\"d+e=",
            r#"ab/c\"d+e="#,
            r#"ab\/c\"d+e\u003d"#,
            r"ab/c\u0022d\u002Be=",
            "ab%2Fc%22d%2Be%3D",
            "ab%2fc%22d+e%3d",
            "ab&#x2F;c&quot;d&#43;e=",
            "token-12",
            "+100%25sure",
            "%2B100%2525sure",
        ] {
            let clean = scrubber.scrub(format!("<{spelled}> a{spelled}").as_bytes());
            assert_eq!(
                clean.as_deref(),
                Some(&b"<[hidden]> a[hidden]"[..]),
                "{spelled}"
            );
        }
        for harmless in ["nothing here", "ab/c", "ab%2", r"ab\u00", "ab&#", ""] {
            assert_eq!(scrubber.scrub(harmless.as_bytes()), None);
        }
    }
}
