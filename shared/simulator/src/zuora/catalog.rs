//! Zuora's accounts and subscriptions, and which usage a bill run would put on an invoice.

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::TENANT_ZONE;
use crate::Vendor;
use crate::alternatives::UnbilledUsage;
use crate::books::{Draft, State};
use crate::wire::Object;
use crate::world::World;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Account {
    pub number: String,
    /// The number of an account whose subscriptions bill this one's usage too.
    pub parent: Option<String>,
    #[serde(default)]
    pub subscriptions: Vec<Subscription>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subscription {
    pub number: String,
    /// Superseded versions. In each, every charge still runs without an end and is not invoiced.
    #[serde(default)]
    pub earlier_versions: u8,
    pub charges: Vec<Charge>,
}

/// A monthly usage charge, in a rate plan of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Charge {
    pub number: String,
    pub unit: String,
    pub from: Date,
    /// The first day without it.
    pub until: Option<Date>,
    /// A new segment starts on each of these days.
    #[serde(default)]
    pub changes: Vec<Date>,
    /// The first day that is on no invoice.
    pub invoiced_until: Option<Date>,
    /// An amendment has removed its rate plan.
    #[serde(default)]
    pub removed: bool,
    #[serde(default)]
    pub on_demand: bool,
}

impl Account {
    /// With the one subscription `S-NUMBER`.
    pub fn new(number: &str, charges: impl IntoIterator<Item = Charge>) -> Self {
        Self {
            number: number.into(),
            parent: None,
            subscriptions: vec![Subscription {
                number: format!("S-{number}"),
                earlier_versions: 0,
                charges: charges.into_iter().collect(),
            }],
        }
    }
}

impl Charge {
    pub fn new(number: &str, unit: &str, from: Date) -> Self {
        Self {
            number: number.into(),
            unit: unit.into(),
            from,
            until: None,
            changes: Vec::new(),
            invoiced_until: None,
            removed: false,
            on_demand: false,
        }
    }
}

/// Where an object stands in the catalog. Its id spells this out, so finding one needs no index.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub account: usize,
    pub subscription: usize,
    pub version: usize,
    pub charge: usize,
    pub segment: usize,
}

impl Place {
    pub(super) fn account_id(self) -> String {
        format!("8a93{:012x}{:016x}", self.account, 0)
    }

    pub(super) fn subscription_id(self) -> String {
        Self {
            charge: 0,
            segment: 0,
            ..self
        }
        .id("8a94")
    }

    pub(super) fn plan_id(self) -> String {
        Self { segment: 0, ..self }.id("8a95")
    }

    pub(super) fn charge_id(self) -> String {
        self.id("8a96")
    }

    pub(super) fn original(self) -> Self {
        Self {
            version: 0,
            segment: 0,
            ..self
        }
    }

    fn id(self, kind: &str) -> String {
        let Self {
            account,
            subscription,
            version,
            charge,
            segment,
        } = self;
        format!("{kind}{account:012x}{subscription:04x}{version:04x}{charge:04x}{segment:04x}")
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub(super) accounts: Vec<Account>,
    /// By the number in lower case.
    places: HashMap<String, usize>,
}

impl Catalog {
    /// Each replaces the account that has its number, if any.
    pub(crate) fn set(&mut self, accounts: Vec<Account>) {
        for account in accounts {
            let next = self.accounts.len();
            match *self
                .places
                .entry(account.number.to_lowercase())
                .or_insert(next)
            {
                place if place < next => self.accounts[place] = account,
                _ => self.accounts.push(account),
            }
        }
    }

    /// The account that has this number, or to which the object with this id belongs.
    pub(super) fn place_of(&self, name: &str) -> Option<usize> {
        let by_id = || usize::from_str_radix(name.strip_prefix("8a9")?.get(1..13)?, 16).ok();
        (self.places.get(&name.to_lowercase()).copied())
            .or_else(by_id)
            .filter(|place| *place < self.accounts.len())
    }

    /// The charges in a record's unit that it names. `None` for an account that is not listed.
    fn charges_for(&self, draft: &Draft) -> Option<Vec<&Charge>> {
        if self.accounts.is_empty() || draft.api.vendor() != Vendor::Zuora {
            return None;
        }
        let own = self.place_of(&draft.account)?;
        let parent = (self.accounts[own].parent.as_ref()).and_then(|parent| self.place_of(parent));
        let fields = Object::of(draft.json).unwrap_or_default();
        if fields.get("ProductRatePlanChargeNumber").is_some() {
            return None;
        }
        let tag = fields.text("tag").unwrap_or_default();
        let allows = |field: &str, value: &str| {
            let tagged = tag.split_once(':').filter(|(kind, _)| *kind == field);
            fields.text(field).is_none_or(|named| named == value)
                && tagged.is_none_or(|(_, named)| named == value)
        };
        let mut charges = Vec::new();
        for account in [own].into_iter().chain(parent) {
            for (subscription, held) in self.accounts[account].subscriptions.iter().enumerate() {
                for (charge, found) in held.charges.iter().enumerate() {
                    let place = Place {
                        account,
                        subscription,
                        charge,
                        ..Place::default()
                    };
                    let is_named = allows("SubscriptionNumber", &held.number)
                        && allows("SubscriptionId", &place.subscription_id())
                        && allows("ChargeNumber", &found.number)
                        && allows("ChargeId", &place.charge_id());
                    charges.extend(
                        (is_named && found.unit.eq_ignore_ascii_case(&draft.unit)).then_some(found),
                    );
                }
            }
        }
        Some(charges)
    }
}

fn day_of(time: Timestamp) -> Date {
    TENANT_ZONE.to_datetime(time).date()
}

fn has_unbilled_usage(world: &World) -> bool {
    world.options.alternatives.tenant.unbilled_usage == UnbilledUsage::On
}

/// Only a tenant with Unbilled Usage refuses a unit that is on no charge.
pub(super) fn refuses_unit(world: &World, draft: &Draft) -> bool {
    has_unbilled_usage(world)
        && (world.catalog.charges_for(draft)).is_some_and(|charges| charges.is_empty())
}

pub(crate) fn would_invoice(world: &World, draft: &Draft) -> bool {
    let day = day_of(draft.start);
    let bills = |charge: &&Charge| {
        let has_next_cycle = charge.until.is_none() || charge.invoiced_until < charge.until;
        let is_open = charge.invoiced_until.is_none_or(|until| until <= day)
            || charge.on_demand
            || has_unbilled_usage(world) && has_next_cycle;
        charge.from <= day && charge.until.is_none_or(|until| day < until) && is_open
    };
    (world.catalog.charges_for(draft)).is_none_or(|charges| charges.iter().any(bills))
}

/// Invoices all usage before a day.
pub(crate) fn bill_run(world: &mut World, until: Date) {
    let subscriptions =
        (world.catalog.accounts.iter_mut()).flat_map(|account| &mut account.subscriptions);
    for charge in subscriptions.flat_map(|subscription| &mut subscription.charges) {
        let reached = charge.until.map_or(until, |end| end.min(until));
        if charge.from < reached {
            charge.invoiced_until = charge.invoiced_until.max(Some(reached));
        }
    }
    for entry in &mut world.books.entries {
        entry.billed |= entry.api.vendor() == Vendor::Zuora
            && entry.origin.billable
            && entry.state == State::Posted
            && day_of(entry.start) < until;
    }
}
