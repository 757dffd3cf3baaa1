//! A configuration's `tests`: source records, and what must be sent for them.

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::Value;

use super::{
    mistakes::{Mistakes, Place},
    node::{Entry, Node, Shape},
    references::check_exists,
    settings::Settings,
};

pub(crate) const TEST_SETTINGS: &[&str] = &["stream", "given", "expect", "rejected"];

/// Aliases can nest, so a short file could stand for a record of any size.
const VALUES_MAX: usize = 100_000;

#[derive(Clone, Debug)]
pub struct Test {
    pub name: String,
    pub place: Place,
    pub stream: String,
    pub given: Vec<Given>,
    /// One for each record that is sent, in any order.
    pub expect: Vec<Expected>,
    /// How many records are rejected.
    pub rejected: u64,
}

/// One source.
#[derive(Clone, Debug)]
pub enum Given {
    File(PathBuf),
    /// JSON objects, whose values are all text or null, as those of a CSV file are.
    Records(Vec<String>),
}

/// By name, with dots between the names of nested fields. `None`: the record has no such field.
pub type Expected = BTreeMap<String, Option<String>>;

impl Test {
    pub(super) fn parse(entry: &Entry, streams: &[&str], mistakes: &mut Mistakes) -> Option<Test> {
        let settings = Settings::closed(&entry.value, TEST_SETTINGS, mistakes)?;
        let stream = settings.require("stream", "name one of the `streams`", mistakes);
        stream.inspect(|node| check_exists("stream", node, streams, mistakes));
        let given = settings.require("given", "list source records, or files", mistakes);
        let given = given.and_then(|node| sources(node, mistakes));
        let advice = "list every record that is sent, or write `[]` for none";
        let expect = settings.require("expect", advice, mistakes);
        let expect = expect.and_then(|node| expected(node, mistakes));
        let rejected = settings.get("rejected");
        let rejected = rejected.and_then(|node| node.whole(0..=u64::from(u32::MAX), mistakes));
        Some(Test {
            name: entry.name.clone(),
            place: entry.place.clone(),
            stream: stream?.text(mistakes)?.into(),
            given: given?,
            expect: expect?,
            rejected: rejected.unwrap_or(0),
        })
    }
}

/// Records that stand together are one source.
fn sources(node: &Node, mistakes: &mut Mistakes) -> Option<Vec<Given>> {
    let mut given = Vec::new();
    let mut room = VALUES_MAX;
    for item in node.items() {
        if item.as_map().is_none() {
            given.push(Given::File(item.path(mistakes)?));
            continue;
        }
        let record = record(item, &mut room, mistakes)?.to_string();
        match given.last_mut() {
            Some(Given::Records(records)) => records.push(record),
            _ => given.push(Given::Records(vec![record])),
        }
    }
    let given = Some(given).filter(|given| !given.is_empty());
    mistakes.check(
        node,
        given.ok_or("`given` needs at least one record or file"),
    )
}

fn expected(node: &Node, mistakes: &mut Mistakes) -> Option<Vec<Expected>> {
    let mut room = VALUES_MAX;
    let one = |item: &Node| {
        let mut fields = Expected::new();
        add_fields("", record(item, &mut room, mistakes)?, &mut fields);
        Some(fields)
    };
    node.items().iter().map(one).collect()
}

fn record(node: &Node, room: &mut usize, mistakes: &mut Mistakes) -> Option<Value> {
    node.entries(mistakes)?;
    let too_many = || format!("a test has at most {VALUES_MAX} values here; give it a file");
    mistakes.check(node, json(node, room).ok_or_else(too_many))
}

fn json(node: &Node, room: &mut usize) -> Option<Value> {
    *room = room.checked_sub(1)?;
    match &node.shape {
        Shape::Text(text) if matches!(&**text, "" | "~" | "null") => Some(Value::Null),
        Shape::Text(text) => Some((**text).into()),
        Shape::List(items) => items.iter().map(|item| json(item, room)).collect(),
        Shape::Map(entries) => (entries.iter())
            .map(|entry| Some((entry.name.clone(), json(&entry.value, room)?)))
            .collect(),
    }
}

fn add_fields(path: &str, value: Value, fields: &mut Expected) {
    let text = match value {
        Value::Object(members) => {
            let dot = if path.is_empty() { "" } else { "." };
            for (name, value) in members {
                add_fields(&format!("{path}{dot}{name}"), value, fields);
            }
            return;
        }
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    };
    fields.insert(path.into(), text);
}
