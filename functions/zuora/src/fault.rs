//! Zuora's error codes, and the several shapes in which a whole call fails.

use std::time::Duration;

use meterpost_engine::vendor::{Answer, Attempt, Trouble};
use meterpost_http::{Reply, json::Text};
use serde::{Deserialize, de::IgnoredAny};

/// For a spent quota that does not say when it is filled again: Zuora's shortest window.
const QUOTA_WAIT: Duration = Duration::from_secs(60);

/// What a code says. Of several, the first in this order decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meaning {
    /// The work may have been done.
    Unclear,
    /// The set-up is at fault, not the records.
    Forbidden,
    UnknownField,
    /// A tenant may give a repeated `UniqueKey` either of two codes.
    PerhapsRepeated,
    /// A code that Zuora's documents do not list.
    Unlisted,
    BadData,
    TooMuch,
    Session,
    Passing,
}

const BAD_ENTITY: &str = "90000020";
const QUOTA: &str = "70";
/// How the documented refusal of a caller's address begins. Its code is that of any bad value.
const ADDRESS_REFUSED: &str = "Your IP address may be restricted";

impl Meaning {
    pub fn of(code: &str) -> Self {
        match code {
            "SERVER_UNAVAILABLE"
            | "TRANSACTION_TIMEOUT"
            | "TRANSACTION_FAILED"
            | "UNKNOWN_ERROR"
            | "BATCH_FAIL_ERROR" => Self::Unclear,
            "API_DISABLED" | "INVALID_VERSION" | BAD_ENTITY => Self::Forbidden,
            "INVALID_FIELD" => Self::UnknownField,
            "DUPLICATE_VALUE" | "INVALID_VALUE" => Self::PerhapsRepeated,
            "MISSING_REQUIRED_VALUE" | "INVALID_ID" | "INVALID_TYPE" | "MALFORMED_QUERY" => {
                Self::BadData
            }
            "TRANSACTION_TERMINATED" | "MAX_RECORDS_EXCEEDED" => Self::TooMuch,
            "INVALID_SESSION" => Self::Session,
            "LOCK_COMPETITION"
            | "TEMPORARY_ERROR"
            | "REQUEST_EXCEEDED_LIMIT"
            | "REQUEST_EXCEEDED_RATE" => Self::Passing,
            // A numeric code's last two digits are its category.
            _ => match code.parse::<u64>().map(|number| number % 100) {
                Ok(10) => Self::Forbidden,
                Ok(11) => Self::Session,
                Ok(20..=30 | 90) => Self::BadData,
                Ok(50 | 70) => Self::Passing,
                Ok(60 | 61 | 99) => Self::Unclear,
                _ => Self::Unlisted,
            },
        }
    }
}

#[derive(Deserialize)]
pub struct Problem {
    #[serde(alias = "Code")]
    pub code: Option<Text>,
    #[serde(alias = "Message")]
    pub message: Option<String>,
}

impl Problem {
    pub fn describe(problems: &[Self]) -> String {
        let describe = |problem: &Self| {
            let message = problem.message.as_deref().unwrap_or_default();
            format!("{}: {message}", problem.code().unwrap_or_default())
        };
        Vec::from_iter(problems.iter().map(describe)).join("; ")
    }

    pub fn code(&self) -> Option<&str> {
        self.code.as_ref().map(|code| code.0.as_str())
    }
}

#[derive(Default, Deserialize)]
pub struct Fault {
    #[serde(alias = "FaultCode")]
    faultcode: Option<String>,
    #[serde(alias = "FaultMessage")]
    faultstring: Option<String>,
    #[serde(alias = "Errors")]
    reasons: Option<Vec<Problem>>,
    pub message: Option<String>,
}

impl Fault {
    /// It is empty if the reply is no fault.
    pub fn read(reply: &Reply) -> Self {
        // Serde would also take an array for a struct.
        reply
            .body
            .trim_ascii_start()
            .starts_with(b"{")
            .then(|| reply.json())
            .flatten()
            .unwrap_or_default()
    }

    fn codes(&self) -> impl Iterator<Item = &str> {
        let named = self
            .faultcode
            .as_deref()
            .map(|code| code.trim_start_matches("fns:"));
        named
            .into_iter()
            .chain(self.reasons.iter().flatten().filter_map(Problem::code))
    }

    pub fn meaning(&self) -> Option<Meaning> {
        self.codes().map(Meaning::of).min()
    }

