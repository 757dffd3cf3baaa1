//! The source fields that a stream names, and whether a source has had them. A misspelt one looks
//! like a field without a value, so `where` or `default` would hide it.

use meterpost_formats::{Cell, Record};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Compiler, Mapping, source::same_name};
use crate::{config::mistakes::nearest, quoted, suggestion};

/// The nearest name is sought in so many of the first records, and so deep in each.
const SAMPLES_MAX: usize = 20;
const SAMPLE_BYTES_MAX: usize = 256 << 10;
const DEPTH_MAX: usize = 6;

/// Of the fields that a stream expects, as its mapping spells them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceFields {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub had: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lacked: Vec<LackedField>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LackedField {
    pub name: String,
    /// The source's field that it may be a slip for.
    pub nearest: Option<String>,
}

impl SourceFields {
    /// Why the source cannot be trusted, given the fields that earlier ones have had.
    pub fn refusal(&self, known: &[String]) -> Option<String> {
        let is_new = |field: &&LackedField| !known.iter().any(|name| same_name(name, &field.name));
        let names: Vec<_> = (self.lacked.iter().filter(is_new))
            .map(|LackedField { name, nearest }| match nearest {
                Some(nearest) => format!("{} (did you mean {}?)", quoted(name), quoted(nearest)),
                None => quoted(name),
            })
            .collect();
        (!names.is_empty()).then(|| {
            format!(
                "the stream names {}, which no record here or in an earlier source has had. Mend the name, or list it \
                 in `input.optional` if a source may lack it",
                names.join(" and ")
            )
        })
    }

    /// Adds those that it had.
    pub fn add_to(&self, known: &mut Vec<String>) {
        for name in &self.had {
            if !known.iter().any(|other| same_name(other, name)) {
                known.push(name.clone());
            }
        }
    }
}

/// Looks at a source's records until it has seen each expected field.
pub struct FieldWatch<'a> {
    mapping: &'a Mapping,
    unseen: Vec<usize>,
    /// Records as JSON.
    samples: Vec<Vec<u8>>,
    has_records: bool,
}

impl<'a> FieldWatch<'a> {
    pub fn new(mapping: &'a Mapping) -> FieldWatch<'a> {
        FieldWatch {
            mapping,
            unseen: mapping.expected.clone(),
            samples: Vec::new(),
            has_records: false,
        }
    }

    #[inline]
    pub fn has_seen_all(&self) -> bool {
        self.unseen.is_empty()
    }

    #[inline]
    pub fn note(&mut self, record: &Record) {
        if !self.has_seen_all() && record.fault().is_none() {
            self.look_at(record);
        }
    }

    fn look_at(&mut self, record: &Record) {
        self.has_records = true;
        self.unseen
            .retain(|&slot| record.get(slot) == Cell::Missing);
        if !self.has_seen_all() && self.samples.len() < SAMPLES_MAX {
            let mut packed = Vec::new();
            let mut json = Vec::new();
            record.pack(&mut packed);
            if packed.len() <= SAMPLE_BYTES_MAX {
                record.layout().write_json(&packed, &mut json);
            }
            self.samples.push(json);
        }
    }

    /// A source without a readable record says nothing.
    pub fn finish(self) -> SourceFields {
        if !self.has_records {
            return SourceFields::default();
        }
        let name = |slot: &usize| self.mapping.wanted[*slot].path.as_str().to_owned();
        let had = (self.mapping.expected.iter()).filter(|slot| !self.unseen.contains(slot));
        let mut paths = Vec::new();
        for sample in self.samples.iter().filter(|_| !self.has_seen_all()) {
            add_paths(
                "",
                &serde_json::from_slice(sample).unwrap_or_default(),
                0,
                &mut paths,
            );
        }
        let lacked = self.unseen.iter().map(name).map(|name| LackedField {
            nearest: nearest(&name, paths.iter().map(String::as_str)).map(String::from),
            name,
        });
        SourceFields {
            had: had.map(name).collect(),
            lacked: lacked.collect(),
        }
    }
}

/// Of the values within `value`, which is at `path`.
fn add_paths(path: &str, value: &Value, depth: usize, paths: &mut Vec<String>) {
    const PATH_BYTES_MAX: usize = 200;
    match value {
        _ if depth > DEPTH_MAX || path.len() > PATH_BYTES_MAX => {}
        Value::Object(members) => {
            let dot = if depth == 0 { "" } else { "." };
            for (name, value) in members {
                add_paths(&format!("{path}{dot}{name}"), value, depth + 1, paths);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            add_paths(&format!("{path}[0]"), &items[0], depth + 1, paths)
        }
        _ if depth > 0 => paths.push(path.into()),
        _ => {}
    }
}

impl Compiler<'_> {
    /// The places among the wanted fields of those that the stream names and does not excuse.
    pub(super) fn expected(&mut self) -> Vec<usize> {
        let wanted = &mut self.slots.wanted;
        let mut expected: Vec<_> = (0..wanted.len()).collect();
        expected.retain(|slot| !self.slots.implied.contains(slot));
        let input = self.stream.settings.get("input");
        let optional = input.and_then(|input| input.get("optional"));
        for node in optional.iter().flat_map(|node| node.items()) {
            let Some(name) = node.text(self.mistakes) else {
                continue;
            };
            let mut is_named = false;
            for (slot, field) in wanted.iter_mut().enumerate() {
                if same_name(field.path.as_str(), name) {
                    is_named = true;
                    field.required = false;
                    expected.retain(|other| *other != slot);
                }
            }
            if !is_named {
                let names: Vec<_> = wanted.iter().map(|field| field.path.as_str()).collect();
                let advice = suggestion(name, &names);
                let message = format!(
                    "the stream names no source field {}; {advice}",
                    quoted(name)
                );
                self.mistakes.add(node, message);
            }
        }
        expected
    }
}
