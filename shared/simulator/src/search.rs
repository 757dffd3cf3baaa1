//! Conditions on records, and the choice of an index to answer them.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::Api;
use crate::books::{Entry, Position, event_key, request_id};
use crate::decimal::Decimal;
use crate::syntax::{Comparison, Filter};
use crate::time::Written;
use crate::wire;
use crate::world::World;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    StartsWith,
    /// With `_` for any one character.
    Like,
}

impl Operator {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        Some(match text.to_lowercase().as_str() {
            "=" | "eq" | "in" => Self::Equal,
            "!=" | "<>" | "ne" => Self::NotEqual,
            "<" | "lt" => Self::Less,
            "<=" | "le" => Self::AtMost,
            ">" | "gt" => Self::Greater,
            ">=" | "ge" => Self::AtLeast,
            "sw" => Self::StartsWith,
            "like" => Self::Like,
            _ => return None,
        })
    }

    pub(crate) fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Equal | Self::StartsWith | Self::Like => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }
    }
}

#[derive(PartialEq, Eq)]
enum Column {
    Id,
    Account,
    Unit,
    Quantity,
    Start,
    End,
    Stored,
    Marker,
    Sequence,
    Request,
    Status,
    Closed,
    Received(String),
}

impl Column {
    fn named(name: &str) -> Self {
        match name.to_lowercase().as_str() {
            "id" => Self::Id,
            "accountnumber"
            | "accountid"
            | "service_resource_identifier"
            | "account_num"
            | "billing_account_id" => Self::Account,
            "uom" | "unitofmeasure" => Self::Unit,
            "quantity" => Self::Quantity,
            "startdatetime" | "start_time" => Self::Start,
            "enddatetime" | "end_time" => Self::End,
            "createddate" | "updateddate" | "createdon" | "updatedon" => Self::Stored,
            "uniquekey" | "reference_id" => Self::Marker,
            "sequence_id" => Self::Sequence,
            "request_id" => Self::Request,
            "rbestatus" | "status" => Self::Status,
            "closed" => Self::Closed,
            other => Self::Received(other.to_owned()),
        }
    }

    fn of<'a>(&self, world: &World, entry: &'a Entry) -> Option<Value<'a>> {
        let text = |text: &'a str| Value::Text(Cow::Borrowed(text));
        Some(match self {
            Self::Id => Value::Text(entry.id().into()),
            Self::Account => Value::Text(world.shown_account(entry)),
            Self::Unit => text(&entry.unit),
            Self::Quantity => Value::Number(world.shown_quantity(entry)),
            Self::Start => Value::Time(entry.start),
            Self::End => Value::Time(entry.end?),
            Self::Stored => Value::Time(entry.origin.stored_at),
            Self::Marker => text(entry.marker.as_deref()?),
            Self::Sequence => text(entry.sequence.as_deref()?),
            Self::Request => Value::Text(request_id(entry.origin.request).into()),
            Self::Status => text(world.shown_status(entry)),
            Self::Closed => text(if entry.billed { "true" } else { "false" }),
            Self::Received(field) => {
                let (_, value) = entry
                    .flattened()
                    .0
                    .into_iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(field))?;
                Value::Text(wire::text(value))
            }
        })
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Value<'a> {
    Text(Cow<'a, str>),
    Number(Decimal),
    Time(Timestamp),
}

/// Holds if the comparison holds for any of the values. With none, it compares with null.
pub(crate) struct Condition {
    column: Column,
    operator: Operator,
    values: Vec<Value<'static>>,
    case_blind: bool,
}

impl Condition {
    /// `None` if a value does not suit the field.
    pub(crate) fn new(
        field: &str,
        operator: Operator,
        values: &[impl AsRef<str>],
        zone: Offset,
        case_blind: bool,
    ) -> Option<Self> {
        let column = Column::named(field);
        let parse = |text: &str| match column {
            Column::Quantity => Decimal::parse(text).map(Value::Number),
            Column::Start | Column::End | Column::Stored => {
                Written::parse(text, zone).map(|time| Value::Time(time.instant))
            }
            _ if case_blind => Some(Value::Text(text.to_lowercase().into())),
            _ => Some(Value::Text(text.to_owned().into())),
        };
        let values = values
            .iter()
            .map(|text| parse(text.as_ref()))
            .collect::<Option<_>>()?;
        Some(Self {
            column,
            operator,
            values,
            case_blind,
        })
    }

    /// `None` if a value does not suit its field.
    pub(crate) fn of_filter(
        filter: &Filter,
        zone: Offset,
        case_blind: bool,
    ) -> Option<Vec<Vec<Self>>> {
        let condition =
            |one: &Comparison| Self::new(&one.field, one.operator, &one.values, zone, case_blind);
        filter
            .iter()
            .map(|all| all.iter().map(condition).collect())
            .collect()
    }

