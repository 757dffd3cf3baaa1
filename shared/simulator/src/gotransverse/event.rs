//! One usage event: read from a request, and written into a reply.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::json;
use serde_json::value::RawValue;

use super::{TENANT_ZONE, error, malformed};
use crate::alternatives::{
    Amounts, EventFractions, KeyComparison, LocalTime, NumberFields, UnknownField,
};
use crate::books::{self, Draft, Entry};
use crate::decimal::Decimal;
use crate::time::{Written, whole_second};
use crate::wire::{self, Answer, Fields, Object};
use crate::world::World;
use crate::{Api, Rule, Vendor};

const STANDARD_FIELDS: &[&str] = &[
    "service_resource_identifier",
    "start_time",
    "end_time",
    "usage_uom",
    "usage_amount",
    "reference_id",
    "sequence_id",
    "description",
];
const UNITS: &str = "MILLISECOND SECOND MINUTE HOUR DAY WEEK EVENT BYTE KILOBYTE MEGABYTE GIGABYTE \
    TERABYTE COUNT BITS_PER_SECOND KILOBITS_PER_SECOND MEGABITS_PER_SECOND GIGABITS_PER_SECOND \
    CURRENCY WATT KILOWATT MEGAWATT GIGAWATT WATTS_PER_HOUR KILOWATTS_PER_HOUR MEGAWATTS_PER_HOUR \
    GIGAWATTS_PER_HOUR";
const SHORT_KEY: usize = 50;
const LONG_KEY: usize = 255;

/// `text`, `number`, `boolean` or `date`, for a custom field that the tenant has.
fn custom_family<'a>(world: &World, name: &'a str) -> Option<&'a str> {
    let numbered = name.strip_suffix(['1', '2', '3', '4', '5'])?;
    let spellings = world.options.alternatives.gotransverse.number_fields;
    match numbered {
        "text0" | "boolean0" | "date0" => numbered.strip_suffix('0'),
        "number0" if spellings != NumberFields::Unpadded => Some("number"),
        "number" if spellings != NumberFields::Padded => Some("number"),
        _ => None,
    }
}

fn is_field(world: &World, name: &str) -> bool {
    STANDARD_FIELDS.contains(&name) || custom_family(world, name).is_some()
}

fn time(world: &World, text: &str) -> Option<Timestamp> {
    let switches = &world.options.alternatives.gotransverse;
    let written = Written::parse(
        text,
        if switches.local_time == LocalTime::Utc {
            Offset::UTC
        } else {
            TENANT_ZONE
        },
    )?;
    match switches.fractions {
        _ if !written.has_offset && switches.local_time == LocalTime::Refused => None,
        EventFractions::Refused if written.zulu || written.fraction_digits > 0 => None,
        EventFractions::Kept => Some(written.instant),
        _ => Some(whole_second(written.instant)),
    }
}

/// Checks an event's form. A mistake in it refuses the whole request, before anything is rated.
pub(super) fn read<'a>(world: &mut World, json: &'a RawValue) -> Answer<Draft<'a>> {
    let switches = world.options.alternatives.gotransverse;
    let event = Object::of(json).unwrap_or_default();
    let mut required = |field| {
        event.text(field).ok_or_else(|| {
            let message = format!("{field} is required");
            world.violation(Vendor::Gotransverse, Rule::BadField, &message);
            Box::new(malformed(world, &message))
        })
    };
    let (account, unit, start) = (
        required("service_resource_identifier")?,
        required("usage_uom")?,
        required("start_time")?,
    );
    let amount = required("usage_amount")?;
    let invalid = |field: &str| Box::new(malformed(world, &format!("{field} is not valid")));
    for (name, value) in &event.0 {
        let valid = match custom_family(world, name) {
            Some("text") => wire::string(value).is_some(),
            Some("number") => Decimal::parse(value.get()).is_some(),
            Some("boolean") => matches!(value.get(), "true" | "false"),
            Some(_) => time(world, &wire::text(value)).is_some(),
            None if name == "usage_amount" => wire::string(value).is_none(),
            None if is_field(world, name) => wire::string(value).is_some(),
            None if switches.unknown_field == UnknownField::Ignored => true,
            None => {
                let status = if switches.unknown_field == UnknownField::BadRequest {
                    400
                } else {
                    422
                };
                return Err(error(
                    status,
                    "VALIDATION_FAILURE",
                    &format!("{name} is not a field"),
                )
                .into());
            }
        };
        if !valid {
            return Err(invalid(name));
        }
    }
    let listed = world
        .options
        .units
        .iter()
        .flatten()
        .any(|known| *known == unit);
    if !listed && !UNITS.split(' ').any(|known| known == unit) {
        return Err(invalid("usage_uom"));
    }
    let key_part = |field| -> Answer<Option<Cow<'a, str>>> {
        let Some(part) = event.text(field) else {
            return Ok(None);
        };
        match (switches.key_comparison, part.chars().count()) {
            (KeyComparison::ShortCut, _) => Ok(Some(
                part.chars().take(SHORT_KEY).collect::<String>().into(),
            )),
            (KeyComparison::ShortRefused, length) if length > SHORT_KEY => Err(invalid(field)),
            (_, length) if length > LONG_KEY => Err(invalid(field)),
            _ => Ok(Some(part)),
        }
    };
    let amount = Decimal::parse(&amount).ok_or_else(|| invalid("usage_amount"))?;
    let end = event
        .text("end_time")
        .map_or(Some(whole_second(world.now())), |text| time(world, &text));
    Ok(Draft {
        api: Api::UsageEvents,
        account,
        unit,
        quantity: if switches.amounts == Amounts::Rounded {
            amount.round(5)
        } else {
            amount
        },
        start: time(world, &start).ok_or_else(|| invalid("start_time"))?,
        end: Some(end.ok_or_else(|| invalid("end_time"))?),
        marker: key_part("reference_id")?,
        sequence: key_part("sequence_id")?,
        json,
    })
}

/// The event as rated. Every unit costs 1.
pub(super) fn rated(world: &World, draft: &Draft, number: usize, request: u64) -> Fields {
    let local = |time: Timestamp| time.display_with_offset(TENANT_ZONE).to_string();
    let mut received = Object::of(draft.json).unwrap_or_default();
    received
        .0
        .retain(|(name, _)| name == "description" || custom_family(world, name).is_some());
    let charge = Fields::default()
        .with("id", (6_200_001 + number).to_string())
        .with_number("charge", draft.quantity)
        .with("usage_rule", json!({"id": "901"}));
    Fields::of(&received)
        .with("id", books::id(Api::UsageEvents, number))
        .with("service_resource_identifier", &draft.account)
        .with("start_time", local(draft.start))
        .with("end_time", draft.end.map(local))
        .with("usage_uom", &draft.unit)
        .with_number("usage_amount", draft.quantity)
        .with_number("total_charge", draft.quantity)
        .with("reference_id", &draft.marker)
        .with("sequence_id", &draft.sequence)
        .with("request_id", books::request_id(request))
        .with("event_charges", [charge])
        .without_nulls()
}

pub(super) fn stored(world: &World, entry: &Entry) -> Fields {
    let period = format!(
        "{}-{}",
        if entry.billed { "closed" } else { "open" },
        entry.account
    );
    rated(world, &entry.draft(), entry.number, entry.origin.request)
        .with("service_period", json!({"id": period}))
}
