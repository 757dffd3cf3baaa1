//! Keeps credentials out of replies, as gateways and error pages repeat what they were sent.

use std::collections::VecDeque;

use memchr::memmem::Finder;

use crate::escape;

const MASK: &[u8] = b"[hidden]";

/// Shorter text is no vendor's credential, and masking it would garble ids and codes.
const SECRET_BYTES_MIN: usize = 6;

/// Room for the current credentials and for those that requests in flight still carry.
const SPELLINGS_MAX: usize = 32;

#[derive(Default)]
pub(crate) struct Scrubber {
    spellings: VecDeque<Finder<'static>>,
}

impl Scrubber {
    pub fn hide(&mut self, secret: &str) {
        if secret.len() < SECRET_BYTES_MIN {
            return;
        }
        let json = serde_json::Value::from(secret).to_string();
        let json = &json[1..json.len() - 1];
        for spelling in [
            secret,
            json,
            &json.replace('/', "\\/"),
            &json.replace('=', "\\u003d"),
            &escape(secret),
        ] {
            self.spellings
                .retain(|known| known.needle() != spelling.as_bytes());
            self.spellings
                .push_front(Finder::new(spelling).into_owned());
        }
        self.spellings.truncate(SPELLINGS_MAX);
    }

    /// `None` if `text` holds no secret.
    pub fn scrub(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut found: Vec<_> = self
            .spellings
            .iter()
            .flat_map(|spelling| {
                spelling
                    .find_iter(text)
                    .map(|start| (start, start + spelling.needle().len()))
            })
            .collect();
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
        scrubber.hide("ab/c\"d+e=");
        scrubber.hide("token-1");
        scrubber.hide("token-12");
        for spelled in [
            "ab/c\"d+e=",
            r#"ab/c\"d+e="#,
            r#"ab\/c\"d+e="#,
            r#"ab/c\"d+e\u003d"#,
            "ab%2Fc%22d%2Be%3D",
            "token-12",
        ] {
            let clean = scrubber.scrub(format!("<{spelled}> and {spelled}").as_bytes());
            assert_eq!(
                clean.as_deref(),
                Some(&b"<[hidden]> and [hidden]"[..]),
                "{spelled}"
            );
        }
        assert_eq!(scrubber.scrub(b"nothing here"), None);
    }
}
