//! ZOQL on the objects other than Usage, which are plain tables.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::zoql::{invalid_field, is_case_blind};
use super::{fault, wsdl_version};
use crate::Api;
use crate::books::State;
use crate::syntax::{Comparison, Filter};
use crate::wire::{Answer, Call, Fields};
use crate::world::World;

pub(super) type Row = Value;

struct Table {
    name: &'static str,
    wsdl_min: u32,
    fields: &'static str,
    rows: fn(&World, &Call) -> Vec<Row>,
}

const TABLES: &[Table] = &[
    Table {
        name: "ProcessedUsage",
        wsdl_min: 114,
        fields: "Id UsageID",
        rows: processed_usage,
    },
    Table {
        name: "UnitOfMeasure",
        wsdl_min: 0,
        fields: "Id UomName DecimalPlaces",
        rows: units,
    },
];

fn among(names: &str, name: &str) -> bool {
    (names.split(' ')).any(|known| known.eq_ignore_ascii_case(name))
}

pub(super) fn select(
    world: &World,
    call: &Call,
    object: &str,
    fields: &[String],
    filter: &Filter,
) -> Answer<Vec<Row>> {
    let table = TABLES
        .iter()
        .find(|table| among(table.name, object) && table.wsdl_min <= wsdl_version(call))
        .ok_or_else(|| {
            fault(
                400,
                "INVALID_TYPE",
                &format!("invalid type specified: {object}"),
            )
        })?;
    let filtered = filter.iter().flatten().map(|comparison| &comparison.field);
    if let Some(field) = (fields.iter().chain(filtered)).find(|field| !among(table.fields, field)) {
        return Err(invalid_field(table.name, field).into());
    }
    let mut rows = (table.rows)(world, call);
    rows.retain(|row| (filter.iter()).any(|all| all.iter().all(|one| holds(world, row, one))));
    Ok(rows)
}

fn holds(world: &World, row: &Row, comparison: &Comparison) -> bool {
    let fold = |text: &str| match is_case_blind(world) {
        true => text.to_lowercase(),
        false => text.to_owned(),
    };
    let mut members = row.as_object().into_iter().flatten();
    let held = members
        .find(|(name, value)| name.eq_ignore_ascii_case(&comparison.field) && !value.is_null())
        .map(|(_, value)| value.as_str().map_or_else(|| value.to_string(), fold));
    let wanted = comparison.values.first().map(|value| fold(value));
    comparison.operator.accepts(held.cmp(&wanted))
}

pub(super) fn record(row: &Row) -> Fields {
    let members = row.as_object().into_iter().flatten();
    members
        .fold(Fields::default(), |fields, (name, value)| {
            fields.with(name, value)
        })
        .without_nulls()
}

fn processed_usage(world: &World, call: &Call) -> Vec<Row> {
    let entries = world.books.entries.iter();
    entries
        .filter(|entry| entry.api == Api::Usage && entry.origin.entity == call.lane)
        .filter(|entry| entry.billed && entry.state == State::Posted)
        .map(|entry| json!({"Id": format!("8a91{:028x}", entry.number), "UsageID": entry.id()}))
        .collect()
}

/// Those that the options list, and those that usage has come in.
fn units(world: &World, _: &Call) -> Vec<Row> {
    let used = world.books.entries.iter().map(|entry| &entry.unit);
    let names: BTreeSet<_> = world.options.units.iter().flatten().chain(used).collect();
    let describe = |(number, name): (usize, _)| json!({"Id": format!("8a92{number:028x}"), "UomName": name, "DecimalPlaces": world.options.unit_places});
    names.into_iter().enumerate().map(describe).collect()
}
