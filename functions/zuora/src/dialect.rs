//! Which API a run goes through. Runs store these words, so none may change.

use std::str::FromStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `wsdl` decides which fields exist.
    Usage {
        wsdl: u16,
    },
    ActiveRating,
}

impl Dialect {
    pub fn word(self) -> String {
        match self {
            Self::Usage { wsdl } => format!("usage/{wsdl}"),
            Self::ActiveRating => "active-rating".into(),
        }
    }
}

impl FromStr for Dialect {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let usage = || {
            Some(Self::Usage {
                wsdl: word.strip_prefix("usage/")?.parse().ok()?,
            })
        };
        let known = if word == "active-rating" {
            Some(Self::ActiveRating)
        } else {
            usage()
        };
        known.ok_or_else(|| format!("this release does not know the Zuora API `{word}`"))
    }
}
