//! Totals from source to vendor, for each account, charge and unit.

use std::collections::BTreeMap;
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
    /// The records' quantities, and the aggregates' rounded values. It is the sum of `waiting`,
    /// `unsettled`, `written_off`, `other_days`, `adjusted` and `delivered`.
    pub source: Sum,
    /// For a flush.
    pub waiting: Sum,
    /// Rejected, failed or in doubt. A record whose quantity cannot be read is only counted.
    pub unsettled: Sum,
    pub unsettled_records: u64,
    pub written_off: Sum,
    pub written_off_records: u64,
    /// What flushes dated on other days, less what they dated on these for other days' aggregates.
    pub other_days: Sum,
    /// The rest: what a person has kept from a flush, by a fix or for a credit memo.
    pub adjusted: Sum,
    pub delivered_records: u64,
    pub delivered: Sum,
    pub vendor_records: u64,
    pub vendor: Sum,
    /// `vendor` less `delivered`.
    pub difference: Sum,
    /// What corrections could not make right at the vendor. With `vendor`, it makes the truth.
    pub memo: Sum,
    /// The part of `vendor` that is on no invoice yet. `None`: of some records the vendor does not say.
    pub unbilled: Option<Sum>,
}

/// What a total is of. What an error does not show is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BillLine {
    /// Its number or id, or the service identifier.
    pub account: String,
    pub charge: Option<String>,
    pub unit: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AccountTotal {
    pub account: String,
    pub charge: Option<String>,
    pub unit: String,
    pub total: Total,
}

/// Over all accounts.
#[derive(Debug, Serialize)]
pub struct ChargeTotal {
    pub charge: Option<String>,
    pub unit: String,
    pub total: Total,
}

impl Default for Total {
    fn default() -> Self {
        Self {
            source: Sum::ZERO,
            waiting: Sum::ZERO,
            unsettled: Sum::ZERO,
            unsettled_records: 0,
            written_off: Sum::ZERO,
            written_off_records: 0,
            other_days: Sum::ZERO,
            adjusted: Sum::ZERO,
            delivered_records: 0,
            delivered: Sum::ZERO,
            vendor_records: 0,
            vendor: Sum::ZERO,
            difference: Sum::ZERO,
            memo: Sum::ZERO,
            unbilled: Some(Sum::ZERO),
        }
    }
}

impl Total {
    /// A difference is part of its aggregate's value, which is counted already.
    pub(super) fn of_source(quantity: Sum, is_difference: bool) -> Self {
        Self {
            source: if is_difference { Sum::ZERO } else { quantity },
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.source += other.source;
        self.waiting += other.waiting;
        self.unsettled += other.unsettled;
        self.unsettled_records += other.unsettled_records;
        self.written_off += other.written_off;
        self.written_off_records += other.written_off_records;
        self.other_days += other.other_days;
        self.delivered_records += other.delivered_records;
        self.delivered += other.delivered;
        self.vendor_records += other.vendor_records;
        self.vendor += other.vendor;
        self.memo += other.memo;
        self.unbilled = (self.unbilled.zip(other.unbilled)).map(|(one, other)| one + other);
        self.difference = self.vendor - self.delivered;
        let unsent = self.waiting + self.unsettled + self.written_off;
        self.adjusted = self.source - unsent - self.other_days - self.delivered;
    }
}

impl BillLine {
    pub fn of(usage: &Usage, charge: Option<&str>) -> Self {
        Self {
            account: (usage.account.clone().or(usage.account_id.clone())).unwrap_or_default(),
            charge: charge.map(String::from),
            unit: usage.unit.clone(),
        }
    }
}

impl Sent {
    pub(super) fn bill_line(&self) -> BillLine {
        BillLine::of(&self.usage, self.charge.as_deref())
    }

    fn source(&self) -> Total {
        Total::of_source(self.usage.quantity.into(), self.is_difference)
    }
}

#[derive(Default)]
pub struct Totals {
    recent: BTreeMap<BillLine, Total>,
    /// By the start of the account's name.
    earlier: SortedSpool<AccountTotal>,
}

impl Totals {
    pub fn add_ours(&mut self, sent: &Sent) -> Result<()> {
        self.add_delivered(sent.bill_line(), &sent.usage, sent.source())
    }

