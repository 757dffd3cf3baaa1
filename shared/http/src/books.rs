//! Comparing what was sent with what a biller's books show.

use jiff::Timestamp;
use meterpost_core::Decimal;
use meterpost_engine::vendor::{Delivered, Finding, Listing, Page, Presence, Usage};

/// A vendor may drop the fraction of a second, or round it.
pub fn same_second(sent: Timestamp, stored: Timestamp) -> bool {
    (floor(sent)..=ceiling(sent)).contains(&stored)
}

pub fn floor(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

pub fn ceiling(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() + i64::from(time.subsec_nanosecond() > 0))
        .unwrap_or(time)
}

/// A tenant may compare markers, accounts and units without regard to case.
pub fn same_text(one: &str, other: &str) -> bool {
    let folded = |text| str::chars(text).flat_map(char::to_lowercase);
    if one.is_ascii() && other.is_ascii() {
        one.eq_ignore_ascii_case(other)
    } else {
        folded(one).eq(folded(other))
    }
}

/// Whether `stored` is `sent`, or that rounded up or down to `places_min` decimal places or more.
pub fn could_round_to(sent: Decimal, stored: Decimal, places_min: u8) -> bool {
    let step = Decimal::from_parts(1, stored.parts().1.max(places_min));
    sent.checked_add(-stored)
        .zip(step)
        .is_some_and(|(gap, step)| -step < gap && gap < step)
}

/// Of the records under an item's marker, the one that is the item, or else the first.
pub fn best<'a>(marked: impl Iterator<Item = (&'a Usage, bool)>) -> Option<Finding> {
    marked
        .min_by_key(|(_, same)| !same)
        .map(|(usage, same)| Finding::Found {
            usage: usage.clone(),
            same,
        })
}

/// Applies those of a listing's conditions that the vendor could not.
pub fn narrow(mut page: Page, listing: &Listing<'_>) -> Page {
    page.usage.retain(|usage| {
        let is_of = |account| {
            [&usage.account, &usage.account_id]
                .into_iter()
                .flatten()
                .any(|name| same_text(name, account))
        };
        (floor(listing.from)..listing.to).contains(&usage.start)
            && listing.account.is_none_or(is_of)
    });
    page
}

/// For a vendor that is searched by marker. `stored` holds all that carries this record's.
pub fn presence(record: &Delivered<'_>, stored: &[Usage], places_min: u8) -> Presence {
    let is_marked = |usage: &&Usage| {
        (usage.marker.as_ref()).is_some_and(|marker| same_text(marker, record.marker))
    };
    let marked: Vec<_> = stored.iter().filter(is_marked).collect();
    let own = match (record.id, &marked[..]) {
        (Some(_), []) => return Presence::Absent,
        (Some(id), _) => marked.iter().find(|usage| usage.id.as_deref() == Some(id)),
        (None, [only]) => Some(only),
        (None, _) => None,
    };
    match own.and_then(|usage| Some((usage, usage.id.clone()?))) {
        None => {
            Presence::Foreign("its marker does not lead to the record that was delivered".into())
        }
        Some((usage, _)) if usage.billed == Some(true) => Presence::Invoiced,
        Some((usage, id)) => Presence::Open {
            id,
            is_altered: !could_round_to(record.quantity, usage.quantity, places_min),
        },
    }
}
