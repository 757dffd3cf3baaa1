//! Works out each aggregate's value from the rows that went in, and holds it against the flushes'
//! logs and the vendors' books.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use meterpost_simulator::Booked;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::RowAccessor;
use serde_json::Value;

use super::logs::{Outcome, Outcomes};
use super::receipts::Receipt;
use super::{Breaches, Doubt, Evidence, Promise, hundredths};
use crate::scenario::{Biller, Stream, Take};
use crate::usage::Row;

/// The source of a flush, and of its replays.
pub const FLUSH: &str = "flush";
pub const DAY: i64 = 86_400;

/// Stream, account, unit, day, and whether a later mapping described it.
type Group = (usize, String, String, i64, bool);

/// Adds the evidence to the outcomes, and returns each aggregate's rows.
pub fn read_accrued<'a>(
    evidence: &'a Evidence<'_>,
    outcomes: &mut Outcomes<'a>,
    breaches: &mut Breaches,
) -> BTreeMap<Group, Vec<&'a Row>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, bytes) in evidence
        .objects
        .iter()
        .filter(|(key, _)| key.starts_with("accrued/"))
    {
        let name = key.rsplit('/').next().expect("it has a name");
        let (run, _) = name.rsplit_once('-').expect("a part has a number");
        let file = SerializedFileReader::new(bytes.clone()).expect("evidence is Parquet");
        let mut metadata = file
            .metadata()
            .file_metadata()
            .key_value_metadata()
            .into_iter()
            .flatten();
        let source = metadata
            .find(|pair| pair.key == "source")
            .and_then(|pair| pair.value.clone());
        for record in file.get_row_iter(None).expect("it has rows") {
            let record = record.expect("evidence is whole");
            let line = record.get_long(1).expect("it has a line") as u64;
            let source = record.get_string(2).ok().or(source.as_ref());
            let upload = evidence
                .uploads
                .iter()
                .find(|upload| Some(&upload.name) == source);
            let (upload, row) = upload
                .and_then(|upload| Some((upload, upload.row(line)?)))
                .unwrap_or_else(|| panic!("{key} names line {line} of {source:?}"));
            let outcome = Outcome {
                name: "accrued",
                upload,
                row,
                hundredths: row.hundredths,
                bills: true,
                marker: "",
                vendor_id: None,
                decided: false,
            };
            breaches.unless(
                outcomes.insert((run, line), outcome).is_none(),
                Promise::LogsHoldEachOutcomeOnce,
                || format!("line {line} of run {run} is accrued, and has another outcome"),
            );
            let is_anew = record
                .get_string(5)
                .expect("it has fields")
                .contains("anew");
            let group = (
                upload.stream,
                row.account(),
                row.unit.into(),
                row.second / DAY,
                is_anew,
            );
            groups.entry(group).or_default().push(row);
        }
    }
    groups
}

/// In hundredths.
pub fn rounded_value(stream: Stream, rows: &[&Row]) -> i64 {
    let quantities = || rows.iter().map(|row| row.hundredths);
    let count = rows.len() as i64;
    let (total, per) = match stream.take.expect("only such a stream accrues") {
        Take::Sum => (quantities().sum(), 1),
        Take::Average => (quantities().sum(), count),
        Take::Min => (quantities().min().unwrap_or(0), 1),
        Take::Max => (quantities().max().unwrap_or(0), 1),
        Take::Last => (
            rows.iter()
                .map(|row| (row.second, row.hundredths))
                .max()
                .unwrap_or_default()
                .1,
            1,
        ),
        Take::Distinct => {
            return 100
                * BTreeSet::from_iter(quantities().map(|quantity| quantity / 100 % 7)).len()
                    as i64;
        }
    };
    let step = if stream.rounds { 10 } else { 1 };
    (2 * total + per * step) / (2 * per * step) * step
}

/// A difference's outcome in a flush or a replay.
struct Logged {
    run: String,
    line: u64,
    name: String,
    vendor_id: Option<String>,
}

struct Difference {
    group: Group,
    hundredths: i64,
    /// Oldest first.
    outcomes: Vec<Logged>,
}

pub struct Flushes<'a> {
    evidence: &'a Evidence<'a>,
    by_marker: BTreeMap<String, Difference>,
}

