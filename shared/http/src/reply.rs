//! A vendor's reply, and what its status means wherever the vendor says nothing more.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use bytestring::ByteString;
use http::HeaderMap;
use meterpost_engine::vendor::{Answer, Attempt, Trouble};
use serde::Deserialize;

use crate::wait;

const EXCERPT_CHARS_MAX: usize = 400;

/// It holds no secret.
#[derive(Debug, Clone, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub wait: Option<Duration>,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Bytes>) -> Self {
        Self {
            status,
            body: body.into(),
            ..Self::default()
        }
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        wait::text(&self.headers, name)
    }

    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        // Checking the whole text at once is quicker than checking each string in it.
        serde_json::from_str(str::from_utf8(&self.body).ok()?).ok()
    }

    /// A text from [`Self::json`], which is not copied if that has lent it.
    #[inline]
    pub fn keep(&self, text: Cow<'_, str>) -> ByteString {
        match text {
            Cow::Borrowed(text) => {
                ByteString::try_from(self.body.slice_ref(text.as_bytes())).expect("it is text")
            }
            Cow::Owned(text) => text.into(),
        }
    }

    /// The body of a read that worked.
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Trouble> {
        self.is_success()
            .then(|| self.json())
            .flatten()
            .ok_or_else(|| self.trouble())
    }

    /// The status and the start of the body, on one line.
    pub fn describe(&self) -> String {
        let start =
            String::from_utf8_lossy(&self.body[..self.body.len().min(4 * EXCERPT_CHARS_MAX)]);
        let words = start
            .split(|char: char| char.is_whitespace() || char.is_control())
            .filter(|word| !word.is_empty());
        let mut excerpt = words.collect::<Vec<_>>().join(" ");
        if let Some((cut, _)) = excerpt.char_indices().nth(EXCERPT_CHARS_MAX) {
            excerpt.replace_range(cut.., "…");
        }
        let colon = if excerpt.is_empty() { "" } else { ": " };
        format!("HTTP {}{colon}{excerpt}", self.status)
    }

    /// Why the connection, and not any record, is at fault.
    pub fn blockage(&self) -> Option<String> {
        let cause = match self.status {
            300..=399 => {
                "the address redirects, and credentials follow no redirect; check the connection's address"
            }
            401 | 407 => "the credentials were refused",
            403 => "the credentials are unknown or lack a permission",
            404..=406 | 410 | 415 | 421 => "this API is not there; check the connection's address",
            _ => return None,
        };
        Some(format!("{cause} ({})", self.describe()))
    }

    /// What a read that did not work comes to.
    pub fn trouble(&self) -> Trouble {
        match (self.blockage(), self.status) {
            (Some(why), _) => Trouble::Blocked(why),
            (None, 200..=299) => self.passing(self.unreadable()),
            (None, 408 | 409 | 425 | 429 | 500 | 502..) => self.passing(self.describe()),
            (None, _) => Trouble::Impossible(format!("the read was refused ({})", self.describe())),
        }
    }

    pub fn passing(&self, reason: String) -> Trouble {
        Trouble::Passing {
            reason,
            wait: self.wait,
        }
    }

    /// What a biller's reply to a write comes to, if it holds no results and no code that says more.
    pub fn answer_by_status(&self) -> Answer {
        match (self.blockage(), self.status) {
            // "See Other" is how a server points to the result of work that it has done.
            (Some(why), 303) => Answer::Unknown(why),
            (Some(why), _) => Answer::Blocked(why),
            (None, 200..=299) => Answer::Unknown(self.unreadable()),
            (None, 429) => Answer::Deferred(self.describe()),
            (None, 413) => Answer::Refused(self.describe()),
            // Gateways give these when a request is cut short, and it may have been passed on.
            (None, 408 | 499) => Answer::Unknown(self.describe()),
            (None, 400..=499) => Answer::Suspect(self.describe()),
            (None, 504) => Answer::Running(self.describe()),
            (None, _) => Answer::Unknown(self.describe()),
        }
    }

    pub fn unreadable(&self) -> String {
        format!(
            "the reply is not what the API describes ({})",
            self.describe()
        )
    }

    pub fn into_attempt(self, answer: Answer) -> Attempt {
        Attempt {
            status: Some(self.status),
            reply: self.body,
            answer,
            wait: self.wait,
        }
    }
}

/// An attempt that ended before anything was written.
pub fn unanswered(trouble: Trouble) -> Attempt {
    let (answer, wait) = match trouble {
        Trouble::Passing { reason, wait } => (Answer::Deferred(reason), wait),
        Trouble::Blocked(why) | Trouble::Impossible(why) => (Answer::Blocked(why), None),
    };
    Attempt {
        status: None,
        reply: Bytes::new(),
        answer,
        wait,
    }
}
