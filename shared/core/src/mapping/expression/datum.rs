//! A value inside an expression. A source field has no type until it is used.

use std::borrow::Cow;

use jiff::Timestamp;

use crate::{
    Fault, Input, Moment,
    mapping::{field::boolean, source::Value},
    value::{quoted, ratio::Ratio, trim},
};

#[derive(Clone)]
pub enum Datum<'a> {
    Field(Value<'a>),
    Number(Ratio),
    Text(Cow<'a, str>),
    Time(Timestamp),
    Truth(bool),
}

impl<'a> Datum<'a> {
    /// As the mapping's forms see it.
    pub fn value(&self) -> Value<'_> {
        match self {
            Datum::Field(value) => *value,
            Datum::Number(number) => Value::Number(number),
            Datum::Text(text) => Value::Plain(text),
            Datum::Time(time) => Value::Time(Moment::Instant(*time)),
            Datum::Truth(truth) => Value::Plain(if *truth { "true" } else { "false" }),
        }
    }

    #[inline]
    pub fn number(&self, input: &Input) -> Result<Ratio, Fault> {
        self.value().ratio(input)
    }

    pub fn text(self) -> Result<Cow<'a, str>, Fault> {
        match self {
            Datum::Field(Value::Text(text) | Value::Plain(text)) => Ok(text.into()),
            Datum::Text(text) => Ok(text),
            other => {
                let mut text = String::new();
                other.value().exact()?.append_to(&mut text);
                Ok(text.into())
            }
        }
    }

    pub fn truth(&self) -> Result<bool, Fault> {
        match self {
            Datum::Truth(truth) => Ok(*truth),
            other => boolean(trim(other.value().text(&mut String::new()))),
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(self.value(), Value::Number(_))
    }

    pub fn is_time(&self) -> bool {
        matches!(self.value(), Value::Time(_))
    }

    /// Whether it is spelled as a number, under some decimal mark.
    pub fn looks_like_number(&self, input: &Input) -> bool {
        !matches!(self.number(input), Err(Fault::Record(_)))
    }

    pub fn looks_like_time(&self, input: &Input) -> bool {
        match self.value() {
            Value::Text(text) | Value::Plain(text) => {
                !matches!(input.times().moment(text), Err(Fault::Record(_)))
            }
            value => matches!(value, Value::Time(_)),
        }
    }

    pub fn quoted(&self) -> String {
        quoted(self.value().text(&mut String::new()))
    }
}
