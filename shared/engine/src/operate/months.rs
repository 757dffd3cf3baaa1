//! A stream's delivered usage by month in the tenant's time zone.

use std::collections::{BTreeMap, BTreeSet};

use jiff::ToSpan;
use jiff::civil::Date;
use meterpost_core::Sum;
use serde::Serialize;

use super::figures::UnitUsage;

/// Of accounts, units and months together. Past it, no account is ranked.
const TOTALS_MAX: usize = 500_000;
const ACCOUNTS_SHOWN: usize = 5;

#[derive(Debug, Serialize)]
pub struct Month {
    pub first_day: Date,
    /// It is not over, or runs from before the report's first day may have added to it.
    pub is_partial: bool,
    /// From the stream's first day with usage, and before today.
    pub days_without_usage: Vec<Date>,
    pub units: BTreeMap<String, MonthlyUnit>,
}

#[derive(Debug, Serialize)]
pub struct MonthlyUnit {
    pub total: Sum,
    /// Empty where the logs were not all read.
    pub largest: Vec<AccountUsage>,
    /// Empty too if the month is not over, or the month before has no usage.
    pub largest_changes: Vec<AccountUsage>,
}

#[derive(Debug, Clone, Serialize)]
pub struct AccountUsage {
    pub account: String,
    pub quantity: Sum,
    /// Since the month before.
    pub change: Sum,
}

#[derive(Default)]
pub struct Months {
    /// By a month's first day and a unit, then by account.
    accounts: BTreeMap<(Date, String), BTreeMap<String, Sum>>,
    totals: usize,
    /// Days that have usage although nothing is dated on them.
    pub covered: BTreeSet<Date>,
}

impl Months {
    pub fn add(&mut self, day: Date, unit: &str, account: &str, quantity: Sum) {
        let accounts = self
            .accounts
            .entry((day.first_of_month(), unit.into()))
            .or_default();
        if let Some(total) = accounts.get_mut(account) {
            *total += quantity;
        } else if self.totals < TOTALS_MAX {
            self.totals += 1;
            accounts.insert(account.into(), quantity);
        }
    }

    /// Newest first.
    pub fn finish(
        mut self,
        usage: &BTreeMap<String, UnitUsage>,
        since: Date,
        today: Date,
    ) -> Vec<Month> {
        let mut totals = BTreeMap::<Date, BTreeMap<&String, Sum>>::new();
        for (unit, usage) in usage {
            for (day, quantity) in &usage.days {
                let month = totals.entry(day.first_of_month()).or_default();
                *month.entry(unit).or_default() += *quantity;
                self.covered.insert(*day);
            }
        }
        let no_accounts = BTreeMap::new();
        // `None` unless they add up to the month's total.
        let accounts = |month: Date, unit: &String| {
            let total = totals.get(&month)?.get(unit).copied().unwrap_or(Sum::ZERO);
            let accounts = self
                .accounts
                .get(&(month, unit.clone()))
                .unwrap_or(&no_accounts);
            (accounts.values().copied().sum::<Sum>() == total).then_some(accounts)
        };
        let first_with_usage = self.covered.first().copied().unwrap_or(today);
        let month = |(&first_day, units): (&Date, &BTreeMap<&String, Sum>)| {
            let last_day = first_day.last_of_month();
            let unit = |(&unit, &total): (&&String, &Sum)| {
                let before = accounts(first_day.saturating_sub(1.month()), unit);
                let before = before.filter(|_| last_day < today);
                (
                    unit.clone(),
                    MonthlyUnit::of(total, accounts(first_day, unit), before),
                )
            };
            let days = first_day.max(first_with_usage).series(1.day());
            Month {
                first_day,
                is_partial: first_day < since || today <= last_day,
                days_without_usage: (days.take_while(|day| *day <= last_day && *day < today))
                    .filter(|day| !self.covered.contains(day))
                    .collect(),
                units: units.iter().map(unit).collect(),
            }
        };
        totals.iter().rev().map(month).collect()
    }
}

impl MonthlyUnit {
    fn of(
        total: Sum,
        now: Option<&BTreeMap<String, Sum>>,
        before: Option<&BTreeMap<String, Sum>>,
    ) -> Self {
        let of = |accounts: Option<&BTreeMap<String, Sum>>, name: &String| {
            (accounts.and_then(|all| all.get(name).copied())).unwrap_or(Sum::ZERO)
        };
        let names = now
            .into_iter()
            .chain(now.and(before))
            .flat_map(BTreeMap::keys);
        let usage = |name: &String| AccountUsage {
            account: name.clone(),
            quantity: of(now, name),
            change: of(now, name) - of(before, name),
        };
        let all: Vec<_> = BTreeSet::from_iter(names).into_iter().map(usage).collect();
        let largest = |size: fn(&AccountUsage) -> Sum| {
            let mut ranked = Vec::from_iter(all.iter().filter(|one| !size(one).is_zero()));
            let absolute = |one: &AccountUsage| size(one).max(-size(one));
            ranked.sort_by_key(|one| std::cmp::Reverse(absolute(one)));
            ranked.into_iter().take(ACCOUNTS_SHOWN).cloned().collect()
        };
        Self {
            total,
            largest: largest(|one| one.quantity),
            largest_changes: before.map_or(Vec::new(), |_| largest(|one| one.change)),
        }
    }
}
