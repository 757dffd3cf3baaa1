//! How a damaged Parquet file is refused.

use crate::refusal::Refusal;

pub(super) fn damaged(cause: impl std::fmt::Display) -> Refusal {
    Refusal::damaged("Parquet file", cause)
}

pub(super) fn uneven() -> Refusal {
    damaged("its columns do not have the same rows")
}
