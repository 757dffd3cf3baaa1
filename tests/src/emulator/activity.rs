//! What the functions did, as the emulator saw it.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Debug, Clone)]
pub struct Activity {
    /// Oldest first. Lambda's own polling of the queues is not among them.
    pub calls: Vec<Call>,
    pub invocations: Vec<Invocation>,
}

impl Activity {
    /// The number of calls, by service and operation.
    pub fn call_counts(&self) -> BTreeMap<(&str, &str), usize> {
        let mut counts = BTreeMap::new();
        for call in &self.calls {
            *counts.entry((&*call.service, &*call.action)).or_default() += 1;
        }
        counts
    }
}

/// A request to AWS that a function made.
#[derive(Debug, Clone, Deserialize)]
pub struct Call {
    /// When it arrived, since 1970.
    pub time_us: i64,
    /// Such as `s3` and `PutObject`.
    pub service: String,
    pub action: String,
    pub path: String,
    pub request_bytes: u64,
    pub reply_bytes: u64,
    /// What DynamoDB would charge for a transaction.
    pub write_units: u64,
    pub status: u16,
}

/// One that has ended.
#[derive(Debug, Clone, Deserialize)]
pub struct Invocation {
    pub function: String,
    pub log: String,
    pub failed: bool,
    pub duration_ms: u64,
}
