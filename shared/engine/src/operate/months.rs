//! A stream's delivered usage by month in the tenant's time zone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::ToSpan;
use jiff::civil::Date;
use meterpost_core::Sum;
use serde::{Deserialize, Serialize};

use super::figures::UnitUsage;

/// Of accounts, charges and months together. Past it, no account is ranked.
const TOTALS_MAX: usize = 500_000;
const ACCOUNTS_SHOWN: usize = 5;

#[derive(Debug, Serialize)]
pub struct Month {
    pub first_day: Date,
    /// It is not over, or runs from before the report's first day may have added to it.
    pub is_partial: bool,
    /// From the stream's first day with usage, and before today.
    pub days_without_usage: Vec<Date>,
    pub charges: Vec<MonthlyCharge>,
}

#[derive(Debug, Serialize)]
pub struct MonthlyCharge {
    /// `None` also where a unit's logs were not all read.
    pub charge: Option<String>,
    pub unit: String,
    pub total: Sum,
    /// Of the month before, if both are whole.
    pub total_before: Option<Sum>,
    pub days: BTreeMap<Date, Sum>,
    /// All of it is from monthly aggregates, whose days say nothing of when it was used.
    pub is_monthly: bool,
    /// Empty where the logs were not all read.
    pub largest: Vec<AccountUsage>,
    pub largest_changes: Vec<AccountUsage>,
}

#[derive(Debug, Clone, Serialize)]
pub struct AccountUsage {
    pub account: String,
    pub quantity: Sum,
    /// Since the month before.
    pub change: Sum,
}

/// A record at the vendor.
#[derive(Serialize, Deserialize)]
pub struct Billed {
    pub day: Date,
    pub account: String,
    pub charge: Option<String>,
    pub unit: String,
    pub quantity: Sum,
    pub is_monthly: bool,
}

/// One charge's part of a month.
#[derive(Clone, Default)]
struct Share {
    days: BTreeMap<Date, Sum>,
    accounts: BTreeMap<String, Sum>,
    has_dated_usage: bool,
}

/// By charge and unit.
type Shares = BTreeMap<(Option<String>, String), Share>;

#[derive(Default)]
pub struct Months {
    /// By first day.
    logged: BTreeMap<Date, Shares>,
    totals: usize,
    /// Days that have usage although nothing is dated on them.
    pub covered: BTreeSet<Date>,
}

impl Months {
    pub fn add(&mut self, billed: Billed) {
        let month = self.logged.entry(billed.day.first_of_month()).or_default();
        let share = month.entry((billed.charge, billed.unit)).or_default();
        *share.days.entry(billed.day).or_default() += billed.quantity;
        share.has_dated_usage |= !billed.is_monthly;
        if let Some(total) = share.accounts.get_mut(&billed.account) {
            *total += billed.quantity;
        } else if self.totals < TOTALS_MAX {
            self.totals += 1;
            share.accounts.insert(billed.account, billed.quantity);
        }
    }

    /// Newest first. `whole_from`: the months from this day on have all their runs in the report.
    pub fn finish(
        mut self,
        usage: &BTreeMap<String, UnitUsage>,
        since: Date,
        whole_from: Date,
        today: Date,
    ) -> Vec<Month> {
        let mut months = self.whole_shares(usage);
        let shares = months.values().flat_map(BTreeMap::values);
        (self.covered).extend(shares.flat_map(|share| share.days.keys()));
        let Some((&first, &last)) = self.covered.first().zip(self.covered.last()) else {
            return Vec::new();
        };
        // A month in which nothing came is the one that most needs showing.
        if since <= last {
            let days = first.max(since).first_of_month().series(1.month());
            for first_day in days.take_while(|day| *day < today) {
                months.entry(first_day).or_default();
            }
        }
        let month = |(&first_day, shares): (&Date, &Shares)| {
            let last_day = first_day.last_of_month();
            let earlier = first_day.saturating_sub(1.month());
            let before =
                (months.get(&earlier)).filter(|_| whole_from <= earlier && last_day < today);
            let names = shares
                .keys()
                .chain(before.into_iter().flat_map(Shares::keys));
            let days = first_day.max(first).series(1.day());
            Month {
                first_day,
                is_partial: first_day < whole_from || today <= last_day,
                days_without_usage: (days.take_while(|day| *day <= last_day && *day < today))
                    .filter(|day| !self.covered.contains(day))
                    .collect(),
                charges: (BTreeSet::from_iter(names).into_iter())
                    .filter_map(|name| MonthlyCharge::of(name, shares, before))
                    .collect(),
            }
        };
        months.iter().rev().map(month).collect()
    }

