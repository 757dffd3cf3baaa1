//! Usage by unit and day, which `max_growth` compares.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::civil::Date;
use meterpost_core::Sum;
use serde::{Deserialize, Serialize};

const DAYS_COMPARED: usize = 14;
const DAYS_NEEDED: usize = 7;
/// These bound a document. The more units there are, the fewer days each keeps.
const UNITS_MAX: usize = 50;
const DAYS_MAX: usize = 60;
const TOTALS_MAX: usize = UNITS_MAX * (DAYS_COMPARED + 2);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DailyTotals(BTreeMap<String, BTreeMap<Date, Sum>>);

impl DailyTotals {
    pub fn add(&mut self, unit: &str, day: Date, amount: Sum) {
        let days = self.0.entry(unit.into()).or_default();
        *days.entry(day).or_default() += amount;
    }

    pub fn add_all(&mut self, other: &Self) {
        (other.iter()).for_each(|(unit, day, amount)| self.add(unit, day, amount));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Date, Sum)> {
        self.0.iter().flat_map(|(unit, days)| {
            days.iter()
                .map(move |(day, total)| (unit.as_str(), *day, *total))
        })
    }

    pub fn get(&self, unit: &str, day: Date) -> Option<Sum> {
        self.0.get(unit)?.get(&day).copied()
    }

    /// The median of the earlier days with usage. `None`: they are too few.
    pub fn usual(&self, unit: &str, day: Date) -> Option<Sum> {
        let earlier = self
            .0
            .get(unit)?
            .range(..day)
            .rev()
            .map(|(_, total)| *total);
        let mut totals: Vec<Sum> = earlier
            .filter(|total| *total > Sum::ZERO)
            .take(DAYS_COMPARED)
            .collect();
        totals.sort();
        let count = totals.len();
        (count >= DAYS_NEEDED).then(|| (totals[(count - 1) / 2] + totals[count / 2]).scaled(1, 2))
    }

    /// Keeps the latest days of the units that were used last.
    pub fn trimmed(self) -> Self {
        let mut units = Vec::from_iter(self.0);
        units.sort_by_key(|(_, days)| Reverse(days.keys().next_back().copied()));
        units.truncate(UNITS_MAX);
        let kept = DAYS_MAX.min(TOTALS_MAX / units.len().max(1));
        let latest = |days: BTreeMap<Date, Sum>| days.into_iter().rev().take(kept).collect();
        let units = units.into_iter().map(|(unit, days)| (unit, latest(days)));
        Self(units.collect())
    }
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;
    use jiff::civil::date;
    use meterpost_core::Decimal;

    use super::*;

    fn day(number: i64) -> Date {
        date(2026, 1, 1) + number.days()
    }

    fn totals(amounts: impl IntoIterator<Item = i64>) -> DailyTotals {
        let mut totals = DailyTotals::default();
        for (number, amount) in (0..).zip(amounts) {
            totals.add("GB", day(number), Decimal::from(amount).into());
        }
        totals
    }

    #[test]
    fn the_usual_total_is_the_median_of_up_to_fourteen_earlier_days_with_usage() {
        let usual = |totals: &DailyTotals, number| {
            (totals.usual("GB", day(number))).map(|usual| usual.to_string())
        };
        let week = totals([3, 900, 0, 1, 2, 5, 4, 6, 7]);
        assert_eq!(usual(&week, 7), None);
        assert_eq!(usual(&week, 8).as_deref(), Some("4"));
        assert_eq!(usual(&week, 30).as_deref(), Some("4.5"));
        assert_eq!(usual(&totals(1..=40), 40).as_deref(), Some("33.5"));
    }

    #[test]
    fn what_is_kept_is_bounded_and_still_enough() {
        let mut all = totals(1..=400);
        assert_eq!(all.clone().trimmed().iter().count(), DAYS_MAX);
        for (unit, number) in (0..200).flat_map(|unit| (0..30).map(move |day| (unit, day))) {
            all.add(&unit.to_string(), day(number), Decimal::from(1).into());
        }
        let kept = all.clone().trimmed();
        assert_eq!(kept.iter().count(), TOTALS_MAX);
        assert_eq!(kept.usual("GB", day(399)), all.usual("GB", day(399)));
    }
}
