//! Runs a configuration's `tests`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use meterpost_core::{Decimal, Expected, Given, Test};
use meterpost_engine::operate::Previewed;
use meterpost_engine::{Engine, Setup, Status};
use meterpost_formats::reads_path;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::context::Context;
use crate::home::scratch_ports;
use crate::input::InputFile;
use crate::print::{Output, count};

/// Of the records that a test does not expect, and of its rejections.
const SHOWN_MAX: usize = 10;

#[derive(Serialize)]
pub struct TestResult {
    name: String,
    place: String,
    pub ok: bool,
    /// Why it could not run, or its source would be refused.
    errors: Vec<String>,
    /// Expected, and not sent.
    missing: Vec<Expected>,
    /// The first of those that were sent, and not expected.
    unexpected: Vec<Box<RawValue>>,
    expected: Counts,
    got: Counts,
    /// The first of them.
    rejections: Vec<String>,
}

#[derive(Serialize, Default, PartialEq, Clone, Copy)]
struct Counts {
    sent: u64,
    rejected: u64,
}

/// A record as it is sent.
struct Record {
    json: Box<RawValue>,
    /// Named as in [`Expected`], each as JSON.
    fields: BTreeMap<String, String>,
}

/// What a test's sources gave.
#[derive(Default)]
struct Got {
    records: Vec<Record>,
    counts: Counts,
    rejections: Vec<String>,
}

pub async fn run_tests(context: &Context, setup: &Setup) -> Result<Vec<TestResult>> {
    if setup.config.tests.is_empty() {
        return Ok(Vec::new());
    }
    let (ports, _scratch) = scratch_ports()?;
    let engine = Engine::new(context.setup()?.without_ages(), ports);
    let mut results = Vec::new();
    for test in &setup.config.tests {
        let mut got = Got::default();
        let refusals = play(&engine, test, &mut got).await;
        let errors = refusals.unwrap_or_else(|error| vec![format!("{error:#}")]);
        results.push(judge(test, got, errors));
    }
    Ok(results)
}

/// Gives the reasons of the sources that would be refused.
async fn play(engine: &Engine, test: &Test, got: &mut Got) -> Result<Vec<String>> {
    let mut show = |shown: Previewed<'_>| {
        got.add(shown, test.expect.len() + SHOWN_MAX);
        Ok(())
    };
    let mut preview = engine.preview(&test.stream)?;
    let mut refusals = Vec::new();
    for given in &test.given {
        let receipt = match given {
            Given::Records(records) => preview.add_records("`given`", records, &mut show).await?,
            Given::File(path) => {
                let file = find(path, &test.stream, engine.setup())?;
                preview
                    .add_file(&file.name, file.open()?, &mut show)
                    .await?
            }
        };
        let reason = receipt.reason.filter(|_| receipt.status == Status::Refused);
        refusals.extend(reason.map(|reason| format!("{} is refused: {reason}", receipt.source)));
    }
    preview.finish(&mut show).await?;
    Ok(refusals)
}

fn find(path: &Path, stream: &str, setup: &Setup) -> Result<InputFile> {
    let file = InputFile::find(path)?;
    Ok(match reads_path(setup.route(stream)?.mapping.wanted()) {
        true => file.with_folders(&setup.config.path),
        false => file,
    })
}

impl Got {
    fn add(&mut self, shown: Previewed<'_>, kept_max: usize) {
        match shown {
            Previewed::Record(sent) => {
                self.counts.sent += 1;
                if self.records.len() < kept_max {
                    let json: Box<RawValue> =
                        serde_json::from_slice(sent.json).expect("it is JSON");
                    let mut fields = BTreeMap::new();
                    add_fields("", &json, &mut fields);
                    self.records.push(Record { json, fields });
                }
            }
            Previewed::Rejected {
                line,
                charge,
                reason,
                ..
            } => {
                self.counts.rejected += 1;
                if self.rejections.len() < SHOWN_MAX {
                    let charge = charge.map(|name| format!(", charge {name}"));
                    let charge = charge.unwrap_or_default();
                    self.rejections
                        .push(format!("line {line}{charge}: {reason}"));
                }
            }
        }
    }
}

/// Numbers keep all their digits.
fn add_fields(path: &str, json: &RawValue, fields: &mut BTreeMap<String, String>) {
    match serde_json::from_str::<BTreeMap<String, &RawValue>>(json.get()) {
        Ok(members) => {
            let dot = if path.is_empty() { "" } else { "." };
            for (name, value) in members {
                add_fields(&format!("{path}{dot}{name}"), value, fields);
            }
        }
        Err(_) => drop(fields.insert(path.into(), json.get().into())),
    }
}

