//! How a document or a work file names a sorted table of keys.

use serde::{Deserialize, Serialize};

use super::Packed;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct KeyTable {
    pub version: u8,
    pub name: String,
    pub entries: u64,
    /// A small run's claims, which need no file.
    pub inline: Option<Packed>,
}
