//! The source fields that a mapping reads, and the values that they hold.

use std::{collections::BTreeSet, fmt::Write};

use jiff::{Timestamp, civil::Time};
use meterpost_formats::{Cell, FieldPath, Record, Wanted};

use super::computed::Computed;
use crate::{
    Decimal, DecimalMark, Fault, Input, Mistakes, Moment, Node, read_number,
    value::{
        decimal::parse_short,
        key::{push_key_text, push_key_time},
        number::{read_plain, without_float_ending},
        quoted,
        ratio::Ratio,
        trim,
    },
};

/// A field, and its place among those that the reader is asked for or among the computed ones.
#[derive(Clone, Debug)]
pub struct Slot {
    index: usize,
    is_computed: bool,
    pub name: String,
}

#[derive(Default)]
pub struct Slots {
    pub wanted: Vec<Wanted>,
    /// The places of those that the stream does not name, as they only pass through.
    pub implied: BTreeSet<usize>,
    /// Each computed field's name, and those that it depends on, itself included.
    computed: Vec<(String, BTreeSet<usize>)>,
    used: BTreeSet<usize>,
}

impl Slots {
    /// The computed fields behind all that was named since the last call.
    pub fn take_used(&mut self) -> BTreeSet<usize> {
        std::mem::take(&mut self.used)
    }

    /// From now on the name means a field that is computed from those just used.
    pub fn add_computed(&mut self, name: &str) {
        let mut uses = self.take_used();
        uses.insert(self.computed.len());
        self.computed.push((name.into(), uses));
    }

    pub fn named(&mut self, name: &str, required: bool) -> Result<Slot, String> {
        if let Some(index) = (self.computed.iter()).position(|(own, _)| same_name(own, name)) {
            self.used.extend(&self.computed[index].1);
            return Ok(Slot {
                index,
                is_computed: true,
                name: name.into(),
            });
        }
        let path = FieldPath::parse(name)?;
        let index = self
            .wanted
            .iter()
            .position(|wanted| wanted.path == path)
            .unwrap_or_else(|| {
                self.wanted.push(Wanted { path, required });
                self.wanted.len() - 1
            });
        self.wanted[index].required |= required;
        self.implied.remove(&index);
        Ok(Slot {
            index,
            is_computed: false,
            name: name.into(),
        })
    }

    pub fn passing_through(&mut self, name: &str, required: bool) -> Result<Slot, String> {
        let known = self.wanted.len();
        let slot = self.named(name, required)?;
        self.implied.extend(known..self.wanted.len());
        Ok(slot)
    }

    pub fn at(&mut self, node: &Node, required: bool, mistakes: &mut Mistakes) -> Option<Slot> {
        let slot = self.named(node.text(mistakes)?, required);
        mistakes.check(node, slot)
    }
}

/// Columns are found whatever their case, so computed fields are too.
pub fn same_name(one: &str, other: &str) -> bool {
    one.trim().to_lowercase() == other.trim().to_lowercase()
}