impl Record {
    fn meets(&self, expected: &Expected) -> bool {
        (expected.iter()).all(|(name, text)| match (text, self.fields.get(name)) {
            (Some(text), Some(json)) => is_same(text, json),
            (text, json) => text.is_none() && json.is_none(),
        })
    }
}

/// A number or a time may be spelled in any way, but `007` sent as text is not `7`.
fn is_same(expected: &str, json: &str) -> bool {
    fn are_equal<T: std::str::FromStr + PartialEq>(one: &str, other: &str) -> bool {
        one == other
            || matches!((one.parse::<T>(), other.parse::<T>()), (Ok(one), Ok(other)) if one == other)
    }
    match serde_json::from_str::<String>(json) {
        Ok(text) => are_equal::<Timestamp>(expected, &text),
        Err(_) => are_equal::<Decimal>(expected, json),
    }
}

/// Gives an expectation a record of its own, moving earlier ones to other records where that helps:
/// a loose expectation must not take the only record that a strict one could have.
fn assign(
    expectation: usize,
    fits: &[Vec<usize>],
    owners: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    let free = fits[expectation]
        .iter()
        .find(|record| owners[**record].is_none());
    for &record in free.into_iter().chain(&fits[expectation]) {
        if !std::mem::replace(&mut tried[record], true)
            && owners[record].is_none_or(|owner| assign(owner, fits, owners, tried))
        {
            owners[record] = Some(expectation);
            return true;
        }
    }
    false
}

fn judge(test: &Test, got: Got, errors: Vec<String>) -> TestResult {
    let records = got.records.len();
    let fitting = |expected| {
        (0..records)
            .filter(|&record| got.records[record].meets(expected))
            .collect()
    };
    let fits: Vec<Vec<usize>> = test.expect.iter().map(fitting).collect();
    let mut owners = vec![None; records];
    let missing: Vec<_> = (0..fits.len())
        .filter(|&expectation| !assign(expectation, &fits, &mut owners, &mut vec![false; records]))
        .map(|expectation| test.expect[expectation].clone())
        .collect();
    let unexpected = got
        .records
        .into_iter()
        .zip(owners)
        .filter(|(_, owner)| owner.is_none());
    let expected = Counts {
        sent: test.expect.len() as u64,
        rejected: test.rejected,
    };
    TestResult {
        name: test.name.clone(),
        place: test.place.to_string(),
        ok: errors.is_empty() && missing.is_empty() && got.counts == expected,
        errors,
        missing,
        unexpected: unexpected
            .map(|(record, _)| record.json)
            .take(SHOWN_MAX)
            .collect(),
        expected,
        got: got.counts,
        rejections: got.rejections,
    }
}

pub fn print_results(out: &Output, results: &[TestResult]) {
    let failures: Vec<_> = results.iter().filter(|result| !result.ok).collect();
    for failure in &failures {
        out.line(format_args!(
            "{}: the test `{}` fails",
            failure.place, failure.name
        ));
        out.lines(failure.lines().iter().map(|line| format!("  {line}")));
    }
    match (results.len(), failures.len()) {
        (0, _) => {}
        (all, 0) => out.line(format_args!("{} passed.", count(all, "test"))),
        (all, failed) => out.line(format_args!("{failed} of {} failed.", count(all, "test"))),
    }
}

impl TestResult {
    fn lines(&self) -> Vec<String> {
        if !self.errors.is_empty() {
            return self.errors.clone();
        }
        let mut lines = Vec::new();
        for expected in &self.missing {
            let field = |(name, text): (&String, &Option<String>)| {
                format!("{name}: {}", text.as_deref().unwrap_or("null"))
            };
            let fields: Vec<_> = expected.iter().map(field).collect();
            lines.push(format!("expected  {{ {} }}", fields.join(", ")));
        }
        lines.extend(
            self.unexpected
                .iter()
                .map(|json| format!("got       {json}")),
        );
        if self.got.rejected != self.expected.rejected {
            lines.extend(self.rejections.iter().map(|why| format!("rejected  {why}")));
        }
        if self.got != self.expected {
            let [expected, got] = [self.expected, self.got]
                .map(|counts| format!("{} sent and {} rejected", counts.sent, counts.rejected));
            lines.push(format!("It expects {expected}, and got {got}."));
        }
        lines
    }
}
