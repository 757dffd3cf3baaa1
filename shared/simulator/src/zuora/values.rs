//! Checks that the Usage API and Active Rating share.

use jiff::Timestamp;

use super::TENANT_ZONE;
use crate::alternatives::{
    CustomFields, DeletedKey, Fractions, LongDecimals, NegativeQuantity, UniqueKeyCase,
    UniqueKeyScope, UnusualTimes,
};
use crate::books::{Draft, Entry, State};
use crate::decimal::Decimal;
use crate::time::{Written, whole_second};
use crate::wire::Call;
use crate::world::World;

pub(super) fn time(world: &World, text: &str) -> Option<Timestamp> {
    let switches = &world.options.alternatives.zuora;
    let written = Written::parse(text, TENANT_ZONE).filter(|_| text.len() >= 19)?;
    if (written.zulu || written.fraction_digits >= 6)
        && switches.unusual_times == UnusualTimes::Refused
    {
        return None;
    }
    Some(match switches.fractions {
        Fractions::Dropped => whole_second(written.instant),
        Fractions::Kept => written.instant,
    })
}

/// The quantity as stored, or why it is refused.
pub(super) fn quantity(world: &World, sent: Decimal) -> Result<Decimal, &'static str> {
    let switches = &world.options.alternatives.zuora;
    let rounded = sent.round(9);
    if rounded.has_whole_digits_over(13) {
        Err("The quantity has more than 13 whole digits")
    } else if sent < Decimal::ZERO && switches.negative_quantity == NegativeQuantity::Refused {
        Err("The quantity is negative")
    } else if rounded != sent && switches.long_decimals == LongDecimals::Refused {
        Err("The quantity has more than 9 decimals")
    } else {
        Ok(rounded)
    }
}

pub(super) fn has_custom_field(world: &World, name: &str) -> bool {
    name.ends_with("__c")
        && world.options.alternatives.tenant.custom_fields != CustomFields::Missing
        && world
            .options
            .custom_fields
            .as_ref()
            .is_none_or(|fields| fields.iter().any(|field| field.eq_ignore_ascii_case(name)))
}

pub(super) fn keys_are_case_blind(world: &World) -> bool {
    world.options.alternatives.zuora.key_case == UniqueKeyCase::Blind
}

pub(super) fn shares_key(world: &World, draft: &Draft, account: &str, key: Option<&str>) -> bool {
    let (Some(own), Some(key)) = (draft.marker.as_deref(), key) else {
        return false;
    };
    (own == key || (keys_are_case_blind(world) && own.eq_ignore_ascii_case(key)))
        && (world.options.alternatives.zuora.key_scope == UniqueKeyScope::Tenant
            || account == draft.account)
}

/// The stored record that has this one's unique key, even if look-ups do not show it yet.
pub(super) fn holder_of_key<'a>(world: &'a World, call: &Call, draft: &Draft) -> Option<&'a Entry> {
    let key = draft
        .marker
        .as_deref()
        .filter(|_| world.options.keep_books)?;
    world.books.with_value(key).find(|entry| {
        entry.api == draft.api
            && (entry.state == State::Posted
                || entry.origin.gone_at.is_some()
                    && world.options.alternatives.zuora.deleted_key == DeletedKey::Taken)
            && entry.origin.entity == call.lane
            && shares_key(world, draft, &entry.account, entry.marker.as_deref())
    })
}
