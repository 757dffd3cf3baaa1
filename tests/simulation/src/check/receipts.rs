//! Holds receipts and responses against the logs and the uploads.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::aggregates::FLUSH;
use super::logs::{Outcomes, of_run};
use super::{Breaches, Evidence, Promise, hundredths};
use crate::scenario::{Event, Take};
use crate::usage::{Flaw, Upload};
use crate::world::Counts;

const OUTCOMES: [&str; 7] = [
    "delivered",
    "accrued",
    "duplicate",
    "filtered",
    "rejected",
    "failed",
    "in_doubt",
];

#[derive(Deserialize)]
pub struct Receipt<'a> {
    pub run: &'a str,
    pub stream: &'a str,
    pub source: &'a str,
    pub status: &'a str,
    pub reason: Option<String>,
    records: BTreeMap<&'a str, usize>,
    quantity: BTreeMap<&'a str, BTreeMap<&'a str, &'a str>>,
    parent: Option<&'a str>,
    #[serde(default)]
    children: Vec<&'a str>,
}

impl Receipt<'_> {
    /// A receipt of version 1 has no `accrued`.
    pub fn count(&self, outcome: &str) -> usize {
        self.records.get(outcome).copied().unwrap_or_default()
    }

    pub fn is_of(&self, upload: &Upload) -> bool {
        self.source.trim_start_matches("message ") == upload.name
    }
}

fn read<'a>(evidence: &'a Evidence<'_>) -> Vec<Receipt<'a>> {
    let read =
        |(key, text)| serde_json::from_str(text).unwrap_or_else(|error| panic!("{key}: {error}"));
    evidence.files("receipts/").map(read).collect()
}

/// A run that was staged under the doubling mapping has read twice what its rows have.
pub fn note_rescaling<'a>(evidence: &'a Evidence<'_>, outcomes: &mut Outcomes<'a>) {
    if (evidence.scenario.events.iter()).all(|(_, event)| *event != Event::Rescale) {
        return;
    }
    for Receipt { run, quantity, .. } in read(evidence) {
        let term = |name| -> i64 {
            let terms = quantity.values().filter_map(|terms| terms.get(name));
            terms.map(|term| hundredths(term)).sum()
        };
        let rows = of_run(outcomes, run).map(|(_, outcome)| outcome.row);
        let counted =
            rows.filter(|row| !matches!(row.flaw, Some(Flaw::BadQuantity | Flaw::Filtered)));
        if term("read") - term("filtered") == 2 * counted.map(|row| row.hundredths).sum::<i64>() {
            for (_, outcome) in outcomes.range_mut((run, 0)..=(run, u64::MAX)) {
                outcome.hundredths *= 2;
            }
        }
    }
}

pub fn check<'a>(
    evidence: &'a Evidence<'_>,
    outcomes: &Outcomes<'a>,
    breaches: &mut Breaches,
) -> Vec<Receipt<'a>> {
    let receipts = read(evidence);
    let find = |run: &str| receipts.iter().find(|receipt| receipt.run == run);
    for upload in evidence
        .uploads
        .iter()
        .filter(|upload| evidence.acknowledged.contains(&upload.name))
    {
        let has_receipt = receipts.iter().any(|receipt| receipt.is_of(upload));
        breaches.unless(has_receipt, Promise::NothingLost, || {
            format!("{} has no receipt", upload.name)
        });
    }
    for run in BTreeSet::from_iter(outcomes.keys().map(|(run, _)| *run)) {
        breaches.unless(find(run).is_some(), Promise::NothingLost, || {
            format!("run {run} has logs and no receipt")
        });
    }
    let responses = read_responses(evidence, breaches);
    for receipt in &receipts {
        let Receipt {
            run,
            status,
            records,
            ..
        } = receipt;
        let is_finished = matches!(*status, "complete" | "refused") && records["pending"] == 0;
        breaches.unless(is_finished, Promise::Finishes, || {
            format!("the receipt of {run} says {status}")
        });
        check_balance(receipt, breaches);
        if receipt.source == FLUSH {
            continue;
        }
        let upload = evidence
            .uploads
            .iter()
            .find(|upload| receipt.is_of(upload))
            .expect("a run has a source");
        let (stream, bills) = (
            evidence.scenario.streams[upload.stream],
            receipt.stream.starts_with("bill"),
        );
        if *status == "refused" {
            let sent = of_run(outcomes, run)
                .any(|(_, outcome)| !matches!(outcome.name, "rejected" | "filtered"));
            breaches.unless(!sent, Promise::TotalsBalance, || {
                format!("refused run {run} sent something")
            });
            continue;
        }
        let expected = match receipt.parent.map(find) {
            Some(parent) => parent.map(|parent| parent.records["delivered"]),
            None => Some(upload.rows.len()),
        };
        breaches.unless(
            expected == Some(records["read"]),
            Promise::NothingLost,
            || format!("run {run} read {} records of {expected:?}", records["read"]),
        );
        let children = receipts
            .iter()
            .filter(|child| child.parent == Some(run))
            .map(|child| child.run);
        let is_due = !bills && records["delivered"] > 0;
        breaches.unless(
            children.eq(receipt.children.iter().copied())
                && receipt.children.len() == usize::from(is_due),
            Promise::NothingLost,
            || format!("run {run} did not hand its records over once"),
        );
        check_against_logs(
            receipt,
            outcomes,
            stream.take == Some(Take::Distinct) && bills,
            breaches,
        );
        for (line, outcome) in of_run(outcomes, run).filter(|_| bills && stream.responds) {
            breaches.unless(
                responses.contains(&(run, line, outcome.name)),
                Promise::ResponsesArrive,
                || {
                    format!(
                        "line {line} of run {run} has no `{}` response",
                        outcome.name
                    )
                },
            );
        }
    }
    for (run, line, status) in responses {
        let outcome = outcomes.get(&(run, line));
        let is_true = outcome.is_some_and(|outcome| {
            outcome.name == status || outcome.decided && status == "in_doubt"
        });
        breaches.unless(is_true, Promise::ResponsesArrive, || {
            format!("line {line} of run {run} is not {status}")
        });
    }
    receipts
}

