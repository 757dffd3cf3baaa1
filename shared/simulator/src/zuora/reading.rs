//! Reading the Usage API back: by id, by account and through Object Query.

use jiff::Timestamp;
use serde_json::json;

use super::usage::{FIELDS, has_unique_key};
use super::{TENANT_ZONE, reasons, values};
use crate::Api;
use crate::alternatives::{CustomFields, KeyFilter};
use crate::books::{Entry, Position};
use crate::search::{Condition, Operator, search};
use crate::wire::{self, Answer, Call, Fields};
use crate::world::World;

const OBJECT_QUERY_FILTERS: &[&str] = &[
    "id",
    "updateddate",
    "accountid",
    "accountnumber",
    "startdatetime",
    "enddatetime",
    "quantity",
    "rbestatus",
    "uom",
];

/// A record under the Usage API's own names, with times in the tenant's zone.
pub(super) fn record(world: &World, entry: &Entry, with_key: bool) -> Fields {
    let local = |time: Timestamp| format!("{:.3}", time.display_with_offset(TENANT_ZONE));
    let mut received = entry.received();
    received.0.retain(|(name, _)| {
        FIELDS.iter().any(|(field, _)| field == name) || values::has_custom_field(world, name)
    });
    let by_id_alone =
        received.get("AccountId").is_some() && received.get("AccountNumber").is_none();
    let stored = local(entry.origin.stored_at);
    Fields::of(&received)
        .with("Id", entry.id())
        .with(
            "AccountNumber",
            (!by_id_alone).then(|| world.shown_account(entry)),
        )
        .with("UOM", &entry.unit)
        .with_number("Quantity", world.shown_quantity(entry))
        .with("StartDateTime", local(entry.start))
        .with("EndDateTime", entry.end.map(local))
        .with("UniqueKey", entry.marker.as_ref().filter(|_| with_key))
        .with("RbeStatus", world.shown_status(entry))
        .with("SourceType", "API")
        .with("CreatedDate", &stored)
        .with("UpdatedDate", &stored)
        .with("SubmissionDateTime", &stored)
        .without_nulls()
}

/// The newer calls begin each standard name with a small letter, which gives `uOM`.
fn camel_case(record: Fields) -> Fields {
    let rename = |name: String| {
        if name.ends_with("__c") {
            name
        } else {
            name[..1].to_lowercase() + &name[1..]
        }
    };
    Fields(
        record
            .0
            .into_iter()
            .map(|(name, value)| (rename(name), value))
            .collect(),
    )
}

pub(crate) fn one(world: &mut World, call: &Call) -> Answer {
    let entry = world
        .books
        .with_id(&call.id)
        .filter(|entry| entry.shows(Api::Usage, &call.lane, world.now()));
    let entry =
        entry.ok_or_else(|| wire::json(404, json!({"records": [], "size": 0, "done": true})))?;
    Ok(wire::json(
        200,
        record(world, entry, has_unique_key(world, call)),
    ))
}

pub(crate) fn by_account(world: &mut World, call: &Call) -> Answer {
    let versioned = call
        .header("zuora-version")
        .is_some_and(|version| version >= "2024-05-20");
    let refuse =
        |status, code, message| reasons(if versioned { status } else { 200 }, code, message);
    if !world.knows(&call.id) {
        return Err(refuse(404, 50_000_040, "No such account").into());
    }
    let paging = call
        .number("page", 1, 1..=1_000_000)
        .zip(call.number("pageSize", 20, 1..=40));
    let (page, size) = paging.ok_or_else(|| refuse(400, 50_000_020, "Invalid page or pageSize"))?;
    let conditions: Vec<_> = Condition::new(
        "AccountNumber",
        Operator::Equal,
        &[&call.id],
        TENANT_ZONE,
        false,
    )
    .into_iter()
    .collect();
    let entries: Vec<_> = search(world, Api::Usage, &call.lane, &conditions, None).collect();
    let describe = |entry: &&Entry| {
        let mut fields = camel_case(record(world, entry, true));
        fields
            .0
            .retain(|name, _| !["uOM", "rbeStatus", "endDateTime"].contains(&name.as_str()));
        let start = TENANT_ZONE
            .to_datetime(entry.start)
            .strftime("%Y-%m-%d %H:%M:%S")
            .to_string();
        fields
            .with("unitOfMeasure", &entry.unit)
            .with("status", world.shown_status(entry))
            .with("startDateTime", start)
    };
    let usage: Vec<_> = entries
        .iter()
        .rev()
        .skip((page - 1) * size)
        .take(size)
        .map(describe)
        .collect();
    let next = (page * size < entries.len())
        .then(|| format!("{}?page={}&pageSize={size}", call.uri.path(), page + 1));
    Ok(wire::json(
        200,
        Fields::default()
            .with("success", true)
            .with("usage", usage)
            .with("nextPage", next)
            .without_nulls(),
    ))
}

pub(crate) fn object_query(world: &mut World, call: &Call) -> Answer {
    let refuse = |what: &str| {
        wire::json(
            400,
            json!({"reasons": [{"code": 50_000_027, "message": format!("Invalid {what}")}], "requestId": crate::books::request_id(call.serial)}),
        )
    };
    let size = call
        .number("pageSize", 10, 1..=99)
        .ok_or_else(|| refuse("pageSize"))?;
    let resume = match call.param("cursor") {
        Some(cursor) => Some(position(cursor).ok_or_else(|| refuse("cursor"))?),
        None => None,
    };
    let mut conditions = Vec::new();
    for filter in call.params("filter[]") {
        conditions
            .push(condition(world, filter).ok_or_else(|| refuse(&format!("filter: {filter}")))?);
    }
    let wanted: Vec<_> = call
        .params("fields[]")
        .flat_map(|names| names.split(','))
        .collect();
    let describe = |entry| {
        let mut fields = camel_case(record(world, entry, true));
        fields.0.retain(|name, _| {
            wanted.is_empty() || wanted.iter().any(|field| field.eq_ignore_ascii_case(name))
        });
        fields
    };
    let mut entries = search(world, Api::Usage, &call.lane, &conditions, resume);
    let data: Vec<_> = entries.by_ref().take(size).map(describe).collect();
    let next = entries
        .next()
        .map(|entry| format!("{}_{}", entry.start.as_nanosecond(), entry.number));
    Ok(wire::json(
        200,
        Fields::default()
            .with("data", data)
            .with("nextPage", next)
            .without_nulls(),
    ))
}

fn position(cursor: &str) -> Option<Position> {
    let (start, number) = cursor.split_once('_')?;
    Some((
        Timestamp::from_nanosecond(start.parse().ok()?).ok()?,
        number.parse().ok()?,
    ))
}

/// Reads `field.OP:value`.
fn condition(world: &World, filter: &str) -> Option<Condition> {
    let (head, value) = filter.split_once(':')?;
    let (field, sign) = head.split_once('.')?;
    let field = field.to_lowercase();
    let switches = &world.options.alternatives;
    let allowed = OBJECT_QUERY_FILTERS.contains(&field.as_str())
        || (field == "uniquekey" && switches.zuora.key_filter == KeyFilter::Works)
        || (values::has_custom_field(world, &field)
            && switches.tenant.custom_fields == CustomFields::Indexed);
    let values = match value {
        _ if sign.eq_ignore_ascii_case("in") => value
            .strip_prefix('[')?
            .strip_suffix(']')?
            .split(',')
            .collect(),
        "null" => vec![],
        _ => vec![value],
    };
    Condition::new(&field, Operator::parse(sign)?, &values, TENANT_ZONE, true).filter(|_| allowed)
}
