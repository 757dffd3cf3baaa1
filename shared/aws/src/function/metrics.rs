//! Log lines in CloudWatch's embedded metric format. The template's alarms and dashboard name
//! these metrics.

use std::io::Write;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;
use meterpost_engine::operate::Overview;
use meterpost_engine::ports::Observer;
use meterpost_engine::{Receipt, Status};
use serde_json::{Value, json};

const NAMESPACE: &str = "meterpost";
/// The most that one line may give a metric.
const VALUES_MAX: usize = 100;

const COUNT: &str = "Count";

/// Its name, unit and value.
type Metric = (&'static str, &'static str, Value);

pub struct Metrics {
    stack: String,
    vendor: &'static str,
    requests: Mutex<Requests>,
}

#[derive(Default)]
struct Requests {
    latencies_ms: Vec<u64>,
    failed: u64,
}

impl Metrics {
    pub fn new(stack: &str, vendor: &'static str) -> Self {
        Self {
            stack: stack.into(),
            vendor,
            requests: Mutex::default(),
        }
    }

    /// Written every minute, zeros included, so that silence means a function is not running.
    pub fn state(&self, overview: &Overview) {
        let receipts = overview.open.iter().map(|run| &run.receipt);
        let (held, moving): (Vec<_>, Vec<_>) = receipts.partition(|run| run.status == Status::Held);
        let starts = moving.iter().map(|run| run.started);
        let oldest = starts.chain(overview.handovers.iter().map(|waiting| waiting.run.time()));
        let age = oldest
            .min()
            .map(|oldest| Timestamp::now().duration_since(oldest));
        let pending: u64 = overview
            .open
            .iter()
            .map(|run| run.receipt.records.pending)
            .sum();
        let in_doubt: u64 = overview
            .in_doubt
            .iter()
            .map(|run| run.records.in_doubt)
            .sum();
        let aggregates = &overview.aggregates;
        let waiting: u64 = aggregates.iter().map(|stream| stream.records).sum();
        let overdue = aggregates.iter().filter(|stream| stream.overdue).count();
        self.write(
            json!({"message": "state", "stops": overview.stops, "pauses": overview.pauses, "aggregates": aggregates, "silences": overview.silences}),
            &[
                ("PendingRecords", COUNT, pending.into()),
                (
                    "OldestPendingAge",
                    "Seconds",
                    age.map_or(0, |age| age.as_secs().max(0)).into(),
                ),
                ("StoppedStreams", COUNT, overview.stops.len().into()),
                ("HeldRuns", COUNT, held.len().into()),
                ("SilentStreams", COUNT, overview.silences.len().into()),
                ("PausedConnections", COUNT, overview.pauses.len().into()),
                ("RecordsInDoubt", COUNT, in_doubt.into()),
                ("UnflushedRecords", COUNT, waiting.into()),
                ("OverdueStreams", COUNT, overdue.into()),
            ],
        );
    }

    pub fn refused_before(&self, receipt: &Receipt) {
        self.write(
            json!({"message": "refused run announced again", "receipt": receipt}),
            &[("RefusedRuns", COUNT, 1.into())],
        );
    }

    /// Lambda freezes the process after an invocation, so nothing may wait for the next.
    pub fn flush(&self) {
        let Requests {
            latencies_ms,
            failed,
        } = std::mem::take(&mut *self.requests());
        if !latencies_ms.is_empty() {
            self.write(
                json!({"message": "requests"}),
                &[
                    ("VendorLatency", "Milliseconds", latencies_ms.into()),
                    ("FailedRequests", COUNT, failed.into()),
                ],
            );
        }
    }

    fn requests(&self) -> MutexGuard<'_, Requests> {
        self.requests.lock().expect("no panic under the lock")
    }

    /// Streams are no dimension, as each combination of dimensions is billed.
    fn write(&self, mut line: Value, metrics: &[Metric]) {
        let declared = metrics
            .iter()
            .map(|(name, unit, _)| json!({"Name": name, "Unit": unit}));
        line["_aws"] = json!({
            "Timestamp": Timestamp::now().as_millisecond(),
            "CloudWatchMetrics": [{
                "Namespace": NAMESPACE,
                "Dimensions": [["Stack", "Vendor"]],
                "Metrics": declared.collect::<Vec<_>>(),
            }],
        });
        line["level"] = "INFO".into();
        line["Stack"] = self.stack.as_str().into();
        line["Vendor"] = self.vendor.into();
        for (name, _, value) in metrics {
            line[name] = value.clone();
        }
        // A closed log is no reason to stop billing.
        let _ = std::io::stdout().write_all(format!("{line}\n").as_bytes());
    }
}

impl Observer for Metrics {
    fn requested(&self, _stream: &str, _records: usize, status: Option<u16>, took: Duration) {
        let mut requests = self.requests();
        requests.latencies_ms.push(took.as_millis() as u64);
        requests.failed += u64::from(status.is_none_or(|status| status >= 300));
        if requests.latencies_ms.len() == VALUES_MAX {
            drop(requests);
            self.flush();
        }
    }

    fn finished(&self, receipt: &Receipt) {
        let records = &receipt.records;
        self.write(
            json!({"message": "run finished", "receipt": receipt}),
            &[
                ("DeliveredRecords", COUNT, records.delivered.into()),
                ("AccruedRecords", COUNT, records.accrued.into()),
                ("DuplicateRecords", COUNT, records.duplicate.into()),
                (
                    "UnbilledRecords",
                    COUNT,
                    (records.rejected + records.failed).into(),
                ),
                (
                    "RefusedRuns",
                    COUNT,
                    u8::from(receipt.status == Status::Refused).into(),
                ),
            ],
        );
    }
}
