//! SQL scalar expressions, as a stream's `fields` have them.

mod arithmetic;
mod datum;
mod evaluate;
mod parse;

use std::cmp::Ordering;

use self::datum::Datum;
pub(super) use self::{evaluate::Evaluator, parse::parse};
use super::source::Slot;
use crate::{Periods, value::ratio::Ratio};

pub enum Expression {
    Null,
    Number(Ratio),
    Text(String),
    Truth(bool),
    Field(Slot),
    Unary(Unary, Box<Expression>),
    /// Null if either side is.
    Binary(Binary, Box<[Expression; 2]>),
    /// `AND` is decided by the first false side, and `OR` by the first true one.
    Logic {
        decided_by: bool,
        sides: Box<[Expression; 2]>,
    },
    IsNull(Box<Expression>),
    In(Box<Expression>, Vec<Expression>),
    Case {
        /// Each `WHEN` is compared with it. Without it, each is a condition.
        subject: Option<Box<Expression>>,
        branches: Vec<[Expression; 2]>,
        otherwise: Box<Expression>,
    },
    Coalesce(Vec<Expression>),
    NullIf(Box<[Expression; 2]>),
    /// `least` keeps what orders as less, and `greatest` what orders as greater.
    Extreme(Ordering, Vec<Expression>),
}

/// Each gives null for null.
pub enum Unary {
    Not,
    Plus,
    Minus,
    Abs,
    Ceil,
    Floor,
    Round(i8),
    Lower,
    Upper,
    PeriodStart(Periods),
}

#[derive(Clone, Copy)]
pub enum Binary {
    Arithmetic(Arithmetic),
    Equal(bool),
    Order(fn(Ordering) -> bool),
    Join,
    Seconds,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}
