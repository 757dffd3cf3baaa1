//! Both sides' totals per account and unit.

use std::collections::BTreeMap;
use std::io::{self, Write};

use meterpost_core::Sum;
use serde::{Deserialize, Serialize};

use crate::operate::sheet::Sheet;
use crate::spool::{InOrder, SortedSpool};
use crate::vendor::Usage;
use crate::{Error, Result};

const TOTALS_IN_MEMORY: usize = 20_000;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Total {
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
        self.delivered_records += other.delivered_records;
        self.delivered += other.delivered;
        self.vendor_records += other.vendor_records;
        self.vendor += other.vendor;
        self.difference += other.difference;
        self.unbilled = (self.unbilled.zip(other.unbilled)).map(|(one, other)| one + other);
    }
}

#[derive(Default)]
pub struct Totals {
    recent: BTreeMap<(String, String), Total>,
    /// By the start of the account's name.
    earlier: SortedSpool<AccountTotal>,
}

impl Totals {
    pub fn add_ours(&mut self, usage: &Usage) -> Result<()> {
        let total = Total {
            delivered_records: 1,
            delivered: usage.quantity.into(),
            difference: -Sum::from(usage.quantity),
            ..Total::default()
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

    fn add(&mut self, names: &Usage, total: &Total) -> Result<()> {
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

/// Writes the totals as CSV, and returns them to be read once more.
pub fn write_totals(
    totals: InOrder<AccountTotal>,
    out: impl Write,
    delimiter: u8,
) -> Result<InOrder<AccountTotal>> {
    const HEADER: [&str; 8] = [
        "account",
        "unit",
        "delivered_records",
        "delivered_quantity",
        "vendor_records",
        "vendor_quantity",
        "difference",
        "unbilled_quantity",
    ];
    let unwritable = |cause: io::Error| Error::store("write the totals", cause);
    let (mut sheet, mut kept) = (
        Sheet::new(out, delimiter).map_err(unwritable)?,
        SortedSpool::default(),
    );
    (HEADER.iter().try_for_each(|name| sheet.text(name)))
        .and_then(|()| sheet.end_row())
        .map_err(unwritable)?;
    for row in totals {
        let row = row?;
        row.write(&mut sheet).map_err(unwritable)?;
        kept.push(0, &row)?;
    }
    sheet.finish().map_err(unwritable)?;
    kept.sorted()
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
            totals.add_ours(&usage).unwrap();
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
