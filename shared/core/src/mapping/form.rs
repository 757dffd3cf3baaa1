//! Where a field's value comes from, and the text steps on its way.

use std::collections::BTreeMap;

use jiff::Timestamp;
use meterpost_formats::composed;
use regex::{CaptureLocations, Regex};

use super::{
    Compiler,
    source::{Row, Slot, Value},
    table::Table,
    template::Template,
};
use crate::{
    Fault, Mistakes, Node, Settings,
    value::{number::without_float_ending, quoted},
};

pub(crate) const FORM_SETTINGS: &[&str] = &[
    "from", "value", "template", "table", "match", "take", "valid", "at", "input", "trim",
    "capture", "case", "lookup", "default", "multiply", "divide", "round", "type",
];

enum Origin {
    /// The first of these that has a value.
    Fields(Vec<Slot>),
    Constant(String),
    Template(Template),
    Table(Box<Table>),
}

#[derive(Clone, Copy)]
enum Case {
    Upper,
    Lower,
}

pub struct Form {
    origin: Origin,
    keep_spaces: bool,
    capture: Option<Regex>,
    case: Option<Case>,
    lookup: Option<BTreeMap<String, String>>,
    default: Option<String>,
}

/// A form's working memory, reused from record to record.
#[derive(Default)]
pub struct Scratch {
    filled: String,
    steps: StepScratch,
    key: Vec<u8>,
}

#[derive(Default)]
struct StepScratch {
    spelled: String,
    recased: String,
    groups: Option<CaptureLocations>,
}

impl Form {
    pub fn field(slot: Slot, keep_spaces: bool) -> Form {
        Form {
            keep_spaces,
            ..Form::plain(Origin::Fields(vec![slot]))
        }
    }

    /// The one field that it takes as it is, where that has a value.
    pub fn only_field(&self) -> Option<&Slot> {
        match &self.origin {
            Origin::Fields(slots) if slots.len() == 1 && !self.has_steps() => slots.first(),
            _ => None,
        }
    }

    pub fn only_constant(&self) -> Option<&str> {
        match &self.origin {
            Origin::Constant(text) if !self.has_steps() => Some(text),
            _ => None,
        }
    }

    #[inline(always)]
    fn has_steps(&self) -> bool {
        self.capture.is_some() || self.case.is_some() || self.lookup.is_some()
    }

    pub fn keeps_spaces(&self) -> bool {
        self.keep_spaces
    }

    fn plain(origin: Origin) -> Form {
        Form {
            origin,
            keep_spaces: false,
            capture: None,
            case: None,
            lookup: None,
            default: None,
        }
    }

    pub(super) fn compile(node: &Node, compiler: &mut Compiler) -> Option<Form> {
        if node.as_map().is_none() {
            return fields(node, true, compiler).map(Form::plain);
        }
        let form = Settings::closed(node, FORM_SETTINGS, compiler.mistakes)?;
        let origin = origin(&form, compiler);
        let mistakes = &mut *compiler.mistakes;
        let keep_spaces = form.get("trim").and_then(|node| node.boolean(mistakes)) == Some(false);
        let capture = form.get("capture").and_then(|node| capture(node, mistakes));
        let case = form.get("case").and_then(|node| {
            node.pick(&[("upper", Case::Upper), ("lower", Case::Lower)], mistakes)
        });
        let lookup = form
            .get("lookup")
            .and_then(|node| node.entries(mistakes))
            .map(|entries| {
                let pairs = entries.iter().filter_map(|entry| {
                    Some((
                        composed(&entry.name).into(),
                        entry.value.text_or_empty(mistakes)?.into(),
                    ))
                });
                pairs.collect()
            });
        let default = form
            .get("default")
            .and_then(|node| node.text_or_empty(mistakes))
            .map(String::from);
        Some(Form {
            origin: origin?,
            keep_spaces,
            capture,
            case,
            lookup,
            default,
        })
    }

    /// The source fields, as a message names them.
    pub fn sources(&self) -> Option<String> {
        let Origin::Fields(slots) = &self.origin else {
            return None;
        };
        Some(
            slots
                .iter()
                .map(|slot| format!("`{}`", slot.name))
                .collect::<Vec<_>>()
                .join(" or "),
        )
    }

