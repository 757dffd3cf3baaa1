//! Reads the logs into one outcome for each row of each run.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::Deserialize;

use super::aggregates::FLUSH;
use super::{Breaches, Evidence, Promise};
use crate::usage::{Row, Upload};

#[derive(Deserialize)]
struct Line<'a> {
    run: &'a str,
    stream: &'a str,
    source: &'a str,
    records: Vec<Record<'a>>,
}

#[derive(Deserialize)]
struct Record<'a> {
    line: u64,
    member: Option<&'a str>,
    key: &'a str,
    marker: Option<&'a str>,
    vendor_id: Option<&'a str>,
    outcome: Option<&'a str>,
}

pub struct Outcome<'a> {
    pub name: &'a str,
    pub upload: &'a Upload,
    pub row: &'a Row,
    /// The row's quantity under its run's mapping.
    pub hundredths: i64,
    /// `false`: it is a query's.
    pub bills: bool,
    pub marker: &'a str,
    pub vendor_id: Option<&'a str>,
    /// It was in doubt until a person decided.
    pub decided: bool,
}

/// By run and line.
pub type Outcomes<'a> = BTreeMap<(&'a str, u64), Outcome<'a>>;

pub fn read<'a>(evidence: &'a Evidence<'_>, breaches: &mut Breaches) -> Outcomes<'a> {
    let promise = Promise::LogsHoldEachOutcomeOnce;
    for key in evidence.rewritten {
        breaches.unless(false, promise, || format!("{key} was rewritten"));
    }
    let mut outcomes = Outcomes::new();
    for (key, text) in evidence.files("logs/") {
        for line in text.lines() {
            let line: Line<'_> =
                serde_json::from_str(line).unwrap_or_else(|error| panic!("{key}: {error}"));
            for record in line.records.into_iter().filter(|_| line.source != FLUSH) {
                let name = record.outcome.unwrap_or("delivered");
                let folder = match name {
                    "delivered" => "/Success/",
                    "duplicate" | "filtered" => "/Skipped/",
                    _ => "/Error/",
                };
                breaches.unless(key.contains(folder), promise, || {
                    format!("{key} holds a {name} record")
                });
                let source = record.member.unwrap_or(line.source);
                let upload = evidence.uploads.iter().find(|upload| upload.name == source);
                let Some((upload, row)) =
                    upload.and_then(|upload| Some((upload, upload.row(record.line)?)))
                else {
                    breaches.unless(false, promise, || {
                        format!("{source} has no line {}", record.line)
                    });
                    continue;
                };
                let mut outcome = Outcome {
                    name,
                    upload,
                    row,
                    hundredths: row.hundredths,
                    bills: line.stream.starts_with("bill"),
                    marker: record.marker.unwrap_or(record.key),
                    vendor_id: record.vendor_id,
                    decided: false,
                };
                match outcomes.entry((line.run, record.line)) {
                    Entry::Vacant(free) => drop(free.insert(outcome)),
                    Entry::Occupied(mut taken) => {
                        let other = taken.get_mut();
                        let is_resolution =
                            !other.decided && (other.name == "in_doubt") != (name == "in_doubt");
                        breaches.unless(is_resolution, promise, || {
                            format!(
                                "line {} of run {} is both {} and {name}",
                                record.line, line.run, other.name
                            )
                        });
                        if other.name == "in_doubt" {
                            std::mem::swap(other, &mut outcome);
                        }
                        other.decided = true;
                    }
                }
            }
        }
    }
    outcomes
}

pub fn of_run<'a, 'b>(
    outcomes: &'b Outcomes<'a>,
    run: &'a str,
) -> impl Iterator<Item = (u64, &'b Outcome<'a>)> {
    outcomes
        .range((run, 0)..=(run, u64::MAX))
        .map(|((_, line), outcome)| (*line, outcome))
}
