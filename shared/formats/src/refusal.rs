//! Why a source cannot be read as a whole.

use std::fmt::Display;
use std::io;

/// Nothing of the source may be used. The reason names the cause and, if one helps, the setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub reason: String,
    /// The storage failed, not the file, so reading it again may succeed.
    pub is_io: bool,
}

impl Refusal {
    /// A refusal for a fault of the file itself.
    pub fn new(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            is_io: false,
        }
    }

    pub(crate) fn io(action: &str, cause: impl Display) -> Self {
        Self {
            reason: format!("cannot {action}: {cause}"),
            is_io: true,
        }
    }

    pub(crate) fn damaged(what: &str, cause: impl Display) -> Self {
        Self::new(format!("the {what} is damaged or cut off: {cause}"))
    }

    /// Recovers a refusal that travelled through `Read`, or else blames the file.
    pub(crate) fn from_read(error: &io::Error) -> Self {
        let carried = error
            .get_ref()
            .and_then(|inner| inner.downcast_ref::<Self>());
        carried
            .cloned()
            .unwrap_or_else(|| Self::damaged("file", error))
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::from_read(&error)
    }
}

/// Lists names for a message, without letting a wide or garbled file flood it.
pub(crate) fn listed<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let mut names = names.into_iter();
    let shown = names
        .by_ref()
        .take(100)
        .map(|name| format!("`{:.80}`", name.as_ref()));
    let shown = shown.collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
