//! The types of version 1 work files that have changed since.

use meterpost_formats::Layout;
use serde::Deserialize;

use super::manifest::{self, Occurrences, WindowPlan};
use super::{Numbers, Packed, key_table};

#[derive(Deserialize)]
pub struct Manifest {
    layouts: Vec<Layout>,
    windows: Vec<WindowPlan>,
    claims: KeyTable,
    sendable: Numbers,
    rejected: Numbers,
    first_rejection: Option<String>,
    occurrences: Occurrences,
}

impl From<Manifest> for manifest::Manifest {
    fn from(old: Manifest) -> Self {
        Self {
            layouts: old.layouts,
            windows: old.windows,
            claims: old.claims.into(),
            sendable: old.sendable,
            rejected: old.rejected,
            first_rejection: old.first_rejection,
            occurrences: old.occurrences,
        }
    }
}

#[derive(Deserialize)]
struct KeyTable {
    version: u8,
    name: String,
    entries: u64,
    inline: Option<Packed>,
}

impl From<KeyTable> for key_table::KeyTable {
    fn from(old: KeyTable) -> Self {
        Self {
            version: old.version,
            name: old.name,
            entries: old.entries,
            inline: old.inline,
            ..Self::default()
        }
    }
}

#[derive(Deserialize)]
pub struct Verdicts {
    duplicate: Numbers,
    conflict: Numbers,
    marker_taken: Numbers,
    too_old: Numbers,
    update: Numbers,
}

impl From<Verdicts> for manifest::Verdicts {
    fn from(old: Verdicts) -> Self {
        Self {
            duplicate: old.duplicate,
            conflict: old.conflict,
            marker_taken: old.marker_taken,
            too_old: old.too_old,
            update: old.update,
            ..Self::default()
        }
    }
}
