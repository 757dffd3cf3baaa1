//! Active Rating.

use jiff::tz::Offset;
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::values;
use crate::alternatives::{BulkErrors, BulkFailure, BulkMaximum, CustomNames, LoneReply};
use crate::books::{self, Draft, Entry};
use crate::decimal::Decimal;
use crate::search::{Condition, search_any};
use crate::syntax::{Comparison, Escape, Tokens};
use crate::wire::{self, Answer, Call, Fields, Object, Reply};
use crate::world::World;
use crate::{Api, Rule, Vendor};

const BULK_TYPE: &str = "application/vnd.zuora.usage-bulk+json";
const LENGTHS: &[(&str, usize)] = &[
    ("accountNumber", 70),
    ("tag", 255),
    ("unitOfMeasure", 50),
    ("description", 200),
    ("groupId", 50),
    ("uniqueKey", 50),
];
const SELECTIVE_FIELDS: &[&str] = &["accountNumber", "status", "uniqueKey", "updatedOn"];
const OTHER_FILTERS: &[&str] = &[
    "id",
    "tag",
    "unitOfMeasure",
    "quantity",
    "startDateTime",
    "groupId",
    "createdOn",
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Problem {
    #[serde(skip)]
    status: u16,
    object_name: &'static str,
    field: String,
    reason: &'static str,
    message: String,
}

fn problem(status: u16, field: &str, reason: &'static str, message: impl Into<String>) -> Problem {
    Problem {
        status,
        object_name: "usage",
        field: field.into(),
        reason,
        message: message.into(),
    }
}

pub(super) fn error(status: u16, message: &str, problems: &[Problem]) -> Reply {
    match problems {
        [] => wire::json(status, json!({"error": {"message": message}})),
        _ => wire::json(
            status,
            json!({"error": {"message": message, "errors": problems}}),
        ),
    }
}

pub(crate) fn create(world: &mut World, call: &Call) -> Answer {
    let switches = world.options.alternatives.zuora;
    let bulk = call
        .header("content-type")
        .is_some_and(|media| media.starts_with(BULK_TYPE));
    let rows = if bulk {
        Object::parse(&call.body).and_then(|body| body.array("data"))
    } else {
        serde_json::from_slice(&call.body).ok().map(|row| vec![row])
    };
    let rows = rows
        .filter(|rows| !rows.is_empty())
        .ok_or_else(|| error(400, "The body holds no records", &[]))?;
    let most = match switches.bulk_maximum {
        BulkMaximum::Fifty => 50,
        BulkMaximum::Hundred => 100,
        BulkMaximum::Thousand => 1000,
        BulkMaximum::Unlimited => usize::MAX,
    };
    if rows.len() > most {
        let message = format!("{} records in one call", rows.len());
        world.violation(Vendor::Zuora, Rule::TooManyRecords, &message);
        return Err(error(400, &message, &[]).into());
    }
    let (mut good, mut problems) = (Vec::new(), Vec::new());
    let mut before_first_problem = None;
    for row in &rows[..call.fault.reach(rows.len())] {
        match check(world, row).and_then(|draft| unique(world, call, draft, &good)) {
            Ok(draft) => good.push(draft),
            Err(problem) => {
                if matches!(problem.reason, "MissingValue" | "TooLong") {
                    world.violation(Vendor::Zuora, Rule::BadField, &problem.message);
                }
                before_first_problem.get_or_insert(good.len());
                problems.push(problem);
            }
        }
    }
    match (before_first_problem, switches.bulk_failure) {
        (Some(_), BulkFailure::Nothing) => good.clear(),
        (Some(earlier), BulkFailure::EarlierRows) => good.truncate(earlier),
        _ => {}
    }
    let ids: Vec<_> = good
        .iter()
        .map(|draft| json!({"id": books::id(Api::ActiveRating, world.store(call, draft))}))
        .collect();
    let Some(status) = problems.first().map(|first| first.status) else {
        let is_bare = !bulk || ids.len() == 1 && switches.lone_reply == LoneReply::Bare;
        return Ok(if is_bare {
            wire::json(200, &ids[0])
        } else {
            wire::json(200, json!({"data": ids}))
        });
    };
    problems.retain(|problem| problem.status == status);
    if switches.bulk_errors == BulkErrors::First {
        problems.truncate(1);
    }
    Err(error(status, &problems[0].message, &problems).into())
}

fn unique<'a>(
    world: &World,
    call: &Call,
    draft: Draft<'a>,
    earlier: &[Draft],
) -> Result<Draft<'a>, Problem> {
    let repeated = earlier
        .iter()
        .any(|other| values::shares_key(world, &draft, &other.account, other.marker.as_deref()));
    if repeated || values::holder_of_key(world, call, &draft).is_some() {
        let key = draft.marker.unwrap_or_default();
        return Err(problem(
            409,
            "uniqueKey",
            "DuplicateValue",
            format!("A usage record already has the value: {key}"),
        ));
    }
    Ok(draft)
}

