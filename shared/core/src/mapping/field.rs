//! A vendor's field, with its form and the rules of its kind.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    Compiler,
    form::Form,
    schema::{FieldSpec, Kind, Role},
    source::Value,
};
use crate::{
    Decimal, Fault, Input, Mistakes, Node, Place, Scaling, Shape,
    value::{
        number::{is_rounded_id, without_float_ending},
        quoted,
        ratio::Ratio,
        trim,
    },
};

pub struct Field {
    pub spec: FieldSpec,
    pub form: Form,
    pub scaling: Scaling,
    /// The computed fields that its value depends on.
    pub uses: BTreeSet<usize>,
    pub place: Place,
    /// Its form, the same however it is laid out.
    pub written: String,
}

/// A value of a field's kind. A number is not yet scaled.
pub enum Typed<'a> {
    Text(&'a str),
    Number(Decimal),
    /// A computed number that no decimal holds.
    Endless(Ratio),
    Time(Timestamp),
    Boolean(bool),
}

impl Field {
    pub(super) fn compile(spec: FieldSpec, node: &Node, compiler: &mut Compiler) -> Option<Field> {
        compiler.slots.take_used();
        let form = Form::compile(node, compiler);
        let scaling = scaling(&spec, Some(node), compiler.mistakes);
        let field = Field {
            spec,
            form: form?,
            scaling: scaling?,
            uses: compiler.slots.take_used(),
            place: node.place.clone(),
            written: written(node),
        };
        field.check_constants(node, &compiler.stream.input, compiler.mistakes);
        Some(field)
    }

    pub(super) fn passing_through(spec: FieldSpec, compiler: &mut Compiler) -> Option<Field> {
        compiler.slots.take_used();
        let slot = compiler.slots.passing_through(&spec.name, spec.required);
        let form = Form::field(
            compiler.mistakes.check(&compiler.stream.place, slot)?,
            false,
        );
        Some(Field {
            scaling: scaling(&spec, None, compiler.mistakes)?,
            spec,
            form,
            uses: compiler.slots.take_used(),
            place: compiler.stream.place.clone(),
            written: String::new(),
        })
    }

    /// A constant that the vendor would refuse is a mistake now, and not in every record later.
    fn check_constants(&self, form: &Node, input: &Input, mistakes: &mut Mistakes) {
        let unchanged = ["lookup", "capture", "case"]
            .iter()
            .all(|step| form.get(step).is_none());
        let looked_up = form
            .get("lookup")
            .and_then(Node::as_map)
            .unwrap_or_default();
        let constants = form
            .get("value")
            .filter(|_| unchanged)
            .into_iter()
            .chain(form.get("default"));
        for node in constants.chain(looked_up.iter().map(|entry| &entry.value)) {
            let Some(value) = node.as_text().and_then(Value::literal) else {
                continue;
            };
            let checked =
                self.typed(value, input, &mut String::new())
                    .and_then(|typed| match typed {
                        Typed::Text(text) => self.check_text(text),
                        Typed::Number(number) => {
                            self.scaling.send(number).map(drop).map_err(Fault::Record)
                        }
                        Typed::Endless(_) | Typed::Time(_) | Typed::Boolean(_) => Ok(()),
                    });
            mistakes.check(
                node,
                checked.map_err(|fault| format!("{}: {}", self.spec.name, fault.into_reason())),
            );
        }
    }

