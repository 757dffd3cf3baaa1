//! A stream's or a charge's `where`.

use std::cmp::Ordering;

use jiff::Timestamp;
use meterpost_formats::composed;
use regex::Regex;

use super::{
    Compiler,
    form::pattern,
    source::{Row, Slot},
};
use crate::{
    Decimal, Entry, Fault, Input, Mistakes, Moment, Node, Settings,
    value::{number::without_float_ending, quoted, time::iso},
};

pub(crate) const CONDITION_SETTINGS: &[&str] = &[
    "in", "not", "above", "below", "at_least", "at_most", "matches", "present",
];

enum Bound {
    Number(Decimal),
    Time(Timestamp),
}

enum Test {
    Among {
        values: Vec<String>,
        wanted: bool,
    },
    Compare {
        bound: Bound,
        holds: fn(Ordering) -> bool,
    },
    Matches(Regex),
    Present(bool),
}

#[derive(Default)]
pub struct Filter(Vec<(Slot, Test)>);

impl Filter {
    pub(super) fn compile(settings: &Settings, compiler: &mut Compiler) -> Filter {
        let entries = settings.get("where");
        let entries = entries.and_then(|node| node.entries(compiler.mistakes));
        Filter(
            entries
                .unwrap_or_default()
                .iter()
                .filter_map(|entry| conditions(entry, compiler))
                .flatten()
                .collect(),
        )
    }

    /// A value that cannot be compared is a fault, unless another condition leaves the record out.
    #[inline(always)]
    pub fn keeps(&self, row: &Row, buffer: &mut String) -> Result<bool, Fault> {
        match self.0.is_empty() {
            true => Ok(true),
            false => self.meets_all(row, buffer),
        }
    }

    fn meets_all(&self, row: &Row, buffer: &mut String) -> Result<bool, Fault> {
        let mut undecided = None;
        for (slot, test) in &self.0 {
            let holds = match test.plainly_holds(slot, row) {
                Some(holds) => Ok(holds),
                None => test.holds(slot, *row, buffer),
            };
            match holds {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(fault) => {
                    let fault = fault.reword(|why| format!("`where` on `{}`: {why}", slot.name));
                    if let Fault::Source(_) = fault {
                        return Err(fault);
                    }
                    undecided.get_or_insert(fault);
                }
            }
        }
        undecided.map_or(Ok(true), Err)
    }
}

impl Test {
    /// A short cut for `holds`.
    #[inline(always)]
    fn plainly_holds(&self, slot: &Slot, row: &Row) -> Option<bool> {
        let Test::Compare {
            bound: Bound::Number(bound),
            holds,
        } = self
        else {
            return None;
        };
        Some(holds(
            row.plain_ratio(slot, false)?.compare((*bound).into()),
        ))
    }

    #[inline(never)]
    fn holds(&self, slot: &Slot, row: Row, buffer: &mut String) -> Result<bool, Fault> {
        Ok(match self {
            Test::Among { values, wanted } => {
                let text = &*composed(row.get(slot)?.map_or("", |value| value.text(buffer)));
                values.iter().any(|value| same_text(value, text)) == *wanted
            }
            Test::Compare {
                bound: Bound::Number(bound),
                holds,
            } => holds(
                row.require(slot)?
                    .ratio(row.input)?
                    .compare((*bound).into()),
            ),
            Test::Compare {
                bound: Bound::Time(bound),
                holds,
            } => holds(row.require(slot)?.time(row.input)?.cmp(bound)),
            Test::Matches(pattern) => row
                .get(slot)?
                .is_some_and(|value| pattern.is_match(&composed(value.text(buffer)))),
            Test::Present(wanted) => row.has(slot)? == *wanted,
        })
    }
}

/// Spreadsheets write TRUE, and Python writes True, or 17.0 for 17.
pub fn same_text(one: &str, other: &str) -> bool {
    let is_truth = || one.eq_ignore_ascii_case("true") || one.eq_ignore_ascii_case("false");
    without_float_ending(one) == without_float_ending(other)
        || is_truth() && one.eq_ignore_ascii_case(other)
}

fn conditions(entry: &Entry, compiler: &mut Compiler) -> Option<Vec<(Slot, Test)>> {
    let Compiler {
        stream,
        slots,
        mistakes,
        ..
    } = compiler;
    let tests: Vec<_> = match entry.value.as_map() {
        None => vec![among(&entry.value, true, &stream.input, mistakes)?],
        Some([]) => return mistakes.check(entry, Err("this condition is empty")),
        Some(_) => {
            let settings = Settings::closed(&entry.value, CONDITION_SETTINGS, mistakes)?;
            settings
                .entries()
                .iter()
                .filter_map(|entry| test(entry, &stream.input, mistakes))
                .collect()
        }
    };
    let slot = mistakes.check(entry, slots.named(&entry.name, true))?;
    Some(tests.into_iter().map(|test| (slot.clone(), test)).collect())
}

fn test(entry: &Entry, input: &Input, mistakes: &mut Mistakes) -> Option<Test> {
    let node = &entry.value;
    let moment = node.as_text().and_then(iso);
    // A date stands for its whole day, so these two look to the next midnight.
    let (name, moment) = match (entry.name.as_str(), moment) {
        (name @ ("at_most" | "above"), Some(Moment::Day(day))) => (
            if name == "above" { "at_least" } else { "below" },
            Some(Moment::Day(day.tomorrow().unwrap_or(day))),
        ),
        unchanged => unchanged,
    };
    let holds = match name {
        "in" => return among(node, true, input, mistakes),
        "not" => return among(node, false, input, mistakes),
        "matches" => return pattern(node, mistakes).map(Test::Matches),
        "present" => return node.boolean(mistakes).map(Test::Present),
        "above" => Ordering::is_gt,
        "below" => Ordering::is_lt,
        "at_least" => Ordering::is_ge,
        "at_most" => Ordering::is_le,
        _ => return None,
    };
    let bound = match moment {
        Some(moment) => Bound::Time(mistakes.check(
            node,
            input.times().resolve(moment).map_err(|fault| {
                let written = quoted(node.as_text().unwrap_or_default());
                format!("{written} {}", fault.into_reason())
            }),
        )?),
        None => Bound::Number(node.read(
            "a number, or a time such as 2026-01-01",
            mistakes,
            |text| text.parse().ok(),
        )?),
    };
    Some(Test::Compare { bound, holds })
}

/// Empty text and a null marker both stand for no value, as they do in the source.
fn among(node: &Node, wanted: bool, input: &Input, mistakes: &mut Mistakes) -> Option<Test> {
    if node.items().is_empty() || node.as_text() == Some("") {
        return mistakes.check(
            node,
            Err("list at least one value, or ask for none with `{ present: false }`"),
        );
    }
    let values = node
        .items()
        .iter()
        .filter_map(|item| item.text_or_empty(mistakes))
        .map(str::trim);
    let values = values.map(|text| {
        if input.nulls.iter().any(|null| null == text) {
            ""
        } else {
            text
        }
    });
    Some(Test::Among {
        values: values.map(|text| composed(text).into()).collect(),
        wanted,
    })
}
