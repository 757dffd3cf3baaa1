//! The usage that a history brings: records, and the files and messages that carry them.

use std::fmt::Write;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;

use crate::scenario::{Biller, Home, Keys, Stream};

/// 2026-03-01T00:00:00Z, a month before the simulators' clock starts.
const FIRST_SECOND: i64 = 1_772_323_200;
const COLUMNS: &str = "id,revision,account,customer,unit,quantity,time,plan";
/// Each stream has this many customers to itself, so the books show whose a sum is.
pub const CUSTOMERS_PER_STREAM: u32 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row {
    /// Unique across streams. Rows that share one are copies or revisions of one record.
    pub id: u32,
    pub revision: u32,
    pub customer: u32,
    pub unit: &'static str,
    pub hundredths: i64,
    pub second: i64,
    pub flaw: Option<Flaw>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    /// The biller rejects it, or SAP has no such customer.
    UnknownAccount,
    BadQuantity,
    Filtered,
    /// Zuora would store it, and no charge would bill it.
    NeverInvoiced,
}

impl Row {
    pub fn numbered(stream: usize, number: u32) -> Self {
        Self {
            id: stream as u32 * 1_000_000 + number,
            revision: 1,
            customer: stream as u32 * CUSTOMERS_PER_STREAM + 1,
            unit: "MEGABYTE",
            hundredths: 100 + i64::from(number),
            second: FIRST_SECOND + i64::from(number),
            flaw: None,
        }
    }

    /// What SAP also gives for its customer.
    pub fn account(&self) -> String {
        match self.flaw {
            Some(Flaw::UnknownAccount) => format!("UNKNOWN-{}", self.customer),
            _ => format!("A-{:08}", self.customer),
        }
    }

    pub fn quantity(&self) -> String {
        match self.flaw {
            Some(Flaw::BadQuantity) => "many".into(),
            _ => format!("{}.{:02}", self.hundredths / 100, self.hundredths % 100),
        }
    }

    pub fn time(&self) -> Timestamp {
        Timestamp::from_second(self.second).expect("it is in 2026")
    }

    /// As the mapping describes it to the vendor.
    pub fn description(&self) -> String {
        format!("record {} revision {}", self.id, self.revision)
    }

    fn values(&self) -> [String; 8] {
        let unknown = u64::from(self.flaw == Some(Flaw::UnknownAccount)) * 900_000;
        let filtered = self.flaw == Some(Flaw::Filtered);
        [
            self.id.to_string(),
            self.revision.to_string(),
            self.account(),
            (4_000_000_000 + unknown + u64::from(self.customer)).to_string(),
            self.unit.into(),
            self.quantity(),
            self.time().to_string(),
            if filtered { "trial" } else { "paid" }.into(),
        ]
    }

    pub fn json(&self) -> String {
        let members = COLUMNS.split(',').zip(self.values());
        serde_json::Value::from_iter(members.map(|(name, value)| (name, json!(value)))).to_string()
    }
}

/// One version of a file, or one message.
#[derive(Debug, Clone)]
pub struct Upload {
    /// Unique, so that a log line leads back to its row.
    pub name: String,
    /// Shared by the versions of a file that is overwritten.
    pub place: String,
    pub stream: usize,
    pub rows: Vec<Row>,
    pub at: Duration,
    pub is_message: bool,
    /// This version is deleted so long after it arrived.
    pub deleted_after: Option<Duration>,
}

impl Upload {
    pub fn file(name: &str, stream: usize, rows: Vec<Row>, at: Duration) -> Self {
        Self {
            name: format!("{name}.csv"),
            place: name.into(),
            stream,
            rows,
            at,
            is_message: false,
            deleted_after: None,
        }
    }

    pub fn csv(&self) -> Vec<u8> {
        let mut text = format!("{COLUMNS}\n");
        for row in &self.rows {
            writeln!(text, "{}", row.values().join(",")).expect("text grows");
        }
        text.into()
    }

