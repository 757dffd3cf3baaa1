//! The fields that decide what a record bills, as the vendor gets them.

use std::collections::BTreeMap;

use meterpost_core::{Decimal, Role};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::aggregates::Accrued;
use crate::run::StagedRun;
use crate::setup::Route;
use crate::stored::row::{StagedRow, WireForm};
use crate::vendor::{Encode, Item};
use crate::{Error, Result};

/// Stands beside the vendor's fields for what `take: distinct` counts.
const COUNTED: &str = "the value";

#[derive(Default)]
pub struct BillingFields(BTreeMap<String, Role>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Values {
    pub line: u64,
    pub accrues: bool,
    /// By field. One without a value is empty, and one that is not known is left out.
    pub texts: BTreeMap<String, String>,
}

impl BillingFields {
    pub fn of(route: &Route) -> Self {
        let billing = (route.fields.iter())
            .filter(|field| !matches!(field.role, Role::Marker | Role::Other))
            .map(|field| (field.name.clone(), field.role));
        Self(billing.collect())
    }

    /// `record` is a request's JSON object. Of a sum's, `share` is one member's quantity.
    pub fn of_sent(&self, line: u64, record: &[u8], share: Option<Decimal>) -> Result<Values> {
        let members: BTreeMap<String, &RawValue> = serde_json::from_slice(record)
            .map_err(|cause| Error::Unreadable(format!("a record cannot be read: {cause}")))?;
        let text = |(name, role): (&String, &Role)| {
            let json = members.get(name).map_or("", |value| value.get());
            let text = match (role, share) {
                (Role::Start | Role::End, Some(_)) => return None,
                (Role::Quantity, Some(share)) => share.to_string(),
                _ => serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()),
            };
            Some((name.clone(), text))
        };
        Ok(Values {
            line,
            accrues: false,
            texts: self.0.iter().filter_map(text).collect(),
        })
    }

    pub fn of_row(
        &self,
        staged: &StagedRun,
        row: &StagedRow<'_>,
        wire: &WireForm<'_>,
    ) -> Result<Values> {
        let quantity = (wire.quantity).or_else(|| row.read_quantity(&staged.run.plan));
        let mut marker = wire.marker.to_owned();
        if marker.is_empty() {
            staged.markers.write(staged.key(row), &mut marker);
        }
        let item = Item {
            quantity: quantity.unwrap_or(Decimal::ZERO),
            ..wire.item(&marker)
        };
        self.of_item(&*staged.encoder, row.line, &item, wire.counted)
    }

    pub fn of_accrued(&self, encoder: &dyn Encode, record: &Accrued<'_>) -> Result<Values> {
        let counted = record.counted.unwrap_or_default();
        self.of_item(encoder, record.line, &record.item(), Some(counted))
    }

    /// `counted` is as in [`WireForm`].
    fn of_item(
        &self,
        encoder: &dyn Encode,
        line: u64,
        item: &Item<'_>,
        counted: Option<&[u8]>,
    ) -> Result<Values> {
        let mut record = Vec::new();
        encoder.write_record(item, "marker", &mut record);
        let mut values = self.of_sent(line, &record, None)?;
        values.accrues = counted.is_some();
        if let Some(counted) = counted.filter(|counted| !counted.is_empty()) {
            let text = String::from_utf8_lossy(counted);
            values.texts.insert(COUNTED.into(), text.into());
        }
        Ok(values)
    }
}

impl Values {
    /// Each such as "Quantity `5`, where this record has `7`".
    pub fn changes(&self, now: &Self) -> Vec<String> {
        let change = |(name, before): (&String, &String)| {
            let after = now.texts.get(name).filter(|after| *after != before)?;
            Some(match (&**before, &**after) {
                ("", _) => format!("no {name}, where this record has `{after}`"),
                (_, "") => format!("{name} `{before}`, where this record has none"),
                _ => format!("{name} `{before}`, where this record has `{after}`"),
            })
        };
        self.texts.iter().filter_map(change).collect()
    }
}
