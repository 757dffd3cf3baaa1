//! An expression's value for one row. `None` is SQL's null.

use std::cmp::Ordering;

use jiff::Timestamp;
use meterpost_formats::composed;

use super::{Binary, Datum, Expression, Unary};
use crate::{
    Decimal, Fault,
    mapping::{
        filter::same_text,
        mark_signs::MarkSigns,
        source::{Row, Value},
    },
    value::ratio::Ratio,
};

type Evaluated<'a> = Result<Option<Datum<'a>>, Fault>;

pub struct Evaluator<'a, 'b> {
    pub row: Row<'a>,
    pub mark_signs: Option<&'b mut MarkSigns>,
}

impl<'a> Evaluator<'a, '_> {
    pub fn evaluate(&mut self, expression: &'a Expression) -> Evaluated<'a> {
        Ok(match expression {
            Expression::Null => None,
            Expression::Number(number) => Some(Datum::Number(*number)),
            Expression::Text(text) => Some(Datum::Text(text.into())),
            Expression::Truth(truth) => Some(Datum::Truth(*truth)),
            Expression::Field(slot) => self.row.get(slot)?.map(Datum::Field),
            Expression::Unary(operator, operand) => match self.evaluate(operand)? {
                Some(datum) => Some(self.unary(operator, operand, datum)?),
                None => None,
            },
            Expression::Binary(operator, sides) => {
                match (self.evaluate(&sides[0])?, self.evaluate(&sides[1])?) {
                    (Some(left), Some(right)) => Some(self.binary(*operator, sides, left, right)?),
                    _ => None,
                }
            }
            Expression::Logic { decided_by, sides } => self.logic(*decided_by, sides)?,
            Expression::IsNull(operand) => Some(Datum::Truth(self.evaluate(operand)?.is_none())),
            Expression::In(subject, list) => self.among(subject, list)?,
            Expression::Case {
                subject,
                branches,
                otherwise,
            } => self.case(subject.as_deref(), branches, otherwise)?,
            Expression::Coalesce(list) => (list.iter())
                .find_map(|item| self.evaluate(item).transpose())
                .transpose()?,
            Expression::NullIf(sides) => {
                match (self.evaluate(&sides[0])?, self.evaluate(&sides[1])?) {
                    (Some(left), Some(right)) if self.equal(&left, &right)? => None,
                    (left, _) => left,
                }
            }
            Expression::Extreme(kept, list) => self.extreme(*kept, list)?,
        })
    }

    #[inline]
    fn number(&mut self, datum: &Datum) -> Result<Ratio, Fault> {
        if let (Some(signs), Datum::Field(Value::Text(text))) = (&mut self.mark_signs, datum) {
            signs.note_number(text, self.row.record);
        }
        datum.number(self.row.input)
    }

    fn time(&self, datum: &Datum) -> Result<Timestamp, Fault> {
        datum.value().time(self.row.input)
    }

    fn truth(&mut self, expression: &'a Expression) -> Result<Option<bool>, Fault> {
        let truth = self.evaluate(expression)?.map(|datum| datum.truth());
        truth.transpose().map_err(blame(expression))
    }

    fn unary(
        &mut self,
        operator: &Unary,
        operand: &Expression,
        datum: Datum<'a>,
    ) -> Result<Datum<'a>, Fault> {
        Ok(match operator {
            Unary::Not => Datum::Truth(!datum.truth().map_err(blame(operand))?),
            Unary::Lower => Datum::Text(datum.text()?.to_lowercase().into()),
            Unary::Upper => Datum::Text(datum.text()?.to_uppercase().into()),
            Unary::PeriodStart(periods) => {
                let start = periods.start(self.time(&datum).map_err(blame(operand))?);
                Datum::Time(Timestamp::from_second(start).map_err(|_| too_large())?)
            }
            _ => {
                let number = self.number(&datum).map_err(blame(operand))?;
                Datum::Number(operator.apply(number).ok_or_else(too_large)?)
            }
        })
    }

    #[inline]
    fn binary(
        &mut self,
        operator: Binary,
        sides: &[Expression; 2],
        left: Datum<'a>,
        right: Datum<'a>,
    ) -> Result<Datum<'a>, Fault> {
        Ok(match operator {
            Binary::Arithmetic(operator) => {
                let left = self.number(&left).map_err(blame(&sides[0]))?;
                let right = self.number(&right).map_err(blame(&sides[1]))?;
                Datum::Number(
                    operator
                        .apply(left, right)
                        .ok_or_else(|| match right.is_zero() {
                            true => Fault::Record(format!("{left} is divided by zero")),
                            false => too_large(),
                        })?,
                )
            }
            Binary::Equal(wanted) => Datum::Truth(self.equal(&left, &right)? == wanted),
            Binary::Order(holds) => Datum::Truth(holds(self.order(&left, &right)?)),
            Binary::Join => Datum::Text((left.text()?.into_owned() + &right.text()?).into()),
            Binary::Seconds => {
                let from = self.time(&left).map_err(blame(&sides[0]))?;
                let to = self.time(&right).map_err(blame(&sides[1]))?;
                let seconds = Decimal::from_parts(to.as_nanosecond() - from.as_nanosecond(), 9);
                Datum::Number(seconds.ok_or_else(too_large)?.into())
            }
        })
    }

    fn logic(&mut self, decided_by: bool, sides: &'a [Expression; 2]) -> Evaluated<'a> {
        let mut undecided = Some(!decided_by);
        for side in sides {
            match self.truth(side)? {
                Some(truth) if truth == decided_by => return Ok(Some(Datum::Truth(truth))),
                Some(_) => {}
                None => undecided = None,
            }
        }
        Ok(undecided.map(Datum::Truth))
    }

    fn among(&mut self, subject: &'a Expression, list: &'a [Expression]) -> Evaluated<'a> {
        let Some(subject) = self.evaluate(subject)? else {
            return Ok(None);
        };
        let mut unfound = Some(Datum::Truth(false));
        for item in list {
            match self.evaluate(item)? {
                Some(item) if self.equal(&subject, &item)? => return Ok(Some(Datum::Truth(true))),
                Some(_) => {}
                None => unfound = None,
            }
        }
        Ok(unfound)
    }

    fn case(
        &mut self,
        subject: Option<&'a Expression>,
        branches: &'a [[Expression; 2]],
        otherwise: &'a Expression,
    ) -> Evaluated<'a> {
        let subject = subject.map(|subject| self.evaluate(subject)).transpose()?;
        for [when, then] in branches {
            let holds = match &subject {
                None => self.truth(when)? == Some(true),
                Some(subject) => match (subject, self.evaluate(when)?) {
                    (Some(subject), Some(when)) => self.equal(subject, &when)?,
                    _ => false,
                },
            };
            if holds {
                return self.evaluate(then);
            }
        }
        self.evaluate(otherwise)
    }

    /// Some databases skip nulls here, which would let `greatest(missing, 0)` bill as 0.
    fn extreme(&mut self, kept: Ordering, list: &'a [Expression]) -> Evaluated<'a> {
        let mut best = None;
        for item in list {
            let Some(item) = self.evaluate(item)? else {
                return Ok(None);
            };
            match &best {
                Some(best) if self.order(&item, best)? != kept => {}
                _ => best = Some(item),
            }
        }
        Ok(best)
    }

    /// Text has no order: `abc > 5` is a wrong record, not a comparison of letters.
    fn order(&mut self, left: &Datum, right: &Datum) -> Result<Ordering, Fault> {
        let input = self.row.input;
        let either = |is: &dyn Fn(&Datum) -> bool| is(left) || is(right);
        let both = |is: &dyn Fn(&Datum) -> bool| is(left) && is(right);
        if either(&|side| side.is_number()) || both(&|side| side.looks_like_number(input)) {
            Ok(self.number(left)?.compare(self.number(right)?))
        } else if either(&|side| side.is_time()) || both(&|side| side.looks_like_time(input)) {
            Ok(self.time(left)?.cmp(&self.time(right)?))
        } else {
            Err(Fault::Record(format!(
                "{} and {} cannot be ordered, as they are neither two numbers nor two times",
                left.quoted(),
                right.quoted()
            )))
        }
    }

    /// A side that has a type decides how the other is read.
    fn equal(&mut self, left: &Datum, right: &Datum) -> Result<bool, Fault> {
        let input = self.row.input;
        let has_value = |side: &Datum| match side {
            // `007` is an id, and not the same as `7`.
            Datum::Field(Value::Text(text) | Value::Plain(text)) => {
                !matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
            }
            _ => false,
        };
        let is_typed = |side: &Datum| side.is_number() || side.is_time();
        let both = |is: &dyn Fn(&Datum) -> bool| is(left) && is(right);
        let are_values = || {
            both(&has_value)
                && (both(&|side| side.looks_like_number(input))
                    || both(&|side| side.looks_like_time(input)))
        };
        if matches!(left, Datum::Truth(_)) || matches!(right, Datum::Truth(_)) {
            Ok(left.truth()? == right.truth()?)
        } else if is_typed(left) || is_typed(right) || are_values() {
            Ok(self.order(left, right)?.is_eq())
        } else {
            let [left, right] = [left.clone().text()?, right.clone().text()?];
            Ok(same_text(&composed(&left), &composed(&right)))
        }
    }
}

/// Names the field, if the operand is one.
#[inline]
fn blame(operand: &Expression) -> impl FnOnce(Fault) -> Fault {
    move |fault| match operand {
        Expression::Field(slot) => fault.reword(|why| format!("in `{}`, {why}", slot.name)),
        _ => fault,
    }
}

#[cold]
fn too_large() -> Fault {
    Fault::Record("the result has too many digits".into())
}
