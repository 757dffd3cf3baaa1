//! What can go wrong in the engine. A bad record or vendor reply is a value, never one of these.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// A store, the ledger or a queue failed. Nothing is lost, and the call can be repeated.
    #[error("{0}")]
    Store(String),
    /// Stored data is missing, damaged or written by a later release.
    #[error("{0}")]
    Unreadable(String),
    /// The caller named a stream or run that does not exist, or asked for what cannot be done.
    #[error("{0}")]
    WrongCall(String),
    #[error("another process took over the delivery")]
    LeaseLost,
}

impl Error {
    pub fn store(action: impl Display, cause: impl Display) -> Self {
        Self::Store(format!("cannot {action}: {cause}"))
    }

    /// A stored file that is missing or damaged, with the way on.
    pub fn lost_file(key: &str, problem: impl Display) -> Self {
        let mut parts = key.split(['/', '.']);
        let without_backup = match (parts.next(), parts.next(), parts.next()) {
            (Some("keys"), ..) => {
                ", or rebuild the keys with `meterpost adopt STREAM --from DATE`".into()
            }
            (Some("work"), Some(vendor), Some(run)) if vendor != "handover" => {
                format!(", or give its run up with `meterpost cancel {run}`")
            }
            _ => String::new(),
        };
        Self::Unreadable(format!(
            "the file {key} {problem}; restore it from a backup{without_backup}"
        ))
    }
}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        Self::store("use a temporary file", cause)
    }
}