    pub fn add_in_doubt(&mut self, sent: &Sent) -> Result<()> {
        let total = Total {
            unsettled: sent.usage.quantity.into(),
            unsettled_records: 1,
            ..sent.source()
        };
        self.add(sent.bill_line(), &total)
    }

    /// This ledger knows no more of its source than the vendor does.
    pub fn add_adopted(&mut self, usage: &Usage) -> Result<()> {
        let source = Total::of_source(usage.quantity.into(), false);
        self.add_delivered(BillLine::of(usage, None), usage, source)
    }

    fn add_delivered(&mut self, line: BillLine, usage: &Usage, source: Total) -> Result<()> {
        let total = Total {
            delivered_records: 1,
            delivered: usage.quantity.into(),
            ..source
        };
        self.add(line, &total)
    }

    pub fn add_theirs(&mut self, line: BillLine, usage: &Usage) -> Result<()> {
        let quantity = usage.quantity.into();
        let total = Total {
            vendor_records: 1,
            vendor: quantity,
            unbilled: (usage.billed).map(|is_billed| if is_billed { Sum::ZERO } else { quantity }),
            ..Total::default()
        };
        self.add(line, &total)
    }

    pub fn add(&mut self, line: BillLine, total: &Total) -> Result<()> {
        self.recent.entry(line).or_default().add(total);
        if self.recent.len() >= TOTALS_IN_MEMORY {
            pile_up(std::mem::take(&mut self.recent), &mut self.earlier)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<(Vec<ChargeTotal>, InOrder<AccountTotal>)> {
        pile_up(self.recent, &mut self.earlier)?;
        let mut parts = self.earlier.sorted()?;
        let mut whole = SortedSpool::default();
        let mut charges = BTreeMap::<_, Total>::new();
        while let Some(start) = parts.next_key() {
            let mut alike = BTreeMap::<_, Total>::new();
            while let Some(AccountTotal {
                account,
                charge,
                unit,
                total,
            }) = parts.next_with(start)?
            {
                charges
                    .entry((charge.clone(), unit.clone()))
                    .or_default()
                    .add(&total);
                alike
                    .entry(BillLine {
                        account,
                        charge,
                        unit,
                    })
                    .or_default()
                    .add(&total);
            }
            pile_up(alike, &mut whole)?;
        }
        let of_charge = |((charge, unit), total)| ChargeTotal {
            charge,
            unit,
            total,
        };
        Ok((
            charges.into_iter().map(of_charge).collect(),
            whole.sorted()?,
        ))
    }
}

fn pile_up(totals: BTreeMap<BillLine, Total>, spool: &mut SortedSpool<AccountTotal>) -> Result<()> {
    for (
        BillLine {
            account,
            charge,
            unit,
        },
        total,
    ) in totals
    {
        let mut start = [0; 16];
        (start.iter_mut().zip(account.bytes())).for_each(|(place, byte)| *place = byte);
        spool.push(
            u128::from_be_bytes(start),
            &AccountTotal {
                account,
                charge,
                unit,
                total,
            },
        )?;
    }
    Ok(())
}

/// Writes the totals as one CSV, and leaves them to be read once more.
pub fn write_totals(all: &mut [Reconciliation], out: impl Write, delimiter: u8) -> Result<()> {
    const HEADER: [&str; 18] = [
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
        "other_days_quantity",
        "adjusted_quantity",
        "memo_quantity",
        "unsettled_records",
        "written_off_records",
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
        sheet.text(self.charge.as_deref().unwrap_or_default())?;
        for quantity in [
            total.source,
            total.waiting,
            total.unsettled,
            total.written_off,
            total.other_days,
            total.adjusted,
            total.memo,
        ] {
            sheet.number(quantity)?;
        }
        sheet.number(total.unsettled_records)?;
        sheet.number(total.written_off_records)?;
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
        let (charges, rows) = totals.finish().unwrap();
        let rows: Vec<_> = rows.map(Result::unwrap).collect();
        assert_eq!(charges[0].total.delivered_records, 2 * accounts as u64);
        assert_eq!(rows.len(), accounts);
        assert!(rows.is_sorted_by_key(|row| &row.account));
        assert!(
            rows.iter()
                .all(|row| row.total.delivered.to_string() == "2")
        );
    }
}
