//! Which rows a list's parameters select, and in what order.

use std::cmp::Ordering;

use jiff::Timestamp;
use serde_json::Value;

use super::data::{Resource, owner_of};
use super::error;
use crate::alternatives::{
    ByResource, MixedFilters, SapFilter, UnknownParameter, UsageFilters, UuidCase,
};
use crate::decimal::Decimal;
use crate::search::Operator;
use crate::syntax::{Comparison, Escape, Filter, Tokens};
use crate::wire::{Answer, Call};
use crate::world::World;

const CONTROLS: &str = "pageNumber pageSize $count $filter sort expand";
const BILL_PROPERTIES: &str = "billStatus transferStatus paymentStatus billingType billingProfileId \
    splitElement contractAccount market/id customer/id billingDate createdAt billItems/subscription/id \
    billItems/subscription/documentNumber billItems/subscription/subscriptionDocumentId billItems/product/id";
const DEPRECATED_BILL_PARAMETERS: &str = "customer.id market.id from to billingType splitElement \
    contractAccount billStatus transferStatus paymentStatus billItems.subscription.id \
    billItems.subscription.documentNumber billItems.subscription.subscriptionDocumentId \
    billItems.product.id billItems.ratePlan.id";

pub(super) fn among(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

/// The rows that match, in the order of the list.
pub(super) fn select(world: &World, call: &Call, resource: Resource) -> Answer<Vec<usize>> {
    let options = &world.options;
    let filter = filter(world, call, resource)?;
    let mut rows: Vec<usize> = match owners(&filter) {
        Some(owners) => {
            let customers = options.sap_customers as usize;
            let owners = owners.into_iter().filter(|owner| *owner < customers);
            owners
                .flat_map(|owner| (owner..resource.rows(options)).step_by(customers))
                .collect()
        }
        None => (0..resource.rows(options)).collect(),
    };
    rows.sort_unstable();
    rows.dedup();
    if !filter.iter().any(Vec::is_empty) {
        rows.retain(|row| {
            let built = resource.build(options, *row);
            filter
                .iter()
                .any(|all| all.iter().all(|one| holds(world, &built, one)))
        });
    }
    if resource == Resource::Bill {
        rows.reverse();
    }
    for sort in call.params("sort").collect::<Vec<_>>().into_iter().rev() {
        let (field, direction) = sort.split_once(',').unwrap_or((sort, "asc"));
        if !among("asc desc", direction) {
            return Err(error(world, call, 400, "sort takes asc or desc").into());
        }
        let key = |row: usize| {
            (
                values_at(&resource.build(options, row), field)
                    .pop()
                    .unwrap_or_default(),
                row,
            )
        };
        let mut keyed: Vec<_> = rows.into_iter().map(key).collect();
        keyed.sort_by(|(one, _), (other, _)| {
            if direction == "asc" {
                compare(one, other)
            } else {
                compare(other, one)
            }
        });
        rows = keyed.into_iter().map(|(_, row)| row).collect();
    }
    Ok(rows)
}

/// The only customers whose rows can match, if every alternative names one.
fn owners(filter: &Filter) -> Option<Vec<usize>> {
    let owner = |one: &Comparison| match &one.values[..] {
        [value] if one.operator == Operator::Equal => owner_of(&one.field, value),
        _ => None,
    };
    filter
        .iter()
        .map(|all| all.iter().find_map(owner))
        .collect()
}

fn filter(world: &World, call: &Call, resource: Resource) -> Answer<Filter> {
    let switches = &world.options.alternatives.sap;
    let refuse = |status, message: &str| Box::new(error(world, call, status, message));
    let bills = resource == Resource::Bill;
    let mut common = Vec::new();
    for (name, value) in call.query.iter().filter(|(name, _)| !among(CONTROLS, name)) {
        match parameter(world, resource, name, value) {
            Some(comparison) => common.push(comparison),
            None => tolerate_unknown(world, call, resource, name)?,
        }
    }
    let style = match resource {
        Resource::Bill => SapFilter::Works,
        Resource::UsageRecord if switches.usage_filters == UsageFilters::Filter => SapFilter::Works,
        _ => switches.filter,
    };
    let mut filter = match (call.param("$filter"), style) {
        (None, _) | (_, SapFilter::Ignored) => vec![vec![]],
        (Some(_), SapFilter::Refused) => {
            return Err(refuse(400, "Request parameter '$filter' is unknown."));
        }
        (Some(text), SapFilter::Works) => {
            let deprecated = call
                .query
                .iter()
                .any(|(name, _)| among(DEPRECATED_BILL_PARAMETERS, name));
            if bills && deprecated && switches.mixed_filters == MixedFilters::Refused {
                return Err(refuse(
                    400,
                    "$filter cannot be mixed with deprecated parameters.",
                ));
            }
            let tokens = Tokens::new(text, Escape::Doubled);
            if tokens.as_ref().is_some_and(|tokens| {
                tokens.holds_word(&["in", "not", "contains", "startswith", "endswith"])
            }) {
                return Err(refuse(501, "$filter uses a feature that is not supported."));
            }
            let known = |filter: &Filter| {
                !bills
                    || filter
                        .iter()
                        .flatten()
                        .all(|one| among(BILL_PROPERTIES, &one.field))
            };
            tokens
                .and_then(Tokens::filter)
                .filter(known)
                .ok_or_else(|| refuse(400, "$filter is not valid."))?
        }
    };
    if resource == Resource::UsageRecord
        && switches.usage_filters == UsageFilters::OneRequired
        && common.is_empty()
    {
        return Err(refuse(
            400,
            "userTechnicalId, metricId or subscriptionNumber is required.",
        ));
    }
    for all in &mut filter {
        all.extend(common.iter().cloned());
    }
    Ok(filter)
}

pub(super) fn tolerate_unknown(
    world: &World,
    call: &Call,
    resource: Resource,
    name: &str,
) -> Answer<()> {
    if resource != Resource::Bill
        && world.options.alternatives.sap.unknown_parameter == UnknownParameter::Ignored
    {
        return Ok(());
    }
    Err(error(
        world,
        call,
        400,
        &format!("Request parameter '{name}' is unknown."),
    )
    .into())
}

fn parameter(world: &World, resource: Resource, name: &str, value: &str) -> Option<Comparison> {
    let switches = &world.options.alternatives.sap;
    let equal = |field, value| Some(Comparison::new(field, Operator::Equal, [value]));
    match (resource, name) {
        (Resource::Subscription | Resource::Bill, "customer.id") => {
            equal(name, value.trim_start_matches('0'))
        }
        (Resource::Subscription, "subscriptionDocumentId") => equal(name, value),
        (Resource::Subscription, "technicalResourceId")
            if switches.by_resource == ByResource::Parameter =>
        {
            equal("snapshots.items.technicalResources.id", value)
        }
        (Resource::UsageRecord, "userTechnicalId" | "metricId" | "subscriptionNumber")
            if switches.usage_filters != UsageFilters::Filter =>
        {
            equal(name, value)
        }
        (Resource::Bill, "from") => {
            Some(Comparison::new("billingDate", Operator::AtLeast, [value]))
        }
        (Resource::Bill, "to") => Some(Comparison::new("billingDate", Operator::Less, [value])),
        (Resource::Bill, "billStatus" | "transferStatus" | "paymentStatus") => {
            Some(Comparison::new(name, Operator::Equal, value.split(',')))
        }
        (Resource::Bill, "closing.latestAttempt.successful") => equal(name, value),
        (Resource::Bill, _)
            if among(DEPRECATED_BILL_PARAMETERS, name)
                || name.starts_with("bill.customReferences.")
                || name.starts_with("billItems.customReferences.") =>
        {
            equal(name, value)
        }
        _ => None,
    }
}

fn holds(world: &World, built: &Value, comparison: &Comparison) -> bool {
    let mut held = values_at(built, &comparison.field);
    if held.is_empty() && comparison.field == "createdAt" {
        held = values_at(built, "metaData.createdAt");
    }
    if comparison.values.is_empty() {
        return held.is_empty() == (comparison.operator == Operator::Equal);
    }
    let any_case = world.options.alternatives.sap.uuid_case == UuidCase::Ignored;
    let order = |held: &str, wanted: &str| match held.len() {
        36 if any_case && held.eq_ignore_ascii_case(wanted) => Ordering::Equal,
        // Ids are text, so leading zeros count.
        _ if comparison.field.ends_with("id") => held.cmp(wanted),
        _ => compare(held, wanted),
    };
    held.iter().any(|held| {
        comparison
            .values
            .iter()
            .any(|wanted| comparison.operator.accepts(order(held, wanted)))
    })
}

fn compare(one: &str, other: &str) -> Ordering {
    let as_numbers = || Some(Decimal::parse(one)?.cmp(&Decimal::parse(other)?));
    let as_times = || Some(one.parse::<Timestamp>().ok()?.cmp(&other.parse().ok()?));
    as_numbers()
        .or_else(as_times)
        .unwrap_or_else(|| one.cmp(other))
}

/// Every value at a path, through any lists on the way.
fn values_at(value: &Value, path: &str) -> Vec<String> {
    let (name, rest) = path.split_once(['.', '/']).unwrap_or((path, ""));
    match value {
        Value::Array(items) => items
            .iter()
            .flat_map(|item| values_at(item, path))
            .collect(),
        Value::Object(members) => members
            .get(name)
            .map(|member| values_at(member, rest))
            .unwrap_or_default(),
        _ if !path.is_empty() => vec![],
        Value::String(text) => vec![text.clone()],
        other => vec![other.to_string()],
    }
}
