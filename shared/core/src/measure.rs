//! An aggregate's exact value. Combining gives the same in any order and grouping.

use serde::{Deserialize, Serialize};

use crate::{Exact, Take};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Measure {
    Sum(Exact),
    Min(Exact),
    Max(Exact),
    Average {
        total: Exact,
        count: u64,
    },
    Last {
        start_ms: i64,
        quantity: Exact,
    },
    /// Whoever keeps the values counts each of them once.
    Distinct(u64),
}

impl Measure {
    /// Of one record. For a sum or an average it can be `count` records, with their total.
    pub fn new(take: Take, quantity: Exact, count: u64, start_ms: i64) -> Measure {
        match take {
            Take::Sum => Measure::Sum(quantity),
            Take::Min => Measure::Min(quantity),
            Take::Max => Measure::Max(quantity),
            Take::Average => Measure::Average {
                total: quantity,
                count,
            },
            Take::Last => Measure::Last { start_ms, quantity },
            Take::Distinct => Measure::Distinct(0),
        }
    }

    /// Both are of one aggregate, and so of one kind.
    pub fn combine(self, other: Measure) -> Measure {
        use Measure::*;
        match (self, other) {
            (Sum(one), Sum(other)) => Sum(one + &other),
            (Min(one), Min(other)) => Min(one.min(other)),
            (Max(one), Max(other)) => Max(one.max(other)),
            (
                Average { total, count },
                Average {
                    total: more,
                    count: others,
                },
            ) => Average {
                total: total + &more,
                count: count + others,
            },
            (
                Last { start_ms, quantity },
                Last {
                    start_ms: other_ms,
                    quantity: other,
                },
            ) => {
                let (start_ms, quantity) = (start_ms, quantity).max((other_ms, other));
                Last { start_ms, quantity }
            }
            (Distinct(one), Distinct(other)) => Distinct(one + other),
            (one, other) => unreachable!("{one:?} and {other:?} are of one aggregate"),
        }
    }

    pub fn value(&self) -> Exact {
        match self {
            Measure::Sum(value)
            | Measure::Min(value)
            | Measure::Max(value)
            | Measure::Last {
                quantity: value, ..
            } => value.clone(),
            Measure::Average { total, count } => total.clone().per((*count).max(1)),
            Measure::Distinct(count) => (*count).into(),
        }
    }

    /// The measure of no records, for the kinds in which a record that came twice would count twice.
    pub fn emptied(&self) -> Option<Measure> {
        match self {
            Measure::Sum(_) => Some(Measure::Sum(Exact::default())),
            Measure::Average { .. } => Some(Measure::Average {
                total: Exact::default(),
                count: 0,
            }),
            _ => None,
        }
    }
}