    /// `start` is the record's, for a table's `valid`.
    #[inline(always)]
    pub fn value<'a>(
        &'a self,
        row: Row<'a>,
        start: Option<Timestamp>,
        scratch: &'a mut Scratch,
    ) -> Result<Option<Value<'a>>, Fault> {
        let value = match &self.origin {
            Origin::Fields(slots) if slots.len() == 1 => {
                row.get_spaced(&slots[0], self.keep_spaces)?
            }
            Origin::Fields(slots) => row.first_of(slots, self.keep_spaces)?,
            Origin::Constant(text) => Value::literal(text),
            Origin::Template(template) => {
                template.fill(row, self.keep_spaces, &mut scratch.filled)?
            }
            Origin::Table(table) => match table.find(row, start, &mut scratch.key)? {
                Some(text) => Value::literal(text),
                None => return self.default_or(|| table.no_match(row, start)),
            },
        };
        match value {
            None => Ok(self.default.as_deref().and_then(Value::literal)),
            Some(value) if self.has_steps() => self.steps(value, &mut scratch.steps),
            Some(value) => Ok(Some(value)),
        }
    }

    fn steps<'a>(
        &'a self,
        value: Value<'a>,
        scratch: &'a mut StepScratch,
    ) -> Result<Option<Value<'a>>, Fault> {
        let mut text = value.text(&mut scratch.spelled);
        if let Some(pattern) = &self.capture {
            let groups = scratch
                .groups
                .get_or_insert_with(|| pattern.capture_locations());
            let found = pattern
                .captures_read(groups, text)
                .and_then(|_| groups.get(groups.len() - 1));
            let Some((start, end)) = found.filter(|(start, end)| start < end) else {
                return self.default_or(|| {
                    Fault::Record(format!("`capture` finds nothing in {}", quoted(text)))
                });
            };
            text = &text[start..end];
        }
        if let Some(case) = self.case {
            scratch.recased.clear();
            match case {
                Case::Upper => scratch
                    .recased
                    .extend(text.chars().flat_map(char::to_uppercase)),
                Case::Lower => scratch
                    .recased
                    .extend(text.chars().flat_map(char::to_lowercase)),
            }
            text = &scratch.recased;
        }
        let Some(lookup) = &self.lookup else {
            return Ok(Some(if let Value::Text(_) = value {
                Value::Text(text)
            } else {
                Value::Plain(text)
            }));
        };
        match (lookup.get(&*composed(text))).or_else(|| lookup.get(without_float_ending(text))) {
            Some(found) => Ok(Value::literal(found)),
            None => self
                .default_or(|| Fault::Record(format!("{} is not in its `lookup`", quoted(text)))),
        }
    }

    fn default_or(&self, fault: impl FnOnce() -> Fault) -> Result<Option<Value<'_>>, Fault> {
        self.default
            .as_deref()
            .map(Value::literal)
            .ok_or_else(fault)
    }

    /// Why `value` gives nothing.
    #[cold]
    pub fn why_absent(&self, row: Row) -> String {
        let slots: Vec<_> = match &self.origin {
            Origin::Fields(slots) => slots.iter().collect(),
            Origin::Template(template) => template.needed().collect(),
            Origin::Constant(_) | Origin::Table(_) => Vec::new(),
        };
        let absent = slots
            .into_iter()
            .filter(|slot| matches!(row.get(slot), Ok(None)));
        let reasons: Vec<_> = absent.map(|slot| row.why_absent(slot)).collect();
        if reasons.is_empty() {
            "its form gives empty text".into()
        } else {
            reasons.join(" and ")
        }
    }
}

fn fields(node: &Node, required: bool, compiler: &mut Compiler) -> Option<Origin> {
    let items = node.items();
    if items.is_empty() {
        compiler
            .mistakes
            .add(node, "name at least one source field");
    }
    let slots = items.iter().filter_map(|item| {
        compiler
            .slots
            .at(item, required && items.len() == 1, compiler.mistakes)
    });
    Some(Origin::Fields(slots.collect()))
}

fn origin(form: &Settings, compiler: &mut Compiler) -> Option<Origin> {
    let required = form.get("default").is_none();
    if form.get("table").is_none() {
        for name in ["match", "take", "valid", "at", "input"] {
            form.refuse(name, "applies only to a `table`", compiler.mistakes);
        }
    }
    match ["from", "value", "template", "table"].map(|name| form.get(name)) {
        [Some(from), None, None, None] => fields(from, required, compiler),
        [None, Some(value), None, None] => value
            .text(compiler.mistakes)
            .map(|text| Origin::Constant(text.into())),
        [None, None, Some(node), None] => {
            let template =
                Template::parse(node.text(compiler.mistakes)?, required, &mut compiler.slots);
            compiler
                .mistakes
                .check(node, template)
                .map(Origin::Template)
        }
        [None, None, None, Some(node)] => {
            Table::compile(node, form, required, compiler).map(|table| Origin::Table(table.into()))
        }
        _ => compiler.mistakes.check(
            form.place(),
            Err("a field takes exactly one of `from`, `value`, `template` and `table`"),
        ),
    }
}

pub(super) fn pattern(node: &Node, mistakes: &mut Mistakes) -> Option<Regex> {
    let pattern = Regex::new(node.text(mistakes)?).map_err(|error| {
        // The lines before the last draw the pattern.
        let error = error.to_string();
        format!(
            "this is not a regular expression: {}",
            error
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ")
        )
    });
    mistakes.check(node, pattern)
}

fn capture(node: &Node, mistakes: &mut Mistakes) -> Option<Regex> {
    let pattern = Some(pattern(node, mistakes)?).filter(|pattern| pattern.captures_len() <= 2);
    mistakes.check(
        node,
        pattern.ok_or("`capture` takes one group; write the others as `(?:…)`"),
    )
}
