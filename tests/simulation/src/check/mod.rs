//! The checker. It reads what a user could read (logs, receipts, responses and the vendors' books)
//! and the usage that went in. It uses nothing of the engine.

mod aggregates;
mod books;
mod corrected;
mod logs;
mod receipts;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use jiff::Timestamp;
use meterpost_simulator::{Booked, Rule, Stats, Violation};

pub use self::corrected::check_corrected;
use crate::scenario::{Biller, Scenario};
use crate::usage::Upload;
use crate::world::Counts;

/// How every secret and token of the simulators begins.
const SECRET_STARTS: [&str; 4] = [
    "simulated-zuora-secret",
    "simulated-gotransverse-key",
    "simulated$sap",
    "simulated-token",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    NothingTwice,
    /// Every record has an outcome, and what the logs call billed is in the books.
    NothingLost,
    /// What is in the books, the logs call delivered or in doubt.
    NothingUnlisted,
    /// What the logs call a duplicate is billed with its very values.
    DuplicatesAreTheSame,
    TotalsBalance,
    /// What is accounted for of each aggregate is its rounded value.
    AggregatesBalance,
    /// After a correction, the books and its memo make the right bill, and nothing invoiced has changed.
    CorrectionsAreExact,
    LogsHoldEachOutcomeOnce,
    ResponsesArrive,
    LimitsAreKept,
    DoubtHasCause,
    SecretsStaySecret,
    Finishes,
}

#[derive(Debug, Clone)]
pub struct Breach {
    pub promise: Promise,
    pub detail: String,
}

impl Breach {
    pub fn new(promise: Promise, detail: impl Into<String>) -> Self {
        Self {
            promise,
            detail: detail.into(),
        }
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}: {}", self.promise, self.detail)
    }
}

#[derive(Default)]
struct Breaches(Vec<Breach>);

impl Breaches {
    fn unless(&mut self, holds: bool, promise: Promise, detail: impl FnOnce() -> String) {
        if !holds {
            self.0.push(Breach::new(promise, detail()));
        }
    }
}

pub struct Evidence<'a> {
    pub scenario: &'a Scenario,
    pub uploads: &'a [Upload],
    /// The uploads that must have a receipt.
    pub acknowledged: BTreeSet<String>,
    pub objects: &'a BTreeMap<String, Bytes>,
    pub rewritten: &'a [String],
    pub responses: &'a [String],
    /// The ledger and all errors, which are only searched for secrets.
    pub other_texts: Vec<&'a str>,
    /// `None`: the story began elsewhere, so the logs name entries that these books lack.
    pub books: Option<Vec<Booked>>,
    pub violations: Vec<Violation>,
    pub stats: Stats,
    pub forgotten: Range<Timestamp>,
    /// All usage has been sent again without faults, so every good record must be billed.
    pub is_end: bool,
}

pub struct Verdict {
    pub doubts: Vec<Doubt>,
    /// Each with its stream.
    pub failed_flushes: BTreeSet<(usize, String)>,
    /// Runs and records, as the receipts have them.
    pub counts: Counts,
}

/// A record in doubt, and what a person finds in the books.
pub struct Doubt {
    pub stream: usize,
    pub run: String,
    pub marker: String,
    pub is_billed: bool,
}

impl Evidence<'_> {
    pub fn check(&self) -> Result<Verdict, Vec<Breach>> {
        let mut breaches = Breaches::default();
        let mut outcomes = logs::read(self, &mut breaches);
        let accrued = aggregates::read_accrued(self, &mut outcomes, &mut breaches);
        let flushes = aggregates::Flushes::read(self);
        receipts::note_rescaling(self, &mut outcomes);
        let receipts = receipts::check(self, &outcomes, &mut breaches);
        let mut doubts = self.books.as_ref().map_or(Vec::new(), |books| {
            books::check(self, books, &outcomes, &receipts, &mut breaches)
        });
        doubts.extend(flushes.check(&accrued, &receipts, &mut breaches));
        self.check_limits(&mut breaches);
        self.check_secrets(&mut breaches);
        breaches.0.sort_by_key(|breach| breach.promise);
        match breaches.0.is_empty() {
            true => Ok(Verdict {
                doubts,
                failed_flushes: flushes.failed(),
                counts: receipts::count(&receipts),
            }),
            false => Err(breaches.0),
        }
    }

    fn files(&self, folder: &'static str) -> impl Iterator<Item = (&str, &str)> {
        let files = self
            .objects
            .iter()
            .filter(move |(key, _)| key.starts_with(folder));
        files.map(|(key, bytes)| {
            (
                key.as_str(),
                str::from_utf8(bytes).expect("users' files are text"),
            )
        })
    }

    fn check_limits(&self, breaches: &mut Breaches) {
        // A timed-out request gives up its slot once its records show. After a lost ledger, they
        // can be there from before at a vendor that is not searched first.
        let mut streams = self.scenario.streams.iter();
        let may_overlap =
            !self.forgotten.is_empty() && streams.any(|stream| stream.biller != Biller::Usage);
        for violation in &self.violations {
            let is_overlap = matches!(violation.rule, Rule::OverConcurrency | Rule::SridInFlight);
            breaches.unless(is_overlap && may_overlap, Promise::LimitsAreKept, || {
                format!("{violation:?}")
            });
        }
        let (
            Stats {
                zuora,
                gotransverse,
                ..
            },
            allowed,
        ) = (&self.stats, self.scenario.concurrency);
        for peak in [
            zuora.peak_writes_in_flight,
            gotransverse.peak_writes_in_flight,
        ] {
            breaches.unless(
                peak <= allowed || may_overlap,
                Promise::LimitsAreKept,
                || format!("{peak} writes were in flight, and `concurrency` is {allowed}"),
            );
        }
    }

    fn check_secrets(&self, breaches: &mut Breaches) {
        let files = ["logs/", "receipts/", "enriched/"]
            .into_iter()
            .flat_map(|folder| self.files(folder));
        let texts = (files.map(|(_, text)| text))
            .chain(self.other_texts.iter().copied())
            .chain(self.responses.iter().map(String::as_str));
        for text in texts.filter(|text| text.contains("simulated")) {
            let is_clean = SECRET_STARTS.iter().all(|start| !text.contains(start));
            breaches.unless(is_clean, Promise::SecretsStaySecret, || text.into());
        }
    }
}

/// The hundredths in a decimal.
pub fn hundredths(text: &str) -> i64 {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    assert!(fraction.len() <= 2, "{text} has more places than any row");
    format!("{whole}{fraction:0<2}")
        .parse()
        .unwrap_or_else(|_| panic!("{text} is no decimal"))
}
