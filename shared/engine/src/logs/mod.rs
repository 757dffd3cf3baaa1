//! The `Success`, `Error` and `Skipped` logs.

pub mod parts;
pub mod read;
pub mod write;

use crate::Outcome;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Log {
    Success,
    Error,
    /// Duplicates and filtered records.
    Skipped,
}

impl Log {
    pub const ALL: [Self; 3] = [Self::Success, Self::Error, Self::Skipped];

    pub fn folder(self) -> &'static str {
        match self {
            Self::Success => "Success",
            Self::Error => "Error",
            Self::Skipped => "Skipped",
        }
    }

    /// An accrued record has its evidence instead.
    fn of(outcome: Outcome) -> Option<Self> {
        Some(match outcome {
            Outcome::Accrued => return None,
            Outcome::Delivered => Self::Success,
            Outcome::Duplicate | Outcome::Filtered => Self::Skipped,
            Outcome::Rejected | Outcome::Failed | Outcome::InDoubt => Self::Error,
        })
    }
}