    #[inline(always)]
    pub fn typed<'a>(
        &self,
        value: Value<'a>,
        input: &Input,
        buffer: &'a mut String,
    ) -> Result<Typed<'a>, Fault> {
        match self.spec.kind {
            Kind::Text { .. } => Ok(Typed::Text(value.exact()?.text(buffer))),
            Kind::Decimal(_) => match value {
                Value::Number(number) => {
                    Ok((number.to_decimal()).map_or(Typed::Endless(*number), Typed::Number))
                }
                _ => value.number(input).map(Typed::Number),
            },
            Kind::Time => value.time(input).map(Typed::Time),
            Kind::Boolean => boolean(trim(value.text(buffer))).map(Typed::Boolean),
        }
    }

    /// A short cut for `check_text`: where this holds, that finds nothing.
    #[inline(always)]
    pub fn plainly_takes(&self, text: &str) -> bool {
        let is_long =
            matches!(self.spec.kind, Kind::Text { max_chars: Some(limit) } if text.len() > limit);
        !is_long
            && !is_rounded_id(text)
            && !text.ends_with(".0")
            && self.spec.check.is_none_or(|check| check(text).is_ok())
    }

    pub fn check_text(&self, text: &str) -> Result<(), Fault> {
        if let Kind::Text {
            max_chars: Some(limit),
        } = self.spec.kind
            && text.len() > limit
            && text.chars().count() > limit
        {
            let length = text.chars().count();
            return Err(Fault::Record(format!(
                "{} has {length} characters, and the vendor holds {limit}",
                quoted(text)
            )));
        }
        if matches!(
            self.spec.role,
            Role::Account | Role::Identity | Role::Marker
        ) {
            check_id(text)?;
            if without_float_ending(text) != text {
                return Err(Fault::Record(format!(
                    "{} is an id that was read as a number, and may have lost digits; export the column again as text",
                    quoted(text)
                )));
            }
        }
        let checked = self.spec.check.map_or(Ok(()), |check| check(text));
        checked.map_err(|why| Fault::Record(format!("{} {why}", quoted(text))))
    }

    /// Puts the field's name, and its source, before a reason.
    #[cold]
    pub fn blame(&self, fault: Fault) -> Fault {
        fault.reword(|why| match self.form.sources() {
            Some(sources) => format!("{} (from {sources}): {why}", self.spec.name),
            None => format!("{}: {why}", self.spec.name),
        })
    }
}

#[inline]
pub fn check_id(text: &str) -> Result<(), Fault> {
    if is_rounded_id(text) {
        return Err(Fault::Record(format!(
            "{} is an id that a spreadsheet has rounded to a number; export the column again as text",
            quoted(text)
        )));
    }
    Ok(())
}

pub fn boolean(text: &str) -> Result<bool, Fault> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if among(["true", "t", "yes", "y", "1"]) {
        Ok(true)
    } else if among(["false", "f", "no", "n", "0"]) {
        Ok(false)
    } else {
        Err(Fault::Record(format!(
            "{} is neither true nor false",
            quoted(text)
        )))
    }
}

/// Ledgers keep a hash of it, so it must not change.
fn written(form: &Node) -> String {
    fn json(node: &Node) -> serde_json::Value {
        match &node.shape {
            Shape::Text(text) => (**text).into(),
            Shape::List(items) => items.iter().map(json).collect(),
            Shape::Map(entries) => {
                let sorted: BTreeMap<_, _> = (entries.iter())
                    .map(|entry| (&*entry.name, json(&entry.value)))
                    .collect();
                sorted.into_iter().collect()
            }
        }
    }
    match form.as_map() {
        Some(_) => json(form).to_string(),
        None => serde_json::json!({ "from": json(form) }).to_string(),
    }
}

fn scaling(spec: &FieldSpec, form: Option<&Node>, mistakes: &mut Mistakes) -> Option<Scaling> {
    let [multiply, divide, round] = ["multiply", "divide", "round"].map(|name| form?.get(name));
    let Kind::Decimal(digits) = spec.kind else {
        for node in [multiply, divide, round].into_iter().flatten() {
            mistakes.add(node, format!("`multiply`, `divide` and `round` apply to numbers, and {} is not one; a custom field says `type: number`", spec.name));
        }
        return Some(Scaling::default());
    };
    let mut operand =
        |node: Option<&Node>| node.map_or(Some(Decimal::ONE), |node| node.decimal(mistakes));
    let operands = (operand(multiply), operand(divide));
    let round = round.and_then(|node| node.whole(0..=18, mistakes));
    let scaling = Scaling::new(operands.0?, operands.1?, round, digits);
    match divide {
        Some(divide) => mistakes.check(divide, scaling),
        None => scaling.ok(),
    }
}