    /// The row on a line, as logs count them.
    pub fn row(&self, line: u64) -> Option<&Row> {
        let first_line = if self.is_message { 1 } else { 2 };
        self.rows.get(line.checked_sub(first_line)? as usize)
    }
}

pub fn random_uploads(
    rng: &mut Rng,
    (index, stream): (usize, &Stream),
    home: Home,
    span: Duration,
) -> Vec<Upload> {
    // Only a large file has several windows.
    let size = rng.u32(..1000);
    let is_backlog = size >= 998;
    let rows_max = match (size, stream.biller) {
        _ if is_backlog => 2,
        (0..10, Biller::Gotransverse | Biller::Overwriting) => 4_000,
        (0..2, _) => 22_000,
        (..300, _) => 300,
        _ => 30,
    };
    let customers = [1, 3, 14, CUSTOMERS_PER_STREAM - 1][rng.usize(..4)];
    let flawed = [0.0, 0.0, 0.02, 0.2][rng.usize(..4)] / if rows_max > 300 { 100.0 } else { 1.0 };
    let (mut uploads, mut known) = (Vec::<Upload>::new(), Vec::<Row>::new());
    let mut at = Duration::ZERO;
    let count = match rows_max {
        _ if is_backlog => 220..=420,
        301.. => 1..=2,
        _ => 1..=6,
    };
    for number in 0..rng.usize(count) {
        if rng.f64() < if is_backlog { 0.005 } else { 0.5 } {
            at = span.mul_f64(rng.f64() * rng.f64());
        }
        let earlier = uploads.get(rng.usize(..=uploads.len())).cloned();
        let mut rows = Vec::new();
        match earlier.as_ref().filter(|_| rng.u32(..4) == 0) {
            Some(earlier) => rows.clone_from(&earlier.rows),
            None => {
                for _ in 0..rng.usize(1..=rows_max) {
                    let row = Row::numbered(index, known.len() as u32);
                    let flaws = [Flaw::UnknownAccount, Flaw::BadQuantity, Flaw::Filtered];
                    known.push(Row {
                        customer: row.customer + rng.u32(..customers).min(rng.u32(..customers)),
                        unit: ["MEGABYTE", "GIGABYTE"][rng.usize(..2)],
                        hundredths: rng.i64(100..100_000),
                        second: FIRST_SECOND + number as i64 % 6 * 40_000 + rng.i64(0..90_000),
                        flaw: (rng.f64() < flawed).then(|| flaws[rng.usize(..3)]),
                        ..row
                    });
                    rows.extend(known.last());
                }
                overlap(rng, stream.keys, earlier.as_ref(), &mut rows);
            }
        }
        let mut upload = Upload::file(&format!("usage-{index}-{number}"), index, rows, at);
        if home == Home::Stack && stream.keys == Keys::Fields && rows_max <= 300 && rng.bool() {
            upload.is_message = true;
        } else if let Some(earlier) = earlier.filter(|_| rng.u32(..5) == 0) {
            upload.place = earlier.place;
        } else if rng.u32(..12) == 0 {
            upload.deleted_after = Some(Duration::from_secs(rng.u64(0..60)));
        }
        uploads.push(upload);
    }
    uploads
}

/// Adds whatever repeats this kind of key is meant to catch.
fn overlap(rng: &mut Rng, keys: Keys, earlier: Option<&Upload>, rows: &mut Vec<Row>) {
    if keys == Keys::Source {
        return;
    }
    for &row in earlier.iter().flat_map(|earlier| &earlier.rows) {
        match rng.u32(..8) {
            0 if keys == Keys::Fields => rows.push(Row {
                revision: row.revision + 1,
                hundredths: row.hundredths + 100,
                ..row
            }),
            0..4 => rows.push(row),
            _ => {}
        }
    }
    if keys == Keys::Fields && rng.u32(..4) == 0 {
        rows.push(rows[rng.usize(..rows.len())]);
    }
    rng.shuffle(rows);
}