    pub fn blames_entity(&self) -> bool {
        self.codes().any(|code| code == BAD_ENTITY)
    }

    fn blames_address(&self) -> bool {
        let reasons = self
            .reasons
            .iter()
            .flatten()
            .map(|problem| &problem.message);
        let mut messages = reasons.chain([&self.faultstring]).flatten();
        messages.any(|message| message.starts_with(ADDRESS_REFUSED))
    }

    /// This user or tenant may not make this call, though it may make others.
    pub fn denies_permission(&self, reply: &Reply) -> bool {
        (matches!(reply.status, 403 | 404) || self.meaning() == Some(Meaning::Forbidden))
            && !self.blames_entity()
            && !self.blames_address()
    }

    fn blockage(&self, reply: &Reply) -> Option<String> {
        let cause = match self.meaning()? {
            _ if self.blames_address() => {
                "Zuora refused this machine's address; check the allowed IP addresses of the user's role"
            }
            Meaning::Forbidden if self.blames_entity() => {
                "Zuora refused the entity; check the connection's `entity`"
            }
            Meaning::Forbidden => {
                "this tenant or user may not use this API; check the stream's `api` and the user's role"
            }
            Meaning::Session => "the credentials were refused",
            _ => return None,
        };
        Some(format!("{cause} ({})", reply.describe()))
    }

    fn is_spent_quota(&self, reply: &Reply) -> bool {
        reply.status == 429
            && (reply.header("ratelimit-remaining") == Some("0")
                || self.codes().any(|code| code == QUOTA))
    }

    /// What either API's reply to a write comes to, where it is not about the records.
    pub fn answer(&self, reply: &Reply) -> Option<Answer> {
        if self.is_spent_quota(reply) {
            return Some(Answer::Blocked(format!(
                "the tenant's API quota is spent ({})",
                reply.describe()
            )));
        }
        // A proxy's page or bare status is not damaged, and may be about one record.
        let is_proxys = matches!(reply.body.trim_ascii_start(), [] | [b'<', ..]);
        if hides_its_cause(reply) && !is_proxys {
            return Some(Answer::Unknown(reply.unreadable()));
        }
        let passes = reply.status < 500 && self.meaning() == Some(Meaning::Passing);
        self.blockage(reply)
            .map(Answer::Blocked)
            .or_else(|| passes.then(|| Answer::Deferred(reply.describe())))
    }
}

/// Zuora refuses a caller's address with the same status as a bad query or record, so without its
/// JSON that status says nothing of either.
fn hides_its_cause(reply: &Reply) -> bool {
    reply.status == 400 && reply.json::<IgnoredAny>().is_none()
}

pub fn attempt(mut reply: Reply, answer: Answer) -> Attempt {
    if reply.status == 429 && matches!(answer, Answer::Blocked(_)) {
        reply.wait.get_or_insert(QUOTA_WAIT);
    }
    reply.into_attempt(answer)
}

/// For the refusal of a read that nothing can be wrong with, which says nothing of any record.
pub fn refuses_every_read(trouble: Trouble) -> Trouble {
    match trouble {
        Trouble::Impossible(why) => Trouble::Blocked(format!(
            "Zuora refuses even the simplest query; check the user's role and its allowed IP addresses. {why}"
        )),
        other => other,
    }
}

/// The body of a read that worked. Zuora refuses reads with a 200 and with a 500 too.
pub fn read<'a, T: Deserialize<'a>>(reply: &'a Reply) -> Result<T, Trouble> {
    reply.read().map_err(|by_status| {
        let fault = Fault::read(reply);
        match (fault.blockage(reply), fault.meaning()) {
            (Some(why), _) => Trouble::Blocked(why),
            _ if fault.is_spent_quota(reply) => Trouble::Passing {
                reason: reply.describe(),
                wait: reply.wait.or(Some(QUOTA_WAIT)),
            },
            (_, Some(Meaning::UnknownField | Meaning::PerhapsRepeated | Meaning::BadData)) => {
                Trouble::Impossible(format!("Zuora refused the read ({})", reply.describe()))
            }
            (_, Some(Meaning::Passing | Meaning::Unclear)) => reply.passing(reply.describe()),
            _ if hides_its_cause(reply) => reply.passing(reply.unreadable()),
            // Zuora tells this passing 401 from a real one by its text alone.
            _ if fault
                .message
                .is_some_and(|message| message.contains("Failed to get user info")) =>
            {
                reply.passing(reply.describe())
            }
            _ => by_status,
        }
    })
}
