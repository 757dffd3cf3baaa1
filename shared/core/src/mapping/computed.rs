//! A stream's `fields`: values computed from a row, which are then read like its own.

use jiff::Timestamp;
use meterpost_formats::Record;

use super::{
    Compiler,
    expression::{Evaluator, Expression, parse},
    mark_signs::MarkSigns,
    source::{Row, Slot, Value, same_name},
};
use crate::{
    Entry, Fault, Input, Moment,
    period::zone_name,
    value::{quoted, ratio::Ratio, trim},
};

pub struct Definition {
    pub name: String,
    pub expression: Expression,
    /// The fields that the expression names.
    pub reads: Vec<Slot>,
    /// All that its value depends on in the configuration. An end of `split` has none.
    pub written: Option<String>,
}

/// Adds a definition for each entry, so that places agree with [`Slots`](super::source::Slots).
pub(super) fn compile(compiler: &mut Compiler, definitions: &mut Vec<Definition>) {
    let stream = compiler.stream;
    let entries = stream.settings.get("fields");
    let entries = entries.and_then(|node| node.entries(compiler.mistakes));
    let entries = entries.unwrap_or_default();
    for (index, entry) in entries.iter().enumerate() {
        if let Some(earlier) =
            (definitions.iter()).find(|other| same_name(&other.name, &entry.name))
        {
            let name = quoted(&earlier.name);
            let message = match earlier.written {
                Some(_) => {
                    format!("there is already a field {name}, and case does not tell names apart")
                }
                None => format!("`split` comes before `fields`, so {name} must be a source field"),
            };
            compiler.mistakes.add(entry, message);
        }
        compiler.slots.take_used();
        definitions.push(define(entry, &entries[index + 1..], compiler));
        compiler.slots.add_computed(&entry.name);
    }
}

fn define(entry: &Entry, later: &[Entry], compiler: &mut Compiler) -> Definition {
    let mut definition = Definition {
        name: entry.name.clone(),
        expression: Expression::Null,
        reads: Vec::new(),
        written: Some(String::new()),
    };
    let Some(text) = entry.value.text(compiler.mistakes) else {
        return definition;
    };
    let mut field = |name: &str, required| {
        if later.iter().any(|later| same_name(&later.name, name)) {
            let name = quoted(name);
            return Err(format!(
                "{name} is computed further down; fields are computed in order"
            ));
        }
        let slot = compiler.slots.named(name, required)?;
        definition.reads.push(slot.clone());
        Ok(slot)
    };
    match parse(text, compiler.connection.timezone.as_ref(), &mut field) {
        Ok(parsed) => {
            let zone = parsed.zone.map(|zone| format!(" in {}", zone_name(zone)));
            let written = format!(
                "{}: {}{}",
                entry.name,
                parsed.canonical,
                zone.unwrap_or_default()
            );
            definition.written = Some(written);
            definition.expression = parsed.expression;
        }
        Err(mistake) => {
            let place = entry.value.place_within(mistake.offset);
            compiler.mistakes.add(&place, mistake.message);
        }
    }
    definition
}

/// A field's value in the current row.
pub struct Computed<'a> {
    definition: &'a Definition,
    held: Held,
    text: String,
}

enum Held {
    Null,
    Text,
    Plain,
    Number(Ratio),
    Time(Moment),
    /// It rejects only the records that use the field.
    Failed(Fault),
}

impl<'a> Computed<'a> {
    pub fn new(definition: &'a Definition) -> Computed<'a> {
        Computed {
            definition,
            held: Held::Null,
            text: String::new(),
        }
    }

    #[inline]
    pub fn get(&self) -> Result<Option<Value<'_>>, Fault> {
        Ok(match &self.held {
            Held::Null => None,
            Held::Text => Some(Value::Text(&self.text)),
            Held::Plain => Some(Value::Plain(&self.text)),
            Held::Number(number) => Some(Value::Number(number)),
            Held::Time(moment) => Some(Value::Time(*moment)),
            Held::Failed(fault) => return Err(fault.clone()),
        })
    }

    #[inline(always)]
    pub fn number(&self) -> Option<Ratio> {
        match self.held {
            Held::Number(number) => Some(number),
            _ => None,
        }
    }

    #[cold]
    pub fn why_absent(&self, row: Row) -> String {
        let Definition { name, reads, .. } = self.definition;
        let absent = reads.iter().find(|slot| matches!(row.get(slot), Ok(None)));
        match absent {
            Some(slot) if same_name(&slot.name, name) => row.why_absent(slot),
            Some(slot) => format!("`{name}` is null, as {}", row.why_absent(slot)),
            None => format!("`{name}` is null"),
        }
    }

    pub fn set_time(&mut self, time: Timestamp) {
        self.held = Held::Time(Moment::Instant(time));
    }

    /// A field without a value stays so.
    pub fn fail(&mut self, fault: &Fault) {
        if !matches!(self.held, Held::Null) {
            self.held = Held::Failed(fault.clone());
        }
    }

    #[inline(never)]
    fn evaluate(&mut self, row: Row, mark_signs: Option<&mut MarkSigns>) -> Held {
        let Definition {
            name, expression, ..
        } = self.definition;
        match (Evaluator { row, mark_signs }).evaluate(expression) {
            Ok(Some(datum)) => self.hold(datum.value()),
            Ok(None) => Held::Null,
            Err(fault) => {
                Held::Failed(fault.reword(|why| format!("`{name}` cannot be computed: {why}")))
            }
        }
    }

    #[inline]
    fn hold(&mut self, value: Value) -> Held {
        let (text, held) = match value {
            Value::Number(number) => return Held::Number(*number),
            Value::Time(moment) => return Held::Time(moment),
            Value::Text(text) => (text, Held::Text),
            Value::Plain(text) => (trim(text), Held::Plain),
        };
        self.text.clear();
        self.text.push_str(text);
        if text.is_empty() { Held::Null } else { held }
    }
}

/// Computes the fields at these places, each from the record and from those before it.
#[inline]
pub fn compute(
    fields: &mut [Computed],
    places: std::ops::Range<usize>,
    record: &Record,
    input: &Input,
    mut mark_signs: Option<&mut MarkSigns>,
) {
    for index in places {
        let (earlier, [field, ..]) = fields.split_at_mut(index) else {
            return;
        };
        let row = Row {
            computed: earlier,
            ..Row::new(record, input)
        };
        let minds_points = MarkSigns::minds_points(mark_signs.as_deref());
        field.held = match field.definition.expression.plain_result(&row, minds_points) {
            Some(number) => Held::Number(number),
            None => field.evaluate(row, mark_signs.as_deref_mut()),
        };
    }
}