/// A value that is neither empty nor null.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// Text of the source, which `input.decimal` applies to.
    Text(&'a str),
    /// A typed number, or text of the configuration: its decimal mark is a point.
    Plain(&'a str),
    Time(Moment),
    /// The result of an expression.
    Number(&'a Ratio),
}

impl<'a> Value<'a> {
    /// Text of the configuration or of a table, where empty text is no value.
    pub fn literal(text: &'a str) -> Option<Value<'a>> {
        (!text.is_empty()).then_some(Value::Plain(text))
    }

    /// Refuses a computed number whose digits do not end.
    #[inline(always)]
    pub fn exact(self) -> Result<Value<'a>, Fault> {
        match self {
            Value::Number(number) if number.to_decimal().is_none() => {
                Err(Fault::Record(number.why_no_decimal()))
            }
            _ => Ok(self),
        }
    }

    /// The text itself, or a typed value spelled into `buffer`.
    #[inline(always)]
    pub fn text(self, buffer: &'a mut String) -> &'a str {
        match self {
            Value::Text(text) | Value::Plain(text) => text,
            Value::Time(_) | Value::Number(_) => {
                buffer.clear();
                self.append_to(buffer);
                buffer
            }
        }
    }

    #[inline]
    pub fn append_to(self, out: &mut String) {
        let written = match self {
            Value::Text(text) | Value::Plain(text) => return out.push_str(text),
            Value::Time(Moment::Instant(instant)) => write!(out, "{instant}"),
            Value::Time(Moment::Day(day)) => write!(out, "{day}"),
            Value::Time(Moment::Civil(civil)) => write!(out, "{civil}"),
            Value::Number(number) => write!(out, "{number}"),
        };
        written.expect("writing to memory cannot fail");
    }

    pub fn quoted(self) -> String {
        quoted(self.text(&mut String::new()))
    }

    #[inline(always)]
    pub fn number(self, input: &Input) -> Result<Decimal, Fault> {
        match self {
            Value::Text(text) => read_number(trim(text), input.decimal),
            Value::Plain(text) => read_plain(trim(text)),
            Value::Number(number) => {
                (number.to_decimal()).ok_or_else(|| Fault::Record(number.why_no_decimal()))
            }
            Value::Time(_) => Err(Fault::Record(format!(
                "{} is a time, not a number",
                self.quoted()
            ))),
        }
    }

    #[inline(always)]
    pub fn ratio(self, input: &Input) -> Result<Ratio, Fault> {
        match self {
            Value::Number(number) => Ok(*number),
            _ => self.number(input).map(Ratio::from),
        }
    }

    #[inline(always)]
    pub fn time(self, input: &Input) -> Result<Timestamp, Fault> {
        match self {
            Value::Text(text) | Value::Plain(text) => input.times().read(trim(text)),
            Value::Number(number) => input.times().read(&number.to_string()),
            Value::Time(moment) => input
                .times()
                .resolve(moment)
                .map_err(|fault| fault.reword(|why| format!("{} {why}", self.quoted()))),
        }
    }

    /// One spelling for `17` and `17.0`, where values are only compared.
    #[inline]
    pub fn without_float_ending(self) -> Value<'a> {
        match self {
            Value::Text(text) => Value::Text(without_float_ending(text)),
            Value::Plain(text) => Value::Plain(without_float_ending(text)),
            other => other,
        }
    }

    /// Appends the value as a part of a key.
    #[inline]
    pub fn push_key(self, out: &mut Vec<u8>) {
        match self {
            Value::Text(text) | Value::Plain(text) => push_key_text(text, out),
            Value::Time(moment) => push_key_time(moment, out),
            Value::Number(number) => push_key_text(&number.to_string(), out),
        }
    }
}

/// A record, read under its source's `input`.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub record: &'a Record,
    pub input: &'a Input,
    pub computed: &'a [Computed<'a>],
}