    fn holds(&self, world: &World, entry: &Entry) -> bool {
        let held = match self.column.of(world, entry) {
            held if self.values.is_empty() => {
                return held.is_none() == (self.operator == Operator::Equal);
            }
            None => return false,
            Some(Value::Text(text)) if self.case_blind => Value::Text(text.to_lowercase().into()),
            Some(held) => held,
        };
        self.values
            .iter()
            .any(|value| match (&held, value, self.operator) {
                (Value::Text(held), Value::Text(prefix), Operator::StartsWith) => {
                    held.starts_with(prefix.as_ref())
                }
                (Value::Text(held), Value::Text(pattern), Operator::Like) => {
                    let mut pairs = held.chars().zip(pattern.chars());
                    held.chars().count() == pattern.chars().count()
                        && pairs.all(|(held, wanted)| wanted == '_' || held == wanted)
                }
                _ => self.operator.accepts(held.cmp(value)),
            })
    }

    /// The texts that the column must equal one of.
    fn exact_texts(&self) -> Vec<&str> {
        let texts = self.values.iter().filter_map(|value| match value {
            Value::Text(text) if self.operator == Operator::Equal => Some(text.as_ref()),
            _ => None,
        });
        texts.collect()
    }
}

fn span(conditions: &[Condition]) -> (Position, Position) {
    let (mut from, mut to) = (Timestamp::MIN, Timestamp::MAX);
    for condition in conditions
        .iter()
        .filter(|condition| condition.column == Column::Start)
    {
        if let [Value::Time(time)] = condition.values[..] {
            if matches!(
                condition.operator,
                Operator::Equal | Operator::Greater | Operator::AtLeast
            ) {
                from = from.max(time);
            }
            if matches!(
                condition.operator,
                Operator::Equal | Operator::Less | Operator::AtMost
            ) {
                to = to.min(time);
            }
        }
    }
    ((from, 0), (to, usize::MAX))
}

/// The visible records that meet every condition, in order, beginning at `resume`.
pub(crate) fn search<'a>(
    world: &'a World,
    api: Api,
    entity: &'a str,
    conditions: &'a [Condition],
    resume: Option<Position>,
) -> impl Iterator<Item = &'a Entry> {
    let books = &world.books;
    let (from, to) = span(conditions);
    // An empty span must not be an inverted one, which `range` refuses.
    let range = from.max(resume.unwrap_or(from)).min(to)..to;
    let exact = |wanted: fn(&Column) -> bool| {
        conditions
            .iter()
            .filter(|condition| wanted(&condition.column))
            .map(Condition::exact_texts)
            .find(|texts| !texts.is_empty())
    };
    let event_key = match (
        exact(|column| *column == Column::Marker).as_deref(),
        exact(|column| *column == Column::Sequence).as_deref(),
    ) {
        (Some([reference]), Some([sequence])) => Some(event_key(Some(reference), Some(sequence))),
        _ => None,
    };
    let by_value = event_key
        .as_deref()
        .map(|key| vec![key])
        .or_else(|| exact(|column| matches!(column, Column::Id | Column::Marker | Column::Request)))
        .or_else(|| {
            exact(|column| matches!(column, Column::Received(name) if name.ends_with("__c")))
        });
    let of_account = |account: &str| {
        books
            .by_account
            .get(&account.to_lowercase())
            .into_iter()
            .flat_map({
                let range = range.clone();
                move |positions| positions.range(range.clone()).copied()
            })
    };
    let positions: Box<dyn Iterator<Item = Position>> = match (
        by_value,
        exact(|column| *column == Column::Account).as_deref(),
    ) {
        (Some(values), _) => {
            let hits = values
                .iter()
                .flat_map(|value| books.with_value(value).chain(books.with_id(value)));
            let positions = hits
                .map(|entry| (entry.start, entry.number))
                .filter(|position| range.contains(position));
            Box::new(positions.collect::<BTreeSet<_>>().into_iter())
        }
        (None, Some([account])) => Box::new(of_account(account)),
        (None, Some(accounts)) => Box::new(
            accounts
                .iter()
                .flat_map(|account| of_account(account))
                .collect::<BTreeSet<_>>()
                .into_iter(),
        ),
        (None, None) => Box::new(books.by_start.range(range.clone()).copied()),
    };
    let now = world.now();
    positions.filter_map(move |(start, number)| {
        let entry = &books.entries[number];
        let wanted = entry.start == start
            && entry.shows(api, entity, now)
            && conditions
                .iter()
                .all(|condition| condition.holds(world, entry));
        wanted.then_some(entry)
    })
}

/// The numbers of the records that meet every condition of any one alternative.
pub(crate) fn search_any<'a>(
    world: &'a World,
    api: Api,
    entity: &'a str,
    alternatives: &'a [Vec<Condition>],
) -> Box<dyn Iterator<Item = usize> + 'a> {
    // One alternative is already in order, so a caller that wants one page can stop early.
    if let [conditions] = alternatives {
        return Box::new(search(world, api, entity, conditions, None).map(|entry| entry.number));
    }
    let hits = alternatives
        .iter()
        .flat_map(|conditions| search(world, api, entity, conditions, None));
    let positions: BTreeSet<Position> = hits.map(|entry| (entry.start, entry.number)).collect();
    Box::new(positions.into_iter().map(|(_, number)| number))
}
