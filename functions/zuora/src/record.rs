//! A row of a query or a request. A marker's field is not fixed, so members are read by name.

use std::borrow::Cow;

use meterpost_engine::vendor::Usage;
use meterpost_formats::members_of;
use meterpost_http::json::filled;
use serde_json::value::RawValue;

/// The members, in their order.
pub struct Record<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Record<'a> {
    /// Anything but an object has no members.
    pub fn of(json: &'a RawValue) -> Self {
        Self(members_of(json.get()).unwrap_or_default())
    }

    pub fn last_name(&self) -> &str {
        self.0.last().map_or("", |(name, _)| name)
    }

    /// Case-blind, since ZOQL selects a custom field in any case and answers in the tenant's.
    pub fn text(&self, wanted: &str) -> Option<String> {
        let (_, value) = self
            .0
            .iter()
            .rfind(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        filled(serde_json::from_str(value).ok()?)
    }

    /// Usage that a prepaid balance covers is processed before it is invoiced.
    pub fn may_be_invoiced(&self) -> bool {
        (self.text("RbeStatus")).is_none_or(|status| status.starts_with("Processed"))
    }

    pub fn usage(&self, marker_field: &str) -> Result<Usage, String> {
        let unreadable = |field| {
            format!(
                "the usage record {} has no readable {field}",
                self.text("Id").unwrap_or_default()
            )
        };
        Ok(Usage {
            id: self.text("Id"),
            marker: self.text(marker_field),
            account: self.text("AccountNumber"),
            account_id: self.text("AccountId"),
            unit: self.text("UOM").ok_or_else(|| unreadable("UOM"))?,
            quantity: self
                .text("Quantity")
                .and_then(|text| text.parse().ok())
                .ok_or_else(|| unreadable("Quantity"))?,
            start: self
                .text("StartDateTime")
                .and_then(|text| text.parse().ok())
                .ok_or_else(|| unreadable("StartDateTime"))?,
            created: self.text("CreatedDate").and_then(|text| text.parse().ok()),
            billed: (!self.may_be_invoiced()).then_some(false),
        })
    }
}
