//! What a record of either API says of the charge that is to bill it.

use std::borrow::Cow;

use meterpost_engine::vendor::Item;
use meterpost_formats::MemberTexts;

use crate::dialect::Dialect;

pub type Name<'a> = Cow<'a, str>;

#[derive(Default)]
pub struct Target<'a> {
    account: Name<'a>,
    is_account_id: bool,
    pub subscription_number: Option<Name<'a>>,
    pub subscription_id: Option<Name<'a>>,
    pub charge_number: Option<Name<'a>>,
    pub charge_id: Option<Name<'a>>,
    pub unit: Name<'a>,
}

impl<'a> Target<'a> {
    /// One for each item. `json` is scratch space.
    pub fn read_all(
        dialect: Dialect,
        items: &[Item<'_>],
        json: &'a mut Vec<u8>,
    ) -> Vec<Option<Self>> {
        for item in items {
            json.push(b'{');
            json.extend_from_slice(item.members);
            json.push(b'}');
        }
        let mut rest = str::from_utf8(json).unwrap_or_default();
        let mut members = MemberTexts::default();
        let read = |item: &Item<'_>| {
            let object;
            (object, rest) = rest.split_at_checked(item.members.len() + "{}".len())?;
            Self::read(dialect, members.of(object).ok()?)
        };
        items.iter().map(read).collect()
    }

    /// Its number or id, and whether it is the id.
    pub fn account(&self) -> (&str, bool) {
        (&self.account, self.is_account_id)
    }

    /// `None` for a dynamic usage charge, which needs no subscription.
    fn read(dialect: Dialect, members: impl Iterator<Item = (&'a str, Name<'a>)>) -> Option<Self> {
        let mut target = Self::default();
        let mut has_tag = false;
        for (name, text) in members {
            match name {
                "AccountNumber" | "accountNumber" => {
                    target.account = text;
                    target.is_account_id = false;
                }
                "AccountId" if target.account.is_empty() => {
                    target.account = text;
                    target.is_account_id = true;
                }
                "SubscriptionNumber" => target.subscription_number = Some(text),
                "SubscriptionId" => target.subscription_id = Some(text),
                "ChargeNumber" => target.charge_number = Some(text),
                "ChargeId" => target.charge_id = Some(text),
                "UOM" | "unitOfMeasure" => target.unit = text,
                "tag" => {
                    let tagged = |kind| Some(text.strip_prefix(kind)?.to_owned().into());
                    target.subscription_number = tagged("SubscriptionNumber:");
                    target.charge_number = tagged("ChargeNumber:");
                    has_tag = true;
                }
                "ProductRatePlanChargeNumber" => return None,
                _ => {}
            }
        }
        let is_whole = !target.account.is_empty() && !target.unit.is_empty();
        (is_whole && (has_tag || dialect != Dialect::ActiveRating)).then_some(target)
    }
}
