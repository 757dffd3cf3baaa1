//! ZOQL on the objects other than Usage, which are plain tables.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::zoql::{invalid_field, is_case_blind};
use super::{catalog_rows, fault, reasons, wsdl_version};
use crate::Api;
use crate::alternatives::CatalogAccess;
use crate::books::State;
use crate::search::Operator;
use crate::syntax::{Comparison, Filter};
use crate::wire::{Answer, Call, Fields};
use crate::world::World;

pub(super) type Row = Value;

/// One alternative of a query, so that a table need build only the rows that can match.
pub(super) struct Scope<'a> {
    pub world: &'a World,
    pub conditions: &'a [Comparison],
    entity: &'a str,
}

impl Scope<'_> {
    /// The value that a field must equal.
    pub(super) fn required(&self, field: &str) -> Option<&str> {
        let mut conditions = self.conditions.iter();
        let equality =
            conditions.find(|one| one.operator == Operator::Equal && among(field, &one.field))?;
        equality.values.first().map(String::as_str)
    }
}

struct Table {
    name: &'static str,
    fields: &'static str,
    rows: fn(&Scope) -> Vec<Row>,
}

const TABLES: &[Table] = &[
    Table {
        name: "ProcessedUsage",
        fields: "Id UsageID",
        rows: processed_usage,
    },
    Table {
        name: "UnitOfMeasure",
        fields: "Id UomName DecimalPlaces",
        rows: units,
    },
    Table {
        name: "Account",
        fields: "Id AccountNumber ParentId BillCycleDay CreatedDate",
        rows: catalog_rows::accounts,
    },
    Table {
        name: "Subscription",
        fields: "Id OriginalId AccountId Name Version IsLatestVersion Status",
        rows: catalog_rows::subscriptions,
    },
    Table {
        name: "RatePlan",
        fields: "Id SubscriptionId AmendmentType",
        rows: catalog_rows::plans,
    },
    Table {
        name: "RatePlanCharge",
        fields: "Id OriginalId RatePlanId ChargeNumber ChargeType UOM Segment EffectiveStartDate \
            EffectiveEndDate ChargedThroughDate BillingPeriod BillCycleDay UsageRecordRatingOption",
        rows: catalog_rows::charges,
    },
];
/// Objects and fields, each with the WSDL version that brought it.
const NEWER: [(&str, u32); 2] = [("ProcessedUsage", 114), ("IsLatestVersion", 124)];
const UNFILTERABLE: &str = "UsageRecordRatingOption";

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
    let is_too_new = |name: &str| {
        (NEWER.iter()).any(|(newer, wsdl)| among(newer, name) && wsdl_version(call) < *wsdl)
    };
    let table = TABLES
        .iter()
        .find(|table| among(table.name, object) && !is_too_new(object))
        .ok_or_else(|| {
            fault(
                400,
                "INVALID_TYPE",
                &format!("invalid type specified: {object}"),
            )
        })?;
    if world.options.alternatives.tenant.catalog == CatalogAccess::Denied
        && table.name == "Subscription"
    {
        return Err(reasons(403, 50_000_010, "The user may not view subscriptions").into());
    }
    let filtered = || filter.iter().flatten().map(|comparison| &comparison.field);
    let unknown = (fields.iter().chain(filtered()))
        .find(|field| !among(table.fields, field) || is_too_new(field));
    if let Some(field) = unknown.or_else(|| filtered().find(|field| among(UNFILTERABLE, field))) {
        return Err(invalid_field(table.name, field).into());
    }
    let mut by_id = BTreeMap::new();
    for conditions in filter {
        let scope = Scope {
            world,
            conditions,
            entity: &call.lane,
        };
        let matches = |row: &Row| conditions.iter().all(|one| holds(world, row, one));
        let rows = (table.rows)(&scope).into_iter().filter(matches);
        by_id.extend(rows.map(|row| (row["Id"].to_string(), row)));
    }
    Ok(by_id.into_values().collect())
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

fn processed_usage(scope: &Scope) -> Vec<Row> {
    let books = &scope.world.books;
    let entries = match scope.required("UsageID") {
        Some(id) => Vec::from_iter(books.with_id(id)),
        None => Vec::from_iter(&books.entries),
    };
    entries
        .into_iter()
        .filter(|entry| entry.api == Api::Usage && entry.origin.entity == scope.entity)
        .filter(|entry| entry.billed && entry.state == State::Posted)
        .map(|entry| json!({"Id": format!("8a91{:028x}", entry.number), "UsageID": entry.id()}))
        .collect()
}

/// Those that the options list, and those that usage has come in.
fn units(scope: &Scope) -> Vec<Row> {
    let world = scope.world;
    let used = world.books.entries.iter().map(|entry| &entry.unit);
    let names: BTreeSet<_> = world.options.units.iter().flatten().chain(used).collect();
    let describe = |(number, name): (usize, _)| json!({"Id": format!("8a92{number:028x}"), "UomName": name, "DecimalPlaces": world.options.unit_places});
    names.into_iter().enumerate().map(describe).collect()
}
