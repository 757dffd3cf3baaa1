//! Both sides' totals per account and unit.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use meterpost_core::Sum;
use serde::{Deserialize, Serialize};

use super::{Reconciliation, Sent};
use crate::operate::sheet::Sheet;
use crate::spool::{InOrder, SortedSpool};
use crate::vendor::Usage;
use crate::{Error, Result};

const TOTALS_IN_MEMORY: usize = 20_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Total {
    pub charges: BTreeSet<String>,
    /// What is to be billed: the records' quantities, and the aggregates' rounded values. It is the
    /// sum of the next three and `delivered`.
    pub source: Sum,
    /// For a flush.
    pub waiting: Sum,
    /// Refused by the vendor, failed or in doubt.
    pub unsettled: Sum,
    pub written_off: Sum,
    pub delivered_records: u64,
    pub delivered: Sum,
    pub vendor_records: u64,
    pub vendor: Sum,
    /// `vendor` less `delivered`.
    pub difference: Sum,
    /// The part of `vendor` that is on no invoice yet. `None`: of some records the vendor does not say.
    pub unbilled: Option<Sum>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AccountTotal {
    /// Its number or id, or the service identifier.
    pub account: String,
    pub unit: String,
    pub total: Total,
}

impl Default for Total {
    fn default() -> Self {
        Self {
            charges: BTreeSet::new(),
            source: Sum::ZERO,
            waiting: Sum::ZERO,
            unsettled: Sum::ZERO,
            written_off: Sum::ZERO,
            delivered_records: 0,
            delivered: Sum::ZERO,
            vendor_records: 0,
            vendor: Sum::ZERO,
            difference: Sum::ZERO,
            unbilled: Some(Sum::ZERO),
        }
    }
}

impl Total {
    fn add(&mut self, other: &Self) {
        self.charges.extend(other.charges.iter().cloned());
        self.source += other.source;
        self.waiting += other.waiting;
        self.unsettled += other.unsettled;
        self.written_off += other.written_off;
        self.delivered_records += other.delivered_records;
        self.delivered += other.delivered;
        self.vendor_records += other.vendor_records;
        self.vendor += other.vendor;
        self.difference += other.difference;
        self.unbilled = (self.unbilled.zip(other.unbilled)).map(|(one, other)| one + other);
    }
}

impl Sent {
    fn source(&self) -> Total {
        Total::of_source(
            self.charge.as_deref(),
            self.usage.quantity.into(),
            self.is_difference,
        )
    }
}

#[derive(Default)]
pub struct Totals {
    recent: BTreeMap<(String, String), Total>,
    /// By the start of the account's name.
    earlier: SortedSpool<AccountTotal>,
}

impl Totals {
    pub fn add_ours(&mut self, sent: &Sent) -> Result<()> {
        self.add_delivered(&sent.usage, sent.source())
    }

    pub fn add_in_doubt(&mut self, sent: &Sent) -> Result<()> {
        let total = Total {
            unsettled: sent.usage.quantity.into(),
            ..sent.source()
        };
        self.add(&sent.usage, &total)
    }

    /// This ledger knows no more of its source than the vendor does.
    pub fn add_adopted(&mut self, usage: &Usage) -> Result<()> {
        self.add_delivered(usage, Total::of_source(None, usage.quantity.into(), false))
    }

    fn add_delivered(&mut self, usage: &Usage, source: Total) -> Result<()> {
        let total = Total {
            delivered_records: 1,
            delivered: usage.quantity.into(),
            difference: -Sum::from(usage.quantity),
            ..source
        };
        self.add(usage, &total)
    }

    /// Counts `usage` under the account and the unit of `names`.
    pub fn add_theirs(&mut self, names: &Usage, usage: &Usage) -> Result<()> {
        let quantity = usage.quantity.into();
        let total = Total {
            vendor_records: 1,
            vendor: quantity,
            difference: quantity,
            unbilled: (usage.billed).map(|is_billed| if is_billed { Sum::ZERO } else { quantity }),
            ..Total::default()
        };
        self.add(names, &total)
    }

    pub fn add(&mut self, names: &Usage, total: &Total) -> Result<()> {
        let account = names.account.clone().or(names.account_id.clone());
        let names = (account.unwrap_or_default(), names.unit.clone());
        self.recent.entry(names).or_default().add(total);
        if self.recent.len() >= TOTALS_IN_MEMORY {
            pile_up(std::mem::take(&mut self.recent), &mut self.earlier)?;
        }
        Ok(())
    }

    /// The totals by unit, and by account and unit.
    pub fn finish(mut self) -> Result<(BTreeMap<String, Total>, InOrder<AccountTotal>)> {
        pile_up(self.recent, &mut self.earlier)?;
        let (mut parts, mut whole) = (self.earlier.sorted()?, SortedSpool::default());
        let mut units = BTreeMap::<String, Total>::new();
        while let Some(start) = parts.next_key() {
            let mut alike = BTreeMap::<_, Total>::new();
            while let Some(AccountTotal {
                account,
                unit,
                total,
            }) = parts.next_with(start)?
            {
                units.entry(unit.clone()).or_default().add(&total);
                alike.entry((account, unit)).or_default().add(&total);
            }
            pile_up(alike, &mut whole)?;
        }
        Ok((units, whole.sorted()?))
    }
}

fn pile_up(
    totals: BTreeMap<(String, String), Total>,
    spool: &mut SortedSpool<AccountTotal>,
) -> Result<()> {
    for ((account, unit), total) in totals {
        let mut start = [0; 16];
        (start.iter_mut().zip(account.bytes())).for_each(|(place, byte)| *place = byte);
        spool.push(
            u128::from_be_bytes(start),
            &AccountTotal {
                account,
                unit,
                total,
            },
        )?;
    }
    Ok(())
}

/// Writes the totals as one CSV, and leaves them to be read once more.
pub fn write_totals(all: &mut [Reconciliation], out: impl Write, delimiter: u8) -> Result<()> {
    const HEADER: [&str; 13] = [
        "account",
        "unit",
        "delivered_records",
        "delivered_quantity",
        "vendor_records",
        "vendor_quantity",
        "difference",
        "unbilled_quantity",
        "charge",
        "source_quantity",
        "waiting_quantity",
        "unsettled_quantity",
        "written_off_quantity",
    ];
    let unwritable = |cause: io::Error| Error::store("write the totals", cause);
    let mut sheet = Sheet::new(out, delimiter).map_err(unwritable)?;
    sheet.header(&HEADER).map_err(unwritable)?;
    for Reconciliation { totals, .. } in all {
        let mut kept = SortedSpool::default();
        for row in totals.by_ref() {
            let row = row?;
            row.write(&mut sheet).map_err(unwritable)?;
            kept.push(0, &row)?;
        }
        *totals = kept.sorted()?;
    }
    sheet.finish().map_err(unwritable)
}

impl AccountTotal {
    fn write(&self, sheet: &mut Sheet<impl Write>) -> io::Result<()> {
        let total = &self.total;
        sheet.text(&self.account)?;
        sheet.text(&self.unit)?;
        sheet.number(total.delivered_records)?;
        sheet.number(total.delivered)?;
        sheet.number(total.vendor_records)?;
        sheet.number(total.vendor)?;
        sheet.number(total.difference)?;
        sheet.number(total.unbilled.map_or(String::new(), |sum| sum.to_string()))?;
        sheet.text(&Vec::from_iter(total.charges.iter().cloned()).join(" "))?;
        for quantity in [
            total.source,
            total.waiting,
            total.unsettled,
            total.written_off,
        ] {
            sheet.number(quantity)?;
        }
        sheet.end_row()
    }
}

#[cfg(test)]
mod tests {
    use meterpost_core::Decimal;

    use super::*;

    #[test]
    fn totals_that_outgrow_memory_are_whole_and_in_order() {
        let (mut totals, accounts) = (Totals::default(), TOTALS_IN_MEMORY + 100);
        for number in (0..accounts).rev().chain(0..accounts) {
            let usage = Usage {
                id: None,
                marker: None,
                account: Some(format!("long-account-{number:06}")),
                account_id: None,
                unit: "GB".into(),
                quantity: Decimal::ONE,
                start: jiff::Timestamp::UNIX_EPOCH,
                created: None,
                billed: None,
            };
            totals.add_adopted(&usage).unwrap();
        }
        let (units, rows) = totals.finish().unwrap();
        let rows: Vec<_> = rows.map(Result::unwrap).collect();
        assert_eq!(units["GB"].delivered_records, 2 * accounts as u64);
        assert_eq!(rows.len(), accounts);
        assert!(rows.is_sorted_by_key(|row| &row.account));
        assert!(
            rows.iter()
                .all(|row| row.total.delivered.to_string() == "2")
        );
    }
}
