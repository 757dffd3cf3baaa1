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
}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        Self::store("use a temporary file", cause)
    }
}
