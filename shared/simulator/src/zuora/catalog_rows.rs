//! The catalog as ZOQL shows it.

use serde_json::json;

use super::catalog::{Charge, Place, Subscription};
use super::objects::{Row, Scope};
use crate::alternatives::EarlierSegments;

/// The fields that lead to one account.
const LINKS: [&str; 5] = [
    "Id",
    "AccountNumber",
    "AccountId",
    "SubscriptionId",
    "RatePlanId",
];

/// The accounts whose objects can match.
fn owners(scope: &Scope) -> Vec<Place> {
    let catalog = &scope.world.catalog;
    let places = match LINKS.into_iter().find_map(|field| scope.required(field)) {
        Some(name) => Vec::from_iter(catalog.place_of(name)),
        None => Vec::from_iter(0..catalog.accounts.len()),
    };
    let place = |account| Place {
        account,
        ..Place::default()
    };
    places.into_iter().map(place).collect()
}

/// Each version of their subscriptions, and whether it is the latest.
fn versions<'a>(scope: &Scope<'a>) -> Vec<(Place, &'a Subscription, bool)> {
    let mut versions = Vec::new();
    for owner in owners(scope) {
        let account = &scope.world.catalog.accounts[owner.account];
        for (subscription, held) in account.subscriptions.iter().enumerate() {
            let latest = usize::from(held.earlier_versions);
            let place = |version| Place {
                subscription,
                version,
                ..owner
            };
            versions.extend((0..=latest).map(|version| (place(version), held, version == latest)));
        }
    }
    versions
}

/// Each charge as each version has it.
fn versioned_charges(scope: &Scope) -> Vec<(Place, Charge)> {
    let mut charges = Vec::new();
    for (place, subscription, is_latest) in versions(scope) {
        for (charge, held) in subscription.charges.iter().enumerate() {
            let shown = match is_latest {
                true => held.clone(),
                false => Charge::new(&held.number, &held.unit, held.from),
            };
            charges.push((Place { charge, ..place }, shown));
        }
    }
    charges
}

pub(super) fn accounts(scope: &Scope) -> Vec<Row> {
    let catalog = &scope.world.catalog;
    let describe = |place: Place| {
        let account = &catalog.accounts[place.account];
        let parent = account
            .parent
            .as_ref()
            .and_then(|parent| catalog.place_of(parent));
        json!({
            "Id": place.account_id(), "AccountNumber": account.number, "BillCycleDay": 1,
            "ParentId": parent.map(|account| Place { account, ..place }.account_id()),
            "CreatedDate": "2025-01-06T09:00:00.000-08:00",
        })
    };
    owners(scope).into_iter().map(describe).collect()
}

pub(super) fn subscriptions(scope: &Scope) -> Vec<Row> {
    let describe = |(place, subscription, is_latest): (Place, &Subscription, bool)| {
        json!({
            "Id": place.subscription_id(), "OriginalId": place.original().subscription_id(),
            "AccountId": place.account_id(), "Name": subscription.number, "Version": place.version + 1,
            "IsLatestVersion": is_latest, "Status": if is_latest { "Active" } else { "Expired" },
        })
    };
    versions(scope).into_iter().map(describe).collect()
}

pub(super) fn plans(scope: &Scope) -> Vec<Row> {
    let shows_removed =
        (scope.conditions.iter()).any(|one| one.field.eq_ignore_ascii_case("AmendmentType"));
    let describe = |(place, charge): (Place, Charge)| {
        json!({
            "Id": place.plan_id(), "SubscriptionId": place.subscription_id(),
            "AmendmentType": charge.removed.then_some("RemoveProduct"),
        })
    };
    (versioned_charges(scope).into_iter())
        .filter(|(_, charge)| shows_removed || !charge.removed)
        .map(describe)
        .collect()
}

pub(super) fn charges(scope: &Scope) -> Vec<Row> {
    let earlier_segments = scope.world.options.alternatives.zuora.earlier_segments;
    let mut rows = Vec::new();
    for (place, charge) in versioned_charges(scope) {
        let starts = [charge.from]
            .into_iter()
            .chain(charge.changes.iter().copied());
        let ends = charge
            .changes
            .iter()
            .copied()
            .map(Some)
            .chain([charge.until]);
        for (segment, (from, until)) in starts.zip(ends).enumerate() {
            let reached = charge.invoiced_until.filter(|reached| from < *reached);
            let is_passed = until.is_some() && until < reached;
            let charged_through = match earlier_segments {
                EarlierSegments::OwnEnd if is_passed => until,
                EarlierSegments::Null if is_passed => None,
                _ => reached,
            };
            rows.push(json!({
                "Id": Place { segment, ..place }.charge_id(), "OriginalId": place.original().charge_id(),
                "RatePlanId": place.plan_id(), "ChargeNumber": charge.number, "ChargeType": "Usage",
                "UOM": charge.unit, "Segment": segment + 1, "EffectiveStartDate": from,
                "EffectiveEndDate": until, "ChargedThroughDate": charged_through,
                "BillingPeriod": "Month", "BillCycleDay": 1,
                "UsageRecordRatingOption": if charge.on_demand { "OnDemand" } else { "EndOfBillingPeriod" },
            }));
        }
    }
    rows
}
