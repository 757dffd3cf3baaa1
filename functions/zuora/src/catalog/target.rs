//! What a record of either API says of the charge that is to bill it.

use std::borrow::Cow;

use meterpost_engine::vendor::Item;
use serde::{Deserialize, de::IgnoredAny};

use crate::dialect::Dialect;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Target<'a> {
    #[serde(borrow, alias = "accountNumber")]
    pub account_number: Option<Name<'a>>,
    #[serde(borrow)]
    pub account_id: Option<Name<'a>>,
    #[serde(borrow)]
    pub subscription_number: Option<Name<'a>>,
    #[serde(borrow)]
    pub subscription_id: Option<Name<'a>>,
    #[serde(borrow)]
    pub charge_number: Option<Name<'a>>,
    #[serde(borrow)]
    pub charge_id: Option<Name<'a>>,
    #[serde(borrow, rename = "UOM", alias = "unitOfMeasure")]
    pub unit: Name<'a>,
    #[serde(borrow, rename = "tag")]
    tag: Option<Name<'a>>,
    product_rate_plan_charge_number: Option<IgnoredAny>,
}

/// Serde borrows text only where its type is exactly a `Cow`.
#[derive(Deserialize)]
pub struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::ops::Deref for Name<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'a> Target<'a> {
    /// `None` for a dynamic usage charge, which needs no subscription. `json` is scratch space.
    pub fn read(dialect: Dialect, item: &Item<'_>, json: &'a mut Vec<u8>) -> Option<Self> {
        json.clear();
        for part in [b"{", item.members, b"}"] {
            json.extend_from_slice(part);
        }
        let mut target: Self = serde_json::from_str(str::from_utf8(json).ok()?).ok()?;
        if dialect == Dialect::ActiveRating {
            let tag = target.tag.take()?;
            let tagged = |kind| Some(Name(tag.strip_prefix(kind)?.to_owned().into()));
            target.subscription_number = tagged("SubscriptionNumber:");
            target.charge_number = tagged("ChargeNumber:");
        }
        target
            .product_rate_plan_charge_number
            .is_none()
            .then_some(target)
    }
}
