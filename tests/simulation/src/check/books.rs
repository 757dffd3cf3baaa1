//! Holds the vendors' books against the usage that went in, and against the logs.

use std::collections::{BTreeMap, BTreeSet};

use meterpost_simulator::Booked;

use super::logs::{Outcome, Outcomes};
use super::receipts::Receipt;
use super::{Breaches, Doubt, Evidence, Promise, hundredths};
use crate::scenario::{Biller, Event, Stream};
use crate::usage::{Flaw, Row};

struct Audit<'a> {
    evidence: &'a Evidence<'a>,
    /// The single records, without what others put there.
    books: Vec<&'a Booked>,
    /// The live entries that are single records, by the record's id.
    by_record: BTreeMap<u32, Vec<&'a Booked>>,
    /// With their runs. Queries' are left out.
    outcomes: Vec<(&'a str, &'a Outcome<'a>)>,
}

pub fn check(
    evidence: &Evidence<'_>,
    books: &[Booked],
    outcomes: &Outcomes<'_>,
    receipts: &[Receipt<'_>],
    breaches: &mut Breaches,
) -> Vec<Doubt> {
    let mut audit = Audit {
        evidence,
        books: books
            .iter()
            .filter(|booked| record_id(booked).is_some())
            .collect(),
        by_record: BTreeMap::new(),
        outcomes: (outcomes.iter().map(|((run, _), outcome)| (*run, outcome)))
            .filter(|(_, outcome)| outcome.bills)
            .collect(),
    };
    for booked in audit.books.iter().filter(|booked| !booked.voided) {
        if let Some(id) = record_id(booked) {
            audit.by_record.entry(id).or_default().push(booked);
        }
    }
    audit.check_nothing_twice(breaches);
    audit.check_deliveries(breaches);
    audit.check_duplicates(breaches);
    if evidence.is_end {
        audit.check_all_billed(receipts, breaches);
    }
    audit.doubts(breaches)
}

/// Up to the afterthought that a new mapping adds.
fn description(booked: &Booked) -> Option<&str> {
    let fields = &booked.fields;
    fields
        .get("Description")
        .or(fields.get("description"))?
        .split(';')
        .next()
}

fn record_id(booked: &Booked) -> Option<u32> {
    description(booked)?.split(' ').nth(1)?.parse().ok()
}

pub fn as_sent(stream: Stream, hundredths: i64) -> i64 {
    if stream.rounds {
        (hundredths + 5) / 10 * 10
    } else {
        hundredths
    }
}

impl<'a> Audit<'a> {
    fn stream(&self, outcome: &Outcome<'_>) -> Stream {
        self.evidence.scenario.streams[outcome.upload.stream]
    }

    fn named(&self, name: &'static str) -> impl Iterator<Item = &(&'a str, &'a Outcome<'a>)> {
        self.outcomes
            .iter()
            .filter(move |(_, outcome)| outcome.name == name)
    }

    /// The latest revision of each record of a stream that nothing is wrong with.
    fn good_rows(&self, stream: usize) -> BTreeMap<u32, &'a Row> {
        let uploads = self
            .evidence
            .uploads
            .iter()
            .filter(|upload| upload.stream == stream);
        let mut rows: Vec<_> = uploads
            .flat_map(|upload| &upload.rows)
            .filter(|row| row.flaw.is_none())
            .collect();
        rows.sort_by_key(|row| row.revision);
        rows.into_iter().map(|row| (row.id, row)).collect()
    }

    fn check_nothing_twice(&self, breaches: &mut Breaches) {
        for (id, entries) in &self.by_record {
            breaches.unless(entries.len() == 1, Promise::NothingTwice, || {
                format!(
                    "record {id} is in the books as {:?}",
                    Vec::from_iter(entries.iter().map(|booked| &booked.id))
                )
            });
        }
        let mut delivered = BTreeSet::new();
        for (run, outcome) in self.named("delivered").chain(self.named("accrued")) {
            let revision = (self.stream(outcome).biller == Biller::Overwriting)
                .then_some(outcome.row.revision);
            breaches.unless(
                delivered.insert((outcome.row.id, revision)),
                Promise::NothingTwice,
                || format!("run {run} delivered record {} again", outcome.row.id),
            );
        }
    }

    /// The entries that the logs call delivered are the entries in the books, and have their rows' values.
    fn check_deliveries(&self, breaches: &mut Breaches) {
        let (mut claims, mut unnamed) = (BTreeMap::<_, Vec<&Outcome<'_>>>::new(), Vec::new());
        for (_, outcome) in &self.outcomes {
            match (outcome.name, outcome.vendor_id) {
                ("delivered", Some(id)) => claims.entry(id).or_default().push(outcome),
                ("delivered", None) if outcome.decided => unnamed.push(*outcome),
                ("delivered", None) => breaches.unless(false, Promise::NothingLost, || {
                    format!("record {} has no vendor id", outcome.row.id)
                }),
                ("in_doubt", _) => unnamed.push(*outcome),
                _ => {}
            }
        }
        for booked in &self.books {
            let Some(members) = claims.remove(booked.id.as_str()) else {
                let is_listed = booked.voided
                    || self.evidence.forgotten.contains(&booked.stored_at)
                    || unnamed.iter().any(|outcome| self.may_be(booked, outcome));
                breaches.unless(is_listed, Promise::NothingUnlisted, || {
                    format!("no log has {}: {}", booked.id, booked.json)
                });
                continue;
            };
            let (stream, first) = (self.stream(members[0]), members[0].row);
            let total: i64 = members.iter().map(|member| member.hundredths).sum();
            let is_right = hundredths(&booked.quantity) == as_sent(stream, total)
                && members.iter().all(|member| {
                    member.row.account() == booked.account && member.row.unit == booked.unit
                })
                && self.evidence.scenario.may_date(first.time(), booked.start)
                && description(booked) == Some(&first.description())
                && booked.billable
                && (!booked.voided || stream.biller == Biller::Overwriting);
            breaches.unless(is_right, Promise::NothingLost, || {
                format!("{} is not what its rows say: {}", booked.id, booked.json)
            });
        }
        for id in claims.keys() {
            breaches.unless(false, Promise::NothingLost, || {
                format!("{id} is logged as delivered and is not in the books")
            });
        }
    }

    fn may_be(&self, booked: &Booked, outcome: &Outcome<'_>) -> bool {
        description(booked) == Some(&outcome.row.description())
    }

    /// A duplicate's first copy is in doubt, or is billed with the same values.
    fn check_duplicates(&self, breaches: &mut Breaches) {
        let ids = |is_wanted: fn(&Outcome<'_>) -> bool| -> BTreeSet<u32> {
            let wanted = self
                .outcomes
                .iter()
                .filter(|(_, outcome)| is_wanted(outcome));
            wanted.map(|(_, outcome)| outcome.row.id).collect()
        };
        let delivered = ids(|outcome| matches!(outcome.name, "delivered" | "accrued"));
        let doubted = ids(|outcome| outcome.decided || outcome.name == "in_doubt");
        // Nothing says what the keys from before a lost ledger billed.
        let has_all_keys = self.evidence.forgotten.is_empty();
        for (run, outcome) in self.named("duplicate") {
            let id = outcome.row.id;
            let entry = self.by_record.get(&id).map(|entries| entries[0]);
            let has_first = entry.is_some()
                || outcome.vendor_id.is_some()
                || delivered.contains(&id)
                || doubted.contains(&id);
            breaches.unless(has_first, Promise::NothingLost, || {
                format!("run {run} calls record {id} a duplicate of nothing")
            });
            let stream = self.stream(outcome);
            if let Some(entry) =
                entry.filter(|_| has_all_keys && stream.bills_singly() && !doubted.contains(&id))
            {
                let is_same = hundredths(&entry.quantity) == as_sent(stream, outcome.hundredths)
                    && entry.account == outcome.row.account()
                    && entry.unit == outcome.row.unit
                    && self
                        .evidence
                        .scenario
                        .may_date(outcome.row.time(), entry.start);
                breaches.unless(is_same, Promise::DuplicatesAreTheSame, || {
                    format!("run {run} calls record {id} a duplicate of {}", entry.json)
                });
            }
        }
    }

    fn check_all_billed(&self, receipts: &[Receipt<'_>], breaches: &mut Breaches) {
        let scenario = self.evidence.scenario;
        let has =
            |wanted: fn(&Event) -> bool| scenario.events.iter().any(|(_, event)| wanted(event));
        let has_lost_ledger = has(|event| matches!(event, Event::LoseLedger | Event::Restore));
        let has_changed_key = has(|event| *event == Event::ChangeKey);
        // Any stream that is new to the tenant could be the one that has left.
        let has_lost_name = has(|event| *event == Event::Rename { with_was: false });
        let accrued: BTreeSet<_> = self
            .named("accrued")
            .map(|(_, outcome)| outcome.row.id)
            .collect();
        for (index, stream) in scenario.streams.iter().enumerate() {
            let mut again = self
                .evidence
                .uploads
                .iter()
                .filter(|upload| upload.stream == index && upload.name.starts_with("again"));
            let refusal = again.find_map(|upload| {
                receipts
                    .iter()
                    .find(|receipt| receipt.is_of(upload) && receipt.status == "refused")
            });
            if let Some(receipt) = refusal {
                let has_cause = has_lost_name
                    || has_changed_key && index == 0
                    || has_lost_ledger
                        && stream.vendor() == "zuora"
                        && (stream.accrues() || !scenario.adopts);
                breaches.unless(has_cause, Promise::NothingLost, || {
                    format!("run {} is refused: {:?}", receipt.run, receipt.reason)
                });
                continue;
            }
            for (id, row) in self.good_rows(index) {
                let entry = self.by_record.get(&id).map(|entries| entries[0]);
                let is_billed = match stream.biller {
                    _ if stream.accrues() => accrued.contains(&id),
                    Biller::Overwriting => {
                        entry.is_some_and(|entry| description(entry) == Some(&row.description()))
                    }
                    _ => entry.is_some(),
                };
                breaches.unless(is_billed, Promise::NothingLost, || {
                    format!("{} is still not billed", row.description())
                });
            }
        }
    }

    fn doubts(&self, breaches: &mut Breaches) -> Vec<Doubt> {
        let scenario = self.evidence.scenario;
        let doubt = |(run, outcome): &(&str, &Outcome<'_>)| {
            let cannot_be_known = self.stream(outcome).biller == Biller::Usage
                && (scenario.drops_markers || scenario.look_alikes.contains(outcome.row));
            // A vendor's reason for a refusal may not tell a bad record from a repeat.
            let may_be_repeat = outcome.row.flaw == Some(Flaw::UnknownAccount);
            let lags = scenario.alternatives.backlog_ms > 0;
            breaches.unless(
                (cannot_be_known || may_be_repeat || lags) && !self.evidence.is_end,
                Promise::DoubtHasCause,
                || format!("record {} of run {run} is in doubt", outcome.row.id),
            );
            Doubt {
                stream: outcome.upload.stream,
                run: run.to_string(),
                marker: outcome.marker.into(),
                is_billed: self.books.iter().any(|booked| self.may_be(booked, outcome)),
            }
        };
        self.named("in_doubt").map(doubt).collect()
    }
}