    /// Where the logs that were read do not add up to a unit's month, the unit stands for its charges.
    fn whole_shares(&mut self, usage: &BTreeMap<String, UnitUsage>) -> BTreeMap<Date, Shares> {
        let mut months = BTreeMap::<Date, Shares>::new();
        for (unit, usage) in usage {
            let days = Vec::from_iter(usage.days.iter().map(|(day, sum)| (*day, *sum)));
            for days in days.chunk_by(|one, next| one.0.last_of_month() >= next.0) {
                let first_day = days[0].0.first_of_month();
                let logged = self.logged.entry(first_day).or_default();
                let mut shares =
                    Shares::from_iter(logged.extract_if(.., |(_, its), _| its == unit));
                let whole = Share {
                    days: days.iter().copied().collect(),
                    accounts: BTreeMap::new(),
                    has_dated_usage: true,
                };
                if shares.is_empty()
                    || shares.values().map(Share::total).sum::<Sum>() != whole.total()
                {
                    shares = Shares::from([((None, unit.clone()), whole)]);
                }
                months.entry(first_day).or_default().extend(shares);
            }
        }
        months
    }
}

impl Share {
    fn total(&self) -> Sum {
        self.days.values().copied().sum()
    }

    fn has_all_accounts(&self) -> bool {
        self.accounts.values().copied().sum::<Sum>() == self.total()
    }
}

impl MonthlyCharge {
    /// `None`: it is only in the month before, and the two cannot be compared.
    fn of(
        name: &(Option<String>, String),
        month: &Shares,
        before: Option<&Shares>,
    ) -> Option<Self> {
        let is_read = |shares: &Shares| {
            (shares.iter()).all(|((_, unit), share)| *unit != name.1 || share.has_all_accounts())
        };
        let none = Share::default();
        let before = before.filter(|before| is_read(before) && is_read(month));
        let before = before.map(|before| before.get(name).unwrap_or(&none));
        let now = month.get(name).or(before.map(|_| &none))?;
        let of = |share: Option<&Share>, account: &String| {
            (share.and_then(|share| share.accounts.get(account).copied())).unwrap_or(Sum::ZERO)
        };
        let ranked = [Some(now).filter(|now| now.has_all_accounts()), before];
        let accounts = ranked
            .into_iter()
            .flatten()
            .flat_map(|share| share.accounts.keys());
        let usage = |account: &String| AccountUsage {
            account: account.clone(),
            quantity: of(Some(now), account),
            change: of(Some(now), account) - of(before, account),
        };
        let all = Vec::from_iter(BTreeSet::from_iter(accounts).into_iter().map(usage));
        let largest = |size: fn(&AccountUsage) -> Sum| {
            let mut ranked = Vec::from_iter(all.iter().filter(|one| !size(one).is_zero()));
            ranked.sort_by_key(|one| Reverse(size(one).max(-size(one))));
            ranked.into_iter().take(ACCOUNTS_SHOWN).cloned().collect()
        };
        Some(Self {
            charge: name.0.clone(),
            unit: name.1.clone(),
            total: now.total(),
            total_before: before.map(Share::total),
            days: now.days.clone(),
            is_monthly: !now.has_dated_usage,
            largest: largest(|one| one.quantity),
            largest_changes: before.map_or(Vec::new(), |_| largest(|one| one.change)),
        })
    }
}