fn check<'a>(world: &World, json: &'a RawValue) -> Result<Draft<'a>, Problem> {
    let row = Object::of(json).unwrap_or_default();
    let required = |field| {
        row.text(field)
            .ok_or_else(|| problem(400, field, "MissingValue", format!("{field} is required")))
    };
    let invalid = |field, message: &str| problem(400, field, "InvalidValue", message);
    if let Some(message) = row.too_long(LENGTHS) {
        return Err(problem(
            400,
            message.split(' ').next().unwrap_or_default(),
            "TooLong",
            &message,
        ));
    }
    let (account, tag, unit) = (
        required("accountNumber")?,
        required("tag")?,
        required("unitOfMeasure")?,
    );
    let sent = Decimal::parse(&required("quantity")?)
        .ok_or_else(|| invalid("quantity", "quantity is not a number"))?;
    let quantity = values::quantity(world, sent).map_err(|message| invalid("quantity", message))?;
    let start = values::time(world, &required("startDateTime")?).ok_or_else(|| {
        problem(
            400,
            "startDateTime",
            "InvalidDateFormat",
            "startDateTime cannot be parsed",
        )
    })?;
    if world.is_closed(start) {
        return Err(invalid(
            "startDateTime",
            "startDateTime is in a closed accounting period",
        ));
    }
    let tagged = match tag.split_once(':') {
        Some(("AccountNumber", number)) if number == account => number,
        Some(("SubscriptionNumber" | "ChargeNumber", number)) if !number.is_empty() => number,
        _ => {
            return Err(invalid(
                "tag",
                "tag must name the account, a subscription or a charge",
            ));
        }
    };
    for (field, known) in [
        ("accountNumber", world.knows(&account)),
        ("tag", world.knows(tagged)),
        ("unitOfMeasure", world.knows_unit(&unit, true)),
    ] {
        if !known {
            return Err(problem(
                404,
                field,
                "ResourceNotFound",
                format!("Nothing has the {field}: {}", required(field)?),
            ));
        }
    }
    for (name, _) in row
        .get("customFields")
        .and_then(Object::of)
        .unwrap_or_default()
        .0
    {
        let exists = match world.options.alternatives.zuora.custom_names {
            CustomNames::Suffixed => values::has_custom_field(world, &name),
            CustomNames::Bare => {
                !name.ends_with("__c") && values::has_custom_field(world, &format!("{name}__c"))
            }
        };
        if !exists {
            return Err(invalid(
                "customFields",
                &format!("No custom field is named {name}"),
            ));
        }
    }
    Ok(Draft {
        api: Api::ActiveRating,
        account,
        unit,
        quantity,
        start,
        end: None,
        marker: row.text("uniqueKey"),
        sequence: None,
        json,
    })
}

fn record(world: &World, entry: &Entry) -> Fields {
    let received = entry.received();
    let kept = [
        "tag",
        "description",
        "groupId",
        "customFields",
        "importId",
        "fileName",
    ];
    kept.into_iter()
        .fold(Fields::default(), |fields, name| {
            fields.with(name, received.get(name))
        })
        .with("id", entry.id())
        .with("accountNumber", world.shown_account(entry))
        .with("unitOfMeasure", &entry.unit)
        .with_number("quantity", world.shown_quantity(entry))
        .with("startDateTime", entry.start)
        .with("uniqueKey", &entry.marker)
        .with("status", world.shown_status(entry))
        .with("createdOn", entry.origin.stored_at)
        .with("updatedOn", entry.origin.stored_at)
        .with("createdBy", wire::uuid(1, 1))
        .with("updatedBy", wire::uuid(1, 1))
}

pub(super) fn not_found() -> Reply {
    let message = "No such record";
    error(
        404,
        message,
        &[problem(404, "id", "ResourceNotFound", message)],
    )
}

pub(crate) fn one(world: &mut World, call: &Call) -> Answer {
    let entry = world
        .books
        .with_id(&call.id)
        .filter(|entry| entry.shows(Api::ActiveRating, &call.lane, world.now()));
    let entry = entry.ok_or_else(not_found)?;
    Ok(wire::json(200, record(world, entry)))
}

pub(crate) fn query(world: &mut World, call: &Call) -> Answer {
    let paging = call
        .number("page", 0, ..1_000_000)
        .zip(call.number("pageSize", 100, 25..=2000));
    let (page, size) =
        paging.ok_or_else(|| error(400, "page starts at 0, and pageSize is 25 to 2000", &[]))?;
    matching(world, call, page * size, size)
}

pub(crate) fn stream_query(world: &mut World, call: &Call) -> Answer {
    matching(world, call, 0, usize::MAX)
}

fn matching(world: &World, call: &Call, skip: usize, take: usize) -> Answer {
    let known = |one: &Comparison| {
        SELECTIVE_FIELDS
            .iter()
            .chain(OTHER_FILTERS)
            .any(|field| *field == one.field)
    };
    let selective = |one: &Comparison| SELECTIVE_FIELDS.contains(&one.field.as_str());
    let refusal = "filters must be valid, and name accountNumber, status, uniqueKey or updatedOn";
    let alternatives = call
        .param("filters")
        .and_then(|text| Tokens::new(text, Escape::Backslash)?.filter())
        .filter(|filter| {
            filter
                .iter()
                .all(|all| all.iter().all(known) && all.iter().any(selective))
        })
        .and_then(|filter| {
            Condition::of_filter(&filter, Offset::UTC, values::keys_are_case_blind(world))
        })
        .ok_or_else(|| error(400, refusal, &[]))?;
    let describe = |number: usize| {
        let mut fields = record(world, &world.books.entries[number]);
        fields.0.retain(|name, _| {
            call.param("fields")
                .is_none_or(|wanted| wanted.split(',').any(|field| field == name))
        });
        fields
    };
    let data: Vec<_> = search_any(world, Api::ActiveRating, &call.lane, &alternatives)
        .skip(skip)
        .take(take)
        .map(describe)
        .collect();
    Ok(wire::json(200, Fields::default().with("data", data)))
}
