//! ZOQL: reading a query, answering it for Usage, and paging.

use std::collections::BTreeMap;

use super::usage::{FIELDS, has_unique_key};
use super::{TENANT_ZONE, fault, objects, reading, values};
use crate::Api;
use crate::alternatives::{KeyFilter, ZoqlCase};
use crate::search::{Condition, search_any};
use crate::syntax::{Escape, Filter, Tokens};
use crate::wire::{self, Answer, Call, Fields, Object, Reply};
use crate::world::World;

const MOST_OPEN_RESULTS: usize = 256;
const SYSTEM_FILTERS: &[&str] = &["Id", "CreatedDate", "ImportId"];
const OTHER_SYSTEM_FIELDS: &[&str] = &[
    "RbeStatus",
    "SourceType",
    "UpdatedDate",
    "SubmissionDateTime",
];

/// Results with pages left, by the serial of their query.
pub(super) type Results = BTreeMap<u64, Found>;

pub(super) struct Found {
    fields: Vec<String>,
    rows: Rows,
}

enum Rows {
    /// By their numbers, as there may be millions.
    Usage(Vec<usize>),
    Other(Vec<objects::Row>),
}

impl Rows {
    fn len(&self) -> usize {
        match self {
            Self::Usage(numbers) => numbers.len(),
            Self::Other(rows) => rows.len(),
        }
    }
}

fn malformed(message: &str) -> Reply {
    fault(400, "MALFORMED_QUERY", message)
}

pub(crate) fn query(world: &mut World, call: &Call) -> Answer {
    let text = Object::parse(&call.body).and_then(|body| body.text("queryString"));
    let text = text
        .filter(|text| text.chars().count() <= 10_000)
        .ok_or_else(|| malformed("queryString is missing or too long"))?;
    let tokens = Tokens::new(&text, Escape::Backslash)
        .filter(|tokens| !tokens.holds_word(&["(", "SELECT", "FROM", "WHERE", "AND", "OR"]));
    let mut tokens = tokens.ok_or_else(|| malformed("The query is not valid ZOQL"))?;
    let (fields, object) = selection(&mut tokens)
        .ok_or_else(|| malformed("The query must begin with: select FIELDS from OBJECT"))?;
    let filter = if tokens.ended() {
        Some(vec![vec![]])
    } else {
        tokens.take("where").then(|| tokens.filter()).flatten()
    };
    let filter = filter
        .filter(|filter| filter.iter().flatten().count() <= 200)
        .ok_or_else(|| malformed("The conditions are malformed or too many"))?;
    let rows = if object.eq_ignore_ascii_case("Usage") {
        let numbers = usage(world, call, &fields, &filter)?;
        world.stats.zuora.usage_rows_read += numbers.len() as u64;
        Rows::Usage(numbers)
    } else {
        Rows::Other(objects::select(world, call, &object, &fields, &filter)?)
    };
    let found = Found { fields, rows };
    let reply = page(world, call.serial, &found, 0);
    if found.rows.len() > world.options.limits.zoql_page_size {
        world.zuora.results.insert(call.serial, found);
        if world.zuora.results.len() > MOST_OPEN_RESULTS {
            world.zuora.results.pop_first();
        }
    }
    Ok(reply)
}

pub(super) fn is_case_blind(world: &World) -> bool {
    world.options.alternatives.zuora.zoql_case == ZoqlCase::Blind
}

pub(super) fn invalid_field(object: &str, field: &str) -> Reply {
    let message = format!("invalid field for query: {object}.{field}");
    fault(400, "INVALID_FIELD", &message)
}

fn usage(world: &World, call: &Call, fields: &[String], filter: &Filter) -> Answer<Vec<usize>> {
    let among =
        |names: &[&str], field: &str| names.iter().any(|name| name.eq_ignore_ascii_case(field));
    let exists = |field: &str| match field {
        _ if among(&["UniqueKey"], field) => has_unique_key(world, call),
        _ => {
            FIELDS
                .iter()
                .any(|(name, _)| name.eq_ignore_ascii_case(field))
                || among(SYSTEM_FILTERS, field)
                || among(OTHER_SYSTEM_FIELDS, field)
                || values::has_custom_field(world, field)
        }
    };
    let filterable = |field: &str| match field {
        _ if among(&["UniqueKey"], field) => {
            world.options.alternatives.zuora.key_filter == KeyFilter::Works
        }
        _ => !among(OTHER_SYSTEM_FIELDS, field) && !among(&["ProductRatePlanChargeNumber"], field),
    };
    let mut filtered = filter.iter().flatten().map(|comparison| &comparison.field);
    if let Some(field) = fields
        .iter()
        .find(|field| !exists(field))
        .or_else(|| filtered.find(|field| !exists(field) || !filterable(field)))
    {
        return Err(invalid_field("Usage", field).into());
    }
    let alternatives = Condition::of_filter(filter, TENANT_ZONE, is_case_blind(world))
        .ok_or_else(|| fault(400, "INVALID_VALUE", "A value does not suit its field"))?;
    Ok(search_any(world, Api::Usage, &call.lane, &alternatives).collect())
}

fn selection(tokens: &mut Tokens) -> Option<(Vec<String>, String)> {
    tokens.take("select").then_some(())?;
    let mut fields = Vec::new();
    while fields.is_empty() || tokens.take(",") {
        fields.push(tokens.word()?);
    }
    tokens.take("from").then_some(())?;
    Some((fields, tokens.word()?))
}

pub(crate) fn query_more(world: &mut World, call: &Call) -> Answer {
    let next_page = || {
        let locator = Object::parse(&call.body)?.text("queryLocator")?;
        let (serial, offset) = locator.split_once('-')?;
        let serial = u64::from_str_radix(serial, 16).ok()?;
        Some(page(
            world,
            serial,
            world.zuora.results.get(&serial)?,
            offset.parse::<u32>().ok()? as usize,
        ))
    };
    next_page().ok_or_else(|| fault(400, "INVALID_VALUE", "Unknown queryLocator").into())
}

fn page(world: &World, serial: u64, found: &Found, offset: usize) -> Reply {
    let size = world.options.limits.zoql_page_size;
    let describe = |place: usize| {
        let mut record = match &found.rows {
            Rows::Usage(numbers) => {
                reading::record(world, &world.books.entries[numbers[place]], true)
            }
            Rows::Other(rows) => objects::record(&rows[place]),
        };
        record.0.retain(|name, _| {
            name == "Id"
                || found
                    .fields
                    .iter()
                    .any(|field| field.eq_ignore_ascii_case(name))
        });
        record
    };
    let records: Vec<_> = (0..found.rows.len())
        .skip(offset)
        .take(size)
        .map(describe)
        .collect();
    let locator =
        (offset + size < found.rows.len()).then(|| format!("{serial:032x}-{}", offset + size));
    let body = Fields::default()
        .with("records", records)
        .with("size", found.rows.len())
        .with("done", locator.is_none());
    wire::json(200, body.with("queryLocator", locator).without_nulls())
}