pub fn count(receipts: &[Receipt<'_>]) -> Counts {
    let mut counts = Counts::default();
    for receipt in receipts {
        counts.add("runs", 1);
        counts.add("runs refused", (receipt.status == "refused").into());
        for name in [
            "records read",
            "records delivered",
            "records accrued",
            "records failed",
        ] {
            counts.add(name, receipt.count(&name["records ".len()..]) as u64);
        }
    }
    counts
}

fn check_balance(receipt: &Receipt<'_>, breaches: &mut Breaches) {
    let outcomes: usize = OUTCOMES.iter().map(|outcome| receipt.count(outcome)).sum();
    let balances = |terms: &BTreeMap<&str, &str>| {
        terms.values().map(|term| hundredths(term)).sum::<i64>() == 2 * hundredths(terms["read"])
    };
    breaches.unless(
        outcomes + receipt.records["pending"] == receipt.records["read"]
            && receipt.quantity.values().all(balances),
        Promise::TotalsBalance,
        || format!("the receipt of {} does not add up", receipt.run),
    );
}

fn check_against_logs<'a>(
    receipt: &Receipt<'a>,
    outcomes: &Outcomes<'a>,
    counts_values: bool,
    breaches: &mut Breaches,
) {
    let run = receipt.run;
    for name in OUTCOMES {
        let logged = || {
            of_run(outcomes, run)
                .map(|(_, outcome)| outcome)
                .filter(|outcome| outcome.name == name)
        };
        let (count, claimed) = (logged().count(), receipt.count(name));
        breaches.unless(count == claimed, Promise::LogsHoldEachOutcomeOnce, || {
            format!("run {run} has {claimed} {name} in its receipt and {count} in its logs")
        });
        // A filtered row is not mapped, so its quantity may go uncounted.
        for (unit, terms) in receipt
            .quantity
            .iter()
            .filter(|_| name != "filtered" && !counts_values)
        {
            let term = |name| terms.get(name).map_or(0, |term| hundredths(term));
            let claimed = term(name)
                + if name == "delivered" {
                    term("rounding")
                } else {
                    0
                };
            let rows = logged().filter(|logged| {
                logged.row.unit == *unit && logged.row.flaw != Some(Flaw::BadQuantity)
            });
            let total: i64 = rows.map(|logged| logged.hundredths).sum();
            breaches.unless(total == claimed, Promise::TotalsBalance, || {
                format!("run {run} has {claimed} hundredths of {unit} as {name}, and its rows have {total}")
            });
        }
    }
}

/// Run, line and status. A response may come again, but only as it was.
fn read_responses<'a>(
    evidence: &'a Evidence<'_>,
    breaches: &mut Breaches,
) -> BTreeSet<(&'a str, u64, &'a str)> {
    #[derive(Deserialize)]
    struct Response<'a> {
        id: &'a str,
        run: &'a str,
        line: u64,
        status: &'a str,
    }

    let mut texts = BTreeMap::new();
    let read = |text: &'a String| {
        let Response {
            id,
            run,
            line,
            status,
        } = serde_json::from_str(text).expect("a response is JSON");
        let is_same = *texts.entry(id).or_insert(text) == text;
        breaches.unless(is_same, Promise::ResponsesArrive, || {
            format!("two responses have the id {id}")
        });
        (run, line, status)
    };
    let of_flush = |text: &&String| text.contains(r#""source":"flush""#);
    evidence
        .responses
        .iter()
        .filter(|text| !of_flush(text))
        .map(read)
        .collect()
}
