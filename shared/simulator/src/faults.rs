//! What can go wrong with a request.

use serde::{Deserialize, Serialize};

use crate::routes::Kind;

/// How much of a failed write is in the books.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stored {
    Nothing,
    /// The first half of the records, rounded up.
    Part,
    All,
}

/// One request's fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Fault {
    /// No fault: lets a script skip a request.
    Pass,
    /// The request never arrives.
    Refused,
    /// The connection breaks after sending, and nothing is stored.
    LostRequest,
    /// The connection breaks after the work is done.
    LostReply,
    ServerError {
        status: u16,
        stored: Stored,
    },
    /// A proxy's 502 in HTML. The vendor knows nothing of it.
    GatewayHtml {
        stored: bool,
    },
    /// The work is done, and the reply is cut in half.
    Unreadable,
    /// The work is done this much later, even if the caller has gone.
    Slow {
        delay_ms: u64,
    },
    /// 429, with nothing stored.
    Throttled {
        retry_after_s: Option<u64>,
    },
    /// The first row and every second one after it fail for a reason that passes.
    PassingRows,
    /// The first row and every second one after it get no clear result.
    UnclearRows {
        stored: bool,
    },
    /// Every token of the vendor expires now.
    ExpireToken,
    /// 429 for this request and all others, until the quota resets.
    SpentQuota {
        reset_s: u64,
    },
    /// 307, with nothing stored.
    Redirect {
        url: String,
    },
    /// The work is done, and the reply is this long.
    Huge {
        bytes: usize,
    },
}

impl Fault {
    /// How many of a write's first records the vendor gets to.
    pub(crate) fn reach(&self, records: usize) -> usize {
        match self {
            Self::ServerError {
                stored: Stored::Part,
                ..
            } => records.div_ceil(2),
            _ => records,
        }
    }

    /// The fault as it bears on one row.
    pub(crate) fn for_row(&self, row: usize) -> &Self {
        if row.is_multiple_of(2) {
            self
        } else {
            &Self::Pass
        }
    }
}

/// The chance of each fault per request, from 0 to 1. A request gets at most one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Faults {
    pub refused: f64,
    pub lost_request: f64,
    pub lost_reply: f64,
    pub error_stored: f64,
    pub error_unstored: f64,
    pub error_partly_stored: f64,
    pub gateway_html: f64,
    pub unreadable: f64,
    pub slow: f64,
    pub throttled: f64,
    pub throttled_without_retry_after: f64,
    pub passing_rows: f64,
    pub unclear_rows: f64,
    pub expire_token: f64,
    pub spent_quota: f64,
    /// Needs `redirect_to`.
    pub redirect: f64,
    pub huge: f64,
    pub slow_ms: u64,
    pub retry_after_s: u64,
    pub quota_reset_s: u64,
    pub redirect_to: Option<String>,
    pub huge_bytes: usize,
    pub on_writes: bool,
    pub on_reads: bool,
    pub on_tokens: bool,
}

impl Default for Faults {
    fn default() -> Self {
        Self::each(0.0)
    }
}

impl Faults {
    /// Gives every fault the same chance.
    pub fn each(chance: f64) -> Self {
        Self {
            refused: chance,
            lost_request: chance,
            lost_reply: chance,
            error_stored: chance,
            error_unstored: chance,
            error_partly_stored: chance,
            gateway_html: chance,
            unreadable: chance,
            slow: chance,
            throttled: chance,
            throttled_without_retry_after: chance,
            passing_rows: chance,
            unclear_rows: chance,
            expire_token: chance,
            spent_quota: chance,
            redirect: chance,
            huge: chance,
            slow_ms: 130_000,
            retry_after_s: 2,
            quota_reset_s: 60,
            redirect_to: None,
            huge_bytes: 128 << 20,
            on_writes: true,
            on_reads: true,
            on_tokens: true,
        }
    }

    pub(crate) fn draw(&self, kind: Kind, rng: &mut fastrand::Rng) -> Fault {
        let applies = match kind {
            Kind::Write => self.on_writes,
            Kind::Read => self.on_reads,
            Kind::Token => self.on_tokens,
        };
        if !applies {
            return Fault::Pass;
        }
        let status = [500, 502, 503, 504][usize::from(rng.u8(..4))];
        let error = |stored| Fault::ServerError { status, stored };
        let stored = rng.bool();
        let chances = [
            (self.refused, Fault::Refused),
            (self.lost_request, Fault::LostRequest),
            (self.lost_reply, Fault::LostReply),
            (self.error_stored, error(Stored::All)),
            (self.error_unstored, error(Stored::Nothing)),
            (self.error_partly_stored, error(Stored::Part)),
            (self.gateway_html, Fault::GatewayHtml { stored }),
            (self.unreadable, Fault::Unreadable),
            (
                self.slow,
                Fault::Slow {
                    delay_ms: self.slow_ms,
                },
            ),
            (
                self.throttled,
                Fault::Throttled {
                    retry_after_s: Some(self.retry_after_s),
                },
            ),
            (
                self.throttled_without_retry_after,
                Fault::Throttled {
                    retry_after_s: None,
                },
            ),
            (self.passing_rows, Fault::PassingRows),
            (self.unclear_rows, Fault::UnclearRows { stored }),
            (self.expire_token, Fault::ExpireToken),
            (
                self.spent_quota,
                Fault::SpentQuota {
                    reset_s: self.quota_reset_s,
                },
            ),
            (
                self.redirect,
                self.redirect_to
                    .clone()
                    .map_or(Fault::Pass, |url| Fault::Redirect { url }),
            ),
            (
                self.huge,
                Fault::Huge {
                    bytes: self.huge_bytes,
                },
            ),
        ];
        let mut roll = rng.f64();
        let hit = chances.into_iter().find(|(chance, _)| {
            roll -= chance;
            roll < 0.0
        });
        hit.map_or(Fault::Pass, |(_, fault)| fault)
    }
}