impl<'a> Flushes<'a> {
    pub fn read(evidence: &'a Evidence<'a>) -> Self {
        let mut by_marker = BTreeMap::<String, Difference>::new();
        let lines = evidence.files("logs/").flat_map(|(_, text)| text.lines());
        for line in lines.filter(|line| line.contains(r#""source":"flush""#)) {
            let line: Value = serde_json::from_str(line).expect("a log line is JSON");
            let text = |value: &Value| value.as_str().map(String::from);
            let stream = text(&line["stream"])
                .and_then(|name| name[5..6].parse().ok())
                .expect("it is `bill-N`");
            let items = line["request"]
                .as_object()
                .into_iter()
                .flatten()
                .find_map(|(_, list)| list.as_array());
            for record in line["records"].as_array().expect("it has records") {
                let logged = Logged {
                    run: text(&line["run"]).expect("it has a run"),
                    line: record["line"].as_u64().expect("it has a line"),
                    name: text(&record["outcome"]).unwrap_or("delivered".into()),
                    vendor_id: text(&record["vendor_id"]),
                };
                let item = record["item"]
                    .as_u64()
                    .zip(items)
                    .map(|(item, items)| &items[item as usize]);
                // A repeat that never left says nothing but its marker.
                let Some(sent) = item.or(record.get("record")) else {
                    continue;
                };
                let marker = text(&record["key"]).expect("it has a key");
                by_marker
                    .entry(marker)
                    .or_insert_with(|| Difference::of(stream, sent))
                    .outcomes
                    .push(logged);
            }
        }
        for difference in by_marker.values_mut() {
            difference
                .outcomes
                .sort_by_key(|logged| (logged.run.clone(), logged.name != "in_doubt"));
        }
        Self {
            evidence,
            by_marker,
        }
    }

    /// The flushes with a difference that is still to be replayed.
    pub fn failed(&self) -> BTreeSet<(usize, String)> {
        let failed = self
            .by_marker
            .values()
            .filter(|difference| difference.is("failed"));
        failed
            .map(|difference| (difference.group.0, difference.outcomes[0].run.clone()))
            .collect()
    }

    pub fn check(
        &self,
        accrued: &BTreeMap<Group, Vec<&Row>>,
        receipts: &[Receipt<'_>],
        breaches: &mut Breaches,
    ) -> Vec<Doubt> {
        let streams = &self.evidence.scenario.streams;
        let mut unaccounted: BTreeMap<_, _> = accrued
            .iter()
            .map(|(group, rows)| (group, rounded_value(streams[group.0], rows)))
            .collect();
        for difference in self.by_marker.values() {
            *unaccounted.entry(&difference.group).or_default() -= difference.hundredths;
        }
        for (group, rest) in unaccounted {
            breaches.unless(rest == 0, Promise::AggregatesBalance, || {
                format!("{rest} hundredths of {group:?} are not accounted for")
            });
        }
        self.check_receipts(receipts, breaches);
        let Some(books) = &self.evidence.books else {
            return Vec::new();
        };
        let books: Vec<_> = books
            .iter()
            .filter(|booked| booked.json.contains(r#"escription":"sum"#))
            .collect();
        self.check_room(&books, breaches);
        self.check_books(books, breaches)
    }

    fn check_receipts(&self, receipts: &[Receipt<'_>], breaches: &mut Breaches) {
        let outcomes = || {
            self.by_marker
                .values()
                .flat_map(|difference| &difference.outcomes)
        };
        for receipt in receipts.iter().filter(|receipt| receipt.source == FLUSH) {
            let run = receipt.run;
            for name in ["delivered", "rejected", "failed"] {
                let count = outcomes()
                    .filter(|logged| logged.run == run && logged.name == name)
                    .count();
                breaches.unless(
                    count == receipt.count(name),
                    Promise::LogsHoldEachOutcomeOnce,
                    || {
                        format!(
                            "flush {run} has {count} {name} in its logs, and not in its receipt"
                        )
                    },
                );
            }
        }
        let responding = self
            .by_marker
            .values()
            .filter(|difference| self.evidence.scenario.streams[difference.group.0].responds);
        for Logged {
            run, line, name, ..
        } in responding.flat_map(|difference| &difference.outcomes)
        {
            let is_refused = receipts
                .iter()
                .any(|receipt| receipt.run == run && receipt.status == "refused");
            let id = format!("{run}-{}-{name}", line - 1);
            let has_arrived = self
                .evidence
                .responses
                .iter()
                .any(|text| text.contains(&id));
            breaches.unless(has_arrived || is_refused, Promise::ResponsesArrive, || {
                format!("there is no response {id}")
            });
        }
    }

    /// What was sent before a lost ledger has no logs, so only its size can show a repeat.
    fn check_room(&self, books: &[&Booked], breaches: &mut Breaches) {
        let rows = self.evidence.uploads.iter().flat_map(|upload| &upload.rows);
        let mut largest = BTreeMap::<_, i64>::new();
        for row in rows {
            let known = largest.entry((row.account(), row.id)).or_default();
            *known = row.hundredths.max(*known);
        }
        let mut room = BTreeMap::<_, i64>::new();
        for ((account, _), hundredths) in largest {
            *room.entry(account).or_default() += hundredths + 5;
        }
        for booked in books {
            *room.entry(booked.account.clone()).or_default() -= hundredths(&booked.quantity);
        }
        // A lower value that the vendor has refused leaves more in its books.
        let has_fallen = |account: &str| {
            self.by_marker
                .values()
                .any(|difference| difference.group.1 == account && difference.hundredths < 0)
        };
        for (account, room) in room {
            breaches.unless(
                room >= 0 || has_fallen(&account),
                Promise::NothingTwice,
                || format!("{account} is billed more than it used"),
            );
        }
    }

    fn check_books(&self, mut books: Vec<&Booked>, breaches: &mut Breaches) -> Vec<Doubt> {
        let Evidence {
            scenario,
            ref forgotten,
            is_end,
            ..
        } = *self.evidence;
        let mut doubts = Vec::new();
        // Those that name their entry go first, as the others can only be matched by their content.
        let mut differences: Vec<_> = self.by_marker.iter().collect();
        differences.sort_by_key(|(_, difference)| {
            (difference.billed_as().is_none(), difference.is("in_doubt"))
        });
        for (marker, difference) in differences {
            let (stream, account, unit, day, _) = &difference.group;
            let is_it = |booked: &&Booked| {
                (
                    &booked.account,
                    &booked.unit,
                    booked.start.as_second() / DAY,
                ) == (account, unit, *day)
                    && hundredths(&booked.quantity) == difference.hundredths
                    && difference.billed_as().is_none_or(|id| booked.id == id)
                    && booked.billable
            };
            let delivered = difference
                .outcomes
                .iter()
                .filter(|logged| logged.name == "delivered")
                .count();
            breaches.unless(delivered <= 1, Promise::NothingTwice, || {
                format!("{marker} is delivered twice")
            });
            let is_in_doubt = difference.is("in_doubt");
            let place = books
                .iter()
                .position(is_it)
                .filter(|_| delivered > 0 || is_in_doubt);
            let is_booked = place.map(|place| books.swap_remove(place)).is_some();
            breaches.unless(is_booked || delivered == 0, Promise::NothingLost, || {
                format!("{marker} is logged as delivered and is not in the books")
            });
            breaches.unless(
                !is_end || !difference.is("failed"),
                Promise::NothingLost,
                || format!("{marker} is still not billed"),
            );
            let has_cause = account.starts_with("UNKNOWN")
                || difference.hundredths < 0
                || !forgotten.is_empty();
            breaches.unless(
                has_cause || !difference.is("rejected"),
                Promise::NothingLost,
                || format!("{marker} is rejected"),
            );
            if is_in_doubt {
                let cannot_be_known =
                    scenario.streams[*stream].biller == Biller::Usage && scenario.drops_markers;
                let may_be_repeat = account.starts_with("UNKNOWN") || difference.hundredths < 0;
                let lags = scenario.alternatives.backlog_ms > 0;
                breaches.unless(
                    (cannot_be_known || may_be_repeat || lags) && !is_end,
                    Promise::DoubtHasCause,
                    || format!("{marker} is in doubt"),
                );
                let run = difference
                    .outcomes
                    .last()
                    .expect("it was logged")
                    .run
                    .clone();
                doubts.push(Doubt {
                    stream: *stream,
                    run,
                    marker: marker.clone(),
                    is_billed: is_booked,
                });
            }
        }
        for booked in books {
            breaches.unless(
                forgotten.contains(&booked.stored_at),
                Promise::NothingUnlisted,
                || format!("no log has {}: {}", booked.id, booked.json),
            );
        }
        doubts
    }
}

impl Difference {
    /// `sent` is in any biller's terms.
    fn of(stream: usize, sent: &Value) -> Self {
        let field = |names: [&str; 3]| {
            let value = names.iter().find_map(|name| sent.get(name));
            value
                .unwrap_or_else(|| panic!("{sent} lacks {names:?}"))
                .to_string()
                .replace('"', "")
        };
        let start: Timestamp = field(["StartDateTime", "startDateTime", "start_time"])
            .parse()
            .expect("it is a time");
        let group = (
            stream,
            field([
                "AccountNumber",
                "accountNumber",
                "service_resource_identifier",
            ]),
            field(["UOM", "unitOfMeasure", "usage_uom"]),
            start.as_second() / DAY,
            sent.to_string().contains("anew"),
        );
        Self {
            group,
            hundredths: hundredths(&field(["Quantity", "quantity", "usage_amount"])),
            outcomes: Vec::new(),
        }
    }

    /// Its last outcome, unless an earlier one billed it.
    fn is(&self, name: &str) -> bool {
        let mut outcomes = self.outcomes.iter();
        let deciding = outcomes
            .find(|logged| logged.name == "delivered")
            .or(self.outcomes.last());
        deciding.is_some_and(|logged| logged.name == name)
    }

    fn billed_as(&self) -> Option<&str> {
        self.outcomes
            .iter()
            .find(|logged| logged.name == "delivered")?
            .vendor_id
            .as_deref()
    }
}
