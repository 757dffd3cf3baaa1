//! The `Withdrawn` log: a line for each request, and for each look-up that settles something.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::LOG_VERSION;
use crate::stored::correction::Withdrawal;
use crate::stored::journal::EventKind;
use crate::stored::run::Run;
use crate::vendor::Attempt;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Withdrawn,
    Kept,
    Pending,
}

pub fn file_name(run: &Run, page: u32, random: u64) -> String {
    format!(
        "Withdrawn/{}/{}-{page:05}-{:08x}.jsonl",
        run.id.date(),
        run.id,
        random as u32
    )
}

pub fn record(withdrawal: &Withdrawal, fate: Fate, reason: &str) -> Value {
    json!({
        "run": withdrawal.run,
        "ordinal": withdrawal.ordinal,
        "marker": withdrawal.marker,
        "vendor_id": withdrawal.vendor_id,
        "account": withdrawal.account,
        "unit": withdrawal.unit,
        "quantity": withdrawal.quantity,
        "start": withdrawal.start,
        "outcome": fate,
        "reason": Some(reason).filter(|reason| !reason.is_empty()),
    })
}

/// Without an attempt it is a look-up's.
pub fn write_line(
    run: &Run,
    time: Timestamp,
    attempt: Option<&Attempt>,
    records: Vec<Value>,
    out: &mut Vec<u8>,
) {
    let reply = attempt.map(|attempt| {
        serde_json::from_slice(&attempt.reply)
            .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&attempt.reply)))
    });
    let line = json!({
        "version": LOG_VERSION,
        "time": time,
        "run": run.id,
        "stream": run.stream,
        "source": run.source.name,
        "kind": attempt.map_or(EventKind::ReadBack, |_| EventKind::Request),
        "status": attempt.and_then(|attempt| attempt.status),
        "reply": reply,
        "records": records,
    });
    out.extend_from_slice(format!("{line}\n").as_bytes());
}
