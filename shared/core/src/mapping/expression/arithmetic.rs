//! The operations on numbers, and a short cut for an expression that has no others.

use super::{Arithmetic, Binary, Expression, Unary};
use crate::{mapping::source::Row, value::ratio::Ratio};

impl Arithmetic {
    /// `None` on overflow, and on a division by zero.
    #[inline(always)]
    pub fn apply(self, left: Ratio, right: Ratio) -> Option<Ratio> {
        match self {
            Arithmetic::Add => left.plus(right),
            Arithmetic::Subtract => left.plus(right.negated()),
            Arithmetic::Multiply => left.times(right),
            _ if right.is_zero() => None,
            Arithmetic::Divide => left.over(right),
            Arithmetic::Remainder => left.remainder(right),
        }
    }
}

impl Unary {
    /// `None` on overflow, and if this is no operation on numbers.
    #[inline(always)]
    pub fn apply(&self, number: Ratio) -> Option<Ratio> {
        match self {
            Unary::Plus => Some(number),
            Unary::Minus => Some(number.negated()),
            Unary::Abs => Some(number.abs()),
            Unary::Ceil => Some(number.ceil()),
            Unary::Floor => Some(number.floor()),
            Unary::Round(places) => number.round(*places),
            Unary::Not | Unary::Lower | Unary::Upper | Unary::PeriodStart(_) => None,
        }
    }
}

impl Expression {
    /// Its value, if it is arithmetic on plain numbers and nothing goes wrong. `minds_points` is as
    /// for [`Row::plain_number`].
    pub fn plain_result(&self, row: &Row, minds_points: bool) -> Option<Ratio> {
        match self {
            Expression::Unary(operator, operand) => {
                operator.apply(operand.operand(row, minds_points)?)
            }
            Expression::Binary(Binary::Arithmetic(operator), sides) => operator.apply(
                sides[0].operand(row, minds_points)?,
                sides[1].operand(row, minds_points)?,
            ),
            _ => None,
        }
    }

    #[inline(always)]
    fn operand(&self, row: &Row, minds_points: bool) -> Option<Ratio> {
        match self {
            Expression::Number(number) => Some(*number),
            Expression::Field(slot) => row.plain_ratio(slot, minds_points),
            _ => self.plain_result(row, minds_points),
        }
    }
}
