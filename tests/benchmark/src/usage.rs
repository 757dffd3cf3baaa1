//! Made-up usage: 7 columns and about 94 bytes a row, with ids and accounts in no order.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::Value;

pub const COLUMNS: [&str; 7] = [
    "id",
    "account",
    "subscription",
    "unit",
    "quantity",
    "time",
    "description",
];
pub const ACCOUNTS: u64 = 100_000;

/// 2026-03-01T00:00:00Z.
pub const FIRST_SECOND: i64 = 1_772_323_200;
const FIRST_SAP_CUSTOMER: u64 = 4_000_000_001;
const EXTRA_COLUMNS: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Plain,
    /// With a hundred more columns, which no stream reads.
    Wide,
    /// Descriptions of about 190 characters, with quotes, commas and accents.
    LongText,
    /// No quantity is a number.
    Unreadable,
    /// So many accounts, of which the largest has a hundred times the usage of the smallest.
    Unequal(u64),
    /// The accounts are so many of SAP's customers, in turn.
    Customers(u64),
}

impl Shape {
    pub fn row(self, number: u64) -> [String; 7] {
        let mut rng = Rng::with_seed(number.wrapping_mul(0x2545_f491_4f6c_dd1d));
        let owner = rng.u64(..ACCOUNTS);
        let account = match self {
            Self::Unequal(count) => {
                let rank = (100f64.powf(rng.f64()) - 1.0) / 99.0 * count as f64;
                format!("A-{:08}", rank as u64)
            }
            Self::Customers(count) => (FIRST_SAP_CUSTOMER + number % count).to_string(),
            _ => format!("A-{owner:08}"),
        };
        let region = ["eu-west", "us-east", "ap-south"][rng.usize(..3)];
        let time = Timestamp::from_second(FIRST_SECOND + rng.i64(0..30 * 86_400));
        [
            // An odd multiplier gives each number its own id.
            format!("{:016x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15)),
            account,
            format!("A-S{owner:08}"),
            ["MEGABYTE", "GIGABYTE", "HOUR"][rng.usize(..3)].into(),
            match self {
                Self::Unreadable => "n/a".into(),
                _ => format!("{}.{:03}", rng.u32(1..10_000), rng.u32(..1000)),
            },
            time.expect("it is in 2026").to_string(),
            match self {
                Self::LongText => format!("Café \"{region}\", Zürich; ").repeat(8),
                _ => format!("Egress {region}"),
            },
        ]
    }

    pub fn json(self, number: u64) -> String {
        Value::from_iter(COLUMNS.into_iter().zip(self.row(number))).to_string()
    }

    pub fn write_csv(self, numbers: impl Iterator<Item = u64>, out: impl Write) -> Result<()> {
        let count = if self == Self::Wide { EXTRA_COLUMNS } else { 0 };
        let extra: Vec<_> = (0..count).map(|column| format!("tag_{column}")).collect();
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(COLUMNS.map(String::from).iter().chain(&extra))?;
        for number in numbers {
            csv.write_record(self.row(number).iter().chain(&extra))?;
        }
        Ok(csv.flush()?)
    }

    pub fn csv(self, numbers: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write_csv(numbers, &mut bytes)?;
        Ok(bytes)
    }

    /// In a folder of its own.
    pub fn file(self, numbers: Range<u64>) -> Result<Input> {
        Input::create("usage.csv", |out| self.write_csv(numbers, out))
    }
}

/// A file that is deleted with this value.
pub struct Input {
    path: std::path::PathBuf,
    _folder: tempfile::TempDir,
}

impl Input {
    pub fn create(name: &str, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join(name);
        let mut out = BufWriter::new(File::create(&path)?);
        fill(&mut out)?;
        // Or the first process to flush its own files would pay for this one.
        out.into_inner()?.sync_all()?;
        Ok(Self {
            path,
            _folder: folder,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}
