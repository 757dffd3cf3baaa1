//! Whether an account's charges would bill a record. Only positive evidence counts against one.

use std::collections::BTreeSet;

use jiff::Timestamp;
use meterpost_core::quoted;
use meterpost_engine::vendor::Prospect;
use meterpost_http::books::same_text;

use super::{
    calendar::Midnight,
    target::{Name, Target},
};

/// A reason lists so many units or dates.
const LISTED_MAX: usize = 5;

#[derive(Clone, Default)]
pub struct Account {
    pub number: String,
    /// Of its usage charges. Empty where they do not decide what is billed.
    pub segments: Vec<Segment>,
    /// Usage before this lies in a period that may have ended, so a bill run may be about to close it.
    pub bill_run_may_cover: Timestamp,
}

/// A stretch of a usage charge in the latest version of its subscription.
#[derive(Clone)]
pub struct Segment {
    pub subscription_number: String,
    /// Usage names a subscription or a charge by its first version's id.
    pub subscription_id: String,
    pub charge_number: String,
    pub charge_id: String,
    pub unit: String,
    /// A subscription that is not yet activated has none.
    pub from: Option<Midnight>,
    pub until: Option<Midnight>,
    /// The first day that is on no invoice.
    pub invoiced_until: Option<Midnight>,
    /// Its periods stay open after they are invoiced.
    pub is_rated_on_demand: bool,
}

impl Segment {
    fn is_named_by(&self, target: &Target<'_>) -> bool {
        let agrees = |sent: &Option<Name<'_>>, own: &str| {
            sent.as_ref().is_none_or(|sent| same_text(sent, own))
        };
        agrees(&target.subscription_number, &self.subscription_number)
            && agrees(&target.subscription_id, &self.subscription_id)
            && agrees(&target.charge_number, &self.charge_number)
            && agrees(&target.charge_id, &self.charge_id)
    }

    fn may_run_at(&self, time: Timestamp) -> bool {
        self.from.is_none_or(|from| from.earliest <= time)
            && self.until.is_none_or(|until| time < until.latest)
    }

    fn is_invoiced_at(&self, time: Timestamp) -> bool {
        !self.is_rated_on_demand
            && self
                .invoiced_until
                .is_some_and(|until| time < until.earliest)
    }

    /// The first instant from `time` on at which it certainly bills new usage.
    fn open_from(&self, time: Timestamp) -> Option<Timestamp> {
        let invoiced = self.invoiced_until.map_or(time, |until| until.latest);
        let first = time.max(self.from?.latest).max(invoiced);
        self.until
            .is_none_or(|until| first < until.earliest)
            .then_some(first)
    }

    fn dates(&self) -> String {
        let from = self.from.map(|from| format!(" from {}", from.day));
        let until = self
            .until
            .map(|until| format!(" until before {}", until.day));
        format!(
            "{}{}{}",
            self.charge_number,
            from.unwrap_or_default(),
            until.unwrap_or_default()
        )
    }
}

fn listed(texts: impl Iterator<Item = String>) -> String {
    let texts = BTreeSet::from_iter(texts);
    let more = if texts.len() > LISTED_MAX {
        ", and more"
    } else {
        ""
    };
    Vec::from_iter(texts.into_iter().take(LISTED_MAX)).join(", ") + more
}

impl Account {
    pub fn prospect(&self, target: &Target<'_>, start: Timestamp) -> Prospect {
        let named = || {
            self.segments
                .iter()
                .filter(|segment| segment.is_named_by(target))
        };
        let with_unit = || named().filter(|segment| same_text(&segment.unit, &target.unit));
        if with_unit().any(|segment| segment.open_from(start) == Some(start)) {
            return Prospect::Billable;
        }
        // Zuora itself refuses a subscription or a charge that is not the account's.
        let Some(first) = named().next() else {
            return Prospect::Unknown;
        };
        let unit = quoted(&target.unit);
        let owner = self.describe(target, first);
        if with_unit().next().is_none() {
            let units = listed(named().map(|segment| quoted(&segment.unit)));
            return Prospect::Unbillable(format!(
                "Zuora would not invoice it: {owner} bills no usage in {unit}, only in {units}"
            ));
        }
        let running = || with_unit().filter(|segment| segment.may_run_at(start));
        if running().next().is_none() {
            let dates = listed(with_unit().map(Segment::dates));
            return Prospect::Unbillable(format!(
                "Zuora would not invoice it: {owner} has no charge in {unit} on that day, only {dates}"
            ));
        }
        let invoiced_until = running().filter_map(|segment| segment.invoiced_until);
        match invoiced_until.map(|until| until.day).min() {
            Some(day) if running().all(|segment| segment.is_invoiced_at(start)) => Prospect::Late {
                reason: format!("Zuora has invoiced the usage in {unit} of {owner} before {day}"),
                open_from: with_unit()
                    .filter_map(|segment| segment.open_from(start))
                    .min(),
            },
            _ => Prospect::Unknown,
        }
    }

    /// The first instant after `start` at which a prospect could be another.
    pub fn next_change(&self, start: Timestamp) -> Timestamp {
        let days = (self.segments.iter())
            .flat_map(|segment| [segment.from, segment.until, segment.invoiced_until]);
        let instants = days.flatten().flat_map(|day| [day.earliest, day.latest]);
        let later = instants.filter(|instant| *instant > start);
        later.min().unwrap_or(Timestamp::MAX)
    }

    /// The narrowest thing that the record names.
    fn describe(&self, target: &Target<'_>, named: &Segment) -> String {
        let account = &self.number;
        if target.charge_number.is_some() || target.charge_id.is_some() {
            format!("charge {} of account {account}", named.charge_number)
        } else if target.subscription_number.is_some() || target.subscription_id.is_some() {
            format!(
                "subscription {} of account {account}",
                named.subscription_number
            )
        } else {
            format!("account {account}")
        }
    }
}