impl<'a> Row<'a> {
    #[inline]
    pub fn new(record: &'a Record, input: &'a Input) -> Row<'a> {
        Row {
            record,
            input,
            computed: &[],
        }
    }

    #[inline]
    pub fn get(self, slot: &Slot) -> Result<Option<Value<'a>>, Fault> {
        self.get_spaced(slot, false)
    }

    #[inline(always)]
    pub fn get_spaced(self, slot: &Slot, keep_spaces: bool) -> Result<Option<Value<'a>>, Fault> {
        if slot.is_computed {
            return self.computed[slot.index].get();
        }
        let is_null = |text: &str| text.is_empty() || self.is_null_marker(text);
        Ok(match self.record.get(slot.index) {
            Cell::Missing | Cell::Null => None,
            Cell::Text(text) => {
                let trimmed = trim(text);
                (!is_null(trimmed)).then_some(Value::Text(if keep_spaces { text } else { trimmed }))
            }
            Cell::Number(text) => (!is_null(text)).then_some(Value::Plain(text)),
            Cell::Bool(truth) => Some(Value::Plain(if truth { "true" } else { "false" })),
            Cell::Instant(instant) => Some(Value::Time(Moment::Instant(instant))),
            // A date cell arrives as its midnight.
            Cell::Civil(civil) if civil.time() == Time::midnight() => {
                Some(Value::Time(Moment::Day(civil.date())))
            }
            Cell::Civil(civil) => Some(Value::Time(Moment::Civil(civil))),
            Cell::NotJson(text) if is_null(trim(text)) => None,
            Cell::NotJson(text) => {
                return Err(Fault::Record(format!(
                    "`{}` leads into {}, which is not JSON; `capture` takes a value out of other text",
                    slot.name,
                    quoted(text)
                )));
            }
            Cell::Nested(_) => {
                return Err(Fault::Record(format!(
                    "`{}` holds a list or an object; name a value inside it",
                    slot.name
                )));
            }
        })
    }

    #[inline]
    pub fn require(self, slot: &Slot) -> Result<Value<'a>, Fault> {
        self.get(slot)?
            .ok_or_else(|| Fault::Record(self.why_absent(slot)))
    }

    /// For a short cut: a source field's text, if it is a value and has nothing to trim.
    #[inline(always)]
    pub fn plain_text(&self, slot: &Slot) -> Option<&'a str> {
        let (text, _) = self.spelled(slot)?;
        let bytes = text.as_bytes();
        let is_trimmed = bytes.first()?.is_ascii_graphic() && bytes.last()?.is_ascii_graphic();
        (is_trimmed && !self.is_null_marker(text)).then_some(text)
    }

    /// For a short cut: a field's number, if it is spelled plainly. `minds_points`: one like `2.000`
    /// is left to the general path, which notes it as a sign.
    #[inline(always)]
    pub fn plain_number(&self, slot: &Slot, minds_points: bool) -> Option<Decimal> {
        if slot.is_computed {
            return self.computed[slot.index].number()?.to_decimal();
        }
        let (text, is_typed) = self.spelled(slot)?;
        let is_doubtful = match self.input.decimal {
            Some(mark) => mark == DecimalMark::Comma && text.contains('.'),
            None => minds_points && matches!(text.as_bytes(), [.., b'.', _, _, _]),
        };
        (is_typed || !is_doubtful).then_some(())?;
        parse_short(text.as_bytes()).filter(|_| !self.is_null_marker(text))
    }

    #[inline(always)]
    pub fn plain_ratio(&self, slot: &Slot, minds_points: bool) -> Option<Ratio> {
        match slot.is_computed {
            true => self.computed[slot.index].number(),
            false => self.plain_number(slot, minds_points).map(Ratio::from),
        }
    }

    #[inline(always)]
    fn spelled(&self, slot: &Slot) -> Option<(&'a str, bool)> {
        (!slot.is_computed).then_some(())?;
        self.record.get_spelled(slot.index)
    }

    #[inline(always)]
    fn is_null_marker(&self, text: &str) -> bool {
        self.input.nulls.iter().any(|null| null == text)
    }

    /// A list or an object is there, though it has no one value.
    pub fn has(self, slot: &Slot) -> Result<bool, Fault> {
        let is_nested = !slot.is_computed && matches!(self.record.get(slot.index), Cell::Nested(_));
        Ok(is_nested || self.get(slot)?.is_some())
    }

    /// The first of these that has a value. `[customer.id, customer]` allows for a plain `customer`.
    pub fn first_of(self, slots: &[Slot], keep_spaces: bool) -> Result<Option<Value<'a>>, Fault> {
        for (index, slot) in slots.iter().enumerate() {
            let is_its_cell = |later: &Slot| {
                let rest = slot.name.strip_prefix(&later.name);
                rest.is_some_and(|rest| rest.starts_with(['.', '[']))
            };
            match self.get_spaced(slot, keep_spaces) {
                Ok(None) => {}
                Err(_) if slots[index + 1..].iter().any(is_its_cell) => {}
                found => return found,
            }
        }
        Ok(None)
    }

    /// Why `get` gives nothing.
    #[cold]
    pub fn why_absent(self, slot: &Slot) -> String {
        if slot.is_computed {
            return self.computed[slot.index].why_absent(self);
        }
        let state = match self.record.get(slot.index) {
            Cell::Missing => "missing".into(),
            Cell::Text(text) if text.trim().is_empty() => "empty".into(),
            Cell::Text(text) | Cell::Number(text) | Cell::NotJson(text) => {
                format!("null ({})", quoted(text))
            }
            _ => "null".into(),
        };
        format!("`{}` is {state}", slot.name)
    }
}
