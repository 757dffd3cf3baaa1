//! Writing through the Usage API.

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::{catalog, fault, values, wsdl_version};
use crate::alternatives::{
    DuplicateKey, OverFifty, UnavailableKey, UniqueKeyFeature, UnitCase, Unparsable,
};
use crate::books::{self, Draft};
use crate::decimal::Decimal;
use crate::wire::{self, Answer, Call, Object};
use crate::world::World;
use crate::{Api, Fault, Rule, Vendor};

/// Every standard field, with its greatest length.
pub(super) const FIELDS: &[(&str, usize)] = &[
    ("AccountNumber", 50),
    ("Quantity", 16),
    ("StartDateTime", 29),
    ("UOM", usize::MAX),
    ("UniqueKey", 254),
    ("AccountId", 32),
    ("EndDateTime", 29),
    ("SubscriptionId", 32),
    ("SubscriptionNumber", 100),
    ("ChargeId", 32),
    ("ChargeNumber", 50),
    ("Description", 200),
    ("ProductRatePlanChargeNumber", usize::MAX),
];
const MOST_OBJECTS: usize = 50;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct RowError {
    code: &'static str,
    message: String,
    #[serde(skip)]
    cause: Cause,
}

#[derive(PartialEq, Eq)]
enum Cause {
    /// Only the tenant could know.
    Tenant,
    /// The client could have known from the documents.
    BrokenRule,
    Unparsable,
}

fn error(cause: Cause, code: &'static str, message: impl Into<String>) -> RowError {
    RowError {
        code,
        message: message.into(),
        cause,
    }
}

fn invalid(message: impl Into<String>) -> RowError {
    error(Cause::Tenant, "INVALID_VALUE", message)
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct RowResult {
    success: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    errors: Option<[RowError; 1]>,
}

impl From<Result<usize, RowError>> for RowResult {
    fn from(outcome: Result<usize, RowError>) -> Self {
        match outcome {
            Ok(number) => Self {
                success: true,
                id: Some(books::id(Api::Usage, number)),
                errors: None,
            },
            Err(error) => Self {
                success: false,
                id: None,
                errors: Some([error]),
            },
        }
    }
}

pub(crate) fn create_many(world: &mut World, call: &Call) -> Answer {
    let body = Object::parse(&call.body)
        .ok_or_else(|| fault(400, "INVALID_VALUE", "The body is not a JSON object"))?;
    if body.text("type").as_deref() != Some("Usage") {
        return Err(fault(500, "INVALID_TYPE", "The type must be Usage").into());
    }
    let rows = body
        .array("objects")
        .filter(|rows| !rows.is_empty())
        .ok_or_else(|| fault(400, "MISSING_REQUIRED_VALUE", "objects must hold records"))?;
    if rows.len() > MOST_OBJECTS {
        let (code, message) = (
            "MAX_RECORDS_EXCEEDED",
            format!("{} objects in one call", rows.len()),
        );
        world.violation(Vendor::Zuora, Rule::TooManyRecords, &message);
        let failed = |_| RowResult::from(Err(error(Cause::BrokenRule, code, &message)));
        return Ok(match world.options.alternatives.zuora.over_fifty {
            OverFifty::Fault500 => fault(500, code, &message),
            OverFifty::Fault400 => fault(400, code, &message),
            OverFifty::EveryRowFails => {
                wire::json(200, rows.iter().map(failed).collect::<Vec<_>>())
            }
        });
    }
    let checked = check_all(world, call, &rows)?;
    if world.options.alternatives.zuora.unparsable == Unparsable::CallFaults
        && let Some(bad) = checked
            .iter()
            .filter_map(|row| row.as_ref().err())
            .find(|error| error.cause == Cause::Unparsable)
    {
        return Err(fault(500, bad.code, &bad.message).into());
    }
    let reached = checked
        .into_iter()
        .take(call.fault.reach(rows.len()))
        .enumerate();
    let results: Vec<RowResult> = reached
        .map(|(row, checked)| {
            checked
                .and_then(|draft| write(world, call, row, &draft))
                .into()
        })
        .collect();
    Ok(wire::json(200, results))
}

pub(crate) fn create_one(world: &mut World, call: &Call) -> Answer {
    let row = serde_json::from_slice(&call.body)
        .map_err(|_| fault(400, "INVALID_VALUE", "The body is not JSON"))?;
    let checked = check_all(world, call, &[row])?.remove(0);
    let result = RowResult::from(checked.and_then(|draft| write(world, call, 0, &draft)));
    Ok(wire::json(if result.success { 200 } else { 400 }, result))
}

pub(super) fn has_unique_key(world: &World, call: &Call) -> bool {
    world.options.alternatives.tenant.unique_key == UniqueKeyFeature::Enabled
        && wsdl_version(call) >= 114
}

fn check_all<'a>(
    world: &mut World,
    call: &Call,
    rows: &[&'a RawValue],
) -> Answer<Vec<Result<Draft<'a>, RowError>>> {
    let strict = call.param("rejectUnknownFields") == Some("true");
    let features = Features {
        unique_key: has_unique_key(world, call),
        charge_number: wsdl_version(call) >= 146,
    };
    let drops_key = !features.unique_key
        && world.options.alternatives.zuora.unavailable_key == UnavailableKey::Dropped;
    let mut checked = Vec::with_capacity(rows.len());
    for json in rows {
        let mut row = Object::of(json)
            .ok_or_else(|| fault(400, "INVALID_VALUE", "A record is not a JSON object"))?;
        let sent = row.0.len();
        row.0.retain(|(name, _)| {
            (FIELDS.iter().any(|(field, _)| field == name) && !(drops_key && name == "UniqueKey"))
                || values::has_custom_field(world, name)
        });
        if strict && row.0.len() < sent {
            return Err(wire::json(400, json!({"message": "Error - unrecognised fields"})).into());
        }
        let outcome = check(world, &features, &row, json);
        if let Err(RowError {
            cause: Cause::BrokenRule,
            message,
            ..
        }) = &outcome
        {
            world.violation(Vendor::Zuora, Rule::BadField, message);
        }
        checked.push(outcome);
    }
    Ok(checked)
}

