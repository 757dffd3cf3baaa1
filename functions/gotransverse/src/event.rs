//! A usage event as JSON, and whether a stored one is the one that was sent.

use std::collections::BTreeMap;

use jiff::Timestamp;
use meterpost_core::Decimal;
use meterpost_engine::vendor::{Item, Usage};
use meterpost_http::{
    books::{could_round_to, floor, same_text},
    json::{Text, filled},
};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

use crate::key;

/// A tenant that rounds amounts is taken to keep at least this many places.
pub const PLACES_MIN: u8 = 2;
const PERIOD: &str = "service_period";

/// The members that have a plain value, with `number1` named `number01`. The service period is its id.
pub struct Fields(BTreeMap<String, String>);

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let plain = BTreeMap::<String, Box<RawValue>>::deserialize(input)?
            .into_iter()
            .filter_map(|(name, value)| {
                if name == PERIOD {
                    let period: Fields = serde_json::from_str(value.get()).ok()?;
                    return Some((name, period.get("id")?.into()));
                }
                let padded = name
                    .strip_prefix("number")
                    .filter(|digit| digit.len() == 1)
                    .map(|digit| format!("number0{digit}"));
                Some((
                    padded.unwrap_or(name),
                    filled(serde_json::from_str::<Text>(value.get()).ok())?,
                ))
            });
        Ok(Self(plain.collect()))
    }
}

impl Fields {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn service(&self) -> &str {
        self.get("service_resource_identifier").unwrap_or_default()
    }

    pub fn sequence(&self) -> Option<&str> {
        self.get("sequence_id")
    }

    fn unit(&self) -> &str {
        self.get("usage_uom").unwrap_or_default()
    }

    /// The description and the custom fields.
    fn details(&self) -> impl Iterator<Item = &str> {
        let families = ["description", "text0", "number0", "boolean0", "date0"];
        self.0
            .keys()
            .map(String::as_str)
            .filter(move |name| families.iter().any(|family| name.starts_with(family)))
    }

    fn agrees_on(&self, other: &Self, name: &str) -> bool {
        match (self.get(name), other.get(name)) {
            (Some(one), Some(other)) if one == other => true,
            (Some(one), Some(other)) if name.starts_with("number") => one
                .parse()
                .is_ok_and(|one: Decimal| other.parse() == Ok(one)),
            (Some(one), Some(other)) if name.starts_with("date") => one
                .parse()
                .is_ok_and(|one: Timestamp| other.parse().ok() == Some(one)),
            _ => false,
        }
    }
}

pub struct Event {
    pub fields: Fields,
    amount: Decimal,
    start: Timestamp,
}

impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let fields = Fields::deserialize(input)?;
        let required = |name| fields.get(name).ok_or_else(|| Error::missing_field(name));
        Ok(Self {
            amount: required("usage_amount")?.parse().map_err(Error::custom)?,
            start: required("start_time")?.parse().map_err(Error::custom)?,
            fields,
        })
    }
}

impl Event {
    pub fn id(&self) -> Option<&str> {
        self.fields.get("id")
    }

    pub fn period(&self) -> Option<&str> {
        self.fields.get(PERIOD)
    }

    pub fn marker(&self) -> Option<String> {
        Some(
            key::join(
                self.fields.get("reference_id")?,
                self.fields.sequence().unwrap_or_default(),
            )
            .into(),
        )
    }

    pub fn usage(&self, billed: Option<bool>) -> Usage {
        Usage {
            id: self.id().map(String::from),
            marker: self.marker(),
            account: Some(self.fields.service().into()),
            account_id: None,
            unit: self.fields.unit().into(),
            quantity: self.amount,
            start: self.start,
            created: None,
            billed,
        }
    }

    /// An update must agree in everything: taking the earlier version for it would lose the
    /// correction, while sending it once more does no harm.
    pub fn is(&self, item: &Item<'_>, sent: &Fields) -> bool {
        let stored = &self.fields;
        let is_alike = floor(self.start) == floor(item.start)
            && same_text(stored.service(), sent.service())
            && same_text(stored.unit(), sent.unit());
        if !item.update {
            return is_alike && could_round_to(item.quantity, self.amount, PLACES_MIN);
        }
        let end = stored
            .get("end_time")
            .and_then(|time| time.parse().ok())
            .map(floor);
        is_alike
            && self.amount == item.quantity
            && end == Some(floor(item.end.unwrap_or(item.start)))
            && sent
                .details()
                .chain(stored.details())
                .all(|name| sent.agrees_on(stored, name))
    }
}
