//! What AWS would charge for the calls and invocations that the emulator counted, in US dollars at
//! the list prices of us-east-1 in October 2026, with no free tier.

use meterpost_tests::emulator::{Call, Invocation};

const MILLIONTH: f64 = 1e-6;
const GIB: f64 = (1u64 << 30) as f64;
/// The template's default, on x86_64.
pub const MEMORY_MB: u32 = 1024;

pub struct Bill {
    pub lambda: f64,
    pub s3: f64,
    pub dynamodb: f64,
    /// Secrets Manager, SQS and CloudWatch Logs.
    pub other: f64,
}

impl Bill {
    /// `queue_requests` send, receive and delete the messages, which no function does itself.
    pub fn new(calls: &[Call], invocations: &[Invocation], queue_requests: u64) -> Self {
        let of = |service| {
            let calls = calls.iter().filter(|call| call.service == service);
            calls.map(price).sum::<f64>() * MILLIONTH
        };
        let total =
            |measure: fn(&Invocation) -> u64| invocations.iter().map(measure).sum::<u64>() as f64;
        let gib_seconds =
            total(|invocation| invocation.duration_ms + 1) / 1000.0 * f64::from(MEMORY_MB) / 1024.0;
        let logs = total(|invocation| invocation.log.len() as u64) / GIB * 0.50;
        Self {
            lambda: gib_seconds * 0.000_016_666_7 + total(|_| 1) * 0.20 * MILLIONTH,
            s3: of("s3"),
            dynamodb: of("dynamodb"),
            other: of("secretsmanager")
                + of("sqs")
                + logs
                + queue_requests as f64 * 0.40 * MILLIONTH,
        }
    }

    pub fn total(&self) -> f64 {
        self.lambda + self.s3 + self.dynamodb + self.other
    }
}

/// Of DynamoDB, where every read is consistent and every write is a transaction.
pub fn read_units(call: &Call) -> u64 {
    match (call.service.as_str(), call.action.as_str()) {
        ("dynamodb", "GetItem" | "Query") => call.reply_bytes.div_ceil(4096).max(1),
        _ => 0,
    }
}

/// For a million such calls.
fn price(call: &Call) -> f64 {
    let units = |bytes: u64, unit| bytes.div_ceil(unit).max(1) as f64;
    match (call.service.as_str(), call.action.as_str()) {
        ("s3", "GetObject" | "HeadObject") => 0.40,
        ("s3", "DeleteObject" | "DeleteObjects") => 0.0,
        ("s3" | "secretsmanager", _) => 5.0,
        ("dynamodb", _) => 0.125 * read_units(call) as f64 + 0.625 * call.write_units as f64,
        _ => 0.40 * units(call.request_bytes, 65_536),
    }
}