/// The fields that the tenant and the call's WSDL version allow.
struct Features {
    unique_key: bool,
    charge_number: bool,
}

fn check<'a>(
    world: &World,
    features: &Features,
    row: &Object<'a>,
    json: &'a RawValue,
) -> Result<Draft<'a>, RowError> {
    let missing = |field| {
        error(
            Cause::BrokenRule,
            "MISSING_REQUIRED_VALUE",
            format!("{field} is required"),
        )
    };
    let required = |field| row.text(field).ok_or_else(|| missing(field));
    let unparsable = |field: &str| {
        error(
            Cause::Unparsable,
            "INVALID_VALUE",
            format!("{field} cannot be parsed"),
        )
    };
    let time = |field, text: &str| values::time(world, text).ok_or_else(|| unparsable(field));
    for (field, exists) in [
        ("UniqueKey", features.unique_key),
        ("ProductRatePlanChargeNumber", features.charge_number),
    ] {
        if !exists && row.get(field).is_some() {
            return Err(error(
                Cause::Tenant,
                "INVALID_FIELD",
                format!("Usage has no field {field}"),
            ));
        }
    }
    if let Some(message) = row.too_long(FIELDS) {
        return Err(error(Cause::BrokenRule, "INVALID_VALUE", message));
    }
    let account = row
        .text("AccountNumber")
        .or_else(|| row.text("AccountId"))
        .ok_or_else(|| missing("AccountId or AccountNumber"))?;
    let unit = required("UOM")?;
    let sent = row.get("Quantity").ok_or_else(|| missing("Quantity"))?;
    let sent = Decimal::parse(sent.get()).ok_or_else(|| unparsable("Quantity"))?;
    let start = time("StartDateTime", &required("StartDateTime")?)?;
    let end = row
        .text("EndDateTime")
        .map(|text| time("EndDateTime", &text))
        .transpose()?;
    for (field, value) in &row.0 {
        let text = wire::text(value);
        if text
            .chars()
            .any(|character| character.is_control() && !character.is_ascii_whitespace())
        {
            return Err(unparsable(field));
        }
        if !text.is_ascii() && text.chars().any(|character| character > '\u{ffff}') {
            return Err(invalid(format!("{field} holds an emoji")));
        }
        if (field.ends_with("Number") || field.ends_with("Id")) && !world.knows(&text) {
            return Err(invalid(format!("Invalid {field}: {text}")));
        }
    }
    if !world.knows_unit(
        &unit,
        world.options.alternatives.zuora.unit_case == UnitCase::Ignored,
    ) {
        return Err(invalid(format!("Invalid UOM: {unit}")));
    }
    if end.is_some_and(|end| end < start) {
        return Err(invalid("StartDateTime is after EndDateTime"));
    }
    if world.is_closed(start) {
        return Err(invalid("StartDateTime is in a closed accounting period"));
    }
    let quantity = values::quantity(world, sent).map_err(invalid)?;
    let draft = Draft {
        api: Api::Usage,
        account,
        unit,
        quantity,
        start,
        end,
        marker: row.text("UniqueKey"),
        sequence: None,
        json,
    };
    if catalog::refuses_unit(world, &draft) {
        return Err(invalid(format!("No charge has the UOM {}", draft.unit)));
    }
    Ok(draft)
}

fn write(world: &mut World, call: &Call, row: usize, draft: &Draft) -> Result<usize, RowError> {
    let failure = |codes: &[&'static str]| {
        Err(error(
            Cause::Tenant,
            codes[row / 2 % codes.len()],
            "The operation did not complete",
        ))
    };
    match call.fault.for_row(row) {
        Fault::PassingRows => failure(&[
            "LOCK_COMPETITION",
            "REQUEST_EXCEEDED_RATE",
            "TEMPORARY_ERROR",
        ]),
        Fault::UnclearRows { stored } => {
            if *stored {
                store(world, call, draft)?;
            }
            failure(&[
                "UNKNOWN_ERROR",
                "TRANSACTION_TIMEOUT",
                "TRANSACTION_FAILED",
                "SERVER_UNAVAILABLE",
            ])
        }
        _ => store(world, call, draft),
    }
}

fn store(world: &mut World, call: &Call, draft: &Draft) -> Result<usize, RowError> {
    let Some(holder) = values::holder_of_key(world, call, draft) else {
        return Ok(world.store(call, draft));
    };
    let number = holder.number;
    let message = format!(
        "UniqueKey {} is already in use",
        draft.marker.as_deref().unwrap_or_default()
    );
    match world.options.alternatives.zuora.duplicate_key {
        DuplicateKey::DuplicateValue => Err(error(Cause::Tenant, "DUPLICATE_VALUE", message)),
        DuplicateKey::InvalidValue => Err(invalid(message)),
        DuplicateKey::OldId => Ok(number),
        DuplicateKey::Overwrite if holder.billed || holder.account != draft.account => {
            Err(invalid(message))
        }
        DuplicateKey::Overwrite => {
            let origin = world.origin(call, draft);
            world.books.overwrite(number, draft, origin);
            Ok(number)
        }
        DuplicateKey::SecondRecord => Ok(world.store(call, draft)),
    }
}
